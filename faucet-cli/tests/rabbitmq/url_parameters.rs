//! The parameters that RabbitMQ documents for the query of a URL.

use faucet_testkit::{Certificates, Direction, Node, Proxy, QueueKind, assert_ids, rows};
use serde_json::json;

use crate::connecting::{PASSWORD, assert_refused};
use crate::{Rig, merged};

/// Drains `in` over `url`, and gives what the broker says of the connection meanwhile.
async fn seen_by_the_broker(rig: &Rig, url: &str, items: &str) -> String {
    let (name, before) = (&rig.vhost.name, rig.faucet.ids("out.jsonl").len() as u64);
    // Its body needs several frames, if they are small.
    let large = json!({"id": before + 1, "text": "x".repeat(30_000)});
    rig.amqp.publish("in", [large.to_string()]).await;
    let mut run = rig.faucet.start(rig.draining(json!({"url": url, "queue": "in"})));
    run.until("it is drained", async || rig.faucet.ids("out.jsonl").len() as u64 > before).await;
    let ours = format!(
        r#"[[V || {{_, V}} <- rabbit_reader:info(C, [{items}])] || C <- rabbit_networking:local_connections(),
           [{{vhost, <<"{name}">>}}, {{client_properties, P}}] <- [catch rabbit_reader:info(C, [vhost, client_properties])],
           lists:member({{<<"product">>, longstr, <<"faucet">>}}, P)]"#
    );
    let text = format!(r#"lists:flatten(io_lib:format("~0p", [lists:last({ours})]))"#);
    let seen = Node::shared().await.eval(&text).await;
    run.terminate().await.assert_success();
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=before + 1);
    seen.replace(['\\', '"', '<', '>'], "")
}

#[tokio::test]
async fn limits_and_mechanism_reach_the_broker() {
    let rig = Rig::new(QueueKind::Classic).await;
    let query = "heartbeat=37&channel_max=9&frame_max=8192&connection_timeout=60000\
                 &auth_mechanism=plain&auth_mechanism=external";
    let url = format!("{}?{query}", rig.vhost.url());
    let seen = seen_by_the_broker(&rig, &url, "timeout, channel_max, frame_max, auth_mechanism");
    assert_eq!(seen.await, "[37,9,8192,PLAIN]");
}

#[tokio::test]
async fn first_mechanism_that_the_broker_offers_is_used() {
    // Unlike the shared node, it offers AMQPLAIN and not EXTERNAL.
    let node = Node::start().await;
    let rig = Rig::on(node.vhost().await, QueueKind::Classic).await;
    let sink =
        |query: &str| json!({"url": format!("{}?{query}", rig.vhost.url()), "routing_key": "out"});
    let both = sink("auth_mechanism=external&auth_mechanism=amqplain");
    rig.faucet.run(rig.publishing(rows(1..=3), both)).await.assert_success();
    assert_ids(&rig.amqp.drain_ids("out").await, 1..=3);
}

#[tokio::test]
async fn certificates_and_server_name_come_from_the_url() {
    let (files, rig) = (&Node::shared().await.certificates, Rig::new(QueueKind::Classic).await);
    let [ca, cert, key] =
        [&files.ca, &files.client_cert, &files.client_key].map(|path| path.display());
    let url = |name: &str| {
        format!(
            "amqps://127.0.0.1:{}/{}?cacertfile={ca}&certfile={cert}&keyfile={key}&verify=verify_peer\
             &auth_mechanism=external&server_name_indication={name}",
            rig.vhost.ports.amqps, rig.vhost.name
        )
    };
    for name in ["localhost", "disable"] {
        let seen = seen_by_the_broker(&rig, &url(name), "user, auth_mechanism").await;
        assert_eq!(seen, format!("[{},EXTERNAL]", Certificates::CLIENT_NAME));
    }
    assert_refused(&rig, json!({"url": url("mq.example")}), 1, "not valid for name \"mq.example\"")
        .await;
}

#[tokio::test]
async fn each_mistake_is_named_without_the_password() {
    let rig = Rig::new(QueueKind::Classic).await;
    let silent = Proxy::start(rig.vhost.ports.amqp).await;
    silent.stall(Direction::Both);
    let url = |scheme: &str, port: u16, query: &str| json!({"url": format!("{scheme}://guest:{PASSWORD}@127.0.0.1:{port}/?{query}")});
    let plain = |query: &str| url("amqp", silent.port, query);
    let mistakes = [
        (plain("connection_timeout=200"), 1, "0.2 s (the URL's connection_timeout)"),
        (plain("heartbeat=soon"), 2, "heartbeat must be a number"),
        (plain("frame_max=100"), 2, "frame_max must be 0, or 4096"),
        (plain(&format!("{PASSWORD}=1")), 2, "none of heartbeat,"),
        (plain("cacertfile=ca.pem"), 2, "TLS is off"),
        (plain("auth_mechanism=external"), 2, "logs in with a client certificate"),
        (merged(plain("heartbeat=5"), json!({"heartbeat_secs": 6})), 2, "differ"),
        (json!({"url": format!("amqp://guest:1?certfile={PASSWORD}@127.0.0.1")}), 2, "stray"),
        (url("amqps", rig.vhost.ports.amqps, "verify=verify_none"), 1, "not signed by a trusted"),
    ];
    for (sink, code, message) in mistakes {
        assert_refused(&rig, sink, code, message).await;
    }
}
