//! The schemas as published. An editor sees a file before its `${…}` are replaced.

use faucet_core::{Descriptor, Registry};
use schemars::Schema;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Map, Value, json};

use super::{BY_TYPE, alternatives, closed, constants, is_free, of_type, types};
use crate::grammar;

/// The schema of a whole pipeline file, with every type in the registry.
pub fn of_pipeline(registry: &Registry) -> Value {
    let mut definitions = Map::new();
    define("source", &registry.sources, &mut definitions);
    define("sink", &registry.sinks, &mut definitions);
    define("transform", &registry.transforms, &mut definitions);
    let has_filter = definitions.contains_key("transform.filter");
    let mut file = closed(grammar::file_schema);
    file["patternProperties"] = json!({"^x-": {}});
    file["$defs"] = definitions.into();
    let link = |schema: &mut Schema| {
        let config = schema.pointer_mut("/properties/config").and_then(Value::as_object_mut);
        if let Some(Value::String(role)) = config.and_then(|config| config.remove(BY_TYPE)) {
            schema.insert("$ref".to_owned(), format!("#/$defs/{role}").into());
        } else if schema.remove(BY_TYPE).is_some() && has_filter {
            let choices = json!([{"$ref": "#/$defs/transform.filter"}, {"const": grammar::ELSE}]);
            schema.insert("anyOf".to_owned(), choices);
        }
    };
    for_editors("faucet pipeline", transformed(file, link))
}

/// Defines `ROLE.TYPE` for each config, and `ROLE` to choose among them by `type`.
fn define<T: ?Sized>(role: &str, known: &[Descriptor<T>], definitions: &mut Map<String, Value>) {
    let names: Vec<_> = known.iter().map(|descriptor| descriptor.name).collect();
    let mut cases = vec![json!({"properties": {"type": {"enum": names}}})];
    for descriptor in known {
        let (name, mut schema) = (format!("{role}.{}", descriptor.name), of_type(descriptor));
        let mut then = json!({"properties": {"config": {"$ref": format!("#/$defs/{name}")}}});
        if !super::required(&schema).is_empty() {
            then["required"] = json!(["config"]);
        } else if schema["type"] == "object" {
            schema["type"] = json!(["object", "null"]);
        }
        let chosen =
            json!({"properties": {"type": {"const": descriptor.name}}, "required": ["type"]});
        cases.push(json!({"if": chosen, "then": then}));
        let link_to_itself = |part: &mut Schema| {
            if let Some(target) = part.get_mut("$ref") {
                *target = format!("#/$defs/{name}").into();
            }
        };
        let schema = transformed(schema, link_to_itself);
        definitions.insert(name, schema);
    }
    definitions.insert(role.to_owned(), json!({"allOf": cases}));
}

/// Makes a document of a schema, in which `${…}` may stand for a number, a flag or a name.
pub fn for_editors(title: &str, schema: Value) -> Value {
    let allow = |schema: &mut Schema| {
        let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
        fields.into_iter().flat_map(Map::values_mut).for_each(allow_placeholder);
        for keyword in ["items", "additionalProperties"] {
            schema.get_mut(keyword).into_iter().for_each(allow_placeholder);
        }
    };
    let mut document = Map::new();
    document.insert("$schema".into(), "https://json-schema.org/draft/2020-12/schema".into());
    document.insert("title".into(), title.into());
    if let Value::Object(keywords) = transformed(schema, allow) {
        document.extend(keywords);
    }
    document.into()
}

fn allow_placeholder(field: &mut Value) {
    let choices = alternatives(field);
    let takes_text = |choice: &&Value| {
        is_free(choice) || (types(choice).contains(&"string") && constants(choice).is_empty())
    };
    let takes_scalar = |choice: &&Value| {
        !constants(choice).is_empty()
            || types(choice).iter().any(|kind| ["integer", "number", "boolean"].contains(kind))
    };
    if field.get("const").is_some()
        || choices.iter().any(takes_text)
        || !choices.iter().any(takes_scalar)
    {
        return;
    }
    let Value::Object(mut strict) = field.take() else { return };
    let notes = ["description", "default"].map(|note| strict.shift_remove_entry(note));
    *field = Value::Object(notes.into_iter().flatten().collect());
    field["anyOf"] = json!([strict, {"type": "string", "pattern": "\\$\\{.+\\}"}]);
}

fn transformed(schema: Value, change: impl FnMut(&mut Schema)) -> Value {
    let mut schema = Schema::try_from(schema).expect("a generated schema is an object");
    RecursiveTransform(change).transform(&mut schema);
    schema.to_value()
}
