//! Reads a tree as its JSON Schema says, and reports every way in which it does not fit.
//!
//! The schema must choose how each scalar is read before anything can be validated, so structure
//! is checked on the same walk. Bounds and patterns are left to the `jsonschema` crate.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::problem::{Findings, advice, closest};
use crate::schema::{self, BY_TYPE, alternatives, constants, properties, types};
use crate::tree::{At, Kind, Scalar};
use crate::{redact, scalar};

const BOUNDS: [&str; 13] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
];

/// The node as JSON, if it fits.
pub fn value(at: &At<'_>, schema: &Value, findings: &mut Findings) -> Option<Value> {
    let before = findings.errors.len();
    let value = read(at, schema, findings);
    (findings.errors.len() == before).then_some(value)
}

pub fn typed<T: DeserializeOwned>(
    at: &At<'_>,
    schema: &Value,
    findings: &mut Findings,
) -> Option<T> {
    let value = value(at, schema, findings)?;
    let parsed = faucet_core::parse_config(&value);
    parsed.map_err(|error| findings.reject(at, error)).ok()
}

fn read(at: &At<'_>, schema: &Value, findings: &mut Findings) -> Value {
    if schema.get(BY_TYPE).is_some() {
        return Value::Null;
    }
    if let Kind::Unresolved(why) = &at.node.kind {
        findings.error(at, why);
        return Value::Null;
    }
    let choices = alternatives(schema);
    let fitting = match &at.node.kind {
        Kind::Scalar(scalar) => read_scalar(scalar, &choices).map(|(value, choice)| {
            check_bounds(at, choice, &value, findings);
            if choice["writeOnly"] != true {
                return value;
            }
            findings.secrets.push(scalar.text.clone());
            match value {
                Value::String(_) if findings.masks_secrets => redact::MASK.into(),
                Value::String(text) if !scalar.files.is_empty() => {
                    json!({"text": text, "files": scalar.files})
                }
                value => value,
            }
        }),
        Kind::List(_) => read_collection(at, &of_type(&choices, "array"), findings),
        _ => read_collection(at, &of_type(&choices, "object"), findings),
    };
    fitting.unwrap_or_else(|| {
        findings.error(at, mismatch(at, &choices));
        Value::Null
    })
}

fn of_type<'s>(choices: &[&'s Value], kind: &str) -> Vec<&'s Value> {
    let admits = |choice: &&Value| schema::is_free(choice) || types(choice).contains(&kind);
    choices.iter().copied().filter(admits).collect()
}

/// Prefers a listed name, then the type that the text looks like, then any that it can be.
fn read_scalar<'s>(scalar: &Scalar, choices: &[&'s Value]) -> Option<(Value, &'s Value)> {
    let natural = scalar::natural_type(scalar);
    let named = |choice: &Value| {
        let spelled = |constant: &&Value| match constant {
            Value::String(name) => *name == scalar.text,
            other => scalar.text.parse::<Value>().is_ok_and(|value| value == **other),
        };
        constants(choice).into_iter().find(spelled).cloned()
    };
    let read_as = |choice: &Value, kind: &str| {
        let open = kind == "null" || constants(choice).is_empty();
        let admitted = |own: &&str| *own == kind || (*own, kind) == ("number", "integer");
        (open && types(choice).iter().any(admitted)).then(|| scalar::read_as(scalar, kind))?
    };
    let first = |reading: &dyn Fn(&Value) -> Option<Value>| {
        choices.iter().find_map(|choice| Some((reading(choice)?, *choice)))
    };
    let kinds = [natural, "string", "integer", "number", "boolean", "null", "object", "array"];
    first(&named)
        .or_else(|| first(&|choice| schema::is_free(choice).then(|| scalar::free(scalar))))
        .or_else(|| kinds.iter().find_map(|kind| first(&|choice| read_as(choice, kind))))
        .filter(|(value, choice)| !value.is_object() || schema::required(choice).is_empty())
}

/// Reads a list or map as the choice that fits it, or else as the one that it comes nearest to.
fn read_collection(at: &At<'_>, choices: &[&Value], findings: &mut Findings) -> Option<Value> {
    if let Some(tag) = schema::tag(choices) {
        return Some(read_tagged(at, tag, choices, findings));
    }
    let entries = at.entries();
    let known = |choice: &Value| {
        entries.iter().filter(|(name, _)| choice["properties"].get(name).is_some()).count()
    };
    let trials = choices.iter().map(|choice| {
        let mut trial = findings.trial();
        let value = match at.node.kind {
            Kind::List(_) => read_list(at, choice, &mut trial),
            _ => read_map(at, choice, &mut trial),
        };
        if trial.errors.is_empty() {
            check_bounds(at, choice, &value, &mut trial);
        }
        (value, trial, known(choice))
    });
    let (value, trial, known) = trials.min_by_key(|(_, trial, known)| {
        (!trial.errors.is_empty(), std::cmp::Reverse(*known), trial.errors.len())
    })?;
    let all_closed = choices.iter().all(|choice| choice["additionalProperties"] == false);
    if known == 0 && all_closed && choices.len() > 1 && !entries.is_empty() {
        let keys = choices.iter().flat_map(|choice| properties(choice));
        let keys: Map<_, _> = keys.map(|(name, _)| (name.to_owned(), json!({}))).collect();
        let any = json!({"properties": keys, "additionalProperties": false});
        return Some(read_map(at, &any, findings));
    }
    findings.keep(trial);
    Some(value)
}

/// Reads a map whose key `tag` names its variant.
fn read_tagged(at: &At<'_>, tag: &str, choices: &[&Value], findings: &mut Findings) -> Value {
    let names: Vec<_> = choices.iter().map(|choice| &choice["properties"][tag]["const"]).collect();
    let Some(written) = at.get(tag) else {
        let names: Vec<_> = names.iter().filter_map(|name| name.as_str()).collect();
        findings.error(at, format!("the key \"{tag}\" is missing; {}", advice("", &names)));
        return Value::Null;
    };
    let name = read(&written, &json!({"enum": names}), findings);
    let chosen = names.iter().position(|known| **known == name);
    chosen.map_or(Value::Null, |index| read_map(at, choices[index], findings))
}

fn read_list(at: &At<'_>, schema: &Value, findings: &mut Findings) -> Value {
    let item = |(index, item): (usize, &At<'_>)| {
        read(item, schema["prefixItems"].get(index).unwrap_or(&schema["items"]), findings)
    };
    at.items().iter().enumerate().map(item).collect()
}

fn read_map(at: &At<'_>, schema: &Value, findings: &mut Findings) -> Value {
    let known: Vec<_> = properties(schema).map(|(name, _)| name).collect();
    let mut missing = schema::required(schema);
    missing.retain(|name| at.node.child(name).is_none());
    let mut fields = Map::new();
    let mut after_secret = false;
    for (name, entry) in at.entries() {
        let field = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
        if *field != false {
            let field = &*schema::unfolded(field, schema);
            fields.insert(name.to_owned(), read(&entry, field, findings));
            after_secret = alternatives(field).iter().any(|choice| choice["writeOnly"] == true);
        } else if after_secret && entry.text() == Some("") {
            // This "key" is probably the rest of a password that has a comma in it.
            let message =
                "a key with no value follows a secret; put a value with a comma in quotes";
            findings.error_at(entry.node.origin, &at.key, message);
        } else {
            let shown = redact::key(name);
            let advice = if name.contains([':', '=']) {
                "write key: value, with a space after the colon".to_owned()
            } else {
                advice(name, &known)
            };
            missing.retain(|missing| Some(*missing) != closest(name, &known));
            let message = format!("unknown key \"{shown}\"; {advice}");
            findings.error_at(entry.node.origin, &at.key_of(&shown), message);
        }
    }
    for name in missing {
        findings.error(at, format!("the key \"{name}\" is missing"));
    }
    Value::Object(fields)
}

fn check_bounds(at: &At<'_>, schema: &Value, value: &Value, findings: &mut Findings) {
    let bound = |keyword: &&str| Some(((*keyword).to_owned(), schema.get(keyword)?.clone()));
    let bounds: Map<_, _> = BOUNDS.iter().filter_map(bound).collect();
    if bounds.is_empty() {
        return;
    }
    match jsonschema::draft202012::new(&Value::Object(bounds)) {
        Ok(validator) => validator
            .iter_errors(value)
            .for_each(|error| findings.error(at, error.masked_with("the value").to_string())),
        Err(error) => findings.error(at, format!("the schema of this key is faulty: {error}")),
    }
}

/// Says what was expected. It quotes a value only where a name was, since any other may be secret.
fn mismatch(at: &At<'_>, choices: &[&Value]) -> String {
    let names = choices.iter().flat_map(|choice| constants(choice)).filter_map(Value::as_str);
    let names: Vec<_> = names.collect();
    let expected = schema::described(choices);
    match &at.node.kind {
        Kind::Scalar(scalar) if scalar.is_null() => {
            let keys: Vec<_> = choices.iter().flat_map(|choice| schema::required(choice)).collect();
            match keys.first() {
                Some(key) => format!("the key \"{key}\" is missing"),
                None => format!("it has no value; expected {expected}"),
            }
        }
        Kind::Scalar(scalar) if !names.is_empty() => match closest(&scalar.text, &names) {
            Some(name) => format!("unknown value \"{}\"; did you mean \"{name}\"?", scalar.shown()),
            None => format!("unknown value \"{}\"; expected {expected}", scalar.shown()),
        },
        Kind::Scalar(_) => format!("expected {expected}"),
        Kind::List(_) => format!("expected {expected}, not a list"),
        _ => format!("expected {expected}, not a map"),
    }
}
