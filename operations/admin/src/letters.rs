//! A pipeline's dead letters: grouped by cause, and sent again.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::Path;
use faucet_core::dead_letter::Envelope;
use faucet_core::{ErrorKind, Pipeline};
use faucet_recovery::{Choice, Look, Replay, Store, in_words, read_letters};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::guard::Trusted;
use crate::reply::{Refusal, parse};
use crate::shown::Shown;
use crate::tasks::{self, Started};
use crate::{Shared, lock};

/// Causes come from the letters, so their number needs a bound. The rest are grouped by kind.
const MOST_CAUSES: usize = 50;
/// Past this many that differ only in quoted text, the rest of them are one cause.
const MOST_ALIKE: usize = 5;
const PAGE: usize = 20;
/// No more letters are added to an answer of this size.
const MOST_BYTES: usize = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Inspect {
    /// Give the letters of this cause alone, after so many.
    cause: Option<String>,
    skip: u64,
    from_queue: Option<String>,
    requeue: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Resend {
    kinds: Vec<ErrorKind>,
    from_start: bool,
    dry_run: bool,
    from_queue: Option<String>,
    requeue: bool,
}

#[derive(Default, Serialize)]
struct Causes {
    letters: u64,
    /// Rows that are no dead letters of this pipeline.
    others: u64,
    #[serde(serialize_with = "values")]
    causes: IndexMap<String, Cause>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Serialize)]
struct Cause {
    id: String,
    kind: ErrorKind,
    place: String,
    /// That of its first letter.
    message: String,
    count: u64,
    newest_ts_ms: u64,
    letters: Vec<Letter>,
}

#[derive(Serialize)]
struct Letter {
    message: String,
    ts_ms: u64,
    attempts: u32,
    #[serde(flatten)]
    record: Shown,
}

#[derive(Default, Serialize)]
struct Replayed {
    sent: u64,
    failed_again: u64,
    left: u64,
    reasons: Vec<String>,
}

fn values<S: serde::Serializer>(map: &IndexMap<String, Cause>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(map.values())
}

pub async fn inspect(admin: Shared, _: Trusted, Path(name): Path<String>, body: Bytes) -> Started {
    let (request, definition): (Inspect, _) = (parse(&body)?, admin.definition(&name)?);
    tasks::start(&admin, &name, async move || {
        let stores = Store::of(&definition.loaded.pipeline, request.from_queue.as_deref())?;
        let look = Look { requeue: request.requeue, on_start: tasks::follow };
        let causes = Arc::<Mutex<Causes>>::default();
        let own = Arc::clone(&causes);
        let count = move |letter| lock(&own).count(letter, &definition.loaded.pipeline, &request);
        read_letters(&stores, look, count).await?;
        let mut causes = std::mem::take(&mut *lock(&causes));
        causes.causes.sort_by(|_, a, _, b| b.count.cmp(&a.count));
        Ok(causes)
    })
}

pub async fn replay(admin: Shared, _: Trusted, Path(name): Path<String>, body: Bytes) -> Started {
    let (request, definition): (Resend, _) = (parse(&body)?, admin.definition(&name)?);
    if let Some(file) = definition.exclusive_file() {
        return Err(Refusal::bad_request(format!(
            "the pipeline must have {} to itself, so it cannot be replayed from here; use `faucet dlq replay`",
            file.display()
        )));
    }
    tasks::start(&admin, &name, async move || {
        let pipeline = Pipeline { limit: None, ..definition.loaded.pipeline.clone() };
        let choice = Choice { kinds: request.kinds, from_start: request.from_start };
        let (look, mut all) =
            (Look { requeue: request.requeue, on_start: tasks::follow }, Replayed::default());
        for store in Store::of(&pipeline, request.from_queue.as_deref())? {
            let replay = Replay::new(&pipeline, &choice);
            if request.dry_run {
                replay.rehearse(&store, look).await?;
            } else {
                let summary = replay.send(&store, tasks::run).await?;
                all.failed_again += summary.dead_lettered.saturating_sub(replay.kept());
                tracing::info!("replayed {} dead letters from {store}", replay.sent());
            }
            all.sent += replay.sent();
            all.left += replay.kept();
            all.reasons.extend(replay.reasons());
        }
        Ok(all)
    })
}

impl Causes {
    fn count(&mut self, letter: Option<Envelope>, pipeline: &Pipeline, request: &Inspect) {
        let Some(letter) = letter.filter(|letter| letter.pipeline == pipeline.name) else {
            self.others += 1;
            return;
        };
        self.letters += 1;
        let (kind, mut place) = (letter.error.kind, in_words(&letter.place));
        // A source's own message may name the position already.
        let message = letter.error.message.strip_prefix(&format!("{}: ", letter.position));
        let message =
            String::from_iter(message.unwrap_or(&letter.error.message).chars().take(2000));
        // Quoted text is mostly a field's name, which tells causes apart, but may be each row's value.
        let (mut title, blurred) = (message.clone(), pattern(&message, true));
        let family = format!("{kind}, {place}: {blurred}");
        let mut id = format!("{family}\n{}", pattern(&message, false));
        let is_new = |id: &str| !self.causes.contains_key(id);
        if is_new(&id)
            && self.causes.keys().filter(|own| own.starts_with(&family)).count() >= MOST_ALIKE
        {
            (id, title) = (family, blurred);
        }
        if is_new(&id) && self.causes.len() >= MOST_CAUSES {
            (id, title) = (kind.to_string(), "Other causes".to_owned());
            place = "several places".to_owned();
        }
        let cause = self.causes.entry(id).or_insert_with_key(|id| Cause {
            id: id.clone(),
            kind,
            place,
            message: title,
            count: 0,
            newest_ts_ms: 0,
            letters: Vec::new(),
        });
        cause.count += 1;
        cause.newest_ts_ms = cause.newest_ts_ms.max(letter.ts_ms);
        let is_wanted = request.cause.as_ref().is_none_or(|id| *id == cause.id);
        if is_wanted
            && cause.count > request.skip
            && cause.letters.len() < PAGE
            && self.bytes < MOST_BYTES
        {
            let (ts_ms, attempts) = (letter.ts_ms, letter.attempts);
            let record = Shown::of(&letter.into_original(&pipeline.limits));
            self.bytes += record.bytes();
            cause.letters.push(Letter { message, ts_ms, attempts, record });
        }
    }
}

/// A message without its numbers, which differ among the rows of one cause.
fn pattern(message: &str, without_quotes: bool) -> String {
    let (mut pattern, mut letters) = (String::new(), message.chars());
    while let Some(letter) = letters.next() {
        let is_quote = without_quotes && letter == '"';
        if is_quote {
            while let Some(inner) = letters.next().filter(|inner| *inner != '"') {
                if inner == '\\' {
                    letters.next();
                }
            }
        }
        match is_quote || letter.is_ascii_digit() {
            true if pattern.ends_with('…') => {}
            true => pattern.push('…'),
            false => pattern.push(letter),
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use faucet_core::dead_letter::{Place, Stage};
    use faucet_core::record::Position;
    use faucet_core::{Record, RowError};

    use super::*;

    #[test]
    fn causes_differ_by_field_but_not_by_number_nor_by_countless_values() {
        let fields = [r#""price" at 7"#, r#""price" at 12"#, r#""amount" at 1"#].map(str::to_owned);
        let values = ('a'..='j').map(|value| format!(r#"no route for "\"{value}""#));
        let mut causes = Causes::default();
        for message in fields.into_iter().chain(values) {
            let (source, passed) = ("in".to_owned(), Vec::new());
            let place = Place { stage: Stage::Source, source, sink: None, step: None, passed };
            let (record, error) = (
                Record::from_json("{}", Position::row(1)),
                RowError::new(ErrorKind::Route, message),
            );
            let letter = Envelope::new(&record, error, place, "", 1);
            causes.count(Some(letter), &Pipeline::default(), &Inspect::default());
        }
        let counts = Vec::from_iter(causes.causes.values().map(|cause| cause.count));
        assert_eq!(counts, [2, 1, 1, 1, 1, 1, 1, 5]);
        assert_eq!(causes.causes[7].message, "no route for …");
    }
}
