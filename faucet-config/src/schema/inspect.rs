//! Questions about a schema made by [`super::closed`].

use std::borrow::Cow;

use serde_json::{Value, json};

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The schemas of which a value must fit one.
pub fn alternatives(schema: &Value) -> Vec<&Value> {
    match schema.get("oneOf").or_else(|| schema.get("anyOf")) {
        Some(choices) => list(choices).flat_map(alternatives).collect(),
        None => vec![schema],
    }
}

pub fn types(schema: &Value) -> Vec<&str> {
    list(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str).collect()
}

/// The only values allowed, if the schema lists them.
pub fn constants(schema: &Value) -> Vec<&Value> {
    list(&schema["enum"]).chain(schema.get("const")).collect()
}

pub fn properties(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = schema["properties"].as_object().into_iter().flatten();
    fields.map(|(name, schema)| (name.as_str(), schema))
}

pub fn required(schema: &Value) -> Vec<&str> {
    list(&schema["required"]).filter_map(Value::as_str).collect()
}

/// A field that holds one or more of the map that it is in, with that map's schema filled in.
pub fn unfolded<'a>(field: &'a Value, map: &'a Value) -> Cow<'a, Value> {
    if field["items"]["$ref"] == "#" {
        return Cow::Owned(json!({"type": "array", "items": map}));
    }
    Cow::Borrowed(if alternatives(field)[0]["$ref"] == "#" { map } else { field })
}

/// Whether any value fits.
pub fn is_free(schema: &Value) -> bool {
    *schema != false && types(schema).is_empty() && constants(schema).is_empty()
}

/// The key whose value tells the choices apart, as `type` does for `auth`.
pub fn tag<'a>(choices: &[&'a Value]) -> Option<&'a str> {
    let names_variant =
        |name: &&str| choices.iter().all(|choice| choice["properties"][name]["const"].is_string());
    required(choices.first()?).into_iter().find(names_variant)
}

/// What fits, in words.
pub fn described(choices: &[&Value]) -> String {
    let mut words: Vec<String> = Vec::new();
    for word in choices.iter().flat_map(|choice| words_for(choice)) {
        if !words.contains(&word) {
            words.push(word);
        }
    }
    match words.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => "nothing".to_owned(),
    }
}

fn words_for(choice: &Value) -> Vec<String> {
    if is_free(choice) {
        return vec!["any value".to_owned()];
    }
    let listed = constants(choice);
    if !listed.is_empty() {
        let listed = listed.into_iter().filter(|value| !value.is_null());
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        return listed.map(|value| format!("`{}`", word(value))).collect();
    }
    let word = |kind| match kind {
        "string" => Some("text"),
        "integer" => Some("a whole number"),
        "number" => Some("a number"),
        "boolean" => Some("true or false"),
        "array" => Some("a list"),
        "object" => Some("a map"),
        _ => None,
    };
    types(choice).into_iter().filter_map(word).map(str::to_owned).collect()
}
