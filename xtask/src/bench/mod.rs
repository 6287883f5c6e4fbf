//! `cargo xtask bench`: faucet and its baselines take turns at a job, and each result is checked.
//!
//! A workload is a file in `workloads/` that builds [`Contender`]s and calls [`Bench::compare`].

mod baselines;
mod chart;
mod contender;
mod input;
mod mq_bridge;
mod report;
mod workloads;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
pub use baselines::Baseline;
pub use chart::Chart;
use contender::Launcher;
pub use contender::{Contender, Measure, Sample};
use faucet_testkit::process::Scratch;
use faucet_testkit::rabbitmq::{self, Node};
pub use input::Shape;
use report::{Comparison, Sitting};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use workloads::Workload;

use crate::cargo::{self, Run};
use crate::needs;

pub const FAUCET: &str = "faucet";
pub const PEER: &str = "faucet-stream";

#[derive(clap::Args)]
pub struct Options {
    /// The workloads to run, by name. With none, all of them.
    #[arg(value_parser = workloads::parser())]
    workloads: Vec<String>,
    /// A faucet-stream binary to compare with.
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// Rows a run, in place of each workload's own number.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rows: Option<u64>,
    /// Runs of each contender.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Measure this binary rather than building one.
    #[arg(long, value_name = "PATH")]
    faucet: Option<PathBuf>,
    /// For `w1-library`, measure this build of `examples/library` rather than building one.
    #[arg(long, value_name = "PATH")]
    library: Option<PathBuf>,
    /// Also write every sample to this file.
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
    /// Run the baselines from a debug build. For trying a workload out: the figures mean nothing.
    #[arg(long)]
    unoptimised: bool,
}

pub async fn run(options: Options) -> Result<()> {
    if cfg!(debug_assertions) && !options.unoptimised {
        let xtask = cargo::binary(&mut release_build("xtask"), "xtask")?;
        // The flag stops a loop if the release profile has debug assertions too.
        return Command::new(xtask).args(env::args_os().skip(1)).arg("--unoptimised").run();
    }
    let workloads = workloads::named(&options.workloads);
    let bench = Bench::new(options, &workloads)?;
    for workload in workloads {
        (workload.run)(&bench).await.with_context(|| format!("workload {}", workload.name))?;
    }
    Ok(())
}

fn release_build(package: &str) -> Command {
    let mut build = cargo::command("build");
    build.args(["--release", "--package", package]);
    build
}

/// What a workload has to work with.
pub struct Bench {
    options: Options,
    faucet: PathBuf,
    peer: Option<PathBuf>,
    launcher: Launcher,
    results: RefCell<Sitting>,
    node: OnceCell<Node>,
    directory: Scratch,
}

impl Bench {
    fn new(options: Options, workloads: &[&Workload]) -> Result<Self> {
        let features: Vec<&str> = workloads.iter().flat_map(|w| w.features).copied().collect();
        let environment = if features.is_empty() { Vec::new() } else { needs::libraries()? };
        let faucet = match &options.faucet {
            Some(faucet) => path::absolute(faucet)?,
            None => {
                let mut build = release_build("faucet-cli");
                build.args(["--features", &features.join(",")]).envs(environment.clone());
                cargo::binary(&mut build, "faucet")?
            }
        };
        let (directory, cores) =
            (Scratch::new("bench"), std::thread::available_parallelism()?.get());
        Ok(Self {
            faucet,
            peer: options.peer.as_ref().map(path::absolute).transpose()?,
            launcher: Launcher::new(directory.path(), environment)?,
            options,
            results: RefCell::new(Sitting { v: 1, cores, comparisons: Vec::new() }),
            node: OnceCell::new(),
            directory,
        })
    }

    /// `--rows`, or else the workload's own number.
    pub fn rows(&self, usual: u64) -> u64 {
        self.options.rows.unwrap_or(usual)
    }

    /// A path in the directory where contenders run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Removes a file that an earlier run may have left.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        Ok(if path.exists() { fs::remove_file(path) } else { Ok(()) }?)
    }

    /// A JSON Lines file of rows whose ids count from 1.
    pub fn input(&self, shape: Shape, rows: u64) -> Result<PathBuf> {
        shape.file(self.directory.path(), rows)
    }

    /// The ids in a JSON Lines file of rows or of DLQ envelopes.
    pub fn ids(&self, name: &str) -> Result<Vec<u64>> {
        input::ids(&self.path(name)).with_context(|| format!("cannot read {name}"))
    }

    /// The broker, with streams, TLS and Shovel. It starts on first use.
    pub async fn node(&self) -> &Node {
        let options = rabbitmq::Options::default().all_cores().tls().plugin("rabbitmq_shovel");
        self.node.get_or_init(|| Node::start_with(options)).await
    }

    /// faucet, then the peer if there is one, running the `pipeline:` section given.
    pub fn pipelines(&self, pipeline: &Value) -> Result<Vec<Contender>> {
        self.commands("run", pipeline)
    }

    /// faucet, then the peer if there is one, running a subcommand on a pipeline file.
    pub fn commands(&self, subcommand: &str, pipeline: &Value) -> Result<Vec<Contender>> {
        let file = self.path(&format!("pipeline-{}.yaml", fastrand::u64(..)));
        fs::write(&file, json!({"version": 1, "name": "bench", "pipeline": pipeline}).to_string())?;
        let binaries = [(FAUCET, Some(&self.faucet)), (PEER, self.peer.as_ref())];
        let contender = |(name, binary): (&str, Option<&PathBuf>)| {
            Some(self.program(name, [binary?.as_os_str(), subcommand.as_ref(), file.as_ref()]))
        };
        Ok(binaries.into_iter().filter_map(contender).collect())
    }

    /// faucet with a command line of its own.
    pub fn faucet(&self, name: &str, arguments: &[&str]) -> Contender {
        let arguments = arguments.iter().map(OsString::from);
        self.program(name, [self.faucet.clone().into_os_string()].into_iter().chain(arguments))
    }

    /// The program in `examples/library`, which uses the crates with no CLI and no pipeline file.
    pub fn library(&self) -> Result<PathBuf> {
        match &self.options.library {
            Some(library) => Ok(path::absolute(library)?),
            None => cargo::binary(&mut release_build("example-library"), "publish-orders"),
        }
    }

    /// A [`Baseline`], by its command line.
    pub fn baseline(&self, name: &str, arguments: &[&str]) -> Contender {
        let start = [self.launcher.xtask.clone().into_os_string(), "baseline".into()];
        self.program(name, start.into_iter().chain(arguments.iter().map(OsString::from)))
    }

    /// Any program, with its arguments.
    pub fn program(
        &self,
        name: &str,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Contender {
        Contender::new(name, command.into_iter().map(Into::into).collect(), self.launcher.clone())
    }

    /// Gives the contenders their turns and prints the result, with the first as the subject.
    /// A `turn` prepares, calls [`Contender::run`], and checks the output. If the peer fails a
    /// turn the table says so; if any other does, the benchmark fails.
    pub async fn compare(
        &self,
        title: &str,
        rows: u64,
        contenders: &[Contender],
        mut turn: impl AsyncFnMut(&Contender) -> Result<Sample>,
    ) -> Result<()> {
        ensure!(!contenders.is_empty(), "{title} has no contenders");
        let mut comparison = Comparison::new(title, rows, contenders);
        for round in 0..self.options.runs as usize {
            // Each round starts with the next contender, so that none always follows another.
            for index in (round..round + contenders.len()).map(|index| index % contenders.len()) {
                let (contender, entry) = (&contenders[index], &mut comparison.entries[index]);
                match turn(contender).await {
                    Ok(sample) => entry.samples.push(sample),
                    Err(error) if contender.name == PEER => {
                        entry.failures.push(format!("{error:#}"))
                    }
                    Err(error) => bail!("{title}: {}: {error:#}", contender.name),
                }
            }
        }
        println!("{comparison}");
        self.results.borrow_mut().comparisons.push(comparison);
        self.save()
    }

    fn save(&self) -> Result<()> {
        let Some(path) = &self.options.json else { return Ok(()) };
        fs::write(path, serde_json::to_string_pretty(&self.results)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
