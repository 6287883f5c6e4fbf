//! The fingerprint that faucet 0.1.0 stored: a hash of the `Debug` text of its config structs.
//!
//! That text is made again here from the written settings, so that today's structs are free to
//! change. Settings that 0.1.0 did not have give no fingerprint, and so count as a change.

use std::time::Duration;

use faucet_core::json::Literal;
use faucet_core::{Path, Recipe, Secret, parse_config};
use serde_json::Value;

use super::fingerprint::{TRANSPORT, sorted};
use super::hash;

/// A line for each struct: a name, and its text with `<KIND=DEFAULT>` for each field's value.
const LAYOUTS: &str = include_str!("first_release.txt");

pub fn settings(recipe: &Recipe, partitions: &[String]) -> Option<u64> {
    let Value::Object(mut sink) = sorted(&recipe.sink, &TRANSPORT) else { return None };
    let mut take = |key| sink.remove(key).unwrap_or_default();
    let (stream, key) = (show("?template", &take("stream"))?, take("partition_key"));
    let (key, header_fields) = (show("?template", &key)?, take("header_fields"));
    let header_fields = show("*path", &header_fields).unwrap_or_else(|| "[]".to_owned());
    let (producer, batch_headers) = (take("producer_name"), take("batch_headers") == true);
    let _not_hashed = [take("super_stream"), take("sort_by"), take("compression")];
    let shape = show("shape", &sink.into())?;
    let own = format!("{stream} {partitions:?} {key} {shape} {header_fields}");
    let upstream = upstream(recipe)?.to_le_bytes();
    let (producer, own) = (ended(producer.as_str()?), ended(&own));
    Some(hash(&[&upstream[..], &producer, &own, &[batch_headers.into()]].concat()))
}

fn upstream(recipe: &Recipe) -> Option<u64> {
    let sources = joined(recipe.sources.iter().map(|(kind, config)| match kind.as_str() {
        "csv" | "jsonl" => show("file", config),
        kind => show(kind, config),
    }))?;
    let steps = joined(recipe.steps.iter().map(|(kind, config)| {
        Some(format!("Step {{ kind: {kind:?}, transform: {} }}", show(kind, config)?))
    }))?;
    let mut bytes = ended(&format!("[{sources}] [{steps}] {}", recipe.max_record_bytes));
    bytes.extend((recipe.steps.len() as u64).to_le_bytes());
    for (_, config) in &recipe.steps {
        let salt = parse_config::<Secret>(&config["salt"]).ok();
        bytes.extend(u64::from(salt.is_some()).to_le_bytes());
        bytes.extend(salt.iter().flat_map(|salt| ended(salt.expose())));
    }
    Some(hash(&bytes))
}

/// Text as Rust's `Hash` fed it.
fn ended(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0xff]].concat()
}

fn joined(parts: impl Iterator<Item = Option<String>>) -> Option<String> {
    Some(parts.collect::<Option<Vec<_>>>()?.join(", "))
}

/// A kind may start with `?` for an option, `!` for one that may hold null, `*` for a list or `%`
/// for a map.
fn show(kind: &str, value: &Value) -> Option<String> {
    let text = value.as_str();
    Some(match (kind, kind.split_at_checked(1)?) {
        (_, ("?", _)) if value.is_null() => "None".to_owned(),
        (_, ("?" | "!", kind)) => format!("Some({})", show(kind, value)?),
        (_, ("*", kind)) => {
            format!("[{}]", joined(value.as_array()?.iter().map(|item| show(kind, item)))?)
        }
        (_, ("%", kind)) => {
            let entry = |(key, value)| Some(format!("{key:?}: {}", show(kind, value)?));
            format!("{{{}}}", joined(value.as_object()?.iter().map(entry))?)
        }
        ("plain", _) => value.to_string(),
        ("text", _) => format!("{:?}", text?),
        ("secret", _) => "\"***\"".to_owned(),
        ("literal", _) => Literal::from(value).json().to_string(),
        ("name", _) => variant(text.or(value.is_null().then_some("null"))?),
        ("path", _) => path(text?)?,
        ("template", _) => template(text?)?,
        ("value", _) => value_template(value)?,
        ("seconds", _) => {
            format!("Seconds({:?})", Duration::try_from_secs_f64(value.as_f64()?).ok()?)
        }
        ("symbol", _) if matches!(text?, "\\t" | "tab") => "Symbol(9)".to_owned(),
        ("symbol", _) => format!("Symbol({})", text?.bytes().next()?),
        ("charset", _) => {
            let labels = [text?.to_owned(), text?.replace('_', "-"), text?.replace(['-', '_'], "")];
            let known = |label: &String| encoding_rs::Encoding::for_label(label.as_bytes());
            format!("Charset(Encoding {{ name: {:?}, .. }})", labels.iter().find_map(known)?.name())
        }
        ("urls", _) if value.is_array() => format!("Several({})", show("*secret", value)?),
        ("urls", _) => format!("One({})", show("secret", value)?),
        ("auth", _) if value["type"] == "plain" => show("login", &value["config"])?,
        ("auth", _) => show("name", &value["type"])?,
        ("creation", _) if value.is_boolean() => format!("Plain({value})"),
        ("creation", _) => show("create", value)?,
        _ => structure(kind, value)?,
    })
}

fn structure(name: &str, value: &Value) -> Option<String> {
    let mut rest = LAYOUTS.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    let (mut unused, mut shown) = (value.as_object()?.clone(), String::new());
    while let Some((before, after)) = rest.split_once('<') {
        let (slot, field) =
            (after.split_once('>')?, before.strip_suffix(": ")?.rsplit(' ').next()?);
        let (kind, default) = slot.0.split_once('=').unwrap_or((slot.0, "null"));
        let written = unused.remove(if field == "kind" { "type" } else { field });
        shown += before;
        shown += &match written {
            None if kind.starts_with('!') => "None".to_owned(),
            None => show(kind, &default.parse().ok()?)?,
            Some(written) => show(kind, &written)?,
        };
        rest = slot.1;
    }
    unused.is_empty().then(|| shown + rest)
}

fn variant(written: &str) -> String {
    let name = match written {
        "json_lines" => "jsonl",
        "json_array" => "json",
        "plaintext" => "string",
        "raw" => "bytes",
        "." => "point",
        "," => "comma",
        name => name,
    };
    let capital = |word: &str| word.split_at_checked(1).map(|(a, b)| a.to_uppercase() + b);
    name.split('_').filter_map(capital).collect()
}

fn path(text: &str) -> Option<String> {
    let path: Path = text.parse().ok()?;
    let target = match (path.segments(), path.metadata_name()) {
        (Some(segments), _) => format!("Payload({segments:?})"),
        (None, Some(_)) => "Metadata".to_owned(),
        (None, None) => format!("Query({:?})", serde_json_path::JsonPath::parse(text).ok()?),
    };
    Some(format!("Path {{ text: {text:?}, target: {target} }}"))
}

fn template(text: &str) -> Option<String> {
    let fixed = |text: &str| (!text.is_empty()).then(|| format!("Text({text:?})"));
    let (mut parts, mut rest) = (Vec::new(), text);
    while let Some((before, opened)) = rest.split_once("{{") {
        let (inside, after) = opened.split_once("}}")?;
        parts.extend(fixed(before));
        parts.push(format!("Value({})", path(inside.trim())?));
        rest = after;
    }
    parts.extend(fixed(rest));
    Some(format!("Template {{ text: {text:?}, parts: [{}] }}", parts.join(", ")))
}

fn value_template(value: &Value) -> Option<String> {
    let text = show("literal", value)?;
    Some(match value {
        _ if !text.contains("{{") => format!("Constant({:?})", text.as_bytes()),
        Value::Array(_) => format!("Array({})", show("*value", value)?),
        Value::Object(fields) => {
            let field = |(key, value)| Some(format!("({key:?}, {})", value_template(value)?));
            format!("Object([{}])", joined(fields.iter().map(field))?)
        }
        _ => format!("Text({})", template(value.as_str()?)?),
    })
}
