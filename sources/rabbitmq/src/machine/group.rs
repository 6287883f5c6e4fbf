//! What the consumers of one source have in common: the quota, the sink's latency, and the end.

use std::time::{Duration, Instant};

use super::quota::Quota;
use super::window::HORIZON;

/// How long consumers give way after another found the quota spent.
const WANT_LASTS: Duration = Duration::from_secs(1);
const LONGEST_HORIZON: Duration = Duration::from_secs(60);

pub struct ConsumerGroup {
    pub(super) quota: Quota,
    /// How long the sink took over the last few rows that had none ahead of them.
    latencies: [Option<Duration>; 3],
    wanted_at: Option<Instant>,
    idle_timeout: Option<Duration>,
    busy_at: Instant,
    members: Vec<Member>,
    is_done: bool,
}

#[derive(Clone)]
struct Member {
    /// When it was last seen to have nothing.
    quiet_at: Instant,
    has_parked: bool,
}

impl ConsumerGroup {
    pub fn new(
        quota: Quota,
        consumers: usize,
        idle_timeout: Option<Duration>,
        now: Instant,
    ) -> Self {
        Self {
            quota,
            latencies: [None; 3],
            wanted_at: None,
            idle_timeout,
            busy_at: now,
            members: vec![Member { quiet_at: now, has_parked: false }; consumers],
            is_done: false,
        }
    }

    /// Whether no more messages are wanted.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn stop(&mut self) {
        self.is_done = true;
    }

    pub fn busy(&mut self, now: Instant) {
        self.busy_at = now;
    }

    /// Ends the run once every consumer has been seen with nothing, a full idle timeout after any
    /// was last busy. One that is reconnecting reports nothing, so that time is not idle.
    pub fn quiet(&mut self, consumer: usize, at: Instant) {
        self.members[consumer].quiet_at = at;
        self.is_done |= self.idle_timeout.is_some_and(|timeout| {
            self.members.iter().all(|member| member.quiet_at > self.busy_at + timeout)
        });
    }

    pub(super) fn set_parked(&mut self, consumer: usize, has_parked: bool) {
        self.members[consumer].has_parked = has_parked;
    }

    pub(super) fn end_if_quota_is_met(&mut self) {
        let none_parked = || self.members.iter().all(|member| !member.has_parked);
        self.is_done |=
            self.quota.is_met(None) || (self.quota.is_met_for_every_queue() && none_parked());
    }

    /// A consumer has messages ready, but the rest of the quota is granted to others.
    pub(super) fn want_quota(&mut self, now: Instant) {
        self.wanted_at = Some(now);
    }

    pub(super) fn is_quota_wanted(&self, now: Instant) -> bool {
        self.wanted_at.is_some_and(|at| now < at + WANT_LASTS)
    }

    pub(super) fn note_latency(&mut self, sample: Duration) {
        self.latencies.rotate_left(1);
        self.latencies[2] = Some(sample);
    }

    /// The time of three writes, or `least` if that is longer.
    pub(super) fn three_writes(&self, least: Duration) -> Duration {
        let write = self.latencies.into_iter().flatten().min().unwrap_or_default();
        (3 * write).clamp(least, LONGEST_HORIZON)
    }

    /// A sink whose every write is slow can only be kept busy by several writes' worth.
    pub(super) fn horizon(&self) -> Duration {
        self.three_writes(HORIZON)
    }
}
