//! W13: Postgres into a queue, through its changes and through an outbox.
//!
//! faucet and the bare publisher are timed from start to exit. The peers do not end by themselves,
//! so they are timed from their first message to their last, which leaves out Python's and Java's start.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use faucet_testkit::lapin::options::BasicConsumeOptions;
use faucet_testkit::postgres::Postgres;
use faucet_testkit::sql::SqlClient;
use faucet_testkit::{QueueKind, check_ids, eventually, tools};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::queues::{KINDS, Queues};
use crate::bench::mq_bridge::{self, DEFAULTS, TUNED};
use crate::bench::{Bench, Contender, FAUCET, Sample, Shape};

const BARE: &str = "bare socket";
const DEBEZIUM: [&str; 3] = [
    "io.debezium:debezium-embedded:3.4.3.Final",
    "io.debezium:debezium-connector-postgres:3.4.3.Final",
    "com.rabbitmq:amqp-client:5.39.0",
];
const DEBEZIUM_PEER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../testkit/peers/DebeziumPeer.java");

/// The slot `start` stays before the changes, and each run reads a copy of it.
const ORDERS: &str =
    "CREATE TABLE t (id bigint PRIMARY KEY, region text, status text, amount numeric(8, 2),
        name text, email text, created_at timestamptz, note text);
    CREATE PUBLICATION faucet_bench FOR TABLE t;
    SELECT pg_create_logical_replication_slot('start', 'pgoutput')";

struct Database {
    server: Postgres,
    sql: SqlClient,
    url: String,
}

impl Database {
    async fn start(set_up: &str) -> Result<Self> {
        let server = Postgres::start().await;
        let (sql, url) = (server.client("postgres"), server.url("postgres") + "?sslmode=disable");
        sql.try_run(set_up).await?;
        Ok(Self { server, sql, url })
    }

    /// Adds orders of about the size of the other workloads' rows.
    async fn insert_orders(&self, rows: u64, a_commit: u64) -> Result<()> {
        let inserts = format!(
            "SET synchronous_commit = off; DO $$ BEGIN FOR low IN 1..{rows} BY {a_commit} LOOP
                INSERT INTO t SELECT n, (ARRAY['eu', 'us', 'apac'])[n % 3 + 1], 'created', n % 99991 / 100.0,
                    'User ' || n % 99991, 'user' || n % 99991 || '@example.com', now(), md5(n::text) || left(md5((-n)::text), 20)
                FROM generate_series(low, least(low + {a_commit} - 1, {rows})) AS n;
                COMMIT;
            END LOOP; END $$; CHECKPOINT"
        );
        self.sql.try_run(&inserts).await.map(drop)
    }

    async fn rewind(&self) -> Result<()> {
        let is_free = async || {
            self.sql.run("SELECT 1 FROM pg_replication_slots WHERE active").await.is_empty()
        };
        eventually("the last reader has gone", is_free).await;
        let rewind = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name <> 'start';
            SELECT pg_copy_logical_replication_slot('start', 'faucet_bench')";
        self.sql.try_run(rewind).await.map(drop)
    }

    fn faucet(&self, bench: &Bench, is_outbox: bool, mode: &str, sink: Value) -> Result<Contender> {
        let (kind, mut config) = match is_outbox {
            true => ("postgres_outbox", json!({"table_name": "t"})),
            false => ("postgres_cdc", json!({"tables": ["t"]})),
        };
        (config["connection_url"], config["mode"]) = (self.url.clone().into(), mode.into());
        Ok(bench
            .pipelines(&json!({"source": {"type": kind, "config": config}, "sink": sink}))?
            .remove(0))
    }

    fn debezium(&self, bench: &Bench, broker: &str) -> Result<Contender> {
        let jars = tools::maven_jars(&DEBEZIUM)?.join("*");
        let path = env::join_paths([tools::java_classes(Path::new(DEBEZIUM_PEER), &jars)?, jars])?;
        let settings = format!(
            "name=bench topic.prefix=bench connector.class=io.debezium.connector.postgresql.PostgresConnector
            database.hostname=127.0.0.1 database.port={} database.user={} database.password={}
            database.dbname=postgres database.sslmode=disable plugin.name=pgoutput slot.name=faucet_bench
            publication.name=faucet_bench converter.schemas.enable=false
            snapshot.mode=configuration_based snapshot.mode.configuration.based.start.stream=true
            offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            self.server.port,
            Postgres::USER,
            Postgres::PASSWORD
        );
        let arguments =
            ["DebeziumPeer", broker, "out"].into_iter().chain(settings.split_whitespace());
        let java = [tools::java()?.into(), "-cp".into(), path];
        Ok(bench.program("Debezium", java.into_iter().chain(arguments.map(OsString::from))))
    }
}

pub async fn to_queue(bench: &Bench) -> Result<()> {
    let (rows, database) = (bench.rows(100_000), Database::start(ORDERS).await?);
    database.insert_orders(rows, 10).await?;
    // The bare publisher sends the very bodies that faucet does.
    database.rewind().await?;
    let file = json!({"type": "file", "config": {"path": "changes.jsonl"}});
    bench.remove("changes.jsonl")?;
    database.faucet(bench, false, "static", file)?.run().await?;

    let queues = Queues::new(bench, QueueKind::Classic).await;
    let (broker, port) = (queues.vhost.url(), queues.vhost.ports.amqp);
    let usual = json!({
        "input": {"postgres_cdc": {"url": database.url, "publication": "faucet_bench", "slot_name": "faucet_bench"}},
        "output": {"amqp": {"url": broker, "queue": "out"}},
    });
    let mut tuned = usual.clone();
    tuned["concurrency"] = 4.into();
    let contenders = [
        database.faucet(bench, false, "static", queues.sink("out"))?,
        queues.publisher(port, &bench.path("changes.jsonl"), &["--key", "out"]),
        mq_bridge::contender(bench, DEFAULTS, &usual)?,
        mq_bridge::contender(bench, TUNED, &tuned)?,
        database.debezium(bench, &broker)?,
    ];
    let turn = async |contender: &Contender| {
        database.rewind().await?;
        queues.renew("out").await;
        if [FAUCET, BARE].contains(&&*contender.name) {
            let sample = contender.run().await?;
            return queues.check("out", 1..=rows).await.map(|()| sample);
        }
        let (sample, seconds) = contender.run_until(filling(&queues, rows)).await?;
        let mut ids = queues.amqp.drain_ids("out").await;
        ids.sort_unstable();
        check_ids(&ids, 1..=rows).map(|()| Sample { seconds, ..sample })
    };
    bench.compare("W13 changes to queue, classic", rows, &contenders, turn).await
}

/// The seconds from the queue's first message to its last.
async fn filling(queues: &Queues<'_>, rows: u64) -> Result<f64> {
    eventually("the first message comes", async || queues.amqp.depth("out").await > 0).await;
    let since = Instant::now();
    eventually("the last message comes", async || queues.amqp.depth("out").await as u64 >= rows)
        .await;
    Ok(since.elapsed().as_secs_f64())
}

pub async fn outbox(bench: &Bench) -> Result<()> {
    let (rows, tables) =
        (bench.rows(100_000), "CREATE TABLE t (id bigserial PRIMARY KEY, payload json)");
    let (database, input) = (Database::start(tables).await?, bench.input(Shape::default(), rows)?);
    let fill = format!(
        "TRUNCATE t RESTART IDENTITY;\n\\copy t (payload) FROM '{}'\nCHECKPOINT",
        input.display()
    );
    for kind in KINDS {
        let queues = Queues::new(bench, kind).await;
        let contenders = [
            database.faucet(bench, true, "static", queues.sink("out"))?,
            queues.publisher(queues.vhost.ports.amqp, &input, &["--key", "out"]),
        ];
        let turn = async |contender: &Contender| {
            database.sql.try_run(&fill).await?;
            queues.renew("out").await;
            let sample = contender.run().await?;
            let left = database.sql.ids("SELECT count(*) FROM t").await[0];
            ensure!(left == 0 || contender.name == BARE, "{left} rows are still in the outbox");
            queues.check("out", 1..=rows).await.map(|()| sample)
        };
        bench
            .compare(&format!("W13 outbox to queue, {}", kind.name()), rows, &contenders, turn)
            .await?;
    }
    Ok(())
}

pub async fn one_transaction(bench: &Bench) -> Result<()> {
    let (rows, database) = (bench.rows(500_000), Database::start(ORDERS).await?);
    database.insert_orders(rows, rows).await?;
    let queues = Queues::new(bench, QueueKind::Classic).await;
    let contenders = [database.faucet(bench, false, "static", queues.sink("out"))?];
    let turn = async |contender: &Contender| {
        database.rewind().await?;
        queues.renew("out").await;
        let sample = contender.run().await?;
        // The queue is read in pieces, since the benchmark itself could not hold it.
        for first in (1..=rows).step_by(100_000) {
            let last = rows.min(first + 99_999);
            let messages = queues.amqp.take("out", (last - first + 1) as usize).await;
            check_ids(&faucet_testkit::ids_of(messages.iter().map(|it| &it.data)), first..=last)?;
        }
        queues.check_empty("out").await.map(|()| sample)
    };
    bench.compare("W13 one transaction to queue, classic", rows, &contenders, turn).await
}

/// Each row holds the time just before its commit.
pub async fn latency(bench: &Bench) -> Result<()> {
    const CLIENTS: u64 = 4;
    const INSERT: &str = "INSERT INTO t (payload) VALUES (json_build_object('micros', (extract(epoch FROM clock_timestamp()) * 1e6)::bigint))";
    let rows = bench.rows(4000).min(60_000).next_multiple_of(CLIENTS);
    let database =
        Database::start("CREATE TABLE t (id bigserial PRIMARY KEY, payload json)").await?;
    std::fs::write(bench.path("insert.sql"), INSERT)?;
    let queues = Queues::new(bench, QueueKind::Classic).await;
    for (is_outbox, title) in [(false, "changes"), (true, "outbox")] {
        database.sql.try_run("TRUNCATE t").await?;
        let contenders = [database.faucet(bench, is_outbox, "streaming", queues.sink("out"))?];
        let turn = async |contender: &Contender| {
            queues.renew("out").await;
            let work = async {
                // One row shows that it is reading.
                database.sql.try_run(INSERT).await?;
                queues.amqp.take("out", 1).await;
                let mut writers =
                    tokio::process::Command::new(database.server.programs.join("pgbench"));
                writers
                    .args(["--no-vacuum", "--rate=1000", "--protocol=prepared", "--file"])
                    .arg(bench.path("insert.sql"));
                writers.args([
                    format!("--client={CLIENTS}"),
                    format!("--transactions={}", rows / CLIENTS),
                ]);
                let writers = writers.arg(&database.url).stdout(Stdio::null()).kill_on_drop(true);
                let written = async {
                    writers.status().await?.success().then_some(()).context("pgbench failed")
                };
                tokio::try_join!(delays(&queues, rows), written).map(|(delays, ())| delays)
            };
            let (sample, delays) = contender.run_until(work).await?;
            let percentile = |p: usize| Some(delays[delays.len() * p / 100].as_secs_f64() * 1e3);
            Ok(Sample { p50_ms: percentile(50), p99_ms: percentile(99), ..sample })
        };
        bench
            .compare(&format!("W13 latency at 1,000 a second, {title}"), rows, &contenders, turn)
            .await?;
    }
    Ok(())
}

/// In ascending order.
async fn delays(queues: &Queues<'_>, rows: u64) -> Result<Vec<Duration>> {
    let (amqp, mut delays) = (queues.vhost.client().await, Vec::new());
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut consumer =
        amqp.channel.basic_consume("out".into(), "".into(), options, Default::default()).await?;
    for _ in 0..rows {
        let delivery = consumer.next().await.context("the consumer was cancelled")??;
        let (now, body) =
            (SystemTime::UNIX_EPOCH.elapsed()?, serde_json::from_slice::<Value>(&delivery.data)?);
        let micros = body.pointer("/after/payload").unwrap_or(&body)["micros"].as_u64();
        delays.push(
            now.saturating_sub(Duration::from_micros(micros.context("a message has no time")?)),
        );
    }
    amqp.connection.close(200, "done".into()).await?;
    delays.sort_unstable();
    Ok(delays)
}
