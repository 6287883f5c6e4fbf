//! A process with one [`Consumer`], its engine and its sink, under a supervisor that restarts it.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use faucet_common_amqp::QueueType;

use super::broker::{Broker, Event, Stored};
use crate::machine::{
    Action, Consumer, ConsumerGroup, Delivery, Depth, Parked, Queue, Quota, Settings, Survey,
};

/// The time of one step, which is also that of the way to the broker.
pub const STEP: u64 = 2;
const RECONNECT_TIME: u64 = 20;
const PARKING_TIME: u64 = 10;

#[derive(Debug, Clone, Copy)]
pub enum Sink {
    /// It confirms this many rows a second.
    Rate(u64),
    /// It confirms all that it has, in one write that takes this long.
    Latency(u64),
}

struct Process {
    run: u32,
    consumer: Consumer<Stored>,
    group: ConsumerGroup,
    /// When it next opens a channel, while it has none.
    attach_at: Option<u64>,
    wake_at: Instant,
    to_broker: VecDeque<Action<Stored>>,
    to_client: Vec<Event>,
    engine: VecDeque<(u64, u32)>,
    /// The sink's write under way: when it ends, and its rows.
    write: Option<(u64, usize)>,
    parking_job: Option<(u64, Vec<Parked<Stored>>)>,
    is_closed: bool,
}

pub struct World {
    pub now: u64,
    pub broker: Broker,
    pub sink: Sink,
    pub has_alarm: bool,
    pub may_park: bool,
    pub may_ask_depth: bool,
    /// The queue's type as the consumer is told it. Unless it is quorum, a resize needs the placeholder.
    pub kind: Option<QueueType>,
    /// The most messages that a run takes.
    pub count: Option<u64>,
    pub idle_timeout: u64,
    /// What the sink has confirmed, or what a look has shown.
    pub delivered: Vec<u32>,
    pub largest_window: usize,
    pub runs: u32,
    settings: Settings,
    epoch: Instant,
    process: Option<Process>,
}

impl World {
    pub fn new(broker: Broker, settings: Settings, sink: Sink) -> Self {
        Self {
            now: 0,
            broker,
            sink,
            has_alarm: false,
            may_park: true,
            may_ask_depth: true,
            kind: Some(QueueType::Quorum),
            count: None,
            idle_timeout: 250,
            delivered: Vec::new(),
            largest_window: 0,
            runs: 0,
            settings,
            epoch: Instant::now(),
            process: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn start(&mut self) {
        let (now, is_bounded) = (self.instant(), self.settings.is_static || self.count.is_some());
        let idle_timeout = is_bounded.then_some(Duration::from_millis(self.idle_timeout));
        self.runs += 1;
        self.process = Some(Process {
            run: self.runs,
            consumer: Consumer::new(self.settings, 0, 0, now),
            group: ConsumerGroup::new(Quota::new(self.count, 1), 1, idle_timeout, now),
            attach_at: Some(self.now + RECONNECT_TIME),
            wake_at: now,
            to_broker: VecDeque::new(),
            to_client: Vec::new(),
            engine: VecDeque::new(),
            write: None,
            parking_job: None,
            is_closed: false,
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
        self.broker.close_channel();
        self.broker.events.clear();
    }

    /// The run fails: the engine drops its rows, and closes the source.
    pub fn fail(&mut self) {
        let Some(process) = &mut self.process else { return };
        process.group.stop();
        process.consumer.close();
        (process.is_closed, process.write, process.wake_at) = (true, None, self.epoch);
    }

    /// Both connections are lost, with what was on its way.
    pub fn cut(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        self.broker.close_channel();
        self.broker.events.clear();
        self.detach(&mut process);
        if let Some((_, copies)) = process.parking_job.take() {
            self.store(&process, &copies[..copies.len() / 2]);
            process.consumer.parked(false, self.instant());
        }
        self.process = Some(process);
    }

    /// Whether a message on its last delivery has left the queue and not yet reached the process.
    pub fn is_last_delivery_on_its_way(&self) -> bool {
        let is_delivery = |event: &Event| matches!(event, Event::Delivery { .. });
        let on_the_wire =
            self.process.iter().flat_map(|process| &process.to_client).any(is_delivery);
        (on_the_wire || self.broker.has_mail()) && self.broker.on_last_delivery().next().is_some()
    }

    /// Whether the process has the only copy of some message, or would once its channel closed.
    pub fn is_exposed(&self, messages: u32) -> bool {
        let safe: HashSet<u32> = self.broker.safe().chain(self.delivered.iter().copied()).collect();
        safe.len() < messages as usize
    }

    pub fn run_for(&mut self, time: u64) {
        (0..time / STEP).for_each(|_| self.step());
    }

    pub fn step(&mut self) {
        self.now += STEP;
        let Some(mut process) = self.process.take() else { return };
        let mut is_due = self.instant() >= process.wake_at;
        is_due |= self.write(&mut process) | self.finish_parking(&mut process);
        for event in std::mem::take(&mut process.to_client) {
            if process.attach_at.is_none() {
                self.receive(&mut process, event);
                is_due = true;
            }
        }
        // A queue with no leader holds up the channel, except for a probe.
        while let Some(action) = process
            .to_broker
            .pop_front_if(|next| self.broker.has_leader || matches!(next, Action::Probe(_)))
        {
            self.broker.take(action);
        }
        self.broker.step(self.now);
        process.to_client = std::mem::take(&mut self.broker.events);
        if process.attach_at.is_some_and(|at| self.now >= at) && !process.group.is_done() {
            self.attach(&mut process);
            is_due = true;
        }
        if is_due {
            self.act(&mut process);
        }
        let has_ended = process.group.is_done() && !process.consumer.is_live();
        let is_finished = has_ended && (process.engine.is_empty() || self.settings.is_peeking);
        if has_ended && process.is_closed && process.consumer.at_risk() == 0 {
            return self.close_channel(&mut process);
        }
        let is_closed = process.is_closed;
        self.process = Some(process);
        if is_finished && !is_closed {
            self.fail();
        }
    }

    fn instant(&self) -> Instant {
        self.epoch + Duration::from_millis(self.now)
    }

    fn attach(&mut self, process: &mut Process) {
        let parked = self.broker.parking.is_some().then(|| self.broker.depth(Queue::Parking).ready);
        let survey = Survey {
            kind: self.kind,
            is_return_free: false,
            depth: self.may_ask_depth.then(|| self.broker.depth(Queue::Main)),
            parked: parked.map(|ready| if self.may_ask_depth { ready } else { 0 }),
        };
        process.attach_at = None;
        process.consumer.attached(survey, self.instant(), &mut process.group);
    }

    fn detach(&mut self, process: &mut Process) -> Vec<Action<Stored>> {
        let mut answers: Vec<_> = process.to_broker.drain(..).collect();
        process.to_client.clear();
        if process.attach_at.replace(self.now + RECONNECT_TIME).is_none() {
            let answer = |answer| answers.push(Action::Answer(answer));
            process.consumer.detached(self.instant(), &mut process.group, answer);
        }
        process.wake_at = self.epoch;
        answers
    }

    fn close_channel(&mut self, process: &mut Process) {
        self.detach(process).into_iter().for_each(|answer| self.broker.take(answer));
        self.broker.close_channel();
        self.broker.events.clear();
    }

    fn receive(&mut self, process: &mut Process, event: Event) {
        let (now, this_run) = (self.instant(), process.run);
        let Process { consumer, group, .. } = &mut *process;
        match event {
            Event::Delivery { tag, message, is_for_placeholder } => {
                let Stored { number, spent, redelivered, lap, stamp } = message;
                let copy_of = stamp.filter(|(run, _)| *run == this_run).map(|(_, id)| id);
                let delivery = Delivery {
                    tag,
                    bytes: 200,
                    redelivered,
                    is_for_placeholder,
                    spent,
                    lap,
                    copy_of,
                };
                if let Some(id) = consumer.delivered(&delivery, || message) {
                    self.forward(process, id, number);
                }
            }
            Event::Depth(depth) => consumer.probed(depth, now, group),
            Event::Cancelled => consumer.cancelled(group),
            Event::ConsumerLost if self.broker.is_consuming() => self.close_channel(process),
            Event::ConsumerLost | Event::ChannelClosed => {
                self.broker.close_channel();
                self.detach(process);
            }
        }
    }

    fn forward(&mut self, process: &mut Process, id: u64, number: u32) {
        process.engine.push_back((id, number));
        self.delivered.extend(self.settings.is_peeking.then_some(number));
    }

    fn act(&mut self, process: &mut Process) {
        let (now, mut actions) = (self.instant(), Vec::new());
        process.wake_at = process.consumer.poll(now, &mut process.group, &mut actions);
        for action in actions {
            match action {
                Action::Park(copies) => {
                    let earlier = process.parking_job.replace((self.now + PARKING_TIME, copies));
                    assert!(earlier.is_none(), "one request at a time");
                }
                Action::LookForParked => {
                    let depth =
                        self.broker.parking.is_some().then(|| self.broker.depth(Queue::Parking));
                    let hidden = |_| Depth { ready: 1, consumers: 0 };
                    let depth = if self.may_ask_depth { depth } else { depth.map(hidden) };
                    process.consumer.looked(depth, now);
                }
                Action::Forward(messages) => {
                    messages
                        .into_iter()
                        .for_each(|(id, message)| self.forward(process, id, message.number));
                }
                Action::Reopen => self.close_channel(process),
                Action::WarnPassedOver(_) => {}
                action => {
                    if let Action::Consume { window, .. } = action {
                        self.largest_window = self.largest_window.max(window);
                    }
                    process.to_broker.push_back(action);
                }
            }
        }
    }

    fn write(&mut self, process: &mut Process) -> bool {
        let rows = match self.sink {
            _ if process.is_closed || self.settings.is_peeking => 0,
            Sink::Rate(rate) => (self.now * rate / 1000 - (self.now - STEP) * rate / 1000) as usize,
            Sink::Latency(time) => {
                let written = process.write.take_if(|(end, _)| self.now >= *end);
                if written.is_none() && !process.engine.is_empty() {
                    process.write.get_or_insert((self.now + time, process.engine.len()));
                }
                written.map_or(0, |(_, rows)| rows)
            }
        };
        let rows = rows.min(process.engine.len());
        for (id, number) in process.engine.drain(..rows) {
            self.delivered.push(number);
            process.consumer.settled(id..id + 1, self.instant(), &mut process.group);
        }
        rows > 0
    }

    fn finish_parking(&mut self, process: &mut Process) -> bool {
        let is_answered = !self.may_park || (!self.has_alarm && self.broker.has_leader);
        let job = process.parking_job.take_if(|(due, _)| self.now >= *due && is_answered);
        let Some((_, copies)) = job else { return false };
        if self.may_park {
            self.broker.parking.get_or_insert_default();
        }
        self.store(process, &copies);
        process.consumer.parked(self.may_park, self.instant());
        true
    }

    fn store(&mut self, process: &Process, copies: &[Parked<Stored>]) {
        let can_write = self.may_park && !self.has_alarm;
        let Some(parking) = self.broker.parking.as_mut().filter(|_| can_write) else { return };
        parking.fresh.extend(copies.iter().map(|Parked { id, lap, message }| Stored {
            number: message.number,
            lap: *lap,
            stamp: Some((process.run, *id)),
            ..Stored::default()
        }));
    }
}
