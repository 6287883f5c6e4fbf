//! `json_encode` and `json_parse`: between a nested value and JSON held in text.

use faucet_core::json::{self, Json, Kind};
use faucet_core::{Check, Path};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named_or_null;
use crate::replace::{Convert, Converted, Replace};

/// Turns objects and arrays into JSON text, as a flat table or a CSV file needs.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct JsonEncodeConfig {
    /// The paths to encode. A value that is neither an object nor an array stays as it is.
    pub fields: Vec<Path>,
}

impl JsonEncodeConfig {
    fn step(&self, check: &mut Check) -> Option<Replace<Self>> {
        Some(Replace::new(&self.fields, None, self.clone(), check))
    }
}

transform_config!(JsonEncodeConfig);

impl Convert for JsonEncodeConfig {
    fn convert(&self, _: usize, value: Json<'_>) -> Converted<'_> {
        Ok(matches!(value.kind(), Kind::Array | Kind::Object).then(|| {
            let mut out = Vec::with_capacity(2 * value.bytes().len());
            json::write_str(&mut out, &String::from_utf8_lossy(&value.compact()));
            out.into()
        }))
    }
}

/// Turns text that holds JSON into the value it spells.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct JsonParseConfig {
    /// The paths to parse. A value that is not text stays as it is, and blank text becomes null.
    pub fields: Vec<Path>,
    /// What to do with text that is not JSON.
    #[serde(default, deserialize_with = "named_or_null")]
    #[schemars(with = "Option<JsonParseOnError>")]
    pub on_error: JsonParseOnError,
    /// Put the value here and keep the text. Needs exactly one field.
    pub into: Option<Path>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JsonParseOnError {
    /// A row error.
    #[default]
    Error,
    /// Leave the text.
    Keep,
    /// Replace it with null.
    Null,
}

impl JsonParseConfig {
    fn step(&self, check: &mut Check) -> Option<Replace<Self>> {
        Some(Replace::new(&self.fields, self.into.as_ref(), self.clone(), check))
    }
}

transform_config!(JsonParseConfig);

impl Convert for JsonParseConfig {
    fn convert(&self, _: usize, value: Json<'_>) -> Converted<'_> {
        if value.kind() != Kind::String {
            return Ok(None);
        }
        match (parse(value), self.on_error) {
            (Ok(parsed), _) => Ok(Some(parsed.into())),
            (Err(fault), JsonParseOnError::Error) => Err(format!("is {fault}")),
            (Err(_), JsonParseOnError::Keep) => Ok(None),
            (Err(_), JsonParseOnError::Null) => Ok(Some(Json::NULL.bytes().into())),
        }
    }
}

fn parse(value: Json<'_>) -> Result<Vec<u8>, String> {
    let text = value.as_str().ok_or("not valid Unicode")?;
    let text = text.trim_start_matches('\u{feff}').as_bytes();
    if text.trim_ascii().is_empty() {
        return Ok(Json::NULL.bytes().to_vec());
    }
    let parsed = Json::parse(text).map_err(|invalid| invalid.explain(text))?;
    Ok(parsed.one_line().into_owned())
}
