//! `faucet ingest`.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Faucet, Finished, Node, QueueKind, assert_ids, eventually, json_lines, rows};
use serde_json::json;

use crate::db::{Db, QUEUE, Queue, faucet};

on_both!(every_kind_of_body_is_kept_and_a_second_run_appends);

/// No argument holds a space.
async fn ingest(faucet: &Faucet, arguments: &str) -> Finished {
    faucet.exec(&Vec::from_iter(["ingest"].into_iter().chain(arguments.split(' ')))).await
}

async fn every_kind_of_body_is_kept_and_a_second_run_appends(db: Db) {
    let queue = Queue::new().await;
    let bodies: [&[u8]; 7] =
        [br#"{"id":1}"#, br#"{"id":1}"#, b"a\ttext", b"\xff\xfe", b"\0\x01", b"", b"null"];
    queue.amqp.publish(QUEUE, bodies).await;
    let rest = format!("--source-table {QUEUE} --dest-uri {} --dest-table dest.my_queue", db.uri);
    ingest(&db.faucet, &format!("--source-uri {} {rest}", queue.vhost.url()))
        .await
        .assert_success();

    let properties = BasicProperties::default()
        .with_message_id("order-7".into())
        .with_content_type("application/json".into())
        .with_timestamp(1_700_000_000)
        .with_headers(table(&json!({"tenant": "a", "tries": [1]})));
    queue.amqp.publish_with("", QUEUE, [("{\n \"id\": 1.10\n}", properties)]).await;
    let ca = Node::shared().await.certificates.ca.display();
    let over_tls = format!("--source-uri {}?cacertfile={ca} {rest}", queue.vhost.tls_url());
    ingest(&db.faucet, &over_tls).await.assert_success();

    let id_column = db.either("msg_id|varchar", "msg_id|text");
    assert_eq!(db.columns("my_queue").await, ["data|json", "metadata|json", id_column]);
    let data = "SELECT data::TEXT, coalesce(metadata->>'data_encoding', '') FROM dest.my_queue";
    let expected = [
        r#"{"id":1}|"#,
        r#"{"id":1}|"#,
        r#""a\ttext"|"#,
        r#""//4="|base64"#,
        r#""AAE="|base64"#,
        r#"""|"#,
        r#""null"|"#,
        r#"{"id":1.10}|"#,
    ];
    assert_eq!(db.sql.run(data).await, expected);
    let stored = db.sql.rows("SELECT metadata, msg_id FROM dest.my_queue").await;
    assert_eq!(stored[0]["msg_id"], "BLwtIBfHzuoHEupQHR8U");
    assert_ne!(stored[0]["msg_id"], stored[1]["msg_id"]);
    let metadata = json!({
        "exchange": "", "routing_key": QUEUE, "content_type": "application/json", "delivery_tag": 1,
        "message_id": "order-7", "timestamp": 1_700_000_000, "headers": {"tenant": "a", "tries": [1]},
    });
    assert_eq!(stored[7], json!({"metadata": metadata, "msg_id": "order-7"}));
    assert_ids(&queue.amqp.drain_ids(QUEUE).await, []);
}

#[tokio::test]
async fn second_run_on_a_stream_goes_on_from_the_first() {
    let (db, queue) = (Db::duckdb(), Queue::new().await);
    queue.amqp.declare_queue("app.events", QueueKind::Stream).await;
    let stream = queue.vhost.stream_url();
    for ids in [1..=50, 51..=100] {
        db.file(rows(ids));
        let fill =
            format!("--source-uri file://in.jsonl --dest-uri {stream} --dest-table app.events");
        ingest(&db.faucet, &fill).await.assert_success();
        let read = format!("--source-uri {stream} --source-table app.events --dest-uri {}", db.uri);
        ingest(&db.faucet, &read).await.assert_success();
    }
    assert_ids(&db.message_ids(r#""app.events""#).await, 1..=100);
}

#[tokio::test]
async fn follow_runs_until_it_is_stopped() {
    let (faucet, queue) = (faucet(), Queue::new().await);
    let url = queue.vhost.url();
    let source = ["ingest", "--follow", "--source-uri", &url, "--source-table", QUEUE];
    let follower = faucet.spawn(&[&source[..], &["--dest-uri", "file://out.jsonl"]].concat());
    faucet.write("my_queue.jsonl", json_lines(rows(1..=20)));
    let fill = format!("--source-uri file://my_queue.jsonl --dest-uri {url}");
    ingest(&faucet, &fill).await.assert_success();
    eventually("the rows arrive", async || faucet.lines("out.jsonl").len() == 20).await;
    follower.terminate().await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), 1..=20);
    let printed = [&source[..], &["--dest-uri", "file://-", "--print-config"]].concat();
    assert!(!faucet.exec(&printed).await.assert_success().stdout.contains("idle_timeout_secs"));
}

#[tokio::test]
async fn printed_config_runs_and_holds_no_password() {
    let db = Db::postgres().await;
    db.faucet.write("people.csv", "id,name\n1,Ann\n1,Bo\n");
    let arguments =
        format!("--source-uri file://people.csv --dest-uri {} --key id --dlq dead.jsonl", db.uri);
    let printed = ingest(&db.faucet, &format!("{arguments} --print-config")).await;
    let password = faucet_testkit::postgres::Postgres::PASSWORD;
    assert!(!printed.assert_success().stdout.contains(password), "{}", printed.stdout);
    assert_eq!(db.columns("people").await, [""; 0]);
    db.faucet.env("SINK_PASSWORD", password).run(printed.stdout).await.assert_success();
    assert_eq!(db.sql.run("SELECT * FROM people").await, ["1|Bo"]);
}

#[tokio::test]
async fn wrong_usage_says_what_to_change() {
    for (source, rest, cure) in [
        ("mysql://u:hunter2@db", "file://a.jsonl", "--source-uri: it must start with amqp(s)://"),
        ("amqp://u:hunter2@mq", "file://a.jsonl", "--source-table must name the queue"),
        ("rabbitmq-stream://u:hunter2@mq?frame_max=1", "file://a.jsonl", "its query takes only"),
        ("amqp://u:hunter2@mq?colour=red", "file://a.jsonl --source-table q", "heartbeat"),
        ("duckdb://a.duckdb", "file://a.jsonl", "does not read it"),
        ("postgres://u:hunter2@db", "file://a.jsonl", "--source-table must name the table"),
        ("file://a.csv", "file://a.jsonl --dest-table t", "leave --dest-table out"),
        ("file://a.csv", "file://a.jsonl --key id", "leave --key out"),
        ("file://a.csv", "file://a.jsonl --follow", "leave --follow out"),
        ("file://-", "duckdb://a.duckdb", "--dest-table must name the table"),
        ("file://a.csv", "duckdb://", "it names no file"),
        ("file://a.csv", "duckdb://a.duckdb --dest-table a.b.c", "more parts than schema.table"),
    ] {
        let run = ingest(&faucet(), &format!("--source-uri {source} --dest-uri {rest}")).await;
        assert!(!run.assert_exit(2, cure).stderr.contains("hunter2"), "{}", run.stderr);
    }
}
