//! Turns deliveries into records, and gathers them into batches for the engine.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use faucet_common_amqp::wire::{Malformed, Route, UNREADABLE_HEADERS, decode_properties};
use faucet_core::record::{Header, Message, Origin, Position};
use faucet_core::{Ack, Batch, ErrorKind, Record, Row, RowError};

use crate::label::{self, DELIVERY_COUNT};
use crate::machine::{Delivery, Queue};
use crate::shared::Shared;
use crate::subscription::{PLACEHOLDER_TAG, Subscription};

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

/// One subscription's messages with consecutive ids.
pub struct Page {
    pub subscription: usize,
    origin: Arc<Origin>,
    first_id: u64,
    rows: Vec<Row>,
    pub bytes: usize,
    pub redelivered: u64,
    /// A message that gives no row ends a page.
    has_gap: bool,
    skipped: u64,
}

impl Page {
    pub fn new(subscription: usize, origin: Origin) -> Self {
        Self {
            subscription,
            origin: Arc::new(origin),
            first_id: 0,
            rows: Vec::new(),
            bytes: 0,
            redelivered: 0,
            has_gap: false,
            skipped: 0,
        }
    }

    pub fn is_full(&self, shared: &Shared) -> bool {
        self.has_gap || self.rows.len() >= shared.batch_rows() || self.bytes >= Batch::TARGET_BYTES
    }

    pub fn receive(
        &mut self,
        (route, properties, body): (Route, Bytes, Bytes),
        subscription: &mut Subscription,
        shared: &Shared,
    ) {
        let Route { tag, consumer, redelivered, exchange, routing_key } = route;
        let (message, mut unreadable) =
            decode_properties(properties).unwrap_or_else(|cause| (Message::default(), Some(cause)));
        let (exchange, routing_key) = (Some(exchange), Some(routing_key));
        let mut message = Message { exchange, routing_key, redelivered, ..message };
        let mut delivery = Delivery {
            tag,
            bytes: body.len(),
            redelivered,
            is_for_placeholder: consumer == *PLACEHOLDER_TAG,
            ..Delivery::default()
        };
        if redelivered {
            self.redelivered += 1;
            delivery.spent =
                subscription.spent(message.header(DELIVERY_COUNT), unreadable.is_some());
        }
        if subscription.consumer.reading() == Queue::Parking {
            let stamp = label::take_off(&mut message);
            delivery.lap = stamp.lap;
            delivery.copy_of = (stamp.consumer == subscription.stamp).then_some(stamp.id);
            unreadable = unreadable.or(was_unreadable(&message));
        }
        let position = Position::new(&self.origin, tag);
        let record = Record::from_body(body, shared.decoding, message.into(), position);
        match subscription.consumer.delivered(&delivery, || record.clone()) {
            Some(id) => self.add(id, record, unreadable, subscription, shared),
            None => self.has_gap = true,
        }
    }

    /// Adds a message that was first withheld from the engine.
    pub fn add_withheld(
        &mut self,
        id: u64,
        record: Record,
        subscription: &mut Subscription,
        shared: &Shared,
    ) {
        let unreadable = record.view().message().ok().flatten().and_then(was_unreadable);
        self.add(id, record, unreadable, subscription, shared);
    }

    #[inline]
    fn add(
        &mut self,
        id: u64,
        record: Record,
        unreadable: Option<Malformed>,
        subscription: &mut Subscription,
        shared: &Shared,
    ) {
        self.first_id = id - self.rows.len() as u64;
        self.bytes += record.payload().len();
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
                subscription.consumer.skipped(id);
                (self.has_gap, self.skipped) = (true, 1);
            }
        }
    }

    /// `settled` gets the ids that the engine settles. `None` if there is nothing to tell the engine.
    pub fn into_batch(self, mut settled: impl FnMut(Range<u64>) + Send + 'static) -> Option<Batch> {
        let Self { first_id, rows, skipped, .. } = self;
        let ack = Ack::rows(move |rows| {
            settled(first_id + rows.start as u64..first_id + rows.end as u64)
        });
        (!rows.is_empty() || skipped > 0).then_some(Batch { rows, ack, dropped: skipped })
    }
}

fn was_unreadable(message: &Message) -> Option<Malformed> {
    let kept = matches!(message.header(UNREADABLE_HEADERS), Some(Header::Bytes(_)));
    kept.then_some(Malformed("they were unreadable when it was first delivered"))
}
