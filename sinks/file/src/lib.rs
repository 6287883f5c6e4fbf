//! Writes records to files and standard output.

mod append;
mod archive;
mod config;
mod encoder;
mod mend;
mod names;
mod open;
mod repack;
mod replace;
mod rolling;
mod sink;
mod stage;
mod stream;
mod table;
mod target;
#[cfg(test)]
mod tests;

pub use config::{CsvOptions, FileSinkConfig, IfExists};
pub use faucet_common_files::csv::Symbol;
pub use faucet_common_files::{Charset, Compression, Format};
pub use faucet_common_objects::S3Options;
use faucet_core::{Descriptor, SinkConfig};

pub const DESCRIPTORS: &[Descriptor<dyn SinkConfig>] = &[
    Descriptor::sink::<FileSinkConfig>("file", "path: output.jsonl"),
    Descriptor::sink::<FileSinkConfig>("csv", "path: output.csv").fixing("format", "csv"),
    Descriptor::sink::<FileSinkConfig>("jsonl", "path: output.jsonl").fixing("format", "jsonl"),
    Descriptor::sink::<FileSinkConfig>("stdout", "format: jsonl").fixing("path", "-"),
];
