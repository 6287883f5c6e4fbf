//! The envelope in which a failed row goes to the DLQ, and from which it can be sent again.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::policy::Limits;
use crate::record::{Decoding, Form, Message, Metadata, Position, Text, ValueFormat};
use crate::{ErrorKind, Record, RowError, json};

const VERSION: u32 = 1;
/// A letter holds a body whose `payload` is longer than this only once.
const LONGEST_COPY: usize = 64 << 10;
/// The `payload` of such a letter.
const SEE_BODY: &str = "\"<too long to show twice; see body.bytes>\"";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Source,
    Transform,
    Sink,
}

/// Where in a pipeline a row failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub stage: Stage,
    /// The input that read the row.
    pub source: String,
    /// The output on whose branch it failed; null before the branches part.
    pub sink: Option<String>,
    /// For `transform`, how many steps it had passed: of the output's own if `sink` is set, else
    /// of the input's and then the shared ones. Absent when an output's `when` failed on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    /// The types of those steps, by which a replay tells that `step` still means the same place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed: Vec<String>,
}

/// A stored format: add fields, never change one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub error: RowError,
    /// The record as the failing step saw it.
    pub payload: Box<RawValue>,
    #[serde(flatten)]
    pub place: Place,
    /// The types of all the steps that the row has passed since its source read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<String>>,
    /// The one output that lacks the row, if it failed in a replay before the branches part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_for: Option<String>,
    pub pipeline: String,
    pub attempts: u32,
    pub ts_ms: u64,
    pub position: Position,
    /// Present when the record was a body as it arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Body>,
    /// Present when a step or `include_metadata` had made the record of a body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<Form>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    pub v: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Body {
    #[serde(with = "crate::codec::stored_format")]
    pub format: ValueFormat,
    /// The exact bytes, unless they are the text of `payload`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<Text>,
    /// Set if that many bytes follow the letter's line as they are, in place of `bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    attached: Option<usize>,
}

impl Envelope {
    pub fn new(
        record: &Record,
        error: RowError,
        place: Place,
        pipeline: &str,
        attempts: u32,
    ) -> Self {
        let view = record.view();
        let bytes = Text(record.payload().clone());
        let mut payload = Vec::new();
        match view.decoded() {
            Ok(decoded) => decoded.write_json(&mut payload),
            Err(_) => bytes.write_json(&mut payload),
        }
        // What a source could not decode is always kept, so that a mended payload stands out.
        let is_raw = place.stage == Stage::Source && error.kind == ErrorKind::Decode;
        let bytes = (is_raw || *bytes != *payload).then_some(bytes);
        let body = record.body_format().map(|format| Body { format, bytes, attached: None });
        let copied = body.as_ref().and_then(|body| body.bytes.as_ref());
        if copied.is_some_and(|bytes| bytes.len().max(payload.len()) > LONGEST_COPY) {
            payload = SEE_BODY.into();
        }
        Self {
            error,
            body,
            payload: serde_json::from_slice(&payload).expect("a decoded payload is valid JSON"),
            form: Some(record.form())
                .filter(|form| !matches!(form, Form::Json | Form::Body { .. })),
            place,
            history: None,
            only_for: None,
            pipeline: pipeline.to_owned(),
            attempts,
            ts_ms: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |age| age.as_millis() as u64),
            position: record.position.clone(),
            message: view.message().ok().flatten().cloned(),
            v: VERSION,
        }
    }

    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let misfit = |error| format!("not a dead letter: {error}");
        let mut reader = serde_json::Deserializer::from_slice(text);
        let mut envelope = Self::deserialize(&mut reader).map_err(misfit)?;
        match envelope.body.as_mut().and_then(|body| Some((body.attached.take()?, body))) {
            None => reader.end().map_err(misfit)?,
            Some((size, body)) => {
                let rest = memchr::memchr(b'\n', text).map(|end| &text[end + 1..]);
                let rest = rest.filter(|rest| rest.len() == size);
                let rest =
                    rest.ok_or("not a dead letter: the body that follows it is not whole")?;
                body.bytes = Some(Text(rest.to_vec().into()));
            }
        }
        match envelope.v {
            VERSION => Ok(envelope),
            other => Err(format!(
                "a dead letter of version {other}, and this faucet reads {VERSION}; upgrade faucet"
            )),
        }
    }

    /// The record that the DLQ sink writes. It has no metadata, so it inherits no expiration.
    pub fn to_record(&self) -> Record {
        let mut text = Vec::new();
        json::write(&mut text, self);
        Record::from_json(text, self.position.clone())
    }

    /// The shortest form, for a broker that refuses the usual one: the letter's line, and then the
    /// body as it is. There is none if the letter has no `body.bytes`.
    pub(crate) fn into_compact_record(mut self) -> Option<Record> {
        let body = self.body.as_mut()?;
        let bytes = body.bytes.take()?;
        body.attached = Some(bytes.len());
        let text = [self.to_record().payload(), &b"\n"[..], &bytes].concat();
        let decoding = Decoding::new(ValueFormat::Bytes, &Limits::default());
        Some(Record::from_body(text.into(), decoding, Metadata::None, self.position))
    }

    /// `payload`, if it is a second view of `body.bytes`, which someone may have edited.
    pub fn second_view(&self) -> Option<&RawValue> {
        let has_bytes = self.body.as_ref().is_some_and(|body| body.bytes.is_some());
        (has_bytes && self.payload.get() != SEE_BODY).then_some(&self.payload)
    }

    /// The record that failed, with its bytes, properties and typed headers.
    pub fn into_original(self, limits: &Limits) -> Record {
        let payload = json::Json::trusted(self.payload.get().as_bytes()).one_line().into_owned();
        let metadata = self.message.map_or(Metadata::None, Metadata::from);
        match self.body {
            None => Record::from_json(payload, self.position)
                .with_metadata(metadata)
                .with_form(self.form.unwrap_or(Form::Json)),
            Some(Body { format, bytes, .. }) => {
                let body = bytes.map_or_else(|| payload.into(), |bytes| bytes.0);
                Record::from_body(body, Decoding::new(format, limits), metadata, self.position)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::Header;

    #[test]
    fn version_1_opens_whole() {
        let stored = concat!(
            r#"{"error":{"kind":"unroutable","message":"no queue"},"payload":{"n":1.10},"stage":"sink","source":"in","sink":"out","#,
            r#""pipeline":"p","attempts":3,"ts_ms":5,"position":{"queue":"q","delivery_tag":7},"#,
            r#""body":{"format":"auto","bytes":"{\n\"n\":1.10}"},"#,
            r#""message":{"routing_key":"eu","properties":{"type":"t","priority":2},"headers":[["n",{"i16":4}]]},"v":1}"#
        );
        let envelope = Envelope::parse(stored.as_bytes()).unwrap();
        assert_eq!(envelope.to_record().payload(), stored);
        let record = envelope.into_original(&Limits::default());
        assert_eq!(record.payload(), "{\n\"n\":1.10}");
        assert_eq!(record.view().message().unwrap().unwrap().header("n"), Some(&Header::I16(4)));
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn any_body_comes_back_byte_for_byte(
            body in prop_oneof![any::<Vec<u8>>(), "[ \n\"\\[\\]1a]{0,5}".prop_map(String::into_bytes)],
            format in prop::sample::select(&[ValueFormat::Auto, ValueFormat::Json, ValueFormat::String, ValueFormat::Bytes][..]),
        ) {
            let limits = Limits::default();
            let record = Record::from_body(body.clone().into(), Decoding::new(format, &limits), Metadata::None, Position::row(1));
            let place = Place { stage: Stage::Source, source: "in".into(), sink: None, step: None, passed: Vec::new() };
            let stored = Envelope::new(&record, RowError::new(ErrorKind::Decode, "bad"), place, "p", 1).to_record();
            prop_assert!(!stored.payload().contains(&b'\n'));
            let compact = Envelope::parse(stored.payload()).unwrap().into_compact_record().unwrap();
            prop_assert!(Envelope::parse(&[compact.payload(), &b" "[..]].concat()).is_err());
            for form in [stored, compact] {
                let restored = Envelope::parse(form.payload()).unwrap().into_original(&limits);
                prop_assert_eq!((&restored.payload()[..], restored.body_format()), (&body[..], Some(format)));
            }
        }
    }
}
