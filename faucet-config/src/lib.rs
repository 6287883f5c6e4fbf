//! The pipeline file: loading, checking and its JSON Schema.
//!
//! A file becomes one tree that remembers its lines and keeps every scalar as text. After `--set`
//! and `${…}`, the schema of each type in use says how that text is read. The result goes to the
//! type's own config struct, and last come the rules between keys.

pub mod manual;
pub mod schema;

mod assemble;
mod conform;
mod grammar;
mod interpolate;
mod overrides;
mod print;
mod problem;
mod redact;
mod rules;
mod scalar;
#[cfg(test)]
mod tests;
mod tree;
mod yaml;

use std::path::Path;

use faucet_core::{Pipeline, Registry};
use indexmap::IndexMap;
pub use print::to_yaml;
pub use problem::{Problem, Problems};
pub use redact::urls as without_passwords;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::problem::Findings;
use crate::tree::{At, Node};

/// A pipeline that passed every check, with the settings that lie outside the engine.
#[derive(Debug, Clone, Default)]
pub struct Loaded {
    pub pipeline: Pipeline,
    /// Settings that waive the delivery promise or have no effect.
    pub warnings: Vec<Problem>,
    /// The address at which to serve metrics.
    pub listen: Option<String>,
    /// Whether an output or the DLQ writes to standard output.
    pub writes_stdout: bool,
    /// Each output's `when` in words, by the output's name.
    pub conditions: IndexMap<String, String>,
}

impl From<Pipeline> for Loaded {
    fn from(pipeline: Pipeline) -> Self {
        Self { pipeline, ..Self::default() }
    }
}

type Environment<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// Turns pipeline files into pipelines of the types in a [`Registry`].
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    registry: &'a Registry,
    environment: Environment<'a>,
    offline: bool,
}

impl<'a> Loader<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self { registry, environment: &|name| std::env::var(name).ok(), offline: false }
    }

    /// Looks variables up here, in place of the process's environment.
    #[must_use]
    pub fn environment(self, environment: Environment<'a>) -> Self {
        Self { environment, ..self }
    }

    /// For work that opens no connector: a source or sink whose `${…}` cannot be resolved is no
    /// error, and stands in the pipeline as one that cannot be opened.
    #[must_use]
    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }

    /// Loads a YAML or JSON file. Each override is `a.b=value`.
    pub fn file(&self, path: &Path, overrides: &[String]) -> Result<Loaded, Problems> {
        self.text(path, &read_text(path)?, overrides)
    }

    /// Loads text as if it were the file at `path`.
    pub fn text(&self, path: &Path, text: &str, overrides: &[String]) -> Result<Loaded, Problems> {
        let mut findings = Findings::of(path);
        let Some(mut root) = yaml::parse(text, &mut findings) else {
            return Err(findings.into_problems());
        };
        // Overrides go in first so that they can set `vars`, but are not themselves interpolated.
        overrides.iter().for_each(|setting| overrides::apply(&mut root, setting, &mut findings));
        let used = interpolate::resolve(&mut root, self.environment);
        overrides.iter().for_each(|setting| overrides::check_used(setting, &used, &mut findings));
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        assemble::pipeline(self, &root, &name, findings)
    }

    /// Loads a document made in memory. Its text is taken as it is: `${…}` means nothing.
    pub fn value(&self, document: &Value) -> Result<Loaded, Problems> {
        assemble::pipeline(self, &Node::from(document), "pipeline", Findings::default())
    }
}

/// Reads any other YAML or JSON file against the schema of `T`, with no interpolation.
pub fn read<T: DeserializeOwned + JsonSchema>(path: &Path) -> Result<T, Problems> {
    let mut findings = Findings::of(path);
    let parsed = yaml::parse(&read_text(path)?, &mut findings).and_then(|mut root| {
        root.drop_profiles();
        let schema = schema::closed(T::json_schema);
        conform::typed(&At::root(&root), &schema, &mut findings)
    });
    parsed.filter(|_| findings.errors.is_empty()).ok_or_else(|| findings.into_problems())
}

fn read_text(path: &Path) -> Result<String, Problems> {
    yaml::read(path).map_err(|(line, message)| {
        let mut findings = Findings::of(path);
        findings.error_at(line, "", message);
        findings.into_problems()
    })
}
