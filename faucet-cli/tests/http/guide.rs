//! The guide to webhooks.

use faucet_testkit::http::{Endpoint, Reply};
use faucet_testkit::{Guide, assert_ids, free_port, tools};

use crate::{broker, faucet, listening};

#[tokio::test]
async fn guide_takes_webhooks_into_a_queue_and_delivers_them() {
    let rabbit = broker().await.read().await;
    let (vhost, port) = (rabbit.vhost().await, free_port());
    let service = Endpoint::start(|request| match request.id() {
        2 => Reply::new(422).body("unknown currency"),
        _ => Reply::new(200),
    })
    .await;
    let faucet = faucet().with_program(tools::program("curl", "curl").unwrap());
    let (listen, target) = (format!("127.0.0.1:{port}"), format!("127.0.0.1:{}", service.port));
    let places = [
        ("amqp://guest:guest@127.0.0.1:5672/", &*vhost.url()),
        ("127.0.0.1:8080", &listen),
        ("127.0.0.1:9000", &target),
    ];
    let mut guide = Guide::open("webhooks", &faucet, &places);
    guide.run("export").await;
    let receiving = listening(guide.start("receive.yaml"), port).await;
    guide.run("curl").await;
    guide.run("curl").await;
    guide.run("deliver.yaml").await;
    guide.run("dlq inspect").await;
    receiving.terminate().await.assert_success();
    assert_ids(&service.accepted_ids(), [1]);
    assert_ids(&faucet.ids("refused.jsonl"), [2]);
    let delivered = &service.accepted()[0];
    assert_eq!(delivered.header("idempotency-key"), Some("evt-1"));
    assert!(delivered.header("webhook-signature").is_some());
}
