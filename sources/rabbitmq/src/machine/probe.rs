//! What asking a queue for its depth has shown.

use std::time::{Duration, Instant};

use super::Queue;

/// A probe's answer can overtake a delivery that is on its way, but not the next probe's too.
const QUIET_PROBES: u32 = 2;

/// The answer to a probe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Depth {
    pub ready: usize,
    pub consumers: usize,
}

impl Depth {
    /// A quorum queue with no leader says that it has no messages and no consumers.
    pub fn may_be_leaderless(self) -> bool {
        self == Self::default()
    }
}

pub struct Probes {
    /// The queue that was asked, while the answer is to come.
    pending: Option<Queue>,
    sent_at: Instant,
    /// When a message or an acknowledgement last moved.
    active_at: Instant,
    was_active: bool,
    quiet_answers: u32,
    leaderless_since: Option<Instant>,
}

impl Probes {
    pub fn new(now: Instant) -> Self {
        Self {
            pending: None,
            sent_at: now,
            active_at: now,
            was_active: false,
            quiet_answers: 0,
            leaderless_since: None,
        }
    }

    pub fn activity(&mut self, now: Instant) {
        (self.active_at, self.was_active, self.quiet_answers) = (now, true, 0);
    }

    pub fn active_at(&self) -> Instant {
        self.active_at
    }

    /// Whether the queue answers, and no delivery is on its way.
    pub fn is_quiet(&self) -> bool {
        self.quiet_answers >= QUIET_PROBES
    }

    pub fn leaderless_since(&self) -> Option<Instant> {
        self.leaderless_since
    }

    /// When the next may be sent, unless one is under way.
    pub fn due(&self, interval: Duration) -> Option<Instant> {
        self.pending.is_none().then_some(self.sent_at + interval)
    }

    pub fn send(&mut self, queue: Queue, now: Instant) {
        (self.pending, self.sent_at, self.was_active) = (Some(queue), now, false);
    }

    /// Takes an answer, and gives the queue that it is from.
    pub fn answered(&mut self, is_leaderless: bool, now: Instant) -> Option<Queue> {
        let is_quiet = !self.was_active && !is_leaderless;
        self.quiet_answers = if is_quiet { self.quiet_answers.saturating_add(1) } else { 0 };
        self.leaderless_since = is_leaderless.then(|| self.leaderless_since.unwrap_or(now));
        self.pending.take()
    }

    /// When the last probe was sent, if nothing has moved since.
    pub fn quiet_at(&self) -> Option<Instant> {
        (self.quiet_answers > 0).then_some(self.sent_at)
    }
}
