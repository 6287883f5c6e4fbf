//! Runs that end by themselves, and what they leave behind.

use faucet_testkit::{QueueKind, assert_ids, ids_of, rows};
use serde_json::json;

use crate::{Rig, merged, on_both_queue_types, sorted};

on_both_queue_types!(
    count_takes_exactly_that_many_and_leaves_the_rest_unmarked,
    count_is_found_in_whichever_queue_has_it,
    short_queue_ends_on_idle,
    static_ends_on_a_queue_that_is_still_being_fed,
);

async fn count_takes_exactly_that_many_and_leaves_the_rest_unmarked(kind: QueueKind) {
    let rig = Rig::new(kind).await;
    rig.amqp.publish("in", rows(1..=22_000)).await;
    let mut taken = 0;
    for consumers in
        [json!({}), json!({"consumer_mode": "shared", "tasks": 4}), json!({"prefetch": 7})]
    {
        for count in [1, 3, 77, 10_001]
            .into_iter()
            .filter(|count| consumers["prefetch"].is_null() || *count < 100)
        {
            let source = merged(json!({"queue": "in", "max_messages": count}), consumers.clone());
            assert_eq!(
                rig.faucet.run(rig.draining(source)).await.assert_success().summary()["read"],
                count
            );
            taken += count;
            assert_ids(&sorted(rig.faucet.ids("out.jsonl")), 1..=taken);
        }
    }
    let rest = rig.amqp.drain("in").await;
    assert!(rest.iter().all(|message| !message.redelivered));
    assert_ids(&ids_of(rest.iter().map(|message| &message.data)), taken + 1..=22_000);
}

async fn count_is_found_in_whichever_queue_has_it(kind: QueueKind) {
    let rig = Rig::new(kind).await;
    rig.amqp.publish("out", rows(1..=100)).await;
    for taken in [1, 51] {
        let count = taken - rig.faucet.ids("out.jsonl").len() as u64;
        rig.faucet
            .run(rig.draining(json!({"queues": ["in", "out"], "max_messages": count})))
            .await
            .assert_success();
        assert_ids(&rig.faucet.ids("out.jsonl"), 1..=taken);
    }
    assert!(rig.amqp.drain("out").await.iter().all(|message| !message.redelivered));
}

async fn short_queue_ends_on_idle(kind: QueueKind) {
    let rig = Rig::new(kind).await;
    rig.amqp.publish("in", rows(1..=10)).await;
    rig.faucet.run(rig.draining(json!({"queue": "in", "max_messages": 20}))).await.assert_success();
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=10);
    assert_ids(&rig.amqp.drain_ids("in").await, []);
}

async fn static_ends_on_a_queue_that_is_still_being_fed(kind: QueueKind) {
    let rig = Rig::new(kind).await;
    rig.amqp.publish("in", rows(1..=3000)).await;
    let mut run = rig.faucet.start(rig.draining(json!({"queue": "in", "mode": "static"})));
    let mut fed = 3000;
    faucet_testkit::eventually("it ends", async || {
        rig.amqp.publish("in", rows(fed + 1..=fed + 50)).await;
        fed += 50;
        run.has_exited()
    })
    .await;
    let taken = run.wait().await.assert_success().summary()["read"].as_u64().unwrap();
    assert!((3000..fed).contains(&taken));
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=taken);
    let rest = rig.amqp.drain("in").await;
    assert!(rest.iter().all(|message| !message.redelivered));
    assert_ids(&ids_of(rest.iter().map(|message| &message.data)), taken + 1..=fed);
}

#[tokio::test]
async fn time_spent_reconnecting_is_not_idle() {
    let rig = Rig::new(QueueKind::Classic).await;
    let proxy = faucet_testkit::Proxy::start(rig.vhost.ports.amqp).await;
    rig.amqp.publish("in", rows(1..=3000)).await;
    let source =
        json!({"url": rig.vhost.url_at("amqp", proxy.port), "queue": "in", "mode": "static"});
    let mut run = rig
        .faucet
        .start(merged(rig.draining(source), json!({"limits": {"records_per_second": 2000}})));
    run.until("rows arrive", async || !rig.faucet.lines("out.jsonl").is_empty()).await;
    proxy.refuse();
    proxy.cut();
    run.until("it has been away past the idle timeout", async || proxy.connections() > 8).await;
    proxy.accept();
    run.wait().await.assert_success();
    faucet_testkit::assert_ids_at_least_once(&rig.faucet.ids("out.jsonl"), 1..=3000);
    assert_ids(&rig.amqp.drain_ids("in").await, []);
}

#[tokio::test]
async fn preview_shows_messages_and_takes_none() {
    let rig = Rig::new(QueueKind::Classic).await;
    rig.amqp.publish("in", rows(1..=50)).await;
    rig.faucet.write(
        "pipeline.yaml",
        rig.draining(json!({"queue": "in", "ack_mode": "auto"})).to_string(),
    );
    rig.faucet.exec(&["preview"]).await.assert_exit(2, "--requeue");
    for (limit, shown) in [("40", 40), ("100", 50)] {
        let preview = rig.faucet.exec(&["preview", "--requeue", "--limit", limit]).await;
        assert_ids(&ids_of(preview.assert_success().stdout.lines()), 1..=shown);
    }
    assert_ids(&rig.amqp.drain_ids("in").await, 1..=50);
}

#[tokio::test]
async fn stream_queue_ends_on_idle_from_an_offset_and_is_named_without_one() {
    let rig = Rig::new(QueueKind::Stream).await;
    rig.amqp.publish("in", rows(1..=3)).await;
    let mut run = rig.faucet.start(rig.draining(json!({"queue": "in"})));
    run.until_logged("has 3 messages ready and sends none").await;
    run.terminate().await.assert_success();

    let from_first = json!({"x-stream-offset": "first"});
    let source = json!({"queue": "in", "idle_timeout_secs": 1, "consumer_arguments": from_first});
    rig.faucet.run(rig.draining(source)).await.assert_success();
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=3);
}
