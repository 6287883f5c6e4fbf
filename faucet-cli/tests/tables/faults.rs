//! A message is acknowledged only after its commit.

use faucet_testkit::postgres::Postgres;
use faucet_testkit::{
    Running, assert_ids, assert_ids_at_least_once, eventually, free_port, metric,
};
use serde_json::{Value, json};

use crate::db::{Db, QUEUE, Queue};

on_both!(
    kill_9_loses_no_message,
    kill_9_under_upsert_leaves_each_row_once,
    kill_9_after_a_change_of_columns_leaves_the_database_readable,
);

/// A run whose progress shows in its metrics.
struct Watched {
    run: Running,
    port: u16,
}

impl Watched {
    async fn start(db: &Db, queue: &Queue, settings: Value) -> Self {
        let (mut pipeline, port) = (db.pipeline(queue.source(), settings), free_port());
        pipeline["observability"] = json!({"prometheus": {"listen": format!("127.0.0.1:{port}")}});
        pipeline["resilience"] = json!({"retry": {"base_ms": 20, "max_ms": 200}});
        let mut run = db.faucet.start(pipeline);
        run.until("it consumes", async || queue.amqp.consumers(QUEUE).await > 0).await;
        Self { run, port }
    }

    async fn reaches(&mut self, counter: &str, count: u64) {
        let (name, port) = (format!("faucet_{counter}_total"), self.port);
        let reached = async || metric(port, &name, &[]).await >= Some(count as f64);
        self.run.until(&format!("{name} is {count}"), reached).await;
    }
}

/// Kills four runs in mid-flow, then lets one finish.
async fn load_through_kills(db: &Db, mut settings: Value) {
    let queue = Queue::new().await;
    settings["batch_size"] = 50.into();
    for round in 0..4 {
        let mut watched = Watched::start(db, &queue, settings.clone()).await;
        let published = queue.publish(round * 2000 + 1..=(round + 1) * 2000);
        let killed = async {
            watched.reaches("sink_records", 200).await;
            watched.run.kill().await;
        };
        tokio::join!(published, killed);
        queue.abandoned().await;
    }
    settings["batch_size"] = 5000.into();
    db.faucet.run(db.pipeline(queue.drain(), settings)).await.assert_success();
    assert_ids(&queue.amqp.drain_ids(QUEUE).await, []);
    assert_ids(&db.dead_ids(), []);
}

async fn kill_9_loses_no_message(db: Db) {
    load_through_kills(&db, json!({})).await;
    assert_ids_at_least_once(&db.message_ids("t").await, 1..=8000);
}

async fn kill_9_under_upsert_leaves_each_row_once(db: Db) {
    load_through_kills(&db, json!({"write_mode": "upsert", "key": "msg_id"})).await;
    assert_ids(&db.message_ids("t ORDER BY CAST(msg_id AS INT)").await, 1..=8000);
}

async fn kill_9_after_a_change_of_columns_leaves_the_database_readable(db: Db) {
    let table =
        "CREATE TABLE t (id INT PRIMARY KEY CHECK (abs(id) > 0), made TIMESTAMPTZ DEFAULT now())";
    db.sql.run(table).await;
    let queue = Queue::new().await;
    let settings = json!({"column_mapping": "auto_map", "unknown_fields": "add", "write_mode": "upsert", "key": "id"});
    let mut watched = Watched::start(&db, &queue, settings).await;
    let bodies = [r#"{"id":1,"n":1,"j":null}"#, r#"{"id":2,"n":1.5,"j":[]}"#, r#"{"id":1}"#];
    for (body, count) in bodies.into_iter().zip(1..) {
        queue.amqp.publish(QUEUE, [body]).await;
        watched.reaches("sink_records", count).await;
    }
    watched.run.kill().await;
    let stored = db.sql.rows("SELECT id, n, j FROM t ORDER BY id").await;
    assert_eq!(stored, json!([{"id": 1, "n": null, "j": null}, {"id": 2, "n": 1.5, "j": []}]));
}

#[tokio::test]
async fn rows_copied_but_not_committed_stay_in_the_queue() {
    let (db, queue) = (Db::postgres().await, Queue::new().await);
    let watched = Watched::start(&db, &queue, json!({})).await;
    let wait_in_commit = "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON t INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION wait();
        DO 'BEGIN PERFORM pg_advisory_lock(1); END'";
    let _lock = db.sql.hold(wait_in_commit).await.unwrap();
    queue.publish(1..=100).await;
    let waiting = "SELECT 1 FROM pg_stat_activity
        WHERE datname = current_database() AND query = 'COMMIT' AND wait_event = 'advisory'";
    eventually("the commit waits", async || !db.sql.run(waiting).await.is_empty()).await;
    watched.run.kill().await;
    queue.abandoned().await;
    assert_ids(&queue.amqp.drain_ids(QUEUE).await, 1..=100);
}

#[tokio::test]
async fn postgres_restart_and_crash_lose_nothing_and_dead_letter_nothing() {
    let (server, queue) = (Postgres::start().await, Queue::new().await);
    let db = Db::on(&server).await;
    let mut watched = Watched::start(&db, &queue, json!({"batch_size": 20})).await;
    for (round, crash) in [(0, false), (1, true)] {
        let outage = async {
            watched.reaches("sink_records", round * 3000 + 100).await;
            if crash { server.crash().await } else { server.stop().await }
        };
        tokio::join!(queue.publish(round * 3000 + 1..=round * 3000 + 2900), outage);
        queue.publish(round * 3000 + 2901..=(round + 1) * 3000).await;
        server.boot().await;
        watched.reaches("sink_records", (round + 1) * 3000).await;
    }
    watched.run.terminate().await.assert_exit(0, "reconnected");
    assert_ids_at_least_once(&db.message_ids("t").await, 1..=6000);
    assert_ids(&db.dead_ids(), []);
    assert_ids(&queue.amqp.drain_ids(QUEUE).await, []);
}

#[tokio::test]
async fn duckdb_file_locked_at_the_start_leaves_the_queue_untouched() {
    let (db, queue) = (Db::duckdb(), Queue::new().await);
    queue.publish(1..=10).await;
    let _lock = db.sql.hold("CREATE TABLE other (id INT)").await.unwrap();
    let run = db.faucet.run(db.pipeline(queue.drain(), json!({}))).await;
    run.assert_exit(1, "rabbitmq.duckdb is locked by another program");
    let left = queue.amqp.drain(QUEUE).await;
    assert!(left.iter().all(|message| !message.redelivered));
    assert_ids(&faucet_testkit::ids_of(left.iter().map(|message| &message.data)), 1..=10);
}

#[tokio::test]
async fn duckdb_file_is_free_while_idle_and_waited_for_while_locked() {
    let (db, queue) = (Db::duckdb(), Queue::new().await);
    let mut watched = Watched::start(&db, &queue, json!({})).await;
    queue.publish(1..=100).await;
    watched.reaches("sink_records", 100).await;
    let mut lock = None;
    let taken = async || {
        lock = db.sql.hold("ALTER TABLE t ADD COLUMN seen INT DEFAULT 1").await;
        lock.is_some()
    };
    watched.run.until("the file is released", taken).await;
    queue.publish(101..=200).await;
    watched.run.until_logged("is locked by another program").await;
    drop(lock);
    watched.reaches("sink_records", 200).await;
    watched.run.terminate().await.assert_success();
    assert_ids(&db.message_ids("t WHERE seen = 1").await, 1..=200);
    assert_ids(&db.dead_ids(), []);
}
