//! The checks of `faucet doctor`. None of them moves a message or creates anything.

use bytes::BytesMut;
use faucet_core::record::{Header, Message, Table};
use faucet_core::{Checkup, Error, Result};

use crate::wire::{Incoming, Publish, Reason, Refusal, Reply, Request};
use crate::{Binding, Connection, ConnectionConfig, Event, ExchangeKind, Failure, Queue};

/// A refusal costs its channel, so each check opens this one anew.
const CHANNEL: u16 = 1;

pub struct Examiner {
    connection: Connection,
    channel_is_open: bool,
    /// Whether the broker blocks publishers.
    alarmed: bool,
}

impl Examiner {
    /// Logs in at each URL and looks for an alarm. It fails only if none lets it in.
    pub async fn connect(config: &ConnectionConfig, checkup: &mut Checkup) -> Result<Self> {
        let (mut working, mut failures) = (None, Vec::new());
        for mut dialer in config.dialer("doctor")?.split() {
            match dialer.connect().await {
                Ok(connection) => {
                    let server = connection.server();
                    checkup.pass(format!("logged in to {server}, vhost {:?}", server.vhost));
                    let alarmed = examine_alarms(connection, checkup).await?;
                    working.get_or_insert((dialer, alarmed));
                }
                Err(error) => failures.push(error),
            }
        }
        let Some((mut dialer, alarmed)) = working else {
            let causes: Vec<_> = failures.iter().map(Error::to_string).collect();
            return Err(Error::fatal(causes.join("; ")));
        };
        for error in failures {
            match error.is_connection() {
                true => checkup.warn(format!("{error}; a run would fail over to another URL")),
                false => checkup.fail(error),
            }
        }
        Ok(Self { connection: dialer.connect().await?, channel_is_open: false, alarmed })
    }

    /// An exchange with a `kind` is one that a run would declare. Gives whether it may exist.
    pub async fn exchange(
        &mut self,
        name: &str,
        kind: Option<ExchangeKind>,
        checkup: &mut Checkup,
    ) -> Result<bool> {
        let found = self.ask(Request::DeclareExchange { name, kind: None }).await;
        if kind.is_none() && found.as_ref().is_err_and(Failure::is_forbidden) {
            checkup.warn(hidden("exchange", name));
            return Ok(true);
        }
        let found = present(found, &format!("use exchange {name:?}"))?.is_some();
        match (found, kind) {
            (true, _) => {
                // Declaring what exists changes nothing, and shows whether the settings match.
                let matches = self.connection.ensure_exchange(CHANNEL, name, kind).await;
                self.channel_is_open = matches.is_ok();
                checkup.note(matches.map(|()| format!("exchange {name:?} exists")));
            }
            (false, Some(_)) => checkup.pass(format!("exchange {name:?} will be declared")),
            (false, None) => checkup.fail(self.connection.no_exchange(name)),
        }
        Ok(found)
    }

    /// A queue that must exist, or else `cure` applies. Gives whether it may.
    pub async fn queue(&mut self, name: &str, cure: &str, checkup: &mut Checkup) -> Result<bool> {
        let found = self.ask(Request::InspectQueue { name }).await;
        if found.as_ref().is_err_and(Failure::is_forbidden) {
            checkup.warn(hidden("queue", name));
            return Ok(true);
        }
        let depth = depth(found, name)?;
        match depth {
            Some(ready) => checkup.pass(holding(name, ready)),
            None => {
                let vhost = &self.connection.server().vhost;
                checkup.fail(format!("queue {name:?} does not exist on vhost {vhost:?}; {cure}"));
            }
        }
        Ok(depth.is_some())
    }

    /// A queue that a run would declare and bind. Gives whether it exists.
    pub async fn declared_queue(
        &mut self,
        queue: Queue<'_>,
        checkup: &mut Checkup,
    ) -> Result<bool> {
        let name = queue.name;
        let depth = depth(self.ask(Request::InspectQueue { name }).await, name)?;
        if let Some(ready) = depth {
            let unbound = Queue { bindings: &[], ..queue };
            let matches = self.connection.declare_queue(CHANNEL, unbound).await;
            self.channel_is_open = matches.is_ok();
            checkup.note(matches.map(|()| holding(name, ready)));
        } else {
            checkup.pass(format!("queue {name:?} will be declared"));
        }
        Ok(depth.is_some() && self.channel_is_open)
    }

    /// The exchanges of `bindings`, less one that the run declares before it binds.
    pub async fn bindings(
        &mut self,
        bindings: &[Binding],
        declared: Option<&str>,
        checkup: &mut Checkup,
    ) -> Result<()> {
        let mut seen: Vec<&str> = declared.into_iter().collect();
        for Binding { exchange, exchange_kind, .. } in bindings {
            if !seen.contains(&exchange.as_str()) {
                seen.push(exchange);
                self.exchange(exchange, *exchange_kind, checkup).await?;
            }
        }
        Ok(())
    }

    /// Asks for a consumer with a priority that is no number. RabbitMQ checks the right to read
    /// before the arguments, so the refusal tells, and no consumer starts.
    pub async fn may_consume(&mut self, queue: &str, checkup: &mut Checkup) -> Result<()> {
        let arguments = Table(vec![("x-priority".into(), Header::String("faucet doctor".into()))]);
        match self
            .ask(Request::Consume { queue, tag: "faucet-doctor", arguments: &arguments })
            .await
        {
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Refused(refusal))
                if refusal.code == Refusal::FORBIDDEN || refusal.is_missing() =>
            {
                checkup.fail(
                    Failure::Refused(refusal)
                        .explain(&format!("consume queue {queue:?}"), |_| None),
                );
            }
            _ => checkup.pass(format!("the user may consume queue {queue:?}")),
        }
        Ok(())
    }

    /// Publishes in a transaction that is never committed, so the broker checks the right to
    /// write and routes nothing.
    pub async fn may_publish(&mut self, exchange: &str, checkup: &mut Checkup) -> Result<()> {
        if self.alarmed {
            return Ok(());
        }
        let what = format!("publish to exchange {exchange:?}");
        let began = self.ask(Request::SelectTransactions).await;
        began.map_err(|failure| failure.explain(&what, |_| None))?;
        self.connection.send_frames(&heading(exchange, 0, &self.connection)?);
        match self.ask(Request::Qos { prefetch: 1 }).await {
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Refused(refusal)) if refusal.reason != Reason::TopicPermission => {
                checkup.fail(Failure::Refused(refusal).explain(&what, |_| None));
            }
            _ => checkup.pass(format!("the user may {what}")),
        }
        Ok(())
    }

    pub async fn close(self) {
        self.connection.close().await;
    }

    async fn ask(&mut self, request: Request<'_>) -> Result<Reply, Failure> {
        if !self.channel_is_open {
            self.connection.open_channel(CHANNEL).await?;
        }
        let answer = self.connection.call(CHANNEL, request).await;
        self.channel_is_open = answer.is_ok();
        answer
    }
}

fn hidden(kind: &str, name: &str) -> String {
    format!(
        "not checked: {kind} {name:?} itself, since the broker does not let this user look at it"
    )
}

fn depth(answer: Result<Reply, Failure>, name: &str) -> Result<Option<u32>> {
    Ok(present(answer, &format!("use queue {name:?}"))?.map(|reply| match reply {
        Reply::Queue { ready, .. } => ready,
        _ => 0,
    }))
}

fn holding(queue: &str, ready: u32) -> String {
    format!("queue {queue:?} exists; messages ready: {ready}")
}

/// `None` if the broker has no such thing.
fn present(answer: Result<Reply, Failure>, what: &str) -> Result<Option<Reply>> {
    match answer {
        Ok(reply) => Ok(Some(reply)),
        Err(Failure::Refused(refusal)) if refusal.is_missing() => Ok(None),
        Err(failure) => Err(failure.explain(what, |_| None)),
    }
}

/// The frames that go before a message's body.
fn heading(exchange: &str, body_bytes: usize, connection: &Connection) -> Result<BytesMut> {
    let mut frames = BytesMut::new();
    let publish = Publish {
        channel: CHANNEL,
        exchange: exchange.as_bytes(),
        routing_key: b"",
        mandatory: false,
        message: &Message::default(),
        body_bytes,
    };
    let encoded = publish.encode(&mut frames, connection.frame_max());
    encoded.map(|()| frames).map_err(|oversize| Error::config(oversize.to_string()))
}

/// RabbitMQ tells a connection of an alarm on reading a message's header frame. So this starts a
/// message and never sends its body. A broker with no alarm reads on, and answers what follows.
async fn examine_alarms(mut connection: Connection, checkup: &mut Checkup) -> Result<bool> {
    connection.open_channel(CHANNEL).await?;
    connection.send_frames(&heading("", 1, &connection)?);
    connection.send(CHANNEL + 1, Request::OpenChannel)?;
    loop {
        match connection.next().await? {
            Event::On(_, Incoming::Reply(Reply::Blocked(reason))) => {
                checkup.warn(format!(
                    "{} has raised an alarm ({reason}) and blocks every publisher until it clears; find the node with `rabbitmq-diagnostics alarms`, then drain queues or free memory or disk there",
                    connection.server()
                ));
                return Ok(true);
            }
            Event::On(_, Incoming::Reply(reply)) if Request::OpenChannel.is_answered_by(&reply) => {
                checkup.pass("no alarm is raised");
                connection.close().await;
                return Ok(false);
            }
            _ => {}
        }
    }
}
