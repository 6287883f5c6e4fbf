use std::sync::Arc;

use faucet_core::record::View;
use faucet_core::{
    Ending, Error, ErrorKind, Link, Pace, Receipt, Record, Result, RowError, RowStatus, Sink,
    SinkContext, async_trait,
};

use crate::KafkaSinkConfig;
use crate::batching::Batching;
use crate::encode::encode;
use crate::producer::Producer;
use crate::topics::{Schemas, Topics, topic_of};

pub struct KafkaSink {
    config: KafkaSinkConfig,
    link: Link,
    topics: Topics,
    /// `None` from a break until the reconnect succeeds.
    producer: Option<Producer>,
    batching: Batching,
}

impl KafkaSink {
    pub async fn open(config: KafkaSinkConfig, context: SinkContext) -> Result<Self> {
        let topics = Topics::new(&config, context.upstream)?;
        let link = context.monitor.link();
        let mut sink = Self { config, link, topics, producer: None, batching: Batching::default() };
        sink.connect().await?;
        Ok(sink)
    }

    async fn connect(&mut self) -> Result<()> {
        let producer = Producer::start(&self.config, self.batching.fresh())?;
        if let Err(error) = self.topics.refresh(&self.config, &producer).await {
            self.link.down();
            producer.close().await;
            return Err(error);
        }
        producer.reports().health.attach(&self.link);
        self.producer = Some(producer);
        Ok(())
    }
}

/// What kept a row from being queued.
enum Halt {
    Settled(RowStatus),
    NewTopic(String),
}

impl From<RowError> for Halt {
    fn from(error: RowError) -> Self {
        Self::Settled(RowStatus::Failed(error))
    }
}

/// Queues one row. `found` is what was just found out about its topic.
fn send(
    config: &KafkaSinkConfig,
    producer: &Producer,
    id: u64,
    view: &View<'_>,
    found: impl FnOnce(&str) -> Option<Result<Schemas, String>>,
) -> Result<(), Halt> {
    let topic = topic_of(config, view)?;
    let Some(found) = found(&topic) else { return Err(Halt::NewTopic(topic.into_owned())) };
    let schemas = found.map_err(|problem| RowError::new(ErrorKind::Route, problem))?;
    producer.send(id, &topic, encode(config, view, schemas)?).map_err(Halt::Settled)
}

#[async_trait]
impl Sink for KafkaSink {
    fn pace(&self) -> Pace {
        // Small groups, so that the source is acknowledged while later rows are under way.
        let decodes_bodies =
            self.config.value_format.is_some() || self.config.value_field.is_some();
        Pace { group_rows: 1000, decodes_bodies, ..Pace::default() }
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let Self { config, topics, producer: Some(producer), .. } = self else {
            return Err(Error::connection("the connection was lost"));
        };
        let reports = producer.reports();
        let (first, receipt) = reports.tracker().open(records.len(), None);
        let mut stopped = reports.tracker().is_interrupted();
        for (record, id) in records.iter().zip(first..) {
            let mut sent = match stopped {
                true => Err(Halt::Settled(RowStatus::Unconfirmed)),
                false => send(config, producer, id, &record.view(), |topic| topics.known(topic)),
            };
            if let Err(Halt::NewTopic(topic)) = &sent {
                sent = match topics.discover(topic, config, producer).await {
                    Ok(_) if reports.tracker().is_interrupted() => {
                        Err(Halt::Settled(RowStatus::Unconfirmed))
                    }
                    Ok(found) => send(config, producer, id, &record.view(), |_| Some(found)),
                    Err(error) => {
                        reports.tracker().interrupt(Some(error));
                        Err(Halt::Settled(RowStatus::Unconfirmed))
                    }
                };
            }
            if let Err(Halt::Settled(status)) = sent {
                stopped = matches!(status, RowStatus::Unconfirmed);
                reports.tracker().settle(id, status);
            }
        }
        Ok(receipt)
    }

    async fn reconnect(&mut self) -> Result<()> {
        if let Some(producer) = self.producer.take() {
            let failure = producer.failure();
            self.batching = producer.reports().batching.next();
            producer.close().await;
            failure.map_or(Ok(()), Err)?;
        }
        self.connect().await
    }

    async fn close(self: Box<Self>, _: Ending) -> Result<()> {
        if let Some(producer) = self.producer {
            producer.close().await;
        }
        Ok(())
    }
}
