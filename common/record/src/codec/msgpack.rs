//! Between MessagePack and JSON text, with no tree in between.
//!
//! What JSON lacks is spelled out, so that an edited body keeps its types: `{"$bin": BASE64}`,
//! `{"$ext": [TYPE, BASE64]}`, `{"$float": "NaN"}`, and `"$key:7"` for a key that is not text.

use base64::prelude::{BASE64_STANDARD, Engine};
use rmp::{Marker, decode, encode};

use super::{too_large, undecodable};
use crate::RowError;
use crate::json::{self, Composer, Json, Kind, MAX_DEPTH};

const BIN: &str = "$bin";
const EXT: &str = "$ext";
const FLOAT: &str = "$float";
const KEY: &str = "$key:";

pub fn decode(body: &[u8], max_bytes: usize) -> Result<Vec<u8>, RowError> {
    let mut decoder = Decoder { rest: body, max_bytes };
    let mut out = Vec::with_capacity(2 * body.len());
    decoder.value(0, &mut out)?;
    match decoder.rest {
        [] => Ok(out),
        _ => Err(invalid("more bytes follow its value")),
    }
}

fn invalid(why: &str) -> RowError {
    undecodable(format!("the body is not valid MessagePack: {why}"))
}

fn cut_short<E>(_: E) -> RowError {
    invalid("it ends too soon")
}

struct Decoder<'a> {
    rest: &'a [u8],
    max_bytes: usize,
}

impl<'a> Decoder<'a> {
    fn marker(&self) -> Result<Marker, RowError> {
        self.rest.first().map(|byte| Marker::from_u8(*byte)).ok_or(()).map_err(cut_short)
    }

    fn take(&mut self, length: u32) -> Result<&'a [u8], RowError> {
        self.rest.split_off(..length as usize).ok_or(()).map_err(cut_short)
    }

    fn text(&mut self) -> Result<&'a str, RowError> {
        let length = decode::read_str_len(&mut self.rest).map_err(cut_short)?;
        str::from_utf8(self.take(length)?).map_err(|_| invalid("a string is not UTF-8"))
    }

    fn value(&mut self, depth: usize, out: &mut Vec<u8>) -> Result<(), RowError> {
        use Marker::*;
        // A spelled-out value takes two more levels.
        if depth + 2 > MAX_DEPTH {
            return Err(invalid("it nests too deep"));
        }
        let marker = self.marker()?;
        let rest = &mut self.rest;
        match marker {
            Null => {
                decode::read_nil(rest).map_err(cut_short)?;
                out.extend_from_slice(b"null");
            }
            True | False => json::write(out, &decode::read_bool(rest).map_err(cut_short)?),
            U64 => json::write(out, &decode::read_u64(rest).map_err(cut_short)?),
            FixPos(_) | FixNeg(_) | U8 | U16 | U32 | I8 | I16 | I32 | I64 => {
                json::write(out, &decode::read_int::<i64, _>(rest).map_err(cut_short)?);
            }
            F32 => write_float(decode::read_f32(rest).map_err(cut_short)?.into(), out),
            F64 => write_float(decode::read_f64(rest).map_err(cut_short)?, out),
            FixStr(_) | Str8 | Str16 | Str32 => json::write_str(out, self.text()?),
            Bin8 | Bin16 | Bin32 => {
                let length = decode::read_bin_len(rest).map_err(cut_short)?;
                write_tagged(BIN, &BASE64_STANDARD.encode(self.take(length)?), out);
            }
            FixExt1 | FixExt2 | FixExt4 | FixExt8 | FixExt16 | Ext8 | Ext16 | Ext32 => {
                let ext = decode::read_ext_meta(rest).map_err(cut_short)?;
                write_tagged(EXT, &(ext.typeid, BASE64_STANDARD.encode(self.take(ext.size)?)), out);
            }
            FixArray(_) | Array16 | Array32 => {
                let count = decode::read_array_len(rest).map_err(cut_short)?;
                let mut array = Composer::array(out);
                (0..count).try_for_each(|_| self.value(depth + 1, array.item()))?;
                array.end();
            }
            FixMap(_) | Map16 | Map32 => {
                let count = decode::read_map_len(rest).map_err(cut_short)?;
                let mut object = Composer::object(out);
                (0..count).try_for_each(|_| self.entry(depth + 1, &mut object))?;
                object.end();
            }
            Reserved => return Err(invalid("it holds the unused byte 0xc1")),
        }
        if out.len() > self.max_bytes { Err(too_large(self.max_bytes)) } else { Ok(()) }
    }

    fn entry(&mut self, depth: usize, object: &mut Composer<'_>) -> Result<(), RowError> {
        let mut key = Vec::new();
        match self.marker()? {
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                match self.text()? {
                    name if is_reserved(name) => json::write_str(&mut key, name),
                    name => return self.value(depth, object.field(name)),
                }
            }
            // Old packers write every string as bytes, and a step must see such a field's name.
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                return Err(invalid("a map's key is binary"));
            }
            // Its escapes would double with each key that it lies in.
            Marker::FixArray(_)
            | Marker::Array16
            | Marker::Array32
            | Marker::FixMap(_)
            | Marker::Map16
            | Marker::Map32 => {
                return Err(invalid("a map's key is an array or a map"));
            }
            _ => self.value(depth, &mut key)?,
        }
        self.value(depth, object.field(&[KEY, &String::from_utf8_lossy(&key)].concat()))
    }
}

fn is_reserved(name: &str) -> bool {
    name.starts_with('$') && ([BIN, EXT, FLOAT].contains(&name) || name.starts_with(KEY))
}

fn write_float(float: f64, out: &mut Vec<u8>) {
    match float.is_finite() {
        true => json::write(out, &float),
        false => write_tagged(FLOAT, &float.to_string(), out),
    }
}

fn write_tagged(tag: &str, value: &impl serde::Serialize, out: &mut Vec<u8>) {
    let mut object = Composer::object(out);
    json::write(object.field(tag), value);
    object.end();
}

pub fn encode(value: Json<'_>) -> Result<Vec<u8>, String> {
    let mut out = Vec::with_capacity(value.bytes().len());
    write(value, &mut out).map_err(|what| format!("MessagePack cannot hold {what}"))?;
    Ok(out)
}

type Written = Result<(), &'static str>;

fn in_memory<T, E: std::fmt::Debug>(written: Result<T, E>) {
    written.expect("memory takes any bytes");
}

fn write(value: Json<'_>, out: &mut Vec<u8>) -> Written {
    const HALF_PAIR: &str = "text with half of a surrogate pair";
    match value.kind() {
        Kind::Null => in_memory(encode::write_nil(out)),
        Kind::Bool => in_memory(encode::write_bool(out, value.bytes() == b"true")),
        Kind::Number => write_number(&value.scalar_text().unwrap_or_default(), out)?,
        Kind::String => in_memory(encode::write_str(out, &value.as_str().ok_or(HALF_PAIR)?)),
        Kind::Array => {
            let items: Vec<_> = value.elements().collect();
            in_memory(encode::write_array_len(out, items.len() as u32));
            items.into_iter().try_for_each(|item| write(item, out))?;
        }
        Kind::Object => {
            let members: Vec<_> = value.members().collect();
            if let [(tag, value)] = members[..]
                && write_untagged(tag, value, out).is_some()
            {
                return Ok(());
            }
            in_memory(encode::write_map_len(out, members.len() as u32));
            for (key, value) in members {
                let name = key.as_str().ok_or(HALF_PAIR)?;
                match name.strip_prefix(KEY).and_then(|key| Json::parse(key.as_bytes()).ok()) {
                    Some(key) => write(key, out)?,
                    None => in_memory(encode::write_str(out, &name)),
                }
                write(value, out)?;
            }
        }
    }
    Ok(())
}

fn write_number(digits: &str, out: &mut Vec<u8>) -> Written {
    if let Ok(integer) = digits.parse() {
        in_memory(encode::write_sint(out, integer));
    } else if let Ok(integer) = digits.parse() {
        in_memory(encode::write_uint(out, integer));
    } else if !digits.contains(['.', 'e', 'E']) {
        return Err("an integer of more than 64 bits");
    } else {
        let float = digits.parse().ok().filter(|float: &f64| float.is_finite());
        in_memory(encode::write_f64(out, float.ok_or("a number past the range of a double")?));
    }
    Ok(())
}

/// Writes the value that a tag spells out, if it is one.
fn write_untagged(tag: Json<'_>, value: Json<'_>, out: &mut Vec<u8>) -> Option<()> {
    let bytes = |text: &str| BASE64_STANDARD.decode(text).ok();
    match &*tag.as_str()? {
        BIN => in_memory(encode::write_bin(out, &bytes(&value.as_str()?)?)),
        FLOAT => in_memory(encode::write_f64(out, value.as_str()?.parse().ok()?)),
        EXT => {
            let (kind, data): (i8, String) = serde_json::from_slice(value.bytes()).ok()?;
            let data = bytes(&data)?;
            in_memory(encode::write_ext_meta(out, data.len() as u32, kind));
            out.extend_from_slice(&data);
        }
        _ => return None,
    }
    Some(())
}
