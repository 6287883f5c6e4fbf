//! Pipelines share a process, and nothing else.

use std::fs;
use std::time::Duration;

use faucet_testkit::{
    Node, QueueKind, Running, assert_ids, assert_ids_at_least_once, eventually, http_get,
    json_lines, rows,
};
use serde_json::{Value, json};

use super::{Fleet, hang_up, step};
use crate::{file, rabbitmq};

#[tokio::test]
async fn a_hundred_idle_pipelines_fit_in_150_mib() {
    let fleet = Fleet::new().await;
    let relay = fleet.relay("idle", json!([step("set", json!({"values": {"seen": true}}))])).await;
    (0..100).for_each(|index| fleet.write(&format!("idle-{index}"), &relay));
    let mut run = fleet.start(&["pipelines"]).await;
    let is_ready = async || {
        let all = fleet.get("/pipelines").await;
        all.as_array().unwrap().iter().filter(|own| own["state"] == "running").count() == 100
    };
    run.until("all are running", is_ready).await;
    assert_eq!(http_get(fleet.port, "/readyz").await.unwrap().0, 200);
    assert_eq!(fleet.amqp.consumers("idle").await, 100);
    // The rest is the program's own code, of which a debug build has several times as much.
    let status = fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kibibytes: u64 = line.trim().trim_end_matches(" kB").parse().unwrap();
    println!("{kibibytes} KiB");
    assert!(kibibytes < 130 << 10, "{kibibytes} KiB");
    run.terminate().await.assert_success();
}

#[tokio::test]
async fn failing_stuck_and_slow_pipelines_hold_up_no_other_and_stay_within_the_memory_limit() {
    const LIMIT: u64 = 8 << 20;
    let fleet = Fleet::new().await;
    let bounds = json!({"x-max-length": 0, "x-overflow": "reject-publish"});
    fleet.amqp.declare_queue_with("full", QueueKind::Classic, bounds).await;
    let wide = (1..=2000).map(|id| json!({"id": id, "text": "x".repeat(8000)}));
    fleet.faucet.write("wide.jsonl", json_lines(wide));
    let sink = rabbitmq(&fleet.vhost, json!({"routing_key": "full"}));
    for name in ["stuck-1", "stuck-2", "stuck-3"] {
        fleet.write(name, &json!({"pipeline": {"source": file("wide.jsonl"), "sink": sink}}));
    }
    let slow = step("jq", json!({"program": ".sum = ([range(20000)] | add)"}));
    fleet.write("slow", &fleet.relay("slow", json!([slow])).await);
    fleet.amqp.publish("slow", rows(1..=5000)).await;
    let mut failing = fleet.relay("failing", json!([])).await;
    failing["pipeline"]["sink"]["config"]["exchange"] = "absent".into();
    fleet.write("failing", &failing);
    let stamp = step("set", json!({"values": {"seen": true}}));
    fleet.write("healthy", &fleet.relay("healthy", json!([stamp])).await);

    let run = fleet.start(&["pipelines", &format!("--max-buffered-bytes={LIMIT}")]).await;
    let buffered = async || fleet.get("").await["buffered_bytes"].as_u64().unwrap();
    eventually("the stuck ones have filled their part", async || buffered().await > LIMIT / 3)
        .await;
    fleet.until("failing", "state", "failed").await;
    fleet.amqp.publish("healthy", rows(1..=3000)).await;
    eventually("the healthy one is through", async || {
        assert!(buffered().await <= LIMIT);
        fleet.status("healthy").await["delivered"] == 3000
    })
    .await;
    assert_ids(&fleet.amqp.drain_ids("healthy.out").await, 1..=3000);
    assert!(fleet.status("slow").await["delivered"].as_u64() < Some(5000));
    assert_eq!(fleet.status("stuck-1").await["delivered"], 0);
    assert_eq!(http_get(fleet.port, "/readyz").await.unwrap().0, 503);

    fleet.amqp.declare_exchange("absent", "fanout").await;
    fleet.until("failing", "state", "running").await;
    let mended = fleet.status("failing").await;
    assert!(
        mended["restarts"].as_u64() > Some(0)
            && mended["last_error"].to_string().contains("absent")
    );
    run.kill().await;
}

/// Fills the queue `in`, which drops a message after its third delivery.
async fn limited() -> Fleet {
    let fleet = Fleet::new().await;
    fleet.amqp.declare_queue("in", QueueKind::Quorum).await;
    let limit = json!({"delivery-limit": 2});
    Node::shared().await.set_queue_policy(&fleet.vhost.name, "^in", &limit).await;
    fleet.amqp.publish("in", rows(1..=50)).await;
    fleet
}

fn draining(url: &str, path: &str) -> Value {
    let source = step("rabbitmq", json!({"url": url, "queue": "in"}));
    let sink = step("file", json!({"path": path, "format": "jsonl", "if_exists": "append"}));
    json!({"pipeline": {"source": source, "sink": sink}, "resilience": {"retry": {"backoff": "fixed"}}})
}

async fn assert_all_arrive(fleet: &Fleet, mut run: Running) {
    run.until("all are written", async || fleet.faucet.ids("out.jsonl").len() >= 50).await;
    run.terminate().await.assert_success();
    assert_ids_at_least_once(&fleet.faucet.ids("out.jsonl"), 1..=50);
}

#[tokio::test]
async fn a_restart_loop_uses_up_no_delivery() {
    let fleet = limited().await;
    fleet.write("drain", &draining(&fleet.vhost.url(), "/dev/full"));
    let mut run = fleet.start(&["pipelines"]).await;
    let has_looped = async || fleet.status("drain").await["restarts"].as_u64() >= Some(4);
    run.until("it has failed more often than the limit allows", has_looped).await;

    fleet.write("drain", &draining(&fleet.vhost.url(), "out.jsonl"));
    hang_up(&mut run, "0 added, 1 changed").await;
    assert_all_arrive(&fleet, run).await;
}

#[tokio::test]
async fn a_reload_waits_for_a_failed_run_that_cannot_park_its_messages() {
    let (fleet, node) = (limited().await, Node::shared().await);
    node.add_user("unparking", "guest").await;
    node.set_permissions("unparking", &fleet.vhost.name, ["^in$", "^$", "^in"]).await;
    let url = fleet.vhost.url().replacen("guest", "unparking", 1);
    fleet.write("drain", &draining(&url, "/dev/full"));
    let mut run = fleet.start(&["pipelines"]).await;
    run.until_logged("staying up until they can be").await;

    fleet.write("drain", &draining(&url, "out.jsonl"));
    hang_up(&mut run, "0 added, 1 changed").await;
    // A run that was let go would end within this time, and the next would write them all.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(fleet.status("drain").await["state"], "failed");
    assert_ids(&fleet.faucet.ids("out.jsonl"), []);
    node.allow_all("unparking", &fleet.vhost.name).await;
    assert_all_arrive(&fleet, run).await;
}

#[tokio::test]
async fn connections_and_log_lines_name_their_pipeline() {
    let fleet = Fleet::new().await;
    let cast = step("cast", json!({"fields": {"text": "int"}}));
    let mut relay = fleet.relay("named", json!([cast])).await;
    relay["pipeline"]["dlq"] = json!({"sink": file("dead.jsonl")});
    fleet.write("named", &relay);
    fleet.amqp.publish("named", rows([1])).await;
    let mut run = fleet.start(&["pipelines", "--log-format=json"]).await;
    run.until_logged("sent to the DLQ").await;
    let log = run.stderr();
    let line = log.lines().find(|line| line.contains("sent to the DLQ")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(line).unwrap()["pipeline"], "named");
    let node = Node::shared().await;
    let is_named = async || {
        ["source", "sink"].iter().all(|own| node.log().contains(&format!("faucet named {own}")))
    };
    eventually("the broker has logged their names", is_named).await;
    run.terminate().await.assert_success();
}

#[tokio::test]
async fn a_restart_does_not_take_more_than_max_messages() {
    let fleet = Fleet::new().await;
    let strict = step("jq", json!({"program": "if .id == 5 then error(\"bad\") else . end"}));
    let mut relay = fleet.relay("some", json!([strict])).await;
    relay["pipeline"]["source"]["config"]["max_messages"] = 5.into();
    fleet.write("some", &relay);
    fleet.amqp.publish("some", rows(1..=10)).await;
    fleet.faucet.exec(&["run", "pipelines"]).await.assert_exit(1, "more than max_messages");
    assert_ids(&fleet.amqp.drain_ids("some.out").await, 1..=4);
}
