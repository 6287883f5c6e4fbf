//! `validate`: fails the records that do not fit a JSON Schema.

use std::path::PathBuf;

use faucet_core::codec::undecodable;
use faucet_core::json::{Json, Kind, Literal};
use faucet_core::{Check, ErrorKind, Record, RowError, Transform, cause};
use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// A message can list a record's keys or a schema's choices, which have no bound.
const MOST_CHARACTERS: usize = 400;

/// Checks each record against a JSON Schema. One that does not fit is a row error of the kind
/// `invalid`, and any other goes on unchanged.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ValidateConfig {
    /// The schema. It is of draft 2020-12 unless its `$schema` names another.
    pub schema: Option<Literal>,
    /// A JSON file that holds the schema, in place of `schema`.
    pub schema_file: Option<PathBuf>,
}

struct Validate(Validator);

impl ValidateConfig {
    fn step(&self, check: &mut Check) -> Option<Validate> {
        let (key, validator) = match (&self.schema, &self.schema_file) {
            (Some(schema), None) => ("schema", compile(schema.json().bytes())),
            (None, Some(path)) => {
                let text = std::fs::read(path)
                    .map_err(|error| format!("cannot read {}: {}", path.display(), cause(&error)));
                ("schema_file", text.and_then(|text| compile(&text)))
            }
            (Some(_), Some(_)) => ("schema_file", Err("it replaces schema; keep one".to_owned())),
            (None, None) => ("", Err("it needs schema or schema_file".to_owned())),
        };
        validator.map(Validate).map_err(|problem| check.error(key, problem)).ok()
    }
}

fn compile(text: &[u8]) -> Result<Validator, String> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let schema = Json::parse(text).map_err(|invalid| format!("it is {}", invalid.explain(text)))?;
    let schema = tree(schema).map_err(|error| error.message)?;
    let options = jsonschema::options().offline().should_validate_formats(true);
    options.build(&schema).map_err(|error| match (error.kind(), error.instance_path().as_str()) {
        (ValidationErrorKind::Referencing(_), _) => {
            format!("{error}; a $ref can only lead to a place in the schema itself, such as $defs")
        }
        (_, "") => format!("it is not a valid JSON Schema: {error}"),
        (_, place) => format!("it is not a valid JSON Schema: at {place}, {error}"),
    })
}

transform_config!(
    ValidateConfig,
    fn file(&self) -> Option<&std::path::Path> {
        self.schema_file.as_deref()
    }
);

impl Transform for Validate {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        self.0.validate(&tree(record.view().fields()?)?).map_err(|error| invalid(&error))?;
        out.push(record.clone());
        Ok(())
    }
}

/// `serde_json` alone would refuse deep nesting and vast numbers, which other steps take.
fn tree(value: Json<'_>) -> Result<Value, RowError> {
    let text = |value: Json<'_>| {
        let half = || undecodable("it holds text with half of a surrogate pair");
        value.as_str().map(String::from).ok_or_else(half)
    };
    let field = |(name, value)| Ok((text(name)?, tree(value)?));
    let vast = || if value.bytes().starts_with(b"-") { f64::MIN } else { f64::MAX };
    Ok(match value.kind() {
        Kind::Object => Value::Object(value.members().map(field).collect::<Result<_, RowError>>()?),
        Kind::Array => Value::Array(value.elements().map(tree).collect::<Result<_, _>>()?),
        Kind::String => Value::String(text(value)?),
        _ => serde_json::from_slice(value.bytes()).unwrap_or_else(|_| vast().into()),
    })
}

/// Says where and why, but with none of the record's values: the message is logged.
fn invalid(error: &ValidationError<'_>) -> RowError {
    let place = match error.kind() {
        ValidationErrorKind::Required { property: Value::String(name) } => {
            error.instance_path().join(name)
        }
        _ => error.instance_path().clone(),
    };
    let message = match place.as_str() {
        "" => error.masked_with("the record").to_string(),
        pointer => format!("{pointer}: {}", error.masked_with("the value")),
    };
    let shown = message.chars().take(MOST_CHARACTERS);
    let shown = shown.map(|own| if own.is_control() { char::REPLACEMENT_CHARACTER } else { own });
    RowError::new(ErrorKind::Invalid, String::from_iter(shown))
}
