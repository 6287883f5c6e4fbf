//! Text for people, made from the schemas: the reference pages and `faucet init`'s file.

mod reference;
mod starter;

use faucet_core::Descriptor;
use indexmap::IndexMap;
pub use reference::pages;
use serde_json::Value;
pub use starter::starter;

use crate::schema::{self, alternatives, properties, required, types};

/// What a type does, in one sentence.
pub fn summary<T: ?Sized>(descriptor: &Descriptor<T>) -> String {
    let sentence = first_sentence(description(&schema::of_type(descriptor)));
    match descriptor.fixed {
        Some((key, value)) => format!("{} (`{key}: {value}`).", sentence.trim_end_matches('.')),
        None => sentence,
    }
}

fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn first_sentence(text: &str) -> String {
    let text = one_line(text);
    text.split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned()
}

/// One key of a map, gathered from all the variants that have it.
#[derive(Default)]
struct Key<'a> {
    description: &'a str,
    default: Option<&'a Value>,
    examples: &'a [Value],
    is_required: bool,
    choices: Vec<&'a Value>,
    /// The names that it takes, and what each means.
    meanings: Vec<(&'a str, &'a str)>,
}

fn keys<'a>(choices: &[&'a Value]) -> IndexMap<&'a str, Key<'a>> {
    let mut maps = choices.to_vec();
    maps.retain(|choice| types(choice).contains(&"object"));
    let tag = schema::tag(&maps);
    let mut keys = IndexMap::<_, Key<'_>>::new();
    for (variant, (name, field)) in
        maps.iter().flat_map(|map| properties(map).map(move |key| (*map, key)))
    {
        let key = keys.entry(name).or_default();
        key.is_required = maps.iter().all(|map| required(map).contains(&name));
        key.default = field.get("default").filter(|default| !default.is_null());
        key.examples = field["examples"].as_array().map_or(&[], Vec::as_slice);
        key.choices.extend(alternatives(field));
        if tag == Some(name) {
            key.meanings.extend(field["const"].as_str().map(|name| (name, description(variant))));
            continue;
        }
        key.description = description(field);
        if key.description.is_empty() && maps.len() > 1 && properties(variant).count() == 1 {
            key.description = description(variant);
        }
        key.meanings = meanings(field);
    }
    keys
}

fn meanings(schema: &Value) -> Vec<(&str, &str)> {
    let choices = alternatives(schema).into_iter().filter(|choice| !std::ptr::eq(*choice, schema));
    choices.filter_map(|choice| Some((choice["const"].as_str()?, description(choice)))).collect()
}
