//! One trip round the queue: when to take more, and when it is over.

use faucet_core::Result;

use super::Pass;
use super::gather::{Spool, Watch};
use super::in_hand::InHand;
use super::put_back::PutBack;
use super::reader::Reader;
use super::window::{LARGEST, MOST_BYTES};

/// To acknowledge a message, the broker goes through all that its channel holds before it. So
/// where some are held and others removed, a channel holds about this many.
const HELD_PER_CHANNEL: u64 = 500;

pub enum Phase {
    Streaming,
    /// It will gather, once the fate of all that it took before is known.
    Settling(Spool),
    Gathering(Spool),
    Replaying(Spool),
}

pub struct Lap {
    pub phase: Phase,
    pub watch: Watch,
    /// How many messages to take from the broker, and how many it has.
    pub target: u64,
    pub taken: u64,
    pub first_round: u64,
    /// It only copies each message, which gives it all its deliveries back.
    pub refreshes: bool,
    /// Its last message had been given back before. The queue sends all of those first.
    pub is_among_returns: bool,
    /// It has met a message that one more kill could take past a delivery limit of 2.
    pub is_urgent: bool,
    /// How many messages it has gone through, each counted once.
    pub seen: u64,
    /// How many of its own copies it has gathered.
    pub taken_again: u64,
    pub stayed_before: u64,
}

impl Lap {
    pub fn new(target: u64, reader: &Reader, in_hand: &InHand) -> Self {
        Self {
            phase: Phase::Streaming,
            watch: Watch::new(reader.connection.version()),
            target,
            taken: 0,
            first_round: reader.rounds + 1,
            refreshes: false,
            is_among_returns: false,
            is_urgent: false,
            seen: 0,
            taken_again: 0,
            stayed_before: in_hand.stayed,
        }
    }
}

impl Pass {
    pub(super) fn change_phase(&mut self) -> Result<()> {
        let is_exhausted = self.is_exhausted();
        self.lap.phase = match std::mem::replace(&mut self.lap.phase, Phase::Streaming) {
            // Closing the channel gives back what is gathered, in its order.
            _ if self.failure.is_some() => Phase::Streaming,
            Phase::Settling(spool) if self.in_hand.is_empty() => {
                self.lap.target += self.lap.watch.copies();
                self.reader.is_dry = false;
                Phase::Gathering(spool)
            }
            Phase::Gathering(mut spool) if is_exhausted => {
                spool.finish(&self.lap.watch)?;
                Phase::Replaying(spool)
            }
            phase => phase,
        };
        Ok(())
    }

    pub(super) fn replay(&mut self, window: u64) -> Result<()> {
        while (self.backlog() < window && self.has_memory())
            && let Phase::Replaying(spool) = &mut self.lap.phase
            && let Some((delivery, is_copy)) = spool.take()?
        {
            self.sort_gathered(delivery, is_copy);
        }
        Ok(())
    }

    pub(super) fn begin_round(&mut self, window: u64) -> Result<()> {
        let (backlog, stayed) = (self.backlog(), self.stayed());
        let mut count = match self.lap.phase {
            _ if self.is_exhausted() || self.failure.is_some() => return Ok(()),
            Phase::Gathering(_) => LARGEST,
            // Only taking more makes room in a full queue.
            Phase::Streaming | Phase::Settling(_) if self.is_refused() => backlog.clamp(1, LARGEST),
            Phase::Streaming if self.awaits_returns() => backlog.clamp(1, LARGEST),
            Phase::Streaming if self.wants_more() && self.has_memory() && 2 * backlog <= window => {
                window / 2
            }
            _ => return Ok(()),
        };
        count = count.min(self.lap.target - self.lap.taken);
        let takes_all = !self.selector.is_choosy() && matches!(self.lap.phase, Phase::Streaming);
        if takes_all
            && !self.must_complete()
            && let Some(limit) = self.selector.limit
        {
            count = count.min(limit.saturating_sub(self.matched).max(1));
        }
        if self.purpose.removes && self.put_back.is_none() && stayed > 0 && self.matched > 0 {
            let share = HELD_PER_CHANNEL.max(self.lap.target / u64::from(self.reader.channels()));
            if self.in_hand.held_on(self.reader.channel()) >= share {
                self.reader.change_channel()?;
            }
            count = count.min(2 * HELD_PER_CHANNEL);
        }
        self.window.begin_round();
        self.reader.begin_round(count as u16)
    }

    pub(super) fn backlog(&self) -> u64 {
        self.in_hand.len().max(self.outbox.rows) as u64
    }

    pub(super) fn has_memory(&self) -> bool {
        self.in_hand.bytes.max(self.outbox.bytes) < MOST_BYTES
    }

    pub(super) fn is_refused(&self) -> bool {
        self.put_back.as_ref().is_some_and(PutBack::is_refused)
    }

    /// A kill would put the messages in hand behind those that were given back before. A full queue
    /// would then drop those, which have no copies. So no copy is made until they are all in hand.
    /// Any queue may be full by a policy, so only a greater risk overrules that.
    pub(super) fn awaits_returns(&self) -> bool {
        let can_go_on = self.must_complete() && self.has_memory() && self.failure.is_none();
        let may_wait = self.is_tight || (!self.lap.is_urgent && self.backlog() < 2 * LARGEST);
        may_wait && self.lap.is_among_returns && !self.is_exhausted() && can_go_on
    }

    /// How many messages have been found to stay in this lap.
    pub(super) fn stayed(&self) -> u64 {
        self.in_hand.stayed - self.lap.stayed_before
    }

    /// Whether the broker has given all that this lap is to take.
    pub(super) fn is_exhausted(&self) -> bool {
        self.reader.is_dry || self.lap.taken >= self.lap.target
    }

    /// Whether the queue's order depends on the lap being completed.
    fn must_complete(&self) -> bool {
        let spares_ttl = self.has_ttl && !self.queue.restart_ttl && !self.lap.refreshes;
        self.put_back.is_some() && self.stayed() > 0 && !spares_ttl
    }

    fn wants_more(&self) -> bool {
        self.is_selecting || self.must_complete()
    }

    /// Whether more messages are to be sorted in this lap.
    pub(super) fn has_more(&self) -> bool {
        match &self.lap.phase {
            Phase::Streaming => self.failure.is_none() && !self.is_exhausted() && self.wants_more(),
            Phase::Settling(_) | Phase::Gathering(_) => true,
            Phase::Replaying(spool) => !spool.is_empty(),
        }
    }
}
