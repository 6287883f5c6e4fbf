//! Makes a request's rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use faucet_common_http::{HeaderMap, HeaderName, StatusCode};
use faucet_core::consume::Reading;
use faucet_core::record::{
    Decoding, Header, Message, Metadata, Origin, Position, Table, Text, ValueFormat,
};
use faucet_core::{Limits, Record, Row};

use crate::HttpSource;
use crate::budget::Share;
use crate::reply::Refusal;

/// The fields that `include_metadata` adds.
pub const METADATA: [&str; 4] = ["headers", "content_type", "content_encoding", "message_id"];
/// Headers that describe one connection, or that would pass for the broker's own.
const LEFT_OUT: [&str; 11] = [
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-death",
    "x-delivery-count",
    "x-acquired-count",
];
/// A header may hold a credential if a word of its name ends in one of these.
const SECRET_WORDS: [&str; 16] = [
    "assertion",
    "auth",
    "authentication",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "hmac",
    "jwt",
    "oidc",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "signature",
    "token",
];
/// The same if one of these comes before `key`, in one word or in two.
const SECRET_KEYS: [&str; 15] = [
    "access",
    "admin",
    "api",
    "app",
    "application",
    "auth",
    "client",
    "functions",
    "license",
    "master",
    "private",
    "secret",
    "signing",
    "subscription",
    "webhook",
];
/// About what a row, and a header of it, cost in memory besides their bytes.
const ROW_BYTES: usize = 512;
const HEADER_BYTES: usize = 128;
const MOST_LINES: usize = 100_000;

pub struct RowMaker {
    reading: Reading,
    decoding: Decoding,
    /// The header that holds the signature.
    signature: Option<HeaderName>,
    origin: Arc<Origin>,
    made: AtomicU64,
}

impl RowMaker {
    pub fn new(config: &HttpSource, limits: &Limits, signature: Option<HeaderName>) -> Self {
        let max_record_bytes = limits.max_record_bytes.min(config.max_body_bytes);
        Self {
            reading: config.reading(),
            decoding: Decoding::new(config.value_format, &Limits { max_record_bytes, ..*limits }),
            signature,
            origin: Position::row(0).origin,
            made: AtomicU64::new(0),
        }
    }

    pub fn make(
        &self,
        headers: &HeaderMap,
        body: Bytes,
        share: &mut Share,
    ) -> Result<Vec<Row>, Refusal> {
        let message = self.message(headers);
        let sizes = headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        charge(share, ROW_BYTES + sizes.sum::<usize>() + headers.len() * HEADER_BYTES)?;
        if message.properties.content_type.as_ref().is_some_and(is_lines) {
            return self.lines(message, body, share);
        }
        let record = Record::from_body(body, self.decoding, message.into(), self.position());
        Ok(Vec::from_iter(self.reading.row(record, &METADATA)))
    }

    fn position(&self) -> Position {
        Position::new(&self.origin, self.made.fetch_add(1, Relaxed) + 1)
    }

    fn message(&self, headers: &HeaderMap) -> Message {
        let (mut message, mut table) = (Message::default(), Table::default());
        let text = |bytes: &[u8]| Text(Bytes::copy_from_slice(bytes));
        for name in headers.keys().filter(|name| self.is_kept(name)) {
            let mut values = headers.get_all(name).iter().map(|value| value.as_bytes());
            let value = match (values.next().unwrap_or_default(), values.next()) {
                (only, None) => text(only),
                (first, Some(second)) => Text(
                    Vec::from_iter([first, second].into_iter().chain(values))
                        .join(&b", "[..])
                        .into(),
                ),
            };
            match name.as_str() {
                "content-type" => message.properties.content_type = Some(value),
                "content-encoding" => message.properties.content_encoding = Some(value),
                name => table.0.push((name.into(), Header::String(value))),
            }
        }
        // A signature covers webhook-id, so it is the one to trust.
        let ids = ["webhook-id", "idempotency-key"].into_iter().filter_map(|name| table.get(name));
        message.properties.message_id = { ids }.find_map(|id| match id {
            Header::String(id) if !id.is_empty() => Some(id.clone()),
            _ => None,
        });
        message.headers = (!table.0.is_empty()).then_some(table);
        message
    }

    fn is_kept(&self, name: &HeaderName) -> bool {
        let text = name.as_str();
        let words = || text.split(['-', '_']);
        let is_key = |(kind, word): (&str, &str)| word == "key" && SECRET_KEYS.contains(&kind);
        let is_secret = |word: &str| {
            SECRET_WORDS.iter().any(|end| word.ends_with(end))
                || word.strip_suffix("key").is_some_and(|kind| SECRET_KEYS.contains(&kind))
        };
        matches!(text, "content-type" | "host" | "user-agent")
            || !(LEFT_OUT.contains(&text)
                || text.starts_with("x-faucet-")
                || self.signature.as_ref() == Some(name)
                || words().any(is_secret)
                || words().zip(words().skip(1)).any(is_key))
    }

    /// Each line is a message of its own, with the request's id and its own number.
    fn lines(&self, whole: Message, body: Bytes, share: &mut Share) -> Result<Vec<Row>, Refusal> {
        let mut message = whole.clone();
        message.properties.content_type = Some(Text::from_static("application/json"));
        let (id, encoding) =
            (message.properties.message_id.take(), message.properties.content_encoding.take());
        let body = if encoding.is_some() { self.expand(whole, body, share)? } else { body };
        let lines = || body.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
        let lines = || lines().filter(|(line, _): &(_, usize)| !line.is_empty());
        let count = lines().count();
        let headers = message.headers.as_ref().map_or(0, |headers| headers.0.len());
        let own =
            id.as_ref().map_or(0, |id| id.len() + size_of::<Message>() + headers * HEADER_BYTES);
        // Each of these copies the request's headers.
        let copied = if self.reading.include_metadata { header_bytes(&message) } else { 0 };
        let each = ROW_BYTES + own + copied;
        let most = MOST_LINES.min(4 * MOST_LINES * ROW_BYTES / each);
        if count > most {
            let reason = format!("the body has over {most} lines");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        charge(share, count * each)?;
        let (mut reading, mut decoding) = (self.reading, self.decoding);
        if reading.value_format == ValueFormat::Auto {
            (reading.value_format, decoding.format) = (ValueFormat::Json, ValueFormat::Json);
        }
        let shared = Metadata::from(message.clone());
        let row = |(line, number): (&[u8], usize)| {
            let metadata = id.as_ref().map_or_else(
                || shared.clone(),
                |id| {
                    let mut own = message.clone();
                    own.properties.message_id = Some(format!("{id}:{number}").into());
                    own.into()
                },
            );
            let record =
                Record::from_body(body.slice_ref(line), decoding, metadata, self.position());
            reading.row(record, &METADATA)
        };
        Ok(lines().filter_map(row).collect())
    }

    fn expand(&self, message: Message, body: Bytes, share: &mut Share) -> Result<Bytes, Refusal> {
        let record = Record::from_body(body, self.decoding, message.into(), Position::row(0));
        let expanded = record.view().expanded().map_err(|error| Refusal::of_row(&error))?;
        charge(share, expanded.len())?;
        Ok(expanded.into_owned().into())
    }
}

fn charge(share: &mut Share, bytes: usize) -> Result<(), Refusal> {
    share.grow(bytes).then_some(()).ok_or_else(Refusal::full)
}

fn header_bytes(message: &Message) -> usize {
    message.get("headers").map_or(0, |headers| headers.to_json().len())
}

fn is_lines(content_type: &Text) -> bool {
    let essence = content_type.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
    ["application/x-ndjson", "application/ndjson", "application/jsonl"]
        .iter()
        .any(|name| essence.eq_ignore_ascii_case(name.as_bytes()))
}
