//! A pipeline as the supervisor keeps it, and what can be told of it without running it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use faucet_config::{Loaded, Problem};
use faucet_core::{Input, Pipeline, StatefulConfig, Step, Summary};
use serde_json::{Value, json};

pub struct Definition {
    pub loaded: Loaded,
    pub file: Option<PathBuf>,
    /// Of all that decides what a run does. Comments and the file's name and time are no part of it.
    digest: blake3::Hash,
    reads: Vec<String>,
    writes: Vec<Written>,
}

/// A file that a sink writes.
struct Written {
    path: PathBuf,
    /// The sink only adds lines to it, under a lock, so others may too.
    is_appended: bool,
}

impl Definition {
    pub fn new(loaded: Loaded, file: Option<PathBuf>) -> Self {
        let pipeline = &loaded.pipeline;
        let reads = pipeline.inputs.iter().flat_map(|input| input.source.facts().reads).collect();
        Self { digest: digest(pipeline), reads, writes: writes(pipeline), loaded, file }
    }

    pub fn name(&self) -> &str {
        &self.loaded.pipeline.name
    }

    /// The loader's warnings, and those that apply only to one of many pipelines.
    pub fn warnings(&self) -> Vec<Problem> {
        let file = self.file.as_ref().map(|file| file.display().to_string()).unwrap_or_default();
        let own = [
            self.loaded.listen.is_some().then_some((
                "observability.prometheus.listen",
                "it has no effect among many pipelines; --listen serves the metrics of them all",
            )),
            self.rereads().then_some((
                "pipeline",
                "no position is saved, so it starts afresh whenever its file changes; add pipeline.state",
            )),
            self.has_query().then_some((
                "pipeline",
                "its source keeps no position, so it gives all its rows again whenever its file changes",
            )),
            self.forgets().then_some((
                "pipeline",
                "a step keeps its keys only in memory, so it forgets them at each reload or restart; add pipeline.state",
            )),
        ];
        let own = own.into_iter().flatten().map(|(key, message)| Problem {
            file: file.clone(),
            line: None,
            key: key.to_owned(),
            message: message.to_owned(),
        });
        self.loaded.warnings.iter().cloned().chain(own).collect()
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    /// Whether a new run goes on exactly where one that was stopped left off.
    pub(crate) fn can_go_on(&self) -> bool {
        let pipeline = &self.loaded.pipeline;
        let goes_on = |input: &Input| {
            let facts = input.source.facts();
            let has_position = facts.consumes || (facts.rereadable && pipeline.state.is_some());
            has_position && !input.source.is_bound_to_run()
        };
        pipeline.limit.is_none() && !self.forgets() && pipeline.inputs.iter().all(goes_on)
    }

    /// Why no run may follow by itself after one that failed with these totals.
    pub(crate) fn harm_of_restart(&self, failed: &Summary) -> Option<&'static str> {
        let pipeline = &self.loaded.pipeline;
        if (self.rereads() || self.has_query()) && failed.delivered + failed.dead_lettered > 0 {
            return Some("with no saved position that would send its rows again");
        }
        let is_counted =
            |input: &Input| !settings(pipeline, &input.source)["max_messages"].is_null();
        let taken = failed.delivered + failed.dead_lettered + failed.filtered + failed.dropped;
        if taken > 0 && pipeline.inputs.iter().any(is_counted) {
            return Some("that would take more than max_messages in all");
        }
        (failed.read > 0 && self.pipes().next().is_some())
            .then_some("that would skip the rows which it took from its pipe and did not deliver")
    }

    /// Whether a new run reads a file or stream from its start again.
    fn rereads(&self) -> bool {
        let pipeline = &self.loaded.pipeline;
        let mut facts = pipeline.inputs.iter().map(|input| input.source.facts());
        pipeline.state.is_none() && facts.any(|facts| facts.rereadable && !facts.consumes)
    }

    /// Whether a new run asks for the same rows again. Those of `generate` are only made up.
    fn has_query(&self) -> bool {
        let mut inputs = self.loaded.pipeline.inputs.iter();
        inputs.any(|input| input.source.facts().repeatable && input.connector != "generate")
    }

    /// Whether a step such as `dedupe` loses what it knows when its run ends.
    fn forgets(&self) -> bool {
        let remembers =
            |step: &Step| step.transform.stateful().is_some_and(StatefulConfig::remembers);
        self.loaded.pipeline.state.is_none() && self.steps().any(remembers)
    }

    /// Whether both read the same thing, or write the same file.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.reads.iter().any(|uri| other.reads.contains(uri))
            || self.shared_files(other).next().is_some()
    }

    /// Why the two cannot run side by side.
    pub(crate) fn conflict(&self, other: &Self) -> Option<String> {
        let theirs = other.file.as_deref().unwrap_or(Path::new(other.name())).display();
        if self.name() == other.name() {
            return Some(format!(
                "{theirs} has the name {:?} too; give each pipeline its own",
                self.name()
            ));
        }
        if let Some(pipe) = self.pipes().find(|pipe| other.pipes().any(|own| own == *pipe)) {
            return Some(format!(
                "{theirs} reads {pipe} too, and each would get pieces of its rows"
            ));
        }
        let (own, _) = self.shared_files(other).find(|(a, b)| !(a.is_appended && b.is_appended))?;
        Some(format!("{theirs} writes {} too; give each its own file", own.path.display()))
    }

    /// A file that only one sink at a time may have open.
    pub fn exclusive_file(&self) -> Option<&Path> {
        self.writes.iter().find(|file| !file.is_appended).map(|file| &*file.path)
    }

    /// The files that its steps read.
    pub(crate) fn step_files(&self) -> impl Iterator<Item = &Path> {
        self.steps().filter_map(|step| step.transform.file())
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        let pipeline = &self.loaded.pipeline;
        let inputs = pipeline.inputs.iter().flat_map(|input| &input.steps);
        let outputs = pipeline.outputs.iter().flat_map(|output| &output.steps);
        inputs.chain(&pipeline.steps).chain(outputs)
    }

    fn shared_files<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a Written, &'a Written)> {
        let pairs = self.writes.iter().flat_map(|a| other.writes.iter().map(move |b| (a, b)));
        pairs.filter(|(a, b)| a.path == b.path)
    }

    fn pipes(&self) -> impl Iterator<Item = String> {
        let facts = self.loaded.pipeline.inputs.iter().map(|input| input.source.facts());
        let once = facts.filter(|facts| !facts.rereadable && !facts.consumes);
        let paths = once.flat_map(|facts| facts.reads);
        paths
            .filter_map(|uri| Some(uri.strip_prefix("file://")?.to_owned()))
            .filter(|path| path != "/dev/null")
    }
}

fn writes(pipeline: &Pipeline) -> Vec<Written> {
    let connectors = pipeline.outputs.iter().map(|output| &output.connector);
    let connectors = connectors.chain(pipeline.dlq.iter().map(|dlq| &dlq.connector));
    let mut files = Vec::new();
    for ((_, sink, upstream), connector) in pipeline.sinks().into_iter().zip(connectors) {
        let is_file = |(_, path): &(_, &str)| *path != "-" && !path.starts_with("/dev/");
        let Some((_, path)) = sink.file().filter(is_file) else { continue };
        let is_told = settings(pipeline, sink)["if_exists"] == "append";
        let appends = is_told || upstream.is_dlq || upstream.lets_go();
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let resolved = path.parent().and_then(|parent| parent.canonicalize().ok());
        files.push(Written {
            path: resolved.zip(path.file_name()).map_or(path.clone(), |(at, name)| at.join(name)),
            is_appended: appends && ["file", "csv", "jsonl"].contains(&connector.as_str()),
        });
    }
    files
}

fn settings<T: ?Sized>(pipeline: &Pipeline, config: &Arc<T>) -> Value {
    pipeline.written.of(config).map(|settings| settings.whole.clone()).unwrap_or_default()
}

fn digest(pipeline: &Pipeline) -> blake3::Hash {
    let contents = |path: &Path| {
        let mut hasher = blake3::Hasher::new();
        // Opening a pipe would wait for its writer.
        let file = path.is_file().then(|| File::open(path).ok()).flatten()?;
        Some(hasher.update_reader(file).ok()?.finalize().to_string())
    };
    let step = |Step { kind, transform }: &Step| {
        json!([kind, settings(pipeline, transform), transform.file().map(contents)])
    };
    let steps = |steps: &[Step]| Value::from_iter(steps.iter().map(step));
    let inputs = pipeline.inputs.iter().map(|input| {
        json!([input.name, input.connector, settings(pipeline, &input.source), steps(&input.steps)])
    });
    let outputs = pipeline.outputs.iter().map(|output| {
        let (sink, when) = (settings(pipeline, &output.sink), output.when.as_ref().map(step));
        json!([output.name, output.connector, sink, when, output.is_else, steps(&output.steps)])
    });
    let dlq = (pipeline.dlq.as_ref())
        .map(|dlq| json!([dlq.connector, settings(pipeline, &dlq.sink), dlq.max_failures_total]));
    let policy = format!("{:?}", (&pipeline.state, pipeline.limits, pipeline.resilience));
    let (inputs, outputs) = (Value::from_iter(inputs), Value::from_iter(outputs));
    let whole = json!([inputs, steps(&pipeline.steps), outputs, dlq, policy]);
    blake3::hash(whole.to_string().as_bytes())
}
