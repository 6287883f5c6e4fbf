//! One process in a comparison, and what a run of it cost.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

use crate::needs::Environment;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sample {
    /// From start to exit, connecting included.
    pub seconds: f64,
    /// User and system time. Unknown for work done inside the broker.
    pub cpu_seconds: Option<f64>,
    pub peak_mib: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

#[derive(Clone)]
pub struct Launcher {
    pub xtask: PathBuf,
    directory: PathBuf,
    environment: Environment,
}

impl Launcher {
    pub fn new(directory: &Path, environment: Environment) -> Result<Self> {
        Ok(Self { xtask: std::env::current_exe()?, directory: directory.to_owned(), environment })
    }
}

pub struct Contender {
    pub name: String,
    command: Vec<OsString>,
    launcher: Launcher,
}

impl Contender {
    pub(super) fn new(name: &str, command: Vec<OsString>, launcher: Launcher) -> Self {
        Self { name: name.to_owned(), command, launcher }
    }

    /// Runs it once. Its standard output is discarded, and any exit code but 0 is an error.
    pub async fn run(&self) -> Result<Sample> {
        let mut measure = self.start()?;
        let _lifeline = measure.stdin.take();
        finish(measure).await
    }

    /// The same for one that does not end by itself. It gets SIGTERM once `work` is done.
    pub async fn run_until<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(Sample, T)> {
        let mut measure = self.start()?;
        let mut lifeline = measure.stdin.take().context("its input is piped")?;
        let mut finished = pin!(finish(measure));
        let done = tokio::select! {
            done = work => done?,
            early = &mut finished => return early.and(Err(anyhow!("it ended before its work did"))),
        };
        lifeline.write_all(b"\n").await?;
        Ok((finished.await?, done))
    }

    fn start(&self) -> io::Result<Child> {
        tokio::process::Command::new(&self.launcher.xtask)
            .args(["measure", "--"])
            .args(&self.command)
            .current_dir(&self.launcher.directory)
            .envs(self.launcher.environment.clone())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    }
}

async fn finish(measure: Child) -> Result<Sample> {
    let output = measure.wait_with_output().await?;
    let log = String::from_utf8_lossy(&output.stderr);
    let last_lines: Vec<&str> = log.lines().rev().take(8).collect();
    ensure!(output.status.success(), "{}", Vec::from_iter(last_lines.into_iter().rev()).join("\n"));
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Runs a command and prints its [`Sample`]. This is a small process of its own because a child's
/// peak memory starts at its parent's, and the benchmark holds whole queues.
#[derive(clap::Args)]
pub struct Measure {
    program: OsString,
    arguments: Vec<OsString>,
}

impl Measure {
    pub fn run(self) -> Result<()> {
        let started = Instant::now();
        let mut command = Command::new(&self.program);
        command.args(self.arguments).stdin(Stdio::null()).stdout(Stdio::null());
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        kill_when_input_ends(Pid::from_raw(child.id().cast_signed()));
        let status = child.wait()?;
        let seconds = started.elapsed().as_secs_f64();
        ensure!(status.success(), "it failed ({status})");
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let cpu = (usage.user_time() + usage.system_time()).num_microseconds();
        let rss_per_mib = if cfg!(target_os = "macos") { 1 << 20 } else { 1 << 10 };
        let sample = Sample {
            seconds,
            cpu_seconds: Some(cpu as f64 / 1e6),
            peak_mib: Some(usage.max_rss() as f64 / f64::from(rss_per_mib)),
            ..Sample::default()
        };
        println!("{}", serde_json::to_string(&sample)?);
        Ok(())
    }
}

/// The benchmark holds the other end of the input, so no contender outlives it. A line asks the
/// contender to stop.
fn kill_when_input_ends(contender: Pid) {
    std::thread::spawn(move || {
        for _ in io::stdin().lines().map_while(Result::ok) {
            let _ = kill(contender, Signal::SIGTERM);
        }
        let _ = kill(contender, Signal::SIGKILL);
    });
}
