//! Protobuf messages as JSON, under the field names of their `.proto` file.
//!
//! It is Protobuf's own JSON mapping but for three things that steps need: 64-bit integers are
//! numbers, fields at their default are there, and fields that the schema lacks are kept.

mod size;

use std::path::Path;

use faucet_core::RowError;
use faucet_core::codec::{Codec, ProtobufSchema, too_large, undecodable};
use faucet_core::json::{self, Composer, Json, Kind as JsonKind};
use prost_reflect::prost::Message;
use prost_reflect::{
    Cardinality, DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor,
    ReflectMessage, SerializeOptions, Value,
};

use crate::scalar::{self, Unfit};

/// Holds a message's unknown fields and extensions, as base64 of their wire form.
const UNKNOWN: &str = "$unknown";
/// Protobuf's libraries read no deeper.
const MAX_DEPTH: usize = 100;

pub struct Protobuf(MessageDescriptor);

impl Protobuf {
    pub fn load(ProtobufSchema { file, message }: &ProtobufSchema) -> Result<Self, String> {
        let (content, name) = (scalar::read_file(file)?, file.display());
        let pool = match file.extension().is_some_and(|extension| extension == "proto") {
            true => compile(file).map_err(|error| format!("cannot compile {name}: {error}"))?,
            false => DescriptorPool::decode(&content[..])
                .map_err(|error| format!("{name} is not a descriptor set: {error}"))?,
        };
        pool.get_message_by_name(message).map(Self).ok_or_else(|| {
            let own = pool.all_messages().filter(|own| !own.is_map_entry() && !is_google(own));
            let names: Vec<_> = own.take(20).map(|own| own.full_name().to_owned()).collect();
            format!("{name} has no message {message:?}; it has {}", names.join(", "))
        })
    }
}

fn compile(file: &Path) -> Result<DescriptorPool, String> {
    let file = file.canonicalize().map_err(|error| faucet_core::cause(&error))?;
    // An import's path starts at the root of the project, which is somewhere above the file.
    let compiled = protox::Compiler::new(file.ancestors().skip(1))
        .and_then(|mut compiler| Ok(compiler.open_file(&file)?.descriptor_pool()));
    // Only this form has the line.
    compiled.map_err(|error| format!("{error:?}"))
}

fn is_google(message: &MessageDescriptor) -> bool {
    message.package_name() == "google.protobuf"
}

/// Whether the library gives it a JSON form of its own, as it does a `Timestamp`. That of `Any`
/// would need the inner schema, and drop what it lacks.
fn is_well_known(message: &MessageDescriptor) -> bool {
    let name = message.name();
    is_google(message)
        && (["Timestamp", "Duration", "Struct", "FieldMask"].contains(&name)
            || (name.ends_with("Value") && name != "EnumValue"))
}

impl Codec for Protobuf {
    fn decode(&self, body: &[u8], max_bytes: usize) -> Result<Vec<u8>, RowError> {
        if size::is_over(&self.0, body, max_bytes) {
            return Err(too_large(max_bytes));
        }
        let message = DynamicMessage::decode(self.0.clone(), body).map_err(|error| {
            undecodable(format!("the body is not a valid {}: {error}", self.0.full_name()))
        })?;
        let mut out = Vec::with_capacity(2 * body.len() + 64);
        write_message(message, max_bytes, &mut out)?;
        if out.len() > max_bytes { Err(too_large(max_bytes)) } else { Ok(out) }
    }

    fn encode(&self, value: Json<'_>, _: Option<u32>) -> Result<Vec<u8>, String> {
        let message = read_message(value, &self.0, 0);
        Ok(message.map_err(|unfit| format!("{unfit} ({})", self.0.full_name()))?.encode_to_vec())
    }
}

fn write_message(
    mut message: DynamicMessage,
    most: usize,
    out: &mut Vec<u8>,
) -> Result<(), RowError> {
    let descriptor = message.descriptor();
    if is_well_known(&descriptor) {
        let invalid = |why: &dyn std::fmt::Display| {
            undecodable(format!("the body has an invalid {}: {why}", descriptor.full_name()))
        };
        if message.unknown_fields().next().is_some() {
            return Err(invalid(&"it has an unknown field"));
        }
        let options = SerializeOptions::new().stringify_64_bit_integers(false);
        let written =
            message.serialize_with_options(&mut serde_json::Serializer::new(out), &options);
        return written.map_err(|error| invalid(&error));
    }
    let mut object = Composer::object(out);
    for field in descriptor.fields() {
        let default =
            || (!field.supports_presence()).then(|| Value::default_value_for_field(&field));
        if let Some(value) = message.take_field(&field).or_else(default) {
            write_value(value, &field.kind(), most, object.field(field.name()))?;
        }
    }
    let rest = message.encode_to_vec();
    if !rest.is_empty() {
        json::write_base64(object.field(UNKNOWN), &rest);
    }
    object.end();
    Ok(())
}

fn write_value(value: Value, kind: &Kind, most: usize, out: &mut Vec<u8>) -> Result<(), RowError> {
    match value {
        Value::Bool(flag) => json::write(out, &flag),
        Value::I32(n) => json::write(out, &n),
        Value::I64(n) => json::write(out, &n),
        Value::U32(n) => json::write(out, &n),
        Value::U64(n) => json::write(out, &n),
        Value::F32(float) => scalar::write_float(float, out),
        Value::F64(float) => scalar::write_float(float, out),
        Value::String(text) => json::write_str(out, &text),
        Value::Bytes(bytes) => json::write_base64(out, &bytes),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|own| own.get_value(number)) {
            Some(known) => json::write_str(out, known.name()),
            None => json::write(out, &number),
        },
        Value::Message(message) => write_message(message, most, out)?,
        Value::List(items) => {
            let mut array = Composer::array(out);
            items.into_iter().try_for_each(|item| write_value(item, kind, most, array.item()))?;
            array.end();
        }
        Value::Map(entries) => {
            let kind = kind.as_message().expect("a map has entries").map_entry_value_field().kind();
            // The library's order differs from run to run.
            let mut entries: Vec<_> = entries.into_iter().collect();
            entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            let mut object = Composer::object(out);
            for (key, value) in entries {
                write_value(value, &kind, most, object.field(&key_text(key)))?;
            }
            object.end();
        }
    }
    if out.len() > most { Err(too_large(most)) } else { Ok(()) }
}

fn key_text(key: MapKey) -> String {
    match key {
        MapKey::Bool(flag) => flag.to_string(),
        MapKey::I32(n) => n.to_string(),
        MapKey::I64(n) => n.to_string(),
        MapKey::U32(n) => n.to_string(),
        MapKey::U64(n) => n.to_string(),
        MapKey::String(text) => text,
    }
}

fn read_message(
    value: Json<'_>,
    descriptor: &MessageDescriptor,
    depth: usize,
) -> Result<DynamicMessage, Unfit> {
    let unfit = || Unfit::needing(descriptor.full_name(), value);
    if is_well_known(descriptor) {
        let mut text = serde_json::Deserializer::from_slice(value.bytes());
        return DynamicMessage::deserialize(descriptor.clone(), &mut text).map_err(|_| unfit());
    }
    if value.kind() != JsonKind::Object {
        return Err(unfit());
    }
    if depth > MAX_DEPTH {
        return Err(Unfit::new("nests too deep"));
    }
    let mut message = DynamicMessage::new(descriptor.clone());
    for (key, value) in value.members() {
        let name = key.as_str().unwrap_or_default();
        set_field(&mut message, descriptor, &name, value, depth).map_err(|why| why.within(name))?;
    }
    let is_lacking = |field: &FieldDescriptor| {
        field.cardinality() == Cardinality::Required && !message.has_field(field)
    };
    match descriptor.fields().find(is_lacking) {
        Some(field) => Err(Unfit::new("is required, and missing").within(field.name())),
        None => Ok(message),
    }
}

fn set_field(
    message: &mut DynamicMessage,
    descriptor: &MessageDescriptor,
    name: &str,
    value: Json<'_>,
    depth: usize,
) -> Result<(), Unfit> {
    if name == UNKNOWN {
        let merged = scalar::bytes(value).and_then(|bytes| message.merge(&bytes[..]).ok());
        return merged.ok_or_else(|| Unfit::needing("base64 of Protobuf fields", value));
    }
    let field =
        descriptor.get_field_by_name(name).or_else(|| descriptor.get_field_by_json_name(name));
    let field = field.ok_or_else(|| Unfit::new("is not in the schema"))?;
    let kind = field.kind();
    let holds_null =
        kind.as_message().is_some_and(|own| own.full_name() == "google.protobuf.Value");
    let value = match value.kind() {
        JsonKind::Null if !holds_null || field.is_list() => return Ok(()),
        JsonKind::Array if field.is_list() => {
            let item = |(at, item)| read_value(item, &kind, depth).map_err(|why| why.within(at));
            Value::List(value.elements().enumerate().map(item).collect::<Result<_, _>>()?)
        }
        JsonKind::Object if field.is_map() => read_map(value, &kind, depth)?,
        _ if field.is_list() => return Err(Unfit::needing("an array", value)),
        _ if field.is_map() => return Err(Unfit::needing("an object", value)),
        _ => read_value(value, &kind, depth)?,
    };
    // Setting it would clear the other in silence.
    let rival = field
        .containing_oneof()
        .and_then(|oneof| oneof.fields().find(|other| *other != field && message.has_field(other)));
    if let Some(rival) = rival {
        return Err(Unfit::new(format!("cannot be set beside {:?}, in one oneof", rival.name())));
    }
    message.set_field(&field, value);
    Ok(())
}

fn read_map(object: Json<'_>, kind: &Kind, depth: usize) -> Result<Value, Unfit> {
    let entry = kind.as_message().expect("a map has entries");
    let (keys, values) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
    let entry = |(key, value): (Json<'_>, _)| {
        let key = match (&keys, key.as_str().as_deref()) {
            (Kind::Bool, Some(flag @ ("true" | "false"))) => Value::Bool(flag == "true"),
            _ => read_value(key, &keys, depth)?,
        };
        Ok((key.into_map_key().expect("it has a key's type"), read_value(value, &values, depth)?))
    };
    object.members().map(entry).collect::<Result<_, _>>().map(Value::Map)
}

fn read_value(value: Json<'_>, kind: &Kind, depth: usize) -> Result<Value, Unfit> {
    // Protobuf's own JSON puts integers in quotes.
    let number = match value.bytes() {
        [b'"', digits @ .., b'"'] => Json::trusted(digits),
        _ => value,
    };
    let read = match kind {
        Kind::Message(inner) => return read_message(value, inner, depth + 1).map(Value::Message),
        Kind::Bool => scalar::boolean(value).map(Value::Bool),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => scalar::integer(number).map(Value::I32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => scalar::integer(number).map(Value::I64),
        Kind::Uint32 | Kind::Fixed32 => scalar::integer(number).map(Value::U32),
        Kind::Uint64 | Kind::Fixed64 => scalar::integer(number).map(Value::U64),
        Kind::Float => scalar::float(value).map(Value::F32),
        Kind::Double => scalar::float(value).map(Value::F64),
        Kind::String => value.as_str().map(|text| Value::String(text.into_owned())),
        Kind::Bytes => scalar::bytes(value).map(|bytes| Value::Bytes(bytes.into())),
        Kind::Enum(names) => match value.as_str() {
            Some(name) => names.get_value_by_name(&name).map(|known| known.number()),
            None => scalar::integer(value),
        }
        .map(Value::EnumNumber),
    };
    read.ok_or_else(|| Unfit::needing(format_args!("a valid {kind:?}"), value))
}
