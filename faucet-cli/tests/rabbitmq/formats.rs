//! MessagePack, Protobuf and Avro, against their official Python libraries.

use faucet_testkit::{PythonPeer, QueueKind};
use serde_json::{Value, json};

use crate::bodies::step;
use crate::{Rig, merged, pipeline};

fn protobuf(file: impl serde::Serialize) -> Value {
    json!({"protobuf": {"file": file, "message": "shop.Order"}})
}

fn avro() -> Value {
    json!({"avro": {"schema_file": PythonPeer::file("order.avsc")}})
}

fn archive(path: &str) -> Value {
    json!({"type": "file", "config": {"path": path, "format": "messages"}})
}

impl Rig {
    async fn python(&self, arguments: &[&str]) {
        PythonPeer::Codecs.run(&self.faucet.path(""), arguments).await;
    }

    /// Puts Python's orders 1 to 6 in `in`.
    async fn seed_orders(&self, codec: &str) {
        self.python(&["write", codec, "in.messages", "6"]).await;
        let sink = self.rabbitmq(json!({"routing_key": "in"}));
        self.faucet.run(pipeline(archive("in.messages"), sink)).await.assert_success();
    }

    /// Has Python check that `out` holds those orders, with these changes.
    async fn assert_orders(&self, codec: &str, changes: Value) {
        let _ = std::fs::remove_file(self.faucet.path("out.messages"));
        let source = self.rabbitmq(json!({"queue": "out", "mode": "static"}));
        self.faucet.run(pipeline(source, archive("out.messages"))).await.assert_success();
        self.python(&["check", codec, "out.messages", "6", &changes.to_string()]).await;
    }
}

/// It edits the orders in flight, and then takes them through a JSON file and back.
async fn round_trips(rig: &Rig, codec: &str, format: Value) -> Value {
    let reading = json!({"value_format": format});
    let steps = [
        step("redact", json!({"fields": ["card"]})),
        step("set", json!({"values": {"origin": "shop"}})),
    ];
    rig.seed_orders(codec).await;
    rig.faucet.run(rig.relaying(reading.clone(), &steps, json!({}))).await.assert_success();
    rig.assert_orders(codec, json!({"card": "***", "origin": "shop"})).await;

    rig.seed_orders(codec).await;
    let source = merged(json!({"queue": "in", "mode": "static"}), reading.clone());
    rig.faucet.run(rig.draining(source)).await.assert_success();
    let sink = merged(json!({"routing_key": "out"}), reading);
    rig.faucet.run(rig.publishing(rig.faucet.lines("out.jsonl"), sink)).await.assert_success();
    rig.assert_orders(codec, json!({})).await;

    let first = rig.faucet.json_lines("out.jsonl").remove(0);
    assert_eq!(
        [&first["big"], &first["status"]],
        [&json!(-9_007_199_254_740_993i64), &json!("PAID")]
    );
    first
}

#[tokio::test]
async fn msgpack_keeps_every_type() {
    let rig = Rig::new(QueueKind::Classic).await;
    let first = round_trips(&rig, "msgpack", json!("msgpack")).await;
    assert_eq!(first["blob"], json!({"$bin": "/wA="}));
}

#[tokio::test]
#[cfg(feature = "protobuf")]
async fn protobuf_keeps_every_value_and_the_fields_that_its_schema_lacks() {
    let rig = Rig::new(QueueKind::Classic).await;
    let first = round_trips(&rig, "protobuf", protobuf(PythonPeer::file("order.proto"))).await;
    assert_eq!(first["placed"], "2025-04-03T22:19:42.123456Z");

    rig.python(&["descriptors", "protobuf", "order.pb"]).await;
    rig.seed_orders("protobuf").await;
    let steps = [step("filter", json!({"path": "status", "op": "in", "value": ["NEW", "PAID"]}))];
    let source = json!({"value_format": protobuf("order.pb")});
    rig.faucet.run(rig.relaying(source, &steps, json!({}))).await.assert_success();
    rig.assert_orders("protobuf", json!({})).await;
}

#[tokio::test]
#[cfg(feature = "avro")]
async fn avro_keeps_every_digit_and_each_union_s_branch() {
    let rig = Rig::new(QueueKind::Classic).await;
    round_trips(&rig, "avro", avro()).await;
    assert!(rig.faucet.lines("out.jsonl")[0].contains(r#""amount":-12345678901234567890.10,"#));
}

#[tokio::test]
#[cfg(all(feature = "avro", feature = "protobuf"))]
async fn what_does_not_fit_the_schema_fails_its_row_and_replays_once_mended() {
    let formats = [("protobuf", protobuf(PythonPeer::file("order.proto"))), ("avro", avro())];
    for (codec, format) in formats {
        let rig = Rig::new(QueueKind::Classic).await;
        rig.seed_orders(codec).await;
        rig.amqp.publish("in", [b"\xff\xff"]).await;
        let steps = [step("set", json!({"values": {"orign": "shop"}}))];
        let pipeline = rig.relaying(json!({"value_format": format}), &steps, json!({}));
        rig.faucet.run(pipeline).await.assert_success();
        let mut errors = rig.errors();
        errors.sort();
        assert!(errors.len() == 7 && errors[0].starts_with("decode: the body"), "{errors:?}");
        assert!(errors[1..].iter().all(|own| own.contains("\"orign\" is not in the schema")));

        rig.faucet.write("dead.jsonl", rig.faucet.read("dead.jsonl").replace("orign", "origin"));
        rig.faucet.exec(&["dlq", "replay", "--from", "dead.jsonl"]).await.assert_success();
        rig.assert_orders(codec, json!({"origin": "shop"})).await;
    }
}

#[tokio::test]
async fn schema_that_cannot_be_used_is_refused_before_anything_is_read() {
    let rig = Rig::new(QueueKind::Classic).await;
    rig.faucet.write("empty.proto", "syntax = \"proto3\"; message Other {}");
    let (has_protobuf, has_avro) = (cfg!(feature = "protobuf"), cfg!(feature = "avro"));
    for (format, is_built, problem) in [
        (protobuf("absent.proto"), has_protobuf, "cannot read absent.proto"),
        (protobuf("empty.proto"), has_protobuf, "has no message \"shop.Order\"; it has Other"),
        (json!({"avro": {"schema_file": "empty.proto"}}), has_avro, "not a valid Avro schema"),
        (merged(avro(), json!({"avro": {"subject": "s"}})), has_avro, "need schema_registry_url"),
    ] {
        let problem = if is_built { problem } else { "is not in this build" };
        let format = json!({"value_format": format});
        rig.faucet.run(rig.relaying(format.clone(), &[], json!({}))).await.assert_exit(2, problem);
        rig.faucet.run(rig.relaying(json!({}), &[], format)).await.assert_exit(2, problem);
    }
}
