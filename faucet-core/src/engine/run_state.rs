//! What the tasks of one run share: the ledgers, the memory budget and the first failure.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use metrics::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::held::HeldGroup;
use super::ledger::Ledger;
use crate::claim::RowClaim;
use crate::control::{Count, Counts};
use crate::memory::{Account, Charge};
use crate::policy::{Limits, Resilience};
use crate::{Ack, Control, Error, MemoryLimit, Monitor, Pipeline, RowError};

/// What a record costs in memory besides its payload, with room for its metadata.
const RECORD_OVERHEAD: usize = 512;
const FLUSH_AFTER: Duration = Duration::from_millis(50);

pub type Share = Option<(OwnedSemaphorePermit, Option<Charge>)>;

/// The ledger of an input or of a stateful step.
pub struct SharedLedger {
    ledger: Mutex<Ledger<Share>>,
    in_flight: Gauge,
}

pub struct RunState {
    pub pipeline: Pipeline,
    pub limits: Limits,
    pub resilience: Resilience,
    pub control: Control,
    /// Cancelled when no more rows are wanted: on a stop, a failure or the row limit.
    pub stop_reading: CancellationToken,
    /// Cancelled when some rows will never be settled: on a failure, or once a sink has left them.
    pub failed: CancellationToken,
    /// See [`crate::SinkContext::may_leave`].
    pub may_leave: CancellationToken,
    /// A source has given rows that it cannot give again.
    pub has_only_copy: AtomicBool,
    /// Fires while reading waits for memory, which steps and sinks may be holding on to.
    pub flush: watch::Sender<()>,
    pub ledgers: Vec<SharedLedger>,
    /// Rows that were read and will not be settled, on purpose.
    left: Count,
    budget: Arc<Semaphore>,
    /// Its account in the memory of the whole process.
    account: Option<Arc<Account>>,
    rows_wanted: AtomicU64,
    next_read: Mutex<Instant>,
}

impl RunState {
    /// `owners` are the monitors of the inputs, and then of the stateful steps.
    pub fn new(pipeline: &Pipeline, control: &Control, owners: &[Monitor]) -> Self {
        let ledger = |(index, monitor): (usize, &Monitor)| SharedLedger {
            ledger: Mutex::default(),
            in_flight: match index < pipeline.inputs.len() {
                true => monitor.gauge("faucet_records_in_flight", None),
                false => Gauge::noop(),
            },
        };
        let state = Self {
            pipeline: pipeline.clone(),
            limits: pipeline.limits,
            resilience: pipeline.resilience,
            control: control.clone(),
            stop_reading: control.0.stop.child_token(),
            failed: CancellationToken::new(),
            may_leave: CancellationToken::new(),
            has_only_copy: false.into(),
            flush: watch::Sender::new(()),
            ledgers: owners.iter().enumerate().map(ledger).collect(),
            left: Count::default(),
            account: control.0.memory.as_ref().map(MemoryLimit::account),
            budget: Arc::new(
                Semaphore::new(kibibytes(pipeline.limits.max_buffered_bytes) as usize),
            ),
            rows_wanted: AtomicU64::new(pipeline.limit.unwrap_or(u64::MAX)),
            next_read: Mutex::new(Instant::now()),
        };
        state.take_rows(0);
        state
    }

    pub fn counts(&self) -> &Counts {
        &self.control.0.counts
    }

    /// Fails the run, which then stops as if asked to. The first failure is the one reported.
    pub fn fail(&self, error: Error) {
        self.control.0.failure.lock().expect("no holder panics").get_or_insert(error);
        self.failed.cancel();
        self.control.0.stop.cancel();
    }

    /// Adds to the report what happened while closing, which must not hide the first failure.
    pub fn fail_also(&self, error: Error) {
        let mut failure = self.control.0.failure.lock().expect("no holder panics");
        *failure = Some(match failure.take() {
            Some(first) => Error::fatal(format!("{first}\n{error}")),
            None => error,
        });
        self.failed.cancel();
    }

    pub fn failure(&self) -> Option<Error> {
        self.control.failure()
    }

    /// How many of `offered` rows the row limit still allows.
    pub fn take_rows(&self, offered: usize) -> usize {
        let (Ok(wanted) | Err(wanted)) =
            self.rows_wanted.fetch_update(Relaxed, Relaxed, |wanted| {
                Some(wanted.saturating_sub(offered as u64))
            });
        if wanted <= offered as u64 {
            self.stop_reading.cancel();
        }
        wanted.min(offered as u64) as usize
    }

    /// Waits out a pause, unless no more rows are wanted.
    pub async fn until_resumed(&self) {
        if *self.control.0.paused.borrow() {
            let mut paused = self.control.0.paused.subscribe();
            self.stop_reading.run_until_cancelled(paused.wait_for(|paused| !paused)).await;
        }
    }

    /// A source's own buffers and window keep to its part of the process's memory.
    pub fn source_limits(&self) -> Limits {
        let part = self.control.0.memory.as_ref().map_or(usize::MAX, MemoryLimit::part);
        Limits { max_buffered_bytes: self.limits.max_buffered_bytes.min(part), ..self.limits }
    }

    /// Waits for the rate limit, unless the run is stopping and these rows are its last. Then
    /// waits for memory, unless the run has failed and that is held by rows that will never settle.
    pub async fn make_room(&self, rows: usize, bytes: usize) -> Share {
        if let Some(rate) = self.limits.records_per_second {
            let turn = self.reserve_turn(Duration::from_secs_f64(rows as f64 / rate));
            self.control.0.stop.run_until_cancelled(tokio::time::sleep_until(turn)).await;
        }
        let cost = (bytes + rows * RECORD_OVERHEAD).min(self.limits.max_buffered_bytes);
        let mut share = pin!(async {
            let own = Arc::clone(&self.budget).acquire_many_owned(kibibytes(cost)).await.ok()?;
            let Some(account) = &self.account else { return Some((own, None)) };
            Some((own, Some(account.charge(cost).await)))
        });
        loop {
            tokio::select! {
                biased;
                share = &mut share => return share,
                () = self.failed.cancelled() => return None,
                () = tokio::time::sleep(FLUSH_AFTER) => self.flush.send_replace(()),
            }
        }
    }

    fn reserve_turn(&self, length: Duration) -> Instant {
        let mut next = self.next_read.lock().expect("no holder panics");
        // A little of the time already past may be used, so that late timers do not lower the rate.
        let turn = (*next).max(Instant::now() - Duration::from_millis(20));
        *next = turn + length;
        turn
    }

    pub fn settle(&self, claims: &[RowClaim]) {
        for run in claims.chunk_by(|a, b| a.ledger == b.ledger) {
            self.ledgers[usize::from(run[0].ledger)]
                .update(|ledger| ledger.settle(run.iter().map(|claim| claim.row)));
        }
    }

    pub fn can_refuse(&self, claim: RowClaim) -> bool {
        self.ledgers[usize::from(claim.ledger)].update(|ledger| ledger.can_refuse(claim.row))
    }

    /// Tells a row's sender that it failed. The claim is still to be settled.
    pub fn refuse(&self, claim: RowClaim, error: &RowError) {
        self.ledgers[usize::from(claim.ledger)].update(|ledger| ledger.refuse(claim.row, error));
    }

    /// Gives the memory of a group that a sink has taken over back to the budget.
    pub fn unload(&self, group: &HeldGroup) {
        self.in_ledgers(group, |ledger, rows| ledger.unload(rows));
    }

    pub fn settle_held(&self, group: &HeldGroup) {
        self.in_ledgers(group, |ledger, rows| ledger.settle(rows));
    }

    fn in_ledgers(
        &self,
        group: &HeldGroup,
        change: impl Fn(&mut Ledger<Share>, &mut dyn Iterator<Item = u64>),
    ) {
        for runs in group.runs.chunk_by(|a, b| a.0 == b.0) {
            let mut rows = runs.iter().flat_map(|(_, rows)| rows.clone());
            self.ledgers[usize::from(runs[0].0)].update(|ledger| change(ledger, &mut rows));
        }
    }

    /// Says that rows which no step has seen stay at their source, as if they had not been read.
    pub fn leave(&self, rows: usize) {
        self.left.add(rows);
    }

    /// Ends a stop without waiting for the rows that a slow sink has left.
    pub fn leave_the_rest(&self) {
        self.failed.cancel();
    }

    /// Whether the run ends by [`Self::leave_the_rest`], and nothing has gone wrong.
    pub fn is_leaving(&self) -> bool {
        self.failed.is_cancelled()
            && self.failure().is_none()
            && !self.control.0.abort.is_cancelled()
            && !self.has_only_copy.load(Relaxed)
    }

    /// Drops the acknowledgements that will never be made, so that the sources can close. Gives
    /// how many rows are unsettled, besides those that were left.
    pub fn forget(&self) -> usize {
        let unsettled: Vec<_> =
            self.ledgers.iter().map(|shared| shared.update(std::mem::take).unsettled()).collect();
        let unsettled: usize = unsettled[..self.pipeline.inputs.len()].iter().sum();
        let left =
            if self.is_leaving() { unsettled } else { unsettled.min(self.left.get() as usize) };
        self.counts().read.take_back(left);
        unsettled - left
    }
}

impl SharedLedger {
    pub fn admit(&self, rows: usize, ack: Ack, share: Share) -> u64 {
        self.update(|ledger| ledger.admit(rows, ack, share))
    }

    pub fn owe(&self, first: u64, claims: &[u32]) {
        self.update(|ledger| ledger.owe(first, claims));
    }

    fn update<T>(&self, change: impl FnOnce(&mut Ledger<Share>) -> T) -> T {
        // After a panic in a source's callback the run has failed, and only needs to end.
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut ledger);
        self.in_flight.set(ledger.unsettled() as f64);
        result
    }
}

fn kibibytes(bytes: usize) -> u32 {
    bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX)
}
