//! Keeps one connection, and carries events and actions between it and its subscriptions.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use faucet_common_amqp::wire::{Incoming, Request};
use faucet_common_amqp::{Connection, Dialer, Event};
use faucet_core::policy::Outage;
use faucet_core::record::Origin;
use faucet_core::{Batch, Error, Link, Record, Result};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::exit::Exit;
use crate::label::Stamp;
use crate::machine::{Action, Queue};
use crate::page::Page;
use crate::parking::{self, Job, Report};
use crate::shared::Shared;
use crate::subscription::{PLACEHOLDER_TAG, Subscription};

/// The broker writes a backlog a few messages at a time, and waking for each few would cost more
/// than all the rest of the work. So while this many are to come, the socket is left to fill.
const BACKLOG: usize = 1000;
const GATHER_TIME: Duration = Duration::from_millis(1);
/// A connection that lasted this long counts as having worked, so backoff starts afresh.
const STEADY: Duration = Duration::from_secs(1);
/// How many answers at once are sure to reach a quorum queue before their channel closes. Past
/// 32 the channel holds them back until the queue catches up, and drops them if it is closed.
const SAFE_BURST: usize = 24;
/// How long a larger burst is given to reach the queue.
const LANDING_TIME: Duration = Duration::from_secs(1);
/// How long the start of a run retries a connection that the broker ends during the survey.
const SURVEY_PATIENCE: Duration = Duration::from_secs(3);

/// What reaches a task from outside its connection. The number is a subscription's index.
pub enum Notice {
    Settled(usize, Range<u64>),
    Parking(usize, Report),
    /// The engine will settle nothing more.
    Close,
}

type Dialing = Pin<Box<dyn Future<Output = (Dialer, Outage, Result<Connection>)> + Send>>;

pub struct Task {
    shared: Arc<Shared>,
    tag: String,
    subscriptions: Vec<Subscription>,
    dialer: Dialer,
    link: Link,
    connection: Option<Connection>,
    dialing: Option<Dialing>,
    connected_at: Instant,
    outage: Outage,
    /// Batches with their sizes. It is dropped once no more can come.
    batches: Option<UnboundedSender<(Batch, usize)>>,
    page: Option<Page>,
    pub notifier: UnboundedSender<Notice>,
    notices: UnboundedReceiver<Notice>,
    parking: UnboundedSender<(usize, String, Job)>,
    parker: AbortOnDropHandle<()>,
    actions: Vec<Action<Record>>,
    gathering_until: Option<Instant>,
    burst_at: Option<Instant>,
    exit: Exit,
}

impl Task {
    /// Connects and makes sure of each queue, without consuming yet.
    pub async fn connect(
        shared: &Arc<Shared>,
        index: usize,
        mut subscriptions: Vec<Subscription>,
        batches: UnboundedSender<(Batch, usize)>,
    ) -> Result<Self> {
        let (config, link) = (&shared.config, shared.context.monitor.link());
        let mut dialer = config.connection.dialer(shared.name())?;
        let connection = first_connection(&mut dialer, &mut subscriptions, shared).await?;
        link.up();
        let ((notifier, notices), (parking, jobs)) = (unbounded_channel(), unbounded_channel());
        let reporter = notifier.clone();
        let parker = parking::serve(
            config.connection.dialer(&format!("{} parking", shared.name()))?,
            jobs,
            move |index, report| drop(reporter.send(Notice::Parking(index, report))),
        );
        let generated = || format!("faucet-{}-{index}", std::process::id());
        Ok(Self {
            shared: Arc::clone(shared),
            tag: config.consumer_tag.clone().unwrap_or_else(generated),
            subscriptions,
            dialer,
            link,
            connection: Some(connection),
            dialing: None,
            connected_at: Instant::now(),
            outage: shared.context.retry.outage(),
            batches: Some(batches),
            page: None,
            notifier,
            notices,
            parking,
            parker: AbortOnDropHandle::new(tokio::spawn(parker)),
            actions: Vec::new(),
            gathering_until: None,
            burst_at: None,
            exit: Exit::default(),
        })
    }

    /// Consumes until it is closed. It fails if it has to leave messages at risk.
    pub async fn run(mut self) -> Result<()> {
        loop {
            match self.turn().await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.disconnected(error),
            }
        }
        let result = Exit::result(&self.subscriptions);
        if let Err(error) = self.close_connection().await {
            tracing::warn!(
                "{}: {error}; the last messages may be delivered again",
                self.shared.name()
            );
        }
        drop(self.parking);
        let _said_goodbye = timeout(Duration::from_millis(100), self.parker).await;
        result
    }

    /// Does what is due and waits for one event. Gives whether to go on.
    async fn turn(&mut self) -> Result<bool> {
        let shared = Arc::clone(&self.shared);
        let is_done = shared.done.is_cancelled();
        let wake = self.act(is_done).await?;
        if is_done && !self.subscriptions.iter().any(|each| each.consumer.is_live()) {
            (self.batches, self.dialing) = (None, None);
        }
        if is_done && self.exit.is_due(&self.subscriptions, &shared) {
            return Ok(false);
        }
        let mut backlog = shared.backlog_bytes.subscribe();
        // Messages at risk must be seen to be saved, whatever they weigh.
        let has_room = *backlog.borrow_and_update() <= shared.most_backlog_bytes()
            || self.subscriptions.iter().any(|each| each.consumer.at_risk() > 0);
        if let Some(connection) = &mut self.connection {
            connection.set_reading(has_room && self.gathering_until.is_none());
        }
        let wake = self.gathering_until.map_or(wake, |until| wake.min(until));
        tokio::select! {
            biased;
            Some(notice) = self.notices.recv() => self.take_notices(notice),
            () = shared.done.cancelled(), if !is_done => {}
            _ = backlog.changed(), if !has_room => {}
            () = sleep_until(wake.into()) => self.gathering_until = None,
            Some((dialer, outage, dialed)) = if_any(self.dialing.as_mut()) => {
                (self.dialer, self.outage, self.dialing) = (dialer, outage, None);
                self.connected(dialed?)?;
            }
            Some(event) = if_any(self.connection.as_mut().map(Connection::next)) => {
                self.receive(event?).await?;
            }
        }
        Ok(true)
    }

    /// Does what each subscription needs. Gives the time by which to come back.
    async fn act(&mut self, is_done: bool) -> Result<Instant> {
        let (shared, mut actions) = (Arc::clone(&self.shared), std::mem::take(&mut self.actions));
        let (mut wake, mut failure) = (Instant::now() + shared.settings.probe_interval, Ok(()));
        for index in 0..self.subscriptions.len() {
            if !is_done && !self.subscriptions[index].is_attached() {
                // What its last channel left in the buffer must not be taken for the next one's.
                self.receive(Event::Flushed).await?;
                if let Some(connection) = &mut self.connection {
                    self.subscriptions[index].retry(connection, &shared).await?;
                }
            }
            let consumer = &mut self.subscriptions[index].consumer;
            wake =
                wake.min(shared.with_group(|group, now| consumer.poll(now, group, &mut actions)));
            if actions.len() > SAFE_BURST {
                self.burst_at = Some(Instant::now());
            }
            for action in actions.drain(..) {
                // Parking and forwarding go on even if the connection has just broken.
                if let Some(action) =
                    self.act_off_channel(index, action).filter(|_| failure.is_ok())
                {
                    failure = self.act_on_channel(index, action).await;
                }
            }
            failure.clone()?;
        }
        self.actions = actions;
        Ok(wake)
    }

    /// Gives the action back if it needs the channel.
    fn act_off_channel(&mut self, index: usize, action: Action<Record>) -> Option<Action<Record>> {
        let subscription = &self.subscriptions[index];
        let start = |job| drop(self.parking.send((index, subscription.name.clone(), job)));
        match action {
            Action::Park(copies) => {
                let stamp = |id, lap| Stamp { consumer: subscription.stamp, id, lap };
                let copies =
                    copies.into_iter().map(|copy| (copy.message, stamp(copy.id, copy.lap)));
                start(Job::Park(copies.collect()));
            }
            Action::LookForParked => start(Job::Look),
            Action::Forward(messages) => {
                for (id, record) in messages {
                    let mut page = self.new_page(index);
                    page.add_withheld(id, record, &mut self.subscriptions[index], &self.shared);
                    self.hand_over(page);
                }
            }
            Action::WarnPassedOver(ready) => tracing::warn!(
                "queue {:?} has {ready} messages ready and sends none: another consumer is its active one, or it is a stream, which the source rabbitmq_stream reads",
                subscription.name
            ),
            action => return Some(action),
        }
        None
    }

    async fn act_on_channel(&mut self, index: usize, action: Action<Record>) -> Result<()> {
        let (subscription, shared) = (&mut self.subscriptions[index], &*self.shared);
        let Some(connection) = self.connection.as_mut().filter(|_| subscription.is_attached())
        else {
            return Ok(());
        };
        let (channel, tag) = (subscription.channel, &*self.tag);
        match action {
            Action::Answer(answer) => connection.send(channel, answer),
            Action::Probe(queue) => connection
                .send(channel, Request::InspectQueue { name: subscription.name_of(queue) }),
            Action::Consume { from, window } => {
                subscription.consume(connection, from, Some(window), tag, shared).await
            }
            Action::StartPlaceholder => {
                subscription.consume(connection, Queue::Main, None, tag, shared).await
            }
            Action::Cancel => connection.send(channel, Request::Cancel { tag }),
            Action::CancelPlaceholder => {
                connection.send(channel, Request::Cancel { tag: PLACEHOLDER_TAG })
            }
            Action::Reopen => subscription.reopen(connection, "it has no leader", shared).await,
            _ => Ok(()),
        }
    }

    fn take_notices(&mut self, first: Notice) {
        let (shared, mut next) = (&self.shared, Some(first));
        while let Some(notice) = next {
            match notice {
                Notice::Settled(index, ids) => {
                    let consumer = &mut self.subscriptions[index].consumer;
                    shared.with_group(|group, now| consumer.settled(ids, now, group));
                }
                Notice::Parking(index, report) => {
                    self.subscriptions[index].take_report(report, shared)
                }
                Notice::Close => {
                    self.subscriptions.iter_mut().for_each(|each| each.consumer.close());
                    self.exit.close();
                }
            }
            next = self.notices.try_recv().ok();
        }
    }

    /// Takes an event, and all that are buffered behind it.
    async fn receive(&mut self, event: Event) -> Result<()> {
        let Some(mut connection) = self.connection.take() else { return Ok(()) };
        let received = self.receive_from(&mut connection, event).await;
        self.page.take().into_iter().for_each(|page| self.hand_over(page));
        let is_trickling = connection.is_caught_up()
            && self.subscriptions.iter().any(|each| each.consumer.expected() > BACKLOG);
        if is_trickling {
            self.gathering_until.get_or_insert_with(|| Instant::now() + GATHER_TIME);
        }
        self.connection = Some(connection);
        received
    }

    async fn receive_from(&mut self, connection: &mut Connection, event: Event) -> Result<()> {
        let mut next = match event {
            Event::On(channel, incoming) => Some((channel, incoming)),
            Event::Flushed => connection.next_buffered()?,
        };
        while let Some((channel, incoming)) = next {
            let index = usize::from(channel).wrapping_sub(1);
            match incoming {
                _ if !self.subscriptions.get(index).is_some_and(Subscription::is_attached) => {}
                Incoming::Message { route, properties, body } => {
                    let is_over =
                        |page: &mut Page| page.subscription != index || page.is_full(&self.shared);
                    self.page.take_if(is_over).into_iter().for_each(|page| self.hand_over(page));
                    if self.page.is_none() {
                        self.page = Some(self.new_page(index));
                    }
                    if let Some(page) = &mut self.page {
                        page.receive(
                            (route, properties, body),
                            &mut self.subscriptions[index],
                            &self.shared,
                        );
                    }
                }
                Incoming::Reply(reply) => {
                    self.page.take().into_iter().for_each(|page| self.hand_over(page));
                    self.subscriptions[index].receive(reply, connection, &self.shared).await?;
                }
            }
            next = connection.next_buffered()?;
        }
        Ok(())
    }

    fn new_page(&self, index: usize) -> Page {
        let origin = Origin::Queue {
            queue: self.subscriptions[index].name.clone(),
            broker: self.shared.broker.clone(),
            consumer_tag: self.tag.clone(),
        };
        Page::new(index, origin)
    }

    fn hand_over(&self, page: Page) {
        let (index, bytes, notifier) = (page.subscription, page.bytes, self.notifier.clone());
        self.subscriptions[index].metrics.redelivered.increment(page.redelivered);
        // If the task has ended, the broker has taken these back already.
        let batch = page.into_batch(move |ids| drop(notifier.send(Notice::Settled(index, ids))));
        let (Some(batch), Some(batches)) = (batch, &self.batches) else { return };
        self.shared.backlog_bytes.send_modify(|backlog| *backlog += bytes);
        if batches.send((batch, bytes)).is_err() {
            self.shared.backlog_bytes.send_replace(0);
        }
    }

    fn connected(&mut self, connection: Connection) -> Result<()> {
        ensure_channels(&connection, self.subscriptions.len())?;
        (self.connection, self.connected_at) = (Some(connection), Instant::now());
        self.link.up();
        Ok(())
    }

    /// The connection is gone, or could not be made. The broker has taken back all that it held.
    fn disconnected(&mut self, error: Error) {
        let shared = &self.shared;
        let unacked: usize = self.subscriptions.iter().map(|each| each.consumer.unacked()).sum();
        self.subscriptions.iter_mut().for_each(|each| each.detach(shared, drop));
        self.link.down();
        if self.connection.take().is_some() && self.connected_at.elapsed() > STEADY {
            self.outage.over();
        }
        if !error.is_connection() {
            return shared.fail(error);
        }
        if shared.done.is_cancelled() {
            let who = shared.name();
            return tracing::warn!(
                "{who}: {error}; the broker will deliver {unacked} messages again"
            );
        }
        let (mut dialer, mut outage) = (self.dialer.clone(), self.outage.clone());
        let who = shared.name().to_owned();
        self.dialing = Some(Box::pin(async move {
            let dialed = outage
                .reconnect(&who, error, &mut dialer, |dialer| Box::pin(dialer.reconnect()))
                .await;
            (dialer, outage, dialed)
        }));
    }

    /// Ends the connection once the broker has shown that it took in every acknowledgement.
    async fn close_connection(&mut self) -> Result<()> {
        let Some(mut connection) = self.connection.take() else { return Ok(()) };
        self.subscriptions.retain(Subscription::is_attached);
        for subscription in &mut self.subscriptions {
            if subscription.answer_all(&mut connection, &self.shared)? > SAFE_BURST {
                self.burst_at = Some(Instant::now());
            }
        }
        if let Some(at) = self.burst_at {
            let keep_open = async { while connection.next().await.is_ok() {} };
            let _still_open = timeout(LANDING_TIME.saturating_sub(at.elapsed()), keep_open).await;
        }
        for subscription in &self.subscriptions {
            subscription.close_channel(&mut connection).await?;
        }
        connection.close().await;
        Ok(())
    }
}

async fn first_connection(
    dialer: &mut Dialer,
    subscriptions: &mut [Subscription],
    shared: &Shared,
) -> Result<Connection> {
    let deadline = Instant::now() + SURVEY_PATIENCE;
    'connecting: loop {
        let mut connection = dialer.connect().await?;
        ensure_channels(&connection, subscriptions.len())?;
        for subscription in subscriptions.iter_mut() {
            match subscription.attach(&mut connection, shared).await {
                Err(error)
                    if error.is_connection()
                        && connection.is_broken()
                        && Instant::now() < deadline =>
                {
                    sleep(SURVEY_PATIENCE / 30).await;
                    continue 'connecting;
                }
                attached => attached?,
            }
        }
        return Ok(connection);
    }
}

fn ensure_channels(connection: &Connection, queues: usize) -> Result<()> {
    let most = connection.channel_max();
    if queues > most.into() {
        return Err(Error::fatal(format!(
            "{queues} queues on one connection need more channels than the broker's channel_max of {most}; spread them over more tasks in dedicated mode, or raise channel_max"
        )));
    }
    Ok(())
}

async fn if_any<T>(work: Option<impl Future<Output = T>>) -> Option<T> {
    Some(work?.await)
}
