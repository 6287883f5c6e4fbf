//! Publishes the messages that stay in a quorum queue to its tail. Giving one back would spend one
//! of its deliveries, and AMQP does not tell how many it has.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use faucet_common_amqp::wire::{Incoming, Publish, Reply, Request};
use faucet_common_amqp::{Connection, Event, Failure};
use faucet_core::record::{Header, Message, Table, Text};
use faucet_core::{Error, Record, Result};
use tokio::time::{Instant, timeout};

use super::in_hand::InHand;
use crate::queue::{Progress, Queue, headers, inlet};
use crate::store::queue::{ARRIVAL_HEADER, message_of};

const CHANNEL: u16 = 1;
const RETRY_AFTER: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(20);
/// Headers that the queue sets anew.
const PER_DELIVERY: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

pub struct PutBack {
    pub connection: Connection,
    queue: Queue,
    progress: Progress,
    inlet: String,
    /// Unset until a message needs the inlet.
    has_inlet: Option<bool>,
    login: Option<String>,
    head: BytesMut,
    /// Each publish's tag, and its message's number.
    unconfirmed: VecDeque<(u64, u64)>,
    last_tag: u64,
    /// No message from this number on has been published yet.
    untried: u64,
    /// Set from a refusal until the next try.
    retry_at: Option<Instant>,
    refusing_since: Option<Instant>,
    /// How many copies have an `expiration`, which starts anew.
    pub expiring: u64,
}

impl PutBack {
    /// Fails unless copies can be published now, since by the first copy it is too late to refuse.
    pub async fn open(queue: &Queue, progress: &Progress) -> Result<Self> {
        let mut connection = queue.connection.dialer("queue put-back")?.connect().await?;
        if let Some(cure) = obstacle(&mut connection).await? {
            return Err(Error::fatal(format!(
                "cannot go through quorum {queue} without harm: holding a message spends one of its deliveries, so those that stay must be published again, but {cure}"
            )));
        }
        let mut put_back = Self {
            login: inlet::login(&connection),
            connection,
            queue: queue.clone(),
            progress: progress.clone(),
            inlet: inlet::name(&queue.name, &queue.name),
            has_inlet: None,
            head: BytesMut::new(),
            unconfirmed: VecDeque::new(),
            last_tag: 0,
            untried: 0,
            retry_at: None,
            refusing_since: None,
            expiring: 0,
        };
        put_back.renew_channel().await?;
        Ok(put_back)
    }

    /// A full queue goes on refusing a channel until it is well below its limit, but takes from a
    /// new one as soon as it is within it.
    async fn renew_channel(&mut self) -> Result<()> {
        self.last_tag = 0;
        self.connection.expect(CHANNEL, Request::CloseChannel, "close a channel").await?;
        self.connection.open_channel(CHANNEL).await?;
        self.connection.expect(CHANNEL, Request::SelectConfirms, "ask for confirms").await
    }

    pub fn is_idle(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// The queue is full, and has room only if more is taken from it.
    pub fn is_refused(&self) -> bool {
        self.refusing_since.is_some()
    }

    /// Publishes all that is due, and shows each to `copied`, once.
    pub async fn publish(
        &mut self,
        in_hand: &mut InHand,
        mut copied: impl FnMut(&Record),
    ) -> Result<()> {
        if let Some(retry_at) = self.retry_at {
            if !self.is_idle() || Instant::now() < retry_at {
                return Ok(());
            }
            if self.refusing_since.is_some_and(|since| since.elapsed() > PATIENCE) {
                return Err(Error::fatal(format!(
                    "{} is over its length limit, and refuses to take back the last of its own messages; they have each spent a delivery, so raise the limit before you try again",
                    self.queue
                )));
            }
            self.retry_at = None;
            self.renew_channel().await?;
        }
        while let Some((number, record)) = in_hand.next_to_copy() {
            let message = message_of(&record);
            let is_needed = inlet::is_needed(&message, &self.queue.name);
            if is_needed && self.has_inlet.is_none() {
                self.open_inlet().await?;
            }
            if self.send(&record, message, is_needed && self.has_inlet == Some(true)) {
                if number >= self.untried {
                    self.untried = number + 1;
                    copied(&record);
                }
                self.last_tag += 1;
                self.unconfirmed.push_back((self.last_tag, number));
            } else {
                in_hand.cannot_copy(number);
                self.progress.warn(format!(
                    "a message in {} has headers too large to publish again, so it was given back, which spent one of its deliveries",
                    self.queue
                ));
            }
        }
        Ok(())
    }

    async fn open_inlet(&mut self) -> Result<()> {
        let is_open = inlet::open(&mut self.connection, &self.inlet, &self.queue.name).await?;
        self.has_inlet = Some(is_open);
        if !is_open {
            self.progress.warn(format!(
                "this user may not make and use the exchange {}, so messages in {} keep their routing keys only in the header {ARRIVAL_HEADER}, where faucet finds them",
                self.inlet, self.queue
            ));
        }
        Ok(())
    }

    /// Says whether the copy fits a frame.
    fn send(&mut self, record: &Record, mut message: Message, by_inlet: bool) -> bool {
        let queue = self.queue.name.as_str();
        let key = message.routing_key.take().unwrap_or_else(|| queue.into());
        let is_foreign = |user: &mut Text| self.login.as_deref() != user.as_str();
        let lost = [
            (
                "exchange",
                message.exchange.take().filter(|name| !name.is_empty()).map(Header::String),
            ),
            ("routing_key", (!by_inlet && key != *queue).then(|| Header::String(key.clone()))),
            ("user_id", message.properties.user_id.take_if(is_foreign).map(Header::String)),
            ("CC", message.header("CC").filter(|_| !by_inlet).cloned()),
        ];
        let label: Vec<_> = lost
            .into_iter()
            .filter_map(|(name, value)| Some((Text::from_static(name), value?)))
            .collect();
        if !label.is_empty() {
            message.set_header(Text::from_static(ARRIVAL_HEADER), Header::Table(Table(label)));
        }
        headers::remove(&mut message, &PER_DELIVERY);
        if !by_inlet {
            headers::remove(&mut message, &["CC"]);
        }
        let (exchange, routing_key) = match by_inlet {
            true => (self.inlet.as_bytes(), &key[..]),
            false => (&[][..], queue.as_bytes()),
        };
        let (channel, body) = (CHANNEL, record.payload());
        let (mandatory, body_bytes) = (true, body.len());
        let publish =
            Publish { channel, exchange, routing_key, mandatory, message: &message, body_bytes };
        self.head.clear();
        let fits = publish.encode(&mut self.head, self.connection.frame_max()).is_ok();
        if fits {
            self.connection.publish(CHANNEL, &self.head, body);
            self.expiring += u64::from(message.properties.expiration.is_some());
        }
        fits
    }

    pub fn receive(&mut self, incoming: Incoming, in_hand: &mut InHand) -> Result<()> {
        match incoming {
            Incoming::Reply(Reply::Confirm { tag, multiple, accepted }) => {
                let end = self.unconfirmed.partition_point(|(own, _)| *own <= tag);
                let start = self.unconfirmed.partition_point(|(own, _)| !multiple && *own < tag);
                for (_, number) in self.unconfirmed.drain(start..end) {
                    match accepted {
                        true => in_hand.copy_confirmed(number),
                        false => in_hand.copy_refused(number),
                    }
                }
                if accepted {
                    self.refusing_since = None;
                } else {
                    self.refusing_since.get_or_insert_with(Instant::now);
                    self.retry_at = Some(Instant::now() + RETRY_AFTER);
                }
            }
            Incoming::Reply(Reply::Blocked(why)) => self.progress.warn(format!(
                "the broker has blocked publishers ({why}); waiting for it, since to end now would spend a delivery of the messages in hand"
            )),
            Incoming::Reply(Reply::ChannelClosed(refusal)) => {
                let what = format!("publish a message to {} again", self.queue);
                return Err(Failure::Refused(refusal).explain(&what, |_| None));
            }
            // The confirm that follows a return must not count.
            Incoming::Message { .. } => {
                return Err(Error::fatal(format!("{} was deleted, or unbound from {}", self.queue, self.inlet)));
            }
            Incoming::Reply(_) => {}
        }
        Ok(())
    }

    pub async fn close(mut self) {
        if self.has_inlet == Some(true) {
            inlet::remove(&mut self.connection, &[self.inlet]).await;
        }
        self.connection.close().await;
    }
}

/// Why nothing can be published, and the cure. It asks by a transaction that is rolled back.
async fn obstacle(connection: &mut Connection) -> Result<Option<String>> {
    connection.open_channel(CHANNEL).await?;
    connection.expect(CHANNEL, Request::SelectTransactions, "start a transaction").await?;
    inlet::publish_blank(connection, CHANNEL, "")?;
    connection.send(CHANNEL, Request::Rollback)?;
    loop {
        let event = timeout(PATIENCE, connection.next()).await;
        let Event::On(_, Incoming::Reply(reply)) =
            event.map_err(|_| connection.silent(PATIENCE))??
        else {
            continue;
        };
        return Ok(match reply {
            Reply::Blocked(why) => {
                Some(format!("the broker has blocked publishers ({why}); clear its alarm first"))
            }
            Reply::ChannelClosed(refusal) => {
                Some(format!("{refusal}; grant the right to write to amq.default"))
            }
            _ => None,
        });
    }
}

/// Gives a message back what its trips to the tail have taken from it.
pub fn restore(message: &mut Message) {
    if message.exchange.as_ref().is_some_and(|exchange| inlet::is_one(exchange)) {
        message.exchange = Some(Text::default());
    }
    let Some(label) = message.header(ARRIVAL_HEADER).and_then(headers::table).cloned() else {
        return;
    };
    // One that has been somewhere else since has a new route, which the label must not replace.
    if message.exchange.as_ref().is_none_or(|exchange| exchange.is_empty()) {
        let noted =
            |name, own: &mut Option<Text>| *own = headers::text(&label, name).or(own.take());
        noted("exchange", &mut message.exchange);
        noted("routing_key", &mut message.routing_key);
        noted("user_id", &mut message.properties.user_id);
        if let Some(keys) = label.get("CC") {
            message.set_header("CC".into(), keys.clone());
        }
    }
    headers::remove(message, &[ARRIVAL_HEADER]);
}
