//! Dead letters near and past the broker's limit of 16 MiB.

use faucet_testkit::{Faucet, QueueKind, Vhost, assert_ids, json_lines, rows};
use serde_json::{Value, json};

use crate::{assert_printed, broker, file, pipeline, rabbitmq};

fn with_queue_dlq(faucet: &Faucet, vhost: &Vhost, source: Value, sink: Value) -> Value {
    let mut pipeline = pipeline(source, sink);
    pipeline["pipeline"]["dlq"]["sink"] = rabbitmq(vhost, json!({"routing_key": "dead"}));
    faucet.write("pipeline.yaml", pipeline.to_string());
    pipeline
}

#[tokio::test]
async fn letter_of_a_binary_message_fits_where_the_message_did_and_replays_exactly() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("in", QueueKind::Classic).await;
    amqp.declare_queue("dead", QueueKind::Classic).await;
    let bodies =
        [1 << 20, 13 << 20].map(|size| Vec::from_iter((0..=255u8).rev().cycle().take(size)));
    amqp.publish("in", &bodies).await;
    let source = rabbitmq(&vhost, json!({"queue": "in", "mode": "static"}));
    let pipeline =
        with_queue_dlq(&faucet, &vhost, source, rabbitmq(&vhost, json!({"routing_key": "out"})));
    assert_eq!(faucet.run(pipeline).await.assert_success().summary()["dead_lettered"], 2);
    let letters = amqp.drain("dead").await;
    assert!(letters[0].data.len() < bodies[0].len() * 4 / 3 + 1000);
    assert!(letters[1].data.len() < bodies[1].len() + 1000);
    amqp.publish("dead", letters.iter().map(|letter| &letter.data)).await;

    // They fail once more before their queue is there.
    faucet.exec(&["dlq", "replay"]).await.assert_exit(0, "2 failed again");
    amqp.declare_queue("out", QueueKind::Classic).await;
    faucet.exec(&["dlq", "replay"]).await.assert_exit(0, "2 delivered");
    assert!(amqp.drain("out").await.iter().map(|message| &message.data).eq(&bodies));
    assert_eq!(amqp.depth("in").await + amqp.depth("dead").await, 0);
}

#[tokio::test]
async fn letter_that_cannot_fit_is_kept_in_a_file_that_a_replay_finds() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("out", QueueKind::Classic).await;
    amqp.declare_queue("dead", QueueKind::Classic).await;
    let huge = json!({"id": 2, "text": "x".repeat(16 << 20)}).to_string();
    faucet.write("in.jsonl", json_lines([rows([1]), vec![huge.clone()], rows([3])].concat()));
    let sink = rabbitmq(&vhost, json!({"routing_key": "out"}));
    let finished = faucet.run(with_queue_dlq(&faucet, &vhost, file("in.jsonl"), sink)).await;
    assert_eq!(finished.assert_exit(0, "is in test.oversize/").summary()["dead_lettered"], 1);
    assert_ids(&amqp.drain_ids("out").await, [1, 3]);
    assert_printed(
        &faucet.exec(&["dlq", "inspect", "--json"]).await,
        &[r#""too_large":{"count":1"#],
    );

    with_queue_dlq(&faucet, &vhost, file("in.jsonl"), file("out.jsonl"));
    for _ in 0..2 {
        faucet.exec(&["dlq", "replay"]).await.assert_success();
        assert!(faucet.lines("out.jsonl") == [huge.as_str()]);
    }
}
