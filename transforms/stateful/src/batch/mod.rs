//! `batch`: one array of many records.

mod metadata;

use std::time::Duration;

use faucet_core::json::{Invalid, Json, MAX_DEPTH};
use faucet_core::record::{Form, Message, OrderKey, Position, View};
use faucet_core::{
    Claim, Record, Result, Results, RowError, StatefulConfig, StatefulTransform, StepContext,
    TransformConfig, async_trait,
};
use hashlink::LinkedHashMap;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{Key, failed, key};

/// With more keys than this at once, the oldest array goes on as it is.
const MOST_ARRAYS: usize = 1 << 16;

/// Joins records into one JSON array, which `explode {path: $}` takes apart again. Their rows are
/// acknowledged when the array is.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BatchConfig {
    /// The most records in an array.
    #[schemars(range(min = 1))]
    pub count: usize,
    /// An array that is not full goes on this long after its first record came.
    pub timeout_ms: u32,
    /// The most bytes in an array. A record that is larger goes in an array of its own.
    #[schemars(range(min = 1))]
    pub max_bytes: usize,
    /// Only records with the same value of this path or template share an array.
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
}

impl Default for BatchConfig {
    fn default() -> Self {
        Self { count: 100, timeout_ms: 1000, max_bytes: 1 << 20, key: None }
    }
}

impl TransformConfig for BatchConfig {
    fn stateful(&self) -> Option<&dyn StatefulConfig> {
        Some(self)
    }
}

#[async_trait]
impl StatefulConfig for BatchConfig {
    fn holds(&self) -> usize {
        // A vast count stands for no limit, and must not overflow a window that is sized by it.
        self.count.min(u32::MAX as usize)
    }

    fn remembers(&self) -> bool {
        false
    }

    async fn open(&self, context: StepContext) -> Result<Box<dyn StatefulTransform>> {
        let max_bytes = self.max_bytes.min(context.limits.max_record_bytes);
        let config = Self { max_bytes, ..self.clone() };
        Ok(Box::new(Batcher { config, arrays: LinkedHashMap::new(), last_size: 0 }))
    }
}

struct Batcher {
    config: BatchConfig,
    /// By queue and key, the oldest first.
    arrays: LinkedHashMap<Vec<u8>, Array>,
    /// The size of the last array, as a guess at the next.
    last_size: usize,
}

/// An array that still takes records.
struct Array {
    /// With a comma after each record.
    text: Vec<u8>,
    count: usize,
    claim: Claim,
    due: Instant,
    position: Position,
    form: Form,
    /// What all its records have in common.
    message: Option<Box<Message>>,
}

/// What an array takes from a record.
struct Item<'a> {
    json: &'a [u8],
    message: Option<&'a Message>,
    record: &'a Record,
}

#[async_trait]
impl StatefulTransform for Batcher {
    async fn apply(&mut self, records: Vec<(Record, Claim)>, results: &mut Results) -> Result<()> {
        let due = Instant::now() + Duration::from_millis(self.config.timeout_ms.into());
        let mut key = Vec::new();
        for (record, claim) in records {
            let view = record.view();
            match self.read(&view, &mut key) {
                Ok(item) => self.add(&key, item, claim, due, results),
                Err(error) => results.fail(record.clone(), claim, error),
            }
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.arrays.front().map(|(_, oldest)| oldest.due)
    }

    async fn expire(&mut self, results: &mut Results) -> Result<()> {
        let now = Instant::now();
        while self.deadline().is_some_and(|due| due <= now) {
            self.pass_oldest(results);
        }
        Ok(())
    }

    async fn flush(&mut self, results: &mut Results) -> Result<()> {
        self.arrays.drain().for_each(|(_, array)| array.pass(results));
        Ok(())
    }
}

impl Batcher {
    fn read<'v>(&self, view: &'v View<'_>, key: &mut Vec<u8>) -> Result<Item<'v>, RowError> {
        let (record, json) = (view.record(), view.fields()?.bytes());
        ensure_nestable(json)?;
        key.clear();
        // An array has one position, whose queue must be true of all its records.
        if let Some(queue) = record.position.origin.queue() {
            key::write_part(b'q', key, |key| key.extend_from_slice(queue.as_bytes()));
        }
        if let Some(own) = &self.config.key {
            own.encode(view, key)?;
        }
        Ok(Item { json, message: view.message()?, record })
    }

    fn add(&mut self, key: &[u8], item: Item<'_>, claim: Claim, due: Instant, out: &mut Results) {
        let BatchConfig { count, max_bytes, .. } = self.config;
        let is_full = |array: &Array| array.count >= count || array.text.len() >= max_bytes;
        let is_full = match self.arrays.get_mut(key) {
            Some(array) if array.text.len() + item.json.len() < max_bytes => {
                array.push(&item, claim);
                is_full(array)
            }
            _ => {
                self.pass(key, out);
                if self.arrays.len() >= MOST_ARRAYS {
                    self.pass_oldest(out);
                }
                // With many keys, most arrays would never use that room.
                let room = if self.arrays.is_empty() { self.last_size } else { 0 };
                let array = Array::new(&item, claim, due, room);
                let is_full = is_full(&array);
                self.arrays.insert(key.to_vec(), array);
                is_full
            }
        };
        if is_full {
            self.pass(key, out);
        }
    }

    fn pass(&mut self, key: &[u8], results: &mut Results) {
        if let Some(array) = self.arrays.remove(key) {
            self.last_size = array.text.len();
            array.pass(results);
        }
    }

    fn pass_oldest(&mut self, results: &mut Results) {
        if let Some((_, array)) = self.arrays.pop_front() {
            self.last_size = array.text.len();
            array.pass(results);
        }
    }
}

impl Array {
    fn new(item: &Item<'_>, claim: Claim, due: Instant, room: usize) -> Self {
        let mut text = Vec::with_capacity((room + room / 8).max(item.json.len() + 2));
        text.push(b'[');
        // A replay may cut the arrays elsewhere, so none has its first record's id.
        let order_key = item.record.position.order_key.map(|_| OrderKey::ALL);
        let position = Position { id: None, order_key, ..item.record.position.clone() };
        let message = item.message.cloned().map(Box::new);
        let mut array = Self { text, count: 0, claim, due, position, form: Form::Json, message };
        array.append(item);
        array
    }

    fn push(&mut self, item: &Item<'_>, claim: Claim) {
        self.claim.merge(claim);
        match (&mut self.message, item.message) {
            (Some(shared), Some(message)) => metadata::keep_shared(shared, message),
            (shared, _) => *shared = None,
        }
        self.append(item);
    }

    fn append(&mut self, item: &Item<'_>) {
        self.text.extend_from_slice(item.json);
        self.text.push(b',');
        self.count += 1;
        // A masking step must still know to look under `data`.
        if let form @ Form::WithMetadata { unread } = item.record.form()
            && (unread || self.form == Form::Json)
        {
            self.form = form;
        }
    }

    fn pass(mut self, results: &mut Results) {
        self.text.pop();
        self.text.push(b']');
        // The engine bounds memory by length, so little may hide behind it.
        self.text.shrink_to(self.text.len() + self.text.len() / 2);
        let mut record = Record::from_json(self.text, self.position).with_form(self.form);
        if let Some(shared) = self.message {
            let message = metadata::for_array(*shared, &record);
            record = record.with_metadata(message);
        }
        results.pass(record, self.claim);
    }
}

fn ensure_nestable(json: &[u8]) -> Result<(), RowError> {
    // Each level takes two brackets, so most records are cleared by their length or a count.
    if json.len() >= 2 * MAX_DEPTH
        && memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH - 1).is_some()
        && Json::parse(&[b"[", json, b"]"].concat()).is_err()
    {
        return Err(failed(format!("the array would be {}", Invalid::TooDeep)));
    }
    Ok(())
}
