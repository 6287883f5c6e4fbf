//! `batch` between queues.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::message::Delivery;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Amqp, Faucet, QueueKind, Vhost, assert_ids, id_of, rows};
use serde_json::{Value, json};

/// With the queues `in` and `out`.
async fn queues(kind: QueueKind) -> (Vhost, Amqp) {
    let vhost = Vhost::fresh().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("in", kind).await;
    amqp.declare_queue("out", kind).await;
    (vhost, amqp)
}

/// Moves `count` messages, and gives what arrives.
async fn relay(vhost: &Vhost, count: u64, source: Value, steps: Value) -> Vec<Delivery> {
    let mut config = json!({"url": vhost.url(), "queue": "in", "declare_queue": false, "max_messages": count, "idle_timeout_secs": 60});
    config.as_object_mut().unwrap().extend(source.as_object().unwrap().clone());
    let pipeline = json!({"pipeline": {
        "source": {"type": "rabbitmq", "config": config},
        "transforms": steps,
        "sink": {"type": "rabbitmq", "config": {"url": vhost.url(), "routing_key": "out", "headers": {"via": "{{ @routing_key }}"}}},
    }});
    Faucet::new(env!("CARGO_BIN_EXE_faucet")).run(pipeline).await.assert_success();
    let amqp = vhost.client().await;
    assert_ids(&amqp.drain_ids("in").await, []);
    amqp.drain("out").await
}

fn batch(count: usize) -> Value {
    json!({"type": "batch", "config": {"count": count, "timeout_ms": 3_600_000}})
}

fn ids_in(array: &Delivery) -> Vec<u64> {
    let items: Vec<Value> = serde_json::from_slice(&array.data).unwrap();
    items.iter().map(|item| id_of(item.to_string())).collect()
}

#[tokio::test]
async fn queue_gives_full_arrays() {
    for kind in [QueueKind::Classic, QueueKind::Quorum] {
        let (vhost, amqp) = queues(kind).await;
        amqp.publish("in", rows(1..=4500)).await;
        let arrays = relay(&vhost, 4500, json!({}), json!([batch(1500)])).await;
        let arrays = Vec::from_iter(arrays.iter().map(ids_in));
        assert_eq!(Vec::from_iter(arrays.iter().map(Vec::len)), [1500; 3]);
        assert_ids(&arrays.concat(), 1..=4500);
    }
}

#[tokio::test]
async fn array_has_only_the_metadata_that_is_true_of_all_its_records() {
    let (vhost, amqp) = queues(QueueKind::Classic).await;
    let message = |id: u64| {
        let properties = BasicProperties::default()
            .with_message_id("same".into())
            .with_expiration("3600000".into())
            .with_content_type("application/vnd.order+json".into())
            .with_content_encoding("zstd".into())
            .with_app_id("shop".into())
            .with_correlation_id(id.to_string().into())
            .with_headers(table(&json!({"tenant": "a", "trace": id})));
        (zstd::encode_all(rows([id])[0].as_bytes(), 0).unwrap(), properties)
    };
    amqp.publish_with("", "in", (1..=3).map(message)).await;
    let arrays = relay(&vhost, 3, json!({}), json!([batch(2)])).await;
    assert_eq!(Vec::from_iter(arrays.iter().map(ids_in)), [vec![1, 2], vec![3]]);
    let expected = BasicProperties::default()
        .with_content_type("application/json".into())
        .with_delivery_mode(2)
        .with_app_id("shop".into())
        .with_headers(table(&json!({"tenant": "a", "via": "in"})));
    assert_eq!(arrays[0].properties, expected);
}

#[tokio::test]
async fn masking_still_looks_under_data_after_batch() {
    let redact = json!({"type": "redact", "config": {"fields": ["text"]}});
    let explode = json!({"type": "explode", "config": {"path": "$"}});
    for steps in [json!([batch(2), explode, redact]), json!([batch(2), redact, explode])] {
        let (vhost, amqp) = queues(QueueKind::Classic).await;
        amqp.publish("in", rows(1..=2)).await;
        let arrived = relay(&vhost, 2, json!({"include_metadata": true}), steps).await;
        let data =
            |it: &Delivery| serde_json::from_slice::<Value>(&it.data).unwrap()["data"].take();
        let expected = [1, 2].map(|id| json!({"id": id, "text": "***"}));
        assert_eq!(Vec::from_iter(arrived.iter().map(data)), expected);
    }
}
