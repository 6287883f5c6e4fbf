//! `postgres_outbox`.

use std::collections::HashSet;

use faucet_testkit::{Guide, Vhost, assert_ids, eventually, id_of};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{OUT, Origin, size};
use crate::db::{QUEUE, Queue};

on_each_version!(
    every_committed_row_arrives_and_no_other_whatever_the_order_of_commits,
    standby_takes_over_after_a_kill_and_keeps_the_order,
    marked_rows_stay_and_other_columns_are_metadata,
    table_that_would_lose_or_repeat_rows_is_refused,
    row_that_shares_its_id_with_a_delivered_one_is_not_lost,
    rows_of_one_key_keep_their_order_into_a_full_queue,
    guide_works_as_it_is_written,
);

const CREATE: &str = "CREATE TABLE t (id bigserial PRIMARY KEY, k int,
    payload text GENERATED ALWAYS AS ('{\"id\":' || id::text || '}') STORED)";

fn insert(count: u64) -> String {
    format!("INSERT INTO t (k) SELECT n % 5 FROM generate_series(1, {count}) AS n")
}

fn to_queue(origin: &Origin<'_>, queue: &Queue, mut config: Value) -> Value {
    config["table_name"] = "t".into();
    origin.pipeline(origin.source("postgres_outbox", config), queue.sink())
}

async fn every_committed_row_arrives_and_no_other_whatever_the_order_of_commits(
    origin: Origin<'_>,
) {
    origin.sql.run(&format!("{CREATE}; CREATE TABLE committed (id bigint)")).await;
    let queue = Queue::new().await;
    let mut running = origin.faucet.start(to_queue(&origin, &queue, json!({})));
    let mut early = origin.sql.hold(&format!("BEGIN; {}", insert(1))).await.unwrap();
    origin.sql.run(&insert(1)).await;
    assert_eq!(queue.take(1).await, [json!({"id": 2})]);
    early.stdin.as_mut().unwrap().write_all(b"COMMIT;\n").await.unwrap();
    assert_eq!(queue.take(1).await, [json!({"id": 1})]);

    let script = "\\set wait random(0, 5)\n\\set fate random(0, 3)\nBEGIN;
        WITH new AS (INSERT INTO t DEFAULT VALUES RETURNING id) INSERT INTO committed TABLE new;
        \\sleep :wait ms\n\\if :fate = 0\nROLLBACK;\n\\else\nCOMMIT;\n\\endif\n";
    let flags = format!("--client=8 --transactions={}", size(600) / 8);
    assert!(origin.pgbench(script, &flags).wait().await.unwrap().success());
    running.until("the outbox is empty", async || origin.holds("count(*) = 0 FROM t").await).await;
    running.terminate().await.assert_success();
    let mut ids = queue.amqp.drain_ids(QUEUE).await;
    ids.sort_unstable();
    assert_ids(&ids, origin.sql.ids("SELECT id FROM committed ORDER BY 1").await);
}

async fn standby_takes_over_after_a_kill_and_keeps_the_order(origin: Origin<'_>) {
    origin.sql.run(&format!("{CREATE}; {}", insert(3000))).await;
    let queue = Queue::new().await;
    let mut slow = to_queue(&origin, &queue, json!({}));
    slow["limits"] = json!({"records_per_second": 100});
    let mut first = origin.faucet.start(slow);
    first.until("rows arrive", async || queue.amqp.depth(QUEUE).await > 0).await;
    let mut second = origin.faucet.start(to_queue(&origin, &queue, json!({})));
    second.until_logged("standing by").await;
    first.kill().await;
    second.until("the outbox is empty", async || origin.holds("count(*) = 0 FROM t").await).await;
    second.terminate().await.assert_exit(0, "taking over");
    let (mut ids, mut seen) = (queue.amqp.drain_ids(QUEUE).await, HashSet::new());
    ids.retain(|id| seen.insert(*id));
    assert_ids(&ids, 1..=3000);
}

async fn marked_rows_stay_and_other_columns_are_metadata(origin: Origin<'_>) {
    let create = r#"CREATE TABLE t (name text PRIMARY KEY, n serial, body bytea, extra jsonb,
            sent timestamptz, done boolean NOT NULL DEFAULT false);
        INSERT INTO t (name, body, extra) VALUES ('z"\''', '\xff00', '{"hop": 1}'), ('a', NULL, '{"hop": 2}')"#;
    origin.sql.run(create).await;
    let queue = Queue::new().await;
    for mark in ["sent", "done", "sent", "done"] {
        let config = json!({"id_column": "name", "payload_column": "body", "order_column": "n",
            "on_delivered": {"mark": mark}, "mode": "static"});
        let mut pipeline = to_queue(&origin, &queue, config);
        pipeline["pipeline"]["sink"]["config"]["properties"] =
            json!({"type": "{{ @row.n }}-{{ @row.extra.hop }}"});
        origin.faucet.run(pipeline).await.assert_success();
    }
    let seen = queue.amqp.drain(QUEUE).await.into_iter().map(|message| {
        let (id, kind) = (message.properties.message_id(), message.properties.kind());
        format!("{} {} {:?}", id.as_ref().unwrap(), kind.as_ref().unwrap(), message.data)
    });
    assert_eq!(Vec::from_iter(seen), [[r#"z"\' 1-1 [255, 0]"#, "a 2-2 []"]; 2].concat());
    assert!(origin.holds("count(*) = 2 FROM t WHERE done AND sent IS NOT NULL").await);
}

async fn table_that_would_lose_or_repeat_rows_is_refused(mut origin: Origin<'_>) {
    let keep =
        "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION keep()";
    origin.sql.run(&format!("{CREATE}; {}; {keep}", insert(1))).await;
    let run = async |origin: &Origin<'_>, mut config: Value| {
        config["table_name"] = "t".into();
        origin.faucet.run(origin.to_file("postgres_outbox", config)).await
    };
    run(&origin, json!({"id_column": "k"})).await.assert_exit(1, "is not unique");
    run(&origin, json!({"payload_column": "body"})).await.assert_exit(1, "correct payload_column");
    run(&origin, json!({"on_delivered": {"mark": "k"}})).await.assert_exit(1, "cannot mark a row");
    run(&origin, json!({})).await.assert_exit(1, "would be sent for ever");
    origin.log_in_as_new_user("").await;
    origin.sql.run(&format!("GRANT SELECT ON t TO {}", origin.name)).await;
    run(&origin, json!({})).await.assert_exit(1, "grant this user that right");
    assert_eq!(origin.faucet.ids(OUT), [1]);
}

async fn row_that_shares_its_id_with_a_delivered_one_is_not_lost(origin: Origin<'_>) {
    let create = r#"CREATE TABLE t (tenant int, id int, payload text, PRIMARY KEY (tenant, id))
            PARTITION BY LIST (tenant);
        CREATE TABLE rest PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (1, 7, '{"id":1}'), (2, 7, '{"id":2}')"#;
    origin.sql.run(create).await;
    let pipeline = origin.to_file("postgres_outbox", json!({"table_name": "t", "mode": "static"}));
    origin.faucet.write("p.yaml", pipeline.to_string());
    let run = origin.faucet.exec(&["run", "p.yaml", "--limit", "1"]).await;
    run.assert_exit(1, "share an \"id\"");
    assert!(run.stderr.contains(&format!("connected to 127.0.0.1:{}", origin.server.port)));
    assert!(origin.holds("count(*) = 2 FROM t").await);
}

async fn rows_of_one_key_keep_their_order_into_a_full_queue(origin: Origin<'_>) {
    origin.sql.run(&format!("{CREATE}; {}", insert(300))).await;
    let queue = Queue::bounded(Vhost::fresh().await, 3).await;
    let running = origin.faucet.start(to_queue(
        &origin,
        &queue,
        json!({"key_column": "k", "mode": "static"}),
    ));
    eventually("the queue is full", async || queue.amqp.depth(QUEUE).await == 3).await;
    let mut ids = Vec::new();
    while ids.len() < 300 {
        ids.extend(queue.amqp.take(QUEUE, 2).await.iter().map(|message| id_of(&message.data)));
    }
    assert_ne!(running.wait().await.assert_success().summary()["retried"], 0);
    ids.sort_by_key(|id| id % 5);
    assert!(ids.is_sorted_by_key(|id| (id % 5, *id)), "{ids:?}");
}

async fn guide_works_as_it_is_written(origin: Origin<'_>) {
    let queue = Queue::new().await;
    queue.amqp.declare_exchange("events", "topic").await;
    queue.amqp.bind(QUEUE, "events", "order.*").await;
    let faucet =
        crate::db::faucet().env("DATABASE_URL", &origin.url).env("AMQP_URL", queue.vhost.url());
    let psql = format!("{} -v ON_ERROR_STOP=1 ", origin.server.programs.join("psql").display());
    let mut guide = Guide::open("outbox", &faucet, &[("psql ", &psql)]);
    guide.run("schema.sql").await;
    guide.run("order.sql").await;
    assert!(!guide.run("doctor").await.stdout.contains("warning"));
    guide.run("preview").await;
    let running = guide.start("faucet run");
    let message = queue.amqp.take(QUEUE, 1).await.remove(0);
    assert_eq!(message.routing_key.as_str(), "order.created");
    assert_eq!(message.properties.message_id().as_ref().unwrap().as_str(), "1");
    assert_eq!(message.properties.content_type().as_ref().unwrap().as_str(), "application/json");
    running.terminate().await.assert_success();
    assert!(origin.holds("count(*) = 0 FROM outbox").await);
}
