# For the files that --metrics-file writes, as node_exporter's textfile collector exposes them.
# A file keeps its last run's values, so rules about the mirror's state read only the scheduled commands.
groups:
  - name: mirror-spider
    rules:
      - alert: PithMirrorStale
        expr: time() - mirror_spider_last_good_run_timestamp_seconds{command=~"sync|follow"} > 2 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mirror }} has had no good {{ $labels.command }} for two days."

      - alert: PithMirrorMetricsMissing
        expr: absent(mirror_spider_last_run_timestamp_seconds{command=~"sync|follow"})
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "No sync or follow reports metrics, so a stale mirror would go unnoticed."

      - alert: PithMirrorNeedsAPerson
        expr: mirror_spider_last_run_exit_code == 2 or mirror_spider_last_run_exit_code == 5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.command }} of {{ $labels.mirror }} exited {{ $value }}; waiting will not help."

      # Exit 4 and a stop by a signal pass by themselves. If they do not, the mirror goes stale.
      - alert: PithMirrorRunFailed
        expr: mirror_spider_last_run_exit_code == 1 or mirror_spider_last_run_exit_code == 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.command }} of {{ $labels.mirror }} exited {{ $value }}."

      - alert: PithMirrorAlarm
        expr: mirror_spider_last_run_alarms > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.command }} of {{ $labels.mirror }} raised alarms; see docs/operations.md."

      - alert: PithMirrorDamaged
        expr: mirror_spider_last_run_faults > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit of {{ $labels.mirror }} left {{ $value }} faults."

      - alert: PithMirrorCannotKeepUp
        expr: >-
          mirror_spider_full_refresh_seconds{command="sync"}
          > (mirror_spider_refresh_after_seconds > 0)
        labels: {severity: warning}
        annotations:
          summary: "A full refresh of {{ $labels.mirror }} takes longer than --refresh-after."

      - alert: PithMirrorFallingBehind
        expr: mirror_spider_oldest_overdue_seconds{command="sync"} > 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A record of {{ $labels.mirror }} has been due for over a week."

      # Longer than a day, so that it takes two nightly runs.
      - alert: PithMirrorSourceDown
        expr: mirror_spider_source_up{command=~"sync|follow"} == 0
        for: 36h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mirror }} cannot use {{ $labels.source }}."
