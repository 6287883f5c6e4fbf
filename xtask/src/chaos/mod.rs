//! `cargo xtask chaos`: numbered records pass through a cluster under faults, and every id is
//! accounted for.
//!
//! Pipelines take turns. Each single fault has a burst of records of its own and strikes part of
//! the way through it, so a slow machine makes a run longer but no gentler. The compound faults
//! follow, in which a sink stays down or slow while other things go wrong.

mod cluster;
mod compound;
mod destination;
mod fault;
mod link;
mod origin;
mod outage;
mod pipeline;
mod report;
pub mod soak;
mod tally;
mod trial;

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use cluster::Cluster;
use compound::Compound;
use fault::{Fault, Strike};
use pipeline::{Kind, Pipeline};
use report::Report;
use trial::Trial;

use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// The pipelines to run. With none, all of them.
    #[arg(value_name = "KIND")]
    kinds: Vec<Kind>,
    /// Chooses the faults, their order, their targets and their moments.
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The least number of records under single faults, over all pipelines.
    #[arg(long, value_name = "N", default_value_t = 10_000_000)]
    records: u64,
    /// The number of single faults, over all pipelines.
    #[arg(long, value_name = "N", default_value_t = 200)]
    faults: usize,
    /// The compound faults: `all`, `none`, or such as `kill+cut@5,alarm+fail,slow`, where @ gives
    /// the delivery limit. With no @ a fault runs at each of 2, 5 and 20.
    #[arg(long, value_name = "FAULT", value_delimiter = ',', default_value = "all")]
    compound: Vec<String>,
    /// The size of the cluster. Single faults need three nodes.
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    nodes: u8,
    /// First kill a pipeline that acknowledges early, and fail unless the checker finds its loss.
    #[arg(long)]
    self_check: bool,
    /// Run this binary rather than building one.
    #[arg(long, value_name = "PATH")]
    faucet: Option<PathBuf>,
}

pub async fn run(options: Options) -> Result<()> {
    let all = Kind::value_variants();
    let kinds = if options.kinds.is_empty() { all } else { &options.kinds };
    let compounds = compound::select(&options.compound)?;
    ensure!(options.nodes >= 3 || options.faults == 0, "--faults needs three nodes or more");
    let binary = binary(options.faucet.clone(), "sink-kafka")?;
    let cluster = Cluster::start(options.nodes.into()).await;
    if options.self_check {
        self_check(&cluster, &binary).await.context("the self-check")?;
    }
    let mut failures = Vec::new();
    if options.faults > 0 {
        failures.extend(single_faults(&options, kinds, &cluster, &binary).await?);
        println!();
    }
    let turns = compound::schedule(compounds, kinds, options.seed);
    if !turns.is_empty() {
        failures.extend(compound_faults(&options, turns, &cluster, &binary).await?);
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Returns what failed.
async fn single_faults(
    options: &Options,
    kinds: &[Kind],
    cluster: &Cluster,
    binary: &Path,
) -> Result<Vec<String>> {
    let mut schedule = fault::schedule(options.seed).take(options.faults);
    let shares: u64 = kinds.iter().map(|kind| kind.share()).sum();
    let mut report = Report::start("pipeline");
    for (index, &kind) in kinds.iter().enumerate() {
        let hand = (options.faults + index) / kinds.len();
        let strikes: Vec<Strike> = schedule.by_ref().take(hand).collect();
        let records = (options.records * kind.share()).div_ceil(shares);
        let pipeline = Pipeline::new(kind, cluster, binary).await;
        let outcome = trial::run(pipeline, records, &strikes).await;
        report.add(outcome.with_context(|| format!("{kind}, with seed {}", options.seed))?);
    }
    Ok(report.finish())
}

/// Returns what failed. Each has a pipeline and queues of its own, so a failure spares the rest.
async fn compound_faults(
    options: &Options,
    turns: Vec<(Compound, Kind)>,
    cluster: &Cluster,
    binary: &Path,
) -> Result<Vec<String>> {
    let (Options { seed, nodes, .. }, mut report) = (options, Report::start("compound fault"));
    cluster.check_timeouts_often().await;
    for (compound, kind) in turns {
        let name = format!("{compound} {kind}");
        let mut trial = Trial::new(Pipeline::new(kind, cluster, binary).await);
        let verdict = match outage::run(&mut trial, &compound, *seed).await {
            Ok(outcome) => {
                report.add_row(&name, &outcome);
                outcome.verdict()
            }
            Err(error) => {
                report::print_row(&name, &["failed"]);
                outage::abandon(&mut trial).await;
                Err(error)
            }
        };
        if let Err(error) = verdict {
            let log = env::temp_dir().join(format!("faucet-chaos-{compound}-{kind}.log"));
            fs::write(&log, trial.log())?;
            report.failures.push(format!(
                "{compound}: {error:#}\n  log: {}\n  again: cargo xtask chaos --seed {seed} \
                 --nodes {nodes} --faults 0 --compound {compound} {kind}",
                log.display()
            ));
        }
    }
    Ok(report.finish())
}

/// The binary that was asked for, or else a release build.
fn binary(given: Option<PathBuf>, features: &str) -> Result<PathBuf> {
    if let Some(given) = given {
        ensure!(given.is_file(), "there is no binary at {}", given.display());
        return Ok(path::absolute(given)?);
    }
    let arguments = ["--release", "--package", "faucet-cli", "--features", features];
    cargo::binary(cargo::command("build").args(arguments), "faucet")
}

async fn self_check(cluster: &Cluster, binary: &Path) -> Result<()> {
    let mut pipeline = Pipeline::new(Kind::QueueToQueue, cluster, binary).await;
    pipeline.acknowledge_early();
    let kill = Strike { fault: Fault::Kill, after: 0.1, seed: 0 };
    let outcome = trial::run(pipeline, 10_000, &[kill; 2]).await?;
    let found = outcome.verdict().err().filter(|_| outcome.lost() > 0);
    let found = found.context("the checker found no loss in a pipeline that acknowledges early")?;
    println!("self-check with ack_mode: auto, failed as it should: {found}\n");
    Ok(())
}
