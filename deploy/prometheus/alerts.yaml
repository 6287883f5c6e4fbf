# Scrape faucet as the job "faucet". docs/deploy.md lists the alerts; alerts.test.yaml tests them.
groups:
  - name: faucet
    rules:
      - alert: FaucetDown
        expr: up{job="faucet"} == 0 or absent(up{job="faucet"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.instance "faucet" }} cannot be scraped. If it has exited, its last log line says why.'

      # A pipeline that keeps failing may be running again at any one scrape, hence the restarts.
      - alert: FaucetPipelineFailing
        expr: |
          max by (pipeline, instance) (faucet_pipeline_state{state="failed"}) == 1
          or sum by (pipeline, instance) (increase(faucet_pipeline_restarts_total[5m])) > 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} fails. faucet status says why."

      - alert: FaucetReloadFailed
        expr: faucet_invalid_files > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a pipeline file that is not valid, and could not start again with it. Run faucet status."

      - alert: FaucetDisconnected
        expr: |
          faucet_connection_up == 0
          unless on (pipeline, instance) faucet_pipeline_state{state=~"paused|finished|failed"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.node }} is not connected. Run faucet doctor."

      - alert: FaucetBlocked
        expr: faucet_connection_blocked == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: the broker blocks {{ $labels.node }}. Clear its memory or disk alarm."

      # A standby consumer of a stream reports 0, so one replica at 1 is enough.
      - alert: FaucetQueueNotConsumed
        expr: |
          max by (pipeline, node, queue) (
            faucet_source_up{queue!=""}
            unless on (pipeline, instance) faucet_pipeline_state{state=~"paused|finished"} == 1) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: no replica consumes {{ $labels.queue }}. Run faucet doctor."

      - alert: FaucetStalled
        expr: |
          sum by (pipeline, instance) (faucet_records_in_flight) > 0
          unless sum by (pipeline, instance) (rate(faucet_sink_records_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} holds rows and delivers none. Look for a full queue or an alarm."

      # Every replica reports the depth of the same queue, hence max.
      - alert: FaucetFallingBehind
        expr: |
          max by (pipeline, node, queue) (faucet_source_lag_records) > 10000
          and max by (pipeline, node, queue) (deriv(faucet_source_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: the backlog of {{ $labels.queue }} keeps growing. Add replicas, or look at the sink."

      # A stopped faucet reports nothing while its slot goes on holding WAL; FaucetDown covers that.
      - alert: FaucetRetainingWal
        expr: max by (pipeline, slot) (faucet_source_retained_wal_bytes) > 2 ^ 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: slot {{ $labels.slot }} holds over 1 GiB of WAL. Look at the sink, and for a long transaction."

      - alert: FaucetSlowConfirms
        expr: |
          histogram_quantile(0.99,
            sum by (pipeline, node, le) (rate(faucet_sink_write_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.node }} takes over a second to confirm some writes."

      # increase() misses what a new process counted before its first scrape; the second line finds that.
      - alert: FaucetDeadLettering
        expr: |
          sum by (pipeline, kind) (
            increase(faucet_sink_dlq_records_total[15m]) > 0
            or (faucet_sink_dlq_records_total > 0 unless faucet_sink_dlq_records_total offset 15m))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} sends {{ $labels.kind }} rows to its DLQ. Run faucet dlq inspect."

      - alert: FaucetDropping
        expr: |
          sum by (pipeline) (
            increase(faucet_resilience_poison_rows_total{action="drop"}[15m]) > 0
            or (faucet_resilience_poison_rows_total{action="drop"} > 0
              unless faucet_resilience_poison_rows_total offset 15m))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} discards rows that fail. Give it a DLQ to keep them."
