//! Reports on each write: at once when all its rows have ended, and else in parts.

use std::collections::BTreeMap;
use std::time::Duration;

use faucet_core::{Outcome, Receipt, Reporter, RowError};
use tokio::time::Instant;

/// How long a row that has ended waits for the others of its write. Whole writes are cheaper to
/// acknowledge, since a broker takes a run of messages in one frame.
const PATIENCE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Receipts {
    /// By the turn of their first row.
    writes: BTreeMap<u64, Write>,
    next_turn: u64,
    ended: u64,
    due: Option<Instant>,
    retried: usize,
}

struct Write {
    reporter: Reporter,
    /// The turn of each row that is not reported yet, and how it has ended.
    rows: Vec<(u64, Option<Result<(), RowError>>)>,
    ended: usize,
}

impl Receipts {
    /// Gives the turn of the write's first row.
    pub fn open(&mut self, rows: usize, reporter: Reporter) -> u64 {
        let first = self.next_turn;
        self.next_turn += rows as u64;
        let rows = (first..self.next_turn).map(|turn| (turn, None)).collect();
        self.writes.insert(first, Write { reporter, rows, ended: 0 });
        first
    }

    /// How many rows have not ended.
    pub fn open_rows(&self) -> u64 {
        self.next_turn - self.ended
    }

    pub fn count_retry(&mut self) {
        self.retried += 1;
    }

    pub fn end(&mut self, turn: u64, result: Result<(), RowError>, now: Instant) {
        self.ended += 1;
        let (&first, write) = self.writes.range_mut(..=turn).next_back().expect("it is open");
        let row = write.rows.binary_search_by_key(&turn, |(turn, _)| *turn).expect("it ends once");
        (write.rows[row].1, write.ended) = (Some(result), write.ended + 1);
        if write.ended < write.rows.len() {
            self.due.get_or_insert(now + PATIENCE);
        } else if let Some(mut write) = self.writes.remove(&first) {
            let outcome = write.take_ended().retried(std::mem::take(&mut self.retried));
            write.reporter.report(outcome);
        }
    }

    /// When [`Self::report_ended`] is next due.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn report_ended(&mut self) {
        self.due = None;
        for write in self.writes.values_mut().filter(|write| write.ended > 0) {
            let ended = write.rows.iter().map(|(_, result)| result.is_some()).collect();
            let (reporter, rest) = Receipt::pending();
            let outcome = write.take_ended().retried(std::mem::take(&mut self.retried));
            std::mem::replace(&mut write.reporter, reporter).report(outcome.for_part(ended, rest));
        }
    }

    /// Reports `rest` of every row that has not ended.
    pub fn break_off(mut self, rest: impl Fn() -> Outcome) {
        self.report_ended();
        for write in self.writes.into_values() {
            write.reporter.report(rest());
        }
    }
}

impl Write {
    fn take_ended(&mut self) -> Outcome {
        self.ended = 0;
        let ended = self.rows.extract_if(.., |(_, result)| result.is_some()).enumerate();
        Outcome::failing(
            ended.filter_map(|(row, (_, result))| Some((row, result?.err()?))).collect(),
        )
    }
}
