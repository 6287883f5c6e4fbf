//! A Postgres that is locked, stalled or slow.

use std::net::Ipv4Addr;

use faucet_testkit::postgres::Postgres;
use faucet_testkit::{
    Direction, Proxy, assert_ids, eventually, free_port, http_get, json_lines, rows,
};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::db::{Db, QUEUE, Queue};

const TABLE: &str = "CREATE TABLE t (id INT, text TEXT)";

fn giving_up_after(seconds: u64, mut pipeline: Value) -> Value {
    let retry = json!({"base_ms": 20, "max_ms": 200, "give_up_after_secs": seconds});
    pipeline["resilience"] = json!({"retry": retry});
    pipeline
}

fn stdin() -> Value {
    json!({"type": "stdin", "config": {}})
}

/// Makes each row of `t` take this long.
fn slow_table(seconds: f64) -> String {
    format!(
        "{TABLE}; CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep({seconds}); RETURN NEW; END';
        CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()"
    )
}

#[tokio::test]
async fn locked_table_makes_the_run_unready_then_ends_it_with_nothing_lost() {
    let (db, queue, port) = (Db::postgres().await, Queue::new().await, free_port());
    db.sql.run(TABLE).await;
    let _lock = db.sql.hold("BEGIN; LOCK TABLE t").await.unwrap();
    let pipeline = db.pipeline(queue.source(), json!({"column_mapping": "auto_map"}));
    let mut pipeline = giving_up_after(5, pipeline);
    pipeline["observability"] = json!({"prometheus": {"listen": format!("127.0.0.1:{port}")}});
    let mut run = db.faucet.start(pipeline);
    let answers = async |status| http_get(port, "/readyz").await.is_some_and(|got| got.0 == status);
    run.until("it is ready", async || answers(200).await).await;
    queue.publish(1..=20).await;
    run.until_logged("sink: no progress for").await;
    assert!(answers(503).await);
    let run = run.wait().await;
    run.assert_exit(1, "gave up after 5 s").assert_exit(1, "a lock that is held by process");
    queue.abandoned().await;
    assert_ids(&queue.amqp.drain_ids(QUEUE).await, 1..=20);
}

#[tokio::test]
async fn lock_at_the_start_ends_the_run() {
    let db = Db::postgres().await;
    db.sql.run("CREATE TABLE t (id INT PRIMARY KEY, text TEXT)").await;
    let _lock = db.sql.hold("BEGIN; LOCK TABLE t").await.unwrap();
    let pipeline = db.pipeline(db.file(rows([1])), json!({"write_mode": "upsert", "key": "id"}));
    db.faucet.run(giving_up_after(1, pipeline)).await.assert_exit(1, "sink: it has not opened");
}

#[tokio::test]
async fn new_column_waits_for_a_reader_without_holding_up_other_readers() {
    let db = Db::postgres().await;
    db.load(json!({}), rows([1])).await;
    let reader = db.sql.hold("BEGIN; LOCK TABLE t IN ACCESS SHARE MODE").await.unwrap();
    let mut run = db.faucet.start(db.pipeline(db.file([r#"{"id":2,"new":1}"#]), json!({})));
    run.until_logged("while it is in use").await;
    for _ in 0..10 {
        assert_ids(&db.sql.ids("SELECT id FROM t").await, [1]);
    }
    drop(reader);
    run.wait().await.assert_success();
    assert_eq!(db.sql.run("SELECT id, new FROM t ORDER BY id").await, ["1|", "2|1"]);
}

#[tokio::test]
async fn stalled_link_is_found_and_made_anew() {
    let (db, server) = (Db::postgres().await, Postgres::shared().await);
    db.sql.run(TABLE).await;
    let proxy = Proxy::start(server.port).await;
    let url = db.uri.replace(&format!(":{}/", server.port), &format!(":{}/", proxy.port));
    let pipeline = db.pipeline(stdin(), json!({"connection_url": url}));
    let mut run = db.faucet.start(giving_up_after(16, pipeline));
    run.feed(json_lines(rows([1]))).await;
    run.until("a row is in", async || db.sql.ids("SELECT id FROM t").await == [1]).await;
    proxy.stall(Direction::Both);
    run.feed(json_lines(rows(2..=9))).await;
    run.until_logged("has stalled").await;
    proxy.resume();
    run.wait().await.assert_exit(0, "reconnected");
    assert_ids(&db.sql.ids("SELECT id FROM t").await, 1..=9);
}

/// A port whose first connection goes to `first`, and all others to `later`.
async fn switch(first: u16, later: u16) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        for port in [first].into_iter().chain(std::iter::repeat(later)) {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    port
}

#[tokio::test]
async fn one_connection_that_stalls_for_good_is_ended_at_both_ends() {
    let (db, server) = (Db::postgres().await, Postgres::shared().await);
    db.sql.run(TABLE).await;
    let proxy = Proxy::start(server.port).await;
    let port = switch(proxy.port, server.port).await;
    let url = db.uri.replace(&format!(":{}/", server.port), &format!(":{port}/"));
    let pipeline = db.pipeline(stdin(), json!({"connection_url": url}));
    let mut run = db.faucet.start(giving_up_after(16, pipeline));
    run.feed(json_lines(rows([1]))).await;
    let stored = async || db.sql.ids("SELECT id FROM t").await;
    run.until("a row is in", async || stored().await == [1]).await;
    proxy.stall(Direction::ToServer);
    run.feed(json_lines(rows(2..=9))).await;
    run.wait().await.assert_exit(0, "has stalled");
    assert_ids(&stored().await, 1..=9);
    let sessions = "SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'faucet'";
    eventually("no session is left", async || db.sql.run(sessions).await.is_empty()).await;
}

#[tokio::test]
async fn table_that_takes_longer_than_the_deadline_for_a_batch_is_not_stuck() {
    let db = Db::postgres().await;
    db.sql.run(&slow_table(0.01)).await;
    let pipeline = giving_up_after(4, db.pipeline(db.file(rows(1..=500)), json!({})));
    db.faucet.run(pipeline).await.assert_success();
    assert_ids(&db.sql.ids("SELECT id FROM t").await, 1..=500);
}

#[tokio::test]
async fn statement_timeout_makes_the_batches_smaller() {
    let db = Db::postgres().await;
    db.sql.run(&slow_table(0.005)).await;
    let url = format!("{}?options=-c%20statement_timeout%3D500", db.uri);
    let run = db.try_load(json!({"connection_url": url}), rows(1..=300)).await;
    run.assert_exit(0, "trying fewer rows");
    assert_ids(&db.sql.ids("SELECT id FROM t").await, 1..=300);
    assert_ids(&db.dead_ids(), []);
}
