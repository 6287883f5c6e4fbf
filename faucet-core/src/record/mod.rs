//! The unit that moves through a pipeline: a payload, where it came from, and a broker
//! message's metadata.

mod header;
mod message;
mod position;
mod text;
mod view;

use std::sync::Arc;

use bytes::Bytes;
pub use header::{Header, Table};
pub use message::{Message, Properties};
pub use position::{Origin, Part, Position, RecordId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use text::Text;
pub use view::{Decoded, View};

use crate::json::{self, Invalid};
use crate::{ErrorKind, RowError};

/// Cloning is cheap: the payload and the metadata are shared.
#[derive(Debug, Clone)]
pub struct Record {
    payload: Bytes,
    /// Set while the payload is a body as it arrived. Otherwise it is valid JSON on one line.
    decoding: Option<Decoding>,
    metadata: Metadata,
    pub position: Position,
}

/// How to read a message body when a step or sink looks inside it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = crate::with_aliases::<Self>)]
pub enum ValueFormat {
    /// JSON if it parses, else text, else bytes.
    #[default]
    Auto,
    /// JSON. Anything else is a row error.
    Json,
    /// UTF-8 text. Anything else is a row error.
    #[serde(alias = "plaintext")]
    String,
    /// Bytes, shown as base64.
    #[serde(alias = "raw")]
    Bytes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decoding {
    pub format: ValueFormat,
    /// The most that a compressed body may expand to.
    pub max_bytes: u32,
}

impl Decoding {
    pub fn new(format: ValueFormat, limits: &crate::policy::Limits) -> Self {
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
        Self { payload: payload.into(), decoding: None, metadata: Metadata::None, position }
    }

    /// A record of bytes as they arrived. Nothing reads them until a step or sink looks inside.
    #[inline]
    pub fn from_body(
        body: Bytes,
        decoding: Decoding,
        metadata: Metadata,
        position: Position,
    ) -> Self {
        Self { payload: body, decoding: Some(decoding), metadata, position }
    }

    /// This record with another payload, which must be valid JSON on one line.
    #[inline]
    #[must_use]
    pub fn with_json(&self, payload: impl Into<Bytes>) -> Self {
        Self::from_json(payload, self.position.clone()).with_metadata(self.metadata.clone())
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
        self.decoding.map(|decoding| decoding.format)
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

fn undecodable(message: impl Into<String>) -> RowError {
    RowError::new(ErrorKind::Decode, message)
}
