//! A record's labels and repeated headers, across the bridge.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use serde_json::json;

use crate::Bridge;

#[tokio::test]
async fn repeated_header_reaches_a_queue_as_a_list() {
    let bridge = Bridge::new().await;
    let headers = ["-p", "0", "-H", "a=1", "-H", "b=3", "-H", "a=2"];
    bridge.kafka.produce(&bridge.topic, &["{}".to_owned()], &headers).await;
    bridge
        .faucet
        .run(bridge.to_rabbitmq(json!({"mode": "static"}), json!({})))
        .await
        .assert_success();
    let sent = bridge.amqp.take("q", 1).await;
    assert_eq!(*sent[0].properties.headers(), Some(table(&json!({"a": ["1", "2"], "b": "3"}))));
}

#[tokio::test]
async fn edited_body_keeps_its_format_into_a_topic_and_is_read_there_by_its_headers() {
    let bridge = Bridge::new().await;
    let properties = BasicProperties::default().with_content_type("application/msgpack".into());
    bridge.amqp.publish_with("", "q", [(b"\x81\xa2id\x01", properties)]).await;
    let doubling = |mut pipeline: serde_json::Value| {
        pipeline["pipeline"]["transforms"] =
            json!([{"type": "jq", "config": {"program": ".id *= 2"}}]);
        pipeline
    };
    let all = || json!({"mode": "static"});
    bridge.faucet.run(doubling(bridge.to_kafka(all(), json!({})))).await.assert_success();
    assert_eq!(bridge.kafka.read(&bridge.topic).await[0].value, b"\x81\xa2id\x02");
    bridge.faucet.run(doubling(bridge.to_rabbitmq(all(), json!({})))).await.assert_success();
    assert_eq!(bridge.amqp.take("q", 1).await[0].data, b"\x81\xa2id\x04");
}

#[tokio::test]
async fn edited_body_that_goes_without_its_labels_is_plain_json() {
    let bridge = Bridge::new().await;
    let labelled = |own: &str| BasicProperties::default().with_content_type(own.into());
    let packed = zstd::encode_all(&br#"{"id":1}"#[..], 1).unwrap();
    let bodies = [
        (packed, labelled("application/json").with_content_encoding("zstd".into())),
        (b"\x81\xa2id\x02".to_vec(), labelled("application/msgpack")),
        (
            br#"{"id":3}"#.iter().flat_map(|own| [*own, 0]).collect(),
            labelled("text/json; charset=utf-16"),
        ),
    ];
    bridge.amqp.publish_with("", "q", bodies).await;
    let mut pipeline =
        bridge.to_kafka(json!({"mode": "static"}), json!({"preserve_metadata": false}));
    pipeline["pipeline"]["transforms"] = json!([{"type": "jq", "config": {"program": ".id *= 2"}}]);
    bridge.faucet.run(pipeline).await.assert_success();
    let mut values: Vec<_> =
        bridge.kafka.read(&bridge.topic).await.into_iter().map(|own| own.value).collect();
    values.sort();
    assert_eq!(values, [br#"{"id":2}"#, br#"{"id":4}"#, br#"{"id":6}"#]);
}
