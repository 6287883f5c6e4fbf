//! Project tasks, run as `cargo xtask TASK`.

mod bench;
mod cargo;
mod chaos;
mod connect;
mod demo;
mod dist;
mod features;
mod lint;
mod needs;
mod wire;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::cargo::Run;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Project tasks")]
enum Task {
    /// Publish a sample file to a throwaway RabbitMQ, and show the queue and the DLQ.
    Demo {
        /// Use this binary rather than building one.
        #[arg(long, value_name = "PATH")]
        faucet: Option<PathBuf>,
    },
    /// Get the servers and programs that the tests need, and run every test.
    Test {
        /// Passed to `cargo test`, such as `--test rabbitmq` or part of a test's name.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check formatting, clippy, dependencies, scripts and generated files.
    Lint {
        /// Run only these checks.
        checks: Vec<lint::Check>,
        /// With `features`: check only these features of faucet-cli.
        #[arg(long, value_name = "FEATURE", value_delimiter = ',')]
        only: Vec<String>,
    },
    /// Write schemas/ and docs/reference/ from the config structs.
    Generate {
        /// Change nothing, and fail if they are out of date.
        #[arg(long)]
        check: bool,
    },
    /// Measure the release binary against its baselines.
    Bench(bench::Options),
    /// Draw docs/performance.svg from the results of a benchmark.
    Chart(bench::Chart),
    /// Move numbered records through a cluster under faults, and account for every id.
    Chaos(chaos::Options),
    /// Run steady traffic with reconnects, and check that memory, threads and descriptors stay flat.
    Soak(chaos::soak::Options),
    /// Record a real Kafka Connect worker's answers, and hold `faucet serve` to them.
    Connect {
        /// Only record.
        #[arg(long)]
        no_test: bool,
    },
    /// Pack the release tarball, and check the ways to install faucet.
    Dist(dist::Options),
    #[command(hide = true, subcommand)]
    Baseline(bench::Baseline),
    #[command(hide = true)]
    Measure(bench::Measure),
}

fn main() -> ExitCode {
    let Err(error) = perform(Task::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Demo { faucet } => block_on(demo::run(faucet)),
        Task::Test { arguments } => test(&arguments),
        Task::Lint { checks, only } => lint::run(&checks, &only),
        Task::Generate { check } => generate(check),
        Task::Bench(options) => block_on(bench::run(options)),
        Task::Chart(chart) => chart.run(),
        Task::Chaos(options) => block_on(chaos::run(options)),
        Task::Soak(options) => block_on(chaos::soak::run(options)),
        Task::Connect { no_test } => {
            block_on(connect::record())?;
            if no_test {
                Ok(())
            } else {
                test(&["--test", "kafka", connect::TEST].map(String::from))
            }
        }
        Task::Dist(options) => block_on(dist::run(options)),
        Task::Baseline(baseline) => block_on(baseline.run()),
        Task::Measure(measure) => measure.run(),
    }
}

fn block_on(task: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(task)
}

fn test(arguments: &[String]) -> Result<()> {
    needs::programs()?;
    let mut command = cargo::on_everything("test")?;
    // End-to-end tests mostly wait on servers, so a small machine runs more than it has cores.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        command.env(
            "RUST_TEST_THREADS",
            std::thread::available_parallelism()?.get().max(4).to_string(),
        );
    }
    command.arg("--no-fail-fast").args(arguments).run()
}

fn generate(check: bool) -> Result<()> {
    // Building every target selects the features that the tests did, so nothing is built twice.
    let faucet = cargo::binary(cargo::on_everything("build")?.arg("--all-targets"), "faucet")?;
    let mut command = Command::new(faucet);
    command.current_dir(cargo::root()).envs(needs::libraries()?);
    command.arg("generate").args(check.then_some("--check")).run()
}
