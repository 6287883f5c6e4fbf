//! Stream messages, which are AMQP 1.0, to and from faucet's records.
//!
//! The mapping is the one that RabbitMQ itself uses between AMQP 0-9-1 and streams. What that
//! would drop or change travels in one more annotation, [`EXACT`].

mod decode;
mod encode;
mod item;
mod sections;

use bytes::Bytes;
pub use decode::{Decoded, decode};
pub use encode::{Encoder, write_body_header};
use faucet_core::record::{Message, Metadata};
use faucet_core::{ErrorKind, Record, RowError};
pub use sections::{body, filter_value, lone_body_start};

use crate::protocol::Malformed;

/// An annotation whose text is a [`Message`] in its stored form, with only the parts that
/// AMQP 1.0 cannot hold as they are.
const EXACT: &str = "x-opt-faucet-v1";
/// The header from which RabbitMQ takes the filter value of a message that comes by AMQP.
pub const FILTER_HEADER: &str = "x-stream-filter-value";
/// RabbitMQ turns a queue's name in `reply_to` into an address with this prefix.
const QUEUE_ADDRESS: &str = "/queues/";

/// The descriptors of a message's sections.
mod section {
    pub const HEADER: u8 = 0x70;
    pub const MESSAGE_ANNOTATIONS: u8 = 0x72;
    pub const PROPERTIES: u8 = 0x73;
    pub const APPLICATION_PROPERTIES: u8 = 0x74;
    pub const DATA: u8 = 0x75;
    pub const SEQUENCE: u8 = 0x76;
    pub const VALUE: u8 = 0x77;
    pub const FOOTER: u8 = 0x78;
}

/// A static, so that it has one address by which [`as_it_arrived`] knows it.
static DECODE: fn(&Bytes) -> Result<Message, RowError> =
    |entry| decode(entry).map(|decoded| decoded.message);

/// The metadata in a whole message, to be decoded if anything asks.
#[inline]
pub fn lazy_metadata(entry: Bytes) -> Metadata {
    Metadata::Encoded(entry, DECODE)
}

/// The whole message that a record was read from, if that was a stream's and no step changed it.
#[inline]
pub fn as_it_arrived(record: &Record) -> Option<&Bytes> {
    match record.metadata() {
        Metadata::Encoded(entry, decode) if std::ptr::fn_addr_eq(*decode, DECODE) => {
            Some(entry).filter(|entry| !entry.is_empty() && record.body_format().is_some())
        }
        _ => None,
    }
}

fn undecodable(Malformed(cause): Malformed) -> RowError {
    RowError::new(ErrorKind::Decode, format!("the message is not valid AMQP 1.0: {cause}"))
}
