//! What the tasks of one run share: the ledgers, the memory budget and the first failure.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use metrics::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use crate::control::Counts;
use crate::policy::{Limits, Resilience};
use crate::{Ack, Control, Error, Monitor, Pipeline, Record};

/// What a record costs in memory besides its payload, with room for its metadata.
const RECORD_OVERHEAD: usize = 512;

/// One record on its way to one sink.
pub struct Claimed {
    pub record: Record,
    pub claim: RowClaim,
}

/// The source row that a leg came from.
#[derive(Debug, Clone, Copy)]
pub struct RowClaim {
    pub input: u16,
    /// Failed attempts so far.
    pub attempts: u32,
    pub row: u64,
}

pub type Share = Option<OwnedSemaphorePermit>;

pub struct InputState {
    pub name: String,
    ledger: Mutex<Ledger<Share>>,
    in_flight: Gauge,
}

pub struct RunState {
    pub pipeline: String,
    pub quiet: bool,
    pub oversize_directory: PathBuf,
    pub limits: Limits,
    pub resilience: Resilience,
    pub control: Control,
    /// Cancelled when no more rows are wanted: on a stop, a failure or the row limit.
    pub stop_reading: CancellationToken,
    pub failed: CancellationToken,
    pub inputs: Vec<InputState>,
    failure: Mutex<Option<Error>>,
    budget: Arc<Semaphore>,
    rows_wanted: AtomicU64,
    next_read: Mutex<Instant>,
}

impl RunState {
    pub fn new(pipeline: &Pipeline, control: &Control, inputs: &[Monitor]) -> Self {
        let input = |monitor: &Monitor| InputState {
            name: monitor.name().to_owned(),
            ledger: Mutex::default(),
            in_flight: monitor.gauge("faucet_records_in_flight", None),
        };
        let state = Self {
            pipeline: pipeline.name.clone(),
            quiet: pipeline.quiet,
            oversize_directory: pipeline.oversize_directory(),
            limits: pipeline.limits,
            resilience: pipeline.resilience,
            control: control.clone(),
            stop_reading: control.0.stop.child_token(),
            failed: CancellationToken::new(),
            inputs: inputs.iter().map(input).collect(),
            failure: Mutex::default(),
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
        self.failure.lock().expect("no holder panics").get_or_insert(error);
        self.failed.cancel();
        self.control.0.stop.cancel();
    }

    /// Adds to the report what happened while closing, which must not hide the first failure.
    pub fn fail_also(&self, error: Error) {
        let mut failure = self.failure.lock().expect("no holder panics");
        *failure = Some(match failure.take() {
            Some(first) => Error::fatal(format!("{first}\n{error}")),
            None => error,
        });
        self.failed.cancel();
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().expect("no holder panics").clone()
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

    /// Waits for the rate limit, unless the run is stopping and these rows are its last. Then
    /// waits for memory, unless the run has failed and that is held by rows that will never settle.
    pub async fn make_room(&self, rows: usize, bytes: usize) -> Share {
        if let Some(rate) = self.limits.records_per_second {
            let turn = self.reserve_turn(Duration::from_secs_f64(rows as f64 / rate));
            self.control.0.stop.run_until_cancelled(tokio::time::sleep_until(turn)).await;
        }
        let cost = kibibytes((bytes + rows * RECORD_OVERHEAD).min(self.limits.max_buffered_bytes));
        self.failed
            .run_until_cancelled(Arc::clone(&self.budget).acquire_many_owned(cost))
            .await?
            .ok()
    }

    fn reserve_turn(&self, length: Duration) -> Instant {
        let mut next = self.next_read.lock().expect("no holder panics");
        // A little of the time already past may be used, so that late timers do not lower the rate.
        let turn = (*next).max(Instant::now() - Duration::from_millis(20));
        *next = turn + length;
        turn
    }

    /// Settles one leg for each claim.
    pub fn settle(&self, claims: &[RowClaim]) {
        for run in claims.chunk_by(|a, b| a.input == b.input) {
            self.inputs[run[0].input as usize]
                .update(|ledger| ledger.settle(run.iter().map(|claim| claim.row)));
        }
    }

    pub fn unsettled(&self) -> usize {
        self.inputs.iter().map(|input| input.ledger().unsettled()).sum()
    }
}

impl InputState {
    pub fn admit(&self, rows: usize, ack: Ack, share: Share) -> u64 {
        self.update(|ledger| ledger.admit(rows, ack, share))
    }

    pub fn owe(&self, first: u64, legs: &[u32]) {
        self.update(|ledger| ledger.owe(first, legs));
    }

    /// Drops the acknowledgements that will never be made, so that the source can close.
    pub fn forget(&self) {
        self.update(|ledger| *ledger = Ledger::default());
    }

    fn update<T>(&self, change: impl FnOnce(&mut Ledger<Share>) -> T) -> T {
        let mut ledger = self.ledger();
        let result = change(&mut ledger);
        self.in_flight.set(ledger.unsettled() as f64);
        result
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger<Share>> {
        // After a panic in a source's callback the run has failed, and only needs to end.
        self.ledger.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

fn kibibytes(bytes: usize) -> u32 {
    bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX)
}
