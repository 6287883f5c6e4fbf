//! Rows on their way to a row group: for each value its column, length and JSON text, so that no
//! record is scanned twice. The form never outlasts the process.

use faucet_common_tables::Dialect;
use faucet_common_tables::types::{self, ColumnType, Misfit, is_short_integer};
use faucet_core::json::Json;

const ROW_END: [u8; 2] = [0xff; 2];

/// Parquet's numbers and text are DuckDB's.
pub const DIALECT: Dialect = Dialect {
    name: "Parquet",
    batch_size: 0,
    has_exact_numbers: false,
    ignores_case: false,
    max_name_bytes: usize::MAX,
    reserved_columns: &[],
    holds_nul: true,
    list_brackets: *b"[]",
    write_bytes: |bytes, out| out.extend_from_slice(bytes),
    exclusive: false,
};

#[inline]
pub fn push(out: &mut Vec<u8>, column: usize, value: Json<'_>) {
    let head = column as u64 | (value.bytes().len() as u64) << 16;
    out.extend_from_slice(&head.to_le_bytes()[..6]);
    out.extend_from_slice(value.bytes());
}

#[inline]
pub fn end_row(out: &mut Vec<u8>) {
    out.extend_from_slice(&ROW_END);
}

/// Takes the next cell off `cells`. `None` at the end of a row.
#[inline]
pub fn take<'a>(cells: &mut &'a [u8]) -> Option<(usize, Json<'a>)> {
    let (column, rest) = cells.split_first_chunk::<2>()?;
    *cells = rest;
    if *column == ROW_END {
        return None;
    }
    let (length, rest) = rest.split_first_chunk::<4>()?;
    let (value, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
    *cells = rest;
    Some((u16::from_le_bytes(*column).into(), Json::trusted(value)))
}

/// The text of a value as a column of this type holds it, by the tables' rules. `None` is NULL.
#[inline]
pub fn text<'a>(
    value: Json<'a>,
    kind: &ColumnType,
    scratch: &'a mut Vec<u8>,
) -> Result<Option<&'a [u8]>, Misfit> {
    let is_short_decimal = |digits: &[u8]| {
        digits.len() <= 15 && digits.iter().all(|byte| matches!(byte, b'-' | b'.' | b'0'..=b'9'))
    };
    Ok(Some(match (kind, value.bytes()) {
        (ColumnType::Text { .. }, [b'"', text @ .., b'"'])
            if !text.iter().fold(false, |escaped, byte| escaped | (*byte == b'\\')) =>
        {
            text
        }
        (ColumnType::Integer { .. }, digits) if is_short_integer(digits) => digits,
        (ColumnType::Double, digits) if is_short_decimal(digits) => digits,
        _ if types::is_blank(value, kind) => return Ok(None),
        _ => {
            scratch.clear();
            types::write(value, kind, &DIALECT, scratch)?;
            scratch
        }
    }))
}
