//! Writes a body through its layers.

use std::borrow::Cow;

use bytes::Bytes;

use super::charset::Charset;
use super::labels::Media;
use super::{
    Compression, Labels, Marks, Reader, Relabel, Style, ValueFormat, is_container, msgpack,
    unencodable,
};
use crate::RowError;
use crate::json::Json;
use crate::outgoing::Body;
use crate::record::{Decoding, Message};

/// `value` in MessagePack or under a schema. Any other format leaves it as JSON.
pub fn encode(
    value: Json<'_>,
    format: ValueFormat,
    schema_id: Option<u32>,
) -> Result<Vec<u8>, RowError> {
    let encoded = match format.schema() {
        Some(schema) => schema.codec().map_err(unencodable)?.encode(value, schema_id),
        None if format == ValueFormat::Msgpack => msgpack::encode(value),
        None => Ok(value.bytes().to_vec()),
    };
    encoded.map_err(unencodable)
}

/// An edited body as it came, unless the sink asks for another `compression`.
pub fn write_back<'a>(
    value: Json<'a>,
    Style { format, marks, schema_id }: Style,
    source: Option<&Message>,
    compression: Option<Compression>,
) -> Result<Body<'a>, RowError> {
    let labels = Labels::of(source);
    // An unknown charset is possible only where the body was read as ASCII.
    let charset = || labels.charset().unwrap_or(Charset::UTF_8);
    let as_json = || Body::labelled(value.bytes().into(), ValueFormat::Json);
    let mut bytes = match format {
        ValueFormat::String => match lone_data(value) {
            Some(text) => charset().encode(text.into_owned().into_bytes().into(), false, marks)?,
            None => return Ok(compress(as_json(), compression, source)),
        },
        // Under any other label, a lone number or string would be read as text.
        ValueFormat::Auto if !is_container(value.bytes()) && labels.media() != Media::Json => {
            return Ok(compress(as_json(), compression, source));
        }
        ValueFormat::Auto | ValueFormat::Json => {
            charset().encode(value.bytes().into(), true, marks)?
        }
        _ => Cow::Owned(encode(value, format, (schema_id != 0).then_some(schema_id)).map_err(
            |error| {
                error.at("the edited body no longer fits its format, and the sink sets no other")
            },
        )?),
    };
    let relabel = Relabel { content_type: Some(format.content_type()), ..Relabel::KEEP };
    if compression.is_some() {
        return Ok(compress(Body { bytes, relabel: Some(relabel) }, compression, source));
    }
    if marks.has(Marks::COMPRESSED) {
        for compression in labels.compressions() {
            bytes = compression.compress(&bytes, marks).into();
        }
    }
    let keeps_sections = labels.is_amqp10 && marks.has(Marks::AMQP_STRING);
    if keeps_sections {
        let length = (bytes.len() as u32).to_be_bytes();
        bytes = [&[0, 0x53, 0x77, 0xb1], &length[..], &bytes].concat().into();
    }
    Ok(Body { bytes, relabel: Some(Relabel { keeps_sections, ..relabel }) })
}

/// The text of a record that is still `{"data": TEXT}` and no more.
fn lone_data(value: Json<'_>) -> Option<Cow<'_, str>> {
    value.members().nth(1).is_none().then(|| value.get("data")?.as_str())?
}

/// Compresses a body that was just written.
#[inline]
pub fn compress<'a>(
    mut body: Body<'a>,
    compression: Option<Compression>,
    source: Option<&Message>,
) -> Body<'a> {
    if let (Some(compression), Some(relabel)) = (compression, &mut body.relabel) {
        let algorithm = Relabel::algorithm(compression, source);
        relabel.compression = Some(algorithm);
        if algorithm != Compression::None {
            body.bytes = algorithm.compress(&body.bytes, Marks::default()).into();
        }
    }
    body
}

/// A body that no step has changed, with this compression in place of its own.
pub fn recompress<'a>(
    body: &'a Bytes,
    decoding: Decoding,
    source: Option<&Message>,
    compression: Compression,
) -> Result<Body<'a>, RowError> {
    let (labels, wanted) = (Labels::of(source), Relabel::algorithm(compression, source));
    if labels.compressions().eq(Some(wanted).filter(|wanted| *wanted != Compression::None)) {
        return Ok(Body { bytes: body[..].into(), relabel: None });
    }
    if let Some(name) = labels.unknown_celery() {
        let name = name.escape_ascii();
        return Err(unencodable(format!("the body's compression, {name}, cannot be undone")));
    }
    let bytes = Reader::new(labels, decoding).unpack(body)?;
    Ok(compress(Body { bytes, relabel: Some(Relabel::KEEP) }, Some(compression), source))
}
