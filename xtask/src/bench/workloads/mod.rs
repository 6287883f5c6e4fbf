//! The list of workloads.

mod archives;
mod batch;
mod changes;
mod codecs;
mod distance;
mod files;
mod fleet;
mod http;
mod kafka;
mod latency;
mod publish;
mod queue_tools;
mod queues;
mod relay;
mod startup;
mod streams;
mod tables;
mod transforms;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser};
use futures_util::future::LocalBoxFuture;

use super::Bench;

pub struct Workload {
    pub name: &'static str,
    about: &'static str,
    /// The features of faucet-cli that it needs, beyond the default ones.
    pub features: &'static [&'static str],
    pub run: fn(&Bench) -> LocalBoxFuture<'_, Result<()>>,
}

/// A name, an `async fn(&Bench) -> Result<()>`, a line of help, and any features.
macro_rules! workload {
    ($name:literal, $run:path, $about:literal $(, $feature:literal)*) => {
        Workload {
            name: $name,
            about: $about,
            features: &[$($feature),*],
            run: |bench| Box::pin($run(bench)),
        }
    };
}

const ALL: &[Workload] = &[
    workload!("w1", publish::plain, "File to queue, classic and quorum"),
    workload!("w1-routed", publish::routed, "File to queue, routed by a field of nested rows"),
    workload!("w1-library", publish::library, "File to queue from a program that uses the crates"),
    workload!("w1-unroutable", publish::unroutable, "File to queue, every tenth row unroutable"),
    workload!("w1-tls", publish::tls, "File to queue over TLS"),
    workload!("w1-small", publish::small, "File to queue, rows of 50 bytes"),
    workload!("w1-large", publish::large, "File to queue, rows of 1 MiB"),
    workload!("batch", batch::file_to_queue, "File to queue in arrays, against single messages"),
    workload!("w2", relay::queue_to_queue, "Queue to queue, classic and quorum"),
    workload!("w2-console", fleet::console, "Queue to queue with an open console and a tap"),
    workload!("fleet-idle", fleet::idle, "Peak memory of 100 idle pipelines in one process"),
    workload!("w3", relay::queue_to_file, "Queue to file, classic and quorum"),
    workload!("w4", streams::file_to_stream, "File to stream"),
    workload!("w4-sub-entries", streams::file_to_sub_entries, "File to stream in sub-entries"),
    workload!("w5", streams::stream_to_file, "Stream to file"),
    workload!("w6", transforms::w6, "JSON Lines through filter, drop and set, against DuckDB"),
    workload!("w6-jq", transforms::w6_jq, "The same as one jq program"),
    workload!("w8-kafka", kafka::from_queue, "Queue to Kafka, against W3", "sink-kafka"),
    workload!("w8-kafka-file", kafka::from_file, "File to Kafka, against kcat", "sink-kafka"),
    workload!("w8-kafka-read", kafka::to_file, "Kafka to file, against kcat", "source-kafka"),
    workload!("transforms", transforms::each, "JSON Lines through each transform alone"),
    workload!("w7", files::csv_to_json_lines, "CSV to JSON Lines"),
    workload!("formats", files::formats, "Each file format, written and read back"),
    workload!("w8-duckdb", tables::into_duckdb, "File and queue to DuckDB", "sink-duckdb"),
    workload!("w8-postgres", tables::into_postgres, "File and queue to Postgres"),
    workload!("w9", codecs::each, "Each codec: decode, set a field, encode", "avro", "protobuf"),
    workload!(
        "w13",
        changes::to_queue,
        "Postgres changes to queue, against mq-bridge and Debezium"
    ),
    workload!("w13-outbox", changes::outbox, "Postgres outbox to queue, classic and quorum"),
    workload!("w13-latency", changes::latency, "From commit to queue at 1,000 rows a second"),
    workload!("w13-transaction", changes::one_transaction, "Peak memory on one large transaction"),
    workload!("w15", distance::run, "W1, W2, W4 and W5 over 40 ms of round trip"),
    workload!("w10", queue_tools::search_and_move, "queue search and move, against W3 and W2"),
    workload!("w11", http::queue_to_nginx, "Queue to nginx, against mq-bridge"),
    workload!("w12", http::wrk_to_queue, "wrk to queue, against mq-bridge"),
    workload!("w14", archives::file_to_parquet, "File to Parquet, against DuckDB", "parquet"),
    workload!("w14-s3", archives::queue_to_s3, "Queue to Parquet on S3", "parquet", "s3"),
    workload!("latency", latency::run, "Queue to queue at 1,000 messages a second"),
    workload!("backlog", relay::backlog, "Peak memory on a backlog of 1 MiB messages"),
    workload!("startup", startup::run, "validate, and a run of ten rows"),
];

pub fn parser() -> PossibleValuesParser {
    ALL.iter().map(|workload| PossibleValue::new(workload.name).help(workload.about)).into()
}

pub fn named(names: &[String]) -> Vec<&'static Workload> {
    let is_named = |workload: &&Workload| names.iter().any(|name| name == workload.name);
    ALL.iter().filter(|workload| names.is_empty() || is_named(workload)).collect()
}
