//! What a replay sends for one dead letter.

use faucet_core::consume::{Reading, UNREADABLE_HEADER};
use faucet_core::dead_letter::{Envelope, Place, Stage};
use faucet_core::json::{Json, Kind};
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Text, ValueFormat};
use faucet_core::{Pipeline, Record, Row};
use indexmap::IndexSet;
use serde_json::Value;

use crate::run::{Point, Resume};

const UNMENDED: &str =
    "its source could not read it; put the record that was meant in its payload, as a JSON object";
const AMBIGUOUS: &str =
    "its payload is text that differs from body.bytes; make them agree, or make it a JSON object";

/// The steps that pass a record on as it is, or not at all.
const UNCHANGING: [&str; 3] = ["filter", "validate", "dedupe"];

/// The start of the pipeline, unless a step there has changed the row before.
pub fn restart(letter: &Envelope, pipeline: &Pipeline) -> Result<Resume, String> {
    let mut resume = Resume::at_start(letter, pipeline)?;
    if letter.body.is_some() {
        return Ok(resume);
    }
    let outputs = pipeline.outputs.iter().enumerate();
    let outputs = outputs.filter(|(index, _)| resume.output.is_none_or(|owed| owed == *index));
    let ahead = outputs.flat_map(|(_, output)| {
        let sink = Some(output.name.clone());
        pipeline.steps_before(&Place { stage: Stage::Sink, sink, ..letter.place.clone() })
    });
    let ahead: Vec<_> = ahead.filter(|kind| !UNCHANGING.contains(&kind.as_str())).collect();
    let guess = || [pipeline.steps_before(&letter.place), letter.place.passed.clone()].concat();
    let history = letter.history.clone().unwrap_or_else(guess);
    let twice: IndexSet<_> = history.iter().filter(|kind| ahead.contains(kind)).collect();
    if twice.is_empty() {
        resume.history = letter.history.clone();
        return Ok(resume);
    }
    let twice = Vec::from_iter(twice);
    Err(match letter.history {
        Some(_) => format!(
            "it has passed {twice:?}, which would be applied twice, and has not kept its original body; replay it without --from-start"
        ),
        None => format!(
            "it may have passed {twice:?}, which would be applied twice; replay it without --from-start, or give it \"history\": [] if it has not"
        ),
    })
}

/// The record to send, or why the letter must stay.
pub fn revive(letter: Envelope, resume: &Resume, pipeline: &Pipeline) -> Result<Record, String> {
    let limits = &pipeline.limits;
    let payload = letter.second_view().map(ToOwned::to_owned);
    let original = letter.into_original(limits);
    let payload = payload.as_ref().map(|payload| Json::trusted(payload.get().as_bytes()));
    let edited = payload.filter(|payload| !shows(*payload, &original));
    let record = match (resume.point, edited) {
        // It is a body as it arrived, which the source refused.
        (Point::Source, _) if original.body_format().is_some() => {
            let mended = edited.filter(|edited| edited.kind() != Kind::String);
            let mended = mended.map(|json| json.one_line().into_owned());
            let mended =
                mended.or_else(|| object_in(payload?)).map(|json| original.with_json(json));
            let reading = pipeline.inputs[resume.input].source.facts().reading;
            let message = mended.as_ref().unwrap_or(&original);
            match reading.and_then(|(reading, fields)| reread(reading, fields, message, limits)) {
                Some(row) => row.map_err(|_| UNMENDED)?,
                None => mended.ok_or(UNMENDED)?,
            }
        }
        (_, Some(edited)) if edited.kind() == Kind::String => return Err(AMBIGUOUS.to_owned()),
        (_, Some(edited)) => original.with_json(edited.one_line().into_owned()),
        (_, None) => original,
    };
    let (size, limit) = (record.payload().len(), limits.max_record_bytes);
    if resume.point == Point::Source && size > limit {
        return Err(format!("it is over limits.max_record_bytes ({limit})"));
    }
    Ok(record)
}

/// The row that a source would now make of a message, unless the letter lacks some of that message.
fn reread(reading: Reading, fields: &[&str], record: &Record, limits: &Limits) -> Option<Row> {
    let view = record.view();
    let mut headers = view.message().ok()??.headers.iter().flat_map(|table| &table.0);
    if headers.any(|(name, _)| name.starts_with(UNREADABLE_HEADER.as_bytes())) {
        return None;
    }
    // The user has put JSON in the place of its body.
    if record.body_format().is_none() {
        return reading.row(record.clone(), fields);
    }
    let (body, position) = (record.payload().clone(), record.position.clone());
    let decoding = Decoding::new(reading.value_format, limits);
    reading.row(Record::from_body(body, decoding, record.metadata().clone(), position), fields)
}

/// Whether `payload` is what a letter shows of this body, so that nobody has edited it.
fn shows(payload: Json<'_>, body: &Record) -> bool {
    // The limit may have been lowered since the letter was written.
    let decoding =
        Decoding::new(body.body_format().unwrap_or(ValueFormat::Auto), &Limits::default());
    let (bytes, metadata) = (body.payload().clone(), body.metadata().clone());
    let body = Record::from_body(bytes.clone(), decoding, metadata, body.position.clone());
    let mut shown = Vec::new();
    if let Ok(decoded) = body.view().decoded() {
        decoded.write_json(&mut shown);
    }
    if same_json(payload.bytes(), &shown) {
        return true;
    }
    // A letter may date from when its body could not be read, or was read without its labels.
    let expanded = body.view().expanded().map_or(bytes.clone(), |own| own.into_owned().into());
    [bytes, expanded].into_iter().any(|bytes| {
        let unmarked = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let is_json = same_json(payload.bytes(), unmarked);
        shown.clear();
        Text(bytes).write_json(&mut shown);
        is_json || same_json(payload.bytes(), &shown)
    })
}

/// A tool such as jq respells the letters that pass through it.
fn same_json(a: &[u8], b: &[u8]) -> bool {
    let parse = |text| serde_json::from_slice::<Value>(text).ok();
    a == b || parse(a).is_some_and(|a| Some(a) == parse(b))
}

/// The object that a bad line has become, if it was mended inside its quotes.
fn object_in(payload: Json<'_>) -> Option<Vec<u8>> {
    let text = payload.as_str()?;
    let json = Json::parse(text.as_bytes()).ok().filter(|json| json.kind() == Kind::Object)?;
    Some(json.one_line().into_owned())
}
