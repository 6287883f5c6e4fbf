//! Where records come from.

use std::fmt::Debug;
use std::ops::Range;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::consume::Reading;
use crate::policy::{Limits, Retry};
use crate::state::State;
use crate::{Check, Checkup, Ending, Exit, Monitor, Record, Result, RowError};

#[async_trait]
pub trait Source: Send {
    /// The next rows in order, or `None` at the end. It returns as soon as it has any: a partial
    /// batch never waits for more. A batch should hold about [`Batch::TARGET_BYTES`] at most.
    ///
    /// Once [`SourceContext::stop`] is cancelled it takes nothing new, hands over the rows that it
    /// could not put back unmarked, and ends. It reconnects by itself; any error ends the run.
    /// The engine drops this future only when it abandons the run.
    async fn read(&mut self) -> Result<Option<Batch>>;

    /// Makes every acknowledgement so far durable, and lets go of the rest. It is called once,
    /// after the last [`Ack`], also when the run failed.
    async fn close(self: Box<Self>, _ending: Ending) -> Result<()> {
        Ok(())
    }
}

/// A source's settings. The doc comments of the struct and its fields are its manual.
#[async_trait]
pub trait SourceConfig: Debug + Send + Sync + 'static {
    /// Reports what the schema cannot: the rules between keys. It makes no connection.
    fn check(&self, _check: &mut Check) {}

    fn facts(&self) -> SourceFacts {
        SourceFacts::default()
    }

    /// Whether ending a run loses something that the next cannot take up, such as a count of
    /// messages or a temporary queue. A pause then keeps the run open.
    fn is_bound_to_run(&self) -> bool {
        false
    }

    /// Its keys that have no effect unless the pipeline has `state`.
    fn keys_that_need_state(&self) -> &'static [&'static str] {
        &[]
    }

    /// Checks all that a run would need, for `faucet doctor`. It moves and creates nothing. An
    /// error is a failed check after which no other can be made.
    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        checkup.unchecked()
    }

    /// Connects. The sinks are open by now.
    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>>;

    /// Connects for a look that changes nothing. The caller drops every [`Ack`] and gives no
    /// `state`. A source that would still acknowledge, reject, create or save overrides this.
    async fn peek(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        self.open(context).await
    }
}

/// What the rest of a pipeline needs to know of a source. One that says nothing is taken to give
/// each row only once.
#[derive(Debug, Clone, Default)]
pub struct SourceFacts {
    /// An acknowledged row is not read again, whether or not the pipeline has `state`.
    pub consumes: bool,
    /// It can give the same rows again, and keeps its position in `state` if there is one.
    pub rereadable: bool,
    /// It keeps no position, but another run can make its rows again.
    pub repeatable: bool,
    /// It may give no more rows while this many are unacknowledged. `usize::MAX` says that it never
    /// waits for that; if this is unset and it `consumes`, it may wait at any time.
    pub window: Option<usize>,
    /// It takes rows from senders until it is stopped, and turns them away while a sink is stuck.
    pub listens: bool,
    /// Its records are broker messages.
    pub messages: bool,
    /// Its rows are old ones that come out of their order, as dead letters do in a replay.
    pub late: bool,
    /// How it makes a row of a message, if that depends on the message alone, and the fields that
    /// `include_metadata` adds.
    pub reading: Option<(Reading, &'static [&'static str])>,
    /// What it reads, as URIs with no secret in them, so that a sink can refuse to feed it.
    pub reads: Vec<String>,
}

#[derive(Clone)]
pub struct SourceContext {
    /// Cancelled when the run wants no more rows.
    pub stop: CancellationToken,
    pub exit: Exit,
    /// The most rows that the run will take, from `--limit`.
    pub limit: Option<u64>,
    pub limits: Limits,
    pub retry: Retry,
    /// This source's share of `pipeline.state`.
    pub state: Option<State>,
    /// How many rows the steps and sinks may hold back on purpose. A window must be larger than that.
    pub held_rows: usize,
    /// A sink uses [`crate::record::RecordId`]s.
    pub needs_ids: bool,
    pub monitor: Monitor,
}

impl SourceContext {
    /// The batch size to use: smaller than `configured` under a rate limit, so that rows flow
    /// evenly and few are held.
    pub fn batch_rows(&self, configured: usize) -> usize {
        let paced =
            self.limits.records_per_second.map_or(usize::MAX, |rate| (rate / 20.0) as usize);
        configured.min(paced).max(1)
    }
}

pub type Row = Result<Record, Box<Rejected>>;

/// A row that failed, as the step that failed it saw it.
#[derive(Debug, Clone)]
pub struct Rejected {
    pub record: Record,
    pub error: RowError,
    /// It fails the run and stays at its source, whatever the poison action is.
    pub fatal: bool,
}

impl Rejected {
    pub fn new(record: Record, error: RowError) -> Box<Self> {
        Box::new(Self { record, error, fatal: false })
    }
}

pub struct Batch {
    pub rows: Vec<Row>,
    pub ack: Ack,
    /// Rows that the source itself discarded because the user asked it to.
    pub dropped: u64,
}

impl Batch {
    pub const TARGET_BYTES: usize = 1 << 20;

    pub fn new(rows: Vec<Row>, ack: Ack) -> Self {
        Self { rows, ack, dropped: 0 }
    }
}

/// How a batch's rows are let go of once they are delivered, filtered or dead-lettered.
/// Dropping it acknowledges nothing. The callbacks must not block: hand the work to a task.
pub enum Ack {
    None,
    /// Called with runs of settled rows, in any order, each row once. For queues.
    Rows(Box<dyn FnMut(Range<usize>) + Send>),
    /// Called with a growing count `n` when the batch's first `n` rows, and every row of the
    /// batches before it, are settled. For sources with a position.
    Checkpoint(Box<dyn FnMut(usize) + Send>),
    /// As `Rows`, for a source whose senders wait for an answer. A failed row that would stop the
    /// run is refused instead: the callback gets it with its error, and later gets it as settled.
    Answers(Box<Answer>),
}

type Answer = dyn FnMut(Range<usize>, Option<&RowError>) + Send;

impl Ack {
    pub fn rows(settled: impl FnMut(Range<usize>) + Send + 'static) -> Self {
        Self::Rows(Box::new(settled))
    }

    pub fn checkpoint(settled: impl FnMut(usize) + Send + 'static) -> Self {
        Self::Checkpoint(Box::new(settled))
    }
}
