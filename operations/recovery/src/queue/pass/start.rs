//! Finds a way to go through a queue without harm, or refuses before it takes a message.

use std::time::Duration;

use faucet_common_amqp::Failure;
use faucet_common_amqp::wire::{Reason, Request};
use faucet_core::record::{Header, Table};
use faucet_core::{Error, Result};
use faucet_source_rabbitmq::Survey;
use tokio::time::{Instant, sleep};

use super::put_back::PutBack;
use super::reader::{MOST_CHANNELS, QUESTIONS, Reader};
use super::window::LARGEST;
use crate::queue::survey::{self, Settings};
use crate::queue::{Kind, Progress, Queue};

/// How long the lock of a command that was just killed may take to go.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

pub struct Start {
    pub reader: Reader,
    /// Set for a quorum queue.
    pub put_back: Option<PutBack>,
    /// Unset if the user may not ask.
    pub depth: Option<u64>,
    /// The queue has a TTL, which a copy starts anew.
    pub has_ttl: bool,
    /// It is known that a few more messages would make it drop its head.
    pub is_tight: bool,
    /// Its `QUEUE.parked`, if that has messages.
    pub parked: Option<Queue>,
}

impl Start {
    /// How many messages its first lap is to take.
    pub fn target(&self, limit: Option<u64>) -> u64 {
        match self.depth {
            // So says a quorum queue that is slow to answer, too. One round finds out.
            Some(0) if self.put_back.is_some() => 1,
            depth => depth.or(limit).unwrap_or(0),
        }
    }
}

/// A queue that is gone through once what was parked from it has been.
pub struct Next {
    pub queue: Queue,
    pub depth: Option<u64>,
    pub many_stay: bool,
}

/// What a pipeline has parked is older than the rest, so it is first. It gives the queue to begin with.
pub async fn first(
    queue: &Queue,
    many_stay: bool,
    limit: Option<u64>,
    progress: &Progress,
) -> Result<(Queue, Start, Option<Next>)> {
    let mut own = start(queue, many_stay, limit, progress).await?;
    let kind = if own.put_back.is_some() { Kind::Quorum } else { Kind::Classic };
    let total = own.depth.or(limit).unwrap_or(0);
    progress.update(|report| {
        (report.queue, report.kind, report.total) = (queue.name.clone(), kind, total);
    });
    let Some(parked) = own.parked.take() else { return Ok((queue.clone(), own, None)) };
    match start(&parked, many_stay, limit, progress).await {
        Ok(first) => {
            progress.update(|report| report.total += first.depth.unwrap_or(0));
            // Nothing would send their heartbeats meanwhile.
            close(own.reader, own.put_back).await;
            Ok((parked, first, Some(Next { queue: queue.clone(), depth: own.depth, many_stay })))
        }
        Err(error) => {
            progress.warn(format!("the messages in {parked} are passed over: {error}"));
            Ok((queue.clone(), own, None))
        }
    }
}

pub async fn close(reader: Reader, put_back: Option<PutBack>) {
    if let Some(put_back) = put_back {
        put_back.close().await;
    }
    reader.connection.close().await;
}

/// `many_stay` unless the command takes every message that it reads, bar mishaps.
pub async fn start(
    queue: &Queue,
    many_stay: bool,
    limit: Option<u64>,
    progress: &Progress,
) -> Result<Start> {
    let mut connection = queue.connection.dialer("queue")?.connect().await?;
    let mut channel = Survey::closed(&mut connection, QUESTIONS);
    lock(&mut channel, queue).await?;
    let kind = survey::kind(&mut channel, queue).await?;
    let is_quorum = kind == Kind::Quorum;
    let mut settings = Settings::ask(&mut channel, &queue.name, is_quorum.then_some(kind)).await?;
    let mut parked = None;
    if is_quorum {
        settings.add_policy(queue, channel.connection).await?;
        parked = parked_from(&mut channel, queue).await?;
    }
    let counts = match kind {
        Kind::Quorum => survey::depth(&mut channel, queue).await?,
        Kind::Classic => depth_after_returns(&mut channel, queue).await?,
    };
    channel
        .call(Request::CloseChannel)
        .await
        .map_err(|failure| failure.explain("close a channel", |_| None))?;
    let (depth, consumers) = (counts.map(|counts| counts.0), counts.map_or(0, |counts| counts.1));
    if depth.is_none() && (limit.is_none() || many_stay) {
        return Err(Error::fatal(format!(
            "the broker does not tell this user how many messages {queue} holds, so a pass over it could not end; grant the right to configure that queue"
        )));
    }
    if is_quorum {
        refuse_harm(queue, &settings, depth.unwrap_or(0), consumers, many_stay)?;
    }
    if consumers > 0 {
        let plural = if consumers == 1 { "" } else { "s" };
        progress.warn(format!(
            "{queue} has {consumers} live consumer{plural}: faucet does not see the messages that they hold or take meanwhile, and they may get the others late or out of order"
        ));
    }
    let put_back = if is_quorum { Some(PutBack::open(queue, progress).await?) } else { None };
    let gets = !is_quorum && (consumers > 0 || settings.auto_delete != Some(false));
    let has_ttl = is_quorum && settings.get("x-message-ttl").is_some();
    let by_bytes = settings.drops_by_bytes();
    let is_tight = by_bytes || settings.room(depth.unwrap_or(0)).is_some_and(|room| room < LARGEST);
    Ok(Start {
        reader: Reader::new(connection, queue, gets).await?,
        put_back,
        depth,
        has_ttl,
        is_tight,
        parked,
    })
}

/// A classic queue takes back the messages of closed channels one channel at a time, and answers
/// questions in between. So after another pass it is asked until its depth stops growing.
async fn depth_after_returns(
    channel: &mut Survey<'_>,
    queue: &Queue,
) -> Result<Option<(u64, usize)>> {
    let (mut counts, mut steady) = (survey::depth(channel, queue).await?, 0);
    for _ in 0..MOST_CHANNELS {
        let Some((before, _)) = counts.filter(|_| steady < 2) else { break };
        counts = survey::depth(channel, queue).await?;
        steady = if counts.is_some_and(|(depth, _)| depth > before) { 0 } else { steady + 1 };
    }
    Ok(counts)
}

fn refuse_harm(
    queue: &Queue,
    settings: &Settings,
    depth: u64,
    consumers: usize,
    many_stay: bool,
) -> Result<()> {
    if consumers > 0 && settings.get("x-single-active-consumer") == Some(&Header::Bool(true)) {
        return Err(Error::fatal(format!(
            "{queue} has a single active consumer, and gives its messages to no other; stop its consumers first"
        )));
    }
    let harm = match (settings.get("x-message-ttl"), settings.max_length()) {
        _ if !many_stay => return Ok(()),
        (Some(_), _) if !queue.restart_ttl => {
            "that would restart their TTL; pass --restart-ttl to let them live longer".to_owned()
        }
        // It takes one message more than its limit.
        (_, Some(most)) if settings.rejects_when_full() && depth > most + 1 => {
            let over = depth - most;
            format!(
                "it is {over} over its length limit and would refuse them; first move that many away, with --limit and no --where"
            )
        }
        _ => return Ok(()),
    };
    Err(Error::fatal(format!(
        "cannot go through quorum {queue} without harm: holding a message spends one of its deliveries, so those that stay must be published again, but {harm}"
    )))
}

/// Two passes at once would each see a part of the queue, and would shuffle a quorum queue. The
/// lock is an exclusive queue, so it goes with the connection. A user who may not make it does without.
async fn lock(channel: &mut Survey<'_>, queue: &Queue) -> Result<()> {
    let name = &format!("faucet.lock.{}", &queue.name[..queue.name.floor_char_boundary(240)]);
    let arguments = &Table(vec![("x-queue-type".into(), Header::String("classic".into()))]);
    let declare = Request::DeclareQueue {
        name,
        durable: false,
        exclusive: true,
        auto_delete: false,
        arguments,
    };
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match channel.call(declare).await {
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Refused(refusal)) if refusal.reason == Reason::Locked => {}
            _ => return Ok(()),
        }
        if Instant::now() >= deadline {
            return Err(Error::fatal(format!(
                "another faucet command is going through {queue}; wait until it ends"
            )));
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn parked_from(channel: &mut Survey<'_>, queue: &Queue) -> Result<Option<Queue>> {
    let name = format!("{}.parked", queue.name);
    if name.len() > 255 {
        return Ok(None);
    }
    match channel.depth(&name).await {
        Err(Failure::Broken(error)) => Err(error),
        Ok(Some(depth)) if depth.ready > 0 => Ok(Some(Queue { name, ..queue.clone() })),
        _ => Ok(None),
    }
}
