//! A bound on the rows in flight in all the pipelines of a process.
//!
//! Half of it goes to whichever run asks first. The other half is kept back in equal parts, so
//! that runs which are stuck cannot starve one that is not.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

#[derive(Clone)]
pub struct MemoryLimit(Arc<Pool>);

struct Pool {
    bytes: usize,
    pipelines: AtomicUsize,
    used: Mutex<usize>,
    freed: Notify,
}

/// What one run holds.
pub(crate) struct Account {
    limit: MemoryLimit,
    held: AtomicUsize,
}

/// Gives its bytes back when it is dropped.
pub(crate) struct Charge(Arc<Account>, usize);

impl MemoryLimit {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Pool { bytes, pipelines: 1.into(), used: 0.into(), freed: Notify::new() }))
    }

    /// Says how many pipelines share it.
    pub fn divide_among(&self, pipelines: usize) {
        self.0.pipelines.store(pipelines.max(1), Relaxed);
        self.0.freed.notify_waiters();
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    pub fn used(&self) -> usize {
        *self.0.used.lock().expect("no holder panics")
    }

    /// An equal part of the whole.
    pub(crate) fn part(&self) -> usize {
        (self.0.bytes / self.0.pipelines.load(Relaxed)).max(1)
    }

    pub(crate) fn account(&self) -> Arc<Account> {
        Arc::new(Account { limit: self.clone(), held: 0.into() })
    }
}

impl Account {
    pub async fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        loop {
            let freed = self.limit.0.freed.notified();
            match self.try_charge(bytes) {
                Some(charge) => return charge,
                None => freed.await,
            }
        }
    }

    /// A run that holds nothing always gets its batch, or a large one could never pass.
    fn try_charge(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        let pool = &self.limit.0;
        let mut used = pool.used.lock().expect("no holder panics");
        let held = self.held.load(Relaxed);
        let is_within_reserve = held + bytes <= self.limit.part() / 2;
        let most = if is_within_reserve { pool.bytes } else { pool.bytes / 2 };
        (held == 0 || *used + bytes <= most).then(|| {
            *used += bytes;
            self.held.fetch_add(bytes, Relaxed);
            Charge(Arc::clone(self), bytes)
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let pool = &self.0.limit.0;
        let mut used = pool.used.lock().expect("no holder panics");
        *used -= self.1;
        self.0.held.fetch_sub(self.1, Relaxed);
        drop(used);
        pool.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn stuck_runs_stay_within_the_limit_and_leave_each_other_run_its_reserve(
            runs in 1..20usize,
            batch in 1..50usize,
        ) {
            let limit = MemoryLimit::new(10_000);
            limit.divide_among(runs);
            let mut stuck = Vec::new();
            for _ in 0..runs {
                let account = limit.account();
                let charges = Vec::from_iter(std::iter::from_fn(|| account.try_charge(batch)));
                prop_assert!(charges.len() >= 10_000 / runs / 2 / batch);
                stuck.push(charges);
            }
            prop_assert!(limit.used() <= 10_000);
            drop(stuck);
            prop_assert_eq!(limit.used(), 0);
        }
    }
}
