//! This member's place in its consumer group: the partitions it holds, and the offsets it commits.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use faucet_common_kafka::Health;
use faucet_core::QueueMetrics;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, Statistics, TopicPartitionList};

/// How long a rebalance waits for the rows in flight, which the next owner would read again.
const HANDOVER: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub type Client = BaseConsumer<ConsumerGroup>;
/// An offset for each topic and partition.
pub type Offsets = BTreeMap<(String, i32), i64>;

pub fn list_of(offsets: &Offsets) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in offsets {
        let _any_offset_is_valid =
            list.add_partition(topic, *partition).set_offset(Offset::from_raw(*offset));
    }
    list
}

/// The entries of `list` that hold an offset.
pub fn offsets_of(list: &TopicPartitionList) -> Offsets {
    let entries = list.elements().into_iter().filter_map(|entry| match entry.offset() {
        Offset::Offset(offset) => Some(((entry.topic().to_owned(), entry.partition()), offset)),
        _ => None,
    });
    entries.collect()
}

/// The first offsets of `partitions`, or with [`Offset::End`] those after their last.
pub fn edges(
    client: &Client,
    partitions: TopicPartitionList,
    edge: Offset,
    timeout: Duration,
) -> KafkaResult<Offsets> {
    let ask = |mut partitions: TopicPartitionList| -> KafkaResult<Offsets> {
        partitions.set_all_offsets(edge)?;
        let answer = client.offsets_for_times(partitions, timeout)?;
        answer.elements().iter().try_for_each(|entry| entry.error())?;
        Ok(offsets_of(&answer))
    };
    if partitions.count() > 1
        && let Ok(offsets) = ask(partitions.clone())
        && offsets.len() == partitions.count()
    {
        return Ok(offsets);
    }
    // Some brokers, librdkafka 2.0's mock among them, garble an answer for several partitions.
    let mut offsets = Offsets::new();
    for entry in partitions.elements() {
        let one = ask(list_of(&[((entry.topic().to_owned(), entry.partition()), 0)].into()))?;
        if one.is_empty() {
            return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::OffsetNotAvailable));
        }
        offsets.extend(one);
    }
    Ok(offsets)
}

pub struct ConsumerGroup {
    pub health: Health,
    queues: HashMap<String, QueueMetrics>,
    state: Mutex<Membership>,
    /// The next offset to read, for partitions whose rows were settled since the last store.
    /// Each batch in flight holds a handle on it.
    pub settled: Arc<Mutex<Offsets>>,
}

#[derive(Default)]
pub struct Membership {
    /// Where to start a partition for which the group has no offset, if not at its beginning.
    pub starts: Offsets,
    /// False from a revocation until the next assignment.
    pub assigned: bool,
    /// Partitions taken away since the poller last looked.
    pub revoked: Vec<(String, i32)>,
    /// A start could not be committed, so that a crash would lose it.
    pub failure: Option<KafkaError>,
}

impl ConsumerGroup {
    pub fn new(health: Health, queues: HashMap<String, QueueMetrics>) -> Self {
        Self { health, queues, state: Mutex::default(), settled: Arc::default() }
    }

    pub fn membership(&self) -> MutexGuard<'_, Membership> {
        self.state.lock().expect("no holder panics")
    }

    /// Hands the settled offsets to the client, which commits them within a second, before it
    /// gives up a partition, and on closing.
    pub fn store(&self, client: &Client) {
        let settled = std::mem::take(&mut *self.settled.lock().expect("no holder panics"));
        if !settled.is_empty() {
            // It refuses those of partitions that have moved, whose new owner reads the rows again.
            let _ = client.store_offsets(&list_of(&settled));
        }
    }

    fn await_batches(&self) {
        let deadline = Instant::now() + HANDOVER;
        while Arc::strong_count(&self.settled) > 1 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn commit_starts(&self, client: &Client, assigned: &TopicPartitionList) -> KafkaResult<()> {
        let mut starts = self.membership().starts.clone();
        starts.retain(|(topic, partition), _| assigned.find_partition(topic, *partition).is_some());
        if starts.is_empty() {
            return Ok(());
        }
        let committed = offsets_of(&client.committed_offsets(list_of(&starts), REQUEST_TIMEOUT)?);
        starts.retain(|partition, _| !committed.contains_key(partition));
        if starts.is_empty() { Ok(()) } else { client.commit(&list_of(&starts), CommitMode::Sync) }
    }
}

impl ClientContext for ConsumerGroup {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        match line.split_once(": offset reset") {
            Some((partition, _)) if matches!(level, RDKafkaLogLevel::Warning) => tracing::warn!(
                "{partition}: the group's offset is not in the log, so records may have expired unread; going on from the oldest"
            ),
            _ => self.health.log(level, facility, line),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.health.note(&error, reason);
    }

    fn stats(&self, statistics: Statistics) {
        if statistics.brokers.values().any(|broker| broker.state == "UP") {
            self.health.answered();
        }
        for (name, queue) in &self.queues {
            let partitions =
                statistics.topics.get(name).into_iter().flat_map(|it| it.partitions.values());
            let waiting = partitions.filter(|it| it.desired && it.app_offset >= 0);
            queue
                .lag
                .set(waiting.map(|it| (it.ls_offset - it.app_offset).max(0)).sum::<i64>() as f64);
            queue.up.set(u8::from(!self.health.is_down()));
        }
    }
}

impl ConsumerContext for ConsumerGroup {
    fn pre_rebalance(&self, client: &Client, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(partitions) => {
                let failure = self.commit_starts(client, partitions).err();
                let mut membership = self.membership();
                (membership.assigned, membership.failure) = (true, failure);
            }
            Rebalance::Revoke(partitions) => {
                self.await_batches();
                self.store(client);
                // A pause would outlast the assignment.
                let _ = client.resume(partitions);
                let revoked = partitions.elements();
                let mut membership = self.membership();
                membership.assigned = false;
                membership
                    .revoked
                    .extend(revoked.iter().map(|it| (it.topic().to_owned(), it.partition())));
            }
            Rebalance::Error(_) => self.membership().assigned = false,
        }
    }
}
