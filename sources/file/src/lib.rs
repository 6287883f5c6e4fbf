//! Reads records from files and standard input.

mod bookmark;
mod config;
mod edition;
mod intact;
mod objects;
mod parser;
mod pipe;
mod reader;
mod source;
mod table;
#[cfg(test)]
mod tests;

pub use config::{CsvOptions, FileSourceConfig};
pub use faucet_common_files::csv::{Quote, Symbol};
pub use faucet_common_files::{Charset, Compression, Format};
pub use faucet_common_objects::S3Options;
use faucet_core::{Descriptor, SourceConfig};

pub const DESCRIPTORS: &[Descriptor<dyn SourceConfig>] = &[
    Descriptor::source::<FileSourceConfig>("file", "path: input.jsonl"),
    Descriptor::source::<FileSourceConfig>("csv", "path: input.csv").fixing("format", "csv"),
    Descriptor::source::<FileSourceConfig>("jsonl", "path: input.jsonl").fixing("format", "jsonl"),
    Descriptor::source::<FileSourceConfig>("stdin", "format: jsonl").fixing("path", "-"),
];
