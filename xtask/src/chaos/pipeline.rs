//! The kinds of pipeline, each laid out with its queues, its links and its checkers.

use std::fmt;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use faucet_testkit::kafka::{Gate, Kafka};
use faucet_testkit::postgres::Postgres;
use faucet_testkit::{Faucet, QueueKind, Running, free_port, http_get, metric};
use serde_json::{Value, json};

use super::cluster::{Cluster, Queue};
use super::destination::Destination;
use super::link::Link;
use super::origin::{OUTBOX_WINDOW, Origin};
use super::tally::{Tally, row};

/// Windows are kept well below a burst, so that the bound on duplicates means something.
const WINDOW: u64 = 500;
/// The most that a consumer asks for when `prefetch` is not set.
pub const AUTOMATIC_PREFETCH: u64 = 8000;
const TABLE_BATCH: u64 = 5000;
/// The most unsynced rows that the file sink holds.
const FILE_WINDOW: u64 = 16_384;

pub const IN_QUEUE: Queue = Queue { name: "in", kind: QueueKind::Quorum };
const IN_STREAM: Queue = Queue { name: "in-stream", kind: QueueKind::Stream };
const OUT_QUEUE: Queue = Queue { name: "out", kind: QueueKind::Quorum };
const OUT_STREAM: Queue = Queue { name: "out-stream", kind: QueueKind::Stream };

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    FileToQueue,
    QueueToQueue,
    QueueToFile,
    /// With `deduplicate`.
    FileToStream,
    StreamToFile,
    /// On Postgres.
    StreamToTable,
    QueueToKafka,
    /// A queue, with automatic prefetch, to a queue, a stream and a file.
    FanOut,
    OutboxToQueue,
    /// A table's changes, with `deduplicate`.
    ChangesToStream,
}

impl Kind {
    /// Its part of the records. Replicated queues cost the broker far more than streams.
    pub fn share(self) -> u64 {
        match self {
            Self::FileToStream => 430,
            Self::StreamToFile => 300,
            Self::StreamToTable => 200,
            Self::ChangesToStream => 60,
            Self::QueueToKafka => 10,
            _ => 15,
        }
    }

    pub fn largest_burst(self) -> u64 {
        match self {
            Self::FileToStream | Self::StreamToFile | Self::StreamToTable => 500_000,
            _ => 50_000,
        }
    }

    /// The most rows that one fault may repeat at one destination, with the position up to date.
    pub fn window(self) -> u64 {
        match self {
            Self::FileToStream | Self::ChangesToStream => 0,
            Self::OutboxToQueue => OUTBOX_WINDOW,
            Self::FileToQueue | Self::QueueToFile => WINDOW,
            Self::StreamToFile => FILE_WINDOW,
            Self::StreamToTable => 2 * TABLE_BATCH,
            // When both ends lose their node, the sink resends what the queue also redelivers.
            Self::QueueToQueue | Self::QueueToKafka => 2 * WINDOW,
            Self::FanOut => 2 * AUTOMATIC_PREFETCH,
        }
    }

    /// Whether a crash also repeats the rows since the last saved position.
    pub fn replays(self) -> bool {
        matches!(self, Self::FileToQueue | Self::StreamToFile | Self::StreamToTable)
    }

    /// What it reads, unless that is a file or a table.
    pub fn source(self) -> Option<Queue> {
        match self {
            Self::FileToQueue | Self::FileToStream => None,
            Self::OutboxToQueue | Self::ChangesToStream => None,
            Self::StreamToFile | Self::StreamToTable => Some(IN_STREAM),
            _ => Some(IN_QUEUE),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}

pub struct Pipeline<'a> {
    pub kind: Kind,
    pub cluster: &'a Cluster,
    /// A broker source's comes first, and a table source's last.
    pub links: Vec<Link>,
    /// What it uses on the cluster, in the order of `links`.
    pub queues: Vec<Queue>,
    pub destinations: Vec<(Destination, Tally)>,
    /// The ids below this have been given to the source.
    pub sent: u64,
    /// How long the runs that start from now on wait out an outage, unless it is the default.
    pub give_up_after_secs: Option<u64>,
    /// Whether their file sink has no room.
    pub disk_is_full: bool,
    origin: Option<Origin>,
    faucet: Faucet,
    config: Value,
    metrics_port: u16,
}

impl<'a> Pipeline<'a> {
    pub async fn new(kind: Kind, cluster: &'a Cluster, binary: &Path) -> Self {
        let metrics_port = free_port();
        let config = json!({
            "version": 1,
            "name": kind.to_string(),
            "pipeline": {"dlq": {"sink": file("dead.jsonl")}},
            "resilience": {"retry": {"base_ms": 50, "max_ms": 500}},
            "observability": {"prometheus": {"listen": format!("127.0.0.1:{metrics_port}")}},
        });
        let (links, queues, destinations) = Default::default();
        let faucet = Faucet::new(binary);
        let mut new = Self {
            kind,
            cluster,
            links,
            queues,
            destinations,
            sent: 0,
            give_up_after_secs: None,
            disk_is_full: false,
            origin: None,
            faucet,
            config,
            metrics_port,
        };
        new.add_source().await;
        new.add_sinks().await;
        if matches!(kind, Kind::OutboxToQueue | Kind::ChangesToStream) {
            let (origin, source, link) = Origin::new(kind == Kind::OutboxToQueue).await;
            (new.origin, new.config["pipeline"]["source"]) = (Some(origin), source);
            new.links.push(link);
        }
        new
    }

    async fn add_source(&mut self) {
        let source = match self.kind.source() {
            None if self.kind == Kind::OutboxToQueue => return,
            None => {
                self.config["pipeline"]["state"] = file("state");
                file("in.jsonl")
            }
            Some(stream @ Queue { kind: QueueKind::Stream, name }) => {
                let config =
                    json!({"stream": name, "consumer_name": "reader", "commit_interval_ms": 100});
                self.connector(stream, config).await
            }
            Some(queue) if self.kind == Kind::FanOut => {
                self.connector(queue, json!({"queue": queue.name})).await
            }
            Some(queue) => {
                self.connector(queue, json!({"queue": queue.name, "prefetch": WINDOW})).await
            }
        };
        self.config["pipeline"]["source"] = source;
    }

    async fn add_sinks(&mut self) {
        let (key, sinks) = match self.kind {
            Kind::FileToQueue | Kind::QueueToQueue | Kind::OutboxToQueue => {
                ("sink", self.queue_sink().await)
            }
            Kind::QueueToFile | Kind::StreamToFile => ("sink", self.file_sink()),
            Kind::FileToStream => {
                let once = json!({"deduplicate": true, "producer_name": "writer"});
                ("sink", self.stream_sink(once).await)
            }
            Kind::ChangesToStream => {
                let once =
                    json!({"deduplicate": true, "producer_name": "writer", "value_field": "after"});
                ("sink", self.stream_sink(once).await)
            }
            Kind::StreamToTable => ("sink", self.table_sink().await),
            Kind::QueueToKafka => ("sink", self.kafka_sink().await),
            Kind::FanOut => {
                let (queue, stream) = (self.queue_sink().await, self.stream_sink(json!({})).await);
                ("outputs", json!({"queue": queue, "stream": stream, "file": self.file_sink()}))
            }
        };
        self.config["pipeline"][key] = sinks;
    }

    async fn queue_sink(&mut self) -> Value {
        self.check(Destination::Queue(OUT_QUEUE));
        let config = json!({"routing_key": OUT_QUEUE.name, "batch_size": WINDOW / 4, "max_in_flight": WINDOW});
        self.connector(OUT_QUEUE, config).await
    }

    async fn stream_sink(&mut self, mut config: Value) -> Value {
        self.check(Destination::Queue(OUT_STREAM));
        config["stream"] = OUT_STREAM.name.into();
        self.connector(OUT_STREAM, config).await
    }

    fn file_sink(&mut self) -> Value {
        self.check(Destination::File(self.faucet.path("out.jsonl")));
        file("out.jsonl")
    }

    async fn table_sink(&mut self) -> Value {
        let postgres = Postgres::shared().await;
        let (database, link) = (postgres.database().await, Link::to([postgres.port]).await);
        let (sql, url) = (postgres.client(&database), link.url_of(postgres, &database));
        sql.run("CREATE TABLE records (id bigint, text text); CREATE INDEX ON records (id)").await;
        self.links.push(link);
        self.check(Destination::Table(sql));
        json!({"type": "postgres", "config": {
            "connection_url": url,
            "table_name": "records",
            "column_mapping": "auto_map",
            "batch_size": TABLE_BATCH,
        }})
    }

    async fn kafka_sink(&mut self) -> Value {
        let kafka = Kafka::shared().await;
        let (topic, gate) = (kafka.topic("chaos").await, Gate::start(kafka).await);
        let sink = json!({"type": "kafka", "config": {"brokers": gate.address, "topic": topic}});
        self.links.push(Link::Kafka(gate));
        self.check(Destination::Topic(topic));
        sink
    }

    fn check(&mut self, destination: Destination) {
        self.destinations.push((destination, Tally::default()));
    }

    /// Declares `queue`, and makes a source or sink that reaches every node by a link of its own.
    async fn connector(&mut self, queue: Queue, config: Value) -> Value {
        self.cluster.declare(queue).await;
        let link = Link::to(self.ports(queue)).await;
        let connector =
            self.connector_at(queue, link.proxies().iter().map(|proxy| proxy.port), config);
        self.links.push(link);
        self.queues.push(queue);
        connector
    }

    fn ports(&self, queue: Queue) -> impl Iterator<Item = u16> {
        let ports = self.cluster.nodes.iter().map(|node| node.ports);
        ports.map(
            move |ports| if queue.kind == QueueKind::Stream { ports.stream } else { ports.amqp },
        )
    }

    fn connector_at(
        &self,
        queue: Queue,
        ports: impl Iterator<Item = u16>,
        mut config: Value,
    ) -> Value {
        let (kind, scheme) = match queue.kind {
            QueueKind::Stream => ("rabbitmq_stream", "rabbitmq-stream"),
            _ => ("rabbitmq", "amqp"),
        };
        config["url"] = ports.map(|port| self.cluster.vhost.url_at(scheme, port)).collect();
        json!({"type": kind, "config": config})
    }

    /// Waives the promise, to show that the checker notices.
    pub fn acknowledge_early(&mut self) {
        let source = &mut self.config["pipeline"]["source"]["config"];
        source["ack_mode"] = "auto".into();
        source.as_object_mut().expect("it is a map").remove("prefetch");
    }

    /// Leaves every window at its default.
    pub fn use_default_windows(&mut self) {
        for connector in ["source", "sink", "outputs/queue"] {
            let config = self.config.pointer_mut(&format!("/pipeline/{connector}/config"));
            if let Some(Value::Object(config)) = config {
                config.retain(|key, _| {
                    !["prefetch", "batch_size", "max_in_flight"].contains(&&**key)
                });
            }
        }
    }

    pub fn start(&self) -> Running {
        let mut config = self.config.clone();
        if let Some(seconds) = self.give_up_after_secs {
            config["resilience"]["retry"]["give_up_after_secs"] = seconds.into();
            // Until this has passed, the Kafka client retries by itself.
            if self.kind == Kind::QueueToKafka {
                config["pipeline"]["sink"]["config"]["publish_timeout_secs"] = seconds.into();
            }
        }
        if self.disk_is_full {
            config["pipeline"]["sink"]["config"] = json!({"path": "/dev/full", "format": "jsonl"});
        }
        self.faucet.start(&config)
    }

    /// Gives the source its next `count` records. A queue or stream gets them from a second faucet,
    /// which is returned, and which no fault touches.
    pub fn feed(&mut self, count: u64, rate: Option<u64>) -> Result<Option<Running>> {
        let ids = self.sent..self.sent + count;
        self.sent = ids.end;
        self.destinations.iter_mut().for_each(|(_, tally)| tally.expect(self.sent));
        if let Some(origin) = &self.origin {
            return origin.insert(ids).map(|()| None);
        }
        let (source, path) = (self.kind.source(), self.faucet.path("in.jsonl"));
        let grows = source.is_none();
        let input =
            File::options().create(true).write(true).append(grows).truncate(!grows).open(path)?;
        let mut input = BufWriter::with_capacity(1 << 20, input);
        ids.into_iter().try_for_each(|id| writeln!(input, "{}", row(id)))?;
        input.flush()?;

        let Some(queue) = source else { return Ok(None) };
        let key = if queue.kind == QueueKind::Stream { "stream" } else { "routing_key" };
        let sink = self.connector_at(queue, self.ports(queue), json!({key: queue.name}));
        let mut feeder =
            json!({"version": 1, "pipeline": {"source": file("in.jsonl"), "sink": sink}});
        if let Some(rate) = rate {
            feeder["limits"] = json!({"records_per_second": rate});
        }
        self.faucet.write("feeder.yaml", feeder.to_string());
        Ok(Some(self.faucet.spawn(&["run", "feeder.yaml"])))
    }

    /// Whether a queue has had everything acknowledged, or a stream's last record has arrived.
    pub async fn has_emptied(&self, source: Queue) -> bool {
        match source.kind {
            QueueKind::Stream => self.destinations[0].0.has_reached(self.sent - 1).await,
            _ => self.cluster.messages(source).await == Some(0),
        }
    }

    /// What the running process says it has delivered to each output, on average.
    pub async fn delivered(&self) -> Option<u64> {
        let rows = metric(self.metrics_port, "faucet_sink_records_total", &[]).await?;
        Some(rows as u64 / self.destinations.len() as u64)
    }

    pub async fn in_flight(&self) -> Option<u64> {
        Some(metric(self.metrics_port, "faucet_records_in_flight", &[]).await? as u64)
    }

    pub async fn delete_queues(&self) {
        for queue in &self.queues {
            self.cluster.delete(*queue).await;
        }
    }

    pub async fn is_ready(&self) -> bool {
        matches!(http_get(self.metrics_port, "/readyz").await, Some((200, _)))
    }

    pub fn dead_letters(&self) -> Vec<String> {
        self.faucet.lines("dead.jsonl")
    }
}

fn file(path: &str) -> Value {
    json!({"type": "file", "config": {"path": path}})
}
