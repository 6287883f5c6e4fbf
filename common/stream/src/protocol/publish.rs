//! Packs one publisher's messages into frames.

use bytes::{BufMut, Bytes};

use super::chunk::BATCH_FLAG;
use super::{Compression, key};

/// Size, key, version, publisher and count.
const FRAME_HEADER: usize = 4 + 2 + 2 + 1 + 4;
/// Publishing id and size.
const ENTRY_HEADER: usize = 8 + 4;
/// Publishing id, codec, count, plain size and size.
const BATCH_HEADER: usize = 8 + 1 + 2 + 4 + 4;
/// The broker starts on a frame only when it has all of it, so frames are kept modest.
const FRAME_TARGET: usize = 256 << 10;
/// A guess at what a message has besides its body.
const USUAL_SECTIONS: usize = 64;

/// Messages go in with rising ids. Frames come out, none over the negotiated size.
pub struct Publishing {
    publisher: u8,
    frame_max: usize,
    sub_entry_size: u16,
    compression: Compression,
    frames: Vec<Bytes>,
    frame: Vec<u8>,
    frame_entries: u32,
    /// The frame is of version 2, in which each entry has a filter value and none is a batch.
    is_filtered: bool,
    /// How many more bytes are likely to come.
    expected: usize,
    /// The sub-entry being filled, its number of messages, and the last one's id.
    batch: Vec<u8>,
    batched: u16,
    batch_id: u64,
    entries: Vec<(u64, u16)>,
}

impl Publishing {
    pub const MAX_FILTER_BYTES: usize = i16::MAX as usize;

    pub fn new(
        publisher: u8,
        frame_max: usize,
        sub_entry_size: u16,
        compression: Compression,
    ) -> Self {
        Self {
            publisher,
            frame_max,
            sub_entry_size,
            compression,
            frames: Vec::new(),
            frame: Vec::new(),
            frame_entries: 0,
            is_filtered: false,
            expected: 0,
            batch: Vec::new(),
            batched: 0,
            batch_id: 0,
            entries: Vec::new(),
        }
    }

    /// Says what is to come, so that no frame need be copied as it grows.
    pub fn expect(&mut self, messages: usize, body_bytes: usize) {
        self.entries.reserve(messages.div_ceil(self.sub_entry_size.into()));
        self.expected = FRAME_HEADER + body_bytes + messages * (ENTRY_HEADER + USUAL_SECTIONS);
    }

    /// The largest encoded message that a frame can hold.
    pub fn largest_message(&self) -> usize {
        self.frame_max.saturating_sub(FRAME_HEADER + ENTRY_HEADER)
    }

    /// Adds a message, given in two parts so that its body is copied only once.
    #[inline]
    pub fn push(&mut self, id: u64, head: &[u8], body: &[u8]) {
        let size = head.len() + body.len();
        // Half a frame leaves room for data that grows when compressed.
        let batch_limit = self.frame_max / 2;
        if self.batch.len() + 4 + size > batch_limit {
            self.end_batch();
        }
        let out = if self.sub_entry_size == 1 || 4 + size > batch_limit {
            self.start_entry(id, 1, ENTRY_HEADER + size, false);
            &mut self.frame
        } else {
            (self.batched, self.batch_id) = (self.batched + 1, id);
            &mut self.batch
        };
        out.put_u32(size as u32);
        out.extend_from_slice(head);
        out.extend_from_slice(body);
        if self.batched == self.sub_entry_size {
            self.end_batch();
        }
    }

    /// The largest encoded message that a frame can hold with this filter value.
    pub fn largest_filtered(&self, value: &[u8]) -> usize {
        self.largest_message().saturating_sub(2 + value.len())
    }

    /// Adds a message with a filter value of at most [`Self::MAX_FILTER_BYTES`]. It is an entry of
    /// its own, since the broker takes no value for a sub-entry.
    pub fn push_filtered(&mut self, id: u64, value: &[u8], head: &[u8], body: &[u8]) {
        let size = head.len() + body.len();
        self.end_batch();
        self.start_entry(id, 1, ENTRY_HEADER + 2 + value.len() + size, true);
        self.frame.put_u16(value.len() as u16);
        self.frame.extend_from_slice(value);
        self.frame.put_u32(size as u32);
        self.frame.extend_from_slice(head);
        self.frame.extend_from_slice(body);
    }

    /// Ends the sub-entry being filled. It is published under its last message's id.
    pub fn end_batch(&mut self) {
        if self.batched == 0 {
            return;
        }
        let count = std::mem::take(&mut self.batched);
        self.start_entry(self.batch_id, count, BATCH_HEADER + self.batch.len(), false);
        self.frame.put_u8(BATCH_FLAG | (self.compression as u8) << 4);
        self.frame.put_u16(count);
        self.frame.put_u32(self.batch.len() as u32);
        let size_at = self.frame.len();
        self.frame.put_u32(0);
        self.compression.compress(&self.batch, &mut self.frame).expect("memory takes any write");
        fill_in_size(&mut self.frame[size_at..]);
        self.batch.clear();
    }

    /// The frames, and for each entry in them its id and its number of messages.
    pub fn finish(mut self) -> (Vec<Bytes>, Vec<(u64, u16)>) {
        self.end_batch();
        self.end_frame();
        (self.frames, self.entries)
    }

    #[inline]
    fn start_entry(&mut self, id: u64, messages: u16, size: usize, is_filtered: bool) {
        if self.frame.len() + size > FRAME_TARGET.min(self.frame_max / 2) {
            self.end_frame();
        } else if is_filtered != self.is_filtered && self.frame_entries > 0 {
            // Mixed rows make many short frames, which must not each reserve room for all.
            self.end_frame();
            self.expected = 0;
        }
        if self.frame.is_empty() {
            self.is_filtered = is_filtered;
            self.frame.reserve(self.expected.min(FRAME_TARGET).max(size));
            self.frame.put_u32(0);
            self.frame.put_u16(key::PUBLISH);
            self.frame.put_u16(if is_filtered { 2 } else { 1 });
            self.frame.put_u8(self.publisher);
            self.frame.put_u32(0);
        }
        self.frame.put_u64(id);
        self.frame_entries += 1;
        self.entries.push((id, messages));
    }

    fn end_frame(&mut self) {
        if self.frame_entries == 0 {
            return;
        }
        let mut frame = std::mem::take(&mut self.frame);
        let count = std::mem::take(&mut self.frame_entries);
        frame[FRAME_HEADER - 4..FRAME_HEADER].copy_from_slice(&count.to_be_bytes());
        fill_in_size(&mut frame);
        self.expected = self.expected.saturating_sub(frame.len());
        self.frames.push(frame.into());
    }
}

/// Writes into the first four bytes how many follow.
fn fill_in_size(sized: &mut [u8]) {
    let (size, rest) = sized.split_at_mut(4);
    size.copy_from_slice(&(rest.len() as u32).to_be_bytes());
}
