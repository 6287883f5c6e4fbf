//! Finds a way to go through a queue without harm, or refuses before it takes a message.

use std::time::Duration;

use faucet_common_amqp::Failure;
use faucet_common_amqp::wire::{Reason, Request};
use faucet_core::record::{Header, Table};
use faucet_core::{Error, Result};
use faucet_source_rabbitmq::Survey;
use tokio::time::{Instant, sleep};

use super::put_back::PutBack;
use super::reader::{QUESTIONS, Reader};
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
    progress.update(|report| (report.queue, report.kind) = (queue.name.clone(), kind));
    let is_quorum = kind == Kind::Quorum;
    let mut settings = Settings::ask(&mut channel, &queue.name, is_quorum.then_some(kind)).await?;
    if is_quorum {
        settings.add_policy(queue, channel.connection).await?;
        warn_of_parked(&mut channel, queue, progress).await?;
    }
    let counts = survey::depth(&mut channel, queue).await?;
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
    })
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

async fn warn_of_parked(
    channel: &mut Survey<'_>,
    queue: &Queue,
    progress: &Progress,
) -> Result<()> {
    let parked = format!("{}.parked", queue.name);
    if parked.len() > 255 {
        return Ok(());
    }
    match channel.depth(&parked).await {
        Err(Failure::Broken(error)) => return Err(error),
        Ok(Some(depth)) if depth.ready > 0 => progress.warn(format!(
            "a pipeline has parked {} more of its messages in queue {parked:?}, which this command does not read",
            depth.ready
        )),
        _ => {}
    }
    Ok(())
}
