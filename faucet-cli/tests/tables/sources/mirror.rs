//! Tables under pgbench, mirrored through a queue and logged to a stream while things break.

use std::collections::HashSet;

use faucet_testkit::postgres::Postgres;
use faucet_testkit::{Node, QueueKind, assert_ids, eventually, free_port, metric};
use serde_json::{Value, json};

use super::{Origin, size};
use crate::db::{Db, QUEUE, Queue, faucet};

/// Its notes are stored out of line, so most updates leave them out.
const CREATE: &str =
    "CREATE TABLE accounts (id int PRIMARY KEY, balance numeric(12, 2), note text);
    ALTER TABLE accounts ALTER note SET STORAGE EXTERNAL;
    INSERT INTO accounts SELECT n, 0, repeat(md5(n::text), CASE WHEN n <= 60 THEN 80 ELSE 1 END)
        FROM generate_series(1, ROWS) AS n;
    CREATE SEQUENCE moves START 100000000;
    CREATE TABLE total (id int PRIMARY KEY, n int); INSERT INTO total VALUES (1, 0)";

const SCRIPT: &str =
    "\\set a random(1, 100)\n\\set b random(1, 400)\n\\set c random(1, 2000)\nBEGIN;
    UPDATE total SET n = n + 1;
    UPDATE accounts SET balance = balance + 1.25 WHERE id = :a;
    DELETE FROM accounts WHERE id = :b;
    UPDATE accounts SET id = nextval('moves') WHERE id = :c / 8;
    INSERT INTO accounts VALUES (:c / 5, 0, repeat(md5(random()::text), 80)) ON CONFLICT DO NOTHING;
    COMMIT;\n";

const ACCOUNTS: &str =
    "SELECT id, CAST(balance AS DECIMAL(12, 2)), md5(note) FROM accounts ORDER BY id";

/// An alarm blocks the whole broker, so the versions take turns on one.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mirrors_end_equal_to_their_source_and_a_stream_has_each_change_once() {
    let (node, oldest, newest) =
        tokio::join!(Node::start(), Postgres::start(), Postgres::start_newest());
    for server in [oldest, newest] {
        mirror_through_faults(&node, Origin::on(&server).await).await;
    }
}

async fn mirror_through_faults(node: &Node, origin: Origin<'_>) {
    origin.sql.run(&CREATE.replace("ROWS", &size(1500).to_string())).await;
    let queue = Queue::bounded(node.vhost().await, 200).await;
    queue.amqp.declare_queue("log", QueueKind::Stream).await;
    let (ports, tables) = ([free_port(), free_port()], json!(["accounts", "total"]));
    let listen = |port: u16| json!({"prometheus": {"listen": format!("127.0.0.1:{port}")}});

    let mut publish =
        origin.pipeline(origin.source("postgres_cdc", json!({"tables": tables})), queue.sink());
    publish["observability"] = listen(ports[0]);
    let stream = json!({"url": queue.vhost.stream_url(), "stream": "log", "deduplicate": true, "producer_name": "p"});
    let source = origin.source("postgres_cdc", json!({"tables": tables, "snapshot": false}));
    let mut log = origin.pipeline(source, json!({"type": "rabbitmq_stream", "config": stream}));
    (log["name"], log["pipeline"]["state"]) =
        ("log".into(), json!({"type": "file", "config": {"path": "state"}}));
    let (mirrors, mut outputs) =
        ([Db::duckdb(), Db::on(Postgres::shared().await).await], json!({}));
    for (db, table) in mirrors.iter().flat_map(|db| [(db, "accounts"), (db, "total")]) {
        let mut output = db.sink(json!({"table_name": table, "column_mapping": "changes"}));
        output["when"] = json!({"path": "table", "op": "eq", "value": table});
        outputs[format!("{table}-{}", db.either("duckdb", "postgres"))] = output;
    }
    let apply = json!({"version": 1, "observability": listen(ports[1]), "pipeline": {"source": queue.source(), "outputs": outputs}});

    let (logger, applier) = (faucet(), faucet());
    let mut logging = logger.start(&log);
    let has_slot = "EXISTS (SELECT FROM pg_stat_replication WHERE reply_time IS NOT NULL)";
    logging.until("it has a slot", async || origin.holds(has_slot).await).await;
    let flags = "--client=2 --rate=60 --time=600";
    let mut load = origin.pgbench(SCRIPT, flags);
    let count = async || origin.sql.ids("SELECT n FROM total").await[0];
    let some_more = async || {
        let before = count().await;
        eventually("pgbench goes on", async || count().await > before + 15).await;
    };

    // The queue is full, and the snapshot half sent, when faucet is killed.
    let mut publishing = origin.faucet.start(&publish);
    publishing.until("the queue is full", async || queue.amqp.depth(QUEUE).await == 200).await;
    some_more().await;
    publishing.kill().await;
    logging.kill().await;
    (publishing, logging) = (origin.faucet.start(&publish), logger.start(&log));
    let mut applying = applier.start(&apply);
    publishing.until_logged("the snapshot is delivered").await;
    some_more().await;

    node.raise_memory_alarm().await;
    let is_blocked = async || metric(ports[0], "faucet_connection_blocked", &[]).await == Some(1.0);
    publishing.until("it is blocked", is_blocked).await;
    origin.server.stop().await;
    origin.server.boot().await;
    load.kill().await.unwrap();
    load = origin.pgbench(SCRIPT, flags);
    some_more().await;
    for running in [publishing, logging, applying] {
        assert_eq!(running.kill().await.code, None);
    }
    (publishing, logging, applying) =
        (origin.faucet.start(&publish), logger.start(&log), applier.start(&apply));
    node.clear_memory_alarm().await;
    some_more().await;
    load.kill().await.unwrap();

    let is_alone = "count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'";
    eventually("pgbench has gone", async || origin.holds(is_alone).await).await;
    let end = origin.sql.run("SELECT pg_current_wal_lsn()").await.remove(0);
    let is_confirmed =
        format!("bool_and(confirmed_flush_lsn >= '{end}') FROM pg_replication_slots");
    publishing.until("all is confirmed", async || origin.holds(&is_confirmed).await).await;
    for running in [publishing, logging, applying] {
        running.terminate().await.assert_success();
    }
    let mut rest = apply.clone();
    rest["pipeline"]["source"] = queue.drain();
    applier.run(rest).await.assert_success();
    for db in &mirrors {
        assert_eq!(db.sql.run(ACCOUNTS).await, origin.sql.run(ACCOUNTS).await);
        assert_eq!(db.sql.ids("SELECT n FROM total").await, [count().await]);
    }

    let messages = queue.amqp.read_whole_stream("log").await;
    let changes = Vec::from_iter(
        messages.iter().map(|it| serde_json::from_slice::<Value>(&it.data).unwrap()),
    );
    let totals = changes.iter().filter(|change| change["table"] == "total");
    assert_ids(
        &Vec::from_iter(totals.map(|it| it["after"]["n"].as_u64().unwrap())),
        1..=count().await,
    );
    // Each transaction's changes count from 1 with no gap, so none is missing and none is there twice.
    let mut seen = HashSet::new();
    for transaction in changes.chunk_by(|a, b| a["lsn"] == b["lsn"]) {
        assert!(seen.insert(transaction[0]["lsn"].as_u64()));
        let indexes = Vec::from_iter(transaction.iter().map(|it| it["index"].as_u64().unwrap()));
        assert_ids(&indexes, 1..=transaction.len() as u64);
    }
}
