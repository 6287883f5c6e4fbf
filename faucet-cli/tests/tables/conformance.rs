//! The scenarios that every sink passes.

use std::borrow::Borrow;
use std::time::Duration;

use faucet_core::SinkConfig;
use faucet_sink_duckdb::DuckDbSinkConfig;
use faucet_sink_postgres::PostgresSinkConfig;
use faucet_testkit::conformance::{RemoteSinkFixture, SinkFixture};
use faucet_testkit::postgres::Postgres;
use faucet_testkit::{Proxy, remote_sink_conformance, sink_conformance};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::db::Db;

struct Fixture<C> {
    db: Db,
    config: C,
}

fn fixture<C: DeserializeOwned>(db: Db) -> Fixture<C> {
    let mut sink = db.sink(json!({"column_mapping": "auto_map"}));
    Fixture { db, config: serde_json::from_value(sink["config"].take()).unwrap() }
}

impl<C: SinkConfig + Clone> SinkFixture for Fixture<C> {
    fn config(&self) -> impl SinkConfig {
        self.config.clone()
    }

    async fn read_back(&mut self, _expected: usize) -> Vec<String> {
        // DuckDB's to_json rounds long numbers, and Postgres fills a page's gaps with later rows.
        let rows = self.db.either("SELECT COLUMNS(*)::TEXT FROM t", "SELECT * FROM t ORDER BY id");
        self.db.sql.run(&format!("SELECT to_json(found) FROM ({rows}) AS found")).await
    }
}

impl RemoteSinkFixture for Fixture<PostgresSinkConfig> {
    async fn proxied(&self, _: Duration) -> (impl Borrow<Proxy>, impl SinkConfig) {
        let port = Postgres::shared().await.port;
        let proxy = Proxy::start(port).await;
        let url = self.db.uri.replace(&format!(":{port}/"), &format!(":{}/", proxy.port));
        let mut sink = self.db.sink(json!({"column_mapping": "auto_map", "connection_url": url}));
        (proxy, serde_json::from_value::<PostgresSinkConfig>(sink["config"].take()).unwrap())
    }
}

sink_conformance!(duckdb, fixture::<DuckDbSinkConfig>(Db::duckdb()));
sink_conformance!(postgres, fixture::<PostgresSinkConfig>(Db::postgres().await));
remote_sink_conformance!(remote_postgres, fixture::<PostgresSinkConfig>(Db::postgres().await));
