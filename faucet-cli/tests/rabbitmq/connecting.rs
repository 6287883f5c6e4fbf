//! TLS and logins, and the one clear message for each way to get the start of a run wrong.

use faucet_testkit::rabbitmq::Options;
use faucet_testkit::{Direction, Node, Proxy, QueueKind, assert_ids, free_port, rows};
use serde_json::{Value, json};

use crate::{Rig, merged, pipeline};

pub const PASSWORD: &str = "hunter2-secret";

pub async fn assert_refused(rig: &Rig, sink: Value, code: i32, message: &str) {
    let run = rig
        .faucet
        .run(rig.publishing(rows([1]), merged(json!({"routing_key": "out"}), sink)))
        .await;
    assert_eq!(run.assert_exit(code, message).stderr.matches(message).count(), 1, "{}", run.stderr);
    assert!(!(run.stderr + &run.stdout).contains(PASSWORD));
}

#[tokio::test]
async fn each_mistake_has_one_clear_message_and_no_secret() {
    let (node, rig) = (Node::shared().await, Rig::new(QueueKind::Classic).await);
    let (ports, vhost) = (rig.vhost.ports, &rig.vhost.name);
    node.add_user("reader", PASSWORD).await;
    node.set_permissions("reader", vhost, ["^$", "^$", ".*"]).await;
    let url = |scheme: &str, user: &str, port: u16, vhost: &str| {
        format!("{scheme}://{user}:{PASSWORD}@127.0.0.1:{port}/{vhost}")
    };
    let (plain, secure) =
        (url("amqp", "reader", ports.amqp, vhost), url("amqps", "reader", ports.amqps, vhost));
    let (silent, trusted) =
        (Proxy::start(ports.amqp).await, json!({"ca_cert_path": node.certificates.ca}));
    silent.stall(Direction::Both);
    let mistakes = [
        (json!({"url": plain, "exchnage": "x"}), 2, "did you mean"),
        (json!({"url": plain, "port": 1}), 2, "url and port exclude each other"),
        (json!({"url": plain, "routing_key_field": "to"}), 2, "at most one of"),
        (
            json!({"url": url("amqp", "guest", ports.amqp, vhost)}),
            1,
            "refused the login of user \"guest\"",
        ),
        (
            json!({"url": url("amqp", "reader", ports.amqp, "absent")}),
            1,
            "refused vhost \"absent\"",
        ),
        (json!({"url": plain}), 1, "grant that permission"),
        (
            json!({"url": plain, "exchange": "ordrs"}),
            1,
            "exchange \"ordrs\" does not exist on vhost",
        ),
        (json!({"url": url("amqp", "reader", free_port(), vhost)}), 1, "cannot reach 127.0.0.1"),
        (
            json!({"url": url("amqp", "reader", silent.port, vhost), "connect_timeout_secs": 0.2}),
            1,
            "did not answer within",
        ),
        (
            json!({"url": secure, "tls": {"ca_cert_path": node.certificates.untrusted_ca}}),
            1,
            "not signed by a trusted authority",
        ),
        (json!({"url": secure}), 1, "not signed by a trusted authority"),
        (
            json!({"url": secure, "tls": {"ca_cert_path": "absent.pem"}}),
            1,
            "cannot read absent.pem",
        ),
        (
            json!({"url": url("amqps", "reader", ports.amqp, vhost), "tls": trusted}),
            1,
            "did not answer in TLS",
        ),
        (json!({"url": url("amqp", "reader", ports.amqps, vhost)}), 1, "TLS"),
        (
            json!({"declare_queues": [{"name": "out", "type": "quorum"}]}),
            1,
            "it exists with other settings",
        ),
    ];
    for (sink, code, message) in mistakes {
        assert_refused(&rig, sink, code, message).await;
    }
    assert_eq!(rig.amqp.depth("out").await, 0);
}

#[tokio::test]
async fn mutual_tls_and_external_log_in_by_certificate() {
    let node = Node::start_with(Options::default().mutual_tls()).await;
    let (rig, files) = (Rig::on(node.vhost().await, QueueKind::Classic).await, &node.certificates);
    let anonymous = json!({"url": rig.vhost.tls_url(), "tls": {"ca_cert_path": files.ca}});
    let signed = |cert, key| {
        merged(
            anonymous.clone(),
            json!({"tls": {"client_cert_path": cert, "client_key_path": key}}),
        )
    };
    assert_refused(&rig, anonymous.clone(), 1, "requires a client certificate").await;
    assert_refused(
        &rig,
        signed(&files.untrusted_client_cert, &files.untrusted_client_key),
        1,
        "client certificate",
    )
    .await;

    let external = merged(
        signed(&files.client_cert, &files.client_key),
        json!({"auth": {"type": "external"}}),
    );
    let as_certified = json!({"routing_key": "in", "properties": {"user_id": faucet_testkit::Certificates::CLIENT_NAME}});
    rig.faucet
        .run(rig.publishing(rows(1..=5000), merged(external.clone(), as_certified)))
        .await
        .assert_success();
    rig.faucet
        .run(rig.draining(merged(external, json!({"queue": "in", "mode": "static"}))))
        .await
        .assert_success();
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=5000);
}

#[tokio::test]
async fn connect_retries_wait_for_a_late_broker() {
    let rig = Rig::new(QueueKind::Classic).await;
    let proxy = Proxy::start(rig.vhost.ports.amqp).await;
    proxy.refuse();
    let sink = json!({"type": "rabbitmq", "config": {"port": proxy.port, "vhost": rig.vhost.name, "routing_key": "out", "connect_retries": 50}});
    let mut run = rig.faucet.start(pipeline(
        json!({"type": "generate", "config": {"count": 3, "fields": {"id": {"increment": 1}}}}),
        sink,
    ));
    run.until("it has tried twice", async || proxy.connections() >= 2).await;
    proxy.accept();
    run.wait().await.assert_success();
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=3);
}

#[tokio::test]
async fn pipeline_that_would_feed_itself_is_refused() {
    let rig = Rig::new(QueueKind::Classic).await;
    rig.amqp.bind("in", "amq.topic", "#").await;
    rig.amqp
        .publish_with("amq.topic", "eu", rows([1]).into_iter().map(|row| (row, Default::default())))
        .await;
    for (sink, code) in [
        (json!({"routing_key": "in"}), 2),
        (json!({"routing_key": "{{ @queue }}"}), 2),
        (json!({"exchange": "amq.topic"}), 1),
    ] {
        let run = rig
            .faucet
            .run(pipeline(rig.rabbitmq(json!({"queue": "in"})), rig.rabbitmq(sink)))
            .await;
        run.assert_exit(code, "feed its own input");
    }
    assert_ids(&rig.amqp.drain_ids("in").await, [1]);
}
