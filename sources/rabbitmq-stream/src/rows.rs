//! Turns chunks into rows.

use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use faucet_common_stream::message;
use faucet_common_stream::protocol::{Entries, Entry, Malformed};
use faucet_core::consume::Reading;
use faucet_core::json::{self, Json};
use faucet_core::record::{Decoding, Header, Metadata, Origin, Position, RecordId, ValueFormat};
use faucet_core::{Batch, ErrorKind, Record, Row, RowError};

use crate::partition::Delivery;
use crate::position::{Mark, Progress};

const METADATA_PROPERTIES: [&str; 7] = [
    "message_id",
    "correlation_id",
    "content_type",
    "content_encoding",
    "subject",
    "reply_to",
    "priority",
];

/// How a message becomes a record.
#[derive(Clone, Copy)]
pub struct Reader {
    pub decoding: Decoding,
    pub reading: Reading,
}

/// A delivery, part way through being read.
pub struct Unpacking {
    delivery: Delivery,
    entries: Entries,
    /// What is left of a sub-entry batch.
    batched: std::vec::IntoIter<Bytes>,
    offset: u64,
    /// The wanted offsets of the chunk being read.
    from: u64,
    end: u64,
    written_ms: i64,
}

pub struct Page {
    pub rows: Vec<Row>,
    /// The position once no row is settled, once the first is, and so on.
    pub marks: Vec<Mark>,
    /// Messages left out by `on_decode_error: skip`.
    pub skipped: usize,
    pub progress: Arc<Progress>,
}

impl Page {
    pub fn taken(&self) -> usize {
        self.rows.len() + self.skipped
    }
}

/// A message, or an entry that does not yield any, with the cause.
type Taken = Result<Bytes, (Bytes, RowError)>;

impl Unpacking {
    pub fn new(delivery: Delivery) -> Self {
        let (entries, batched) = Default::default();
        Self { delivery, entries, batched, offset: 0, from: 0, end: 0, written_ms: 0 }
    }

    /// At most `most` messages. There are none once the delivery is used up.
    pub fn page(&mut self, most: usize, reader: Reader) -> Page {
        let progress = Arc::clone(&self.delivery.progress);
        let origin = Arc::new(Origin::Stream { stream: progress.stream.clone() });
        let unopened: u64 = self.delivery.chunks.iter().map(|(chunk, from)| chunk.end - from).sum();
        let expected = most.min((unopened + self.end - self.offset) as usize);
        let (rows, marks) = (Vec::with_capacity(expected), Vec::with_capacity(expected + 1));
        let (mut page, mut bytes) = (Page { rows, marks, skipped: 0, progress }, 0);
        page.marks.push(*page.progress.settled.borrow());
        while page.taken() < most
            && bytes < Batch::TARGET_BYTES
            && let Some((at, taken)) = self.take(reader.decoding.max_bytes as usize)
        {
            let id = RecordId::new(page.progress.input, at);
            let written_ms = NonZeroU64::new(self.written_ms.cast_unsigned());
            let position = Position { id, written_ms, ..Position::new(&origin, at) };
            let row = match taken {
                Ok(entry) => {
                    bytes += entry.len();
                    reader.row(entry, position)
                }
                Err((entry, error)) => reader.unreadable(entry, position, error),
            };
            match row {
                Some(row) => page.rows.push(row),
                None => {
                    page.skipped += 1;
                    page.marks.pop();
                }
            }
            page.marks.push(Mark { next: self.offset, written_ms: Some(self.written_ms) });
        }
        page
    }

    /// The next wanted message, with its offset.
    #[inline]
    fn take(&mut self, max_bytes: usize) -> Option<(u64, Taken)> {
        loop {
            let (offsets, taken) = match self.batched.next() {
                Some(message) => (1, Ok(message)),
                None => match self.next_entry()? {
                    Entry::Message(message) => (1, Ok(message)),
                    Entry::Batch(batch) => match batch.unpack(max_bytes) {
                        Ok(messages) => {
                            self.batched = messages.into_iter();
                            continue;
                        }
                        Err(cause) => {
                            (batch.count.into(), Err((batch.bytes, bad_batch(batch.count, cause))))
                        }
                    },
                },
            };
            let at = self.offset;
            self.offset += offsets;
            if self.offset > self.from && offsets > 0 {
                return Some((at, taken));
            }
        }
    }

    #[inline]
    fn next_entry(&mut self) -> Option<Entry> {
        loop {
            if let Some(entry) = self.entries.next() {
                return Some(entry.expect("a chunk's entries are checked on arrival"));
            }
            let (chunk, from) = self.delivery.chunks.pop_front()?;
            (self.offset, self.from, self.end) = (chunk.first, from, chunk.end);
            (self.entries, self.written_ms) = (Entries::new(chunk.data), chunk.written_ms);
        }
    }
}

fn bad_batch(count: u16, Malformed(cause): Malformed) -> RowError {
    let message = format!("a sub-entry batch of {count} messages cannot be read: {cause}");
    RowError::new(ErrorKind::Decode, message)
}

impl Reader {
    #[inline]
    fn row(self, mut entry: Bytes, position: Position) -> Option<Row> {
        // Most messages need no look at their metadata, so it stays encoded.
        let (body, encoded) = if let Some(start) = message::lone_body_start(&entry) {
            entry.advance(start);
            (entry, Bytes::new())
        } else {
            match message::body(&entry) {
                Ok(body) => (body, entry),
                Err(_) if self.is_bare_body(&entry) => (entry, Bytes::new()),
                Err(error) => return self.unreadable(entry, position, error),
            }
        };
        let record =
            Record::from_body(body, self.decoding, message::lazy_metadata(encoded), position);
        if !self.reading.include_metadata {
            return self.reading.row(record, &[]);
        }
        match with_metadata(&record) {
            Ok(wrapped) => Some(Ok(wrapped)),
            Err(error) => self.reading.undecodable(record, error),
        }
    }

    /// The broker stores any bytes, and some clients send a body with no AMQP 1.0 around it.
    fn is_bare_body(self, entry: &[u8]) -> bool {
        match self.decoding.format {
            ValueFormat::Auto | ValueFormat::Json => Json::parse(entry).is_ok(),
            _ => !entry.starts_with(b"\0\x53"),
        }
    }

    fn unreadable(self, entry: Bytes, position: Position, error: RowError) -> Option<Row> {
        let decoding = Decoding { format: ValueFormat::Auto, ..self.decoding };
        self.reading
            .undecodable(Record::from_body(entry, decoding, Metadata::None, position), error)
    }
}

fn with_metadata(record: &Record) -> Result<Record, RowError> {
    let Metadata::Encoded(encoded, _) = record.metadata() else { unreachable!("it was just read") };
    let message::Decoded { message, application_properties } = message::decode(encoded)?;
    record.view().beside_metadata(256, |object| {
        json::write(object.field("stream"), &record.position.origin.queue());
        json::write(object.field("offset"), &record.position.at);
        for name in METADATA_PROPERTIES {
            message.properties.get(name).unwrap_or(Header::Null).write_json(object.field(name));
        }
        json::write(
            object.field("durable"),
            &message.properties.delivery_mode.map(|mode| mode == 2),
        );
        application_properties.write_json(object.field("application_properties"));
        Ok(())
    })
}
