//! Each step is driven as the engine drives it: from its descriptor and a config.

mod cast;
mod drafts;
mod editing;
mod filter;
mod jq;
mod metadata;
mod names;
mod properties;
mod reference;
mod reshaping;
mod validate;

use faucet_core::json::Json;
use faucet_core::record::Position;
use faucet_core::{Check, Record, RowError, Transform, TransformConfig};
use serde_json::Value;

fn config(kind: &str, config: &Value) -> Box<dyn TransformConfig> {
    let descriptor = crate::DESCRIPTORS.iter().find(|own| own.name == kind).unwrap();
    (descriptor.parse)(config).unwrap()
}

fn check(kind: &str, settings: Value) -> Check {
    let mut check = Check::default();
    config(kind, &settings).check(&mut check);
    check
}

/// The one fault of a config, as `key: message`.
#[track_caller]
fn fault(kind: &str, settings: Value) -> String {
    assert!(config(kind, &settings).build().is_err());
    let errors = check(kind, settings).errors;
    assert_eq!(errors.len(), 1, "{errors:?}");
    format!("{}: {}", errors[0].key, errors[0].message)
}

#[track_caller]
fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} does not say {part:?}");
}

struct Step(Box<dyn Transform>);

#[track_caller]
fn step(kind: &str, settings: Value) -> Step {
    Step(config(kind, &settings).build().unwrap())
}

impl Step {
    fn records(&self, record: &Record) -> Result<Vec<Record>, RowError> {
        let mut out = Vec::new();
        self.0.apply(record, &mut out).map(|()| out)
    }

    /// The outputs, each checked to be JSON on one line.
    #[track_caller]
    fn outputs(&self, input: &str) -> Result<Vec<String>, String> {
        let record = Record::parse_json(&input.to_owned().into(), Position::row(1)).unwrap();
        let text = |record: &Record| {
            assert_eq!(Json::parse(record.payload()).unwrap().one_line(), &record.payload()[..]);
            String::from_utf8(record.payload().to_vec()).unwrap()
        };
        Ok(self.records(&record).map_err(|error| error.message)?.iter().map(text).collect())
    }

    /// The outputs, one a line.
    #[track_caller]
    fn on(&self, input: &str) -> String {
        self.outputs(input).unwrap().join("\n")
    }

    #[track_caller]
    fn error(&self, input: &str) -> String {
        self.outputs(input).unwrap_err()
    }
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}
