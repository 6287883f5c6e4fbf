//! Archives on disk and in a real S3 server, read back with DuckDB and pyarrow.

mod columns;
mod conformance;
mod faults;
mod guide;
mod parts;
mod restoring;
mod windows;

use std::path::PathBuf;

use faucet_testkit::s3::Bucket;
use faucet_testkit::{Amqp, Faucet, PythonPeer, QueueKind, Running, Vhost, duckdb, json_lines};
use serde_json::{Value, json};

/// Makes a module with the scenario as one test for each store.
macro_rules! on_disk_and_in_s3 {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use $crate::archives::Rig;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn disk() {
                super::$scenario(Rig::on_disk()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn s3() {
                super::$scenario(Rig::in_s3().await).await;
            }
        }
    )*};
}
use on_disk_and_in_s3;

pub struct Rig {
    faucet: Faucet,
    bucket: Option<Bucket>,
}

impl Rig {
    fn on_disk() -> Self {
        Self { faucet: crate::faucet(), bucket: None }
    }

    async fn in_s3() -> Self {
        Self { faucet: crate::faucet(), bucket: Some(Bucket::fresh().await) }
    }

    /// The settings of a source or sink for `path` in this rig's store.
    fn config(&self, path: &str, mut config: Value) -> Value {
        config["path"] = json!(self.faucet.path(path));
        if let Some(bucket) = &self.bucket {
            (config["path"], config["s3"]) =
                (bucket.path(path).into(), Bucket::settings(bucket.port));
        }
        config
    }

    fn file(&self, path: &str, config: Value) -> Value {
        json!({"type": "file", "config": self.config(path, config)})
    }

    /// A source of these rows, which is on disk.
    fn input(&self, rows: impl IntoIterator<Item = impl ToString>) -> Value {
        self.faucet.write("in.jsonl", json_lines(rows));
        crate::file("in.jsonl")
    }

    /// Brings the store's files into the working directory, where the other calls look.
    async fn fetch(&self) {
        if let Some(bucket) = &self.bucket {
            bucket.download(&self.faucet.path("")).await;
        }
    }

    fn files(&self, pattern: &str) -> Vec<PathBuf> {
        glob::glob(self.faucet.path(pattern).to_str().unwrap()).unwrap().flatten().collect()
    }

    async fn duckdb(&self, sql: &str) -> Vec<String> {
        let directory = self.faucet.path("");
        let sql = format!("SET file_search_path = '{}'; {sql}", directory.display());
        duckdb::client(":memory:".as_ref()).run(&sql).await
    }

    /// The ids in the files that match, in the order of their names, as DuckDB reads them.
    async fn ids(&self, pattern: &str) -> Vec<u64> {
        self.fetch().await;
        let ids = match self.files(pattern).is_empty() {
            true => Vec::new(),
            false => self.duckdb(&format!("SELECT id FROM '{pattern}'")).await,
        };
        ids.iter().map(|id| id.parse().unwrap()).collect()
    }

    async fn pyarrow(&self, command: &str, argument: &str) -> Vec<Value> {
        let lines = PythonPeer::Arrow.run(&self.faucet.path(""), &[command, argument]).await;
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The queue `in`, in a vhost of its own.
struct Queue {
    vhost: Vhost,
    amqp: Amqp,
}

impl Queue {
    async fn holding(rows: Vec<String>) -> Self {
        let vhost = Vhost::fresh().await;
        let amqp = vhost.client().await;
        amqp.declare_queue("in", QueueKind::Classic).await;
        amqp.publish("in", rows).await;
        Self { vhost, amqp }
    }

    fn source(&self, mut config: Value) -> Value {
        (config["url"], config["queue"]) = (self.vhost.url().into(), "in".into());
        json!({"type": "rabbitmq", "config": config})
    }

    /// The ids that nobody has acknowledged.
    async fn rest(&self) -> Vec<u64> {
        faucet_testkit::eventually("its consumers are gone", async || {
            self.amqp.consumers("in").await == 0
        })
        .await;
        self.amqp.drain_ids("in").await
    }
}

fn pipeline(source: Value, sink: Value) -> Value {
    json!({"version": 1, "name": "archive", "pipeline": {"source": source, "sink": sink}})
}

fn with_metrics(mut pipeline: Value, port: u16) -> Value {
    pipeline["observability"] = json!({"prometheus": {"listen": format!("127.0.0.1:{port}")}});
    pipeline
}

async fn until_delivered(run: &mut Running, port: u16, rows: u64) {
    let delivered =
        || faucet_testkit::metric(port, "faucet_sink_records_total", &[("node", "sink")]);
    run.until("rows are delivered", async || delivered().await >= Some(rows as f64)).await;
}

/// A size that the environment may raise.
fn size(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |text| text.parse().unwrap())
}

fn peak_mib(run: &Running) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    peak.parse::<u64>().unwrap() >> 10
}
