//! Order by key, and a slow sink behind a queue.

use std::collections::{HashMap, HashSet};

use faucet_testkit::http::{Endpoint, Reply};
use faucet_testkit::{QueueKind, assert_ids, json_lines, rows};
use serde_json::json;
use tokio::sync::watch;

use crate::{broker, faucet, file_to_http, node, pipeline, size};

fn keyed(count: u64, key: fn(u64) -> u64) -> Vec<String> {
    (1..=count).map(|id| json!({"id": id, "key": key(id)}).to_string()).collect()
}

#[tokio::test]
async fn each_key_stays_in_order_through_retries_and_timeouts() {
    let mut attempts = HashMap::<u64, u32>::new();
    let endpoint = Endpoint::start(move |request| {
        let attempt = attempts.entry(request.id()).or_default();
        *attempt += 1;
        match (request.id() % 101, request.id() % 13, *attempt) {
            (0, _, 1) => Reply::never(),
            (_, 1, 1..=2) => Reply::new(500),
            (_, 2, 1) => Reply::new(503),
            (_, 3, 1) => Reply::hang_up(),
            _ => Reply::new(200),
        }
    })
    .await;
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(keyed(300, |id| id % 7)));
    let url = endpoint.url("/");
    let config = json!({"url": url, "concurrency": 16, "order_key": "key", "timeout_secs": 1});
    faucet.run(file_to_http(config)).await.assert_success();
    for key in 0..7 {
        // Every attempt counts, so no row was even tried before the one ahead of it had ended.
        let mut tried = Vec::from_iter(endpoint.requests().iter().map(|request| request.id()));
        tried.retain(|id| id % 7 == key);
        tried.dedup();
        assert_ids(&tried, (1..=300).filter(|id| id % 7 == key));
    }
    assert_eq!(HashSet::<u64>::from_iter(endpoint.accepted_ids()).len(), 300);
}

#[tokio::test]
async fn slow_key_holds_up_no_other_nor_their_acknowledgements() {
    let rabbit = broker().await.read().await;
    let vhost = rabbit.vhost().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("in", QueueKind::Classic).await;
    amqp.publish("in", keyed(600, |id| if id % 200 == 1 { 0 } else { 1 + id % 9 })).await;
    let gate = watch::Sender::new(false);
    let own = gate.clone();
    let endpoint = Endpoint::start(move |request| match request.id() {
        1 => Reply::new(200).once(&own),
        _ => Reply::new(200),
    })
    .await;
    let source = json!({"url": vhost.url(), "queue": "in", "prefetch": 20, "max_messages": 600, "idle_timeout_secs": 100});
    let url = endpoint.url("/");
    let sink = json!({"url": url, "concurrency": 4, "order_key": "key", "timeout_secs": 100});
    let faucet = faucet();
    let mut running = faucet.start(pipeline(node("rabbitmq", source), node("http", sink)));
    running.until("the other keys are through", async || endpoint.accepted().len() >= 598).await;
    gate.send_replace(true);
    running.wait().await.assert_success();
    assert_ids(&endpoint.accepted_ids()[598..], [201, 401]);
    assert_ids(&amqp.drain_ids("in").await, []);
}

#[tokio::test]
async fn two_requests_a_second_meet_no_consumer_timeout_and_starve_no_replica() {
    let (backlog, rabbit) = (size("FAUCET_TEST_BACKLOG", 10_000), broker().await.read().await);
    // This only makes the broker look often. The queue has the timeout that counts.
    rabbit.set_consumer_timeout(1_800_000).await;
    let (vhost, faucet) = (rabbit.vhost().await, faucet());
    let amqp = vhost.client().await;
    amqp.declare_queue_with("in", QueueKind::Quorum, json!({"x-consumer-timeout": 7000})).await;
    let queue = node("rabbitmq", json!({"url": vhost.url(), "routing_key": "in"}));
    faucet.run(pipeline(node("generate", json!({"count": backlog})), queue)).await.assert_success();
    let endpoint = Endpoint::start(|_| Reply::new(200)).await;
    let source =
        node("rabbitmq", json!({"url": vhost.url(), "queue": "in", "declare_queue": false}));
    let sink = json!({"url": endpoint.url("/"), "requests_per_second": 2, "concurrency": 8});
    let mut slow = pipeline(source, node("http", sink));
    let mut first = faucet.start(&slow);
    first.until("the first is at work", async || !endpoint.accepted().is_empty()).await;
    let (other, second_endpoint) = (crate::faucet(), Endpoint::start(|_| Reply::new(200)).await);
    slow["pipeline"]["sink"]["config"]["url"] = second_endpoint.url("/").into();
    let second = other.start(slow);
    let has_outlived = async || second_endpoint.accepted().len() > 16;
    first.until("both have outlived the timeout", has_outlived).await;
    assert!(amqp.depth("in").await as u64 + 40 + 4 * endpoint.accepted().len() as u64 > backlog);
    let (first, second) = tokio::join!(first.terminate(), second.terminate());
    for finished in [first, second] {
        assert!(!finished.assert_success().stderr.contains("timeout"), "{}", finished.stderr);
    }
    let ids = [endpoint.accepted_ids(), second_endpoint.accepted_ids()].concat();
    assert_eq!(HashSet::<_>::from_iter(&ids).len(), ids.len());
    let is_rest = async || amqp.depth("in").await + ids.len() == backlog as usize;
    faucet_testkit::eventually("the queue has the rest", is_rest).await;
}

#[tokio::test]
async fn queue_s_rows_that_always_fail_are_dead_lettered_alone_and_can_be_replayed() {
    let (rabbit, poison) = (broker().await.read().await, [1, 8, 9, 20]);
    let vhost = rabbit.vhost().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("in", QueueKind::Classic).await;
    amqp.publish("in", keyed(30, |_| 0)).await;
    let status = move |id| if poison.contains(&id) { 500 } else { 200 };
    let endpoint = Endpoint::start(move |request| Reply::new(status(request.id()))).await;
    let source = node("rabbitmq", json!({"url": vhost.url(), "queue": "in", "mode": "static"}));
    let faucet = faucet();
    faucet
        .run(pipeline(source, node("http", json!({"url": endpoint.url("/")}))))
        .await
        .assert_success();
    assert_ids(&faucet.ids("dlq.jsonl"), poison);
    endpoint.answer(|_| Reply::new(200));
    faucet.exec(&["dlq", "replay", "pipeline.yaml"]).await.assert_success();
    assert_ids(&endpoint.accepted_ids(), (1..=30).filter(|id| !poison.contains(id)).chain(poison));
}

#[tokio::test]
async fn stop_leaves_a_slow_endpoint_s_backlog_in_its_file_and_the_next_run_repeats_nothing() {
    let (endpoint, faucet) = (Endpoint::start(|_| Reply::new(200)).await, faucet());
    // Each twin waits in the step for a row that is never sent.
    faucet.write("in.jsonl", json_lines(rows((1..=1500).flat_map(|id| [id, id]))));
    let config = json!({"url": endpoint.url("/"), "requests_per_second": 10});
    let mut pipeline = file_to_http(config);
    pipeline["pipeline"]["state"] = node("file", json!({"path": "state"}));
    pipeline["pipeline"]["transforms"] = json!([node("dedupe", json!({"key": "id"}))]);
    let mut running = faucet.start(&pipeline);
    running.until("it is at work", async || endpoint.accepted().len() > 2).await;
    let finished = running.terminate().await;
    assert_eq!(finished.assert_success().summary()["delivered"], endpoint.accepted().len());
    assert!(endpoint.accepted().len() < 1500);
    pipeline["pipeline"]["sink"]["config"]["requests_per_second"] = 1e6.into();
    faucet.run(&pipeline).await.assert_success();
    assert_ids(&endpoint.accepted_ids(), 1..=1500);
}
