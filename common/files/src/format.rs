//! The settings that say what is in a file, and what its name implies when they do not.

use std::io::{self, Write};
use std::path::Path;

use encoding_rs::Encoding;
use faucet_core::Check;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = faucet_core::with_aliases::<Self>)]
pub enum Format {
    /// By the extension: `.json`, `.csv`, `.tsv`, `.txt` (lines), `.messages` or `.parquet`.
    /// Otherwise JSON Lines.
    #[default]
    Auto,
    /// One JSON value on each line.
    #[serde(alias = "json_lines")]
    Jsonl,
    /// One JSON array, whose items are the records.
    #[serde(alias = "json_array")]
    Json,
    /// A table with a record in each row.
    Csv,
    /// CSV with tabs between the cells.
    Tsv,
    /// Each line is the text of one record.
    Lines,
    /// A lossless archive of broker messages: body, properties, typed headers, exchange and key.
    Messages,
    /// Apache Parquet, with a column for each top-level field. It needs the feature `parquet`.
    Parquet,
}

impl Format {
    /// The format of the file at `path`: never `Auto`.
    pub fn of(self, path: &Path) -> Result<Self, String> {
        Ok(match self {
            Self::Auto => match extension(without_compression(path)).as_str() {
                "json" => Self::Json,
                "csv" => Self::Csv,
                "tsv" | "tab" => Self::Tsv,
                "txt" => Self::Lines,
                "messages" => Self::Messages,
                "parquet" => Self::Parquet,
                other @ ("xls" | "xlsx" | "ods" | "avro" | "orc" | "xml" | "zip" | "tar"
                | "bz2" | "xz" | "lz4") => {
                    return Err(format!(
                        ".{other} files are not supported; use CSV, JSON or JSON Lines, or set format if the name misleads"
                    ));
                }
                _ => Self::Jsonl,
            },
            stated => stated,
        })
    }

    /// Checks the keys that go with Parquet. `is_built` says whether this build has it.
    pub fn check_parquet(self, path: &Path, has_encoding: bool, is_built: bool, check: &mut Check) {
        if self != Self::Parquet {
            return;
        }
        if !is_built {
            check.error(
                "format",
                "parquet is not in this build; build faucet with --features parquet",
            );
        }
        if has_encoding {
            check.error("encoding", "Parquet's text is always UTF-8; remove this key");
        }
        if Compression::Auto.of(path) != Compression::None {
            check.error("path", "Parquet is compressed inside; end the name with .parquet");
        }
    }

    pub fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// By the extension: `.gz` or `.zst`. Parquet is written with Snappy.
    #[default]
    Auto,
    /// Plain text, whatever the extension.
    None,
    /// gzip.
    Gzip,
    /// Zstandard.
    Zstd,
}

impl Compression {
    /// The compression of the file at `path`: never `Auto`.
    pub fn of(self, path: &Path) -> Self {
        match (self, extension(path).as_str()) {
            (Self::Auto, "gz" | "gzip") => Self::Gzip,
            (Self::Auto, "zst" | "zstd") => Self::Zstd,
            (Self::Auto, _) => Self::None,
            (stated, _) => stated,
        }
    }

    /// `text` as one whole gzip member or zstd frame. A file is any number of these in a row.
    pub fn pack(self, text: &[u8]) -> io::Result<std::borrow::Cow<'_, [u8]>> {
        Ok(match self {
            Self::Auto | Self::None => text.into(),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(text)?;
                encoder.finish()?.into()
            }
            Self::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                compressor.set_parameter(zstd::zstd_safe::CParameter::ChecksumFlag(true))?;
                compressor.compress(text)?.into()
            }
        })
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn without_compression(path: &Path) -> &Path {
    match Compression::Auto.of(path) {
        Compression::None => path,
        _ => Path::new(path.file_stem().unwrap_or_default()),
    }
}

/// A text encoding, by any of its usual names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Charset(pub &'static Encoding);

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        [name.clone(), name.replace('_', "-"), name.replace(['-', '_'], "")]
            .iter()
            .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
            .map(Self)
            .ok_or_else(|| {
                format!(
                    "{name:?} is not a known encoding; use a name such as utf-8, utf-16le, windows-1252 or shift_jis"
                )
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extensions_are_read_in_any_case_and_under_compression() {
        let implied =
            |name| (Format::Auto.of(Path::new(name)), Compression::Auto.of(Path::new(name)));
        assert_eq!(implied("a.b/EXPORT.CSV.GZ"), (Ok(Format::Csv), Compression::Gzip));
        assert_eq!(implied("a.json.zst"), (Ok(Format::Json), Compression::Zstd));
        assert_eq!(implied("a.ndjson"), (Ok(Format::Jsonl), Compression::None));
        assert!(implied("a.xlsx").0.unwrap_err().contains("not supported"));
    }
}
