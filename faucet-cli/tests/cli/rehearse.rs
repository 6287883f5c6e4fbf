//! `preview` and `test`.

use faucet_testkit::{QueueKind, Vhost, assert_ids, eventually, ids_of, json_lines, rows};
use serde_json::json;

use crate::{faucet, faucet_with};

#[tokio::test]
async fn preview_shows_transformed_rows_and_leaves_no_trace() {
    let faucet = faucet_with(
        "pipeline:
  source: {type: file, config: {path: in.jsonl}}
  transforms: [{type: select, config: {fields: [id]}}]
  sink: {type: file, config: {path: out.jsonl}}
  dlq: {sink: {type: file, config: {path: dead.jsonl}}}
  state: {type: file, config: {path: state}}",
    );
    faucet.write("in.jsonl", format!("{{broken\n{}", json_lines(rows(1..=50))));
    let finished = faucet.exec(&["preview", "--limit", "3"]).await;
    assert_eq!(finished.assert_exit(0, "warning: in.jsonl:1").stdout, "{\"id\":1}\n{\"id\":2}\n");
    assert!(["out.jsonl", "dead.jsonl", "state"].iter().all(|name| !faucet.path(name).exists()));
}

#[tokio::test]
async fn preview_of_a_queue_needs_requeue_and_puts_every_message_back() {
    let vhost = Vhost::fresh().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("q", QueueKind::Classic).await;
    amqp.publish("q", rows(1..=5)).await;
    let source = json!({"type": "rabbitmq", "config": {"url": vhost.url(), "queue": "q", "ack_mode": "auto"}});
    let faucet = faucet_with(json!({"pipeline": {"source": source, "sink": {"type": "stdout"}}}));
    faucet.exec(&["preview"]).await.assert_exit(2, "--requeue").assert_exit(2, "redelivered");
    let finished = faucet.exec(&["preview", "--requeue"]).await;
    assert_ids(&ids_of(finished.assert_success().stdout.lines()), 1..=5);
    eventually("they are back", async || amqp.depth("q").await == 5).await;
    assert_ids(&amqp.drain_ids("q").await, 1..=5);
}

const TESTED: &str = "pipeline:
  source: {type: rabbitmq, config: {url: '${env:FAUCET_TEST_UNSET}', queue: q}}
  transforms: [{type: cast, config: {fields: {id: int}}}]
  outputs:
    all: {type: file, config: {path: out.jsonl}}
    keyed:
      type: stdout
      when: {path: '@routing_key', op: eq, value: eu}
      transforms: [{type: set, config: {values: {tenant: '{{ @headers.tenant }}'}}}]";

#[tokio::test]
async fn passing_cases_need_no_connection() {
    let faucet = faucet();
    faucet.write("specs/p.yaml", TESTED);
    faucet.write("specs/rows.csv", "id\n7\n");
    faucet.write(
        "specs/cases.yaml",
        "tests:
  - name: casts
    config: p.yaml
    input: [{id: '1', price: 1.10}, {id: x}]
    expect: {records: [{price: 1.10, id: 1}], dlq: [{id: x}]}
  - name: routes
    config: p.yaml
    metadata: {routing_key: eu, headers: {tenant: 4}}
    input: [{id: 1}]
    expect: {outputs: {all: [{id: 1}], keyed: [{id: 1, tenant: 4}]}, dlq: []}
  - {name: reads a file, config: p.yaml, input: rows.csv, expect: {records: [{id: 7}]}}",
    );
    let finished = faucet.exec(&["test", "specs/cases.yaml"]).await;
    assert_eq!(
        finished.stdout, "ok   casts\nok   routes\nok   reads a file\n3 passed, 0 failed\n",
        "{}",
        finished.stderr
    );
    finished.assert_success();
    assert!(!faucet.path("out.jsonl").exists());
}

#[tokio::test]
async fn failing_case_shows_a_diff_and_a_faulty_spec_is_bad_usage() {
    let faucet = faucet_with(TESTED);
    let spec = "tests:\n- {name: wrong, config: pipeline.yaml, input: [{id: 9007199254740993}], expect: {records: [{id: 9007199254740992}]}}";
    faucet.write("cases.yaml", spec);
    let finished = faucet.exec(&["test", "cases.yaml"]).await;
    let diff = "    -{\"id\":9007199254740992}\n    +{\"id\":9007199254740993}\n";
    assert!(
        finished.assert_exit(1, "1 of 1 tests failed").stdout.contains(diff),
        "{}",
        finished.stdout
    );
    faucet.write("cases.yaml", spec.replace("records", "recrods"));
    faucet
        .exec(&["test", "cases.yaml"])
        .await
        .assert_exit(2, "cases.yaml:2: tests[0].expect.recrods");
}

#[tokio::test]
async fn input_file_is_read_with_the_settings_of_the_pipeline_s_source() {
    let faucet = faucet();
    faucet.write(
        "p.yaml",
        "pipeline:\n  source: {type: csv, config: {path: in.csv, csv: {skip_rows: 1}}}\n  sink: {type: stdout}",
    );
    faucet.write("rows.csv", "Sales\nid\n7\n");
    faucet.write("rows.jsonl", "{\"id\":8}\n");
    faucet.write(
        "cases.yaml",
        "tests:
  - {name: same kind, config: p.yaml, input: rows.csv, expect: {records: [{id: '7'}]}}
  - {name: other kind, config: p.yaml, input: rows.jsonl, expect: {records: [{id: 8}]}}",
    );
    let finished = faucet.exec(&["test", "cases.yaml"]).await;
    assert_eq!(finished.stdout, "ok   same kind\nok   other kind\n2 passed, 0 failed\n");
}
