//! Field tables, with the type tags that RabbitMQ uses.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use faucet_core::record::{Header, Table, Text};

use super::{
    Malformed, Oversize, long_string, put_long_string, put_short_string, put_sized, short_string,
};

/// Deeper tables could not be stored in a dead letter and read back.
const MAX_DEPTH: usize = 32;

pub fn table(input: &mut Bytes) -> Result<Table, Malformed> {
    fields(long_string(input)?, 0)
}

pub fn fields(mut input: Bytes, depth: usize) -> Result<Table, Malformed> {
    let mut table = Table::default();
    while !input.is_empty() {
        table.0.push((short_string(&mut input)?, value(&mut input, depth)?));
    }
    Ok(table)
}

fn value(input: &mut Bytes, depth: usize) -> Result<Header, Malformed> {
    Ok(match input.try_get_u8()? {
        b'V' => Header::Null,
        b't' => Header::Bool(input.try_get_u8()? != 0),
        b'b' => Header::I8(input.try_get_i8()?),
        b'B' => Header::U8(input.try_get_u8()?),
        b's' => Header::I16(input.try_get_i16()?),
        b'u' => Header::U16(input.try_get_u16()?),
        b'I' => Header::I32(input.try_get_i32()?),
        b'i' => Header::U32(input.try_get_u32()?),
        b'l' | b'L' => Header::I64(input.try_get_i64()?),
        b'f' => Header::F32(input.try_get_f32()?),
        b'd' => Header::F64(input.try_get_f64()?),
        b'D' => Header::Decimal { scale: input.try_get_u8()?, value: input.try_get_u32()? },
        b'S' => Header::String(Text(long_string(input)?)),
        b'x' => Header::Bytes(Text(long_string(input)?)),
        b'T' => Header::Timestamp(input.try_get_u64()?),
        b'A' | b'F' if depth == MAX_DEPTH => {
            return Err(Malformed("they nest more than 32 levels deep"));
        }
        b'F' => Header::Table(fields(long_string(input)?, depth + 1)?),
        b'A' => {
            let (mut encoded, mut items) = (long_string(input)?, Vec::new());
            while !encoded.is_empty() {
                items.push(value(&mut encoded, depth + 1)?);
            }
            Header::Array(items)
        }
        _ => return Err(Malformed("a value has an unknown type")),
    })
}

pub fn put_table(out: &mut BytesMut, table: &Table) -> Result<(), Oversize> {
    put_sized(out, |out| put_fields(out, table)).map(drop)
}

/// A table without its length.
pub fn put_fields(out: &mut BytesMut, table: &Table) -> Result<(), Oversize> {
    table.0.iter().try_for_each(|(name, value)| {
        put_short_string(out, "name of a header", name)?;
        put_value(out, value)
    })
}

fn put_value(out: &mut BytesMut, value: &Header) -> Result<(), Oversize> {
    fn tagged<'a>(out: &'a mut BytesMut, tag: &[u8; 1]) -> &'a mut BytesMut {
        out.put_slice(tag);
        out
    }
    match value {
        Header::Null => out.put_u8(b'V'),
        Header::Bool(flag) => tagged(out, b"t").put_u8((*flag).into()),
        Header::I8(n) => tagged(out, b"b").put_i8(*n),
        Header::U8(n) => tagged(out, b"B").put_u8(*n),
        Header::I16(n) => tagged(out, b"s").put_i16(*n),
        Header::U16(n) => tagged(out, b"u").put_u16(*n),
        Header::I32(n) => tagged(out, b"I").put_i32(*n),
        Header::U32(n) => tagged(out, b"i").put_u32(*n),
        Header::I64(n) => tagged(out, b"l").put_i64(*n),
        // RabbitMQ has no unsigned 64-bit type.
        Header::U64(n) => match i64::try_from(*n) {
            Ok(n) => tagged(out, b"l").put_i64(n),
            Err(_) => put_long_string(tagged(out, b"S"), n.to_string().as_bytes()),
        },
        Header::F32(n) if n.is_finite() => tagged(out, b"f").put_f32(*n),
        Header::F64(n) if n.is_finite() => tagged(out, b"d").put_f64(*n),
        // RabbitMQ answers NaN or infinity by dropping the connection.
        Header::F32(n) => put_long_string(tagged(out, b"S"), n.to_string().as_bytes()),
        Header::F64(n) => put_long_string(tagged(out, b"S"), n.to_string().as_bytes()),
        Header::Decimal { scale, value } => {
            tagged(out, b"D").put_u8(*scale);
            out.put_u32(*value);
        }
        Header::String(text) => put_long_string(tagged(out, b"S"), text),
        Header::Bytes(bytes) => put_long_string(tagged(out, b"x"), bytes),
        Header::Timestamp(seconds) => tagged(out, b"T").put_u64(*seconds),
        Header::Array(items) => {
            put_sized(tagged(out, b"A"), |out| {
                items.iter().try_for_each(|item| put_value(out, item))
            })?;
        }
        Header::Table(table) => put_table(tagged(out, b"F"), table)?,
    }
    Ok(())
}
