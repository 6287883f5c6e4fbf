//! The keys of a pipeline file that belong to no connector. Their doc comments are the reference.

use std::path::PathBuf;

use faucet_core::json::Literal;
use faucet_core::policy::{Limits, Resilience};
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::json;

use crate::schema::BY_TYPE;

/// A faucet pipeline. Top-level keys that start with `x-` are free to hold YAML anchors.
#[derive(Default, Deserialize, JsonSchema)]
pub struct File {
    /// The version of the file format, which is 1.
    pub version: Option<u32>,
    /// The name in metrics, dead letters and the state directory. The default is the file's name
    /// without its extension.
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// Values for `${vars.NAME}`.
    #[serde(default, rename = "vars")]
    _vars: Option<IndexMap<String, Literal>>,
    /// Where records come from, what is done to them and where they go.
    #[schemars(transform = add_nodes)]
    pub pipeline: Graph,
    /// Bounds on size, memory and speed.
    #[serde(default)]
    pub limits: Limits,
    /// What happens when a row or a connection fails.
    #[serde(default)]
    pub resilience: Resilience,
    /// How the run can be watched.
    #[serde(default)]
    pub observability: Observability,
}

// Sources, steps and sinks are read from the tree one by one, so that an error in one does not
// hide the errors in another. Here they are in the schema alone.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Graph {
    /// Where failed rows go. With none, a failed row stops the run.
    pub dlq: Option<Dlq>,
    /// Where files and streams keep their position between runs, and `dedupe` its keys.
    pub state: Option<State>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(transform = add_dlq_sink)]
pub struct Dlq {
    /// A failed row past this many stays at its source and fails the run.
    pub max_failures_total: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type", content = "config", rename_all = "snake_case")]
pub enum State {
    /// A directory with one file for each pipeline name.
    File {
        /// The directory. It is made if need be.
        #[schemars(length(min = 1))]
        path: PathBuf,
    },
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct Observability {
    /// Serve `/metrics`, `/healthz` and `/readyz`.
    pub prometheus: Option<Prometheus>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Prometheus {
    /// The host and port to listen on, such as `127.0.0.1:9464`.
    pub listen: String,
}

pub fn file_schema(generator: &mut SchemaGenerator) -> Schema {
    File::json_schema(generator)
}

/// `{type, config}`, where the schema of `config` depends on `type`.
fn typed(role: &str, description: &str) -> Schema {
    json_schema!({
        "description": description,
        "type": "object",
        "properties": {
            "type": {"description": format!("The kind of {role}."), "type": "string"},
            "config": {"description": "The settings of that type.", BY_TYPE: role},
        },
        "required": ["type"],
    })
}

/// The `when` of an output that takes what no other took.
pub const ELSE: &str = "else";

fn steps(description: &str) -> serde_json::Value {
    json!({"description": description, "type": "array", "items": typed("transform", "A step.")})
}

fn add_nodes(graph: &mut Schema) {
    let mut input = typed("source", "Where records come from.").to_value();
    input["properties"]["transforms"] = steps("Steps for this source's records alone.");
    let mut output = typed("sink", "Where records go.").to_value();
    output["properties"]["when"] = json!({
        "description": "The config of a `filter`. This sink takes only the records that pass it, or with `else` those that no other sink took.",
        BY_TYPE: "filter",
    });
    output["properties"]["transforms"] = steps("Steps for this sink's records alone.");
    let named = |description: &str, node| json!({"description": description, "type": "object", "additionalProperties": node, "minProperties": 1});
    let nodes = json!({
        "source": input,
        "inputs": named("Several sources by name, in place of `source`.", &input),
        "transforms": steps("Steps that every record passes, in order."),
        "sink": output,
        "outputs": named("Several sinks by name, in place of `sink`.", &output),
    });
    prepend(graph, nodes);
}

fn add_dlq_sink(dlq: &mut Schema) {
    prepend(dlq, json!({"sink": typed("sink", "Any sink. A file is always appended to.")}));
    dlq.insert("required".to_owned(), json!(["sink"]));
}

fn prepend(object: &mut Schema, mut properties: serde_json::Value) {
    for (name, schema) in crate::schema::properties(object.as_value()) {
        properties[name] = schema.clone();
    }
    object.insert("properties".to_owned(), properties);
}
