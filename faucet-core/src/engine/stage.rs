//! Runs a segment on a pool of threads, slice by slice, and hands the results on in order.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::feed::Feed;
use super::poison::{Failure, PoisonHandler};
use super::pool::{Pending, Pool};
use super::run_state::RunState;
use super::segment::{Location, Pass, Routed, Segment};
use crate::claim::{Claimed, RowClaim};
use crate::record::RecordId;
use crate::{Batch, Error, ErrorKind, Rejected, Row, RowError};

/// Slices are sized to take about this long, and end early once their results weigh this much.
const SLICE_TIME: Duration = Duration::from_millis(3);
const SLICE_BYTES: usize = 4 * Batch::TARGET_BYTES;
/// How long steps go on after a stop, if the rows that wait for them can stay at their source.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// Where a branch leads.
#[derive(Clone)]
pub struct Destination {
    pub feed: Feed,
    pub decodes_bodies: bool,
    pub needs_ids: bool,
    /// It wants the records of a source's batch together, and not slice by slice.
    pub takes_whole_batches: bool,
}

/// A destination, as one stage feeds it.
struct Outlet {
    destination: Destination,
    /// The id of the last row that went there, and how many more parts it had.
    last_id: Option<(RecordId, u64)>,
    gathered: Vec<Claimed>,
}

/// Rows with consecutive numbers in one batch of one ledger.
pub struct Rows {
    rows: std::vec::IntoIter<Row>,
    /// The claim on the first.
    claim: RowClaim,
    end_batch: bool,
}

enum Slice {
    Waiting(Rows),
    Running(usize, Pending<Done>),
}

struct Done {
    first: RowClaim,
    routed: Routed,
    /// Rows that fail the run whatever the poison action is.
    fatal: Vec<usize>,
    rest: Rows,
    took: Duration,
}

/// What the threads share.
struct Work {
    segment: Segment,
    decodes: Vec<bool>,
    /// Where a row failed that comes as an error.
    origin: Location,
    is_abandoned: AtomicBool,
}

pub struct Stage {
    run: Arc<RunState>,
    work: Arc<Work>,
    /// One for each branch.
    outlets: Vec<Outlet>,
    gathered_bytes: usize,
    pub poison: PoisonHandler,
    slices: VecDeque<Slice>,
    slice_rows: usize,
    pool: Pool,
    /// What is left of [`STOP_PATIENCE`], if it applies.
    patience: Option<Duration>,
    has_logged_mistake: bool,
}

impl Stage {
    pub fn new(
        run: &Arc<RunState>,
        segment: Segment,
        origin: Location,
        destinations: &[Destination],
        poison: PoisonHandler,
    ) -> Self {
        let own = || segment.branches.iter().map(|branch| &destinations[branch.to]);
        let decodes = own().map(|destination| destination.decodes_bodies).collect();
        let outlet = |destination| Outlet { destination, last_id: None, gathered: Vec::new() };
        let outlets = own().cloned().map(outlet).collect();
        Self {
            run: Arc::clone(run),
            work: Arc::new(Work { segment, decodes, origin, is_abandoned: false.into() }),
            outlets,
            gathered_bytes: 0,
            poison,
            slices: VecDeque::new(),
            slice_rows: 1,
            pool: Pool::new(),
            patience: None,
            has_logged_mistake: false,
        }
    }

    /// Says whether a stop may leave rows at their source, so that a slow step does not hold it up.
    pub fn may_leave_rows(&mut self, may: bool) {
        self.patience = may.then(|| self.patience.unwrap_or(STOP_PATIENCE));
    }

    /// Whether it takes no more rows.
    pub fn is_abandoned(&self) -> bool {
        self.work.is_abandoned.load(Relaxed)
    }

    /// Takes rows, and returns once there is room for more.
    pub async fn push(&mut self, rows: Rows) {
        let work = &self.work;
        let is_compressed = |row: &Row| row.as_ref().is_ok_and(|record| record.is_compressed());
        let needs_thread = !self.slices.is_empty()
            || work.segment.has_steps()
            || (work.decodes.contains(&true) && rows.rows.as_slice().iter().any(is_compressed));
        if self.is_abandoned() {
            return self.run.leave(rows.rows.len());
        } else if !needs_thread {
            return self.hand_on(work.run(rows, usize::MAX)).await;
        }
        self.slices.push_back(Slice::Waiting(rows));
        self.start_slices();
        while self.slices.len() >= self.depth() {
            self.finish_oldest().await;
        }
    }

    /// Goes on with its slices until `other` is ready.
    pub async fn during<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = pin!(other);
        while !self.slices.is_empty() {
            tokio::select! {
                biased;
                done = self.oldest() => self.finish(done).await,
                result = &mut other => return result,
            }
        }
        other.await
    }

    pub async fn drain(&mut self) {
        while !self.slices.is_empty() {
            self.finish_oldest().await;
        }
    }

    /// How many slices are started at once: enough that no thread runs out of them.
    fn depth(&self) -> usize {
        2 * self.pool.threads + 2
    }

    fn start_slices(&mut self) {
        for index in 0..self.depth() {
            let Some(Slice::Waiting(waiting)) = self.slices.get_mut(index) else { continue };
            let count = self.slice_rows.min(waiting.rows.len());
            let (rows, work) = (waiting.take(count), Arc::clone(&self.work));
            let is_all = waiting.rows.len() == 0;
            let running = Slice::Running(count, self.pool.run(move || work.run(rows, SLICE_BYTES)));
            match is_all {
                true => self.slices[index] = running,
                false => self.slices.insert(index, running),
            }
        }
    }

    /// `None` if a stopping run has waited long enough.
    async fn oldest(&mut self) -> Option<Done> {
        let Some(Slice::Running(_, thread)) = self.slices.front_mut() else {
            unreachable!("the first slices are always started")
        };
        let out_of_patience = async {
            self.run.control.0.stop.cancelled().await;
            tokio::time::sleep(self.patience.unwrap_or_default()).await;
        };
        tokio::select! {
            biased;
            done = thread => Some(done.ok()?.unwrap_or_else(|panic| resume_unwind(panic))),
            () = out_of_patience, if self.patience.is_some() => None,
        }
    }

    async fn finish_oldest(&mut self) {
        let done = self.oldest().await;
        self.finish(done).await;
    }

    async fn finish(&mut self, done: Option<Done>) {
        let Some(mut done) = done else { return self.abandon() };
        if let Some(error) = self.work.segment.mistake() {
            if !self.run.can_refuse(done.first) {
                self.run.fail(error);
                return self.abandon();
            }
            self.refuse_all(&mut done, &error);
        }
        self.slices.pop_front();
        let (rows, left) = (done.routed.claims.len(), done.rest.rows.len());
        let growth = SLICE_TIME
            .div_duration_f64(done.took)
            .min(SLICE_BYTES as f64 / done.routed.bytes as f64);
        self.slice_rows = ((rows as f64 * growth) as usize).clamp(1, self.slice_rows.max(rows * 8));
        if left > 0 {
            self.slices.push_front(Slice::Waiting(done.rest.take(left)));
        }
        if self.run.control.0.stop.is_cancelled() {
            self.patience = self.patience.map(|patience| patience.saturating_sub(done.took));
        }
        self.start_slices();
        self.hand_on(done).await;
    }

    /// No sender may stop the run, so the slice's rows go back to theirs and none goes on.
    fn refuse_all(&mut self, Done { first, routed, .. }: &mut Done, mistake: &Error) {
        if !std::mem::replace(&mut self.has_logged_mistake, true) {
            tracing::error!("{mistake}; requests are refused until a record has that path");
        }
        let error = RowError::new(ErrorKind::Transform, mistake.to_string());
        for row in (first.row..).take(routed.claims.len()) {
            self.run.refuse(RowClaim { row, ..*first }, &error);
        }
        self.run.counts().dropped.add(routed.claims.len());
        routed.claims.fill(0);
        routed.branches.iter_mut().for_each(Vec::clear);
        routed.failed.clear();
        routed.filtered = 0;
    }

    /// None of the rows that it still has is handed on, so none is settled.
    fn abandon(&mut self) {
        self.work.is_abandoned.store(true, Relaxed);
        let rows = |slice| match slice {
            Slice::Waiting(waiting) => waiting.rows.len(),
            Slice::Running(rows, _) => rows,
        };
        self.run.leave(self.slices.drain(..).map(rows).sum());
        for outlet in &mut self.outlets {
            outlet.destination.feed.send(std::mem::take(&mut outlet.gathered));
        }
    }

    /// Gives every destination its records before waiting on any, so that a slow one delays only reading.
    async fn hand_on(&mut self, Done { first, routed, fatal, rest, .. }: Done) {
        let run = &*self.run;
        run.ledgers[usize::from(first.ledger)].owe(first.row, &routed.claims);
        run.counts().filtered.add(routed.filtered);
        let mut failures = Vec::new();
        for (index, (claimed, error, at)) in routed.failed.into_iter().enumerate() {
            let place = at.place(&run.pipeline, claimed.claim.input.into());
            let failure = Failure { claimed, error, place };
            match fatal.binary_search(&index) {
                Ok(_) => self.poison.leave(&failure, "on_decode_error is fail"),
                Err(_) => failures.push(failure),
            }
        }
        let mut fed = Vec::from_iter(self.poison.handle(failures));
        self.gathered_bytes += routed.bytes;
        let is_whole = rest.end_batch || self.gathered_bytes >= SLICE_BYTES;
        if is_whole {
            self.gathered_bytes = 0;
        }
        for (outlet, mut records) in self.outlets.iter_mut().zip(routed.branches) {
            let Outlet { destination, last_id, gathered } = outlet;
            if destination.needs_ids {
                give_parts_ids(&mut records, last_id);
            }
            if destination.takes_whole_batches {
                gathered.append(&mut records);
                records = if is_whole { std::mem::take(gathered) } else { Vec::new() };
            }
            fed.extend(destination.feed.send(records).then_some(&destination.feed));
        }
        for feed in fed {
            feed.room().await;
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.work.is_abandoned.store(true, Relaxed);
    }
}

impl Rows {
    pub fn batch(rows: Vec<Row>, ledger: u16, input: u16, first: u64) -> Self {
        let claim = RowClaim { ledger, input, attempts: 0, bytes: 0, row: first };
        Self { rows: rows.into_iter(), claim, end_batch: true }
    }

    fn take(&mut self, count: usize) -> Self {
        let rows = match count == self.rows.len() {
            true => std::mem::take(&mut self.rows),
            false => Vec::from_iter(self.rows.by_ref().take(count)).into_iter(),
        };
        let (claim, end_batch) =
            (self.claim, self.rows.len() == 0 && std::mem::take(&mut self.end_batch));
        self.claim.row += count as u64;
        Self { rows, claim, end_batch }
    }
}

impl Work {
    /// It stops early once the results weigh `most_bytes`.
    fn run(&self, mut rest: Rows, most_bytes: usize) -> Done {
        let (started, first, mut fatal) = (Instant::now(), rest.claim, Vec::new());
        let mut pass = Pass::new(&self.segment, &self.decodes, rest.rows.len());
        for row in rest.rows.by_ref() {
            match row.map_err(|rejected| *rejected) {
                Ok(record) => pass.take(record, rest.claim),
                Err(Rejected { record, error, fatal: is_fatal }) => {
                    fatal.extend(is_fatal.then_some(pass.routed.failed.len()));
                    pass.refuse(record, rest.claim, error, self.origin);
                }
            }
            rest.claim.row += 1;
            if pass.routed.bytes >= most_bytes || self.is_abandoned.load(Relaxed) {
                break;
            }
        }
        Done { first, routed: pass.finish(), fatal, rest, took: started.elapsed() }
    }
}

/// Gives each of the records that one row became an id of its own.
fn give_parts_ids(records: &mut [Claimed], last: &mut Option<(RecordId, u64)>) {
    for id in records.iter_mut().map(|claimed| &mut claimed.record.position.id) {
        match last {
            Some((row, parts)) if *id == Some(*row) => {
                *parts += 1;
                *id = row.part(*parts);
            }
            _ => *last = id.map(|id| (id, 0)),
        }
    }
}
