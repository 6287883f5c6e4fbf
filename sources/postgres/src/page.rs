//! Gathers a batch's rows in one buffer, so that a row costs no allocation of its own.

use std::sync::Arc;

use bytes::Bytes;
use faucet_core::record::{Message, OrderKey, Origin, Position, RecordId, Text};
use faucet_core::{Record, Row, SourceContext};

const MOST_ROWS: usize = 1024;
const MOST_BYTES: usize = 512 << 10;

/// Each row is a body and then a label, from which its metadata is made if anything asks.
pub struct Page {
    pub text: Vec<u8>,
    entries: Vec<Entry>,
    most: usize,
}

/// A row whose text has been written.
pub struct Entry {
    pub body_end: usize,
    pub label_end: usize,
    pub number: u64,
    pub id: Option<RecordId>,
    pub order_key: Option<OrderKey>,
}

impl Page {
    pub fn new(context: &SourceContext) -> Self {
        Self::of(context.batch_rows(MOST_ROWS))
    }

    pub fn of(most: usize) -> Self {
        Self { text: Vec::new(), entries: Vec::new(), most }
    }

    /// Another of the same size.
    pub fn empty(&self) -> Self {
        Self::of(self.most)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.entries.len() >= self.most || self.text.len() >= MOST_BYTES
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.entries.clear();
    }

    /// Empties it. `make` gets each row's body and label.
    pub fn take(&mut self, mut make: impl FnMut(Bytes, Bytes, Position) -> Record) -> Vec<Row> {
        // Rows keep their whole buffer alive, and are charged only for their own bytes.
        let text = match self.text.capacity() > 4 * MOST_BYTES {
            true => Bytes::from(std::mem::take(&mut self.text).into_boxed_slice()),
            false => Bytes::copy_from_slice(&self.text),
        };
        self.text.clear();
        let (origin, mut start) = (Arc::new(Origin::Other {}), 0);
        let row = |Entry { body_end, label_end, number, id, order_key }| {
            let body = text.slice(std::mem::replace(&mut start, label_end)..body_end);
            let position = Position { id, order_key, ..Position::new(&origin, number) };
            Ok(make(body, text.slice(body_end..label_end), position))
        };
        self.entries.drain(..).map(row).collect()
    }
}

/// Reads a label that starts with a message's id and key, each ended by a NUL, and gives the rest.
pub fn read_label(label: &Bytes) -> (Message, &[u8]) {
    let mut parts = label.splitn(3, |byte| *byte == 0);
    let mut next = || parts.next().unwrap_or_default();
    let text = |part: &[u8]| (!part.is_empty()).then(|| Text(label.slice_ref(part)));
    let mut message = Message::default();
    (message.properties.message_id, message.key) = (text(next()), text(next()));
    (message, next())
}
