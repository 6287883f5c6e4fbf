//! Sends the messages of a broker's dead-letter queue back to the queues that they died in.

use std::sync::Arc;

use faucet_common_amqp::ConnectionConfig;
use faucet_core::record::{Header, Message, Table, Text};
use faucet_core::{Record, Result, async_trait};
use faucet_source_rabbitmq::PARKED_HEADER;

use super::Progress;
use super::headers::{self, array, deaths, string, table, text};
use super::keys::{QueueNames, spread_keys};
use crate::run::Map;
use crate::store::queue::{addressed, message_of};

/// The most bytes in a routing key.
const LONGEST_KEY: usize = 255;

#[derive(Clone)]
pub struct Route {
    pub from: Text,
    /// The queue for every message, in place of the one that it died in.
    pub to: Option<Text>,
}

impl Route {
    /// The note of the queue that it was parked from or died in.
    fn origin<'a>(&self, message: &'a Message) -> Option<&'a Table> {
        let places = message.header(PARKED_HEADER).into_iter().chain(deaths(message));
        // It may have died here too, on a round trip.
        let is_elsewhere = |place: &&Table| text(place, "queue").is_some_and(|at| at != self.from);
        places.filter_map(table).find(is_elsewhere)
    }

    pub fn destination(&self, message: &Message) -> Option<Text> {
        self.to.clone().or_else(|| text(self.origin(message)?, "queue"))
    }

    /// The routing keys that it had in that queue, or else the one that it came here with.
    fn keys(&self, message: &Message) -> Vec<Text> {
        let noted = |place: &Table| -> Vec<Text> {
            let keys = place.get("routing_key").into_iter().chain(array(place.get("routing-keys")));
            keys.filter_map(string).filter(|key| key.len() <= LONGEST_KEY).collect()
        };
        let mut keys = self.origin(message).map(noted).unwrap_or_default();
        if keys.is_empty() {
            keys.extend(message.routing_key.clone().filter(|key| *key != self.from));
        }
        keys
    }
}

/// Sends a message under its own keys, so that the dead-letter exchange routes it as before should
/// it die again. The queue's name is what goes in `BCC`, since `x-death` does not record that header
/// and the next redrive needs the keys.
pub struct Addresser {
    route: Route,
    queues: QueueNames,
}

impl Addresser {
    pub fn new(route: Route, connection: &ConnectionConfig, progress: &Progress) -> Self {
        Self { route, queues: QueueNames::new(connection.clone(), progress.clone()) }
    }
}

#[async_trait]
impl Map for Addresser {
    async fn map(&self, records: &[Record]) -> Result<Arc<[Record]>> {
        let plan = |record| {
            let message = message_of(record);
            let queue = self.route.destination(&message).unwrap_or_else(|| self.route.from.clone());
            (record, self.route.keys(&message), queue, message)
        };
        let mut plans: Vec<_> = records.iter().map(plan).collect();
        let routes = plans.iter_mut().map(|(_, keys, queue, _)| (keys, &*queue));
        self.queues.leave_out(routes.collect()).await?;
        let sent = plans.into_iter().map(|(record, keys, queue, mut message)| {
            take_label_off(&mut message);
            let key = spread_keys(&mut message, &keys, queue);
            addressed(record, message, key)
        });
        Ok(sent.collect())
    }
}

/// What else the label holds was the broker's, or no relay may publish it.
fn take_label_off(message: &mut Message) {
    if let Some(label) = message.header(PARKED_HEADER).and_then(table) {
        let priority = label.get("priority").and_then(Header::as_i64);
        let priority = priority.and_then(|priority| priority.try_into().ok());
        message.properties.expiration = text(label, "expiration");
        message.properties.priority = priority.or(message.properties.priority);
    }
    headers::remove(message, &[PARKED_HEADER]);
}
