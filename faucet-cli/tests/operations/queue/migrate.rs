//! `queue migrate`, and all else that needs the management API or a broker to itself.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::options::QueueDeclareOptions;
use faucet_testkit::rabbitmq::{Options, table};
use faucet_testkit::{Amqp, Guide, Node, Proxy, QueueKind, Vhost, assert_ids, ids_of};
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::{Rig, assert_first_arrivals, assert_no_inlet, found_ids, object, order, size};

/// The old broker, which one test has at a time, and its management URL.
async fn old_broker() -> (MutexGuard<'static, Node>, String) {
    static NODE: OnceCell<Mutex<Node>> = OnceCell::const_new();
    let start = async || {
        Mutex::new(Node::start_with(Options::default().plugin("rabbitmq_management")).await)
    };
    let node = NODE.get_or_init(start).await.lock().await;
    let url = format!("http://127.0.0.1:{}", node.ports.management);
    (node, url)
}

async fn is_quorum(vhost: &Vhost, queue: &str) -> bool {
    let name = format!("rabbit_misc:r(<<\"{}\">>, queue, <<\"{queue}\">>)", vhost.name);
    let kind = format!("{{ok, Q}} = rabbit_amqqueue:lookup({name}), amqqueue:get_type(Q)");
    Node::shared().await.eval(&kind).await.contains("quorum")
}

async fn publish(amqp: &Amqp, exchange: &str, key: &str, ids: impl Iterator<Item = u64>) {
    amqp.publish_with(exchange, key, ids.map(|id| (order(id), BasicProperties::default()))).await;
}

#[tokio::test]
async fn queues_migrate_in_order_with_their_bindings_and_keys_also_after_a_kill() {
    let ((node, management), new) = (old_broker().await, Vhost::fresh().await);
    let rig = Rig::on(node.vhost().await, QueueKind::Classic, json!({})).await;
    let (old, count) = (&rig.amqp, size(6, 200));
    old.declare_exchange("front", "fanout").await;
    old.declare_exchange("events", "topic").await;
    let (options, arguments) = Default::default();
    old.channel
        .exchange_bind("events".into(), "front".into(), "".into(), options, arguments)
        .await
        .unwrap();
    // They fill most of the first page of the list, and are no part of the migration.
    for index in 0..97 {
        old.declare_queue(&format!("a{index}"), QueueKind::Classic).await;
    }
    let name = |index: u64| format!("q{:03}", index % count);
    for index in 0..count {
        let arguments = if index == 0 {
            json!({"x-max-priority": 5, "x-queue-mode": "lazy"})
        } else {
            json!({})
        };
        old.declare_queue_with(&name(index), QueueKind::Classic, arguments).await;
        // Its key is the name of the next queue, which must not get a copy.
        old.bind(&name(index), "events", &name(index + 1)).await;
        publish(old, "events", &name(index + 1), 1..=150).await;
    }
    let options = QueueDeclareOptions { durable: true, auto_delete: true, ..Default::default() };
    old.channel.queue_declare("q-temporary".into(), options, table(&json!({}))).await.unwrap();

    let proxy = Proxy::start(new.ports.amqp).await;
    let url = new.url_at("amqp", proxy.port);
    let migrate = [
        "queue",
        "migrate",
        "--queue",
        "q*",
        "--to-url",
        &url,
        "--management-url",
        &management,
        "--queue-type",
        "quorum",
    ];
    let dry = object(
        &rig.faucet.exec(&[&migrate[..], &["--dry-run", "--output", "json"]].concat()).await,
    );
    assert_eq!([&dry["delivered"], &dry["bindings"]], [count * 150, count + 1]);

    proxy.throttle(b"tenant", 200);
    let mut killed = rig.faucet.spawn(&migrate);
    killed.until("some are moved", async || old.depth(&name(0)).await < 100).await;
    assert_eq!(killed.kill().await.code, None);
    faucet_testkit::eventually("the broker has noticed", async || {
        old.consumers(&name(0)).await == 0
    })
    .await;
    let migrate = migrate.map(|word| if word == url { new.url() } else { word.to_owned() });
    let run = rig.faucet.exec(&migrate.each_ref().map(String::as_str)).await;
    run.assert_exit(0, "\"q000\": x-max-priority is left out, since quorum queues lack it");
    run.assert_exit(0, "x-queue-mode is left out")
        .assert_exit(0, "\"q-temporary\": skipped: it is auto-delete");

    let amqp = new.client().await;
    for index in 0..count {
        publish(&amqp, "front", &name(index + 1), 151..=151).await;
        let messages = amqp.drain(&name(index)).await;
        assert_first_arrivals(&ids_of(messages.iter().map(|message| &message.data)), 1..=151);
        assert!(messages.iter().all(|message| message.routing_key.as_str() == name(index + 1)));
        assert!(is_quorum(&new, &name(index)).await && old.drain(&name(index)).await.is_empty());
    }
    assert_no_inlet(&new).await;
}

#[tokio::test]
async fn queue_that_cannot_be_made_keeps_its_messages_and_the_others_go() {
    let ((node, management), new) = (old_broker().await, Vhost::fresh().await);
    let (rig, amqp) =
        (Rig::on(node.vhost().await, QueueKind::Classic, json!({})).await, new.client().await);
    rig.fill(5).await;
    rig.amqp.publish("out", (1..=5).map(order)).await;
    amqp.declare_queue("in", QueueKind::Classic).await;
    node.set_queue_policy(&rig.vhost.name, "^out$", &json!({"max-length": 9})).await;
    let migrate = async |url: &str, management: &str| {
        let rest = ["--to-url", url, "--management-url", management, "--queue-type", "quorum"];
        rig.faucet.exec(&[&["queue", "migrate", "--queue", "*"], &rest[..]].concat()).await
    };
    migrate(&rig.vhost.url(), &management).await.assert_exit(2, "name another broker or vhost");
    let refused = migrate(&new.url(), &management.replace("//", "//guest:hunter2@")).await;
    assert!(!refused.assert_exit(1, "check the login").stderr.contains("hunter2"));
    migrate(&new.url(), &management)
        .await
        .assert_exit(
            1,
            "\"in\": not moved: the new broker refuses it: inequivalent arg 'x-queue-type'",
        )
        .assert_exit(1, "\"out\": the policy \"testkit\" is not copied");
    assert_ids(&rig.amqp.drain_ids("in").await, 1..=5);
    assert_ids(&amqp.drain_ids("out").await, 1..=5);
}

#[tokio::test]
async fn look_is_refused_under_a_policy_s_ttl_and_under_an_alarm() {
    let (node, management) = old_broker().await;
    let rig = Rig::on(node.vhost().await, QueueKind::Quorum, json!({"x-delivery-limit": 0})).await;
    rig.fill(10).await;
    node.set_queue_policy(&rig.vhost.name, "^in$", &json!({"message-ttl": 600_000})).await;
    rig.run("search", &["--management-url", &management])
        .await
        .assert_exit(1, "would restart their TTL");
    node.raise_memory_alarm().await;
    let blocked = rig.run("search", &[]).await;
    node.clear_memory_alarm().await;
    blocked.assert_exit(1, "clear its alarm first");
    assert_ids(&found_ids(&rig.run("search", &[]).await), 1..=10);
}

#[tokio::test]
async fn guide_to_quorum_queues_works() {
    let ((node, management), new) = (old_broker().await, Vhost::fresh().await);
    let rig = Rig::on(node.vhost().await, QueueKind::Classic, json!({})).await;
    rig.amqp.declare_exchange("shop", "topic").await;
    for (queue, arguments) in
        [("orders.eu", json!({"x-max-priority": 5})), ("orders.us", json!({}))]
    {
        rig.amqp.declare_queue_with(queue, QueueKind::Classic, arguments).await;
        rig.amqp.bind(queue, "shop", queue).await;
        publish(&rig.amqp, "shop", queue, 1..=60).await;
    }
    let (old_url, new_url, amqp) = (rig.vhost.url(), new.url(), new.client().await);
    let addresses = [
        ("amqp://ops:secret@old.internal/shop", &*old_url),
        ("http://old.internal:15672", &management),
        ("amqp://ops:secret@new.internal/shop", &new_url),
    ];
    let mut guide = Guide::open("migrate-to-quorum-queues", &rig.faucet, &addresses);
    guide.run("--dry-run").await;
    guide.run("--limit 0").await;
    let mut following = guide.start("--follow");
    following.until("the backlog is moved", async || amqp.depth("orders.eu").await == 60).await;
    publish(&rig.amqp, "shop", "orders.eu", 61..=70).await;
    let is_done =
        async || amqp.depth("orders.eu").await == 70 && amqp.depth("orders.us").await == 60;
    following.until("new messages follow", is_done).await;
    following.terminate().await.assert_exit(0, "130 messages moved");
    guide.run("migrate").await;
    assert!(is_quorum(&new, "orders.eu").await);
    assert_ids(&amqp.drain_ids("orders.eu").await, 1..=70);
}

#[tokio::test]
async fn messages_with_a_ttl_stay_until_their_dead_letters_have_a_queue() {
    let ((node, management), new) = (old_broker().await, Vhost::fresh().await);
    let rig = Rig::on(node.vhost().await, QueueKind::Classic, json!({})).await;
    let (old, amqp) = (&rig.amqp, new.client().await);
    old.declare_exchange("dlx", "fanout").await;
    old.bind("out", "dlx", "").await;
    let mut arguments = json!({"x-dead-letter-exchange": "dlx"});
    old.declare_queue_with("q.work", QueueKind::Classic, arguments.clone()).await;
    arguments["x-message-ttl"] = 600_000.into();
    old.declare_queue_with("q.wait", QueueKind::Classic, arguments).await;
    for queue in ["q.work", "q.wait"] {
        old.publish(queue, (1..=5).map(order)).await;
    }
    let migrate = async |glob| {
        let rest = ["--to-url", &new.url(), "--management-url", &management];
        rig.faucet.exec(&[&["queue", "migrate", "--queue", glob], &rest[..]].concat()).await
    };
    let remark = "the new broker would drop its dead letters, since it lacks queue \"out\"";
    let first = migrate("q.*").await;
    first.assert_exit(1, &format!("\"q.wait\": not moved: {remark}"));
    first.assert_exit(1, &format!("\"q.work\": {remark}"));
    assert_ids(&amqp.drain_ids("q.work").await, 1..=5);
    assert_eq!(old.depth("q.wait").await, 5);

    migrate("out").await.assert_success();
    assert!(!migrate("q.*").await.assert_success().stderr.contains("dead letters"));
    assert_ids(&amqp.drain_ids("q.wait").await, 1..=5);
}
