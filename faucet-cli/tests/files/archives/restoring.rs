//! Archives and other programs' files as sources.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::s3::{ACCESS_KEY, SECRET_KEY};
use faucet_testkit::{QueueKind, assert_ids, rows};
use serde_json::{Value, json};

use super::{Queue, Rig, on_disk_and_in_s3, pipeline};

on_disk_and_in_s3!(messages_restore_a_queue_exactly, file_that_pyarrow_wrote_is_published);

fn publishing(queue: &Queue, key: &str) -> Value {
    json!({"type": "rabbitmq", "config": {"url": queue.vhost.url(), "routing_key": key}})
}

async fn messages_restore_a_queue_exactly(rig: Rig) {
    let queue = Queue::holding(Vec::new()).await;
    let message = |id: u8| {
        let headers = table(&json!({"try": id, "path": ["a", {"b": true}]}));
        let properties = BasicProperties::default().with_delivery_mode(2).with_headers(headers);
        (
            vec![0xff, id, b'\n'],
            properties.with_priority(id % 5).with_message_id(format!("m{id}").into()),
        )
    };
    let messages = Vec::from_iter((0..250).map(message));
    queue.amqp.publish_with("", "in", messages.clone()).await;
    let sink = rig.file("backup/{date}/in.messages.zst", json!({"max_records_per_file": 20}));
    rig.faucet.run(pipeline(queue.source(json!({"mode": "static"})), sink)).await.assert_success();
    assert_eq!(queue.amqp.depth("in").await, 0);

    let source = rig.file("backup/**/*.messages.zst", json!({}));
    rig.faucet.run(pipeline(source, publishing(&queue, "in"))).await.assert_success();
    let restored = queue.amqp.drain("in").await.into_iter().map(|it| (it.data, it.properties));
    assert_eq!(Vec::from_iter(restored), messages);
}

async fn file_that_pyarrow_wrote_is_published(rig: Rig) {
    let queue = Queue::holding(Vec::new()).await;
    queue.amqp.declare_queue("out", QueueKind::Classic).await;
    rig.pyarrow("write", "theirs.parquet").await;
    rig.faucet.write("cut.parquet", "PAR1");
    if let Some(bucket) = &rig.bucket {
        bucket.upload(&rig.faucet.path("")).await;
    }
    let publish = async |name| {
        rig.faucet.run(pipeline(rig.file(name, json!({})), publishing(&queue, "out"))).await
    };
    publish("theirs.parquet").await.assert_success();
    publish("cut.parquet").await.assert_exit(1, "it is damaged");
    publish("missing.parquet").await.assert_exit(1, "check path");

    let bodies = queue.amqp.drain("out").await;
    let first = concat!(
        r#"{"id":1,"big":18446744073709551615,"flag":true,"ratio":0.1,"odd":"NaN","price":12.50,"#,
        r#""text":"é \"\n","kind":"a","bytes":"/wA=","day":"2026-03-01","clock":"12:30:00.250","#,
        r#""local":"2026-03-01T12:30:00.25","at":"2026-03-01T12:30:00.25Z","tags":[1,null],"#,
        r#""who":{"name":"Zoë"},"counts":{"7":"x"},"uuid":"00000000-0000-0000-0000-000000000001","#,
        r#""raw":{"a":[1.10]},"nothing":null}"#,
    );
    assert_eq!((bodies.len(), str::from_utf8(&bodies[0].data).unwrap()), (2, first));
    let second: Value = serde_json::from_slice(&bodies[1].data).unwrap();
    assert!(
        second.as_object().unwrap().iter().all(|(name, value)| value.is_null() != (name == "id"))
    );
}

#[tokio::test]
async fn ingest_and_preview_reach_s3_by_the_usual_variables() {
    let rig = Rig::in_s3().await;
    let (bucket, faucet) = (rig.bucket.as_ref().unwrap(), crate::faucet());
    let faucet = faucet.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", bucket.port));
    let faucet =
        faucet.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    faucet.write("in.jsonl", faucet_testkit::json_lines(rows(1..=3)));
    let object = bucket.path("a b/o.parquet");
    let ingest =
        faucet.exec(&["ingest", "--source-uri", "file://in.jsonl", "--dest-uri", &object]).await;
    let log = &ingest.assert_success().stderr;
    assert!(log.contains(&format!("127.0.0.1:{}", bucket.port)), "{log}");
    assert_ids(&rig.ids("a b/o.parquet").await, 1..=3);
    faucet.write("pipeline.yaml", crate::copy(&object, "out.jsonl").to_string());
    assert!(faucet.exec(&["preview"]).await.assert_success().stdout.contains("row 3"));
}

#[tokio::test]
async fn times_that_spark_stores_keep_their_year() {
    let rig = Rig::on_disk();
    rig.pyarrow("int96", "spark.parquet").await;
    rig.faucet.run(crate::copy("spark.parquet", "o.jsonl")).await.assert_success();
    assert_eq!(
        rig.faucet.read("o.jsonl").trim_end(),
        r#"{"id":1,"until":"9999-12-31T23:59:59.999999","past":{"n":2,"times":["0001-01-01T00:00:00"]}}"#
    );
}
