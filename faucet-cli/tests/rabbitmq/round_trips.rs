//! Rows that might close the channel cost a distant broker few round trips, and still fail alone.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use faucet_testkit::rabbitmq::rewrite_methods;
use faucet_testkit::{Node, Proxy, QueueKind, assert_ids};
use serde_json::{Value, json};

use crate::Rig;

/// Sending each risky row alone takes 150 round trips or more in these tests.
const FEW: u64 = 25;

#[derive(Default)]
struct Traffic {
    published: u64,
    last_confirm: u64,
    rollbacks: u64,
    /// How often a publish came only after every earlier one had its answer.
    round_trips: u64,
}

/// Publishes the rows over 40 ms of round trip, and gives how many of those it waited for.
async fn round_trips(rig: &Rig, rows: impl Iterator<Item = Value>, mut sink: Value) -> u64 {
    let proxy = Proxy::start(rig.vhost.ports.amqp).await;
    proxy.delay(Duration::from_millis(20));
    let traffic = Arc::<Mutex<Traffic>>::default();
    let (out, back) = (Arc::clone(&traffic), Arc::clone(&traffic));
    let to_broker = move |method: Vec<u8>| {
        let mut traffic = out.lock().unwrap();
        if method.starts_with(&[0, 60, 0, 40]) {
            let is_answered = traffic.published == traffic.last_confirm + traffic.rollbacks;
            traffic.round_trips += u64::from(is_answered);
            traffic.published += 1;
        }
        vec![method]
    };
    let to_client = move |method: Vec<u8>| {
        let mut traffic = back.lock().unwrap();
        match method[..4] {
            [0, 60, 0, 80] => {
                let tag = u64::from_be_bytes(method[4..12].try_into().unwrap());
                traffic.last_confirm = traffic.last_confirm.max(tag);
            }
            [0, 90, 0, 31] => traffic.rollbacks += 1,
            _ => {}
        }
        vec![method]
    };
    let port = rewrite_methods(proxy.port, to_broker, to_client).await;
    sink["url"] = rig.vhost.url_at("amqp", port).into();
    rig.faucet.run(rig.publishing(rows, sink)).await.assert_success();
    traffic.lock().unwrap().round_trips
}

/// Every tenth row is 512 bytes larger than any before it.
fn growing(id: u64) -> Value {
    let size = if id.is_multiple_of(10) { id / 10 * 512 } else { 0 };
    json!({"id": id, "text": "x".repeat(size as usize)})
}

async fn declare_exchanges(rig: &Rig, ids: impl Iterator<Item = u64>) {
    for id in ids {
        rig.amqp.declare_exchange(&format!("x{id}"), "fanout").await;
        rig.amqp.bind("out", &format!("x{id}"), "").await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rows_of_growing_size_take_a_few_round_trips() {
    let rig = Rig::new(QueueKind::Classic).await;
    let waits = round_trips(&rig, (1..=1500).map(growing), json!({"routing_key": "out"})).await;
    assert!((1..FEW).contains(&waits), "{waits} round trips");
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=1500);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_exchanges_take_a_few_round_trips() {
    let rig = Rig::new(QueueKind::Classic).await;
    declare_exchanges(&rig, 1..=300).await;
    let rows = (1..=300).map(|id| json!({"id": id}));
    let waits = round_trips(&rig, rows, json!({"exchange": "x{{ id }}", "routing_key": "k"})).await;
    assert!((1..FEW).contains(&waits), "{waits} round trips");
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=300);
}

#[tokio::test]
async fn missing_and_forbidden_exchanges_among_many_fail_only_their_own_rows() {
    let (node, rig) = (Node::shared().await, Rig::new(QueueKind::Quorum).await);
    let (missing, forbidden) = ([1, 12, 13, 30], [7, 21]);
    declare_exchanges(&rig, (1..=30).filter(|id| !missing.contains(id))).await;
    let user = &rig.vhost.name;
    node.add_user(user, "secret").await;
    node.set_permissions(user, &rig.vhost.name, ["", "^(?!x7$|x21$)", ""]).await;
    let url = rig.vhost.url().replace("guest:guest", &format!("{user}:secret"));
    let sink = json!({"url": url, "exchange": "x{{ id }}", "routing_key": "k"});
    let row = |id: u64| json!({"id": id, "text": "x".repeat(id as usize * 600)});
    rig.faucet.run(rig.publishing((1..=30).map(row), sink)).await.assert_success();

    let is_bad = |id: &u64| missing.contains(id) || forbidden.contains(id);
    assert_ids(&rig.amqp.drain_ids("out").await, (1..=30).filter(|id| !is_bad(id)));
    assert_ids(&rig.faucet.ids("dead.jsonl"), (1..=30).filter(is_bad));
    for (id, error) in (1..=30).filter(is_bad).zip(rig.errors()) {
        let kind = if missing.contains(&id) { "route: " } else { "rejected: " };
        assert!(error.starts_with(kind) && error.contains(&format!("x{id}")), "{error}");
    }
}

#[tokio::test]
async fn user_with_one_channel_gets_every_row_once() {
    let (node, rig) = (Node::shared().await, Rig::new(QueueKind::Classic).await);
    let user = &rig.vhost.name;
    node.add_user(user, "secret").await;
    node.allow_all(user, &rig.vhost.name).await;
    node.ctl(&["set_user_limits", user, r#"{"max-channels": 1}"#]).await;
    let url = rig.vhost.url().replace("guest:guest", &format!("{user}:secret"));
    let pipeline =
        rig.publishing((1..=100).map(growing), json!({"url": url, "routing_key": "out"}));
    rig.faucet.run(pipeline).await.assert_success();
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=100);
}

#[tokio::test]
async fn body_over_the_limit_among_growing_ones_fails_alone() {
    let node = Node::shared().await;
    let largest = node.eval("application:get_env(rabbit, max_message_size, 0)").await;
    let largest: usize = largest.trim().parse().unwrap();
    let rig = Rig::new(QueueKind::Quorum).await;
    let row =
        |id| if id == 95 { json!({"id": id, "text": "x".repeat(largest)}) } else { growing(id) };
    let pipeline = rig.publishing((1..=150).map(row), json!({"routing_key": "out"}));
    let limits = json!({"limits": {"max_record_bytes": 2 * largest}});
    rig.faucet.run(crate::merged(pipeline, limits)).await.assert_success();
    assert_ids(&rig.amqp.drain_ids("out").await, (1..=150).filter(|id| *id != 95));
    assert!(matches!(&rig.errors()[..], [error] if error.starts_with("too_large: the body is")));
}
