//! Kafka both ways, and the Kafka Connect commands, through the real binary.

mod avro;
mod bodies;
mod broker;
mod conformance;
mod import;
mod security;
mod serve;
mod sink;
mod source;

use faucet_testkit::kafka::Kafka;
use faucet_testkit::{Amqp, Faucet, QueueKind, Vhost, json_lines, rows};
use serde_json::{Value, json};

const CLASS: &str = "io.confluent.connect.rabbitmq.RabbitMQSourceConnector";

/// A vhost with the queue `q`, and a topic.
struct Bridge {
    faucet: Faucet,
    kafka: &'static Kafka,
    topic: String,
    vhost: Vhost,
    amqp: Amqp,
}

impl Bridge {
    async fn new() -> Self {
        let (kafka, vhost) = (Kafka::shared().await, Vhost::fresh().await);
        let amqp = vhost.client().await;
        amqp.declare_queue("q", QueueKind::Classic).await;
        Self { faucet: faucet(), kafka, topic: kafka.topic("t").await, vhost, amqp }
    }

    /// The queue into the topic. Each argument adds to a config.
    fn to_kafka(&self, source: Value, sink: Value) -> Value {
        pipeline(
            node("rabbitmq", json!({"url": self.vhost.url(), "queues": ["q"]}), source),
            self.kafka_sink(sink),
        )
    }

    /// A file of these rows into the topic.
    fn file_to_kafka(&self, lines: &[String], sink: Value) -> Value {
        self.faucet.write("in.jsonl", json_lines(lines));
        pipeline(json!({"type": "file", "config": {"path": "in.jsonl"}}), self.kafka_sink(sink))
    }

    fn kafka_sink(&self, more: Value) -> Value {
        node("kafka", json!({"brokers": self.kafka.address, "topic": self.topic}), more)
    }

    /// The topic into the queue.
    fn to_rabbitmq(&self, source: Value, sink: Value) -> Value {
        pipeline(
            node("kafka", consumer(self.kafka, &self.topic), source),
            node("rabbitmq", json!({"url": self.vhost.url(), "routing_key": "q"}), sink),
        )
    }

    /// Writes numbered rows to one partition of the topic.
    async fn produce(&self, ids: impl IntoIterator<Item = u64>) {
        self.kafka.produce(&self.topic, &rows(ids), &["-p", "0"]).await;
    }

    /// The settings of a Connect connector for this vhost.
    fn connector(&self, more: Value) -> Value {
        let settings = json!({
            "connector.class": CLASS,
            "kafka.topic": self.topic,
            "rabbitmq.queue": "q",
            "rabbitmq.host": "127.0.0.1",
            "rabbitmq.port": self.vhost.ports.amqp.to_string(),
            "rabbitmq.virtual.host": self.vhost.name,
        });
        merged(settings, more)
    }
}

fn faucet() -> Faucet {
    Faucet::new(env!("CARGO_BIN_EXE_faucet"))
}

/// A source's config, with a short session so that a killed member's partitions soon move.
fn consumer(kafka: &Kafka, topic: &str) -> Value {
    let extra = json!({"session.timeout.ms": "4000", "heartbeat.interval.ms": "300"});
    json!({"brokers": kafka.address, "topics": [topic], "group_id": topic, "extra_client_config": extra})
}

fn merged(mut base: Value, more: Value) -> Value {
    let Value::Object(more) = more else { panic!("not an object") };
    base.as_object_mut().unwrap().extend(more);
    base
}

fn node(kind: &str, config: Value, more: Value) -> Value {
    json!({"type": kind, "config": merged(config, more)})
}

fn pipeline(source: Value, sink: Value) -> Value {
    json!({"version": 1, "name": "bridge", "pipeline": {"source": source, "sink": sink}})
}

fn with_dlq(mut pipeline: Value) -> Value {
    pipeline["pipeline"]["dlq"] =
        json!({"sink": {"type": "file", "config": {"path": "dead.jsonl"}}});
    pipeline
}

fn with_metrics(mut pipeline: Value, port: u16) -> Value {
    pipeline["observability"] = json!({"prometheus": {"listen": format!("127.0.0.1:{port}")}});
    pipeline
}

/// Each id where it first appears: with duplicates, this is the order that must hold.
fn firsts(ids: &[u64]) -> Vec<u64> {
    ids.iter().copied().collect::<indexmap::IndexSet<_>>().into_iter().collect()
}
