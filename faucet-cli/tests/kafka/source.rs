//! Kafka into RabbitMQ.

use faucet_testkit::kafka::{Gate, Transaction};
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{
    Direction, Proxy, assert_ids, assert_ids_at_least_once, free_port, ids_of, metric, rows,
};
use serde_json::{Value, json};

use crate::{Bridge, consumer, firsts, node, pipeline, with_dlq, with_metrics};

async fn count(port: u16, name: &str) -> f64 {
    metric(port, name, &[]).await.unwrap_or(0.0)
}

fn to_file(bridge: &Bridge, source: Value) -> Value {
    let sink = json!({"type": "file", "config": {"path": "out.jsonl"}});
    pipeline(node("kafka", consumer(bridge.kafka, &bridge.topic), source), sink)
}

#[tokio::test]
async fn record_arrives_with_its_bytes_and_headers() {
    let bridge = Bridge::new().await;
    let arguments = ["-K", "|", "-H", "tenant=acme", "-z", "zstd"];
    bridge.kafka.produce(&bridge.topic, &["k-1|{ \"n\": 1.10 }".to_owned()], &arguments).await;
    let sink = json!({"properties": {"message_id": "{{ @key }}"}});
    bridge.faucet.run(bridge.to_rabbitmq(json!({"mode": "static"}), sink)).await.assert_success();
    let [message] = &bridge.amqp.drain("q").await[..] else { panic!("not one message") };
    assert_eq!(message.data, b"{ \"n\": 1.10 }");
    assert_eq!(message.properties.message_id(), &Some("k-1".into()));
    assert_eq!(message.properties.headers(), &Some(table(&json!({"tenant": "acme"}))));
}

#[tokio::test]
async fn tombstone_stays_one_and_an_empty_value_stays_empty() {
    let bridge = Bridge::new().await;
    let (kafka, copy) = (bridge.kafka, bridge.kafka.topic("copy").await);
    kafka.produce(&bridge.topic, &["gone|".to_owned()], &["-K", "|", "-Z"]).await;
    kafka.produce(&bridge.topic, &["empty|".to_owned()], &["-K", "|"]).await;
    let source = node("kafka", consumer(kafka, &bridge.topic), json!({"mode": "static"}));
    let sink = json!({"type": "kafka", "config": {"brokers": kafka.address, "topic": copy}});
    bridge.faucet.run(pipeline(source, sink)).await.assert_success();
    let mut seen = kafka.read(&copy).await;
    seen.sort_by(|a, b| a.key.cmp(&b.key));
    let seen = Vec::from_iter(seen.into_iter().map(|it| (it.key.unwrap(), it.is_tombstone)));
    assert_eq!(seen, [(b"empty".to_vec(), false), (b"gone".to_vec(), true)]);
}

#[tokio::test]
async fn record_keeps_its_time_and_fails_alone_where_the_topic_refuses_that() {
    let bridge = Bridge::new().await;
    let kafka = bridge.kafka;
    let times = [1_700_000_000_123, 1_000, 1_700_000_000_001];
    let records =
        Vec::from_iter(rows(1..=3).iter().zip(times).map(|(row, ms)| format!("k|{row}|{ms}")));
    kafka.produce_in_java(&bridge.topic, &records, Transaction::None).await;
    let copied = async |settings: &[&str], preserve_metadata| {
        let copy = kafka.topic_with("copy", settings).await;
        let source = json!({"mode": "static", "group_id": copy});
        let source = node("kafka", consumer(kafka, &bridge.topic), source);
        let sink =
            bridge.kafka_sink(json!({"topic": copy, "preserve_metadata": preserve_metadata}));
        bridge.faucet.run(with_dlq(pipeline(source, sink))).await.assert_success();
        Vec::from_iter(kafka.read(&copy).await.iter().map(|record| record.time_ms))
    };
    assert_eq!(copied(&[], true).await, times);
    let renewed = copied(&[], false).await;
    assert!(renewed.len() == 3 && renewed.iter().all(|ms| *ms > times[0]), "{renewed:?}");
    let not_1970 = "message.timestamp.before.max.ms=1700000000000";
    assert_eq!(copied(&[not_1970], true).await, [times[0], times[2]]);
    assert_ids(&bridge.faucet.ids("dead.jsonl"), [2]);
}

#[tokio::test]
async fn aborted_transaction_is_not_read_and_a_static_run_ends_after_one() {
    let bridge = Bridge::new().await;
    let write = async |ids, how| {
        let records = Vec::from_iter(rows(ids).iter().map(|row| format!("k|{row}")));
        bridge.kafka.produce_in_java(&bridge.topic, &records, how).await;
    };
    let pipeline = bridge.to_rabbitmq(json!({"mode": "static"}), json!({}));
    write(1..=5, Transaction::Committed).await;
    write(6..=10, Transaction::Aborted).await;
    write(11..=15, Transaction::Committed).await;
    write(16..=20, Transaction::Aborted).await;
    bridge.faucet.run(&pipeline).await.assert_success();
    assert_ids(&bridge.amqp.drain_ids("q").await, (1..=5).chain(11..=15));
    write(21..=25, Transaction::Aborted).await;
    bridge.faucet.run(&pipeline).await.assert_success();
    assert_ids(&bridge.amqp.drain_ids("q").await, []);
}

#[tokio::test]
async fn metadata_is_included_and_an_undecodable_record_fails_alone() {
    let bridge = Bridge::new().await;
    let lines = ["a|{\"id\":1}", "b|not json", "c|{\"id\":3}"].map(str::to_owned);
    bridge.kafka.produce(&bridge.topic, &lines, &["-K", "|", "-p", "0", "-H", "h=v"]).await;
    let source = json!({"mode": "static", "value_format": "json", "include_metadata": true});
    bridge.faucet.run(with_dlq(to_file(&bridge, source))).await.assert_success();
    let mut last = bridge.faucet.json_lines("out.jsonl").remove(1);
    assert!(last["timestamp"].take().as_u64().is_some_and(|seconds| seconds < 1 << 32));
    let expected = json!({
        "data": {"id": 3}, "topic": bridge.topic, "partition": 0, "offset": 2, "key": "c",
        "timestamp": null, "headers": {"h": "v"},
    });
    assert_eq!(last, expected);
    let [dead] = &bridge.faucet.json_lines("dead.jsonl")[..] else { panic!("not one dead letter") };
    assert_eq!(
        (&dead["error"]["kind"], &dead["position"]["offset"]),
        (&json!("decode"), &json!(1))
    );
}

#[tokio::test]
async fn kill_while_rabbitmq_withholds_its_confirms_commits_nothing() {
    let bridge = Bridge::new().await;
    let (proxy, port) = (Proxy::start(bridge.vhost.ports.amqp).await, free_port());
    let sink = json!({"url": bridge.vhost.url_at("amqp", proxy.port)});
    bridge.produce(1..=500).await;
    let mut run = bridge.faucet.start(with_metrics(bridge.to_rabbitmq(json!({}), sink), port));
    run.until("all are confirmed", async || {
        count(port, "faucet_sink_records_total").await == 500.0
    })
    .await;
    proxy.stall(Direction::ToServer);
    bridge.produce(501..=50_000).await;
    // The lag comes once a second, as commits do, and by then the client has had its chance.
    run.until("reading is held up", async || count(port, "faucet_source_lag_records").await > 0.0)
        .await;
    assert!(count(port, "faucet_source_records_total").await > 500.0);
    run.kill().await;
    drop(proxy);

    bridge
        .faucet
        .run(bridge.to_rabbitmq(json!({"mode": "static"}), json!({})))
        .await
        .assert_success();
    assert_ids_at_least_once(&bridge.amqp.drain_ids("q").await, 1..=50_000);
}

#[tokio::test]
async fn slow_sink_gets_every_row_once_and_in_order() {
    let bridge = Bridge::new().await;
    let (proxy, port) = (Proxy::start(bridge.vhost.ports.amqp).await, free_port());
    let sink = json!({"url": bridge.vhost.url_at("amqp", proxy.port), "batch_size": 50, "max_in_flight": 50});
    let pipeline = bridge.to_rabbitmq(
        json!({"batch_size": 50, "max_messages": 3000, "idle_timeout_secs": 100}),
        sink,
    );
    let mut run = bridge.faucet.start(with_metrics(pipeline, port));
    run.until("it is connected", async || count(port, "faucet_connection_up").await == 2.0).await;
    proxy.stall(Direction::ToClient);
    bridge.produce(1..=4000).await;
    run.until("reading is held up", async || count(port, "faucet_source_lag_records").await > 0.0)
        .await;
    proxy.resume();
    run.wait().await.assert_success();
    assert_ids(&bridge.amqp.drain_ids("q").await, 1..=3000);
}

#[tokio::test]
async fn outage_loses_nothing() {
    let bridge = Bridge::new().await;
    let (gate, port) = (Gate::start(bridge.kafka).await, free_port());
    let pipeline = bridge.to_rabbitmq(json!({"brokers": gate.address}), json!({}));
    let mut run = bridge.faucet.start(with_metrics(pipeline, port));
    bridge.produce(1..=500).await;
    let mut ids = ids_of(bridge.amqp.take("q", 500).await.into_iter().map(|it| it.data));
    gate.proxy.refuse();
    gate.proxy.cut();
    run.until_logged("cannot reach Kafka").await;
    assert_eq!(metric(port, "faucet_connection_up", &[("node", "source")]).await, Some(0.0));
    bridge.produce(501..=1000).await;
    gate.proxy.accept();
    run.until("the rest arrive", async || {
        ids.extend(bridge.amqp.drain_ids("q").await);
        ids.contains(&1000)
    })
    .await;
    assert_ids(&firsts(&ids), 1..=1000);
    assert_eq!(metric(port, "faucet_connection_up", &[("node", "source")]).await, Some(1.0));
}

#[tokio::test]
async fn members_joining_and_dying_lose_nothing() {
    let bridge = Bridge::new().await;
    let ports = [free_port(), free_port()];
    let start = |faucet: &faucet_testkit::Faucet, port| {
        faucet.start(with_metrics(bridge.to_rabbitmq(json!({}), json!({})), port))
    };
    let mut written = 0;
    // Keyed rows reach every partition, so that each member has some in flight as they move.
    let mut write_more = async || {
        let keyed = |(row, key)| format!("{key}|{row}");
        let lines: Vec<_> = rows(written + 1..=written + 40).iter().zip(0..).map(keyed).collect();
        bridge.kafka.produce(&bridge.topic, &lines, &["-K", "|"]).await;
        written += 40;
    };
    let other = crate::faucet();
    let mut first = start(&bridge.faucet, ports[0]);
    let mut has_delivered = async |port| {
        write_more().await;
        count(port, "faucet_sink_records_total").await > 0.0
    };
    first.until("the first delivers", async || has_delivered(ports[0]).await).await;
    let mut second = start(&other, ports[1]);
    second.until("the second has partitions", async || has_delivered(ports[1]).await).await;
    first.kill().await;
    write_more().await;

    let mut ids = Vec::new();
    second
        .until("the second has taken over", async || {
            ids.extend(bridge.amqp.drain_ids("q").await);
            firsts(&ids).len() as u64 == written
        })
        .await;
    assert_ids_at_least_once(&ids, 1..=written);
    second.terminate().await.assert_success();
}

#[tokio::test]
async fn member_that_joins_and_one_that_leaves_repeat_nothing() {
    let bridge = Bridge::new().await;
    let (ports, other) = ([free_port(), free_port()], crate::faucet());
    let config = |port| with_metrics(bridge.to_rabbitmq(json!({}), json!({})), port);
    let (mut written, mut ids) = (0, Vec::new());
    // Each round is settled before the next, so only a missing commit could repeat a row.
    let mut has_delivered = async |port| {
        let keyed = |(row, key)| format!("{key}|{row}");
        let lines: Vec<_> = rows(written + 1..=written + 40).iter().zip(0..).map(keyed).collect();
        bridge.kafka.produce_in_java(&bridge.topic, &lines, Transaction::None).await;
        written += 40;
        ids.extend(ids_of(bridge.amqp.take("q", 40).await.into_iter().map(|it| it.data)));
        count(port, "faucet_sink_records_total").await > 0.0
    };
    let mut first = bridge.faucet.start(config(ports[0]));
    first.until("the first delivers", async || has_delivered(ports[0]).await).await;
    let mut second = other.start(config(ports[1]));
    second.until("the second has partitions", async || has_delivered(ports[1]).await).await;
    first.terminate().await.assert_success();
    has_delivered(ports[1]).await;
    second.terminate().await.assert_success();
    ids.extend(bridge.amqp.drain_ids("q").await);
    ids.sort_unstable();
    assert_ids(&ids, 1..=written);
}

#[tokio::test]
async fn latest_skips_once_and_not_again_on_each_run() {
    let bridge = Bridge::new().await;
    let pipeline = to_file(&bridge, json!({"auto_offset_reset": "latest", "mode": "static"}));
    bridge.produce(1..=10).await;
    bridge.faucet.run(&pipeline).await.assert_success();
    bridge.produce(11..=20).await;
    bridge.faucet.run(&pipeline).await.assert_success();
    assert_ids(&bridge.faucet.ids("out.jsonl"), 11..=20);
}

#[tokio::test]
async fn preview_moves_no_offset() {
    let bridge = Bridge::new().await;
    bridge.produce(1..=20).await;
    let pipeline = to_file(&bridge, json!({"mode": "static"}));
    bridge.faucet.write("pipeline.yaml", pipeline.to_string());
    let preview = bridge.faucet.exec(&["preview", "--limit", "5"]).await;
    assert_ids(&ids_of(preview.assert_success().stdout.lines()), 1..=5);
    bridge.faucet.run(pipeline).await.assert_success();
    assert_ids(&bridge.faucet.ids("out.jsonl"), 1..=20);
}

#[tokio::test]
async fn missing_topic_and_a_loop_are_refused() {
    let bridge = Bridge::new().await;
    let source = json!({"topics": ["absent"]});
    bridge
        .faucet
        .run(to_file(&bridge, source))
        .await
        .assert_exit(1, "topic \"absent\" does not exist");
    let source = node("kafka", consumer(bridge.kafka, &bridge.topic), json!({}));
    let looped = bridge.faucet.run(pipeline(source, bridge.kafka_sink(json!({})))).await;
    looped.assert_exit(2, "is this pipeline's own input");
}

#[tokio::test]
async fn doctor_checks_the_topics_of_both_ends() {
    let bridge = Bridge::new().await;
    let source = node("kafka", consumer(bridge.kafka, &bridge.topic), json!({}));
    let sink = bridge.kafka_sink(json!({"topic": "absent"}));
    bridge.faucet.write("pipeline.yaml", pipeline(source, sink).to_string());
    let doctor = bridge.faucet.exec(&["doctor"]).await;
    assert_eq!(doctor.code, Some(1), "{doctor:?}");
    for line in ["has offsets in 0 of them", "topic \"absent\" does not exist"] {
        assert!(doctor.stdout.contains(line), "{doctor:?}");
    }
}

#[tokio::test]
async fn ingest_moves_a_file_into_a_topic_and_on_into_a_queue() {
    let bridge = Bridge::new().await;
    bridge.faucet.write("in.jsonl", faucet_testkit::json_lines(rows(1..=20)));
    let (kafka, topic) = (format!("kafka://{}", bridge.kafka.address), &*bridge.topic);
    let there =
        ["ingest", "--source-uri", "file://in.jsonl", "--dest-uri", &kafka, "--dest-table", topic];
    bridge.faucet.exec(&there).await.assert_success();
    let source = ["ingest", "--source-uri", &kafka, "--source-table", topic];
    let sink = ["--dest-uri", &bridge.vhost.url(), "--dest-table", "q"];
    bridge.faucet.exec(&[&source[..], &sink].concat()).await.assert_success();
    assert_ids(&bridge.amqp.drain_ids("q").await, 1..=20);
}
