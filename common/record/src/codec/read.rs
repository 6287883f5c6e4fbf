//! Reads a body through its layers.

use std::borrow::Cow;

use bytes::Bytes;

use super::labels::Media;
use super::{Labels, Marks, Style, ValueFormat, msgpack, undecodable};
use crate::json::{Json, Kind};
use crate::record::{Decoded, Decoding};
use crate::{ErrorKind, RowError};

const MOST_COMPRESSIONS: usize = 4;

pub struct Reader<'m> {
    labels: Labels<'m>,
    declared: ValueFormat,
    max_bytes: usize,
    pub style: Style,
    /// The layer that could not be undone, in a body that stands as text or bytes.
    fault: Option<RowError>,
}

impl<'m> Reader<'m> {
    pub fn new(labels: Labels<'m>, Decoding { format, max_bytes }: Decoding) -> Self {
        let style = Style { format, ..Style::default() };
        Self { labels, declared: format, max_bytes: max_bytes as usize, style, fault: None }
    }

    pub fn read<'a>(&mut self, body: &'a Bytes) -> Result<Decoded<'a>, RowError> {
        use ValueFormat::{Auto, Avro, Json, Msgpack, Protobuf, String};
        let bytes = match self.unpack(body) {
            Ok(bytes) => bytes,
            Err(error) if error.kind == ErrorKind::TooLarge => return Err(error),
            // Text or bytes under a wrong label stand as they are.
            Err(_) if matches!(self.declared, String | ValueFormat::Bytes) => body[..].into(),
            Err(error) => return self.unread(body[..].into(), error),
        };
        match (self.declared, self.labels.media()) {
            (ValueFormat::Bytes, _) => Ok(Decoded::Bytes(bytes)),
            (Msgpack, _) | (Auto, Media::MessagePack) => {
                self.style.format = Msgpack;
                match msgpack::decode(&bytes, self.max_bytes) {
                    Ok(json) => Ok(Decoded::Json(json.into())),
                    Err(error) => self.unread(bytes, error),
                }
            }
            (Protobuf(schema) | Avro(schema), _) => {
                let codec = schema.codec().map_err(undecodable)?;
                self.style.schema_id = codec.schema_id(&bytes).unwrap_or(0);
                Ok(Decoded::Json(codec.decode(&bytes, self.max_bytes)?.into()))
            }
            (Auto | Json | String, media) => match self.transcode(&bytes) {
                Ok(utf8) => self.parse(utf8.map_or(bytes, Cow::Owned), media),
                Err(error) => self.unread(bytes, error),
            },
        }
    }

    /// The bytes inside any AMQP 1.0 sections and compression.
    pub fn unpack<'a>(&mut self, body: &'a Bytes) -> Result<Cow<'a, [u8]>, RowError> {
        let mut bytes = Cow::Borrowed(&body[..]);
        if body.is_empty() {
            return Ok(bytes);
        }
        if self.labels.is_amqp10 {
            let refused = |why| undecodable(format!("the body is AMQP 1.0, and {why}"));
            bytes = (super::extensions().map_err(refused)?.amqp10_body)(body)?.to_vec().into();
            let is_string = matches!(body[..], [0, 0x53, 0x77, 0xa1 | 0xb1, ..]);
            self.style.marks.note(Marks::AMQP_STRING, is_string);
        }
        for (done, compression) in self.labels.compressions().rev().enumerate() {
            if done == MOST_COMPRESSIONS {
                let most = MOST_COMPRESSIONS;
                return Err(undecodable(format!("the body is compressed more than {most} times")));
            }
            bytes = compression.expand(&bytes, self.max_bytes, &mut self.style.marks)?.into();
            self.style.marks.note(Marks::COMPRESSED, true);
        }
        Ok(bytes)
    }

    /// Nothing if the bytes are meant as UTF-8 already.
    fn transcode(&mut self, bytes: &[u8]) -> Result<Option<Vec<u8>>, RowError> {
        let charset = self.labels.charset()?;
        (!charset.is_utf8()).then(|| charset.decode(bytes, &mut self.style.marks)).transpose()
    }

    fn parse<'a>(&mut self, utf8: Cow<'a, [u8]>, media: Media) -> Result<Decoded<'a>, RowError> {
        if self.declared == ValueFormat::String {
            return text(utf8).map_err(|_| {
                undecodable("the body is not UTF-8 text; set value_format to auto or bytes")
            });
        }
        let is_stated = self.declared == ValueFormat::Json || media == Media::Json;
        let bare = without_marks(&utf8);
        match Json::parse_line(bare) {
            Ok(json) if is_stated || is_container(&json) => {
                let marks = &mut self.style.marks;
                marks.note(Marks::BYTE_ORDER_MARK, utf8.starts_with(BYTE_ORDER_MARK));
                marks.note(Marks::NUL, utf8.ends_with(b"\0"));
                Ok(Decoded::Json(json.into_owned().into()))
            }
            Err(invalid) if self.declared == ValueFormat::Json => {
                Err(self.blaming_labels(format!("the body is {}", invalid.explain(bare))))
            }
            _ => {
                self.style.format = ValueFormat::String;
                Ok(text(utf8).unwrap_or_else(Decoded::Bytes))
            }
        }
    }

    /// Only `auto` takes a body that it cannot read, since a sink may need no more than its bytes.
    fn unread<'a>(
        &mut self,
        bytes: Cow<'a, [u8]>,
        error: RowError,
    ) -> Result<Decoded<'a>, RowError> {
        if self.declared != ValueFormat::Auto || error.kind == ErrorKind::TooLarge {
            return Err(error);
        }
        self.style.format = ValueFormat::Bytes;
        self.fault = Some(error);
        Ok(text(bytes).unwrap_or_else(Decoded::Bytes))
    }

    fn blaming_labels(&self, problem: String) -> RowError {
        undecodable(match self.labels.unknown().map(<[u8]>::escape_ascii) {
            Some(label) => {
                format!("{problem}; it is labelled \"{label}\", which faucet cannot undo")
            }
            None => problem,
        })
    }
}

/// Says why `auto` found no fields in a body. It reads the body again, so that bodies of text
/// that no step looks into cost no error message.
#[cold]
pub fn why_unread(body: &Bytes, labels: Labels<'_>, decoding: Decoding) -> RowError {
    let mut reader = Reader::new(labels, decoding);
    let decoded = match reader.read(body) {
        Ok(decoded) => decoded,
        Err(error) => return error,
    };
    if let Some(fault) = reader.fault.take() {
        return fault;
    }
    let (bytes, kind) = match &decoded {
        Decoded::Text(text) => (without_marks(text.as_bytes()), "text"),
        Decoded::Json(bytes) | Decoded::Bytes(bytes) => (without_marks(bytes), "binary"),
    };
    let is_meant_as_json = labels.media() == Media::Json || is_container(bytes.trim_ascii_start());
    reader.blaming_labels(match (Json::parse(bytes), labels.content_type) {
        _ if body.is_empty() => "the body is empty".to_owned(),
        (Err(invalid), _) if is_meant_as_json => format!("the body is {}", invalid.explain(bytes)),
        (_, label) => format!(
            "the body is {kind} with {}, so it has no fields; set the source's value_format",
            label.map_or("no content type".to_owned(), |own| format!("the content type {own:?}"))
        ),
    })
}

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

fn without_marks(utf8: &[u8]) -> &[u8] {
    let unmarked = utf8.strip_prefix(BYTE_ORDER_MARK).unwrap_or(utf8);
    &unmarked[..unmarked.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}

#[inline]
pub fn is_container(json: &[u8]) -> bool {
    matches!(Json::trusted(json).kind(), Kind::Object | Kind::Array)
}

/// Gives the bytes back if they are not UTF-8.
fn text(bytes: Cow<'_, [u8]>) -> Result<Decoded<'_>, Cow<'_, [u8]>> {
    Ok(Decoded::Text(match bytes {
        Cow::Borrowed(bytes) => simdutf8::basic::from_utf8(bytes).map_err(|_| bytes)?.into(),
        Cow::Owned(bytes) => String::from_utf8(bytes).map_err(|error| error.into_bytes())?.into(),
    }))
}
