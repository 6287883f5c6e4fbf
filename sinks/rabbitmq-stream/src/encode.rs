//! Turns records into stream messages.

use std::time::{SystemTime, UNIX_EPOCH};

use faucet_common_stream::message::{self, Encoder, FILTER_HEADER};
use faucet_common_stream::protocol::Publishing;
use faucet_common_stream::{Feature, Peer};
use faucet_core::codec::Relabel;
use faucet_core::outgoing::Body;
use faucet_core::record::{Form, Header, Metadata, Text, View};
use faucet_core::{ErrorKind, Path, Record, RowError};

use crate::StreamSinkConfig;

/// Encodes the rows of one group.
pub struct Encoding<'a> {
    config: &'a StreamSinkConfig,
    encoder: Encoder,
    /// The broker takes filter values.
    filters: bool,
    time_ms: i64,
    /// No section depends on a record's fields.
    is_uniform: bool,
    keeps_body: bool,
    /// No setting changes a message at all.
    is_relay: bool,
    /// What comes before the body.
    head: Vec<u8>,
    /// The filter value in `head`.
    filter: Option<Vec<u8>>,
    shared: Option<Shared>,
}

/// Sections at the start of `head` that serve any record with no metadata of its own.
#[derive(Clone, Copy)]
struct Shared {
    length: usize,
    relabel: Option<Relabel>,
    /// They were made for JSON that goes out as it is.
    is_json: bool,
}

impl<'a> Encoding<'a> {
    pub fn new(config: &'a StreamSinkConfig, peer: &Peer, time: SystemTime) -> Self {
        let shape = &config.shape;
        let mut templates = shape.headers.values().chain(shape.properties.values());
        let is_uniform =
            config.header_fields.is_empty() && templates.all(|value| value.as_constant().is_some());
        let adds_nothing = shape.headers.is_empty() && shape.properties.is_empty();
        let keeps_body = shape.value_format.is_none()
            && shape.value_field.is_none()
            && config.body_compression().is_none();
        Self {
            config,
            encoder: Encoder::new(peer.has(Feature::HeaderSections)),
            filters: peer.has(Feature::FilterValues),
            time_ms: time.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_millis() as i64),
            is_uniform,
            keeps_body,
            is_relay: is_uniform
                && adds_nothing
                && keeps_body
                && shape.preserve_metadata
                && !config.batch_headers,
            head: Vec::new(),
            filter: None,
            shared: None,
        }
    }

    #[inline]
    pub fn push(&mut self, record: &Record, id: u64, out: &mut Publishing) -> Result<(), RowError> {
        if let Some(whole) = message::as_it_arrived(record).filter(|_| self.is_relay) {
            return push(id, self.filter_in(whole), &[], whole, out);
        }
        let shares = self.is_uniform && !(self.takes_labels(record) && has_metadata(record));
        let is_json = self.keeps_body && record.form() == Form::Json;
        // The rows of a file differ in nothing but their bodies.
        if let Some(shared) = self.shared.filter(|shared| shares && is_json && shared.is_json) {
            self.head.truncate(shared.length);
            return self.push_body(id, record.payload(), out);
        }
        let view = record.view();
        let body @ Body { relabel, .. } =
            &self.config.shape.body(&view, self.config.body_compression())?;
        match self.shared {
            Some(shared) if shares && shared.relabel == *relabel => {
                self.head.truncate(shared.length);
            }
            _ => {
                self.shared = None;
                self.write_sections(&view, body)?;
                let (length, relabel) = (self.head.len(), *relabel);
                self.shared = shares.then_some(Shared { length, relabel, is_json });
            }
        }
        self.push_body(id, &body.bytes, out)
    }

    /// Whether any of a record's own metadata goes out. A body that is written anew keeps its labels.
    #[inline]
    fn takes_labels(&self, record: &Record) -> bool {
        self.config.shape.preserve_metadata
            || self.config.body_compression().is_some()
            || matches!(record.form(), Form::Edited { .. })
    }

    #[inline]
    fn push_body(&mut self, id: u64, body: &[u8], out: &mut Publishing) -> Result<(), RowError> {
        message::write_body_header(body.len(), &mut self.head);
        push(id, self.filter.as_deref(), &self.head, body, out)
    }

    fn filter_in<'m>(&self, sections: &'m [u8]) -> Option<&'m [u8]> {
        self.filters.then(|| message::filter_value(sections))?
    }

    fn write_sections(&mut self, view: &View<'_>, body: &Body<'_>) -> Result<(), RowError> {
        let message = self.config.shape.message(view, body)?;
        let field = |path: &'a Path| {
            let text = path.find(view)?.map_or(b"null".into(), |found| found.into_json());
            Ok((path.as_str(), Header::String(Text(text.into_owned().into()))))
        };
        let mut extra: Vec<_> =
            self.config.header_fields.iter().map(field).collect::<Result<_, RowError>>()?;
        if self.config.batch_headers {
            extra.extend([
                ("faucet_time", Header::I64(self.time_ms)),
                ("faucet_diff", Header::I64(1)),
            ]);
        }
        self.head.clear();
        self.encoder.sections(&message, &extra, &mut self.head);
        let has_filter = message.header(FILTER_HEADER).is_some();
        self.filter = has_filter.then(|| self.filter_in(&self.head)).flatten().map(Vec::from);
        Ok(())
    }
}

#[inline]
fn has_metadata(record: &Record) -> bool {
    match record.metadata() {
        Metadata::None => false,
        Metadata::Encoded(bytes, _) => !bytes.is_empty(),
        Metadata::Decoded(_) => true,
    }
}

#[inline]
fn push(
    id: u64,
    filter: Option<&[u8]>,
    head: &[u8],
    body: &[u8],
    out: &mut Publishing,
) -> Result<(), RowError> {
    let size = head.len() + body.len();
    let largest = filter.map_or(out.largest_message(), |value| out.largest_filtered(value));
    if size > largest {
        let message = format!(
            "the message is {size} bytes, and the broker's frames hold {largest}; raise stream.frame_max in its configuration"
        );
        return Err(RowError::new(ErrorKind::TooLarge, message));
    }
    match filter {
        None => out.push(id, head, body),
        Some(value) if value.len() > Publishing::MAX_FILTER_BYTES => {
            let message = format!("{FILTER_HEADER} is over {} bytes", Publishing::MAX_FILTER_BYTES);
            return Err(RowError::new(ErrorKind::TooLarge, message));
        }
        Some(value) => out.push_filtered(id, value, head, body),
    }
    Ok(())
}
