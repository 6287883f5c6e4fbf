//! `queue inspect`, and the guide that starts with it.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::options::BasicRejectOptions;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Guide, QueueKind, assert_ids};
use serde_json::{Value, json};

use super::{KINDS, Rig, object};
use crate::{assert_printed, copying, letters};

/// Fills `dead` with 6 rejected orders, 3 expired emails and 2 invoices that were pushed out.
async fn bury(rig: &Rig, kind: QueueKind, dead: &str) {
    let amqp = &rig.amqp;
    amqp.declare_queue(dead, kind).await;
    amqp.declare_exchange("dlx", "fanout").await;
    amqp.bind(dead, "dlx", "").await;
    let json = BasicProperties::default().with_content_type("application/json".into());
    let order = |id: u64| {
        let (tenant, currency) = if id <= 4 { ("acme", "euro") } else { ("test", "EUR") };
        (json!({"id": id, "tenant": tenant, "currency": currency}).to_string(), json.clone())
    };
    amqp.declare_queue_with("orders", QueueKind::Classic, json!({"x-dead-letter-exchange": "dlx"}))
        .await;
    amqp.publish_with("", "orders", (1..=6).map(order)).await;
    for _ in 0..6 {
        let got =
            amqp.channel.basic_get("orders".into(), Default::default()).await.unwrap().unwrap();
        got.delivery.reject(BasicRejectOptions { requeue: false }).await.unwrap();
    }
    rig.until_depth(dead, 6).await;
    for (queue, limit, ids) in
        [("emails", "x-message-ttl", 7..=9), ("invoices", "x-max-length", 10..=11)]
    {
        amqp.declare_queue_with(
            queue,
            QueueKind::Classic,
            json!({"x-dead-letter-exchange": "dlx", limit: 0}),
        )
        .await;
        let message = |id| (json!({"id": id, "tenant": "globex"}).to_string(), json.clone());
        amqp.publish_with("", queue, ids.clone().map(message)).await;
        rig.until_depth(dead, *ids.end()).await;
    }
}

fn origins(inspection: &Value) -> Vec<Value> {
    let origins = inspection["origins"].as_array().unwrap();
    origins.iter().map(|own| json!([own["queue"], own["reason"], own["count"]])).collect()
}

#[tokio::test]
async fn dead_letters_of_three_queues_fit_one_screen() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        bury(&rig, kind, "dead").await;
        let inspect = ["queue", "inspect", "--queue", "dead", "--by", ".tenant"];
        let screen = rig.faucet.exec(&inspect).await;
        let rows =
            ["6  orders    rejected  20", "3  emails    expired   20", "2  invoices  maxlen    20"];
        assert_printed(screen.assert_success(), &rows);
        assert_printed(
            &screen,
            &["orders 6, emails 3, invoices 2", "application/json 11", " s ago", "5  globex"],
        );
        assert!(
            screen.stdout.lines().count() <= 24
                && screen.stdout.lines().all(|line| line.len() <= 80)
        );

        let all = object(&rig.faucet.exec(&[&inspect[..], &["--json"]].concat()).await);
        let expected = [
            json!(["orders", "rejected", 6]),
            json!(["emails", "expired", 3]),
            json!(["invoices", "maxlen", 2]),
        ];
        assert_eq!((origins(&all), &all["messages"]), (expected.to_vec(), &json!(11)));
        assert_eq!(all["oldest"], all["origins"][0]["oldest"]);
        assert_ids(&rig.amqp.drain_ids("dead").await, 1..=11);
    }
}

#[tokio::test]
async fn error_headers_of_frameworks_are_read() {
    let rig = Rig::fragile(QueueKind::Classic).await;
    let headers = [
        json!({
            "x-exception-message": "no such user", "x-original-exchange": "shop", "x-original-routingKey": "paid",
            "x-exception-stacktrace": "a.b.ListenerExecutionFailedException: failed\n\tat x\nCaused by: java.lang.IllegalStateException: no such user\n",
        }),
        json!({
            "MT-Reason": "fault", "MT-Fault-ExceptionType": "System.TimeoutException", "MT-Fault-Message": "too slow",
            "MT-Fault-InputAddress": "rabbitmq://mq/vhost/billing?bind=true", "MT-Fault-Timestamp": "2024-03-04T05:06:07.1234567Z",
        }),
        json!({
            "NServiceBus.FailedQ": "Sales", "NServiceBus.ExceptionInfo.ExceptionType": "System.FormatException",
            "NServiceBus.ExceptionInfo.Message": "bad \u{1b}[2Jdate", "NServiceBus.TimeOfFailure": "2024-01-02 03:04:05:123456 Z",
        }),
    ];
    let message = |headers| ("{}", BasicProperties::default().with_headers(table(headers)));
    rig.amqp.publish_with("", "in", headers.iter().map(message)).await;
    let all = object(&rig.run("inspect", &["--json"]).await);
    let expected = [
        json!(["Sales", "FormatException", 1]),
        json!(["billing", "TimeoutException", 1]),
        json!(["shop/paid", "IllegalStateException", 1]),
    ];
    assert_eq!(origins(&all), expected);
    assert_eq!(
        [&all["oldest"], &all["newest"]],
        ["2024-01-02T03:04:05Z", "2024-03-04T05:06:07.1234567Z"]
    );
    assert_printed(
        &rig.run("inspect", &[]).await,
        &["1  no such user", "1  too slow", r"1  bad \u{1b}[2Jdate"],
    );
}

#[tokio::test]
async fn each_inspect_points_to_the_other() {
    let rig = Rig::fragile(QueueKind::Classic).await;
    rig.amqp.publish("in", letters(1..=3).lines()).await;
    rig.run("inspect", &[])
        .await
        .assert_exit(0, "3 of these are dead letters of a faucet pipeline; `faucet dlq inspect");
    rig.faucet.write("dead.jsonl", letters(1..=3));
    rig.faucet
        .exec(&["queue", "inspect", "--queue", "dead.jsonl"])
        .await
        .assert_exit(1, "use `faucet dlq inspect`");

    rig.faucet
        .exec(&["dlq", "inspect", "orders.dead"])
        .await
        .assert_exit(1, "faucet queue inspect --queue orders.dead");
    rig.faucet
        .exec(&["dlq", "inspect", "--queue", "out"])
        .await
        .assert_exit(2, "faucet queue inspect");
    rig.amqp.publish("out", ["{}"]).await;
    let mut pipeline = copying();
    pipeline["pipeline"]["dlq"]["sink"] =
        crate::rabbitmq(&rig.vhost, json!({"routing_key": "out"}));
    rig.faucet.write("pipeline.yaml", pipeline.to_string());
    rig.faucet.exec(&["dlq", "inspect", "--requeue"]).await.assert_exit(0, "faucet queue inspect");
}

#[tokio::test]
async fn guide_to_triage_works() {
    let rig = Rig::fragile(QueueKind::Classic).await;
    bury(&rig, QueueKind::Quorum, "dead-letters").await;
    let url = rig.vhost.url();
    let mut guide = Guide::open(
        "triage-dead-letters",
        &rig.faucet,
        &[("amqp://ops:secret@mq.internal/shop", &url)],
    );
    for step in ["inspect", "--by", "search", "--to-file", "--dry-run", "redrive", "delete"] {
        guide.run(step).await;
    }
    let mended = rig
        .amqp
        .drain("orders")
        .await
        .into_iter()
        .map(|message| String::from_utf8(message.data).unwrap());
    let expected =
        (1..=4).map(|id| json!({"id": id, "tenant": "acme", "currency": "EUR"}).to_string());
    assert_eq!(Vec::from_iter(mended), Vec::from_iter(expected));
    guide.run("restore").await;
    assert_ids(&rig.amqp.drain_ids("dead-letters").await, [7, 8, 9, 10, 11, 5, 6]);
}
