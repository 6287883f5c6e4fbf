//! One connection and its channels. All of it is thrown away when the connection is lost, so no
//! delivery tag outlives its channel.

use std::collections::BTreeMap;

use faucet_common_amqp::wire::{Refusal, Request};
use faucet_common_amqp::{Connection, Failure};
use faucet_core::record::{Header, Table};
use faucet_core::{Error, Result};

use crate::RabbitmqSource;
use crate::consumer::{Consumer, LANDING_TIME, Phase};
use crate::held::SAFE_BURST;
use crate::shared::Shared;

pub struct Session {
    pub connection: Connection,
    pub consumers: BTreeMap<u16, Consumer>,
    last_channel: u16,
}

impl Session {
    pub fn new(connection: Connection, queues: usize) -> Result<Self> {
        let most = connection.channel_max();
        if queues > most.into() {
            return Err(Error::fatal(format!(
                "{queues} queues on one connection need more channels than the broker's channel_max of {most}; spread them over more tasks in dedicated mode, or raise channel_max"
            )));
        }
        Ok(Self { connection, consumers: BTreeMap::new(), last_channel: 0 })
    }

    /// Opens a channel, if the broker allows another. Numbers are reused as late as possible.
    pub async fn open_channel(&mut self) -> Result<Option<u16>> {
        let mut numbers = (self.last_channel..self.connection.channel_max())
            .chain(0..self.last_channel)
            .map(|below| below + 1);
        let Some(channel) = numbers.find(|number| !self.consumers.contains_key(number)) else {
            return Ok(None);
        };
        self.last_channel = channel;
        self.connection.open_channel(channel).await?;
        Ok(Some(channel))
    }

    /// Declares the queue if the config says so and `may_declare`, and gives its depth.
    pub async fn prepare(
        &mut self,
        channel: u16,
        name: &str,
        config: &RabbitmqSource,
        may_declare: bool,
    ) -> Result<u32> {
        if let Some(queue) = config.declaration(name).filter(|_| may_declare) {
            self.connection.declare_queue(channel, queue).await?;
        }
        let depth = self.connection.queue_depth(channel, name).await;
        let vhost = &self.connection.server().vhost;
        let missing = format!(
            "queue {name:?} does not exist on vhost {vhost:?}; create it, or set declare_queue to declare it"
        );
        depth.map_err(|failure| explain(failure, name, missing))
    }

    pub async fn consume(
        &mut self,
        channel: u16,
        name: &str,
        tag: &str,
        window: usize,
        config: &RabbitmqSource,
    ) -> Result<()> {
        let prefetch = window.try_into().unwrap_or(u16::MAX);
        self.connection.expect(channel, Request::Qos { prefetch }, "set the prefetch").await?;
        let arguments = config.consumer_arguments.table();
        let started = self
            .connection
            .call(channel, Request::Consume { queue: name, tag, arguments: &arguments })
            .await;
        started.map(drop).map_err(|failure| explain_mid_run(failure, name))
    }

    /// Starts and ends a consumer of the lowest priority, since RabbitMQ checks the right to read
    /// only when one starts. It gets no message while the real one has room.
    pub async fn try_consuming(&mut self, channel: u16, queue: &str) -> Result<(), Failure> {
        let tag = "faucet-permission-check";
        let arguments = Table(vec![("x-priority".into(), Header::I32(i32::MIN))]);
        self.connection.send(channel, Request::Qos { prefetch: 1 })?;
        self.connection.send(channel, Request::Consume { queue, tag, arguments: &arguments })?;
        self.connection.call(channel, Request::Cancel { tag }).await?;
        self.connection.call(channel, Request::CloseChannel).await.map(drop)
    }

    /// The broker writes a backlog a few messages at a time, and waking for each few would cost
    /// more than all the rest of the work.
    pub fn is_trickling_a_backlog(&self) -> bool {
        self.connection.is_caught_up() && self.consumers.values().any(Consumer::is_backlogged)
    }

    pub fn probe(&mut self, channel: u16, shared: &Shared) -> Result<()> {
        let Some(consumer) = self.consumers.get_mut(&channel) else { return Ok(()) };
        if consumer.begin_probe() {
            self.connection
                .send(channel, Request::InspectQueue { name: &shared.queues[consumer.queue] })?;
        }
        Ok(())
    }

    pub fn cancel(&mut self, channel: u16, tag: &str) -> Result<()> {
        match self.consumers.get_mut(&channel).filter(|consumer| consumer.is_live()) {
            Some(consumer) => consumer.phase = Phase::Cancelling,
            None => return Ok(()),
        }
        self.connection.send(channel, Request::Cancel { tag })
    }

    pub fn acknowledge(&mut self, shared: &Shared) -> Result<()> {
        let mut sent = Ok(());
        for (channel, consumer) in &mut self.consumers {
            consumer.acknowledge(shared, |answer| {
                sent = sent.clone().and(self.connection.send(*channel, answer))
            });
        }
        sent
    }

    /// Ends the connection once the broker has shown that it took in every acknowledgement.
    pub async fn close(mut self, shared: &Shared) -> Result<()> {
        self.consumers.retain(|_, consumer| consumer.phase != Phase::Closing);
        let mut longest_burst = 0;
        for (channel, consumer) in self.consumers.iter_mut().filter(|_| !shared.peeking) {
            let mut answers = Vec::new();
            std::mem::take(&mut consumer.held).answer_last(|answer| answers.push(answer));
            longest_burst = longest_burst.max(answers.len());
            answers.into_iter().try_for_each(|answer| self.connection.send(*channel, answer))?;
        }
        if longest_burst > SAFE_BURST {
            let _still_open = tokio::time::timeout(LANDING_TIME, self.keep_open()).await;
        }
        for channel in self.consumers.keys() {
            if let Err(Failure::Broken(error)) =
                self.connection.call(*channel, Request::CloseChannel).await
            {
                return Err(error);
            }
        }
        self.connection.close().await;
        Ok(())
    }

    async fn keep_open(&mut self) {
        while self.connection.next().await.is_ok() {}
    }
}

/// The error for a queue that was there before.
pub fn explain_mid_run(failure: Failure, queue: &str) -> Error {
    explain(
        failure,
        queue,
        format!(
            "queue {queue:?} was deleted; create it and run again, or set on_queue_failure: skip_and_continue to wait for it"
        ),
    )
}

fn explain(failure: Failure, queue: &str, missing: String) -> Error {
    failure.explain(&format!("consume queue {queue:?}"), |code| {
        (code == Refusal::NOT_FOUND).then_some(missing)
    })
}
