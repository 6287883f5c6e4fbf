//! Users without the `configure` permission, to whom RabbitMQ 4.2.6 refuses a passive declare.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::{refuse_passive_declares, table};
use faucet_testkit::{Node, QueueKind, Vhost, assert_ids, ids_of, json_lines, rows};
use serde_json::json;

use crate::{assert_printed, broker, file, pipeline};

/// The URL of a user with these patterns for writing and reading, on a broker that acts as 4.2.6.
async fn restricted(vhost: &Vhost, write: &str, read: &str) -> String {
    let (node, user) = (Node::shared().await, format!("restricted-{}", vhost.name));
    node.add_user(&user, "secret").await;
    node.set_permissions(&user, &vhost.name, ["^$", write, read]).await;
    // From 4.2.7 on, a queue that the user has any permission for is spared.
    let port = refuse_passive_declares(vhost.ports.amqp, "dead").await;
    format!("amqp://{user}:secret@127.0.0.1:{port}/{}", vhost.name)
}

#[tokio::test]
async fn user_who_may_only_write_publishes_and_is_told_of_a_missing_exchange() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("q", QueueKind::Classic).await;
    amqp.declare_exchange("x", "fanout").await;
    amqp.bind("q", "x", "").await;
    let url = restricted(&vhost, "^(x|gone|amq.default)$", "^$").await;
    faucet.write("in.jsonl", json_lines(rows(1..=50)));
    let to = |exchange| {
        let config = json!({"url": url, "exchange": exchange, "routing_key": "q"});
        pipeline(file("in.jsonl"), json!({"type": "rabbitmq", "config": config}))
    };
    for exchange in ["x", ""] {
        faucet.run(to(exchange)).await.assert_success();
        assert_ids(&amqp.drain_ids("q").await, 1..=50);
        let doctor = faucet.exec(&["doctor"]).await;
        assert_printed(
            doctor.assert_success(),
            &["does not let this user look", "the user may publish"],
        );
    }
    faucet.run(to("gone")).await.assert_exit(1, "exchange \"gone\" does not exist");
    assert_printed(faucet.exec(&["doctor"]).await.assert_exit(1, ""), &["no exchange 'gone'"]);
    assert_ids(&faucet.ids("dead.jsonl"), []);
}

#[tokio::test]
async fn redrive_needs_a_limit_where_it_may_not_ask_for_the_depth() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("failed", QueueKind::Classic).await;
    amqp.publish("failed", rows(1..=3)).await;
    let url = restricted(&vhost, "^amq.default$", "^failed$").await;
    let redrive = ["redrive", "--url", &url, "--queue", "failed", "--limit", "3"];
    faucet.exec(&redrive[..5]).await.assert_exit(1, "a pass over it could not end");
    faucet.exec(&redrive).await.assert_exit(0, "3 left");
    assert_ids(&amqp.drain_ids("failed").await, 1..=3);
}

#[tokio::test]
async fn redrive_keeps_a_key_that_it_may_not_look_up() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("dead", QueueKind::Classic).await;
    amqp.declare_queue("work", QueueKind::Classic).await;
    let death = table(&json!({"x-death": [{"queue": "work", "routing-keys": ["order.paid"]}]}));
    let died = |row| (row, BasicProperties::default().with_headers(death.clone()));
    amqp.publish_with("", "dead", rows(1..=3).into_iter().map(died)).await;
    let url = restricted(&vhost, "^amq.default$", "^dead$").await;
    let redriven =
        faucet.exec(&["redrive", "--url", &url, "--queue", "dead", "--to", "work"]).await;
    redriven.assert_exit(0, "does not tell this user whether the key \"order.paid\" names a queue");
    let messages = amqp.drain("work").await;
    assert_ids(&ids_of(messages.iter().map(|message| &message.data)), 1..=3);
    assert!(messages.iter().all(|message| message.routing_key.as_str() == "order.paid"));
}
