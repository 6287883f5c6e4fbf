//! One task's claim on one queue. It outlasts connections, opens the queue's channel, and does on
//! it what the [`Consumer`] decides.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use faucet_common_amqp::wire::{Reason, Refusal, Reply, Request};
use faucet_common_amqp::{Connection, Failure, QueueType};
use faucet_core::policy::Outage;
use faucet_core::record::{Header, Table};
use faucet_core::{Error, QueueMetrics, Record, Result};

use crate::machine::{Consumer, Queue, Survey};
use crate::parking::Report;
use crate::shared::Shared;
use crate::survey::{Channel, depth_in, explain};
use crate::{OnQueueFailure, parking};

pub const PLACEHOLDER_TAG: &str = "faucet-placeholder";
const DELETED: &str = "was deleted; create it and run again, or set on_queue_failure: skip_and_continue to wait for it";
/// A skipped queue is asked for at least this often.
const LONGEST_SKIP: Duration = Duration::from_secs(5);
/// How long a queue may still seem to exist after its consumers are told that it is deleted.
/// Consuming during the deletion would cost the whole connection.
const DELETION_TIME: Duration = Duration::from_secs(1);

/// The answers so far that each cost a channel. The broker may count a closed channel against a
/// user's limit for a moment, and then ends the connection, so the next attempt goes on from here.
#[derive(Default)]
struct Findings {
    kind: Option<Option<QueueType>>,
    has_parking_queue: Option<bool>,
    is_depth_hidden: bool,
}

pub struct Subscription {
    pub name: String,
    pub channel: u16,
    pub consumer: Consumer<Record>,
    pub metrics: QueueMetrics,
    /// Stands for this subscription in the labels of what it parks.
    pub stamp: i64,
    /// Why the last attempt to park failed, if it did.
    pub parking_failure: Option<Error>,
    has_parked: bool,
    /// When to open a channel, while it has none.
    attach_at: Option<Instant>,
    member: usize,
    parking_name: String,
    findings: Findings,
    kind: Option<QueueType>,
    was_attached: bool,
    outage: Outage,
    /// How often in a row it has been found deleted, locked or forbidden.
    skips: u32,
}

impl Subscription {
    /// `queue` and `member` are its indexes among the source's queues and subscriptions.
    pub fn new(name: &str, queue: usize, member: usize, channel: u16, shared: &Shared) -> Self {
        let now = Instant::now();
        Self {
            name: name.to_owned(),
            channel,
            consumer: Consumer::new(shared.settings, queue, member, now),
            metrics: shared.context.monitor.queue(name),
            stamp: RandomState::new().hash_one(now).cast_signed(),
            parking_failure: None,
            has_parked: false,
            attach_at: Some(now),
            member,
            parking_name: parking::name_for(name).unwrap_or_default(),
            findings: Findings::default(),
            kind: None,
            was_attached: false,
            outage: shared.context.retry.outage(),
            skips: 0,
        }
    }

    pub fn is_attached(&self) -> bool {
        self.attach_at.is_none()
    }

    /// How many deliveries a redelivered message has spent, going by its count. One whose headers
    /// cannot be read may have spent any number.
    pub fn spent(&self, count: Option<&Header>, is_unreadable: bool) -> u64 {
        match self.kind {
            Some(QueueType::Classic | QueueType::Stream) => 0,
            _ if is_unreadable => u64::MAX - 1,
            _ => count.and_then(Header::as_i64).map_or(0, |count| count.max(0) as u64),
        }
    }

    /// Opens a channel and makes sure of the queue, without consuming yet.
    pub async fn attach(&mut self, connection: &mut Connection, shared: &Shared) -> Result<()> {
        let surveyed = self.survey(&mut Channel::closed(connection, self.channel), shared).await;
        if !connection.is_broken() {
            self.findings = Findings::default();
        }
        let survey = surveyed?;
        if survey.depth.is_none() && shared.settings.is_static && !self.was_attached {
            tracing::warn!(
                "{}: this user may not ask for the depth of queue {:?}, so the run ends when it is idle; grant the right to configure it",
                shared.name(),
                self.name
            );
        }
        if std::mem::take(&mut self.skips) > 0 {
            tracing::info!("{}: queue {:?} is back", shared.name(), self.name);
        }
        (self.attach_at, self.kind, self.was_attached) = (None, survey.kind, true);
        self.metrics.up.set(1);
        self.metrics.lag.set(survey.depth.map_or(0, |depth| depth.ready) as f64);
        shared.with_group(|group, now| self.consumer.attached(survey, now, group));
        Ok(())
    }

    async fn survey(&mut self, channel: &mut Channel<'_>, shared: &Shared) -> Result<Survey> {
        let (name, config, found) = (&*self.name, &shared.config, &mut self.findings);
        let vhost = &channel.connection.server().vhost;
        let missing = match self.was_attached {
            true => DELETED.to_owned(),
            false => format!(
                "does not exist on vhost {vhost:?}; create it, or set declare_queue to declare it"
            ),
        };
        let refused = |failure| explain(failure, name, &missing);
        if let Some(queue) = config.declaration(name).filter(|_| !shared.settings.is_peeking) {
            found.kind = found.kind.or(queue.kind.map(Some));
            channel.open().await?;
            channel.connection.declare_queue(channel.number, queue).await?;
        }
        let kind = match found.kind {
            _ if config.reads_streams() => Some(QueueType::Stream),
            Some(kind) => kind,
            None => *found.kind.insert(channel.kind(name).await.map_err(refused)?),
        };
        let parking = &*self.parking_name;
        let may_have_parked = matches!(kind, None | Some(QueueType::Quorum)) && !parking.is_empty();
        if may_have_parked && found.has_parking_queue.is_none() {
            found.has_parking_queue = Some(match channel.kind(parking).await {
                Ok(kind) => kind != Some(QueueType::Stream),
                Err(Failure::Refused(refusal))
                    if refusal.is_missing() || refusal.code == Refusal::FORBIDDEN =>
                {
                    false
                }
                Err(failure) => return Err(explain(failure, parking, DELETED)),
            });
        }
        let is_return_free = config.is_return_free(channel.connection, shared.settings.is_peeking);
        let mut survey = Survey { kind, depth: None, parked: None, is_return_free };
        if found.has_parking_queue == Some(true) {
            survey.parked = Some(0);
            if !found.is_depth_hidden {
                let depth = channel.depth(parking).await;
                let depth =
                    depth.map_err(|failure| as_passing(explain(failure, parking, "is gone")))?;
                (survey.parked, found.is_depth_hidden) =
                    (Some(depth.map_or(0, |depth| depth.ready)), depth.is_none());
            }
        }
        if !found.is_depth_hidden {
            survey.depth = channel.depth(name).await.map_err(refused)?;
            found.is_depth_hidden = survey.depth.is_none();
        }
        channel.open().await?;
        Ok(survey)
    }

    /// Attaches again if it is time to. Only a lost connection is an error here.
    pub async fn retry(&mut self, connection: &mut Connection, shared: &Shared) -> Result<()> {
        if self.skips > 0 {
            shared.with_group(|group, now| group.quiet(self.member, now));
        }
        if self.attach_at.is_none_or(|at| Instant::now() < at) {
            return Ok(());
        }
        match self.attach(connection, shared).await {
            Ok(()) => {}
            Err(error) if connection.is_broken() => return Err(error),
            // The connection that was lost holds its exclusive queue until the broker notices.
            Err(error)
                if shared.config.exclusive && connection.refused_for() == Some(Reason::Locked) =>
            {
                self.failed(as_passing(error), shared);
            }
            Err(error) => self.failed(error, shared),
        }
        Ok(())
    }

    /// Starts a consumer, or with no `window` the placeholder. Only a lost connection is an error here.
    pub async fn consume(
        &mut self,
        connection: &mut Connection,
        from: Queue,
        window: Option<usize>,
        tag: &str,
        shared: &Shared,
    ) -> Result<()> {
        let (tag, arguments) = match (window, from) {
            (Some(_), Queue::Main) => (tag, shared.config.consumer_arguments.table()),
            (Some(_), Queue::Parking) => (tag, Table::default()),
            (None, _) => {
                (PLACEHOLDER_TAG, Table(vec![("x-priority".into(), Header::I32(i32::MIN))]))
            }
        };
        let prefetch = window.unwrap_or(1).try_into().unwrap_or(u16::MAX);
        connection.send(self.channel, Request::Qos { prefetch })?;
        let queue = self.name_of(from);
        let consume = Request::Consume { queue, tag, arguments: &arguments };
        let error = match connection.call(self.channel, consume).await {
            Ok(_) => {
                self.outage.over();
                return Ok(());
            }
            Err(Failure::Broken(error))
                if window.is_none() && connection.refused_for() == Some(Reason::ConsumerLimit) =>
            {
                self.consumer.placeholder_refused();
                return Err(Error::connection(error.to_string()));
            }
            Err(Failure::Broken(error)) => return Err(error),
            // This queue takes no such consumer, and each try would be an error in the broker's log.
            Err(Failure::Refused(refusal))
                if window.is_none() && refusal.reason != Reason::Permission =>
            {
                self.consumer.placeholder_refused();
                self.detach(shared, drop);
                return Ok(());
            }
            Err(failure) if from == Queue::Parking => {
                as_passing(explain(failure, queue, "is gone"))
            }
            Err(failure) => explain(failure, queue, DELETED),
        };
        self.detach(shared, drop);
        self.failed(error, shared);
        Ok(())
    }

    pub fn name_of(&self, queue: Queue) -> &str {
        match queue {
            Queue::Main => &self.name,
            Queue::Parking => &self.parking_name,
        }
    }

    /// Takes a method from its channel. Only a lost connection is an error here.
    pub async fn receive(
        &mut self,
        reply: Reply,
        connection: &mut Connection,
        shared: &Shared,
    ) -> Result<()> {
        if let Some(mut depth) = depth_in(&reply) {
            if !depth.may_be_leaderless() {
                self.outage.over();
            }
            // A stream's depth never falls, so it says nothing of what is left to read.
            if shared.config.reads_streams() {
                depth.ready = 0;
            }
            if self.consumer.reading() == Queue::Main {
                self.metrics.lag.set(depth.ready as f64);
            }
            shared.with_group(|group, now| self.consumer.probed(depth, now, group));
        }
        match reply {
            Reply::Cancelled => shared.with_group(|group, _| self.consumer.cancelled(group)),
            Reply::ConsumerLost => {
                let cause = "the broker ended its consumer, as it does when the queue is deleted or at its consumer_timeout";
                self.reopen(connection, cause, shared).await?;
                self.attach_at = self.attach_at.max(Some(Instant::now() + DELETION_TIME));
            }
            // If the cause lasts, the next survey finds it.
            Reply::ChannelClosed(refusal) => {
                self.detach(shared, drop);
                let cause =
                    format!("the broker closed the channel of queue {:?}: {refusal}", self.name);
                self.failed(Error::connection(cause), shared);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn take_report(&mut self, report: Report, shared: &Shared) {
        let (who, name, now) = (shared.name(), &self.name, Instant::now());
        let failure = match report {
            Report::Looked(depth) => return self.consumer.looked(depth, now),
            Report::Blocked(cause) => cause,
            Report::Parked(Err(cause)) => {
                self.consumer.parked(false, now);
                cause
            }
            Report::Parked(Ok(messages)) => {
                if messages > 0 && !std::mem::replace(&mut self.has_parked, true) {
                    tracing::warn!(
                        "{who}: redelivered messages of queue {name:?} are parked in queue {:?}, safe from its delivery limit; faucet reads them from there before any other",
                        self.parking_name
                    );
                }
                self.parking_failure = None;
                return self.consumer.parked(true, now);
            }
        };
        if self.parking_failure.is_none() {
            tracing::warn!(
                "{who}: cannot park the redelivered messages of queue {name:?}: {failure}"
            );
        }
        self.parking_failure = Some(failure);
    }

    /// Answers all that it holds and closes its channel, to open another later.
    pub async fn reopen(
        &mut self,
        connection: &mut Connection,
        cause: &str,
        shared: &Shared,
    ) -> Result<()> {
        self.answer_all(connection, shared)?;
        self.close_channel(connection).await?;
        self.failed(Error::connection(format!("queue {:?}: {cause}", self.name)), shared);
        Ok(())
    }

    /// Lets go of its channel. Gives how many frames that took.
    pub fn answer_all(&mut self, connection: &mut Connection, shared: &Shared) -> Result<usize> {
        let mut answers = Vec::new();
        self.detach(shared, |answer| answers.push(answer));
        answers.iter().try_for_each(|answer| connection.send(self.channel, *answer))?;
        Ok(answers.len())
    }

    /// The broker answers once it has taken in every acknowledgement.
    pub async fn close_channel(&self, connection: &mut Connection) -> Result<()> {
        match connection.call(self.channel, Request::CloseChannel).await {
            Err(Failure::Broken(error)) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn detach(&mut self, shared: &Shared, last_answers: impl FnMut(Request<'static>)) {
        if self.is_attached() {
            self.attach_at = Some(Instant::now());
            self.metrics.up.set(0);
            shared.with_group(|group, now| self.consumer.detached(now, group, last_answers));
        }
    }

    /// It has no channel. A connection error, such as the queue's node being down, is waited out;
    /// any other is the queue's failure.
    fn failed(&mut self, error: Error, shared: &Shared) {
        let who = shared.name();
        if shared.done.is_cancelled() {
            return tracing::warn!("{who}: {error}");
        }
        let wait = if error.is_connection() { self.outage.failed(who, &error) } else { Err(error) };
        let wait = match (wait, shared.config.on_queue_failure) {
            (Ok(wait), _) => wait,
            (Err(error), OnQueueFailure::FailFast) => return shared.fail(error),
            (Err(error), OnQueueFailure::SkipAndContinue) => {
                if self.skips == 0 {
                    tracing::warn!("{who}: {error}; going on without it until it is back");
                }
                self.skips = self.skips.saturating_add(1);
                shared.context.retry.delay(self.skips).min(LONGEST_SKIP)
            }
        };
        self.attach_at = Some(Instant::now() + wait);
    }
}

fn as_passing(error: Error) -> Error {
    Error::connection(error.to_string())
}
