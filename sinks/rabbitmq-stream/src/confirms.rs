//! Matches confirms to the rows that await them. It knows no sockets and no clocks.

use std::collections::VecDeque;
use std::time::Duration;

use faucet_core::{Error, Receipt, RowError, RowStatus, Tracker};
use tokio::time::Instant;

/// What one lane carries of a group.
pub struct LaneBatch {
    pub lane: usize,
    /// Indexes into the group.
    pub rows: Vec<usize>,
    /// Each entry's id, which rises along a lane, and how many of the rows it holds.
    pub entries: Vec<(u64, u16)>,
}

struct Sent {
    /// The tracker's number for the first row of the group.
    first: u64,
    batch: LaneBatch,
    confirmed: Vec<bool>,
    /// How many of the first entries are confirmed.
    prefix: usize,
}

#[derive(Default)]
pub struct Confirms {
    lanes: Vec<VecDeque<Sent>>,
    pub tracker: Tracker,
}

impl Confirms {
    /// Enters a group that is about to be sent, with its rows that have failed already.
    pub fn admit(
        &mut self,
        rows: usize,
        batches: Vec<LaneBatch>,
        failed: Vec<(usize, RowError)>,
        deadline: Instant,
    ) -> Receipt {
        let (first, receipt) = self.tracker.open(rows, Some(deadline));
        for (row, error) in failed {
            self.tracker.settle(first + row as u64, RowStatus::Failed(error));
        }
        for batch in batches {
            self.lanes.resize_with(self.lanes.len().max(batch.lane + 1), VecDeque::new);
            let confirmed = vec![false; batch.entries.len()];
            self.lanes[batch.lane].push_back(Sent { first, batch, confirmed, prefix: 0 });
        }
        receipt
    }

    /// Confirms come in order, except that those of duplicates may come sooner or later.
    pub fn confirm(&mut self, lane: usize, ids: &[u64]) {
        let Some(queue) = self.lanes.get_mut(lane) else { return };
        for &id in ids {
            let Some(index) = queue.iter().position(|sent| id <= sent.last_id()) else { continue };
            if queue[index].confirm(id)
                && let Some(sent) = queue.remove(index)
            {
                self.tracker.confirm(sent.first, &sent.batch.rows);
            }
        }
    }

    /// No more confirms will come on these lanes. Those of the others still count.
    pub fn lose(&mut self, lanes: impl IntoIterator<Item = usize>, cause: &Error) {
        self.tracker.interrupt(Some(cause.clone()));
        for lane in lanes {
            for sent in self.lanes.get_mut(lane).map(std::mem::take).unwrap_or_default() {
                let (confirmed, owed) = sent.split();
                self.tracker.confirm(sent.first, confirmed);
                for row in owed {
                    self.tracker.settle(sent.first + *row as u64, RowStatus::Unconfirmed);
                }
            }
        }
    }

    pub fn lose_all(&mut self, cause: &Error) {
        self.lose(0..self.lanes.len(), cause);
    }

    /// Once a lane has broken, nothing is to be sent.
    pub fn ensure_whole(&self) -> Result<(), Error> {
        self.tracker.cause().cloned().map_or(Ok(()), Err)
    }

    /// Fails the rows that are owed past their deadline.
    pub fn expire(&mut self, now: Instant, limit: Duration) {
        for sent in self.lanes.iter().flatten() {
            self.tracker.confirm(sent.first, sent.split().0);
        }
        self.tracker.expire(now, limit);
    }
}

impl Sent {
    fn last_id(&self) -> u64 {
        self.batch.entries.last().map_or(0, |(id, _)| *id)
    }

    /// Returns whether all its entries are now confirmed.
    #[inline]
    fn confirm(&mut self, id: u64) -> bool {
        let entries = &self.batch.entries;
        let found = match entries[self.prefix].0 == id {
            true => Ok(self.prefix),
            false => entries.binary_search_by_key(&id, |(id, _)| *id),
        };
        if let Ok(index) = found {
            self.confirmed[index] = true;
        }
        self.prefix += self.confirmed[self.prefix..].iter().take_while(|done| **done).count();
        self.prefix == entries.len()
    }

    /// The confirmed rows and the owed. Those are all from the first unconfirmed entry on, so that
    /// they keep their order when they are sent again.
    fn split(&self) -> (&[usize], &[usize]) {
        let done = self.batch.entries[..self.prefix].iter().map(|(_, rows)| usize::from(*rows));
        self.batch.rows.split_at(done.sum())
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use faucet_core::Outcome;
    use proptest::prelude::*;

    use super::*;

    fn now(receipt: &mut Receipt) -> Outcome {
        let Poll::Ready(outcome) = Pin::new(receipt).poll(&mut Context::from_waker(Waker::noop()))
        else {
            panic!("the receipt is unresolved");
        };
        outcome.unwrap()
    }

    proptest! {
        #![proptest_config(faucet_testkit::seeded(256))]

        #[test]
        fn row_is_delivered_only_if_confirmed_and_always_if_all_are(
            groups in prop::collection::vec(prop::collection::vec(prop::collection::vec(1..4u16, 1..5), 0..3), 1..5),
            all_confirmed: bool,
            seed: u64,
        ) {
            let (mut sink, mut random) = (Confirms::default(), fastrand::Rng::with_seed(seed));
            let at = { let start = Instant::now(); move |second| start + Duration::from_secs(second) };
            // For each group, the lane and id of each row.
            let (mut receipts, mut carried, mut id) = (Vec::new(), Vec::new(), 0);
            for lanes in groups {
                let mut own = Vec::new();
                let batches = lanes.into_iter().enumerate().map(|(lane, sizes)| {
                    let first = own.len();
                    let entries = Vec::from_iter(sizes.into_iter().map(|size| {
                        id += random.u64(1..9);
                        own.extend((0..size).map(|_| (lane, id)));
                        (id, size)
                    }));
                    LaneBatch { lane, rows: (first..own.len()).collect(), entries }
                });
                let batches = batches.collect();
                receipts.push(sink.admit(own.len(), batches, Vec::new(), at(carried.len() as u64)));
                carried.push(own);
            }
            let mut confirms = carried.concat();
            confirms.retain(|_| all_confirmed || random.bool());
            random.shuffle(&mut confirms);
            for (lane, id) in &confirms {
                sink.confirm(*lane, &[*id, u64::MAX]);
                if random.u8(..8) == 0 {
                    sink.expire(at(random.u64(..5)), Duration::ZERO);
                }
            }
            sink.lose_all(&Error::connection("cut"));
            prop_assert!(sink.tracker.is_empty());
            for (mut receipt, rows) in receipts.into_iter().zip(carried) {
                let outcome = now(&mut receipt);
                let first = outcome.statuses(rows.len());
                let late = outcome.into_late().map(|mut late| now(&mut late).statuses(rows.len()));
                for (row, entry) in rows.iter().enumerate() {
                    let last = match &first[row] {
                        RowStatus::Failed(_) => &late.as_ref().expect("it timed out")[row],
                        status => status,
                    };
                    match last {
                        RowStatus::Delivered => prop_assert!(confirms.contains(entry)),
                        other => prop_assert!(*other == RowStatus::Unconfirmed && !all_confirmed),
                    }
                }
            }
        }
    }
}
