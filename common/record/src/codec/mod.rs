//! Between a message's body and the JSON that steps see, the same way for every broker.
//!
//! A body is read in layers, each named by one of the message's labels: AMQP 1.0 sections,
//! compression, charset, format. An edited body is written back through the same layers.

mod charset;
mod compression;
mod format;
mod labels;
mod msgpack;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

use std::sync::OnceLock;

use bytes::Bytes;
pub use compression::Compression;
pub use format::stored as stored_format;
pub use format::{PackedFormat, ValueFormat};
pub(crate) use labels::Labels;
pub use labels::Relabel;
pub(crate) use read::{Reader, is_container, why_unread};
pub use schema::{AvroSchema, Codec, ProtobufSchema, Schema, SchemaSpec};
use serde::{Deserialize, Serialize};
pub(crate) use write::{compress, encode, recompress, write_back};

use crate::{ErrorKind, RowError};

/// The formats whose libraries the core does not link to. `faucet-common-codecs` has them.
pub struct Extensions {
    pub load: fn(&SchemaSpec) -> Result<Box<dyn Codec>, String>,
    /// The body in an AMQP 1.0 message's sections.
    pub amqp10_body: fn(&Bytes) -> Result<Bytes, RowError>,
}

static EXTENSIONS: OnceLock<Extensions> = OnceLock::new();

/// Makes them known to the whole process. The first call counts.
pub fn install(extensions: Extensions) {
    EXTENSIONS.get_or_init(|| extensions);
}

fn extensions() -> Result<&'static Extensions, &'static str> {
    EXTENSIONS.get().ok_or("this program must call faucet_common_codecs::install() to read it")
}

/// How a body was written, so that its edited form can be written likewise.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Style {
    /// The format that it turned out to have.
    pub format: ValueFormat,
    pub marks: Marks,
    /// The registry's id of its schema, or 0.
    pub schema_id: u32,
}

/// What a body's labels do not tell. Dead letters store these bits: never change one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(u8);

impl Marks {
    const COMPRESSED: u8 = 1;
    /// Deflate with no zlib header.
    const RAW_DEFLATE: u8 = 2;
    const BYTE_ORDER_MARK: u8 = 4;
    const UTF_16LE: u8 = 8;
    const UTF_16BE: u8 = 16;
    /// A C string's terminator follows the JSON.
    const NUL: u8 = 32;
    /// The string of an amqp-value section.
    const AMQP_STRING: u8 = 64;

    fn has(self, mark: u8) -> bool {
        self.0 & mark != 0
    }

    fn note(&mut self, mark: u8, holds: bool) {
        self.0 |= if holds { mark } else { 0 };
    }
}

/// The error of a body whose expanded or decoded form is over the limit.
pub fn too_large(max_bytes: usize) -> RowError {
    let message = format!("the body expands past limits.max_record_bytes ({max_bytes})");
    RowError::new(ErrorKind::TooLarge, message)
}

pub fn undecodable(message: impl Into<String>) -> RowError {
    RowError::new(ErrorKind::Decode, message)
}

fn unencodable(message: impl Into<String>) -> RowError {
    RowError::new(ErrorKind::Encode, message)
}
