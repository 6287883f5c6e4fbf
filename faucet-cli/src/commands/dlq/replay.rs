use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use faucet_config::{Loaded, Loader};
use faucet_core::{Error, ErrorClass, ErrorKind, Registry, Result};
use faucet_recovery::{self as recovery, Choice, Store};

use super::QueueOptions;
use crate::commands::PipelineFile;
use crate::console;
use crate::runner::{self, Report, Signals};

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    file: PipelineFile,
    /// The DLQ file, or a quoted glob; without it, the pipeline's own dlq
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from_queue", "requeue"])]
    from: Option<String>,
    #[command(flatten)]
    queue: QueueOptions,
    /// Replay only these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kinds())]
    kind: Vec<ErrorKind>,
    /// Send each letter through all the present steps, to its own output alone
    #[arg(long)]
    from_start: bool,
    /// Count what would be sent and what would stay, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// The form of the summary
    #[arg(long, value_name = "FORMAT", default_value = "text", conflicts_with = "dry_run")]
    output: Report,
}

fn kinds() -> impl TypedValueParser<Value = ErrorKind> {
    PossibleValuesParser::new(ErrorKind::ALL.map(ErrorKind::name))
        .try_map(|name| serde_json::from_value::<ErrorKind>(name.into()))
}

impl Replay {
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        if self.queue.requeue && !self.dry_run {
            return Err(Error::config("--requeue goes only with --dry-run; remove it"));
        }
        // The live pipeline has the metrics port.
        let loaded = Loaded { listen: None, ..self.file.load(Loader::new(registry))? };
        let stores = match &self.from {
            Some(path) => Store::named(path)?,
            None => self.queue.stores(&loaded.pipeline)?,
        };
        if stores.is_empty() {
            console::note("the dlq has no file yet, so there is nothing to replay");
        }
        let signalled = Arc::new(AtomicBool::new(false));
        if stores.len() > 1 && !self.dry_run {
            // Each file has a run of its own, and a signal must stop those to come too.
            let (mut signals, signalled) = (Signals::listen()?, Arc::clone(&signalled));
            tokio::spawn(async move {
                signals.next().await;
                signalled.store(true, Relaxed);
            });
        }
        let choice = Choice { kinds: self.kind.clone(), from_start: self.from_start };
        for store in stores.iter().take_while(|_| !signalled.load(Relaxed)) {
            let replay = recovery::Replay::new(&loaded.pipeline, &choice);
            match self.dry_run {
                true => self.rehearse(store, &replay).await?,
                false => self.send(store, &replay, &loaded).await?,
            }
        }
        Ok(())
    }

    async fn rehearse(&self, store: &Store, replay: &recovery::Replay) -> Result<()> {
        replay.rehearse(store, self.queue.look()).await?;
        let (sent, stay) = (replay.sent(), replay.kept());
        console::print(format!("{store}: {sent} would be sent, {stay} would stay"))?;
        replay.reasons().iter().try_for_each(|reason| console::print(format!("  {reason}")))
    }

    async fn send(&self, store: &Store, replay: &recovery::Replay, loaded: &Loaded) -> Result<()> {
        let run = async |pipeline| {
            let loaded = Loaded { pipeline, ..loaded.clone() };
            runner::run_leaving(&loaded, self.output, || replay.kept()).await.map_err(advise)
        };
        let failed = replay.send(store, run).await?.dead_lettered.saturating_sub(replay.kept());
        let failed =
            (failed > 0).then(|| format!("{failed} failed again; `faucet dlq inspect` shows why"));
        for reason in failed.into_iter().chain(replay.reasons()) {
            console::warning(&format!("left in {store}: {reason}"));
        }
        Ok(())
    }
}

/// A pipeline that passed the loader can still be unfit for a replay, which must append.
fn advise(error: Error) -> Error {
    match error.class {
        ErrorClass::Config => {
            Error::config(format!("{error}\n  to change that for the replay alone, use --set"))
        }
        _ => error,
    }
}
