//! The keys that are remembered, with no clock and no file.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

/// A key's hash and then the time of its record in milliseconds since 1970, both little-endian.
/// The journal stores these bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sighting(pub [u8; Self::BYTES]);

impl Sighting {
    pub const BYTES: usize = 24;

    pub fn new(hash: u128, time: u64) -> Self {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&hash.to_le_bytes());
        bytes[16..].copy_from_slice(&time.to_le_bytes());
        Self(bytes)
    }

    pub fn hash(self) -> u128 {
        u128::from_le_bytes(*self.0.first_chunk().expect("it is long enough"))
    }

    fn time(self) -> u64 {
        u64::from_le_bytes(*self.0.last_chunk().expect("it is long enough"))
    }
}

pub struct Seen {
    window_ms: u64,
    max_keys: usize,
    hashes: HashSet<u128>,
    /// The oldest first.
    pub sightings: VecDeque<Sighting>,
}

impl Seen {
    pub fn new(window: Duration, max_keys: usize) -> Self {
        let window_ms = window.as_millis() as u64;
        Self { window_ms, max_keys, hashes: HashSet::new(), sightings: VecDeque::new() }
    }

    pub fn contains(&self, hash: u128) -> bool {
        self.hashes.contains(&hash)
    }

    /// Times must not go back from one call to the next.
    pub fn insert(&mut self, sighting: Sighting) {
        if self.hashes.insert(sighting.hash()) {
            if self.sightings.len() >= self.max_keys {
                self.forget_oldest();
            }
            self.sightings.push_back(sighting);
        }
    }

    /// Takes a stored sighting, unless its time is too old or cannot be trusted.
    pub fn restore(&mut self, sighting: Sighting, now: u64) {
        let is_in_order = self.sightings.back().is_none_or(|last| last.time() <= sighting.time());
        if is_in_order && self.is_in_window(sighting, now) {
            self.insert(sighting);
        }
    }

    pub fn expire(&mut self, now: u64) {
        while self.sightings.front().is_some_and(|oldest| !self.is_in_window(*oldest, now)) {
            self.forget_oldest();
        }
    }

    fn is_in_window(&self, sighting: Sighting, now: u64) -> bool {
        now.checked_sub(sighting.time()).is_some_and(|age| age < self.window_ms)
    }

    fn forget_oldest(&mut self) {
        if let Some(oldest) = self.sightings.pop_front() {
            self.hashes.remove(&oldest.hash());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(faucet_testkit::seeded(500))]

        #[test]
        fn it_holds_just_the_newest_keys_of_the_window(
            max_keys in 1..6usize,
            events in vec((0..8u128, 0..4u64), 0..60),
        ) {
            let mut seen = Seen::new(Duration::from_millis(10), max_keys);
            let (mut now, mut passed) = (0, Vec::<(u128, u64)>::new());
            for (hash, pause) in events {
                now += pause;
                seen.expire(now);
                let mut newest = passed.iter().rev().take(max_keys);
                let is_repeat = newest.any(|(own, time)| *own == hash && now - time < 10);
                prop_assert_eq!(seen.contains(hash), is_repeat);
                if !is_repeat {
                    seen.insert(Sighting::new(hash, now));
                    passed.push((hash, now));
                }
                prop_assert!(seen.hashes.len() <= max_keys);
            }
        }
    }
}
