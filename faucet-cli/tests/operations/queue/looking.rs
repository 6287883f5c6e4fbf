//! A search leaves a queue as it was, or refuses.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::options::QueueDeclareOptions;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Node, QueueKind, assert_ids, ids_of};
use serde_json::json;

use super::{KINDS, Rig, TENANT_A, assert_no_inlet, essence, found, found_ids, is_a, order, size};

async fn assert_searches_change_nothing(rig: &Rig, searches: u64, order: &[u64]) {
    for _ in 0..searches {
        let run = rig.run("search", &["--where", TENANT_A]).await;
        assert_ids(&found_ids(&run), order.iter().copied().filter(is_a));
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    }
    assert_ids(&rig.amqp.drain_ids("in").await, order.iter().copied());
}

#[tokio::test]
async fn hundred_searches_spend_no_delivery() {
    let rig = Rig::new(QueueKind::Quorum, json!({"x-delivery-limit": 3})).await;
    rig.fill(20).await;
    assert_searches_change_nothing(&rig, 100, &Vec::from_iter(1..=20)).await;
}

#[tokio::test]
async fn searches_push_nothing_out_of_a_full_queue() {
    for (kind, overflow, count) in [
        (QueueKind::Classic, "drop-head", 300),
        (QueueKind::Classic, "reject-publish", 300),
        (QueueKind::Quorum, "drop-head", 300),
        (QueueKind::Quorum, "reject-publish", 300),
        // It takes one more than its limit before it refuses.
        (QueueKind::Quorum, "reject-publish", 301),
    ] {
        let mut arguments = json!({"x-max-length": 300, "x-overflow": overflow});
        if kind == QueueKind::Quorum {
            arguments["x-delivery-limit"] = 2.into();
        }
        let rig = Rig::new(kind, arguments).await;
        rig.fill(count).await;
        assert_searches_change_nothing(&rig, size(4, 100), &Vec::from_iter(1..=count)).await;
    }
}

#[tokio::test]
async fn searches_keep_the_order_of_priorities() {
    for (kind, arguments, count) in [
        (QueueKind::Classic, json!({"x-max-priority": 9}), 200),
        (QueueKind::Quorum, json!({"x-delivery-limit": 2}), 200),
        (QueueKind::Quorum, json!({"x-delivery-limit": 2}), 7),
    ] {
        let rig = Rig::new(kind, arguments.clone()).await;
        rig.amqp.declare_queue_with("twin", kind, arguments).await;
        let message =
            |id| (order(id), BasicProperties::default().with_priority((id * 7 % 10) as u8));
        for queue in ["in", "twin"] {
            rig.amqp.publish_with("", queue, (1..=count).map(message)).await;
        }
        assert_searches_change_nothing(&rig, size(4, 100), &rig.amqp.drain_ids("twin").await).await;
    }
}

#[tokio::test]
async fn searches_go_through_more_than_a_window() {
    for kind in KINDS {
        let (rig, count) = (Rig::fragile(kind).await, size(9000, 200_000));
        rig.fill(count).await;
        assert_searches_change_nothing(&rig, size(1, 4), &Vec::from_iter(1..=count)).await;
    }
}

#[tokio::test]
async fn search_that_ends_early_still_leaves_the_order() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        rig.fill(1500).await;
        assert_ids(
            &found_ids(&rig.run("search", &["--where", TENANT_A, "--limit", "2"]).await),
            [3, 6],
        );
        let head = rig.faucet.shell("faucet queue search --queue in | head -1").wait().await;
        assert_ids(&found_ids(&head), [1]);
        assert_ids(&rig.amqp.drain_ids("in").await, 1..=1500);
    }
}

#[tokio::test]
async fn searched_message_keeps_its_keys_and_properties() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        rig.amqp.bind("in", "amq.fanout", "").await;
        let properties = BasicProperties::default()
            .with_user_id("guest".into())
            .with_headers(table(&json!({"CC": ["out"], "n": 1})));
        // Through the default exchange, both keys would put a copy in `out`.
        rig.amqp.publish_with("amq.fanout", "out", [(b"\xff\0", properties.clone())]).await;
        let meta = json!({
            "queue": "in", "exchange": "amq.fanout", "routing_key": "out", "user_id": "guest",
            "headers": {"CC": ["out"], "n": 1}, "body_encoding": "base64",
        });
        for _ in 0..2 {
            let run = rig.run("search", &["--where", r#"$meta.exchange == "amq.fanout""#]).await;
            assert_eq!(found(&run), [json!({"body": "/wA=", "meta": meta})]);
        }
        let mut headers = json!({"CC": ["out"], "n": 1});
        if kind == QueueKind::Quorum {
            headers["x-faucet-arrival"] = json!({"exchange": "amq.fanout"});
        }
        let expected =
            (b"\xff\0".to_vec(), "out".to_owned(), properties.with_headers(table(&headers)));
        assert_eq!(essence(rig.amqp.drain("in").await), [expected]);
        assert!(rig.amqp.drain("out").await.is_empty());
        assert_no_inlet(&rig.vhost).await;
    }
}

#[tokio::test]
async fn twins_and_expired_messages_are_each_seen_once() {
    let rig = Rig::fragile(QueueKind::Quorum).await;
    let brief = BasicProperties::default().with_expiration("1".into());
    rig.fill(100).await;
    // They count in the depth until they reach the head.
    rig.amqp.publish_with("", "in", (101..=150).map(|id| (order(id), brief.clone()))).await;
    rig.amqp.publish("in", (151..=200).map(order)).await;
    let living = || (1..=100).chain(151..=200);
    assert_ids(&found_ids(&rig.run("search", &[]).await), living());
    assert_ids(&rig.amqp.drain_ids("in").await, living());

    let twins = || (0..100).map(|index| index % 2);
    rig.amqp.publish("in", twins().map(order)).await;
    assert_ids(&found_ids(&rig.run("search", &[]).await), twins());
    assert_eq!(rig.amqp.drain_ids("in").await, Vec::from_iter(twins()));
}

#[tokio::test]
async fn search_does_not_delete_an_auto_delete_queue() {
    let rig = Rig::fragile(QueueKind::Classic).await;
    rig.amqp.delete_queue("in").await;
    let options = QueueDeclareOptions { durable: true, auto_delete: true, ..Default::default() };
    rig.amqp.channel.queue_declare("in".into(), options, Default::default()).await.unwrap();
    rig.fill(100).await;
    for _ in 0..2 {
        assert_ids(&found_ids(&rig.run("search", &[]).await), 1..=100);
    }
    assert_ids(&ids_of(rig.amqp.take("in", 100).await.iter().map(|own| &own.data)), 1..=100);
}

#[tokio::test]
async fn live_consumers_are_warned_of() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        rig.fill(30).await;
        let (channel, (options, arguments)) = (&rig.amqp.channel, Default::default());
        channel.basic_qos(5, Default::default()).await.unwrap();
        let _consumer =
            channel.basic_consume("in".into(), "app".into(), options, arguments).await.unwrap();
        rig.until_depth("in", 25).await;
        let run = rig.run("search", &[]).await;
        assert_ids(&found_ids(run.assert_exit(0, "has 1 live consumer:")), 6..=30);
    }
}

#[tokio::test]
async fn look_that_would_harm_is_refused_before_a_message_is_taken() {
    let rig =
        Rig::new(QueueKind::Quorum, json!({"x-max-length": 50, "x-message-ttl": 600_000})).await;
    rig.fill(10).await;
    rig.run("search", &[]).await.assert_exit(1, "would restart their TTL; pass --restart-ttl");

    let (node, user) = (Node::shared().await, format!("reader-{}", rig.vhost.name));
    node.add_user(&user, "secret").await;
    node.set_permissions(&user, &rig.vhost.name, ["^$", "^$", ".*"]).await;
    let url = rig.vhost.url().replace("guest:guest", &format!("{user}:secret"));
    rig.run("inspect", &["--url", &url])
        .await
        .assert_exit(1, "grant the right to write to amq.default");
    let first = rig.amqp.take("in", 1).await;
    assert!(!first[0].redelivered);
    assert_ids(&ids_of([&first[0].data]), [1]);
    assert_ids(&found_ids(&rig.run("search", &["--restart-ttl"]).await), 2..=10);

    // A classic queue needs only the right to read.
    rig.amqp.publish("out", (1..=40).map(order)).await;
    let search = rig.faucet.exec(&["queue", "search", "--url", &url, "--queue", "out"]).await;
    assert_ids(&found_ids(&search), 1..=40);

    rig.amqp.declare_queue("stream", QueueKind::Stream).await;
    rig.faucet.exec(&["queue", "search", "--queue", "stream"]).await.assert_exit(1, "is a stream");
}

#[tokio::test]
async fn headers_that_cannot_be_decoded_are_warned_of() {
    let rig = Rig::fragile(QueueKind::Classic).await;
    let deep = (0..40).fold(json!(1), |inner, _| json!({"in": inner}));
    let properties = BasicProperties::default().with_headers(table(&deep));
    rig.amqp.publish_with("", "in", [(order(1), properties)]).await;
    let run = rig.run("search", &[]).await;
    assert_ids(&found_ids(run.assert_exit(0, "their bytes in x-faucet-unreadable-headers")), [1]);
}
