//! Between JSON text and jq's values, which can also be NaN, raw bytes or keyed by anything.

use std::io::Write;

use bytes::Bytes;
use faucet_core::RowError;
use faucet_core::json::{self, Composer, Json, Kind, MAX_DEPTH};
use jaq_json::{Map, Num, Rc, Val};

use super::memory::{MAX_BYTES, TEXT_BYTES, VALUE_BYTES, too_large};
use crate::keys::unquoted;
use crate::{failed, limits};

/// A longer integer stays as its digits, because parsing one takes quadratic time.
const MAX_INTEGER_DIGITS: usize = 1000;

/// Reads valid JSON. Strings share the memory of `text`.
pub fn read(text: &Bytes) -> Result<Val, RowError> {
    Reader { whole: text, room: MAX_BYTES }.read(Json::trusted(text))
}

/// The fields that a program does not look at, which pass through it as text.
#[derive(Default)]
pub struct Unparsed<'a> {
    /// Runs of neighbouring fields. In the record, each is one field whose key is its index here.
    runs: Vec<&'a [u8]>,
    /// The value of those fields. It is known by its address, so no program can make one.
    mark: Rc<Vec<Val>>,
    may_have_space: bool,
}

impl<'a> Unparsed<'a> {
    /// As [`read`], but of an object only the fields with these `names`, if there are any.
    pub fn read(&mut self, text: &'a Bytes, names: Option<&[String]>) -> Result<Val, RowError> {
        let (Some(names), Some(b'{')) = (names, text.first()) else { return read(text) };
        let mut reader = Reader { whole: text, room: MAX_BYTES };
        let mut fields = Map::with_capacity_and_hasher(7, Default::default());
        let has_escape = memchr::memchr(b'\\', text).is_some();
        let offset = |part: Json<'_>| part.bytes().as_ptr().addr() - text.as_ptr().addr();
        let (mut run_start, mut end) = (None, 0);
        for (key, value) in Json::trusted(text).members() {
            let (start, earlier_end) = (offset(key), end);
            end = offset(value) + value.bytes().len();
            // jq writes escapes in its own way.
            if names.iter().any(|name| name.as_bytes() == unquoted(key))
                || (has_escape && text[start..end].contains(&b'\\'))
            {
                fields.insert(reader.read(key)?, reader.read(value)?);
                run_start = None;
                continue;
            }
            self.may_have_space |= start > earlier_end + 1
                || offset(value) > start + key.bytes().len() + 1
                || matches!(value.kind(), Kind::Array | Kind::Object);
            match run_start {
                Some(_) => _ = self.runs.pop(),
                None => _ = fields.insert(self.runs.len().into(), Val::Arr(Rc::clone(&self.mark))),
            }
            self.runs.push(&text[*run_start.get_or_insert(start)..end]);
        }
        Ok(Val::obj(fields))
    }

    /// Appends a program's output.
    pub fn write(&self, output: &Val, out: &mut Vec<u8>) -> Result<(), RowError> {
        let Val::Obj(fields) = output else { return write(output, 0, out) };
        let mut object = Composer::object(out);
        for field in fields.iter() {
            match field {
                (Val::Num(Num::Int(at)), Val::Arr(mark)) if Rc::ptr_eq(mark, &self.mark) => {
                    let run = self.runs[at.cast_unsigned()];
                    match self.may_have_space {
                        true => object.item().extend(Json::trusted(run).compact()),
                        false => object.item().extend_from_slice(run),
                    }
                }
                (key, value) => write(value, 1, object.field(text_of(key)?))?,
            }
        }
        object.end();
        Ok(())
    }
}

struct Reader<'a> {
    whole: &'a Bytes,
    /// The memory that the rest of the values may take.
    room: usize,
}

impl Reader<'_> {
    fn read(&mut self, value: Json<'_>) -> Result<Val, RowError> {
        let kind = value.kind();
        let own = match kind {
            Kind::Null | Kind::Bool => 0,
            Kind::Number | Kind::String => TEXT_BYTES,
            Kind::Array => 6 * VALUE_BYTES,
            Kind::Object => 16 * VALUE_BYTES,
        };
        self.room = self.room.checked_sub(VALUE_BYTES + own).ok_or_else(too_large)?;
        Ok(match kind {
            Kind::Null => Val::Null,
            Kind::Bool => Val::Bool(value.bytes() == b"true"),
            Kind::Number => Val::Num(number(&String::from_utf8_lossy(value.bytes()))),
            Kind::String => Val::utf8_str(match unquoted(value) {
                text if memchr::memchr(b'\\', text).is_none() => self.whole.slice_ref(text),
                _ => match value.as_str() {
                    Some(text) => text.into_owned().into(),
                    None => return Err(failed("the record holds text that is not valid Unicode")),
                },
            }),
            Kind::Array => {
                value.elements().map(|item| self.read(item)).collect::<Result<_, _>>()?
            }
            Kind::Object => {
                // A guess at the count of fields saves a scan, and most of the growing.
                let guess = (value.bytes().len() / 16).min(14);
                let mut fields = Map::with_capacity_and_hasher(guess, Default::default());
                for (key, value) in value.members() {
                    fields.insert(self.read(key)?, self.read(value)?);
                }
                Val::obj(fields)
            }
        })
    }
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

/// Tells whether a program handed back this very value. A clone would do too, but then each change
/// would have to copy the value.
pub fn recognizer(value: &Val) -> impl Fn(&Val) -> bool + use<> {
    let (array, object) = match value {
        Val::Arr(items) => (Some(Rc::downgrade(items)), None),
        Val::Obj(fields) => (None, Some(Rc::downgrade(fields))),
        _ => (None, None),
    };
    move |other| match (other, &array, &object) {
        (Val::Arr(items), Some(own), _) => own.as_ptr() == Rc::as_ptr(items),
        (Val::Obj(fields), _, Some(own)) => own.as_ptr() == Rc::as_ptr(fields),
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
