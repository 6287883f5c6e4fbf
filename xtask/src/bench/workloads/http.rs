//! W11 and W12: a queue into nginx, and wrk into a queue.
//!
//! Neither contender ends by itself, so each is timed by the other side and then stopped. That
//! leaves out their start, which for mq-bridge is also Python's.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use faucet_testkit::http::{self, Connection, Nginx};
use faucet_testkit::{QueueKind, eventually, free_port};
use serde_json::{Value, json};

use super::queues::Queues;
use crate::bench::mq_bridge::{self, DEFAULTS, TUNED};
use crate::bench::{Bench, Contender, FAUCET, Sample, Shape};

const CONCURRENCY: u64 = 64;
const CONNECTIONS: u64 = 256;
/// wrk runs for a time and not for a count: a second for this many rows.
const ROWS_A_SECOND: u64 = 30_000;

fn contenders(
    bench: &Bench,
    pipeline: &Value,
    usual: &Value,
    tuned: &Value,
) -> Result<Vec<Contender>> {
    let mut contenders = bench.pipelines(pipeline)?;
    contenders.retain(|contender| contender.name == FAUCET);
    contenders.push(mq_bridge::contender(bench, DEFAULTS, usual)?);
    contenders.push(mq_bridge::contender(bench, TUNED, tuned)?);
    Ok(contenders)
}

pub async fn queue_to_nginx(bench: &Bench) -> Result<()> {
    let (rows, shape) = (bench.rows(80_000).max(2), Shape::default());
    let (queues, input) = (Queues::new(bench, QueueKind::Classic).await, bench.input(shape, rows)?);
    let nginx = Nginx::start("return 200;", "$msec $content_length").await;
    let (url, broker) = (format!("http://127.0.0.1:{}/", nginx.port), queues.vhost.url());
    let pipeline = json!({
        "source": {"type": "rabbitmq", "config": {"url": broker, "queue": "in"}},
        "sink": {"type": "http", "config": {"url": url, "concurrency": CONCURRENCY}},
    });
    let usual = json!({
        "input": {"amqp": {"url": broker, "queue": "in"}},
        "output": {"http": {"url": url}},
    });
    let mut tuned = usual.clone();
    tuned["input"]["amqp"]["prefetch_count"] = 2000.into();
    tuned["output"]["http"]["batch_concurrency"] = CONCURRENCY.into();
    let contenders = contenders(bench, &pipeline, &usual, &tuned)?;
    let line_end = format!(" {}", shape.bytes);
    let log_bytes = rows * ("1700000000.000\n".len() + line_end.len()) as u64;
    let turn = async |contender: &Contender| {
        fs::write(nginx.log_file(), "")?;
        queues.fill("in", &input).await?;
        let all_came = async {
            while fs::metadata(nginx.log_file())?.len() < log_bytes {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok(())
        };
        let (sample, ()) = contender.run_until(all_came).await?;
        let log = nginx.log();
        let time = |line: &String| line.strip_suffix(&line_end)?.parse::<f64>().ok();
        let times: Vec<f64> = log.iter().filter_map(time).collect();
        ensure!([log.len(), times.len()] == [rows as usize; 2], "nginx got {} requests", log.len());
        queues.check_empty("in").await?;
        Ok(Sample { seconds: (times[times.len() - 1] - times[0]).max(0.001), ..sample })
    };
    bench.compare("W11 queue to nginx, classic", rows, &contenders, turn).await
}

pub async fn wrk_to_queue(bench: &Bench) -> Result<()> {
    let (rows, queues) = (bench.rows(90_000), Queues::new(bench, QueueKind::Classic).await);
    let (port, row) = (free_port(), Shape::default().row(1));
    let listen = format!("127.0.0.1:{port}");
    let pipeline = json!({
        "source": {"type": "http", "config": {"listen": listen}},
        "sink": queues.sink("out"),
    });
    let usual = json!({
        "input": {"http": {"url": listen}},
        "output": {"amqp": {"url": queues.vhost.url(), "queue": "out"}},
    });
    let mut tuned = usual.clone();
    tuned["concurrency"] = 4.into();
    for key in ["concurrency_limit", "internal_buffer_size"] {
        tuned["input"]["http"][key] = (4 * CONNECTIONS).into();
    }
    let contenders = contenders(bench, &pipeline, &usual, &tuned)?;
    let script = format!(
        r#"wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", [[{row}]], "application/json"
        function done(all) print(all.requests - all.errors.status, all.duration) end"#
    );
    fs::write(bench.path("post.lua"), script)?;
    let turn = async |contender: &Contender| {
        queues.renew("out").await;
        let load = async {
            let is_ready = async || {
                let Some(mut connection) = Connection::open(port).await else { return false };
                connection.post(&[], &row).await.is_some_and(|reply| reply.status() / 100 == 2)
            };
            eventually("it takes a request", is_ready).await;
            wrk(bench, &listen, rows.div_ceil(ROWS_A_SECOND)).await
        };
        let (sample, (answered, seconds)) = contender.run_until(load).await?;
        let stored = queues.amqp.depth("out").await as f64;
        ensure!(stored >= answered, "it accepted {answered} requests, and the queue has {stored}");
        let share = rows as f64 / answered;
        let cpu_seconds = sample.cpu_seconds.map(|cpu| cpu * share);
        Ok(Sample { seconds: seconds * share, cpu_seconds, ..sample })
    };
    bench.compare("W12 wrk to queue, classic", rows, &contenders, turn).await
}

/// How many requests got a 2xx, and in how many seconds.
async fn wrk(bench: &Bench, address: &str, seconds: u64) -> Result<(f64, f64)> {
    let output = tokio::process::Command::new(http::wrk()?)
        .args([
            "--threads=1",
            &format!("--connections={CONNECTIONS}"),
            &format!("--duration={seconds}"),
        ])
        .arg("--script")
        .arg(bench.path("post.lua"))
        .arg(format!("http://{address}/"))
        .kill_on_drop(true)
        .output()
        .await?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let figures = printed.lines().last().and_then(|line| line.split_once('\t'));
    let (answered, microseconds) = figures.with_context(|| format!("wrk failed: {output:?}"))?;
    Ok((answered.parse()?, microseconds.parse::<f64>()? / 1e6))
}
