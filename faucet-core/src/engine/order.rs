//! Keeps the rows of one key in order at a sink that may refuse a row and take the next.

use std::collections::HashSet;

use crate::Record;
use crate::record::OrderKey;

/// The keys that have a row in flight, or one to be sent again. A key's next row waits for that one.
pub struct BusyKeys(Option<HashSet<OrderKey>>);

impl BusyKeys {
    pub fn new(may_reorder: bool) -> Self {
        Self(may_reorder.then(HashSet::new))
    }

    #[inline]
    pub fn holds_back(&self, record: &Record) -> bool {
        match (record.position.order_key, &self.0) {
            (Some(OrderKey::ALL), Some(busy)) => !busy.is_empty(),
            (Some(key), Some(busy)) => busy.contains(&key) || busy.contains(&OrderKey::ALL),
            _ => false,
        }
    }

    #[inline]
    pub fn enter(&mut self, record: &Record) {
        if let (Some(key), Some(busy)) = (record.position.order_key, &mut self.0) {
            busy.insert(key);
        }
    }

    /// Enters the record's key, unless the record must wait.
    #[inline]
    pub fn admit(&mut self, record: &Record) -> bool {
        let is_free = !self.holds_back(record);
        if is_free {
            self.enter(record);
        }
        is_free
    }

    pub fn release(&mut self, records: &[Record]) {
        if let Some(busy) = self.0.as_mut().filter(|busy| !busy.is_empty()) {
            for key in records.iter().filter_map(|record| record.position.order_key) {
                busy.remove(&key);
            }
        }
    }
}
