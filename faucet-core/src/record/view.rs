//! Looking inside a record.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::{Decoding, Header, Message, Metadata, Origin, Record, ValueFormat, undecodable};
use crate::json::{self, Composer, Invalid, Json};
use crate::{ErrorKind, RowError};

/// What a payload turned out to be, after any `content_encoding` is undone.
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

    fn into_owned(self) -> Decoded<'static> {
        match self {
            Self::Json(text) => Decoded::Json(text.into_owned().into()),
            Self::Text(text) => Decoded::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Decoded::Bytes(bytes.into_owned().into()),
        }
    }
}

pub struct View<'a> {
    record: &'a Record,
    decoded: OnceCell<Result<Decoded<'a>, RowError>>,
    wrapped: OnceCell<Vec<u8>>,
    message: OnceCell<Result<Box<Message>, RowError>>,
}

impl<'a> View<'a> {
    #[inline]
    pub(super) fn new(record: &'a Record) -> Self {
        Self {
            record,
            decoded: OnceCell::new(),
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
        let decode = || match self.record.decoding {
            None => Ok(Decoded::Json(Cow::Borrowed(&self.record.payload))),
            Some(decoding) => self.decode(decoding),
        };
        self.decoded.get_or_init(decode).as_ref().map_err(Clone::clone)
    }

    /// The payload as steps and tables see it: JSON, with text and bytes as the field `data`.
    #[inline]
    pub fn json(&self) -> Result<Json<'_>, RowError> {
        if self.record.decoding.is_none() {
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

    pub fn message(&self) -> Result<Option<&Message>, RowError> {
        match &self.record.metadata {
            Metadata::None => Ok(None),
            Metadata::Decoded(message) => Ok(Some(message)),
            Metadata::Encoded(bytes, decode) => {
                let message = self.message.get_or_init(|| decode(bytes).map(Box::new));
                message.as_deref().map(Some).map_err(Clone::clone)
            }
        }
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
        let mut out = Vec::with_capacity(self.record.payload.len() + 32 * names.len());
        let mut object = Composer::object(&mut out);
        self.decoded()?.write_json(object.field("data"));
        for name in names {
            self.metadata(name)?.unwrap_or(Header::Null).write_json(object.field(name));
        }
        self.flag_base64(&mut object);
        object.end();
        Ok(self.record.with_json(out))
    }

    /// Adds `data_encoding` where only a guess made `data` base64, since text could read the same.
    pub fn flag_base64(&self, object: &mut Composer<'_>) {
        if self.record.body_format() == Some(ValueFormat::Auto)
            && matches!(self.decoded(), Ok(Decoded::Bytes(_)))
        {
            json::write_str(object.field("data_encoding"), "base64");
        }
    }

    fn decode(&self, Decoding { format, max_bytes }: Decoding) -> Result<Decoded<'a>, RowError> {
        let body = &self.record.payload[..];
        let plain = read_as(format, body);
        // Compressed bytes are never JSON, so most bodies need no look at their metadata.
        if matches!(plain, Ok(Decoded::Json(_))) {
            return plain;
        }
        let encoding =
            self.message()?.and_then(|message| message.properties.content_encoding.as_ref());
        let Some(decoder) = encoding.and_then(|encoding| decompressor(encoding, body)) else {
            return plain;
        };
        let mut expanded = Vec::new();
        match decoder.take(u64::from(max_bytes) + 1).read_to_end(&mut expanded) {
            Ok(size) if size > max_bytes as usize => Err(RowError::new(
                ErrorKind::TooLarge,
                format!("the compressed body expands past limits.max_record_bytes ({max_bytes})"),
            )),
            Ok(_) => read_as(format, &expanded).map(Decoded::into_owned),
            // The label is wrong, so the body stands as it is.
            Err(_) => plain,
        }
    }
}

fn decompressor<'a>(encoding: &[u8], body: &'a [u8]) -> Option<Box<dyn Read + 'a>> {
    // Producers write "deflate" both with and without the zlib header.
    let has_zlib_header =
        matches!(*body, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([a, b]) % 31 == 0);
    match encoding.trim_ascii().to_ascii_lowercase().as_slice() {
        b"gzip" | b"x-gzip" => Some(Box::new(MultiGzDecoder::new(body))),
        b"deflate" if has_zlib_header => Some(Box::new(ZlibDecoder::new(body))),
        b"deflate" => Some(Box::new(DeflateDecoder::new(body))),
        _ => None,
    }
}

#[inline]
fn read_as(format: ValueFormat, body: &[u8]) -> Result<Decoded<'_>, RowError> {
    let unmarked = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let json = || Json::parse_line(unmarked).map(Decoded::Json);
    let text = || simdutf8::basic::from_utf8(body).map(|text| Decoded::Text(text.into()));
    let bytes = || Decoded::Bytes(body.into());
    match format {
        ValueFormat::Auto => Ok(json().or_else(|_| text()).unwrap_or_else(|_| bytes())),
        ValueFormat::Json => json()
            .map_err(|invalid| undecodable(format!("the body is {}", invalid.explain(unmarked)))),
        ValueFormat::String => text().map_err(|_| {
            undecodable("the body is not UTF-8 text; set value_format to auto or bytes")
        }),
        ValueFormat::Bytes => Ok(bytes()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;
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
