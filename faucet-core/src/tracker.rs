//! Turns a destination's word on single rows into an [`Outcome`] for each group. It has no socket
//! and reads no clock.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, ErrorKind, Outcome, Receipt, Reporter, RowError, RowStatus};

/// The bookkeeping of a sink whose writes overlap. Rows are numbered from 0 over all groups, and
/// only the first word on each counts. Groups are reported in order, so dead letters keep theirs.
#[derive(Debug, Default)]
pub struct Tracker {
    groups: VecDeque<OpenGroup>,
    next_row: u64,
    interruption: Option<Interruption>,
}

#[derive(Debug, Default)]
struct Interruption {
    cause: Option<Error>,
    resume_at: Option<Instant>,
}

#[derive(Debug)]
struct OpenGroup {
    first: u64,
    marks: Vec<Mark>,
    awaited: usize,
    failed: Vec<(usize, RowError)>,
    has_unconfirmed: bool,
    deadline: Option<Instant>,
    /// After a timeout it is that of the late receipt.
    reporter: Reporter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mark {
    Awaited,
    Delivered,
    Undelivered,
}

impl Tracker {
    /// Enters a group, and gives the number of its first row.
    pub fn open(&mut self, rows: usize, deadline: Option<Instant>) -> (u64, Receipt) {
        let (reporter, receipt) = Receipt::pending();
        (self.open_for(reporter, rows, deadline), receipt)
    }

    /// [`Self::open`] for a group whose receipt has been handed out already.
    pub fn open_for(&mut self, reporter: Reporter, rows: usize, deadline: Option<Instant>) -> u64 {
        let first = self.next_row;
        self.next_row += rows as u64;
        self.groups.push_back(OpenGroup {
            first,
            marks: vec![Mark::Awaited; rows],
            awaited: rows,
            failed: Vec::new(),
            has_unconfirmed: false,
            deadline,
            reporter,
        });
        self.report();
        first
    }

    #[inline]
    pub fn settle(&mut self, row: u64, status: RowStatus) {
        let Some(group) = self.group_of(row) else { return };
        group.settle((row - group.first) as usize, status);
        if group.awaited == 0 {
            self.report();
        }
    }

    /// Confirms rows of the group that begins at `first`, by their indexes, each given once.
    pub fn confirm(&mut self, first: u64, rows: &[usize]) {
        let Some(group) = self.group_of(first) else { return };
        if rows.len() == group.marks.len() && rows.len() == group.awaited {
            group.marks.fill(Mark::Delivered);
            group.awaited = 0;
        } else {
            rows.iter().for_each(|row| group.settle(*row, RowStatus::Delivered));
        }
        self.report();
    }

    /// From now on no row may be sent. Those that are out may still be confirmed.
    pub fn interrupt(&mut self, cause: Option<Error>) {
        let interruption = self.interruption.get_or_insert_default();
        interruption.cause = interruption.cause.take().or(cause);
    }

    /// An interruption that is no outage: see [`Outcome::slow_down_until`].
    pub fn interrupt_until(&mut self, time: Instant) {
        self.interruption.get_or_insert_default().resume_at = Some(time);
    }

    /// Stops waiting: what is known stands, and every other row is unconfirmed.
    pub fn abandon(&mut self, cause: Error) {
        self.interrupt(Some(cause));
        for group in &mut self.groups {
            group.has_unconfirmed |= std::mem::take(&mut group.awaited) > 0;
        }
        self.report();
    }

    pub fn is_interrupted(&self) -> bool {
        self.interruption.is_some()
    }

    /// The first cause given for an interruption.
    pub fn cause(&self) -> Option<&Error> {
        self.interruption.as_ref()?.cause.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// A value that changes whenever the oldest group gets on, or `None` if nothing is awaited.
    pub fn progress(&self) -> Option<(u64, usize)> {
        self.groups.front().map(|group| (group.first, group.awaited))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.groups.iter().find_map(|group| group.deadline)
    }

    /// Gives a new deadline to every group that has not timed out.
    pub fn postpone(&mut self, to: Instant) {
        let deadlines = self.groups.iter_mut().filter_map(|group| group.deadline.as_mut());
        deadlines.for_each(|deadline| *deadline = to);
    }

    /// Reports the groups whose time is up. Their awaited rows fail as `timeout`, and what is heard
    /// of them later goes to a late receipt. `limit` is for the message.
    pub fn expire(&mut self, now: Instant, limit: Duration) {
        for group in &mut self.groups {
            match group.deadline {
                Some(deadline) if deadline > now => break,
                Some(_) => group.time_out(limit, self.interruption.as_ref()),
                None => {}
            }
        }
    }

    #[inline]
    fn group_of(&mut self, row: u64) -> Option<&mut OpenGroup> {
        let after = self.groups.partition_point(|group| group.first <= row);
        self.groups.get_mut(after.checked_sub(1)?)
    }

    fn report(&mut self) {
        while let Some(mut group) = self.groups.pop_front_if(|group| group.awaited == 0) {
            let outcome = group.take_outcome(self.interruption.as_ref());
            group.reporter.report(outcome);
        }
    }
}

impl OpenGroup {
    #[inline]
    fn settle(&mut self, row: usize, status: RowStatus) {
        let Some(mark @ Mark::Awaited) = self.marks.get_mut(row) else { return };
        self.awaited -= 1;
        *mark = Mark::Undelivered;
        match status {
            RowStatus::Delivered => *mark = Mark::Delivered,
            RowStatus::Failed(error) => self.failed.push((row, error)),
            RowStatus::Unconfirmed => self.has_unconfirmed = true,
        }
    }

    fn rows_marked(&self, mark: Mark) -> impl Iterator<Item = usize> {
        (0..self.marks.len()).filter(move |row| self.marks[*row] == mark)
    }

    fn take_outcome(&mut self, interruption: Option<&Interruption>) -> Outcome {
        let mut outcome = Outcome::failing(std::mem::take(&mut self.failed));
        if !self.has_unconfirmed {
            return outcome;
        }
        outcome.resume_at = interruption.and_then(|interruption| interruption.resume_at);
        let cause = interruption.and_then(|interruption| interruption.cause.clone());
        outcome.interrupted(self.rows_marked(Mark::Delivered), cause)
    }

    fn time_out(&mut self, limit: Duration, interruption: Option<&Interruption>) {
        let message = format!(
            "no confirm within publish_timeout_secs ({} s); the broker may still deliver it",
            limit.as_secs_f64()
        );
        let timeout = |row| (row, RowError::new(ErrorKind::Timeout, &message));
        let timeouts = Vec::from_iter(self.rows_marked(Mark::Awaited).map(timeout));
        self.failed.extend(timeouts);
        self.deadline = None;
        let (late_reporter, late) = Receipt::pending();
        let mut outcome = self.take_outcome(interruption);
        outcome.late = (self.awaited > 0).then_some(late);
        std::mem::replace(&mut self.reporter, late_reporter).report(outcome);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    /// Each row's last status, following the late receipt for those that timed out.
    fn last_statuses(receipt: Receipt, rows: usize) -> Vec<RowStatus> {
        let outcome = receipt.now_or_never().expect("it is resolved").unwrap();
        let mut statuses = outcome.statuses(rows);
        let late = outcome.late.map(|late| last_statuses(late, rows));
        for (row, status) in statuses.iter_mut().enumerate() {
            if matches!(status, RowStatus::Failed(error) if error.kind == ErrorKind::Timeout) {
                *status = late.as_ref().expect("a timeout has a late receipt")[row].clone();
            }
        }
        statuses
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn each_row_ends_as_the_first_word_on_it_before_the_break(
            sizes in prop::collection::vec(0..6usize, 1..6),
            events in prop::collection::vec((0..30usize, 0..6u8), 0..60),
        ) {
            let (mut tracker, start, second) = (Tracker::default(), Instant::now(), Duration::from_secs(1));
            let open = |(rows, age): (&usize, u32)| (*rows, tracker.open(*rows, Some(start + second * age)));
            let groups: Vec<_> = sizes.iter().zip(0..).map(open).collect();
            let mut expected = vec![None; sizes.iter().sum()];
            for (row, event) in events {
                let status = match event {
                    _ if row >= expected.len() => continue,
                    0 => {
                        tracker.expire(start + second * (row as u32 % 6), second);
                        continue;
                    }
                    1 => RowStatus::Unconfirmed,
                    2 => RowStatus::Failed(RowError::new(ErrorKind::Rejected, row.to_string())),
                    3 => {
                        let (rows, (first, _)) = &groups[row % groups.len()];
                        tracker.confirm(*first, &Vec::from_iter(0..*rows));
                        for status in &mut expected[*first as usize..][..*rows] {
                            status.get_or_insert(RowStatus::Delivered);
                        }
                        continue;
                    }
                    _ => RowStatus::Delivered,
                };
                expected[row].get_or_insert(status.clone());
                tracker.settle(row as u64, status);
            }
            tracker.abandon(Error::connection("lost"));
            (0..expected.len() as u64).for_each(|row| tracker.settle(row, RowStatus::Delivered));
            prop_assert!(tracker.is_empty());
            let reported = groups.into_iter().flat_map(|(rows, (_, receipt))| last_statuses(receipt, rows));
            let expected = expected.into_iter().map(|status| status.unwrap_or(RowStatus::Unconfirmed));
            prop_assert_eq!(Vec::from_iter(reported), Vec::from_iter(expected));
        }
    }
}
