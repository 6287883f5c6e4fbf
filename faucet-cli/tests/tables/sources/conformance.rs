//! The scenarios that every source passes.

use std::borrow::Borrow;

use faucet_core::SourceConfig;
use faucet_source_postgres::{CdcConfig, OutboxConfig, QueryConfig};
use faucet_testkit::conformance::{RemoteSourceFixture, SourceFixture};
use faucet_testkit::{Proxy, remote_source_conformance, source_conformance};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Origin;

struct Fixture<C> {
    origin: Origin<'static>,
    settings: Value,
    config: std::marker::PhantomData<C>,
}

async fn fixture<C>(origin: Origin<'static>, settings: Value) -> Fixture<C> {
    origin.sql.run("CREATE TABLE t (id bigint PRIMARY KEY, payload json)").await;
    Fixture { origin, settings, config: std::marker::PhantomData }
}

async fn query() -> Fixture<QueryConfig> {
    fixture(Origin::oldest().await, json!({"query": "SELECT * FROM t ORDER BY id"})).await
}

async fn outbox(origin: Origin<'static>) -> Fixture<OutboxConfig> {
    fixture(origin, json!({"table_name": "t", "mode": "static"})).await
}

async fn cdc(origin: Origin<'static>) -> Fixture<CdcConfig> {
    let settings =
        json!({"tables": ["t"], "slot": origin.slot(), "publication": "p", "mode": "static"});
    let fixture = fixture(origin, settings).await;
    let slot = format!(
        "SELECT pg_create_logical_replication_slot('{}', 'pgoutput')",
        fixture.origin.slot()
    );
    fixture.origin.sql.run(&format!("CREATE PUBLICATION p FOR TABLE t; {slot}")).await;
    fixture
}

impl<C: DeserializeOwned> Fixture<C> {
    fn at(&self, port: u16) -> C {
        let mut config = self.settings.clone();
        let url = self
            .origin
            .url
            .replace(&format!(":{}/", self.origin.server.port), &format!(":{port}/"));
        config["connection_url"] = url.into();
        serde_json::from_value(config).unwrap()
    }
}

impl<C: SourceConfig + DeserializeOwned> SourceFixture for Fixture<C> {
    fn config(&self) -> impl SourceConfig {
        self.at(self.origin.server.port)
    }

    /// Each transaction is large enough for a run to end within it.
    async fn seed(&mut self, rows: &[String]) {
        let insert = |rows: &[String]| {
            let rows = rows.join(",");
            format!(
                "INSERT INTO t SELECT (value->>'id')::bigint, value FROM json_array_elements('[{rows}]');"
            )
        };
        self.origin.sql.run(&String::from_iter(rows.chunks(700).map(insert))).await;
    }
}

impl<C: SourceConfig + DeserializeOwned> RemoteSourceFixture for Fixture<C> {
    async fn proxied(&self) -> (impl Borrow<Proxy>, impl SourceConfig) {
        let proxy = Proxy::start(self.origin.server.port).await;
        let config = self.at(proxy.port);
        (proxy, config)
    }
}

source_conformance!(of_query, query().await);
source_conformance!(of_outbox, outbox(Origin::oldest().await).await);
source_conformance!(of_cdc, cdc(Origin::newest().await).await);
remote_source_conformance!(of_remote_outbox, outbox(Origin::newest().await).await);
remote_source_conformance!(of_remote_cdc, cdc(Origin::oldest().await).await);
