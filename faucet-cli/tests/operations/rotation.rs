//! A password that changes, on the broker and in its file, while a pipeline runs.

use faucet_testkit::{Node, Proxy, QueueKind, assert_ids, ids_of, rows};
use serde_json::json;

use crate::broker;

/// Relays from `in` to `out`. The source has the password in its URL, and the sink under `auth`.
async fn relay_outlasts_a_new_password(kind: QueueKind) {
    let (vhost, amqp, faucet) = broker().await;
    let (node, user) = (Node::shared().await, format!("rotating-{}", vhost.name));
    node.add_user(&user, "first").await;
    node.allow_all(&user, &vhost.name).await;
    amqp.declare_queue("in", kind).await;
    amqp.declare_queue("out", kind).await;
    let (connector, scheme, port, [from, to]) = match kind {
        QueueKind::Stream => {
            ("rabbitmq_stream", "rabbitmq-stream", vhost.ports.stream, ["stream"; 2])
        }
        _ => ("rabbitmq", "amqp", vhost.ports.amqp, ["queue", "routing_key"]),
    };
    let proxy = Proxy::start(port).await;
    let url = |login: &str| vhost.url_at(scheme, proxy.port).replace("guest:guest@", login);
    let auth =
        json!({"type": "plain", "config": {"username": user, "password": "${file:password}"}});
    let pipeline = json!({
        "vars": {"login": format!("{user}:${{file:password}}")},
        "pipeline": {
            "source": {"type": connector, "config": {"url": url("${vars.login}@"), from: "in"}},
            "sink": {"type": connector, "config": {"url": url(""), "auth": auth, to: "out"}},
        },
        "resilience": {"retry": {"base_ms": 20, "max_ms": 200}},
    });
    faucet.write("password", "first\n");
    let mut run = faucet.start(&pipeline);
    let arrived = async |count| match kind {
        QueueKind::Stream => amqp.read_stream("out", count).await,
        _ => amqp.take("out", count).await,
    };
    amqp.publish("in", rows([1])).await;
    assert_ids(&ids_of(arrived(1).await.iter().map(|message| &message.data)), [1]);

    let change = format!(r#"change_password(<<"{user}">>, <<"the-second">>, <<"test">>)"#);
    node.eval(&format!("ok = rabbit_auth_backend_internal:{change}")).await;
    proxy.cut();
    run.until_logged("check the user name and password; trying again").await;
    faucet.write("password", "the-second\n");
    amqp.publish("in", rows([2])).await;
    // The cut may have come before the first row was settled, and then it comes again.
    let mut ids = Vec::new();
    for count in 2.. {
        let messages = arrived(if kind == QueueKind::Stream { count } else { 1 }).await;
        ids = ids_of(messages.iter().map(|message| &message.data));
        if ids.last() != Some(&1) {
            break;
        }
    }
    assert_eq!(ids.last(), Some(&2));
    run.terminate().await.assert_success();

    faucet.write("password", "first\n");
    faucet.run(pipeline).await.assert_exit(1, "refused the login");
}

#[tokio::test]
async fn queue_connectors_read_the_password_s_file_again() {
    relay_outlasts_a_new_password(QueueKind::Classic).await;
}

#[tokio::test]
async fn stream_connectors_read_the_password_s_file_again() {
    relay_outlasts_a_new_password(QueueKind::Stream).await;
}
