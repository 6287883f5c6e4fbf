//! `cargo xtask soak`: steady traffic with reconnects must leave a process the size that it was.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::cluster::Cluster;
use super::pipeline::{Kind, Pipeline};
use super::report::{Hit, Report, print_row};
use super::trial::{Trial, succeeded};

const KINDS: [Kind; 2] = [Kind::QueueToQueue, Kind::StreamToFile];
/// Records a second through each pipeline.
const RATE: u64 = 500;
const SECONDS_BETWEEN_CUTS: u64 = 3;

#[derive(clap::Args)]
pub struct Options {
    /// How long the traffic lasts.
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: u64,
    /// Run this binary rather than building one.
    #[arg(long, value_name = "PATH")]
    faucet: Option<PathBuf>,
}

/// Resident KiB, threads and descriptors.
type Sample = [u64; 3];

pub async fn run(options: Options) -> Result<()> {
    let binary = super::binary(options.faucet, "default")?;
    let cluster = Cluster::start(1).await;
    let mut soaks = Vec::new();
    for kind in KINDS {
        let trial = Trial::new(Pipeline::new(kind, &cluster, &binary).await);
        soaks.push(soak(trial, options.minutes * 60));
    }
    let soaked = futures_util::future::try_join_all(soaks).await?;

    let (mut report, mut usages) = (Report::start("pipeline"), Vec::new());
    for (mut trial, samples) in soaked {
        usages.push((trial.pipeline.kind, samples));
        report.add(trial.finish().await?);
    }
    let failures = report.finish();
    println!();
    print_row("median", &["early", "late", "limit"]);
    let grown: Vec<String> =
        usages.iter().flat_map(|(kind, samples)| growth(*kind, samples)).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    ensure!(grown.is_empty(), "these grew: {}", grown.join(", "));
    Ok(())
}

async fn soak(mut trial: Trial<'_>, seconds: u64) -> Result<(Trial<'_>, Vec<Sample>)> {
    let pid = trial.process().pid();
    let feeder =
        trial.pipeline.feed(seconds * RATE, Some(RATE))?.context("a broker is the source")?;
    let mut samples = Vec::new();
    for round in 0..seconds / SECONDS_BETWEEN_CUTS {
        sleep(Duration::from_secs(SECONDS_BETWEEN_CUTS)).await;
        trial.is_running(Instant::now()).await?;
        samples.push(sample(pid)?);
        let (pipeline, burst) = (&trial.pipeline, SECONDS_BETWEEN_CUTS * RATE);
        let link = &pipeline.links[round as usize % pipeline.links.len()];
        // A cut before the first connection would fail the start, as it should.
        if pipeline.delivered().await > Some(0) && link.server_in_use().is_some() {
            let in_flight = pipeline.in_flight().await.unwrap_or(0);
            link.cut();
            let (ids, allowed) = (round * burst..(round + 1) * burst, pipeline.kind.window());
            trial.hits.push(Hit {
                fault: "Cut".to_owned(),
                ids,
                in_flight,
                allowed,
                allowed_late: 0,
            });
        }
    }
    succeeded(&feeder.wait().await).context("feeding the source")?;
    trial.drain().await?;
    Ok((trial, samples))
}

fn sample(pid: u32) -> Result<Sample> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let field = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name));
        let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
        number.with_context(|| format!("/proc/{pid}/status has no {name}"))
    };
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64;
    Ok([field("VmRSS:")?, field("Threads:")?, descriptors])
}

/// Compares the second fifth of the run, when it has warmed up, with the last. Returns what grew.
fn growth(kind: Kind, samples: &[Sample]) -> Vec<String> {
    let fifth = samples.len() / 5;
    let [early, late] =
        [&samples[fifth..2 * fifth], &samples[samples.len() - fifth..]].map(medians);
    // The allocator and the pool of blocking threads both come and go a little.
    let limits = [early[0] + (early[0] / 10).max(2048), early[1] + 2, early[2] + 1];
    let mut grown = Vec::new();
    for (index, name) in ["RSS KiB", "threads", "descriptors"].into_iter().enumerate() {
        let name = format!("{kind} {name}");
        print_row(&name, &[early[index], late[index], limits[index]]);
        grown.extend((late[index] > limits[index]).then_some(name));
    }
    grown
}

fn medians(samples: &[Sample]) -> Sample {
    std::array::from_fn(|index| {
        let mut values: Vec<u64> = samples.iter().map(|sample| sample[index]).collect();
        values.sort_unstable();
        values[values.len() / 2]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_is_growth_and_warming_up_is_not() {
        let samples: Vec<Sample> = (0..100).map(|n| [1000 * n.min(15), 4, 12 + n / 10]).collect();
        assert_eq!(growth(Kind::FanOut, &samples), ["fan-out descriptors"]);
    }
}
