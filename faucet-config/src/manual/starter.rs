//! The file that `faucet init` writes. Each setting in a comment is one line, and is offered only
//! if the connector's own checks take it.

use std::path::Path;

use faucet_core::{Check, Descriptor, Pipeline, Registry};
use serde_json::Value;

use super::{Key, first_sentence, keys};
use crate::problem::Findings;
use crate::schema::{self, alternatives};
use crate::{Loader, yaml};

const QUEUE: &str = "faucet.starter";

const STEPS: &str = "  # Steps filter, change and enrich the records. `faucet list` shows them all.
  # transforms: [{type: filter, config: {path: id, op: gt, value: 5}}, {type: dedupe, config: {key: id}}]
";

const DLQ: &str = "  # A row that fails goes here, with the cause, and the run goes on.
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
";

const STATE: &str = "  # Keep the source's position, so that the next run goes on from there.
  # state: {type: file, config: {path: .faucet}}
";

const POISON: &str = "# resilience: {poison: {max_row_attempts: 3, action: dlq}}\n";
const METRICS: &str = "# observability: {prometheus: {listen: \"127.0.0.1:9464\"}}\n";

/// A pipeline from one type to another, with their other keys in comments.
pub fn starter(registry: &Registry, source: &str, sink: &str) -> Result<String, String> {
    let source = schema::find("source", source, &registry.sources, &registry.absent_sources)?;
    let sink = schema::find("sink", sink, &registry.sinks, &registry.absent_sinks)?;
    let (reader, writer) = (node(source), node(sink));
    // Starters share a queue, so that one run reads what another wrote. No run may feed itself.
    let writer = if reader.contains(QUEUE) { writer.replace(QUEUE, "faucet.copy") } else { writer };
    let has_dlq = registry.sinks.iter().any(|sink| sink.name == "file");
    let (dlq, poison) = if has_dlq { (DLQ, POISON) } else { ("", "") };
    let file = |source_keys: &str, sink_keys: &str, state: &str| {
        format!(
            "version: 1
pipeline:
  source:
{reader}{source_keys}
{STEPS}
  sink:
{writer}{sink_keys}
{dlq}{state}
{poison}{METRICS}"
        )
    };
    // A variable that has no default is the user's to set.
    let loader = Loader::new(registry).environment(&|_| None).offline();
    let load = |state: &str| loader.text(Path::new("starter"), &file("", "", state), &[]);
    let bare = load("").map_err(|problems| problems.to_string())?;
    let Pipeline { inputs, outputs, written, .. } = &bare.pipeline;
    let source_keys = written.of(&inputs[0].source).map(|settings| {
        other_keys("source", source, &settings.whole, |source, config, check| {
            source.check(check);
            let idle = source.keys_that_need_state().iter();
            idle.filter(|key| config.get(key).is_some()).for_each(|key| check.warn(key, ""));
        })
    });
    let upstream = bare.pipeline.upstream(outputs.first());
    let sink_keys = written.of(&outputs[0].sink).map(|settings| {
        other_keys("sink", sink, &settings.whole, |sink, _, check| sink.check(&upstream, check))
    });
    let with_state = load(&STATE.replace("# state", "state"));
    let keeps_state = with_state.is_ok_and(|loaded| loaded.warnings.len() <= bare.warnings.len());
    let state = if keeps_state { STATE } else { "" };
    Ok(file(&source_keys.unwrap_or_default(), &sink_keys.unwrap_or_default(), state))
}

fn node<T: ?Sized>(descriptor: &Descriptor<T>) -> String {
    let lines = descriptor.starter.lines().filter(|line| *line != "{}");
    let config: String = lines.map(|line| format!("      {line}\n")).collect();
    format!("    type: {}\n    config:\n{config}", descriptor.name)
}

/// The comments for the keys that `config` lacks.
fn other_keys<T: ?Sized>(
    role: &str,
    descriptor: &Descriptor<T>,
    config: &Value,
    check: impl Fn(&T, &Value, &mut Check),
) -> String {
    let findings = |config: &Value| {
        let mut found = Check::default();
        check(&*(descriptor.parse)(config).ok()?, config, &mut found);
        found.errors.is_empty().then_some(found.warnings.len())
    };
    let warnings = findings(config);
    let works = |name: &str, value: &Value, replaced: Option<&str>| {
        let mut config = config.clone();
        config[name] = value.clone();
        config.as_object_mut().zip(replaced).map(|(keys, replaced)| keys.remove(replaced));
        findings(&config).is_some_and(|found| Some(found) <= warnings)
    };
    let starter = yaml::parse(descriptor.starter, &mut Findings::default());
    let is_written = |name: &&str| starter.as_ref().is_some_and(|set| set.child(name).is_some());
    let schema = schema::of_type(descriptor);
    let keys = keys(&alternatives(&schema));
    let (mut text, mut rest) = (String::new(), Vec::new());
    for (name, key) in keys.iter().filter(|(name, _)| config.get(name).is_none()) {
        let in_place_of = keys.keys().copied().filter(is_written).map(Some);
        let offer = [None].into_iter().chain(in_place_of).find_map(|replaced| {
            Some((values(key).find(|value| works(name, value, replaced))?, replaced))
        });
        let Some((value, replaced)) = offer else {
            rest.push(*name);
            continue;
        };
        let setting = format!("{name}: {}", flow(value));
        let note = replaced.map(|key| format!("Replaces `{key}`. ")).unwrap_or_default();
        text += &format!("      # {setting:<31} # {note}{}\n", first_sentence(key.description));
    }
    if !rest.is_empty() {
        let (name, rest) = (descriptor.name, rest.join(", "));
        text += &format!(
            "      # Other keys, which `faucet schema {role} {name}` describes: {rest}.\n"
        );
    }
    text
}

/// The values worth showing: its examples, else its default, else the names that it takes.
fn values<'a>(key: &Key<'a>) -> impl Iterator<Item = &'a Value> {
    let is_empty = |value: &Value| value.is_object() || value.as_array().is_some_and(Vec::is_empty);
    let mut values = Vec::from_iter(key.examples.iter());
    values.extend(key.default.filter(|default| !is_empty(default)));
    if values.is_empty() {
        values.extend(key.choices.iter().flat_map(|choice| schema::constants(choice)));
    }
    values.into_iter().filter(|value| !value.is_null())
}

/// YAML on one line.
fn flow(value: &Value) -> String {
    let is_word = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
            && !["true", "false", "null"].contains(&text)
    };
    match value {
        Value::String(text) if is_word(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{key}: {}", flow(value)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        other => other.to_string(),
    }
}
