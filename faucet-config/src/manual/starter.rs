//! The file that `faucet init` writes.

use faucet_core::{Descriptor, Registry};

use super::{first_sentence, keys};
use crate::problem::Findings;
use crate::schema::{self, alternatives};
use crate::yaml;

const QUEUE: &str = "faucet.starter";

const DLQ: &str = "  # A row that fails goes here, with the cause, and the run goes on.
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
";

const REST: &str =
    "  # Keep the position in files and streams, so that the next run goes on from there.
  # state: {type: file, config: {path: .faucet}}

# resilience:
#   poison: {max_row_attempts: 3, action: dlq}
# observability:
#   prometheus: {listen: \"127.0.0.1:9464\"}
";

/// A pipeline from one type to another, with their other keys in comments.
pub fn starter(registry: &Registry, source: &str, sink: &str) -> Result<String, String> {
    let source = node(schema::find("source", source, &registry.sources, &registry.absent_sources)?);
    let sink = node(schema::find("sink", sink, &registry.sinks, &registry.absent_sinks)?);
    // Starters share a queue, so that one run reads what another wrote. No run may feed itself.
    let sink = if source.contains(QUEUE) { sink.replace(QUEUE, "faucet.copy") } else { sink };
    let dlq = if registry.sinks.iter().any(|sink| sink.name == "file") { DLQ } else { "" };
    Ok(format!(
        "version: 1
pipeline:
  source:
{source}
  # transforms:
  #   - {{type: filter, config: {{path: id, op: gt, value: 5}}}}
  #   - {{type: dedupe, config: {{key: id}}}}
  #   # `faucet list` shows the others, such as validate, lookup and batch.

  sink:
{sink}
{dlq}{REST}"
    ))
}

fn node<T: ?Sized>(descriptor: &Descriptor<T>) -> String {
    let schema = schema::of_type(descriptor);
    let set = yaml::parse(descriptor.starter, &mut Findings::default());
    let is_set = |name: &str| {
        descriptor.fixed.is_some_and(|(key, _)| key == name)
            || set.as_ref().is_some_and(|set| set.child(name).is_some())
    };
    let others = keys(&alternatives(&schema)).into_iter().filter(|(name, _)| !is_set(name));
    let others = others.map(|(name, key)| {
        let default = key.default.filter(|default| !default.is_object());
        let setting = format!("{name}: {}", default.map(ToString::to_string).unwrap_or_default());
        format!("# {setting:<31} # {}", first_sentence(key.description))
    });
    let starter = descriptor.starter.lines().filter(|line| *line != "{}").map(str::to_owned);
    let config: String = starter.chain(others).map(|line| format!("      {line}\n")).collect();
    format!("    type: {}\n    config:\n{config}", descriptor.name)
}
