//! A pipeline with no file: two URIs become the document that a file would hold.

mod uri;

use std::path::Path;

use clap::Args;
use faucet_config::Loader;
use faucet_core::{Error, Registry, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uri::{Endpoint, Kind};

use crate::console;
use crate::runner::{self, Report};

const IDLE_SECONDS: u32 = 5;

#[derive(Args)]
pub struct Ingest {
    /// Where to read: amqp(s)://, rabbitmq-stream(+tls)://, kafka://, postgres(ql)://, file://, s3://, or http:// to listen
    #[arg(long, value_name = "URI", env = "FAUCET_SOURCE_URI", hide_env_values = true)]
    source_uri: String,
    /// The queue, stream, topic or table to read
    #[arg(long, value_name = "NAME")]
    source_table: Option<String>,
    /// Where to write: duckdb://, https://, or any scheme of --source-uri
    #[arg(long, value_name = "URI", env = "FAUCET_DEST_URI", hide_env_values = true)]
    dest_uri: String,
    /// The table, schema.table, queue, stream or topic to write [default: the source's name]
    #[arg(long, value_name = "NAME")]
    dest_table: Option<String>,
    /// Upsert on this column, such as msg_id, in place of appending; repeat it for several
    #[arg(long, value_name = "COLUMN")]
    key: Vec<String>,
    /// Append rows that fail to this file and go on, in place of stopping at the first
    #[arg(long, value_name = "FILE")]
    dlq: Option<String>,
    /// The name under which the broker keeps the place in a stream or topic [default: one for
    /// each destination]
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// Keep waiting for messages, in place of stopping after 5 idle seconds
    #[arg(long)]
    follow: bool,
    /// Print the pipeline as YAML, and move nothing
    #[arg(long)]
    print_config: bool,
    /// The form of the summary
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    output: Report,
}

impl Ingest {
    pub async fn execute(self, registry: &Registry) -> Result<()> {
        let document = self.document().map_err(Error::config)?;
        let loaded = Loader::new(registry).value(&document)?;
        if self.print_config {
            return console::print(faucet_config::to_yaml(&document).trim_end());
        }
        runner::run(&loaded, self.output).await.map(drop)
    }

    fn document(&self) -> Result<Value, String> {
        let parse = |flag, uri| Endpoint::parse(uri).map_err(|why| format!("{flag}: {why}"));
        let mut source = parse("--source-uri", &self.source_uri)?;
        if source.kind == Kind::Http {
            source.config =
                uri::listener(&self.source_uri).map_err(|why| format!("--source-uri: {why}"))?;
        }
        let sink = parse("--dest-uri", &self.dest_uri)?;
        self.check_source(source.kind)?;
        let sink_name = self.sink_name(&source, sink.kind)?;
        let consumer = self.consumer.clone().unwrap_or_else(|| consumer_for(&sink, &sink_name));
        let mut pipeline =
            json!({"source": self.source(source, consumer), "sink": self.sink(sink, sink_name)?});
        if let Some(path) = &self.dlq {
            pipeline["dlq"] = json!({"sink": {"type": "file", "config": {"path": path}}});
        }
        Ok(json!({"version": 1, "name": "ingest", "pipeline": pipeline}))
    }

    fn check_source(&self, kind: Kind) -> Result<(), String> {
        let noun = kind.noun();
        Err(match (kind, &self.source_table) {
            (Kind::DuckDb, _) => {
                "--source-uri: faucet writes to DuckDB but does not read it".to_owned()
            }
            (Kind::Postgres, _) if self.follow => {
                "a table is read once; to follow its changes, use postgres_cdc in a pipeline file"
                    .to_owned()
            }
            (Kind::File | Kind::Http, Some(_)) => {
                format!("a {noun} has no tables; leave --source-table out")
            }
            (Kind::File, None) if self.follow => {
                "a file is read to its end; leave --follow out".to_owned()
            }
            (Kind::Queue | Kind::Stream | Kind::Kafka | Kind::Postgres, None) => {
                format!("--source-table must name the {noun} to read")
            }
            (Kind::File | Kind::Queue | Kind::Postgres | Kind::Http, _)
                if self.consumer.is_some() =>
            {
                format!("no place is kept in a {noun}; leave --consumer out")
            }
            _ => return Ok(()),
        })
    }

    /// Empty for a file or a URL.
    fn sink_name(&self, source: &Endpoint, kind: Kind) -> Result<String, String> {
        let file = source.config["path"].as_str().filter(|_| source.kind == Kind::File);
        let file = file.filter(|path| !path.contains(['*', '?', '[']));
        let stem = file.and_then(|path| Path::new(path).file_prefix()?.to_str());
        let source_name = self.source_table.as_deref().or(stem.filter(|stem| *stem != "-"));
        match (kind, &self.dest_table, source_name) {
            (Kind::File | Kind::Http, None, _) => Ok(String::new()),
            (Kind::File | Kind::Http, Some(_), _) => {
                Err(format!("a {} has no tables; leave --dest-table out", kind.noun()))
            }
            (_, Some(name), _) => Ok(name.clone()),
            (_, None, Some(name)) if source.kind == Kind::Postgres => Ok(name.to_owned()),
            // A dot in a queue's name names no schema.
            (Kind::DuckDb | Kind::Postgres, None, Some(name)) if name.contains(['.', '"']) => {
                Ok(format!("\"{}\"", name.replace('"', "\"\"")))
            }
            (_, None, Some(name)) => Ok(name.to_owned()),
            (_, None, None) => Err(format!("--dest-table must name the {}", kind.noun())),
        }
    }

    fn source(&self, Endpoint { kind, mut config, .. }: Endpoint, consumer: String) -> Value {
        let name = json!(self.source_table);
        match kind {
            Kind::Queue => config["queue"] = name,
            Kind::Stream => (config["stream"], config["consumer_name"]) = (name, consumer.into()),
            Kind::Kafka => {
                (config["topics"], config["group_id"]) = (json!([name]), consumer.into())
            }
            Kind::Postgres => {
                config["query"] = select_all(name.as_str().unwrap_or_default()).into()
            }
            Kind::File | Kind::Http | Kind::DuckDb => {}
        }
        if !matches!(kind, Kind::File | Kind::Postgres) && !self.follow {
            config["idle_timeout_secs"] = IDLE_SECONDS.into();
        }
        json!({"type": kind.connector(), "config": config})
    }

    fn sink(
        &self,
        Endpoint { kind, mut config, .. }: Endpoint,
        name: String,
    ) -> Result<Value, String> {
        match kind {
            Kind::Queue => config["routing_key"] = name.into(),
            Kind::Stream => config["stream"] = name.into(),
            Kind::Kafka => config["topic"] = name.into(),
            Kind::DuckDb | Kind::Postgres => config["table_name"] = name.into(),
            Kind::File | Kind::Http => {}
        }
        match (kind, self.key.is_empty()) {
            (_, true) => {}
            (Kind::DuckDb | Kind::Postgres, false) => {
                (config["write_mode"], config["key"]) = ("upsert".into(), json!(self.key));
            }
            _ => return Err(format!("a {} has no keys; leave --key out", kind.noun())),
        }
        Ok(json!({"type": kind.connector(), "config": config}))
    }
}

/// The name is spelled exactly, as a table sink takes it: a part with a dot is in double quotes.
fn select_all(table: &str) -> String {
    let mut is_quoted = false;
    let parts = table.split(|letter| {
        is_quoted ^= letter == '"';
        letter == '.' && !is_quoted
    });
    let quote = |part: &str| {
        let inner = part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let name = inner.map_or(part.to_owned(), |inner| inner.replace("\"\"", "\""));
        format!("\"{}\"", name.replace('"', "\"\""))
    };
    format!("SELECT * FROM {}", parts.map(quote).collect::<Vec<_>>().join("."))
}

/// The same for each run into one destination, so that a second run goes on from the first.
/// Brokers store it: a change here would make every user's next run start over.
fn consumer_for(sink: &Endpoint, name: &str) -> String {
    let digest = Sha256::digest(format!("{}\n{}\n{name}", sink.kind.connector(), sink.place));
    digest[..6].iter().fold("faucet-ingest-".to_owned(), |name, byte| format!("{name}{byte:02x}"))
}
