//! Questions about a queue that take no message from it. Most are answered by a refusal, which
//! closes the channel, so they are asked only on one that holds nothing.

use faucet_common_amqp::wire::{Reason, Refusal, Reply, Request};
use faucet_common_amqp::{Connection, Failure, QueueType};
use faucet_core::record::{Header, Table};
use faucet_core::{Error, Result};

use crate::machine::Depth;

/// A channel that is opened again whenever a refusal has closed it.
pub struct Channel<'a> {
    pub connection: &'a mut Connection,
    pub number: u16,
    is_open: bool,
}

impl<'a> Channel<'a> {
    pub fn closed(connection: &'a mut Connection, number: u16) -> Self {
        Self { connection, number, is_open: false }
    }

    pub async fn open(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.connection.open_channel(self.number).await?;
        }
        Ok(())
    }

    pub async fn call(&mut self, request: Request<'_>) -> Result<Reply, Failure> {
        self.open().await?;
        let answer = self.connection.call(self.number, request).await;
        self.is_open = answer.is_ok();
        answer
    }

    /// The type of a queue that the user may read, if the broker tells it. AMQP has no call for
    /// this, but the refusal of an argument that suits only streams names the type.
    pub async fn kind(&mut self, queue: &str) -> Result<Option<QueueType>, Failure> {
        // A stream reads it as an age, and crashes the channel unless it starts with a digit.
        let offset = Header::String("0, since faucet only asks for the queue's type".into());
        let arguments = Table(vec![("x-stream-offset".into(), offset)]);
        self.call(Request::Qos { prefetch: 1 }).await?;
        match self
            .call(Request::Consume { queue, tag: "faucet-survey", arguments: &arguments })
            .await
        {
            Err(Failure::Refused(Refusal { reason: Reason::ArgumentFor(kind), .. })) => {
                Ok(Some(kind))
            }
            Err(Failure::Refused(Refusal { code: Refusal::PRECONDITION_FAILED, .. })) => Ok(None),
            Err(failure) => Err(failure),
            Ok(_) => {
                self.call(Request::CloseChannel).await?;
                self.is_open = false;
                Ok(None)
            }
        }
    }

    /// `None` if the user may not ask, which on RabbitMQ 4.2.6 and 4.3.0 takes the right to configure.
    pub async fn depth(&mut self, name: &str) -> Result<Option<Depth>, Failure> {
        match self.call(Request::InspectQueue { name }).await {
            Ok(reply) => Ok(depth_in(&reply)),
            Err(Failure::Refused(Refusal { code: Refusal::FORBIDDEN, .. })) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}

pub fn depth_in(reply: &Reply) -> Option<Depth> {
    match *reply {
        Reply::Queue { ready, consumers } => {
            Some(Depth { ready: ready as usize, consumers: consumers as usize })
        }
        _ => None,
    }
}

/// The error for a refusal to consume. `missing` says what it means if the queue is not there.
pub fn explain(failure: Failure, queue: &str, missing: &str) -> Error {
    failure.explain(&format!("consume queue {queue:?}"), |code| {
        (code == Refusal::NOT_FOUND).then(|| format!("queue {queue:?} {missing}"))
    })
}
