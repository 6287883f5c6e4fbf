//! One file for each command.

mod completions;
mod dlq;
mod doctor;
mod generate;
mod graph;
mod import;
mod ingest;
mod init;
mod list;
mod man;
mod preview;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
mod queue;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
mod redrive;
mod remote;
mod run;
mod schema;
mod serve;
mod test;
mod validate;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use faucet_config::{Loaded, Loader, Problems};
use faucet_core::{Registry, Result};
use faucet_supervisor::Files;

use crate::console::Logging;
use crate::settings::Settings;

#[derive(Subcommand)]
pub enum Command {
    /// Write a pipeline file to start from
    Init(init::Init),
    /// Check pipeline files, without connecting to anything
    Validate(validate::Validate),
    /// Check all that a pipeline depends on, and move nothing
    Doctor(doctor::Doctor),
    /// Run a pipeline, or many
    Run(run::Run),
    /// Show the pipelines of a running process
    Status(remote::Status),
    /// Print a sample of the records that pass through a running pipeline
    Tap(remote::Tap),
    /// Make a running pipeline stop reading, and settle what it holds
    Pause(remote::Change),
    /// Let a paused pipeline go on, or try a failed one again now
    Resume(remote::Change),
    /// Move a queue, stream, topic or file into a table or elsewhere, with no pipeline file
    Ingest(ingest::Ingest),
    /// Print the first records as the sinks would get them, and move nothing
    Preview(preview::Preview),
    /// Run test cases against a pipeline's steps, without connecting to anything
    Test(test::Test),
    /// Print a pipeline as a Mermaid flowchart
    Graph(graph::Graph),
    /// Look at a pipeline's dead letters, or send them again
    #[command(subcommand)]
    Dlq(dlq::Dlq),
    /// Look into a RabbitMQ queue, and copy, move, delete or migrate its messages
    #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
    #[command(subcommand)]
    Queue(queue::QueueCommand),
    /// Send the messages in a broker's dead-letter queue back to where they died
    #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
    Redrive(redrive::Redrive),
    /// Print another tool's config as a pipeline
    #[command(subcommand)]
    Import(import::Import),
    /// Run Kafka Connect RabbitMQ source connectors behind Connect's REST API
    Serve(serve::Serve),
    /// List the sources, transforms and sinks
    List,
    /// Print the JSON Schema of the pipeline file, or of one type's config
    Schema(schema::Schema),
    /// Rewrite the repository's schemas and reference pages
    #[command(hide = true)]
    Generate(generate::Generate),
    /// Print a completion script for a shell
    Completions(completions::Completions),
    /// Print the manual page, for `man -l -`
    Man,
}

impl Command {
    /// Only `run` has settings besides those of the log.
    pub fn settings(&self, logging: &Logging) -> Result<Settings> {
        match self {
            Self::Run(command) => command.settings(logging),
            _ => Ok(Settings { logging: logging.clone(), ..Settings::default() }),
        }
    }

    pub async fn execute(self, registry: &Registry, settings: Settings) -> Result<()> {
        match self {
            Self::Init(command) => command.execute(registry),
            Self::Validate(command) => command.execute(registry),
            Self::Run(command) => command.execute(registry, settings).await,
            Self::Status(command) => command.execute().await,
            Self::Tap(command) => command.execute().await,
            Self::Pause(command) => command.execute("pause").await,
            Self::Resume(command) => command.execute("resume").await,
            Self::Ingest(command) => command.execute(registry).await,
            Self::Preview(command) => command.execute(registry).await,
            Self::Test(command) => command.execute(registry).await,
            Self::Graph(command) => command.execute(registry),
            Self::Doctor(command) => command.execute(registry).await,
            Self::Dlq(command) => command.execute(registry).await,
            #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
            Self::Queue(command) => command.execute().await,
            #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
            Self::Redrive(command) => command.execute().await,
            Self::Import(command) => command.execute(),
            Self::Serve(command) => command.execute(registry).await,
            Self::List => list::execute(registry),
            Self::Schema(command) => command.execute(registry),
            Self::Generate(command) => command.execute(registry),
            Self::Completions(command) => command.execute(),
            Self::Man => man::execute(),
        }
    }
}

const DEFAULT_FILE: &str = "pipeline.yaml";

// The arguments of every command that reads a pipeline file.
#[derive(Args)]
pub struct PipelineFile {
    /// The pipeline file, in YAML or JSON
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Override a key, as in --set pipeline.sink.config.exchange=orders
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl PipelineFile {
    pub fn load(&self, loader: Loader<'_>) -> Result<Loaded, Problems> {
        loader.file(&self.file, &self.overrides).map_err(|mut problems| {
            if self.file.as_os_str() == DEFAULT_FILE && !self.file.exists() {
                problems.0[0].message += "; name another, or write one with `faucet init`";
            }
            problems
        })
    }
}

// Those of a command that takes any number of them.
#[derive(Args)]
pub struct PipelineFiles {
    /// Pipeline files in YAML or JSON, or directories of them
    #[arg(default_value = DEFAULT_FILE, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Override a key, as in --set pipeline.sink.config.exchange=orders
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl PipelineFiles {
    fn single(&self) -> Option<PipelineFile> {
        let [file] = &self.paths[..] else { return None };
        let overrides = self.overrides.clone();
        (!file.is_dir()).then(|| PipelineFile { file: file.clone(), overrides })
    }

    fn many(&self, settings: Option<&Path>, registry: &Registry) -> Files {
        Files::new(&self.paths, &self.overrides, settings, registry)
    }
}
