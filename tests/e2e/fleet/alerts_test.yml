# For `promtool test rules`: which alerts fire, and when they do not yet.
rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: a hung job is told from an idle one
    interval: 1m
    input_series:
      - {series: 'tracerd_job_hung{job_id="train", instance="a"}', values: 0x4 1x10 0x60}
      - {series: 'tracerd_job_idle{job_id="train", instance="a"}', values: 0x80}
      - {series: 'tracerd_job_hung{job_id="serve", instance="a"}', values: 0x80}
      - {series: 'tracerd_job_idle{job_id="serve", instance="a"}', values: 1x80}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, job_id) (ALERTS{alertstate="firing"})', eval_time: 3m}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="JobHung", job_id="train"}', value: 1}]
      - {expr: *firing, eval_time: 30m}
      - expr: *firing
        eval_time: 65m
        exp_samples: [{labels: '{alertname="JobIdle", job_id="serve"}', value: 1}]
    alert_rule_test:
      - alertname: JobHung
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job_id: train, instance: a}
            exp_annotations:
              summary: Job train hangs on a.
              description: Run `tracectl jobs --job` with its id for the cause and the snapshot.

  - name: a lasting slowdown, but not a checkpoint, a start or a quiet server
    interval: 1m
    input_series:
      - {series: 'tracerd_job_step_seconds{job_id="slowed"}', values: 1x100 2x30}
      - {series: 'tracerd_job_step_seconds{job_id="saving"}', values: 1x110 5x5 1x15}
      - {series: 'tracerd_job_step_seconds{job_id="starting"}', values: 0x100 1x30}
      - {series: 'tracerd_job_step_seconds{job_id="server"}', values: 1x100 9x30}
      - {series: 'tracerd_oldest_request_seconds{job_id="server"}', values: 0x130}
    promql_expr_test:
      - {expr: *firing, eval_time: 110m}
      - expr: *firing
        eval_time: 120m
        exp_samples: [{labels: '{alertname="JobSlowedDown", job_id="slowed"}', value: 1}]

  - name: deaths and faults, but not slow steps
    interval: 1m
    input_series:
      - {series: 'tracerd_snapshots_total{trigger="slow"}', values: 0+1x60}
      - {series: 'tracerd_snapshots_total{trigger="death"}', values: 0x10 1x50}
      - {series: 'tracerd_snapshots_total{trigger="fault"}', values: 0x30 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="JobDied"}', value: 1}]}
      - {expr: *firing, eval_time: 32m, exp_samples: [{labels: '{alertname="GpuFault"}', value: 1}]}

  - name: the daemon's own trouble
    interval: 1m
    input_series:
      - {series: 'up{job="tracerd"}', values: 1x60 0x10}
      - {series: tracerd_ship_failures_total, values: 0+1x35 35x40}
      - {series: tracerd_spool_full, values: 0x32 1x3 0x40}
      - {series: tracerd_history_failures_total, values: 0x80}
      - {series: tracerd_webhook_drops_total, values: 0x62 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m}
      - expr: *firing
        eval_time: 34m
        exp_samples:
          - {labels: '{alertname="TracerdCannotShip"}', value: 1}
          - {labels: '{alertname="TracerdSpoolFull"}', value: 1}
      - expr: *firing
        eval_time: 68m
        exp_samples:
          - {labels: '{alertname="TracerdDown"}', value: 1}
          - {labels: '{alertname="TracerdLosesRecords"}', value: 1}
