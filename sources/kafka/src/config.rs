use faucet_common_kafka::{Connection, Role, check_topic_name};
use faucet_core::consume::{Bounds, Reading};
use faucet_core::{
    Check, Checkup, Result, Source, SourceConfig, SourceContext, SourceFacts, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::source::{KafkaSource, Participation, examine};

/// Reads Kafka topics as a member of a consumer group. `include_metadata` adds `topic`,
/// `partition`, `offset`, `key`, `timestamp` (seconds) and `headers`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct KafkaSourceConfig {
    #[serde(flatten)]
    pub connection: Connection,
    /// The topics to read, which must exist.
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// The consumer group, which keeps the position. Runs in one group share the partitions.
    #[schemars(length(min = 1))]
    pub group_id: String,
    /// Where to start in a partition for which the group has no offset.
    #[serde(default)]
    pub auto_offset_reset: OffsetReset,
    /// The most rows in one page. A partial one never waits for more.
    #[serde(default = "batch_size")]
    #[schemars(range(min = 1))]
    pub batch_size: usize,
    #[serde(flatten)]
    pub bounds: Bounds,
    #[serde(flatten)]
    pub reading: Reading,
}

fn batch_size() -> usize {
    1000
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OffsetReset {
    /// At the oldest record.
    #[default]
    Earliest,
    /// At the end that it had when the run started. That place is committed at once.
    Latest,
    /// Nowhere: fail the run. So does an offset that retention has removed.
    Error,
}

impl KafkaSourceConfig {
    pub(crate) fn role(&self) -> Role {
        // `latest` is a commit of faucet's own: the client's would skip anew after every crash.
        let reset = if self.auto_offset_reset == OffsetReset::Error { "error" } else { "earliest" };
        let fixed = [
            ("group.id", &*self.group_id),
            ("auto.offset.reset", reset),
            // The client commits what is stored, and only settled rows are stored.
            ("enable.auto.commit", "true"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "false"),
            ("statistics.interval.ms", "1000"),
        ];
        Role {
            fixed: fixed.map(|(name, value)| (name, value.to_owned())).into(),
            defaults: &[
                ("auto.commit.interval.ms", "1000"),
                ("queued.max.messages.kbytes", "16384"),
                ("fetch.queue.backoff.ms", "10"),
                ("fetch.wait.max.ms", "100"),
                ("check.crcs", "true"),
            ],
        }
    }
}

#[async_trait]
impl SourceConfig for KafkaSourceConfig {
    fn check(&self, check: &mut Check) {
        self.connection.check(&self.role(), check);
        self.reading.check(check);
        for (index, topic) in self.topics.iter().enumerate() {
            let key = format!("topics[{index}]");
            match check_topic_name(topic) {
                Err(problem) => check.error(&key, problem),
                Ok(()) if self.topics[..index].contains(topic) => {
                    check.error(&key, "it is listed twice")
                }
                Ok(()) => {}
            }
        }
    }

    fn is_bound_to_run(&self) -> bool {
        self.bounds.is_bound_to_run()
    }

    fn facts(&self) -> SourceFacts {
        let reads = self.topics.iter().flat_map(|topic| self.connection.brokers.uris(topic));
        SourceFacts {
            consumes: true,
            window: Some(usize::MAX),
            messages: true,
            reads: reads.collect(),
            reading: Some((self.reading, &crate::page::METADATA)),
            ..SourceFacts::default()
        }
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(KafkaSource::open(self, context, Participation::Member).await?))
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        self.reading.examine(checkup).await;
        examine(self, checkup).await
    }

    async fn peek(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(KafkaSource::open(self, context, Participation::Observer).await?))
    }
}
