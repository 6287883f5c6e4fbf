//! The scenarios that every connector passes.

use std::borrow::Borrow;
use std::time::Duration;

use faucet_core::{Seconds, SinkConfig, SourceConfig};
use faucet_sink_http::HttpSink;
use faucet_source_http::HttpSource;
use faucet_testkit::conformance::{RemoteSinkFixture, SinkFixture, SourceFixture};
use faucet_testkit::http::{Connection, Endpoint, Message, Reply};
use faucet_testkit::{Proxy, free_port};
use tokio::task::JoinSet;

struct Receiver(Endpoint);

impl Receiver {
    async fn new() -> Self {
        Self(Endpoint::start(|_| Reply::new(200)).await)
    }
}

impl SinkFixture for Receiver {
    fn config(&self) -> impl SinkConfig {
        HttpSink::new(&self.0.url("/"))
    }

    async fn read_back(&mut self, _: usize) -> Vec<String> {
        self.0.accepted().iter().map(Message::text).collect()
    }
}

impl RemoteSinkFixture for Receiver {
    async fn proxied(&self, timeout: Duration) -> (impl Borrow<Proxy>, impl SinkConfig) {
        let proxy = Proxy::start(self.0.port).await;
        let mut sink = HttpSink::new(&format!("http://127.0.0.1:{}/", proxy.port));
        sink.endpoint.timeout_secs = Seconds(timeout);
        (proxy, sink)
    }
}

/// A client that posts each row until it is accepted, and only then the next.
struct Sender {
    port: u16,
    task: JoinSet<()>,
}

impl Sender {
    fn new() -> Self {
        Self { port: free_port(), task: JoinSet::new() }
    }
}

impl SourceFixture for Sender {
    fn config(&self) -> impl SourceConfig {
        let listen = format!("127.0.0.1:{}", self.port);
        HttpSource { listen, idle_timeout_secs: Some(Seconds::new(1)), ..HttpSource::default() }
    }

    async fn seed(&mut self, rows: &[String]) {
        let (port, rows) = (self.port, rows.to_vec());
        self.task.spawn(async move {
            let mut rows = rows.into_iter().peekable();
            while rows.peek().is_some() {
                let mut connection = Connection::open(port).await;
                while let (Some(connection), Some(row)) = (&mut connection, rows.peek().cloned())
                    && connection.post(&[], row).await.is_some_and(|reply| reply.status() == 200)
                {
                    rows.next();
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
    }
}

faucet_testkit::sink_conformance!(sink, Receiver::new().await);
faucet_testkit::remote_sink_conformance!(remote_sink, Receiver::new().await);
faucet_testkit::source_conformance!(source, Sender::new());
