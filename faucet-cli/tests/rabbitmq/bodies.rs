//! Bodies as producers write them: read by their labels, written back alike, and never guessed at.

use std::io::{Read, Write};

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::message::Delivery;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{PythonPeer, QueueKind, StreamPeer, assert_ids};
use serde_json::{Value, json};

use crate::{Rig, file, merged, pipeline, with_dlq};

type Sample = (Vec<u8>, BasicProperties);

pub fn step(kind: &str, config: Value) -> Value {
    json!({"type": kind, "config": config})
}

impl Rig {
    /// From `in` through the steps to `out`, with a DLQ.
    pub fn relaying(&self, source: Value, steps: &[Value], sink: Value) -> Value {
        let source = self.rabbitmq(merged(json!({"queue": "in", "mode": "static"}), source));
        let sink = self.rabbitmq(merged(json!({"routing_key": "out"}), sink));
        with_dlq(merged(pipeline(source, sink), json!({"pipeline": {"transforms": steps}})))
    }

    async fn relay(&self, samples: &[Sample], steps: &[Value], sink: Value) -> Vec<Delivery> {
        self.amqp.publish_with("", "in", samples.iter().cloned()).await;
        self.faucet.run(self.relaying(json!({}), steps, sink)).await.assert_success();
        self.amqp.drain("out").await
    }
}

fn labelled(body: impl Into<Vec<u8>>, content_type: &str, encoding: &str) -> Sample {
    let mut properties = BasicProperties::default().with_delivery_mode(2);
    if !content_type.is_empty() {
        properties = properties.with_content_type(content_type.into());
    }
    if !encoding.is_empty() {
        properties = properties.with_content_encoding(encoding.into());
    }
    (body.into(), properties)
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// How a producer turns JSON text into a body, and how its consumer expands that.
struct Producer {
    content_type: &'static str,
    encoding: &'static str,
    encode: fn(&str) -> Vec<u8>,
    compress: fn(&[u8]) -> Vec<u8>,
    expand: fn(&[u8]) -> Vec<u8>,
}

fn producers() -> Vec<Producer> {
    let plain = |content_type, encoding, encode| Producer {
        content_type,
        encoding,
        encode,
        compress: <[u8]>::to_vec,
        expand: <[u8]>::to_vec,
    };
    let utf8: fn(&str) -> Vec<u8> = |text| text.into();
    let packed = |encoding, compress, expand| Producer {
        compress,
        expand,
        ..plain("application/json", encoding, utf8)
    };
    let latin1: fn(&str) -> Vec<u8> = |text| text.chars().map(|letter| letter as u8).collect();
    let gunzip: fn(&[u8]) -> Vec<u8> = |body| all(flate2::read::GzDecoder::new(body));
    vec![
        packed("gzip:UTF-8", gzip, gunzip),
        packed("gzip, UTF-8", gzip, gunzip),
        Producer { encode: latin1, ..packed("gzip, ISO-8859-1", gzip, gunzip) },
        packed(
            "deflate",
            |plain| all(flate2::read::DeflateEncoder::new(plain, Default::default())),
            |body| all(flate2::read::DeflateDecoder::new(body)),
        ),
        packed(
            "zstd",
            |plain| zstd::encode_all(plain, 1).unwrap(),
            |body| zstd::decode_all(body).unwrap(),
        ),
        packed(
            "bzip2",
            |plain| all(bzip2::read::BzEncoder::new(plain, Default::default())),
            |body| all(bzip2::read::BzDecoder::new(body)),
        ),
        plain("application/json; charset=utf-16", "", |text| {
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect()
        }),
        plain("application/json; charset=\"UTF-16\"", "", |text| {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        }),
        plain("application/json;charset=iso-8859-1", "", latin1),
        plain("application/json", "", |text| format!("{text}\0").into()),
        plain("application/vnd.masstransit+json", "", utf8),
        plain("text/plain", "utf-8", utf8),
    ]
}

fn order(id: usize, card: &str) -> String {
    format!(r#"{{"id":{id},"name":"José","card":"{card}","n":1.10}}"#)
}

fn samples(producers: &[Producer]) -> Vec<Sample> {
    let sample = |(own, id): (&Producer, _)| {
        labelled((own.compress)(&(own.encode)(&order(id, "4111"))), own.content_type, own.encoding)
    };
    producers.iter().zip(1..).map(sample).collect()
}

#[tokio::test]
async fn labelled_bodies_are_read_and_leave_as_they_came() {
    let (rig, producers) = (Rig::new(QueueKind::Classic).await, producers());
    let samples = samples(&producers);

    let named = step("filter", json!({"path": "name", "op": "eq", "value": "José"}));
    let untouched = rig.relay(&samples, std::slice::from_ref(&named), json!({})).await;
    let untouched: Vec<_> = untouched.into_iter().map(|own| (own.data, own.properties)).collect();
    assert_eq!(untouched, samples);

    let steps = [named, step("redact", json!({"fields": ["card"]}))];
    for sink in [json!({}), json!({"preserve_metadata": false})] {
        let edited = rig.relay(&samples, &steps, sink).await;
        assert_eq!(edited.len(), samples.len());
        for (at, (sent, own)) in edited.iter().zip(&producers).enumerate() {
            assert_eq!((own.expand)(&sent.data), (own.encode)(&order(at + 1, "***")), "{at}");
            assert_eq!(sent.properties, samples[at].1);
        }
    }
}

#[tokio::test]
async fn sink_can_ask_for_another_compression_or_format() {
    let (rig, producers) = (Rig::new(QueueKind::Classic).await, producers());
    let samples = samples(&producers);
    let encoding =
        |sent: &Delivery| sent.properties.content_encoding().clone().map(|own| own.to_string());

    let sent = rig.relay(&samples, &[], json!({"compression": "zstd"})).await;
    assert_eq!(sent.len(), samples.len());
    for (at, (sent, own)) in sent.iter().zip(&producers).enumerate() {
        assert_eq!(zstd::decode_all(&sent.data[..]).unwrap(), (own.encode)(&order(at + 1, "4111")));
    }
    assert_eq!(
        [&sent[2], &sent[5]].map(|sent| encoding(sent).unwrap()),
        ["zstd, ISO-8859-1", "zstd"]
    );

    let sent = rig.relay(&samples, &[], json!({"value_format": "json"})).await;
    let plain = |(sent, id): (&Delivery, _)| {
        sent.data == order(id, "4111").as_bytes() && encoding(sent).is_none()
    };
    assert!(sent.len() == samples.len() && sent.iter().zip(1..).all(plain));

    let sink = json!({"value_format": "msgpack", "compression": "gzip"});
    let sent = rig.relay(&[labelled(r#"{"id":1}"#, "", "")], &[], sink).await;
    assert_eq!(all(flate2::read::GzDecoder::new(&sent[0].data[..])), b"\x81\xa2id\x01");
    assert_eq!(sent[0].properties, labelled("", "application/x-msgpack", "gzip").1);
}

/// Each with the cause that its error must name.
fn unreadable() -> Vec<(Sample, &'static str)> {
    let json = |body: &str| labelled(body, "application/json", "");
    let whole = br#"{"status":"paid","card":"4111"}"#;
    vec![
        (json(r#"{"status":"paid","card":"4111","t":NaN}"#), "NaN"),
        (json(r#"{"status":"paid","card":"4111"#), "EOF"),
        (json("{\"status\":\"paid\"}\n{\"card\":\"4111\"}"), "trailing characters"),
        (labelled(*b"\x0a\x044111", "application/x-protobuf", ""), "application/x-protobuf"),
        (labelled("<card>4111</card>", "application/xml", ""), "application/xml"),
        (labelled(gzip(whole), "", ""), "binary"),
        (labelled(&gzip(whole)[..20], "application/json", "gzip"), "gzip"),
        (labelled(*b"\x8b\x0f\x804111", "application/json", "br"), "\"br\""),
        (labelled(*b"{\0\0\0", "application/json; charset=utf-32", ""), "utf-32"),
        (labelled(*b"\x82\xa4card\xa44111", "application/msgpack", ""), "MessagePack"),
    ]
}

#[tokio::test]
async fn step_that_names_a_field_of_an_unreadable_body_fails_its_row_with_the_cause() {
    let (samples, causes): (Vec<_>, Vec<_>) = unreadable().into_iter().unzip();
    let fields = json!({"fields": ["card"]});
    for step in [
        step("filter", json!({"path": "status", "op": "eq", "value": "paid"})),
        step("redact", fields.clone()),
        step("hash", fields.clone()),
        step("drop", fields),
        step("redact", json!({"fields": ["$..card"]})),
        step("set", json!({"values": {"origin": "shop"}})),
        step("jq", json!({"program": "select(.status == \"paid\")"})),
    ] {
        let rig = Rig::new(QueueKind::Classic).await;
        assert_eq!(rig.relay(&samples, std::slice::from_ref(&step), json!({})).await.len(), 0);
        let errors = rig.errors();
        assert_eq!(errors.len(), causes.len(), "{step}");
        for (error, cause) in errors.iter().zip(&causes) {
            assert!(error.starts_with("decode") && error.contains(cause), "{step}: {error}");
        }
    }
}

#[tokio::test]
async fn metadata_and_data_of_an_unreadable_body_still_work() {
    let rig = Rig::new(QueueKind::Classic).await;
    let samples: Vec<_> = unreadable().into_iter().map(|(sample, _)| sample).collect();
    let steps = [
        step("filter", json!({"path": "@routing_key", "op": "eq", "value": "in"})),
        step("filter", json!({"path": "data", "op": "exists"})),
        step("set", json!({"values": {"@headers.seen": true}})),
    ];
    let sent = rig.relay(&samples, &steps, json!({})).await;
    assert!(sent.iter().map(|sent| &sent.data).eq(samples.iter().map(|(body, _)| body)));

    let text = labelled("secret", "text/plain", "");
    let masked = rig
        .relay(
            std::slice::from_ref(&text),
            &[step("redact", json!({"fields": ["data"]}))],
            json!({}),
        )
        .await;
    assert_eq!((&masked[0].data[..], &masked[0].properties), (&b"***"[..], &text.1));
}

#[tokio::test]
async fn only_a_json_label_makes_a_number_of_digits() {
    let rig = Rig::new(QueueKind::Classic).await;
    let samples = ["text/plain", "", "application/json"].map(|own| labelled("12e45678", own, ""));
    rig.amqp.publish_with("", "in", samples).await;
    rig.faucet.run(rig.draining(json!({"queue": "in", "mode": "static"}))).await.assert_success();
    assert_eq!(rig.faucet.lines("out.jsonl"), ["\"12e45678\"", "\"12e45678\"", "12e45678"]);
}

#[tokio::test]
async fn body_that_expands_past_the_limit_fails_its_row() {
    let rig = Rig::new(QueueKind::Classic).await;
    // Frames that follow each other are one body: these expand to 64 GiB.
    let zeros = vec![0; 1 << 22];
    let bombs = [
        labelled(zstd::encode_all(&zeros[..], 1).unwrap().repeat(1 << 14), "", "zstd"),
        labelled(gzip(&zeros).repeat(100), "", "gzip"),
        labelled([&b"\xdd\0\x10\0\0"[..], &[0xc0; 1 << 20]].concat(), "application/msgpack", ""),
        labelled(r#"{"id":1}"#, "", ""),
    ];
    rig.amqp.publish_with("", "in", bombs).await;
    let source = rig.rabbitmq(json!({"queue": "in"}));
    let limits = json!({"limits": {"max_record_bytes": 4 << 20}});
    let pipeline = merged(with_dlq(pipeline(source, file("out.jsonl"))), limits);
    assert_stays_small(&rig, pipeline, 1).await;
    assert_ids(&rig.faucet.ids("out.jsonl"), [1]);
    assert_eq!(
        rig.errors(),
        ["too_large: the body expands past limits.max_record_bytes (4194304)"; 3]
    );
}

#[cfg(all(feature = "avro", feature = "protobuf"))]
#[tokio::test]
async fn body_that_decodes_past_the_limit_fails_its_row() {
    let protobuf =
        json!({"protobuf": {"file": PythonPeer::file("order.proto"), "message": "shop.Order"}});
    let avro = json!({"avro": {"schema_file": "nulls.avsc"}});
    // Four million empty items, and 2^34 nulls.
    for (format, bomb, sound) in [
        (protobuf, b"\x3a\0".repeat(4_000_000), b"\x08\x01"),
        (avro, b"\x02\x80\x80\x80\x80\x80\x01\0".to_vec(), b"\x02\0"),
    ] {
        let rig = Rig::new(QueueKind::Classic).await;
        let fields = json!([{"name": "id", "type": "int"}, {"name": "l", "type": {"type": "array", "items": "null"}}]);
        rig.faucet.write(
            "nulls.avsc",
            json!({"type": "record", "name": "R", "fields": fields}).to_string(),
        );
        rig.amqp
            .publish_with("", "in", [labelled(gzip(&bomb), "", "gzip"), labelled(*sound, "", "")])
            .await;
        let source = rig.rabbitmq(json!({"queue": "in", "value_format": format}));
        let limits = json!({"limits": {"max_record_bytes": 8 << 20}});
        assert_stays_small(&rig, merged(with_dlq(pipeline(source, file("out.jsonl"))), limits), 1)
            .await;
        assert_ids(&rig.faucet.ids("out.jsonl"), [1]);
        assert_eq!(
            rig.errors(),
            ["too_large: the body expands past limits.max_record_bytes (8388608)"]
        );
    }
}

#[tokio::test]
async fn compressed_bodies_are_charged_for_what_they_expand_to() {
    let body = |id: u64| json!({"id": id, "text": "x".repeat(1 << 20)}).to_string();
    let packed = |id| labelled(zstd::encode_all(body(id).as_bytes(), 1).unwrap(), "", "zstd");
    let (ids, set) = (100..350, json!([{"type": "set", "config": {"values": {"n": 1}}}]));
    for steps in [json!([]), set] {
        let rig = Rig::new(QueueKind::Classic).await;
        rig.amqp.publish_with("", "in", ids.clone().map(packed)).await;
        let limits = json!({"max_buffered_bytes": 16 << 20});
        let drain = rig.draining(json!({"queue": "in", "prefetch": 250}));
        let drain = merged(drain, json!({"limits": limits, "pipeline": {"transforms": steps}}));
        assert_stays_small(&rig, drain, 250 << 20).await;
        let output = rig.faucet.read("out.jsonl");
        let written = output.lines().map(|line| line[6..9].parse().unwrap());
        assert_ids(&Vec::from_iter(written), ids.clone());
    }
}

/// Runs until the output has this many bytes, and checks the peak of memory where Linux tells it.
async fn assert_stays_small(rig: &Rig, pipeline: Value, bytes: u64) {
    let mut run = rig.faucet.start(pipeline);
    let out = rig.faucet.path("out.jsonl");
    let is_written = async || out.metadata().is_ok_and(|file| file.len() >= bytes);
    run.until("the last is written", is_written).await;
    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        assert!(peak.parse::<u64>().unwrap() < 200 << 10, "the run took {peak} KiB");
    }
    run.terminate().await.assert_success();
}

#[tokio::test]
async fn amqp_1_0_value_is_read_from_a_queue_and_a_string_stays_one() {
    let rig = Rig::new(QueueKind::Classic).await;
    rig.amqp.declare_queue("values", QueueKind::Stream).await;
    let values = [json!(order(1, "4111")), json!({"id": 2, "card": "4111"})];
    let publish = json!({"codec": null, "messages": values.map(|value| json!({"value": value}))});
    rig.faucet.write("values.jsonl", publish.to_string());
    let path = rig.faucet.path("values.jsonl");
    StreamPeer::Rstream.run(&rig.vhost, ["write", "values", path.to_str().unwrap()]).await;
    // The broker makes these as it does for any consumer of AMQP 0-9-1.
    let converted = rig.amqp.read_stream("values", 2).await;
    let samples: Vec<_> = converted.into_iter().map(|own| (own.data, own.properties)).collect();
    assert_eq!(samples[0].1.kind().as_ref().unwrap().as_str(), "amqp-1.0");

    let sent = rig.relay(&samples, &[step("redact", json!({"fields": ["card"]}))], json!({})).await;
    let text = order(1, "***");
    assert_eq!(
        sent[0].data,
        [&b"\0\x53\x77\xb1\0\0\0"[..], &[text.len() as u8], text.as_bytes()].concat()
    );
    assert_eq!(sent[0].properties.kind(), samples[0].1.kind());
    assert_eq!(
        serde_json::from_slice::<Value>(&sent[1].data).unwrap(),
        json!({"id": 2, "card": "***"})
    );
    assert_eq!(*sent[1].properties.kind(), None);
}

#[tokio::test]
async fn masking_finds_a_value_under_data_and_in_the_copy_of_a_header() {
    let rig = Rig::new(QueueKind::Classic).await;
    let headers = table(&json!({"Authorization": "4111", "kwargsrepr": "{'Card': '4111'}"}));
    let bodies =
        [r#"{"id":1,"Card":"4111","user.ssn":"4111","user":{"ssn":"4111"}}"#, r#"{"card":"4111"#];
    let redact =
        [step("redact", json!({"fields": ["card", "user.ssn", "@headers.authorization"]}))];
    for include_metadata in [false, true] {
        let properties = BasicProperties::default().with_headers(headers.clone());
        rig.amqp.publish_with("", "in", bodies.map(|body| (body, properties.clone()))).await;
        let source = json!({"include_metadata": include_metadata});
        rig.faucet.run(rig.relaying(source, &redact, json!({}))).await.assert_success();
        let [sent] = &rig.amqp.drain("out").await[..] else { panic!("one is unreadable") };
        let headers = sent.properties.headers().as_ref().unwrap().inner().values();
        let texts = headers.filter_map(|value| Some(value.as_long_string()?.to_string()));
        let whole = String::from_utf8_lossy(&sent.data).into_owned() + &texts.collect::<String>();
        assert!(!whole.contains("4111") && whole.contains(r#""id":1,"Card":"***""#), "{whole}");
    }
    assert!(
        rig.errors().iter().all(|error| error.contains("not valid JSON"))
            && rig.errors().len() == 2
    );
}

#[tokio::test]
async fn celery_worker_runs_edited_tasks_and_never_sees_the_secret() {
    let rig = Rig::new(QueueKind::Classic).await;
    let (url, directory) = (rig.vhost.url(), rig.faucet.path(""));
    let celery = async |arguments: [&str; 3]| {
        PythonPeer::Celery.run(&directory, &[&[&*url], &arguments[..]].concat()).await
    };
    let kinds = "json:,msgpack:,json:gzip,msgpack:gzip,json:bzip2,msgpack:zstd";
    let steps = [
        step("redact", json!({"fields": ["[0][1]", "[1].card"]})),
        step("set", json!({"values": {"[1].origin": "shop"}})),
    ];
    let sinks = [json!({}), json!({"compression": "gzip"}), json!({"compression": "none"})];
    // Celery declares its queues without a type.
    celery(["send", "done", "json:"]).await;
    rig.amqp.drain("done").await;
    for sink in sinks.clone() {
        celery(["send", "tasks", kinds]).await;
        let sink = merged(sink, json!({"routing_key": "done"}));
        rig.faucet
            .run(rig.relaying(json!({"queue": "tasks"}), &steps, sink))
            .await
            .assert_success();
    }
    let ran = celery(["work", "done", "18"]).await;
    assert_eq!(ran.len(), 18);
    for (line, id) in ran.iter().zip((1..=6).cycle()) {
        let mut task: Value = serde_json::from_str(line).unwrap();
        let request = task.as_object_mut().unwrap().remove("request").unwrap().to_string();
        assert!(request.contains("charge") && !request.contains("-4111'"), "{request}");
        let receipt = r"b'\xff\x00'";
        assert_eq!(
            task,
            json!({"id": id, "token": "***", "card": "***", "receipt": receipt, "origin": "shop"})
        );
    }
}
