//! Walks JSON text that is known to be valid. On other text it gives nonsense but never panics.

use super::Json;
use super::stops::Stops;

#[inline(always)]
pub(super) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while matches!(text.get(at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
        at += 1;
    }
    at
}

#[inline(always)]
fn string_end(text: &[u8], quote: usize, stops: &mut Stops) -> usize {
    let mut at = quote + 1;
    loop {
        at = stops.next(text, at);
        if text.get(at) != Some(&b'\\') {
            return at + 1;
        }
        at += 2;
    }
}

fn container_end(text: &[u8], mut at: usize) -> usize {
    let (mut depth, mut stops) = (0usize, Stops::default());
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at = string_end(text, at, &mut stops) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => break,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at + 1
}

/// The values in an array, or an object's keys and values in turn.
#[derive(Clone)]
pub struct Elements<'a> {
    text: &'a [u8],
    at: usize,
    stops: Stops,
}

impl<'a> Elements<'a> {
    /// There are none unless `value` starts with `opener`.
    #[inline]
    pub(super) fn new(value: Json<'a>, opener: u8) -> Self {
        let text = value.0.strip_prefix(&[opener]).unwrap_or_default();
        Self { text, at: 0, stops: Stops::default() }
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Json<'a>;

    /// Passes the comma, colon or bracket after the value too.
    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let text = self.text;
        let start = skip_space(text, self.at);
        let is_past = |byte: &u8| matches!(byte, b',' | b'}' | b']' | ..=b' ');
        let end = match text.get(start)? {
            b'"' => string_end(text, start, &mut self.stops),
            b'{' | b'[' => container_end(text, start),
            b'}' | b']' => return None,
            _ => start + text[start..].iter().position(is_past)?,
        };
        self.at = skip_space(text, end) + 1;
        text.get(start..end).map(Json)
    }
}

#[derive(Clone)]
pub struct Members<'a>(pub(super) Elements<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Json<'a>, Json<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?, self.0.next()?))
    }
}

pub(super) fn without_white_space(text: &[u8]) -> Vec<u8> {
    let (mut out, mut stops) = (Vec::with_capacity(text.len()), Stops::default());
    let (mut start, mut at) = (0, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at = string_end(text, at, &mut stops),
            b' ' | b'\t' | b'\n' | b'\r' => {
                out.extend_from_slice(&text[start..at]);
                at = skip_space(text, at);
                start = at;
            }
            _ => at += 1,
        }
    }
    out.extend_from_slice(&text[start..]);
    out
}
