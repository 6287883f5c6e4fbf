//! A quorum queue, its parking queue and one channel, by the rules of RabbitMQ's `rabbit_fifo` and
//! `rabbit_channel` at 4.2.5 and at 4.3.5. Time is in milliseconds.

use std::collections::{BTreeMap, VecDeque};

use faucet_common_amqp::wire::Request;

use crate::machine::{Action, Depth, Queue};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// Every return counts towards the limit, and a consumer timeout closes the channel.
    V4_2,
    /// A nack and a timeout do not count. A timeout returns only what is overdue, and cancels.
    V4_3,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Stored {
    pub number: u32,
    pub spent: u64,
    pub redelivered: bool,
    pub lap: u64,
    /// The run that parked it, and its id there.
    pub stamp: Option<(u32, u64)>,
}

pub enum Event {
    Delivery { tag: u64, message: Stored, is_for_placeholder: bool },
    Depth(Depth),
    Cancelled,
    ConsumerLost,
    ChannelClosed,
}

#[derive(Default)]
pub struct Fifo {
    /// Returned messages go before the rest, each behind those returned earlier.
    returns: VecDeque<Stored>,
    pub fresh: VecDeque<Stored>,
}

impl Fifo {
    pub fn messages(&self) -> impl Iterator<Item = &Stored> {
        self.returns.iter().chain(&self.fresh)
    }

    pub fn ready(&self) -> usize {
        self.returns.len() + self.fresh.len()
    }
}

struct CheckedOut {
    from: Queue,
    /// `None` once it has timed out and gone back.
    message: Option<Stored>,
    /// The consumer that its answer gives credit to. The placeholder's is 0.
    consumer: u32,
    at: u64,
}

#[derive(Default)]
struct Channel {
    last_tag: u64,
    unacked: BTreeMap<u64, CheckedOut>,
    /// The running consumer's queue and credit.
    consumer: Option<(Queue, usize)>,
    consumers_started: u32,
    has_timed_out: bool,
    placeholder_credit: Option<usize>,
    /// Checked out by the queue, and not yet passed on by the channel.
    mailbox: Vec<CheckedOut>,
}

pub struct Broker {
    version: Version,
    limit: u64,
    consumer_timeout: u64,
    pub main: Fifo,
    /// The policy that sets the limit matches it too.
    pub parking: Option<Fifo>,
    channel: Channel,
    pub events: Vec<Event>,
    pub has_leader: bool,
    pub timeouts: u32,
}

impl Broker {
    pub fn new(version: Version, limit: u64, consumer_timeout: u64, messages: u32) -> Self {
        let fresh = (0..messages).map(|number| Stored { number, ..Stored::default() }).collect();
        Self {
            version,
            limit,
            consumer_timeout,
            main: Fifo { returns: VecDeque::new(), fresh },
            parking: None,
            channel: Channel::default(),
            events: Vec::new(),
            has_leader: true,
            timeouts: 0,
        }
    }

    pub fn depth(&mut self, queue: Queue) -> Depth {
        let consumers = self.channel.consumer.iter().filter(|(from, _)| *from == queue).count();
        let depth = Depth { ready: self.fifo(queue).ready(), consumers };
        if self.has_leader { depth } else { Depth::default() }
    }

    pub fn has_mail(&self) -> bool {
        !self.channel.mailbox.is_empty()
    }

    pub fn is_consuming(&self) -> bool {
        self.channel.consumers_started > 0
    }

    pub fn held(&self) -> impl Iterator<Item = &Stored> {
        let held = self.channel.unacked.values().chain(&self.channel.mailbox);
        held.filter_map(|held| held.message.as_ref())
    }

    /// The messages that it would drop if the channel closed now.
    pub fn on_last_delivery(&self) -> impl Iterator<Item = u32> {
        self.held().filter(|message| message.spent >= self.limit).map(|message| message.number)
    }

    /// The messages that it would still have then.
    pub fn safe(&self) -> impl Iterator<Item = u32> {
        let ready = self.main.messages().chain(self.parking.iter().flat_map(Fifo::messages));
        ready.chain(self.held().filter(|held| held.spent < self.limit)).map(|safe| safe.number)
    }

    pub fn take(&mut self, action: Action<Stored>) {
        let channel = &mut self.channel;
        match action {
            Action::Consume { from, window } => {
                assert!(channel.consumer.is_none(), "attempt to reuse consumer tag");
                assert!(window > 0, "a prefetch of 0 is unlimited");
                channel.consumer = Some((from, window));
                channel.consumers_started += 1;
            }
            Action::StartPlaceholder => {
                assert!(
                    channel.placeholder_credit.replace(1).is_none(),
                    "attempt to reuse consumer tag"
                );
            }
            Action::Cancel => {
                channel.consumer = None;
                self.cancel(|consumer| consumer > 0);
            }
            Action::CancelPlaceholder => {
                channel.placeholder_credit = None;
                self.cancel(|consumer| consumer == 0);
            }
            Action::Probe(queue) => {
                let depth = self.depth(queue);
                self.events.push(Event::Depth(depth));
            }
            Action::Answer(Request::Ack { tag, multiple }) => drop(self.answer(tag, multiple)),
            Action::Answer(Request::Requeue { tag }) => {
                let returned = self.answer(tag, true);
                self.put_back(returned, self.version == Version::V4_2);
            }
            _ => panic!("not for the channel"),
        }
    }

    pub fn close_channel(&mut self) {
        let Channel { unacked, mailbox, .. } = std::mem::take(&mut self.channel);
        self.put_back(unacked.into_values().chain(mailbox).collect(), true);
    }

    pub fn step(&mut self, now: u64) {
        let channel = &mut self.channel;
        for held in channel.mailbox.drain(..) {
            channel.last_tag += 1;
            let (tag, message) = (channel.last_tag, held.message.expect("it is new"));
            self.events.push(Event::Delivery {
                tag,
                message,
                is_for_placeholder: held.consumer == 0,
            });
            channel.unacked.insert(tag, held);
        }
        if self.has_leader {
            self.check_out(now);
            self.enforce_timeout(now);
        }
    }

    fn check_out(&mut self, now: u64) {
        if let Some((from, credit)) = self.channel.consumer.filter(|_| !self.channel.has_timed_out)
        {
            let sent = self.send(from, credit, self.channel.consumers_started, now);
            self.channel.consumer = Some((from, credit - sent));
        }
        if let Some(credit) = self.channel.placeholder_credit {
            self.channel.placeholder_credit = Some(credit - self.send(Queue::Main, credit, 0, now));
        }
    }

    fn send(&mut self, from: Queue, credit: usize, consumer: u32, at: u64) -> usize {
        let count = credit.min(self.fifo(from).ready());
        for _ in 0..count {
            let fifo = self.fifo(from);
            let message = fifo.returns.pop_front().or_else(|| fifo.fresh.pop_front());
            self.channel.mailbox.push(CheckedOut { from, message, consumer, at });
        }
        count
    }

    fn enforce_timeout(&mut self, now: u64) {
        let (channel, timeout) = (&mut self.channel, self.consumer_timeout);
        let is_overdue = |held: &CheckedOut| held.message.is_some() && now > held.at + timeout;
        if !channel.unacked.values().next().is_some_and(is_overdue) {
            return;
        }
        self.timeouts += 1;
        // With no consumer left to cancel, 4.3 closes the channel too.
        if self.version == Version::V4_2 || channel.consumer.is_none() {
            if self.version == Version::V4_3 {
                self.release_overdue(is_overdue);
            }
            self.close_channel();
            return self.events.push(Event::ChannelClosed);
        }
        channel.has_timed_out = true;
        self.release_overdue(is_overdue);
        self.events.push(Event::ConsumerLost);
    }

    fn release_overdue(&mut self, is_overdue: impl Fn(&CheckedOut) -> bool) {
        let overdue = self.channel.unacked.values_mut().filter(|held| is_overdue(held));
        let released =
            overdue.map(|held| CheckedOut { message: held.message.take(), ..*held }).collect();
        self.put_back(released, false);
    }

    /// The channel puts back what the queue had already sent to a consumer that is now gone.
    fn cancel(&mut self, is_cancelled: impl Fn(u32) -> bool) {
        let late =
            self.channel.mailbox.extract_if(.., |held| is_cancelled(held.consumer)).collect();
        self.put_back(late, self.version == Version::V4_2);
        self.events.push(Event::Cancelled);
    }

    fn answer(&mut self, tag: u64, multiple: bool) -> Vec<CheckedOut> {
        let channel = &mut self.channel;
        assert!(channel.unacked.contains_key(&tag), "unknown delivery tag {tag}");
        let tags = if multiple { 0 } else { tag }..=tag;
        let answered: Vec<_> =
            channel.unacked.extract_if(tags, |_, _| true).map(|(_, held)| held).collect();
        let count = |consumer| answered.iter().filter(|held| held.consumer == consumer).count();
        channel
            .consumer
            .iter_mut()
            .for_each(|(_, credit)| *credit += count(channel.consumers_started));
        channel.placeholder_credit.iter_mut().for_each(|credit| *credit += count(0));
        answered
    }

    fn put_back(&mut self, returned: Vec<CheckedOut>, counts: bool) {
        for CheckedOut { from, message, .. } in returned {
            let Some(message) = message else { continue };
            let message =
                Stored { spent: message.spent + u64::from(counts), redelivered: true, ..message };
            if message.spent <= self.limit {
                self.fifo(from).returns.push_back(message);
            }
        }
    }

    fn fifo(&mut self, queue: Queue) -> &mut Fifo {
        match queue {
            Queue::Main => &mut self.main,
            Queue::Parking => self.parking.as_mut().expect("the parking queue exists"),
        }
    }
}
