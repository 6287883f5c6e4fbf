use faucet_common_codecs::Registry;
use faucet_common_kafka::{Connection, Role, check_topic_name};
use faucet_common_net::Tls;
use faucet_core::codec::{AvroSchema, ProtobufSchema, Schema};
use faucet_core::policy::Seconds;
use faucet_core::template::ValueTemplate;
use faucet_core::{
    Check, Checkup, Path, Result, Secret, Sink, SinkConfig, SinkContext, Template, Upstream,
    async_trait,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sink::KafkaSink;

/// Writes to Kafka topics, idempotently and with `acks=all`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct KafkaSinkConfig {
    #[serde(flatten)]
    pub connection: Connection,
    /// The topic, as a template. With `topic_map`, the topic of the queues that it leaves out.
    pub topic: Option<Template>,
    /// The topic for each source queue, stream or topic.
    #[serde(default)]
    pub topic_map: IndexMap<String, String>,
    /// The record's key, as a template. By default a Kafka record's own key or a RabbitMQ
    /// message's `message_id`. Keys pick the partition as the Java client does; records with no
    /// key all go to one partition, and so keep their order.
    #[schemars(example = &"{{ id }}")]
    pub key: Option<Template>,
    /// How the key is encoded.
    #[serde(default)]
    pub key_format: KeyFormat,
    /// How the value is encoded. While unset, a broker message that no step changed goes out byte
    /// for byte, an edited one in the format that it came in, and any other record as JSON.
    pub value_format: Option<ValueFormat>,
    /// Send this field as the value, in place of the whole record.
    pub value_field: Option<Path>,
    /// Headers to set, as templates. Each is sent as text.
    #[serde(default)]
    pub headers: IndexMap<String, ValueTemplate>,
    /// Keep a Kafka record's headers and time, and send a RabbitMQ message's headers and properties
    /// as `rabbitmq.*` headers.
    #[serde(default = "yes")]
    pub preserve_metadata: bool,
    /// How batches are compressed.
    #[serde(default)]
    pub compression: Compression,
    /// How long Kafka may confirm nothing before the connection counts as lost. The unconfirmed
    /// rows are then sent again on a new one; none of them fails.
    #[serde(default = "publish_timeout")]
    pub publish_timeout_secs: Seconds,
    /// The schema registry for `avro_bytes` and `avro_string`: `http(s)://[user:password@]host:port`.
    pub schema_registry_url: Option<Secret>,
    /// The registry's login as `user:password`, if it is not in the URL.
    pub schema_registry_user_info: Option<Secret>,
    /// Certificates for an `https` registry.
    #[serde(default)]
    pub schema_registry_tls: Tls,
    /// Put Avro's length before an `avro_bytes` value, for consumers that hand it to a plain Avro
    /// library. Confluent's deserializers take all after the schema id as the value.
    #[serde(default)]
    pub avro_length_prefix: bool,
}

fn yes() -> bool {
    true
}

fn publish_timeout() -> Seconds {
    Seconds::new(60)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "KafkaValueFormat", transform = faucet_core::with_aliases::<Self>)]
pub enum ValueFormat {
    /// The value as JSON text.
    Json,
    /// Text without its quotes; any other value as JSON text.
    #[serde(alias = "plaintext")]
    String,
    /// The bytes that base64 text stands for.
    #[serde(alias = "raw")]
    Bytes,
    /// What an unset format sends, in Confluent's framing under the Avro schema `bytes`.
    AvroBytes,
    /// The value as MessagePack.
    Msgpack,
    /// The value as one type of Protobuf message.
    Protobuf(
        #[serde(deserialize_with = "Schema::from_protobuf")]
        #[schemars(with = "ProtobufSchema")]
        Schema,
    ),
    /// The value as one Avro datum.
    Avro(
        #[serde(deserialize_with = "Schema::from_avro")]
        #[schemars(with = "AvroSchema")]
        Schema,
    ),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyFormat {
    /// The key's own bytes.
    #[default]
    String,
    /// Confluent's framing under the Avro schema `string`.
    AvroString,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "KafkaCompression")]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl KafkaSinkConfig {
    pub(crate) fn role(&self) -> Role {
        let compression = format!("{:?}", self.compression).to_ascii_lowercase();
        let fixed = [
            ("acks", "all"),
            ("enable.idempotence", "true"),
            // A refused batch stops the producer, so that no later row overtakes its rows.
            ("enable.gapless.guarantee", "true"),
            ("retries", "2147483647"),
            ("delivery.report.only.error", "false"),
            ("transactional.id", ""),
            // The sink times out all its rows at once, for the same reason.
            ("message.timeout.ms", "0"),
            // The engine bounds what is in flight.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
            ("compression.type", &compression),
        ];
        Role {
            fixed: fixed.map(|(name, value)| (name, value.to_owned())).into(),
            defaults: &[
                ("partitioner", "murmur2"),
                ("linger.ms", "1"),
                ("enable.sparse.connections", "false"),
                ("socket.nagle.disable", "true"),
                ("message.max.bytes", "1048576"),
            ],
        }
    }

    pub(crate) fn schema(&self) -> Option<Schema> {
        match self.value_format? {
            ValueFormat::Protobuf(schema) | ValueFormat::Avro(schema) => Some(schema),
            _ => None,
        }
    }

    /// The topics that are known before any record is.
    pub(crate) fn fixed_topics(&self) -> impl Iterator<Item = &str> {
        let fallback = self.topic.as_ref().and_then(Template::as_fixed);
        fallback.into_iter().chain(self.topic_map.values().map(String::as_str))
    }

    pub(crate) fn registry(&self) -> Result<Option<Registry>, String> {
        let (user_info, tls) = (self.schema_registry_user_info.as_ref(), &self.schema_registry_tls);
        self.schema_registry_url.as_ref().map(|url| Registry::new(url, user_info, tls)).transpose()
    }

    /// Why no record may go to this topic, as far as can be told offline.
    pub(crate) fn check_topic(&self, topic: &str, upstream: &Upstream) -> Result<(), String> {
        check_topic_name(topic)?;
        match upstream.reads_any(&self.connection.brokers.uris(topic)) {
            true => Err(format!("topic {topic:?} is this pipeline's own input; write to another")),
            false => Ok(()),
        }
    }

    fn check_avro(&self, check: &mut Check) {
        let avro_value = self.value_format == Some(ValueFormat::AvroBytes);
        let avro = avro_value || self.key_format == KeyFormat::AvroString;
        let key = "schema_registry_url";
        match self.registry() {
            Err(problem) => check.error(key, problem),
            Ok(None) if avro => check.error(key, "the Avro formats need a schema registry"),
            Ok(Some(_)) if !avro => {
                check.error(key, "only avro_bytes and avro_string use it; set value_format to avro_bytes, or to {avro: {schema_registry_url: …}}");
            }
            Ok(None) if self.schema_registry_user_info.is_some() => {
                check.error("schema_registry_user_info", "it needs schema_registry_url");
            }
            Ok(registry) => {
                let mut own = Check::default();
                self.schema_registry_tls.check(registry.is_some_and(|it| it.uses_tls()), &mut own);
                for error in own.errors {
                    check.error("schema_registry_tls", error.message);
                }
            }
        }
        if self.avro_length_prefix && !avro_value {
            check.warn("avro_length_prefix", "it has no effect without value_format: avro_bytes");
        }
    }
}

#[async_trait]
impl SinkConfig for KafkaSinkConfig {
    fn check(&self, upstream: &Upstream, check: &mut Check) {
        self.connection.check(&self.role(), check);
        self.check_avro(check);
        if let Some(schema) = self.schema() {
            schema.check(check);
        }
        if self.topic.is_none() && self.topic_map.is_empty() {
            check.error("topic", "set topic, topic_map or both");
        }
        let fallback = self.topic.as_ref().and_then(Template::as_fixed);
        for topic in self.fixed_topics() {
            if let Err(problem) = self.check_topic(topic, upstream) {
                check.error(if Some(topic) == fallback { "topic" } else { "topic_map" }, problem);
            }
        }
        for queue in self.topic_map.keys() {
            let ending = format!("/{queue}");
            if !upstream.reads().any(|read| read.ends_with(&ending)) {
                check.warn("topic_map", format!("no source names the queue {queue:?}"));
            }
        }
        check.positive("publish_timeout_secs", self.publish_timeout_secs);
    }

    async fn examine(&self, _: &Upstream, checkup: &mut Checkup) -> Result<()> {
        crate::examine::examine(self.clone(), checkup).await
    }

    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(KafkaSink::open(self.clone(), context).await?))
    }
}
