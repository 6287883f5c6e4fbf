//! What the file source and sink share: formats, finding where rows end, paths and locking.

pub mod archive;
pub mod csv;
pub mod paths;

mod boundary;
mod escapes;
mod format;
mod framer;
mod lock;
mod rewrite;
#[cfg(test)]
mod tests;
mod text;

use std::io;

pub use boundary::Boundary;
pub use format::{Charset, Compression, Format};
pub use framer::{Cursor, End, Frame, Framer, Mark, Piece};
pub use lock::{Locked, SharedFile};
pub use rewrite::{Lines, Rewrite};
pub use text::{Input, read_text};

/// An error in what a file holds, worded for the user.
pub fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}
