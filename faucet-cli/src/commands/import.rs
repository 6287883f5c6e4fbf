use std::io::Read;
use std::path::PathBuf;

use clap::{ArgAction, Args, Subcommand};
use faucet_connect::{Cluster, Files, Settings, translate};
use faucet_core::{Error, Result, Secret};

use crate::console;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Subcommand)]
pub enum Import {
    /// Translate the file of Confluent's RabbitMQ source connector for Kafka Connect
    Connect {
        /// The connector's .json or .properties file
        file: PathBuf,
        #[command(flatten)]
        cluster: KafkaCluster,
    },
}

// What a Connect worker's own config would say.
#[derive(Args)]
pub struct KafkaCluster {
    /// The Kafka brokers, as host:port with commas between
    #[arg(long, value_name = "BROKERS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    brokers: String,
    /// The schema registry. With it, a connector that names no converter writes Avro bytes
    #[arg(long, value_name = "URL", env = "FAUCET_SCHEMA_REGISTRY_URL", hide_env_values = true)]
    schema_registry_url: Option<String>,
    /// Put Avro's length before Avro bytes, for consumers that do not use Confluent's deserializers
    #[arg(long, value_name = "BOOL", default_value_t = false, action = ArgAction::Set)]
    avro_length_prefix: bool,
}

impl From<KafkaCluster> for Cluster {
    fn from(
        KafkaCluster { brokers, schema_registry_url, avro_length_prefix }: KafkaCluster,
    ) -> Self {
        Self {
            brokers,
            schema_registry_url: schema_registry_url.map(Secret::new),
            avro_length_prefix,
        }
    }
}

impl Import {
    pub fn execute(self) -> Result<()> {
        let Self::Connect { file, cluster } = self;
        let located = |problem: &String| format!("{}: {problem}", file.display());
        let settings = read(&file).and_then(|bytes| Settings::parse(&bytes));
        let translation = settings
            .map_err(|problem| vec![problem])
            .and_then(|settings| translate(&settings, &cluster.into(), Files::Allowed))
            .map_err(|problems| {
                Error::config(problems.iter().map(located).collect::<Vec<_>>().join("\n"))
            })?;
        translation.notes.iter().for_each(|note| console::warning(&located(note)));
        console::print(faucet_config::to_yaml(&translation.document))
    }
}

fn read(path: &std::path::Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read it: {error}"))? as u64 {
        ..=MAX_FILE_BYTES => Ok(bytes),
        _ => Err("it is over 1 MiB, which no connector file is".to_owned()),
    }
}
