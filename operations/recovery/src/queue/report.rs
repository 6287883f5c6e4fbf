//! What a command has done so far, and the means to stop it.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use faucet_core::{Control, Error, Result};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::Kind;
use crate::{lock, printable};

/// Reasons come from messages, so what is remembered of them needs a bound.
const MOST_REASONS: usize = 8;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    pub queue: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    /// The messages that were ready at the start.
    pub total: u64,
    pub read: u64,
    pub matched: u64,
    /// Confirmed by the destination, or in a dry run what would be sent there.
    pub delivered: u64,
    /// Read, and still in the queue.
    pub left: u64,
    /// The condition or the edit failed on them.
    pub unjudged: u64,
    /// They matched, but had nowhere to go or were not taken there.
    pub refused: u64,
    /// Why, for both.
    pub reasons: Vec<Reason>,
    pub dry_run: bool,
    /// The first matches of a dry run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
    /// It was asked to stop before its end.
    pub stopped: bool,
    pub warnings: Vec<String>,
    pub seconds: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Reason {
    pub count: u64,
    pub reason: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Sample {
    /// Its place in the queue, from 1.
    pub position: u64,
    /// The queue or file that it would go to.
    pub to: String,
    /// The start of its body.
    pub body: String,
    /// What the edit would change, as a unified diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl Report {
    pub(super) fn add_reason(&mut self, reason: &str) {
        let mut reason = printable(reason);
        let is_known = self.reasons.iter().any(|own| own.reason == reason);
        if !is_known && self.reasons.len() >= MOST_REASONS {
            reason = "other reasons".to_owned();
        }
        match self.reasons.iter_mut().find(|own| own.reason == reason) {
            Some(own) => own.count += 1,
            None => self.reasons.push(Reason { count: 1, reason }),
        }
    }
}

/// Reads the progress of one command, and stops it. Clones share the command.
#[derive(Clone, Default)]
pub struct Progress(Arc<Shared>);

#[derive(Default)]
struct Shared {
    report: Mutex<Report>,
    span: Mutex<(Option<Instant>, Option<Instant>)>,
    engine: Control,
    stop: CancellationToken,
    abort: CancellationToken,
    /// Where its counts come from.
    tally: Mutex<Tally>,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Tally {
    /// The pass counts, and every message stays.
    #[default]
    Keeping,
    /// The pass counts, and what the engine delivers leaves the queue.
    Removing,
    /// There is no pass, and the engine counts.
    Engine,
}

impl Progress {
    /// The counts so far. After a failure they tell how far the command came.
    pub fn report(&self) -> Report {
        let (mut report, engine) = (lock(&self.0.report).clone(), self.0.engine.summary());
        report.delivered += engine.delivered;
        match *lock(&self.0.tally) {
            Tally::Keeping => report.left = report.read,
            Tally::Removing => report.left = report.read.saturating_sub(report.delivered),
            Tally::Engine => (report.read, report.matched) = (engine.read, engine.read),
        }
        let (started, ended) = *lock(&self.0.span);
        let time = started.map(|started| ended.unwrap_or_else(Instant::now) - started);
        report.seconds = time.unwrap_or_default().as_secs_f64();
        report.stopped = self.is_stopped();
        report
    }

    /// Takes no more matches, settles those in flight, and leaves the queue in its order.
    pub fn stop(&self) {
        self.0.stop.cancel();
        if matches!(*lock(&self.0.tally), Tally::Engine) {
            self.0.engine.stop();
        }
    }

    /// Ends at once, and the command fails. Nothing is lost, but a quorum queue may change order.
    pub fn abort(&self) {
        self.0.stop.cancel();
        self.0.abort.cancel();
        self.0.engine.abort();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    pub(super) fn is_aborted(&self) -> bool {
        self.0.abort.is_cancelled()
    }

    pub(super) async fn unless_aborted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.abort.run_until_cancelled(work).await
    }

    /// The same, and a stop waits for it only so long.
    pub(super) async fn unless_overdue<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let overdue = async {
            self.0.stop.cancelled().await;
            tokio::time::sleep(patience).await;
        };
        tokio::select! {
            done = self.unless_aborted(work) => done,
            () = overdue => None,
        }
    }

    pub(super) fn engine(&self) -> &Control {
        &self.0.engine
    }

    pub(super) fn count_by(&self, tally: Tally) {
        *lock(&self.0.tally) = tally;
        if self.is_stopped() {
            self.stop();
        }
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Report)) {
        change(&mut lock(&self.0.report));
    }

    /// The same warning is given once.
    pub(super) fn warn(&self, warning: String) {
        let warnings = &mut lock(&self.0.report).warnings;
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Runs the command on a task of its own, since one that is dropped halfway would harm a queue.
    pub(super) async fn detach<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        struct StopOnDrop<'a>(Option<&'a Progress>);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.into_iter().for_each(Progress::stop);
            }
        }
        lock(&self.0.span).0 = Some(Instant::now());
        let mut guard = StopOnDrop(Some(self));
        let ended = tokio::spawn(work).await;
        guard.0 = None;
        lock(&self.0.span).1 = Some(Instant::now());
        ended.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => resume_unwind(panic),
            Err(_) => Err(Error::fatal("the process is shutting down")),
        })
    }
}
