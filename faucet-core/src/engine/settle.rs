//! Reads a group's outcome and sends each row on: settled, sent again, or given up on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use metrics::{Counter, Gauge, Histogram};
use tokio::time::Instant;

use super::backlog::{Backlog, Slot};
use super::held::{Held, HeldGroup};
use super::in_flight::{Overdue, Write};
use super::oversize::{self, Remedy};
use super::poison::{Failure, PoisonHandler, by_kind};
use super::run_state::RunState;
use crate::claim::{Claimed, RowClaim};
use crate::dead_letter::{Place, Stage};
use crate::{Error, ErrorKind, Monitor, Outcome, Receipt, RowError, RowStatus};

/// What an outcome shows of the sink itself.
#[derive(Default)]
pub struct SinkHealth {
    /// The destination confirmed or refused at least one row.
    pub answered: bool,
    /// At least one row was stored, or failed through its own fault.
    pub progressed: bool,
    pub timed_out: bool,
    pub error: Option<Error>,
    /// The write again, if a late receipt is to follow.
    pub overdue: Option<(Write, Receipt)>,
}

pub struct Settler {
    pub held: Held,
    run: Arc<RunState>,
    name: String,
    title: String,
    max_attempts: u32,
    /// `None` for the DLQ itself, whose failed rows have nowhere to go.
    poison: Option<PoisonHandler>,
    records: Counter,
    bytes: Counter,
    retries: Counter,
    errors: [Counter; ErrorKind::ALL.len()],
    duration: Histogram,
    last_delivery: Gauge,
}

impl Settler {
    pub fn new(
        run: &Arc<RunState>,
        title: String,
        poison: Option<PoisonHandler>,
        monitor: &Monitor,
    ) -> Self {
        const DLQ_ATTEMPTS: u32 = 3;
        let max_attempts = match poison {
            Some(_) => run.resilience.poison.map_or(1, |policy| policy.max_row_attempts),
            None => DLQ_ATTEMPTS,
        };
        Self {
            held: Held::default(),
            run: Arc::clone(run),
            name: monitor.name().to_owned(),
            title,
            max_attempts,
            poison,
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

    pub fn settle(&mut self, write: Write, outcome: Outcome, backlog: &mut Backlog) -> SinkHealth {
        let (now, group) = (Instant::now(), &write.group);
        if write.overdue.is_none() {
            self.duration.record(now - write.sent);
            backlog.landed(group);
            if outcome.is_all_delivered() {
                let bytes = group.records.iter().map(|record| record.payload().len()).sum();
                let claims = Vec::from_iter(group.slots.iter().map(|slot| slot.claim));
                backlog.note(claims.len(), &[], now);
                backlog.window.confirmed(group.in_flight, now - write.sent);
                self.deliver(&claims, outcome.filtered, bytes, outcome.held);
                return SinkHealth { answered: true, progressed: true, ..SinkHealth::default() };
            }
        }
        let statuses = outcome.statuses(group.slots.len());
        let mut health = SinkHealth { error: outcome.error, ..SinkHealth::default() };
        let (mut delivered, mut bytes) = (Vec::with_capacity(statuses.len()), 0);
        let (mut failures, mut nacked) = (Vec::new(), Vec::new());
        let out_of_patience = group.last_chance && !statuses.contains(&RowStatus::Delivered);
        let mut overdue = outcome.late.as_ref().map(|_| vec![Overdue::No; statuses.len()]);
        // Rows that fail together are sent again together, whatever the jitter.
        let mut due_after = HashMap::new();
        for (row, status) in statuses.into_iter().enumerate() {
            let Slot { claim, turn } = group.slots[row];
            let awaited = write.overdue.as_ref().map(|rows| rows[row]);
            health.answered |= awaited != Some(Overdue::No) && status.is_an_answer();
            health.progressed |= awaited != Some(Overdue::No) && status.is_progress();
            match status {
                _ if matches!(awaited, Some(Overdue::No | Overdue::GivenUp)) => {}
                RowStatus::Delivered => {
                    delivered.push(claim);
                    bytes += group.records[row].payload().len();
                }
                RowStatus::Unconfirmed => {
                    backlog.resend(turn, group.row(row, u32::from(awaited.is_some())))
                }
                RowStatus::Failed(error) if error.kind == ErrorKind::Nacked && !out_of_patience => {
                    nacked.push(turn);
                    backlog.resend(turn, group.row(row, 0));
                }
                RowStatus::Failed(error)
                    if error.kind == ErrorKind::TooLarge && self.poison.is_none() =>
                {
                    match oversize::remedy(
                        &group.records[row],
                        &error,
                        &self.run.pipeline.oversize_directory(),
                    ) {
                        Ok(Remedy::Shortened(record)) => {
                            backlog.resend(turn, Claimed { record, claim })
                        }
                        Ok(Remedy::Stored) => delivered.push(claim),
                        Err(error) => failures.push(self.failure(group.row(row, 1), error)),
                    }
                }
                RowStatus::Failed(error) => {
                    self.errors[error.kind as usize].increment(1);
                    let claimed = group.row(row, 1);
                    let attempts = claimed.claim.attempts;
                    let again = error.kind.may_pass() && attempts < self.max_attempts;
                    health.timed_out |= error.kind == ErrorKind::Timeout;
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
                            backlog.resend_at(*due, turn, claimed);
                        }
                        _ => {
                            late.into_iter().for_each(|late| *late = Overdue::GivenUp);
                            failures.push(self.failure(claimed, error));
                        }
                    }
                }
            }
        }
        backlog.note(delivered.len(), &nacked, now);
        self.deliver(&delivered, outcome.filtered, bytes, outcome.held);
        health.error = self.give_up(failures).or(health.error);
        health.overdue = outcome.late.map(|receipt| (Write { overdue, ..write }, receipt));
        health
    }

    /// Settles the claims, of which the destination left out `filtered`: now, or once `held` resolves.
    fn deliver(
        &mut self,
        mut claims: &[RowClaim],
        filtered: usize,
        bytes: usize,
        mut held: Vec<(usize, Receipt)>,
    ) {
        let Some((_, last)) = held.pop() else {
            self.run.settle(claims);
            return self.count_delivered(claims.len(), filtered, bytes);
        };
        let earlier = held.into_iter().map(|(rows, receipt)| (rows, 0, 0, receipt));
        for (rows, filtered, bytes, receipt) in earlier.chain([(usize::MAX, filtered, bytes, last)])
        {
            let own = claims.split_off(..rows.min(claims.len())).unwrap_or_default();
            let group = HeldGroup::new(own, filtered, bytes);
            self.run.unload(&group);
            self.held.push(group, receipt);
        }
    }

    pub fn deliver_held(&self, group: &HeldGroup) {
        self.run.settle_held(group);
        self.count_delivered(group.rows, group.filtered, group.bytes);
    }

    fn count_delivered(&self, rows: usize, filtered: usize, bytes: usize) {
        if rows == 0 {
            return;
        }
        let filtered = filtered.min(rows);
        let counts = self.run.counts();
        if self.poison.is_some() { &counts.delivered } else { &counts.dead_lettered }
            .add(rows - filtered);
        counts.filtered.add(filtered);
        self.records.increment((rows - filtered) as u64);
        self.bytes.increment(bytes as u64);
        self.last_delivery.set(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
    }

    fn failure(&self, claimed: Claimed, error: RowError) -> Failure {
        let source = self.run.pipeline.inputs[usize::from(claimed.claim.input)].name.clone();
        Failure {
            claimed,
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
        let Some(poison) = &mut self.poison else {
            let Failure { claimed, error, .. } = failures.first()?;
            return Some(Error::fatal(format!(
                "cannot write the dead letter for {}: {error}; the row stays at its source",
                claimed.record.position
            )));
        };
        poison.handle(failures);
        None
    }
}

impl RowStatus {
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
