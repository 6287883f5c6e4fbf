//! RabbitMQ and files into Kafka.

use faucet_testkit::kafka::{Gate, Transaction};
use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Direction, QueueKind, assert_ids, eventually, free_port, metric, rows};
use serde_json::json;

use crate::{Bridge, firsts, with_dlq, with_metrics};

#[tokio::test]
async fn message_arrives_with_its_bytes_key_and_headers() {
    let bridge = Bridge::new().await;
    let properties = BasicProperties::default()
        .with_headers(table(&json!({"tenant": "acme", "try": 3, "nested": {"a": [true]}})))
        .with_content_type("image/png".into())
        .with_content_encoding("identity".into())
        .with_delivery_mode(2)
        .with_priority(4)
        .with_correlation_id("c-1".into())
        .with_reply_to("replies".into())
        .with_expiration("600000".into())
        .with_message_id("m-1".into())
        .with_timestamp(1_700_000_000)
        .with_type("order".into())
        .with_user_id("guest".into())
        .with_app_id("shop".into());
    let body = b"\x89PNG\0\xff\n";
    bridge
        .amqp
        .publish_with("", "q", [(&body[..], properties), (b"", BasicProperties::default())])
        .await;
    let source = json!({"mode": "static", "consumer_tag": "tag"});
    bridge.faucet.run(bridge.to_kafka(source, json!({}))).await.assert_success();

    let mut records = bridge.kafka.read(&bridge.topic).await;
    records.sort_by_key(|record| record.value.is_empty());
    let [full, bare] = &records[..] else { panic!("{records:?}") };
    assert_eq!((&full.value[..], full.key.as_deref()), (&body[..], Some(&b"m-1"[..])));
    assert_eq!(
        full.headers.replace("rabbitmq.", "~"),
        "~nested={\"a\":[true]},~tenant=acme,~try=3,~consumer.tag=tag,~content.type=image/png,\
         ~content.encoding=identity,~delivery.mode=2,~priority=4,~correlation.id=c-1,\
         ~reply.to=replies,~expiration=600000,~message.id=m-1,~timestamp=1700000000,~type=order,\
         ~user.id=guest,~app.id=shop,~delivery.tag=1,~redeliver=false,~exchange=,~routing.key=q"
    );
    assert_eq!((&bare.value[..], &bare.key), (&b""[..], &None));
    assert_eq!(
        bare.headers.replace("rabbitmq.", "~"),
        "~consumer.tag=tag,~content.type=NULL,~content.encoding=NULL,~delivery.mode=NULL,\
         ~priority=NULL,~correlation.id=NULL,~reply.to=NULL,~expiration=NULL,~message.id=NULL,\
         ~timestamp=NULL,~type=NULL,~user.id=NULL,~app.id=NULL,~delivery.tag=2,~redeliver=false,\
         ~exchange=,~routing.key=q"
    );
}

#[tokio::test]
async fn each_queue_keeps_its_order_on_its_mapped_topic_or_the_fallback() {
    let bridge = Bridge::new().await;
    let mapped = bridge.kafka.topic("mapped").await;
    bridge.amqp.declare_queue("orders", QueueKind::Quorum).await;
    bridge.amqp.publish("q", rows(1..=3000)).await;
    bridge.amqp.publish("orders", rows(3001..=6000)).await;
    let source = json!({"queues": ["q", "orders"], "max_messages": 6000, "idle_timeout_secs": 60});
    let pipeline = bridge.to_kafka(source, json!({"topic_map": {"orders": mapped}}));
    bridge.faucet.run(pipeline).await.assert_success();
    assert_ids(&bridge.kafka.ids(&bridge.topic).await, 1..=3000);
    assert_ids(&bridge.kafka.ids(&mapped).await, 3001..=6000);
    assert_ids(&bridge.amqp.drain_ids("q").await, []);
}

#[tokio::test]
async fn keys_pick_the_partitions_that_the_java_client_would() {
    let bridge = Bridge::new().await;
    let sink = json!({"key": "k{{ id }}", "headers": {"price": 1.5, "row": "{{ text }}"}});
    bridge.faucet.run(bridge.file_to_kafka(&rows(1..=40), sink)).await.assert_success();
    let reference = bridge.kafka.topic("reference").await;
    let lines: Vec<_> =
        rows(1..=40).iter().zip(1..).map(|(row, id)| format!("k{id}|{row}")).collect();
    bridge.kafka.produce_in_java(&reference, &lines, Transaction::None).await;
    let places = async |topic| {
        Vec::from_iter(bridge.kafka.read(topic).await.into_iter().map(|it| (it.partition, it.key)))
    };
    assert_eq!(places(&bridge.topic).await, places(&reference).await);
    let records = bridge.kafka.read(&bridge.topic).await;
    let seventh = records.iter().find(|record| record.key.as_deref() == Some(b"k7")).unwrap();
    assert_eq!(seventh.headers, "price=1.5,row=row 7");
}

#[tokio::test]
async fn every_compression_is_read_by_another_client() {
    let bridge = Bridge::new().await;
    for (compression, first) in
        ["gzip", "snappy", "lz4", "zstd"].into_iter().zip((1..).step_by(100))
    {
        let pipeline =
            bridge.file_to_kafka(&rows(first..first + 100), json!({"compression": compression}));
        bridge.faucet.run(pipeline).await.assert_success();
    }
    assert_ids(&bridge.kafka.ids(&bridge.topic).await, 1..=400);
}

#[tokio::test]
async fn kill_while_kafka_withholds_its_confirms_loses_nothing() {
    let bridge = Bridge::new().await;
    let gate = Gate::start(bridge.kafka).await;
    let port = free_port();
    let pipeline = bridge.to_kafka(json!({}), json!({"brokers": gate.address}));
    let mut run = bridge.faucet.start(with_metrics(pipeline, port));
    let count = async |name| metric(port, name, &[]).await.unwrap_or(0.0);
    bridge.amqp.publish("q", rows(1..=500)).await;
    run.until("all are confirmed", async || count("faucet_sink_records_total").await == 500.0)
        .await;
    gate.proxy.stall(Direction::ToClient);
    bridge.amqp.publish("q", rows(501..=600)).await;
    run.until("the rest are read", async || count("faucet_source_records_total").await == 600.0)
        .await;
    run.kill().await;

    eventually("the rest are back", async || bridge.amqp.depth("q").await >= 100).await;
    let before = bridge.kafka.ids(&bridge.topic).await.len();
    bridge.faucet.run(bridge.to_kafka(json!({"mode": "static"}), json!({}))).await.assert_success();
    let ids = bridge.kafka.ids(&bridge.topic).await;
    assert_ids(&firsts(&ids), 1..=600);
    assert!(
        (501..=600).all(|id| ids[before..].contains(&id)),
        "an unconfirmed row was acknowledged"
    );
}

#[tokio::test]
async fn outage_dead_letters_nothing_and_keeps_the_order() {
    let bridge = Bridge::new().await;
    let gate = Gate::start(bridge.kafka).await;
    let port = free_port();
    let sink = json!({"brokers": gate.address, "publish_timeout_secs": 1});
    let mut run =
        bridge.faucet.start(with_metrics(with_dlq(bridge.to_kafka(json!({}), sink)), port));
    let delivered = async |rows| {
        metric(port, "faucet_sink_records_total", &[("node", "sink")]).await == Some(rows)
    };
    bridge.amqp.publish("q", rows(1..=500)).await;
    run.until("the first are confirmed", async || delivered(500.0).await).await;

    gate.proxy.stall(Direction::ToServer);
    bridge.amqp.publish("q", rows(501..=1500)).await;
    run.until_logged("Kafka confirmed nothing for 1 s").await;
    gate.proxy.refuse();
    gate.proxy.cut();
    bridge.amqp.publish("q", rows(1501..=2500)).await;
    run.until_logged("cannot reach Kafka").await;
    assert_eq!(metric(port, "faucet_connection_up", &[("node", "sink")]).await, Some(0.0));
    gate.proxy.resume();
    gate.proxy.accept();

    run.until("the rest are confirmed", async || delivered(2500.0).await).await;
    assert_eq!(metric(port, "faucet_connection_up", &[("node", "sink")]).await, Some(1.0));
    assert_eq!(run.terminate().await.assert_success().summary()["dead_lettered"], 0);
    assert_ids(&firsts(&bridge.kafka.ids(&bridge.topic).await), 1..=2500);
    assert_ids(&bridge.amqp.drain_ids("q").await, []);
}

#[tokio::test]
async fn connection_cut_in_mid_write_keeps_the_order() {
    let bridge = Bridge::new().await;
    let gate = Gate::start(bridge.kafka).await;
    gate.proxy.cut_after(Direction::ToServer, 200_000);
    let pipeline = bridge.file_to_kafka(&rows(1..=20_000), json!({"brokers": gate.address}));
    bridge.faucet.run(pipeline).await.assert_success();
    assert!(gate.proxy.cuts() > 0);
    assert_ids(&firsts(&bridge.kafka.ids(&bridge.topic).await), 1..=20_000);
}

#[tokio::test]
async fn record_too_large_for_the_client_or_the_topic_fails_alone() {
    let mut bridge = Bridge::new().await;
    bridge.topic = bridge.kafka.topic_with("small", &["max.message.bytes=50000"]).await;
    let mut bodies = rows(1..=2000);
    for (id, size) in [(100, 2 << 20), (700, 60_000), (701, 60_000), (900, 40_000)] {
        bodies[id - 1] = json!({"id": id, "text": "x".repeat(size)}).to_string();
    }
    bridge.amqp.publish("q", bodies).await;
    let pipeline = bridge.to_kafka(json!({"mode": "static"}), json!({}));
    bridge.faucet.run(with_dlq(pipeline)).await.assert_success();

    let failed = [100, 700, 701];
    assert_ids(
        &bridge.kafka.ids(&bridge.topic).await,
        (1..=2000).filter(|id| !failed.contains(id)),
    );
    let mut dead = bridge.faucet.ids("dead.jsonl");
    dead.sort_unstable();
    assert_ids(&dead, failed);
    assert!(
        bridge.faucet.json_lines("dead.jsonl").iter().all(|it| it["error"]["kind"] == "too_large")
    );
    assert_ids(&bridge.amqp.drain_ids("q").await, []);
}

#[tokio::test]
async fn missing_topic_fails_its_rows_if_templated_and_the_start_if_fixed() {
    let bridge = Bridge::new().await;
    let topics = [&*bridge.topic, "absent", "not a name", "absent", &*bridge.topic];
    let lines: Vec<_> =
        topics.iter().zip(1..).map(|(to, id)| json!({"id": id, "to": to}).to_string()).collect();
    let sink = |topic| json!({"topic": topic});
    bridge
        .faucet
        .run(with_dlq(bridge.file_to_kafka(&lines, sink("{{ to }}"))))
        .await
        .assert_success();
    assert_ids(&bridge.kafka.ids(&bridge.topic).await, [1, 5]);
    assert_ids(&bridge.faucet.ids("dead.jsonl"), [2, 3, 4]);
    let fixed = bridge.faucet.run(bridge.file_to_kafka(&lines, sink("absent"))).await;
    fixed.assert_exit(1, "topic \"absent\" does not exist; create it");
}

#[tokio::test]
async fn record_with_no_key_fails_alone_on_a_compacted_topic() {
    let mut bridge = Bridge::new().await;
    bridge.topic = bridge.kafka.topic_with("compacted", &["cleanup.policy=compact"]).await;
    // Keyless records go where the empty key does, so all are in one partition and one order.
    let keyless = [3, 4, 5, 2900];
    let messages =
        rows(1..=3000).into_iter().zip(1..).map(|(row, id)| match keyless.contains(&id) {
            true => (row, BasicProperties::default()),
            false => (row, BasicProperties::default().with_message_id("".into())),
        });
    bridge.amqp.publish_with("", "q", messages).await;
    let pipeline = with_dlq(bridge.to_kafka(json!({"mode": "static"}), json!({})));
    bridge.faucet.run(pipeline).await.assert_success();
    assert_ids(
        &bridge.kafka.ids(&bridge.topic).await,
        (1..=3000).filter(|id| !keyless.contains(id)),
    );
    assert_ids(&bridge.faucet.ids("dead.jsonl"), keyless);
}

#[tokio::test]
async fn topic_deleted_under_a_run_fails_it_and_leaves_the_rows() {
    let bridge = Bridge::new().await;
    let pipeline = with_dlq(bridge.to_kafka(json!({}), json!({"publish_timeout_secs": 2})));
    let mut run = bridge.faucet.start(pipeline);
    bridge.amqp.publish("q", rows([1])).await;
    run.until("it writes", async || bridge.kafka.ids(&bridge.topic).await == [1]).await;
    bridge.kafka.delete_topic(&bridge.topic).await;
    run.until("the topic is gone", async || !bridge.kafka.has_topic(&bridge.topic).await).await;
    bridge.amqp.publish("q", rows(2..=10)).await;
    run.wait().await.assert_exit(1, "does not exist; create it");
    eventually("all are back", async || bridge.amqp.depth("q").await == 9).await;
}
