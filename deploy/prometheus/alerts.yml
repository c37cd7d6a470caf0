# These rules read the metrics of --metrics-file, through node_exporter's textfile collector, and of --metrics-port.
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
          description: "See whether the schedule still runs. Then run `status` and `check`."

      - alert: PithMirrorUpstreamStale
        expr: >-
          time() - mirror_spider_current_as_of_timestamp_seconds{command="follow"} > 2 * 86400
          and time() - mirror_spider_last_good_run_timestamp_seconds{command="follow"} <= 2 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mirror }} follows its upstream, but the primary has had no good crawl for two days."
          description: "Ask the primary's operator, or follow another mirror."

      - alert: PithMirrorMetricsMissing
        expr: >-
          absent(mirror_spider_last_run_timestamp_seconds{command=~"sync|follow"})
          unless on () kube_cronjob_created{cronjob="mirror-spider-sync"}
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "No sync or follow reports metrics, so a stale mirror would go unnoticed."
          description: "See whether the schedule still runs. Then run `status` and `check`."

      - alert: PithMirrorNeedsAPerson
        expr: mirror_spider_last_run_exit_code == 2 or mirror_spider_last_run_exit_code == 5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.command }} of {{ $labels.mirror }} exited {{ $value }}; waiting will not help."
          description: "Read the last lines of the run's output, and look up its exit code in docs/command-line.md#exit-codes."

      # Exit 4 and a stop by a signal pass by themselves. If they do not, the mirror goes stale.
      - alert: PithMirrorRunFailed
        expr: mirror_spider_last_run_exit_code == 1 or mirror_spider_last_run_exit_code == 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.command }} of {{ $labels.mirror }} exited {{ $value }}."
          description: "Read the last lines of the run's output, and look up its exit code in docs/command-line.md#exit-codes."

      - alert: PithMirrorAlarm
        expr: mirror_spider_last_run_alarms > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.command }} of {{ $labels.mirror }} raised alarms."
          description: "Look up the alarm in docs/operations.md#after-an-alarm."

      - alert: PithMirrorDamaged
        expr: mirror_spider_last_run_faults > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit of {{ $labels.mirror }} left {{ $value }} faults."
          description: "Run `audit --repair`, and find out what else writes to the store."

      - alert: PithMirrorCannotKeepUp
        expr: >-
          mirror_spider_full_refresh_seconds{command="sync"}
          > (mirror_spider_refresh_max_seconds > 0)
        labels: {severity: warning}
        annotations:
          summary: "A full refresh of {{ $labels.mirror }} takes longer than --refresh-max."
          description: "Raise --rate, --max-time or --refresh-max, or run more often."

      - alert: PithMirrorFallingBehind
        expr: mirror_spider_oldest_overdue_seconds{command="sync"} > 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A record of {{ $labels.mirror }} has been due for over a week."
          description: "Raise --rate, --max-time or --refresh-max, or run more often."

      # The wait is longer than a day, so the source must fail in two nightly runs.
      - alert: PithMirrorSourceDown
        expr: mirror_spider_source_up{command=~"sync|follow"} == 0
        for: 36h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mirror }} cannot use {{ $labels.source }}."
          description: "Run `status` to see the last fault. If it lasts, add another --source."

      - alert: PithMirrorRunKilled
        expr: time() - mirror_spider_run_alive_timestamp_seconds > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.command }} of {{ $labels.mirror }} was killed, or is frozen."
          description: "Read the run's log, and see whether the machine ran out of memory. Then run the same command again."

      - alert: PithMirrorBackfillStalled
        expr: sum without (outcome) (changes(mirror_spider_run_records{command="backfill"}[1h])) == 0
          and mirror_spider_run_in_progress == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The backfill of {{ $labels.mirror }} has finished no record for hours."
          description: "Read the run's log, and see whether the machine ran out of memory. Then run the same command again."

      # The next run fetches lost records again. This alert is for those that it could not get.
      - alert: PithMirrorRecordsLost
        expr: mirror_spider_records_lost{command=~"sync|follow"} > 0
        for: 36h
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.mirror }} has lost {{ $value }} records."
          description: "Add another --source, or restore the records from a backup."

      - alert: PithMirrorRecordsGone
        expr: mirror_spider_records_gone{command="sync"} - mirror_spider_records_gone offset 1d > 0
        labels: {severity: info}
        annotations:
          summary: "The sources of {{ $labels.mirror }} have dropped {{ $value }} records since yesterday."
          description: "The mirror keeps these records. `list --status gone` names them."

  # A pod's metrics go with the pod, so how its run ended comes from kube-state-metrics.
  - name: mirror-spider-kubernetes
    rules:
      - alert: PithMirrorJobFailed
        expr: kube_job_failed{job_name=~"mirror-spider-.*", condition="true"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The Job {{ $labels.job_name }} failed."
          description: "Read the last lines of the run's output, and look up its exit code in docs/command-line.md#exit-codes."

      - alert: PithMirrorCronJobStale
        expr: >-
          time() - (kube_cronjob_status_last_successful_time{cronjob="mirror-spider-sync"}
          or kube_cronjob_created{cronjob="mirror-spider-sync"}) > 2 * 86400
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cronjob }} has not succeeded for two days."
          description: "See whether the schedule still runs. Then run `status` and `check`."
