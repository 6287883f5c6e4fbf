use std::borrow::Borrow;
use std::time::Duration;

use faucet_core::{SinkConfig, SourceConfig};
use faucet_sink_rabbitmq_stream::StreamSinkConfig;
use faucet_source_rabbitmq_stream::StreamSourceConfig;
use faucet_testkit::conformance::{
    RemoteSinkFixture, RemoteSourceFixture, SinkFixture, SourceFixture,
};
use faucet_testkit::{
    Proxy, QueueKind, Vhost, remote_sink_conformance, remote_source_conformance, sink_conformance,
    source_conformance,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{SCHEME, merged};

struct Stream {
    vhost: Vhost,
    settings: Value,
}

impl Stream {
    async fn new(settings: Value) -> Self {
        let vhost = Vhost::fresh().await;
        vhost.client().await.declare_queue("s", QueueKind::Stream).await;
        Self { vhost, settings }
    }

    fn parse<T: DeserializeOwned>(&self, more: Value) -> T {
        let place = json!({"url": self.vhost.stream_url(), "stream": "s"});
        serde_json::from_value(merged(merged(place, self.settings.clone()), more)).unwrap()
    }

    async fn proxy(&self) -> (Proxy, String) {
        let proxy = Proxy::start(self.vhost.ports.stream).await;
        let url = self.vhost.url_at(SCHEME, proxy.port);
        (proxy, url)
    }
}

impl SinkFixture for Stream {
    fn config(&self) -> impl SinkConfig {
        self.parse::<StreamSinkConfig>(json!({}))
    }

    async fn read_back(&mut self, _: usize) -> Vec<String> {
        let messages = self.vhost.client().await.read_whole_stream("s").await;
        messages.into_iter().map(|message| String::from_utf8(message.data).unwrap()).collect()
    }
}

impl SourceFixture for Stream {
    fn config(&self) -> impl SourceConfig {
        self.parse::<StreamSourceConfig>(json!({}))
    }

    async fn seed(&mut self, rows: &[String]) {
        self.vhost.client().await.publish("s", rows).await;
    }
}

impl RemoteSinkFixture for Stream {
    async fn proxied(&self, timeout: Duration) -> (impl Borrow<Proxy>, impl SinkConfig) {
        let (proxy, url) = self.proxy().await;
        let sink = json!({"url": url, "publish_timeout_secs": timeout.as_secs()});
        (proxy, self.parse::<StreamSinkConfig>(sink))
    }
}

impl RemoteSourceFixture for Stream {
    async fn proxied(&self) -> (impl Borrow<Proxy>, impl SourceConfig) {
        let (proxy, url) = self.proxy().await;
        (proxy, self.parse::<StreamSourceConfig>(json!({"url": url})))
    }
}

sink_conformance!(sink, Stream::new(json!({})).await);
source_conformance!(source_with_state, Stream::new(json!({"mode": "static"})).await);
source_conformance!(
    named_source,
    Stream::new(json!({"mode": "static", "consumer_name": "c"})).await
);
remote_sink_conformance!(remote_sink, Stream::new(json!({})).await);
remote_source_conformance!(
    remote_source,
    Stream::new(json!({"mode": "static", "consumer_name": "c"})).await
);
