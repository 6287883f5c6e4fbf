use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use faucet_common_kafka::{Health, Lookup};
use faucet_core::consume::Mode;
use faucet_core::record::Decoding;
use faucet_core::{
    Batch, Checkup, Ending, Error, QueueMetrics, Result, Source, SourceContext, async_trait,
};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::group::{Client, ConsumerGroup, Offsets, edges, list_of, offsets_of};
use crate::page::Page;
use crate::poller::{Poller, uncommitted};
use crate::{KafkaSourceConfig, OffsetReset};

const COMMIT_TIMEOUT: Duration = Duration::from_secs(15);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// The part that a source plays in its consumer group.
pub enum Participation {
    Member,
    /// It reads every partition from the group's offsets, and takes none from the members.
    Observer,
}

pub struct KafkaSource {
    batches: mpsc::Receiver<Result<Batch>>,
    stop: CancellationToken,
    closing: DropGuard,
    /// Gives the result of the last commit, and ends when the client has left the group.
    closed: mpsc::Receiver<Result<()>>,
}

impl KafkaSource {
    pub async fn open(
        config: &KafkaSourceConfig,
        context: SourceContext,
        participation: Participation,
    ) -> Result<Self> {
        let link = context.monitor.link();
        let queues =
            config.topics.iter().map(|topic| (topic.clone(), context.monitor.queue(topic)));
        let client = client(config, queues.collect())?;
        let ends = ends(&client, &config.topics).await?;
        let group = client.context();
        if config.auto_offset_reset == OffsetReset::Latest {
            group.membership().starts = ends.clone();
        }
        let topics: Vec<&str> = config.topics.iter().map(String::as_str).collect();
        match participation {
            Participation::Member => {
                client.subscribe(&topics).map_err(|error| config.connection.unusable(error))?
            }
            Participation::Observer => observe(&client, &ends).await?,
        }
        group.health.attach(&link);
        Self::start(Poller {
            client,
            name: context.monitor.name().to_owned(),
            runtime: tokio::runtime::Handle::current(),
            page: Page::new(
                config.reading,
                Decoding::new(config.reading.value_format, &context.limits),
            ),
            page_rows: context.batch_rows(config.batch_size),
            wanted: config.bounds.count(context.limit).unwrap_or(u64::MAX),
            idle_timeout: config.bounds.idle_timeout(),
            ends: (config.bounds.mode == Mode::Static).then_some(ends),
            outage: context.retry.outage(),
            next_attempt: None,
            stop: context.stop,
        })
    }

    fn start(mut poller: Poller) -> Result<Self> {
        let (sender, batches) = mpsc::channel(1);
        let (committed, closed) = mpsc::channel(1);
        let (stop, closing) = (poller.stop.clone(), CancellationToken::new());
        let source = Self { batches, stop, closing: closing.clone().drop_guard(), closed };
        let run = move || {
            if let Err(error) = poller.read(&sender) {
                let _ = sender.blocking_send(Err(error));
            }
            drop(sender);
            let client = Arc::clone(&poller.client);
            let _ = committed.blocking_send(poller.finish(&closing));
            client.context().health.detach();
            drop(client);
        };
        faucet_core::spawn_thread("kafka-poller", run)
            .map_err(|error| Error::fatal(format!("cannot start a thread: {error}")))?;
        Ok(source)
    }
}

/// The checks of `faucet doctor`, made from outside the group.
pub async fn examine(config: &KafkaSourceConfig, checkup: &mut Checkup) -> Result<()> {
    let client = client(config, HashMap::new())?;
    let ends = ends(&client, &config.topics).await?;
    checkup.pass(format!("connected to {}", config.connection.brokers.addresses().join(",")));
    checkup.pass(format!("the topics exist, with {} partitions in all", ends.len()));
    let own = Arc::clone(&client);
    let request = move |timeout| own.committed_offsets(list_of(&ends), timeout);
    let committed = offsets_of(&client.context().health.ask(request).await?);
    checkup.pass(format!("group {:?} has offsets in {} of them", config.group_id, committed.len()));
    Ok(())
}

fn client(
    config: &KafkaSourceConfig,
    queues: HashMap<String, QueueMetrics>,
) -> Result<Arc<Client>> {
    let connection = &config.connection;
    let mut settings = connection.client_config(&config.role())?;
    // A crashed run keeps its partitions this long. In the newer protocol the broker decides that.
    if settings.get("group.protocol") != Some("consumer")
        && settings.get("session.timeout.ms").is_none()
    {
        settings.set("session.timeout.ms", "15000");
    }
    let group = ConsumerGroup::new(Health::new(connection), queues);
    settings.create_with_context(group).map(Arc::new).map_err(|error| connection.unusable(error))
}

/// Makes sure of the topics, and finds where each partition ends.
async fn ends(client: &Arc<Client>, topics: &[String]) -> Result<Offsets> {
    let health = &client.context().health;
    let mut partitions = Offsets::new();
    for topic in topics {
        let own = Arc::clone(client);
        let fetch = move |topic: &str, timeout| {
            // Only a poll brings out why the brokers do not answer.
            own.fetch_metadata(Some(topic), timeout).inspect_err(|_| serve_events(&own))
        };
        match health.look_up(topic, fetch).await? {
            Lookup::Partitions(ids) => {
                partitions.extend(ids.into_iter().map(|id| ((topic.clone(), id), 0)))
            }
            Lookup::Missing(problem) | Lookup::Denied(problem) => {
                return Err(Error::fatal(problem));
            }
        }
    }
    let own = Arc::clone(client);
    health.ask(move |timeout| edges(&own, list_of(&partitions), Offset::End, timeout)).await
}

async fn observe(client: &Arc<Client>, partitions: &Offsets) -> Result<()> {
    let (own, partitions) = (Arc::clone(client), partitions.clone());
    let assign = move |timeout| {
        let mut committed = own.committed_offsets(list_of(&partitions), timeout)?;
        let known = offsets_of(&committed);
        let mut membership = own.context().membership();
        for (at @ (topic, partition), start) in &membership.starts {
            let offset = known.get(at).unwrap_or(start);
            committed.set_partition_offset(topic, *partition, Offset::Offset(*offset))?;
        }
        membership.assigned = true;
        own.assign(&committed)
    };
    client.context().health.ask(assign).await
}

fn serve_events(client: &Client) {
    while client.poll(Duration::from_millis(10)).is_some() {}
}

#[async_trait]
impl Source for KafkaSource {
    async fn read(&mut self) -> Result<Option<Batch>> {
        // What is left in the channel is not committed, and so stays at the source.
        let batch = self.stop.run_until_cancelled(self.batches.recv()).await;
        batch.flatten().transpose()
    }

    async fn close(self: Box<Self>, _: Ending) -> Result<()> {
        let Self { batches, closing, mut closed, .. } = *self;
        drop((batches, closing));
        let committed = tokio::time::timeout(COMMIT_TIMEOUT, closed.recv()).await;
        let committed = committed.map_err(|_| uncommitted("Kafka does not answer"))?;
        let _still_leaving = tokio::time::timeout(LEAVE_TIMEOUT, closed.recv()).await;
        committed.unwrap_or_else(|| Err(Error::fatal("the Kafka client crashed")))
    }
}
