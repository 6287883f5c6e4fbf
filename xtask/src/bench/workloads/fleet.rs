//! What the console and a tap cost W2, and what a hundred idle pipelines hold in memory.

use std::cell::Cell;
use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use faucet_testkit::{QueueKind, free_port, json_call};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::queues::{KINDS, Queues};
use crate::bench::{Bench, Contender, Shape};

const WATCHED: &str = "faucet, watched";
const BEARER: [(&str, &str); 1] = [("Authorization", "Bearer bench")];

pub async fn console(bench: &Bench) -> Result<()> {
    let rows = bench.rows(200_000);
    let (input, port) = (bench.input(Shape::default(), rows)?, free_port());
    fs::write(bench.path("process.yaml"), format!("listen: 127.0.0.1:{port}\ntoken: bench"))?;
    for kind in KINDS {
        let queues = Queues::new(bench, kind).await;
        let pipeline = json!({"source": queues.source("in", rows), "sink": queues.sink("out")});
        fs::write(bench.path("bench.yaml"), json!({"pipeline": pipeline}).to_string())?;
        let contenders = [
            faucet(bench, WATCHED, &["bench.yaml", "--config=process.yaml"]),
            faucet(bench, "faucet", &["bench.yaml"]),
        ];
        let turn = async |contender: &Contender| {
            queues.renew("out").await;
            queues.fill("in", &input).await?;
            let (is_watched, tapped) = (contender.name == WATCHED, Cell::new(0));
            let sample = tokio::select! {
                sample = contender.run() => sample?,
                never = look(port), if is_watched => match never {},
                never = tap(port, &tapped), if is_watched => match never {},
            };
            ensure!(!is_watched || sample.seconds < 1.0 || tapped.get() > 0, "the tap got nothing");
            queues.check("out", 1..=rows).await?;
            queues.check_empty("in").await.map(|()| sample)
        };
        let title = format!("W2 with a console and a tap, {}", kind.name());
        bench.compare(&title, rows, &contenders, turn).await?;
    }
    Ok(())
}

/// Each pipeline ends by itself after five idle seconds. Only the peak memory is of interest.
pub async fn idle(bench: &Bench) -> Result<()> {
    const PIPELINES: u64 = 100;
    let queues = Queues::new(bench, QueueKind::Classic).await;
    queues.renew("out").await;
    fs::create_dir_all(bench.path("idle"))?;
    for name in (0..PIPELINES).map(|index| format!("idle-{index}")) {
        queues.renew(&name).await;
        let mut source = queues.source(&name, 1);
        source["config"]["idle_timeout_secs"] = 5.into();
        let pipeline = json!({"pipeline": {"source": source, "sink": queues.sink("out")}});
        fs::write(bench.path(&format!("idle/{name}.yaml")), pipeline.to_string())?;
    }
    let listen = format!("--listen=127.0.0.1:{}", free_port());
    let contenders = [faucet(bench, "faucet", &["idle", &listen])];
    bench.compare("Idle pipelines in one process", PIPELINES, &contenders, Contender::run).await
}

fn faucet(bench: &Bench, name: &str, arguments: &[&str]) -> Contender {
    let start = [bench.faucet.as_os_str(), "run".as_ref()];
    bench.program(name, start.into_iter().chain(arguments.iter().map(AsRef::as_ref)))
}

/// Makes the calls of two open pages: the list and the pipeline's own.
async fn look(port: u16) -> Infallible {
    loop {
        for path in ["", "/pipelines", "", "/pipelines/bench"] {
            json_call(port, &format!("GET /api{path}"), &BEARER, &Value::Null).await;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// With a condition, which is the costlier kind of tap.
async fn tap(port: u16, tapped: &Cell<usize>) -> Infallible {
    let request = json!({"where": ".id % 10 == 0"});
    loop {
        if let Some((201, tap)) =
            json_call(port, "POST /api/pipelines/bench/taps", &BEARER, &request).await
        {
            let read = format!("GET /api/taps/{}", tap["id"]);
            while let Some((200, sample)) = json_call(port, &read, &BEARER, &Value::Null).await {
                tapped.set(tapped.get() + sample["records"].as_array().map_or(0, Vec::len));
            }
        }
        sleep(Duration::from_millis(10)).await;
    }
}
