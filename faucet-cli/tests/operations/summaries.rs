//! What the commands that are not `run` say of the rows that they did not deliver.

use faucet_testkit::{QueueKind, assert_ids, json_lines, rows};
use serde_json::json;

use crate::{broker, copying, faucet, letter, replay};

#[tokio::test]
async fn preview_and_test_do_not_claim_to_have_sent_a_row_to_the_dlq() {
    let faucet = faucet();
    faucet.write("pipeline.yaml", copying().to_string());
    faucet.write("in.jsonl", "{broken\n");
    let case = json!({"name": "n", "config": "pipeline.yaml", "input": "in.jsonl", "expect": {"records": []}});
    faucet.write("cases.yaml", json!({"tests": [case]}).to_string());
    let previewed = faucet.exec(&["preview"]).await;
    previewed.assert_exit(0, "0 shown, 0 filtered, 1 failed");
    let tested = faucet.exec(&["test", "cases.yaml"]).await;
    for log in [&previewed.stderr, &tested.assert_success().stderr] {
        assert!(!log.contains("DLQ"), "{log}");
    }
}

#[tokio::test]
async fn replay_counts_other_kinds_as_left() {
    let faucet = faucet();
    let letters = [letter(1, "nacked"), letter(2, "timeout"), letter(3, "nacked")];
    faucet.write("dead.jsonl", json_lines(letters));
    let summary = replay(&faucet, &copying(), &["--kind", "timeout"]).await.summary();
    assert_eq!(["delivered", "dead_lettered", "left"].map(|key| &summary[key]), [1, 0, 2]);
    assert_ids(&faucet.ids("dead.jsonl"), [1, 3]);
}

#[tokio::test]
async fn redrive_counts_what_has_nowhere_to_go_as_left() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("dead", QueueKind::Classic).await;
    amqp.publish("dead", rows(1..=3)).await;
    let finished = faucet.exec(&["redrive", "--url", &vhost.url(), "--queue", "dead"]).await;
    finished.assert_exit(0, "3 read, 0 delivered, 3 left\n");
    assert_ids(&amqp.drain_ids("dead").await, 1..=3);
}
