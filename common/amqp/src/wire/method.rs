//! The methods that this client sends and those that it understands.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use faucet_core::record::{Table, Text};

use super::frame::{METHOD, put_frame};
use super::refusal::Refusal;
use super::table::{put_table, table};
use super::{Malformed, Oversize, long_string, put_long_string, put_short_string, short_string};

/// A method's class and its number in that class.
type Id = (u16, u16);

/// It has no `Debug`, because some of them hold the password.
#[derive(Clone, Copy)]
pub enum Request<'a> {
    StartOk {
        properties: &'a Table,
        mechanism: &'a str,
        response: &'a [u8],
    },
    TuneOk {
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
    },
    OpenConnection {
        vhost: &'a str,
    },
    /// Replaces the password, such as a token that will expire.
    UpdateSecret {
        secret: &'a str,
    },
    CloseConnection,
    CloseConnectionOk,
    OpenChannel,
    CloseChannel,
    CloseChannelOk,
    /// With no kind it only checks that the exchange exists.
    DeclareExchange {
        name: &'a str,
        kind: Option<&'a str>,
    },
    /// Declares a durable exchange with all its settings.
    DefineExchange {
        name: &'a str,
        kind: &'a str,
        auto_delete: bool,
        internal: bool,
        arguments: &'a Table,
    },
    DeleteExchange {
        name: &'a str,
    },
    BindExchange {
        destination: &'a str,
        source: &'a str,
        routing_key: &'a str,
        arguments: &'a Table,
    },
    /// Asks for a queue's depth, and creates nothing.
    InspectQueue {
        name: &'a str,
    },
    DeclareQueue {
        name: &'a str,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
        arguments: &'a Table,
    },
    Bind {
        queue: &'a str,
        exchange: &'a str,
        routing_key: &'a str,
        arguments: &'a Table,
    },
    /// Sets the window of the channel's next consumers.
    Qos {
        prefetch: u16,
    },
    Consume {
        queue: &'a str,
        tag: &'a str,
        arguments: &'a Table,
    },
    Cancel {
        tag: &'a str,
    },
    /// Takes one message, unacknowledged, with no consumer. It is answered by a delivery, or by
    /// [`Reply::EMPTY`].
    Get {
        queue: &'a str,
    },
    Ack {
        tag: u64,
        multiple: bool,
    },
    /// Puts back every unanswered delivery up to `tag`. It is `basic.nack`, which from RabbitMQ
    /// 4.3 on does not count towards a delivery limit, as a reject does.
    Requeue {
        tag: u64,
    },
    /// Puts a delivery back, or discards it: to the queue's own dead-letter exchange if it has one.
    Reject {
        tag: u64,
        requeue: bool,
    },
    SelectConfirms,
    SelectTransactions,
    Rollback,
}

enum Argument<'a> {
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
    Short(&'static str, &'a str),
    Long(&'a [u8]),
    Fields(&'a Table),
}

impl Request<'_> {
    pub fn encode(
        self,
        out: &mut BytesMut,
        channel: u16,
        frame_max: usize,
    ) -> Result<(), Oversize> {
        self.with_arguments(|(class, method), arguments| {
            put_frame(out, (METHOD, channel), frame_max, |out| {
                out.put_u16(class);
                out.put_u16(method);
                arguments.iter().try_for_each(|argument| argument.put(out))
            })
        })
    }

    /// Whether `reply` is the broker's answer to this request.
    pub fn is_answered_by(self, reply: &Reply) -> bool {
        // Each answer's number follows its request's.
        let answer = self.with_arguments(|(class, method), _| (class, method + 1));
        match reply {
            Reply::Done(id) => *id == answer,
            Reply::Queue { .. } => answer == (50, 11),
            Reply::Cancelled => answer == (60, 31),
            _ => false,
        }
    }

    fn with_arguments<T>(self, then: impl FnOnce(Id, &[Argument<'_>]) -> T) -> T {
        use Argument::{Fields, Long, Short, U8, U16, U32, U64};
        const RESERVED: Argument<'_> = U16(0);
        const NO_TEXT: Argument<'_> = U8(0);
        const GOODBYE: [Argument<'_>; 3] = [U16(200), NO_TEXT, U32(0)];
        let bits = |flags: &[bool]| {
            U8(flags.iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(*flag)))
        };
        let queue_name = |name| Short("queue name", name);
        let exchange_name = |name| Short("exchange name", name);
        let none = Table::default();
        match self {
            Self::StartOk { properties, mechanism, response } => then(
                (10, 11),
                &[
                    Fields(properties),
                    Short("mechanism", mechanism),
                    Long(response),
                    Short("locale", "en_US"),
                ],
            ),
            Self::TuneOk { channel_max, frame_max, heartbeat } => {
                then((10, 31), &[U16(channel_max), U32(frame_max), U16(heartbeat)])
            }
            Self::OpenConnection { vhost } => {
                then((10, 40), &[Short("vhost", vhost), NO_TEXT, bits(&[])])
            }
            Self::UpdateSecret { secret } => {
                then((10, 70), &[Long(secret.as_bytes()), Short("reason", "renewal")])
            }
            Self::CloseConnection => then((10, 50), &GOODBYE),
            Self::CloseConnectionOk => then((10, 51), &[]),
            Self::OpenChannel => then((20, 10), &[NO_TEXT]),
            Self::CloseChannel => then((20, 40), &GOODBYE),
            Self::CloseChannelOk => then((20, 41), &[]),
            Self::DeclareExchange { name, kind } => {
                let (passive, durable) = (kind.is_none(), true);
                let kind = Short("exchange kind", kind.unwrap_or("direct"));
                then(
                    (40, 10),
                    &[
                        RESERVED,
                        exchange_name(name),
                        kind,
                        bits(&[passive, durable]),
                        Fields(&none),
                    ],
                )
            }
            Self::DefineExchange { name, kind, auto_delete, internal, arguments } => then(
                (40, 10),
                &[
                    RESERVED,
                    exchange_name(name),
                    Short("exchange kind", kind),
                    bits(&[false, true, auto_delete, internal]),
                    Fields(arguments),
                ],
            ),
            Self::DeleteExchange { name } => {
                then((40, 20), &[RESERVED, exchange_name(name), bits(&[])])
            }
            Self::BindExchange { destination, source, routing_key, arguments } => then(
                (40, 30),
                &[
                    RESERVED,
                    exchange_name(destination),
                    exchange_name(source),
                    Short("routing key", routing_key),
                    bits(&[]),
                    Fields(arguments),
                ],
            ),
            Self::InspectQueue { name } => {
                then((50, 10), &[RESERVED, queue_name(name), bits(&[true]), Fields(&none)])
            }
            Self::DeclareQueue { name, durable, exclusive, auto_delete, arguments } => then(
                (50, 10),
                &[
                    RESERVED,
                    queue_name(name),
                    bits(&[false, durable, exclusive, auto_delete]),
                    Fields(arguments),
                ],
            ),
            Self::Bind { queue, exchange, routing_key, arguments } => {
                let key = Short("routing key", routing_key);
                then(
                    (50, 20),
                    &[
                        RESERVED,
                        queue_name(queue),
                        exchange_name(exchange),
                        key,
                        bits(&[]),
                        Fields(arguments),
                    ],
                )
            }
            Self::Qos { prefetch } => then((60, 10), &[U32(0), U16(prefetch), bits(&[])]),
            Self::Consume { queue, tag, arguments } => then(
                (60, 20),
                &[
                    RESERVED,
                    queue_name(queue),
                    Short("consumer tag", tag),
                    bits(&[]),
                    Fields(arguments),
                ],
            ),
            Self::Cancel { tag } => then((60, 30), &[Short("consumer tag", tag), bits(&[])]),
            Self::Get { queue } => then((60, 70), &[RESERVED, queue_name(queue), bits(&[])]),
            Self::Ack { tag, multiple } => then((60, 80), &[U64(tag), bits(&[multiple])]),
            Self::Requeue { tag } => then((60, 120), &[U64(tag), bits(&[true, true])]),
            Self::Reject { tag, requeue } => then((60, 90), &[U64(tag), bits(&[requeue])]),
            Self::SelectConfirms => then((85, 10), &[bits(&[])]),
            Self::SelectTransactions => then((90, 10), &[]),
            Self::Rollback => then((90, 30), &[]),
        }
    }
}

impl Argument<'_> {
    fn put(&self, out: &mut BytesMut) -> Result<(), Oversize> {
        match *self {
            Self::U8(n) => out.put_u8(n),
            Self::U16(n) => out.put_u16(n),
            Self::U32(n) => out.put_u32(n),
            Self::U64(n) => out.put_u64(n),
            Self::Short(what, text) => put_short_string(out, what, text.as_bytes())?,
            Self::Long(text) => put_long_string(out, text),
            Self::Fields(table) => put_table(out, table)?,
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Start {
        properties: Table,
        mechanisms: Text,
    },
    Tune {
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
    },
    ConnectionClosed(Refusal),
    Blocked(Text),
    Unblocked,
    ChannelClosed(Refusal),
    /// A quorum queue that has no leader, or is slow to answer, gives 0 for both.
    Queue {
        ready: u32,
        consumers: u32,
    },
    /// The broker ended a consumer by itself, as it does when the queue is deleted, and from
    /// RabbitMQ 4.3 on at its `consumer_timeout`.
    ConsumerLost,
    /// The broker ended a consumer as asked.
    Cancelled,
    Confirm {
        tag: u64,
        multiple: bool,
        accepted: bool,
    },
    /// A message's frames follow.
    Content(Route),
    /// Any other method: an answer that holds nothing this client needs.
    Done(Id),
}

/// How a message came to this client.
#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    /// The delivery tag, which counts from 1. It is 0 for a publish that came back unroutable.
    pub tag: u64,
    /// The tag of the consumer that it is for.
    pub consumer: Text,
    pub redelivered: bool,
    pub exchange: Text,
    pub routing_key: Text,
}

impl Reply {
    /// The answer to [`Request::CloseChannel`].
    pub const CHANNEL_CLOSED: Self = Self::Done((20, 41));
    /// The answer to [`Request::Get`] when no message is ready.
    pub const EMPTY: Self = Self::Done((60, 72));

    /// The answer to [`Request::UpdateSecret`].
    pub const SECRET_UPDATED: Self = Self::Done((10, 71));

    pub(super) fn decode(mut input: Bytes) -> Result<Self, Malformed> {
        let input = &mut input;
        let flag = |input: &mut Bytes| input.try_get_u8().map(|bits| bits & 1 == 1);
        let content = |input: &mut Bytes, consumer, tag, redelivered| {
            Ok::<_, Malformed>(Self::Content(Route {
                tag,
                consumer,
                redelivered,
                exchange: short_string(input)?,
                routing_key: short_string(input)?,
            }))
        };
        Ok(match (input.try_get_u16()?, input.try_get_u16()?) {
            (10, 10) => {
                let _version = input.try_get_u16()?;
                Self::Start { properties: table(input)?, mechanisms: Text(long_string(input)?) }
            }
            (10, 30) => Self::Tune {
                channel_max: input.try_get_u16()?,
                frame_max: input.try_get_u32()?,
                heartbeat: input.try_get_u16()?,
            },
            (10, 50) => Self::ConnectionClosed(Refusal::decode(input)?),
            (10, 60) => Self::Blocked(short_string(input)?),
            (10, 61) => Self::Unblocked,
            (20, 40) => Self::ChannelClosed(Refusal::decode(input)?),
            (50, 11) => {
                let _name = short_string(input)?;
                Self::Queue { ready: input.try_get_u32()?, consumers: input.try_get_u32()? }
            }
            (60, 30) => Self::ConsumerLost,
            (60, 31) => Self::Cancelled,
            (60, 50) => {
                let _no_route = (input.try_get_u16()?, short_string(input)?);
                content(input, Text::default(), 0, false)?
            }
            (60, 60) => {
                let (consumer, tag, redelivered) =
                    (short_string(input)?, input.try_get_u64()?, flag(input)?);
                content(input, consumer, tag, redelivered)?
            }
            (60, 71) => {
                let (tag, redelivered) = (input.try_get_u64()?, flag(input)?);
                content(input, Text::default(), tag, redelivered)?
            }
            (60, method @ (80 | 120)) => Self::Confirm {
                tag: input.try_get_u64()?,
                multiple: flag(input)?,
                accepted: method == 80,
            },
            id => Self::Done(id),
        })
    }
}
