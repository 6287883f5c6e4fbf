//! The half of a [`Consumer`] that decides what to do next.

use std::time::{Duration, Instant};

use faucet_common_amqp::QueueType;

use super::window::CAUTIOUS;
use super::{Action, Consumer, ConsumerGroup, Depth, Phase, Placeholder, Queue};

/// Each answer is a write to a quorum queue's log, so while the window has room they go no more
/// often than this.
const ANSWER_INTERVAL: Duration = Duration::from_millis(10);
/// How long a drain may take. A queue that is fed steadily is never quiet, and the standby of a
/// single active consumer never gets the messages that are ready.
const DRAIN_PATIENCE: Duration = Duration::from_secs(1);
/// How long the last acknowledgements of a count are held back while the queue is empty. The
/// broker's consumer_timeout would not allow it for ever.
const WITHHOLD_PATIENCE: Duration = Duration::from_secs(5);
/// The same for a classic queue, which the cancel deletes if it was declared auto-delete elsewhere.
const CLASSIC_PATIENCE: Duration = Duration::from_secs(50);
/// With no row settled for this long, or for three writes, the sink has stalled.
const STALL: Duration = Duration::from_millis(300);
/// How long parked messages may fail to come before another process is taken to have them.
const PARKED_PATIENCE: Duration = Duration::from_millis(250);
const LEADER_PATIENCE: Duration = Duration::from_secs(10);
const PERMISSION_INTERVAL: Duration = Duration::from_secs(5);
const PASSED_OVER_AFTER: Duration = Duration::from_secs(2);
/// The time between probes while a decision waits for them, and while they cannot be trusted.
const EAGER_INTERVAL: Duration = Duration::from_millis(1);
const SHORT_INTERVAL: Duration = Duration::from_millis(50);
/// How often a parking queue is checked for what another process left there.
pub const LOOK_INTERVAL: Duration = Duration::from_secs(20);

impl<M: Clone> Consumer<M> {
    /// Adds what is to be done now. Call it after each event, and by the time that it gives.
    pub fn poll(
        &mut self,
        now: Instant,
        group: &mut ConsumerGroup,
        out: &mut Vec<Action<M>>,
    ) -> Instant {
        self.account(now, group);
        self.park(now, group, out);
        group.set_parked(self.member, self.parked.is_some());
        group.end_if_quota_is_met();
        if self.phase == Phase::Detached {
            return now + SHORT_INTERVAL;
        }
        self.stop_if_due(now, group, out);
        self.acknowledge(now, group, out);
        self.start_if_due(now, group, out);
        self.watch(now, group, out);
        let is_waiting = self.rescue.at_risk() > 0 || self.phase != Phase::Consuming;
        let timer = now + if is_waiting { SHORT_INTERVAL } else { self.settings.probe_interval };
        let due = [self.answer_due(now), self.probes.due(self.probe_interval(group))];
        due.into_iter().flatten().filter(|due| *due > now).fold(timer, Instant::min)
    }

    pub fn probed(&mut self, depth: Depth, now: Instant, group: &mut ConsumerGroup) {
        self.account(now, group);
        let is_consuming = matches!(self.phase, Phase::Consuming | Phase::Draining(_));
        let is_leaderless = self.may_be_quorum() && is_consuming && depth.may_be_leaderless();
        if self.probes.answered(is_leaderless, now) != Some(self.from) || is_leaderless {
            return group.busy(now);
        }
        self.ready = depth.ready;
        if self.from == Queue::Parking {
            return group.busy(now);
        }
        // A consumer that has left may have parked messages first.
        let others = depth.consumers.saturating_sub(1);
        if is_consuming
            && self.placeholder == Placeholder::Off
            && others < std::mem::replace(&mut self.other_consumers, others)
            && self.may_be_quorum()
        {
            self.look_at = Some(now);
        }
        if self.is_measuring(group) && is_consuming && self.probes.is_quiet() {
            group.quota.set_depth(self.queue, depth.ready as u64);
        }
        let is_empty = depth.ready == 0 && !self.is_unverified(group);
        let has_nothing =
            (is_empty || group.quota.is_met(self.account_of())) && self.parked.is_none();
        match self.probes.quiet_at().filter(|_| has_nothing) {
            Some(at) => group.quiet(self.member, at),
            None => group.busy(now),
        }
    }

    fn park(&mut self, now: Instant, group: &mut ConsumerGroup, out: &mut Vec<Action<M>>) {
        let overdue = self.rescue.overdue(now);
        if !overdue.is_empty() {
            self.in_engine += overdue.len();
            group.quota.take(overdue.len());
            out.push(Action::Forward(overdue));
        }
        // Once the run is ending, its close does this.
        let has_stalled = !group.is_done() && now >= self.progress_at + group.three_writes(STALL);
        // A sink that gathers this many is sure to stall, and a kill meanwhile would reach them all.
        let will_stall = !group.is_done() && self.settings.sizing.least > CAUTIOUS;
        let sent = self.rescue.poll(has_stalled || will_stall || self.is_closing, now, out);
        if sent || (self.rescue.is_withholding() && self.rescue.withheld() > 0) {
            self.found_parked(0, now);
        }
    }

    fn stop_if_due(&mut self, now: Instant, group: &mut ConsumerGroup, out: &mut Vec<Action<M>>) {
        if self.phase == Phase::Consuming
            && self.placeholder == Placeholder::Off
            && (self.must_stop(now, group)
                || (self.should_resize(now, group) && self.keep_alive(group, out)))
        {
            self.phase = Phase::Draining(now);
        }
        if let Phase::Draining(since) = self.phase
            && (self.credit == 0
                || !self.may_be_quorum()
                || (self.probes.is_quiet() && self.ready == 0)
                || now >= since + DRAIN_PATIENCE)
        {
            self.phase = Phase::Cancelling;
            out.push(Action::Cancel);
        }
    }

    fn must_stop(&mut self, now: Instant, group: &ConsumerGroup) -> bool {
        let (is_quiet, silence) = (self.probes.is_quiet(), now - self.probes.active_at());
        if self.from == Queue::Parking
            && is_quiet
            && self.ready == 0
            && (self.survey.depth.is_some() || self.credit > 0)
            && self.rescue.at_risk() == 0
            && (self.parked == Some(0) || silence > PARKED_PATIENCE)
        {
            self.parked = None;
            self.rescue.forget_duplicates();
        }
        let patience = if self.may_be_quorum() { WITHHOLD_PATIENCE } else { CLASSIC_PATIENCE };
        let is_overdue =
            !self.settings.is_auto_delete && self.acks.settled() > 0 && silence > patience;
        let gives_way =
            self.credit == 0 || (is_quiet && (is_overdue || group.is_quota_wanted(now)));
        group.is_done()
            || group.quota.is_met(self.account_of())
            || self.from != self.next_queue()
            || (group.quota.available(self.account_of()) == 0 && gives_way)
    }

    /// Whether another window differs enough to be worth a new consumer.
    fn should_resize(&self, now: Instant, group: &ConsumerGroup) -> bool {
        let sizing = &self.settings.sizing;
        if sizing.is_fixed
            || self.survey.kind == Some(QueueType::Stream)
            || self.is_measuring(group)
        {
            return false;
        }
        let (size, target, ceiling) = (self.size, self.target(group), self.window.ceiling(sizing));
        let is_slow = self.window.is_settled(group.horizon())
            && 3 * target <= size
            && self.in_engine > 2 * target;
        let larger = target.min(group.quota.available(self.account_of()));
        let is_much_larger = larger >= 4 * size
            || (larger == ceiling && 8 * larger >= 9 * size)
            || (larger >= 2 * size && now >= self.started_at + group.horizon() / 2);
        is_slow || size > 4 * ceiling || (is_much_larger && (self.credit == 0 || self.ready > size))
    }

    fn target(&self, group: &ConsumerGroup) -> usize {
        let sizing = &self.settings.sizing;
        match self.window.target(sizing, group.horizon()) {
            _ if self.survey.kind == Some(QueueType::Stream) && !sizing.is_fixed => {
                // Its consumer would lose its place if it were replaced, so this is for good.
                sizing.largest.min(sizing.memory >> 20).max(sizing.first)
            }
            target if self.is_recovering && !sizing.is_fixed => {
                target.min(CAUTIOUS.max(sizing.least))
            }
            target => target,
        }
    }

    /// Answers settled deliveries, as far as that cannot bring in unwanted ones.
    fn acknowledge(&mut self, now: Instant, group: &mut ConsumerGroup, out: &mut Vec<Action<M>>) {
        let mut send = |answer| out.push(Action::Answer(answer));
        if self.placeholder == Placeholder::Off {
            self.acks.answer_apart(&mut send);
        }
        let is_held_back = self.placeholder != Placeholder::Off
            || (self.from == Queue::Main && (self.settings.is_peeking || self.is_measuring(group)));
        let count = match self.phase {
            _ if self.answer_due(now).is_some() => 0,
            Phase::Resting => self.acks.settled(),
            Phase::Consuming if !is_held_back => {
                let granted = group.quota.grant(self.account_of(), self.acks.settled());
                self.credit += granted;
                granted
            }
            _ => 0,
        };
        if count > 0 {
            self.acks.answer(count, send);
            self.answered_at = now;
            self.probes.activity(now);
        }
    }

    /// When the answers that are being gathered must go.
    fn answer_due(&self, now: Instant) -> Option<Instant> {
        let can_wait = match self.phase {
            Phase::Consuming => self.credit > self.size / 2,
            _ => self.in_engine > 0,
        };
        let due = self.answered_at + ANSWER_INTERVAL;
        (self.acks.settled() > 0 && can_wait && due > now).then_some(due)
    }

    fn start_if_due(&mut self, now: Instant, group: &mut ConsumerGroup, out: &mut Vec<Action<M>>) {
        let from = self.next_queue();
        let is_clear = self.settings.is_peeking
            || (self.in_engine == 0 && self.acks.unacked() == 0 && self.rescue.at_risk() == 0);
        let may_start = self.phase == Phase::Resting && is_clear;
        if may_start
            && !group.is_done()
            && self.placeholder != Placeholder::Cancelling
            // A parked message may be on its last delivery, and must then be parked anew at once.
            && (self.parked.is_none_or(|messages| messages == 0) || self.rescue.prepare(now, out))
        {
            if std::mem::replace(&mut self.from, from) != from {
                self.ready = self.parked.unwrap_or(0);
            }
            self.start(now, group, out);
        }
        let has_served = may_start || (self.phase == Phase::Resting && group.is_done());
        if self.placeholder == Placeholder::On && has_served {
            self.placeholder = Placeholder::Cancelling;
            out.push(Action::CancelPlaceholder);
        }
    }

    fn start(&mut self, now: Instant, group: &mut ConsumerGroup, out: &mut Vec<Action<M>>) {
        let account = self.account_of();
        let has_work = self.ready > 0 || self.from == Queue::Parking;
        if group.quota.is_met(account) || (!has_work && group.is_quota_wanted(now)) {
            return;
        }
        let window = group.quota.grant(account, self.target(group));
        if window == 0 {
            return if has_work {
                group.want_quota(now)
            };
        }
        (self.phase, self.size, self.credit) = (Phase::Consuming, window, window);
        (self.started_at, self.allowed_at) = (now, self.allowed_at.map(|_| now));
        self.rescue.consumer_started();
        self.probes.activity(now);
        out.push(Action::Consume { from: self.from, window });
    }

    /// Gives whether the queue will outlast its consumer. One that refused the placeholder has
    /// outlasted the channel that this cost.
    fn keep_alive(&mut self, group: &mut ConsumerGroup, out: &mut Vec<Action<M>>) -> bool {
        self.survey.kind == Some(QueueType::Quorum)
            || (self.allowed_at.is_none() && !self.settings.is_auto_delete)
            || self.start_placeholder(group, out)
    }

    fn start_placeholder(&mut self, group: &mut ConsumerGroup, out: &mut Vec<Action<M>>) -> bool {
        let starts = self.can_start_placeholder(group);
        if starts {
            group.quota.grant(Some(self.queue), 1);
            self.placeholder = Placeholder::On;
            out.push(Action::StartPlaceholder);
        }
        starts
    }

    fn can_start_placeholder(&self, group: &ConsumerGroup) -> bool {
        self.allowed_at.is_some()
            && self.survey.kind != Some(QueueType::Stream)
            && self.from == Queue::Main
            && !self.acks.has_apart()
            && group.quota.available(Some(self.queue)) > 0
    }

    /// Keeps an eye on the queue's depth, its leader, its parking queue and the right to read it.
    fn watch(&mut self, now: Instant, group: &mut ConsumerGroup, out: &mut Vec<Action<M>>) {
        if self.probes.due(self.probe_interval(group)).is_some_and(|due| now >= due) {
            self.probes.send(self.from, now);
            match self.survey.depth {
                Some(_) => out.push(Action::Probe(self.from)),
                None => self.probed(Depth { ready: 0, consumers: 1 }, now, group),
            }
        }
        if group.is_done() || self.phase != Phase::Consuming || self.acks.unacked() > 0 {
            return;
        }
        if self.probes.leaderless_since().is_some_and(|since| now >= since + LEADER_PATIENCE) {
            return out.push(Action::Reopen);
        }
        if self.look_at.is_some_and(|at| now >= at) && self.from == Queue::Main {
            self.look_at = None;
            out.push(Action::LookForParked);
        }
        if !self.probes.is_quiet() || self.placeholder != Placeholder::Off {
            return;
        }
        // The broker checks the right to read only when a consumer starts.
        let is_stale = self.allowed_at.is_some_and(|at| now >= at + PERMISSION_INTERVAL);
        if self.ready == 0
            && (is_stale || self.is_unverified(group))
            && self.start_placeholder(group, out)
        {
            (self.placeholder, self.allowed_at) = (Placeholder::Cancelling, Some(now));
            out.push(Action::CancelPlaceholder);
        }
        if self.ready > 0
            && now >= self.probes.active_at() + PASSED_OVER_AFTER
            && !std::mem::replace(&mut self.was_passed_over, true)
        {
            out.push(Action::WarnPassedOver(self.ready));
        }
    }

    fn probe_interval(&self, group: &ConsumerGroup) -> Duration {
        let is_awaited = match self.phase {
            Phase::Consuming if self.from == Queue::Parking => self.credit > 0 && self.ready == 0,
            Phase::Consuming => self.is_measuring(group),
            phase => matches!(phase, Phase::Draining(_)),
        };
        let is_trusted = self.survey.depth.is_some() && self.probes.leaderless_since().is_none();
        match is_awaited {
            true if is_trusted && !self.probes.is_quiet() => EAGER_INTERVAL,
            true => SHORT_INTERVAL,
            false if self.from == Queue::Parking => {
                SHORT_INTERVAL.max(self.settings.probe_interval / 4)
            }
            false => self.settings.probe_interval,
        }
    }

    fn next_queue(&self) -> Queue {
        if self.parked.is_some() { Queue::Parking } else { Queue::Main }
    }

    /// A static run's first count may have come from a queue with no leader, so it is taken again
    /// once a consumer runs.
    fn is_measuring(&self, group: &ConsumerGroup) -> bool {
        self.settings.is_static && self.survey.depth.is_some() && !group.quota.has_depth(self.queue)
    }

    /// Where the depth cannot be asked, only the start of a consumer shows that a silent queue is there.
    fn is_unverified(&self, group: &ConsumerGroup) -> bool {
        let is_stale = || self.allowed_at <= Some(self.probes.active_at());
        match self.phase {
            _ if self.survey.depth.is_some() => false,
            Phase::Consuming if self.placeholder == Placeholder::Off => {
                is_stale() && self.can_start_placeholder(group)
            }
            phase => !matches!(phase, Phase::Resting | Phase::Detached),
        }
    }
}
