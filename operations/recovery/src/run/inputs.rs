//! Stand-ins for a pipeline's sources, which share one reader of the store.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use faucet_core::policy::Limits;
use faucet_core::{
    Ack, Batch, Ending, Error, Pipeline, Result, Row, Source, SourceConfig, SourceContext,
    SourceFacts, async_trait,
};
use tokio::sync::{Mutex as AsyncMutex, Notify};

use super::resume::Marks;
use super::{SharedSorter, put_back};
use crate::lock;

pub fn replace(
    pipeline: &mut Pipeline,
    source: Arc<dyn SourceConfig>,
    sorter: SharedSorter,
    marks: Arc<Marks>,
) {
    let reads = source.facts().reads;
    let (limits, inputs) = (pipeline.limits, pipeline.inputs.len());
    let store = Arc::new(Store { source, sorter, marks, limits, inputs, open: Mutex::default() });
    for (index, input) in pipeline.inputs.iter_mut().enumerate() {
        // Sinks take their defaults from the kind of record that the real source gives.
        let mut facts = input.source.facts();
        (facts.consumes, facts.rereadable, facts.late) = (true, false, true);
        facts.reads.extend_from_slice(&reads);
        input.source = Arc::new(StandIn { facts, index, store: Arc::clone(&store) });
    }
    // The limit is on what a source reads, and steps may have enlarged a row since.
    pipeline.limits.max_record_bytes = usize::MAX;
}

struct Store {
    source: Arc<dyn SourceConfig>,
    sorter: SharedSorter,
    marks: Arc<Marks>,
    limits: Limits,
    inputs: usize,
    open: Mutex<Weak<Shared>>,
}

struct StandIn {
    facts: SourceFacts,
    index: usize,
    store: Arc<Store>,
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
        let store = Arc::clone(&self.store);
        let open = lock(&store.open).upgrade();
        let shared = match open {
            Some(shared) => shared,
            None => {
                let context = SourceContext { limits: store.limits, ..context.clone() };
                let source = store.source.open(context).await?;
                let waiting = (0..store.inputs).map(|_| VecDeque::new()).collect();
                let reader = Reader { source, store, waiting, rows: 0, has_ended: false };
                Arc::new(Shared { reader: reader.into(), taken: Notify::new() })
            }
        };
        *lock(&self.store.open) = Arc::downgrade(&shared);
        Ok(Box::new(Input { shared, index: self.index, context }))
    }
}

struct Shared {
    reader: AsyncMutex<Reader>,
    taken: Notify,
}

struct Reader {
    source: Box<dyn Source>,
    store: Arc<Store>,
    /// The batches that each input has yet to take.
    waiting: Vec<VecDeque<Batch>>,
    rows: u64,
    has_ended: bool,
}

impl Reader {
    /// Reads one batch of the store, and divides it among the inputs.
    async fn read(&mut self) -> Result<()> {
        // An error ends it too.
        self.has_ended = true;
        let Some(batch) = self.source.read().await? else { return Ok(()) };
        self.has_ended = false;
        let Ack::Rows(acknowledge) = batch.ack else {
            return Err(Error::fatal("the store cannot let go of single rows"));
        };
        let mut parts = vec![(Vec::new(), Vec::new()); self.waiting.len()];
        for (index, row) in batch.rows.into_iter().enumerate() {
            let (input, row) = self.sort(row);
            parts[input].0.push(row);
            parts[input].1.push(index);
        }
        let acknowledge = Arc::new(Mutex::new(acknowledge));
        for (waiting, (rows, indexes)) in self.waiting.iter_mut().zip(parts) {
            let acknowledge = Arc::clone(&acknowledge);
            let ack = Ack::rows(move |settled| {
                for run in indexes[settled].chunk_by(|a, b| a + 1 == *b) {
                    lock(&acknowledge)(run[0]..run[0] + run.len());
                }
            });
            waiting.extend((!rows.is_empty()).then(|| Batch::new(rows, ack)));
        }
        Ok(())
    }

    /// The row for a stored one, and its input.
    fn sort(&mut self, stored: Row) -> (usize, Row) {
        let stored = match stored {
            Ok(stored) => stored,
            Err(unreadable) => return (0, put_back::as_it_is(unreadable.record)),
        };
        let Some((mut record, resume)) = lock(&self.store.sorter).sort(&stored) else {
            return (0, put_back::as_it_is(stored));
        };
        self.rows += 1;
        let input = resume.input;
        self.store.marks.mark(&mut record, resume, self.rows);
        (input, Ok(record))
    }
}

struct Input {
    shared: Arc<Shared>,
    index: usize,
    context: SourceContext,
}

#[async_trait]
impl Source for Input {
    async fn read(&mut self) -> Result<Option<Batch>> {
        let stop = &self.context.stop;
        loop {
            let taken = self.shared.taken.notified();
            let mut reader = self.shared.reader.lock().await;
            if let Some(batch) = reader.waiting[self.index].pop_front() {
                self.shared.taken.notify_waiters();
                return Ok(Some(batch));
            }
            if reader.has_ended {
                return Ok(None);
            }
            // After a stop the store has little left to give, and another input may be gone.
            if reader.waiting.iter().all(VecDeque::is_empty) || stop.is_cancelled() {
                reader.read().await?;
            } else {
                drop(reader);
                stop.run_until_cancelled(taken).await;
            }
        }
    }

    /// The last input to close closes the store.
    async fn close(self: Box<Self>, ending: Ending) -> Result<()> {
        let Some(shared) = Arc::into_inner(self.shared) else { return Ok(()) };
        let Reader { source, waiting, .. } = shared.reader.into_inner();
        drop(waiting);
        source.close(ending).await
    }
}
