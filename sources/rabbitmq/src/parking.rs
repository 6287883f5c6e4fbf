//! Writes to the parking queues. It has a connection of its own, made only when needed, so that an
//! alarm that blocks it never blocks an acknowledgement.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use faucet_common_amqp::wire::{Incoming, Publish, Refusal, Reply, Request};
use faucet_common_amqp::{Connection, Dialer, Event, Failure, Queue, QueueType};
use faucet_core::record::{Header, Message, Table};
use faucet_core::{Error, Record, Result};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::label::{self, Stamp};
use crate::machine::Depth;
use crate::survey::Channel;

/// The channel for questions, and then for publishing: a user may be allowed only one more.
const CHANNEL: u16 = 1;
const IDLE_TIME: Duration = Duration::from_secs(5);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_NAME: usize = 255;

/// The name of a queue's parking queue, unless that would be too long.
pub fn name_for(queue: &str) -> Option<String> {
    Some(format!("{queue}.parked")).filter(|name| name.len() <= LONGEST_NAME)
}

pub enum Job {
    Park(Vec<(Record, Stamp)>),
    Look,
}

pub enum Report {
    /// An alarm holds the job up. Its result follows when that clears.
    Blocked(Error),
    Parked(Result<usize>),
    Looked(Option<Depth>),
}

/// Does the jobs in turn, each for the subscription of that index and the queue of that name.
pub async fn serve(
    mut dialer: Dialer,
    mut jobs: mpsc::UnboundedReceiver<(usize, String, Job)>,
    report: impl Fn(usize, Report) + Sync,
) {
    let mut publisher: Option<Publisher> = None;
    loop {
        let next = match &mut publisher {
            None => jobs.recv().await,
            Some(open) => tokio::select! {
                next = jobs.recv() => next,
                _ = timeout(IDLE_TIME, async { while open.connection.next().await.is_ok() {} }) => {
                    close(publisher.take()).await;
                    continue;
                }
            },
        };
        let Some((index, queue, job)) = next else { return close(publisher).await };
        let Job::Park(messages) = job else {
            report(index, Report::Looked(look(&mut dialer, &queue).await));
            continue;
        };
        let parking = async {
            let mut open = match publisher.take() {
                Some(open) => open,
                None => Publisher::new(dialer.reconnect().await?),
            };
            let on_block = |cause| {
                report(index, Report::Blocked(cause));
                Ok(())
            };
            let parked = open.park(&queue, &messages, &on_block).await;
            match parked {
                Ok(()) => publisher = Some(open),
                Err(_) => open.connection.close().await,
            }
            parked.map(|()| messages.len())
        };
        let parked = parking.await;
        report(index, Report::Parked(parked));
    }
}

/// Finds out whether messages could be parked now. It creates nothing.
pub async fn check(connection: Connection, queue: &str) -> Result<()> {
    let mut publisher = Publisher::new(connection);
    let checked = publisher.prepare(queue, false, &Err).await;
    publisher.connection.close().await;
    checked
}

async fn look(dialer: &mut Dialer, queue: &str) -> Option<Depth> {
    // It may be there for all that is known, so it is looked for again.
    let Ok(mut connection) = dialer.reconnect().await else { return Some(Depth::default()) };
    let depth = Channel::closed(&mut connection, CHANNEL).depth(&name_for(queue)?).await;
    connection.close().await;
    match depth {
        Err(Failure::Refused(refusal)) if refusal.is_missing() => None,
        // Where the depth is hidden, only reading the queue shows what it holds.
        Ok(depth) => depth.or(Some(Depth { ready: 1, consumers: 0 })),
        Err(_) => Some(Depth::default()),
    }
}

async fn close(publisher: Option<Publisher>) {
    if let Some(publisher) = publisher {
        publisher.connection.close().await;
    }
}

/// Says what to do about an alarm: fail, or wait.
type OnBlock<'a> = &'a (dyn Fn(Error) -> Result<()> + Sync);

struct Publisher {
    connection: Connection,
    /// The queues whose parking queues are known to take messages.
    prepared: HashSet<String>,
    /// The number of the last publish on the channel.
    published: u64,
}

impl Publisher {
    fn new(connection: Connection) -> Self {
        Self { connection, prepared: HashSet::new(), published: 0 }
    }

    async fn park(
        &mut self,
        queue: &str,
        messages: &[(Record, Stamp)],
        on_block: OnBlock<'_>,
    ) -> Result<()> {
        if !self.prepared.contains(queue) {
            self.prepare(queue, true, on_block).await?;
        }
        let (name, first) = (name_for(queue).unwrap_or_default(), self.published + 1);
        for (record, stamp) in messages {
            let message = record.view().message().ok().flatten().cloned().unwrap_or_default();
            self.publish(&name, &label::put_on(message, queue, *stamp), record.payload())?;
        }
        self.confirms(first, on_block).await
    }

    async fn prepare(
        &mut self,
        queue: &str,
        may_create: bool,
        on_block: OnBlock<'_>,
    ) -> Result<()> {
        let name = name_for(queue).ok_or_else(|| {
            Error::fatal("the queue's name is too long for \".parked\" to be added to it")
        })?;
        if !self.prepared.is_empty() {
            self.connection.expect(CHANNEL, Request::CloseChannel, "close a channel").await?;
        }
        let mut channel = Channel::closed(&mut self.connection, CHANNEL);
        match channel.kind(&name).await {
            Ok(Some(QueueType::Stream)) => {
                return Err(Error::fatal(format!("{name:?} is a stream")));
            }
            Ok(_) => {}
            Err(Failure::Refused(refusal)) if refusal.is_missing() => match may_create {
                true => create(&mut channel, &name).await?,
                false => ensure_may_create(&mut channel, &name).await?,
            },
            Err(failure) => return Err(failure.explain(&format!("read queue {name:?}"), |_| None)),
        }
        let selected = channel.call(Request::SelectConfirms).await;
        selected.map_err(|failure| failure.explain("turn on publisher confirms", |_| None))?;
        // No queue has an empty name, so this only shows the right to write, and any alarm.
        self.published = 0;
        self.publish("", &Message::default(), b"")?;
        self.confirms(1, on_block).await?;
        self.prepared.insert(queue.to_owned());
        Ok(())
    }

    fn publish(&mut self, queue: &str, message: &Message, body: &[u8]) -> Result<()> {
        let publish = Publish {
            channel: CHANNEL,
            exchange: b"",
            routing_key: queue.as_bytes(),
            mandatory: !queue.is_empty(),
            message,
            body_bytes: body.len(),
        };
        let mut frames = bytes::BytesMut::new();
        let encoded = publish.encode(&mut frames, self.connection.frame_max());
        encoded.map_err(|oversize| Error::fatal(oversize.to_string()))?;
        self.connection.publish(CHANNEL, &frames, body);
        self.published += 1;
        Ok(())
    }

    /// Waits until every publish from the number `first` on is confirmed.
    async fn confirms(&mut self, first: u64, on_block: OnBlock<'_>) -> Result<()> {
        let mut unconfirmed: BTreeSet<u64> = (first..=self.published).collect();
        let mut patience = CONFIRM_TIMEOUT;
        while !unconfirmed.is_empty() {
            let event = timeout(patience, self.connection.next()).await;
            let event = event.unwrap_or_else(|_| Err(self.connection.silent(patience)))?;
            let Event::On(_, incoming) = event else { continue };
            match incoming {
                Incoming::Reply(Reply::Confirm { tag, multiple, accepted: true }) => {
                    let lowest = if multiple { 0 } else { tag };
                    unconfirmed.extract_if(lowest..=tag, |_| true).for_each(drop);
                }
                Incoming::Reply(Reply::Blocked(reason)) => {
                    on_block(Error::connection(format!(
                        "the broker blocks publishers ({reason})"
                    )))?;
                    patience = Duration::MAX;
                }
                Incoming::Reply(Reply::Unblocked) => patience = CONFIRM_TIMEOUT,
                Incoming::Reply(Reply::ChannelClosed(refusal)) => {
                    let refused = Failure::Refused(refusal);
                    return Err(refused.explain("publish to the default exchange", |_| None));
                }
                Incoming::Reply(Reply::Confirm { .. }) | Incoming::Message { .. } => {
                    return Err(Error::fatal("the parking queue is full or gone"));
                }
                Incoming::Reply(_) => {}
            }
        }
        Ok(())
    }
}

/// It is replicated like the queue that it serves, but asks for no delivery limit. Before 4.0 there
/// is none by default, and no way to write "none".
async fn create(channel: &mut Channel<'_>, name: &str) -> Result<()> {
    let has_default_limit = channel.connection.version() >= (4, 0);
    let no_limit = has_default_limit.then(|| ("x-delivery-limit".into(), Header::I64(-1)));
    let queue =
        Queue::durable(name, Some(QueueType::Quorum), Table(no_limit.into_iter().collect()));
    channel.open().await?;
    channel.connection.declare_queue(channel.number, queue).await
}

/// The broker checks the right to declare before the arguments, so a wrong one creates nothing.
async fn ensure_may_create(channel: &mut Channel<'_>, name: &str) -> Result<()> {
    let arguments = &Table(vec![("x-expires".into(), Header::String("faucet only asks".into()))]);
    let declare = Request::DeclareQueue {
        name,
        durable: true,
        exclusive: false,
        auto_delete: false,
        arguments,
    };
    match channel.call(declare).await {
        Ok(_) | Err(Failure::Refused(Refusal { code: Refusal::PRECONDITION_FAILED, .. })) => Ok(()),
        Err(failure) => Err(failure.explain(&format!("declare queue {name:?}"), |_| None)),
    }
}
