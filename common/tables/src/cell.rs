//! Turns a JSON value into the text that a column reads as that same value.
//!
//! Both databases round, cut or drop some input without a word, so each value is checked here.

use std::borrow::Cow;
use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use faucet_core::json::{Decimal, Json, Kind};

use crate::column_type::ColumnType;
use crate::infer::is_short_integer;
use crate::{Dialect, time};

/// Why a value cannot go in a column.
pub type Misfit = &'static str;

const HALF_A_PAIR: Misfit = "it holds half of a surrogate pair, which is no character";
const HOLDS_NUL: Misfit = "it holds the character NUL (\\u0000)";
const OUT_OF_RANGE: Misfit = "it is out of the column's range";
const ROUNDED: Misfit = "it would be rounded";

/// Whether it is blank text, as an empty CSV cell is, for a column that has no such value.
#[inline]
pub fn is_blank(value: Json<'_>, kind: &ColumnType) -> bool {
    !matches!(kind, ColumnType::Text { .. } | ColumnType::Json { .. } | ColumnType::Bytes)
        && matches!(value.bytes(), [b'"', inner @ .., b'"'] if inner.trim_ascii().is_empty())
}

/// Appends a value that is not null. After an error, part of it may have been appended.
pub fn write(
    value: Json<'_>,
    kind: &ColumnType,
    dialect: &Dialect,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    match *kind {
        ColumnType::Text { max_chars } => write_text(value, max_chars, dialect, out)?,
        ColumnType::Integer { min, max } => write_integer(number(value)?, min, max, out)?,
        ColumnType::Decimal { precision, scale } => {
            write_decimal(Decimal::new(number(value)?), precision, scale, out)?;
        }
        ColumnType::AnyNumber => out.extend_from_slice(number(value)?),
        ColumnType::Real => write_float(number(value)?, Decimal::survives_real, out)?,
        ColumnType::Double => write_float(number(value)?, Decimal::survives_double, out)?,
        ColumnType::Bool => out.extend_from_slice(boolean(value)?),
        ColumnType::Json { parsed } => write_json(value, parsed, dialect, out)?,
        ColumnType::Bytes => {
            let bytes = BASE64_STANDARD.decode(&*string(value)?).map_err(|_| "it is not base64")?;
            (dialect.write_bytes)(&bytes, out);
        }
        ColumnType::Date => time::write_date(&string(value)?, out)?,
        ColumnType::Time { digits } => time::write_time(&string(value)?, digits, out)?,
        ColumnType::Timestamp { digits, zoned } => {
            time::write_timestamp(&string(value)?, digits, zoned, out)?;
        }
        ColumnType::Interval { digits } => time::write_interval(&string(value)?, digits, out)?,
        ColumnType::List(ref item) => write_list(value, item, dialect, out)?,
        ColumnType::Struct(ref members) => write_struct(value, members, dialect, out)?,
        ColumnType::Exact => write_text(value, None, dialect, out)?,
        ColumnType::Unknown => return Err("faucet cannot tell that this type keeps it unchanged"),
    }
    Ok(())
}

fn string(value: Json<'_>) -> Result<Cow<'_, str>, Misfit> {
    match value.kind() {
        Kind::String => value.as_str().ok_or(HALF_A_PAIR),
        _ => Err("the column takes only text"),
    }
}

/// A number, or a string that holds just one, as a CSV cell does.
#[inline]
fn number(value: Json<'_>) -> Result<&[u8], Misfit> {
    let is_number = |text| Json::parse(text).is_ok_and(|json| json.kind() == Kind::Number);
    match value.bytes() {
        [b'"', inner @ .., b'"'] if is_number(inner) => Ok(inner.trim_ascii()),
        digits if value.kind() == Kind::Number => Ok(digits),
        _ => Err("it is not a number"),
    }
}

fn boolean(value: Json<'_>) -> Result<&'static [u8], Misfit> {
    let (([b'"', word @ .., b'"'], _) | (_, word)) = (value.bytes(), value.bytes());
    let is = |words: [&[u8]; 3]| words.iter().any(|own| own.eq_ignore_ascii_case(word));
    if is([b"true", b"t", b"1"]) {
        Ok(b"t")
    } else if is([b"false", b"f", b"0"]) {
        Ok(b"f")
    } else {
        Err("it is neither true nor false")
    }
}

/// Any other value than a string is written as its JSON.
#[inline]
fn write_text(
    value: Json<'_>,
    max_chars: Option<usize>,
    dialect: &Dialect,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let start = out.len();
    match value.bytes() {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => out.extend_from_slice(inner),
        [b'"', ..] => match string(value)? {
            text if !dialect.holds_nul && text.contains('\0') => return Err(HOLDS_NUL),
            text => out.extend_from_slice(text.as_bytes()),
        },
        other => out.extend_from_slice(other),
    }
    let chars = || out[start..].iter().filter(|byte| **byte & 0xc0 != 0x80).count();
    if max_chars.is_some_and(|max| chars() > max) { Err("it is too long") } else { Ok(()) }
}

#[inline]
fn write_integer(digits: &[u8], min: i128, max: i128, out: &mut Vec<u8>) -> Result<(), Misfit> {
    if min <= i64::MIN.into() && is_short_integer(digits) {
        out.extend_from_slice(digits);
        return Ok(());
    }
    let number = Decimal::new(digits);
    if number.scale() > 0 {
        return Err(ROUNDED);
    }
    let integer = number.as_integer().filter(|integer| (min..=max).contains(integer));
    out.extend_from_slice(itoa::Buffer::new().format(integer.ok_or(OUT_OF_RANGE)?).as_bytes());
    Ok(())
}

fn write_decimal(
    number: Decimal<'_>,
    precision: i64,
    scale: i64,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    if !number.is_zero() && number.scale() > scale {
        return Err(ROUNDED);
    }
    if !number.is_zero() && number.whole_digits() > precision - scale {
        return Err(OUT_OF_RANGE);
    }
    number.write_plain(out);
    Ok(())
}

#[inline]
fn write_float<'a>(
    digits: &'a [u8],
    survives: impl Fn(Decimal<'a>) -> bool,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    if !survives(Decimal::new(digits)) {
        return Err(ROUNDED);
    }
    out.extend_from_slice(digits);
    Ok(())
}

fn write_json(
    value: Json<'_>,
    parsed: bool,
    dialect: &Dialect,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    check_json(value, parsed, dialect)?;
    out.extend_from_slice(value.bytes());
    Ok(())
}

/// Finds what a JSON column would drop, or take in and then fail to query.
fn check_json(value: Json<'_>, parsed: bool, dialect: &Dialect) -> Result<(), Misfit> {
    let text = value.bytes();
    let has_escape = memchr::memchr_iter(b'\\', text).any(|at| text.get(at + 1) == Some(&b'u'));
    match value.kind() {
        Kind::String if has_escape && string(value)?.contains('\0') && !dialect.holds_nul => {
            Err(HOLDS_NUL)
        }
        Kind::Array if has_escape || parsed => {
            value.elements().try_for_each(|item| check_json(item, parsed, dialect))
        }
        Kind::Object if has_escape || parsed => {
            let mut keys = HashSet::new();
            value.members().try_for_each(|(key, member)| {
                if parsed && !keys.insert(string(key)?) {
                    return Err("an object in it has the same key twice, and one would be dropped");
                }
                check_json(key, parsed, dialect).and_then(|()| check_json(member, parsed, dialect))
            })
        }
        _ => Ok(()),
    }
}

fn write_list(
    value: Json<'_>,
    item: &ColumnType,
    dialect: &Dialect,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    if value.kind() != Kind::Array {
        return Err("it is not an array");
    }
    out.push(dialect.list_brackets[0]);
    for (index, element) in value.elements().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_nested(element, item, dialect, out)?;
    }
    out.push(dialect.list_brackets[1]);
    Ok(())
}

fn write_struct(
    value: Json<'_>,
    members: &[(String, ColumnType)],
    dialect: &Dialect,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    if value.kind() != Kind::Object {
        return Err("it is not an object");
    }
    let mut unplaced = value.members().count();
    out.push(b'{');
    for (index, (name, kind)) in members.iter().enumerate() {
        let member = value.get(name).inspect(|_| unplaced -= 1);
        out.extend((index > 0).then_some(b','));
        write_quoted(name.as_bytes(), out);
        out.push(b':');
        write_nested(member.unwrap_or(Json::NULL), kind, dialect, out)?;
    }
    out.push(b'}');
    if unplaced == 0 { Ok(()) } else { Err("it has a field that the struct has no place for") }
}

fn write_nested(
    value: Json<'_>,
    kind: &ColumnType,
    dialect: &Dialect,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let start = out.len();
    if value.kind() == Kind::Null {
        out.extend_from_slice(b"NULL");
        return Ok(());
    }
    write(value, kind, dialect, out)?;
    if !matches!(kind, ColumnType::List(_) | ColumnType::Struct(_)) {
        write_quoted(&out.split_off(start), out);
    } else if memchr::memchr2(b'\\', b'\'', &out[start..]).is_some() {
        return Err("DuckDB misreads a quote or backslash this deep in a value; use a JSON column");
    }
    Ok(())
}

fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
        out.push(byte);
    }
    out.push(b'"');
}
