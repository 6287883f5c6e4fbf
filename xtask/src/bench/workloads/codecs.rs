//! W9: each codec decodes a body, has a field set, and encodes it, from one archive to another.

use std::ffi::OsString;

use anyhow::Result;
use faucet_testkit::PythonPeer;
use serde_json::{Value, json};

use crate::bench::{Bench, Contender, FAUCET};

const INPUT: &str = "in.messages";
const OUTPUT: &str = "out.messages";

pub async fn each(bench: &Bench) -> Result<()> {
    let protobuf = json!({"file": PythonPeer::file("order.proto"), "message": "shop.Order"});
    let avro = json!({"schema_file": PythonPeer::file("order.avsc")});
    let codecs = [
        ("json", "JSON", json!("auto"), 300_000),
        ("gzip", "JSON in gzip", json!("auto"), 100_000),
        ("zstd", "JSON in zstd", json!("auto"), 100_000),
        ("msgpack", "MessagePack", json!("auto"), 300_000),
        ("protobuf", "Protobuf", json!({"protobuf": protobuf}), 300_000),
        ("avro", "Avro", json!({"avro": avro}), 30_000),
    ];
    for (codec, title, format, rows) in codecs {
        compare(bench, codec, title, format, bench.rows(rows)).await?;
    }
    Ok(())
}

async fn compare(bench: &Bench, codec: &str, title: &str, format: Value, rows: u64) -> Result<()> {
    let (peer, count) = (PythonPeer::Codecs.install()?, rows.to_string());
    let python = |command: &str, arguments: &[&str]| {
        let arguments = [command, codec].into_iter().chain(arguments.iter().copied());
        bench.program(
            "official Python library",
            peer.iter().cloned().chain(arguments.map(OsString::from)),
        )
    };
    python("write", &[INPUT, &count]).run().await?;
    let mut contenders = bench.pipelines(&json!({
        "source": {"type": "file", "config": {"path": INPUT, "format": "messages", "value_format": format}},
        "transforms": [{"type": "set", "config": {"values": {"origin": "shop"}}}],
        "sink": {"type": "file", "config": {"path": OUTPUT, "format": "messages"}},
    }))?;
    contenders.retain(|contender| contender.name == FAUCET);
    contenders.push(python("edit", &[INPUT, OUTPUT]));
    let check = python("check", &[OUTPUT, &count, r#"{"origin": "shop"}"#]);
    let turn = async |contender: &Contender| {
        bench.remove(OUTPUT)?;
        let sample = contender.run().await?;
        check.run().await.map(|_| sample)
    };
    bench
        .compare(&format!("W9 {title}: decode, set a field, encode"), rows, &contenders, turn)
        .await
}
