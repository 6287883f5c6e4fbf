//! A source and a sink in memory, to run one real connector through the engine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use faucet_core::record::Position;
use faucet_core::{
    Ack, Batch, Error, Outcome, Pace, Receipt, Record, Result, Sink, SinkConfig, SinkContext,
    Source, SourceConfig, SourceContext, SourceFacts, async_trait,
};
use tokio::sync::watch;

use crate::ids_of;

const BATCH_ROWS: usize = 100;

/// A queue: a run reads the rows that no earlier run acknowledged, and ends. Clones share it.
#[derive(Debug, Clone)]
pub struct MemorySource {
    rows: Arc<Mutex<BTreeMap<usize, Record>>>,
    /// How many of the first rows may be read.
    released: watch::Sender<usize>,
}

impl MemorySource {
    /// From rows of JSON text.
    pub fn new(rows: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::of_records(rows.into_iter().zip(1..).map(|(row, at)| {
            Record::parse_json(&row.to_string().into(), Position::row(at)).expect("valid JSON")
        }))
    }

    pub fn of_records(records: impl IntoIterator<Item = Record>) -> Self {
        let rows = Arc::new(Mutex::new(records.into_iter().enumerate().collect()));
        Self { rows, released: watch::Sender::new(usize::MAX) }
    }

    /// A run reads only the first `rows`, and then waits until more are released.
    pub fn release(&self, rows: usize) {
        self.released.send_replace(rows);
    }

    /// The ids of the rows that are still at the source.
    pub fn unacknowledged(&self) -> Vec<u64> {
        ids_of(self.rows().values().map(Record::payload))
    }

    fn rows(&self) -> MutexGuard<'_, BTreeMap<usize, Record>> {
        self.rows.lock().expect("no holder panics")
    }
}

#[async_trait]
impl SourceConfig for MemorySource {
    fn facts(&self) -> SourceFacts {
        SourceFacts { consumes: true, ..SourceFacts::default() }
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(Reader { source: self.clone(), next: 0, context }))
    }
}

struct Reader {
    source: MemorySource,
    next: usize,
    context: SourceContext,
}

#[async_trait]
impl Source for Reader {
    async fn read(&mut self) -> Result<Option<Batch>> {
        let mut released = self.source.released.subscribe();
        self.context.stop.run_until_cancelled(released.wait_for(|rows| *rows > self.next)).await;
        let end = self.next.max(*released.borrow());
        let (keys, rows): (Vec<usize>, Vec<_>) = (self.source.rows().range(self.next..end))
            .take(self.context.batch_rows(BATCH_ROWS))
            .map(|(key, record)| (*key, Ok(record.clone())))
            .unzip();
        let Some(last) = keys.last().filter(|_| !self.context.stop.is_cancelled()) else {
            return Ok(None);
        };
        self.next = last + 1;
        let source = self.source.clone();
        let remove = move |settled: Range<usize>| {
            for key in &keys[settled] {
                source.rows().remove(key).expect("a row is acknowledged once");
            }
        };
        Ok(Some(Batch::new(rows, Ack::rows(remove))))
    }
}

/// Keeps the records that it confirms. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct MemorySink {
    records: Arc<Mutex<Vec<Record>>>,
    capacity: Option<usize>,
    holding: watch::Sender<bool>,
}

impl MemorySink {
    /// A sink that confirms this many rows and then fails the run.
    pub fn failing_after(rows: usize) -> Self {
        Self { capacity: Some(rows), ..Self::default() }
    }

    /// A sink that shows its first write, but does not confirm it until [`Self::release`].
    pub fn holding() -> Self {
        Self { holding: watch::Sender::new(true), ..Self::default() }
    }

    pub fn release(&self) {
        self.holding.send_replace(false);
    }

    pub fn records(&self) -> Vec<Record> {
        self.records.lock().expect("no holder panics").clone()
    }

    /// Each record as the JSON text that a step would see.
    pub fn rows(&self) -> Vec<String> {
        let text = |record: &Record| {
            let mut json = Vec::new();
            record.view().decoded().expect("a decodable record").write_json(&mut json);
            String::from_utf8(json).expect("JSON is UTF-8")
        };
        self.records().iter().map(text).collect()
    }

    pub fn ids(&self) -> Vec<u64> {
        ids_of(self.rows())
    }

    fn keep(&self, records: &[Record]) -> Outcome {
        let mut kept = self.records.lock().expect("no holder panics");
        let room = self.capacity.map_or(usize::MAX, |capacity| capacity - kept.len());
        kept.extend(records.iter().take(room).cloned());
        if room >= records.len() {
            return Outcome::default();
        }
        Outcome::default().interrupted(0..room, Some(Error::fatal("the memory sink is full")))
    }
}

#[async_trait]
impl SinkConfig for MemorySink {
    async fn open(&self, _: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Sink for MemorySink {
    fn pace(&self) -> Pace {
        Pace { group_rows: BATCH_ROWS, max_in_flight: 2 * BATCH_ROWS, ..Pace::default() }
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let outcome = self.keep(&records);
        self.holding.subscribe().wait_for(|holding| !holding).await.expect("the sender is ours");
        Ok(Receipt::ready(outcome))
    }
}
