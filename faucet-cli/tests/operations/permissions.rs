//! Users without the `configure` permission, to whom RabbitMQ 4.2.6 refuses a passive declare.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Node, QueueKind, Vhost, assert_ids, ids_of, json_lines, rows};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::{assert_printed, broker, file, pipeline};

/// Makes a passive declare an active one, which any broker refuses to such a user in the same words.
/// The queue `dead` is spared, as 4.2.7 spares what the user has any permission for.
fn activate(method: &mut Vec<u8>) {
    let [0, class @ (40 | 50), 0, 10, _, _, length, ..] = method[..] else { return };
    let mut flags = 7 + usize::from(length);
    if &method[7..flags] == b"dead" {
        return;
    }
    if class == 40 {
        method.splice(flags..=flags + usize::from(method[flags]), *b"\x06direct");
        flags += 7;
    }
    method[flags] &= !1;
}

async fn relay(client: TcpStream, port: u16) -> std::io::Result<()> {
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_broker, mut to_broker) =
        TcpStream::connect(("127.0.0.1", port)).await?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_broker, &mut to_client).await });
    to_broker.write_u64(from_client.read_u64().await?).await?;
    loop {
        let mut head = [0; 3];
        from_client.read_exact(&mut head).await?;
        let mut rest = vec![0; from_client.read_u32().await? as usize + 1];
        from_client.read_exact(&mut rest).await?;
        if head[0] == 1 {
            activate(&mut rest);
        }
        to_broker
            .write_all(&[&head[..], &(rest.len() as u32 - 1).to_be_bytes(), &rest].concat())
            .await?;
    }
}

/// The URL of a user with these patterns for writing and reading, on a broker that acts as 4.2.6.
async fn restricted(vhost: &Vhost, write: &str, read: &str) -> String {
    let (node, user) = (Node::shared().await, format!("restricted-{}", vhost.name));
    node.add_user(&user, "secret").await;
    node.set_permissions(&user, &vhost.name, ["^$", write, read]).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, port) = (listener.local_addr().unwrap(), vhost.ports.amqp);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, port));
        }
    });
    format!("amqp://{user}:secret@{address}/{}", vhost.name)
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
