//! Decides whether bytes are JSON, in one pass that allocates nothing.
//!
//! serde_json's own skipping has no depth limit, which the steps that recurse rely on. It still
//! words the error, and the property tests hold this check to its verdicts.

use std::fmt;

use serde::de::IgnoredAny;

use super::scan::skip_space;
use super::stops::Stops;

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 512;

/// Why bytes are not JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Invalid {
    NotUtf8,
    Syntax,
    TooDeep,
}

impl Invalid {
    /// Says what is wrong with `text` and where, quoting none of it.
    pub fn explain(self, text: &[u8]) -> String {
        let detail = match self {
            Self::NotUtf8 => str::from_utf8(text)
                .err()
                .map(|error| format!("bad byte at offset {}", error.valid_up_to())),
            Self::Syntax => {
                serde_json::from_slice::<IgnoredAny>(text).err().map(|error| syntax(&error, text))
            }
            Self::TooDeep => None,
        };
        detail.map_or_else(|| self.to_string(), |detail| format!("{self}: {detail}"))
    }
}

/// Names what Python and people often write, which the parser takes for any other stray character.
fn syntax(error: &serde_json::Error, text: &[u8]) -> String {
    let lines = text.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
    let at = lines.map(<[u8]>::len).sum::<usize>() + error.column().saturating_sub(1);
    let detail = error.to_string().replace(" at line 1 column", " at column");
    let Some((before, rest)) = text.split_at_checked(at).filter(|_| !error.is_eof()) else {
        return detail;
    };
    let found = match rest {
        _ if rest.starts_with(b"NaN") => "NaN",
        _ if rest.starts_with(b"Infinity") => "Infinity",
        [b'}' | b']', ..] if before.trim_ascii_end().ends_with(b",") => "a trailing comma",
        [b'/', b'/' | b'*', ..] | [b'#', ..] => "a comment",
        [b'\'', ..] => "a single quote",
        _ => return detail,
    };
    format!("{detail}, where it has {found}, which JSON does not allow")
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotUtf8 => f.write_str("not valid UTF-8"),
            Self::Syntax => f.write_str("not valid JSON"),
            Self::TooDeep => write!(f, "JSON nested more than {MAX_DEPTH} levels deep"),
        }
    }
}

/// Returns the value without the white space around it.
pub(super) fn check(text: &[u8]) -> Result<&[u8], Invalid> {
    if !text.is_ascii() && simdutf8::basic::from_utf8(text).is_err() {
        return Err(Invalid::NotUtf8);
    }
    check_syntax(text)
}

/// The same for text that is known to be UTF-8.
pub(super) fn check_syntax(text: &[u8]) -> Result<&[u8], Invalid> {
    let start = skip_space(text, 0);
    let end = value(text, start, 0, &mut Stops::default())?;
    if skip_space(text, end) == text.len() { Ok(&text[start..end]) } else { Err(Invalid::Syntax) }
}

/// Like each function below, returns the offset just past what it accepted.
#[inline(always)]
fn value(text: &[u8], at: usize, depth: usize, stops: &mut Stops) -> Result<usize, Invalid> {
    let word = |word: &[u8]| text[at..].starts_with(word).then_some(at + word.len());
    match text.get(at) {
        Some(b'"') => string(text, at, stops),
        Some(b'{') => return container::<b'}'>(text, at, depth + 1, stops),
        Some(b'[') => return container::<b']'>(text, at, depth + 1, stops),
        Some(b't') => word(b"true"),
        Some(b'f') => word(b"false"),
        Some(b'n') => word(b"null"),
        _ => number(text, at),
    }
    .ok_or(Invalid::Syntax)
}

fn container<const CLOSER: u8>(
    text: &[u8],
    opener: usize,
    depth: usize,
    stops: &mut Stops,
) -> Result<usize, Invalid> {
    if depth > MAX_DEPTH {
        return Err(Invalid::TooDeep);
    }
    let mut at = skip_space(text, opener + 1);
    if text.get(at) == Some(&CLOSER) {
        return Ok(at + 1);
    }
    loop {
        if CLOSER == b'}' {
            at = key(text, at, stops).ok_or(Invalid::Syntax)?;
        }
        at = skip_space(text, value(text, at, depth, stops)?);
        match text.get(at) {
            Some(b',') => at = skip_space(text, at + 1),
            Some(&byte) if byte == CLOSER => return Ok(at + 1),
            _ => return Err(Invalid::Syntax),
        }
    }
}

#[inline(always)]
fn key(text: &[u8], at: usize, stops: &mut Stops) -> Option<usize> {
    if *text.get(at)? != b'"' {
        return None;
    }
    let colon = skip_space(text, string(text, at, stops)?);
    (*text.get(colon)? == b':').then(|| skip_space(text, colon + 1))
}

#[inline(always)]
fn string(text: &[u8], quote: usize, stops: &mut Stops) -> Option<usize> {
    let mut at = quote + 1;
    loop {
        at = stops.next(text, at);
        match text.get(at..)? {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 2,
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => at += 6,
            _ => return None,
        }
    }
}

#[inline(always)]
fn number(text: &[u8], mut at: usize) -> Option<usize> {
    let digits = |from: usize| {
        let count = text.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    at += usize::from(text.get(at) == Some(&b'-'));
    at = if text.get(at) == Some(&b'0') { at + 1 } else { digits(at)? };
    if text.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if matches!(text.get(at), Some(b'e' | b'E')) {
        at = digits(at + 1 + usize::from(matches!(text.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}
