//! Turns a record into a Kafka key, value and headers.

use std::borrow::Cow;

use faucet_core::codec::Relabel;
use faucet_core::json::Json;
use faucet_core::outgoing::{Body, BodyFormat, BodyShape};
use faucet_core::record::{Header, Message, Origin, Position, Text, View};
use faucet_core::{ErrorKind, RowError};
use rdkafka::message::OwnedHeaders;

use crate::topics::Schemas;
use crate::{KafkaSinkConfig, ValueFormat, avro};

const PREFIX: &str = "rabbitmq.";
/// How many headers a RabbitMQ message's properties and envelope become.
const PROPERTY_HEADERS: usize = 17;

pub struct Encoded<'a> {
    pub key: Option<Cow<'a, [u8]>>,
    /// Unset for a tombstone.
    pub value: Option<Cow<'a, [u8]>>,
    pub headers: Option<OwnedHeaders>,
    /// The bytes of all three.
    pub size: usize,
    /// Unset for the time of sending.
    pub time_ms: Option<i64>,
}

pub fn encode<'a>(
    config: &'a KafkaSinkConfig,
    view: &'a View<'_>,
    schemas: Schemas,
) -> Result<Encoded<'a>, RowError> {
    let format = config.value_format.and_then(|format| match format {
        ValueFormat::Json => Some(BodyFormat::Json),
        ValueFormat::String => Some(BodyFormat::String),
        ValueFormat::Bytes => Some(BodyFormat::Bytes),
        ValueFormat::AvroBytes => None,
        ValueFormat::Msgpack => Some(BodyFormat::Msgpack),
        ValueFormat::Protobuf(schema) => Some(BodyFormat::Protobuf(schema)),
        ValueFormat::Avro(schema) => Some(BodyFormat::Avro(schema)),
    });
    let field = config.value_field.as_ref();
    let shape = BodyShape { format, field, compression: None, schema_id: schemas.value };
    let write = if config.preserve_metadata { Body::new } else { Body::unlabelled };
    let body = (!is_tombstone(view)?).then(|| write(view, shape)).transpose()?;
    let relabel = body.as_ref().and_then(|body| body.relabel);
    let Headers { list: headers, size, .. } = headers(config, view, relabel)?;
    let value = body.map(|body| match schemas.value.filter(|_| format.is_none()) {
        Some(id) => avro::framed(id, &body.bytes, config.avro_length_prefix).into(),
        None => body.bytes,
    });
    let key = match (key(config, view)?, schemas.key) {
        (Some(key), Some(_)) if str::from_utf8(&key).is_err() => {
            return Err(RowError::new(
                ErrorKind::Encode,
                "key_format is avro_string, but the key is not UTF-8",
            ));
        }
        (Some(key), Some(id)) => Some(avro::framed(id, &key, true).into()),
        (key, _) => key,
    };
    let size = size + [&key, &value].into_iter().flatten().map(|part| part.len()).sum::<usize>();
    let Position { origin, written_ms, .. } = &view.record().position;
    let keeps_time = config.preserve_metadata && matches!(**origin, Origin::Topic { .. });
    let time_ms = written_ms.filter(|_| keeps_time).map(|ms| ms.get().cast_signed());
    Ok(Encoded { key, value, headers, size, time_ms })
}

/// A step that gave it a body has made it an ordinary record.
fn is_tombstone(view: &View<'_>) -> Result<bool, RowError> {
    Ok(view.record().payload().is_empty() && view.message()?.is_some_and(|it| it.tombstone))
}

fn key<'a>(
    config: &'a KafkaSinkConfig,
    view: &'a View<'_>,
) -> Result<Option<Cow<'a, [u8]>>, RowError> {
    let Some(template) = &config.key else {
        let own = view
            .message()?
            .and_then(|message| message.key.as_ref().or(message.properties.message_id.as_ref()));
        return Ok(own.map(|key| Cow::Borrowed(&**key)));
    };
    let rendered = template.render(view, ErrorKind::Route);
    match rendered.map_err(|error| error.at("key"))? {
        Cow::Borrowed(text) => Ok(Some(text.as_bytes().into())),
        Cow::Owned(text) => Ok(Some(text.into_bytes().into())),
    }
}

fn headers<'a>(
    config: &'a KafkaSinkConfig,
    view: &View<'_>,
    relabel: Option<Relabel>,
) -> Result<Headers<'a>, RowError> {
    let mut headers = Headers { config, list: None, size: 0 };
    let position = &view.record().position;
    if config.preserve_metadata
        && let Some(message) = view.message()?
    {
        let mut message = Cow::Borrowed(message);
        if let Some(relabel) = relabel {
            relabel.apply(message.to_mut());
        }
        let from_rabbitmq = message.exchange.is_some()
            || matches!(*position.origin, Origin::Queue { .. } | Origin::Stream { .. });
        let mut name = String::new();
        for (own, value) in message.headers.iter().flat_map(|table| &table.0) {
            name.clear();
            name.push_str(if from_rabbitmq { PREFIX } else { "" });
            match own.as_str() {
                Some(own) => name.push_str(own),
                None => name.extend(own.escape_ascii().map(char::from)),
            }
            headers.keep(&name, as_text(value).as_deref());
        }
        if from_rabbitmq {
            headers.keep_properties(&message, position);
        }
    }
    for (name, template) in &config.headers {
        let value = template
            .to_header(view, ErrorKind::Encode)
            .map_err(|error| error.at(format_args!("header {name:?}")))?;
        let value = match value {
            // A float's own digits, which its header form would not keep.
            Header::F64(_) | Header::Array(_) | Header::Table(_) => {
                template.to_text(view, ErrorKind::Encode)?.map_or(Header::Null, Header::String)
            }
            other => other,
        };
        headers.add(name, as_text(&value).as_deref());
    }
    Ok(headers)
}

/// Text and bytes as they are, and any other value as JSON.
fn as_text(header: &Header) -> Option<Cow<'_, [u8]>> {
    match header {
        Header::Null => None,
        Header::String(text) | Header::Bytes(text) => Some(Cow::Borrowed(text)),
        other => {
            let json = other.to_json();
            let unquoted = Json::trusted(&json).as_str().map(|text| text.as_bytes().to_vec());
            Some(unquoted.unwrap_or(json).into())
        }
    }
}

struct Headers<'a> {
    config: &'a KafkaSinkConfig,
    list: Option<OwnedHeaders>,
    size: usize,
}

impl Headers<'_> {
    fn add(&mut self, key: &str, value: Option<&[u8]>) {
        let list = self.list.take();
        let list = list.unwrap_or_else(|| OwnedHeaders::new_with_capacity(PROPERTY_HEADERS + 3));
        self.list = Some(list.insert(rdkafka::message::Header { key, value }));
        self.size += key.len() + value.map_or(0, <[u8]>::len);
    }

    /// Adds one of the source's headers, unless the sink sets its own under that name.
    fn keep(&mut self, name: &str, value: Option<&[u8]>) {
        if !self.config.headers.contains_key(name) {
            self.add(name, value);
        }
    }

    fn keep_text(&mut self, name: &str, value: &Option<Text>) {
        self.keep(name, value.as_deref());
    }

    fn keep_number(&mut self, name: &str, value: Option<impl itoa::Integer>) {
        let mut digits = itoa::Buffer::new();
        self.keep(name, value.map(|number| digits.format(number).as_bytes()));
    }

    /// The names and the order are those of Confluent's RabbitMQ source connector.
    fn keep_properties(&mut self, message: &Message, position: &Position) {
        let properties = &message.properties;
        let (consumer_tag, delivery_tag) = match &*position.origin {
            Origin::Queue { consumer_tag, .. } => {
                (Some(consumer_tag.as_bytes()), Some(position.at))
            }
            _ => (None, None),
        };
        self.keep("rabbitmq.consumer.tag", consumer_tag);
        self.keep_text("rabbitmq.content.type", &properties.content_type);
        self.keep_text("rabbitmq.content.encoding", &properties.content_encoding);
        self.keep_number("rabbitmq.delivery.mode", properties.delivery_mode);
        self.keep_number("rabbitmq.priority", properties.priority);
        self.keep_text("rabbitmq.correlation.id", &properties.correlation_id);
        self.keep_text("rabbitmq.reply.to", &properties.reply_to);
        self.keep_text("rabbitmq.expiration", &properties.expiration);
        self.keep_text("rabbitmq.message.id", &properties.message_id);
        self.keep_number("rabbitmq.timestamp", properties.timestamp);
        self.keep_text("rabbitmq.type", &properties.kind);
        self.keep_text("rabbitmq.user.id", &properties.user_id);
        self.keep_text("rabbitmq.app.id", &properties.app_id);
        self.keep_number("rabbitmq.delivery.tag", delivery_tag);
        self.keep("rabbitmq.redeliver", Some(if message.redelivered { b"true" } else { b"false" }));
        self.keep_text("rabbitmq.exchange", &message.exchange);
        self.keep_text("rabbitmq.routing.key", &message.routing_key);
    }
}
