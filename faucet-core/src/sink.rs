//! Where records go.

use std::any::Any;
use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;

use crate::policy::{Limits, Retry};
use crate::state::State;
use crate::{Check, Checkup, Error, Monitor, Record, Result, RowError, Upstream};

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
    /// must resolve without being polled. An error means that no row is confirmed.
    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt>;

    /// Called, with backoff, after a connection error or any [`Outcome::unconfirmed`] row, once
    /// every receipt has resolved; and when one of its [`crate::Link`]s goes down while idle.
    /// From such a break until this call, every row written must come back unconfirmed, so that
    /// none overtakes the rows to be sent again.
    async fn reconnect(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called once, also when the run failed, and possibly after a `write` that was dropped.
    async fn close(self: Box<Self>, _ending: Ending) -> Result<()> {
        Ok(())
    }
}

/// A sink's settings. The doc comments of the struct and its fields are its manual.
#[async_trait]
pub trait SinkConfig: Any + Debug + Send + Sync {
    /// Reports what the schema cannot: the rules between keys, and between this sink and the
    /// sources. It makes no connection.
    fn check(&self, _upstream: &Upstream, _check: &mut Check) {}

    /// Whether it uses [`crate::record::RecordId`]s, which some sources give only on request.
    fn needs_ids(&self) -> bool {
        false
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
    /// How long nacked rows are retried, with none accepted, before that counts as an attempt.
    pub patience: Duration,
    /// For a sink whose every write is costly: how long after one the next may gather rows, for as
    /// long as they pour in. At low rates nothing waits.
    pub spacing: Duration,
    /// Whether it reads or rewrites bodies. A compressed one is then charged for its full size.
    pub decodes_bodies: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            group_rows: 16_384,
            max_in_flight: 32_768,
            patience: Duration::from_secs(60),
            spacing: Duration::ZERO,
            decodes_bodies: true,
        }
    }
}

/// What became of one group, by index. A row in neither list is delivered.
#[derive(Debug, Default)]
pub struct Outcome {
    pub failed: Vec<(usize, RowError)>,
    /// Rows whose fate is unknown through no fault of theirs. They are sent again, in order, and
    /// spend no attempt.
    pub unconfirmed: Vec<usize>,
    /// How many of the rows in neither list the destination left out by a rule of the user's own,
    /// such as a trigger. They are settled, and count as filtered.
    pub filtered: usize,
    /// What broke the write. The engine reconnects after a connection error; any other ends the run.
    pub error: Option<Error>,
    /// The true fate of the rows that failed as `timeout`, under the same indexes, for when it is
    /// known. Nothing more is written until it resolves, so it must: if need be, by dropping the
    /// connection and reporting them unconfirmed.
    pub late: Option<Receipt>,
}

impl Outcome {
    pub fn failing(failed: Vec<(usize, RowError)>) -> Self {
        Self { failed, ..Self::default() }
    }

    /// Every row is delivered, and there is nothing more to say.
    pub(crate) fn is_clean(&self) -> bool {
        let Self { failed, unconfirmed, error, filtered, late } = self;
        let is_whole = failed.is_empty() && unconfirmed.is_empty() && *filtered == 0;
        is_whole && error.is_none() && late.is_none()
    }

    /// None of a group's `rows` is confirmed.
    pub fn broken(rows: usize, error: Error) -> Self {
        Self { unconfirmed: (0..rows).collect(), error: Some(error), ..Self::default() }
    }
}

/// Resolves to a group's [`Outcome`], or to an error if its [`Reporter`] was dropped.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Outcome>);

/// The sink's end of a [`Receipt`].
#[derive(Debug)]
pub struct Reporter(oneshot::Sender<Outcome>);

impl Receipt {
    pub fn pending() -> (Reporter, Self) {
        let (sender, receiver) = oneshot::channel();
        (Reporter(sender), Self(receiver))
    }

    pub fn ready(outcome: Outcome) -> Self {
        let (reporter, receipt) = Self::pending();
        reporter.report(outcome);
        receipt
    }

    /// Every row is durable already.
    pub fn delivered() -> Self {
        Self::ready(Outcome::default())
    }

    /// The outcome, if it has been reported.
    pub(crate) fn now(&mut self) -> Option<Result<Outcome>> {
        match self.0.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => None,
            reported => Some(reported.map_err(|_| unreported())),
        }
    }
}

impl Reporter {
    pub fn report(self, outcome: Outcome) {
        // A run that was abandoned no longer listens.
        let _ = self.0.send(outcome);
    }
}

impl Future for Receipt {
    type Output = Result<Outcome>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map_err(|_| unreported())
    }
}

fn unreported() -> Error {
    Error::fatal("it stopped without saying what became of a write")
}
