//! Writes JSON objects as CSV rows.

use std::collections::HashMap;

use faucet_common_files::Format;
use faucet_common_files::csv::{DELIMITERS, Dialect};
use faucet_core::json::{Json, Kind};

use crate::CsvOptions;

pub struct Table {
    options: CsvOptions,
    /// As the settings give it, before any existing file has had its say.
    pub stated: Dialect,
    pub dialect: Dialect,
    /// Empty until the settings, an existing header or the first record give them.
    columns: Vec<String>,
    by_name: HashMap<String, usize>,
}

impl Table {
    pub fn new(options: &CsvOptions, format: Format) -> Self {
        let dialect = options.dialect(format);
        let mut table = Self {
            options: options.clone(),
            stated: dialect,
            dialect,
            columns: Vec::new(),
            by_name: HashMap::new(),
        };
        table.set_columns(options.columns.clone().unwrap_or_default());
        table
    }

    fn set_columns(&mut self, columns: Vec<String>) {
        self.by_name = columns.iter().cloned().zip(0..).collect();
        self.columns = columns;
    }

    /// Keeps to the first row of the file that is appended to. Returns its width.
    pub fn adopt(&mut self, dialect: Dialect, row: &str) -> Result<usize, String> {
        let unfit = |problem| format!("in its first row, {problem}");
        if !self.options.has_headers {
            self.dialect = dialect.fitted_to(row).map_err(unfit)?;
            return match self.dialect.cells(row).count() {
                width if width == self.columns.len() => Ok(width),
                width => Err(format!(
                    "its rows have {width} cells, unlike csv.columns; write to another file"
                )),
            };
        }
        let names;
        (self.dialect, names) = dialect.header(row).map_err(unfit)?;
        let unescaped = |name: &String| match name.strip_prefix('\'') {
            Some(rest) if is_formula(rest) => rest.to_owned(),
            _ => name.clone(),
        };
        self.set_columns(names.iter().map(unescaped).collect());
        if self.by_name.len() < self.columns.len() {
            return Err(
                "its header names a column twice; rename one, or write to another file".into()
            );
        }
        match self.options.columns.iter().flatten().find(|name| !self.by_name.contains_key(*name)) {
            Some(name) => {
                Err(format!("its header lacks {name:?} of csv.columns; write to another file"))
            }
            None => Ok(names.len()),
        }
    }

    /// Takes the columns from the first record. Returns whether it did.
    pub fn learn(&mut self, record: Json<'_>) -> bool {
        let is_first = self.columns.is_empty();
        if is_first {
            let names = record.members().filter_map(|(key, _)| key.as_str());
            self.set_columns(names.map(Into::into).collect());
        }
        is_first
    }

    /// Undoes [`Self::learn`], for a first record that could not be written.
    pub fn forget(&mut self) {
        self.set_columns(Vec::new());
    }

    pub fn write_header(&self, out: &mut Vec<u8>) {
        if !self.options.has_headers || self.columns.is_empty() {
            return;
        }
        for name in &self.columns {
            self.write_text(name, out);
            out.push(self.dialect.delimiter());
        }
        out.pop();
        out.push(b'\n');
    }

    pub fn write_row(&self, record: Json<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        for cell in self.arrange(record)? {
            match cell.map(|value| (value, value.kind())) {
                None | Some((_, Kind::Null)) => {}
                Some((value, Kind::String)) => {
                    self.write_text(
                        &value.as_str().ok_or("a field holds half of a surrogate pair")?,
                        out,
                    );
                }
                Some((value, _)) => self.write_cell(value.bytes(), false, out),
            }
            out.push(self.dialect.delimiter());
        }
        out.pop();
        // Readers pass over a blank row, unless something in it is quoted.
        if self.dialect.is_blank(&out[start..]) {
            out.splice(start..start, [self.options.quote.0; 2]);
        }
        out.push(b'\n');
        Ok(())
    }

    /// The record's values in the order of the columns.
    fn arrange<'a>(&self, record: Json<'a>) -> Result<Vec<Option<Json<'a>>>, String> {
        if record.kind() != Kind::Object {
            return Err(format!(
                "a CSV row needs an object, and the record is {}",
                record.kind().described()
            ));
        }
        if self.columns.is_empty() {
            return Err("the first record has no fields to make columns of; set csv.columns".into());
        }
        let mut cells = vec![None; self.columns.len()];
        for (place, (key, value)) in record.members().enumerate() {
            let column = match self.columns.get(place) {
                Some(name) if key.is_str(name) && self.by_name.len() == cells.len() => Some(place),
                _ => key.as_str().and_then(|name| self.by_name.get(&*name).copied()),
            };
            let column = column.ok_or_else(|| {
                format!("the field {key} has no column; list every column in csv.columns, or drop the field")
            })?;
            if cells[column].replace(value).is_some() {
                return Err(format!("the record has the field {key} twice"));
            }
        }
        Ok(cells)
    }

    fn write_text(&self, text: &str, out: &mut Vec<u8>) {
        self.write_cell(text.as_bytes(), self.options.escape_formulas && is_formula(text), out);
    }

    fn write_cell(&self, text: &[u8], escaped: bool, out: &mut Vec<u8>) {
        let (delimiter, quote) = (self.dialect.delimiter(), self.options.quote.0);
        // Any usual delimiter is quoted, since a reader may be guessing which one is meant.
        let is_special = |byte: &u8| {
            [delimiter, quote, b'\n', b'\r'].contains(byte) || DELIMITERS.contains(byte)
        };
        // A reader may also take a space at either end for padding.
        let is_padded = text.starts_with(b" ") || text.ends_with(b" ");
        let bytes = escaped.then_some(&b'\'').into_iter().chain(text);
        if !is_padded && !bytes.clone().any(is_special) {
            out.extend(escaped.then_some(b'\''));
            return out.extend_from_slice(text);
        }
        out.push(quote);
        for byte in bytes {
            out.extend(std::iter::repeat_n(*byte, 1 + usize::from(*byte == quote)));
        }
        out.push(quote);
    }
}

/// Whether a spreadsheet would work `text` out, rather than show it.
fn is_formula(text: &str) -> bool {
    match text.trim_start_matches(' ').as_bytes() {
        [b'=' | b'@' | b'\t' | b'\r', ..] => true,
        [b'+' | b'-', rest @ ..] => !rest.is_empty() && !is_number(rest),
        _ => false,
    }
}

/// Digits with any decimal or thousands marks, then perhaps an exponent.
fn is_number(text: &[u8]) -> bool {
    let is_digits = |part: &[u8]| {
        part.iter().any(u8::is_ascii_digit)
            && part.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','))
    };
    let mut parts = text.splitn(2, |byte| matches!(byte, b'e' | b'E'));
    parts.next().is_some_and(is_digits)
        && parts.all(|exponent| match exponent {
            [b'+' | b'-', digits @ ..] | digits => is_digits(digits),
        })
}
