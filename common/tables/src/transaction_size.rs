//! Keeps a transaction small enough to finish in time.

use std::time::Duration;

/// What a row is taken to cost until a commit has been timed.
const FIRST_GUESS: Duration = Duration::from_millis(8);

pub struct TransactionSize {
    /// Only a commit shows progress, so one must come well within the engine's deadline.
    target: Duration,
    /// The rows that the last commit's rate would write in `target`.
    at_last_rate: usize,
    /// The rows that the database's own time limit seems to allow.
    ceiling: usize,
}

impl TransactionSize {
    pub fn new(deadline: Duration) -> Self {
        let mut size = Self { target: deadline / 4, at_last_rate: 0, ceiling: usize::MAX };
        size.committed(1, FIRST_GUESS);
        size
    }

    pub fn rows(&self) -> usize {
        self.at_last_rate.min(self.ceiling).max(1)
    }

    pub fn committed(&mut self, rows: usize, took: Duration) {
        self.at_last_rate = (rows as f64 * self.target.div_duration_f64(took)) as usize;
        // It rises slowly, since each step too far costs a whole timeout.
        if rows >= self.ceiling {
            self.ceiling = rows + rows / 32 + 1;
        }
    }

    pub fn timed_out(&mut self, rows: usize) {
        self.ceiling = rows / 2;
    }
}
