//! Arrow's values as JSON.

use std::io::Write;
use std::slice::Iter;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, TimestampSecondType,
};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use faucet_core::json::{self, Composer, Json};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use parquet::basic::{ConvertedType, LogicalType};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

pub const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Appends the value at an index.
pub type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// `leaves` are Parquet's columns from this array's first on. They know what Arrow does not.
pub fn writer<'a>(
    array: &'a dyn Array,
    leaves: &mut Iter<'_, ColumnDescPtr>,
) -> Result<Writer<'a>, ArrowError> {
    let write: Writer<'a> = match array.data_type() {
        DataType::Struct(fields) => {
            let columns =
                array.as_struct().columns().iter().map(|column| writer(&**column, leaves));
            let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
            Box::new(move |row, out| {
                let mut object = Composer::object(out);
                for (field, write) in fields.iter().zip(&columns) {
                    write(row, object.field(field.name()));
                }
                object.end();
            })
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let (offsets, write) = (list.value_offsets(), writer(&**list.values(), leaves)?);
            Box::new(move |row, out| {
                let mut items = Composer::array(out);
                (offsets[row]..offsets[row + 1]).for_each(|at| write(at as usize, items.item()));
                items.end();
            })
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (key, value) = (writer(&**map.keys(), leaves)?, writer(&**map.values(), leaves)?);
            let offsets = map.value_offsets();
            Box::new(move |row, out| {
                let (mut object, mut name) = (Composer::object(out), Vec::new());
                for at in offsets[row] as usize..offsets[row + 1] as usize {
                    name.clear();
                    key(at, &mut name);
                    let place = match name.starts_with(b"\"") {
                        true => object.raw_field(Json::trusted(&name)),
                        false => object.field(&String::from_utf8_lossy(&name)),
                    };
                    value(at, place);
                }
                object.end();
            })
        }
        _ => scalar(array, leaves.next().map(|leaf| &**leaf))?,
    };
    let Some(nulls) = array.logical_nulls() else { return Ok(write) };
    Ok(Box::new(move |row, out| match nulls.is_null(row) {
        true => out.extend_from_slice(b"null"),
        false => write(row, out),
    }))
}

fn scalar<'a>(
    array: &'a dyn Array,
    leaf: Option<&ColumnDescriptor>,
) -> Result<Writer<'a>, ArrowError> {
    let converted = leaf.map(ColumnDescriptor::converted_type);
    let is_uuid = leaf.and_then(ColumnDescriptor::logical_type_ref) == Some(&LogicalType::Uuid);
    Ok(match array.data_type() {
        DataType::Utf8 if converted == Some(ConvertedType::JSON) => {
            let values = array.as_string::<i32>();
            Box::new(move |row, out| match Json::parse_line(values.value(row).as_bytes()) {
                Ok(value) => out.extend_from_slice(&value),
                Err(_) => json::write_str(out, values.value(row)),
            })
        }
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            Box::new(move |row, out| json::write_str(out, values.value(row)))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            Box::new(move |row, out| match converted {
                Some(ConvertedType::ENUM) => {
                    json::write_str(out, &String::from_utf8_lossy(values.value(row)))
                }
                _ => json::write_base64(out, values.value(row)),
            })
        }
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary();
            Box::new(move |row, out| match uuid::Uuid::from_slice(values.value(row)) {
                Ok(id) if is_uuid => json::write_str(out, &id.to_string()),
                _ => json::write_base64(out, values.value(row)),
            })
        }
        DataType::Int64 => {
            let values = array.as_primitive::<Int64Type>();
            Box::new(move |row, out| json::write(out, &values.value(row)))
        }
        DataType::Float64 => float(array.as_primitive::<Float64Type>().values()),
        DataType::Float32 => float(array.as_primitive::<Float32Type>().values()),
        DataType::Timestamp(unit, zone) => {
            timestamp(array, *unit, if zone.is_some() { "Z" } else { "" })
        }
        other => {
            let is_bare = other.is_numeric() || *other == DataType::Boolean;
            let values = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            Box::new(move |row, out| match values.value(row).to_string() {
                text if is_bare && Json::parse(text.as_bytes()).is_ok() => out.extend(text.bytes()),
                text => json::write_str(out, &text),
            })
        }
    })
}

/// JSON has no numbers for `"NaN"`, `"Infinity"` and `"-Infinity"`.
fn float<F: Copy + Into<f64> + serde::Serialize>(values: &[F]) -> Writer<'_> {
    Box::new(move |row, out| match values[row].into() {
        value if value.is_finite() => json::write(out, &values[row]),
        value if value.is_nan() => json::write_str(out, "NaN"),
        value => json::write_str(out, if value > 0.0 { "Infinity" } else { "-Infinity" }),
    })
}

/// A time beyond the year 9999 stays a number.
fn timestamp<'a>(array: &'a dyn Array, unit: TimeUnit, zone: &'static str) -> Writer<'a> {
    let (values, since): (&[i64], fn(i64) -> SignedDuration) = match unit {
        TimeUnit::Second => {
            (array.as_primitive::<TimestampSecondType>().values(), SignedDuration::from_secs)
        }
        TimeUnit::Millisecond => {
            (array.as_primitive::<TimestampMillisecondType>().values(), SignedDuration::from_millis)
        }
        TimeUnit::Microsecond => {
            (array.as_primitive::<TimestampMicrosecondType>().values(), SignedDuration::from_micros)
        }
        TimeUnit::Nanosecond => {
            (array.as_primitive::<TimestampNanosecondType>().values(), SignedDuration::from_nanos)
        }
    };
    Box::new(move |row, out| match EPOCH.checked_add(since(values[row])) {
        Ok(time) => write!(out, "\"{time}{zone}\"").expect("memory takes any write"),
        Err(_) => json::write(out, &values[row]),
    })
}
