//! What every step does.

use std::sync::Arc;

use faucet_core::dead_letter::Envelope;
use faucet_core::json::{Json, Kind};
use faucet_core::record::{Decoding, Metadata, Position, ValueFormat};
use faucet_core::{
    Control, DeadLetters, ErrorKind, Limits, Pipeline, Record, Registry, RowError, Step,
    TransformConfig,
};
use serde_json::{Value, json};

use crate::memory::{MemorySink, MemorySource};
use crate::{assert_ids, ids_of};

/// A step that is set to pass each row and to leave its `id` and `text` alone. A row is
/// `{"id":7,"text":"row 7","extra":{"n":"7"},"list":[7]}`, so `extra` and `list` are there to work
/// on. The step may gather rows in arrays.
pub struct StepFixture {
    step: Step,
    refused: Record,
}

impl StepFixture {
    pub fn new(config: impl TransformConfig) -> Self {
        Self::of(Step { kind: "step".to_owned(), transform: Arc::new(config) })
    }

    /// The step as a pipeline file would name it.
    pub fn named(registry: &Registry, kind: &str, config: Value) -> Self {
        let descriptor = registry.transforms.iter().find(|descriptor| descriptor.name == kind);
        let config = (descriptor.expect("a known step").parse)(&config).expect("a valid config");
        Self::of(Step { kind: kind.to_owned(), transform: config.into() })
    }

    fn of(step: Step) -> Self {
        Self { step, refused: body(b"{broken", ValueFormat::Json) }
    }

    /// A row that the step fails. With none, a body that is not the JSON that it should be serves.
    #[must_use]
    pub fn refusing(self, row: Value) -> Self {
        Self { refused: Record::from_json(row.to_string(), Position::row(0)), ..self }
    }

    fn pipeline(&self, source: &MemorySource, sink: &MemorySink) -> Pipeline {
        let linear = Pipeline::linear("conformance", source.clone(), sink.clone());
        Pipeline { steps: vec![self.step.clone()], ..linear }
    }

    /// The rows that arrive, and the dead letters. Every row must be acknowledged.
    async fn run(&self, records: impl IntoIterator<Item = Record>) -> (Vec<String>, Vec<Envelope>) {
        let source = MemorySource::of_records(records);
        let (sink, dead) = (MemorySink::default(), MemorySink::default());
        let mut pipeline = self.pipeline(&source, &sink);
        pipeline.dlq = Some(DeadLetters {
            connector: "memory".to_owned(),
            sink: Arc::new(dead.clone()),
            max_failures_total: None,
        });
        super::run(&pipeline, &Control::default()).await.expect("the run succeeds");
        assert_ids(&source.unacknowledged(), []);
        let letter = |record: &Record| Envelope::parse(record.payload()).expect("a dead letter");
        (arrived(&sink), dead.records().iter().map(letter).collect())
    }

    /// What becomes of these values of `text`, which are JSON.
    async fn texts(&self, texts: &[String]) -> Vec<String> {
        let (rows, _) = self.run(texts.iter().zip(1..).map(|(text, id)| row_with(id, text))).await;
        assert_ids(&ids_of(&rows), 1..=texts.len() as u64);
        let text = |row: &String| Some(Json::parse(row.as_bytes()).ok()?.get("text")?.to_string());
        rows.iter().map(|row| text(row).expect("the row has its text")).collect()
    }

    /// Puts `bad` among good rows, and gives its error.
    async fn failure_of(&self, bad: &Record) -> RowError {
        let records = (1..=130).map(row).chain([bad.clone()]).chain((131..=250).map(row));
        let (rows, mut letters) = self.run(records).await;
        assert_ids(&ids_of(rows), 1..=250);
        assert_eq!(letters.len(), 1, "one row fails");
        let letter = letters.remove(0);
        let error = letter.error.clone();
        let kept = letter.into_original(&Limits::default());
        assert_eq!(kept.payload(), bad.payload(), "it is kept as the step was given it");
        error
    }
}

fn row_with(id: u64, text: &str) -> Record {
    let json = format!(r#"{{"id":{id},"text":{text},"extra":{{"n":"{id}"}},"list":[{id}]}}"#);
    Record::from_json(json, Position::row(id))
}

fn row(id: u64) -> Record {
    row_with(id, &format!("\"row {id}\""))
}

fn body(bytes: &'static [u8], format: ValueFormat) -> Record {
    let decoding = Decoding::new(format, &Limits::default());
    Record::from_body(bytes.into(), decoding, Metadata::None, Position::row(0))
}

fn arrived(sink: &MemorySink) -> Vec<String> {
    let items = |text: &String| match Json::parse(text.as_bytes()).expect("a step makes JSON") {
        array if array.kind() == Kind::Array => array.elements().map(|it| it.to_string()).collect(),
        _ => vec![text.clone()],
    };
    sink.rows().iter().flat_map(items).collect()
}

pub async fn every_row_goes_on_once_and_in_order(fixture: StepFixture) {
    assert_ids(&ids_of(fixture.run((1..=1234).map(row)).await.0), 1..=1234);
}

pub async fn only_delivered_rows_are_acknowledged(fixture: StepFixture) {
    let source = MemorySource::of_records((1..=1234).map(row));
    let sink = MemorySink::failing_after(2);
    let ended = super::run(&fixture.pipeline(&source, &sink), &Control::default()).await;
    ended.expect_err("the sink fails");
    assert_ids(&[ids_of(arrived(&sink)), source.unacknowledged()].concat(), 1..=1234);
}

pub async fn a_failed_row_fails_alone(fixture: StepFixture) {
    let message = fixture.failure_of(&fixture.refused).await.message;
    assert!(message.starts_with(&fixture.step.kind), "{message:?} does not name the step");
}

pub async fn an_empty_run_gives_nothing(fixture: StepFixture) {
    let (source, sink) = (MemorySource::of_records([]), MemorySink::default());
    let ended = super::run(&fixture.pipeline(&source, &sink), &Control::default()).await;
    ended.expect("the run succeeds");
    assert_eq!(sink.rows(), [""; 0]);
}

pub async fn an_unreadable_body_is_a_decode_error(fixture: StepFixture) {
    for bytes in [&br#"{"id":0,"text":"cut sh"#[..], b"\xff\x00\xfe"] {
        let error = fixture.failure_of(&body(bytes, ValueFormat::Auto)).await;
        assert_eq!(error.kind, ErrorKind::Decode, "{error}");
    }
}

pub async fn large_and_odd_text_survives(fixture: StepFixture) {
    let large = "0123456789abcdef".repeat(96 << 10);
    let texts = [
        "",
        " padded ",
        "a \"quote\", a 'tick', a \\ and a ]}, ",
        "two\nlines\r\nand\ta tab",
        "null",
        &large,
        "żółć 日本語 🦀 \u{2028} \0 \u{feff}",
        "{{ id }} ${env:HOME}",
    ];
    let results = fixture.texts(&texts.map(|text| json!(text).to_string())).await;
    for (result, text) in results.iter().zip(texts) {
        assert!(Json::trusted(result.as_bytes()).is_str(text), "{text:.80} became {result:.200}");
    }
}

pub async fn numbers_keep_every_digit(fixture: StepFixture) {
    let numbers = [
        "9007199254740993",
        "123456789012345678901234567890",
        "0.12345678901234567890123456789",
        "1.10",
    ]
    .map(String::from);
    assert_eq!(fixture.texts(&numbers).await, numbers);
}
