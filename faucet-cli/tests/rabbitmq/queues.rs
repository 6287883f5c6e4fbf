//! Many queues, queues that fail, and queues that the source declares.

use faucet_testkit::rabbitmq::Options;
use faucet_testkit::{Node, QueueKind, assert_ids, eventually, free_port, metric, rows};
use serde_json::{Value, json};

use crate::{Rig, merged, on_both_queue_types, with_metrics};

on_both_queue_types!(
    two_hundred_queues_each_keep_their_order,
    deleted_queue_fails_the_run_or_is_skipped,
    revoked_queue_fails_the_run_or_is_skipped
);

async fn two_hundred_queues_each_keep_their_order(kind: QueueKind) {
    let rig = Rig::new(kind).await;
    let names: Vec<String> = (0..200).map(|queue| format!("q{queue}")).collect();
    let ids_in = |queue: u64| queue * 1000..queue * 1000 + 60;
    for (name, queue) in names.iter().zip(0..) {
        rig.amqp.declare_queue(name, kind).await;
        rig.amqp.publish(name, rows(ids_in(queue))).await;
    }
    rig.faucet.run(rig.draining(json!({"queues": names, "mode": "static"}))).await.assert_success();
    let mut ids = rig.faucet.ids("out.jsonl");
    ids.sort_by_key(|id| id / 1000);
    assert_ids(&ids, (0..200).flat_map(ids_in));
}

/// Takes queue `out` away and gives it back, under each setting of `on_queue_failure`.
async fn assert_failure_is_isolated(
    rig: &Rig,
    source: Value,
    cause: &str,
    take_away: impl AsyncFn(),
    give_back: impl AsyncFn(),
) {
    let source = merged(source, json!({"queues": ["in", "out"]}));
    let mut run = rig.faucet.start(rig.draining(source.clone()));
    run.until("it consumes", async || rig.amqp.consumers("out").await == 1).await;
    take_away().await;
    run.wait().await.assert_exit(1, cause);
    give_back().await;

    let port = free_port();
    let mut run = rig.faucet.start(with_metrics(
        rig.draining(merged(source, json!({"on_queue_failure": "skip_and_continue"}))),
        port,
    ));
    let up = async |queue: &str| metric(port, "faucet_source_up", &[("queue", queue)]).await;
    run.until("it consumes", async || rig.amqp.consumers("out").await == 1).await;
    take_away().await;
    run.until_logged(cause).await;
    run.until("the queue shows as down", async || up("out").await == Some(0.0)).await;
    rig.amqp.publish("in", rows([1])).await;
    run.until("the other queue goes on", async || rig.faucet.ids("out.jsonl") == [1]).await;
    give_back().await;
    rig.amqp.publish("out", rows([2])).await;
    run.until("the queue is picked up again", async || rig.faucet.ids("out.jsonl") == [1, 2]).await;
    assert_eq!((up("in").await, up("out").await), (Some(1.0), Some(1.0)));
    run.terminate().await.assert_success();
}

async fn deleted_queue_fails_the_run_or_is_skipped(kind: QueueKind) {
    let rig = Rig::new(kind).await;
    let (delete, declare) = (
        async || rig.amqp.delete_queue("out").await,
        async || rig.amqp.declare_queue("out", kind).await,
    );
    assert_failure_is_isolated(&rig, json!({}), "queue \"out\" was deleted", delete, declare).await;
}

async fn revoked_queue_fails_the_run_or_is_skipped(kind: QueueKind) {
    let (node, rig) = (Node::shared().await, Rig::new(kind).await);
    let (user, vhost) = (&rig.vhost.name, &rig.vhost.name);
    node.add_user(user, "password").await;
    let allow = async |pattern| node.set_permissions(user, vhost, ["^$", "^$", pattern]).await;
    allow(".*").await;
    let source =
        json!({"auth": {"type": "plain", "config": {"username": user, "password": "password"}}});
    assert_failure_is_isolated(
        &rig,
        source,
        "cannot consume queue \"out\"",
        async || allow("^in$").await,
        async || allow(".*").await,
    )
    .await;
}

#[tokio::test]
async fn mistyped_queue_is_an_error_and_is_not_created() {
    let rig = Rig::new(QueueKind::Quorum).await;
    rig.amqp.publish("in", rows([1])).await;
    for _ in 0..2 {
        rig.faucet
            .run(rig.draining(json!({"queues": ["in", "ni"]})))
            .await
            .assert_exit(1, "queue \"ni\" does not exist on vhost");
    }
    assert!(!rig.amqp.take("in", 1).await[0].redelivered);
}

#[tokio::test]
async fn temporary_queue_gets_what_its_binding_routes_and_then_goes() {
    let rig = Rig::new(QueueKind::Classic).await;
    for temporary in [json!({"exclusive": true}), json!({"auto_delete": true})] {
        let bindings =
            json!([{"exchange": "events", "exchange_kind": "topic", "routing_key": "order.*"}]);
        let port = free_port();
        rig.faucet.write("out.jsonl", "");
        let mut run = rig.faucet.start(with_metrics(
            rig.draining(merged(json!({"queue": "tap", "bindings": bindings}), temporary)),
            port,
        ));
        run.until("it is ready", async || {
            matches!(faucet_testkit::http_get(port, "/readyz").await, Some((200, _)))
        })
        .await;
        // Enough for its consumer to be replaced by one with a larger window.
        rig.amqp
            .publish_with(
                "events",
                "order.paid",
                rows(1..=5000).into_iter().map(|row| (row, Default::default())),
            )
            .await;
        run.until("all rows arrive", async || rig.faucet.lines("out.jsonl").len() >= 5000).await;
        run.terminate().await.assert_success();
        assert_ids(&rig.faucet.ids("out.jsonl"), 1..=5000);
        let check = rig.draining(json!({"queue": "tap", "mode": "static"}));
        eventually("the queue is gone", async || {
            rig.faucet.run(&check).await.stderr.contains("does not exist")
        })
        .await;
    }
}

#[tokio::test]
async fn lasting_queue_is_declared_as_asked() {
    let rig = Rig::new(QueueKind::Classic).await;
    let source = json!({"queue": "new", "declare_queue": true, "queue_type": "quorum", "queue_arguments": {"x-max-length": 9}, "queue_expires_ms": 600_000, "mode": "static"});
    rig.faucet.run(rig.draining(source)).await.assert_success();
    assert_eq!(rig.amqp.depth("new").await, 0);
    // The broker refuses a second declaration that differs.
    rig.amqp
        .declare_queue_with(
            "new",
            QueueKind::Quorum,
            json!({"x-max-length": 9, "x-expires": 600_000}),
        )
        .await;
}

#[tokio::test]
async fn large_messages_are_prefetched_within_the_memory_budget() {
    let rig = Rig::new(QueueKind::Classic).await;
    rig.amqp
        .publish(
            "in",
            (1..=100).map(|id| json!({"id": id, "pad": "x".repeat(200_000)}).to_string()),
        )
        .await;
    let relay = crate::pipeline(
        rig.rabbitmq(json!({"queue": "in"})),
        rig.rabbitmq(json!({"routing_key": "out"})),
    );
    let mut run =
        rig.faucet.start(merged(relay, json!({"limits": {"max_buffered_bytes": 4 << 20}})));
    let mut most_held = 0;
    run.until("all are relayed", async || {
        // Reading the source first can only understate what is held.
        let waiting = rig.amqp.depth("in").await;
        let relayed = rig.amqp.depth("out").await;
        most_held = most_held.max(100usize.saturating_sub(waiting + relayed));
        relayed == 100
    })
    .await;
    assert!(most_held <= 20, "{most_held} messages were held at once");
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=100);
}

#[tokio::test]
async fn more_queues_than_channels_is_a_clear_error() {
    let node = Node::start_with(Options::default().set("channel_max", 2)).await;
    let rig = Rig::on(node.vhost().await, QueueKind::Classic).await;
    rig.faucet
        .run(rig.draining(json!({"queues": ["in", "out", "third"]})))
        .await
        .assert_exit(1, "channel_max of 2");
    // With no channel to spare, consumers keep their first window.
    rig.amqp.publish("in", rows(1..=500)).await;
    rig.faucet
        .run(rig.draining(json!({"queues": ["in", "out"], "mode": "static"})))
        .await
        .assert_success();
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=500);
}
