//! Parquet, for the file source and sink.
//!
//! Writing has two halves. [`Columns`] splits each record into cells, and refuses one that does not
//! fit. Later, on any thread, a [`Packer`] makes a row group of many rows' cells, and joins row
//! groups into a file. Reading gives a file as JSON Lines.

mod cells;
mod columns;
mod json;
mod pack;
mod read;
#[cfg(test)]
mod tests;

pub use columns::{Columns, Lookup};
pub use pack::Packer;
pub use read::JsonLines;
