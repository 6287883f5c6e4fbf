//! W6 and each transform's own rate: JSON Lines through steps into JSON Lines.

use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Result, ensure};
use faucet_testkit::{check_ids, duckdb};
use serde_json::{Value, json};

use crate::bench::{Bench, Contender, PEER, Shape};

const OUTPUT: &str = "out.jsonl";
const W6_SQL: &str = "SELECT * EXCLUDE (note), 'shop' AS origin FROM input WHERE status <> 'void'";

struct Job {
    steps: Vec<Value>,
    nested: bool,
    /// How many times the row with this id comes out.
    copies: fn(u64) -> usize,
    /// Whether an output row shows the steps' work.
    is_done: fn(&Value) -> bool,
    /// The same work for DuckDB, on the table `input`.
    sql: Option<&'static str>,
}

fn step(kind: &str, config: Value) -> Value {
    json!({"type": kind, "config": config})
}

fn job(kind: &str, config: Value, is_done: fn(&Value) -> bool) -> Job {
    Job { steps: vec![step(kind, config)], nested: true, copies: |_| 1, is_done, sql: None }
}

fn filter() -> Job {
    let config = json!({"path": "status", "op": "eq", "value": "created"});
    Job { copies: |id| id as usize % 2, ..job("filter", config, |row| row["status"] == "created") }
}

fn drop() -> Job {
    job("drop", json!({"fields": ["note"]}), |row| row.get("note").is_none())
}

fn set() -> Job {
    job("set", json!({"values": {"origin": "shop"}}), |row| row["origin"] == "shop")
}

/// Every row passes, so that the later steps and the writer do their whole work.
fn w6_job(steps: Vec<Value>) -> Job {
    let is_done = |row: &Value| row.get("note").is_none() && row["origin"] == "shop";
    Job { steps, nested: false, copies: |_| 1, is_done, sql: Some(W6_SQL) }
}

pub async fn w6(bench: &Bench) -> Result<()> {
    let filter = step("filter", json!({"path": "status", "op": "ne", "value": "void"}));
    let job = w6_job([vec![filter], drop().steps, set().steps].concat());
    compare(bench, "W6 JSON Lines, filter + drop + set", bench.rows(1_000_000), &job).await
}

pub async fn w6_jq(bench: &Bench) -> Result<()> {
    let program = r#"select(.status != "void") | del(.note) | .origin = "shop""#;
    let job = w6_job(vec![step("jq", json!({"program": program}))]);
    compare(bench, "W6-jq JSON Lines, the same in jq", bench.rows(1_000_000), &job).await
}

pub async fn each(bench: &Bench) -> Result<()> {
    for job in jobs() {
        let kinds: Vec<_> = job.steps.iter().filter_map(|step| step["type"].as_str()).collect();
        let title = if kinds.is_empty() { "none".to_owned() } else { kinds.join(" + ") };
        compare(bench, &format!("Transform: {title}"), bench.rows(300_000), &job).await?;
    }
    Ok(())
}

fn jobs() -> Vec<Job> {
    let fields = |name: &str| json!({"fields": [name]});
    let encode = || job("json_encode", fields("customer"), |row| row["customer"].is_string());
    let parse = job("json_parse", fields("customer"), |row| row["customer"].is_object());
    let types = json!({"fields": {"amount": "string", "created_at": "timestamp"}});
    let columns = json!({"id": {"type": "int"}, "email": {"path": "customer.email"}});
    let explode = json!({"path": "customer.tags"});
    let program = "{id, email: .customer.email, large: (.amount > 500)}";
    vec![
        Job { steps: Vec::new(), is_done: |row| row["note"].is_string(), ..drop() },
        filter(),
        drop(),
        set(),
        job("select", json!({"fields": ["id", "amount"]}), |row| row.get("note").is_none()),
        job("redact", fields("note"), |row| row["note"] == "***"),
        job("hash", fields("region"), |row| row["region"].as_str().map(str::len) == Some(64)),
        job("rename_field", json!({"fields": {"note": "text"}}), |row| row["text"].is_string()),
        Job { nested: false, ..job("cast", types, |row| row["amount"].is_string()) },
        job("flatten", json!({}), |row| row["customer__email"].is_string()),
        job("keys_case", json!({"mode": "camel"}), |row| row["customer"]["createdAt"].is_string()),
        Job { copies: |_| 2, ..job("explode", explode, |row| row["customer"]["tags"].is_number()) },
        encode(),
        Job { steps: [encode().steps, parse.steps].concat(), ..parse },
        job("project", json!({"fields": columns}), |row| row["email"].is_string()),
        job("jq", json!({"program": program}), |row| row["large"].is_boolean()),
    ]
}

async fn compare(bench: &Bench, title: &str, rows: u64, job: &Job) -> Result<()> {
    let input = bench.input(Shape { nested: job.nested, ..Shape::default() }, rows)?;
    let mut contenders = bench.pipelines(&json!({
        "source": {"type": "file", "config": {"path": input}},
        "transforms": job.steps,
        "sink": {"type": "file", "config": {"path": OUTPUT}},
    }))?;
    let peer_lacks = job.steps.iter().any(|step| step["type"] == "project" || step["type"] == "jq");
    contenders.retain(|contender| contender.name != PEER || !peer_lacks);
    if let Some(query) = job.sql {
        let input = input.display().to_string().replace('\'', "''");
        let sql = format!(
            "COPY (WITH input AS (FROM read_json('{input}')) {query}) TO '{OUTPUT}' (FORMAT json)"
        );
        let command = [duckdb::program()?.into_os_string(), "-c".into(), sql.into()];
        contenders.push(bench.program("DuckDB", command));
    }
    let turn = async |contender: &Contender| {
        bench.remove(OUTPUT)?;
        let sample = contender.run().await?;
        check(bench, rows, job).map(|()| sample)
    };
    bench.compare(title, rows, &contenders, turn).await
}

fn check(bench: &Bench, rows: u64, job: &Job) -> Result<()> {
    let mut ids = Vec::new();
    for line in BufReader::new(File::open(bench.path(OUTPUT))?).lines() {
        let row: Value = serde_json::from_str(&line?)?;
        ensure!((job.is_done)(&row), "the steps did not do their work on {row}");
        ids.extend(row["id"].as_u64());
    }
    check_ids(&ids, (1..=rows).flat_map(|id| std::iter::repeat_n(id, (job.copies)(id))))
}
