//! Every decision about one queue: when to consume, with what window, what to acknowledge, and what
//! to park. It has no socket and no clock, so that tests can drive it against a simulated broker.
//!
//! A [`Consumer`] is told what happens, and [`Consumer::poll`] says what to do. It uses one channel.
//! A window cannot change, so to change it, or to turn to the parking queue, it cancels and consumes
//! again. One rule orders all of that: **it starts to consume only when the engine has settled all
//! that it was given**. So a stuck sink is offered nothing after a lost channel.

mod acks;
mod group;
mod probe;
mod quota;
mod rescue;
#[cfg(test)]
mod simulation;
mod steering;
mod window;

use std::ops::Range;
use std::time::{Duration, Instant};

use acks::{Acks, Disposition};
use faucet_common_amqp::QueueType;
use faucet_common_amqp::wire::Request;
pub use group::ConsumerGroup;
pub use probe::Depth;
use probe::Probes;
use quota::Account;
pub use quota::Quota;
use rescue::{Admission, Rescue};
pub use rescue::{Parked, Thresholds};
use window::Window;
pub use window::{HORIZON, Sizing};

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub sizing: Sizing,
    pub thresholds: Thresholds,
    pub probe_interval: Duration,
    /// It takes as many messages as there are at the start.
    pub is_static: bool,
    /// The engine settles nothing.
    pub is_peeking: bool,
    /// The queue is known to go with its last consumer.
    pub is_auto_delete: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Main,
    Parking,
}

/// What was found out about a queue as its channel was opened.
#[derive(Debug, Clone, Copy, Default)]
pub struct Survey {
    /// `None` if the broker did not say.
    pub kind: Option<QueueType>,
    /// `None` if the user may not ask.
    pub depth: Option<Depth>,
    /// The depth of its parking queue, if it has one.
    pub parked: Option<usize>,
    /// Putting a message back cannot make the queue drop it, so nothing need be parked.
    pub is_return_free: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Delivery {
    pub tag: u64,
    pub bytes: usize,
    pub redelivered: bool,
    pub is_for_placeholder: bool,
    /// How many of its deliveries count towards the limit.
    pub spent: u64,
    /// For a parked message: its lap, and its id if this consumer parked it.
    pub lap: u64,
    pub copy_of: Option<u64>,
}

pub enum Action<M> {
    Consume {
        from: Queue,
        window: usize,
    },
    /// Answered by [`Consumer::cancelled`].
    Cancel,
    /// Start a consumer of the lowest priority, with a window of 1. It keeps an auto-delete queue
    /// alive between two real ones, and makes the broker check the right to read.
    StartPlaceholder,
    /// Answered by [`Consumer::cancelled`].
    CancelPlaceholder,
    /// Answered by [`Consumer::probed`].
    Probe(Queue),
    Answer(Request<'static>),
    /// Publish these to the parking queue, or with none find out whether that can be done.
    /// Answered by [`Consumer::parked`].
    Park(Vec<Parked<M>>),
    /// Ask for the parking queue's depth on another connection, since it may not exist.
    /// Answered by [`Consumer::looked`].
    LookForParked,
    /// Give the engine messages that were withheld from it, under these ids.
    Forward(Vec<(u64, M)>),
    /// The queue has had no leader for a while. Close the channel and open another.
    Reopen,
    /// The queue has this many messages ready, and sends none.
    WarnPassedOver(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// It has no channel.
    Detached,
    /// It has a channel with no consumer on it.
    Resting,
    Consuming,
    /// A quorum queue puts back, marked, what is on its way to a cancelled consumer. So since this
    /// time acknowledgements are held back, until the window is full or the queue is quiet.
    Draining(Instant),
    Cancelling,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Placeholder {
    Off,
    On,
    Cancelling,
}

/// Deliveries that the group has not yet been told of.
#[derive(Default)]
struct Arrivals {
    all: usize,
    redelivered: usize,
    not_forwarded: usize,
}

/// `M` is a message, as the engine and the parking queue need it.
pub struct Consumer<M> {
    settings: Settings,
    /// The index of its queue, and its own in the group.
    queue: usize,
    member: usize,
    survey: Survey,
    phase: Phase,
    from: Queue,
    started_at: Instant,
    /// The running consumer's window, and how many more messages the broker may send it.
    size: usize,
    credit: usize,
    placeholder: Placeholder,
    /// When the broker last allowed a consumer. `None` if the queue takes no placeholder.
    allowed_at: Option<Instant>,
    /// A message's id is its tag plus this, so the ids of lost channels are at or below it.
    base: u64,
    acks: Acks,
    answered_at: Instant,
    arrivals: Arrivals,
    /// The last message was at risk, so more such are likely to follow.
    is_recovering: bool,
    /// Rows that the engine has not settled, from lost channels too.
    in_engine: usize,
    /// When the engine last settled a row or had none, and when the window's measure last ran.
    progress_at: Instant,
    measured_at: Instant,
    /// A row that found the engine empty, and whose time there is being taken.
    timed: Option<(u64, Option<Instant>)>,
    window: Window,
    probes: Probes,
    ready: usize,
    /// Set while the parking queue is to be read: how many more messages it is known to have.
    parked: Option<usize>,
    look_at: Option<Instant>,
    other_consumers: usize,
    was_passed_over: bool,
    is_closing: bool,
    rescue: Rescue<M>,
}

impl<M: Clone> Consumer<M> {
    pub fn new(settings: Settings, queue: usize, member: usize, now: Instant) -> Self {
        Self {
            settings,
            queue,
            member,
            survey: Survey::default(),
            phase: Phase::Detached,
            from: Queue::Main,
            started_at: now,
            size: 0,
            credit: 0,
            placeholder: Placeholder::Off,
            allowed_at: Some(now),
            base: 0,
            acks: Acks::default(),
            answered_at: now,
            arrivals: Arrivals::default(),
            is_recovering: false,
            in_engine: 0,
            progress_at: now,
            measured_at: now,
            timed: None,
            window: Window::default(),
            probes: Probes::new(now),
            ready: 0,
            parked: None,
            look_at: None,
            other_consumers: 0,
            was_passed_over: false,
            is_closing: false,
            rescue: Rescue::new(settings.thresholds, settings.is_peeking),
        }
    }

    /// It has a new channel.
    pub fn attached(&mut self, survey: Survey, now: Instant, group: &mut ConsumerGroup) {
        (self.survey, self.phase, self.probes) = (survey, Phase::Resting, Probes::new(now));
        self.rescue.is_needed = !survey.is_return_free;
        self.ready = survey.depth.map_or(0, |depth| depth.ready);
        (self.from, self.parked) = (Queue::Main, survey.parked);
        self.look_at = survey.parked.map(|_| now + steering::LOOK_INTERVAL);
        let is_sure = |depth: &Depth| !(self.may_be_quorum() && depth.may_be_leaderless());
        if let Some(depth) = survey.depth.filter(is_sure).filter(|_| self.settings.is_static) {
            group.quota.set_depth(self.queue, depth.ready as u64);
        }
        group.set_parked(self.member, self.parked.is_some());
        group.busy(now);
    }

    /// Its channel is gone, or is about to be closed after the `last_answers`.
    pub fn detached(
        &mut self,
        now: Instant,
        group: &mut ConsumerGroup,
        last_answers: impl FnMut(Request<'static>),
    ) {
        self.account(now, group);
        self.end_consumer(group);
        self.end_placeholder(group);
        let acks = std::mem::take(&mut self.acks);
        group.quota.returned(self.account_of(), acks.unacked() + usize::from(acks.has_apart()));
        group.quota.take(self.rescue.withheld());
        (self.phase, self.base) = (Phase::Detached, self.base + acks.last_tag());
        // The next window starts small, and earns its size again.
        self.window = Window::default();
        acks.answer_all(last_answers);
    }

    /// Takes a delivery. Gives its id if the engine is to have it, which then owes [`Self::settled`].
    #[inline]
    pub fn delivered(&mut self, delivery: &Delivery, message: impl FnOnce() -> M) -> Option<u64> {
        let id = self.base + delivery.tag;
        self.acks.receive(delivery.tag, delivery.is_for_placeholder);
        self.credit = self.credit.saturating_sub((!delivery.is_for_placeholder).into());
        self.window.delivered(delivery.bytes);
        self.is_recovering = self.rescue.is_at_risk(delivery);
        self.arrivals.all += 1;
        self.arrivals.redelivered += usize::from(delivery.redelivered);
        let admission = self.rescue.admit(id, self.from, delivery, message);
        if admission == Admission::Forward {
            if self.in_engine == 0 {
                self.timed = Some((id, None));
            }
            self.in_engine += 1;
            return Some(id);
        }
        if admission == Admission::Duplicate {
            self.acks.settle(delivery.tag..delivery.tag + 1, Disposition::Ack);
        }
        self.arrivals.not_forwarded += 1;
        None
    }

    /// The engine has delivered, filtered or dead-lettered these.
    pub fn settled(&mut self, ids: Range<u64>, now: Instant, group: &mut ConsumerGroup) {
        self.measure(now, group);
        if let Some((_, Some(since))) = self.timed.take_if(|(id, _)| ids.contains(id)) {
            group.note_latency(now - since);
        }
        if ids.start > self.base {
            self.window.confirmed(ids.clone().count(), &self.settings.sizing);
        }
        self.progress_at = now;
        self.release(ids, Disposition::Ack);
    }

    /// The user asked for this message to be discarded.
    pub fn skipped(&mut self, id: u64) {
        self.timed.take_if(|(timed, _)| *timed == id);
        if !self.settings.is_peeking {
            self.release(id..id + 1, Disposition::Reject);
        }
    }

    pub fn cancelled(&mut self, group: &mut ConsumerGroup) {
        match self.placeholder {
            Placeholder::Cancelling => self.end_placeholder(group),
            _ if self.phase == Phase::Cancelling => self.end_consumer(group),
            _ => {}
        }
    }

    /// The broker refused the placeholder, though the user may read the queue.
    pub fn placeholder_refused(&mut self) {
        self.allowed_at = None;
    }

    pub fn parked(&mut self, succeeded: bool, now: Instant) {
        let (acks, base) = (&mut self.acks, self.base);
        let acknowledge = |id| acks.settle(tags(id..id + 1, base), Disposition::Ack);
        let added = self.rescue.parked(succeeded, now, acknowledge);
        if added > 0 {
            self.found_parked(added, now);
        }
    }

    /// `None` if there is no parking queue.
    pub fn looked(&mut self, depth: Option<Depth>, now: Instant) {
        self.look_at = depth.map(|_| now + steering::LOOK_INTERVAL);
        if let Some(Depth { ready: ready @ 1.., consumers: 0 }) = depth {
            self.parked.get_or_insert(ready);
        }
    }

    fn found_parked(&mut self, messages: usize, now: Instant) {
        // A look at a queue has shown what it parked.
        if !self.settings.is_peeking || self.from == Queue::Parking {
            *self.parked.get_or_insert(0) += messages;
        }
        self.look_at = Some(now + steering::LOOK_INTERVAL);
    }

    /// The engine will settle nothing more. What is at risk is parked.
    pub fn close(&mut self) {
        self.is_closing = true;
    }

    /// Whether the engine may be given more.
    pub fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Detached | Phase::Resting)
            || self.placeholder != Placeholder::Off
            || self.rescue.withheld() > 0
    }

    /// How many messages would spend one of their last deliveries if the process ended now.
    pub fn at_risk(&self) -> usize {
        self.rescue.at_risk()
    }

    pub fn unacked(&self) -> usize {
        self.acks.unacked()
    }

    /// The queue that deliveries come from.
    pub fn reading(&self) -> Queue {
        self.from
    }

    /// How many messages the broker has ready, and leave to send.
    pub fn expected(&self) -> usize {
        self.ready.min(self.credit)
    }

    fn release(&mut self, ids: Range<u64>, disposition: Disposition) {
        self.in_engine -= ids.clone().count();
        let (acks, base) = (&mut self.acks, self.base);
        self.rescue.settled(ids, |ids| acks.settle(tags(ids, base), disposition));
    }

    /// Brings the group and the window's measure up to date.
    fn account(&mut self, now: Instant, group: &mut ConsumerGroup) {
        self.measure(now, group);
        let Arrivals { all, redelivered, not_forwarded } = std::mem::take(&mut self.arrivals);
        if all > 0 {
            self.ready = self.ready.saturating_sub(all);
            match (self.from, &mut self.parked) {
                (Queue::Main, _) => group.quota.redelivered(self.queue, redelivered),
                (Queue::Parking, Some(left)) => *left = left.saturating_sub(all),
                (Queue::Parking, None) => {}
            }
            group.quota.received(self.account_of(), all);
            group.quota.returned(None, not_forwarded);
            self.probes.activity(now);
        }
        if all > 0 || (self.in_engine > 0 && !self.settings.is_peeking) {
            group.busy(now);
        }
    }

    fn measure(&mut self, now: Instant, group: &ConsumerGroup) {
        let new_rows = self.arrivals.all - self.arrivals.not_forwarded;
        if self.in_engine <= new_rows {
            self.progress_at = now;
        } else if self.acks.unacked() > 0 {
            self.window.waited(now - self.measured_at, group.horizon());
        }
        self.measured_at = now;
        if let Some((_, since)) = &mut self.timed {
            since.get_or_insert(now);
        }
    }

    fn end_consumer(&mut self, group: &mut ConsumerGroup) {
        group.quota.refund(self.account_of(), std::mem::take(&mut self.credit));
        self.phase = Phase::Resting;
    }

    fn end_placeholder(&mut self, group: &mut ConsumerGroup) {
        let was_on = std::mem::replace(&mut self.placeholder, Placeholder::Off) != Placeholder::Off;
        group.quota.refund(Some(self.queue), (was_on && !self.acks.has_apart()).into());
    }

    fn account_of(&self) -> Account {
        (self.from == Queue::Main).then_some(self.queue)
    }

    fn may_be_quorum(&self) -> bool {
        matches!(self.survey.kind, None | Some(QueueType::Quorum))
    }
}

/// The tags of those ids that are from the present channel.
fn tags(ids: Range<u64>, base: u64) -> Range<u64> {
    ids.start.saturating_sub(base).max(1)..ids.end.saturating_sub(base).max(1)
}
