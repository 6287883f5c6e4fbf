//! Saves messages from a quorum queue's delivery limit, by parking fresh copies of them.
//!
//! Each time that a channel closes on an unacknowledged message, the message spends a delivery, and
//! past the limit the broker drops it. One that has spent some is *at risk*: it is parked if the
//! sink stalls or the run ends. One that may be on its last delivery is parked when it arrives.
//!
//! A policy can give the parking queue the same limit, so a redelivered message there is parked
//! anew, at the tail. To keep the order, all those behind it follow it round. Each carries the
//! number of its lap, which shows where such a rotation ends, also to the run after a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Action, Delivery, Queue};

/// How long messages wait for the parking queue before the sink is given them after all.
const PATIENCE: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// How many spent deliveries put a message at risk, and how many make it urgent.
#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    at_risk: u64,
    urgent: u64,
}

impl Thresholds {
    /// AMQP cannot read the limit, so unless it is stated it is taken to be 2.
    pub fn new(delivery_limit: Option<i64>) -> Self {
        let limit = u64::try_from(delivery_limit.unwrap_or(2)).unwrap_or(u64::MAX).max(1);
        let at_risk = (limit / 2).max(1);
        Self { at_risk, urgent: limit.min(at_risk + 1) }
    }
}

/// A message on its way to the parking queue. Its id and lap come back with it.
pub struct Parked<M> {
    pub id: u64,
    pub lap: u64,
    pub message: M,
}

struct Kept<M> {
    message: M,
    /// Its lap, if it came from the parking queue.
    lap: Option<u64>,
    is_urgent: bool,
    is_forwarded: bool,
    is_sent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// The engine gets it.
    Forward,
    /// It goes to the parking queue, and the engine gets it from there.
    Withhold,
    /// It is the parked copy of a message that the engine has since settled.
    Duplicate,
}

pub struct Rescue<M> {
    pub is_needed: bool,
    thresholds: Thresholds,
    /// A look at a queue shows each message as it comes.
    is_peeking: bool,
    /// The messages at risk that are neither settled nor parked, by id.
    kept: BTreeMap<u64, Kept<M>>,
    /// Ids that are parked and acknowledged, while the engine still works on them.
    parked_early: BTreeSet<u64>,
    /// Ids that the engine has settled, and of which the parking queue may have a copy.
    duplicates: BTreeSet<u64>,
    /// The consumer has had a message withheld, so no later one may overtake it.
    is_withholding: bool,
    /// The lap that is being moved to the tail.
    rotating: Option<u64>,
    /// The parking queue took the last request.
    is_open: bool,
    /// A message that is withheld now would soon be parked.
    is_usable: bool,
    /// When the request under way was made, and how many messages it has.
    request: Option<(Instant, usize)>,
    withheld_since: Option<Instant>,
    retry: Option<(Instant, Duration)>,
}

impl<M: Clone> Rescue<M> {
    pub fn new(thresholds: Thresholds, is_peeking: bool) -> Self {
        Self {
            is_needed: true,
            thresholds,
            is_peeking,
            kept: BTreeMap::new(),
            parked_early: BTreeSet::new(),
            duplicates: BTreeSet::new(),
            is_withholding: false,
            rotating: None,
            is_open: false,
            is_usable: false,
            request: None,
            withheld_since: None,
            retry: None,
        }
    }

    /// How many messages are at risk and not yet parked.
    pub fn at_risk(&self) -> usize {
        self.kept.len()
    }

    pub fn withheld(&self) -> usize {
        self.kept.values().filter(|kept| !kept.is_forwarded).count()
    }

    pub fn is_at_risk(&self, delivery: &Delivery) -> bool {
        self.is_needed && delivery.spent >= self.thresholds.at_risk
    }

    pub fn is_withholding(&self) -> bool {
        self.is_withholding
    }

    pub fn consumer_started(&mut self) {
        (self.is_withholding, self.rotating) = (false, None);
    }

    #[inline]
    pub fn admit(
        &mut self,
        id: u64,
        from: Queue,
        delivery: &Delivery,
        message: impl FnOnce() -> M,
    ) -> Admission {
        let (is_urgent, lap) = match from {
            Queue::Main if !self.is_withholding && !self.is_at_risk(delivery) => {
                return Admission::Forward;
            }
            Queue::Main => (self.is_withholding || delivery.spent >= self.thresholds.urgent, None),
            Queue::Parking if delivery.copy_of.is_some_and(|id| self.duplicates.remove(&id)) => {
                return Admission::Duplicate;
            }
            Queue::Parking if !self.is_needed => return Admission::Forward,
            Queue::Parking if !delivery.redelivered && self.rotating != Some(delivery.lap) => {
                self.rotating = None;
                return Admission::Forward;
            }
            Queue::Parking => (true, Some(delivery.lap)),
        };
        let can_wait = self.is_usable || self.is_withholding || self.withheld_since.is_some();
        let withhold = is_urgent && can_wait && !(self.is_peeking && from == Queue::Main);
        if withhold {
            (self.is_withholding, self.rotating) = (from == Queue::Main, lap);
        }
        let (message, is_forwarded) = (message(), !withhold);
        self.kept.insert(id, Kept { message, lap, is_urgent, is_forwarded, is_sent: false });
        if withhold { Admission::Withhold } else { Admission::Forward }
    }

    /// The engine has settled these. `answer` gets the runs that the broker is still owed.
    pub fn settled(&mut self, ids: Range<u64>, mut answer: impl FnMut(Range<u64>)) {
        let sent = self.kept.extract_if(ids.clone(), |_, _| true).filter(|(_, kept)| kept.is_sent);
        self.duplicates.extend(sent.map(|(id, _)| id));
        let mut next = ids.start;
        for id in self.parked_early.extract_if(ids.clone(), |_| true) {
            self.duplicates.insert(id);
            answer(next..id);
            next = id + 1;
        }
        answer(next..ids.end);
    }

    /// The answer to [`Action::Park`]. `answer` gets each id that may now be acknowledged. Gives
    /// how many messages the request added to the parking queue.
    pub fn parked(&mut self, succeeded: bool, now: Instant, mut answer: impl FnMut(u64)) -> usize {
        let added = self.request.take().map_or(0, |(_, messages)| messages);
        self.is_open = succeeded;
        if !succeeded {
            let wait = self.retry.map_or(FIRST_RETRY, |(_, wait)| (2 * wait).min(LONGEST_RETRY));
            self.retry = Some((now + wait, wait));
            self.kept.values_mut().for_each(|kept| kept.is_sent = false);
            return 0;
        }
        if added > 0 {
            (self.retry, self.withheld_since) = (None, None);
        }
        for (id, kept) in self.kept.extract_if(.., |_, kept| kept.is_sent) {
            self.parked_early.extend(kept.is_forwarded.then_some(id));
            answer(id);
        }
        added
    }

    /// Opens the parking queue ahead of need. Gives whether the wait for that is over.
    pub fn prepare(&mut self, now: Instant, out: &mut Vec<Action<M>>) -> bool {
        if self.is_needed && !self.is_open && self.request.is_none() && self.retry.is_none() {
            self.request = Some((now, 0));
            out.push(Action::Park(Vec::new()));
        }
        self.is_open || self.request.is_none_or(|(since, _)| now >= since + PATIENCE)
    }

    /// Parks what is urgent, or with `all` whatever is at risk. Gives whether it sent any.
    pub fn poll(&mut self, all: bool, now: Instant, out: &mut Vec<Action<M>>) -> bool {
        let is_late = |since: Instant| now >= since + PATIENCE;
        self.is_usable = self.is_open && !self.request.is_some_and(|(since, _)| is_late(since));
        let is_due = self.request.is_none() && self.retry.is_none_or(|(at, _)| now >= at);
        if !is_due || !self.kept.values().any(|kept| kept.is_urgent || all || self.is_peeking) {
            return false;
        }
        let mut copies = Vec::new();
        // Until the queue is known to be open the request is empty, and only finds that out.
        for (id, kept) in self.kept.iter_mut().filter(|_| self.is_open) {
            kept.is_sent = true;
            if kept.is_forwarded {
                self.rotating = kept.lap;
            }
            let lap = kept.lap.map_or(0, |lap| lap.saturating_add(1));
            copies.push(Parked { id: *id, lap, message: kept.message.clone() });
        }
        self.request = Some((now, copies.len()));
        out.push(Action::Park(copies));
        self.is_open
    }

    /// Withheld messages that have waited too long, for the engine. An alarm blocks parking, and
    /// it may be their delivery that clears it.
    pub fn overdue(&mut self, now: Instant) -> Vec<(u64, M)> {
        let since = self.withheld_since.unwrap_or(now);
        self.withheld_since = (self.withheld() > 0).then_some(since);
        if now < since + PATIENCE {
            return Vec::new();
        }
        (self.is_withholding, self.is_usable, self.withheld_since) = (false, false, None);
        let withheld = self.kept.iter_mut().filter(|(_, kept)| !kept.is_forwarded);
        let forward = |(id, kept): (&u64, &mut Kept<M>)| {
            kept.is_forwarded = true;
            (*id, kept.message.clone())
        };
        withheld.map(forward).collect()
    }

    /// The parking queue was found empty.
    pub fn forget_duplicates(&mut self) {
        if self.request.is_none() {
            self.duplicates.clear();
        }
    }
}
