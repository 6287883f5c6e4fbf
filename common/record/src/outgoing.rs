//! Turns a record into the body and metadata of a message, the same way for every broker sink.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::{
    self, AvroSchema, Compression, Labels, Marks, ProtobufSchema, Relabel, Schema, Style,
};
use crate::json::Json;
use crate::record::{Decoded, Header, Message, Origin, Properties, Table, Text, ValueFormat, View};
use crate::template::ValueTemplate;
use crate::{Check, Checkup, Error, ErrorKind, Path, Result, RowError};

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
    /// The value as MessagePack.
    Msgpack,
    /// The value as one type of Protobuf message.
    Protobuf(
        #[serde(deserialize_with = "Schema::from_protobuf")]
        #[schemars(with = "ProtobufSchema")]
        Schema,
    ),
    /// The value as one Avro datum.
    Avro(
        #[serde(deserialize_with = "Schema::from_avro")]
        #[schemars(with = "AvroSchema")]
        Schema,
    ),
}

impl From<BodyFormat> for ValueFormat {
    #[inline]
    fn from(format: BodyFormat) -> Self {
        match format {
            BodyFormat::Json => Self::Json,
            BodyFormat::String => Self::String,
            BodyFormat::Bytes => Self::Bytes,
            BodyFormat::Msgpack => Self::Msgpack,
            BodyFormat::Protobuf(schema) => Self::Protobuf(schema),
            BodyFormat::Avro(schema) => Self::Avro(schema),
        }
    }
}

/// What a sink asks of a body. By default it leaves as it came.
#[derive(Debug, Clone, Copy, Default)]
pub struct BodyShape<'s> {
    pub format: Option<BodyFormat>,
    pub field: Option<&'s Path>,
    pub compression: Option<Compression>,
    /// The registry's id of the schema to write, where that differs from one record to the next.
    pub schema_id: Option<u32>,
}

/// A message body, and how its labels change unless it is the source's body byte for byte.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Body<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub relabel: Option<Relabel>,
}

impl<'a> Body<'a> {
    #[inline]
    pub fn new(view: &'a View<'_>, shape: BodyShape<'_>) -> Result<Self, RowError> {
        let (record, compression) = (view.record(), shape.compression);
        let payload = record.payload();
        let body = match (shape.field, shape.format.map(ValueFormat::from)) {
            (None, None) => match (record.decoding(), record.form().style(), compression) {
                (Some(_), _, None) => return Ok(Self { bytes: payload[..].into(), relabel: None }),
                (Some(decoding), _, Some(compression)) => {
                    return codec::recompress(payload, decoding, view.message()?, compression);
                }
                (None, Some(style), _) => {
                    let value = Json::trusted(payload);
                    return codec::write_back(value, style, view.message()?, compression);
                }
                (None, None, _) => Self::labelled(payload[..].into(), ValueFormat::Json),
            },
            (None, Some(format)) => Self::of_record(view, format, shape.schema_id)?,
            (Some(path), format) => {
                let name = path.as_str();
                let missing =
                    || unfit(format!("the record has no {name:?}, which value_field names"));
                let value = path.find(view)?.ok_or_else(missing)?.into_json();
                Self::from_json(value, format.unwrap_or(ValueFormat::Json), shape.schema_id)?
            }
        };
        match compression {
            None => Ok(body),
            Some(_) => Ok(codec::compress(body, compression, view.message()?)),
        }
    }

    /// The same for a message that goes without its source's labels. Nothing would tell of an
    /// edited body's compression, charset or MessagePack, so it is written without them.
    #[inline]
    pub fn unlabelled(view: &'a View<'_>, shape: BodyShape<'_>) -> Result<Self, RowError> {
        let (Some(style), None, None) = (view.record().form().style(), shape.field, shape.format)
        else {
            return Self::new(view, shape);
        };
        let format =
            if style.format == ValueFormat::Msgpack { ValueFormat::Json } else { style.format };
        let plain = Style { format, marks: Marks::default(), ..style };
        codec::write_back(view.json()?, plain, None, None)
    }

    /// The `Content-Type` and `Content-Encoding` that say what it is, as far as they are known.
    pub fn http_labels(&self, view: &View<'_>) -> Result<[Option<Bytes>; 2], RowError> {
        let Some(relabel) = self.relabel else { return Ok(Labels::of(view.message()?).for_http()) };
        let mut message = Relabel::labels_alone(view.message()?);
        relabel.apply(&mut message);
        Ok(Labels::of(Some(&message)).for_http())
    }

    #[inline]
    pub(crate) fn labelled(bytes: Cow<'a, [u8]>, format: ValueFormat) -> Self {
        Self { bytes, relabel: Some(Relabel::to(format.content_type())) }
    }

    fn of_record(
        view: &'a View<'_>,
        format: ValueFormat,
        schema_id: Option<u32>,
    ) -> Result<Self, RowError> {
        let bytes = match (view.decoded()?, format) {
            // What arrived as a body is bytes already, not base64 text.
            (Decoded::Json(text), ValueFormat::Bytes) if view.record().body_format().is_some() => {
                view.expanded().unwrap_or(Cow::Borrowed(text))
            }
            (Decoded::Json(text), _) => {
                return Self::from_json(Cow::Borrowed(text), format, schema_id);
            }
            (Decoded::Text(text), ValueFormat::String | ValueFormat::Bytes) => {
                text.as_bytes().into()
            }
            (Decoded::Bytes(bytes), ValueFormat::Bytes) => Cow::Borrowed(&**bytes),
            (Decoded::Bytes(bytes), ValueFormat::String) => {
                BASE64_STANDARD.encode(bytes).into_bytes().into()
            }
            (other, ValueFormat::Json) => {
                let mut text = Vec::new();
                other.write_json(&mut text);
                text.into()
            }
            _ => codec::encode(view.fields()?, format, schema_id)?.into(),
        };
        Ok(Self::labelled(bytes, format))
    }

    fn from_json(
        value: Cow<'a, [u8]>,
        format: ValueFormat,
        schema_id: Option<u32>,
    ) -> Result<Self, RowError> {
        let text = || Json::trusted(&value).as_str();
        let bytes = match format {
            ValueFormat::Json => value,
            ValueFormat::String => {
                text().map(|text| text.into_owned().into_bytes()).map_or(value, Cow::Owned)
            }
            ValueFormat::Bytes => {
                let bytes = text().and_then(|text| BASE64_STANDARD.decode(&*text).ok());
                bytes
                    .ok_or_else(|| {
                        unfit("value_format is bytes, but the value is not base64 text")
                    })?
                    .into()
            }
            _ => codec::encode(Json::trusted(&value), format, schema_id)?.into(),
        };
        Ok(Self::labelled(bytes, format))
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
    /// that no step changed goes out byte for byte, an edited one in the format that it came in,
    /// and any other record as JSON.
    pub value_format: Option<BodyFormat>,
    /// Send this field as the body, in place of the whole record.
    pub value_field: Option<Path>,
    /// Headers to set, as templates. A lone `{{ path }}` keeps its type.
    #[schemars(extend("examples" = [{"origin": "faucet"}]))]
    pub headers: IndexMap<String, ValueTemplate>,
    /// Properties to set, as templates: `message_id`, `correlation_id`, `content_type`,
    /// `content_encoding`, `reply_to`, `expiration`, `priority`, `timestamp`, `type`, `app_id`,
    /// `user_id`. Null clears one.
    #[schemars(extend("examples" = [{"message_id": "{{ id }}"}]))]
    pub properties: IndexMap<String, ValueTemplate>,
    /// Keep a source message's own properties and headers, less `user_id`, `CC`, `BCC`, the
    /// broker's per-delivery headers, and labels that no longer hold for the body.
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
    /// Whether it writes a body anew, where it could have sent the body's own bytes.
    pub fn rewrites_bodies(&self) -> bool {
        self.value_format.is_some() || self.value_field.is_some()
    }

    pub fn check(&self, check: &mut Check) {
        for (name, value) in &self.properties {
            let fixed =
                value.as_constant().and_then(Json::scalar_text).map(|text| Text::from(&*text));
            if let Err(problem) = Properties::default().set(name, fixed) {
                check.error(&format!("properties.{name}"), problem);
            }
        }
        if let Some(schema) = self.schema() {
            schema.check(check);
            if schema.registry().is_some_and(|avro| avro.subject.is_none()) {
                check.error("value_format", "a sink with a schema registry needs a subject");
            }
        }
    }

    /// For a sink that compresses each body.
    pub fn check_compression(&self, check: &mut Check) {
        if self.properties.contains_key("content_encoding") {
            check.error("properties.content_encoding", "compression sets it; keep one of them");
        }
    }

    fn schema(&self) -> Option<Schema> {
        ValueFormat::from(self.value_format?).schema()
    }

    /// Asks the registry, if there is one, for the schema to write. A sink calls it as it opens.
    pub async fn prepare(&self) -> Result<()> {
        let Some(schema) = self.schema() else { return Ok(()) };
        schema.codec().map_err(Error::config)?.prepare_writing(None).await.map(drop)
    }

    /// Adds the schema registry, if there is one, to the checks of `faucet doctor`.
    pub async fn examine(&self, checkup: &mut Checkup) {
        if let Some(schema) = self.schema() {
            schema.examine(checkup).await;
        }
    }

    #[inline]
    pub fn body<'a>(
        &self,
        view: &'a View<'_>,
        compression: Option<Compression>,
    ) -> Result<Body<'a>, RowError> {
        // A label of the user's own would hide the compression that an edited body got back.
        let is_relabelled = !self.properties.is_empty()
            && view.record().form().style().is_some()
            && self.properties.contains_key("content_encoding");
        let compression = compression.or(is_relabelled.then_some(Compression::None));
        let (format, field) = (self.value_format, self.value_field.as_ref());
        Body::new(view, BodyShape { format, field, compression, schema_id: None })
    }

    /// The properties and headers to send with `body`. The exchange and key are the source's.
    pub fn message(&self, view: &View<'_>, body: &Body<'_>) -> Result<Message, RowError> {
        let mut message = match (self.preserve_metadata, body.relabel) {
            (true, _) => view.message()?.cloned().unwrap_or_default(),
            (false, Some(relabel)) if !relabel.replaces => Relabel::labels_alone(view.message()?),
            (false, _) => Message::default(),
        };
        message.properties.user_id = None;
        if let Some(headers) = &mut message.headers {
            let count = headers.0.len();
            headers
                .0
                .retain(|(name, _)| !PER_DELIVERY_HEADERS.iter().any(|dropped| name == *dropped));
            if count > 1 && matches!(*view.record().position.origin, Origin::Topic { .. }) {
                gather_repeats(headers);
            }
            if count > 0 && headers.0.is_empty() {
                message.headers = None;
            }
        }
        if let Some(relabel) = body.relabel {
            relabel.apply(&mut message);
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

/// Kafka lets a header repeat, and a reader of an AMQP table keeps one value of a name.
fn gather_repeats(headers: &mut Table) {
    let mut by_name = IndexMap::<_, Vec<_>>::with_capacity(headers.0.len());
    headers.0.drain(..).for_each(|(name, value)| by_name.entry(name).or_default().push(value));
    headers.0.extend(by_name.into_iter().map(|(name, values)| match <[_; 1]>::try_from(values) {
        Ok([value]) => (name, value),
        Err(values) => (name, Header::Array(values)),
    }));
}

fn within(what: &str, name: &str, error: RowError) -> RowError {
    error.at(format_args!("{what} {name:?}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Limits;
    use crate::Record;
    use crate::record::{Decoding, Position};

    fn shaped(config: serde_json::Value, record: &Record) -> (Vec<u8>, Message) {
        let shape: MessageShape = serde_json::from_value(config).unwrap();
        let view = record.view();
        let body = shape.body(&view, None).unwrap();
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
