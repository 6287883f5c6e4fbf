//! Typed header values.

use serde::{Deserialize, Serialize};

use super::Text;
use crate::json::{self, Composer, Decimal, Json, Kind};

/// A header's value with its wire type, so that a relay or an archive changes nothing.
/// Its stored form names the type: `{"i32": 7}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Header {
    Null,
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    F32(#[serde(with = "as_text")] f32),
    F64(#[serde(with = "as_text")] f64),
    /// `value` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        value: u32,
    },
    String(Text),
    Bytes(Text),
    /// Seconds since 1970 by the specification, though producers put other things here.
    Timestamp(u64),
    Array(Vec<Header>),
    Table(Table),
}

/// Named values, in the order in which they arrived.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Table(pub Vec<(Text, Header)>);

impl Table {
    pub fn get(&self, name: &str) -> Option<&Header> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub fn set(&mut self, name: Text, value: Header) {
        match self.0.iter_mut().find(|(own, _)| *own == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name, value)),
        }
    }

    /// Appends it as a plain JSON object.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let mut object = Composer::object(out);
        for (name, value) in &self.0 {
            let mut key = Vec::new();
            name.write_json(&mut key);
            value.write_json(object.raw_field(Json::trusted(&key)));
        }
        object.end();
    }
}

impl Header {
    /// The nearest header to a JSON value. A number that no wire type holds exactly becomes text.
    pub fn from_json(value: Json<'_>) -> Self {
        let text = |value: Json<'_>| {
            Text::from(value.scalar_text().map_or_else(|| value.to_string(), Into::into))
        };
        match value.kind() {
            Kind::Null => Self::Null,
            Kind::Bool => Self::Bool(value.bytes() == b"true"),
            Kind::Number => Self::from_number(&value.to_string()),
            Kind::String => Self::String(text(value)),
            Kind::Array => Self::Array(value.elements().map(Self::from_json).collect()),
            Kind::Object => Self::Table(Table(
                value.members().map(|(key, value)| (text(key), Self::from_json(value))).collect(),
            )),
        }
    }

    fn from_number(digits: &str) -> Self {
        let is_float = digits.contains(['.', 'e', 'E']);
        let is_exact = || Decimal::new(digits.as_bytes()).survives_double();
        let float = || digits.parse().ok().filter(|_| is_float && is_exact());
        match digits.parse() {
            Ok(integer) => Self::I64(integer),
            Err(_) => float().map_or_else(|| Self::String(digits.into()), Self::F64),
        }
    }

    /// The value of any integer type that fits.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            Self::U64(n) => n.try_into().ok(),
            _ => None,
        }
    }

    /// Appends it as plain JSON, without its type. Bytes become base64, and NaN becomes text.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(flag) => json::write(out, flag),
            Self::U64(n) | Self::Timestamp(n) => json::write(out, n),
            Self::I8(_)
            | Self::U8(_)
            | Self::I16(_)
            | Self::U16(_)
            | Self::I32(_)
            | Self::U32(_)
            | Self::I64(_) => {
                json::write(out, &self.as_i64());
            }
            Self::F32(float) if float.is_finite() => json::write(out, float),
            Self::F64(float) if float.is_finite() => json::write(out, float),
            Self::F32(float) => json::write_str(out, &float.to_string()),
            Self::F64(float) => json::write_str(out, &float.to_string()),
            Self::Decimal { scale, value } => {
                let mut digits = format!("{value:0width$}", width = usize::from(*scale) + 1);
                if *scale > 0 {
                    digits.insert(digits.len() - usize::from(*scale), '.');
                }
                out.extend_from_slice(digits.as_bytes());
            }
            Self::String(text) => text.write_json(out),
            Self::Bytes(bytes) => json::write_base64(out, bytes),
            Self::Array(items) => {
                let mut array = Composer::array(out);
                items.iter().for_each(|item| item.write_json(array.item()));
                array.end();
            }
            Self::Table(table) => table.write_json(out),
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write_json(&mut out);
        out
    }
}

/// Floats are stored as text, because JSON has no NaN or infinity.
mod as_text {
    use std::fmt::{Debug, Display};
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(float: &impl Debug, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{float:?}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn number_that_no_wire_type_holds_becomes_text() {
        let header = |digits: &str| Header::from_json(Json::parse(digits.as_bytes()).unwrap());
        assert_eq!(header("9007199254740993"), Header::I64(9_007_199_254_740_993));
        assert_eq!(header("1.10"), Header::F64(1.1));
        for digits in ["12345678901234567890123", "0.12345678901234567890123", "1e999"] {
            assert_eq!(header(digits), Header::String(digits.into()));
        }
    }

    #[test]
    fn every_type_survives_storage_and_has_a_plain_form() {
        let binary = || Text(vec![0xff, 0].into());
        let header = Header::Array(vec![
            Header::Null,
            Header::U8(7),
            Header::F32(f32::INFINITY),
            Header::Decimal { scale: 3, value: 50 },
            Header::Timestamp(u64::MAX),
            Header::Table(Table(vec![
                (binary(), Header::Bytes("hi".into())),
                ("s".into(), Header::String(binary())),
            ])),
        ]);
        let stored = serde_json::to_string(&header).unwrap();
        assert_eq!(serde_json::from_str::<Header>(&stored).unwrap(), header);
        assert_eq!(
            header.to_json(),
            br#"[null,7,"inf",0.050,18446744073709551615,{"/wA=":"aGk=","s":"/wA="}]"#
        );
    }
}
