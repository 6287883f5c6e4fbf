//! What every sink does.

use faucet_core::{Control, Pipeline, SinkConfig};
use serde_json::{Value, json};

use crate::memory::MemorySource;
use crate::{assert_ids, ids_of, rows};

/// An empty destination.
#[expect(async_fn_in_trait, reason = "a test awaits it where it is")]
pub trait SinkFixture {
    fn config(&self) -> impl SinkConfig;

    /// All that the destination holds, in order, each row as the text of a JSON object. It is
    /// called once, after the runs. `expected` is for a destination that can only be waited on,
    /// and does not count repeats.
    async fn read_back(&mut self, expected: usize) -> Vec<String>;
}

async fn deliver(fixture: &impl SinkFixture, rows: &[String]) {
    let source = MemorySource::new(rows);
    let pipeline = Pipeline::linear("conformance", source.clone(), fixture.config());
    let summary = super::run(&pipeline, &Control::default()).await.expect("the run succeeds");
    assert_eq!(summary.delivered, rows.len() as u64);
    assert_ids(&source.unacknowledged(), []);
}

pub async fn every_row_arrives_once_and_in_order(mut fixture: impl SinkFixture) {
    deliver(&fixture, &rows(1..=5000)).await;
    assert_ids(&ids_of(fixture.read_back(5000).await), 1..=5000);
}

pub async fn an_empty_run_writes_nothing(mut fixture: impl SinkFixture) {
    deliver(&fixture, &[]).await;
    deliver(&fixture, &rows([1])).await;
    assert_ids(&ids_of(fixture.read_back(1).await), [1]);
}

pub async fn large_and_odd_text_survives(mut fixture: impl SinkFixture) {
    let large = "0123456789abcdef".repeat(32 << 10);
    let texts = [
        "plain",
        "",
        " padded ",
        "a \"quote\", a 'tick', a \\ and a ; DROP TABLE",
        "two\nlines\r\nand\ta tab",
        "\\N",
        "null",
        "żółć 日本語 🦀 \u{2028} \u{1} \u{feff}",
        "{{ id }} ${env:HOME}",
        &large,
    ];
    let row = |(text, id)| json!({"id": id, "text": text}).to_string();
    deliver(&fixture, &texts.iter().zip(1..).map(row).collect::<Vec<_>>()).await;
    let stored = fixture.read_back(texts.len()).await;
    assert_ids(&ids_of(&stored), 1..=texts.len() as u64);
    for (row, text) in stored.iter().zip(texts) {
        let parsed: Value = serde_json::from_str(row).expect("a row is JSON");
        assert!(parsed["text"] == text, "{text:.80} became {row:.200}");
    }
}

pub async fn numbers_keep_every_digit(mut fixture: impl SinkFixture) {
    let numbers = [
        ("past_a_double", "9007199254740993"),
        ("past_64_bits", "123456789012345678901234567890"),
        ("fraction", "0.12345678901234567890123456789"),
    ];
    let fields: String = numbers.map(|(name, digits)| format!(r#","{name}":{digits}"#)).concat();
    deliver(&fixture, &[format!(r#"{{"id":1{fields}}}"#)]).await;
    let stored = fixture.read_back(1).await;
    assert_ids(&ids_of(&stored), [1]);
    for (_, digits) in numbers {
        assert!(stored[0].contains(digits), "{digits} is not in {}", stored[0]);
    }
}

pub async fn a_second_run_adds_to_the_first(mut fixture: impl SinkFixture) {
    deliver(&fixture, &rows(1..=150)).await;
    deliver(&fixture, &rows(151..=300)).await;
    assert_ids(&ids_of(fixture.read_back(300).await), 1..=300);
}
