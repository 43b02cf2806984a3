# Alerts on tracerd's metrics. Name this file under `rule_files`, and call the scrape job "tracerd".
groups:
  - name: tracerd-jobs
    rules:
      - alert: JobHung
        # The daemon has already waited for `hang-after`. A server without requests is idle, not hung.
        expr: tracerd_job_hung == 1
        labels: {severity: critical}
        annotations:
          summary: Job {{ $labels.job_id }} hangs on {{ $labels.instance }}.
          description: Run `tracectl jobs --job` with its id for the cause and the snapshot.
      - alert: JobIdle
        expr: tracerd_job_idle == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Job {{ $labels.job_id }} has had no work on {{ $labels.instance }} for an hour.
      - alert: JobSlowedDown
        expr: >-
          tracerd_job_step_seconds
          > 1.5 * (quantile_over_time(0.5, tracerd_job_step_seconds[3h]) > 0)
          unless tracerd_oldest_request_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The steps of job {{ $labels.job_id }} on {{ $labels.instance }} have slowed down.
      - alert: JobDied
        expr: increase(tracerd_snapshots_total{trigger="death"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A job died on {{ $labels.instance }}.
          description: "`tracectl list` shows its snapshot."
      - alert: GpuFault
        expr: increase(tracerd_snapshots_total{trigger="fault"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A GPU of {{ $labels.instance }} reported a fault.

  - name: tracerd
    rules:
      - alert: TracerdDown
        expr: up{job="tracerd"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: tracerd does not answer on {{ $labels.instance }}.
      - alert: TracerdSpoolFull
        expr: tracerd_spool_full == 1
        labels: {severity: warning}
        annotations:
          summary: tracerd's spool is full on {{ $labels.instance }}.
          description: "`tracectl status` says why."
      - alert: TracerdCannotShip
        expr: increase(tracerd_ship_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: tracerd cannot ship from {{ $labels.instance }}.
          description: "`tracectl status` says why."
      - alert: TracerdLosesRecords
        expr: >-
          increase(tracerd_history_failures_total[15m]) + increase(tracerd_webhook_drops_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: tracerd could not keep its history, or tell of an incident, on {{ $labels.instance }}.
          description: "`tracectl status` says why."
