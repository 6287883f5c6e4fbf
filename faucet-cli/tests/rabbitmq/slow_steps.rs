//! A step that takes long over each row holds up nothing but its rows.

use faucet_testkit::{QueueKind, assert_ids, free_port, http_get, rows};
use serde_json::json;

use crate::{Rig, merged, with_metrics};

#[tokio::test]
async fn slow_step_stalls_neither_health_checks_nor_heartbeats_nor_a_stop() {
    let (rig, port) = (Rig::new(QueueKind::Classic).await, free_port());
    rig.amqp.publish("in", rows(1..=20_000)).await;
    let slow = json!({"type": "jq", "config": {"program": ".sum = ([range(20000)] | add)"}});
    let source = json!({"queue": "in", "prefetch": 20_000, "heartbeat_secs": 1});
    let drain = merged(rig.draining(source), json!({"pipeline": {"transforms": [slow]}}));
    let one_thread = rig.faucet.env("TOKIO_WORKER_THREADS", "1");
    let mut run = one_thread.start(with_metrics(drain, port));
    run.until("a row is written", async || !one_thread.lines("out.jsonl").is_empty()).await;
    // The broker gives up on a connection after two or three missed heartbeats.
    for _ in 0..8 {
        assert_eq!(http_get(port, "/healthz").await.unwrap().0, 200);
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    let finished = run.terminate().await;
    assert!(!finished.assert_success().stderr.contains("trying again"), "{}", finished.stderr);
    let (written, summary) = (one_thread.ids("out.jsonl"), finished.summary());
    assert!(written.len() < 20_000 && summary["read"] == summary["delivered"]);
    assert_ids(&[written, rig.amqp.drain_ids("in").await].concat(), 1..=20_000);
}
