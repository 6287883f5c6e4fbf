//! The formats that a source can be told to read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{AvroSchema, ProtobufSchema, Schema};

/// How to read a message body when a step or sink looks inside it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = crate::with_aliases::<Self>)]
pub enum ValueFormat {
    /// JSON or MessagePack, by the message's content type. A JSON object or array needs no label.
    /// Any other body is text or bytes, and a step that names a field of it is a row error.
    #[default]
    Auto,
    /// JSON. Anything else is a row error.
    Json,
    /// Text, in the message's charset or else UTF-8. Anything else is a row error.
    #[serde(alias = "plaintext")]
    String,
    /// Bytes, shown as base64.
    #[serde(alias = "raw")]
    Bytes,
    /// MessagePack. Anything else is a row error.
    Msgpack,
    /// One type of Protobuf message. Anything else is a row error.
    Protobuf(
        #[serde(deserialize_with = "Schema::from_protobuf")]
        #[schemars(with = "ProtobufSchema")]
        Schema,
    ),
    /// One Avro datum. Anything else is a row error.
    Avro(
        #[serde(deserialize_with = "Schema::from_avro")]
        #[schemars(with = "AvroSchema")]
        Schema,
    ),
}

impl ValueFormat {
    #[inline]
    pub fn schema(self) -> Option<Schema> {
        match self {
            Self::Protobuf(schema) | Self::Avro(schema) => Some(schema),
            _ => None,
        }
    }

    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Auto | Self::Json => "application/json",
            Self::String => "text/plain",
            Self::Bytes => "application/octet-stream",
            // The one spelling that Celery knows.
            Self::Msgpack => "application/x-msgpack",
            Self::Protobuf(_) => "application/x-protobuf",
            Self::Avro(_) => "application/avro",
        }
    }
}

/// A format in two bytes, which keeps a record small.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PackedFormat(u16);

impl From<ValueFormat> for PackedFormat {
    #[inline]
    fn from(format: ValueFormat) -> Self {
        Self(match format {
            ValueFormat::Auto => 0,
            ValueFormat::Json => 1,
            ValueFormat::String => 2,
            ValueFormat::Bytes => 3,
            ValueFormat::Msgpack => 4,
            ValueFormat::Protobuf(Schema(index)) => 6 + 2 * index,
            ValueFormat::Avro(Schema(index)) => 7 + 2 * index,
        })
    }
}

impl From<PackedFormat> for ValueFormat {
    #[inline]
    fn from(PackedFormat(code): PackedFormat) -> Self {
        match code {
            0 => Self::Auto,
            1 => Self::Json,
            2 => Self::String,
            3 => Self::Bytes,
            4 | 5 => Self::Msgpack,
            _ if code % 2 == 0 => Self::Protobuf(Schema(code / 2 - 3)),
            _ => Self::Avro(Schema(code / 2 - 3)),
        }
    }
}

/// A format in a dead letter: `json`, or `avro:order.avsc`. It only names a schema, so that a
/// letter holds no login and cannot make faucet open a file or a URL.
pub mod stored {
    use serde::de::{Error, IntoDeserializer};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Schema, ValueFormat};

    pub fn serialize<S: Serializer>(
        format: &(impl Into<ValueFormat> + Copy),
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let format: ValueFormat = (*format).into();
        match format.schema() {
            Some(schema) => schema.serialize(serializer),
            None => format.serialize(serializer),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: From<ValueFormat>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let name = String::deserialize(deserializer)?;
        let schema = || Schema::named(&name).map_err(D::Error::custom);
        Ok(T::from(match name.split_once(':') {
            Some(("protobuf", _)) => ValueFormat::Protobuf(schema()?),
            Some(("avro", _)) => ValueFormat::Avro(schema()?),
            _ => ValueFormat::deserialize(IntoDeserializer::<D::Error>::into_deserializer(&*name))?,
        }))
    }
}
