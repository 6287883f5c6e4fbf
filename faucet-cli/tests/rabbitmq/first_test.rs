//! The test that docs/development.md shows.

use faucet_testkit::{Faucet, QueueKind, Vhost, assert_ids, json_lines, rows};
use serde_json::json;

#[tokio::test]
async fn a_file_arrives_in_order() {
    let vhost = Vhost::fresh().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("orders", QueueKind::Quorum).await;
    let faucet = Faucet::new(env!("CARGO_BIN_EXE_faucet"));
    faucet.write("in.jsonl", json_lines(rows(1..=100)));

    let pipeline = json!({"version": 1, "pipeline": {
        "source": {"type": "file", "config": {"path": "in.jsonl"}},
        "sink": {"type": "rabbitmq", "config": {"url": vhost.url(), "routing_key": "orders"}},
    }});
    faucet.run(pipeline).await.assert_success();

    assert_ids(&amqp.drain_ids("orders").await, 1..=100);
}
