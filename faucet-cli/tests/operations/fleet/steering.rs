//! `faucet status`, `tap`, `pause` and `resume`.

use faucet_testkit::{assert_ids, eventually, http_get, ids_of, metric, rows};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Fleet, hang_up, step};

#[tokio::test]
async fn a_paused_pipeline_lets_go_of_its_queue_and_stays_paused_through_a_reload() {
    let fleet = Fleet::new().await;
    let mut relay = fleet.relay("orders", json!([])).await;
    fleet.write("orders", &relay);
    fleet.amqp.publish("orders", rows(1..=2000)).await;
    let mut run = fleet.start(&["pipelines"]).await;
    fleet.until("orders", "state", "running").await;
    assert_eq!(fleet.command(&["pause", "orders"]).await.stdout, "orders is paused\n");
    let delivered = fleet.status("orders").await["delivered"].as_u64().unwrap();
    fleet.amqp.publish("orders", rows(2001..=2100)).await;

    relay["limits"] = json!({"max_record_bytes": 1000});
    fleet.write("orders", &relay);
    hang_up(&mut run, "0 added, 1 changed").await;
    fleet.until("orders", "state", "paused").await;
    assert_eq!(fleet.amqp.consumers("orders").await, 0);
    assert_eq!(fleet.amqp.depth("orders").await as u64, 2100 - delivered);
    assert_eq!(http_get(fleet.port, "/readyz").await.unwrap().0, 200);
    assert_eq!(
        metric(fleet.port, "faucet_pipeline_state", &[("state", "paused")]).await,
        Some(1.0)
    );

    assert_eq!(fleet.command(&["resume", "orders"]).await.stdout, "orders is running\n");
    fleet.until("orders", "delivered", 2100).await;
    let status = fleet.command(&["status"]).await.stdout;
    let words = Vec::from_iter(status.lines().nth(1).unwrap().split_whitespace());
    assert_eq!([words[0], words[1], words[4], words[5]], ["orders", "running", "2,100", "2,100"]);
    fleet.faucet.exec(&["pause", "other"]).await.assert_exit(1, "there is no pipeline \"other\"");
    run.terminate().await.assert_success();
    assert_ids(&fleet.amqp.drain_ids("orders.out").await, 1..=2100);
}

#[tokio::test]
async fn a_single_pipeline_that_keeps_no_position_is_paused_without_repeating_a_row() {
    let fleet = Fleet::new().await;
    let source = json!({"type": "generate", "config": {"rate": 200}});
    fleet.write("rows", &json!({"pipeline": {"source": source, "sink": {"type": "stdout"}}}));
    let mut run = fleet.start(&["pipelines/rows.yaml", "--output=json"]).await;
    run.until("it has begun", async || fleet.status("rows").await["read"].as_u64() > Some(0)).await;
    fleet.command(&["pause", "rows"]).await;
    // Its rate falls to 0 only after seconds in which nothing passed.
    let is_still = async || {
        let trend = fleet.status("rows").await["trend"].clone();
        trend.as_array().unwrap().last().is_some_and(|rate| *rate == 0.0)
    };
    run.until("it stands still", is_still).await;
    let before = run.stdout().lines().count() as u64;
    fleet.command(&["resume", "rows"]).await;
    let goes_on = async || fleet.status("rows").await["delivered"].as_u64() > Some(before);
    run.until("it goes on", goes_on).await;
    // As ever with one file, SIGHUP stops it.
    run.signal(Signal::SIGHUP);
    let finished = run.wait().await;
    let delivered = finished.assert_success().summary()["delivered"].as_u64().unwrap();
    assert_ids(&ids_of(finished.stdout.lines()), 1..=delivered);
}

#[tokio::test]
async fn a_tap_shows_the_records_at_its_node_and_by_default_after_the_last_step() {
    let fleet = Fleet::new().await;
    let steps = json!([
        step("set", json!({"values": {"seen": true}})),
        step("drop", json!({"fields": ["text"]})),
    ]);
    fleet.write("orders", &fleet.relay("orders", steps).await);
    let run = fleet.start(&["pipelines"]).await;
    fleet.until("orders", "state", "running").await;
    let body = |id| format!(r#"{{"id":{id},"text":"row {id}"}}"#);
    let cases: [(&[&str], String); 5] = [
        (&[], r#"{"id":1,"seen":true}"#.to_owned()),
        (&["--at=source"], body(1)),
        (&["--at=transforms[0]"], r#"{"id":1,"text":"row 1","seen":true}"#.to_owned()),
        (&["--at=drop", "--where=.id == 300"], r#"{"id":300,"seen":true}"#.to_owned()),
        (&["--at=source", "--where=$meta.routing_key == \"orders\" and .id > 6"], body(7)),
    ];
    let mut taps = Vec::new();
    for (flags, _) in &cases {
        taps.push(fleet.faucet.spawn(&[&["tap", "orders", "--limit=1"], *flags].concat()));
    }
    taps.push(fleet.faucet.spawn(&["tap", "orders", "--meta"]));
    for tap in &mut taps {
        tap.until_logged("tapping orders").await;
    }
    fleet.amqp.publish("orders", rows(1..=3000)).await;
    fleet.until("orders", "delivered", 3000).await;
    let endless = taps.pop().unwrap();
    for (tap, (flags, expected)) in taps.into_iter().zip(cases) {
        assert_eq!(tap.wait().await.assert_success().stdout.trim(), expected, "{flags:?}");
    }
    eventually("it has printed some", async || !endless.stdout().is_empty()).await;
    let sample = endless.terminate().await.assert_success().stdout.clone();
    let first: Value = serde_json::from_str(sample.lines().next().unwrap()).unwrap();
    assert_eq!([&first["node"], &first["meta"]["routing_key"]], ["sink", "orders"]);
    assert!(sample.lines().count() < 3000);

    let tap = async |flag| fleet.faucet.exec(&["tap", "orders", flag]).await;
    tap("--at=nowhere")
        .await
        .assert_exit(2, "the nodes are source (rabbitmq), transforms[0] (set)");
    tap("--where=.id ==").await.assert_exit(2, "where:");
    run.terminate().await.assert_success();
    assert_ids(&fleet.amqp.drain_ids("orders.out").await, 1..=3000);
}

#[tokio::test]
async fn a_pause_does_not_make_dedupe_forget_its_keys() {
    let fleet = Fleet::new().await;
    let dedupe = step("dedupe", json!({"key": "id"}));
    fleet.write("orders", &fleet.relay("orders", json!([dedupe])).await);
    fleet.amqp.publish("orders", rows(1..=10)).await;
    let mut run = fleet.start(&["pipelines"]).await;
    run.until_logged("forgets them at each reload or restart").await;
    fleet.until("orders", "delivered", 10).await;
    fleet.command(&["pause", "orders"]).await;
    fleet.command(&["resume", "orders"]).await;
    fleet.amqp.publish("orders", rows(1..=20)).await;
    fleet.until("orders", "read", 30).await;
    run.terminate().await.assert_success();
    assert_ids(&fleet.amqp.drain_ids("orders.out").await, 1..=20);
}
