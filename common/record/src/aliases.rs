//! Puts an enum's `#[serde(alias)]` spellings, which schemars leaves out, into its schema.

use std::mem::discriminant;

use schemars::Schema;
use serde::de::value::{Error, StrDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use serde_json::{Value, json};

/// For `#[schemars(transform = faucet_core::with_aliases::<Self>)]`. A pipeline file may use only
/// what the schema lists.
pub fn with_aliases<T: DeserializeOwned>(schema: &mut Schema) {
    let variant = |name: &str| {
        T::deserialize(StrDeserializer::<Error>::new(name)).ok().map(|value| discriminant(&value))
    };
    let mut spellings: &[&str] = &[];
    let _ = T::deserialize(Spellings(&mut spellings));
    let (listed, others): (Vec<&str>, Vec<&str>) =
        spellings.iter().partition(|name| lists(schema.as_value(), name));
    for alias in others {
        let Some(name) = listed.iter().find(|name| variant(name) == variant(alias)) else {
            continue;
        };
        if let Some(Value::Array(names)) = schema.get_mut("enum") {
            names.push(alias.into());
        } else if let Some(Value::Array(choices)) = schema.get_mut("oneOf") {
            let description = format!("The same as `{name}`.");
            choices.push(json!({"description": description, "type": "string", "const": alias}));
        }
    }
}

fn lists(schema: &Value, name: &str) -> bool {
    let items = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    schema["const"] == name
        || items("enum").any(|listed| listed == name)
        || items("oneOf").any(|choice| lists(choice, name))
}

/// Notes the names that an enum says it accepts, and deserializes nothing.
struct Spellings<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for Spellings<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom("only the names are wanted"))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = names;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use crate::record::ValueFormat;

    #[test]
    fn aliases_are_listed_with_what_they_mean() {
        let schema = schemars::schema_for!(ValueFormat).to_value();
        let choices = schema["oneOf"].as_array().unwrap();
        let raw = choices.iter().find(|choice| choice["const"] == "raw").unwrap();
        assert_eq!(raw["description"], "The same as `bytes`.");
        assert!(super::lists(&schema, "plaintext"));
    }
}
