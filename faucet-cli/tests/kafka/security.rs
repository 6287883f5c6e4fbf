//! TLS, SASL and ACLs.

use faucet_testkit::kafka::{Kafka, PASSWORD};
use faucet_testkit::{assert_ids, eventually, free_port, rows};
use serde_json::{Value, json};

use crate::{Bridge, merged, with_dlq};

fn tls(kafka: &Kafka, port: u16) -> Value {
    let tls = json!({"enabled": true, "ca_cert_path": kafka.certificates.ca});
    json!({"brokers": format!("127.0.0.1:{port}"), "tls": tls})
}

fn mutual_tls(kafka: &Kafka, certificate: &std::path::Path) -> Value {
    let mut config = tls(kafka, kafka.ports.mutual_tls);
    config["tls"]["client_cert_path"] = json!(certificate);
    config["tls"]["client_key_path"] = json!(certificate.with_extension("key"));
    config
}

pub fn login(kafka: &Kafka, mechanism: &str, user: &str, password: &str) -> Value {
    let auth = json!({"type": mechanism, "config": {"username": user, "password": password}});
    merged(tls(kafka, kafka.ports.sasl), json!({"auth": auth}))
}

#[tokio::test]
async fn every_way_in_writes_and_reads() {
    let bridge = Bridge::new().await;
    let kafka = bridge.kafka;
    let ways = [tls(kafka, kafka.ports.tls), mutual_tls(kafka, &kafka.certificates.client_cert)];
    let logins =
        ["plain", "scram_sha256", "scram_sha512"].map(|it| login(kafka, it, "app", PASSWORD));
    for (config, id) in ways.into_iter().chain(logins).zip(1..) {
        bridge.faucet.run(bridge.file_to_kafka(&rows([id]), config.clone())).await.assert_success();
        let source = merged(config, json!({"mode": "static"}));
        bridge.faucet.run(bridge.to_rabbitmq(source, json!({}))).await.assert_success();
    }
    assert_ids(&bridge.amqp.drain_ids("q").await, 1..=5);
}

#[tokio::test]
async fn refusal_names_its_cause_and_no_password() {
    let mut bridge = Bridge::new().await;
    bridge.faucet = bridge.faucet.env("FAUCET_LOG", "trace");
    let (kafka, certificates) = (bridge.kafka, &bridge.kafka.certificates);
    let mut untrusted = login(kafka, "plain", "app", PASSWORD);
    untrusted["tls"]["ca_cert_path"] = json!(certificates.untrusted_ca);
    let at = |port| json!({"brokers": format!("127.0.0.1:{port}")});
    let mismatch = "that tls and auth match the port";
    for (config, cause) in [
        (login(kafka, "scram_sha256", "app", "hunter2-wrong"), "refused the login of user \"app\""),
        (login(kafka, "plain", "app", "hunter2-wrong"), "refused the login of user \"app\""),
        (untrusted, "not signed by a trusted authority; check tls.ca_cert_path"),
        (tls(kafka, kafka.ports.mutual_tls), "it wants a client certificate"),
        (mutual_tls(kafka, &certificates.untrusted_client_cert), "it wants a client certificate"),
        (at(kafka.ports.tls), mismatch),
        (tls(kafka, kafka.ports.plaintext), mismatch),
        (tls(kafka, kafka.ports.sasl), mismatch),
        (at(free_port()), "check the address, and that the brokers are running"),
    ] {
        for pipeline in [
            bridge.file_to_kafka(&rows([1]), config.clone()),
            bridge.to_rabbitmq(config, json!({})),
        ] {
            let run = bridge.faucet.run(pipeline).await;
            assert!(!run.assert_exit(1, cause).stderr.contains("hunter2"), "{}", run.stderr);
        }
    }
}

#[tokio::test]
async fn denied_write_fails_the_run_and_leaves_the_rows() {
    let bridge = Bridge::new().await;
    let (kafka, topic, other) = (bridge.kafka, &*bridge.topic, "other");
    bridge.amqp.publish("q", rows(1..=10)).await;
    let run = async |rights: &[[&str; 3]]| {
        let sink = login(kafka, "scram_sha512", &kafka.user(rights).await, PASSWORD);
        bridge.faucet.run(with_dlq(bridge.to_kafka(json!({"mode": "static"}), sink))).await
    };
    for rights in [
        &[["write", "topic", other]][..],
        &[["describe", "topic", topic]],
        &[["describe", "topic", topic], ["write", "topic", other]],
    ] {
        run(rights).await.assert_exit(1, "add an ACL");
        eventually("all are back", async || bridge.amqp.depth("q").await == 10).await;
    }
    run(&[["write", "topic", topic]]).await.assert_success();
    assert_ids(&kafka.ids(topic).await, 1..=10);
}

#[tokio::test]
async fn denied_read_fails_the_run_and_names_what_is_denied() {
    let bridge = Bridge::new().await;
    let (kafka, topic) = (bridge.kafka, &*bridge.topic);
    bridge.produce(1..=10).await;
    let run = async |rights: &[[&str; 3]]| {
        let source = login(kafka, "scram_sha512", &kafka.user(rights).await, PASSWORD);
        let source = merged(source, json!({"mode": "static"}));
        bridge.faucet.run(bridge.to_rabbitmq(source, json!({}))).await
    };
    let (read, join) = (["read", "topic", topic], ["read", "group", topic]);
    run(&[join]).await.assert_exit(1, "access to the topic; add an ACL");
    run(&[join, ["describe", "topic", topic]]).await.assert_exit(1, "the topic; add an ACL");
    run(&[read]).await.assert_exit(1, "group; add an ACL");
    run(&[read, join]).await.assert_success();
    assert_ids(&bridge.amqp.drain_ids("q").await, 1..=10);
}
