//! Sends the messages of a broker's dead-letter queue back to the queues that they died in.

mod keys;

use std::sync::{Arc, Mutex, Once};

use faucet_common_amqp::ConnectionConfig;
use faucet_core::record::{Header, Message, Table, Text};
use faucet_core::{Check, Error, Pipeline, Record, Result, Summary, async_trait, parse_config};
use faucet_source_rabbitmq::PARKED_HEADER;
use serde_json::json;

use self::keys::QueueNames;
use crate::lock;
use crate::run::{Holds, Map, Point, Resume, Sorter};
use crate::store::queue::{ARRIVAL_HEADER, DlqQueue, addressed, message_of};

/// The most bytes in a routing key.
const LONGEST_KEY: usize = 255;

pub struct Redrive {
    pub url: String,
    pub queue: String,
    /// The queue for every message, in place of the one that it died in.
    pub to: Option<String>,
    pub limit: Option<u64>,
    /// The most messages a second.
    pub rate: Option<f64>,
}

impl Redrive {
    /// Has `run` run its pipeline, and gives the reasons for which messages stay.
    pub async fn send(
        self,
        run: impl AsyncFnOnce(Pipeline) -> Result<Summary>,
    ) -> Result<Vec<String>> {
        let dead = DlqQueue { connection: self.connection()?, name: self.queue.clone() };
        if self.to.as_ref() == Some(&self.queue) {
            return Err(Error::config("--to names the queue that is being emptied; name another"));
        }
        if self.limit.is_none() {
            dead.known_depth().await?;
        }
        if let Some(name) = &self.to {
            DlqQueue { name: name.clone(), ..dead.clone() }.depth().await?;
        }
        let route = Route { from: self.queue.as_str().into(), to: self.to.map(Text::from) };
        let triage = Arc::new(Mutex::new(Triage { route: route.clone(), homeless: 0 }));
        let queues = QueueNames::new(dead.connection.clone());
        let addresser = Addresser { route, queues, warning: Once::new() };
        let mut pipeline = dead.pipeline("redrive", addresser);
        dead.ends().attach(&mut pipeline, triage.clone(), Holds::Messages);
        (pipeline.limit, pipeline.limits.records_per_second) = (self.limit, self.rate);
        let summary = run(pipeline).await?;
        let homeless = lock(&triage).homeless;
        let refused = summary.dead_lettered.saturating_sub(homeless);
        let reasons = [
            (homeless, "no x-death header names another queue; choose one with --to"),
            (refused, "their queue is gone or did not take them; restore it, or use --to"),
        ];
        let reasons = reasons.into_iter().filter(|(count, _)| *count > 0);
        Ok(reasons.map(|(count, reason)| format!("{count} left in {dead}: {reason}")).collect())
    }

    fn connection(&self) -> Result<ConnectionConfig> {
        let refuse = |problem: &str| Error::config(format!("--url: {problem}"));
        let connection: ConnectionConfig =
            parse_config(&json!({"url": self.url})).map_err(|problem| refuse(&problem.message))?;
        let mut check = Check::default();
        connection.check(&mut check);
        check.errors.first().map_or(Ok(connection), |problem| Err(refuse(&problem.message)))
    }
}

#[derive(Clone)]
struct Route {
    from: Text,
    to: Option<Text>,
}

impl Route {
    /// The note of the queue that it was parked from or died in.
    fn origin<'a>(&self, message: &'a Message) -> Option<&'a Table> {
        let places = message.header(PARKED_HEADER).into_iter().chain(deaths(message));
        // It may have died here too, on a round trip.
        let is_elsewhere = |place: &&Table| text(place, "queue").is_some_and(|at| at != self.from);
        places.filter_map(table).find(is_elsewhere)
    }

    fn destination(&self, message: &Message) -> Option<Text> {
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
            keys = message.header(ARRIVAL_HEADER).and_then(table).map(noted).unwrap_or_default();
        }
        if keys.is_empty() {
            keys.extend(message.routing_key.clone().filter(|key| *key != self.from));
        }
        keys
    }
}

/// Sends a message under its own keys, so that the dead-letter exchange routes it as before should
/// it die again. The queue's name is what goes in `BCC`, since `x-death` does not record that header
/// and the next redrive needs the keys.
struct Addresser {
    route: Route,
    queues: QueueNames,
    warning: Once,
}

#[async_trait]
impl Map for Addresser {
    async fn map(&self, records: &[Record]) -> Result<Arc<[Record]>> {
        let plan = |record| {
            let message = message_of(record);
            let queue = self.route.destination(&message).unwrap_or_else(|| self.route.from.clone());
            (record, self.route.keys(&message), queue, message)
        };
        let plans: Vec<_> = records.iter().map(plan).collect();
        let others = plans
            .iter()
            .flat_map(|(_, keys, queue, _)| keys.iter().filter(move |key| *key != queue));
        let others = others.cloned().collect();
        let taken = self.queues.among(others).await?;
        let sent = plans.into_iter().map(|(record, mut keys, queue, mut message)| {
            for key in keys.extract_if(.., |key| *key != queue && taken.contains(key)) {
                self.warn(&key, &queue);
            }
            take_labels_off(&mut message);
            let key = spread_keys(&mut message, &keys, queue);
            addressed(record, message, key)
        });
        Ok(sent.collect())
    }
}

impl Addresser {
    fn warn(&self, key: &Text, queue: &Text) {
        self.warning.call_once(|| {
            tracing::warn!(
                "a message that had the key {key:?} goes back without it, since a queue of that name could get a copy; should it die again, it is kept only if its dead-letter exchange routes the key {queue:?} or its queue sets x-dead-letter-routing-key"
            );
        });
    }
}

/// Gives the routing key, and sets the headers that hold the other keys and the queue's name.
fn spread_keys(message: &mut Message, keys: &[Text], queue: Text) -> Text {
    let Some((first, others)) = keys.split_first() else { return queue };
    if !others.is_empty() {
        let others = others.iter().cloned().map(Header::String).collect();
        message.set_header("CC".into(), Header::Array(others));
    }
    if !keys.contains(&queue) {
        message.set_header("BCC".into(), Header::Array(vec![Header::String(queue)]));
    }
    first.clone()
}

/// What else the labels hold was the broker's, or no relay may publish it.
fn take_labels_off(message: &mut Message) {
    if let Some(label) = message.header(PARKED_HEADER).and_then(table) {
        let priority = label.get("priority").and_then(Header::as_i64);
        let priority = priority.and_then(|priority| priority.try_into().ok());
        message.properties.expiration = text(label, "expiration");
        message.properties.priority = priority.or(message.properties.priority);
    }
    let Some(Table(headers)) = &mut message.headers else { return };
    let labels = [PARKED_HEADER, ARRIVAL_HEADER, "CC", "BCC"];
    let is_label = |(name, _): &mut (Text, Header)| labels.iter().any(|label| *name == **label);
    if headers.extract_if(.., is_label).count() > 0 && headers.is_empty() {
        message.headers = None;
    }
}

/// The broker lists them with the latest first.
fn deaths(message: &Message) -> &[Header] {
    array(message.header("x-death"))
}

fn array(header: Option<&Header>) -> &[Header] {
    match header {
        Some(Header::Array(items)) => items,
        _ => &[],
    }
}

fn table(header: &Header) -> Option<&Table> {
    match header {
        Header::Table(table) => Some(table),
        _ => None,
    }
}

fn text(table: &Table, name: &str) -> Option<Text> {
    string(table.get(name)?)
}

fn string(header: &Header) -> Option<Text> {
    match header {
        Header::String(text) => Some(text.clone()),
        _ => None,
    }
}

struct Triage {
    route: Route,
    homeless: u64,
}

impl Sorter for Triage {
    fn sort(&mut self, stored: &Record) -> Option<(Record, Resume)> {
        let view = stored.view();
        let message = view.message().ok().flatten();
        if message.and_then(|message| self.route.destination(message)).is_none() {
            self.homeless += 1;
            return None;
        }
        Some((stored.clone(), Resume { point: Point::Sink, ..Resume::default() }))
    }
}
