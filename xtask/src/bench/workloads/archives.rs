//! W14: a file into Parquet, and a queue into Parquet on S3.

use std::fs;

use anyhow::Result;
use faucet_testkit::s3::Bucket;
use faucet_testkit::{check_ids, duckdb};
use serde_json::json;

use super::queues::{KINDS, Queues};
use crate::bench::{Bench, Contender, PEER, Shape};

const TO_FILE: &str = "faucet, to a file (W3)";

/// Checks the ids in Parquet files, as DuckDB reads them.
async fn check(bench: &Bench, files: &str, rows: u64) -> Result<()> {
    let query = format!("SELECT id FROM '{}'", bench.path(files).display());
    check_ids(&duckdb::client(":memory:".as_ref()).ids(&query).await, 1..=rows)
}

pub async fn file_to_parquet(bench: &Bench) -> Result<()> {
    const OUTPUT: &str = "out.parquet";
    let rows = bench.rows(1_000_000);
    let input = bench.input(Shape::default(), rows)?;
    let mut contenders = bench.pipelines(&json!({
        "source": {"type": "file", "config": {"path": input}},
        "sink": {"type": "file", "config": {"path": OUTPUT}},
    }))?;
    contenders.retain(|contender| contender.name != PEER);
    let input = input.display().to_string().replace('\'', "''");
    let sql = format!("COPY (FROM read_json('{input}')) TO '{OUTPUT}' (FORMAT parquet)");
    contenders.push(
        bench.program("DuckDB", [duckdb::program()?.into_os_string(), "-c".into(), sql.into()]),
    );
    let turn = async |contender: &Contender| {
        bench.remove(OUTPUT)?;
        let sample = contender.run().await?;
        check(bench, OUTPUT, rows).await.map(|()| sample)
    };
    bench.compare("W14 JSON Lines to Parquet", rows, &contenders, turn).await
}

pub async fn queue_to_s3(bench: &Bench) -> Result<()> {
    let rows = bench.rows(100_000);
    let input = bench.input(Shape::default(), rows)?;
    for kind in KINDS {
        let (queues, bucket) = (Queues::new(bench, kind).await, Bucket::fresh().await);
        let into = |config| {
            let sink = json!({"type": "file", "config": config});
            anyhow::Ok(
                bench
                    .pipelines(&json!({"source": queues.source("in", rows), "sink": sink}))?
                    .remove(0),
            )
        };
        let archive = into(
            json!({"path": bucket.path("{date}/out.parquet"), "s3": Bucket::settings(bucket.port)}),
        )?;
        let mut file = into(json!({"path": "out.jsonl", "if_exists": "append"}))?;
        file.name = TO_FILE.into();
        let turn = async |contender: &Contender| {
            bench.remove("out.jsonl")?;
            queues.fill("in", &input).await?;
            let sample = contender.run().await?;
            if contender.name == TO_FILE {
                check_ids(&bench.ids("out.jsonl")?, 1..=rows)?;
            } else {
                fs::create_dir(bench.path("bucket"))?;
                bucket.download(&bench.path("bucket")).await;
                bucket.empty().await;
                check(bench, "bucket/*/*.parquet", rows).await?;
                fs::remove_dir_all(bench.path("bucket"))?;
            }
            queues.check_empty("in").await.map(|()| sample)
        };
        let title = format!("W14 queue to Parquet on S3, {}", kind.name());
        bench.compare(&title, rows, &[archive, file], turn).await?;
    }
    Ok(())
}
