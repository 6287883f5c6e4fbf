//! The three columns of the `message` mapping.

use base64::prelude::{BASE64_STANDARD, Engine};
use faucet_core::RowError;
use faucet_core::json::{self, Composer, Json, Kind};
use faucet_core::record::{Decoded, Message, Origin, Record, Text, ValueFormat, View};
use sha2::{Digest, Sha256};

/// Appends the body as JSON, and returns whether that took base64.
pub fn write_data(view: &View<'_>, out: &mut Vec<u8>) -> Result<bool, RowError> {
    let guessed = view.record().body_format() == Some(ValueFormat::Auto);
    match view.decoded()? {
        // Binary data can happen to be UTF-8, and Postgres cannot query a string with a NUL in it.
        Decoded::Text(text) if guessed && text.contains('\0') => {
            json::write_base64(out, text.as_bytes());
            Ok(true)
        }
        decoded => {
            decoded.write_json(out);
            Ok(matches!(decoded, Decoded::Bytes(_)))
        }
    }
}

pub fn write_metadata(record: &Record, message: &Message, base64: bool, out: &mut Vec<u8>) {
    let (origin, at) = (&*record.position.origin, record.position.at);
    let properties = &message.properties;
    let mut object = Composer::object(out);
    write_text(&message.exchange, object.field("exchange"));
    write_text(&message.routing_key, object.field("routing_key"));
    write_text(&properties.content_type, object.field("content_type"));
    let tag = matches!(origin, Origin::Queue { .. }).then_some(at);
    json::write(object.field("delivery_tag"), &tag);
    write_text(&properties.message_id, object.field("message_id"));
    json::write(object.field("timestamp"), &properties.timestamp);
    match &message.headers {
        Some(headers) => headers.write_json(object.field("headers")),
        None => object.field("headers").extend_from_slice(b"{}"),
    }
    match origin {
        Origin::Stream { stream } => {
            json::write_str(object.field("stream"), stream);
            json::write(object.field("offset"), &at);
        }
        Origin::Topic { topic, partition } => {
            json::write_str(object.field("topic"), topic);
            json::write(object.field("partition"), partition);
            json::write(object.field("offset"), &at);
            write_text(&message.key, object.field("key"));
        }
        _ => {}
    }
    if let Some(ms) = record.position.written_ms {
        json::write(object.field("written_ms"), &ms);
    }
    if base64 {
        json::write_str(object.field("data_encoding"), "base64");
    }
    object.end();
}

/// Copies metadata, with base64 for each string that holds a NUL. Such a key or header is binary
/// data that happens to be UTF-8.
pub fn write_without_nul(value: Json<'_>, out: &mut Vec<u8>) {
    match value.kind() {
        Kind::Object => {
            let mut object = Composer::object(out);
            value.members().for_each(|(key, it)| write_without_nul(it, object.raw_field(key)));
            object.end();
        }
        Kind::Array => {
            let mut array = Composer::array(out);
            value.elements().for_each(|item| write_without_nul(item, array.item()));
            array.end();
        }
        _ => match value.as_str().filter(|text| text.contains('\0')) {
            Some(text) => json::write_base64(out, text.as_bytes()),
            None => out.extend_from_slice(value.bytes()),
        },
    }
}

/// What a `msg_id` is made of.
#[derive(PartialEq)]
pub enum IdKind {
    /// The producer's id, or a row's number.
    Given,
    /// A hash, which can repeat.
    Hash,
    /// An offset, which a stream or topic that is created anew uses again.
    Offset,
}

/// Appends the id as a JSON string. Each part of a message after the first has its number added.
pub fn write_id(record: &Record, message: &Message, out: &mut Vec<u8>) -> IdKind {
    let kind = write_message_id(record, message, out);
    if let number @ 1.. = record.position.part.number {
        out.pop();
        out.push(b'#');
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        out.push(b'"');
    }
    kind
}

fn write_message_id(record: &Record, message: &Message, out: &mut Vec<u8>) -> IdKind {
    if let Some(id) = message.properties.message_id.as_ref().filter(|id| !id.is_empty()) {
        id.write_json(out);
        return IdKind::Given;
    }
    let at = record.position.at;
    let id = match &*record.position.origin {
        Origin::Queue { .. } => {
            write_hash(record, message, out);
            return IdKind::Hash;
        }
        Origin::Stream { stream: name } | Origin::File { file: name } => format!("{name}:{at}"),
        Origin::Topic { topic, partition } => format!("{topic}:{partition}:{at}"),
        Origin::Other {} => at.to_string(),
    };
    json::write_str(out, &id);
    if record.position.origin.queue().is_some() { IdKind::Offset } else { IdKind::Given }
}

fn write_hash(record: &Record, message: &Message, out: &mut Vec<u8>) {
    let digest = Sha256::new()
        .chain_update(message.exchange.as_deref().unwrap_or_default())
        .chain_update(message.routing_key.as_deref().unwrap_or_default())
        .chain_update(record.payload())
        .chain_update(itoa::Buffer::new().format(record.position.at))
        .finalize();
    let mut quoted = [b'"'; 22];
    BASE64_STANDARD.encode_slice(&digest[..15], &mut quoted[1..21]).expect("15 bytes take 20");
    out.extend_from_slice(&quoted);
}

fn write_text(text: &Option<Text>, out: &mut Vec<u8>) {
    match text {
        Some(text) => text.write_json(out),
        None => out.extend_from_slice(b"null"),
    }
}
