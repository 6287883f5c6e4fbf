//! Which rows wait for which parts.
//!
//! A write is cut into runs of rows wherever a part is completed. A run has one receipt, which
//! resolves when every part that has a row of it is published.

use std::sync::{Arc, Mutex, MutexGuard};

use faucet_core::{Error, Outcome, Receipt, Reporter};

#[derive(Default)]
pub struct Runs {
    /// The run that the next row joins.
    current: Option<Arc<Run>>,
    /// The length and receipt of each run of this write.
    receipts: Vec<(usize, Receipt)>,
    /// The rows that wait for a part which is still open.
    pub held_rows: usize,
}

pub struct Run(Mutex<Waits>);

struct Waits {
    rows: usize,
    open: usize,
    unpublished: usize,
    reporter: Option<Reporter>,
}

impl Runs {
    /// Adds a row that has gone into the part whose runs are `own`.
    #[inline]
    pub fn add(&mut self, own: &mut Vec<Arc<Run>>) {
        let run = self.current.get_or_insert_with(|| {
            let (reporter, receipt) = Receipt::pending();
            self.receipts.push((0, receipt));
            let waits = Waits { rows: 0, open: 0, unpublished: 0, reporter: Some(reporter) };
            Arc::new(Run(Mutex::new(waits)))
        });
        if !own.last().is_some_and(|last| Arc::ptr_eq(last, run)) {
            let mut waits = run.lock();
            (waits.open, waits.unpublished) = (waits.open + 1, waits.unpublished + 1);
            own.push(Arc::clone(run));
        }
        self.receipts.last_mut().expect("the run has one").0 += 1;
        self.held_rows += 1;
    }

    fn cut(&mut self) {
        if let (Some(run), Some((rows, _))) = (self.current.take(), self.receipts.last()) {
            run.lock().rows = *rows;
        }
    }

    /// Notes that a part is complete. Call it before the part is published.
    pub fn complete(&mut self, own: &[Arc<Run>]) {
        self.cut();
        for run in own {
            let mut waits = run.lock();
            waits.open -= 1;
            if waits.open == 0 {
                self.held_rows -= waits.rows;
            }
        }
    }

    pub fn end_write(&mut self, outcome: Outcome) -> Outcome {
        self.cut();
        self.receipts
            .drain(..)
            .fold(outcome, |outcome, (rows, durable)| outcome.held_until(rows, durable))
    }
}

impl Run {
    fn lock(&self) -> MutexGuard<'_, Waits> {
        self.0.lock().expect("no holder panics")
    }

    /// Says what became of one of its parts.
    pub fn published(&self, result: &Result<(), Error>) {
        let Waits { unpublished, reporter, .. } = &mut *self.lock();
        *unpublished -= 1;
        if let Some(reporter) = reporter.take_if(|_| *unpublished == 0 || result.is_err()) {
            reporter.report(result.clone().map_or_else(Outcome::broken, |()| Outcome::default()));
        }
    }
}
