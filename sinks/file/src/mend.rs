//! Makes a file safe to append to after a crash, or after someone else wrote to it.
//!
//! A row torn by a crash was never acknowledged, so it comes again and can be cut off. But
//! `1,Al` may be that, or a user's whole row with no line break. So while a group is written, its
//! span is noted in an extended attribute, which settles the matter after a kill. With no note,
//! only what cannot be a whole row is cut.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use faucet_common_files::csv::{Dialect, Malformed};
use faucet_common_files::{
    Boundary, Charset, Compression, End, Format, Framer, invalid, read_text,
};
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
use serde::de::IgnoredAny;

use crate::encoder::Encoder;

/// A stored format: the value is `START END`, in decimal.
const NOTE: &str = "user.faucet.appending.v1";
/// A longer CSV row is not looked into.
const LONGEST_ROW: usize = 128 << 20;

/// Runs `write` with its span noted, where the file system has extended attributes.
pub fn noting(
    file: &File,
    span: Range<u64>,
    write: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let note = format!("{} {}", span.start, span.end);
    let noted = fsetxattr(file, NOTE, note.as_bytes(), XattrFlags::empty()).is_ok();
    let written = write();
    if noted {
        fremovexattr(file, NOTE)?;
    }
    written
}

fn noted_span(file: &File) -> Option<Range<u64>> {
    let mut note = [0; 48];
    let size = fgetxattr(file, NOTE, &mut note[..]).ok()?;
    let (start, end) = str::from_utf8(&note[..size]).ok()?.split_once(' ')?;
    Some(start.parse().ok()?..end.parse().ok()?)
}

/// How a file ends.
enum Tail {
    Whole,
    /// In a row that lacks only its line break.
    Unended,
    /// In a row that was being written, from this offset.
    Torn(u64),
    /// In something that is no whole row, but may be someone else's.
    Doubtful(u64),
}

pub struct Mender<'a> {
    /// Locked, and open for reading and appending.
    pub file: &'a File,
    pub path: &'a Path,
    /// The length up to which it is known to hold whole rows.
    pub sound: u64,
}

impl Mender<'_> {
    /// Leaves the file ending after a whole row and the encoder ready to go on from there.
    /// Returns the file's length.
    pub fn mend(&self, encoder: &mut Encoder) -> io::Result<u64> {
        let length = self.length()?;
        if let Some(span) =
            noted_span(self.file).filter(|span| span.start < length && length < span.end)
        {
            self.apply(Tail::Torn(span.start), encoder)?;
        }
        let is_plain = encoder.compression == Compression::None;
        if !is_plain {
            self.mend_members(encoder)?;
        }
        encoder.begun = false;
        if self.length()? == 0 {
            return Ok(0);
        }
        let tail = match self.adopt_first_row(encoder)? {
            _ if !is_plain => Tail::Whole,
            Some((dialect, width)) => self.table_tail(dialect, width)?,
            None => self.line_tail(encoder.format)?,
        };
        self.apply(tail, encoder)?;
        let length = self.length()?;
        encoder.begun &= length > 0;
        Ok(length)
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn reading_from(&self, offset: u64) -> io::Result<BufReader<File>> {
        let mut file = self.file.try_clone()?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(BufReader::with_capacity(256 << 10, file))
    }

    fn apply(&self, tail: Tail, encoder: &Encoder) -> io::Result<()> {
        let (name, mut file) = (self.path.display(), self.file);
        match tail {
            Tail::Whole => Ok(()),
            Tail::Unended => file.write_all(&encoder.compression.pack(b"\n")?),
            Tail::Torn(start) => {
                let size = self.length()? - start;
                tracing::warn!(
                    "{name}: removed the last {size} bytes, left by a write that did not finish"
                );
                file.set_len(start)
            }
            Tail::Doubtful(start) => {
                let aside = self.path.with_added_extension("torn");
                let mut kept =
                    File::options().append(true).create(true).mode(0o600).open(&aside)?;
                let size = io::copy(&mut self.reading_from(start)?, &mut kept)?;
                kept.sync_all()?;
                tracing::warn!(
                    "{name}: the last {size} bytes are no whole row, and were moved to {}",
                    aside.display()
                );
                file.set_len(start)
            }
        }
    }

    /// Refuses a file that is not text of this kind. For a table that has a row, keeps to that
    /// row, and gives its dialect and width.
    fn adopt_first_row(&self, encoder: &mut Encoder) -> io::Result<Option<(Dialect, usize)>> {
        if matches!(self.reading_from(0)?.fill_buf()?, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(invalid("it is UTF-16, which cannot be appended to; save it as UTF-8"));
        }
        let text =
            read_text(self.reading_from(0)?, encoder.compression, encoder.encoding.map(Charset))?;
        let Some(table) = &mut encoder.table else { return Ok(None) };
        let mut dialect = table.stated;
        let mut framer = Framer::new(text, Boundary::new(Format::Csv, dialect), LONGEST_ROW);
        while let Some(piece) = framer.next_piece(1)? {
            let row = &piece.text[piece.frames[0].range.clone()];
            if dialect.apply_sep_line(row) || dialect.is_blank(row) {
                continue;
            }
            let row = str::from_utf8(row)
                .map_err(|_| invalid("its first row is not UTF-8; set encoding"))?;
            let width = table.adopt(dialect, row).map_err(invalid)?;
            encoder.begun = true;
            return Ok(Some((table.dialect, width)));
        }
        Ok(None)
    }

    fn line_tail(&self, format: Format) -> io::Result<Tail> {
        let (start, length) = (self.last_line_start()?, self.length()?);
        if start == length {
            return Ok(Tail::Whole);
        }
        if !matches!(format, Format::Jsonl | Format::Messages) {
            return Ok(Tail::Unended);
        }
        let parse = |more: &[u8]| -> io::Result<_> {
            Ok(serde_json::from_reader::<_, IgnoredAny>(self.reading_from(start)?.chain(more)))
        };
        // After a power cut, what did not reach the disk may read as zeros.
        let is_torn = self.last_byte()? == 0
            || match parse(b"")? {
                Ok(_) => false,
                // Text that ends in half a number, such as `1.`, is not reported as cut short.
                Err(error) => {
                    error.is_eof() || parse(b"0")?.err().is_none_or(|error| error.is_eof())
                }
            };
        Ok(if is_torn { Tail::Torn(start) } else { Tail::Unended })
    }

    fn last_byte(&self) -> io::Result<u8> {
        let mut byte = [0];
        self.file.read_exact_at(&mut byte, self.length()? - 1)?;
        Ok(byte[0])
    }

    fn last_line_start(&self) -> io::Result<u64> {
        let mut block = [0; 8192];
        let mut end = self.length()?;
        while end > 0 {
            let start = end.saturating_sub(block.len() as u64);
            let block = &mut block[..(end - start) as usize];
            self.file.read_exact_at(block, start)?;
            if let Some(at) = memchr::memrchr2(b'\n', b'\r', block) {
                return Ok(start + at as u64 + 1);
            }
            end = start;
        }
        Ok(0)
    }

    /// A line break may be within quotes, so the last row can be found only from the front.
    fn table_tail(&self, dialect: Dialect, width: usize) -> io::Result<Tail> {
        let mut text = self.reading_from(self.sound)?;
        let mark = if text.fill_buf()?.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        text.consume(mark);
        let mut framer =
            Framer::new(Box::new(text), Boundary::new(Format::Csv, dialect), LONGEST_ROW);
        while let Some(piece) = framer.next_piece(usize::MAX)? {
            let Some(last) = piece.frames.last().filter(|last| last.end == End::Input) else {
                continue;
            };
            let start = self.sound + piece.start.mark().offset + (mark + last.range.start) as u64;
            let row = String::from_utf8_lossy(&piece.text[last.range.clone()]);
            return match dialect.cells(&row).try_fold(0, |count, cell| cell.map(|_| count + 1)) {
                _ if last.oversize.is_some() || row.ends_with(['\n', '\r']) => Err(invalid(
                    "a quote in it is never closed, so new rows would be read as part of that cell; close it",
                )),
                _ if row.ends_with('\0') => Ok(Tail::Doubtful(start)),
                Err(Malformed::Unclosed) => Ok(Tail::Doubtful(start)),
                Ok(cells) if cells < width => Ok(Tail::Doubtful(start)),
                _ => Ok(Tail::Unended),
            };
        }
        Ok(Tail::Whole)
    }

    fn mend_members(&self, encoder: &Encoder) -> io::Result<()> {
        let mut input = self.reading_from(self.sound)?;
        let mut last = b'\n';
        while !input.fill_buf()?.is_empty() {
            let start = input.stream_position()?;
            let read = match encoder.compression {
                Compression::Gzip => last_byte_of(flate2::bufread::GzDecoder::new(&mut input)),
                _ => last_byte_of(zstd::Decoder::with_buffer(&mut input)?.single_frame()),
            };
            match read {
                Ok(byte) => last = byte.unwrap_or(last),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.apply(Tail::Doubtful(start), encoder)?;
                    break;
                }
                Err(_) => {
                    return Err(invalid(format!(
                        "from byte {start} on it is damaged, or not compressed this way; move it away, or set compression"
                    )));
                }
            }
        }
        self.apply(if matches!(last, b'\n' | b'\r') { Tail::Whole } else { Tail::Unended }, encoder)
    }
}

fn last_byte_of(mut input: impl Read) -> io::Result<Option<u8>> {
    let (mut block, mut last) = ([0; 16 << 10], None);
    loop {
        match input.read(&mut block)? {
            0 => return Ok(last),
            size => last = Some(block[size - 1]),
        }
    }
}
