//! What a sink says of one write: a [`Receipt`] at once, which resolves to an [`Outcome`].

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::{Error, Result, RowError};

/// What became of one row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RowStatus {
    Delivered,
    /// It failed through its own fault.
    Failed(RowError),
    /// It may or may not have arrived. It is sent again, in order, and spends no attempt.
    Unconfirmed,
}

/// What became of one group's rows, by index. By default all are delivered.
///
/// An error comes only with the rows that were confirmed before it, so a row that the sink forgets
/// to mention is sent again, not acknowledged.
#[derive(Debug, Default)]
pub struct Outcome {
    failed: Vec<(usize, RowError)>,
    /// Set if the write was interrupted: only these rows are then delivered.
    confirmed: Option<Vec<usize>>,
    pub(crate) error: Option<Error>,
    pub(crate) filtered: usize,
    pub(crate) resume_at: Option<Instant>,
    pub(crate) late: Option<Receipt>,
    /// Set if it tells only of some rows: which those are, and the receipt for the others.
    pub(crate) part: Option<(Vec<bool>, Receipt)>,
    pub(crate) retried: usize,
    pub(crate) held: Vec<(usize, Receipt)>,
}

impl Outcome {
    /// These rows failed, and the others are delivered.
    pub fn failing(failed: Vec<(usize, RowError)>) -> Self {
        Self { failed, ..Self::default() }
    }

    /// No row is confirmed, because of `error`.
    pub fn broken(error: Error) -> Self {
        Self::default().interrupted([], Some(error))
    }

    /// Only the `confirmed` rows are delivered. Those that have not failed either are sent again
    /// after a reconnect, with backoff. A `cause` that is no connection error ends the run.
    #[must_use]
    pub fn interrupted(
        self,
        confirmed: impl IntoIterator<Item = usize>,
        cause: Option<Error>,
    ) -> Self {
        Self { confirmed: Some(Vec::from_iter(confirmed)), error: cause.or(self.error), ..self }
    }

    /// The destination left out this many of the delivered rows by a rule of the user's own, such
    /// as a trigger. They are settled, and count as filtered.
    #[must_use]
    pub fn filtered(self, rows: usize) -> Self {
        Self { filtered: rows, ..self }
    }

    /// Nothing more is written before `time`. For an interruption with no cause, this wait takes
    /// the place of the backoff. It counts towards the sink's deadline.
    #[must_use]
    pub fn slow_down_until(self, time: Instant) -> Self {
        Self { resume_at: Some(time), ..self }
    }

    /// `late` will tell what really became of the rows that failed as `timeout`, under the same
    /// indexes. Nothing more is written until it resolves, so it must: if need be, by dropping the
    /// connection and leaving them unconfirmed.
    #[must_use]
    pub fn followed_by(self, late: Receipt) -> Self {
        Self { late: Some(late), ..self }
    }

    /// It tells only of the rows that are true in `ended`, so that a slow row holds up no other.
    /// `rest` will tell of the others. Each of the two counts its rows from 0, and must have some.
    #[must_use]
    pub fn for_part(self, ended: Vec<bool>, rest: Receipt) -> Self {
        Self { part: Some((ended, rest)), ..self }
    }

    /// The sink itself has sent rows again, this many times in all.
    #[must_use]
    pub fn retried(self, times: usize) -> Self {
        Self { retried: times, ..self }
    }

    /// The sink has its own copy of the next `rows` of those that did not fail. They are delivered
    /// only when `durable` resolves to the default outcome, and anything else ends the run.
    /// Meanwhile they take no memory in the engine and no room in the sink's window, and have no
    /// deadline until a flush. It may be called again; the last call covers all that are left.
    #[must_use]
    pub fn held_until(mut self, rows: usize, durable: Receipt) -> Self {
        self.held.push((rows, durable));
        self
    }

    /// The status of each of a group's `rows`.
    pub fn statuses(&self, rows: usize) -> Vec<RowStatus> {
        let unlisted =
            if self.is_interrupted() { RowStatus::Unconfirmed } else { RowStatus::Delivered };
        let mut statuses = vec![unlisted; rows];
        for row in self.confirmed.iter().flatten() {
            statuses[*row] = RowStatus::Delivered;
        }
        for (row, error) in &self.failed {
            statuses[*row] = RowStatus::Failed(error.clone());
        }
        statuses
    }

    /// The receipt given to [`Self::followed_by`].
    pub fn into_late(self) -> Option<Receipt> {
        self.late
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.confirmed.is_some()
    }

    pub(crate) fn is_all_delivered(&self) -> bool {
        self.failed.is_empty() && !self.is_interrupted()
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
        let unreported = |_| Error::fatal("it stopped without saying what became of a write");
        Pin::new(&mut self.0).poll(context).map_err(unreported)
    }
}
