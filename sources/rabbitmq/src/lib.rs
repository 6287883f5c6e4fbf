//! Consumes RabbitMQ queues, and acknowledges a message only once the engine has settled it.
//!
//! Each `task` owns one connection, with a `subscription` and a channel for each of its queues. They
//! only move bytes: every decision is the `machine`'s.

mod config;
mod examine;
mod exit;
mod label;
mod machine;
mod page;
mod parking;
mod shared;
mod source;
mod subscription;
mod survey;
mod task;

pub use config::{AckMode, ConsumerMode, OnQueueFailure, RabbitmqSource};
use faucet_core::{
    Check, Checkup, Descriptor, Result, Source, SourceConfig, SourceContext, SourceFacts,
    async_trait,
};
pub use label::{PARKED_HEADER, take_off as unpark};
use source::OpenSource;
pub use survey::Channel as Survey;

pub const DESCRIPTORS: &[Descriptor<dyn SourceConfig>] = &[Descriptor::source::<RabbitmqSource>(
    "rabbitmq",
    "url: \"${env:AMQP_URL:-amqp://guest:guest@127.0.0.1:5672/}\"\nqueue: faucet.starter\nmode: static\n",
)];

#[async_trait]
impl SourceConfig for RabbitmqSource {
    fn check(&self, check: &mut Check) {
        self.check_keys(check);
    }

    fn is_bound_to_run(&self) -> bool {
        self.bounds.is_bound_to_run() || self.exclusive || self.auto_delete
    }

    fn facts(&self) -> SourceFacts {
        let reads =
            self.queue_names().iter().flat_map(|queue| self.connection.queue_uris(queue)).collect();
        let reading = Some((self.reading, &page::METADATA[..]));
        let window = Some(self.prefetch.unwrap_or(u16::MAX).into());
        SourceFacts {
            consumes: true,
            window,
            messages: true,
            reading,
            reads,
            ..SourceFacts::default()
        }
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        self.examine_queues(checkup).await
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(OpenSource::connect(self, context, false).await?))
    }

    async fn peek(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        self.ensure_harmless_to_peek().await?;
        Ok(Box::new(OpenSource::connect(self, context, true).await?))
    }
}
