//! A quorum queue whose copies would come back before its last message.
//!
//! The copy of a message with a high priority overtakes the lower ones, and any copy comes back
//! early if messages expire or others take them. The pass then takes all the rest before it copies
//! any more. Each priority keeps its order, so its last messages are the copies made until then.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use bytes::Bytes;
use faucet_core::record::{Message, Properties, Text};
use faucet_core::{Error, Record, Result, cause};
use tempfile::SpooledTempFile;

use super::reader::{Delivery, Receipt};

const IN_MEMORY: usize = 8 << 20;
const USUAL: u8 = 4;
const LEVELS: usize = 32;

/// Watches for the moment to gather.
pub struct Watch {
    version: (u32, u32),
    has_priorities: bool,
    /// The first message that stays, by which its copy is known.
    first: Option<(Bytes, Properties)>,
    /// How many messages of each level stay.
    copies: [u64; LEVELS],
}

impl Watch {
    pub fn new(version: (u32, u32)) -> Self {
        Self { version, has_priorities: false, first: None, copies: [0; LEVELS] }
    }

    /// Messages of one level keep their order.
    pub fn level(&self, message: &Message) -> u8 {
        match message.properties.priority {
            Some(priority) if self.version >= (4, 3) => priority.min(LEVELS as u8 - 1),
            Some(priority) if self.version >= (4, 0) && priority > USUAL => USUAL + 1,
            _ => USUAL,
        }
    }

    pub fn copied(&mut self, record: &Record) {
        let view = record.view();
        let Ok(Some(message)) = view.message() else { return };
        self.copies[usize::from(self.level(message))] += 1;
        self.first.get_or_insert_with(|| (record.payload().clone(), message.properties.clone()));
    }

    pub fn copies(&self) -> u64 {
        self.copies.iter().sum()
    }

    /// Whether the queue has shown more than the usual priority, with this message or before.
    pub fn sees_priorities(&mut self, message: &Message) -> bool {
        self.has_priorities |= self.level(message) != USUAL;
        self.has_priorities
    }

    /// An honest twin passes for it, which costs only time.
    pub fn is_first_copy(&self, body: &Bytes, message: &Message) -> bool {
        self.first
            .as_ref()
            .is_some_and(|(own, properties)| own == body && *properties == message.properties)
    }

    /// Before RabbitMQ 4.3 a low priority gets every third turn. So the queue keeps its exact order
    /// only if a multiple of three messages is taken, counting the copies that are taken again.
    pub fn keeps_turn(&self, total: u64, copies: u64) -> bool {
        self.version >= (4, 3) || (total + copies).is_multiple_of(3)
    }
}

struct Stored {
    receipt: Receipt,
    redelivered: bool,
    level: u8,
    is_copy: bool,
    offset: u64,
    /// Of its exchange, routing key, properties and body.
    lengths: [u32; 4],
}

/// The gathered messages. Past a few megabytes they are in a temporary file with no name.
pub struct Spool {
    file: BufWriter<SpooledTempFile>,
    end: u64,
    index: VecDeque<Stored>,
}

impl Spool {
    pub fn new() -> Self {
        let file = BufWriter::with_capacity(256 << 10, SpooledTempFile::new(IN_MEMORY));
        Self { file, end: 0, index: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn add(&mut self, delivery: &Delivery, level: u8) -> Result<()> {
        let Delivery { receipt, redelivered, exchange, routing_key, properties, body } = delivery;
        let parts: [&[u8]; 4] = [exchange, routing_key, properties, body];
        parts.iter().try_for_each(|part| self.file.write_all(part)).map_err(failed)?;
        let (receipt, redelivered, offset) = (*receipt, *redelivered, self.end);
        let lengths = parts.map(|part| part.len() as u32);
        self.index.push_back(Stored {
            receipt,
            redelivered,
            level,
            is_copy: false,
            offset,
            lengths,
        });
        self.end += lengths.map(u64::from).iter().sum::<u64>();
        Ok(())
    }

    /// Puts the pass's own copies first, where their originals were.
    pub fn finish(&mut self, watch: &Watch) -> Result<()> {
        let mut copies = watch.copies;
        for stored in self.index.iter_mut().rev() {
            let left = &mut copies[usize::from(stored.level)];
            stored.is_copy = *left > 0;
            *left = left.saturating_sub(1);
        }
        self.index.make_contiguous().sort_by_key(|stored| !stored.is_copy);
        self.file.flush().map_err(failed)
    }

    /// The next message, and whether it is a copy.
    pub fn take(&mut self) -> Result<Option<(Delivery, bool)>> {
        let Some(stored) = self.index.pop_front() else { return Ok(None) };
        let Stored { receipt, redelivered, is_copy, offset, lengths, .. } = stored;
        let mut bytes = vec![0; lengths.iter().map(|length| *length as usize).sum()];
        let file = self.file.get_mut();
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(failed)?;
        let mut bytes = Bytes::from(bytes);
        let [exchange, routing_key, properties, body] =
            lengths.map(|length| bytes.split_to(length as usize));
        let (exchange, routing_key) = (Text(exchange), Text(routing_key));
        Ok(Some((
            Delivery { receipt, redelivered, exchange, routing_key, properties, body },
            is_copy,
        )))
    }
}

fn failed(error: io::Error) -> Error {
    Error::fatal(format!(
        "cannot keep the queue's messages in a temporary file: {}; set TMPDIR to a disk with room",
        cause(&error)
    ))
}
