//! Finds where AMQP 1.0 values begin and end, without copying them.
//!
//! serde_amqp reads the scalars. It is not given lists, maps or arrays, because it trusts their
//! sizes and follows their nesting until the stack overflows.

use std::io::Read;

use faucet_core::record::{Header, Table, Text};
use serde_amqp::Value;

use crate::protocol::{Malformed, Reader};

const MAX_DEPTH: usize = 64;
const DESCRIBED: u8 = 0x00;

/// One encoded value, less its constructor, any descriptor and its size.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    code: u8,
    /// With its size, if its type has one.
    encoded: &'a [u8],
    pub content: &'a [u8],
}

impl<'a> Item<'a> {
    #[inline]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let code = constructor(reader)?;
        Self::read_as(code, reader)
    }

    /// The high half of a type's code says how wide it is.
    #[inline]
    fn read_as(code: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let start = reader.rest();
        let length = match code >> 4 {
            4 => 0,
            width @ 5..=9 => 1 << (width - 5),
            0xa | 0xc | 0xe => reader.u8()?.into(),
            0xb | 0xd | 0xf => reader.u32()? as usize,
            _ => return Err(Malformed("a type is unknown")),
        };
        let content = reader.take(length)?;
        Ok(Self { code, encoded: &start[..start.len() - reader.rest().len()], content })
    }

    /// Whether it is binary, a string or a symbol.
    #[inline]
    pub fn is_bytes(self) -> bool {
        matches!(self.code >> 4, 0xa | 0xb)
    }

    /// The items of a list or array, or the keys and values of a map in turn.
    pub fn children(self) -> Result<Vec<Self>, Malformed> {
        let mut reader = Reader::new(self.content);
        let count = match self.code >> 4 {
            4 => 0,
            0xc | 0xe => reader.u8()?.into(),
            0xd | 0xf => reader.u32()? as usize,
            _ => return Err(Malformed("a section has the wrong type")),
        };
        if self.code < 0xe0 || count == 0 {
            return (0..count).map(|_| Self::read(&mut reader)).collect();
        }
        // An array's items share a constructor, and some types then take no bytes at all.
        if count > 16 * self.content.len() {
            return Err(Malformed("an array is longer than its size allows"));
        }
        let code = constructor(&mut reader)?;
        (0..count).map(|_| Self::read_as(code, &mut reader)).collect()
    }

    /// A map's value for a key, found without allocating.
    pub fn get(self, key: &str) -> Option<Self> {
        let count_bytes = if self.code == 0xc1 { 1 } else { 4 };
        let mut reader = Reader::new(self.content.get(count_bytes..)?);
        loop {
            let (name, value) = (Self::read(&mut reader).ok()?, Self::read(&mut reader).ok()?);
            if name.content == key.as_bytes() {
                return Some(value);
            }
        }
    }

    pub fn to_header(self) -> Result<Header, Malformed> {
        self.convert(0)
    }

    pub fn to_table(self) -> Result<Table, Malformed> {
        self.table(0)
    }

    fn convert(self, depth: usize) -> Result<Header, Malformed> {
        let text = || Text(self.content.to_vec().into());
        match self.code {
            _ if depth > MAX_DEPTH => Err(Malformed("values nest too deep")),
            0xa0 | 0xb0 => Ok(Header::Bytes(text())),
            0xa1 | 0xb1 | 0xa3 | 0xb3 => Ok(Header::String(text())),
            0xc1 | 0xd1 => self.table(depth).map(Header::Table),
            0x45 | 0xc0.. => {
                let items = self.children()?.into_iter().map(|item| item.convert(depth + 1));
                items.collect::<Result<_, _>>().map(Header::Array)
            }
            _ => self.scalar(),
        }
    }

    fn table(self, depth: usize) -> Result<Table, Malformed> {
        let entry = |pair: &[Self]| {
            let [key, value] = pair else { return Err(Malformed("a map's key has no value")) };
            let Some(key) = plain_text(key.convert(depth + 1)?) else {
                return Err(Malformed("a map's key is not a scalar"));
            };
            Ok((key, value.convert(depth + 1)?))
        };
        self.children()?.chunks(2).map(entry).collect::<Result<_, _>>().map(Table)
    }

    fn scalar(self) -> Result<Header, Malformed> {
        const INVALID: Malformed = Malformed("a value is invalid");
        if self.is_bytes() {
            return Err(INVALID);
        }
        let value = serde_amqp::from_reader([self.code].chain(self.encoded));
        Ok(match value.map_err(|_| INVALID)? {
            Value::Null => Header::Null,
            Value::Bool(flag) => Header::Bool(flag),
            Value::Ubyte(n) => Header::U8(n),
            Value::Ushort(n) => Header::U16(n),
            Value::Uint(n) => Header::U32(n),
            Value::Ulong(n) => Header::U64(n),
            Value::Byte(n) => Header::I8(n),
            Value::Short(n) => Header::I16(n),
            Value::Int(n) => Header::I32(n),
            Value::Long(n) => Header::I64(n),
            Value::Float(n) => Header::F32(n.0),
            Value::Double(n) => Header::F64(n.0),
            Value::Char(letter) => Header::String(letter.to_string().into()),
            Value::Timestamp(time) => {
                let seconds = time.milliseconds().div_euclid(1000);
                seconds.try_into().map_or(Header::I64(seconds), Header::Timestamp)
            }
            Value::Uuid(id) => {
                Header::String(uuid::Uuid::from_bytes(id.into_inner()).urn().to_string().into())
            }
            // IEEE 754 decimals, for which no header has a type.
            _ => Header::Bytes(Text(self.content.to_vec().into())),
        })
    }
}

/// A value's type, past any descriptors.
#[inline]
fn constructor(reader: &mut Reader<'_>) -> Result<u8, Malformed> {
    loop {
        match reader.u8()? {
            DESCRIBED => Item::read_as(reader.u8()?, reader)?,
            code => return Ok(code),
        };
    }
}

/// A scalar as text: a string or bytes as they are, anything else as JSON would show it.
pub fn plain_text(value: Header) -> Option<Text> {
    match value {
        Header::Null | Header::Array(_) | Header::Table(_) => None,
        Header::String(text) | Header::Bytes(text) => Some(text),
        other => Some(Text(other.to_json().into())),
    }
}
