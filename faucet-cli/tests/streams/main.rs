//! The `rabbitmq_stream` source and sink, through the real binary and against real brokers.

#![cfg(feature = "default")]

mod config;
mod conformance;
mod deduplicate;
mod faults;
mod filtering;
mod impostor;
mod java;
mod newer_brokers;
mod peers;
mod resume;
mod routing;
mod shape;
mod start;
mod upgrade;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use faucet_testkit::{Faucet, Proxy, Running, Vhost, ids_of, json_lines, rows};
use serde_json::{Value, json};

const SCHEME: &str = "rabbitmq-stream";

/// The binary, and a vhost for it to work on.
struct Lab {
    faucet: Faucet,
    vhost: Vhost,
}

impl Lab {
    async fn new() -> Self {
        Self::on(Vhost::fresh().await)
    }

    fn on(vhost: Vhost) -> Self {
        Self { faucet: Faucet::new(env!("CARGO_BIN_EXE_faucet")), vhost }
    }

    /// A source or sink on the stream `s`, unless `config` names another.
    fn stream(&self, config: Value) -> Value {
        let mut defaults = json!({"url": self.vhost.stream_url()});
        if config.get("super_stream").is_none() {
            defaults["stream"] = "s".into();
        }
        json!({"type": "rabbitmq_stream", "config": merged(defaults, config)})
    }

    /// A proxy in front of the broker, and a stream source or sink that goes through it.
    async fn proxied(&self, config: Value) -> (Proxy, Value) {
        let proxy = Proxy::start(self.vhost.ports.stream).await;
        let url = self.vhost.url_at(SCHEME, proxy.port);
        (proxy, self.stream(merged(json!({"url": url}), config)))
    }

    /// Starts a pipeline from a file of its own, so that several can run side by side.
    fn start(&self, pipeline: &Value) -> Running {
        let file = unique("pipeline", "yaml");
        self.faucet.write(&file, pipeline.to_string());
        self.faucet.spawn(&["run", &file, "--output", "json"])
    }

    async fn run(&self, pipeline: &Value) -> faucet_testkit::Finished {
        self.start(pipeline).wait().await
    }

    fn input(&self, lines: impl IntoIterator<Item = impl ToString>) -> Value {
        let name = unique("in", "jsonl");
        self.faucet.write(&name, json_lines(lines));
        file(&name)
    }

    /// Writes numbered rows, creating the stream if need be.
    async fn write(&self, config: Value, ids: RangeInclusive<u64>) {
        let sink = self.stream(merged(json!({"create": true}), config));
        self.run(&pipeline(self.input(rows(ids)), sink)).await.assert_success();
    }

    /// All that a static source gives.
    async fn read(&self, config: Value) -> Vec<String> {
        let (source, name) = (merged(json!({"mode": "static"}), config), unique("out", "jsonl"));
        self.run(&pipeline(self.stream(source), file(&name))).await.assert_success();
        self.faucet.lines(&name)
    }

    async fn ids(&self, config: Value) -> Vec<u64> {
        ids_of(self.read(config).await)
    }

    async fn until_written(&self, run: &mut Running, file: &str, id: u64) {
        run.until(&format!("row {id} is written"), async || self.faucet.ids(file).contains(&id))
            .await;
    }
}

fn unique(stem: &str, extension: &str) -> String {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    format!("{stem}{}.{extension}", MADE.fetch_add(1, Relaxed))
}

fn file(path: &str) -> Value {
    json!({"type": "file", "config": {"path": path}})
}

fn pipeline(source: Value, sink: Value) -> Value {
    let resilience = json!({"retry": {"base_ms": 20, "max_ms": 500}});
    json!({"version": 1, "name": "test", "pipeline": {"source": source, "sink": sink}, "resilience": resilience})
}

fn with_state(pipeline: Value) -> Value {
    merged(pipeline, json!({"pipeline": {"state": file("state")}}))
}

fn with_dlq(pipeline: Value) -> Value {
    merged(pipeline, json!({"pipeline": {"dlq": {"sink": file("dead.jsonl")}}}))
}

fn paced(pipeline: Value, rate: u64) -> Value {
    merged(pipeline, json!({"limits": {"records_per_second": rate}}))
}

fn merged(base: Value, over: Value) -> Value {
    let (Value::Object(mut base), Value::Object(over)) = (base, over.clone()) else { return over };
    for (key, value) in over {
        let slot = base.entry(key).or_insert(Value::Null);
        *slot = merged(slot.take(), value);
    }
    base.into()
}

fn parsed(lines: &[String]) -> Vec<Value> {
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The ids as they first came, without the repeats that a fault may cause.
fn first_sightings(ids: Vec<u64>) -> Vec<u64> {
    Vec::from_iter(indexmap::IndexSet::<u64>::from_iter(ids))
}
