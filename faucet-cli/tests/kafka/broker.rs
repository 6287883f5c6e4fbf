//! What depends on the broker's own settings and life. One test does it all, since a broker is slow to start.

use faucet_testkit::kafka::{Kafka, Options, PASSWORD};
use faucet_testkit::{assert_ids, free_port, metric, rows};
use serde_json::json;

use crate::security::login;
use crate::{Bridge, consumer, firsts, merged, node, pipeline, with_dlq, with_metrics};

#[tokio::test]
async fn topic_is_created_on_first_use_and_outlasts_a_restart() {
    let bridge = Bridge::new().await;
    let mut kafka = Kafka::start(Options { creates_topics: true, ..Options::default() }).await;
    doctor_tells_what_would_be_created(&bridge, &kafka).await;

    let (ports, reader) = ([free_port(), free_port()], crate::faucet());
    let sink = json!({"brokers": kafka.address, "topic": "new"});
    let writing = with_metrics(with_dlq(bridge.to_kafka(json!({}), sink)), ports[0]);
    let mut writing = bridge.faucet.start(writing);
    let delivered = async |rows| {
        metric(ports[0], "faucet_sink_records_total", &[("node", "sink")]).await == Some(rows)
    };
    bridge.amqp.publish("q", rows(1..=1000)).await;
    writing.until("the first are confirmed", async || delivered(1000.0).await).await;
    let file = json!({"type": "file", "config": {"path": "out.jsonl"}});
    let mut reading =
        reader.start(pipeline(node("kafka", consumer(&kafka, "new"), json!({})), file));
    let has = |id| reader.path("out.jsonl").exists() && reader.read("out.jsonl").contains(id);
    reading.until("the first are read", async || has("\"row 1000\"")).await;

    tokio::join!(bridge.amqp.publish("q", rows(1001..=5000)), kafka.stop());
    bridge.amqp.publish("q", rows(5001..=6000)).await;
    kafka.start_again().await;
    writing.until("the rest are confirmed", async || delivered(6000.0).await).await;
    reading.until("the rest are read", async || has("\"row 6000\"")).await;
    assert_eq!(writing.terminate().await.assert_success().summary()["dead_lettered"], 0);
    reading.terminate().await.assert_success();
    assert_ids(&firsts(&kafka.ids("new").await), 1..=6000);
    assert_ids(&firsts(&reader.ids("out.jsonl")), 1..=6000);
}

async fn doctor_tells_what_would_be_created(bridge: &Bridge, kafka: &Kafka) {
    let scram = async |rights: &[[&str; 3]]| {
        login(kafka, "scram_sha256", &kafka.user(rights).await, PASSWORD)
    };
    let (write, create) = (["write", "topic", "new"], ["create", "topic", "new"]);
    let unasked = json!({"allow.auto.create.topics": "false"});
    for (sink, code, line) in [
        (json!({"brokers": kafka.address}), 0, "topic \"new\" will be created on first use"),
        // These also show that the first made no topic.
        (json!({"brokers": kafka.address, "extra_client_config": unasked}), 1, "does not exist"),
        (scram(&[write]).await, 1, "does not exist"),
        (scram(&[write, create]).await, 0, "which it does not tell this user"),
    ] {
        let pipeline = bridge.file_to_kafka(&rows([1]), merged(sink, json!({"topic": "new"})));
        bridge.faucet.write("pipeline.yaml", pipeline.to_string());
        let doctor = bridge.faucet.exec(&["doctor"]).await;
        assert!(doctor.code == Some(code) && doctor.stdout.contains(line), "{doctor:?}");
    }
}
