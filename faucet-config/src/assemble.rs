//! Makes a pipeline of a tree: each source, step and sink by its own type's schema.

use std::collections::HashMap;
use std::sync::Arc;

use faucet_core::{
    Check, DeadLetters, Descriptor, Error, Input, Output, Pipeline, Settings, Sink, SinkConfig,
    SinkContext, Source, SourceConfig, SourceContext, Step, TransformConfig, Written, async_trait,
};
use serde_json::Value;

use crate::grammar::ELSE;
use crate::grammar::{self, File, State};
use crate::problem::Findings;
use crate::tree::{At, Kind, Node};
use crate::{Loaded, Loader, Problems, conform, rules, schema};

pub fn pipeline(
    loader: &Loader<'_>,
    root: &Node,
    default_name: &str,
    mut findings: Findings,
) -> Result<Loaded, Problems> {
    let root = At::root(root);
    let file = settings(&root, &mut findings);
    let Some(graph) = root.get("pipeline").filter(|graph| matches!(graph.node.kind, Kind::Map(_)))
    else {
        if findings.errors.is_empty() {
            findings.error_at(
                root.locate("pipeline").0,
                "pipeline",
                "it needs a source and a sink",
            );
        }
        return Err(findings.into_problems());
    };
    let mut loaded = Loaded::from(Pipeline {
        name: file.name.clone().unwrap_or_else(|| default_name.to_owned()),
        // Even a faulty `state` counts as one, lest a sink complain that there is none.
        state: graph.get("state").map(|_| match &file.pipeline.state {
            Some(State::File { path }) => path.clone(),
            None => Default::default(),
        }),
        limits: file.limits,
        resilience: file.resilience,
        ..Pipeline::default()
    });
    let mut assembler = Assembler {
        loader,
        findings,
        schemas: HashMap::new(),
        sinks: Vec::new(),
        written: Written::default(),
    };
    assembler.graph(&graph, &file, &mut loaded);
    let Assembler { mut findings, sinks, written, .. } = assembler;
    loaded.pipeline.written = written;
    rules::check(&root, &file, &loaded.pipeline, &sinks, &mut findings);
    if !findings.errors.is_empty() {
        return Err(findings.into_problems());
    }
    loaded.writes_stdout = loaded
        .pipeline
        .sinks()
        .iter()
        .filter_map(|(_, sink, _)| sink.file())
        .any(|(_, path)| rules::is_stdout(path));
    loaded.listen = file.observability.prometheus.map(|prometheus| prometheus.listen);
    loaded.warnings = findings.warnings;
    Ok(loaded)
}

/// The keys outside the connectors. If some are faulty, the rules still get those that are not.
fn settings(root: &At<'_>, findings: &mut Findings) -> File {
    let schema = schema::closed(grammar::file_schema);
    conform::typed(root, &schema, findings).unwrap_or_else(|| {
        let mut sound = serde_json::json!({"pipeline": {}});
        for (key, field) in schema::properties(&schema).filter(|(key, _)| *key != "pipeline") {
            if let Some(value) =
                root.get(key).and_then(|at| conform::value(&at, field, &mut findings.trial()))
            {
                sound[key] = value;
            }
        }
        serde_json::from_value(sound).unwrap_or_default()
    })
}

struct Assembler<'a> {
    loader: &'a Loader<'a>,
    findings: Findings,
    /// Only the types that the file uses have their schema made, and each only once.
    schemas: HashMap<(&'static str, &'static str), Value>,
    /// The outputs that were made, in order, and then the DLQ.
    sinks: Vec<At<'a>>,
    written: Written,
}

impl<'a> Assembler<'a> {
    fn graph(&mut self, graph: &At<'a>, file: &File, loaded: &mut Loaded) {
        let pipeline = &mut loaded.pipeline;
        for (name, node) in self.named(graph, "source", "inputs") {
            let steps = self.steps(&node);
            if let Some((connector, source)) = self.source(&node, pipeline.state.is_some()) {
                pipeline.inputs.push(Input { name: name.to_owned(), connector, source, steps });
            }
        }
        pipeline.steps = self.steps(graph);
        for (name, node) in self.named(graph, "sink", "outputs") {
            let name = name.to_owned();
            let when = node.get("when");
            loaded.conditions.extend(when.iter().map(|when| (name.clone(), condition(when))));
            let is_else = when.as_ref().is_some_and(|when| condition(when) == ELSE);
            let when = when.filter(|_| !is_else).and_then(|when| {
                let filter =
                    schema::find("transform", "filter", &self.loader.registry.transforms, &[]);
                let filter = filter.map_err(|message| self.findings.error(&when, message)).ok()?;
                self.step(filter, &when)
            });
            let steps = self.steps(&node);
            if let Some((connector, sink)) = self.sink(node) {
                pipeline.outputs.push(Output { name, connector, sink, when, is_else, steps });
            }
        }
        let dlq = graph.get("dlq").and_then(|dlq| self.sink(dlq.get("sink")?));
        let max_failures_total = file.pipeline.dlq.as_ref().and_then(|dlq| dlq.max_failures_total);
        pipeline.dlq =
            dlq.map(|(connector, sink)| DeadLetters { connector, sink, max_failures_total });
    }

    /// The node under the key `one`, named so, or those under `many`.
    fn named(&mut self, graph: &At<'a>, one: &'static str, many: &str) -> Vec<(&'a str, At<'a>)> {
        let mut nodes = graph.get(many).map(|many| many.entries()).unwrap_or_default();
        for (name, node) in &nodes {
            if *name == "dlq" {
                self.findings
                    .error(node, "the name \"dlq\" is reserved for pipeline.dlq; choose another");
            } else if name.is_empty() {
                self.findings.error(node, "a name cannot be empty");
            }
        }
        match (graph.get(one), graph.get(many)) {
            (Some(node), None) => nodes.push((one, node)),
            (Some(_), Some(node)) => {
                self.findings.error(&node, format!("{many} replaces {one}; keep one of them"));
            }
            (None, None) => self.findings.error(graph, format!("it needs a {one}, or {many}")),
            (None, Some(_)) => {}
        }
        nodes
    }

    fn source(
        &mut self,
        node: &At<'a>,
        has_state: bool,
    ) -> Option<(String, Arc<dyn SourceConfig>)> {
        let registry = self.loader.registry;
        let descriptor =
            self.descriptor("source", node, &registry.sources, &registry.absent_sources)?;
        let name = descriptor.name.to_owned();
        if self.is_unplugged(node) {
            return Some((name, Arc::new(Unplugged)));
        }
        with_config(node, |config| {
            let (source, settings) = self.config("source", descriptor, config)?;
            self.written.note(source.clone(), settings);
            let mut check = Check::default();
            source.check(&mut check);
            let idle = source.keys_that_need_state().iter().filter(|_| !has_state);
            for key in idle.filter(|key| config.get(key).is_some()) {
                check.warn(key, "it has no effect: no position is saved, so every run starts afresh; add pipeline.state");
            }
            self.findings.adopt(config, check);
            Some((name, source))
        })
    }

    fn sink(&mut self, node: At<'a>) -> Option<(String, Arc<dyn SinkConfig>)> {
        let registry = self.loader.registry;
        let descriptor = self.descriptor("sink", &node, &registry.sinks, &registry.absent_sinks)?;
        let sink: Arc<dyn SinkConfig> = if self.is_unplugged(&node) {
            Arc::new(Unplugged)
        } else {
            let (sink, settings) =
                with_config(&node, |config| self.config("sink", descriptor, config))?;
            self.written.note(sink.clone(), settings);
            sink
        };
        self.sinks.push(node);
        Some((descriptor.name.to_owned(), sink))
    }

    fn steps(&mut self, owner: &At<'a>) -> Vec<Step> {
        let nodes = owner.get("transforms").map(|list| list.items()).unwrap_or_default();
        let known = &self.loader.registry.transforms;
        let step = |node: &At<'a>| {
            let descriptor = self.descriptor("transform", node, known, &[])?;
            with_config(node, |config| self.step(descriptor, config))
        };
        nodes.iter().filter_map(step).collect()
    }

    fn step(
        &mut self,
        descriptor: &Descriptor<dyn TransformConfig>,
        config: &At<'_>,
    ) -> Option<Step> {
        let (transform, settings) = self.config("transform", descriptor, config)?;
        self.written.note(transform.clone(), settings);
        let mut check = Check::default();
        transform.check(&mut check);
        // Building opens nothing, and finds what only a compiler can, as in a jq program.
        if check.errors.is_empty()
            && transform.stateful().is_none()
            && let Err(error) = transform.build()
        {
            check.error("", error.to_string());
        }
        self.findings.adopt(config, check);
        Some(Step { kind: descriptor.name.to_owned(), transform })
    }

    fn descriptor<T: ?Sized>(
        &mut self,
        role: &str,
        node: &At<'_>,
        known: &'a [Descriptor<T>],
        absent: &[(&str, &str)],
    ) -> Option<&'a Descriptor<T>> {
        // A missing or misshapen `type` has been reported with the rest of the file's outline.
        let name = node.get("type")?;
        let found = schema::find(role, name.text()?, known, absent);
        let unknown = |message| faucet_core::Finding { key: String::new(), message };
        found.map_err(|message| self.findings.reject(&name, unknown(message))).ok()
    }

    fn config<T: ?Sized>(
        &mut self,
        role: &'static str,
        descriptor: &Descriptor<T>,
        config: &At<'_>,
    ) -> Option<(Arc<T>, Settings)> {
        let schema = self.schemas.entry((role, descriptor.name));
        let schema = schema.or_insert_with(|| schema::of_type(descriptor));
        let read = |findings: &mut Findings| {
            let mut value = conform::value(config, schema, findings)?;
            if let Some((key, fixed)) = descriptor.fixed {
                value[key] = fixed.into();
            }
            Some(value)
        };
        let whole = read(&mut self.findings)?;
        let mut masking = self.findings.trial();
        masking.masks_secrets = true;
        let masked = read(&mut masking).unwrap_or_else(|| whole.clone());
        let parsed =
            (descriptor.parse)(&whole).map_err(|error| self.findings.reject(config, error));
        Some((parsed.ok()?.into(), Settings { whole, masked }))
    }

    fn is_unplugged(&self, node: &At<'_>) -> bool {
        self.loader.offline && node.get("config").is_some_and(|config| config.node.has_unresolved())
    }
}

/// Hands over a node's `config`. An absent one is empty, and stands on the node's line.
pub fn with_config<R>(node: &At<'_>, read: impl FnOnce(&At<'_>) -> R) -> R {
    let empty = Node { origin: node.node.origin, kind: Kind::Map(Default::default()) };
    read(&node.get("config").unwrap_or(At { node: &empty, key: node.key_of("config") }))
}

/// A filter's config as `path op value`.
fn condition(when: &At<'_>) -> String {
    fn words(at: &At<'_>) -> String {
        match &at.node.kind {
            Kind::Scalar(scalar) if scalar.substituted.is_empty() => scalar.text.clone(),
            Kind::List(_) => {
                format!("[{}]", at.items().iter().map(words).collect::<Vec<_>>().join(", "))
            }
            _ => "…".to_owned(),
        }
    }
    if let Kind::Scalar(_) = when.node.kind {
        return words(when);
    }
    let inner = |at: &At<'_>| format!("({})", condition(at));
    for (key, word) in [("all", " and "), ("any", " or ")] {
        if let Some(list) = when.get(key) {
            return list.items().iter().map(inner).collect::<Vec<_>>().join(word);
        }
    }
    if let Some(not) = when.get("not") {
        return format!("not {}", inner(&not));
    }
    let parts = ["path", "op", "value"].iter().filter_map(|key| when.get(key));
    parts.map(|part| words(&part)).collect::<Vec<_>>().join(" ")
}

/// Stands for a connector that an offline load could not resolve.
#[derive(Debug)]
struct Unplugged;

impl Unplugged {
    fn refusal() -> Error {
        Error::config("its config has a ${…} with no value; `faucet validate` names it")
    }
}

#[async_trait]
impl SourceConfig for Unplugged {
    async fn open(&self, _: SourceContext) -> faucet_core::Result<Box<dyn Source>> {
        Err(Self::refusal())
    }
}

#[async_trait]
impl SinkConfig for Unplugged {
    async fn open(&self, _: SinkContext) -> faucet_core::Result<Box<dyn Sink>> {
        Err(Self::refusal())
    }
}
