//! Installs faucet as a user would, outside the checkout, and has it move some rows.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use faucet_testkit::process::Scratch;
use faucet_testkit::{Faucet, QueueKind, Vhost, check_ids, duckdb, json_lines, rows, tools};
use serde_json::json;

use super::{BINARY, COPIED, DOCUMENTS, Edition, PRINTED, libraries};
use crate::cargo::{self, Run};

const ROWS: u64 = 10_000;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Way {
    /// Pack the tarballs and unpack them.
    Tarball,
    /// `cargo install --locked --git` of the committed HEAD.
    Git,
    /// The same with no features but source-file and sink-rabbitmq.
    Minimal,
}

pub async fn run(ways: &[Way], pack: impl Fn() -> Result<Vec<(Edition, PathBuf)>>) -> Result<()> {
    tools::rabbitmq()?;
    for way in ways {
        eprintln!("== {way:?}");
        match way {
            Way::Tarball => {
                for (edition, tarball) in pack()? {
                    let tried = try_tarball(edition, &tarball).await;
                    tried.with_context(|| tarball.display().to_string())?;
                }
            }
            Way::Git => try_install(&[]).await?,
            Way::Minimal => {
                try_install(&["--no-default-features", "--features", "source-file,sink-rabbitmq"])
                    .await?;
            }
        }
    }
    Ok(())
}

async fn try_tarball(edition: Edition, tarball: &Path) -> Result<()> {
    let prefix = Scratch::new("install");
    unpack(tarball, prefix.path())?;
    libraries::verify(prefix.path())?;
    publish_a_file(prefix.path()).await?;
    if edition == Edition::Full {
        ingest_a_queue(prefix.path()).await?;
    }
    Ok(())
}

async fn try_install(flags: &[&str]) -> Result<()> {
    let prefix = Scratch::new("install");
    install(prefix.path(), flags)?;
    publish_a_file(prefix.path()).await
}

/// The installed binary, with nothing on its `PATH` but what is under `prefix`.
fn installed(prefix: &Path) -> Faucet {
    Faucet::new(prefix.join(BINARY)).env("PATH", prefix.join("bin")).env("LD_LIBRARY_PATH", "")
}

fn unpack(tarball: &Path, prefix: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.current_dir(prefix).arg("-xzf").arg(tarball).arg("--strip-components=1").run()?;
    let printed = PRINTED.map(|(file, _)| prefix.join(file));
    for path in printed.into_iter().chain(COPIED.map(|file| prefix.join(DOCUMENTS).join(file))) {
        let is_there = path.metadata().is_ok_and(|found| found.len() > 0);
        ensure!(is_there, "{} is missing or empty", path.display());
    }
    Ok(())
}

fn install(prefix: &Path, flags: &[&str]) -> Result<()> {
    cargo::command("install")
        .current_dir(prefix)
        .env("CARGO_TARGET_DIR", cargo::target_dir()?)
        .args(["--locked", "--git", &format!("file://{}", cargo::root().display()), "faucet-cli"])
        .args(flags)
        .arg("--root")
        .arg(prefix)
        .run()
}

async fn publish_a_file(prefix: &Path) -> Result<()> {
    let vhost = Vhost::fresh().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("orders", QueueKind::Quorum).await;
    let faucet = installed(prefix);
    faucet.write("orders.jsonl", json_lines(rows(1..=ROWS)));
    let pipeline = json!({"version": 1, "pipeline": {
        "source": {"type": "file", "config": {"path": "orders.jsonl"}},
        "sink": {"type": "rabbitmq", "config": {"url": vhost.url(), "routing_key": "orders"}},
    }});
    let run = faucet.run(pipeline).await;
    ensure!(run.code == Some(0), "the run failed:\n{}", run.stderr);
    check_ids(&amqp.drain_ids("orders").await, 1..=ROWS)?;
    eprintln!("a file's {ROWS} rows reached a queue, once and in order");
    Ok(amqp.connection.close(200, "done".into()).await?)
}

/// Runs the first commands of the packed page on tables, with DuckDB's own client beside faucet.
async fn ingest_a_queue(prefix: &Path) -> Result<()> {
    const URL: &str = "amqp://guest:guest@localhost:5672/";
    let page = fs::read_to_string(prefix.join(DOCUMENTS).join("docs/tables.md"))?;
    let example = page.split("```").find_map(|block| block.strip_prefix("sh\n"));
    let example = example.filter(|example| example.contains(URL));
    let example = example.context("docs/tables.md does not start with the example of ingest")?;
    symlink(duckdb::program()?, prefix.join("bin/duckdb"))?;

    let vhost = Vhost::fresh().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("my_queue", QueueKind::Quorum).await;
    amqp.publish("my_queue", rows(1..=ROWS)).await;
    let faucet = installed(prefix);
    let run = faucet.shell(&example.replace(URL, &vhost.url())).wait().await;
    ensure!(run.code == Some(0), "the example failed:\n{}", run.stderr);
    let database = duckdb::client(&faucet.path("rabbitmq.duckdb"));
    check_ids(&database.ids("SELECT data->>'id' FROM dest.my_queue").await, 1..=ROWS)?;
    eprintln!("a queue's {ROWS} messages reached DuckDB, once and in order");
    Ok(amqp.connection.close(200, "done".into()).await?)
}
