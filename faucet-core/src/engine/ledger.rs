//! Which rows of one input are still owed, and when their source may let go of them.
//! It knows no sockets and no clocks, so tests can drive it through any interleaving.

use std::collections::BTreeMap;

use crate::{Ack, RowError};

/// `H` is whatever a batch holds until it is let go of: its share of the memory budget.
pub struct Ledger<H> {
    /// Keyed by the id of a batch's first row. Ids rise in the order of reading.
    batches: BTreeMap<u64, HeldBatch<H>>,
    next_id: u64,
    unsettled: usize,
}

struct HeldBatch<H> {
    /// For each row, how many of the records that it became are unsettled.
    claims: Vec<u32>,
    /// How many of the first rows are settled.
    prefix: usize,
    checkpointed: Option<usize>,
    ack: Ack,
    /// How many of its claims have no record in memory any more.
    unloaded: usize,
    share: Option<H>,
}

impl<H> Default for Ledger<H> {
    fn default() -> Self {
        Self { batches: BTreeMap::new(), next_id: 0, unsettled: 0 }
    }
}

impl<H> Ledger<H> {
    pub fn unsettled(&self) -> usize {
        self.unsettled
    }

    /// Enters a batch, and gives the id of its first row. Its rows are held until [`Self::owe`].
    pub fn admit(&mut self, rows: usize, ack: Ack, held: H) -> u64 {
        let first = self.next_id;
        // An empty batch can still carry a checkpoint, so it takes an id too.
        self.next_id += rows.max(1) as u64;
        self.unsettled += rows;
        let (claims, share) = (vec![1; rows], Some(held));
        let batch = HeldBatch { claims, prefix: 0, checkpointed: None, ack, unloaded: 0, share };
        self.batches.insert(first, batch);
        self.release(first, &[]);
        first
    }

    /// Says how many claims there are on each of a run of one batch's rows. One with none is settled.
    pub fn owe(&mut self, from: u64, claims: &[u32]) {
        let (&first, batch) =
            self.batches.range_mut(..=from).next_back().expect("the batch is held");
        let rows = (from - first) as usize..(from - first) as usize + claims.len();
        batch.claims[rows.clone()].copy_from_slice(claims);
        let settled: Vec<usize> = rows.filter(|row| batch.claims[*row] == 0).collect();
        self.release(first, &settled);
    }

    /// Settles one claim on each of these rows.
    pub fn settle(&mut self, ids: impl IntoIterator<Item = u64>) {
        let mut ids = ids.into_iter().peekable();
        let mut settled = Vec::new();
        while let Some(&id) = ids.peek() {
            let (&first, batch) =
                self.batches.range_mut(..=id).next_back().expect("a claim's batch is held");
            let span = first..first + batch.claims.len() as u64;
            assert!(span.contains(&id), "a claim is settled once");
            while let Some(id) = ids.next_if(|id| span.contains(id)) {
                let row = (id - first) as usize;
                batch.claims[row] -= 1;
                if batch.claims[row] == 0 {
                    settled.push(row);
                }
            }
            self.release(first, &settled);
            settled.clear();
        }
    }

    /// Whether an unsettled row's sender can be told that it failed.
    pub fn can_refuse(&self, id: u64) -> bool {
        let batch = self.batches.range(..=id).next_back();
        batch.is_some_and(|(_, batch)| matches!(batch.ack, Ack::Answers(_)))
    }

    /// Tells it so. The row's claims are still to be settled.
    pub fn refuse(&mut self, id: u64, error: &RowError) {
        if let Some((first, batch)) = self.batches.range_mut(..=id).next_back()
            && let Ack::Answers(answer) = &mut batch.ack
        {
            let row = (id - first) as usize;
            answer(row..row + 1, Some(error));
        }
    }

    /// Notes that the records of one claim on each of these rows have left memory.
    pub fn unload(&mut self, ids: impl IntoIterator<Item = u64>) {
        let mut ids = ids.into_iter().peekable();
        while let Some(&id) = ids.peek() {
            let (&first, batch) =
                self.batches.range_mut(..=id).next_back().expect("a claim's batch is held");
            let span = first..first + batch.claims.len() as u64;
            assert!(span.contains(&id), "a claim is unsettled");
            batch.unloaded += std::iter::from_fn(|| ids.next_if(|id| span.contains(id))).count();
            batch.free_memory();
        }
    }

    fn release(&mut self, first: u64, settled: &[usize]) {
        self.unsettled -= settled.len();
        let waits_for_sink =
            self.batches.first_key_value().is_some_and(|(_, oldest)| oldest.unloaded > 0);
        let batch = self.batches.get_mut(&first).expect("the batch is held");
        batch.prefix +=
            batch.claims[batch.prefix..].iter().take_while(|claims| **claims == 0).count();
        batch.free_memory();
        // Otherwise filtered rows would fill the budget while a sink holds an earlier one.
        batch.share = batch.share.take().filter(|_| !(waits_for_sink && batch.is_settled()));
        let runs = settled.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len());
        match &mut batch.ack {
            Ack::Rows(ack) => runs.for_each(ack),
            Ack::Answers(answer) => runs.for_each(|rows| answer(rows, None)),
            Ack::None | Ack::Checkpoint(_) => {}
        }
        // A checkpoint waits for the batches before it; any other batch can go now.
        if batch.is_settled() && !matches!(batch.ack, Ack::Checkpoint(_)) {
            self.batches.remove(&first);
        }
        while let Some(mut oldest) = self.batches.first_entry() {
            oldest.get_mut().checkpoint();
            if !oldest.get().is_settled() {
                break;
            }
            oldest.remove();
        }
    }
}

impl<H> HeldBatch<H> {
    fn is_settled(&self) -> bool {
        self.prefix == self.claims.len()
    }

    fn free_memory(&mut self) {
        let owed = || self.claims[self.prefix..].iter().map(|claims| *claims as usize).sum();
        if self.unloaded > 0 && self.share.is_some() && self.unloaded >= owed() {
            self.share = None;
        }
    }

    fn checkpoint(&mut self) {
        let moved =
            (self.prefix > 0 || self.is_settled()) && self.checkpointed != Some(self.prefix);
        if let (true, Ack::Checkpoint(save)) = (moved, &mut self.ack) {
            save(self.prefix);
            self.checkpointed = Some(self.prefix);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn rows_are_let_go_of_exactly_when_settled(
            batches in prop::collection::vec(prop::collection::vec(0..3u32, 0..6), 1..8),
            cumulative in any::<bool>(),
            seed in any::<u64>(),
        ) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ledger, budget) = (Ledger::default(), Arc::new(()));
            // Rows are numbered over all batches: those acknowledged, and the claims that each is owed.
            let acknowledged = Arc::new(Mutex::new(Vec::new()));
            let (mut owed, mut in_flight) = (Vec::<u32>::new(), Vec::new());
            let mut batches = batches.into_iter().peekable();
            while batches.peek().is_some() || !in_flight.is_empty() {
                if let Some(claims) = batches.next_if(|_| random.bool()) {
                    let (base, log) = (owed.len(), Arc::clone(&acknowledged));
                    let ack = match cumulative {
                        true => Ack::checkpoint(move |rows| *log.lock().unwrap() = (0..base + rows).collect()),
                        false => Ack::rows(move |rows| log.lock().unwrap().extend(rows.map(|row| base + row))),
                    };
                    let first = ledger.admit(claims.len(), ack, Arc::clone(&budget));
                    for (row, count) in claims.iter().enumerate() {
                        in_flight.extend((0..*count).map(|_| (first + row as u64, base + row)));
                    }
                    owed.extend(&claims);
                    claims.chunks(2).zip((first..).step_by(2)).for_each(|(claims, from)| ledger.owe(from, claims));
                } else {
                    random.shuffle(&mut in_flight);
                    let done = in_flight.split_off(random.usize(0..=in_flight.len()));
                    done.iter().for_each(|(_, row)| owed[*row] -= 1);
                    ledger.settle(done.iter().map(|(id, _)| *id));
                }
                let is_settled = |row: &usize| owed[*row] == 0;
                let expected: Vec<usize> = match cumulative {
                    true => (0..owed.len()).take_while(is_settled).collect(),
                    false => (0..owed.len()).filter(is_settled).collect(),
                };
                let mut actual = acknowledged.lock().unwrap().clone();
                actual.sort_unstable();
                prop_assert_eq!(actual, expected);
                prop_assert_eq!(ledger.unsettled(), owed.iter().filter(|claims| **claims > 0).count());
            }
            prop_assert_eq!(Arc::strong_count(&budget), 1);
        }
    }
}
