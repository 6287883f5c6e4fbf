//! The unit that moves through a pipeline: a payload, where it came from, and a broker
//! message's metadata.

mod draft;
mod form;
mod header;
mod message;
mod position;
mod text;
mod view;

use std::sync::Arc;

use bytes::Bytes;
pub use draft::{Draft, Drafter, Editor, Span, Spot, Undecided};
pub use form::Form;
pub use header::{Header, Table};
pub use message::{Message, Properties};
pub use position::{OrderKey, Origin, Part, Position, RecordId};
pub use text::Text;
pub use view::{Decoded, View};

use crate::RowError;
pub use crate::codec::ValueFormat;
use crate::codec::{Labels, Schema};
use crate::json::{self, Invalid};

/// Cloning is cheap: the payload and the metadata are shared.
#[derive(Debug, Clone)]
pub struct Record {
    payload: Bytes,
    form: Form,
    metadata: Metadata,
    pub position: Position,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decoding {
    pub format: ValueFormat,
    /// The most that a compressed body may expand to.
    pub max_bytes: u32,
}

impl Decoding {
    pub fn new(format: ValueFormat, limits: &crate::Limits) -> Self {
        Self { format, max_bytes: limits.max_record_bytes.try_into().unwrap_or(u32::MAX) }
    }
}

#[derive(Debug, Clone, Default)]
pub enum Metadata {
    #[default]
    None,
    Decoded(Arc<Message>),
    /// Still in the broker's encoding, to be decoded if anything asks.
    Encoded(Bytes, fn(&Bytes) -> Result<Message, RowError>),
}

impl From<Message> for Metadata {
    fn from(message: Message) -> Self {
        Self::Decoded(Arc::new(message))
    }
}

impl Record {
    /// A record of JSON text from outside, which is checked and put on one line.
    #[inline]
    pub fn parse_json(text: &Bytes, position: Position) -> Result<Self, Invalid> {
        Ok(Self::from_json(json::shared_line(text, text)?, position))
    }

    /// A record of JSON text that this program wrote: valid, and on one line.
    #[inline]
    pub fn from_json(payload: impl Into<Bytes>, position: Position) -> Self {
        Self { payload: payload.into(), form: Form::Json, metadata: Metadata::None, position }
    }

    /// A record of bytes as they arrived. Nothing reads them until a step or sink looks inside.
    #[inline]
    pub fn from_body(
        body: Bytes,
        decoding: Decoding,
        metadata: Metadata,
        position: Position,
    ) -> Self {
        let form = Form::Body { format: decoding.format.into(), max_bytes: decoding.max_bytes };
        Self { payload: body, form, metadata, position }
    }

    /// This record with another payload, which must be valid JSON on one line. A broker sink
    /// writes it in the format that the body had. [`View::with_json`] saves reading that again.
    #[inline]
    #[must_use]
    pub fn with_json(&self, payload: impl Into<Bytes>) -> Self {
        self.view().with_json(payload)
    }

    /// A dead letter's record gets back the form that it had.
    pub fn with_form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    #[inline]
    #[must_use]
    pub fn with_metadata(self, metadata: impl Into<Metadata>) -> Self {
        Self { metadata: metadata.into(), ..self }
    }

    /// The payload's bytes: a body as it arrived, or JSON text.
    #[inline]
    pub fn payload(&self) -> &Bytes {
        &self.payload
    }

    /// How the body is to be read, if the payload is a body that no step has changed.
    #[inline]
    pub fn body_format(&self) -> Option<ValueFormat> {
        self.decoding().map(|decoding| decoding.format)
    }

    #[inline]
    pub(crate) fn decoding(&self) -> Option<Decoding> {
        let Form::Body { format, max_bytes } = self.form else { return None };
        Some(Decoding { format: format.into(), max_bytes })
    }

    /// Whether it is a body whose labels name a compression, so that it may be far larger once read.
    #[inline]
    pub fn is_compressed(&self) -> bool {
        let is_labelled = || Labels::of(self.view().message().ok()?).compressions().next();
        // No compressed format starts as a JSON object does.
        matches!(self.form, Form::Body { .. })
            && !self.payload.starts_with(b"{")
            && is_labelled().is_some()
    }

    #[inline]
    pub fn form(&self) -> Form {
        self.form
    }

    /// The schema under which its body is read, or written back.
    #[inline]
    pub fn schema(&self) -> Option<Schema> {
        let (Form::Body { format, .. } | Form::Edited { format, .. }) = self.form else {
            return None;
        };
        ValueFormat::from(format).schema()
    }

    #[inline]
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Looks inside. The view decodes each part once, on first use.
    #[inline]
    pub fn view(&self) -> View<'_> {
        View::new(self)
    }
}
