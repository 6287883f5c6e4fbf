//! A JSON constant from a pipeline file.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Composer, Json, Kind};

/// Any JSON value that a user wrote in a config, with every digit of its numbers.
#[derive(Clone, PartialEq, Eq)]
pub struct Literal(Vec<u8>);

impl Literal {
    /// A [`Value`] would round `1.10` or a 23-digit integer, so the config loader hands such a
    /// number over as an object whose only field has this name and holds the digits as text.
    pub const EXACT_NUMBER: &str = "$number";

    pub fn json(&self) -> Json<'_> {
        Json::trusted(&self.0)
    }
}

impl From<&Value> for Literal {
    fn from(value: &Value) -> Self {
        let mut text = Vec::new();
        write_exactly(&mut text, value);
        Self(text)
    }
}

fn exact_number(value: &Value) -> Option<Json<'_>> {
    let digits =
        value.as_object().filter(|fields| fields.len() == 1)?.get(Literal::EXACT_NUMBER)?;
    Json::parse(digits.as_str()?.as_bytes()).ok().filter(|number| number.kind() == Kind::Number)
}

fn write_exactly(out: &mut Vec<u8>, value: &Value) {
    match (exact_number(value), value) {
        (Some(number), _) => out.extend_from_slice(number.bytes()),
        (_, Value::Object(fields)) => {
            let mut object = Composer::object(out);
            fields.iter().for_each(|(name, value)| write_exactly(object.field(name), value));
            object.end();
        }
        (_, Value::Array(items)) => {
            let mut array = Composer::array(out);
            items.iter().for_each(|item| write_exactly(array.item(), item));
            array.end();
        }
        (_, scalar) => super::write(out, scalar),
    }
}

impl std::fmt::Debug for Literal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.json().fmt(f)
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|value| Self::from(&value))
    }
}

impl JsonSchema for Literal {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Literal".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}
