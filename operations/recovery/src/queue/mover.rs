//! Sends messages into a queue as they are, each under its own routing keys.

use std::collections::HashMap;
use std::sync::Arc;

use faucet_common_amqp::ConnectionConfig;
use faucet_core::record::{Message, Position, Text};
use faucet_core::{Record, Result, async_trait};
use faucet_sink_rabbitmq::RabbitmqSink;
use tokio::sync::Mutex;

use super::keys::{QueueNames, spread_keys};
use super::{Progress, headers, inlet};
use crate::run::{Map, Mapped};
use crate::store::queue::message_of;

pub struct Mover {
    connection: ConnectionConfig,
    /// Where the messages come from, so that two commands do not share an inlet.
    from: String,
    /// If unset, each goes to the queue that has the name of its own.
    to: Option<String>,
    login: Option<String>,
    /// For each queue that has needed one, its inlet, unless the user may not have it.
    inlets: Mutex<HashMap<String, Option<Text>>>,
    queues: QueueNames,
}

impl Mover {
    /// `login` is the user who publishes.
    pub fn sink(
        connection: &ConnectionConfig,
        (from, to): (&str, Option<&str>),
        login: Option<String>,
        progress: &Progress,
    ) -> Mapped {
        let connection = connection.clone();
        let sink = RabbitmqSink {
            connection: connection.clone(),
            keeps_copies: true,
            verbatim: true,
            ..RabbitmqSink::default()
        };
        let queues = QueueNames::new(connection.clone(), progress.clone());
        let (from, to, inlets) = (from.to_owned(), to.map(str::to_owned), Mutex::default());
        Mapped::new(Arc::new(sink), Self { connection, from, to, login, inlets, queues })
    }

    /// Removes the inlets of such a sink, and those that a killed run of it left.
    pub async fn clean_up(connection: &ConnectionConfig, from: &str, queues: &[String]) {
        let names: Vec<_> = queues.iter().map(|to| inlet::name(from, to)).collect();
        let Ok(mut dialer) = connection.dialer("queue") else { return };
        if let Ok(mut connection) = dialer.connect().await {
            inlet::remove(&mut connection, &names).await;
            connection.close().await;
        }
    }

    /// It connects each time, since nothing would send heartbeats in between.
    async fn open_inlet(&self, queue: &str) -> Result<Option<Text>> {
        let name = inlet::name(&self.from, queue);
        let mut connection = self.connection.dialer("queue")?.connect().await?;
        let is_open = inlet::open(&mut connection, &name, queue).await?;
        connection.close().await;
        Ok(is_open.then(|| name.into()))
    }
}

#[async_trait]
impl Map for Mover {
    async fn map(&self, records: &[Record]) -> Result<Arc<[Record]>> {
        let mut inlets = self.inlets.lock().await;
        let mut messages: Vec<Message> = Vec::with_capacity(records.len());
        // Those that must take the default exchange under other keys than their queue's name.
        let mut detours = Vec::new();
        for record in records {
            let queue = self.to.as_deref().or(record.position.origin.queue()).unwrap_or_default();
            let mut message = message_of(record);
            message.properties.user_id.take_if(|user| self.login.as_deref() != user.as_str());
            message.exchange = None;
            if inlet::is_needed(&message, queue) {
                if !inlets.contains_key(queue) {
                    inlets.insert(queue.to_owned(), self.open_inlet(queue).await?);
                }
                message.exchange.clone_from(&inlets[queue]);
                if message.exchange.is_none() {
                    let copies =
                        headers::array(message.header("CC")).iter().filter_map(headers::string);
                    let keys: Vec<_> =
                        message.routing_key.clone().into_iter().chain(copies).collect();
                    detours.push((messages.len(), keys, Text::from(queue)));
                }
            }
            message.routing_key.get_or_insert_with(|| queue.into());
            messages.push(message);
        }
        let routes = detours.iter_mut().map(|(_, keys, queue)| (keys, &*queue));
        self.queues.leave_out(routes.collect()).await?;
        for (index, keys, queue) in detours {
            messages[index].routing_key = Some(spread_keys(&mut messages[index], &keys, queue));
        }
        // With its own position, the sink would take a message's old key for a way back to its queue.
        let nowhere = Position::row(0).origin;
        let sent = records.iter().zip(messages).map(|(record, message)| {
            let mut sent = record.clone().with_metadata(message);
            sent.position = Position::new(&nowhere, record.position.at);
            sent
        });
        Ok(sent.collect())
    }
}
