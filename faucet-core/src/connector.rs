//! How a connector or step makes itself known, and has its settings checked.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Finding, Recipe, SinkConfig, SourceConfig, SourceFacts, TransformConfig};

/// One `type` of a pipeline file. Its schema, reference page and starter text all come from here.
pub struct Descriptor<T: ?Sized> {
    pub name: &'static str,
    /// The YAML of a minimal working `config`, as `faucet init` writes it.
    pub starter: &'static str,
    /// A key and value that this type fixes, as `csv` is `file` with `format: csv`.
    pub fixed: Option<(&'static str, &'static str)>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub parse: fn(&Value) -> Result<Box<T>, Finding>,
}

macro_rules! descriptor_of {
    ($constructor:ident, $config:ident) => {
        impl Descriptor<dyn $config> {
            pub const fn $constructor<C: $config + DeserializeOwned + JsonSchema>(
                name: &'static str,
                starter: &'static str,
            ) -> Self {
                Self {
                    name,
                    starter,
                    fixed: None,
                    schema: C::json_schema,
                    parse: |value| Ok(Box::new(parse_config::<C>(value)?)),
                }
            }
        }
    };
}

descriptor_of!(source, SourceConfig);
descriptor_of!(sink, SinkConfig);
descriptor_of!(transform, TransformConfig);

impl<T: ?Sized> Descriptor<T> {
    #[must_use]
    pub const fn fixing(self, key: &'static str, value: &'static str) -> Self {
        Self { fixed: Some((key, value)), ..self }
    }
}

impl<T: ?Sized> Clone for Descriptor<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Descriptor<T> {}

/// Deserializes a config, and on failure names the key.
pub fn parse_config<C: DeserializeOwned>(value: &Value) -> Result<C, Finding> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let key = error.path().to_string();
        Finding {
            key: key.trim_start_matches('.').to_owned(),
            message: error.into_inner().to_string(),
        }
    })
}

/// The types that a build knows.
#[derive(Clone, Default)]
pub struct Registry {
    pub sources: Vec<Descriptor<dyn SourceConfig>>,
    pub sinks: Vec<Descriptor<dyn SinkConfig>>,
    pub transforms: Vec<Descriptor<dyn TransformConfig>>,
    /// Source types left out of this build, each with the cargo feature that adds it.
    pub absent_sources: Vec<(&'static str, &'static str)>,
    /// The same for sinks.
    pub absent_sinks: Vec<(&'static str, &'static str)>,
}

/// What a sink needs to know of the pipeline in front of it.
#[derive(Debug, Clone, Default)]
pub struct Upstream {
    pub sources: Vec<SourceFacts>,
    pub has_state: bool,
    /// A step in front of this sink uses time or chance.
    pub has_unrepeatable_step: bool,
    /// A step in front of this sink may keep back a row that it passed in an earlier run.
    pub has_remembering_step: bool,
    /// A step in front of this sink joins rows, and another run may join them differently.
    pub has_joining_step: bool,
    /// `resilience.poison.max_row_attempts`, for a sink that sends rows again by itself.
    pub max_row_attempts: Option<u32>,
    /// This sink is the DLQ: its records are envelopes, and what it holds must never be replaced.
    pub is_dlq: bool,
    pub recipe: Recipe,
    /// The top-level fields that a step has made timestamps.
    pub timestamps: Vec<String>,
}

impl Upstream {
    /// Whether a delivered row may be missing from the next run's input.
    pub fn lets_go(&self) -> bool {
        let remembers =
            self.has_remembering_step || self.sources.iter().any(|source| source.rereadable);
        (remembers && self.has_state) || self.sources.iter().any(|source| source.consumes)
    }

    /// Whether a delivered row may exist nowhere else, as after [`Self::lets_go`] or from a pipe.
    pub fn is_only_copy(&self) -> bool {
        self.lets_go() || self.sources.iter().any(|source| !source.rereadable && !source.repeatable)
    }

    /// Whether the rows are late additions to what earlier runs wrote. A sink must then neither
    /// replace that, nor take a row that is out of order for a repeat.
    pub fn is_late(&self) -> bool {
        self.sources.iter().any(|source| source.late)
    }

    /// Whether a sink that wrote to one of these URIs would feed its own input.
    pub fn reads_any(&self, uris: &[String]) -> bool {
        self.reads().any(|read| uris.iter().any(|uri| uri == read))
    }

    /// The URIs of everything that the sources read.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().flat_map(|source| &source.reads).map(String::as_str)
    }
}
