//! Turns a value's text into JSON. Whatever has no exact form there stays as that text.

use faucet_core::json::{self, Json};

use crate::types::{Column, Scalar, Type};

/// Appends an object of these columns. `None` is NULL.
#[inline]
pub fn write_object<'a>(
    fields: impl Iterator<Item = (&'a Column, Option<&'a [u8]>)>,
    out: &mut Vec<u8>,
) {
    out.push(b'{');
    for (column, value) in fields {
        out.extend_from_slice(&column.label);
        match value {
            Some(text) => write(column.kind, text, out),
            None => out.extend_from_slice(b"null"),
        }
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

#[inline]
pub fn write(kind: Type, text: &[u8], out: &mut Vec<u8>) {
    match (kind.scalar, text) {
        _ if kind.arrays > 0 => write_array(kind, text, out),
        (Scalar::Bool, b"t") => out.extend_from_slice(b"true"),
        (Scalar::Bool, b"f") => out.extend_from_slice(b"false"),
        // NaN and Infinity end otherwise.
        (Scalar::Number, [.., b'0'..=b'9']) => out.extend_from_slice(text),
        (Scalar::Json, _) => match Json::parse_line(text) {
            Ok(value) => out.extend_from_slice(&value),
            Err(_) => write_text(text, out),
        },
        (Scalar::Bytes, _) => json::write_base64(out, &Vec::from_iter(bytes(text))),
        (Scalar::Timestamp, _) => write_timestamp(text, out),
        _ => write_text(text, out),
    }
}

/// The bytes that `\x00ff` stands for.
pub fn bytes(text: &[u8]) -> impl Iterator<Item = u8> {
    let nibble = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    let (pairs, _) = text.get(2..).unwrap_or_default().as_chunks();
    pairs.iter().map(move |[high, low]| nibble(*high) << 4 | nibble(*low))
}

#[inline]
fn write_text(text: &[u8], out: &mut Vec<u8>) {
    match str::from_utf8(text) {
        Ok(text) => json::write_str(out, text),
        // The server checks the encoding of what it sends.
        Err(_) => json::write_str(out, &String::from_utf8_lossy(text)),
    }
}

/// `2025-03-01 13:45:00+00` becomes ISO 8601. Infinity and years before 1 stay as they are.
fn write_timestamp(text: &[u8], out: &mut Vec<u8>) {
    let (Some(space), false) = (text.iter().position(|byte| *byte == b' '), text.ends_with(b"BC"))
    else {
        return write_text(text, out);
    };
    let (time, zone) = match text[space + 1..].strip_suffix(b"+00") {
        Some(time) => (time, &b"Z\""[..]),
        None => (&text[space + 1..], &b"\""[..]),
    };
    for part in [&b"\""[..], &text[..space], b"T", time, zone] {
        out.extend_from_slice(part);
    }
}

/// An array that does not count from 1 starts with its bounds, and stays text so as to keep them.
fn write_array(kind: Type, text: &[u8], out: &mut Vec<u8>) {
    if !text.starts_with(b"{") {
        return write_text(text, out);
    }
    let item = Type { arrays: kind.arrays - 1, ..kind };
    let (mut rest, mut unquoted) = (text, Vec::new());
    while let Some((&first, after)) = rest.split_first() {
        match first {
            b'{' | b'}' | b',' => {
                out.push(if first == b',' { first } else { first - (b'{' - b'[') });
                rest = after;
            }
            b'"' => {
                let mut inside = after.iter();
                unquoted.clear();
                while let Some(&byte) = inside.next().filter(|byte| **byte != b'"') {
                    unquoted.extend(if byte == b'\\' {
                        inside.next().copied()
                    } else {
                        Some(byte)
                    });
                }
                write(item, &unquoted, out);
                rest = inside.as_slice();
            }
            _ => {
                let end = rest.iter().position(|byte| matches!(byte, b',' | b'}'));
                let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
                match word {
                    b"NULL" => out.extend_from_slice(b"null"),
                    _ => write(item, word, out),
                }
                rest = after;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(scalar: Scalar, arrays: u8, text: &str) -> String {
        let mut out = Vec::new();
        write(Type { scalar, arrays }, text.as_bytes(), &mut out);
        Json::parse(&out).unwrap().to_string()
    }

    #[test]
    fn what_json_cannot_hold_stays_text() {
        assert_eq!(
            json(Scalar::Number, 1, "{1.10,NaN,-Infinity,1e+30}"),
            r#"[1.10,"NaN","-Infinity",1e+30]"#
        );
        assert_eq!(json(Scalar::Number, 1, "[0:1]={1,2}"), r#""[0:1]={1,2}""#);
        assert_eq!(json(Scalar::Timestamp, 0, "infinity"), r#""infinity""#);
        assert_eq!(
            json(Scalar::Timestamp, 0, "0044-03-15 12:00:00 BC"),
            r#""0044-03-15 12:00:00 BC""#
        );
    }

    #[test]
    fn array_items_lose_their_quoting() {
        let text = r#"{{"a,\"}\\",NULL},{"NULL",""}}"#;
        assert_eq!(json(Scalar::Text, 1, text), r#"[["a,\"}\\",null],["NULL",""]]"#);
        assert_eq!(json(Scalar::Bytes, 1, r#"{"\\x00fF"}"#), r#"["AP8="]"#);
        assert_eq!(json(Scalar::Number, 2, r#"{"{1,2}","{}"}"#), "[[1,2],[]]");
    }
}
