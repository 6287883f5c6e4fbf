mod inspect;
mod replay;

use clap::{Args, Subcommand};
use faucet_core::{Error, Pipeline, Registry, Result};
use faucet_recovery::{Look, Store};

#[derive(Subcommand)]
pub enum Dlq {
    /// Count dead letters by kind, with samples
    Inspect(inspect::Inspect),
    /// Send dead letters again from where they failed, and retire those that are delivered
    Replay(replay::Replay),
}

impl Dlq {
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        match self {
            Self::Inspect(command) => command.execute(registry).await,
            Self::Replay(command) => command.execute(registry).await,
        }
    }
}

#[derive(Args)]
struct QueueOptions {
    /// The queue that holds the letters, for a dlq sink that publishes through an exchange
    #[arg(long, value_name = "QUEUE")]
    from_queue: Option<String>,
    /// To look at a queue, take each message and publish it to the same queue again
    #[arg(long)]
    requeue: bool,
}

impl QueueOptions {
    fn stores(&self, pipeline: &Pipeline) -> Result<Vec<Store>> {
        if self.requeue && pipeline.dlq.as_ref().is_some_and(|dlq| dlq.connector != "rabbitmq") {
            return Err(Error::config("--requeue needs a dlq of type rabbitmq; remove it"));
        }
        Store::of(pipeline, self.from_queue.as_deref())
    }

    fn look(&self) -> Look {
        Look { requeue: self.requeue, on_start: crate::runner::stop_on_signals }
    }
}
