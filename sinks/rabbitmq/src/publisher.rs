//! The task that owns a sink's connection.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use faucet_common_amqp::wire::{Incoming, Reason, Refusal, Reply, Request};
use faucet_common_amqp::{Connection, Event, Failure};
use faucet_core::{Error, Link, Outcome, Receipt, Reporter, Result, RowError};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::confirms::Confirms;
use crate::dry_run::DRY_RUN_CHANNEL;
use crate::encoder::Encoded;
use crate::returns::Returned;
use crate::risk::is_about_the_exchange;
use crate::{CHANNEL, RabbitmqSink};

/// Rows are copied out for the socket about this much at a time.
const WRITE_BYTES: usize = 512 << 10;
/// A broker that owes confirms and has been silent this long is asked for a sign of life.
const PROBE_AFTER: Duration = Duration::from_secs(10);
/// After this long it counts as gone. That is well within the default publish timeout, so a dead
/// link is a lost connection and not a row's fault.
const DEAD_AFTER: Duration = Duration::from_secs(30);

type Write = (Vec<Result<Encoded, RowError>>, Reporter);
/// What ended the connection, and the broker's reason if it gave one.
type Ending = (Error, Option<Reason>);

pub struct Handle {
    writes: mpsc::UnboundedSender<Write>,
    ending: Arc<OnceLock<Ending>>,
    task: AbortOnDropHandle<Result<()>>,
}

impl Handle {
    pub fn publish(&self, rows: Vec<Result<Encoded, RowError>>) -> Receipt {
        let (reporter, receipt) = Receipt::pending();
        // If the task has crashed the reporter is dropped, which fails the run.
        let _ = self.writes.send((rows, reporter));
        receipt
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.get()
    }

    pub async fn close(self) -> Result<()> {
        drop(self.writes);
        self.task.await.map_err(|panic| Error::fatal(format!("the publisher crashed: {panic}")))?
    }
}

/// Declares and checks what the config names, then hands the connection to a new task.
pub async fn start(
    mut connection: Connection,
    config: &Arc<RabbitmqSink>,
    link: Link,
    dry_runs: bool,
) -> Result<Handle> {
    connection.open_channel(CHANNEL).await?;
    if let Some(exchange) = config.exchange.as_fixed().filter(|name| !name.is_empty()) {
        connection.ensure_exchange(CHANNEL, exchange, config.exchange_kind).await?;
    }
    for queue in &config.declare_queues {
        connection.declare_queue(CHANNEL, queue.declaration()).await?;
    }
    if config.confirm {
        connection.expect(CHANNEL, Request::SelectConfirms, "turn on publisher confirms").await?;
    }
    link.up();
    let now = Instant::now();
    let dry_runs = dry_runs && config.confirm && connection.channel_max() >= DRY_RUN_CHANNEL;
    let confirms = Confirms::new(config.publish_timeout_secs.0, dry_runs);
    let publisher = Publisher {
        config: Arc::clone(config),
        connection,
        confirms,
        link,
        blocked: false,
        owed_since: now,
        probed_at: now,
    };
    let (writes, receiver) = mpsc::unbounded_channel();
    let ending = Arc::default();
    Ok(Handle {
        writes,
        task: AbortOnDropHandle::new(tokio::spawn(publisher.run(receiver, Arc::clone(&ending)))),
        ending,
    })
}

struct Publisher {
    config: Arc<RabbitmqSink>,
    connection: Connection,
    confirms: Confirms,
    link: Link,
    blocked: bool,
    /// When the broker last confirmed, unblocked, or had nothing to confirm.
    owed_since: Instant,
    probed_at: Instant,
}

impl Publisher {
    async fn run(
        mut self,
        mut writes: mpsc::UnboundedReceiver<Write>,
        ended: Arc<OnceLock<Ending>>,
    ) -> Result<()> {
        let Err(error) = self.serve(&mut writes).await else { return self.close().await };
        ended.get_or_init(|| (error.clone(), self.connection.refused_for()));
        self.confirms.tracker.abandon(error.clone());
        self.link.down();
        drop(self);
        while let Some((_, reporter)) = writes.recv().await {
            reporter.report(Outcome::broken(error.clone()));
        }
        Ok(())
    }

    async fn serve(&mut self, writes: &mut mpsc::UnboundedReceiver<Write>) -> Result<()> {
        loop {
            let now = Instant::now();
            while self.connection.unsent() < WRITE_BYTES
                && let Some(row) = self.confirms.next_row(now)
            {
                self.connection.publish(CHANNEL, &row.head, &row.body);
            }
            self.send_dry_runs()?;
            self.confirms.tracker.expire(now, self.config.publish_timeout_secs.0);
            let wake =
                self.watch(now)?.into_iter().chain(self.confirms.tracker.next_deadline()).min();
            tokio::select! {
                biased;
                write = writes.recv() => {
                    let Some((rows, reporter)) = write else { return Ok(()) };
                    if self.confirms.tracker.is_empty() {
                        self.owed_since = Instant::now();
                    }
                    self.confirms.add(rows, reporter, Instant::now());
                }
                event = self.connection.next() => self.handle(event?)?,
                () = sleep_until(wake.unwrap_or(now)), if wake.is_some() => {}
            }
        }
    }

    fn send_dry_runs(&mut self) -> Result<()> {
        let Some(round) = self.confirms.dry_runs.take_unsent() else { return Ok(()) };
        self.connection.send(DRY_RUN_CHANNEL, Request::OpenChannel)?;
        self.connection.send(DRY_RUN_CHANNEL, Request::SelectTransactions)?;
        round.iter().try_for_each(|dry_run| {
            let blank = vec![0; dry_run.risks.body_bytes];
            self.connection.publish(DRY_RUN_CHANNEL, &dry_run.head, &blank);
            self.connection.send(DRY_RUN_CHANNEL, Request::Rollback)
        })
    }

    fn receive_dry_run(&mut self, reply: Reply, now: Instant) -> Result<()> {
        self.owed_since = now;
        if let Reply::ChannelClosed(refusal) = reply {
            if !self.confirms.dry_run_refused(&refusal, now) {
                return Err(self.refused(refusal));
            }
        } else if Request::Rollback.is_answered_by(&reply) {
            self.confirms.dry_run_accepted(now);
            if !self.confirms.dry_runs.is_under_way() {
                self.connection.send(DRY_RUN_CHANNEL, Request::CloseChannel)?;
            }
        } else if reply == Reply::CHANNEL_CLOSED {
            self.confirms.dry_runs.may_open = true;
        }
        Ok(())
    }

    /// Gives up on a broker that owes confirms and shows no reason, and says when to look again.
    fn watch(&mut self, now: Instant) -> Result<Option<Instant>> {
        if self.blocked || self.confirms.tracker.is_empty() {
            return Ok(None);
        }
        let silent_since = self.connection.heard_at().max(self.owed_since);
        if now >= silent_since + DEAD_AFTER {
            return Err(self.connection.silent(DEAD_AFTER));
        }
        // The engine waits for the late confirms of timed-out rows, so that wait needs an end.
        let overdue = self.owed_since + self.config.publish_timeout_secs.0 + DEAD_AFTER;
        if now >= overdue {
            return Err(Error::connection(format!(
                "{} has stopped confirming messages",
                self.connection.server()
            )));
        }
        if now >= silent_since.max(self.probed_at) + PROBE_AFTER {
            self.probed_at = now;
            self.connection.send(CHANNEL, Request::Qos { prefetch: 1 })?;
        }
        Ok(Some(overdue.min(silent_since.max(self.probed_at) + PROBE_AFTER)))
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        let now = Instant::now();
        match event {
            Event::On(channel, incoming) => self.receive(channel, incoming, now)?,
            Event::Flushed if self.config.confirm => {}
            Event::Flushed => {
                let all = Reply::Confirm { tag: u64::MAX, multiple: true, accepted: true };
                self.receive(CHANNEL, Incoming::Reply(all), now)?
            }
        }
        while let Some((channel, incoming)) = self.connection.next_buffered()? {
            self.receive(channel, incoming, now)?;
        }
        Ok(())
    }

    fn receive(&mut self, channel: u16, incoming: Incoming, now: Instant) -> Result<()> {
        match incoming {
            Incoming::Reply(reply) if channel == DRY_RUN_CHANNEL => {
                self.receive_dry_run(reply, now)?
            }
            Incoming::Message { route, properties, body } => {
                if !self.confirms.returned(Returned::new(&route, properties, body)) {
                    // Its row would otherwise be confirmed and count as delivered.
                    return Err(Error::fatal(format!(
                        "the broker returned a message with key {:?} that matches no row; a broker plugin may be rewriting messages",
                        route.routing_key
                    )));
                }
            }
            Incoming::Reply(Reply::Confirm { tag, multiple, accepted }) => {
                self.owed_since = now;
                if accepted {
                    self.link.progress();
                }
                self.confirms.confirmed(tag, multiple, accepted, now);
            }
            Incoming::Reply(Reply::Blocked(reason)) => {
                self.blocked = true;
                self.link.blocked(&reason.to_string());
            }
            Incoming::Reply(Reply::Unblocked) => {
                (self.blocked, self.owed_since) = (false, now);
                self.link.up();
            }
            Incoming::Reply(Reply::ChannelClosed(refusal)) => {
                if !self.config.confirm || !self.confirms.channel_closed(&refusal, now) {
                    return Err(self.refused(refusal));
                }
                // Not a call: publishes may follow at once, and an alarm could delay the answers.
                self.connection.send(CHANNEL, Request::OpenChannel)?;
                self.connection.send(CHANNEL, Request::SelectConfirms)?;
                self.owed_since = now;
            }
            Incoming::Reply(_) => {}
        }
        Ok(())
    }

    fn refused(&self, refusal: Refusal) -> Error {
        match self.config.fixed_exchange().filter(|_| is_about_the_exchange(&refusal)) {
            Some(exchange) => Failure::Refused(refusal)
                .explain(&format!("publish to exchange {exchange:?}"), |code| {
                    (code == Refusal::NOT_FOUND).then(|| self.connection.no_exchange(exchange))
                }),
            None => Error::fatal(format!(
                "the broker refused a message ({refusal}) and discarded those after it; set confirm: true, and such a row fails alone"
            )),
        }
    }

    async fn close(mut self) -> Result<()> {
        if self.blocked || !self.confirms.tracker.is_empty() {
            return Ok(());
        }
        // With no confirms, only this answer shows that the broker has read every message.
        if !self.config.confirm
            && let Err(failure) = self.connection.call(CHANNEL, Request::CloseChannel).await
        {
            return Err(match failure {
                Failure::Refused(refusal) => self.refused(refusal),
                Failure::Broken(error) => error,
            });
        }
        self.connection.close().await;
        Ok(())
    }
}
