//! Keeps the rows of one key in order at a sink that may refuse a row and take the next.

use std::collections::HashSet;

use crate::Record;
use crate::record::OrderKey;

/// The keys that have a row in flight, or one to be sent again. A key's next row waits for that one.
pub struct BusyKeys(Option<HashSet<OrderKey>>);

impl BusyKeys {
    pub fn new(may_reorder: bool) -> Self {
        Self(may_reorder.then(HashSet::new))
    }

    #[inline]
    pub fn holds_back(&self, record: &Record) -> bool {
        match (record.position.order_key, &self.0) {
            (Some(OrderKey::ALL), Some(busy)) => !busy.is_empty(),
            (Some(key), Some(busy)) => busy.contains(&key) || busy.contains(&OrderKey::ALL),
            _ => false,
        }
    }

    #[inline]
    pub fn enter(&mut self, record: &Record) {
        if let (Some(key), Some(busy)) = (record.position.order_key, &mut self.0) {
            busy.insert(key);
        }
    }

    /// Enters the record's key, unless the record must wait.
    #[inline]
    pub fn admit(&mut self, record: &Record) -> bool {
        let is_free = !self.holds_back(record);
        if is_free {
            self.enter(record);
        }
        is_free
    }

    pub fn release(&mut self, records: &[Record]) {
        if let Some(busy) = self.0.as_mut().filter(|busy| !busy.is_empty()) {
            for key in records.iter().filter_map(|record| record.position.order_key) {
                busy.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::time::Duration;

    use tokio::time::Instant;

    use super::*;
    use crate::Pace;
    use crate::claim::{Claimed, RowClaim};
    use crate::engine::backlog::Backlog;
    use crate::record::Position;

    const ROWS: u64 = 200;

    fn key(row: u64) -> OrderKey {
        if row % 41 == 40 { OrderKey::ALL } else { OrderKey::of(row % 7) }
    }

    /// The rows in the order in which a sink that nacks at random takes them.
    fn accepted(may_reorder: bool, seed: u64) -> Vec<u64> {
        let (mut random, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let mut backlog = Backlog::new(Pace { group_rows: 3, may_reorder, ..Pace::default() });
        let claimed = |row| {
            let position = Position { order_key: Some(key(row)), ..Position::row(row) };
            let claim = RowClaim { ledger: 0, input: 0, attempts: 0, bytes: 0, row };
            Claimed::new(Record::from_json("1", position), claim)
        };
        backlog.add((0..ROWS).map(claimed).collect(), now);
        let (mut out, mut accepted) = (VecDeque::new(), Vec::new());
        for _ in 0..20 * ROWS {
            now += Duration::from_millis(100);
            while let Some(group) = backlog.take(usize::MAX, out.len(), now) {
                out.push_back(group);
            }
            let Some(group) = out.pop_front() else { continue };
            backlog.landed(&group);
            let (before, mut nacked) = (accepted.len(), Vec::new());
            for (at, slot) in group.slots.iter().enumerate() {
                match random.u8(..8) {
                    0 => {
                        backlog.resend_at(now + Duration::from_secs(1), slot.turn, group.row(at, 1))
                    }
                    1 => {
                        nacked.push(slot.turn);
                        backlog.resend(slot.turn, group.row(at, 0));
                    }
                    _ => accepted.push(slot.claim.row),
                }
            }
            backlog.note(accepted.len() - before, &nacked, now);
        }
        accepted
    }

    fn is_in_order(rows: &[u64]) -> bool {
        let are_tied =
            |a: u64, b: u64| key(a) == key(b) || [key(a), key(b)].contains(&OrderKey::ALL);
        (0..rows.len()).all(|at| {
            rows[at..].iter().all(|later| *later >= rows[at] || !are_tied(*later, rows[at]))
        })
    }

    #[test]
    fn row_that_is_sent_again_is_not_overtaken_by_its_keys_next() {
        for seed in 0..20 {
            let rows = accepted(true, seed);
            assert!(rows.len() as u64 == ROWS && is_in_order(&rows), "{rows:?}");
        }
        assert!(!is_in_order(&accepted(false, 0)));
    }
}
