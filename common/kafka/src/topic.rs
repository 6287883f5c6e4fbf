//! Whether a topic can exist, and whether it does.

use std::time::{Duration, Instant};

use faucet_core::Result;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;

use crate::Health;

/// A cluster that creates topics on first use says at first that it has none.
const CREATION: Duration = Duration::from_secs(3);

/// Kafka's rule for names.
pub fn check_topic_name(name: &str) -> Result<(), String> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && ![".", ".."].contains(&name) {
        return Ok(());
    }
    Err(format!(
        "{name:.260?} is not a topic name, which has 1 to 249 letters, digits, dots, dashes and underscores"
    ))
}

pub enum Lookup {
    Partitions(Vec<i32>),
    /// Each says why the topic cannot be used, and what to do.
    Missing(String),
    Denied(String),
}

impl Health {
    /// `fetch` gets the metadata of `topic` within the time that it is given.
    pub async fn look_up(
        &self,
        topic: &str,
        fetch: impl Fn(&str, Duration) -> KafkaResult<Metadata> + Clone + Send + 'static,
    ) -> Result<Lookup> {
        let name = topic.to_owned();
        let request = move |timeout| {
            let metadata = fetch(&name, timeout)?;
            let topic = metadata.topics().first();
            let partitions = topic.into_iter().flat_map(|topic| topic.partitions());
            let ids: Vec<i32> = partitions.map(|partition| partition.id()).collect();
            Ok((ids, topic.and_then(|topic| topic.error()).map(Code::from)))
        };
        let started = Instant::now();
        loop {
            let (partitions, code) = self.ask(request.clone()).await?;
            if let Some(denied) = code.and_then(|code| self.denied(code)) {
                return Ok(Lookup::Denied(format!("topic {topic:?}: {denied}")));
            }
            match code {
                None if !partitions.is_empty() => return Ok(Lookup::Partitions(partitions)),
                _ if started.elapsed() < CREATION => tokio::time::sleep(CREATION / 30).await,
                Some(Code::UnknownTopicOrPartition | Code::InvalidTopic) => {
                    return Ok(Lookup::Missing(format!(
                        "topic {topic:?} does not exist; create it"
                    )));
                }
                _ => {
                    return Err(faucet_core::Error::connection(format!(
                        "topic {topic:?} has no leader; check that the cluster is healthy"
                    )));
                }
            }
        }
    }
}
