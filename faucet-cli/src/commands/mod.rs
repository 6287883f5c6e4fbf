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
mod run;
mod schema;
mod serve;
mod test;
mod validate;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use faucet_config::{Loaded, Loader, Problems};
use faucet_core::{Registry, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Write a pipeline file to start from
    Init(init::Init),
    /// Check a pipeline file, without connecting to anything
    Validate(validate::Validate),
    /// Check all that a pipeline depends on, and move nothing
    Doctor(doctor::Doctor),
    /// Run a pipeline
    Run(run::Run),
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
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        match self {
            Self::Init(command) => command.execute(registry),
            Self::Validate(command) => command.execute(registry),
            Self::Run(command) => command.execute(registry).await,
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
