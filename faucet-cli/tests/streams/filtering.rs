//! Filter values, as the broker's own filter and the source see them.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::options::BasicConsumeOptions;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Amqp, QueueKind, assert_ids, id_of, ids_of, rows, within_deadline};
use futures_util::StreamExt;
use serde_json::json;

use crate::{Lab, file, pipeline, with_state};

/// Every third row has the value `eu`, the next `us`, and the next none.
async fn publish(amqp: &Amqp, queue: &str) {
    let message = |(row, id): (String, usize)| {
        let headers = ["eu", "us"]
            .get(id % 3)
            .map_or(json!({}), |value| json!({"x-stream-filter-value": value}));
        (row, BasicProperties::default().with_headers(table(&headers)))
    };
    amqp.publish_with("", queue, rows(1..=30).into_iter().zip(1..).map(message)).await;
}

/// The rows up to 30 that the broker lets through to a consumer of `eu`, less its false positives.
async fn filtered_by_broker(amqp: &Amqp, stream: &str) -> Vec<u64> {
    let channel = amqp.connection.create_channel().await.unwrap();
    channel.basic_qos(100, Default::default()).await.unwrap();
    let arguments = table(&json!({"x-stream-offset": "first", "x-stream-filter": "eu"}));
    let consumer =
        channel.basic_consume(stream.into(), "".into(), BasicConsumeOptions::default(), arguments);
    let ids = consumer.await.unwrap().map(|message| id_of(message.unwrap().data));
    let wanted = ids.filter(|id| std::future::ready(id % 3 == 0)).take(10).collect();
    within_deadline("the consumer has its messages", wanted).await
}

#[tokio::test]
async fn copied_message_reaches_a_consumer_that_filters() {
    let lab = Lab::new().await;
    let amqp = lab.vhost.client().await;
    amqp.declare_queue("q", QueueKind::Classic).await;
    publish(&amqp, "q").await;
    let queue = json!({"type": "rabbitmq", "config": {"url": lab.vhost.url(), "queue": "q", "mode": "static"}});
    let stream = lab.stream(json!({"mode": "static"}));
    for (source, name, packed) in
        [(queue, "s", 1), (stream.clone(), "copy", 1), (stream, "packed", 10)]
    {
        let sink = lab.stream(json!({"stream": name, "create": true, "sub_entry_size": packed}));
        lab.run(&pipeline(source, sink)).await.assert_success();
        assert_ids(&filtered_by_broker(&amqp, name).await, (3..=30).step_by(3));
        assert_ids(&lab.ids(json!({"stream": name})).await, 1..=30);
    }
    lab.write(json!({"stream": "set", "headers": {"x-stream-filter-value": "eu"}}), 1..=30).await;
    assert_ids(&filtered_by_broker(&amqp, "set").await, (3..=30).step_by(3));
}

#[tokio::test]
async fn source_gives_only_the_values_asked_for_and_resumes_after_them() {
    let lab = Lab::new().await;
    let amqp = lab.vhost.client().await;
    amqp.declare_queue("s", QueueKind::Stream).await;
    publish(&amqp, "s").await;
    let with_unfiltered = json!({"filter": {"values": ["eu"], "match_unfiltered": true}});
    assert_ids(&lab.ids(with_unfiltered).await, (1..=30).filter(|id| id % 3 != 1));
    let by_field = json!({"filter": {"values": ["7", "9"], "path": "id"}});
    assert_ids(&ids_of(lab.read(by_field).await), [7, 9]);

    let source =
        lab.stream(json!({"mode": "static", "max_messages": 4, "filter": {"values": ["us"]}}));
    let four_more = with_state(pipeline(source, file("out.jsonl")));
    for last in [10, 22, 28, 28] {
        lab.run(&four_more).await.assert_success();
        assert_ids(&lab.faucet.ids("out.jsonl"), (1..=last).step_by(3));
    }
}
