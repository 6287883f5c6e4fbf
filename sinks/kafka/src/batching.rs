//! Kafka refuses a whole batch for the fault of one record, and librdkafka does not always tell
//! which. So the next producer makes smaller batches, until that record is alone in one.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rdkafka::ClientConfig;

/// How many rows go singly, with none refused, before batches are tried again.
const SINGLE_ROWS: usize = 1000;

/// How one producer makes its batches, and what became of them.
#[derive(Default)]
pub struct Batching {
    /// Unset for the configured size.
    bytes: Option<usize>,
    singly: bool,
    delivered_singly: AtomicUsize,
    too_large: AtomicBool,
    invalid: AtomicBool,
}

impl Batching {
    pub fn apply(&mut self, settings: &mut ClientConfig) {
        let configured = settings.get("batch.size").and_then(|size| size.parse().ok());
        let bytes = self.bytes.get_or_insert(configured.unwrap_or(1_000_000));
        settings.set("batch.size", bytes.to_string());
        if self.singly {
            settings.set("batch.num.messages", "1");
        }
    }

    /// Notes a delivered row, and tells whether it is time for a producer that makes batches again.
    pub fn delivered(&self) -> bool {
        self.singly && self.delivered_singly.fetch_add(1, Relaxed) == SINGLE_ROWS
    }

    /// Notes a batch that was over the topic's limit, and tells whether this record was alone in it.
    pub fn too_large(&self, record_bytes: usize) -> bool {
        let alone = self.singly || Some(record_bytes) >= self.bytes;
        self.too_large.fetch_or(!alone, Relaxed);
        alone
    }

    /// Notes a batch with an invalid record, and tells whether each record is alone in its batch.
    pub fn invalid(&self) -> bool {
        self.invalid.store(true, Relaxed);
        self.singly
    }

    /// The same way of batching, with nothing noted.
    pub fn fresh(&self) -> Self {
        Self { bytes: self.bytes, singly: self.singly, ..Self::default() }
    }

    /// For the next producer. Halving the size finds the topic's limit, and so it stays halved.
    pub fn next(&self) -> Self {
        let divisor = if self.too_large.load(Relaxed) { 2 } else { 1 };
        // If nothing but refusals came, the next row is likely to be invalid too.
        let singly = self.invalid.load(Relaxed) && self.delivered_singly.load(Relaxed) == 0;
        Self { bytes: self.bytes.map(|bytes| bytes.div_ceil(divisor)), singly, ..Self::default() }
    }
}
