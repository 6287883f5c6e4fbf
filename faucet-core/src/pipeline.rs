//! A pipeline as the engine runs it: inputs, steps and outputs, with the policy that binds them.

use std::fmt::Debug;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::dead_letter::{Place, Stage};
use crate::policy::{Limits, Resilience};
use crate::state::StateFile;
use crate::{
    Control, Recipe, Result, Secret, SinkConfig, SourceConfig, StatefulConfig, TransformConfig,
    Upstream, Written,
};

#[derive(Debug, Clone, Default)]
pub struct Pipeline {
    pub name: String,
    pub inputs: Vec<Input>,
    /// The steps that every record passes, after its input's own.
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
    pub dlq: Option<DeadLetters>,
    /// Failed rows are not logged, since the DLQ's sink reports them itself.
    pub quiet: bool,
    /// The directory in which positions are kept.
    pub state: Option<PathBuf>,
    pub limits: Limits,
    pub resilience: Resilience,
    /// Finish after reading this many rows.
    pub limit: Option<u64>,
    pub written: Written,
}

#[derive(Debug, Clone)]
pub struct Input {
    pub name: String,
    /// The connector's type, for metrics.
    pub connector: String,
    pub source: Arc<dyn SourceConfig>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone)]
pub struct Step {
    /// The step's type, for metrics and errors.
    pub kind: String,
    pub transform: Arc<dyn TransformConfig>,
}

#[derive(Debug, Clone)]
pub struct Output {
    pub name: String,
    /// The connector's type, for metrics.
    pub connector: String,
    pub sink: Arc<dyn SinkConfig>,
    /// A filter. The output takes the records that pass it.
    pub when: Option<Step>,
    /// With no `when`, it takes only the records that no other output took.
    pub is_else: bool,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone)]
pub struct DeadLetters {
    /// The connector's type, for metrics.
    pub connector: String,
    pub sink: Arc<dyn SinkConfig>,
    /// A failed row past this many stays at its source and fails the run.
    pub max_failures_total: Option<u64>,
}

impl Input {
    /// How errors name it.
    pub fn title(&self) -> String {
        title("source", &self.name)
    }

    pub fn new(name: &str, source: impl SourceConfig) -> Self {
        Self {
            name: name.to_owned(),
            connector: name.to_owned(),
            source: Arc::new(source),
            steps: Vec::new(),
        }
    }
}

impl Output {
    pub fn new(name: &str, sink: impl SinkConfig) -> Self {
        Self {
            name: name.to_owned(),
            connector: name.to_owned(),
            sink: Arc::new(sink),
            when: None,
            is_else: false,
            steps: Vec::new(),
        }
    }
}

/// `sink "orders"`, or just `sink` where the file gave it no name.
pub(crate) fn title(role: &str, name: &str) -> String {
    if name == role { role.to_owned() } else { format!("{role} {name:?}") }
}

impl Pipeline {
    /// One source into one sink, with the default policy.
    pub fn linear(name: &str, source: impl SourceConfig, sink: impl SinkConfig) -> Self {
        Self {
            name: name.to_owned(),
            inputs: vec![Input::new("source", source)],
            outputs: vec![Output::new("sink", sink)],
            ..Self::default()
        }
    }

    /// Runs until the sources end, `control` stops it, or it fails. The totals are then in
    /// [`Control::summary`]. Each run needs a new `Control`.
    pub async fn run(&self, control: &Control) -> Result<()> {
        crate::engine::run(self, control).await
    }

    /// Where a dead letter goes that is too large for the DLQ, in a file of its own.
    pub fn oversize_directory(&self) -> PathBuf {
        StateFile::path(&self.state.clone().unwrap_or_default(), &self.name)
            .with_extension("oversize")
    }

    /// The types of the steps between a source and a place.
    pub fn steps_before(&self, place: &Place) -> Vec<String> {
        let input = self.inputs.iter().filter(|input| input.name == place.source);
        let shared = input.flat_map(|input| &input.steps).chain(&self.steps);
        let output = self.outputs.iter().find(|output| Some(&output.name) == place.sink.as_ref());
        let count = if place.stage == Stage::Sink { usize::MAX } else { place.step.unwrap_or(0) };
        let kind = |step: &Step| step.kind.clone();
        match output {
            Some(output) => shared.chain(output.steps.iter().take(count)).map(kind).collect(),
            None => shared.take(count).map(kind).collect(),
        }
    }

    /// Each stateful step, with its name in errors and metrics.
    pub fn stateful_steps(&self) -> impl Iterator<Item = (String, &Step)> {
        let inputs = self.inputs.iter().map(|input| (format!("{}.", input.name), &input.steps));
        let outputs =
            self.outputs.iter().map(|output| (format!("{}.", output.name), &output.steps));
        let lists = inputs.chain([(String::new(), &self.steps)]).chain(outputs);
        let named = lists.flat_map(|(owner, steps)| {
            (0..).map(move |index| format!("{owner}transforms[{index}]")).zip(steps)
        });
        named.filter(|(_, step)| step.transform.stateful().is_some())
    }

    /// Each output's sink and then the DLQ's, with its title in errors and what lies in front of it.
    pub fn sinks(&self) -> Vec<(String, &Arc<dyn SinkConfig>, Upstream)> {
        let outputs = self
            .outputs
            .iter()
            .map(|output| (title("sink", &output.name), &output.sink, self.upstream(Some(output))));
        let dlq = self.dlq.iter().map(|dlq| ("dlq".to_owned(), &dlq.sink, self.upstream(None)));
        outputs.chain(dlq).collect()
    }

    /// What lies in front of an output, or with `None` in front of the DLQ.
    pub fn upstream(&self, output: Option<&Output>) -> Upstream {
        let branch = output.into_iter().flat_map(|output| output.when.iter().chain(&output.steps));
        let shared = self.inputs.iter().flat_map(|input| &input.steps).chain(&self.steps);
        // What `else` takes depends on the conditions of all the others.
        let others = self.outputs.iter().filter(|_| output.is_some_and(|output| output.is_else));
        let steps: Vec<_> =
            shared.chain(others.flat_map(|other| &other.when)).chain(branch).collect();
        Upstream {
            sources: self.inputs.iter().map(|input| input.source.facts()).collect(),
            has_state: self.state.is_some(),
            has_unrepeatable_step: steps.iter().any(|step| !step.transform.is_repeatable()),
            has_remembering_step: (steps.iter())
                .any(|step| step.transform.stateful().is_some_and(StatefulConfig::remembers)),
            has_joining_step: (steps.iter())
                .any(|step| step.transform.stateful().is_some_and(|step| step.holds() > 0)),
            max_row_attempts: self.resilience.poison.map(|poison| poison.max_row_attempts),
            is_dlq: output.is_none(),
            recipe: self.recipe(&steps, output),
            timestamps: output.map(|output| self.timestamps(output)).unwrap_or_default(),
        }
    }

    fn recipe(&self, steps: &[&Step], output: Option<&Output>) -> Recipe {
        let source = |input: &Input| (input.connector.clone(), self.masked(&input.source));
        let step = |Step { kind, transform }: &&Step| {
            let in_code =
                || json!([format!("{transform:?}"), transform.secret().map(Secret::expose)]);
            let written = self.written.of(transform);
            let settings = written.map_or_else(in_code, |settings| settings.whole.clone());
            let edition = |file: std::fs::Metadata| (file.len(), file.mtime(), file.mtime_nsec());
            match transform.file() {
                None => (kind.clone(), settings),
                Some(path) => (kind.clone(), json!([settings, path.metadata().ok().map(edition)])),
            }
        };
        Recipe {
            sources: self.inputs.iter().map(source).collect(),
            steps: steps.iter().map(step).collect(),
            sink: output.map(|output| self.masked(&output.sink)).unwrap_or_default(),
            max_record_bytes: self.limits.max_record_bytes,
        }
    }

    fn masked<T: Debug + ?Sized>(&self, config: &Arc<T>) -> Value {
        let written = self.written.of(config).map(|settings| settings.masked.clone());
        written.unwrap_or_else(|| json!([format!("{config:?}")]))
    }

    fn timestamps(&self, output: &Output) -> Vec<String> {
        let from = |input: &Input| {
            let mut timestamps = crate::Timestamps::default();
            for step in input.steps.iter().chain(&self.steps).chain(&output.steps) {
                step.transform.trace(&mut timestamps);
            }
            timestamps.top_level()
        };
        self.inputs.iter().flat_map(from).collect()
    }
}
