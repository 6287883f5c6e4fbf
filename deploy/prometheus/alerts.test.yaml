# promtool test rules alerts.test.yaml
# Series have a sample a minute. Beside each fault stands a harmless look-alike that must not fire.
rule_files: [alerts.yaml]
tests:
  - name: a target stays down, and another only restarts
    interval: 1m
    input_series:
      - {series: 'up{job="faucet", instance="a"}', values: 1 0 0 0 0}
      - {series: 'up{job="faucet", instance="b"}', values: 1 1 1 0 1}
      - {series: 'up{job="other", instance="c"}', values: 0 0 0 0 0}
    alert_rule_test:
      - {alertname: FaucetDown, eval_time: 2m}
      - alertname: FaucetDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: faucet, instance: a}
            exp_annotations:
              summary: a cannot be scraped. If it has exited, its last log line says why.

  - name: no target is left
    interval: 1m
    input_series:
      - {series: 'up{job="faucet", instance="a"}', values: 1 stale}
    alert_rule_test:
      - alertname: FaucetDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: faucet}
            exp_annotations:
              summary: faucet cannot be scraped. If it has exited, its last log line says why.

  - name: a connection stays lost or blocked, and another recovers
    interval: 1m
    input_series:
      - {series: 'faucet_connection_up{pipeline="p", node="sink"}', values: 1 0 0 0}
      - {series: 'faucet_connection_up{pipeline="p", node="source"}', values: 1 0 1 0}
      - {series: 'faucet_connection_blocked{pipeline="p", node="dlq"}', values: 0 1 1 1}
      - {series: 'faucet_connection_blocked{pipeline="p", node="sink"}', values: 0 1 0 1}
    alert_rule_test:
      - alertname: FaucetDisconnected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: p, node: sink}
            exp_annotations: {summary: "p: sink is not connected. Run faucet doctor."}
      - alertname: FaucetBlocked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: p, node: dlq}
            exp_annotations: {summary: "p: the broker blocks dlq. Clear its memory or disk alarm."}

  - name: a queue has no consumer, and another has a standby
    interval: 1m
    input_series:
      - {series: 'faucet_source_up{pipeline="p", queue="gone", instance="a"}', values: 0x6}
      - {series: 'faucet_source_up{pipeline="p", queue="shared", instance="a"}', values: 0x6}
      - {series: 'faucet_source_up{pipeline="p", queue="shared", instance="b"}', values: 1x6}
    alert_rule_test:
      - alertname: FaucetQueueNotConsumed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: p, queue: gone}
            exp_annotations: {summary: "p: no replica consumes gone. Run faucet doctor."}

  - name: a pipeline stays failed, one keeps failing, one failed once and one is paused
    interval: 1m
    input_series:
      - {series: 'faucet_pipeline_state{pipeline="down", instance="a", state="failed"}', values: 1x8}
      - {series: 'faucet_pipeline_restarts_total{pipeline="looping", instance="a"}', values: 0+2x8}
      - {series: 'faucet_pipeline_restarts_total{pipeline="once", instance="a"}', values: 0x4 1x3}
      - {series: 'faucet_pipeline_state{pipeline="held", instance="a", state="paused"}', values: 1x8}
      - {series: 'faucet_connection_up{pipeline="held", instance="a", node="sink"}', values: 0x8}
      - {series: 'faucet_source_up{pipeline="held", instance="a", queue="q"}', values: 0x8}
    alert_rule_test:
      - {alertname: FaucetDisconnected, eval_time: 8m}
      - {alertname: FaucetQueueNotConsumed, eval_time: 8m}
      - alertname: FaucetPipelineFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: down, instance: a}
            exp_annotations: {summary: down fails. faucet status says why.}
          - exp_labels: {severity: critical, pipeline: looping, instance: a}
            exp_annotations: {summary: looping fails. faucet status says why.}

  - name: a file stays invalid, and another is mended
    interval: 1m
    input_series:
      - {series: 'faucet_invalid_files{instance="a"}', values: 1x6}
      - {series: 'faucet_invalid_files{instance="b"}', values: 1x3 0x2}
    alert_rule_test:
      - alertname: FaucetReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has a pipeline file that is not valid, and could not start again with it. Run faucet status.

  - name: one replica is stuck, one is busy and one is idle
    interval: 1m
    input_series:
      - {series: 'faucet_records_in_flight{pipeline="p", instance="stuck"}', values: 40x10}
      - {series: 'faucet_sink_records_total{pipeline="p", instance="stuck"}', values: 500x10}
      - {series: 'faucet_records_in_flight{pipeline="p", instance="busy"}', values: 40x10}
      - {series: 'faucet_sink_records_total{pipeline="p", instance="busy"}', values: 0+100x10}
      - {series: 'faucet_records_in_flight{pipeline="p", instance="idle"}', values: 0x10}
      - {series: 'faucet_sink_records_total{pipeline="p", instance="idle"}', values: 500x10}
    alert_rule_test:
      - alertname: FaucetStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: p, instance: stuck}
            exp_annotations:
              summary: p holds rows and delivers none. Look for a full queue or an alarm.

  - name: one backlog grows, one drains, and one is small however many replicas report it
    interval: 1m
    input_series:
      - {series: 'faucet_source_lag_records{pipeline="p", queue="grows"}', values: 20000+1000x20}
      - {series: 'faucet_source_lag_records{pipeline="p", queue="drains"}', values: 90000-1000x20}
      - {series: 'faucet_source_lag_records{pipeline="p", queue="small", instance="a"}', values: 6000+10x20}
      - {series: 'faucet_source_lag_records{pipeline="p", queue="small", instance="b"}', values: 6000+10x20}
    alert_rule_test:
      - alertname: FaucetFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: p, queue: grows}
            exp_annotations:
              summary: "p: the backlog of grows keeps growing. Add replicas, or look at the sink."

  - name: a tenth of one sink's writes are slow, and a thousandth of another's
    interval: 1m
    input_series:
      - {series: 'faucet_sink_write_duration_seconds_bucket{pipeline="p", node="far", le="1"}', values: 0+900x15}
      - {series: 'faucet_sink_write_duration_seconds_bucket{pipeline="p", node="far", le="5"}', values: 0+1000x15}
      - {series: 'faucet_sink_write_duration_seconds_bucket{pipeline="p", node="far", le="+Inf"}', values: 0+1000x15}
      - {series: 'faucet_sink_write_duration_seconds_bucket{pipeline="p", node="near", le="1"}', values: 0+999x15}
      - {series: 'faucet_sink_write_duration_seconds_bucket{pipeline="p", node="near", le="5"}', values: 0+1000x15}
      - {series: 'faucet_sink_write_duration_seconds_bucket{pipeline="p", node="near", le="+Inf"}', values: 0+1000x15}
    alert_rule_test:
      - alertname: FaucetSlowConfirms
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: p, node: far}
            exp_annotations: {summary: "p: far takes over a second to confirm some writes."}

  - name: dead letters are new, come before the first scrape, or are old
    interval: 1m
    input_series:
      - {series: 'faucet_sink_dlq_records_total{pipeline="p", kind="unroutable"}', values: 0x18 1x30}
      - {series: 'faucet_sink_dlq_records_total{pipeline="p", kind="decode"}', values: _x18 3x30}
      - {series: 'faucet_sink_dlq_records_total{pipeline="p", kind="timeout"}', values: 7x48}
    alert_rule_test:
      - alertname: FaucetDeadLettering
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: p, kind: unroutable}
            exp_annotations: {summary: p sends unroutable rows to its DLQ. Run faucet dlq inspect.}
          - exp_labels: {severity: warning, pipeline: p, kind: decode}
            exp_annotations: {summary: p sends decode rows to its DLQ. Run faucet dlq inspect.}
      - {alertname: FaucetDeadLettering, eval_time: 40m}

  - name: one pipeline drops its failed rows, and another keeps them
    interval: 1m
    input_series:
      - {series: 'faucet_resilience_poison_rows_total{pipeline="p", action="drop"}', values: 0 0 2x30}
      - {series: 'faucet_resilience_poison_rows_total{pipeline="q", action="dlq"}', values: 0 0 2x30}
    alert_rule_test:
      - alertname: FaucetDropping
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: p}
            exp_annotations: {summary: p discards rows that fail. Give it a DLQ to keep them.}
      - {alertname: FaucetDropping, eval_time: 20m}

  - name: one slot keeps its WAL, and another lets a burst go
    interval: 1m
    input_series:
      - {series: 'faucet_source_retained_wal_bytes{pipeline="p", slot="stuck"}', values: 2000000000x15}
      - {series: 'faucet_source_retained_wal_bytes{pipeline="q", slot="busy"}', values: 2000000000x5 1000x10}
    alert_rule_test:
      - {alertname: FaucetRetainingWal, eval_time: 5m}
      - alertname: FaucetRetainingWal
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: p, slot: stuck}
            exp_annotations: {summary: "p: slot stuck holds over 1 GiB of WAL. Look at the sink, and for a long transaction."}
