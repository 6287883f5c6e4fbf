//! Which rows await Kafka's word, and the outcome of each group. It knows no sockets or clocks.

use std::collections::VecDeque;

use faucet_core::{Error, Outcome, Receipt, Reporter, RowError};

pub enum Fate {
    Delivered,
    Failed(RowError),
    Unconfirmed,
}

/// Rows are numbered in the order of writing, over all groups.
#[derive(Default)]
pub struct Tracker {
    groups: VecDeque<Group>,
    next_id: usize,
    /// The producer has stopped, and no row written from now on may be sent.
    broken: bool,
    cause: Option<Error>,
}

struct Group {
    first: usize,
    awaited: Vec<bool>,
    left: usize,
    outcome: Outcome,
    reporter: Reporter,
}

impl Tracker {
    /// Enters a group, and gives the number of its first row.
    pub fn open(&mut self, rows: usize) -> (usize, Receipt) {
        let (reporter, receipt) = Receipt::pending();
        let (first, awaited) = (self.next_id, vec![true; rows]);
        self.next_id += rows;
        self.groups.push_back(Group {
            first,
            awaited,
            left: rows,
            outcome: Outcome::default(),
            reporter,
        });
        self.report();
        (first, receipt)
    }

    /// Only a row's first fate counts.
    pub fn settle(&mut self, id: usize, fate: Fate) {
        let index = self.groups.partition_point(|group| group.first <= id);
        let Some(group) = index.checked_sub(1).map(|index| &mut self.groups[index]) else { return };
        let row = id - group.first;
        if !std::mem::take(&mut group.awaited[row]) {
            return;
        }
        match fate {
            Fate::Delivered => {}
            Fate::Failed(error) => group.outcome.failed.push((row, error)),
            Fate::Unconfirmed => group.outcome.unconfirmed.push(row),
        }
        group.left -= 1;
        self.report();
    }

    /// With no cause the engine sends the unconfirmed rows again at once, with no backoff.
    pub fn interrupt(&mut self, cause: Option<Error>) {
        self.broken = true;
        self.cause = self.cause.take().or(cause);
    }

    /// Stops waiting: every awaited row is unconfirmed.
    pub fn abandon(&mut self, cause: Error) {
        self.interrupt(Some(cause));
        let first = self.groups.front().map_or(self.next_id, |group| group.first);
        (first..self.next_id).for_each(|id| self.settle(id, Fate::Unconfirmed));
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// A value that changes whenever the oldest group gets on, or `None` if nothing is awaited.
    pub fn progress(&self) -> Option<(usize, usize)> {
        self.groups.front().map(|group| (group.first, group.left))
    }

    fn report(&mut self) {
        while let Some(mut group) = self.groups.pop_front_if(|group| group.left == 0) {
            if !group.outcome.unconfirmed.is_empty() {
                group.outcome.error = self.cause.clone();
            }
            group.reporter.report(group.outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(faucet_testkit::seeded(256))]

        #[test]
        fn only_rows_confirmed_before_the_break_are_delivered(
            sizes in prop::collection::vec(0..6usize, 1..6),
            confirms in prop::collection::vec(0..30usize, 0..40),
        ) {
            let mut tracker = Tracker::default();
            let groups: Vec<_> = sizes.iter().map(|rows| (*rows, tracker.open(*rows))).collect();
            let total: usize = sizes.iter().sum();
            confirms.iter().filter(|id| **id < total).for_each(|id| tracker.settle(*id, Fate::Delivered));
            tracker.abandon(Error::connection("lost"));
            (0..total).for_each(|id| tracker.settle(id, Fate::Delivered));
            for (rows, (first, receipt)) in groups {
                let Poll::Ready(Ok(outcome)) = pin!(receipt).poll(&mut Context::from_waker(Waker::noop())) else {
                    panic!("a receipt is unresolved");
                };
                let expected: Vec<_> = (0..rows).filter(|row| !confirms.contains(&(first + row))).collect();
                prop_assert_eq!(outcome.error.is_some(), !expected.is_empty());
                prop_assert_eq!(outcome.unconfirmed, expected);
            }
        }
    }
}
