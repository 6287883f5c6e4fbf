//! Publishes records to RabbitMQ, with an exact outcome for each.
//!
//! A write is encoded into frames (`encoder`) and handed to the task that owns the connection
//! (`publisher`), which matches `confirms` and `returns` to its rows.

mod config;
mod confirms;
mod dry_run;
mod encoder;
mod examine;
mod publisher;
mod returns;
mod risk;

use std::sync::Arc;

pub use config::{DeclaredQueue, RabbitmqSink};
use encoder::Encoder;
use faucet_common_amqp::wire::Reason;
use faucet_common_amqp::{Connection, Dialer};
use faucet_core::{
    Check, Checkup, Descriptor, Ending, Link, Pace, Receipt, Record, Result, Sink, SinkConfig,
    SinkContext, Upstream, async_trait,
};
use publisher::Handle;

pub const DESCRIPTORS: &[Descriptor<dyn SinkConfig>] = &[Descriptor::sink::<RabbitmqSink>(
    "rabbitmq",
    "url: \"${env:AMQP_URL:-amqp://guest:guest@127.0.0.1:5672/}\"\nrouting_key: faucet.starter\ndeclare_queues:\n  - name: faucet.starter\n",
)];

/// The one channel that a sink publishes on. With one, order holds.
const CHANNEL: u16 = 1;

#[async_trait]
impl SinkConfig for RabbitmqSink {
    fn check(&self, upstream: &Upstream, check: &mut Check) {
        self.check_keys(upstream, check);
    }

    async fn examine(&self, _: &Upstream, checkup: &mut Checkup) -> Result<()> {
        self.shape.examine(checkup).await;
        examine::examine(self, checkup).await
    }

    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        self.shape.prepare().await?;
        let link = context.monitor.link();
        let mut dialer = self.connection.dialer(context.monitor.name())?;
        let config = Arc::new(self.clone());
        let session = Session::start(dialer.connect().await?, &config, &link, true).await?;
        Ok(Box::new(OpenSink { config, dialer, link, session, at_channel_limit: false }))
    }
}

struct OpenSink {
    config: Arc<RabbitmqSink>,
    dialer: Dialer,
    link: Link,
    session: Session,
    /// A second channel has cost this user a connection.
    at_channel_limit: bool,
}

/// What lasts as long as one connection.
struct Session {
    encoder: Encoder,
    publisher: Handle,
}

impl Session {
    async fn start(
        connection: Connection,
        config: &Arc<RabbitmqSink>,
        link: &Link,
        dry_runs: bool,
    ) -> Result<Self> {
        let encoder = Encoder::new(config, connection.frame_max());
        Ok(Self {
            encoder,
            publisher: publisher::start(connection, config, link.clone(), dry_runs).await?,
        })
    }
}

#[async_trait]
impl Sink for OpenSink {
    fn pace(&self) -> Pace {
        let config = &self.config;
        Pace {
            group_rows: config.batch_size,
            max_in_flight: config.max_in_flight,
            patience: config.publish_timeout_secs.0,
            decodes_bodies: config.shape.rewrites_bodies() || config.compression.is_some(),
            may_reorder: true,
            ..Pace::default()
        }
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        Ok(self.session.publisher.publish(self.session.encoder.encode(&records)?))
    }

    async fn reconnect(&mut self) -> Result<()> {
        if let Some((error, reason)) = self.session.publisher.ending() {
            // A refusal that came while no receipt was open has not reached the engine yet.
            if !error.is_connection() {
                return Err(error.clone());
            }
            self.at_channel_limit |= *reason == Some(Reason::Limit);
        }
        let connection = self.dialer.reconnect().await?;
        self.session =
            Session::start(connection, &self.config, &self.link, !self.at_channel_limit).await?;
        Ok(())
    }

    async fn close(self: Box<Self>, _: Ending) -> Result<()> {
        self.session.publisher.close().await
    }
}
