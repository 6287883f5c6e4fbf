//! JSON kept as text. A value is checked once, then read shallowly as slices of that text,
//! which is both why steps are fast and why numbers keep their digits and keys their order.

mod check;
mod decimal;
mod literal;
mod scan;
mod stops;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use bytes::Bytes;
pub use check::{Invalid, MAX_DEPTH};
pub use decimal::Decimal;
pub use literal::Literal;
pub use scan::{Elements, Members};
use serde_json::Value;

/// The text of one valid JSON value, with no white space around it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    /// The kind as an error message names it: "a number".
    pub fn described(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::String => "text",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }
}

impl<'a> Json<'a> {
    pub const NULL: Json<'static> = Json(b"null");

    #[inline]
    pub fn parse(text: &'a [u8]) -> Result<Self, Invalid> {
        check::check(text).map(Self)
    }

    /// [`Self::parse`] and then [`Self::one_line`], with fewer passes over the usual text.
    #[inline]
    pub fn parse_line(text: &'a [u8]) -> Result<Cow<'a, [u8]>, Invalid> {
        match stops::is_printable(text) {
            true => check::check_syntax(text).map(Cow::Borrowed),
            false => Self::parse(text).map(Self::one_line),
        }
    }

    /// Takes text that this program wrote or has checked before.
    #[inline]
    pub fn trusted(text: &'a [u8]) -> Self {
        Self(text)
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self.0.first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    /// The keys (JSON strings) and values of an object; nothing for any other value.
    #[inline]
    pub fn members(self) -> Members<'a> {
        Members(Elements::new(self, b'{'))
    }

    /// The items of an array; nothing for any other value.
    #[inline]
    pub fn elements(self) -> Elements<'a> {
        Elements::new(self, b'[')
    }

    /// An object's field. Of repeated keys the last counts, as it does for most readers.
    pub fn get(self, name: &str) -> Option<Json<'a>> {
        self.members().filter(|(key, _)| key.is_str(name)).last().map(|(_, value)| value)
    }

    /// Whether this is a string that reads `text`, however it is escaped.
    #[inline]
    pub fn is_str(self, text: &str) -> bool {
        let [b'"', inner @ .., b'"'] = self.0 else { return false };
        if inner.len() == text.len() {
            return inner == text.as_bytes() && !inner.contains(&b'\\');
        }
        // An escape is always longer than what it stands for.
        inner.len() > text.len()
            && inner.contains(&b'\\')
            && self.as_str().is_some_and(|own| own == text)
    }

    /// A string's text. `None` for other values, and for a string that holds half of a
    /// surrogate pair.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        if inner.contains(&b'\\') {
            serde_json::from_slice(self.0).ok().map(Cow::Owned)
        } else {
            str::from_utf8(inner).ok().map(Cow::Borrowed)
        }
    }

    /// A string's text, or a number or boolean as it is written.
    pub fn scalar_text(self) -> Option<Cow<'a, str>> {
        match self.kind() {
            Kind::String => self.as_str(),
            Kind::Number | Kind::Bool => str::from_utf8(self.0).ok().map(Cow::Borrowed),
            Kind::Null | Kind::Array | Kind::Object => None,
        }
    }

    /// The same value on one line. Text that is on one line already stays as it is.
    #[inline]
    pub fn one_line(self) -> Cow<'a, [u8]> {
        match memchr::memchr2(b'\n', b'\r', self.0) {
            None => Cow::Borrowed(self.0),
            Some(_) => Cow::Owned(self.compact()),
        }
    }

    /// The same value with no white space between its parts.
    pub fn compact(self) -> Vec<u8> {
        scan::without_white_space(self.0)
    }

    /// A parsed tree. It rounds numbers, so use it only to locate, never to copy.
    pub(crate) fn outline(self) -> Value {
        let field = |(key, value): (Json<'_>, Json<'_>)| {
            (key.as_str().unwrap_or_default().into_owned(), value.outline())
        };
        match self.kind() {
            Kind::Object => Value::Object(self.members().map(field).collect()),
            Kind::Array => self.elements().map(Json::outline).collect(),
            _ => serde_json::from_slice(self.0).unwrap_or_default(),
        }
    }
}

impl std::fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.0))
    }
}

impl std::fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// [`Json::parse_line`] for a `part` of `whole`, whose memory it shares if it can.
#[inline]
pub fn shared_line(whole: &Bytes, part: &[u8]) -> Result<Bytes, Invalid> {
    Ok(match Json::parse_line(part)? {
        Cow::Borrowed(value) => whole.slice_ref(value),
        Cow::Owned(joined) => joined.into(),
    })
}

/// Appends `text` as a JSON string.
#[inline]
pub fn write_str(out: &mut Vec<u8>, text: &str) {
    if stops::plain_end(text.as_bytes(), 0) < text.len() {
        return write(out, text);
    }
    out.reserve(text.len() + 2);
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// Appends `bytes` as a JSON string of base64.
pub fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    write_str(out, &BASE64_STANDARD.encode(bytes));
}

/// Appends a value whose `Serialize` cannot fail: text, numbers and structs of them.
pub fn write(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("plain data serializes into memory");
}

/// Writes an object or an array piece by piece, minding the commas.
pub struct Composer<'a> {
    out: &'a mut Vec<u8>,
    closer: u8,
    empty: bool,
}

impl<'a> Composer<'a> {
    #[inline]
    pub fn object(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, closer: b'}', empty: true }
    }

    #[inline]
    pub fn array(out: &'a mut Vec<u8>) -> Self {
        out.push(b'[');
        Self { out, closer: b']', empty: true }
    }

    /// Starts an array item. The caller appends exactly one value.
    #[inline]
    pub fn item(&mut self) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        self.out
    }

    /// Starts an object's field. The caller appends exactly one value.
    #[inline]
    pub fn field(&mut self, name: &str) -> &mut Vec<u8> {
        write_str(self.item(), name);
        self.out.push(b':');
        self.out
    }

    /// As [`Self::field`], for a key that is a JSON string already.
    #[inline]
    pub fn raw_field(&mut self, key: Json<'_>) -> &mut Vec<u8> {
        self.item().extend_from_slice(key.bytes());
        self.out.push(b':');
        self.out
    }

    #[inline]
    pub fn end(self) {
        self.out.push(self.closer);
    }
}
