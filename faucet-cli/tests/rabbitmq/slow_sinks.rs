//! The window follows the sink, so that a slow one meets no consumer timeout.

use std::time::Duration;

use faucet_testkit::{Node, QueueKind, assert_ids, ids_of, rows};
use serde_json::json;

use crate::{Rig, first_arrivals, merged, pipeline, sorted};

/// The scenarios mostly wait, so they run together on one node.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn slow_sink_meets_no_consumer_timeout_and_a_stuck_one_meets_it_once() {
    let node = Node::start().await;
    node.set_consumer_timeout(10_000).await;
    let rig = async |kind| Rig::on(node.vhost().await, kind).await;
    tokio::join!(
        bounded_queue_drained_slowly(rig(QueueKind::Quorum).await),
        bounded_queue_drained_slowly(rig(QueueKind::Classic).await),
        one_row_a_second_over_many_queues(rig(QueueKind::Classic).await),
        stuck_past_the_timeout(&node, rig(QueueKind::Quorum).await),
    );
}

async fn bounded_queue_drained_slowly(rig: Rig) {
    const ROWS: usize = 6400;
    let bounds = json!({"x-max-length": 400, "x-overflow": "reject-publish"});
    rig.amqp.declare_queue_with("bounded", QueueKind::Classic, bounds).await;
    rig.amqp.publish("in", rows(1..=ROWS as u64)).await;
    let sink = rig.rabbitmq(json!({"routing_key": "bounded"}));
    let run =
        rig.faucet.start(pipeline(rig.rabbitmq(json!({"queue": "in", "mode": "static"})), sink));
    let (mut arrived, mut pace) = (Vec::new(), tokio::time::interval(Duration::from_secs(1) / 3));
    while arrived.len() < ROWS {
        pace.tick().await;
        arrived.extend(ids_of(
            rig.amqp.take("bounded", 100).await.into_iter().map(|taken| taken.data),
        ));
    }
    let finished = run.wait().await;
    assert!(!finished.assert_success().stderr.contains("timed out"), "{}", finished.stderr);
    assert_ids(&sorted(arrived), 1..=ROWS as u64);
}

async fn one_row_a_second_over_many_queues(rig: Rig) {
    let names: Vec<String> = (0..5).map(|queue| format!("q{queue}")).collect();
    for (name, queue) in names.iter().zip(0..) {
        rig.amqp.declare_queue(name, QueueKind::Quorum).await;
        rig.amqp.publish(name, rows(queue * 4..queue * 4 + 4)).await;
    }
    let drain = rig.draining(json!({"queues": names, "mode": "static"}));
    let finished =
        rig.faucet.run(merged(drain, json!({"limits": {"records_per_second": 1}}))).await;
    assert!(!finished.assert_success().stderr.contains("timed out"), "{}", finished.stderr);
    let mut ids = rig.faucet.ids("out.jsonl");
    ids.sort_by_key(|id| id / 4);
    assert_ids(&ids, 0..20);
}

async fn stuck_past_the_timeout(node: &Node, rig: Rig) {
    let vhost = &rig.vhost.name;
    rig.amqp.declare_queue_with("limited", QueueKind::Quorum, json!({"x-delivery-limit": 2})).await;
    rig.amqp.publish("limited", rows(1..=200)).await;
    rig.amqp.declare_queue("gate", QueueKind::Classic).await;
    let room = |rows: u64| json!({"max-length": rows, "overflow": "reject-publish"});
    node.set_queue_policy(vhost, "^gate$", &room(0)).await;
    let source = rig.rabbitmq(json!({"queue": "limited", "mode": "static"}));
    let mut run = rig.faucet.start(pipeline(source, rig.rabbitmq(json!({"routing_key": "gate"}))));
    run.until_logged("timed out").await;
    run.until("all are back, and none is taken again", async || {
        rig.amqp.depth("limited").await == 200
    })
    .await;
    node.set_queue_policy(vhost, "^gate$", &room(1000)).await;
    assert_eq!(run.wait().await.assert_success().stderr.matches("timed out").count(), 1);
    assert_ids(&sorted(first_arrivals(&rig.amqp.drain_ids("gate").await)), 1..=200);
}
