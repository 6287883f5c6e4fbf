//! One Avro datum as JSON.
//!
//! A union is its plain value. Only where an earlier branch would take that value too does it get
//! `"$type"`, so that it is written back in its own. A decimal is a number, and every other logical
//! type is the type beneath it.

use std::collections::HashMap;

use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, RecordSchema, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{BigDecimal, Decimal, Schema};
use faucet_core::RowError;
use faucet_core::codec::Codec;
use faucet_core::json::{self, Composer, Json, Kind};

use crate::scalar::{self, Unfit};

const TYPE: &str = "$type";
/// Holds a value that is no object, beside its `$type`.
const VALUE: &str = "$value";
pub const MAX_DEPTH: usize = 128;

pub struct Datum {
    pub root: &'static Schema,
    names: ResolvedSchema<'static>,
    writer: GenericDatumWriter<'static>,
}

impl Datum {
    /// The error follows the schema's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let invalid =
            |error: &dyn std::fmt::Display| format!("is not a valid Avro schema: {error}");
        let mut tree = serde_json::from_str(text).map_err(|error| invalid(&error))?;
        keep_only_decimals(&mut tree);
        let build = || {
            // The writer borrows it, and a schema is kept for the life of the process.
            let root = &*Box::leak(Box::new(Schema::parse(tree)?));
            Ok(Self {
                root,
                names: ResolvedSchema::new(root)?,
                writer: GenericDatumWriter::builder(root).validate(false).build()?,
            })
        };
        build().map_err(|error: apache_avro::Error| invalid(&error))
    }

    pub fn resolved<'s>(&'s self, schema: &'s Schema) -> &'s Schema {
        match schema {
            Schema::Ref { name } => self.names.get_names().get(name).copied().unwrap_or(schema),
            other => other,
        }
    }

    /// Gives the value that starts at `start` its branch's name, if an earlier branch would take it.
    pub fn name_branch(&self, own: &Schema, earlier: &[Schema], start: usize, out: &mut Vec<u8>) {
        let written = Json::trusted(&out[start..]);
        let takes = |other: &Schema| *other != Schema::Null && self.read(written, other, 0).is_ok();
        if earlier.iter().any(takes) {
            let written = out.split_off(start);
            write_typed(&self.type_name(own), Json::trusted(&written), out);
        }
    }

    fn read(&self, value: Json<'_>, schema: &Schema, depth: usize) -> Result<Value, Unfit> {
        if depth > MAX_DEPTH {
            return Err(Unfit::new("nests too deep"));
        }
        let read = match (self.resolved(schema), value.kind()) {
            (Schema::Null, Kind::Null) => Some(Value::Null),
            (Schema::Boolean, _) => scalar::boolean(value).map(Value::Boolean),
            (Schema::Int, _) => scalar::integer(value).map(Value::Int),
            (Schema::Long, _) => scalar::integer(value).map(Value::Long),
            (Schema::Float, _) => scalar::float(value).map(Value::Float),
            (Schema::Double, _) => scalar::float(value).map(Value::Double),
            (Schema::String, _) => value.as_str().map(|text| Value::String(text.into_owned())),
            (Schema::Bytes, _) => scalar::bytes(value).map(Value::Bytes),
            (Schema::Fixed(fixed), _) => scalar::bytes(value)
                .filter(|bytes| bytes.len() == fixed.size)
                .map(|bytes| Value::Fixed(fixed.size, bytes)),
            (Schema::Enum(schema), _) => (schema.symbols.iter().zip(0..))
                .find(|(symbol, _)| value.is_str(symbol))
                .map(|(symbol, index)| Value::Enum(index, symbol.clone())),
            (Schema::Decimal(schema), Kind::Number) => decimal(value, schema).map(Value::Decimal),
            (Schema::Array(schema), Kind::Array) => {
                let item = |(at, item)| {
                    self.read(item, &schema.items, depth + 1).map_err(|why| why.within(at))
                };
                Some(Value::Array(
                    value.elements().enumerate().map(item).collect::<Result<_, _>>()?,
                ))
            }
            (Schema::Map(schema), Kind::Object) => {
                let entry = |(key, value): (Json<'_>, _)| {
                    let key =
                        key.as_str().ok_or_else(|| Unfit::new("has a key that is not Unicode"))?;
                    let value = self.read(value, &schema.types, depth + 1);
                    Ok((key.to_string(), value.map_err(|why| why.within(&key))?))
                };
                Some(Value::Map(value.members().map(entry).collect::<Result<HashMap<_, _>, _>>()?))
            }
            (Schema::Record(schema), Kind::Object) => Some(self.read_record(value, schema, depth)?),
            (Schema::Union(union), _) => Some(self.read_union(value, union.variants(), depth)?),
            _ => None,
        };
        read.ok_or_else(|| {
            Unfit::needing(format_args!("a valid {}", self.type_name(schema)), value)
        })
    }

    fn read_record(
        &self,
        object: Json<'_>,
        schema: &RecordSchema,
        depth: usize,
    ) -> Result<Value, Unfit> {
        let mut given = vec![None; schema.fields.len()];
        for (key, value) in object.members() {
            let name = key.as_str().unwrap_or_default();
            let place = schema.lookup.get(&*name);
            given[*place.ok_or_else(|| Unfit::new("is not in the schema").within(name))?] =
                Some(value);
        }
        let fields = schema.fields.iter().zip(given).map(|(field, given)| {
            let read = |value| self.read(value, &field.schema, depth + 1);
            let value = match (given, &field.default) {
                (Some(value), _) => read(value),
                (None, Some(default)) => self.default(default, &field.schema),
                (None, None) => {
                    read(Json::NULL).map_err(|_| Unfit::new("is missing, and has no default"))
                }
            };
            Ok((field.name.clone(), value.map_err(|why| why.within(&field.name))?))
        });
        fields.collect::<Result<_, _>>().map(Value::Record)
    }

    /// A schema spells bytes its own way, so the library reads a default.
    fn default(&self, default: &serde_json::Value, schema: &Schema) -> Result<Value, Unfit> {
        let value = Value::try_from(default.clone())
            .and_then(|value| value.resolve_with_names(schema, self.names.get_names()));
        value.map_err(|_| Unfit::new("is missing, and its default does not fit its type"))
    }

    fn read_union(
        &self,
        value: Json<'_>,
        branches: &[Schema],
        depth: usize,
    ) -> Result<Value, Unfit> {
        let named = value.get(TYPE).and_then(|name| {
            branches.iter().position(|branch| name.is_str(&self.type_name(branch)))
        });
        let in_branch = |index: usize, value| {
            Ok(Value::Union(index as u32, Box::new(self.read(value, &branches[index], depth + 1)?)))
        };
        if let Some(index) = named {
            return in_branch(index, Json::trusted(&without_type(value)));
        }
        let mut unfit = None;
        for (index, branch) in branches.iter().enumerate() {
            if (*branch == Schema::Null) == (value.kind() == Kind::Null) {
                match in_branch(index, value) {
                    Err(why) => unfit = unfit.or(Some(why)),
                    fits => return fits,
                }
            }
        }
        Err(unfit.unwrap_or_else(|| Unfit::needing("a branch of its union", value)))
    }

    fn type_name(&self, schema: &Schema) -> String {
        let schema = self.resolved(schema);
        match schema.name() {
            Some(name) => name.to_string(),
            None => format!("{:?}", apache_avro::schema::SchemaKind::from(schema)).to_lowercase(),
        }
    }
}

impl Codec for Datum {
    fn decode(&self, body: &[u8], max_bytes: usize) -> Result<Vec<u8>, RowError> {
        super::decode::decode(self, body, max_bytes)
    }

    fn encode(&self, value: Json<'_>, _: Option<u32>) -> Result<Vec<u8>, String> {
        let value = self.read(value, self.root, 0);
        let value =
            value.map_err(|unfit| format!("{unfit} (Avro {})", self.type_name(self.root)))?;
        // The library's errors quote values.
        self.writer.write_value_to_vec(value).map_err(|_| "it does not fit its Avro schema".into())
    }
}

/// The library would respell a UUID, and gives the others no more than the type beneath has.
fn keep_only_decimals(schema: &mut serde_json::Value) {
    match schema {
        serde_json::Value::Array(items) => items.iter_mut().for_each(keep_only_decimals),
        serde_json::Value::Object(fields) => {
            fields.retain(|name, value| name != "logicalType" || *value == "decimal");
            let inner = fields.iter_mut().filter(|(name, _)| *name != "default");
            inner.for_each(|(_, value)| keep_only_decimals(value));
        }
        _ => {}
    }
}

/// Nothing if a digit would be lost.
fn decimal(value: Json<'_>, schema: &DecimalSchema) -> Option<Decimal> {
    let number: BigDecimal = value.scalar_text().filter(|text| text.len() < 4096)?.parse().ok()?;
    // Scaling by a vast exponent would take as vast a time.
    let scaled = (number.fractional_digit_count().abs() < 4096)
        .then(|| number.with_scale(schema.scale as i64))
        .filter(|scaled| *scaled == number && scaled.digits() <= schema.precision.get() as u64)?;
    let bytes = scaled.into_bigint_and_exponent().0.to_signed_bytes_be();
    match &schema.inner {
        InnerDecimalSchema::Fixed(fixed) if bytes.len() > fixed.size => None,
        _ => Decimal::new(bytes).ok(),
    }
}

fn write_typed(name: &str, value: Json<'_>, out: &mut Vec<u8>) {
    let mut object = Composer::object(out);
    json::write_str(object.field(TYPE), name);
    if value.kind() != Kind::Object {
        object.field(VALUE).extend_from_slice(value.bytes());
    }
    value.members().for_each(|(key, own)| object.raw_field(key).extend_from_slice(own.bytes()));
    object.end();
}

fn without_type(typed: Json<'_>) -> Vec<u8> {
    if let Some(value) = typed.get(VALUE).filter(|_| typed.members().count() == 2) {
        return value.bytes().to_vec();
    }
    let mut out = Vec::new();
    let mut object = Composer::object(&mut out);
    for (key, value) in typed.members().filter(|(key, _)| !key.is_str(TYPE)) {
        object.raw_field(key).extend_from_slice(value.bytes());
    }
    object.end();
    out
}
