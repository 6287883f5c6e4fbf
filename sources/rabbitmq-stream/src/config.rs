use faucet_common_stream::{Create, Creation, Endpoint, MAX_NAME_BYTES, Usage, name_problem};
use faucet_core::consume::{Bounds, Reading};
use faucet_core::{
    Check, Checkup, Result, Source, SourceConfig, SourceContext, SourceFacts, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Filter;
use crate::position::COPY_SUFFIX;
use crate::source::StreamSource;

/// Reads a RabbitMQ stream or super stream over the native stream protocol.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct StreamSourceConfig {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// The stream to read.
    pub stream: Option<String>,
    /// Or the super stream to read. Order holds within each partition.
    pub super_stream: Option<String>,
    /// Create it if it does not exist: `true`, or how.
    pub create: Option<Creation>,
    #[serde(flatten)]
    pub bounds: Bounds,
    /// Where to start when no position is saved.
    #[serde(default)]
    pub start_from: StartFrom,
    /// For `start_from: timestamp`: milliseconds since 1970, by the broker's clock.
    pub start_from_timestamp_ms: Option<i64>,
    /// For `start_from: offset`: the first offset to read.
    pub start_from_offset: Option<u64>,
    /// Read only the messages that have one of these filter values.
    pub filter: Option<Filter>,
    /// What to do when retention has removed messages that were not read.
    #[serde(default)]
    pub on_gap: OnGap,
    /// Keep the position on the broker under this name, in place of `pipeline.state`.
    pub consumer_name: Option<String>,
    /// How often the position is saved, besides at the start and at the end.
    #[serde(default = "default_commit_interval")]
    #[schemars(range(min = 1))]
    pub commit_interval_ms: u32,
    /// Of the processes with this `consumer_name`, only one reads each stream or partition, and
    /// another takes over when it goes.
    #[serde(default)]
    pub single_active_consumer: bool,
    #[serde(flatten)]
    pub reading: Reading,
    /// The most records that may be read and not yet settled.
    #[schemars(range(min = 1))]
    pub max_backlog: Option<u32>,
}

fn default_commit_interval() -> u32 {
    1500
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StartFrom {
    /// The oldest message that the stream still has.
    #[default]
    Beginning,
    /// The first message written after the start.
    End,
    /// The first message written at or after `start_from_timestamp_ms`.
    Timestamp,
    /// The message at `start_from_offset`.
    Offset,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnGap {
    /// Fail the run, naming the offsets that are gone.
    #[default]
    Fail,
    /// Log them, and go on from the oldest message.
    Continue,
}

impl StreamSourceConfig {
    pub(crate) fn creation(&self) -> Option<Create> {
        self.create.as_ref()?.wanted()
    }

    fn check_start(&self, check: &mut Check) {
        let values = [
            (
                "timestamp",
                StartFrom::Timestamp,
                "start_from_timestamp_ms",
                self.start_from_timestamp_ms.is_some(),
            ),
            ("offset", StartFrom::Offset, "start_from_offset", self.start_from_offset.is_some()),
        ];
        for (name, start_from, key, given) in values {
            match (self.start_from == start_from, given) {
                (true, false) => check.error("start_from", format!("{name} needs {key}")),
                (false, true) => check.error(key, format!("it needs start_from: {name}")),
                _ => {}
            }
        }
    }
}

#[async_trait]
impl SourceConfig for StreamSourceConfig {
    fn check(&self, check: &mut Check) {
        self.endpoint.check(check);
        let (stream, super_stream) = (self.stream.as_deref(), self.super_stream.as_deref());
        Creation::check_target(self.create.as_ref(), stream.map(Some), super_stream, check);
        self.check_start(check);
        self.reading.check(check);
        let name = self.consumer_name.as_deref();
        let longest = MAX_NAME_BYTES - COPY_SUFFIX.len();
        if let Some(problem) = name.and_then(|name| name_problem(name, longest)) {
            check.error("consumer_name", problem);
        }
        if self.single_active_consumer && name.is_none() {
            check.error("single_active_consumer", "it needs consumer_name, which names the group");
        }
    }

    fn is_bound_to_run(&self) -> bool {
        self.bounds.is_bound_to_run()
    }

    fn facts(&self) -> SourceFacts {
        let name = self.stream.as_ref().or(self.super_stream.as_ref());
        SourceFacts {
            consumes: self.consumer_name.is_some(),
            // What one member of a group leaves unsettled may go to another.
            rereadable: !self.single_active_consumer,
            window: Some(self.max_backlog.map_or(usize::MAX, |rows| rows as usize)),
            messages: true,
            reads: name.map(|name| self.endpoint.uris(name)).unwrap_or_default(),
            // A message lacks the application properties in the form that `include_metadata` needs.
            reading: (!self.reading.include_metadata).then_some((self.reading, &[])),
            ..SourceFacts::default()
        }
    }

    fn keys_that_need_state(&self) -> &'static [&'static str] {
        if self.consumer_name.is_some() { &[] } else { &["commit_interval_ms"] }
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        self.reading.examine(checkup).await;
        let usage = Usage {
            stream: self.stream.as_deref(),
            super_stream: self.super_stream.as_deref(),
            creates: self.creation().is_some(),
            writes: false,
        };
        usage.examine(&self.endpoint, checkup).await
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(StreamSource::open(self, context, true).await?))
    }

    async fn peek(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let config = Self { create: None, single_active_consumer: false, ..self.clone() };
        Ok(Box::new(StreamSource::open(&config, context, false).await?))
    }
}
