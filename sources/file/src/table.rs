//! Finds a CSV file's header, and turns its rows into JSON objects.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;

use faucet_common_files::csv::{DELIMITERS, Dialect};
use faucet_common_files::{Boundary, Format, Frame, Framer, invalid};
use faucet_core::json;

use crate::CsvOptions;
use crate::parser::NOT_UTF8;

/// How much of the text below a header is looked at to tell whether it is a title.
const SAMPLE_ROWS: usize = 20;
const SAMPLE_BYTES: usize = 64 << 10;

pub struct Table {
    options: CsvOptions,
    pub dialect: Dialect,
    /// What goes before each cell: `{"first":`, then `,"next":`. Empty until the first row.
    keys: Vec<Vec<u8>>,
    /// The cells of a row, counting those under no name at its end, which must be empty.
    width: usize,
    /// A cell of `\N` was read as text.
    has_null_as_text: bool,
    has_warned: bool,
}

impl Table {
    pub fn new(options: CsvOptions, format: Format) -> Self {
        Self {
            options,
            dialect: options.dialect(format),
            keys: Vec::new(),
            width: 0,
            has_null_as_text: false,
            has_warned: false,
        }
    }

    pub fn has_columns(&self) -> bool {
        !self.keys.is_empty()
    }

    /// How much longer a row gets as JSON, escapes aside.
    pub fn overhead(&self) -> usize {
        self.keys.iter().map(|key| key.len() + 2).sum()
    }

    /// Whether a row is a record. Those above the first record set up the columns.
    #[inline]
    pub fn admit(&mut self, frame: &Frame, row: &[u8], ahead: &[u8]) -> io::Result<bool> {
        if self.has_columns() {
            return Ok(frame.oversize.is_some() || !self.dialect.is_blank(row));
        }
        self.read_top(frame, row, ahead).map_err(invalid)
    }

    fn read_top(&mut self, frame: &Frame, row: &[u8], ahead: &[u8]) -> Result<bool, String> {
        if frame.oversize.is_some() {
            return Err(
                "the first row is over limits.max_record_bytes; look for an unclosed quote".into(),
            );
        }
        if self.dialect.apply_sep_line(row) || self.dialect.is_blank(row) {
            return Ok(false);
        }
        if frame.line <= self.options.skip_rows {
            // An unclosed quote in a title would take records with it.
            if row.contains(&b'\n') || row.contains(&b'\r') {
                let title = String::from_utf8_lossy(row);
                cells(self.dialect.fitted_to(&title).unwrap_or(self.dialect), &title)?;
            }
            return Ok(false);
        }
        let row = simdutf8::basic::from_utf8(row).map_err(|_| NOT_UTF8)?;
        // Under the names, it would hide every row of the file.
        if self.dialect.escapes && self.options.has_headers && row.trim_end().contains('\r') {
            return Err(
                "a lone CR ends no row under csv.backslash_escapes; end the lines with LF".into()
            );
        }
        let names = match self.options.has_headers {
            true => self.read_header(row, frame.line, ahead)?,
            false => {
                self.dialect = self.dialect.fitted_to(row)?;
                self.width = cells(self.dialect, row)?.len();
                (0..self.width).map(|index| format!("column_{index}")).collect()
            }
        };
        self.keys = names.iter().enumerate().map(|(index, name)| key(index, name)).collect();
        Ok(!self.options.has_headers)
    }

    fn read_header(&mut self, row: &str, line: u64, ahead: &[u8]) -> Result<Vec<String>, String> {
        let (dialect, mut names) = self.dialect.header(row)?;
        self.width = names.len();
        names.truncate(filled(&names).max(1));
        // A title need not show the table's delimiter.
        let sampled = if dialect.spaced { dialect } else { self.dialect };
        let wider = wider_table(sampled, names.len(), ahead).map(|below| (below, "more cells"));
        let is_guessed = self.dialect.delimiter.is_none() && names.len() > 1;
        let other = is_guessed.then(|| table_parted_otherwise(dialect, ahead)).flatten();
        if let Some((below, sign)) = wider.or(other.map(|below| (below, "another delimiter"))) {
            return Err(format!(
                "this looks like a title, as the rows from line {} on have {sign}; set csv.skip_rows: {}, or csv.delimiter if it is the header",
                line + below,
                line + below - 1
            ));
        }
        self.dialect = dialect;
        check_names(&names).map(|()| names)
    }

    /// Refuses a row of several lines if most of them are whole rows by themselves. Many writers
    /// of tabs and bars quote nothing, so two stray quotes would join all the rows between them.
    pub fn check_quoting(&self, row: &[u8]) -> Result<(), String> {
        let delimiter = self.dialect.delimiter();
        // Commas and semicolons are common in a real cell, and their writers do quote.
        let is_trusted = self.options.quote.is_some() || matches!(delimiter, b',' | b';');
        if is_trusted || self.dialect.escapes || self.width < 2 {
            return Ok(());
        }
        let (mut lines, mut whole) = (0, 0);
        for line in row.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty())
        {
            let cells = line.iter().filter(|byte| **byte == delimiter).count() + 1;
            lines += 1;
            whole += usize::from(cells > 1 && (cells == self.width || cells == self.keys.len()));
        }
        match whole > 1 && whole * 2 > lines {
            true => Err(format!(
                "a quote joins {lines} lines that look like rows of their own; set csv.quote: none if quotes are plain text, or csv.quote: '\"' if this is one row"
            )),
            false => Ok(()),
        }
    }

    /// True once, after a cell of `\N` has been read as text.
    pub fn take_null_warning(&mut self) -> bool {
        self.has_null_as_text && !std::mem::replace(&mut self.has_warned, true)
    }

    #[inline]
    pub fn write_json(&mut self, row: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let row = simdutf8::basic::from_utf8(row).map_err(|_| NOT_UTF8)?;
        let (mut count, mut has_stray) = (0, false);
        let mut cells = self.dialect.cells(row);
        while let (is_null, Some(cell)) = (cells.is_at_null(), cells.next()) {
            let cell = cell.map_err(|malformed| malformed.to_string())?;
            match self.keys.get(count) {
                Some(key) if is_null && self.dialect.escapes => {
                    out.extend_from_slice(key);
                    out.extend_from_slice(b"null");
                }
                Some(key) => {
                    self.has_null_as_text |= is_null;
                    out.extend_from_slice(key);
                    json::write_str(out, &cell);
                }
                None => has_stray |= !cell.is_empty(),
            }
            count += 1;
        }
        out.push(b'}');
        if count != self.width && count != self.keys.len() {
            return Err(format!(
                "the row has {count} {} and the first has {}; mend it, or check csv.delimiter and csv.skip_rows",
                if count == 1 { "cell" } else { "cells" },
                self.width
            ));
        }
        match has_stray {
            true => Err("a cell is under a column with no name; name it in the header, or set csv.skip_rows if that is a title".into()),
            false => Ok(()),
        }
    }
}

fn cells(dialect: Dialect, row: &str) -> Result<Vec<Cow<'_, str>>, String> {
    dialect.cells(row).collect::<Result<_, _>>().map_err(|malformed| malformed.to_string())
}

/// How many cells there are up to the last that holds anything.
fn filled(cells: &[impl AsRef<str>]) -> usize {
    cells.iter().rposition(|cell| !cell.as_ref().is_empty()).map_or(0, |last| last + 1)
}

fn key(index: usize, name: &str) -> Vec<u8> {
    let mut key = vec![if index == 0 { b'{' } else { b',' }];
    json::write_str(&mut key, name);
    key.push(b':');
    key
}

fn check_names(names: &[String]) -> Result<(), String> {
    let mut seen = HashSet::new();
    match names.iter().find(|name| !seen.insert(*name)) {
        None => Ok(()),
        Some(name) => Err(format!(
            "more than one column is named {name:?}; rename one, or set csv.skip_rows if this line is a title, or csv.has_headers: false if it is data"
        )),
    }
}

/// The first rows below a supposed header, each with how many lines below it is.
fn sample(dialect: Dialect, ahead: &[u8]) -> impl Iterator<Item = (u64, String)> + use<> {
    let sample = io::Cursor::new(ahead[..ahead.len().min(SAMPLE_BYTES)].to_vec());
    let mut framer = Framer::new(Box::new(sample), Boundary::new(Format::Csv, dialect), usize::MAX);
    std::iter::from_fn(move || framer.next_piece(1).ok().flatten()).map(|piece| {
        let frame = &piece.frames[0];
        (frame.line - 1, String::from_utf8_lossy(&piece.text[frame.range.clone()]).into_owned())
    })
}

/// How many lines below a supposed header the next row with several cells is, if the header's
/// delimiter is not what parts them.
fn table_parted_otherwise(header: Dialect, ahead: &[u8]) -> Option<u64> {
    // A row that is cut short may lack its delimiter.
    let end = ahead.iter().take(SAMPLE_BYTES).rposition(|byte| matches!(byte, b'\n' | b'\r'))?;
    let unfitted = Dialect { delimiter: None, ..header };
    let parts = |row: &str, delimiter| {
        cells(Dialect { delimiter: Some(delimiter), ..header }, row).is_ok_and(|all| all.len() > 1)
    };
    let (below, row) = sample(unfitted, &ahead[..=end])
        .filter(|(_, row)| !unfitted.is_blank(row.as_bytes()))
        .take(SAMPLE_ROWS)
        .find(|(_, row)| DELIMITERS.into_iter().any(|delimiter| parts(row, delimiter)))?;
    (!parts(&row, header.delimiter())).then_some(below)
}

/// How many lines below a supposed header of `columns` cells a wider table starts, if one does.
fn wider_table(dialect: Dialect, columns: usize, ahead: &[u8]) -> Option<u64> {
    let widths = sample(dialect, ahead).filter_map(|(below, row)| {
        let width = match dialect.fitted_to(&row) {
            Ok(fitted) => filled(&cells(fitted, &row).ok()?),
            // Whichever of two delimiters is meant, `1;2,5` is wider than one cell.
            Err(_) if columns == 1 => 2,
            Err(_) => return None,
        };
        (width > 0).then_some((below, width))
    });
    let table: Vec<_> =
        widths.take(SAMPLE_ROWS).skip_while(|(_, width)| *width <= columns).collect();
    // A few long rows under a real header are only ragged rows.
    let wider = table.iter().filter(|(_, width)| *width > columns).count();
    let enough = if columns == 1 { 2 } else { 3 };
    (wider >= enough && wider * 5 >= table.len() * 4).then(|| table[0].0)
}
