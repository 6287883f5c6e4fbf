//! From a datum's bytes straight to JSON text. The library would first build a tree, whose size a
//! few bytes can set at will.

use std::collections::BTreeMap;

use apache_avro::schema::{DecimalSchema, InnerDecimalSchema};
use apache_avro::{BigDecimal, Decimal, Schema};
use faucet_core::RowError;
use faucet_core::codec::{too_large, undecodable};
use faucet_core::json::{self, Composer};

use super::datum::{Datum, MAX_DEPTH};
use crate::scalar;

/// Printing a number takes the square of its length.
const MAX_DECIMAL_BYTES: usize = 4096;

pub fn decode(datum: &Datum, body: &[u8], max_bytes: usize) -> Result<Vec<u8>, RowError> {
    let mut out = Vec::with_capacity(max_bytes.min(2 * body.len() + 64));
    let mut decoder = Decoder { datum, rest: body, max_bytes, aside: 0 };
    decoder.value(datum.root, 0, &mut out)?;
    if decoder.rest.is_empty() { Ok(out) } else { Err(unfit("more bytes follow the datum")) }
}

fn unfit(why: &str) -> RowError {
    undecodable(format!("the body does not fit its Avro schema: {why}"))
}

struct Decoder<'a> {
    datum: &'a Datum,
    rest: &'a [u8],
    max_bytes: usize,
    /// How much JSON is written outside the buffer at hand.
    aside: usize,
}

impl<'a> Decoder<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], RowError> {
        self.rest.split_off(..length).ok_or_else(|| unfit("it ends too soon"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], RowError> {
        Ok(self.take(N)?.try_into().expect("it has that length"))
    }

    fn integer<T: TryFrom<i64>>(&mut self) -> Result<T, RowError> {
        let mut zigzag = 0u128;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80
                && let Ok(zigzag) = u64::try_from(zigzag)
            {
                let long = (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
                return long.try_into().map_err(|_| unfit("a number or length is out of range"));
            }
        }
        Err(unfit("a number has more than 64 bits"))
    }

    fn bytes(&mut self) -> Result<&'a [u8], RowError> {
        let length = self.integer()?;
        self.take(length)
    }

    fn text(&mut self) -> Result<&'a str, RowError> {
        str::from_utf8(self.bytes()?).map_err(|_| unfit("a string is not UTF-8"))
    }

    /// Calls `item` for each one of an array or map.
    fn blocks(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<(), RowError>,
    ) -> Result<(), RowError> {
        loop {
            let count: i64 = self.integer()?;
            match count {
                0 => return Ok(()),
                // The block's size in bytes follows.
                ..0 => _ = self.integer::<i64>()?,
                _ => {}
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    fn value(&mut self, schema: &Schema, depth: usize, out: &mut Vec<u8>) -> Result<(), RowError> {
        if depth > MAX_DEPTH {
            return Err(unfit("it nests too deep"));
        }
        let datum = self.datum;
        match datum.resolved(schema) {
            Schema::Null => out.extend_from_slice(b"null"),
            Schema::Boolean => match self.array()? {
                [flag @ (0 | 1)] => json::write(out, &(flag == 1)),
                _ => return Err(unfit("a boolean is neither 0 nor 1")),
            },
            Schema::Int => json::write(out, &self.integer::<i32>()?),
            Schema::Long => json::write(out, &self.integer::<i64>()?),
            Schema::Float => scalar::write_float(f32::from_le_bytes(self.array()?), out),
            Schema::Double => scalar::write_float(f64::from_le_bytes(self.array()?), out),
            Schema::String => json::write_str(out, self.text()?),
            Schema::Bytes => json::write_base64(out, self.bytes()?),
            Schema::Fixed(fixed) => json::write_base64(out, self.take(fixed.size)?),
            Schema::Enum(schema) => {
                let symbol = schema.symbols.get(self.integer::<usize>()?);
                json::write_str(out, symbol.ok_or_else(|| unfit("an enum has no such symbol"))?);
            }
            Schema::Decimal(schema) => self.decimal(schema, out)?,
            Schema::Array(schema) => {
                let mut array = Composer::array(out);
                self.blocks(|own| own.value(&schema.items, depth + 1, array.item()))?;
                array.end();
            }
            Schema::Map(schema) => self.map(&schema.types, depth, out)?,
            Schema::Record(schema) => {
                let mut object = Composer::object(out);
                for field in &schema.fields {
                    self.value(&field.schema, depth + 1, object.field(&field.name))?;
                }
                object.end();
            }
            Schema::Union(union) => {
                let (index, start) = (self.integer::<usize>()?, out.len());
                let own = union.variants().get(index);
                let own = own.ok_or_else(|| unfit("a union has no such branch"))?;
                self.value(own, depth + 1, out)?;
                datum.name_branch(own, &union.variants()[..index], start, out);
            }
            _ => return Err(undecodable("the body has a type of Avro that faucet cannot read")),
        }
        if self.aside + out.len() > self.max_bytes {
            Err(too_large(self.max_bytes))
        } else {
            Ok(())
        }
    }

    /// Its keys are sorted, because the library writes them in an order that differs from run to run.
    fn map(&mut self, values: &Schema, depth: usize, out: &mut Vec<u8>) -> Result<(), RowError> {
        let (aside, mut entries) = (self.aside, BTreeMap::new());
        self.aside += out.len();
        self.blocks(|own| {
            let (key, mut value) = (own.text()?, Vec::new());
            own.aside += key.len() + r#""":,"#.len();
            own.value(values, depth + 1, &mut value)?;
            own.aside += value.len();
            entries.insert(key, value);
            Ok(())
        })?;
        self.aside = aside;
        let mut object = Composer::object(out);
        entries.iter().for_each(|(key, value)| object.field(key).extend_from_slice(value));
        object.end();
        Ok(())
    }

    fn decimal(&mut self, schema: &DecimalSchema, out: &mut Vec<u8>) -> Result<(), RowError> {
        let bytes = match &schema.inner {
            InnerDecimalSchema::Fixed(fixed) => self.take(fixed.size)?,
            InnerDecimalSchema::Bytes => self.bytes()?,
        };
        let units = (bytes.len() <= MAX_DECIMAL_BYTES).then(|| Decimal::new(bytes).ok());
        let units = units.flatten().ok_or_else(|| unfit("a decimal is empty or too long"))?;
        let decimal = BigDecimal::new(units.into(), schema.scale as i64);
        out.extend_from_slice(decimal.to_plain_string().as_bytes());
        Ok(())
    }
}
