//! The guides about queues do what they say.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Faucet, Guide, PythonPeer, QueueKind, Vhost, assert_ids, ids_of, rows};
use serde_json::json;

const LOCAL: &str = "amqp://guest:guest@localhost:5672/";

fn faucet() -> Faucet {
    Faucet::new(env!("CARGO_BIN_EXE_faucet"))
}

#[tokio::test]
async fn file_is_loaded_and_then_only_what_is_new() {
    let (faucet, vhost) = (faucet(), Vhost::fresh().await);
    let mut guide = Guide::open("load-a-file", &faucet, &[(LOCAL, &vhost.url())]);
    guide.run("faucet preview").await;
    guide.run("faucet run").await;
    assert!(guide.run("faucet dlq inspect").await.stdout.contains("unknown"));
    assert_eq!(faucet.json_lines("dead.jsonl")[0]["position"]["line"], 4);
    guide.run("faucet run").await;
    assert_ids(&vhost.client().await.drain_ids("orders").await, [1, 2, 4, 3]);
}

#[tokio::test]
async fn messages_are_relayed_whole() {
    let (faucet, from, to) = (faucet(), Vhost::fresh().await, Vhost::fresh().await);
    let (sender, receiver) = (from.client().await, to.client().await);
    sender.declare_queue("orders", QueueKind::Quorum).await;
    let properties = BasicProperties::default()
        .with_correlation_id("c".into())
        .with_headers(table(&json!({"tenant": "a"})));
    let messages = rows(1..=5).into_iter().map(|row| (row, properties.clone()));
    sender.publish_with("", "orders", messages).await;
    let urls = [
        ("amqp://relay:secret@old-broker:5672/", &*from.url()),
        ("amqp://relay:secret@new-broker:5672/", &*to.url()),
    ];
    let mut guide = Guide::open("relay-between-brokers", &faucet, &urls);
    guide.run("faucet doctor").await;

    let mut relay = guide.start("faucet run");
    let server = |vhost: &Vhost| format!("127.0.0.1:{}/{}", vhost.ports.amqp, vhost.name);
    relay.until_logged(&format!("source: connected to {}; reading orders\n", server(&from))).await;
    relay.until_logged(&format!("sink: connected to {}\n", server(&to))).await;
    relay.until_logged("dlq: writing dead.jsonl\n").await;
    let first = receiver.take("orders", 5).await;
    assert_ids(&ids_of(first.iter().map(|message| &message.data)), 1..=5);
    assert_eq!(first[0].properties.correlation_id(), properties.correlation_id());
    assert!(first[0].properties.headers().as_ref().unwrap().contains_key("tenant"));
    assert!(!relay.terminate().await.assert_success().stderr.contains("guest"));

    sender.publish("orders", rows(6..=9)).await;
    guide.run("mode=static").await;
    assert_ids(&receiver.drain_ids("orders").await, 6..=9);
    assert_ids(&sender.drain_ids("orders").await, []);
}

#[tokio::test]
async fn celery_worker_gets_the_masked_task() {
    let faucet = faucet().with_program(&PythonPeer::Celery.install().unwrap()[0]);
    let vhost = Vhost::fresh().await;
    let mut guide = Guide::open("mask-celery-tasks", &faucet, &[(LOCAL, &vhost.url())]);
    guide.run("apply_async").await;
    guide.run("faucet preview").await;
    let mut masking = guide.start("faucet run");
    masking.until_logged("reading payments").await;
    let mut worker = guide.start("celery");
    worker.until_logged("order 7: token ***, card ***").await;
    masking.terminate().await.assert_exit(0, "1 read, 1 delivered");
}
