//! Between JSON text and jq's values, which can also be NaN, raw bytes or keyed by anything.

use std::borrow::Cow;
use std::io::Write;

use bytes::Bytes;
use faucet_core::RowError;
use faucet_core::json::{self, Composer, Json, Kind, MAX_DEPTH};
use jaq_json::{Map, Num, Rc, Val};

use crate::keys::name_of;
use crate::{failed, limits};

/// A longer integer stays as its digits, because parsing one takes quadratic time.
const MAX_INTEGER_DIGITS: usize = 1000;

/// Reads valid JSON. Strings share the memory of `text`.
pub fn read(text: &Bytes) -> Result<Val, RowError> {
    read_part(Json::trusted(text), text)
}

fn read_part(value: Json<'_>, whole: &Bytes) -> Result<Val, RowError> {
    Ok(match value.kind() {
        Kind::Null => Val::Null,
        Kind::Bool => Val::Bool(value.bytes() == b"true"),
        Kind::Number => Val::Num(number(&String::from_utf8_lossy(value.bytes()))),
        Kind::String => Val::utf8_str(match name_of(value) {
            Cow::Owned(text) => text.into(),
            Cow::Borrowed(text) if !text.contains(&b'\\') => whole.slice_ref(text),
            Cow::Borrowed(_) => {
                return Err(failed("the record holds text that is not valid Unicode"));
            }
        }),
        Kind::Array => {
            value.elements().map(|item| read_part(item, whole)).collect::<Result<_, _>>()?
        }
        Kind::Object => {
            let members: Vec<_> = value.members().collect();
            let mut fields = Map::with_capacity_and_hasher(members.len(), Default::default());
            for (key, value) in members {
                fields.insert(read_part(key, whole)?, read_part(value, whole)?);
            }
            Val::obj(fields)
        }
    })
}

/// Any number but a plain integer keeps its digits until arithmetic needs its value.
fn number(digits: &str) -> Num {
    let may_be_integer = digits != "-0" && digits.len() <= MAX_INTEGER_DIGITS;
    let integer = may_be_integer.then(|| Num::from_str_radix(digits, 10)).flatten();
    integer.unwrap_or_else(|| Num::Dec(Rc::new(digits.to_owned())))
}

/// Appends a value that lies within `depth` arrays and objects.
pub fn write(value: &Val, depth: usize, out: &mut Vec<u8>) -> Result<(), RowError> {
    // Values share their parts, so a small one can spell a vast text.
    limits::check_output(1, out.len())?;
    match value {
        Val::Null => out.extend_from_slice(b"null"),
        Val::Bool(flag) => json::write(out, flag),
        Val::Num(number) => write_number(number, out)?,
        Val::TStr(_) | Val::BStr(_) => json::write_str(out, text_of(value)?),
        Val::Arr(_) | Val::Obj(_) if depth == MAX_DEPTH => return Err(limits::too_deep()),
        Val::Arr(items) => {
            let mut array = Composer::array(out);
            items.iter().try_for_each(|item| write(item, depth + 1, array.item()))?;
            array.end();
        }
        Val::Obj(fields) => {
            let mut object = Composer::object(out);
            for (key, value) in fields.iter() {
                write(value, depth + 1, object.field(text_of(key)?))?;
            }
            object.end();
        }
    }
    Ok(())
}

fn text_of(value: &Val) -> Result<&str, RowError> {
    let (Val::TStr(bytes) | Val::BStr(bytes)) = value else {
        return Err(failed("the result has a key that is not text; use tostring"));
    };
    str::from_utf8(bytes)
        .map_err(|_| failed("the result holds bytes that are not UTF-8; use @base64"))
}

fn write_number(number: &Num, out: &mut Vec<u8>) -> Result<(), RowError> {
    const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
    match number {
        Num::Int(integer) => json::write(out, integer),
        Num::BigInt(integer) => write!(out, "{integer}").expect("memory takes any text"),
        Num::Dec(digits) if Json::parse(digits.as_bytes()).is_ok() => out.extend(digits.bytes()),
        // jq's own literals may be looser than JSON's, as 01.5 is.
        Num::Dec(digits) => write_number(&Num::from_dec_str(digits), out)?,
        Num::Float(float) if !float.is_finite() => {
            return Err(failed("the result holds NaN or infinity, which JSON cannot express"));
        }
        Num::Float(float) if float.fract() == 0.0 && float.abs() < EXACT_INTEGERS => {
            json::write(out, &(*float as i64));
        }
        Num::Float(float) => json::write(out, float),
    }
    Ok(())
}

/// Whether the program handed back its very input.
pub fn is_same(a: &Val, b: &Val) -> bool {
    match (a, b) {
        (Val::Arr(a), Val::Arr(b)) => Rc::ptr_eq(a, b),
        (Val::Obj(a), Val::Obj(b)) => Rc::ptr_eq(a, b),
        _ => false,
    }
}

/// Frees a value that may nest too deeply for the recursion of `drop`.
pub fn dispose(value: Val) {
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            Val::Arr(items) => pending.extend(Rc::into_inner(items).into_iter().flatten()),
            Val::Obj(fields) => {
                pending.extend(Rc::into_inner(fields).into_iter().flat_map(Map::into_values));
            }
            _ => {}
        }
    }
}
