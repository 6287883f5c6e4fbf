//! Keeps one connection consuming its share of the queues.

use std::sync::Arc;
use std::time::Duration;

use faucet_common_amqp::wire::{Incoming, Refusal, Reply, Request};
use faucet_common_amqp::{Dialer, Event, Failure};
use faucet_core::record::Origin;
use faucet_core::{Batch, Error, Link, Result};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use crate::consumer::{Consumer, Need, Phase};
use crate::held::Verdict;
use crate::page::{Page, Settled};
use crate::session::{Session, explain_mid_run};
use crate::shared::Shared;
use crate::subscription::Subscription;

/// How long the socket is left to fill while a backlog trickles in.
const GATHER_TIME: Duration = Duration::from_millis(1);

pub struct Task {
    pub shared: Arc<Shared>,
    pub dialer: Dialer,
    pub link: Link,
    pub tag: String,
    pub subscriptions: Vec<Subscription>,
    /// Batches with their sizes. It is dropped once no more can come.
    pub batches: Option<mpsc::UnboundedSender<(Batch, usize)>>,
    pub settler: Option<mpsc::UnboundedSender<Settled>>,
    pub settled: mpsc::UnboundedReceiver<Settled>,
    pub page: Option<Page>,
}

impl Task {
    /// Consumes until no more is wanted and every batch's `Ack` is dropped. Gives back the
    /// session, if it still has one, for closing.
    pub async fn run(&mut self, mut session: Session) -> Option<Session> {
        let shared = Arc::clone(&self.shared);
        let mut outage = shared.context.retry.outage();
        loop {
            let connected = Instant::now();
            let Err(mut error) = self.serve(&mut session).await else { return Some(session) };
            self.hand_over_page(&mut session);
            self.link.down();
            let unacked: usize =
                session.consumers.values().map(|consumer| consumer.held.unacked()).sum();
            std::mem::take(&mut session.consumers)
                .into_values()
                .for_each(|consumer| consumer.lost(&shared));
            drop(session);
            self.subscriptions.iter_mut().for_each(Subscription::disconnected);
            if connected.elapsed() > crate::subscription::STEADY {
                outage.over();
            }
            session = loop {
                if error.is_connection() && shared.done.is_cancelled() {
                    tracing::warn!(
                        "{}: {error}; the broker will deliver {unacked} messages again",
                        shared.context.monitor.name()
                    );
                    return None;
                }
                let wait = if error.is_connection() {
                    outage.failed(shared.context.monitor.name(), &error)
                } else {
                    Err(error.clone())
                };
                let wait = wait.map_err(|error| shared.fail(error)).ok()?;
                match shared.done.run_until_cancelled(self.reconnect(wait)).await {
                    Some(Ok(session)) => break session,
                    Some(Err(again)) => error = again,
                    None => {}
                }
            };
            shared.busy();
            self.link.up();
        }
    }

    async fn reconnect(&mut self, wait: Duration) -> Result<Session> {
        tokio::time::sleep(wait).await;
        Session::new(self.dialer.reconnect().await?, self.subscriptions.len())
    }

    async fn serve(&mut self, session: &mut Session) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let mut ticks = tokio::time::interval(shared.probe_interval());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut backlog = shared.backlog_bytes.subscribe();
        let mut gathering = None;
        loop {
            let ending = shared.done.is_cancelled();
            // Taken first, so that no answer falls due unnoticed between the two.
            let answer_due = session.consumers.values().filter_map(Consumer::answer_due).min();
            self.tend(session).await?;
            if ending && !session.consumers.values().any(Consumer::is_live) {
                (self.batches, self.settler) = (None, None);
            }
            let reading = *backlog.borrow_and_update() <= shared.most_backlog_bytes();
            session.connection.set_reading(reading && gathering.is_none());
            let wake = answer_due.into_iter().chain(gathering).min();
            tokio::select! {
                biased;
                settled = self.settled.recv() => {
                    let Some(settled) = settled else { return Ok(()) };
                    self.settle(session, settled);
                }
                () = shared.done.cancelled(), if !ending => {}
                _ = ticks.tick() => self.tick(session).await?,
                _ = backlog.changed(), if !reading => {}
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => gathering = None,
                event = session.connection.next() => {
                    self.handle(session, event?)?;
                    if gathering.is_none() && session.is_trickling_a_backlog() {
                        gathering = Some(Instant::now() + GATHER_TIME);
                    }
                }
            }
        }
    }

    fn settle(&mut self, session: &mut Session, first: Settled) {
        let more = std::iter::from_fn(|| self.settled.try_recv().ok());
        for Settled { channel, consumer, tags } in std::iter::once(first).chain(more) {
            if let Some(consumer) =
                session.consumers.get_mut(&channel).filter(|current| current.id == consumer)
            {
                consumer.held.settle(tags, Verdict::Ack);
            }
        }
    }

    /// Does what each consumer needs, and sends what acknowledgements may go.
    async fn tend(&mut self, session: &mut Session) -> Result<()> {
        for index in 0..self.subscriptions.len() {
            let Some(channel) = self.subscriptions[index].channel else { continue };
            match session
                .consumers
                .get_mut(&channel)
                .and_then(|consumer| consumer.advise(&self.shared))
            {
                Some(Need::Probe) => session.probe(channel, &self.shared)?,
                Some(Need::Cancel) => session.cancel(channel, &self.tag)?,
                Some(Need::Start(window)) => self.start(session, index, channel, window).await?,
                None => {}
            }
        }
        session.acknowledge(&self.shared)
    }

    /// Starts a consumer. The one before it is cancelled only afterwards, since an auto-delete
    /// queue would not survive a moment with none.
    async fn start(
        &mut self,
        session: &mut Session,
        index: usize,
        old: u16,
        window: usize,
    ) -> Result<()> {
        let reusable = session
            .consumers
            .get(&old)
            .is_some_and(|consumer| !consumer.is_live() && consumer.held.unacked() == 0);
        let Some(channel) = (if reusable { Some(old) } else { session.open_channel().await? })
        else {
            session.consumers.entry(old).and_modify(|consumer| consumer.resizable = false);
            return Ok(());
        };
        let (shared, subscription) = (&self.shared, &mut self.subscriptions[index]);
        let queue = subscription.queue;
        let consumer =
            session.consumers.entry(channel).or_insert_with(|| subscription.new_consumer());
        let window = shared.quota().grant(queue, window);
        if window == 0 {
            return Ok(());
        }
        consumer.started(window);
        subscription.channel = Some(channel);
        let started = session
            .consume(channel, &shared.queues[queue], &self.tag, window, &shared.config)
            .await;
        if channel != old {
            session.cancel(old, &self.tag)?;
        }
        match started {
            Ok(()) => subscription.consuming(shared),
            Err(error) if session.connection.is_broken() => return Err(error),
            Err(error) => self.channel_failed(session, channel, error),
        }
        Ok(())
    }

    /// Asks for each queue's depth, retries those that are down, and closes spent channels.
    async fn tick(&mut self, session: &mut Session) -> Result<()> {
        let shared = &self.shared;
        for (channel, consumer) in &mut session.consumers {
            if consumer.unsettled() > 0 && !shared.peeking {
                shared.busy();
            }
            let replaced = !self
                .subscriptions
                .iter()
                .any(|subscription| subscription.channel == Some(*channel));
            if replaced && consumer.is_spent() {
                consumer.phase = Phase::Closing;
                session.connection.send(*channel, Request::CloseChannel)?;
            }
        }
        for subscription in self.subscriptions.iter_mut().filter(|_| !shared.done.is_cancelled()) {
            match subscription.channel {
                Some(channel) => session.probe(channel, shared)?,
                None => subscription.retry(session, shared).await?,
            }
        }
        // One queue a tick, in turn, since nothing is read while the check waits for the broker.
        self.subscriptions.rotate_left(1);
        match self.subscriptions.last_mut() {
            Some(subscription) => subscription.check_permission(session, &self.tag, shared).await,
            None => Ok(()),
        }
    }

    fn handle(&mut self, session: &mut Session, event: Event) -> Result<()> {
        let mut next = match event {
            Event::On(channel, incoming) => Some((channel, incoming)),
            Event::Flushed => None,
        };
        while let Some((channel, incoming)) = next {
            let continues_page =
                |page: &Page| page.channel == channel && !page.is_full(&self.shared);
            if !(matches!(incoming, Incoming::Message { .. })
                && self.page.as_ref().is_some_and(continues_page))
            {
                self.hand_over_page(session);
            }
            self.receive(session, channel, incoming)?;
            next = session.connection.next_buffered()?;
        }
        self.hand_over_page(session);
        Ok(())
    }

    fn receive(&mut self, session: &mut Session, channel: u16, incoming: Incoming) -> Result<()> {
        let shared = &self.shared;
        let Some(consumer) = session.consumers.get_mut(&channel) else { return Ok(()) };
        match incoming {
            Incoming::Message { route, properties, body } => {
                let origin = || Origin::Queue {
                    queue: shared.queues[consumer.queue].clone(),
                    broker: shared.broker.clone(),
                    consumer_tag: self.tag.clone(),
                };
                let page = self.page.get_or_insert_with(|| Page::new(channel, origin(), route.tag));
                page.add(route, properties, body, consumer, shared);
            }
            Incoming::Reply(Reply::Queue { ready, .. }) => {
                let ready = if shared.config.reads_streams() { 0 } else { ready };
                consumer.probed(ready, shared);
                let name = &shared.queues[consumer.queue];
                shared.context.monitor.queue(name).lag.set(ready);
                if consumer.is_newly_passed_over() {
                    tracing::warn!(
                        "queue {name:?} has {ready} messages ready and sends none: another consumer is its active one, or it is a stream, which the source rabbitmq_stream reads"
                    );
                }
            }
            Incoming::Reply(Reply::ConsumerLost) => consumer.dismissed(shared),
            Incoming::Reply(Reply::Cancelled) => consumer.ended(shared),
            Incoming::Reply(Reply::ChannelClosed(refusal)) => {
                let name = &shared.queues[consumer.queue];
                let error = match refusal.code {
                    // Its consumer_timeout has passed.
                    Refusal::PRECONDITION_FAILED => Error::connection(format!(
                        "the broker closed the channel of queue {name:?}: {refusal}"
                    )),
                    _ => explain_mid_run(Failure::Refused(refusal), name),
                };
                self.channel_failed(session, channel, error);
            }
            Incoming::Reply(Reply::CHANNEL_CLOSED) if consumer.phase == Phase::Closing => {
                drop(session.consumers.remove(&channel))
            }
            Incoming::Reply(_) => {}
        }
        Ok(())
    }

    fn channel_failed(&mut self, session: &mut Session, channel: u16, error: Error) {
        session
            .consumers
            .remove(&channel)
            .into_iter()
            .for_each(|consumer| consumer.lost(&self.shared));
        if let Some(subscription) =
            self.subscriptions.iter_mut().find(|subscription| subscription.channel == Some(channel))
        {
            subscription.failed(error, &self.shared);
        }
    }

    fn hand_over_page(&mut self, session: &mut Session) {
        let (Some(page), Some(batches), Some(settler)) =
            (self.page.take(), &self.batches, &self.settler)
        else {
            return;
        };
        let Some(consumer) = session.consumers.get_mut(&page.channel) else { return };
        let (shared, messages, bytes) = (&self.shared, page.messages(), page.bytes);
        if page.redelivered > 0 {
            shared.quota().redelivered(consumer.queue, page.redelivered as usize);
            shared
                .context
                .monitor
                .queue(&shared.queues[consumer.queue])
                .redelivered
                .increment(page.redelivered);
        }
        consumer.stir();
        shared.backlog_bytes.send_modify(|backlog| *backlog += bytes);
        if batches.send((page.into_batch(consumer.id, settler.clone()), bytes)).is_err() {
            shared.backlog_bytes.send_replace(0);
        }
        shared.received(consumer.queue, messages);
    }
}
