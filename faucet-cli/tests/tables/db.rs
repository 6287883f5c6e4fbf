//! An empty database, and a `faucet` to fill it.

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::postgres::Postgres;
use faucet_testkit::sql::SqlClient;
use faucet_testkit::{Amqp, Faucet, Finished, QueueKind, Vhost, duckdb, json_lines, rows};
use serde_json::{Value, json};

pub const QUEUE: &str = "my_queue";
pub const FILE: &str = "rabbitmq.duckdb";

pub struct Db {
    pub faucet: Faucet,
    pub sql: SqlClient,
    /// As `faucet ingest` takes it.
    pub uri: String,
}

pub fn faucet() -> Faucet {
    Faucet::new(env!("CARGO_BIN_EXE_faucet"))
}

impl Db {
    pub fn duckdb() -> Self {
        let faucet = faucet();
        Self { sql: duckdb::client(&faucet.path(FILE)), uri: format!("duckdb://./{FILE}"), faucet }
    }

    pub async fn postgres() -> Self {
        Self::on(Postgres::shared().await).await
    }

    pub async fn on(server: &Postgres) -> Self {
        let name = server.database().await;
        Self { faucet: faucet(), sql: server.client(&name), uri: server.url(&name) }
    }

    pub fn is_duckdb(&self) -> bool {
        self.uri.starts_with("duckdb")
    }

    /// The first for DuckDB, the second for Postgres.
    pub fn either<T>(&self, duckdb: T, postgres: T) -> T {
        if self.is_duckdb() { duckdb } else { postgres }
    }

    /// A sink into the table `t`, unless `settings` name another.
    pub fn sink(&self, settings: Value) -> Value {
        let mut config = self.either(
            json!({"database": self.faucet.path(FILE), "table_name": "t"}),
            json!({"connection_url": self.uri, "table_name": "t"}),
        );
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        json!({"type": self.either("duckdb", "postgres"), "config": config})
    }

    /// With a DLQ in `dead.jsonl`.
    pub fn pipeline(&self, source: Value, settings: Value) -> Value {
        json!({"version": 1, "pipeline": {
            "source": source,
            "sink": self.sink(settings),
            "dlq": {"sink": {"type": "file", "config": {"path": "dead.jsonl"}}},
        }})
    }

    /// A source of these lines of JSON.
    pub fn file(&self, lines: impl IntoIterator<Item = impl ToString>) -> Value {
        self.faucet.write("in.jsonl", json_lines(lines));
        json!({"type": "file", "config": {"path": "in.jsonl"}})
    }

    pub async fn try_load(
        &self,
        settings: Value,
        lines: impl IntoIterator<Item = impl ToString>,
    ) -> Finished {
        self.faucet.run(self.pipeline(self.file(lines), settings)).await
    }

    pub async fn load(&self, settings: Value, lines: impl IntoIterator<Item = impl ToString>) {
        self.try_load(settings, lines).await.assert_success();
    }

    /// Each dead letter's id and kind, by id.
    pub fn dead(&self) -> Vec<(u64, String)> {
        let letter = |line: &String| {
            let kind = line.split('"').skip_while(|word| *word != "kind").nth(2).unwrap();
            let id = line.split(r#""payload":{"id":"#).nth(1).unwrap().split([',', '}']).next();
            (id.unwrap().parse().unwrap(), kind.to_owned())
        };
        let mut dead: Vec<_> = self.faucet.lines("dead.jsonl").iter().map(letter).collect();
        dead.sort();
        dead
    }

    pub fn dead_ids(&self) -> Vec<u64> {
        self.dead().into_iter().map(|(id, _)| id).collect()
    }

    /// A table's columns, each as `name|type` with the type in lower case.
    pub async fn columns(&self, table: &str) -> Vec<String> {
        let query = format!(
            "SELECT column_name, lower(data_type) FROM information_schema.columns
            WHERE table_name = '{table}' ORDER BY ordinal_position"
        );
        self.sql.run(&query).await
    }

    /// The `id` in each row's `data`, in the table's own order.
    pub async fn message_ids(&self, table: &str) -> Vec<u64> {
        self.sql.ids(&format!("SELECT data->>'id' FROM {table}")).await
    }
}

/// [`QUEUE`], in a vhost of its own.
pub struct Queue {
    pub vhost: Vhost,
    pub amqp: Amqp,
}

impl Queue {
    pub async fn new() -> Self {
        let vhost = Vhost::fresh().await;
        let amqp = vhost.client().await;
        amqp.declare_queue(QUEUE, QueueKind::Classic).await;
        Self { vhost, amqp }
    }

    /// Numbered rows, each with its number as its message id.
    pub async fn publish(&self, ids: impl IntoIterator<Item = u64>) {
        let message = |id: u64| {
            let properties = BasicProperties::default().with_message_id(id.to_string().into());
            (rows([id]).remove(0), properties)
        };
        self.amqp.publish_with("", QUEUE, ids.into_iter().map(message)).await;
    }

    /// A source that runs until it is stopped.
    pub fn source(&self) -> Value {
        json!({"type": "rabbitmq", "config": {"url": self.vhost.url(), "queue": QUEUE}})
    }

    /// A source that ends once the queue is empty.
    pub fn drain(&self) -> Value {
        let mut source = self.source();
        source["config"]["mode"] = "static".into();
        source
    }

    /// Waits until the broker has taken back what a killed consumer held.
    pub async fn abandoned(&self) {
        let alone = async || self.amqp.consumers(QUEUE).await == 0;
        faucet_testkit::eventually("the consumer is gone", alone).await;
    }
}
