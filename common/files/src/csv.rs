//! The cells of a CSV row.
//!
//! The `csv` crate mends what it cannot parse, such as an unclosed quote or text after a closing
//! one, and faucet must report those.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Format, escapes};

/// The delimiters that are recognised without being named. A bar counts only when alone.
pub const DELIMITERS: [u8; 4] = *b",;\t|";

/// One ASCII character. A tab may be written `\t` or `tab`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline)]
pub struct Symbol(pub u8);

impl Symbol {
    pub const QUOTE: Self = Self(b'"');
}

impl TryFrom<String> for Symbol {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.as_bytes() {
            b"\\t" | b"tab" => Ok(Self(b'\t')),
            [byte] if !matches!(byte, b'\n' | b'\r') => Ok(Self(*byte)),
            _ => Err(format!("{text:?} must be one ASCII character, and not a line break")),
        }
    }
}

impl From<Symbol> for String {
    fn from(symbol: Symbol) -> Self {
        char::from(symbol.0).into()
    }
}

/// One ASCII character, or `none`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline)]
pub struct Quote(pub Option<Symbol>);

impl TryFrom<String> for Quote {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "none" {
            return Ok(Self(None));
        }
        let symbol =
            Symbol::try_from(text).map_err(|problem| problem + "; for no quoting, write none");
        symbol.map(Some).map(Self)
    }
}

impl From<Quote> for String {
    fn from(quote: Quote) -> Self {
        quote.0.map_or_else(|| "none".to_owned(), Self::from)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialect {
    /// Unset until the first row has shown it.
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    /// A backslash escapes the next character, and only LF or CRLF ends a row.
    pub escapes: bool,
    /// The header has a space after each delimiter, so such spaces are no part of a cell.
    pub spaced: bool,
}

impl Dialect {
    pub fn new(format: Format, delimiter: Option<Symbol>, quote: Option<Symbol>) -> Self {
        let implied = (format == Format::Tsv).then_some(b'\t');
        Self {
            delimiter: delimiter.map(|symbol| symbol.0).or(implied),
            quote: quote.map(|symbol| symbol.0),
            escapes: false,
            spaced: false,
        }
    }

    pub fn delimiter(self) -> u8 {
        self.delimiter.unwrap_or(b',')
    }

    pub fn check(self, check: &mut faucet_core::Check) {
        if Some(self.delimiter()) == self.quote {
            check.error("csv.quote", "the quote and the delimiter must differ");
        }
        if self.escapes && [self.delimiter, self.quote].contains(&Some(b'\\')) {
            check.error(
                "csv.backslash_escapes",
                "a backslash cannot also be the quote or the delimiter",
            );
        }
    }

    pub(crate) fn may_part_cells(self, byte: u8) -> bool {
        self.delimiter.map_or_else(|| DELIMITERS.contains(&byte), |own| own == byte)
    }

    /// Takes the delimiter from Excel's `sep=;` line, and says whether `row` is one.
    pub fn apply_sep_line(&mut self, row: &[u8]) -> bool {
        let row = row.strip_prefix(b"\"").and_then(|row| row.strip_suffix(b"\"")).unwrap_or(row);
        let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', named] = row else { return false };
        if named.is_ascii() {
            self.delimiter.get_or_insert(*named);
        }
        named.is_ascii()
    }

    /// This dialect with the delimiter that `row` uses, unless it has one.
    pub fn fitted_to(self, row: &str) -> Result<Self, String> {
        if self.delimiter.is_some() {
            return Ok(self);
        }
        let with = |delimiter| Self { delimiter: Some(delimiter), ..self };
        let parts_row = |delimiter: &u8| {
            with(*delimiter)
                .cells(row)
                .collect::<Result<Vec<_>, _>>()
                .is_ok_and(|cells| cells.len() > 1)
        };
        match DELIMITERS.into_iter().filter(parts_row).collect::<Vec<_>>()[..] {
            [] => Ok(with(b',')),
            [only] | [only, b'|'] => Ok(with(only)),
            [one, other, ..] => Err(format!(
                "both {:?} and {:?} could be the delimiter; set csv.delimiter, or csv.skip_rows if this line is a title",
                char::from(one),
                char::from(other)
            )),
        }
    }

    /// The names in a header, less unquoted spaces around them, and the dialect that it shows.
    pub fn header(self, row: &str) -> Result<(Self, Vec<String>), String> {
        let mut dialect = self.fitted_to(row)?;
        dialect.spaced = dialect.is_spaced(row);
        let (mut cells, mut names) = (dialect.cells(row), Vec::new());
        while let (Some(rest), Some(cell)) = (cells.rest, cells.next()) {
            let name = cell.map_err(|malformed| malformed.to_string())?;
            let is_quoted =
                self.quote.is_some_and(|quote| rest.trim_start().starts_with(char::from(quote)));
            names.push(if is_quoted { name.into_owned() } else { name.trim().to_owned() });
        }
        let guessed = Self { delimiter: None, ..self }.fitted_to(row).ok();
        match guessed.filter(|other| names.len() == 1 && other.cells(row).count() > 1) {
            Some(other) if other.delimiter != dialect.delimiter => Err(format!(
                "the header has no {:?}; set csv.delimiter: {:?}, or quote the name if it is one column",
                char::from(dialect.delimiter()),
                char::from(other.delimiter()).to_string()
            )),
            _ => Ok((dialect, names)),
        }
    }

    fn is_spaced(self, row: &str) -> bool {
        let mut cells = Self { spaced: true, ..self }.cells(row);
        let later = std::iter::from_fn(|| cells.next().and(cells.rest));
        let mut later = later.filter(|rest| !rest.is_empty()).peekable();
        later.peek().is_some() && later.all(|rest| rest.starts_with(' '))
    }

    /// Whether a row holds nothing but delimiters and spaces, as a spreadsheet's empty row does.
    #[inline]
    pub fn is_blank(self, row: &[u8]) -> bool {
        row.iter().all(|byte| matches!(byte, b' ' | b'\t' | b'\r') || self.may_part_cells(*byte))
    }

    #[inline]
    pub fn cells(self, row: &str) -> Cells<'_> {
        Cells {
            rest: Some(row),
            delimiter: self.delimiter(),
            quote: self.quote,
            escapes: self.escapes,
            spaced: self.spaced,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Malformed {
    Unclosed,
    TextAfterQuote,
    Escape,
}

impl std::fmt::Display for Malformed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Unclosed => "a quote is never closed, so the rest of the file is in this row; close it, or set csv.quote: none if quotes are plain text",
            Self::TextAfterQuote => "text follows a closing quote; close each quoted cell and double the quotes within it, check csv.delimiter, or set csv.quote: none if quotes are plain text",
            Self::Escape => "a backslash starts no known escape; double it, or turn csv.backslash_escapes off",
        })
    }
}

pub struct Cells<'a> {
    rest: Option<&'a str>,
    delimiter: u8,
    quote: Option<u8>,
    escapes: bool,
    spaced: bool,
}

impl<'a> Cells<'a> {
    /// Whether the next cell is a bare `\N`, a database's NULL.
    #[inline]
    pub fn is_at_null(&self) -> bool {
        self.rest.is_some_and(|rest| escapes::is_null(rest, self.delimiter))
    }

    fn escaped(&mut self, text: &'a str) -> Result<Cow<'a, str>, Malformed> {
        let cell;
        (cell, self.rest) = escapes::cell(text, self.delimiter, self.quote)?;
        Ok(cell.into())
    }

    /// The cell at the start of `text`, which follows its opening quote.
    fn quoted(&mut self, quote: u8, mut text: &'a str) -> Result<Cow<'a, str>, Malformed> {
        let mut cell = Cow::Borrowed("");
        loop {
            let at = memchr::memchr(quote, text.as_bytes()).ok_or(Malformed::Unclosed)?;
            match text.as_bytes().get(at + 1) {
                Some(next) if *next == quote => {
                    cell += &text[..=at];
                    text = &text[at + 2..];
                }
                Some(next) if *next != self.delimiter => return Err(Malformed::TextAfterQuote),
                next => {
                    self.rest = next.map(|_| &text[at + 2..]);
                    return Ok(cell + &text[..at]);
                }
            }
        }
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Result<Cow<'a, str>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let text = self.rest.take()?;
        let text = if self.spaced { text.trim_start_matches(' ') } else { text };
        if self.escapes {
            return Some(self.escaped(text));
        }
        if let Some(quote) = self.quote.filter(|quote| text.as_bytes().first() == Some(quote)) {
            return Some(self.quoted(quote, &text[1..]));
        }
        let end = memchr::memchr(self.delimiter, text.as_bytes());
        self.rest = end.map(|end| &text[end + 1..]);
        Some(Ok(Cow::Borrowed(&text[..end.unwrap_or(text.len())])))
    }
}
