use clap::Args;
use faucet_config::Loader;
use faucet_core::{Registry, Result};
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
}

impl Inspect {
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        let stores = match &self.file {
            Some(path) => Store::named(path)?,
            None => {
                let file = PipelineFile { file: self.pipeline, overrides: Vec::new() };
                self.queue.stores(&file.load(Loader::new(registry))?.pipeline)?
            }
        };
        let census = Census::take(&stores, self.samples, self.queue.look()).await?;
        console::print(match self.json {
            true => serde_json::to_string(&census).expect("its keys are text"),
            false => census.to_string(),
        })
    }
}
