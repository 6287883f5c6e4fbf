//! One channel on one queue: what it holds, and what should happen to it next.
//!
//! A consumer's window cannot change, and cancelling one that the broker is still sending to puts
//! messages back marked. So before it is replaced or cancelled it is drained: acknowledgements
//! are held back until its window is full or its queue is seen to be quiet.

use std::time::Duration;

use faucet_common_amqp::wire::Request;
use tokio::time::Instant;

use crate::held::Held;
use crate::shared::{SMALLEST_WINDOW, Shared};

/// How long a drain may take. A queue that is fed steadily is never quiet, and the standby of a
/// single active consumer never gets the messages that are ready.
const DRAIN_PATIENCE: Duration = Duration::from_secs(1);
/// How long the last acknowledgements of a count are held back while the queue is empty. The
/// broker's consumer_timeout would not allow it for ever.
const WITHHOLD_PATIENCE: Duration = Duration::from_secs(60);
/// How long a burst of answers is given to reach the queue before its channel closes.
pub const LANDING_TIME: Duration = Duration::from_secs(1);
/// How long a queue may still seem to exist after its consumers are told that it is deleted.
const DELETION_TIME: Duration = Duration::from_secs(1);
const ANSWER_INTERVAL: Duration = Duration::from_millis(10);
const PASSED_OVER_AFTER: Duration = Duration::from_secs(2);
const BACKLOG: usize = 1000;
/// A probe's answer can overtake a delivery that is on its way, but not the next probe's too.
const QUIET_PROBES: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The channel is open with no consumer on it.
    Resting,
    Consuming,
    /// Draining in order to be replaced by a consumer with another window, since this time.
    Resizing(Instant),
    /// Draining in order to be cancelled, since this time.
    Stopping(Instant),
    Cancelling,
    Closing,
}

/// What a consumer needs its task to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Probe,
    Cancel,
    /// Start a consumer with this window, in place of this one if it is consuming.
    Start(usize),
}

struct Probe {
    sent: Instant,
    /// Nothing has been delivered or acknowledged since.
    quiet: bool,
}

pub struct Consumer {
    /// Tells this channel from an earlier one of the same number, whose tags mean other messages.
    pub id: u64,
    /// The index of its queue, and its own among all the source's consumers.
    pub queue: usize,
    pub seat: usize,
    pub phase: Phase,
    pub held: Held,
    /// A stream's consumer would lose its place if it were replaced.
    pub resizable: bool,
    /// Its last message was near the delivery limit. A crash spends a delivery of every message
    /// held, so it takes no more at once than it must.
    pub wary: bool,
    window: usize,
    /// The recent average size of a body.
    message_bytes: Option<usize>,
    probe: Option<Probe>,
    quiet_probes: u32,
    ready: usize,
    was_passed_over: bool,
    active_at: Instant,
    answered_at: Instant,
    not_before: Instant,
}

impl Consumer {
    pub fn new(id: u64, queue: usize, seat: usize) -> Self {
        Self {
            id,
            queue,
            seat,
            phase: Phase::Resting,
            held: Held::default(),
            resizable: true,
            wary: false,
            window: 0,
            message_bytes: None,
            probe: None,
            quiet_probes: 0,
            ready: 0,
            was_passed_over: false,
            active_at: Instant::now(),
            answered_at: Instant::now(),
            not_before: Instant::now(),
        }
    }

    /// Whether the broker may still send to it.
    pub fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Resting | Phase::Closing)
    }

    /// How many more messages the broker may send it.
    fn credit(&self) -> usize {
        if self.is_live() { self.window.saturating_sub(self.held.unacked()) } else { 0 }
    }

    pub fn unsettled(&self) -> usize {
        self.held.unacked() - self.held.settled()
    }

    /// Whether its channel can close: it owes nothing, and its last answers have had time to land.
    pub fn is_spent(&self) -> bool {
        self.phase == Phase::Resting
            && self.held.unacked() == 0
            && self.active_at.elapsed() > LANDING_TIME
    }

    /// Whether a message that came now would go to it at once.
    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Consuming
            && self.resizable
            && self.ready == 0
            && self.credit() >= SMALLEST_WINDOW.max(self.window / 2)
    }

    pub fn started(&mut self, window: usize) {
        (self.phase, self.window) = (Phase::Consuming, window);
        self.stir();
    }

    /// The broker will send it no more.
    pub fn ended(&mut self, shared: &Shared) {
        shared.quota().refund(self.queue, self.credit());
        self.phase = Phase::Resting;
    }

    /// The broker ended it unasked. Probes will tell whether the queue is gone, and if it is not the
    /// consumer starts again; doing so during a deletion would cost the whole connection.
    pub fn dismissed(&mut self, shared: &Shared) {
        self.ended(shared);
        self.not_before = Instant::now() + DELETION_TIME;
    }

    /// The channel is gone, and the broker has taken back what it held.
    pub fn lost(mut self, shared: &Shared) {
        self.ended(shared);
        shared.quota().returned(self.queue, self.held.unacked());
    }

    pub fn delivered(&mut self, body_bytes: usize) {
        self.held.receive();
        self.message_bytes =
            Some(self.message_bytes.map_or(body_bytes, |average| (average * 63 + body_bytes) / 64));
    }

    /// Notes that messages or acknowledgements have moved.
    pub fn stir(&mut self) {
        (self.quiet_probes, self.active_at) = (0, Instant::now());
        self.probe.iter_mut().for_each(|probe| probe.quiet = false);
    }

    /// Says whether a probe should be sent: not if one is under way.
    pub fn begin_probe(&mut self) -> bool {
        self.probe.is_none()
            && self.phase != Phase::Closing
            && self.probe.replace(Probe { sent: Instant::now(), quiet: true }).is_none()
    }

    pub fn probed(&mut self, ready: u32, shared: &Shared) {
        let Some(probe) = self.probe.take() else { return };
        self.ready = ready as usize;
        self.quiet_probes = if probe.quiet { self.quiet_probes.saturating_add(1) } else { 0 };
        let nothing_to_take = ready == 0 || shared.quota().is_met_for(self.queue);
        if probe.quiet && nothing_to_take && probe.sent >= self.not_before {
            shared.quiet(self.seat, probe.sent);
        } else {
            shared.busy();
        }
    }

    /// Whether it has just become clear that the queue keeps its ready messages from this consumer.
    pub fn is_newly_passed_over(&mut self) -> bool {
        let is_passed_over = self.phase == Phase::Consuming
            && self.ready > 0
            && self.held.unacked() == 0
            && self.quiet_probes >= QUIET_PROBES
            && self.active_at.elapsed() > PASSED_OVER_AFTER;
        is_passed_over && !std::mem::replace(&mut self.was_passed_over, true)
    }

    /// When settled deliveries that are being gathered must be answered. Each answer is a write to
    /// a quorum queue's log, so while the window has room they go no more often than this.
    pub fn answer_due(&self) -> Option<Instant> {
        let due = self.answered_at + ANSWER_INTERVAL;
        (self.held.settled() > 0 && self.credit() > self.window / 2 && due > Instant::now())
            .then_some(due)
    }

    /// Whether so much is waiting that a moment's delay costs nothing.
    pub fn is_backlogged(&self) -> bool {
        self.ready.min(self.credit()) > BACKLOG
    }

    /// Answers settled deliveries, as far as that cannot bring in unwanted ones.
    pub fn acknowledge(&mut self, shared: &Shared, send: impl FnMut(Request<'static>)) {
        let count = match self.phase {
            _ if shared.peeking || self.held.settled() == 0 || self.answer_due().is_some() => {
                return;
            }
            Phase::Consuming => shared.quota().grant(self.queue, self.held.settled()),
            // Once the run is ending they are saved up for `Held::answer_last`.
            Phase::Resting if !shared.done.is_cancelled() => self.held.settled(),
            _ => 0,
        };
        if count > 0 {
            self.held.answer(count, send);
            self.answered_at = Instant::now();
            self.stir();
        }
    }

    /// Moves on through the phases. Call it before [`Self::acknowledge`], on a queue's current consumer.
    pub fn advise(&mut self, shared: &Shared) -> Option<Need> {
        let (full, quiet) = (self.credit() == 0, self.quiet_probes >= QUIET_PROBES);
        let (ending, available) =
            (shared.done.is_cancelled(), shared.quota().available(self.queue));
        match self.phase {
            Phase::Consuming | Phase::Resizing(_) if ending => {
                self.phase = Phase::Stopping(Instant::now())
            }
            Phase::Consuming
                if (full || self.ready > self.window || self.is_oversized(shared))
                    && self.better_window(shared, available).is_some() =>
            {
                self.phase = Phase::Resizing(Instant::now());
            }
            _ => {}
        }
        match self.phase {
            Phase::Stopping(since)
                if full || (quiet && self.ready == 0) || since.elapsed() > DRAIN_PATIENCE =>
            {
                Some(Need::Cancel)
            }
            Phase::Stopping(_) => Some(Need::Probe),
            // Only a full window is safe to replace: two live consumers would mix up the order.
            Phase::Resizing(since)
                if full || quiet || (self.ready == 0 && since.elapsed() > DRAIN_PATIENCE) =>
            {
                (self.phase, self.ready) = (Phase::Consuming, 0);
                self.better_window(shared, available).filter(|_| full).map(Need::Start)
            }
            Phase::Resizing(_) => Some(Need::Probe),
            Phase::Consuming if available == 0 => {
                let stuck = self.held.settled() > 0
                    && self.active_at.elapsed() > WITHHOLD_PATIENCE
                    && !shared.config.auto_delete;
                (full || (quiet && (stuck || shared.is_quota_wanted()))).then_some(Need::Cancel)
            }
            Phase::Resting
                if !ending && self.probe.is_none() && Instant::now() >= self.not_before =>
            {
                self.restart(shared, available)
            }
            _ => None,
        }
    }

    fn restart(&self, shared: &Shared, available: usize) -> Option<Need> {
        if available > 0 {
            return (self.ready > 0 || !shared.is_quota_wanted())
                .then(|| Need::Start(shared.first_window()));
        }
        if self.ready > 0 && !shared.quota().is_met_for(self.queue) {
            shared.want_quota();
        }
        None
    }

    fn is_oversized(&self, shared: &Shared) -> bool {
        self.message_bytes.is_some_and(|bytes| self.window > 4 * shared.window(bytes))
    }

    /// Another window, if it differs enough to be worth a new consumer.
    fn better_window(&self, shared: &Shared, available: usize) -> Option<usize> {
        let window = shared.window(self.message_bytes?).min(available);
        let worthwhile =
            (window >= 2 * self.window && !self.wary) || (window > 0 && self.is_oversized(shared));
        (worthwhile && self.resizable && !shared.peeking).then_some(window)
    }
}
