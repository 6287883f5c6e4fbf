//! Runs the engine over a store of failed rows, for `dlq replay` and `redrive`.
//!
//! The store is both the run's source and its DLQ. So a row leaves it only once it is delivered,
//! or is back in it: as it was if a [`Sorter`] passed it over, or anew if it failed again.

pub mod file;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
pub mod keys;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
pub mod queue;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use faucet_core::policy::{Action, Poison};
use faucet_core::{
    Batch, DeadLetters, DlqRole, Ending, Entry, Pipeline, Record, Result, SinkConfig, Source,
    SourceConfig, SourceContext, SourceFacts, async_trait,
};

pub trait Sorter: Send + 'static {
    /// The record to send for a stored row and where it joins the pipeline, or `None` if it stays.
    fn sort(&mut self, stored: &Record) -> Option<(Record, Entry)>;
}

pub type SharedSorter = Arc<Mutex<dyn Sorter>>;

pub fn lock<T: ?Sized>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no holder panics")
}

/// The two ends of a store.
pub struct Ends {
    pub source: Arc<dyn SourceConfig>,
    pub sink: Arc<dyn SinkConfig>,
}

impl Ends {
    /// Puts the store in the place of the pipeline's sources, DLQ and state.
    pub fn attach(self, pipeline: &mut Pipeline, sorter: SharedSorter) {
        let reads = self.source.facts().reads;
        let mut store = Some((self.source, sorter));
        for input in &mut pipeline.inputs {
            // Sinks take their defaults from the kind of record that the real source gives.
            let mut facts = input.source.facts();
            (facts.consumes, facts.rereadable) = (true, false);
            facts.reads.extend_from_slice(&reads);
            input.source = Arc::new(StandIn { facts, store: store.take() });
        }
        for output in &mut pipeline.outputs {
            output.sink = output.sink.for_replay().unwrap_or_else(|| Arc::clone(&output.sink));
        }
        let (connector, sink) = ("dlq".to_owned(), self.sink);
        pipeline.dlq = Some(DeadLetters { connector, sink, max_failures_total: None });
        pipeline.dlq_role = DlqRole::Origin;
        let poison = &mut pipeline.resilience.poison;
        *poison = poison.map(|poison| Poison { action: Action::Dlq, ..poison });
        pipeline.state = None;
    }
}

/// Takes an input's place. The first reads the store for them all, and the others read nothing.
struct StandIn {
    facts: SourceFacts,
    store: Option<(Arc<dyn SourceConfig>, SharedSorter)>,
}

impl fmt::Debug for StandIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StandIn").field(&self.facts).finish()
    }
}

#[async_trait]
impl SourceConfig for StandIn {
    fn facts(&self) -> SourceFacts {
        self.facts.clone()
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let store = match &self.store {
            Some((source, sorter)) => Some((source.open(context).await?, Arc::clone(sorter))),
            None => None,
        };
        Ok(Box::new(Sorting { store, entries: Vec::new() }))
    }
}

struct Sorting {
    store: Option<(Box<dyn Source>, SharedSorter)>,
    entries: Vec<Entry>,
}

#[async_trait]
impl Source for Sorting {
    async fn read(&mut self) -> Result<Option<Batch>> {
        let Some((source, sorter)) = &mut self.store else { return Ok(None) };
        let Some(batch) = source.read().await? else { return Ok(None) };
        let mut sorter = lock(sorter);
        let sorted = batch.rows.into_iter().map(|row| {
            let (record, entry) = match row {
                Ok(stored) => sorter.sort(&stored).unwrap_or((stored, Entry::Dlq)),
                Err(unreadable) => (unreadable.record, Entry::Dlq),
            };
            (Ok(record), entry)
        });
        let rows;
        (rows, self.entries) = sorted.unzip();
        Ok(Some(Batch::new(rows, batch.ack)))
    }

    fn entries(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.entries)
    }

    async fn close(self: Box<Self>, ending: Ending) -> Result<()> {
        match self.store {
            Some((source, _)) => source.close(ending).await,
            None => Ok(()),
        }
    }
}
