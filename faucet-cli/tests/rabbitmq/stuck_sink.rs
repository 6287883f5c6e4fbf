//! A queue that takes nothing.

use faucet_testkit::{QueueKind, assert_ids, free_port, http_get, rows};
use serde_json::json;

use crate::{Rig, merged, pipeline, with_dlq, with_metrics};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn queue_that_nacks_for_ever_makes_the_run_unready_then_ends_it() {
    let (rig, port) = (Rig::new(QueueKind::Classic).await, free_port());
    let bounds = json!({"x-max-length": 0, "x-overflow": "reject-publish"});
    rig.amqp.declare_queue_with("full", QueueKind::Classic, bounds).await;
    rig.amqp.publish("in", rows(1..=20)).await;
    let (source, sink) = (json!({"queue": "in"}), json!({"routing_key": "full"}));
    let relay = with_metrics(with_dlq(pipeline(rig.rabbitmq(source), rig.rabbitmq(sink))), port);
    let deadline = json!({"resilience": {"retry": {"give_up_after_secs": 4}}});
    let mut run = rig.faucet.start(merged(relay, deadline));
    run.until_logged("the destination refuses every row").await;
    assert_eq!(http_get(port, "/readyz").await.unwrap().0, 503);
    run.wait().await.assert_exit(1, "gave up after 4 s");
    faucet_testkit::eventually("all are back", async || rig.amqp.depth("in").await == 20).await;
    assert_ids(&rig.amqp.drain_ids("in").await, 1..=20);
}
