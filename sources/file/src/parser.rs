//! Makes records of one piece's rows.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use faucet_common_files::{End, Format, Frame, Piece, archive};
use faucet_core::json::{self, Invalid};
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Metadata, Origin, Position, ValueFormat};
use faucet_core::{ErrorKind, Record, Rejected, Row, RowError};

use crate::table::Table;

pub const NOT_UTF8: &str =
    "not valid UTF-8; if the file is in another encoding, such as windows-1252, set encoding";

pub struct Parser {
    pub name: String,
    pub format: Format,
    pub value_format: ValueFormat,
    pub limits: Limits,
    /// Set for CSV and TSV.
    pub table: Option<Table>,
}

/// A piece's rows, without the blank ones, and where in its text each ends.
#[derive(Default)]
pub struct Parsed {
    pub rows: Vec<Row>,
    pub ends: Vec<usize>,
}

impl Parser {
    /// `ahead` is text that follows the piece, by which a title is told from a header.
    pub fn parse(&mut self, piece: &Piece, ahead: &[u8]) -> io::Result<Parsed> {
        let origin = Arc::new(Origin::File { file: self.name.clone() });
        let mut frames: Vec<&Frame> = Vec::with_capacity(piece.frames.len());
        for frame in &piece.frames {
            let text = &piece.text[frame.range.clone()];
            let is_row = match &mut self.table {
                Some(table) => table.admit(frame, text, ahead)?,
                None => frame.oversize.is_some() || !text.trim_ascii_start().is_empty(),
            };
            frames.extend(is_row.then_some(frame));
        }
        let converted = self.table.as_mut().map(|table| convert(table, piece, &frames));
        if self.table.as_mut().is_some_and(Table::take_null_warning) {
            tracing::warn!(
                "{} has cells of \\N, which are read as text; if a database wrote them for NULL, set csv.backslash_escapes: true",
                self.name
            );
        }
        let mut rows = Vec::with_capacity(frames.len());
        for (index, frame) in frames.iter().enumerate() {
            let position = || Position::new(&origin, frame.line);
            let text = || piece.text.slice(frame.range.clone());
            if let Some(size) = frame.oversize {
                rows.push(Err(self.too_large(size, position())));
                continue;
            }
            let reject =
                |problem: String| self.reject(text(), ErrorKind::Decode, &problem, position());
            let json = match (&converted, self.format) {
                _ if frame.end == End::Stop && self.format != Format::Jsonl => {
                    Err("the run was stopped before the rest of this row came".into())
                }
                (Some((json, spans)), _) => spans[index].clone().map(|span| json.slice(span)),
                (None, Format::Messages | Format::Lines) => {
                    rows.push(self.body(text(), position()).map_err(reject));
                    continue;
                }
                (None, _) => self.json(piece, frame),
            };
            match json {
                Ok(json) => rows.push(Ok(Record::from_json(json, position()))),
                Err(problem) => rows.push(Err(reject(problem))),
            }
        }
        Ok(Parsed { rows, ends: frames.iter().map(|frame| frame.range.end).collect() })
    }

    /// A line of text, or an archived message.
    fn body(&self, text: Bytes, position: Position) -> Result<Record, String> {
        let decoding = |format| Decoding::new(format, &self.limits);
        if self.format == Format::Messages {
            return archive::read(&text, decoding(self.value_format), position);
        }
        simdutf8::basic::from_utf8(&text).map_err(|_| NOT_UTF8)?;
        Ok(Record::from_body(text, decoding(ValueFormat::String), Metadata::None, position))
    }

    #[inline]
    fn json(&self, piece: &Piece, frame: &Frame) -> Result<Bytes, String> {
        let text = &piece.text[frame.range.clone()];
        // Files that were joined end to end keep their byte-order marks.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        json::shared_line(&piece.text, text).map_err(|invalid| match invalid {
            Invalid::NotUtf8 => NOT_UTF8.into(),
            Invalid::Syntax if frame.line == 1 && self.format == Format::Jsonl => format!(
                "{}; if the file is not JSON Lines, set format to json, csv or lines",
                invalid.explain(text)
            ),
            _ => invalid.explain(text),
        })
    }

    /// The dead letter holds a note and no part of the row, which could pass for the whole.
    fn too_large(&self, size: u64, position: Position) -> Box<Rejected> {
        let note = format!("<{size} bytes at {position}, not kept>");
        let problem = format!(
            "the row is {size} bytes, over limits.max_record_bytes ({}), and was skipped",
            self.limits.max_record_bytes
        );
        self.reject(note.into(), ErrorKind::TooLarge, &problem, position)
    }

    fn reject(&self, text: Bytes, kind: ErrorKind, problem: &str, at: Position) -> Box<Rejected> {
        let error = RowError::new(kind, format!("{at}: {problem}"));
        let decoding = Decoding::new(ValueFormat::Json, &self.limits);
        Rejected::new(Record::from_body(text, decoding, Metadata::None, at), error)
    }
}

/// The rows of a table as JSON in one buffer, and the span of each in it.
fn convert(
    table: &mut Table,
    piece: &Piece,
    frames: &[&Frame],
) -> (Bytes, Vec<Result<Range<usize>, String>>) {
    let mut json = Vec::with_capacity(piece.text.len() + frames.len() * table.overhead());
    let span = |frame: &&Frame| {
        let start = json.len();
        let row = &piece.text[frame.range.clone()];
        if frame.spans_lines {
            table.check_quoting(row)?;
        }
        table.write_json(row, &mut json).map(|()| start..json.len())
    };
    let spans = frames.iter().map(span).collect();
    (json.into(), spans)
}
