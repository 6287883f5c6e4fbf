//! A RabbitMQ queue as a store. A message that stays is published to the queue's tail, and
//! acknowledged once that is confirmed: a requeue would spend one of a quorum message's deliveries.

use std::fmt;
use std::sync::{Arc, Mutex};

use faucet_common_amqp::wire::Refusal;
use faucet_common_amqp::{ConnectionConfig, Failure};
use faucet_core::consume::{Bounds, Mode};
use faucet_core::record::{Header, Message, Position, Table, Text};
use faucet_core::{Control, Error, Pipeline, Record, Result};
use faucet_sink_rabbitmq::RabbitmqSink;
use faucet_source_rabbitmq::RabbitmqSource;

use super::Look;
use crate::lock;
use crate::run::{Ends, Holds, Map, Mapped, Resume, SharedSorter, Sorter};

/// The header that says how a message first came to a queue in which it has stayed.
pub const ARRIVAL_HEADER: &str = "x-faucet-arrival";

#[derive(Debug, Clone)]
pub struct DlqQueue {
    pub connection: ConnectionConfig,
    pub name: String,
}

impl DlqQueue {
    /// The queue that a sink routes to or declares, unless `name` gives it.
    pub fn fed_by(sink: &RabbitmqSink, name: Option<&str>) -> Result<Self> {
        let declared = match sink.declare_queues.as_slice() {
            [only] => Some(only.name.as_str()),
            _ => None,
        };
        let name = name.or(sink.fixed_queue()).or(declared).ok_or_else(|| {
            Error::config("the dlq's config does not say which queue holds its letters; name it with --from-queue")
        })?;
        Ok(Self { connection: sink.connection.clone(), name: name.to_owned() })
    }

    pub(crate) async fn look(&self, sorter: SharedSorter, look: Look) -> Result<()> {
        match self.known_depth().await? {
            0 => return Ok(()),
            ready if !look.requeue => {
                return Err(Error::config(format!(
                    "{self} holds {ready} ready, and AMQP cannot peek at a queue; pass --requeue to take each message and publish it to the same queue again, which loses none and spends no delivery, but may repeat some if it is killed"
                )));
            }
            _ => {}
        }
        let mut pipeline = self.pipeline("inspect", |record: &Record| Ok(record.clone()));
        self.ends().attach(&mut pipeline, Arc::new(Mutex::new(KeepAll(sorter))), Holds::Messages);
        let control = Control::default();
        (look.on_start)(&control)?;
        pipeline.run(&control).await
    }

    /// How many messages are ready in it, unless the broker does not let this user look.
    pub async fn depth(&self) -> Result<Option<u32>> {
        let mut connection = self.connection.dialer("recovery")?.connect().await?;
        connection.open_channel(1).await?;
        let depth = connection.queue_depth(1, &self.name).await;
        let vhost = &connection.server().vhost;
        let missing =
            format!("{self} does not exist on vhost {vhost:?}; check its name and the URL");
        connection.close().await;
        if depth.as_ref().is_err_and(Failure::is_forbidden) {
            return Ok(None);
        }
        depth.map(Some).map_err(|failure| {
            failure.explain(&format!("use {self}"), |code| {
                (code == Refusal::NOT_FOUND).then_some(missing)
            })
        })
    }

    /// Its depth, without which a pass over it would take the messages that stay again and again.
    pub async fn known_depth(&self) -> Result<u32> {
        self.depth().await?.ok_or_else(|| {
            Error::fatal(format!(
                "the broker does not tell this user how many messages {self} holds, so a pass over it could not end; grant the right to configure that queue"
            ))
        })
    }

    /// Its source takes as many messages as there are at the start.
    pub(crate) fn ends(&self) -> Ends {
        let name = Text::from(self.name.as_str());
        let address = move |record: &Record| {
            Ok(addressed(record, labelled(message_of(record), &name), name.clone()))
        };
        let sink = Mapped::new(Arc::new(self.sink()), address);
        Ends { source: Arc::new(self.source()), sink: Arc::new(sink) }
    }

    /// A pipeline on this broker, whose sink sends what `address` makes of each record, with any
    /// `CC` and `BCC` that it leaves.
    pub(crate) fn pipeline(&self, name: &str, address: impl Map) -> Pipeline {
        let sink = RabbitmqSink { keeps_copies: true, ..self.sink() };
        Pipeline::linear(name, self.source(), Mapped::new(Arc::new(sink), address))
    }

    /// It has the default exchange and no routing key, so that it uses each message's. A template
    /// for that would let a field in the body choose the queue.
    fn sink(&self) -> RabbitmqSink {
        RabbitmqSink { connection: self.connection.clone(), ..RabbitmqSink::default() }
    }

    fn source(&self) -> RabbitmqSource {
        RabbitmqSource {
            connection: self.connection.clone(),
            queue: Some(self.name.clone()),
            bounds: Bounds { mode: Mode::Static, ..Bounds::default() },
            ..RabbitmqSource::default()
        }
    }
}

impl fmt::Display for DlqQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {:?}", self.name)
    }
}

/// Lets a sorter see each row, and keeps them all.
struct KeepAll(SharedSorter);

impl Sorter for KeepAll {
    fn sort(&mut self, stored: &Record) -> Option<(Record, Resume)> {
        lock(&self.0).sort(stored);
        None
    }
}

/// Notes in a header what a trip to the queue's tail would erase, unless an earlier trip has.
fn labelled(mut message: Message, queue: &Text) -> Message {
    let texts = [
        ("exchange", message.exchange.clone().filter(|name| !name.is_empty())),
        ("routing_key", message.routing_key.clone().filter(|key| key != queue)),
        ("user_id", message.properties.user_id.clone()),
    ];
    let entry = |(name, text): (&str, Option<Text>)| Some((name.into(), Header::String(text?)));
    let label: Vec<_> = texts.into_iter().filter_map(entry).collect();
    if !label.is_empty() && message.header(ARRIVAL_HEADER).is_none() {
        message.set_header(ARRIVAL_HEADER.into(), Header::Table(Table(label)));
    }
    message
}

pub fn message_of(record: &Record) -> Message {
    record.view().message().ok().flatten().cloned().unwrap_or_default()
}

/// The record with `message` as its metadata, to be published under `key`.
pub fn addressed(record: &Record, message: Message, key: Text) -> Record {
    let mut record = record.clone().with_metadata(Message { routing_key: Some(key), ..message });
    // The sink would refuse to send a message to the queue that it came from.
    record.position = Position::row(record.position.at);
    record
}
