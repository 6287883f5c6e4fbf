//! A file of test cases.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use faucet_config::{Loader, schema};
use faucet_core::json::Literal;
use faucet_core::record::{Header, Message, Position};
use faucet_core::{
    Ack, Batch, Error, Pipeline, Record, Registry, Result, Source, SourceConfig, SourceContext,
    StatefulConfig, Step, async_trait,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize, JsonSchema)]
pub struct Spec {
    #[serde(rename = "version")]
    #[schemars(range(min = 1, max = 1))]
    _version: Option<u32>,
    #[schemars(length(min = 1))]
    pub tests: Vec<Case>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Case {
    pub name: String,
    config: Config,
    /// Changes to the pipeline file, as `--set` makes them.
    #[serde(default)]
    set: IndexMap<String, Literal>,
    /// Which of several inputs the rows enter by.
    source: Option<String>,
    input: Rows,
    /// Makes each row written in the case a broker message.
    metadata: Option<Metadata>,
    pub expect: Expect,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Config {
    File(PathBuf),
    Inline(Map<String, Value>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Rows {
    File(PathBuf),
    Inline(Vec<Literal>),
}

#[derive(Deserialize, JsonSchema)]
struct Metadata {
    exchange: Option<String>,
    routing_key: Option<String>,
    #[serde(default)]
    headers: IndexMap<String, Literal>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Expect {
    /// What the outputs get, one output after another.
    pub records: Option<Vec<Literal>>,
    #[serde(default)]
    pub outputs: IndexMap<String, Vec<Literal>>,
    /// The rows that fail, as the failing step saw them.
    pub dlq: Option<Vec<Literal>>,
}

impl Case {
    /// The case's pipeline, reading its rows. Paths start at `directory`.
    pub fn pipeline(&self, directory: &Path, registry: &Registry) -> Result<Pipeline> {
        let loader = Loader::new(registry).offline();
        let loaded = match &self.config {
            Config::File(path) => {
                let changes = self.set.iter().map(|(key, value)| format!("{key}={}", value.json()));
                loader.file(&directory.join(path), &Vec::from_iter(changes))
            }
            Config::Inline(_) if !self.set.is_empty() => {
                return Err(Error::config("set needs config to be a file"));
            }
            Config::Inline(document) => loader.value(&document.clone().into()),
        };
        let mut pipeline = loaded?.pipeline;
        self.expect.check(&pipeline)?;
        let names: Vec<_> = pipeline.inputs.iter().map(|input| input.name.clone()).collect();
        pipeline.inputs.retain(|input| self.source.as_ref().is_none_or(|name| *name == input.name));
        let [input] = pipeline.inputs.as_mut_slice() else {
            return Err(Error::config(format!("set source to one of {}", names.join(", "))));
        };
        let own = pipeline.written.of(&input.source).map(|settings| &settings.whole);
        input.source = self.rows(directory, own, registry)?;
        let connects =
            |step: &Step| step.transform.stateful().is_some_and(StatefulConfig::connects);
        if let Some((name, _)) = pipeline.stateful_steps().find(|(_, step)| connects(step)) {
            return Err(Error::config(format!(
                "{name} would connect to a server, which a test never does; replace it with the case's key set, as by giving a lookup a file"
            )));
        }
        Ok(pipeline)
    }

    fn rows(
        &self,
        directory: &Path,
        own: Option<&Value>,
        registry: &Registry,
    ) -> Result<Arc<dyn SourceConfig>> {
        match (&self.input, &self.metadata) {
            (Rows::Inline(rows), metadata) => {
                let message = metadata.as_ref().map(|metadata| metadata.message().into());
                let record = |(row, at): (&Literal, u64)| {
                    Record::from_json(row.json().bytes().to_vec(), Position::row(at)).with_metadata(
                        message.clone().unwrap_or(faucet_core::record::Metadata::None),
                    )
                };
                Ok(Arc::new(Written(rows.iter().zip(1..).map(record).collect())))
            }
            (Rows::File(_), Some(_)) => {
                Err(Error::config("metadata needs input to be a list of rows"))
            }
            (Rows::File(path), None) => {
                let file =
                    schema::find("source", "file", &registry.sources, &registry.absent_sources);
                let parse = file.map_err(Error::config)?.parse;
                let file_source = own.filter(|own| parse(own).is_ok());
                let source = parse(&file_config(&directory.join(path), file_source));
                Ok(source.map_err(|finding| Error::config(finding.message))?.into())
            }
        }
    }
}

/// The settings of the pipeline's own file source, if it has one, for the file at `path`.
fn file_config(path: &Path, own: Option<&Value>) -> Value {
    let mut config = own.and_then(Value::as_object).cloned().unwrap_or_default();
    let own_path = config.insert("path".into(), json!(path.to_string_lossy())).unwrap_or_default();
    // A file of another kind says by its name what it holds.
    if own_path.as_str().and_then(|own| Path::new(own).extension()) != path.extension() {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_table = name.split('.').skip(1).any(|part| matches!(part, "csv" | "tsv" | "tab"));
        config.retain(|key, _| key == "path" || (is_table && (key == "csv" || key == "encoding")));
    }
    config.into()
}

impl Expect {
    fn check(&self, pipeline: &Pipeline) -> Result<()> {
        if self.records.is_none() && self.outputs.is_empty() && self.dlq.is_none() {
            return Err(Error::config("expect needs records, outputs or dlq"));
        }
        let names: Vec<_> = pipeline.outputs.iter().map(|output| output.name.as_str()).collect();
        match self.outputs.keys().find(|name| !names.contains(&name.as_str())) {
            Some(name) => Err(Error::config(format!(
                "no output is named {name:?}; expected one of {}",
                names.join(", ")
            ))),
            None => Ok(()),
        }
    }
}

impl Metadata {
    fn message(&self) -> Message {
        let mut message = Message {
            exchange: self.exchange.as_deref().map(Into::into),
            routing_key: self.routing_key.as_deref().map(Into::into),
            ..Message::default()
        };
        for (name, value) in &self.headers {
            message.set_header(name.as_str().into(), Header::from_json(value.json()));
        }
        message
    }
}

/// The rows written in a case, as a source.
#[derive(Debug, Clone)]
struct Written(Vec<Record>);

#[async_trait]
impl SourceConfig for Written {
    async fn open(&self, _: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Source for Written {
    async fn read(&mut self) -> Result<Option<Batch>> {
        let rows: Vec<_> = self.0.drain(..).map(Ok).collect();
        Ok((!rows.is_empty()).then(|| Batch::new(rows, Ack::None)))
    }
}
