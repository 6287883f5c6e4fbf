//! `inspect`: what a queue holds, where it came from, why, and since when.

mod death;
mod screen;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::ControlFlow;

use faucet_core::dead_letter::Envelope;
use faucet_core::json::Json;
use faucet_core::record::Text;
use faucet_core::{Record, Result};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::select::{Program, Selector};
use super::{Progress, Queue, Report, Selection};
use crate::printable;

/// Values come from messages, so what is remembered of them needs a bound.
const MOST_VALUES: usize = 10_000;
const OTHERS: &str = "(others)";

/// Each list has its largest count first.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Inspection {
    /// How many were counted: those that match, if there is a condition.
    pub messages: u64,
    /// Of all their bodies.
    pub bytes: u64,
    pub smallest_bytes: Option<u64>,
    pub largest_bytes: Option<u64>,
    /// When a message died, or else its own timestamp.
    #[serde(serialize_with = "as_text")]
    pub oldest: Option<Timestamp>,
    #[serde(serialize_with = "as_text")]
    pub newest: Option<Timestamp>,
    pub origins: Vec<Origin>,
    /// The error messages of Spring, MassTransit and NServiceBus.
    pub errors: Vec<Count>,
    pub routing_keys: Vec<Count>,
    pub content_types: Vec<Count>,
    /// The values of the caller's own jq program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Vec<Count>>,
    /// How many are dead letters of a faucet pipeline.
    pub faucet_letters: u64,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Origin {
    /// The queue that they died in. Of Spring's it is `exchange/key`.
    pub queue: Option<String>,
    pub reason: Option<String>,
    pub count: u64,
    #[serde(serialize_with = "as_text")]
    pub oldest: Option<Timestamp>,
    #[serde(serialize_with = "as_text")]
    pub newest: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Count {
    /// Unset for the messages that have none.
    pub value: Option<String>,
    pub count: u64,
}

fn as_text<S: Serializer>(time: &Option<Timestamp>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(to)
}

#[derive(Default)]
struct Counter {
    values: HashMap<Vec<u8>, u64>,
    unset: u64,
}

impl Counter {
    fn add(&mut self, value: Option<&[u8]>) {
        const LONGEST: usize = 300;
        let Some(value) = value else { return self.unset += 1 };
        let value = &value[..value.len().min(LONGEST)];
        if let Some(count) = self.values.get_mut(value) {
            return *count += 1;
        }
        let value = if self.values.len() < MOST_VALUES { value } else { OTHERS.as_bytes() };
        *self.values.entry(value.to_vec()).or_default() += 1;
    }

    fn into_counts(self) -> Vec<Count> {
        let values = self
            .values
            .into_iter()
            .map(|(value, count)| (Some(String::from_utf8_lossy(&value).into_owned()), count));
        let all = values.chain((self.unset > 0).then_some((None, self.unset)));
        let mut counts: Vec<_> = all.map(|(value, count)| Count { value, count }).collect();
        counts.sort_by(|a, b| (Reverse(a.count), &a.value).cmp(&(Reverse(b.count), &b.value)));
        counts
    }
}

#[derive(Default)]
struct Census {
    totals: Inspection,
    origins: HashMap<(Option<String>, Option<String>), Origin>,
    errors: Counter,
    routing_keys: Counter,
    content_types: Counter,
    by: Option<(Program, Counter)>,
}

impl Census {
    fn count(&mut self, record: &Record) {
        let (totals, bytes, view) =
            (&mut self.totals, record.payload().len() as u64, record.view());
        (totals.messages, totals.bytes) = (totals.messages + 1, totals.bytes + bytes);
        widen(&mut totals.smallest_bytes, &mut totals.largest_bytes, Some(bytes));
        let Ok(Some(message)) = view.message() else { return };
        let mut death = death::of(message);
        if record.payload().starts_with(br#"{"error":"#)
            && let Ok(letter) = Envelope::parse(record.payload())
        {
            totals.faucet_letters += 1;
            death.queue = Some(format!("pipeline {}", letter.pipeline));
            death.reason = Some(letter.error.kind.to_string());
            death.time = Timestamp::from_second((letter.ts_ms / 1000).cast_signed()).ok();
        }
        widen(&mut totals.oldest, &mut totals.newest, death.time);
        let mut key =
            (death.queue.as_deref().map(printable), death.reason.as_deref().map(printable));
        if self.origins.len() >= MOST_VALUES && !self.origins.contains_key(&key) {
            key = (Some(OTHERS.to_owned()), None);
        }
        let origin = self.origins.entry(key).or_default();
        origin.count += 1;
        widen(&mut origin.oldest, &mut origin.newest, death.time);
        if let Some(error) = &death.error {
            self.errors.add(Some(error.lines().next().unwrap_or_default().as_bytes()));
        }
        // A key that only names this queue tells less than the one that it had before.
        let is_this_queue = |key: &&Text| key.as_str() == record.position.origin.queue();
        let own = message.routing_key.as_ref();
        let key = own.filter(is_this_queue).and(death.routing_key.as_ref()).or(own);
        self.routing_keys.add(key.map(|key| &key[..]));
        self.content_types.add(message.properties.content_type.as_deref());
        if let Some((program, counter)) = &mut self.by {
            match program.run(record) {
                Ok([]) => counter.add(None),
                Ok(values) => values.iter().for_each(|value| {
                    let view = value.view();
                    let value = view.json().ok().filter(|value| value.bytes() != b"null");
                    let text = value.and_then(Json::as_str);
                    counter.add(text.as_deref().map(str::as_bytes).or(value.map(Json::bytes)));
                }),
                Err(why) => counter.add(Some(format!("({why})").as_bytes())),
            }
        }
    }

    fn finish(self, report: Report) -> Inspection {
        let named = |((queue, reason), origin)| Origin { queue, reason, ..origin };
        let mut origins: Vec<_> = self.origins.into_iter().map(named).collect();
        origins.sort_by_key(|own| (Reverse(own.count), own.queue.clone(), own.reason.clone()));
        Inspection {
            origins,
            errors: self.errors.into_counts(),
            routing_keys: self.routing_keys.into_counts(),
            content_types: self.content_types.into_counts(),
            by: self.by.map(|(_, counter)| counter.into_counts()),
            report,
            ..self.totals
        }
    }
}

fn widen<T: Ord + Copy>(least: &mut Option<T>, most: &mut Option<T>, value: Option<T>) {
    (*least, *most) = ((*least).into_iter().chain(value).min(), (*most).max(value));
}

impl Queue {
    /// `by` is a jq program whose values are counted too.
    pub async fn inspect(
        &self,
        selection: &Selection,
        by: Option<&str>,
        progress: &Progress,
    ) -> Result<Inspection> {
        let by = by.map(|text| Program::new("--by", text)).transpose()?;
        let census =
            Census { by: by.map(|program| (program, Counter::default())), ..Census::default() };
        let count = |census: &mut Census, records: &[Record]| {
            records.iter().for_each(|record| census.count(record));
            Ok(ControlFlow::Continue(()))
        };
        let census = self.look(Selector::new(selection)?, census, count, progress).await?;
        if census.totals.faucet_letters > 0 {
            progress.warn(format!(
                "{} of these are dead letters of a faucet pipeline; `faucet dlq inspect --requeue` shows their errors, and `faucet dlq replay` sends them again",
                census.totals.faucet_letters
            ));
        }
        Ok(census.finish(progress.report()))
    }
}
