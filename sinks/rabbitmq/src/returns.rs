//! Tells which publish a returned message is, from the message itself.
//!
//! A return has no sequence number, and nothing may be added to a user's message. But returns
//! come in the order of publishing, each before its own confirm, so it is the first unconfirmed
//! row with the same exchange, key, body and properties. Rows equal in all of those route alike.

use bytes::{Bytes, BytesMut};
use faucet_common_amqp::wire::{Publish, Route, decode_properties};
use faucet_core::record::{Header, Message, Properties};
use faucet_core::{ErrorKind, RowError};

use crate::CHANNEL;
use crate::encoder::Encoded;

pub struct Returned {
    /// Its exchange and key, framed again as a publish.
    head: BytesMut,
    properties: Bytes,
    body: Bytes,
    pub error: RowError,
}

impl Returned {
    pub fn new(route: &Route, properties: Bytes, body: Bytes) -> Self {
        let Route { exchange, routing_key, .. } = route;
        let mut head = BytesMut::new();
        Publish {
            channel: CHANNEL,
            exchange,
            routing_key,
            mandatory: true,
            message: &Message::default(),
            body_bytes: 0,
        }
        .encode(&mut head, usize::MAX)
        .expect("its names came as short strings");
        let cause = match exchange.is_empty() {
            true => format!("no queue is named {routing_key:?}"),
            false => format!("exchange {exchange:?} routes key {routing_key:?} to no queue"),
        };
        Self {
            head,
            properties,
            body,
            error: RowError::new(ErrorKind::Unroutable, format!("the broker returned it: {cause}")),
        }
    }

    /// Whether a publish has this exchange, key and body.
    pub fn resembles(&self, published: &Encoded) -> bool {
        Publish::parts(&self.head).0 == Publish::parts(&published.head).0
            && self.body == published.body
    }

    /// Whether it has a publish's properties and headers, byte for byte.
    pub fn is_exactly(&self, published: &Encoded) -> bool {
        Publish::parts(&published.head).1 == self.properties
    }

    /// Whether it has a publish's properties and each of its headers. The broker may have added
    /// headers and set the timestamp, and it removes `BCC`.
    pub fn has_properties_of(&self, published: &Encoded) -> bool {
        let sent = Publish::parts(&published.head).1;
        if sent == self.properties {
            return true;
        }
        let decoded = (
            decode_properties(Bytes::copy_from_slice(sent)),
            decode_properties(self.properties.clone()),
        );
        let (Ok((sent, _)), Ok((own, _))) = decoded else { return false };
        let own_headers = own.headers.unwrap_or_default().0;
        // Compared as JSON, so that NaN equals itself.
        let has = |(name, value): &(_, Header)| {
            own_headers.iter().any(|own| own.0 == *name && own.1.to_json() == value.to_json())
        };
        let untimed = |properties| Properties { timestamp: None, ..properties };
        sent.headers.unwrap_or_default().0.iter().filter(|(name, _)| name != "BCC").all(has)
            && untimed(sent.properties) == untimed(own.properties)
    }
}
