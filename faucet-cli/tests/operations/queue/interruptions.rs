//! A kill, a Ctrl-C or a cut in the middle of a command loses nothing.

use std::collections::BTreeSet;

use faucet_testkit::{Direction, Node, Proxy, QueueKind, assert_ids, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{KINDS, Rig, TENANT_A, assert_first_arrivals, is_a, order, size};

fn distinct(ids: impl IntoIterator<Item = u64>) -> Vec<u64> {
    BTreeSet::from_iter(ids).into_iter().collect()
}

async fn until_released(rig: &Rig, proxy: &Proxy) {
    eventually("the broker has noticed", async || proxy.open_connections() == 0).await;
    // It waits for the lock, and gives back what it takes.
    rig.run("search", &["--limit", "1"]).await.assert_success();
}

#[tokio::test]
async fn kills_and_cuts_in_any_command_lose_nothing() {
    let commands: [(&str, &[&str]); 4] = [
        ("search", &[]),
        ("copy", &["--to-file", "copy.jsonl"]),
        ("move", &["--to", "out", "--where", TENANT_A]),
        ("delete", &["--save-to", "saved.jsonl", "--where", ".id % 3 == 1"]),
    ];
    for kind in KINDS {
        let (rig, count) = (Rig::fragile(kind).await, size(1500, 200_000));
        rig.fill(count).await;
        let proxy = Proxy::start(rig.vhost.ports.amqp).await;
        let url = rig.vhost.url_at("amqp", proxy.port);
        for (command, more) in commands {
            let more = [more, &["--url", &url]].concat();
            let before = proxy.bytes(Direction::ToClient);
            // The delay keeps it from ending first.
            proxy.delay(std::time::Duration::from_millis(3));
            let mut run = rig.start(command, &more);
            run.until("it is under way", async || proxy.bytes(Direction::ToClient) > before + 8000)
                .await;
            assert_eq!(run.kill().await.code, None, "{command}");
            until_released(&rig, &proxy).await;

            let mut run = rig.start(command, &more);
            let before = proxy.bytes(Direction::ToClient);
            run.until("it is under way", async || proxy.bytes(Direction::ToClient) > before + 8000)
                .await;
            proxy.cut();
            run.wait().await.assert_exit(1, "lost the connection");
            until_released(&rig, &proxy).await;
        }
        assert!(!rig.faucet.path("copy.jsonl").exists(), "a part of a backup has its name");
        for (command, more) in &commands[2..] {
            rig.run(command, more).await.assert_success();
        }
        assert_ids(&distinct(rig.amqp.drain_ids("out").await), (1..=count).filter(is_a));
        assert_ids(&distinct(rig.amqp.drain_ids("in").await), (2..=count).step_by(3));
        rig.run("restore", &["--from-file", "saved.jsonl"]).await.assert_success();
        assert_ids(&distinct(rig.amqp.drain_ids("in").await), (1..=count).step_by(3));
    }
}

#[tokio::test]
async fn ctrl_c_repeats_nothing_and_keeps_the_order() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        rig.fill(1500).await;
        let mut run = rig.start("move", &["--to", "out", "--where", TENANT_A, "--rate", "20"]);
        run.until("one is moved", async || rig.amqp.depth("out").await > 0).await;
        run.signal(Signal::SIGINT);
        run.wait().await.assert_exit(0, "move: stopped after");
        let moved = rig.amqp.drain_ids("out").await;
        assert_ids(&moved, (1..=1500).filter(is_a).take(moved.len()));

        let mut run = rig.start("copy", &["--to-file", "copy.jsonl", "--rate", "20"]);
        run.until("it has begun", async || rig.faucet.path(".").read_dir().unwrap().count() > 0)
            .await;
        run.signal(Signal::SIGINT);
        run.wait().await.assert_exit(1, "copy.jsonl was not written");
        assert!(!rig.faucet.path("copy.jsonl").exists());
        assert_ids(&rig.amqp.drain_ids("in").await, (1..=1500).filter(|id| !moved.contains(id)));
    }
}

#[tokio::test]
async fn kills_while_the_destination_is_full_use_up_no_deliveries() {
    let rig = Rig::fragile(QueueKind::Quorum).await;
    rig.fill(100).await;
    let full = json!({"x-max-length": 1, "x-overflow": "reject-publish"});
    rig.amqp.declare_queue_with("full", QueueKind::Classic, full).await;
    rig.amqp.publish("full", [order(0)]).await;
    let proxy = Proxy::start(rig.vhost.ports.amqp).await;
    let url = rig.vhost.url_at("amqp", proxy.port);
    for _ in 0..4 {
        let before = proxy.bytes(Direction::ToServer);
        let mut run = rig.start("move", &["--to", "full", "--to-url", &url]);
        run.until("it is refused again", async || proxy.bytes(Direction::ToServer) > before + 3000)
            .await;
        run.kill().await;
    }
    rig.run("move", &["--to", "out"]).await.assert_success();
    assert_first_arrivals(&rig.amqp.drain_ids("out").await, 1..=100);
}

#[tokio::test]
async fn second_command_on_a_queue_is_refused() {
    let rig = Rig::fragile(QueueKind::Classic).await;
    rig.fill(1000).await;
    let mut first = rig.start("move", &["--to", "out", "--rate", "20"]);
    first.until("one is moved", async || rig.amqp.depth("out").await > 0).await;
    rig.run("search", &[]).await.assert_exit(1, "another faucet command is going through");
    first.terminate().await.assert_success();
    let all = [rig.amqp.drain_ids("out").await, rig.amqp.drain_ids("in").await].concat();
    assert_ids(&all, 1..=1000);
}

#[tokio::test]
async fn cuts_push_nothing_out_of_a_full_quorum_queue() {
    for by_policy in [false, true] {
        let arguments = if by_policy { json!({}) } else { json!({"x-max-length": 600}) };
        let rig = Rig::new(QueueKind::Quorum, arguments).await;
        if by_policy {
            Node::shared()
                .await
                .set_queue_policy(&rig.vhost.name, "^in$", &json!({"max-length": 600}))
                .await;
        }
        rig.fill(600).await;
        let proxy = Proxy::start(rig.vhost.ports.amqp).await;
        let url = rig.vhost.url_at("amqp", proxy.port);
        // The later cuts come among the messages that the first gave back. At a third, faucet
        // guards against a low delivery limit, unless it knows that the queue is full.
        for bytes in [30_000, 5000, 3500].into_iter().take(if by_policy { 2 } else { 3 }) {
            proxy.cut_after(Direction::ToServer, bytes);
            rig.run("search", &["--url", &url]).await.assert_exit(1, "");
            eventually("the broker has noticed", async || proxy.open_connections() == 0).await;
        }
        assert_ids(&distinct(rig.amqp.drain_ids("in").await), 1..=600);
    }
}
