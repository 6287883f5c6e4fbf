//! Brokers that are short of channels, have lost a queue's leader, or are newer than the tests' own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use faucet_testkit::rabbitmq::{Options, refuse_passive_declares, rewrite_methods};
use faucet_testkit::{Node, QueueKind, assert_ids, eventually, rows};
use serde_json::{Value, json};

use crate::{Rig, first_arrivals, merged, on_both_queue_types, pipeline};

on_both_queue_types!(
    relay_needs_one_channel_at_each_end,
    user_who_may_not_ask_for_depths_reads_all
);

/// A user named after the vhost, with these rights to configure, write and read.
async fn login(rig: &Rig, rights: [&str; 3]) -> Value {
    let (node, user) = (Node::shared().await, &rig.vhost.name);
    node.add_user(user, "password").await;
    node.set_permissions(user, user, rights).await;
    json!({"auth": {"type": "plain", "config": {"username": user, "password": "password"}}})
}

async fn relay_needs_one_channel_at_each_end(kind: QueueKind) {
    let (node, rig) = (Node::shared().await, Rig::new(kind).await);
    let (login, user) = (login(&rig, [".*"; 3]).await, &rig.vhost.name);
    node.ctl(&["set_user_limits", user, r#"{"max-channels": 2}"#]).await;
    let checks = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&checks);
    let count_checks = move |method: Vec<u8>| {
        counter.fetch_add((method[..4] == [0, 60, 0, 31]).into(), Relaxed);
        vec![method]
    };
    let port = rewrite_methods(rig.vhost.ports.amqp, |method| vec![method], count_checks).await;
    let source =
        merged(login.clone(), json!({"url": rig.vhost.url_at("amqp", port), "queue": "in"}));
    let sink = merged(login, json!({"routing_key": "out"}));
    let mut run = rig.faucet.start(pipeline(rig.rabbitmq(source), rig.rabbitmq(sink)));
    run.until("it has checked its permission", async || checks.load(Relaxed) > 0).await;
    rig.amqp.publish("in", rows(1..=5000)).await;
    run.until("all are relayed", async || rig.amqp.depth("out").await >= 5000).await;
    assert!(!run.terminate().await.assert_success().stderr.contains("trying again"));
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=5000);
}

async fn user_who_may_not_ask_for_depths_reads_all(kind: QueueKind) {
    let rig = Rig::new(kind).await;
    let port = refuse_passive_declares(rig.vhost.ports.amqp, "").await;
    let source = json!({"url": rig.vhost.url_at("amqp", port), "queue": "in", "mode": "static"});
    let source = merged(login(&rig, ["^$", "^$", ".*"]).await, source);
    rig.amqp.publish("in", rows(1..=3000)).await;
    rig.faucet.run(rig.draining(source.clone())).await.assert_exit(0, "may not ask for the depth");
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=3000);
    let mistyped = rig.draining(merged(source, json!({"queue": "ni"})));
    rig.faucet.run(mistyped).await.assert_exit(1, "queue \"ni\" does not exist");
}

#[tokio::test]
async fn strict_broker_allows_one_consumer_a_channel_and_no_transient_queue() {
    let strict = Options::default()
        .set("consumer_max_per_channel", 1)
        .set("deprecated_features.permit.transient_nonexcl_queues", false);
    let node = Node::start_with(strict).await;
    let rig = Rig::on(node.vhost().await, QueueKind::Classic).await;
    rig.amqp.publish("in", rows(1..=5000)).await;
    rig.faucet.run(rig.draining(json!({"queue": "in", "mode": "static"}))).await.assert_success();
    assert_ids(&first_arrivals(&rig.faucet.ids("out.jsonl")), 1..=5000);

    let transient = rig.draining(json!({"queue": "new", "queue_durable": false}));
    let refused = rig.faucet.run(transient).await;
    refused.assert_exit(1, "neither durable nor exclusive").assert_exit(1, "is deprecated");
}

#[tokio::test]
async fn single_active_consumer_with_a_prefetch_keeps_its_place_and_the_order() {
    let rig = Rig::new(QueueKind::Quorum).await;
    let single = json!({"x-single-active-consumer": true});
    rig.amqp.declare_queue_with("single", QueueKind::Quorum, single).await;
    let source = rig.rabbitmq(json!({"queue": "single", "prefetch": 100}));
    let relay = pipeline(source, rig.rabbitmq(json!({"routing_key": "out"})));
    let mut active = rig.faucet.start(&relay);
    active.until("it consumes", async || rig.amqp.consumers("single").await == 1).await;
    let mut standby = rig.faucet.start(&relay);
    let list = ["list_consumers", "-p", &rig.vhost.name, "activity_status"];
    let stands_by = async || Node::shared().await.ctl(&list).await.contains("waiting");
    standby.until("it stands by", stands_by).await;
    rig.amqp.publish("single", rows(1..=3000)).await;
    active.until("all are relayed", async || rig.amqp.depth("out").await == 3000).await;
    assert_eq!(active.terminate().await.assert_success().summary()["delivered"], 3000);
    rig.amqp.publish("single", rows(3001..=3100)).await;
    standby.until("it takes over", async || rig.amqp.depth("out").await == 3100).await;
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=3100);
}

/// At a consumer timeout RabbitMQ 4.3 sends `basic.cancel`, and keeps the consumer and its channel.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn consumer_that_the_broker_cancels_and_keeps_is_replaced() {
    let rig = Rig::new(QueueKind::Quorum).await;
    let deliveries = AtomicU32::new(0);
    let cancel_once = move |method: Vec<u8>| {
        if method[..4] != [0, 60, 0, 60] || deliveries.fetch_add(1, Relaxed) != 100 {
            return vec![method];
        }
        let consumer_tag = &method[4..=4 + usize::from(method[4])];
        vec![[&[0, 60, 0, 30], consumer_tag, &[1]].concat(), method]
    };
    let port = rewrite_methods(rig.vhost.ports.amqp, |method| vec![method], cancel_once).await;
    rig.amqp.publish("in", rows(1..=2000)).await;
    let source =
        json!({"url": rig.vhost.url_at("amqp", port), "queue": "in", "idle_timeout_secs": 1});
    rig.faucet.run(rig.draining(source)).await.assert_exit(0, "consumer_timeout");
    assert_ids(&crate::sorted(first_arrivals(&rig.faucet.ids("out.jsonl"))), 1..=2000);
    assert_ids(&rig.amqp.drain_ids("in").await, []);
}

/// Suspends the process of the quorum queue `in` for 1.5 s.
async fn suspend_leader(rig: &Rig) {
    let name = format!("'{}_in'", rig.vhost.name);
    let suspend = format!(
        "P = whereis({name}), Test = self(), spawn(fun() -> erlang:suspend_process(P), Test ! done, \
         timer:sleep(1500), erlang:resume_process(P) end), receive done -> ok end"
    );
    Node::shared().await.eval(&suspend).await;
}

#[tokio::test]
async fn static_run_waits_for_a_queue_that_does_not_answer() {
    let rig = Rig::new(QueueKind::Quorum).await;
    rig.amqp.publish("in", rows(1..=10_000)).await;
    let drain = rig.draining(json!({"queue": "in", "mode": "static"}));
    suspend_leader(&rig).await;
    let mut run = rig.faucet.start(merged(drain, json!({"limits": {"records_per_second": 5000}})));
    run.until("rows arrive", async || !rig.faucet.lines("out.jsonl").is_empty()).await;
    suspend_leader(&rig).await;
    run.wait().await.assert_success();
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=10_000);
}

#[tokio::test]
async fn redrive_waits_for_a_queue_that_does_not_answer() {
    let rig = Rig::new(QueueKind::Quorum).await;
    rig.amqp.publish("in", rows(1..=500)).await;
    suspend_leader(&rig).await;
    let redrive = ["redrive", "--url", &rig.vhost.url(), "--queue", "in", "--to", "out"];
    rig.faucet.exec(&redrive).await.assert_success();
    eventually("all are moved", async || rig.amqp.depth("out").await == 500).await;
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=500);
}
