# promtool test rules deploy/prometheus/alerts.test.yml
# Each test lists every alert that fires, so it also shows which do not. The clock starts at 0.
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: a mirror goes stale after two days, and a finished backfill never does
    interval: 5m
    input_series:
      - {series: 'mirror_spider_last_run_timestamp_seconds{mirror="m", command="sync"}', values: 60+0x600}
      - {series: 'mirror_spider_last_good_run_timestamp_seconds{mirror="m", command="sync"}', values: 60+0x600}
      - {series: 'mirror_spider_last_good_run_timestamp_seconds{mirror="m", command="backfill"}', values: 60+0x600}
    promql_expr_test:
      - {expr: &firing 'ALERTS{alertstate="firing"}', eval_time: 47h, exp_samples: []}
    alert_rule_test:
      - alertname: PithMirrorStale
        eval_time: 50h
        exp_alerts:
          - exp_labels: {severity: critical, mirror: m, command: sync}
            exp_annotations:
              summary: m has had no good sync for two days.
              description: "See whether the schedule still runs. Then run `status` and `check`."

  - name: a follower of a dead primary goes stale
    interval: 5m
    input_series:
      - {series: 'mirror_spider_last_good_run_timestamp_seconds{mirror="m", command="follow"}', values: 0+300x600}
      - {series: 'mirror_spider_current_as_of_timestamp_seconds{mirror="m", command="follow"}', values: 60+0x600}
    alert_rule_test:
      - {alertname: PithMirrorUpstreamStale, eval_time: 47h, exp_alerts: []}
      - alertname: PithMirrorUpstreamStale
        eval_time: 50h
        exp_alerts:
          - exp_labels: {severity: critical, mirror: m, command: follow}
            exp_annotations:
              summary: "m follows its upstream, but the primary has had no good crawl for two days."
              description: "Ask the primary's operator, or follow another mirror."

  - name: an audit's metrics do not stand in for a crawl's
    interval: 5m
    input_series:
      - {series: 'mirror_spider_last_run_timestamp_seconds{mirror="m", command="audit"}', values: 60+0x300}
    promql_expr_test:
      - {expr: *firing, eval_time: 23h, exp_samples: []}
      - expr: &names 'count by (alertname, mirror) (ALERTS{alertstate="firing"})'
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="PithMirrorMetricsMissing"}', value: 1}

  - name: exit codes
    input_series:
      - {series: 'mirror_spider_last_run_exit_code{mirror="0", command="sync"}', values: "0"}
      - {series: 'mirror_spider_last_run_exit_code{mirror="1", command="sync"}', values: "1"}
      - {series: 'mirror_spider_last_run_exit_code{mirror="2", command="sync"}', values: "2"}
      - {series: 'mirror_spider_last_run_exit_code{mirror="3", command="sync"}', values: "3"}
      - {series: 'mirror_spider_last_run_exit_code{mirror="4", command="sync"}', values: "4"}
      - {series: 'mirror_spider_last_run_exit_code{mirror="5", command="sync"}', values: "5"}
      - {series: 'mirror_spider_last_run_exit_code{mirror="143", command="sync"}', values: "143"}
    promql_expr_test:
      - expr: *names
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="PithMirrorRunFailed", mirror="1"}', value: 1}
          - {labels: '{alertname="PithMirrorNeedsAPerson", mirror="2"}', value: 1}
          - {labels: '{alertname="PithMirrorRunFailed", mirror="3"}', value: 1}
          - {labels: '{alertname="PithMirrorNeedsAPerson", mirror="5"}', value: 1}

  - name: alarms and faults
    input_series:
      - {series: 'mirror_spider_last_run_alarms{mirror="well", command="sync"}', values: "0"}
      - {series: 'mirror_spider_last_run_faults{mirror="well", command="audit"}', values: "0"}
      - {series: 'mirror_spider_last_run_alarms{mirror="ill", command="sync"}', values: "1"}
      - {series: 'mirror_spider_last_run_faults{mirror="ill", command="audit"}', values: "1"}
    promql_expr_test:
      - expr: *names
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="PithMirrorAlarm", mirror="ill"}', value: 1}
          - {labels: '{alertname="PithMirrorDamaged", mirror="ill"}', value: 1}

  - name: keeping up; with --refresh-after 0s there is no pace to keep
    input_series:
      - {series: 'mirror_spider_full_refresh_seconds{mirror="quick", command="sync"}', values: "100"}
      - {series: 'mirror_spider_refresh_max_seconds{mirror="quick", command="sync"}', values: "200"}
      - {series: 'mirror_spider_oldest_overdue_seconds{mirror="quick", command="sync"}', values: "86400"}
      - {series: 'mirror_spider_full_refresh_seconds{mirror="slow", command="sync"}', values: "300"}
      - {series: 'mirror_spider_refresh_max_seconds{mirror="slow", command="sync"}', values: "200"}
      - {series: 'mirror_spider_oldest_overdue_seconds{mirror="slow", command="sync"}', values: "700000"}
      - {series: 'mirror_spider_full_refresh_seconds{mirror="eager", command="sync"}', values: "300"}
      - {series: 'mirror_spider_refresh_max_seconds{mirror="eager", command="sync"}', values: "0"}
    promql_expr_test:
      - expr: *names
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="PithMirrorCannotKeepUp", mirror="slow"}', value: 1}
          - {labels: '{alertname="PithMirrorFallingBehind", mirror="slow"}', value: 1}

  - name: a source is down after two bad nights, not one
    interval: 5m
    input_series:
      - {series: 'mirror_spider_source_up{mirror="m", command="sync", source="gone"}', values: 0+0x450}
      - {series: 'mirror_spider_source_up{mirror="m", command="sync", source="back"}', values: 0+0x288 1+0x162}
    alert_rule_test:
      - {alertname: PithMirrorSourceDown, eval_time: 23h, exp_alerts: []}
      - alertname: PithMirrorSourceDown
        eval_time: 37h
        exp_alerts:
          - exp_labels: {severity: warning, mirror: m, command: sync, source: gone}
            exp_annotations:
              summary: m cannot use gone.
              description: "Run `status` to see the last fault. If it lasts, add another --source."

  - name: a run that is killed, one that stalls, and one that goes on
    interval: 5m
    input_series:
      - {series: 'mirror_spider_run_alive_timestamp_seconds{mirror="killed", command="sync"}', values: 0+0x40}
      - {series: 'mirror_spider_run_alive_timestamp_seconds{mirror="well", command="backfill"}', values: 0+300x40}
      - {series: 'mirror_spider_run_in_progress{mirror="well", command="backfill"}', values: 1+0x40}
      - {series: 'mirror_spider_run_records{mirror="well", command="backfill", outcome="stored"}', values: 0+9x40}
      - {series: 'mirror_spider_run_records{mirror="well", command="backfill", outcome="failed"}', values: 0+0x40}
      - {series: 'mirror_spider_run_in_progress{mirror="stuck", command="backfill"}', values: 1+0x40}
      - {series: 'mirror_spider_run_records{mirror="stuck", command="backfill", outcome="stored"}', values: 9+0x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *names
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="PithMirrorRunKilled", mirror="killed"}', value: 1}
          - {labels: '{alertname="PithMirrorBackfillStalled", mirror="stuck"}', value: 1}

  - name: records that stay lost, and records that have just gone
    interval: 5m
    input_series:
      - {series: 'mirror_spider_last_run_timestamp_seconds{mirror="m", command="sync"}', values: 60+0x450}
      - {series: 'mirror_spider_records_lost{mirror="lost", command="sync"}', values: 2+0x450}
      - {series: 'mirror_spider_records_lost{mirror="mended", command="sync"}', values: 2+0x288 0+0x162}
      - {series: 'mirror_spider_records_gone{mirror="long ago", command="sync"}', values: 5+0x450}
      - {series: 'mirror_spider_records_gone{mirror="today", command="sync"}', values: 5+0x288 6+0x162}
    promql_expr_test:
      - expr: *names
        eval_time: 37h
        exp_samples:
          - {labels: '{alertname="PithMirrorRecordsLost", mirror="lost"}', value: 1}
          - {labels: '{alertname="PithMirrorRecordsGone", mirror="today"}', value: 1}

  - name: on Kubernetes the Jobs' states stand in for the files
    interval: 5m
    input_series:
      - {series: 'kube_cronjob_created{cronjob="mirror-spider-sync"}', values: 0+0x700}
      - {series: 'kube_cronjob_status_last_successful_time{cronjob="mirror-spider-sync"}', values: 18000+0x700}
      - {series: 'kube_job_failed{job_name="mirror-spider-sync-1", condition="true"}', values: 0+0x620 1+0x80}
    promql_expr_test:
      - {expr: *firing, eval_time: 50h, exp_samples: []}
      - expr: *names
        eval_time: 55h
        exp_samples:
          - {labels: '{alertname="PithMirrorJobFailed"}', value: 1}
          - {labels: '{alertname="PithMirrorCronJobStale"}', value: 1}
