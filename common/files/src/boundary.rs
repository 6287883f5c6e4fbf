//! Where each format's rows start and end. The scans can stop and go on at any byte, so a row
//! is looked at once however it arrives, and one that is too large need not be kept.

use memchr::{memchr, memchr2, memchr3};

use crate::Format;
use crate::csv::Dialect;

#[derive(Debug, Clone)]
pub struct Boundary(Scan);

#[derive(Debug, Clone)]
enum Scan {
    Lines,
    Csv(Dialect, Cell),
    /// CSV with backslash escapes, and whether the last byte began one.
    Escaped(Dialect, Cell, bool),
    Json(Between, Nesting),
}

/// Where in a CSV cell the scan is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cell {
    /// At its start or just after a closing quote: here a quote opens, or reopens, quoted text.
    Start,
    Plain,
    Quoted,
}

/// What came last outside the items of a JSON file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Between {
    Nothing,
    Opener,
    Item,
    Comma,
    Closer,
    /// The file is no array, but one value or several in a row.
    Value,
}

#[derive(Debug, Clone, Copy, Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Boundary {
    pub fn new(format: Format, dialect: Dialect) -> Self {
        Self(match format {
            Format::Csv | Format::Tsv if dialect.escapes => {
                Scan::Escaped(dialect, Cell::Start, false)
            }
            Format::Csv | Format::Tsv => Scan::Csv(dialect, Cell::Start),
            Format::Json => Scan::Json(Between::Nothing, Nesting::default()),
            _ => Scan::Lines,
        })
    }

    /// Takes one byte between rows, and says whether it is the first of the next.
    #[inline]
    pub(crate) fn starts_row(&mut self, byte: u8) -> Result<bool, &'static str> {
        match &mut self.0 {
            Scan::Json(between, _) => between.starts_item(byte),
            _ => Ok(!matches!(byte, b'\n' | b'\r')),
        }
    }

    /// Takes more of a row, and says where in `text` it ends.
    #[inline]
    pub(crate) fn row_end(&mut self, text: &[u8]) -> Option<usize> {
        match &mut self.0 {
            Scan::Lines => memchr2(b'\n', b'\r', text),
            Scan::Csv(dialect, cell) => csv_row_end(*dialect, cell, text),
            Scan::Escaped(dialect, cell, escaped) => escaped_row_end(*dialect, cell, escaped, text),
            Scan::Json(_, nesting) => nesting.value_end(text),
        }
    }

    pub(crate) fn rows_span_lines(&self) -> bool {
        !matches!(self.0, Scan::Lines)
    }

    /// Whether the input may end here. `row_is_lost` if the last row was too large to keep.
    pub(crate) fn finish(&self, row_is_lost: bool) -> Result<(), &'static str> {
        match self.0 {
            Scan::Json(Between::Opener | Between::Item | Between::Comma, _) => Err(
                "the JSON array has no closing ]: the file is cut short, or a quote or bracket is unmatched",
            ),
            // Skipping it as one row would skip the rest of the file.
            Scan::Csv(_, Cell::Quoted)
            | Scan::Escaped(_, Cell::Quoted, _)
            | Scan::Json(_, Nesting { depth: 1.., .. })
                if row_is_lost =>
            {
                Err("a quote or bracket on this line is never closed; close it")
            }
            _ => Ok(()),
        }
    }
}

fn csv_row_end(dialect: Dialect, cell: &mut Cell, text: &[u8]) -> Option<usize> {
    let Some(quote) = dialect.quote else { return memchr2(b'\n', b'\r', text) };
    let after = |plain: &[u8], before: Cell| match plain
        .iter()
        .rfind(|byte| !dialect.spaced || **byte != b' ')
    {
        Some(byte) if dialect.may_part_cells(*byte) => Cell::Start,
        Some(_) => Cell::Plain,
        None => before,
    };
    let mut at = 0;
    loop {
        let rest = &text[at..];
        if *cell == Cell::Quoted {
            at += memchr(quote, rest)? + 1;
            *cell = Cell::Start;
            continue;
        }
        let Some(found) = memchr3(quote, b'\n', b'\r', rest) else {
            *cell = after(rest, *cell);
            return None;
        };
        if rest[found] != quote {
            *cell = Cell::Start;
            return Some(at + found);
        }
        // A quote within plain text, as in 5" disk, is only a character.
        *cell = match after(&rest[..found], *cell) {
            Cell::Start => Cell::Quoted,
            other => other,
        };
        at += found + 1;
    }
}

/// A CR ends no row here, since MySQL leaves those within a cell unescaped.
fn escaped_row_end(
    dialect: Dialect,
    cell: &mut Cell,
    escaped: &mut bool,
    text: &[u8],
) -> Option<usize> {
    for (at, &byte) in text.iter().enumerate() {
        let is_plain = *escaped || byte == b'\\';
        *escaped = is_plain && !*escaped;
        let is_quote = !is_plain && Some(byte) == dialect.quote;
        *cell = match *cell {
            Cell::Quoted if is_quote => Cell::Start,
            Cell::Quoted => Cell::Quoted,
            Cell::Start if is_quote => Cell::Quoted,
            _ if is_plain => Cell::Plain,
            _ if byte == b'\n' => {
                *cell = Cell::Start;
                return Some(at);
            }
            _ if dialect.may_part_cells(byte) => Cell::Start,
            same if dialect.spaced && byte == b' ' => same,
            _ => Cell::Plain,
        };
    }
    None
}

impl Between {
    fn starts_item(&mut self, byte: u8) -> Result<bool, &'static str> {
        *self = match (*self, byte) {
            (_, b' ' | b'\t' | b'\n' | b'\r') => return Ok(false),
            (Self::Nothing, b'[') => Self::Opener,
            (Self::Opener | Self::Item, b']') => Self::Closer,
            (Self::Item, b',') => Self::Comma,
            (Self::Item, _) => return Err("a comma is missing between the JSON array's items"),
            (Self::Closer, _) => {
                return Err(
                    "more follows the JSON array; for a value on each line, set format: jsonl",
                );
            }
            (Self::Comma, b']') => {
                return Err("a comma follows the JSON array's last item; remove it");
            }
            (_, b',' | b']' | b'}') => return Err("a stray comma or bracket is not valid JSON"),
            (Self::Opener | Self::Comma, _) => Self::Item,
            (Self::Nothing, _) if !b"{\"-0123456789tfn".contains(&byte) => {
                return Err(
                    "it does not start as JSON does; remove what is above the data, or set format",
                );
            }
            (Self::Nothing | Self::Value, _) => Self::Value,
        };
        Ok(matches!(self, Self::Item | Self::Value))
    }
}

impl Nesting {
    fn value_end(&mut self, text: &[u8]) -> Option<usize> {
        for (at, byte) in text.iter().enumerate() {
            if self.in_string {
                self.in_string = self.escaped || *byte != b'"';
                self.escaped = !self.escaped && *byte == b'\\';
                continue;
            }
            match (byte, self.depth) {
                (b'"', _) => self.in_string = true,
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']' | b',' | b'\n' | b'\r', 0) => return Some(at),
                (b'}' | b']', depth) => {
                    self.depth -= 1;
                    if depth == 1 {
                        return Some(at + 1);
                    }
                }
                _ => {}
            }
        }
        None
    }
}
