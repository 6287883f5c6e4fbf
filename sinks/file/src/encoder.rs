//! Turns records into the bytes of a file, and says when that file is full.

use std::borrow::Cow;
use std::io;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use faucet_common_files::{Compression, Format, archive};
use faucet_core::json::{Json, Kind};
use faucet_core::record::{Decoded, View};
use faucet_core::{ErrorKind, Record, RowError};

use crate::FileSinkConfig;
use crate::table::Table;

/// The buffer is kept from group to group, unless a huge record has stretched it.
const KEPT_CAPACITY: usize = 16 << 20;
const ARRAY_END: &[u8] = b"\n]\n";

/// One write's records, and how far they have got.
pub struct Group<'a> {
    records: &'a [Record],
    next: usize,
    pub failed: Vec<(usize, RowError)>,
    /// A file that must be synced before its rows are confirmed.
    pub unsynced: Option<std::fs::File>,
}

impl<'a> Group<'a> {
    pub fn new(records: &'a [Record]) -> Self {
        Self { records, next: 0, failed: Vec::new(), unsynced: None }
    }

    /// How many of its rows have been written.
    pub fn written(&self) -> usize {
        self.next - self.failed.len()
    }

    pub fn is_done(&self) -> bool {
        self.next == self.records.len()
    }
}

pub struct Encoder {
    pub format: Format,
    pub compression: Compression,
    /// Unset for UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// Set for CSV and TSV.
    pub table: Option<Table>,
    most: Filled,
    filled: Filled,
    /// The file has its header or opening bracket.
    pub begun: bool,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Filled {
    rows: u64,
    bytes: u64,
    /// How many times some of them were compressed by themselves.
    members: u64,
}

impl Encoder {
    pub fn new(config: &FileSinkConfig) -> Self {
        let closing = if config.format == Format::Json { ARRAY_END.len() as u64 } else { 0 };
        Self {
            format: config.format,
            compression: config.compression,
            encoding: config.foreign_encoding().map(|charset| charset.0),
            table: config.format.is_table().then(|| Table::new(&config.csv, config.format)),
            most: Filled {
                rows: config.max_records_per_file.unwrap_or(u64::MAX),
                bytes: config.max_bytes_per_file.unwrap_or(u64::MAX).saturating_sub(closing),
                members: u64::MAX,
            },
            filled: Filled::default(),
            begun: false,
            buffer: Vec::new(),
        }
    }

    /// The bytes of as many of the group's records as this file has room for.
    pub fn fill(&mut self, group: &mut Group<'_>) -> io::Result<Cow<'_, [u8]>> {
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_CAPACITY);
        for record in &group.records[group.next..] {
            let start = self.buffer.len();
            if let Err(error) = self.row(record) {
                self.buffer.truncate(start);
                group.failed.push((group.next, error));
            } else if !self.count_row(self.buffer.len() - start) {
                self.buffer.truncate(start);
                break;
            }
            group.next += 1;
        }
        self.filled.members += u64::from(!self.buffer.is_empty());
        self.packed()
    }

    /// Appends one row to `out`, uncompressed and uncounted, or on an error nothing.
    #[inline]
    pub fn append_row(&mut self, record: &Record, out: &mut Vec<u8>) -> Result<(), RowError> {
        let start = out.len();
        std::mem::swap(&mut self.buffer, out);
        let written = self.row(record);
        std::mem::swap(&mut self.buffer, out);
        written.inspect_err(|_| out.truncate(start))
    }

    pub fn is_full(&self) -> bool {
        self.filled.rows >= self.most.rows || self.filled.bytes >= self.most.bytes
    }

    /// Whether this file's rows came in groups that were too small to compress well.
    pub fn is_loosely_packed(&self) -> bool {
        let enough = match self.compression {
            Compression::Auto | Compression::None => 0,
            Compression::Gzip => 256 << 10,
            Compression::Zstd => 512 << 10,
        };
        self.filled.members > 1 && self.filled.bytes / self.filled.members < enough
    }

    /// The bytes that end this file. What is filled next starts a new one.
    pub fn end_file(&mut self) -> io::Result<Cow<'_, [u8]>> {
        self.buffer.clear();
        let was_begun = std::mem::take(&mut self.begun);
        self.filled = Filled::default();
        if !was_begun {
            self.write_opening();
        }
        if self.format == Format::Json {
            self.buffer.extend_from_slice(&ARRAY_END[usize::from(!was_begun)..]);
        }
        self.transcode(0).map_err(|error| io::Error::other(error.message))?;
        // Even with no rows, a compressed file needs one member.
        if was_begun { self.packed() } else { self.compression.pack(&self.buffer) }
    }

    fn packed(&self) -> io::Result<Cow<'_, [u8]>> {
        if self.buffer.is_empty() {
            Ok(Cow::default())
        } else {
            self.compression.pack(&self.buffer)
        }
    }

    /// Returns whether the row fits. The first always does.
    #[inline]
    fn count_row(&mut self, size: usize) -> bool {
        let Filled { rows, bytes, members } = self.filled;
        let with = Filled { rows: rows + 1, bytes: bytes + size as u64, members };
        let fits = with.rows == 1 || (with.rows <= self.most.rows && with.bytes <= self.most.bytes);
        if fits {
            (self.filled, self.begun) = (with, true);
        }
        fits
    }

    #[inline]
    fn row(&mut self, record: &Record) -> Result<(), RowError> {
        let (view, start) = (record.view(), self.buffer.len());
        let learned = match &mut self.table {
            Some(table) => table.learn(view.fields()?),
            None => false,
        };
        if !self.begun {
            self.write_opening();
        }
        let written = self.write_record(&view).and_then(|()| self.transcode(start));
        if let Some(table) = self.table.as_mut().filter(|_| learned && written.is_err()) {
            table.forget();
        }
        written
    }

    fn write_opening(&mut self) {
        if self.encoding.is_some_and(is_utf16) {
            self.buffer.extend_from_slice("\u{feff}".as_bytes());
        }
        if let Some(table) = &self.table {
            table.write_header(&mut self.buffer);
        } else if self.format == Format::Json {
            self.buffer.push(b'[');
        }
    }

    #[inline]
    fn write_record(&mut self, view: &View<'_>) -> Result<(), RowError> {
        let out = &mut self.buffer;
        match (&self.table, self.format) {
            (Some(table), _) => return table.write_row(view.fields()?, out).map_err(unencodable),
            (_, Format::Json) => {
                out.extend_from_slice(if self.begun { b",\n" } else { b"\n" });
                view.decoded()?.write_json(out);
                return Ok(());
            }
            (_, Format::Messages) => archive::write(view.record(), out)?,
            (_, Format::Lines) => write_line(view.decoded()?, out).map_err(unencodable)?,
            _ => view.decoded()?.write_json(out),
        }
        out.push(b'\n');
        Ok(())
    }

    /// Puts the end of the buffer into the file's encoding.
    #[inline]
    fn transcode(&mut self, start: usize) -> Result<(), RowError> {
        let Some(encoding) = self.encoding else { return Ok(()) };
        let utf8 = self.buffer.split_off(start);
        let text = String::from_utf8_lossy(&utf8);
        if is_utf16(encoding) {
            let order = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            self.buffer.extend(text.encode_utf16().flat_map(order));
            return Ok(());
        }
        let (bytes, _, lacking) = encoding.encode(&text);
        self.buffer.extend_from_slice(&bytes);
        match lacking {
            true => Err(unencodable(format!(
                "the row has a character that {} lacks; set encoding: utf-8",
                encoding.name()
            ))),
            false => Ok(()),
        }
    }
}

fn is_utf16(encoding: &'static Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

fn unencodable(message: impl Into<String>) -> RowError {
    RowError::new(ErrorKind::Encode, message)
}

/// Text is written as it is, also once a step has made it the lone field `data`; the rest as JSON.
fn write_line(payload: &Decoded<'_>, out: &mut Vec<u8>) -> Result<(), &'static str> {
    let text = match payload {
        Decoded::Bytes(_) => return Err("the body is not text; use format jsonl or messages"),
        Decoded::Text(text) => Cow::Borrowed(&**text),
        Decoded::Json(json) => {
            let json = Json::trusted(json);
            let mut fields = json.members();
            let value = match (fields.next(), fields.next()) {
                (Some((key, value)), None)
                    if key.is_str("data") && value.kind() == Kind::String =>
                {
                    value
                }
                _ => json,
            };
            value.as_str().unwrap_or_else(|| String::from_utf8_lossy(json.bytes()))
        }
    };
    if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() {
        return Err(
            "the text has a line break, so it would be read as two records; use format jsonl",
        );
    }
    out.extend_from_slice(text.as_bytes());
    Ok(())
}
