//! Cuts text into rows, counting lines and keeping a fingerprint of all that came before.

use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::{Boundary, Input, invalid};

/// A place in a file's text, tied to every byte before it. A stored format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: u64,
    pub xxh64: u64,
}

/// A moving [`Mark`].
#[derive(Clone, Default)]
pub struct Cursor {
    offset: u64,
    hasher: Option<XxHash64>,
}

impl Cursor {
    /// One whose marks carry a fingerprint.
    pub fn fingerprinting() -> Self {
        Self { offset: 0, hasher: Some(XxHash64::with_seed(0)) }
    }

    pub fn advance(&mut self, text: &[u8]) {
        self.offset += text.len() as u64;
        if let Some(hasher) = &mut self.hasher {
            hasher.write(text);
        }
    }

    /// Passes over the next `length` bytes of `input`, or all that it has.
    pub fn advance_over(&mut self, input: impl Read, length: u64) -> io::Result<()> {
        let mut input =
            BufReader::with_capacity(length.min(256 << 10) as usize, input.take(length));
        while let block @ [_, ..] = input.fill_buf()? {
            self.advance(block);
            let size = block.len();
            input.consume(size);
        }
        Ok(())
    }

    pub fn mark(&self) -> Mark {
        Mark { offset: self.offset, xxh64: self.hasher.as_ref().map_or(0, Hasher::finish) }
    }
}

/// A stretch of text that ends with the last of its rows.
pub struct Piece {
    pub start: Cursor,
    pub text: Bytes,
    pub frames: Vec<Frame>,
}

/// One row, without its line break.
#[derive(Debug, Clone)]
pub struct Frame {
    pub range: Range<usize>,
    pub line: u64,
    pub spans_lines: bool,
    /// Its size, if that is over the limit. Then `range` is not the whole of it.
    pub oversize: Option<u64>,
    pub end: End,
}

/// What ended a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Boundary,
    /// The end of the input, so its writer may not have finished it.
    Input,
    /// The input gave [`Framer::STOPPED`].
    Stop,
}

pub struct Framer {
    input: Input,
    /// It may be changed after a piece of one row.
    pub boundary: Boundary,
    limit: u64,
    pending: BytesMut,
    /// At the start of `pending`.
    cursor: Cursor,
    scanned: usize,
    lines: Lines,
    row: Option<Started>,
    ended: bool,
}

/// A row whose end is still to come.
struct Started {
    at: usize,
    line: u64,
    /// How much of it was let go of for being over the limit.
    shed: u64,
}

/// Counts LF, CRLF and a lone CR as one break each.
struct Lines {
    current: u64,
    after_cr: bool,
}

impl Lines {
    #[inline]
    fn take(&mut self, byte: u8) {
        self.current += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_cr));
        self.after_cr = byte == b'\r';
    }

    fn take_all(&mut self, text: &[u8]) {
        for at in memchr::memchr2_iter(b'\n', b'\r', text) {
            self.after_cr = if at == 0 { self.after_cr } else { text[at - 1] == b'\r' };
            self.take(text[at]);
        }
        self.after_cr = text.last().map_or(self.after_cr, |byte| *byte == b'\r');
    }
}

impl Framer {
    /// The error by which an input says that it was told to stop, rather than came to its end.
    pub const STOPPED: io::ErrorKind = io::ErrorKind::ConnectionAborted;

    /// No more than about `limit` bytes of one row are ever held.
    pub fn new(input: Input, boundary: Boundary, limit: usize) -> Self {
        Self {
            input,
            boundary,
            limit: limit as u64,
            pending: BytesMut::new(),
            cursor: Cursor::default(),
            scanned: 0,
            lines: Lines { current: 1, after_cr: false },
            row: None,
            ended: false,
        }
    }

    /// Makes marks carry a fingerprint.
    #[must_use]
    pub fn fingerprinting(mut self) -> Self {
        self.cursor = Cursor::fingerprinting();
        self
    }

    /// The end of the last piece.
    pub fn mark(&self) -> Mark {
        self.cursor.mark()
    }

    /// The line that has been reached.
    pub fn line(&self) -> u64 {
        self.lines.current
    }

    /// What has been read beyond the last piece.
    pub fn ahead(&self) -> &[u8] {
        &self.pending
    }

    /// From one to `most` rows, or `None` at the end. It reads only when it has no whole row.
    pub fn next_piece(&mut self, most: usize) -> io::Result<Option<Piece>> {
        while !self.ended {
            let frames = self.scan(most)?;
            if !frames.is_empty() {
                return Ok(Some(self.piece(frames)));
            }
            self.shed();
            let end = match self.fill() {
                Ok(true) => continue,
                Ok(false) => self.finish().map(|()| End::Input)?,
                Err(error) if error.kind() == Self::STOPPED => End::Stop,
                Err(error) => return Err(error),
            };
            self.ended = true;
            if let Some(row) = self.row.take() {
                let frame = self.frame(&row, end);
                return Ok(Some(self.piece(vec![frame])));
            }
        }
        Ok(None)
    }

    /// Passes over the text up to `offset`, or to its end. Call it only after a piece of one row.
    pub fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        while self.cursor.offset < offset && (!self.pending.is_empty() || self.fill()?) {
            self.scanned = (offset - self.cursor.offset).min(self.pending.len() as u64) as usize;
            let passed = self.take(self.scanned);
            self.lines.take_all(&passed);
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        let row_is_lost = self.row.as_ref().is_some_and(|row| row.shed > 0);
        self.boundary.finish(row_is_lost).map_err(|problem| {
            self.lines.current = self.row.as_ref().map_or(self.lines.current, |row| row.line);
            invalid(problem)
        })
    }

    fn scan(&mut self, most: usize) -> io::Result<Vec<Frame>> {
        let mut frames = Vec::new();
        while frames.len() < most && self.scanned < self.pending.len() {
            let rest = &self.pending[self.scanned..];
            let Some(row) = &self.row else {
                match self.boundary.starts_row(rest[0]) {
                    Ok(true) => {
                        self.row =
                            Some(Started { at: self.scanned, line: self.lines.current, shed: 0 });
                    }
                    Ok(false) => self.scanned += 1,
                    Err(problem) if frames.is_empty() => return Err(invalid(problem)),
                    // The good rows go first, and the next scan meets this byte again.
                    Err(_) => break,
                }
                self.lines.take(rest[0]);
                continue;
            };
            let end = self.boundary.row_end(rest);
            let passed = &rest[..end.unwrap_or(rest.len())];
            if self.boundary.rows_span_lines() {
                self.lines.take_all(passed);
            }
            self.scanned += passed.len();
            if end.is_some() {
                frames.push(self.frame(row, End::Boundary));
                self.row = None;
            }
        }
        Ok(frames)
    }

    /// The row that ends where the scan is.
    fn frame(&self, row: &Started, end: End) -> Frame {
        let range = row.at..self.scanned;
        let size = row.shed + range.len() as u64;
        Frame {
            range,
            line: row.line,
            spans_lines: self.lines.current > row.line,
            oversize: (size > self.limit).then_some(size),
            end,
        }
    }

    fn piece(&mut self, frames: Vec<Frame>) -> Piece {
        let start = self.cursor.clone();
        let text = self.take(frames.last().map_or(0, |last| last.range.end));
        Piece { start, text, frames }
    }

    /// Lets go of all but the unfinished row, and of that too once it is over the limit.
    fn shed(&mut self) {
        let mut keep_from = self.scanned;
        if let Some(row) = &mut self.row {
            let held = (self.scanned - row.at) as u64;
            match row.shed + held > self.limit {
                true => row.shed += held,
                false => keep_from = row.at,
            }
        }
        if keep_from > 0 {
            self.take(keep_from);
        }
    }

    fn take(&mut self, size: usize) -> Bytes {
        let text = self.pending.split_to(size).freeze();
        self.cursor.advance(&text);
        self.scanned -= size;
        if let Some(row) = &mut self.row {
            row.at = row.at.saturating_sub(size);
        }
        text
    }

    /// Returns whether there was more.
    fn fill(&mut self) -> io::Result<bool> {
        let more = self.input.fill_buf()?;
        let size = more.len();
        self.pending.extend_from_slice(more);
        self.input.consume(size);
        Ok(size > 0)
    }
}
