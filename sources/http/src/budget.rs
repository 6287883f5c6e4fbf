//! Bounds the memory of requests, from their first byte until their rows are settled.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A request up to this size may use the part of the budget that larger ones may not. So clients
/// that send huge bodies slowly cannot shut out the rest.
const SMALL: usize = 64 << 10;

pub struct Budget {
    used: AtomicUsize,
    limit: usize,
}

/// One request's part of the budget. Dropping it gives that back.
pub struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { budget: Arc::clone(self), bytes: 0 }
    }

    pub fn is_unused(&self) -> bool {
        self.used.load(Relaxed) == 0
    }
}

impl Share {
    /// Gives whether there is room. One request that is over the whole budget still passes alone.
    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> bool {
        let Budget { used, limit } = &*self.budget;
        let others = used.fetch_add(bytes, Relaxed) - self.bytes;
        self.bytes += bytes;
        let limit = if self.bytes <= SMALL { *limit } else { limit - limit / 8 };
        others + self.bytes <= limit || others == 0 || (self.bytes > limit && others <= limit / 8)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_leave_room_for_small_ones() {
        let budget = Budget::new(8 << 20);
        let mut large = budget.share();
        assert!(large.grow(7 << 20));
        assert!(!budget.share().grow(SMALL + 1));
        assert!(budget.share().grow(SMALL));
        drop(large);
        assert!(budget.share().grow(100 << 20));
        assert!(budget.is_unused());
    }
}
