//! What becomes of a row that has failed for good.

use std::sync::Arc;

use metrics::Counter;

use super::feed::Feed;
use super::run_state::RunState;
use crate::claim::Claimed;
use crate::control::Count;
use crate::dead_letter::{Envelope, Place, Stage};
use crate::policy::Action;
use crate::{Error, ErrorKind, Monitor, RowError};

#[derive(Clone)]
pub struct DeadLetterQueue {
    pub feed: Feed,
    pub max_failures: Option<u64>,
    pub failures: Arc<Count>,
}

pub struct Failure {
    pub claimed: Claimed,
    pub error: RowError,
    pub place: Place,
}

/// Applies the poison action for one input or output.
pub struct PoisonHandler {
    run: Arc<RunState>,
    action: Action,
    dlq: Option<DeadLetterQueue>,
    handled: Counter,
    skipped: Counter,
    dead_letters: [Counter; ErrorKind::ALL.len()],
    /// Each kind is logged once, since a bad input can fail a million times.
    logged: [bool; ErrorKind::ALL.len()],
}

impl PoisonHandler {
    pub fn new(
        run: &Arc<RunState>,
        action: Action,
        dlq: Option<DeadLetterQueue>,
        monitor: &Monitor,
    ) -> Self {
        let action_name = match action {
            Action::Dlq => "dlq",
            Action::Drop => "drop",
            Action::Fail => "fail",
        };
        let rows = |action| {
            monitor.counter("faucet_resilience_poison_rows_total", Some(("action", action)))
        };
        Self {
            run: Arc::clone(run),
            action,
            dlq,
            handled: rows(action_name),
            skipped: rows("drop"),
            dead_letters: by_kind(monitor, "faucet_sink_dlq_records_total"),
            logged: Default::default(),
        }
    }

    /// Gives the DLQ if it sent letters there. It does not wait for room.
    pub fn handle(&mut self, failures: Vec<Failure>) -> Option<&Feed> {
        self.handled.increment(failures.len() as u64);
        let mut letters = Vec::new();
        for failure in failures {
            match (self.action, &self.dlq) {
                (Action::Drop, _) => {
                    self.log_first(&failure, "dropped");
                    self.run.counts().dropped.add(1);
                    self.run.settle(&[failure.claimed.claim]);
                }
                (Action::Dlq, Some(dlq)) => match dlq.max_failures {
                    Some(most) if dlq.failures.add(1) > most => {
                        self.leave(
                            &failure,
                            &format!("more than {most} rows have failed (dlq.max_failures_total)"),
                        );
                    }
                    _ => letters.push(self.letter(failure)),
                },
                (_, None) => self.leave(
                    &failure,
                    "add pipeline.dlq to set such rows aside and go on (with ingest, --dlq FILE)",
                ),
                (Action::Fail, Some(_)) => self.leave(&failure, "resilience.poison.action is fail"),
            }
        }
        self.dlq.as_ref().map(|dlq| &dlq.feed).filter(|feed| feed.send(letters))
    }

    /// Counts rows that a source left out because the user asked it to.
    pub fn count_skipped(&self, rows: usize) {
        self.run.counts().dropped.add(rows);
        self.skipped.increment(rows as u64);
    }

    /// Gives the row back to its sender, if one waits. Else it fails the run and leaves the row
    /// unsettled.
    pub fn leave(&mut self, failure: &Failure, reason: &str) {
        let claim = failure.claimed.claim;
        if self.run.can_refuse(claim) {
            self.log_first(failure, "its sender was told");
            self.run.counts().dropped.add(1);
            self.run.refuse(claim, &failure.error);
            self.run.settle(&[claim]);
        } else if !self.run.failed.is_cancelled() {
            self.run
                .fail(Error::fatal(format!("{failure}; the row stays at its source: {reason}")));
        }
    }

    fn letter(&mut self, failure: Failure) -> Claimed {
        if !self.run.pipeline.quiet {
            self.log_first(&failure, "sent to the DLQ");
        }
        let Failure { claimed: Claimed { record, mut claim }, error, place } = failure;
        self.dead_letters[error.kind as usize].increment(1);
        let attempts = std::mem::take(&mut claim.attempts).max(1);
        let history = Some(self.run.pipeline.steps_before(&place));
        let letter = Envelope::new(&record, error, place, &self.run.pipeline.name, attempts);
        let letter = Envelope { history, ..letter };
        Claimed::new(letter.to_record(), claim)
    }

    fn log_first(&mut self, failure: &Failure, action: &str) {
        if !std::mem::replace(&mut self.logged[failure.error.kind as usize], true) {
            tracing::warn!("{failure}; {action}; more rows like it will not be logged");
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let (Stage::Sink, Some(sink)) = (self.place.stage, &self.place.sink) {
            write!(f, "{}: ", crate::pipeline::title("sink", sink))?;
        }
        let position = self.claimed.record.position.to_string();
        // A source's own message may name the position already.
        if !self.error.message.contains(&position) {
            write!(f, "{position}: ")?;
        }
        self.error.fmt(f)
    }
}

pub fn by_kind(monitor: &Monitor, name: &'static str) -> [Counter; ErrorKind::ALL.len()] {
    ErrorKind::ALL.map(|kind| monitor.counter(name, Some(("kind", kind.name()))))
}
