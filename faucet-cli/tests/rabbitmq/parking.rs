//! Nothing that faucet does, or fails to do, may use up a quorum queue's delivery limit.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{
    Node, Proxy, QueueKind, Running, assert_ids, assert_ids_at_least_once, eventually, free_port,
    http_get, ids_of, metric, rows,
};
use serde_json::{Value, json};

use crate::{Rig, file, first_arrivals, merged, pipeline, with_metrics};

const STAYS_UP: &str = "staying up until they can be";

/// The queue `in` holds the messages. Its limit comes from a policy, which matches `in.parked` too.
async fn limited_on(node: &Node, limit: u64, messages: u64) -> Rig {
    let rig = Rig::on(node.vhost().await, QueueKind::Quorum).await;
    node.set_queue_policy(&rig.vhost.name, "^in", &json!({"delivery-limit": limit})).await;
    rig.amqp.publish("in", rows(1..=messages)).await;
    rig
}

async fn limited(limit: u64, messages: u64) -> Rig {
    limited_on(Node::shared().await, limit, messages).await
}

fn full_disk() -> Value {
    merged(file("/dev/full"), json!({"config": {"format": "jsonl"}}))
}

impl Rig {
    /// A sink that takes `room` rows, and then no more.
    async fn full_queue(&self, room: u64) -> Value {
        let bounds = json!({"x-max-length": room, "x-overflow": "reject-publish"});
        self.amqp.declare_queue_with("full", QueueKind::Classic, bounds).await;
        self.rabbitmq(json!({"routing_key": "full"}))
    }

    /// The ids that a healthy run now gets.
    async fn recover(&self) -> Vec<u64> {
        let drain = self.draining(json!({"queue": "in", "mode": "static"}));
        self.faucet.run(drain).await.assert_success();
        assert_ids(&self.amqp.drain_ids("in").await, []);
        self.faucet.ids("out.jsonl")
    }

    /// Kills a run once its sink is stuck, and it has parked what was redelivered.
    async fn kill_when_stuck(&self, relay: &Value) {
        let deadline = json!({"resilience": {"retry": {"give_up_after_secs": 1.6}}});
        let port = free_port();
        let mut run = self.faucet.start(with_metrics(merged(relay.clone(), deadline), port));
        run.until_logged("no progress").await;
        if metric(port, "faucet_source_redelivered_total", &[]).await > Some(0.0) {
            let has_parked = async || run.stderr().contains("parked in queue");
            eventually("it has parked them", has_parked).await;
        }
        run.kill().await;
        eventually("its consumer is gone", async || self.amqp.consumers("in").await == 0).await;
    }
}

#[tokio::test]
async fn failing_runs_lose_nothing_and_keep_the_order() {
    for (limit, runs) in [(2, 8), (5, 12), (20, 30)] {
        let rig = limited(limit, 500).await;
        let failing = pipeline(rig.rabbitmq(json!({"queue": "in"})), full_disk());
        let mut said_so = false;
        for _ in 0..runs {
            let run = rig.faucet.run(&failing).await;
            said_so |=
                run.assert_exit(1, "/dev/full").stderr.contains("parked in queue \"in.parked\"");
        }
        assert!(said_so);
        assert_ids(&rig.recover().await, 1..=500);
        assert_ids(&rig.amqp.drain_ids("in.parked").await, []);
    }
}

async fn kill_over_a_full_queue(limit: u64, kills: u64, room: u64, messages: u64) {
    let rig = limited(limit, messages).await;
    let relay = pipeline(rig.rabbitmq(json!({"queue": "in"})), rig.full_queue(room).await);
    for _ in 0..kills {
        rig.kill_when_stuck(&relay).await;
    }
    let arrived = [rig.amqp.drain_ids("full").await, rig.recover().await].concat();
    assert_ids(&first_arrivals(&arrived), 1..=messages);
}

#[tokio::test]
async fn kills_over_a_full_queue_lose_nothing_at_a_limit_of_2() {
    kill_over_a_full_queue(2, 6, 500, 3000).await;
}

#[tokio::test]
async fn kills_over_a_full_queue_lose_nothing_at_a_limit_of_5() {
    kill_over_a_full_queue(5, 8, 3000, 20_000).await;
}

#[tokio::test]
async fn kills_over_a_full_queue_lose_nothing_at_a_limit_of_20() {
    kill_over_a_full_queue(20, 22, 0, 20).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cuts_over_a_full_queue_spend_one_delivery() {
    let (rig, port) = (limited(2, 20).await, free_port());
    let proxy = Proxy::start(rig.vhost.ports.amqp).await;
    let source = rig.rabbitmq(json!({"url": rig.vhost.url_at("amqp", proxy.port), "queue": "in"}));
    let mut run = rig.faucet.start(with_metrics(pipeline(source, rig.full_queue(0).await), port));
    let value = async |name| metric(port, name, &[("node", "source")]).await.unwrap_or(0.0);
    for cut in 0..23 {
        run.until("it holds rows, and is connected", async || {
            value("faucet_records_in_flight").await > 0.0
                && value("faucet_reconnects_total").await == f64::from(cut)
                && value("faucet_source_up").await == 1.0
        })
        .await;
        proxy.cut();
    }
    run.kill().await;
    assert_ids(&rig.recover().await, 1..=20);
}

/// Restarts the run each time that it exits, until it stays up instead.
async fn supervise(rig: &Rig, pipeline: &Value) -> Running {
    for _ in 0..3 {
        let mut run = rig.faucet.start(pipeline);
        eventually("it exits or stays up", async || {
            run.stderr().contains(STAYS_UP) || run.has_exited()
        })
        .await;
        if !run.has_exited() {
            return run;
        }
    }
    panic!("it went on exiting");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn alarm_keeps_a_failed_run_up_until_it_can_park_also_past_a_consumer_timeout() {
    let node = Node::start().await;
    node.set_consumer_timeout(8000).await;
    let (rig, port) = (limited_on(&node, 2, 100).await, free_port());
    let relay =
        pipeline(rig.rabbitmq(json!({"queue": "in"})), rig.rabbitmq(json!({"routing_key": "out"})));
    let relay = merged(relay, json!({"resilience": {"retry": {"give_up_after_secs": 1}}}));
    node.raise_memory_alarm().await;
    let mut run = supervise(&rig, &with_metrics(relay, port)).await;
    run.until_logged("the run has failed").await;
    run.until_logged("timed out").await;
    assert_eq!(http_get(port, "/readyz").await.unwrap().0, 503);
    assert_eq!(http_get(port, "/healthz").await.unwrap().0, 200);
    node.clear_memory_alarm().await;
    run.wait().await.assert_exit(1, "parked in queue \"in.parked\"");
    assert_ids(&first_arrivals(&rig.recover().await), 1..=100);
}

#[tokio::test]
async fn user_who_cannot_park_is_warned_and_a_failed_run_stays_up() {
    let (node, rig) = (Node::shared().await, limited(2, 25).await);
    let user = &rig.vhost.name;
    node.add_user(user, "password").await;
    let allow = async |patterns| node.set_permissions(user, user, patterns).await;
    let login = json!({"type": "plain", "config": {"username": user, "password": "password"}});
    let source = json!({"queue": "in", "auth": login});
    rig.faucet.write("pipeline.yaml", rig.draining(source.clone()).to_string());
    for (patterns, finding) in [
        ([".*", ".*", ".*"], "can be parked"),
        (["^$", ".*", ".*"], "cannot be parked: cannot declare queue \"in.parked\""),
        ([".*", "^$", ".*"], "cannot be parked: cannot publish to the default exchange"),
        (["^$", "^$", "^in$"], "cannot be parked: cannot read queue \"in.parked\""),
    ] {
        allow(patterns).await;
        let doctor = rig.faucet.exec(&["doctor"]).await;
        assert!(doctor.assert_success().stdout.contains(finding), "{}", doctor.stdout);
    }
    assert!(!node.ctl(&["list_queues", "-p", user, "name"]).await.contains("parked"));
    rig.faucet.exec(&["preview", "--requeue"]).await.assert_exit(1, "cannot be parked");

    let run = supervise(&rig, &pipeline(rig.rabbitmq(source.clone()), full_disk())).await;
    run.terminate().await.assert_exit(1, "they have spent another delivery");
    let healthy = rig.draining(merged(source, json!({"mode": "static"})));
    rig.faucet.run(healthy).await.assert_success();
    assert_ids(&rig.faucet.ids("out.jsonl"), 1..=25);
}

#[tokio::test]
async fn previews_show_the_same_messages_and_destroy_none() {
    for (limit, previews) in [(2, 6), (20, 22)] {
        let rig = limited(limit, 25).await;
        rig.faucet.write("pipeline.yaml", rig.draining(json!({"queue": "in"})).to_string());
        for _ in 0..previews {
            let preview = rig.faucet.exec(&["preview", "--requeue"]).await;
            assert_ids(&ids_of(preview.assert_success().stdout.lines()), 1..=10);
        }
        assert_ids(&rig.recover().await, 1..=25);
    }
}

#[tokio::test]
async fn parked_message_comes_back_with_its_route_properties_and_headers() {
    let rig = limited(2, 0).await;
    rig.amqp.declare_exchange("events", "fanout").await;
    rig.amqp.bind("in", "events", "").await;
    let properties = BasicProperties::default()
        .with_priority(7)
        .with_expiration("600000".into())
        .with_user_id("guest".into())
        .with_headers(table(&json!({"tenant": "acme"})));
    rig.amqp.publish_with("events", "order.paid", [(r#"{"id":1}"#, properties)]).await;
    for _ in 0..5 {
        rig.faucet
            .run(pipeline(rig.rabbitmq(json!({"queue": "in"})), full_disk()))
            .await
            .assert_exit(1, "");
    }
    eventually("it is parked", async || rig.amqp.depth("in.parked").await == 1).await;
    let source = json!({"queue": "in", "mode": "static", "include_metadata": true});
    rig.faucet.run(rig.draining(source)).await.assert_success();
    let [row] = &rig.faucet.json_lines("out.jsonl")[..] else { panic!("not one row") };
    let expected = json!({
        "queue": "in", "exchange": "events", "routing_key": "order.paid", "redelivered": true,
        "priority": 7, "expiration": "600000", "user_id": "guest",
        "headers": {"tenant": "acme", "x-delivery-count": 1},
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(&row[name], value, "{name}"));
}

#[tokio::test]
async fn message_parked_by_the_first_release_is_read_first() {
    let rig = limited(20, 0).await;
    rig.amqp.publish("in", rows([2])).await;
    rig.amqp.declare_queue("in.parked", QueueKind::Quorum).await;
    let label = json!({"queue": "in", "exchange": "", "routing_key": "out", "x-delivery-count": 9});
    let labelled =
        BasicProperties::default().with_headers(table(&json!({"x-faucet-parked": label})));
    rig.amqp.publish_with("", "in.parked", [(r#"{"id":1}"#, labelled)]).await;
    let sink = rig.rabbitmq(json!({"routing_key": "out"}));
    let relay = pipeline(rig.rabbitmq(json!({"queue": "in", "mode": "static"})), sink);
    rig.faucet.run(relay).await.assert_success();
    let relayed = rig.amqp.drain("out").await;
    assert_ids(&ids_of(relayed.iter().map(|message| &message.data)), 1..=2);
    assert_eq!(relayed[0].properties.headers(), &None);
}

#[tokio::test]
async fn replica_takes_what_another_parked_and_left() {
    let rig = limited(2, 5).await;
    let failing = pipeline(rig.rabbitmq(json!({"queue": "in"})), rig.full_queue(0).await);
    rig.kill_when_stuck(&failing).await;
    let mut stuck = rig.faucet.start(failing);
    stuck.until_logged("parked in queue").await;
    let mut healthy = rig.faucet.start(rig.draining(json!({"queue": "in"})));
    stuck.kill().await;
    healthy
        .until("all arrive", async || first_arrivals(&rig.faucet.ids("out.jsonl")).len() == 5)
        .await;
}

#[tokio::test]
async fn stated_limit_puts_parking_off() {
    let rig = limited(20, 5).await;
    let failing = pipeline(rig.rabbitmq(json!({"queue": "in", "delivery_limit": 20})), full_disk());
    let mut parked_in = Vec::new();
    for run in 1..=11 {
        let parked = rig.faucet.run(&failing).await.stderr.contains("parked");
        parked_in.extend(parked.then_some(run));
    }
    assert_eq!(parked_in, [11]);
    assert_ids(&rig.recover().await, 1..=5);
}

#[tokio::test]
async fn one_bad_message_is_kept_and_the_healthy_ones_before_it_are_delivered() {
    let rig = limited(2, 0).await;
    let body = |id| if id == 250 { json!({"id": id}) } else { json!({"id": id, "to": "out"}) };
    rig.amqp.publish("in", (1..=500).map(|id| body(id).to_string())).await;
    let sink = rig.rabbitmq(json!({"routing_key_field": "to"}));
    let relay = pipeline(rig.rabbitmq(json!({"queue": "in", "mode": "static"})), sink);
    for _ in 0..8 {
        rig.faucet.run(&relay).await.assert_exit(1, "stays at its source");
    }
    let (relayed, kept) = (rig.amqp.drain_ids("out").await, rig.recover().await);
    assert_ids(&relayed[..249], 1..250);
    assert_eq!(kept[0], 250);
    assert_ids(&crate::sorted([relayed, kept].concat()), 1..=500);
}

#[tokio::test]
async fn sink_that_cannot_open_spends_no_delivery() {
    let rig = limited(2, 1).await;
    let sink = rig.rabbitmq(json!({"exchange": "absent"}));
    rig.faucet
        .run(pipeline(rig.rabbitmq(json!({"queue": "in"})), sink))
        .await
        .assert_exit(1, "absent");
    assert!(!rig.amqp.take("in", 1).await[0].redelivered);
}

/// Each kill comes before most of a full window is written, and spends a delivery of all of it.
#[tokio::test]
async fn thirty_kills_do_not_wear_out_the_messages_at_the_back_of_the_window() {
    let rig = limited(5, 3000).await;
    let sink = rig.rabbitmq(json!({"routing_key": "out", "max_in_flight": 1}));
    let relay = pipeline(rig.rabbitmq(json!({"queue": "in"})), sink);
    for _ in 0..30 {
        let before = rig.amqp.depth("out").await;
        let mut run = rig.faucet.start(&relay);
        let moved = async || rig.amqp.depth("out").await > (before + 40).min(2999);
        run.until("a few are relayed", moved).await;
        run.kill().await;
        eventually("its consumer is gone", async || rig.amqp.consumers("in").await == 0).await;
    }
    let all = [rig.recover().await, rig.amqp.drain_ids("out").await].concat();
    assert_ids_at_least_once(&all, 1..=3000);
}
