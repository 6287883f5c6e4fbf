//! Matches confirms to the rows that await them. It knows no sockets and no clocks.

use std::collections::{BTreeMap, VecDeque};

use faucet_core::{Error, ErrorKind, Outcome, Receipt, Reporter, RowError};

/// What one lane carries of a group.
pub struct Parcel {
    pub lane: usize,
    /// Indexes into the group.
    pub rows: Vec<usize>,
    /// Each entry's id, which rises along a lane, and how many of the rows it holds.
    pub entries: Vec<(u64, u16)>,
}

struct Sent {
    group: u64,
    parcel: Parcel,
    confirmed: Vec<bool>,
    /// How many of the first entries are confirmed.
    prefix: usize,
}

struct Group {
    open_parcels: usize,
    outcome: Outcome,
    reporter: Reporter,
    overdue: bool,
}

#[derive(Default)]
pub struct Tracker {
    lanes: Vec<VecDeque<Sent>>,
    groups: BTreeMap<u64, Group>,
    next_group: u64,
    /// What broke a lane. From then on nothing is to be sent.
    broken: Option<Error>,
}

impl Tracker {
    /// Enters a group that is about to be sent, with its rows that have failed already.
    pub fn admit(
        &mut self,
        parcels: Vec<Parcel>,
        failed: Vec<(usize, RowError)>,
    ) -> (u64, Receipt) {
        let (reporter, receipt) = Receipt::pending();
        let (group, outcome) = (self.next_group, Outcome::failing(failed));
        self.next_group += 1;
        // The extra one is closed below, which ends a group that sends nothing.
        let open_parcels = parcels.len() + 1;
        self.groups.insert(group, Group { open_parcels, outcome, reporter, overdue: false });
        for parcel in parcels {
            self.lanes.resize_with(self.lanes.len().max(parcel.lane + 1), VecDeque::new);
            let confirmed = vec![false; parcel.entries.len()];
            self.lanes[parcel.lane].push_back(Sent { group, parcel, confirmed, prefix: 0 });
        }
        self.close_parcel(group);
        (group, receipt)
    }

    /// Confirms come in order, except that those of duplicates may come sooner or later.
    pub fn confirm(&mut self, lane: usize, ids: &[u64]) {
        let Some(queue) = self.lanes.get_mut(lane) else { return };
        let mut complete = Vec::new();
        for &id in ids {
            let Some(index) = queue.iter().position(|sent| id <= sent.last_id()) else { continue };
            if queue[index].confirm(id) {
                complete.extend(queue.remove(index).map(|sent| sent.group));
            }
        }
        complete.into_iter().for_each(|group| self.close_parcel(group));
    }

    /// No more confirms will come on these lanes. Those of the others still count.
    pub fn lose(&mut self, lanes: impl IntoIterator<Item = usize>, cause: &Error) {
        self.broken.get_or_insert_with(|| cause.clone());
        for lane in lanes {
            for sent in self.lanes.get_mut(lane).map(std::mem::take).unwrap_or_default() {
                let outcome = &mut self.groups.get_mut(&sent.group).expect("it is open").outcome;
                outcome.unconfirmed.extend(sent.owed());
                outcome.error.get_or_insert_with(|| cause.clone());
                self.close_parcel(sent.group);
            }
        }
    }

    pub fn lose_all(&mut self, cause: &Error) {
        self.lose(0..self.lanes.len(), cause);
    }

    pub fn ensure_whole(&self) -> Result<(), Error> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    pub fn is_open(&self, group: u64) -> bool {
        self.groups.contains_key(&group)
    }

    pub fn is_idle(&self) -> bool {
        self.groups.is_empty()
    }

    /// Fails the rows that a group is still owed, and reports their true fate later.
    pub fn time_out(&mut self, group: u64, message: &str) {
        let Some(open) = self.groups.get_mut(&group).filter(|open| !open.overdue) else { return };
        let (late_reporter, late) = Receipt::pending();
        let mut outcome = Outcome { late: Some(late), ..std::mem::take(&mut open.outcome) };
        let owed =
            self.lanes.iter().flatten().filter(|sent| sent.group == group).flat_map(Sent::owed);
        outcome.failed.extend(owed.map(|row| (row, RowError::new(ErrorKind::Timeout, message))));
        open.overdue = true;
        std::mem::replace(&mut open.reporter, late_reporter).report(outcome);
    }

    fn close_parcel(&mut self, group: u64) {
        let open = self.groups.get_mut(&group).expect("it is open");
        open.open_parcels -= 1;
        if open.open_parcels == 0 {
            let Group { outcome, reporter, .. } = self.groups.remove(&group).expect("it is open");
            reporter.report(outcome);
        }
    }
}

impl Sent {
    fn last_id(&self) -> u64 {
        self.parcel.entries.last().map_or(0, |(id, _)| *id)
    }

    /// Returns whether all its entries are now confirmed.
    #[inline]
    fn confirm(&mut self, id: u64) -> bool {
        let entries = &self.parcel.entries;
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

    /// The rows from the first unconfirmed entry on, so that those sent again keep their order.
    fn owed(&self) -> impl Iterator<Item = usize> {
        let done = self.parcel.entries[..self.prefix].iter().map(|(_, rows)| usize::from(*rows));
        self.parcel.rows[done.sum()..].iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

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
            let (mut tracker, mut random) = (Tracker::default(), fastrand::Rng::with_seed(seed));
            // For each group, the lane and id of each row.
            let (mut receipts, mut carried, mut id) = (Vec::new(), Vec::new(), 0);
            for lanes in groups {
                let mut own = Vec::new();
                let parcels = lanes.into_iter().enumerate().map(|(lane, sizes)| {
                    let first = own.len();
                    let entries = Vec::from_iter(sizes.into_iter().map(|size| {
                        id += random.u64(1..9);
                        own.extend((0..size).map(|_| (lane, id)));
                        (id, size)
                    }));
                    Parcel { lane, rows: (first..own.len()).collect(), entries }
                });
                receipts.push(tracker.admit(parcels.collect(), Vec::new()));
                carried.push(own);
            }
            let mut confirms = carried.concat();
            confirms.retain(|_| all_confirmed || random.bool());
            random.shuffle(&mut confirms);
            for (lane, id) in &confirms {
                tracker.confirm(*lane, &[*id, u64::MAX]);
                tracker.time_out(random.u64(..20), "late");
            }
            tracker.lose_all(&Error::connection("cut"));
            prop_assert!(tracker.is_idle());
            for ((_, mut receipt), rows) in receipts.into_iter().zip(carried) {
                let outcome = now(&mut receipt);
                let timed_out: Vec<_> = outcome.failed.iter().map(|(row, _)| *row).collect();
                let unconfirmed = outcome.late.map_or(outcome.unconfirmed, |mut late| now(&mut late).unconfirmed);
                prop_assert!(timed_out.is_empty() || unconfirmed.iter().all(|row| timed_out.contains(row)));
                prop_assert!(!all_confirmed || unconfirmed.is_empty());
                for (row, entry) in rows.iter().enumerate() {
                    prop_assert!(unconfirmed.contains(&row) || confirms.contains(entry));
                }
            }
        }
    }
}
