//! The suite that every connector passes, with the source and sink used as libraries.

use std::borrow::Borrow;
use std::time::Duration;

use faucet_core::{SinkConfig, SourceConfig};
use faucet_sink_rabbitmq::RabbitmqSink;
use faucet_source_rabbitmq::RabbitmqSource;
use faucet_testkit::conformance::{
    RemoteSinkFixture, RemoteSourceFixture, SinkFixture, SourceFixture,
};
use faucet_testkit::{
    Proxy, QueueKind, remote_sink_conformance, remote_source_conformance, sink_conformance,
    source_conformance,
};
use serde_json::{from_value, json};

use crate::Rig;

impl SinkFixture for Rig {
    fn config(&self) -> impl SinkConfig {
        from_value::<RabbitmqSink>(json!({"url": self.vhost.url(), "routing_key": "out"})).unwrap()
    }

    async fn read_back(&mut self, _: usize) -> Vec<String> {
        self.amqp
            .drain("out")
            .await
            .into_iter()
            .map(|message| String::from_utf8(message.data).unwrap())
            .collect()
    }
}

impl SourceFixture for Rig {
    fn config(&self) -> impl SourceConfig {
        from_value::<RabbitmqSource>(
            json!({"url": self.vhost.url(), "queue": "in", "idle_timeout_secs": 0.25}),
        )
        .unwrap()
    }

    async fn seed(&mut self, rows: &[String]) {
        self.amqp.publish("in", rows).await;
    }
}

impl RemoteSinkFixture for Rig {
    async fn proxied(&self, timeout: Duration) -> (impl Borrow<Proxy>, impl SinkConfig) {
        let proxy = Proxy::start(self.vhost.ports.amqp).await;
        let (url, timeout) = (self.vhost.url_at("amqp", proxy.port), timeout.as_secs());
        let sink = json!({"url": url, "routing_key": "out", "publish_timeout_secs": timeout});
        (proxy, from_value::<RabbitmqSink>(sink).unwrap())
    }
}

impl RemoteSourceFixture for Rig {
    async fn proxied(&self) -> (impl Borrow<Proxy>, impl SourceConfig) {
        let proxy = Proxy::start(self.vhost.ports.amqp).await;
        let url = self.vhost.url_at("amqp", proxy.port);
        // Long enough for the broker to take back what the lost connection held.
        let source = json!({"url": url, "queue": "in", "idle_timeout_secs": 1});
        (proxy, from_value::<RabbitmqSource>(source).unwrap())
    }
}

sink_conformance!(classic_sink, Rig::new(QueueKind::Classic).await);
sink_conformance!(quorum_sink, Rig::new(QueueKind::Quorum).await);
source_conformance!(classic_source, Rig::new(QueueKind::Classic).await);
source_conformance!(quorum_source, Rig::new(QueueKind::Quorum).await);
remote_sink_conformance!(remote_sink, Rig::new(QueueKind::Quorum).await);
remote_source_conformance!(remote_source, Rig::new(QueueKind::Quorum).await);
