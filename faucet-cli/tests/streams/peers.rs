//! Other clients read what faucet writes, and faucet reads what they write.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::types::{AMQPValue, DecimalValue};
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{QueueKind, StreamPeer, assert_ids, id_of, ids_of, json_lines, rows};
use serde_json::{Value, json};

use crate::{Lab, file, parsed, pipeline, with_dlq};

async fn with_stream() -> Lab {
    let lab = Lab::new().await;
    lab.vhost.client().await.declare_queue("s", QueueKind::Stream).await;
    lab
}

pub async fn peer_writes(
    lab: &Lab,
    peer: StreamPeer,
    [command, stream]: [&str; 2],
    lines: Vec<impl ToString>,
) {
    lab.faucet.write("peer.jsonl", json_lines(lines));
    peer.run(&lab.vhost, [command, stream, lab.faucet.path("peer.jsonl").to_str().unwrap()]).await;
}

async fn peer_reads(lab: &Lab, peer: StreamPeer, stream: &str, count: usize) -> Vec<Value> {
    parsed(&peer.run(&lab.vhost, ["read", stream, &count.to_string()]).await)
}

fn body_ids(messages: &[Value]) -> Vec<u64> {
    messages.iter().map(|message| id_of(message["body"].as_str().unwrap())).collect()
}

#[tokio::test]
async fn official_clients_messages_are_read_with_their_metadata() {
    let lab = with_stream().await;
    peer_writes(&lab, StreamPeer::Official, ["write-rich", "s"], rows(1..=2500)).await;
    assert_eq!(lab.read(json!({})).await, rows(1..=2500));
    let expected = json!({
        "data": {"id": 2, "text": "row 2"}, "stream": "s", "offset": 1, "message_id": "7",
        "correlation_id": "c", "content_type": "application/json", "content_encoding": null,
        "subject": "s", "reply_to": null, "priority": null, "durable": null,
        "application_properties": {"tenant": "acme", "n": 5},
    });
    assert_eq!(
        parsed(&lab.read(json!({"include_metadata": true, "max_messages": 2})).await)[1],
        expected
    );
}

#[tokio::test]
async fn rstreams_sub_entries_are_read_in_every_codec_and_from_their_middle() {
    let lab = with_stream().await;
    let codecs = [None, Some("No"), Some("Gzip"), Some("Snappy"), Some("Lz4"), Some("Zstd")];
    let publishes = codecs.into_iter().zip(0..).map(|(codec, index)| {
        let message = |row| json!({"body": row, "message_id": "m", "priority": 4, "application_properties": {"a": 1}});
        let messages = rows(index * 50..index * 50 + 50).into_iter().map(message);
        json!({"codec": codec, "messages": Vec::from_iter(messages)})
    });
    peer_writes(&lab, StreamPeer::Rstream, ["write", "s"], publishes.collect()).await;
    assert_ids(&lab.ids(json!({})).await, 0..300);
    let middle =
        json!({"start_from": "offset", "start_from_offset": 123, "include_metadata": true});
    let read = parsed(&lab.read(middle).await);
    assert_ids(&Vec::from_iter(read.iter().map(|row| row["offset"].as_u64().unwrap())), 123..300);
    for row in read {
        assert_eq!(row["data"]["id"], row["offset"]);
        let metadata = json!([
            row["message_id"],
            row["priority"],
            row["durable"],
            row["application_properties"]
        ]);
        assert_eq!(metadata, json!(["m", 4, true, {"a": 1}]));
    }
}

#[tokio::test]
async fn one_undecodable_message_is_one_dead_letter() {
    let lab = with_stream().await;
    let messages = json!([{"value": "text"}, {"bare": "not AMQP"}, {"value": {"id": 3}}, {"bare": "{\"id\":4}"}]);
    let publish = json!({"codec": null, "messages": messages});
    peer_writes(&lab, StreamPeer::Rstream, ["write", "s"], vec![publish]).await;
    let copy = pipeline(lab.stream(json!({"mode": "static"})), file("out.jsonl"));
    lab.run(&with_dlq(copy)).await.assert_success();
    let out = lab.faucet.lines("out.jsonl");
    assert!(out[0].contains("\"text\""), "{out:?}");
    assert_ids(&ids_of(&out[1..]), [3, 4]);
    let [letter] = &lab.faucet.json_lines("dead.jsonl")[..] else { panic!("not one letter") };
    let at = &letter["position"];
    let facts = json!([letter["error"]["kind"], letter["payload"], at["stream"], at["offset"]]);
    assert_eq!(facts, json!(["decode", "not AMQP", "s", 1]));

    let skipping = json!({"value_format": "json", "on_decode_error": "skip", "consumer_name": "c"});
    assert_ids(&lab.ids(skipping).await, [3, 4]);
}

#[tokio::test]
async fn every_client_reads_what_faucet_writes() {
    let lab = Lab::new().await;
    let shape = json!({
        "headers": {"tenant": "acme", "n": "{{ id }}", "nested": {"a": [1]}},
        "properties": {"message_id": "m{{ id }}", "priority": 3},
    });
    lab.write(shape, 1..=1500).await;
    for peer in [StreamPeer::Official, StreamPeer::Rstream] {
        let read = peer_reads(&lab, peer, "s", 1500).await;
        assert_ids(&body_ids(&read), 1..=1500);
        let expected = json!({
            "body": rows([2])[0], "message_id": "m2", "content_type": "application/json", "priority": 3,
            "application_properties": {"tenant": "acme", "n": 2, "nested": "{\"a\":[1]}"},
        });
        assert_eq!(read[1], expected, "{peer:?}");
    }
    let read = lab.vhost.client().await.read_stream("s", 1500).await;
    assert_ids(&ids_of(read.iter().map(|message| &message.data)), 1..=1500);
    let properties = &read[1].properties;
    assert_eq!(properties.message_id().as_ref().unwrap().as_str(), "m2");
    assert_eq!(*properties.priority(), Some(3));
    assert_eq!(properties.headers().as_ref().unwrap().inner()["n"], AMQPValue::LongLongInt(2));
}

#[tokio::test]
async fn rstream_reads_faucets_sub_entries_in_every_codec() {
    let lab = Lab::new().await;
    for (codec, first) in
        ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip((0..).step_by(250))
    {
        lab.write(json!({"sub_entry_size": 100, "compression": codec}), first..=first + 249).await;
    }
    assert_ids(&body_ids(&peer_reads(&lab, StreamPeer::Rstream, "s", 1250).await), 0..1250);
    assert_ids(&lab.ids(json!({})).await, 0..1250);
}

fn every_property(headers: &Value) -> BasicProperties {
    BasicProperties::default()
        .with_content_type("text/x-odd".into())
        .with_content_encoding("utf-8".into())
        .with_delivery_mode(2)
        .with_priority(5)
        .with_correlation_id("c".into())
        .with_reply_to("replies/é".into())
        .with_expiration("600000".into())
        .with_message_id("m".into())
        .with_timestamp(1_700_000_000)
        .with_type("order".into())
        .with_app_id("shop".into())
        .with_headers(table(headers))
}

/// Moves a queue's or stream's one message to the queue `out`, by the key that it came with.
async fn arrives_as(lab: &Lab, source: Value, sent: &BasicProperties, body: &[u8]) {
    let amqp = lab.vhost.client().await;
    amqp.declare_queue("out", QueueKind::Classic).await;
    amqp.declare_exchange("back", "direct").await;
    amqp.bind("out", "back", "eu.orders").await;
    let sink = json!({"type": "rabbitmq", "config": {"url": lab.vhost.url(), "exchange": "back"}});
    lab.run(&pipeline(source, sink)).await.assert_success();
    let [got] = &amqp.drain("out").await[..] else { panic!("not one message") };
    assert_eq!((&got.data[..], &got.properties), (body, sent));
}

async fn publish(lab: &Lab, queue: &str, kind: QueueKind, sent: &BasicProperties, body: &[u8]) {
    let amqp = lab.vhost.client().await;
    amqp.declare_queue(queue, kind).await;
    amqp.declare_exchange("orders", "topic").await;
    amqp.bind(queue, "orders", "#").await;
    amqp.publish_with("orders", "eu.orders", [(body, sent.clone())]).await;
}

#[tokio::test]
async fn amqp_publishers_message_is_read_from_a_stream_whole() {
    let lab = Lab::new().await;
    let sent = every_property(&json!({"tenant": "acme", "n": 5, "x-trace": "t"}));
    publish(&lab, "s", QueueKind::Stream, &sent, b"\xff\0").await;
    arrives_as(&lab, lab.stream(json!({"mode": "static"})), &sent, b"\xff\0").await;
}

#[tokio::test]
async fn queue_to_stream_to_stream_to_queue_changes_nothing() {
    let lab = Lab::new().await;
    let mut headers = table(
        &json!({"none": null, "nested": {"a": [1, 2.5]}, "x-list": ["a"], "x-exchange": "mine"}),
    );
    headers.insert("price".into(), AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 199 }));
    headers.insert("never".into(), AMQPValue::Timestamp(u64::MAX));
    headers.insert("blob".into(), AMQPValue::ByteArray(vec![0, 255].into()));
    headers.insert("small".into(), AMQPValue::ShortInt(-2));
    let (sent, body) = (every_property(&json!({})).with_headers(headers), b"{\n  \"id\": 1.10\n}");
    publish(&lab, "in", QueueKind::Classic, &sent, body).await;
    let queue = json!({"type": "rabbitmq", "config": {"url": lab.vhost.url(), "queue": "in", "mode": "static"}});
    lab.run(&pipeline(queue, lab.stream(json!({"create": true})))).await.assert_success();
    let second = lab.stream(json!({"stream": "t", "create": true}));
    lab.run(&pipeline(lab.stream(json!({"mode": "static"})), second)).await.assert_success();
    arrives_as(&lab, lab.stream(json!({"stream": "t", "mode": "static"})), &sent, body).await;

    // The broker reads the same properties from the stream.
    let read = lab.vhost.client().await.read_stream("t", 1).await.remove(0).properties;
    assert_eq!(read.with_headers(Default::default()), sent.with_headers(Default::default()));
}
