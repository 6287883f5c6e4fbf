//! The slot and the publication of `postgres_cdc`, and what they may cost the server.

use faucet_testkit::postgres::Postgres;
use faucet_testkit::sql::SqlClient;
use faucet_testkit::{Running, Vhost, eventually, free_port, metric};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{OUT, Origin, ops};
use crate::db::{QUEUE, Queue};

on_each_version!(
    lost_slot_stops_the_run_and_is_not_made_again,
    slot_that_was_moved_stops_the_run,
    other_reader_of_the_slot_is_not_taken_for_a_replica,
    lost_publication_stops_the_run,
    table_whose_writes_a_publication_would_break_is_refused,
    snapshot_that_is_cut_short_starts_again_and_misses_no_delete,
    doctor_and_preview_make_nothing_and_name_each_missing_right,
    wal_does_not_pile_up_and_the_server_can_stop_while_the_sink_is_blocked,
);

const CREATE: &str = "CREATE TABLE t (id int PRIMARY KEY)";

impl Origin<'_> {
    async fn has_nothing_of_faucet(&self) -> bool {
        self.holds("NOT EXISTS (SELECT FROM pg_publication) AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())").await
    }

    async fn streaming(&self) -> Running {
        let mut running = self.faucet.start(self.capture(json!({})));
        self.until_streaming(&mut running).await;
        running
    }

    fn to_full_queue(&self, queue: &Queue) -> Value {
        self.pipeline(self.source("postgres_cdc", json!({"tables": ["t"]})), queue.sink())
    }
}

async fn lost_slot_stops_the_run_and_is_not_made_again(origin: Origin<'_>) {
    origin.sql.run(&format!("{CREATE}; INSERT INTO t VALUES (1)")).await;
    let (running, slot) = (origin.streaming().await, origin.slot());
    running.signal(Signal::SIGSTOP);
    let drop = format!(
        "SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots WHERE slot_name = '{slot}';
        SELECT pg_drop_replication_slot('{slot}')"
    );
    origin.sql.run(&drop).await;
    running.signal(Signal::SIGCONT);
    running.wait().await.assert_exit(1, &format!("slot \"{slot}\" is gone"));
    origin.faucet.run(origin.capture(json!({}))).await.assert_exit(1, "is gone");
    assert!(
        origin
            .doctor(origin.capture(json!({})))
            .await
            .assert_exit(1, "")
            .stdout
            .contains("is gone")
    );

    origin.sql.run(&format!("DROP PUBLICATION {slot}")).await;
    assert!(origin.has_nothing_of_faucet().await);
    assert_eq!(ops(&origin.catch_up(json!({})).await), ["snapshot 1"]);
}

async fn slot_that_was_moved_stops_the_run(origin: Origin<'_>) {
    origin.sql.run(CREATE).await;
    let mut pipeline = origin.capture(json!({"mode": "static"}));
    pipeline["pipeline"]["state"] = json!({"type": "file", "config": {"path": "state"}});
    origin.faucet.run(&pipeline).await.assert_success();
    let advance =
        format!("SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())", origin.slot());
    origin.sql.run(&format!("INSERT INTO t VALUES (1); {advance}")).await;
    origin.faucet.run(&pipeline).await.assert_exit(1, "something else has read or moved it");
}

async fn other_reader_of_the_slot_is_not_taken_for_a_replica(origin: Origin<'_>) {
    origin.sql.run(CREATE).await;
    let mut pipeline = origin.capture(json!({"mode": "static"}));
    pipeline["pipeline"]["state"] = json!({"type": "file", "config": {"path": "state"}});
    origin.faucet.run(&pipeline).await.assert_success();
    let slot = origin.slot();
    let flags = format!(
        "--start --slot={slot} -o proto_version=1 -o publication_names={slot} --file=taken --fsync-interval=1 --status-interval=1"
    );
    let mut other = tokio::process::Command::new(origin.server.programs.join("pg_recvlogical"));
    other.args(flags.split(' ')).args(["--dbname", &origin.url]);
    let mut other = other.current_dir(origin.faucet.path("")).kill_on_drop(true).spawn().unwrap();
    let end = origin.sql.run("INSERT INTO t VALUES (1); SELECT pg_current_wal_lsn()").await;
    let is_taken = format!("confirmed_flush_lsn >= '{}'", end[0]);
    eventually("it has taken the row", async || origin.slot_is(&is_taken).await).await;
    let mut running = origin.faucet.start(&pipeline);
    running.until_logged("standing by").await;
    other.kill().await.unwrap();
    running.wait().await.assert_exit(1, "something else has read or moved it");
}

async fn lost_publication_stops_the_run(origin: Origin<'_>) {
    origin.sql.run(CREATE).await;
    let (running, name) = (origin.streaming().await, origin.slot());
    origin.sql.run(&format!("ALTER PUBLICATION {name} DROP TABLE t")).await;
    running.wait().await.assert_exit(1, "lacks table");
    origin.sql.run(&format!("DROP PUBLICATION {name}; INSERT INTO t VALUES (1)")).await;
    origin.faucet.run(origin.capture(json!({}))).await.assert_exit(1, "is gone");
    // Only the stream itself can tell that this one came too late.
    origin
        .sql
        .run(&format!("CREATE PUBLICATION {name} FOR TABLE t; INSERT INTO t VALUES (2)"))
        .await;
    for _ in 0..2 {
        origin.faucet.run(origin.capture(json!({}))).await.assert_exit(1, "or was for a time");
    }
    assert_eq!(origin.faucet.lines(OUT), [""; 0]);
}

async fn table_whose_writes_a_publication_would_break_is_refused(origin: Origin<'_>) {
    let create = "CREATE TABLE keyless (id int); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
        CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        ALTER TABLE part REPLICA IDENTITY NOTHING;
        CREATE TABLE indexed (id int NOT NULL UNIQUE) PARTITION BY LIST (id);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key;
        CREATE TABLE t (id int, twice int GENERATED ALWAYS AS (id * 2) STORED); ALTER TABLE t REPLICA IDENTITY FULL;
        CREATE TABLE child () INHERITS (t); INSERT INTO t VALUES (1); INSERT INTO child VALUES (2)";
    origin.sql.run(create).await;
    for table in ["keyless", "late", "parted", "indexed"] {
        let pipeline = origin.capture(json!({"tables": ["t", table]}));
        origin.faucet.run(&pipeline).await.assert_exit(1, "has no replica identity");
        assert!(
            origin
                .doctor(pipeline)
                .await
                .assert_exit(1, "")
                .stdout
                .contains("has no replica identity")
        );
    }
    assert!(origin.has_nothing_of_faucet().await);
    let snapshot = origin.catch_up(json!({})).await;
    origin.sql.run("UPDATE t SET id = id + 10; UPDATE keyless SET id = 1").await;
    let changes = origin.catch_up(json!({})).await;
    assert_eq!([ops(&snapshot), ops(&changes)], [["snapshot null"], ["update null"]]);
    assert_eq!(changes[0]["before"], snapshot[0]["after"]);
    // Nor is the user told to publish one that is named later.
    let run = origin.faucet.run(origin.capture(json!({"tables": ["t", "keyless"]}))).await;
    assert!(!run.assert_exit(1, "has no replica identity").stderr.contains("ADD TABLE"));
}

async fn snapshot_that_is_cut_short_starts_again_and_misses_no_delete(origin: Origin<'_>) {
    origin.sql.run(&format!("{CREATE}; INSERT INTO t SELECT generate_series(1, 5)")).await;
    let queue = Queue::bounded(Vhost::fresh().await, 2).await;
    let mut first = origin.faucet.start(origin.to_full_queue(&queue));
    first.until("the queue is full", async || queue.amqp.depth(QUEUE).await == 2).await;
    let mut second = origin.faucet.start(origin.capture(json!({})));
    second.until_logged("standing by").await;
    origin.sql.run("DELETE FROM t WHERE id = 1; UPDATE t SET id = 6 WHERE id = 2").await;
    first.kill().await;
    origin.until_streaming(&mut second).await;
    origin.sql.run("INSERT INTO t VALUES (7)").await;
    second.until("all have come", async || origin.faucet.lines(OUT).len() >= 7).await;
    second.terminate().await.assert_exit(0, "cut short");
    assert_eq!(ops(&queue.take(2).await), ["snapshot 1", "snapshot 2"]);
    let expected = [
        "delete 1",
        "delete 2",
        "snapshot 3",
        "snapshot 4",
        "snapshot 5",
        "snapshot 6",
        "insert 7",
    ];
    assert_eq!(ops(&origin.faucet.json_lines(OUT)), expected);
    let slots = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()";
    assert_eq!(origin.sql.run(slots).await, [origin.slot()]);
}

async fn doctor_and_preview_make_nothing_and_name_each_missing_right(mut origin: Origin<'_>) {
    origin.sql.run("CREATE TABLE t (id int PRIMARY KEY, secret text); INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
    let checked = origin.doctor(origin.capture(json!({}))).await;
    assert!(
        checked
            .assert_success()
            .stdout
            .contains(&format!("slot \"{}\" will be created", origin.slot()))
    );
    let shown = origin.faucet.exec(&["preview", "checked.yaml"]).await;
    assert_eq!(faucet_testkit::ids_of(shown.assert_success().stdout.lines()), [1, 2]);

    origin.log_in_as_new_user("").await;
    let (user, checked) = (&origin.name, origin.doctor(origin.capture(json!({}))).await);
    for cure in ["REPLICATION", "permission denied for table t", "owner run CREATE PUBLICATION"] {
        assert!(checked.assert_exit(1, "").stdout.contains(cure), "{}", checked.stdout);
    }
    assert!(origin.has_nothing_of_faucet().await);

    let grant = format!(
        "ALTER USER {user} REPLICATION; GRANT SELECT (id) ON t TO {user};
        CREATE PUBLICATION faucet_{user} FOR TABLE t (id) WHERE (id > 1); ALTER TABLE t ENABLE ROW LEVEL SECURITY"
    );
    origin.sql.run(&grant).await;
    let mut pipeline = origin.capture(json!({}));
    origin.faucet.run(&pipeline).await.assert_exit(1, "makes no slot without it; set state");
    pipeline["pipeline"]["state"] = json!({"type": "file", "config": {"path": "state"}});
    origin.faucet.run(&pipeline).await.assert_exit(1, "row-level security");
    origin.sql.run("ALTER TABLE t DISABLE ROW LEVEL SECURITY").await;
    pipeline["pipeline"]["source"]["config"]["mode"] = "static".into();
    origin.faucet.run(&pipeline).await.assert_success();
    let rows = origin.faucet.json_lines(super::OUT);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["after"])), [&json!({"id": 2})]);
}

async fn wal_does_not_pile_up_and_the_server_can_stop_while_the_sink_is_blocked(
    origin: Origin<'_>,
) {
    const RETAINED: &str = "faucet_source_retained_wal_bytes";
    let server = origin.own_server().await;
    let origin = Origin::on(&server).await;
    origin.sql.run(&format!("{CREATE}; CREATE TABLE busy (n int)")).await;
    let (queue, port) = (Queue::bounded(Vhost::fresh().await, 1).await, free_port());
    let mut pipeline = origin.to_full_queue(&queue);
    pipeline["observability"] = json!({"prometheus": {"listen": format!("127.0.0.1:{port}")}});
    pipeline["limits"] = json!({"max_buffered_bytes": 1 << 16});
    let mut running = origin.faucet.start(pipeline);
    origin.until_streaming(&mut running).await;
    let busy = "INSERT INTO busy SELECT generate_series(1, 40000)";
    let passed = origin.sql.run(&format!("{busy}; SELECT pg_current_wal_lsn()")).await.remove(0);
    let is_freed = async || {
        origin.sql.run("INSERT INTO busy VALUES (0); CHECKPOINT").await;
        origin.slot_is(&format!("restart_lsn >= '{passed}'")).await
    };
    running.until("the WAL is let go of", is_freed).await;

    // The first time faucet has read all and cannot confirm it; the second it has stopped reading.
    for (ids, bytes) in [("1, 3", 1e6), ("4, 100000", 1e7)] {
        origin.sql.run(&format!("INSERT INTO t SELECT generate_series({ids}); {busy}")).await;
        let is_shown =
            async || metric(port, RETAINED, &[("slot", &origin.slot())]).await > Some(bytes);
        running.until("the metric shows the WAL", is_shown).await;
        server.stop().await;
        server.boot().await;
        origin.until_streaming(&mut running).await;
    }
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(queue.take(1).await[0]["after"]["id"].as_u64().unwrap());
    }
    assert_eq!(ids[0], 1);
    assert!(ids[1] > 1 && ids[2] > 1 && ids[1] != ids[2], "{ids:?}");
    running.kill().await;

    eventually("the slot is free", async || origin.slot_is("NOT active").await).await;
    origin.sql.run("ALTER SYSTEM SET max_slot_wal_keep_size = 0; SELECT pg_reload_conf()").await;
    let is_lost = async || {
        origin.sql.run("INSERT INTO busy VALUES (0); SELECT pg_switch_wal(); CHECKPOINT").await;
        origin.slot_is("wal_status = 'lost'").await
    };
    eventually("the slot has lost its WAL", is_lost).await;
    origin.faucet.run(origin.capture(json!({}))).await.assert_exit(1, "has lost its WAL");

    let lower = format!(
        "SELECT pg_drop_replication_slot('{}'); ALTER SYSTEM SET wal_level = replica",
        origin.slot()
    );
    origin.sql.run(&lower).await;
    server.stop().await;
    server.boot().await;
    assert!(
        origin.doctor(origin.capture(json!({}))).await.stdout.contains("SET wal_level = logical")
    );
}

impl<'a> Origin<'a> {
    /// faucet connects to whichever of the two is the primary.
    async fn on_either(primary: &'a Postgres, standby: &Postgres) -> Self {
        let mut origin = Self::on(primary).await;
        let hosts = format!(":{},127.0.0.1:{}/", primary.port, standby.port);
        origin.url = origin.url.replace(&format!(":{}/", primary.port), &hosts)
            + "?target_session_attrs=primary";
        origin.sql.run(&format!("{CREATE}; INSERT INTO t VALUES (1)")).await;
        origin
    }

    async fn until_synchronised(&self, running: &mut Running, follower: &SqlClient) {
        let is_synchronised = async || {
            self.sql.run("SELECT pg_log_standby_snapshot()").await;
            let question = "SELECT pg_sync_replication_slots(); SELECT count(*) FROM pg_replication_slots WHERE NOT temporary";
            follower.try_run(question).await.is_ok_and(|answer| answer.ends_with(&["1".to_owned()]))
        };
        running.until("the standby has the slot", is_synchronised).await;
    }
}

#[tokio::test]
async fn stop_after_a_failover_does_not_move_the_new_servers_slot() {
    let primary = Postgres::start_newest().await;
    let standby = primary.start_standby().await;
    let origin = Origin::on_either(&primary, &standby).await;
    let mut pipeline = origin.capture(json!({}));
    pipeline["resilience"]["retry"] = json!({"base_ms": 200_000, "max_ms": 200_000});
    let (mut running, follower) = (origin.faucet.start(pipeline), standby.client(&origin.name));
    origin.until_streaming(&mut running).await;
    origin.until_synchronised(&mut running, &follower).await;

    // faucet reads the old server's WAL to a place that, on the new one, lies past row 3.
    follower.run("SELECT pg_promote(); INSERT INTO t VALUES (3)").await;
    origin.sql.run("SELECT pg_switch_wal(); INSERT INTO t VALUES (2)").await;
    running.until("it has come", async || origin.faucet.lines(OUT).len() == 2).await;
    primary.crash().await;
    running.until_logged("trying again").await;
    running.terminate().await.assert_success();
    assert_eq!(ops(&origin.catch_up(json!({})).await), ["insert 3"]);
}

#[tokio::test]
async fn slot_survives_a_failover() {
    let primary = Postgres::start_newest().await;
    let standby = primary.start_standby().await;
    let origin = Origin::on_either(&primary, &standby).await;
    let (mut running, follower) = (origin.streaming().await, standby.client(&origin.name));
    origin.until_synchronised(&mut running, &follower).await;

    // This row's commit reaches the standby, and not faucet.
    running.signal(Signal::SIGSTOP);
    let cut = "SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots WHERE slot_type = 'logical'";
    origin.sql.run(&format!("{cut}; INSERT INTO t VALUES (2)")).await;
    eventually("the standby has it", async || follower.ids("SELECT max(id) FROM t").await == [2])
        .await;
    primary.crash().await;
    follower.run("SELECT pg_promote(); INSERT INTO t VALUES (3)").await;
    running.signal(Signal::SIGCONT);
    running.until("all have come", async || origin.faucet.lines(OUT).len() >= 3).await;
    running.terminate().await.assert_success();
    assert_eq!(ops(&origin.faucet.json_lines(OUT)), ["snapshot 1", "insert 2", "insert 3"]);
}
