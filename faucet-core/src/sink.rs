//! Where records go.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::policy::{Limits, Retry};
use crate::state::State;
use crate::{Check, Checkup, Monitor, Receipt, Record, Result, Upstream};

/// The engine fails the run when any wait on a sink lasts [`Retry::progress_deadline`] without
/// progress. A sink whose one write can take that long calls [`Monitor::progress`] as it advances.
#[async_trait]
pub trait Sink: Send {
    fn pace(&self) -> Pace {
        Pace::default()
    }

    /// Sends one group of records, in order. The receipt resolves once they are durable.
    ///
    /// A simple sink does the whole write here and returns a ready receipt; the engine gathers
    /// the next group meanwhile. A sink whose groups overlap returns at once, and its receipts
    /// must resolve without being polled, in any order. An error means that no row is confirmed.
    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt>;

    /// Asks a sink that holds rows back, to fill a batch, to make them durable now. Their receipts
    /// may resolve after it returns, and must also if it fails.
    ///
    /// It is called whenever the engine would otherwise wait for those rows in vain: at the end of
    /// the input, while reading waits for memory, and before rows are sent again.
    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called, with backoff, after a connection error or an [interrupted](crate::Outcome::interrupted)
    /// write, once every receipt has resolved; and when one of its [`crate::Link`]s goes down while
    /// idle. From such a break until this call, every row written must come back unconfirmed, so
    /// that none overtakes the rows to be sent again.
    async fn reconnect(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called once, also when the run failed, and possibly after a call that was dropped.
    async fn close(self: Box<Self>, _ending: Ending) -> Result<()> {
        Ok(())
    }
}

/// A sink's settings. The doc comments of the struct and its fields are its manual.
#[async_trait]
pub trait SinkConfig: Debug + Send + Sync + 'static {
    /// Reports what the schema cannot: the rules between keys, and between this sink and the
    /// sources. It makes no connection.
    fn check(&self, _upstream: &Upstream, _check: &mut Check) {}

    /// Whether it uses [`crate::record::RecordId`]s, which some sources give only on request.
    fn needs_ids(&self) -> bool {
        false
    }

    /// How many rows it would like to hold unconfirmed. A source that chooses its own window
    /// makes it larger than that.
    fn holds(&self, _upstream: &Upstream) -> usize {
        0
    }

    /// The key that names a file which it must have to itself, and that file. `-` is standard output.
    fn file(&self) -> Option<(&'static str, &str)> {
        None
    }

    /// Checks all that a run would need, for `faucet doctor`. It moves and creates nothing. An
    /// error is a failed check after which no other can be made.
    async fn examine(&self, _upstream: &Upstream, checkup: &mut Checkup) -> Result<()> {
        checkup.unchecked()
    }

    /// Connects, and makes sure of all it can, before any source starts to read.
    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>>;
}

#[derive(Clone)]
pub struct SinkContext {
    pub upstream: Upstream,
    pub limits: Limits,
    pub retry: Retry,
    /// This sink's share of `pipeline.state`.
    pub state: Option<State>,
    pub monitor: Monitor,
    /// Cancelled when a stop is taking long and the sources still have every row. A slow sink may
    /// then report the rows that it has not begun as interrupted, with no cause. They stay at their
    /// source, and the run ends as stopped.
    pub may_leave: CancellationToken,
}

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The sources came to their end, or to `--limit`.
    Finished,
    /// It was asked to stop, and settled all that it had read.
    Stopped,
    /// It failed, or was stopped before it began.
    Failed,
}

/// How much the engine may write ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    /// The most rows in one write. With 0, each batch from the pipeline is one write.
    pub group_rows: usize,
    /// The most rows whose receipts are unresolved.
    pub max_in_flight: usize,
    /// If it is larger, the window grows towards this while a long round trip holds the rate down.
    pub max_in_flight_far: usize,
    /// How long nacked rows are retried, with none accepted, before that counts as an attempt.
    pub patience: Duration,
    /// For a sink whose every write is costly: how long after one the next may gather rows, for as
    /// long as they pour in. At low rates nothing waits.
    pub spacing: Duration,
    /// Whether it reads or rewrites bodies. A compressed one is then charged for its full size.
    pub decodes_bodies: bool,
    /// Whether it may refuse a row for now and take the next, as a full queue does. A row with an
    /// [`OrderKey`](crate::record::OrderKey) is then written only once the one before it is settled.
    pub may_reorder: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            group_rows: 16_384,
            max_in_flight: 32_768,
            max_in_flight_far: 0,
            patience: Duration::from_secs(60),
            spacing: Duration::ZERO,
            decodes_bodies: true,
            may_reorder: false,
        }
    }
}
