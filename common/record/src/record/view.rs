//! Looking inside a record.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

use bytes::Bytes;

use super::{Decoding, Form, Header, Message, Metadata, Origin, Record, ValueFormat};
use crate::RowError;
use crate::codec::{self, Labels, Reader, Style, undecodable};
use crate::json::{self, Composer, Invalid, Json};

/// What a payload turned out to be, after any compression and charset are undone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decoded<'a> {
    /// Valid JSON on one line.
    Json(Cow<'a, [u8]>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl Decoded<'_> {
    /// Appends it as one JSON value: text as a string, bytes as a string of base64.
    #[inline]
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Json(text) => out.extend_from_slice(text),
            Self::Text(text) => json::write_str(out, text),
            Self::Bytes(bytes) => json::write_base64(out, bytes),
        }
    }
}

pub struct View<'a> {
    record: &'a Record,
    decoded: OnceCell<Result<Decoded<'a>, RowError>>,
    /// Set along with `decoded`.
    style: Cell<Style>,
    wrapped: OnceCell<Vec<u8>>,
    message: OnceCell<Result<Box<Message>, RowError>>,
}

impl<'a> View<'a> {
    /// The headers in which Celery repeats a task's arguments. An edited body makes them untrue,
    /// and they would keep what a step has masked. The Kafka sink gives them a prefix.
    pub const BODY_ECHOES: [&'static str; 4] =
        ["argsrepr", "kwargsrepr", "rabbitmq.argsrepr", "rabbitmq.kwargsrepr"];

    #[inline]
    pub(super) fn new(record: &'a Record) -> Self {
        Self {
            record,
            decoded: OnceCell::new(),
            style: Cell::default(),
            wrapped: OnceCell::new(),
            message: OnceCell::new(),
        }
    }

    #[inline]
    pub fn record(&self) -> &'a Record {
        self.record
    }

    #[inline]
    pub fn decoded(&self) -> Result<&Decoded<'a>, RowError> {
        let decode = || match self.record.decoding() {
            None => Ok(Decoded::Json(Cow::Borrowed(&self.record.payload))),
            Some(decoding) => self.decode(decoding),
        };
        self.decoded.get_or_init(decode).as_ref().map_err(Clone::clone)
    }

    /// The payload as JSON, with text and bytes as the field `data`.
    #[inline]
    pub fn json(&self) -> Result<Json<'_>, RowError> {
        if self.record.decoding().is_none() {
            return Ok(Json::trusted(&self.record.payload));
        }
        Ok(Json::trusted(match self.decoded()? {
            Decoded::Json(text) => text,
            // As text it would slip past a step that is meant to look inside, such as `redact`.
            Decoded::Text(text)
                if self.record.body_format() == Some(ValueFormat::Auto)
                    && Json::parse(text.as_bytes()) == Err(Invalid::TooDeep) =>
            {
                return Err(undecodable(format!("the body is {}", Invalid::TooDeep)));
            }
            other => self.wrapped.get_or_init(|| {
                let mut out = Vec::new();
                let mut object = Composer::object(&mut out);
                other.write_json(object.field("data"));
                object.end();
                out
            }),
        }))
    }

    /// [`Self::json`] for a step or table that needs the record's own fields. A body in which
    /// `auto` found none is an error that says why.
    #[inline]
    pub fn fields(&self) -> Result<Json<'_>, RowError> {
        match self.record.decoding() {
            Some(decoding) if self.is_unread() => {
                Err(codec::why_unread(&self.record.payload, Labels::of(self.message()?), decoding))
            }
            _ => self.json(),
        }
    }

    /// Whether the body is text or bytes only because `auto` could make nothing else of it.
    #[inline]
    pub fn is_unread(&self) -> bool {
        match self.record.form {
            Form::Body { format, .. } => {
                format == ValueFormat::Auto.into()
                    && matches!(self.decoded(), Ok(Decoded::Text(_) | Decoded::Bytes(_)))
            }
            Form::WithMetadata { unread } => unread,
            Form::Json | Form::Edited { .. } => false,
        }
    }

    /// The bytes of a body inside any compression. For any other record, its payload.
    pub fn expanded(&self) -> Result<Cow<'a, [u8]>, RowError> {
        let payload = &self.record.payload;
        let Some(decoding) = self.record.decoding() else { return Ok(payload[..].into()) };
        Reader::new(Labels::of(self.message()?), decoding).unpack(payload)
    }

    /// The registry's id of the schema that the body has or had.
    pub fn schema_id(&self) -> Option<u32> {
        match self.record.form {
            Form::Edited { schema_id, .. } => (schema_id != 0).then_some(schema_id),
            _ => self.record.schema()?.codec().ok()?.schema_id(&self.expanded().ok()?),
        }
    }

    /// The record with another payload, which must be valid JSON on one line.
    #[inline]
    #[must_use]
    pub fn with_json(&self, payload: impl Into<Bytes>) -> Record {
        self.in_form(self.edited_form(), payload.into())
    }

    #[inline]
    pub(super) fn edited_form(&self) -> Form {
        match self.record.body_format() {
            None => self.record.form,
            Some(ValueFormat::String | ValueFormat::Bytes) => Form::Json,
            Some(declared) => match (self.decoded(), self.style.get()) {
                (Ok(Decoded::Json(_)), style) => style.into(),
                (Ok(Decoded::Text(_)), style) if style.format == ValueFormat::String => {
                    style.into()
                }
                (Err(_), style) if declared != ValueFormat::Auto => style.into(),
                _ => Form::Json,
            },
        }
    }

    #[inline]
    fn in_form(&self, form: Form, payload: Bytes) -> Record {
        let Record { metadata, position, .. } = self.record;
        Record { payload, form, metadata: metadata.clone(), position: position.clone() }
    }

    pub fn message(&self) -> Result<Option<&Message>, RowError> {
        let is_echo = |(name, _): &(super::Text, _)| {
            // Each pass from a queue to a topic adds the prefix again.
            let bare = || name.as_str().unwrap_or_default().trim_start_matches("rabbitmq.");
            name.ends_with(b"argsrepr") && Self::BODY_ECHOES.contains(&bare())
        };
        let is_stale = |message: &Message| {
            matches!(self.record.form, Form::Json | Form::Edited { .. })
                && message.headers.as_ref().is_some_and(|headers| headers.0.iter().any(is_echo))
        };
        let boxed = |mut message: Message| {
            if is_stale(&message) {
                message.headers.get_or_insert_default().0.retain(|header| !is_echo(header));
            }
            Box::new(message)
        };
        let message = match &self.record.metadata {
            Metadata::None => return Ok(None),
            Metadata::Decoded(message) if !is_stale(message) => return Ok(Some(message)),
            Metadata::Decoded(own) => self.message.get_or_init(|| Ok(boxed(Message::clone(own)))),
            Metadata::Encoded(bytes, decode) => {
                self.message.get_or_init(|| decode(bytes).map(boxed))
            }
        };
        message.as_deref().map(Some).map_err(Clone::clone)
    }

    /// The value that the path `@name` means.
    pub fn metadata(&self, name: &str) -> Result<Option<Header>, RowError> {
        let position = &self.record.position;
        let text = |text: &str| Some(Header::String(text.into()));
        Ok(match (name, &*position.origin) {
            ("position", _) => text(&position.to_string()),
            (_, origin) if name == origin.unit() => Some(Header::U64(position.at)),
            ("file", Origin::File { file }) => text(file),
            ("queue", origin)
            | ("stream", origin @ Origin::Stream { .. })
            | ("topic", origin @ Origin::Topic { .. }) => origin.queue().and_then(text),
            ("consumer_tag", Origin::Queue { consumer_tag, .. }) => text(consumer_tag),
            ("partition", Origin::Topic { partition, .. }) => Some(Header::I32(*partition)),
            _ => self.message()?.and_then(|message| message.get(name)),
        })
    }

    /// The record that `include_metadata` makes: the payload as `data`, then each of `names`,
    /// null where it is unset.
    pub fn with_metadata_fields(&self, names: &[&str]) -> Result<Record, RowError> {
        self.beside_metadata(32 * names.len(), |object| {
            names.iter().try_for_each(|name| {
                self.metadata(name)?.unwrap_or(Header::Null).write_json(object.field(name));
                Ok(())
            })
        })
    }

    /// The same for a source that writes the fields itself, in about `size` bytes.
    pub fn beside_metadata(
        &self,
        size: usize,
        write: impl FnOnce(&mut Composer<'_>) -> Result<(), RowError>,
    ) -> Result<Record, RowError> {
        let mut out = Vec::with_capacity(self.record.payload.len() + size);
        let mut object = Composer::object(&mut out);
        self.decoded()?.write_json(object.field("data"));
        write(&mut object)?;
        self.flag_base64(&mut object);
        object.end();
        Ok(self.in_form(Form::WithMetadata { unread: self.is_unread() }, out.into()))
    }

    /// Adds `data_encoding` where only a guess made `data` base64, since text could read the same.
    pub fn flag_base64(&self, object: &mut Composer<'_>) {
        if self.record.body_format() == Some(ValueFormat::Auto)
            && matches!(self.decoded(), Ok(Decoded::Bytes(_)))
        {
            json::write_str(object.field("data_encoding"), "base64");
        }
    }

    #[inline]
    fn decode(&self, decoding: Decoding) -> Result<Decoded<'a>, RowError> {
        let (body, format) = (&self.record.payload, decoding.format);
        // JSON in ASCII reads the same whatever its labels say, so most bodies need no look at them.
        if matches!(format, ValueFormat::Auto | ValueFormat::Json)
            && let Ok(json) = Json::parse_line(body)
            && (codec::is_container(&json) || matches!(self.record.metadata, Metadata::None))
            && (body.is_ascii() || self.is_meant_as_utf8())
        {
            self.style.set(Style { format, ..Style::default() });
            return Ok(Decoded::Json(json));
        }
        let mut reader = Reader::new(Labels::of(self.message()?), decoding);
        let decoded = reader.read(body);
        self.style.set(reader.style);
        decoded
    }

    fn is_meant_as_utf8(&self) -> bool {
        Labels::of(self.message().ok().flatten()).charset().is_ok_and(|charset| charset.is_utf8())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;
    use crate::ErrorKind;
    use crate::record::Position;

    fn seen(body: &[u8], encoding: &str) -> Result<String, ErrorKind> {
        let mut message = Message::default();
        message.properties.content_encoding = Some(encoding.into());
        let decoding = Decoding { format: ValueFormat::Auto, max_bytes: 100 };
        let record =
            Record::from_body(body.to_vec().into(), decoding, message.into(), Position::row(1));
        record.view().json().map(|json| json.to_string()).map_err(|error| error.kind)
    }

    fn gzip(plain: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn auto_reads_json_then_text_then_bytes() {
        assert_eq!(seen(b"{\n \"a\": 1.10\n}\n", "utf-8").unwrap(), r#"{"a":1.10}"#);
        assert_eq!(seen(b"hello", "utf-8").unwrap(), r#"{"data":"hello"}"#);
        assert_eq!(seen(b"", "").unwrap(), r#"{"data":""}"#);
        assert_eq!(seen(b"\xff\0", "").unwrap(), r#"{"data":"/wA="}"#);
    }

    #[test]
    fn included_metadata_tells_base64_from_text_that_reads_the_same() {
        let wrapped = |body: &'static [u8]| {
            let decoding = Decoding { format: ValueFormat::Auto, max_bytes: 100 };
            let record = Record::from_body(body.into(), decoding, Metadata::None, Position::row(1));
            record.view().with_metadata_fields(&[]).unwrap().payload().clone()
        };
        assert_eq!(wrapped(b"/w=="), r#"{"data":"/w=="}"#);
        assert_eq!(wrapped(b"\xff"), r#"{"data":"/w==","data_encoding":"base64"}"#);
    }

    #[test]
    fn very_deep_json_is_refused_rather_than_seen_as_text() {
        assert_eq!(seen("[".repeat(1000).as_bytes(), ""), Err(ErrorKind::Decode));
    }

    #[test]
    fn gzip_is_undone_up_to_the_limit() {
        assert_eq!(seen(&gzip(b"[1]"), "GZIP").unwrap(), "[1]");
        assert_eq!(seen(b"mislabelled", "gzip").unwrap(), r#"{"data":"mislabelled"}"#);
        assert_eq!(seen(&gzip(&[b'x'; 101]), "gzip"), Err(ErrorKind::TooLarge));
    }
}
