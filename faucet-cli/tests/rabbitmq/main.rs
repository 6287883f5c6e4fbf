//! The RabbitMQ source and sink, in the real binary against real brokers.

mod bodies;
mod bounds;
mod brokers;
mod conformance;
mod connecting;
mod consuming_faults;
mod first_test;
mod formats;
mod guides;
mod messages;
mod names;
mod parking;
mod publishing;
mod publishing_faults;
mod queues;
mod round_trips;
mod slow_sinks;
mod slow_steps;
mod stateful_steps;
mod stuck_sink;
mod upgrade;
mod url_parameters;

use faucet_testkit::{Amqp, Faucet, QueueKind, Vhost, json_lines};
use serde_json::{Value, json};

/// Makes a module with the scenario as one test for each type of queue.
macro_rules! on_both_queue_types {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use faucet_testkit::QueueKind;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn classic() {
                super::$scenario(QueueKind::Classic).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn quorum() {
                super::$scenario(QueueKind::Quorum).await;
            }
        }
    )*};
}
use on_both_queue_types;

/// A vhost with the queues `in` and `out`, a client on it, and faucet in an empty directory.
struct Rig {
    vhost: Vhost,
    amqp: Amqp,
    faucet: Faucet,
}

impl Rig {
    async fn new(kind: QueueKind) -> Self {
        Self::on(Vhost::fresh().await, kind).await
    }

    async fn on(vhost: Vhost, kind: QueueKind) -> Self {
        let amqp = vhost.client().await;
        amqp.declare_queue("in", kind).await;
        amqp.declare_queue("out", kind).await;
        Self { vhost, amqp, faucet: Faucet::new(env!("CARGO_BIN_EXE_faucet")) }
    }

    /// A source or sink on this vhost, unless `config` has another URL.
    fn rabbitmq(&self, config: Value) -> Value {
        json!({"type": "rabbitmq", "config": merged(json!({"url": self.vhost.url()}), config)})
    }

    /// Writes the rows to a file, and gives the pipeline that publishes it.
    fn publishing(&self, rows: impl IntoIterator<Item = impl ToString>, sink: Value) -> Value {
        self.faucet.write("in.jsonl", json_lines(rows));
        with_dlq(pipeline(file("in.jsonl"), self.rabbitmq(sink)))
    }

    /// Drains into `out.jsonl`.
    fn draining(&self, source: Value) -> Value {
        pipeline(self.rabbitmq(source), file("out.jsonl"))
    }

    /// Each dead letter's error, as `kind: message`.
    fn errors(&self) -> Vec<String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let error = |letter: &Value| {
            format!("{}: {}", text(&letter["error"]["kind"]), text(&letter["error"]["message"]))
        };
        self.faucet.json_lines("dead.jsonl").iter().map(error).collect()
    }
}

fn file(path: &str) -> Value {
    json!({"type": "file", "config": {"path": path}})
}

/// It retries quickly, so that tests do not wait out backoffs.
fn pipeline(source: Value, sink: Value) -> Value {
    json!({
        "version": 1,
        "name": "test",
        "pipeline": {"source": source, "sink": sink},
        "resilience": {"retry": {"base_ms": 10, "max_ms": 250}},
    })
}

fn with_dlq(pipeline: Value) -> Value {
    merged(pipeline, json!({"pipeline": {"dlq": {"sink": file("dead.jsonl")}}}))
}

fn with_poison(pipeline: Value) -> Value {
    merged(pipeline, json!({"resilience": {"poison": {}}}))
}

fn with_metrics(pipeline: Value, port: u16) -> Value {
    merged(
        pipeline,
        json!({"observability": {"prometheus": {"listen": format!("127.0.0.1:{port}")}}}),
    )
}

fn merged(base: Value, more: Value) -> Value {
    let (mut fields, more) = match (base, more) {
        (Value::Object(fields), Value::Object(more)) => (fields, more),
        (_, more) => return more,
    };
    for (name, value) in more {
        let field = fields.entry(name).or_insert(Value::Null);
        *field = merged(field.take(), value);
    }
    fields.into()
}

fn sorted(mut ids: Vec<u64>) -> Vec<u64> {
    ids.sort_unstable();
    ids
}

/// The ids without their repeats.
fn first_arrivals(ids: &[u64]) -> Vec<u64> {
    let mut seen = std::collections::HashSet::new();
    ids.iter().copied().filter(|id| seen.insert(*id)).collect()
}
