use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use faucet_config::{Loaded, Loader};
use faucet_core::dead_letter::Envelope;
use faucet_core::record::Position;
use faucet_core::{Error, ErrorClass, ErrorKind, Pipeline, Record, Registry, Result, Summary};
use indexmap::IndexMap;

use super::store::{QueueOptions, Store};
use super::{letter, printable};
use crate::commands::PipelineFile;
use crate::console;
use crate::recovery::{Ends, Holds, Resume, Sorter, lock};
use crate::runner::{self, Report, Signals};

/// Reasons hold names from the letters, so their number needs a bound.
const MOST_REASONS: usize = 20;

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
            None => Store::of(&loaded.pipeline, &self.queue)?,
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
        for store in stores.iter().take_while(|_| !signalled.load(Relaxed)) {
            let triage = Arc::new(Mutex::new(Triage::new(&loaded.pipeline, &self.kind)));
            match self.dry_run {
                true => self.rehearse(store, triage).await?,
                false => self.replay(store, &loaded, triage).await?,
            }
        }
        Ok(())
    }

    async fn rehearse(&self, store: &Store, triage: Arc<Mutex<Triage>>) -> Result<()> {
        store.look(triage.clone(), &self.queue).await?;
        let triage = lock(&triage);
        let (sent, stay) = (triage.sent, triage.kept());
        console::print(format!("{store}: {sent} would be sent, {stay} would stay"))?;
        triage.reasons().try_for_each(|reason| console::print(format!("  {reason}")))
    }

    async fn replay(
        &self,
        store: &Store,
        loaded: &Loaded,
        triage: Arc<Mutex<Triage>>,
    ) -> Result<()> {
        let run = async |ends: Ends| {
            let mut loaded = loaded.clone();
            ends.attach(&mut loaded.pipeline, triage.clone(), Holds::Letters);
            runner::run_leaving(&loaded, self.output, || lock(&triage).kept()).await.map_err(advise)
        };
        let summary = match store {
            Store::File(file) => {
                let opened = file.open()?;
                let ran = run(opened.ends()).await;
                // What a failed run did deliver is retired too.
                let committed = if lock(&triage).sent > 0 { opened.commit() } else { Ok(()) };
                match (ran, committed) {
                    (Err(first), Err(second)) => Err(Error::fatal(format!("{first}\n{second}"))),
                    (ran, committed) => committed.and(ran),
                }
            }
            #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
            Store::Queue(queue) => {
                queue.known_depth().await?;
                run(queue.ends()).await
            }
        }?;
        lock(&triage).report(store, &summary);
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

/// Decides which letters are sent, and counts why the others stay.
struct Triage {
    pipeline: Pipeline,
    kinds: Vec<ErrorKind>,
    sent: u64,
    /// For each reason, how many stay and where the first is.
    stay: IndexMap<String, (u64, Position)>,
}

impl Triage {
    fn new(pipeline: &Pipeline, kinds: &[ErrorKind]) -> Self {
        Self { pipeline: pipeline.clone(), kinds: kinds.to_vec(), sent: 0, stay: IndexMap::new() }
    }

    fn take(&self, stored: &Record) -> Result<(Record, Resume), String> {
        let letter = Envelope::parse(stored.payload()).map_err(|problem| {
            // The details differ from line to line, and `dlq inspect` shows them.
            problem.split(':').next().unwrap_or_default().to_owned()
        })?;
        if !self.kinds.is_empty() && !self.kinds.contains(&letter.error.kind) {
            return Err("of another kind".to_owned());
        }
        if letter.pipeline != self.pipeline.name {
            return Err(format!(
                "from pipeline {:?}; if this is that pipeline, pass --set name={}",
                letter.pipeline, letter.pipeline
            ));
        }
        letter::revive(letter, &self.pipeline)
    }

    fn kept(&self) -> u64 {
        self.stay.values().map(|(count, _)| count).sum()
    }

    fn reasons(&self) -> impl Iterator<Item = String> {
        self.stay.iter().map(|(reason, (count, first))| {
            printable(&format!("{count} (first at {first}): {reason}"))
        })
    }

    fn report(&self, store: &Store, summary: &Summary) {
        let failed_again = summary.dead_lettered.saturating_sub(self.kept());
        if failed_again > 0 {
            console::warning(&format!(
                "left in {store}: {failed_again} failed again; `faucet dlq inspect` shows why"
            ));
        }
        self.reasons().for_each(|reason| console::warning(&format!("left in {store}: {reason}")));
    }
}

impl Sorter for Triage {
    fn sort(&mut self, stored: &Record) -> Option<(Record, Resume)> {
        let mut reason = match self.take(stored) {
            Ok(taken) => {
                self.sent += 1;
                return Some(taken);
            }
            Err(reason) => reason,
        };
        if self.stay.len() >= MOST_REASONS && !self.stay.contains_key(&reason) {
            reason = "for other reasons".to_owned();
        }
        self.stay.entry(reason).or_insert_with(|| (0, stored.position.clone())).0 += 1;
        None
    }
}
