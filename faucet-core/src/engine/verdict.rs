//! Reads a group's outcome and sends each row on: settled, sent again, or given up on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use metrics::{Counter, Gauge, Histogram};
use tokio::time::Instant;

use super::backlog::{Backlog, Slot};
use super::oversize::{self, Remedy};
use super::poison::{Failure, PoisonHandler, by_kind};
use super::run_state::RunState;
use crate::claim::{Claimed, RowClaim};
use crate::dead_letter::{Place, Stage};
use crate::{Error, ErrorKind, Monitor, Outcome, Receipt, Record, RowError};

/// A group that has been written and not yet judged.
pub struct Flight {
    records: Arc<[Record]>,
    pub slots: Vec<Slot>,
    pub bytes: usize,
    pub receipt: Receipt,
    sent: Instant,
    last_chance: bool,
    /// After a timeout, what each row awaits of the late receipt.
    overdue: Option<Vec<Overdue>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Overdue {
    No,
    /// It timed out, and its next attempt waits: a late confirm makes that needless.
    Held,
    /// It timed out on its last attempt, so its late fate only shows that the sink is back.
    GivenUp,
}

impl Flight {
    pub fn new(
        records: Arc<[Record]>,
        slots: Vec<Slot>,
        receipt: Receipt,
        sent: Instant,
        last_chance: bool,
    ) -> Self {
        Self { records, slots, bytes: 0, receipt, sent, last_chance, overdue: None }
    }

    pub fn holds_rows(&self) -> bool {
        self.overdue.as_ref().is_none_or(|rows| rows.contains(&Overdue::Held))
    }

    fn leg(&self, row: usize, failed_attempts: u32) -> Claimed {
        let claim = self.slots[row].claim;
        Claimed {
            record: self.records[row].clone(),
            claim: RowClaim { attempts: claim.attempts + failed_attempts, ..claim },
        }
    }
}

/// What an outcome says of the sink itself.
#[derive(Default)]
pub struct Verdict {
    /// The destination confirmed or refused at least one row.
    pub answered: bool,
    /// At least one row was stored, or failed through its own fault.
    pub progressed: bool,
    pub timed_out: bool,
    pub interrupted: bool,
    pub error: Option<Error>,
    pub overdue: Option<Flight>,
}

#[derive(Clone)]
enum Fate {
    Delivered,
    Unconfirmed,
    Failed(Box<RowError>),
}

pub struct Judge {
    run: Arc<RunState>,
    name: String,
    title: String,
    max_attempts: u32,
    /// `None` for the DLQ itself, whose failed rows have nowhere to go.
    disposal: Option<PoisonHandler>,
    records: Counter,
    bytes: Counter,
    retries: Counter,
    errors: [Counter; ErrorKind::ALL.len()],
    duration: Histogram,
    last_delivery: Gauge,
}

impl Judge {
    pub fn new(
        run: &Arc<RunState>,
        title: String,
        disposal: Option<PoisonHandler>,
        monitor: &Monitor,
    ) -> Self {
        const DLQ_ATTEMPTS: u32 = 3;
        let max_attempts = match disposal {
            Some(_) => run.resilience.poison.map_or(1, |poison| poison.max_row_attempts),
            None => DLQ_ATTEMPTS,
        };
        Self {
            run: Arc::clone(run),
            name: monitor.name().to_owned(),
            title,
            max_attempts,
            disposal,
            records: monitor.counter("faucet_sink_records_total", None),
            bytes: monitor.counter("faucet_sink_bytes_total", None),
            retries: monitor.counter("faucet_resilience_retries_total", None),
            errors: by_kind(monitor, "faucet_sink_errors_total"),
            duration: monitor.histogram("faucet_sink_write_duration_seconds"),
            last_delivery: monitor.gauge("faucet_last_delivery_timestamp_seconds", None),
        }
    }

    /// How errors name this sink.
    pub fn title(&self) -> &str {
        &self.title
    }

    pub fn count_resent(&self, rows: usize) {
        self.retries.increment(rows as u64);
        self.run.counts().retried.add(rows);
    }

    pub fn judge(&mut self, flight: Flight, outcome: Outcome, backlog: &mut Backlog) -> Verdict {
        let now = Instant::now();
        if flight.overdue.is_none() {
            self.duration.record(now - flight.sent);
            if outcome.is_clean() {
                let bytes = flight.records.iter().map(|record| record.payload().len()).sum();
                backlog.note(flight.slots.len(), &[], now);
                self.deliver(&Vec::from_iter(flight.slots.iter().map(|slot| slot.claim)), 0, bytes);
                return Verdict { answered: true, progressed: true, ..Verdict::default() };
            }
        }
        let mut verdict = Verdict {
            interrupted: !outcome.unconfirmed.is_empty(),
            error: outcome.error,
            ..Verdict::default()
        };
        let mut fates = vec![Fate::Delivered; flight.slots.len()];
        outcome.unconfirmed.into_iter().for_each(|row| fates[row] = Fate::Unconfirmed);
        outcome.failed.into_iter().for_each(|(row, error)| fates[row] = Fate::Failed(error.into()));

        let (mut delivered, mut bytes) = (Vec::with_capacity(fates.len()), 0);
        let (mut failures, mut nacked) = (Vec::new(), Vec::new());
        let out_of_patience =
            flight.last_chance && !fates.iter().any(|fate| matches!(fate, Fate::Delivered));
        let mut overdue = outcome.late.as_ref().map(|_| vec![Overdue::No; fates.len()]);
        // Rows that fail together are sent again together, whatever the jitter.
        let mut due_after = HashMap::new();
        for (row, fate) in fates.into_iter().enumerate() {
            let Slot { claim, turn } = flight.slots[row];
            let awaited = flight.overdue.as_ref().map(|rows| rows[row]);
            verdict.answered |= awaited != Some(Overdue::No) && fate.is_an_answer();
            verdict.progressed |= awaited != Some(Overdue::No) && fate.is_progress();
            match fate {
                _ if matches!(awaited, Some(Overdue::No | Overdue::GivenUp)) => {}
                Fate::Delivered => {
                    delivered.push(claim);
                    bytes += flight.records[row].payload().len();
                }
                Fate::Unconfirmed => {
                    backlog.resend(turn, flight.leg(row, u32::from(awaited.is_some())))
                }
                Fate::Failed(error) if error.kind == ErrorKind::Nacked && !out_of_patience => {
                    nacked.push(turn);
                    backlog.resend(turn, flight.leg(row, 0));
                }
                Fate::Failed(error)
                    if error.kind == ErrorKind::TooLarge && self.disposal.is_none() =>
                {
                    match oversize::remedy(
                        &flight.records[row],
                        &error,
                        &self.run.pipeline.oversize_directory(),
                    ) {
                        Ok(Remedy::Shortened(record)) => {
                            backlog.resend(turn, Claimed { record, claim })
                        }
                        Ok(Remedy::Stored) => delivered.push(claim),
                        Err(error) => failures.push(self.failure(flight.leg(row, 1), error)),
                    }
                }
                Fate::Failed(error) => {
                    self.errors[error.kind as usize].increment(1);
                    let leg = flight.leg(row, 1);
                    let attempts = leg.claim.attempts;
                    let again = error.kind.may_pass() && attempts < self.max_attempts;
                    verdict.timed_out |= error.kind == ErrorKind::Timeout;
                    let late = overdue
                        .as_mut()
                        .filter(|_| error.kind == ErrorKind::Timeout)
                        .map(|rows| &mut rows[row]);
                    match late {
                        Some(late) if again => *late = Overdue::Held,
                        None if again => {
                            let due = due_after
                                .entry(attempts)
                                .or_insert_with(|| now + self.run.resilience.retry.delay(attempts));
                            backlog.resend_at(*due, turn, leg);
                        }
                        _ => {
                            late.into_iter().for_each(|late| *late = Overdue::GivenUp);
                            failures.push(self.failure(leg, *error));
                        }
                    }
                }
            }
        }
        backlog.note(delivered.len(), &nacked, now);
        self.deliver(&delivered, outcome.filtered.min(delivered.len()), bytes);
        verdict.error = self.give_up(failures).or(verdict.error);
        verdict.overdue = outcome.late.map(|receipt| Flight { receipt, overdue, ..flight });
        verdict
    }

    /// Settles the claims, of which the destination left out `filtered`.
    fn deliver(&self, claims: &[RowClaim], filtered: usize, bytes: usize) {
        if claims.is_empty() {
            return;
        }
        self.run.settle(claims);
        let counts = self.run.counts();
        if self.disposal.is_some() { &counts.delivered } else { &counts.dead_lettered }
            .add(claims.len() - filtered);
        counts.filtered.add(filtered);
        self.records.increment((claims.len() - filtered) as u64);
        self.bytes.increment(bytes as u64);
        self.last_delivery.set(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
    }

    fn failure(&self, leg: Claimed, error: RowError) -> Failure {
        let source = self.run.pipeline.inputs[usize::from(leg.claim.input)].name.clone();
        Failure {
            claimed: leg,
            error,
            place: Place {
                stage: Stage::Sink,
                source,
                sink: Some(self.name.clone()),
                step: None,
                passed: Vec::new(),
            },
        }
    }

    fn give_up(&mut self, failures: Vec<Failure>) -> Option<Error> {
        let Some(disposal) = &mut self.disposal else {
            let Failure { claimed: leg, error, .. } = failures.first()?;
            return Some(Error::fatal(format!(
                "cannot write the dead letter for {}: {error}; the row stays at its source",
                leg.record.position
            )));
        };
        disposal.handle(failures);
        None
    }
}

impl Fate {
    /// A nack or a timeout says that the destination is stuck, even once the row is given up on.
    fn is_progress(&self) -> bool {
        match self {
            Self::Delivered => true,
            Self::Unconfirmed => false,
            Self::Failed(error) => !matches!(error.kind, ErrorKind::Nacked | ErrorKind::Timeout),
        }
    }

    /// Whether the destination itself spoke. A row that a sink could not even encode proves nothing.
    fn is_an_answer(&self) -> bool {
        match self {
            Self::Delivered => true,
            Self::Unconfirmed => false,
            Self::Failed(error) => matches!(
                error.kind,
                ErrorKind::Unroutable | ErrorKind::Nacked | ErrorKind::Rejected
            ),
        }
    }
}
