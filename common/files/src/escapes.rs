//! Backslash escapes, as MySQL's `INTO OUTFILE` and Postgres's `COPY` write them.

use crate::csv::Malformed;

/// Whether the cell at the start of `text` is `\N`.
#[inline]
pub fn is_null(text: &str, delimiter: u8) -> bool {
    match text.as_bytes() {
        b"\\N" | b"\\N\r" => true,
        [b'\\', b'N', next, ..] => *next == delimiter,
        _ => false,
    }
}

/// The cell at the start of `text`, and the text after its delimiter if it has one.
pub fn cell(
    text: &str,
    delimiter: u8,
    quote: Option<u8>,
) -> Result<(String, Option<&str>), Malformed> {
    if is_null(text, delimiter) {
        return Ok((text[..2].to_owned(), text[2..].strip_prefix(char::from(delimiter))));
    }
    let quote = quote.filter(|quote| text.as_bytes().first() == Some(quote));
    let (mut cell, mut text) = (String::new(), &text[usize::from(quote.is_some())..]);
    loop {
        let Some(at) = memchr::memchr2(b'\\', quote.unwrap_or(delimiter), text.as_bytes()) else {
            cell += text.strip_suffix('\r').unwrap_or(text);
            return if quote.is_some() { Err(Malformed::Unclosed) } else { Ok((cell, None)) };
        };
        cell += &text[..at];
        let (found, rest) = (text.as_bytes()[at], &text[at + 1..]);
        let mut after = rest.chars();
        cell.push(match (found, after.next()) {
            (b'\\', letter) => letter.and_then(meaning).ok_or(Malformed::Escape)?,
            _ if quote.is_none() => return Ok((cell, Some(rest))),
            _ if matches!(rest, "" | "\r") => return Ok((cell, None)),
            (_, Some(next)) if next == char::from(found) => next,
            (_, Some(next)) if next == char::from(delimiter) => {
                return Ok((cell, Some(after.as_str())));
            }
            _ => return Err(Malformed::TextAfterQuote),
        });
        text = after.as_str();
    }
}

fn meaning(letter: char) -> Option<char> {
    Some(match letter {
        '0' => '\0',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        'Z' => '\x1a',
        // Neither database writes these, and each reads them in its own way.
        _ if letter.is_alphanumeric() => return None,
        _ => letter,
    })
}
