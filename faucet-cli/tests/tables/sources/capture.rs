//! The records of `postgres_cdc`.

use std::collections::HashSet;

use faucet_testkit::{Vhost, assert_ids, eventually};
use serde_json::{Value, json};

use super::{OUT, Origin, ops, size};
use crate::db::{QUEUE, Queue};

on_each_version!(
    changes_follow_new_columns_partitions_and_keys,
    unchanged_large_value_is_never_null,
    deferrable_key_is_no_key,
    locked_table_does_not_hold_up_the_others,
    messages_and_the_debezium_envelope_have_their_form,
    rows_of_one_copy_have_ids_of_their_own_that_a_replay_repeats,
    changes_to_one_row_keep_their_order_into_a_full_queue,
    large_transaction_is_not_held_and_outlasts_the_servers_timeout,
);

const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) AS n)";

async fn changes_follow_new_columns_partitions_and_keys(origin: Origin<'_>) {
    let create = "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1, 1)";
    origin.sql.run(create).await;
    let mut running = origin.faucet.start(origin.capture(json!({})));
    origin.until_streaming(&mut running).await;
    let work = "BEGIN; INSERT INTO t VALUES (9, 9); ROLLBACK;
        CREATE TABLE high PARTITION OF t DEFAULT; CREATE DOMAIN counts AS int[];
        ALTER TABLE t ADD b counts; INSERT INTO t VALUES (11, 2, '{5}'); UPDATE t SET id = 2 WHERE id = 1;
        UPDATE t SET id = 12 WHERE id = 2;
        ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, a), DROP b;
        DELETE FROM t WHERE id = 11; TRUNCATE t";
    origin.sql.run(work).await;
    running.until("all have come", async || origin.faucet.lines(OUT).len() == 7).await;
    running.terminate().await.assert_success();
    let changes = origin.faucet.json_lines(OUT);
    let parts = |it: &Value| json!([it["op"], it["key"], it["before"], it["after"]]);
    let expected = json!([
        ["snapshot", {"id": 1}, null, {"id": 1, "a": 1}],
        ["insert", {"id": 11}, null, {"id": 11, "a": 2, "b": [5]}],
        ["update", {"id": 2}, {"id": 1}, {"id": 2, "a": 1, "b": null}],
        ["delete", {"id": 2}, {"id": 2}, null],
        ["insert", {"id": 12}, null, {"id": 12, "a": 1, "b": null}],
        ["delete", {"id": 11, "a": 2}, {"id": 11, "a": 2}, null],
        ["truncate", null, null, null],
    ]);
    assert_eq!(Value::from_iter(changes.iter().map(parts)), expected);
    assert!(changes.iter().all(|change| change["schema"] == "public" && change["table"] == "t"));
    let place =
        |change: &Value| (change["lsn"].as_u64().unwrap(), change["index"].as_u64().unwrap());
    assert!(changes.is_sorted_by(|a, b| place(a) < place(b)));
    let time = changes[1]["committed_at"].as_str().unwrap();
    assert!(origin.holds(&format!("'{time}' BETWEEN pg_postmaster_start_time() AND now()")).await);
}

async fn unchanged_large_value_is_never_null(origin: Origin<'_>) {
    origin.sql.run(&format!("CREATE TABLE t (id int PRIMARY KEY, n int, big text); INSERT INTO t VALUES (1, 0, {LARGE})")).await;
    let big = origin.catch_up(json!({})).await[0]["after"]["big"].clone();
    origin
        .sql
        .run("UPDATE t SET n = 1; ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 2")
        .await;
    let [partial, whole] = &origin.catch_up(json!({})).await[..] else { panic!("two changes") };
    assert_eq!(
        [&partial["after"], &partial["unchanged"]],
        [&json!({"id": 1, "n": 1}), &json!(["big"])]
    );
    assert_eq!(whole["after"], json!({"id": 1, "n": 2, "big": big}));
    assert_eq!(whole["before"], json!({"id": 1, "n": 1, "big": big}));
    assert_eq!((&whole["key"], whole.get("unchanged")), (&json!({"id": 1}), None));
}

/// A mirror that went by it would lose the row that moves to 2, when the other leaves 2.
async fn deferrable_key_is_no_key(origin: Origin<'_>) {
    let create = "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE);
        ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1), (2)";
    origin.sql.run(create).await;
    assert_eq!(ops(&origin.catch_up(json!({})).await), ["snapshot null"; 2]);
    origin.sql.run("UPDATE t SET id = id + 1").await;
    assert_eq!(ops(&origin.catch_up(json!({})).await), ["update null"; 2]);
}

async fn locked_table_does_not_hold_up_the_others(origin: Origin<'_>) {
    origin
        .sql
        .run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL)")
        .await;
    let mut running = origin.faucet.start(origin.capture(json!({"tables": ["t", "u"]})));
    origin.until_streaming(&mut running).await;
    // faucet looks at the publication once a second.
    let _migration =
        origin.sql.hold("BEGIN; LOCK TABLE u; SELECT FROM pg_sleep(1.2)").await.unwrap();
    origin.sql.run("INSERT INTO t VALUES (1)").await;
    running.until("it has come", async || origin.faucet.lines(OUT).len() == 1).await;
    let run = running.terminate().await;
    run.assert_exit(0, &format!("connected to 127.0.0.1:{}", origin.server.port));
    assert!(!run.stderr.contains("trying again"), "{}", run.stderr);
}

async fn messages_and_the_debezium_envelope_have_their_form(origin: Origin<'_>) {
    origin.sql.run("CREATE TABLE t (id int PRIMARY KEY, big text); INSERT INTO t VALUES (0)").await;
    let own = json!({"message_prefix": "events", "snapshot": false});
    let debezium = json!({"message_prefix": "events", "envelope": "debezium", "slot": format!("{}_2", origin.slot())});
    assert_eq!(origin.catch_up(own.clone()).await, [""; 0]);
    assert_eq!(origin.catch_up(debezium.clone()).await[0]["source"]["snapshot"], "true");
    let work = format!(
        r#"SELECT pg_logical_emit_message(false, 'events', 'alone'), pg_logical_emit_message(true, 'other', '');
        BEGIN; SELECT pg_logical_emit_message(true, 'events', 'undone'); ROLLBACK;
        BEGIN; INSERT INTO t VALUES (1, {LARGE}); SELECT pg_logical_emit_message(true, 'events', '{{"a":1}}'); COMMIT;
        UPDATE t SET id = 2 WHERE id = 1; DELETE FROM t WHERE id = 2"#
    );
    origin.sql.run(&work).await;
    let changes = origin.catch_up(own.clone()).await;
    assert_eq!(ops(&changes), ["message null", "insert 1", "message null", "update 2", "delete 2"]);
    assert_eq!(changes[0]["after"], json!({"prefix": "events", "content": "alone"}));
    assert_eq!(changes[2]["after"]["content"], json!({"a": 1}));
    assert_eq!(origin.catch_up(own).await, [""; 0]);

    let changes = origin.catch_up(debezium).await;
    assert_eq!(String::from_iter(changes.iter().map(|it| it["op"].as_str().unwrap())), "mcmud");
    assert_eq!(changes[0]["message"], json!({"prefix": "events", "content": "YWxvbmU="}));
    assert_eq!(changes[3]["after"], json!({"id": 2, "big": "__debezium_unavailable_value"}));
    let source = &changes[4]["source"];
    assert_eq!(
        json!([source["db"], source["table"], changes[4]["before"]]),
        json!([origin.name, "t", {"id": 2}])
    );
    assert!(source["txId"].is_u64() && source["ts_ms"].is_u64() && changes[4]["ts_ms"].is_u64());
}

async fn rows_of_one_copy_have_ids_of_their_own_that_a_replay_repeats(origin: Origin<'_>) {
    origin.sql.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    origin.catch_up(json!({})).await;
    origin.sql.run("COPY t FROM STDIN;\n1\n2\n3\n4\n5\n\\.\nSELECT").await;
    let queue = Queue::new().await;
    let source = origin.source("postgres_cdc", json!({"tables": ["t"], "mode": "static"}));
    origin.faucet.write("p.yaml", origin.pipeline(source, queue.sink()).to_string());
    // The slot is not moved into the midst of a transaction.
    for limit in ["3", "100", "100"] {
        origin.faucet.exec(&["run", "p.yaml", "--limit", limit]).await.assert_success();
    }
    let messages = queue.amqp.drain(QUEUE).await;
    assert_ids(&faucet_testkit::ids_of(messages.iter().map(|it| &it.data)), (1..=3).chain(1..=5));
    let ids = Vec::from_iter(messages.iter().map(|it| it.properties.message_id().clone().unwrap()));
    assert_eq!(ids[..3], ids[3..6]);
    assert_eq!(HashSet::<_>::from_iter(ids.iter().map(ToString::to_string)).len(), 5);
}

async fn changes_to_one_row_keep_their_order_into_a_full_queue(origin: Origin<'_>) {
    origin.sql.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 6), 0").await;
    origin.catch_up(json!({})).await;
    origin.sql.run(&"UPDATE t SET n = n + 1;".repeat(50)).await;
    let queue = Queue::bounded(Vhost::fresh().await, 3).await;
    let source = origin.source("postgres_cdc", json!({"tables": ["t"], "mode": "static"}));
    let running = origin.faucet.start(origin.pipeline(source, queue.sink()));
    eventually("the queue is full", async || queue.amqp.depth(QUEUE).await == 3).await;
    let mut changes = Vec::new();
    while changes.len() < 300 {
        changes.extend(queue.take(2).await);
    }
    assert_ne!(running.wait().await.assert_success().summary()["retried"], 0);
    changes.sort_by_key(|change| change["key"]["id"].as_u64());
    let counts =
        Vec::from_iter(changes.iter().map(|change| change["after"]["n"].as_u64().unwrap()));
    assert_ids(&counts, (0..6).flat_map(|_| 1..=50));
}

async fn large_transaction_is_not_held_and_outlasts_the_servers_timeout(mut origin: Origin<'_>) {
    let rows = size(16_000);
    origin.sql.run("CREATE TABLE t (id int PRIMARY KEY, note text)").await;
    origin.url += "?options=-cwal_sender_timeout%3D3s&sslmode=disable";
    let source = origin.source("postgres_cdc", json!({"tables": ["t"]}));
    let mut pipeline = origin.pipeline(source, json!({"type": "file", "config": {"path": "pipe"}}));
    pipeline["limits"] = json!({"max_buffered_bytes": 2 << 20});
    nix::unistd::mkfifo(&origin.faucet.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut options = tokio::net::unix::pipe::OpenOptions::new();
    let pipe = options.read_write(true).open_receiver(origin.faucet.path("pipe")).unwrap();
    let mut running = origin.faucet.start(pipeline);
    origin.until_streaming(&mut running).await;
    let status = format!("/proc/{}/status", running.pid());
    let peak_kib = || {
        let status = std::fs::read_to_string(&status).unwrap();
        status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = peak_kib();
    origin
        .sql
        .run(&format!("INSERT INTO t SELECT generate_series(1, {rows}), repeat('x', 5000)"))
        .await;

    // Nothing reads the pipe until the server has heard from faucet for longer than its timeout.
    let now = origin.sql.run("SELECT now()").await.remove(0);
    let was_heard = format!(
        "bool_or(reply_time > '{now}'::timestamptz + '4 s') FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datname = current_database()"
    );
    running.until("the timeout has passed", async || origin.holds(&was_heard).await).await;
    let mut lines =
        tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::with_capacity(1 << 16, pipe));
    for id in 1..=rows {
        let line = faucet_testkit::within_deadline("a row comes", lines.next_line())
            .await
            .unwrap()
            .unwrap();
        assert!(line[..100].contains(&format!(r#""key":{{"id":{id}}}"#)), "{id}: {line:.100}");
    }
    assert!(peak_kib() - before < 40 << 10, "it grew from {before} to {} KiB", peak_kib());
    assert!(!running.terminate().await.assert_success().stderr.contains("trying again"));
}
