//! `flatten`: lifts the fields of nested objects to the top level.

use faucet_core::json::{self, Composer, Json, Kind};
use faucet_core::{Check, Record, RowError, Timestamps, Transform};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::keys::{repeated, unquoted};
use crate::{failed, limits};

/// Lifts the fields of nested objects to the top level: `{"a": {"b": 1}}` becomes `{"a__b": 1}`.
/// Arrays and empty objects stay as they are. Keys that would collide are a row error.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct FlattenConfig {
    /// Goes between an object's key and the keys inside it.
    #[serde(default = "two_underscores")]
    pub separator: String,
}

fn two_underscores() -> String {
    "__".to_owned()
}

struct Flatten {
    /// A JSON string.
    separator: Vec<u8>,
}

impl FlattenConfig {
    fn step(&self, _: &mut Check) -> Option<Flatten> {
        let mut separator = Vec::new();
        json::write_str(&mut separator, &self.separator);
        Some(Flatten { separator })
    }
}

transform_config!(
    FlattenConfig,
    fn trace(&self, timestamps: &mut Timestamps) {
        timestamps.respell(|keys| *keys = vec![keys.join(&self.separator)]);
    }
);

impl Transform for Flatten {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        let payload = view.fields()?;
        if !payload.members().any(|(_, value)| has_fields(value)) {
            out.push(record.clone());
            return Ok(());
        }
        let mut flat = Vec::with_capacity(2 * payload.bytes().len());
        let mut object = Composer::object(&mut flat);
        let mut prefix = Vec::with_capacity(64);
        prefix.push(b'"');
        self.lift(payload, &mut prefix, &mut object)?;
        object.end();
        if let Some(key) = repeated(Json::trusted(&flat)) {
            return Err(failed(format!("two fields would both be {key:?}; set another separator")));
        }
        out.push(view.with_json(flat));
        Ok(())
    }
}

impl Flatten {
    /// `prefix` is the start of a JSON string.
    fn lift(
        &self,
        object: Json<'_>,
        prefix: &mut Vec<u8>,
        flat: &mut Composer<'_>,
    ) -> Result<(), RowError> {
        let length = prefix.len();
        for (key, value) in object.members() {
            prefix.extend_from_slice(unquoted(key));
            if has_fields(value) {
                prefix.extend_from_slice(unquoted(Json::trusted(&self.separator)));
                self.lift(value, prefix, flat)?;
            } else {
                prefix.push(b'"');
                let out = flat.raw_field(Json::trusted(prefix));
                out.extend_from_slice(value.bytes());
                limits::check_output(1, out.len())?;
            }
            prefix.truncate(length);
        }
        Ok(())
    }
}

fn has_fields(value: Json<'_>) -> bool {
    value.kind() == Kind::Object && value.bytes()[1..].trim_ascii_start().starts_with(b"\"")
}
