//! Which topic a record goes to, and what has been found out about each.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use faucet_common_codecs::Registry;
use faucet_common_kafka::Lookup;
use faucet_core::record::View;
use faucet_core::{Error, ErrorKind, Result, RowError, Upstream};

use crate::producer::Producer;
use crate::{KafkaSinkConfig, KeyFormat, ValueFormat};

/// How long a topic that cannot be used is not asked for again.
const REMEMBERED: Duration = Duration::from_secs(30);

/// The registry's ids for a topic's keys and values, where they are Avro.
#[derive(Debug, Clone, Copy, Default)]
pub struct Schemas {
    pub key: Option<u32>,
    pub value: Option<u32>,
}

pub struct Topics {
    upstream: Upstream,
    registry: Option<Registry>,
    usable: HashMap<String, Schemas>,
    unusable: HashMap<String, (String, Instant)>,
}

pub fn topic_of<'a>(
    config: &'a KafkaSinkConfig,
    view: &'a View<'_>,
) -> Result<Cow<'a, str>, RowError> {
    let position = &view.record().position;
    let mapped = position.origin.queue().and_then(|queue| config.topic_map.get(queue));
    match (mapped, &config.topic) {
        (Some(topic), _) => Ok(Cow::Borrowed(topic)),
        (None, Some(template)) => template.render(view, ErrorKind::Route),
        (None, None) => Err(RowError::new(
            ErrorKind::Route,
            "topic_map has no topic for its queue; add one, or set topic",
        )),
    }
}

impl Topics {
    pub fn new(config: &KafkaSinkConfig, upstream: Upstream) -> Result<Self> {
        let registry = config.registry().map_err(Error::config)?;
        Ok(Self { upstream, registry, usable: HashMap::new(), unusable: HashMap::new() })
    }

    /// Forgets what it knew, and makes sure of the fixed topics.
    pub async fn refresh(&mut self, config: &KafkaSinkConfig, producer: &Producer) -> Result<()> {
        self.usable.clear();
        self.unusable.clear();
        // librdkafka leaves the first broker on its first answer, and asks for a producer id on the
        // next. Without a second question, the first write would wait half a second for a timer.
        for _ in 0..2 {
            producer.reach(config.fixed_topics().next()).await?;
        }
        for topic in config.fixed_topics() {
            if self.known(topic).is_none() {
                self.discover(topic, config, producer).await?.map_err(Error::fatal)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn known(&self, topic: &str) -> Option<Result<Schemas, String>> {
        self.usable.get(topic).copied().map(Ok).or_else(|| {
            let (problem, since) = self.unusable.get(topic)?;
            (since.elapsed() < REMEMBERED).then(|| Err(problem.clone()))
        })
    }

    /// Asks the cluster and the registry. The inner error says why the topic cannot be used.
    pub async fn discover(
        &mut self,
        topic: &str,
        config: &KafkaSinkConfig,
        producer: &Producer,
    ) -> Result<Result<Schemas, String>> {
        if let Err(problem) = config.check_topic(topic, &self.upstream) {
            return Ok(Err(problem));
        }
        if let Lookup::Missing(problem) | Lookup::Denied(problem) = producer.look_up(topic).await? {
            self.unusable.retain(|_, (_, since)| since.elapsed() < REMEMBERED);
            self.unusable.insert(topic.to_owned(), (problem.clone(), Instant::now()));
            return Ok(Err(problem));
        }
        let mut schemas = Schemas::default();
        if let Some(registry) = &self.registry {
            let timeout = config.connection.connect_timeout_secs.0;
            if config.key_format == KeyFormat::AvroString {
                let subject = format!("{topic}-key");
                schemas.key = Some(registry.register(&subject, r#""string""#, timeout).await?);
            }
            if config.value_format == Some(ValueFormat::AvroBytes) {
                let subject = format!("{topic}-value");
                schemas.value = Some(registry.register(&subject, r#""bytes""#, timeout).await?);
            }
        }
        if let Some(schema) = config.schema() {
            let codec = schema.codec().map_err(Error::config)?;
            schemas.value = codec.prepare_writing(Some(&format!("{topic}-value"))).await?;
        }
        self.usable.insert(topic.to_owned(), schemas);
        Ok(Ok(schemas))
    }
}
