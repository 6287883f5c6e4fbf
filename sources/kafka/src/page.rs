//! Gathers polled records into a batch, with the offsets that settling it moves.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use faucet_core::consume::{Reading, UNREADABLE_HEADER};
use faucet_core::record::{Decoding, Header, Message, Origin, Position, Table, Text};
use faucet_core::{Ack, Batch, ErrorKind, Record, Row, RowError};
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Headers};

use crate::group::Offsets;

/// Stands in a dead letter for a header whose name could not be read.
pub const METADATA: [&str; 6] = ["topic", "partition", "offset", "key", "timestamp", "headers"];

pub struct Page {
    reading: Reading,
    decoding: Decoding,
    /// Each record's place, and its row unless it is skipped.
    entries: Vec<(Position, Option<Row>)>,
    bytes: usize,
}

fn is_of(position: &Position, name: &str, number: i32) -> bool {
    matches!(&*position.origin, Origin::Topic { topic, partition } if *partition == number && topic == name)
}

impl Page {
    pub fn new(reading: Reading, decoding: Decoding) -> Self {
        Self { reading, decoding, entries: Vec::new(), bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, polled: &BorrowedMessage<'_>) {
        let (topic, partition) = (polled.topic(), polled.partition());
        let origin = match self.entries.last() {
            Some((last, _)) if is_of(last, topic, partition) => Arc::clone(&last.origin),
            _ => Arc::new(Origin::Topic { topic: topic.to_owned(), partition }),
        };
        let mut position = Position::new(&origin, polled.offset().unsigned_abs());
        let mut message = Message {
            key: polled.key().map(copied),
            tombstone: polled.payload().is_none(),
            headers: headers_of(polled),
            ..Message::default()
        };
        let millis = polled.timestamp().to_millis().and_then(|millis| u64::try_from(millis).ok());
        message.properties.timestamp = millis.map(|millis| millis / 1000);
        position.written_ms = millis.and_then(NonZeroU64::new);
        let unreadable = message
            .header(UNREADABLE_HEADER)
            .map(|_| RowError::new(ErrorKind::Decode, "a header's name is not UTF-8"));
        let body = Bytes::copy_from_slice(polled.payload().unwrap_or_default());
        self.bytes += body.len();
        let record = Record::from_body(body, self.decoding, message.into(), position.clone());
        let row = match unreadable {
            None => self.reading.row(record, &METADATA),
            Some(error) => self.reading.undecodable(record, error),
        };
        self.entries.push((position, row));
    }

    /// Lets go of the records of partitions that have moved to another member.
    pub fn forget(&mut self, revoked: &[(String, i32)]) {
        self.entries.retain(|(position, _)| {
            !revoked.iter().any(|(topic, partition)| is_of(position, topic, *partition))
        });
    }

    /// Empties the page into a batch, whose settled rows move the offsets in `settled`.
    pub fn take(&mut self, settled: &Arc<Mutex<Offsets>>) -> Batch {
        self.bytes = 0;
        let mut rows = Vec::with_capacity(self.entries.len());
        // A record's offset may be passed once this many of the batch's rows are settled.
        let mut marks = VecDeque::with_capacity(self.entries.len());
        for (position, row) in self.entries.drain(..) {
            rows.extend(row);
            marks.push_back((rows.len(), position));
        }
        let dropped = (marks.len() - rows.len()) as u64;
        let settled = Arc::clone(settled);
        let ack = Ack::checkpoint(move |count| {
            let mut settled = settled.lock().expect("no holder panics");
            while let Some((_, position)) = marks.pop_front_if(|(needed, _)| *needed <= count) {
                let superseded = marks.front().is_some_and(|(needed, next)| {
                    *needed <= count && Arc::ptr_eq(&next.origin, &position.origin)
                });
                if let (false, Origin::Topic { topic, partition }) = (superseded, &*position.origin)
                {
                    settled.insert((topic.clone(), *partition), position.at.cast_signed() + 1);
                }
            }
        });
        Batch { rows, ack, dropped }
    }
}

fn copied(bytes: &[u8]) -> Text {
    Text(Bytes::copy_from_slice(bytes))
}

fn headers_of(polled: &BorrowedMessage<'_>) -> Option<Table> {
    let headers = polled.headers()?;
    let typed = |value: Option<&[u8]>| match value.map(copied) {
        None => Header::Null,
        Some(text) if text.as_str().is_some() => Header::String(text),
        Some(bytes) => Header::Bytes(bytes),
    };
    // rdkafka panics on a name that is not UTF-8, and has no way to ask first.
    let read = |index| match catch_unwind(AssertUnwindSafe(|| headers.get(index))) {
        Ok(header) => (header.key.into(), typed(header.value)),
        Err(_) => (UNREADABLE_HEADER.into(), Header::Null),
    };
    Some(Table((0..headers.count()).map(read).collect()))
}
