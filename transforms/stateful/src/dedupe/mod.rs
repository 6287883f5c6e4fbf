//! `dedupe`: filters records whose key it has seen.

mod journal;
mod seen;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant, SystemTime};

use faucet_core::{
    Check, Claim, Record, Result, Results, RowError, Seconds, StatefulConfig, StatefulTransform,
    StepContext, TransformConfig, async_trait, blocking,
};
use journal::Journal;
use schemars::JsonSchema;
use seen::{Seen, Sighting};
use serde::Deserialize;

use crate::{Key, failed};

/// Filters out a record whose key an earlier one had. With `pipeline.state`, the keys outlast the run.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct DedupeConfig {
    /// A path such as `id` or `@message_id`, or a template such as `{{ region }}-{{ id }}`. A record
    /// without it is a row error.
    pub key: Key,
    /// How long a key is remembered, from when its record was settled.
    #[serde(default = "an_hour")]
    pub window_secs: Seconds,
    /// The most keys to remember. The oldest are forgotten first.
    #[serde(default = "a_million")]
    #[schemars(range(min = 1))]
    pub max_keys: usize,
}

fn an_hour() -> Seconds {
    Seconds::new(3600)
}

fn a_million() -> usize {
    1_000_000
}

impl TransformConfig for DedupeConfig {
    fn check(&self, check: &mut Check) {
        check.positive("window_secs", self.window_secs);
    }

    fn stateful(&self) -> Option<&dyn StatefulConfig> {
        Some(self)
    }
}

#[async_trait]
impl StatefulConfig for DedupeConfig {
    fn filters_repeats(&self) -> bool {
        true
    }

    async fn open(&self, context: StepContext) -> Result<Box<dyn StatefulTransform>> {
        let mut clock = Clock::default();
        let (mut seen, now) = (Seen::new(self.window_secs.0, self.max_keys), clock.now());
        let (journal, seen) = blocking(move || {
            (context.state.map(|path| Journal::open(path, &mut seen, now)).transpose(), seen)
        })
        .await;
        let definition = self.key.template().to_string();
        Ok(Box::new(Dedupe {
            key: self.key.clone(),
            salt: blake3::derive_key("faucet dedupe 1", definition.as_bytes()),
            in_flight: HashMap::new(),
            journal: journal?,
            seen,
            clock,
        }))
    }
}

struct Dedupe {
    key: Key,
    /// Keeps a step with another key from taking these hashes for its own.
    salt: [u8; 32],
    /// The keys of records that are not settled yet, each with the repeats that wait for that.
    in_flight: HashMap<u128, Vec<(Record, Claim)>>,
    seen: Seen,
    journal: Option<Journal>,
    clock: Clock,
}

impl Dedupe {
    fn hash(&self, record: &Record, buffer: &mut Vec<u8>) -> Result<u128, RowError> {
        buffer.clear();
        // Blank cells and ids would all count as repeats of the first.
        if !self.key.encode(&record.view(), buffer)? {
            return Err(failed(format!("the record has no key: {} is empty", self.key)));
        }
        let hash = blake3::keyed_hash(&self.salt, buffer);
        Ok(u128::from_le_bytes(*hash.as_bytes().first_chunk().expect("it has 32 bytes")))
    }
}

#[async_trait]
impl StatefulTransform for Dedupe {
    async fn apply(&mut self, records: Vec<(Record, Claim)>, results: &mut Results) -> Result<()> {
        self.seen.expire(self.clock.now());
        let mut buffer = Vec::new();
        for (record, claim) in records {
            match self.hash(&record, &mut buffer) {
                Err(error) => results.fail(record, claim, error),
                Ok(hash) if self.seen.contains(hash) => results.filter(claim),
                Ok(hash) => match self.in_flight.entry(hash) {
                    Entry::Occupied(mut repeats) => repeats.get_mut().push((record, claim)),
                    Entry::Vacant(first) => {
                        first.insert(Vec::new());
                        results.pass_and_watch(record, claim, hash);
                    }
                },
            }
        }
        Ok(())
    }

    async fn settled(&mut self, hashes: Vec<u128>, results: &mut Results) -> Result<()> {
        let now = self.clock.now();
        let sightings = Vec::from_iter(hashes.iter().map(|hash| Sighting::new(*hash, now)));
        for sighting in &sightings {
            self.seen.insert(*sighting);
            let repeats = self.in_flight.remove(&sighting.hash()).unwrap_or_default();
            repeats.into_iter().for_each(|(_, claim)| results.filter(claim));
        }
        match &mut self.journal {
            Some(journal) => journal.append(sightings, &self.seen).await,
            None => Ok(()),
        }
    }

    /// The key stays unseen, and the first of its repeats takes the record's place.
    async fn refused(&mut self, hash: u128, results: &mut Results) -> Result<()> {
        let repeats = self.in_flight.remove(&hash).unwrap_or_default();
        self.apply(repeats, results).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        match self.journal {
            Some(journal) => blocking(move || journal.sync()).await,
            None => Ok(()),
        }
    }
}

/// The time of day, except that it never stands still or goes back, which would lengthen a window.
struct Clock {
    since_1970: Duration,
    read_at: Instant,
}

impl Default for Clock {
    fn default() -> Self {
        Self { since_1970: Duration::ZERO, read_at: Instant::now() }
    }
}

impl Clock {
    /// In milliseconds since 1970.
    fn now(&mut self) -> u64 {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let read_at = Instant::now();
        let counted = self.since_1970 + (read_at - self.read_at);
        // Following every small lead would add up the jitter between the two clocks.
        let since_1970 = if wall > counted + Duration::from_millis(1) { wall } else { counted };
        *self = Self { since_1970, read_at };
        since_1970.as_millis() as u64
    }
}
