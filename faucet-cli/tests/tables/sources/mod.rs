//! The three Postgres sources, on the oldest and the newest version.

/// Makes a module for each version, with a test for each `async fn(Origin)`.
macro_rules! on_each_version {
    ($($scenario:ident),* $(,)?) => {
        on_both!(@one on_oldest, crate::sources::Origin::oldest().await; $($scenario),*);
        on_both!(@one on_newest, crate::sources::Origin::newest().await; $($scenario),*);
    };
}

mod capture;
mod conformance;
mod mirror;
mod outbox;
mod slots;
mod values;

use std::process::Stdio;

use faucet_testkit::postgres::Postgres;
use faucet_testkit::sql::SqlClient;
use faucet_testkit::{Faucet, Finished, QueueKind, Running, Vhost};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::db::{QUEUE, Queue, faucet};

const OUT: &str = "out.jsonl";

/// An empty database. Its name is the pipeline's too, since slots are the whole server's.
pub struct Origin<'a> {
    server: &'a Postgres,
    name: String,
    url: String,
    sql: SqlClient,
    faucet: Faucet,
}

impl<'a> Origin<'a> {
    async fn oldest() -> Self {
        Self::on(Postgres::shared().await).await
    }

    async fn newest() -> Self {
        Self::on(Postgres::shared_newest().await).await
    }

    async fn on(server: &'a Postgres) -> Self {
        let name = server.database().await;
        Self { server, url: server.url(&name), sql: server.client(&name), name, faucet: faucet() }
    }

    /// A server of the same version, to stop and to set up.
    async fn own_server(&self) -> Postgres {
        Postgres::start_from(self.server.programs.clone()).await
    }

    /// From now on faucet connects as a new user, who has these attributes and no rights.
    async fn log_in_as_new_user(&mut self, attributes: &str) {
        let (name, password) = (&self.name, Postgres::PASSWORD);
        self.sql.run(&format!("CREATE USER {name} PASSWORD '{password}' {attributes}")).await;
        self.url = self.url.replace("//postgres:", &format!("//{name}:"));
    }

    fn slot(&self) -> String {
        format!("faucet_{}", self.name)
    }

    fn source(&self, kind: &str, mut config: Value) -> Value {
        config["connection_url"] = self.url.clone().into();
        json!({"type": kind, "config": config})
    }

    fn pipeline(&self, source: Value, sink: Value) -> Value {
        let retry = json!({"base_ms": 20, "max_ms": 200});
        json!({"version": 1, "name": self.name, "resilience": {"retry": retry},
            "pipeline": {"source": source, "sink": sink}})
    }

    fn to_file(&self, kind: &str, config: Value) -> Value {
        self.pipeline(self.source(kind, config), json!({"type": "file", "config": {"path": OUT}}))
    }

    /// The changes to the table `t`, into a file.
    fn capture(&self, mut config: Value) -> Value {
        config.as_object_mut().unwrap().entry("tables").or_insert(json!(["t"]));
        self.to_file("postgres_cdc", config)
    }

    /// The records that a static run gives.
    async fn catch_up(&self, mut config: Value) -> Vec<Value> {
        config["mode"] = "static".into();
        let _ = std::fs::remove_file(self.faucet.path(OUT));
        self.faucet.run(self.capture(config)).await.assert_success();
        self.faucet.json_lines(OUT)
    }

    async fn doctor(&self, pipeline: Value) -> Finished {
        self.faucet.write("checked.yaml", pipeline.to_string());
        self.faucet.exec(&["doctor", "checked.yaml"]).await
    }

    async fn holds(&self, condition: &str) -> bool {
        self.sql.run(&format!("SELECT {condition}")).await == ["t"]
    }

    async fn slot_is(&self, condition: &str) -> bool {
        self.holds(&format!(
            "{condition} FROM pg_replication_slots WHERE slot_name = '{}'",
            self.slot()
        ))
        .await
    }

    async fn until_streaming(&self, running: &mut Running) {
        let is_streaming = format!(
            "EXISTS (SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
            WHERE slot_name = '{}' AND reply_time IS NOT NULL)",
            self.slot()
        );
        running.until("it follows the slot", async || self.holds(&is_streaming).await).await;
    }

    fn pgbench(&self, script: &str, flags: &str) -> Child {
        self.faucet.write("script.sql", script);
        Command::new(self.server.programs.join("pgbench"))
            .args(["--no-vacuum", "--file"])
            .arg(self.faucet.path("script.sql"))
            .args(flags.split(' '))
            .arg(self.server.url(&self.name))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }
}

impl Queue {
    /// One that refuses messages once it has `room` of them.
    async fn bounded(vhost: Vhost, room: usize) -> Self {
        let amqp = vhost.client().await;
        let limit = json!({"x-max-length": room, "x-overflow": "reject-publish"});
        amqp.declare_queue_with(QUEUE, QueueKind::Classic, limit).await;
        Self { vhost, amqp }
    }

    fn sink(&self) -> Value {
        json!({"type": "rabbitmq", "config": {"url": self.vhost.url(), "routing_key": QUEUE}})
    }

    async fn take(&self, count: usize) -> Vec<Value> {
        let messages = self.amqp.take(QUEUE, count).await;
        messages.iter().map(|message| serde_json::from_slice(&message.data).unwrap()).collect()
    }
}

/// `usual`, unless `FAUCET_TEST_ROWS` asks for another size.
fn size(usual: u64) -> u64 {
    std::env::var("FAUCET_TEST_ROWS").map_or(usual, |rows| rows.parse().unwrap())
}

/// Each change as `op id`.
fn ops(changes: &[Value]) -> Vec<String> {
    let op = |change: &Value| format!("{} {}", change["op"].as_str().unwrap(), change["key"]["id"]);
    changes.iter().map(op).collect()
}
