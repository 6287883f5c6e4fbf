//! RabbitMQ's Java client reads what faucet writes, and faucet reads what it writes.

use std::ops::RangeInclusive;

use faucet_testkit::{QueueKind, StreamPeer, assert_ids, id_of, json_lines};
use serde_json::{Value, json};

use crate::{Lab, merged, parsed, pipeline};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const FILTER_VALUE: &str = "x-stream-filter-value";

/// Does the jobs in one JVM, and returns the messages that each one read.
async fn java(lab: &Lab, jobs: impl IntoIterator<Item = Value>) -> Vec<Vec<Value>> {
    lab.faucet.write("jobs.jsonl", json_lines(jobs));
    let path = lab.faucet.path("jobs.jsonl");
    let lines = StreamPeer::Java.run(&lab.vhost, ["jobs", "s", path.to_str().unwrap()]).await;
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The padding makes a sub-entry longer than one block of Snappy or LZ4.
fn row(id: u64, key: &str) -> Value {
    json!({"id": id, "key": key, "padding": "é".repeat(if id.is_multiple_of(7) { 20_000 } else { 1 })})
}

/// A message as the Java peer takes it and shows it.
fn message(id: u64, key: &str) -> Value {
    json!({
        "body": row(id, key).to_string(), "message_id": format!("m{id}"), "correlation_id": key,
        "content_type": "application/json", "reply_to": "replies", "creation_time": 1_700_000_000_000_u64,
        "application_properties": {"n": id, "key": key, "ratio": 0.5, "sure": true},
        "annotations": {"x-trace": "t"},
    })
}

fn with_subject(id: u64, key: &str) -> Value {
    merged(message(id, key), json!({"subject": key}))
}

/// Has faucet write rows so that they become [`message`]s.
async fn write(lab: &Lab, config: Value, rows: impl IntoIterator<Item = Value>) {
    let shape = json!({
        "create": true,
        "headers": {"n": "{{ id }}", "key": "{{ key }}", "ratio": 0.5, "sure": true, "x-trace": "t"},
        "properties": {
            "message_id": "m{{ id }}", "correlation_id": "{{ key }}", "reply_to": "replies",
            "timestamp": 1_700_000_000,
        },
    });
    lab.run(&pipeline(lab.input(rows), lab.stream(merged(shape, config)))).await.assert_success();
}

fn ids<'a>(messages: impl IntoIterator<Item = &'a Value>) -> Vec<u64> {
    messages.into_iter().map(|message| id_of(message["body"].as_str().unwrap())).collect()
}

#[tokio::test]
async fn sub_entries_pass_both_ways_in_every_codec_with_their_metadata() {
    let lab = Lab::new().await;
    let part = |index: u64| -> RangeInclusive<u64> { index * 50..=index * 50 + 49 };
    write(&lab, json!({"stream": "ours"}), part(0).map(|id| row(id, "k"))).await;
    let unpacked = part(0).map(|id| with_subject(id, "k"));
    let mut jobs = vec![json!({"write": Vec::from_iter(unpacked)})];
    for (codec, index) in CODECS.into_iter().zip(1..) {
        let packed = json!({"stream": "ours", "sub_entry_size": 20, "compression": codec});
        write(&lab, packed, part(index).map(|id| row(id, "k"))).await;
        let messages = Vec::from_iter(part(index).map(|id| with_subject(id, "k")));
        jobs.push(json!({"compression": codec.to_uppercase(), "write": messages}));
    }
    lab.vhost.client().await.declare_queue("s", QueueKind::Stream).await;
    jobs.push(json!({"stream": "ours", "read": 300}));

    let read = java(&lab, jobs).await.pop().unwrap();
    assert_ids(&ids(&read), 0..300);
    for (got, id) in read.iter().zip(0..) {
        assert_eq!(*got, merged(message(id, "k"), json!({"stream": "ours", "offset": id})));
    }

    assert_ids(&lab.ids(json!({})).await, 0..300);
    for (got, id) in parsed(&lab.read(json!({"include_metadata": true})).await).iter().zip(0..) {
        let expected = json!({
            "data": row(id, "k"), "offset": id, "message_id": format!("m{id}"), "correlation_id": "k",
            "content_type": "application/json", "subject": "k", "reply_to": "replies",
        });
        assert_eq!(*got, merged(got.clone(), expected));
        let sent = json!({"n": id, "key": "k", "ratio": 0.5, "sure": true});
        assert_eq!(got["application_properties"], sent);
    }
    let middle = json!({"start_from": "offset", "start_from_offset": 163});
    assert_ids(&lab.ids(middle).await, 163..300);
}

#[tokio::test]
async fn key_lands_in_the_same_partition_of_a_super_stream_from_either_writer() {
    let lab = Lab::new().await;
    // Every length of the hash's tail, with bytes that are negative in Java.
    let key = |id: u64| {
        format!("{}{id}{}", "k".repeat(id as usize % 4), ["", "é", "語"][id as usize % 3])
    };
    let create = json!({"partitions": 5});
    let ours = json!({"super_stream": "ours", "partition_key": "key", "create": create});
    write(&lab, ours, (0..200).map(|id| row(id, &key(id)))).await;
    assert_ids(&lab.ids(json!({"super_stream": "theirs", "create": create})).await, []);
    let messages = Vec::from_iter((0..200).map(|id| with_subject(id, &key(id))));
    let jobs = [
        json!({"super_stream": "theirs", "compression": "ZSTD", "write": messages}),
        json!({"super_stream": "ours", "read": 200}),
    ];
    let read_by_java = java(&lab, jobs).await.pop().unwrap();

    let read = parsed(&lab.read(json!({"super_stream": "theirs", "include_metadata": true})).await);
    let mut all = Vec::new();
    for partition in 0..5 {
        let ours =
            ids(read_by_java.iter().filter(|got| got["stream"] == format!("ours-{partition}")));
        let theirs = read.iter().filter(|got| got["stream"] == format!("theirs-{partition}"));
        assert!(!ours.is_empty() && ours.is_sorted(), "{ours:?}");
        assert_ids(&ours, theirs.map(|got| got["data"]["id"].as_u64().unwrap()));
        all.extend(ours);
    }
    all.sort_unstable();
    assert_ids(&all, 0..200);
}

#[tokio::test]
async fn filter_values_and_positions_mean_the_same_to_both() {
    let lab = Lab::new().await;
    let region = |id: u64| ["eu", "us", "日本"][id as usize % 3];
    let rows = |ids: RangeInclusive<u64>| ids.map(move |id| row(id, region(id)));
    let valued = json!({"stream": "ours", "headers": {FILTER_VALUE: "{{ key }}"}});
    write(&lab, valued.clone(), rows(0..=29)).await;
    write(&lab, json!({"stream": "ours"}), rows(30..=39)).await;
    write(&lab, merged(valued, json!({"sub_entry_size": 10})), rows(40..=59)).await;
    let named = json!({"stream": "ours", "consumer_name": "shared"});
    assert_ids(&lab.ids(merged(named.clone(), json!({"max_messages": 15}))).await, 0..15);
    lab.vhost.client().await.declare_queue("s", QueueKind::Stream).await;

    let in_japan = Vec::from_iter((0..60).filter(|id| id % 3 == 2 && !(30..40).contains(id)));
    let in_eu_or_unset = Vec::from_iter((0..60).filter(|id| id % 3 == 0 || (30..40).contains(id)));
    let annotated = |id| {
        merged(with_subject(id, region(id)), json!({"annotations": {FILTER_VALUE: region(id)}}))
    };
    let jobs = [
        json!({"stream": "ours", "filter": ["日本"], "read": in_japan.len()}),
        json!({"stream": "ours", "filter": ["eu"], "match_unfiltered": true, "read": in_eu_or_unset.len()}),
        json!({"stream": "ours", "name": "shared", "read": 20}),
        json!({"filtered": true, "write": Vec::from_iter((0..30).map(annotated))}),
        json!({"filtered": true, "write": Vec::from_iter((30..60).map(|id| with_subject(id, region(id))))}),
    ];
    let read = java(&lab, jobs).await;
    assert_ids(&ids(&read[0]), in_japan);
    assert_ids(&ids(&read[1]), in_eu_or_unset);
    assert_ids(&ids(&read[2]), 15..35);
    assert_ids(&lab.ids(named).await, 35..60);

    assert_ids(&lab.ids(json!({"filter": {"values": ["日本"]}})).await, (2..30).step_by(3));
    for path in ["key", "@headers.key", "@subject"] {
        let filter = json!({"filter": {"values": ["us"], "path": path}});
        assert_ids(&lab.ids(filter).await, (1..60).step_by(3));
    }
}
