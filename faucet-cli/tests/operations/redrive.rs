use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::options::BasicRejectOptions;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{
    Amqp, Faucet, Finished, QueueKind, Vhost, assert_ids, assert_ids_at_least_once, eventually,
    ids_of, rows,
};
use serde_json::{Value, json};

use crate::{broker, file, pipeline, rabbitmq, sorted};

async fn redrive(faucet: &Faucet, vhost: &Vhost, queue: &str, more: &[&str]) -> Finished {
    let command = ["redrive", "--url", &vhost.url(), "--queue", queue, "--output", "json"];
    faucet.exec(&[&command, more].concat()).await
}

/// Declares a queue whose dead messages go to `next`.
async fn mortal(amqp: &Amqp, name: &str, next: &str, mut arguments: Value) {
    arguments["x-dead-letter-exchange"] = "".into();
    arguments["x-dead-letter-routing-key"] = next.into();
    amqp.declare_queue_with(name, QueueKind::Classic, arguments).await;
}

async fn until_depth(amqp: &Amqp, queue: &str, depth: usize) {
    eventually("the messages are there", async || amqp.depth(queue).await == depth).await;
}

async fn reject(amqp: &Amqp, queue: &str, count: usize) {
    for _ in 0..count {
        until_ready(amqp, queue).await;
        let got = amqp.channel.basic_get(queue.into(), Default::default()).await.unwrap().unwrap();
        got.delivery.reject(BasicRejectOptions { requeue: false }).await.unwrap();
    }
}

async fn until_ready(amqp: &Amqp, queue: &str) {
    eventually("a message is there", async || amqp.depth(queue).await > 0).await;
}

/// Puts messages in `dead` as if each had died in the queue that `died_in` gives.
async fn bury(
    amqp: &Amqp,
    ids: impl IntoIterator<Item = u64>,
    died_in: impl Fn(u64) -> Option<&'static str>,
) {
    let message = |id| {
        let headers = died_in(id).map_or(json!({}), |queue| json!({"x-death": [{"queue": queue}]}));
        // A field must not be able to choose the queue.
        (
            json!({"id": id, "@routing_key": "a"}).to_string(),
            BasicProperties::default().with_headers(table(&headers)),
        )
    };
    amqp.publish_with("", "dead", ids.into_iter().map(message)).await;
}

#[tokio::test]
async fn message_goes_to_the_queue_that_it_last_died_in_with_its_bytes() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("dead", QueueKind::Quorum).await;
    mortal(&amqp, "a", "b", json!({})).await;
    mortal(&amqp, "b", "dead", json!({})).await;
    mortal(&amqp, "c", "dead", json!({})).await;
    let properties = BasicProperties::default().with_correlation_id("c".into());
    amqp.publish_with("", "a", [(b"\xff\0", properties)]).await;
    reject(&amqp, "a", 1).await;
    for (died_in, flags, next) in [("b", &[][..], "b"), ("b", &["--to", "c"], "c"), ("c", &[], "c")]
    {
        reject(&amqp, died_in, 1).await;
        until_depth(&amqp, "dead", 1).await;
        redrive(&faucet, &vhost, "dead", flags).await.assert_success();
        assert_eq!(amqp.depth(next).await, 1, "after a death in {died_in}");
    }
    let message = amqp.drain("c").await.remove(0);
    assert_eq!(
        (&message.data[..], message.properties.correlation_id()),
        (&b"\xff\0"[..], &Some("c".into()))
    );
}

#[tokio::test]
async fn order_holds_and_one_with_nowhere_to_go_stays() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue_with("dead", QueueKind::Quorum, json!({"x-delivery-limit": 1})).await;
    amqp.declare_queue("a", QueueKind::Quorum).await;
    amqp.declare_queue("b", QueueKind::Classic).await;
    let homes = [Some("a"), Some("b"), Some("gone"), None, Some("dead")];
    bury(&amqp, 0..2500, |id| homes[id as usize % 5]).await;
    until_depth(&amqp, "dead", 2500).await;
    for _ in 0..3 {
        let run = redrive(&faucet, &vhost, "dead", &[]).await;
        run.assert_exit(0, "1000 left in queue \"dead\": no x-death").assert_exit(0, "500 left");
        until_depth(&amqp, "dead", 1500).await;
    }
    assert_ids(&amqp.drain_ids("a").await, (0..2500).step_by(5));
    assert_ids(&amqp.drain_ids("b").await, (1..2500).step_by(5));
    amqp.declare_queue("gone", QueueKind::Classic).await;
    redrive(&faucet, &vhost, "dead", &[]).await.assert_success();
    assert_ids(&amqp.drain_ids("gone").await, (2..2500).step_by(5));
    assert_ids(&sorted(amqp.drain_ids("dead").await), (0..2500).filter(|id| id % 5 > 2));
}

#[tokio::test]
async fn message_that_stays_remembers_its_key() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("dead", QueueKind::Quorum).await;
    amqp.bind("dead", "amq.direct", "eu").await;
    let death = json!({"x-death": [{"queue": "a", "routing-keys": ["eu"]}]});
    let properties = BasicProperties::default().with_delivery_mode(2).with_headers(table(&death));
    amqp.publish_with("amq.direct", "eu", [("1", properties.clone()), ("2", properties.clone())])
        .await;
    for _ in 0..2 {
        redrive(&faucet, &vhost, "dead", &[]).await.assert_exit(0, "2 left");
    }
    let mut labelled = death;
    labelled["x-faucet-arrival"] = json!({"exchange": "amq.direct"});
    let stayed = amqp.take("dead", 1).await.remove(0);
    assert_eq!(stayed.routing_key.as_str(), "eu");
    assert_eq!(stayed.properties.headers(), &Some(table(&labelled)));

    amqp.declare_queue("a", QueueKind::Classic).await;
    redrive(&faucet, &vhost, "dead", &[]).await.assert_success();
    let message = amqp.take("a", 1).await.remove(0);
    assert_eq!((message.routing_key.as_str(), message.properties), ("eu", properties));
}

async fn message_that_dies_again_is_dead_lettered_as_before(kind: QueueKind) {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_exchange("dlx", "direct").await;
    amqp.declare_queue("dead", kind).await;
    amqp.declare_queue_with("a", kind, json!({"x-dead-letter-exchange": "dlx"})).await;
    for key in ["eu", "", "copy"] {
        amqp.bind("dead", "dlx", key).await;
    }
    // The last kind reaches the dead-letter queue by its CC alone.
    let kinds = [("eu", json!({})), ("", json!({})), ("us", json!({"CC": ["copy"]}))];
    for ((key, headers), first) in kinds.into_iter().zip([1, 6, 11]) {
        amqp.bind("a", "amq.direct", key).await;
        let properties = BasicProperties::default().with_headers(table(&headers));
        let message = |id: u64| (json!({"id": id}).to_string(), properties.clone());
        amqp.publish_with("amq.direct", key, (first..first + 5).map(message)).await;
    }
    reject(&amqp, "a", 15).await;
    until_depth(&amqp, "dead", 15).await;
    for _ in 0..2 {
        let run = redrive(&faucet, &vhost, "dead", &[]).await;
        assert_eq!(run.assert_success().summary()["delivered"], 15);
        assert!(!run.stderr.contains("had the key"), "{}", run.stderr);
        reject(&amqp, "a", 15).await;
        until_depth(&amqp, "dead", 15).await;
    }
    assert_ids(&sorted(amqp.drain_ids("dead").await), 1..=15);
}

#[tokio::test]
async fn classic_message_that_dies_again_is_dead_lettered_as_before() {
    message_that_dies_again_is_dead_lettered_as_before(QueueKind::Classic).await;
}

#[tokio::test]
async fn quorum_message_that_dies_again_is_dead_lettered_as_before() {
    message_that_dies_again_is_dead_lettered_as_before(QueueKind::Quorum).await;
}

#[tokio::test]
async fn key_that_names_another_queue_is_left_out_and_a_missing_queue_is_noticed() {
    let (vhost, amqp, faucet) = broker().await;
    for queue in ["dead", "a", "other"] {
        amqp.declare_queue(queue, QueueKind::Classic).await;
    }
    let message = |id: usize| {
        let death = json!({"queue": (["a", "gone"][id % 2]), "routing-keys": ["other", "eu"]});
        let headers = json!({"x-death": [death], "id": id});
        ("same", BasicProperties::default().with_headers(table(&headers)))
    };
    amqp.publish_with("", "dead", (0..40).map(message)).await;
    let run = redrive(&faucet, &vhost, "dead", &[]).await;
    run.assert_exit(0, "had the key \"other\"").assert_exit(0, "20 left");
    assert!(amqp.drain("other").await.is_empty());
    for (queue, first) in [("a", 0), ("dead", 1)] {
        let found = amqp.drain(queue).await;
        let found: Vec<_> = found.iter().map(|got| got.properties.headers().clone()).collect();
        let sent = (first..40).step_by(2).map(|id| message(id).1.headers().clone());
        assert_eq!(found, sent.collect::<Vec<_>>(), "in {queue}");
    }
}

#[tokio::test]
async fn it_ends_when_messages_die_again() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("dead", QueueKind::Classic).await;
    mortal(&amqp, "a", "dead", json!({"x-message-ttl": 0})).await;
    amqp.publish("a", rows(1..=2000)).await;
    until_depth(&amqp, "dead", 2000).await;
    assert_eq!(
        redrive(&faucet, &vhost, "dead", &[]).await.assert_success().summary()["delivered"],
        2000
    );
    until_depth(&amqp, "dead", 2000).await;
    assert_ids(&amqp.drain_ids("dead").await, 1..=2000);
}

#[tokio::test]
async fn limit_leaves_the_rest_untouched() {
    let (vhost, amqp, faucet) = broker().await;
    for queue in ["dead", "a"] {
        amqp.declare_queue(queue, QueueKind::Classic).await;
    }
    bury(&amqp, 1..=100, |_| Some("a")).await;
    redrive(&faucet, &vhost, "dead", &["--limit", "30"]).await.assert_success();
    assert_ids(&amqp.drain_ids("a").await, 1..=30);
    let rest = amqp.drain("dead").await;
    assert!(rest.iter().all(|message| !message.redelivered));
    assert_ids(&ids_of(rest.iter().map(|message| &message.data)), 31..=100);
}

#[tokio::test]
async fn killed_redrive_loses_nothing() {
    let (vhost, amqp, faucet) = broker().await;
    let faucet = faucet.env("AMQP_URL", vhost.url());
    for queue in ["dead", "a"] {
        amqp.declare_queue(queue, QueueKind::Classic).await;
    }
    bury(&amqp, 1..=5000, |_| Some("a")).await;
    let mut slow = faucet.spawn(&["redrive", "--queue", "dead", "--rate", "20"]);
    slow.until("one is back", async || amqp.depth("a").await > 0).await;
    assert_eq!(slow.kill().await.code, None);
    eventually("the broker has noticed", async || amqp.consumers("dead").await == 0).await;
    faucet.exec(&["redrive", "--queue", "dead"]).await.assert_success();
    assert_ids_at_least_once(&amqp.drain_ids("a").await, 1..=5000);
}

#[tokio::test]
async fn parked_message_comes_back_as_it_was() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("in", QueueKind::Quorum).await;
    let properties = BasicProperties::default()
        .with_delivery_mode(2)
        .with_expiration("600000".into())
        .with_headers(table(&json!({"tenant": 7})));
    amqp.publish_with("", "in", [("text", properties.clone())]).await;
    let mut failing = pipeline(
        rabbitmq(&vhost, json!({"queue": "in", "value_format": "json"})),
        file("out.jsonl"),
    );
    failing["resilience"] = json!({"poison": {"action": "fail"}});
    eventually("it is parked", async || faucet.run(&failing).await.stderr.contains("are parked"))
        .await;
    until_depth(&amqp, "in.parked", 1).await;

    redrive(&faucet, &vhost, "in.parked", &[]).await.assert_success();
    let message = amqp.take("in", 1).await.remove(0);
    assert_eq!((message.data, message.properties), (b"text".to_vec(), properties));
    assert!(amqp.drain("in.parked").await.is_empty());
}

#[tokio::test]
async fn mistakes_are_named_and_no_password_is_shown() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("dead", QueueKind::Classic).await;
    redrive(&faucet, &vhost, "absent", &[]).await.assert_exit(1, "queue \"absent\" does not exist");
    redrive(&faucet, &vhost, "dead", &["--to", "absent"])
        .await
        .assert_exit(1, "\"absent\" does not exist");
    redrive(&faucet, &vhost, "dead", &["--to", "dead"]).await.assert_exit(2, "--to");

    let wrong = vhost.url().replace(":guest@", ":hunter2@");
    let faucet = faucet.env("AMQP_URL", &wrong);
    let malformed = wrong.replace("hunter2", "hunter2/x");
    for (more, code) in [(&[][..], 1), (&["--help"], 0), (&["--url", &malformed], 2)] {
        let run = faucet.exec(&[&["redrive", "--queue", "dead"], more].concat()).await;
        assert_eq!(run.code, Some(code), "{}", run.stderr);
        assert!(!format!("{run:?}").contains("hunter2"), "{run:?}");
    }
}
