//! The test's own view of a broker, through lapin.

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ExchangeKind, Queue};
use serde_json::{Value, json};

use crate::{ids_of, within_deadline};

const GROUP: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueueKind {
    Classic,
    Quorum,
    Stream,
}

impl QueueKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

/// A connection with one channel in confirm mode. It does not survive a broker's restart.
pub struct Amqp {
    pub connection: Connection,
    pub channel: Channel,
}

impl Amqp {
    pub async fn connect(url: &str) -> Self {
        let connection = Connection::connect(url, Default::default()).await.expect("a connection");
        let channel = connection.create_channel().await.expect("a channel");
        channel.confirm_select(Default::default()).await.expect("confirm mode");
        Self { connection, channel }
    }

    /// Declares a durable queue.
    pub async fn declare_queue(&self, name: &str, kind: QueueKind) {
        self.declare_queue_with(name, kind, json!({})).await;
    }

    /// Declares a durable queue with arguments, such as `json!({"x-max-length": 10})`.
    pub async fn declare_queue_with(&self, name: &str, kind: QueueKind, mut arguments: Value) {
        arguments["x-queue-type"] = kind.name().into();
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        let declared = self.channel.queue_declare(name.into(), options, table(&arguments)).await;
        declared.expect("the queue is declared");
    }

    pub async fn delete_queue(&self, name: &str) {
        let deleted = self.channel.queue_delete(name.into(), Default::default()).await;
        deleted.expect("the queue is deleted");
    }

    /// Declares a durable exchange: `direct`, `fanout`, `topic` or `headers`.
    pub async fn declare_exchange(&self, name: &str, kind: &str) {
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let kind = ExchangeKind::Custom(kind.to_owned());
        let declared =
            self.channel.exchange_declare(name.into(), kind, options, Default::default());
        declared.await.expect("the exchange is declared");
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) {
        let (options, arguments) = Default::default();
        let bound =
            self.channel.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments);
        bound.await.expect("the queue is bound");
    }

    /// Publishes persistent messages to a queue, in order, and waits for their confirms.
    pub async fn publish(&self, queue: &str, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let messages = bodies.into_iter().map(|body| (body, persistent.clone()));
        self.publish_with("", queue, messages).await;
    }

    /// Publishes bodies with their properties, in order. Each must be routed and confirmed.
    pub async fn publish_with(
        &self,
        exchange: &str,
        key: &str,
        messages: impl IntoIterator<Item = (impl AsRef<[u8]>, BasicProperties)>,
    ) {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let messages: Vec<_> = messages.into_iter().collect();
        for group in messages.chunks(GROUP) {
            let mut sends = Vec::new();
            for (body, properties) in group {
                let (exchange, key, body) = (exchange.into(), key.into(), body.as_ref());
                sends.push(self.channel.basic_publish(
                    exchange,
                    key,
                    options,
                    body,
                    properties.clone(),
                ));
            }
            let confirmed = async { try_join_all(try_join_all(sends).await?).await };
            let confirms = within_deadline("publishes are confirmed", confirmed).await;
            for confirm in confirms.expect("the messages are published") {
                assert!(matches!(confirm, Confirmation::Ack(None)), "not delivered: {confirm:?}");
            }
        }
    }

    /// The number of messages that are ready. A quorum queue's count may trail by a moment.
    pub async fn depth(&self, queue: &str) -> usize {
        self.inspect(queue).await.message_count() as usize
    }

    pub async fn consumers(&self, queue: &str) -> usize {
        self.inspect(queue).await.consumer_count() as usize
    }

    async fn inspect(&self, queue: &str) -> Queue {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        let found = self.channel.queue_declare(queue.into(), options, Default::default()).await;
        found.expect("the queue exists")
    }

    /// Takes every message that is ready in a classic or quorum queue, in order.
    pub async fn drain(&self, queue: &str) -> Vec<Delivery> {
        let mut messages = Vec::new();
        // A get is answered by the queue itself, so "empty" is never a stale count.
        while let Some(first) = self.get(queue).await {
            messages.push(first.0);
            messages.extend(self.take(queue, first.1).await);
        }
        messages
    }

    /// The ids of the JSON messages that [`Self::drain`] takes.
    pub async fn drain_ids(&self, queue: &str) -> Vec<u64> {
        ids_of(self.drain(queue).await.into_iter().map(|message| message.data))
    }

    /// One message, and the number left behind it.
    async fn get(&self, queue: &str) -> Option<(Delivery, usize)> {
        let options = lapin::options::BasicGetOptions { no_ack: true };
        let got = self.channel.basic_get(queue.into(), options).await.expect("the queue exists")?;
        Some((got.delivery, got.message_count as usize))
    }

    /// Waits for `count` messages and takes only those.
    pub async fn take(&self, queue: &str, count: usize) -> Vec<Delivery> {
        self.consume(queue, count, FieldTable::default()).await
    }

    /// Waits for the first `count` messages of a stream.
    pub async fn read_stream(&self, stream: &str, count: usize) -> Vec<Delivery> {
        self.consume(stream, count, table(&json!({"x-stream-offset": "first"}))).await
    }

    /// All that a stream holds. To know its end, this adds a message to it.
    pub async fn read_whole_stream(&self, stream: &str) -> Vec<Delivery> {
        const END: &[u8] = b"the end";
        self.publish(stream, [END]).await;
        let work = async {
            let channel = self.connection.create_channel().await?;
            channel.basic_qos(u16::MAX, Default::default()).await?;
            let ((tag, options), first) =
                (Default::default(), table(&json!({"x-stream-offset": "first"})));
            let consumer = channel.basic_consume(stream.into(), tag, options, first).await?;
            let messages = consumer.map(|message| message.expect("the consumer lives"));
            let before_end = messages.take_while(|message| std::future::ready(message.data != END));
            lapin::Result::Ok(before_end.collect().await)
        };
        within_deadline("the stream's end comes", work).await.expect("the stream is read")
    }

    async fn consume(&self, queue: &str, count: usize, arguments: FieldTable) -> Vec<Delivery> {
        let mut messages = Vec::with_capacity(count);
        let is_stream = arguments.contains_key("x-stream-offset");
        let work = async {
            let channel = self.connection.create_channel().await?;
            while messages.len() < count {
                let window = (count - messages.len()).min(GROUP);
                // Acknowledging admits more, so it goes on only while a whole window is wanted.
                let wanted =
                    if is_stream { count } else { count - (count - messages.len()) % window };
                channel.basic_qos(window as u16, Default::default()).await?;
                let (tag, options) = Default::default();
                let mut consumer =
                    channel.basic_consume(queue.into(), tag, options, arguments.clone()).await?;
                while messages.len() < wanted {
                    for _ in 0..window.min(wanted - messages.len()) {
                        messages.push(consumer.next().await.expect("the consumer lives")?);
                    }
                    if messages.len() == wanted {
                        channel.basic_cancel(consumer.tag(), Default::default()).await?;
                    }
                    let last = messages.last().map_or(0, |last: &Delivery| last.delivery_tag);
                    channel.basic_ack(last, BasicAckOptions { multiple: true }).await?;
                }
            }
            channel.close(200, "done".into()).await
        };
        let what = format!("{count} messages come from {queue}");
        within_deadline(&what, work).await.expect("the messages are consumed");
        messages
    }
}

/// A JSON object as AMQP arguments or headers.
pub fn table(object: &Value) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in object.as_object().expect("a JSON object") {
        table.insert(name.as_str().into(), field(value));
    }
    table
}

fn field(value: &Value) -> AMQPValue {
    match value {
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::Number(number) => number.as_i64().map_or_else(
            || AMQPValue::Double(number.as_f64().expect("a finite number")),
            AMQPValue::LongLongInt,
        ),
        Value::String(text) => AMQPValue::LongString(text.as_str().into()),
        Value::Array(items) => {
            AMQPValue::FieldArray(items.iter().map(field).collect::<Vec<_>>().into())
        }
        Value::Object(_) => AMQPValue::FieldTable(table(value)),
    }
}
