//! Counts dead letters by kind and place.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use faucet_core::dead_letter::{Envelope, Place, Stage};
use faucet_core::{ErrorKind, Record, Result};
use serde::Serialize;

use crate::run::{Resume, Sorter};
use crate::{Look, Store, lock, printable};

/// Names come from the letters, so what is remembered of them needs a bound.
const MOST_PLACES: usize = 100;

#[derive(Default, Serialize)]
pub struct Census {
    #[serde(skip)]
    samples: usize,
    letters: u64,
    oldest_ts_ms: Option<u64>,
    newest_ts_ms: Option<u64>,
    kinds: BTreeMap<ErrorKind, Kind>,
    /// Lines or messages that are not dead letters.
    others: u64,
    first_other: Option<String>,
}

#[derive(Default, Serialize)]
struct Kind {
    count: u64,
    places: BTreeMap<String, u64>,
    samples: Vec<Sample>,
}

#[derive(Serialize)]
struct Sample {
    position: String,
    message: String,
    /// The start of its JSON text.
    payload: String,
}

impl Sorter for Census {
    fn sort(&mut self, stored: &Record) -> Option<(Record, Resume)> {
        match Envelope::parse(stored.payload()) {
            Ok(letter) => self.count(&letter),
            Err(problem) => {
                self.others += 1;
                self.first_other
                    .get_or_insert_with(|| printable(&format!("{}: {problem}", stored.position)));
            }
        }
        None
    }
}

impl Census {
    /// It keeps that many `samples` of each kind.
    pub async fn take(stores: &[Store], samples: usize, look: Look) -> Result<Self> {
        let census = Arc::new(Mutex::new(Self { samples, ..Self::default() }));
        for store in stores {
            store.look(census.clone(), look).await?;
        }
        Ok(std::mem::take(&mut lock(&census)))
    }

    /// Whether it met lines or messages that are not dead letters.
    pub fn has_others(&self) -> bool {
        self.others > 0
    }

    fn count(&mut self, letter: &Envelope) {
        self.letters += 1;
        self.oldest_ts_ms = self.oldest_ts_ms.into_iter().chain([letter.ts_ms]).min();
        self.newest_ts_ms = self.newest_ts_ms.max(Some(letter.ts_ms));
        let kind = self.kinds.entry(letter.error.kind).or_default();
        kind.count += 1;
        let mut place =
            printable(&format!("pipeline {:?}, {}", letter.pipeline, in_words(&letter.place)));
        if kind.places.len() >= MOST_PLACES && !kind.places.contains_key(&place) {
            place = "elsewhere".to_owned();
        }
        *kind.places.entry(place).or_default() += 1;
        if kind.samples.len() < self.samples {
            kind.samples.push(Sample {
                position: printable(&letter.position.to_string()),
                message: printable(&letter.error.message),
                payload: printable(letter.payload.get()),
            });
        }
    }
}

/// Where a row failed, for a person to read.
pub fn in_words(Place { stage, source, sink, step, .. }: &Place) -> String {
    match (stage, sink, step) {
        (Stage::Sink, Some(sink), _) => format!("sink {sink:?}"),
        (_, Some(sink), Some(passed)) => {
            format!("step {} of output {sink:?}", passed.saturating_add(1))
        }
        (_, Some(sink), None) => format!("the `when` of output {sink:?}"),
        (_, None, Some(passed)) => {
            format!("step {} after source {source:?}", passed.saturating_add(1))
        }
        (_, None, None) => format!("source {source:?}"),
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "dead letters: {}", self.letters)?;
        let time = |ms: Option<u64>| jiff::Timestamp::from_second((ms? / 1000).cast_signed()).ok();
        if let (Some(oldest), Some(newest)) = (time(self.oldest_ts_ms), time(self.newest_ts_ms)) {
            write!(f, ", from {oldest} to {newest}")?;
        }
        for (name, kind) in &self.kinds {
            write!(f, "\n\n{name}: {}", kind.count)?;
            for (place, count) in &kind.places {
                write!(f, "\n  {count} in {place}")?;
            }
            for Sample { position, message, payload } in &kind.samples {
                // A source's own message may name the position already.
                let message = message.strip_prefix(&format!("{position}: ")).unwrap_or(message);
                write!(f, "\n  - {position}: {message}\n    {payload}")?;
            }
        }
        if let Some(first) = &self.first_other {
            write!(f, "\n\nnot dead letters: {}\n  - {first}", self.others)?;
        }
        Ok(())
    }
}
