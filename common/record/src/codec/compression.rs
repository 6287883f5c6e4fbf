//! Compression of one body.

use std::io::{self, Read, Write};

use bzip2::bufread::MultiBzDecoder;
use bzip2::write::BzEncoder;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Marks, too_large, undecodable};
use crate::RowError;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "BodyCompression")]
pub enum Compression {
    None,
    Gzip,
    Deflate,
    Zstd,
    Bzip2,
}

impl Compression {
    /// Its token in a `content_encoding`.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "identity",
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
        }
    }

    /// Stops as soon as the result is over `max_bytes`.
    pub(super) fn expand(
        self,
        body: &[u8],
        max_bytes: usize,
        marks: &mut Marks,
    ) -> Result<Vec<u8>, RowError> {
        let mut expanded = Vec::with_capacity(body.len().saturating_mul(4).min(1 << 16));
        let read = |decoder: Box<dyn Read + '_>| {
            decoder.take(max_bytes as u64 + 1).read_to_end(&mut expanded)
        };
        match self.decoder(body, marks).and_then(read) {
            Ok(size) if size > max_bytes => Err(too_large(max_bytes)),
            Ok(_) => Ok(expanded),
            Err(error) => Err(undecodable(format!(
                "the body is labelled as {}, but cannot be expanded: {error}",
                self.name()
            ))),
        }
    }

    fn decoder<'a>(self, body: &'a [u8], marks: &mut Marks) -> io::Result<Box<dyn Read + 'a>> {
        // Producers write "deflate" both with and without the zlib header.
        let has_zlib_header =
            matches!(*body, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([a, b]) % 31 == 0);
        marks.note(Marks::RAW_DEFLATE, self == Self::Deflate && !has_zlib_header);
        Ok(match self {
            Self::None => Box::new(body),
            Self::Gzip => Box::new(MultiGzDecoder::new(body)),
            Self::Deflate if has_zlib_header => Box::new(ZlibDecoder::new(body)),
            Self::Deflate => Box::new(DeflateDecoder::new(body)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(body)?),
            Self::Bzip2 => Box::new(MultiBzDecoder::new(body)),
        })
    }

    pub(super) fn compress(self, plain: &[u8], marks: Marks) -> Vec<u8> {
        fn fed<W: Write>(mut encoder: W, plain: &[u8]) -> io::Result<W> {
            encoder.write_all(plain).map(|()| encoder)
        }
        let (out, level) = (Vec::with_capacity(plain.len() / 2 + 64), Default::default());
        let compressed = match self {
            Self::None => Ok(plain.to_vec()),
            Self::Gzip => fed(GzEncoder::new(out, level), plain).and_then(GzEncoder::finish),
            Self::Deflate if marks.has(Marks::RAW_DEFLATE) => {
                fed(DeflateEncoder::new(out, level), plain).and_then(DeflateEncoder::finish)
            }
            Self::Deflate => fed(ZlibEncoder::new(out, level), plain).and_then(ZlibEncoder::finish),
            // This call states the size in the frame, which one-shot readers need.
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL),
            // The level is the block size, in units of 100 kB.
            Self::Bzip2 => {
                let level = bzip2::Compression::new((plain.len() / 100_000).min(8) as u32 + 1);
                fed(BzEncoder::new(out, level), plain).and_then(BzEncoder::finish)
            }
        };
        compressed.expect("compressing into memory cannot fail")
    }
}
