//! Between UTF-8 and the charset that a message names.

use std::borrow::Cow;
use std::fmt::Write;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::{Marks, undecodable, unencodable};
use crate::RowError;

#[derive(Debug, Clone, Copy)]
pub struct Charset {
    encoding: &'static Encoding,
    /// The library takes ASCII and Latin-1 for windows-1252, which has more characters than their
    /// readers know. JSON escapes those above this one.
    highest: char,
}

impl Charset {
    pub const UTF_8: Self = Self { encoding: UTF_8, highest: char::MAX };

    pub fn named(label: &[u8]) -> Option<Self> {
        let encoding = Encoding::for_label_no_replacement(label)?;
        let highest = match encoding == WINDOWS_1252 {
            true if label.to_ascii_lowercase().ends_with(b"ascii") => '\x7f',
            true => '\u{ff}',
            false => char::MAX,
        };
        Some(Self { encoding, highest })
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == UTF_8
    }

    /// A byte order mark overrides the label, as it must for `utf-16`.
    pub fn decode(self, body: &[u8], marks: &mut Marks) -> Result<Vec<u8>, RowError> {
        let (text, used, malformed) = self.encoding.decode(body);
        if malformed {
            let name = used.name();
            return Err(undecodable(format!("the body is not valid in its charset, {name}")));
        }
        marks.note(Marks::BYTE_ORDER_MARK, Encoding::for_bom(body).is_some());
        marks.note(Marks::UTF_16LE, used == UTF_16LE);
        marks.note(Marks::UTF_16BE, used == UTF_16BE);
        Ok(text.into_owned().into_bytes())
    }

    /// `utf8` in this charset, with the marks that the original had.
    pub fn encode(
        self,
        utf8: Cow<'_, [u8]>,
        is_json: bool,
        marks: Marks,
    ) -> Result<Cow<'_, [u8]>, RowError> {
        let marked = Marks::BYTE_ORDER_MARK | Marks::UTF_16LE | Marks::UTF_16BE | Marks::NUL;
        if self.is_utf8() && !marks.has(marked) {
            return Ok(utf8);
        }
        let part = |mark, text| if marks.has(mark) { text } else { "" };
        let (start, end) = (part(Marks::BYTE_ORDER_MARK, "\u{feff}"), part(Marks::NUL, "\0"));
        let text = [start, &String::from_utf8_lossy(&utf8), end].concat();
        if marks.has(Marks::UTF_16LE | Marks::UTF_16BE) {
            let order =
                if marks.has(Marks::UTF_16LE) { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(text.encode_utf16().flat_map(order).collect());
        }
        if marks.has(Marks::BYTE_ORDER_MARK) {
            return Ok(text.into_bytes().into());
        }
        let beyond = || is_json && text.chars().any(|letter| letter > self.highest);
        match self.encoding.encode(&text) {
            (bytes, _, false) if !beyond() => Ok(bytes.into_owned().into()),
            _ if is_json => Ok(escaped(&text).into_bytes().into()),
            _ => Err(unencodable(format!(
                "the text has a character that its charset, {}, lacks; set the sink's value_format",
                self.encoding.name()
            ))),
        }
    }
}

/// The same JSON in ASCII alone.
fn escaped(json: &str) -> String {
    let mut out = String::with_capacity(json.len() + 16);
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => out.push(byte.into()),
            _ => write!(out, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    out
}
