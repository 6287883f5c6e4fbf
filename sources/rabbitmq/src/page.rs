//! Gathers one consumer's deliveries into batches for the engine.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use faucet_common_amqp::wire::{Malformed, Route, UNREADABLE_HEADERS, decode_properties};
use faucet_core::record::{Header, Message, Origin, Position};
use faucet_core::{Ack, Batch, ErrorKind, Record, Row, RowError};
use tokio::sync::mpsc;

use crate::consumer::Consumer;
use crate::held::Verdict;
use crate::park;
use crate::shared::Shared;

/// The fields that `include_metadata` adds.
pub const METADATA: [&str; 17] = [
    "queue",
    "exchange",
    "routing_key",
    "delivery_tag",
    "redelivered",
    "headers",
    "content_type",
    "message_id",
    "correlation_id",
    "timestamp",
    "content_encoding",
    "reply_to",
    "expiration",
    "priority",
    "type",
    "user_id",
    "app_id",
];

/// Deliveries that the engine has settled.
pub struct Settled {
    pub channel: u16,
    pub consumer: u64,
    pub tags: Range<u64>,
}

/// A run of deliveries with consecutive tags.
pub struct Page {
    pub channel: u16,
    origin: Arc<Origin>,
    first_tag: u64,
    rows: Vec<Row>,
    pub bytes: usize,
    pub redelivered: u64,
    /// A skipped message ends a page, since its tag has no row.
    skipped: bool,
}

impl Page {
    pub fn new(channel: u16, origin: Origin, first_tag: u64) -> Self {
        Self {
            channel,
            origin: Arc::new(origin),
            first_tag,
            rows: Vec::new(),
            bytes: 0,
            redelivered: 0,
            skipped: false,
        }
    }

    pub fn messages(&self) -> usize {
        self.rows.len() + usize::from(self.skipped)
    }

    pub fn is_full(&self, shared: &Shared) -> bool {
        self.skipped || self.rows.len() >= shared.batch_rows() || self.bytes >= Batch::TARGET_BYTES
    }

    pub fn add(
        &mut self,
        route: Route,
        properties: Bytes,
        body: Bytes,
        consumer: &mut Consumer,
        shared: &Shared,
    ) {
        let Route { tag, redelivered, exchange, routing_key, .. } = route;
        let (message, unreadable) =
            decode_properties(properties).unwrap_or_else(|cause| (Message::default(), Some(cause)));
        let message = Message {
            exchange: Some(exchange),
            routing_key: Some(routing_key),
            redelivered,
            ..message
        };
        consumer.delivered(body.len());
        consumer.resizable &= !matches!(message.header("x-stream-offset"), Some(Header::I64(_)));
        self.bytes += body.len();
        self.redelivered += u64::from(redelivered);
        consumer.wary = park::is_at_risk(&message);
        let record = Record::from_body(
            body,
            shared.decoding,
            message.into(),
            Position::new(&self.origin, tag),
        );
        if consumer.wary {
            consumer.held.at_risk.insert(tag, record.clone());
        }
        let reading = &shared.config.reading;
        let row = match unreadable {
            None => reading.row(record, &METADATA),
            Some(Malformed(cause)) => {
                let problem = format!(
                    "its headers cannot be decoded: {cause}; their bytes are kept in the header {UNREADABLE_HEADERS}"
                );
                reading.undecodable(record, RowError::new(ErrorKind::Decode, problem))
            }
        };
        match row {
            Some(row) => self.rows.push(row),
            None => {
                consumer.held.settle(tag..tag + 1, Verdict::Reject);
                self.skipped = true;
            }
        }
    }

    pub fn into_batch(self, consumer: u64, settled: mpsc::UnboundedSender<Settled>) -> Batch {
        let Self { channel, first_tag, .. } = self;
        let ack = Ack::rows(move |rows| {
            // If the task has ended, the broker has taken these back already.
            let _ = settled.send(Settled {
                channel,
                consumer,
                tags: first_tag + rows.start as u64..first_tag + rows.end as u64,
            });
        });
        Batch { rows: self.rows, ack, dropped: self.skipped.into() }
    }
}
