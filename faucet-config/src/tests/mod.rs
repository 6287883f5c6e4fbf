//! The loader, against types that have every shape of config.

mod errors;
mod files;
mod properties;
mod values;

use std::path::Path;

use faucet_core::json::Literal;
use faucet_core::record::ValueFormat;
use faucet_core::{
    Check, Descriptor, Error, Registry, Result, Secret, Sink, SinkConfig, SinkContext, Source,
    SourceConfig, SourceContext, SourceFacts, Upstream, async_trait,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{Loaded, Loader, Problems};

#[derive(Debug, Deserialize, JsonSchema)]
struct Probe {
    #[serde(flatten)]
    connection: Connection,
    path: Option<String>,
    routing_key: Option<String>,
    format: Option<ValueFormat>,
    #[schemars(range(min = 1))]
    batch_size: Option<u32>,
    durable: Option<bool>,
    #[serde(default)]
    values: IndexMap<String, Literal>,
    /// Is quoted back as an error.
    complaint: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct Connection {
    url: Option<Secret>,
    port: Option<u16>,
    auth: Option<Auth>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "config", rename_all = "snake_case")]
enum Auth {
    None,
    Plain { password: Secret },
}

/// A struct with an enum flattened into it.
#[derive(Debug, Deserialize, JsonSchema)]
struct Moded {
    size: Option<u8>,
    #[serde(flatten)]
    mode: Mode,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "mode", rename_all = "snake_case")]
enum Mode {
    Append,
    Upsert { key: String },
}

#[async_trait]
impl SourceConfig for Moded {
    fn check(&self, check: &mut Check) {
        let key = if let Mode::Upsert { key } = &self.mode { key } else { "" };
        check.warn("", format!("{:?} {key}", self.size));
    }

    async fn open(&self, _: SourceContext) -> Result<Box<dyn Source>> {
        Err(Error::fatal("a test type"))
    }
}

#[async_trait]
impl SourceConfig for Probe {
    /// Its `path` is a pipe.
    fn facts(&self) -> SourceFacts {
        let reads = self.path.iter().map(|path| format!("file://{path}")).collect();
        SourceFacts { reads, ..SourceFacts::default() }
    }

    async fn open(&self, _: SourceContext) -> Result<Box<dyn Source>> {
        Err(Error::fatal("a test type"))
    }
}

#[async_trait]
impl SinkConfig for Probe {
    fn file(&self) -> Option<(&'static str, &str)> {
        Some(("path", self.path.as_deref()?))
    }

    fn check(&self, _: &Upstream, check: &mut Check) {
        if let Some(complaint) = &self.complaint {
            let url = self.connection.url.as_ref().map_or("", Secret::expose);
            check.error("complaint", format!("{complaint:?} is wrong {url}"));
        }
    }

    /// Tells what it was given.
    async fn open(&self, _: SinkContext) -> Result<Box<dyn Sink>> {
        let password = match &self.connection.auth {
            Some(Auth::Plain { password }) => Some(password.expose()),
            Some(Auth::None) | None => None,
        };
        let values: Vec<_> =
            self.values.iter().map(|(name, value)| format!("{name}={}", value.json())).collect();
        let given = json!({
            "password": password, "url": self.connection.url.as_ref().map(Secret::expose),
            "port": self.connection.port, "routing_key": self.routing_key, "path": self.path,
            "format": self.format, "batch_size": self.batch_size, "durable": self.durable,
            "values": values.join(" "),
        });
        Err(Error::fatal(given.to_string()))
    }
}

fn registry() -> Registry {
    Registry {
        sources: vec![
            Descriptor::source::<Probe>("probe", ""),
            Descriptor::source::<Moded>("moded", ""),
        ],
        sinks: vec![
            Descriptor::sink::<Probe>("probe", ""),
            Descriptor::sink::<Probe>("stdout", "").fixing("path", "-"),
        ],
        absent_sinks: vec![("kafka", "sink-kafka")],
        ..Registry::default()
    }
}

fn load_with(
    text: &str,
    environment: &[(&str, &str)],
    overrides: &[&str],
) -> Result<Loaded, Problems> {
    let lookup = |name: &str| {
        environment.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned())
    };
    let overrides: Vec<_> = overrides.iter().map(|setting| (*setting).to_owned()).collect();
    Loader::new(&registry()).environment(&lookup).text(Path::new("p.yaml"), text, &overrides)
}

fn load(text: &str) -> Result<Loaded, Problems> {
    load_with(text, &[], &[])
}

fn errors(text: &str) -> String {
    load(text).expect_err("the file is faulty").to_string()
}

/// A file whose sink has this config, which starts on line 5.
fn with_sink(config: &str) -> String {
    format!(
        "pipeline:\n  source: {{type: probe}}\n  sink:\n    type: probe\n    config: {config}\n"
    )
}

/// The settings that reached the first output.
fn given(loaded: Result<Loaded, Problems>) -> serde_json::Value {
    let pipeline = loaded.unwrap_or_else(|problems| panic!("{problems}")).pipeline;
    let context = SinkContext {
        retry: Default::default(),
        upstream: Upstream::default(),
        limits: pipeline.limits,
        state: None,
        monitor: faucet_core::Monitor::new("", "", ""),
        may_leave: Default::default(),
    };
    let mut waker = std::task::Context::from_waker(std::task::Waker::noop());
    match pipeline.outputs[0].sink.open(context).as_mut().poll(&mut waker) {
        std::task::Poll::Ready(Err(told)) => told.to_string().parse().unwrap(),
        _ => panic!("a probe answers at once"),
    }
}
