use clap::Args;
use faucet_config::Loader;
use faucet_core::{Error, Registry, Result};
use faucet_recovery::{Census, Store};

use super::QueueOptions;
use crate::commands::{DEFAULT_FILE, PipelineFile};
use crate::console;

#[derive(Args)]
pub struct Inspect {
    /// A DLQ file, or a quoted glob; without one, the pipeline's own dlq
    #[arg(conflicts_with_all = ["pipeline", "from_queue", "requeue"])]
    file: Option<String>,
    /// The pipeline whose dlq to look at
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FILE)]
    pipeline: std::path::PathBuf,
    #[command(flatten)]
    queue: QueueOptions,
    /// How many letters of each kind to show
    #[arg(long, value_name = "N", default_value_t = 3)]
    samples: usize,
    /// Print the counts and samples as one object
    #[arg(long)]
    json: bool,
    // Those of `queue inspect`, which is then what the user wants.
    #[arg(long, hide = true)]
    url: Option<String>,
    #[arg(long = "queue", hide = true)]
    broker_queue: Option<String>,
}

const FOR_QUEUES: &str =
    "for any other messages in a RabbitMQ queue, use `faucet queue inspect --queue NAME`";

impl Inspect {
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        if self.url.is_some() || self.broker_queue.is_some() {
            return Err(Error::config(format!(
                "`dlq inspect` reads a pipeline's dead letters; {FOR_QUEUES}"
            )));
        }
        let stores = match &self.file {
            Some(path) if may_be_a_queue(path) => {
                return Err(Error::fatal(format!(
                    "cannot read {path}: no such file; if it is a RabbitMQ queue, use `faucet queue inspect --queue {path}`"
                )));
            }
            Some(path) => Store::named(path)?,
            None => {
                let file = PipelineFile { file: self.pipeline, overrides: Vec::new() };
                self.queue.stores(&file.load(Loader::new(registry))?.pipeline)?
            }
        };
        let census = Census::take(&stores, self.samples, self.queue.look()).await?;
        if census.has_others() {
            console::warning(&format!("some of these are not faucet's dead letters; {FOR_QUEUES}"));
        }
        console::print(match self.json {
            true => serde_json::to_string(&census).expect("its keys are text"),
            false => census.to_string(),
        })
    }
}

fn may_be_a_queue(name: &str) -> bool {
    let is_like_a_file = name.contains(['/', '*', '?', '[']) || name.contains(".json");
    !is_like_a_file && name != "-" && !std::path::Path::new(name).exists()
}
