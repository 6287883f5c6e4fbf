//! Takes messages from the queue in rounds, each of an exact number.
//!
//! A round is a consumer whose prefetch is that number, and which is cancelled before any of its
//! messages is acknowledged. So the broker never sends a message that was not asked for, which
//! could only be given back at the cost of a delivery.

use std::time::Duration;

use bytes::Bytes;
use faucet_common_amqp::wire::{Incoming, Reply, Request, Route};
use faucet_common_amqp::{Connection, Failure};
use faucet_core::record::{Table, Text};
use faucet_core::{Error, Result};
use faucet_source_rabbitmq::Survey;
use tokio::time::{Instant, sleep, sleep_until};

use crate::queue::{Queue, survey};

/// It holds no message, so a refusal may close it.
pub const QUESTIONS: u16 = 1;
const FIRST_CHANNEL: u16 = 2;
pub const MOST_CHANNELS: u16 = 250;
/// How long a round may bring nothing before the queue is asked whether it has more.
const PAUSE: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(60);
/// Past 32 answers at once, a channel holds them back from a quorum queue, and drops them if it closes.
const SAFE_BURST: usize = 24;
const LANDING_TIME: Duration = Duration::from_secs(1);

pub struct Delivery {
    pub receipt: Receipt,
    pub redelivered: bool,
    pub exchange: Text,
    pub routing_key: Text,
    pub properties: Bytes,
    pub body: Bytes,
}

/// What it takes to acknowledge a message.
#[derive(Debug, Clone, Copy)]
pub struct Receipt {
    pub channel: u16,
    pub tag: u64,
    pub round: u64,
}

pub struct Reader {
    pub connection: Connection,
    queue: Queue,
    /// It uses `basic.get`, which is slower, but is no consumer: the last consumer to leave an
    /// auto-delete queue deletes it, and a single active consumer keeps others waiting.
    gets: bool,
    channel: u16,
    /// How many rounds have begun.
    pub rounds: u64,
    is_open: bool,
    awaited: u64,
    /// The queue had no more to give.
    pub is_dry: bool,
    heard_at: Instant,
    asked_at: Instant,
    seemed_dry: u32,
    burst_at: Option<Instant>,
}

impl Reader {
    pub async fn new(mut connection: Connection, queue: &Queue, gets: bool) -> Result<Self> {
        connection.open_channel(FIRST_CHANNEL).await?;
        Ok(Self {
            connection,
            queue: queue.clone(),
            gets,
            channel: FIRST_CHANNEL,
            rounds: 0,
            is_open: false,
            awaited: 0,
            is_dry: false,
            heard_at: Instant::now(),
            asked_at: Instant::now(),
            seemed_dry: 0,
            burst_at: None,
        })
    }

    /// The round whose messages may not be acknowledged yet.
    pub fn open_round(&self) -> Option<u64> {
        self.is_open.then_some(self.rounds)
    }

    /// Whether the open round has all its messages.
    pub fn is_full(&self) -> bool {
        self.is_open && self.awaited == 0
    }

    pub fn channel(&self) -> u16 {
        self.channel
    }

    pub fn channels(&self) -> u16 {
        match self.connection.channel_max() {
            0 => MOST_CHANNELS,
            most => most.min(MOST_CHANNELS),
        }
    }

    /// Takes the next rounds on a new channel, if there is one to be had.
    pub fn change_channel(&mut self) -> Result<()> {
        if self.channel < self.channels() {
            self.channel += 1;
            self.connection.send(self.channel, Request::OpenChannel)?;
        }
        Ok(())
    }

    pub fn begin_round(&mut self, count: u16) -> Result<()> {
        self.rounds += 1;
        (self.is_open, self.awaited, self.seemed_dry) = (true, count.into(), 0);
        self.heard_at = Instant::now();
        let (channel, queue, tag) = (self.channel, self.queue.name.as_str(), &self.tag());
        if self.gets {
            return (0..count)
                .try_for_each(|_| self.connection.send(channel, Request::Get { queue }));
        }
        self.connection.send(channel, Request::Qos { prefetch: count })?;
        self.connection.send(channel, Request::Consume { queue, tag, arguments: &Table::default() })
    }

    pub fn end_round(&mut self) -> Result<()> {
        self.is_open = false;
        let tag = &self.tag();
        if self.gets { Ok(()) } else { self.connection.send(self.channel, Request::Cancel { tag }) }
    }

    fn tag(&self) -> String {
        format!("faucet-queue-{}", self.rounds)
    }

    pub fn receive(&mut self, channel: u16, incoming: Incoming) -> Result<Option<Delivery>> {
        match incoming {
            Incoming::Message { route, properties, body } => {
                let Route { tag, redelivered, exchange, routing_key, .. } = route;
                (self.awaited, self.seemed_dry) = (self.awaited.saturating_sub(1), 0);
                self.heard_at = self.connection.heard_at();
                let receipt = Receipt { channel, tag, round: self.rounds };
                Ok(Some(Delivery { receipt, redelivered, exchange, routing_key, properties, body }))
            }
            Incoming::Reply(Reply::ChannelClosed(refusal)) => {
                Err(survey::explain(Failure::Refused(refusal), &self.queue, &self.connection))
            }
            Incoming::Reply(Reply::ConsumerLost) => Err(Error::fatal(format!(
                "the broker ended the reading of {}: it was deleted, its node went down, or messages were held past the consumer timeout",
                self.queue
            ))),
            Incoming::Reply(reply) => {
                if reply == Reply::EMPTY {
                    (self.awaited, self.is_dry) = (self.awaited.saturating_sub(1), true);
                }
                Ok(None)
            }
        }
    }

    /// Time in which it does not read says nothing of the queue.
    pub fn set_reading(&mut self, reading: bool) {
        self.connection.set_reading(reading);
        if !reading {
            self.heard_at = Instant::now();
        }
    }

    /// Ends a round that waits for messages which others took, or which expired. It gives an error
    /// if the queue has messages and sends none.
    pub async fn end_round_if_dry(&mut self) -> Result<Option<Error>> {
        if !self.is_open || self.gets || self.heard_at.max(self.asked_at).elapsed() < PAUSE {
            return Ok(None);
        }
        let silence = self.heard_at.elapsed();
        // A quorum queue that does not answer is said to have no messages, and also no consumers.
        let seems_dry = match self.depth().await? {
            Some((ready, consumers)) => ready == 0 && consumers > 0,
            None => silence > 20 * PAUSE,
        };
        self.seemed_dry = if seems_dry { self.seemed_dry + 1 } else { 0 };
        self.asked_at = Instant::now();
        // The first answer may have overtaken the last messages.
        if self.seemed_dry < 2 && silence < PATIENCE {
            return Ok(None);
        }
        let tag = &self.tag();
        self.connection.expect(self.channel, Request::Cancel { tag }, "stop reading").await?;
        (self.is_open, self.is_dry) = (false, true);
        Ok((!seems_dry).then(|| {
            Error::fatal(format!(
                "{} has sent nothing for a minute: it has no leader, or another consumer has it to itself",
                self.queue
            ))
        }))
    }

    /// How many messages are ready, asked while a round is open so that the answer can be trusted.
    pub async fn ready(&mut self) -> Result<u64> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match self.depth().await? {
                Some((0, 0)) => sleep(PAUSE).await,
                depth => return Ok(depth.map_or(0, |(ready, _)| ready)),
            }
        }
        Err(Error::fatal(format!("{} does not answer; it may have no leader", self.queue)))
    }

    pub async fn depth(&mut self) -> Result<Option<(u64, usize)>> {
        let mut channel = Survey::closed(&mut self.connection, QUESTIONS);
        let depth = survey::depth(&mut channel, &self.queue).await?;
        if depth.is_some() {
            self.connection.expect(QUESTIONS, Request::CloseChannel, "close a channel").await?;
        }
        Ok(depth)
    }

    /// Each is a channel, a tag, and whether it stands for all lower tags too.
    pub fn acknowledge(&mut self, acks: &[(u16, u64, bool)]) -> Result<()> {
        if acks.len() > SAFE_BURST {
            self.burst_at = Some(Instant::now());
        }
        acks.iter().try_for_each(|&(channel, tag, multiple)| {
            self.connection.send(channel, Request::Ack { tag, multiple })
        })
    }

    /// Makes sure of the acknowledgements, and gives every held message back to its place.
    pub async fn release(&mut self, is_quorum: bool) -> Result<()> {
        if let Some(burst_at) = self.burst_at.filter(|_| is_quorum) {
            self.depth().await?;
            sleep_until(burst_at + LANDING_TIME).await;
        }
        for channel in FIRST_CHANNEL..=self.channel {
            self.connection.expect(channel, Request::CloseChannel, "give messages back").await?;
        }
        Ok(())
    }
}
