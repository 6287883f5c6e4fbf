//! Turns a record into the body and metadata of a message, the same way for every broker sink.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::json::Json;
use crate::record::{Decoded, Message, Properties, Text, View};
use crate::template::ValueTemplate;
use crate::{Check, ErrorKind, Path, RowError};

/// Headers that steer or describe one delivery, and would mislead on the next.
const PER_DELIVERY_HEADERS: [&str; 5] =
    ["CC", "BCC", "x-delivery-count", "x-acquired-count", "x-stream-offset"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = crate::with_aliases::<Self>)]
pub enum BodyFormat {
    /// The value as JSON text.
    Json,
    /// Text without its quotes; any other value as JSON text.
    #[serde(alias = "plaintext")]
    String,
    /// The bytes that base64 text stands for.
    #[serde(alias = "raw")]
    Bytes,
}

/// A message body, and its content type unless it is the source's body byte for byte.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Body<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub content_type: Option<&'static str>,
}

impl<'a> Body<'a> {
    #[inline]
    pub fn new(
        view: &'a View<'_>,
        format: Option<BodyFormat>,
        field: Option<&Path>,
    ) -> Result<Self, RowError> {
        let record = view.record();
        if let Some(path) = field {
            let missing =
                || unfit(format!("the record has no {:?}, which value_field names", path.as_str()));
            let value = path.find(view)?.ok_or_else(missing)?.into_json();
            return Self::from_json(value, format.unwrap_or(BodyFormat::Json));
        }
        let Some(format) = format else {
            let content_type =
                record.body_format().is_none().then_some(BodyFormat::Json.content_type());
            return Ok(Self { bytes: Cow::Borrowed(record.payload()), content_type });
        };
        let bytes = match (view.decoded()?, format) {
            // JSON that arrived as a body is bytes already, not base64 text.
            (Decoded::Json(text), BodyFormat::Bytes) if record.body_format().is_some() => {
                Cow::Borrowed(&**text)
            }
            (Decoded::Json(text), _) => return Self::from_json(Cow::Borrowed(text), format),
            (Decoded::Text(text), BodyFormat::String | BodyFormat::Bytes) => text.as_bytes().into(),
            (Decoded::Bytes(bytes), BodyFormat::Bytes) => Cow::Borrowed(&**bytes),
            (Decoded::Bytes(bytes), BodyFormat::String) => {
                BASE64_STANDARD.encode(bytes).into_bytes().into()
            }
            (other, BodyFormat::Json) => {
                let mut text = Vec::new();
                other.write_json(&mut text);
                text.into()
            }
        };
        Ok(Self { bytes, content_type: Some(format.content_type()) })
    }

    fn from_json(value: Cow<'a, [u8]>, format: BodyFormat) -> Result<Self, RowError> {
        let text = || Json::trusted(&value).as_str();
        let bytes = match format {
            BodyFormat::Json => value,
            BodyFormat::String => {
                text().map(|text| text.into_owned().into_bytes()).map_or(value, Cow::Owned)
            }
            BodyFormat::Bytes => {
                let bytes = text().and_then(|text| BASE64_STANDARD.decode(&*text).ok());
                bytes
                    .ok_or_else(|| {
                        unfit("value_format is bytes, but the value is not base64 text")
                    })?
                    .into()
            }
        };
        Ok(Self { bytes, content_type: Some(format.content_type()) })
    }
}

impl BodyFormat {
    fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::String => "text/plain",
            Self::Bytes => "application/octet-stream",
        }
    }
}

fn unfit(message: impl Into<String>) -> RowError {
    RowError::new(ErrorKind::Encode, message)
}

// The keys that shape a message. Sinks flatten it into their config.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MessageShape {
    /// How the body is encoded, which also sets the content type. While unset, a broker message
    /// that no step changed goes out byte for byte, and any other record as JSON.
    pub value_format: Option<BodyFormat>,
    /// Send this field as the body, in place of the whole record.
    pub value_field: Option<Path>,
    /// Headers to set, as templates. A lone `{{ path }}` keeps its type.
    pub headers: IndexMap<String, ValueTemplate>,
    /// Properties to set, as templates: `message_id`, `correlation_id`, `content_type`,
    /// `content_encoding`, `reply_to`, `expiration`, `priority`, `timestamp`, `type`, `app_id`,
    /// `user_id`. Null clears one.
    pub properties: IndexMap<String, ValueTemplate>,
    /// Keep a source message's own properties and headers, less `user_id`, `CC`, `BCC`, the
    /// broker's per-delivery headers, and `content_encoding` once the body is re-encoded.
    pub preserve_metadata: bool,
}

impl Default for MessageShape {
    fn default() -> Self {
        Self {
            value_format: None,
            value_field: None,
            headers: IndexMap::new(),
            properties: IndexMap::new(),
            preserve_metadata: true,
        }
    }
}

impl MessageShape {
    pub fn check(&self, check: &mut Check) {
        for (name, value) in &self.properties {
            let fixed =
                value.as_constant().and_then(Json::scalar_text).map(|text| Text::from(&*text));
            if let Err(problem) = Properties::default().set(name, fixed) {
                check.error(&format!("properties.{name}"), problem);
            }
        }
    }

    #[inline]
    pub fn body<'a>(&self, view: &'a View<'_>) -> Result<Body<'a>, RowError> {
        Body::new(view, self.value_format, self.value_field.as_ref())
    }

    /// The properties and headers to send with `body`. The exchange and key are the source's.
    pub fn message(&self, view: &View<'_>, body: &Body<'_>) -> Result<Message, RowError> {
        let source = if self.preserve_metadata { view.message()? } else { None };
        let mut message = source.cloned().unwrap_or_default();
        message.properties.user_id = None;
        if let Some(headers) = &mut message.headers {
            let count = headers.0.len();
            headers
                .0
                .retain(|(name, _)| !PER_DELIVERY_HEADERS.iter().any(|dropped| name == *dropped));
            if count > 0 && headers.0.is_empty() {
                message.headers = None;
            }
        }
        if let Some(content_type) = body.content_type {
            message.properties.content_type = Some(Text::from_static(content_type));
            message.properties.content_encoding = None;
        }
        for (name, value) in &self.headers {
            let value = value
                .to_header(view, ErrorKind::Encode)
                .map_err(|error| within("header", name, error))?;
            message.set_header(name.as_str().into(), value);
        }
        for (name, value) in &self.properties {
            let value = value
                .to_text(view, ErrorKind::Encode)
                .map_err(|error| within("property", name, error))?;
            message.properties.set(name, value).map_err(unfit)?;
        }
        Ok(message)
    }
}

fn within(what: &str, name: &str, error: RowError) -> RowError {
    error.at(format_args!("{what} {name:?}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Record;
    use crate::policy::Limits;
    use crate::record::{Decoding, Header, Position, ValueFormat};

    fn shaped(config: serde_json::Value, record: &Record) -> (Vec<u8>, Message) {
        let shape: MessageShape = serde_json::from_value(config).unwrap();
        let view = record.view();
        let body = shape.body(&view).unwrap();
        (body.bytes.to_vec(), shape.message(&view, &body).unwrap())
    }

    fn delivery() -> Record {
        let mut message = Message::default();
        message.properties.user_id = Some("other".into());
        message.properties.content_encoding = Some("utf-8".into());
        message.set_header("CC".into(), Header::Null);
        message.set_header("tenant".into(), Header::I16(4));
        let decoding = Decoding::new(ValueFormat::Auto, &Limits::default());
        Record::from_body(
            "{\n\"id\": 7, \"blob\": \"aGk=\"}".into(),
            decoding,
            message.into(),
            Position::row(1),
        )
    }

    #[test]
    fn unchanged_message_keeps_its_bytes_and_what_is_its_own() {
        let (body, message) = shaped(json!({}), &delivery());
        assert_eq!(body, delivery().payload().to_vec());
        assert_eq!(
            message.properties,
            Properties { content_encoding: Some("utf-8".into()), ..Properties::default() }
        );
        assert_eq!(message.headers.unwrap().0, [("tenant".into(), Header::I16(4))]);
    }

    #[test]
    fn settings_win_and_a_new_body_drops_the_encoding() {
        let config = json!({
            "value_field": "blob", "value_format": "bytes",
            "headers": {"tenant": "{{ id }}", "was": "{{ @headers.tenant }}"},
            "properties": {"message_id": "{{ id }}", "priority": 3},
        });
        let (body, message) = shaped(config, &delivery());
        assert_eq!(body, b"hi");
        assert_eq!(
            message.headers.unwrap().0,
            [("tenant".into(), Header::I64(7)), ("was".into(), Header::I16(4))]
        );
        let expected = Properties {
            content_type: Some("application/octet-stream".into()),
            message_id: Some("7".into()),
            priority: Some(3),
            ..Properties::default()
        };
        assert_eq!(message.properties, expected);
    }
}
