use std::borrow::Borrow;
use std::time::Duration;

use faucet_core::{SinkConfig, SourceConfig};
use faucet_sink_kafka::KafkaSinkConfig;
use faucet_source_kafka::KafkaSourceConfig;
use faucet_testkit::Proxy;
use faucet_testkit::conformance::{RemoteSinkFixture, SinkFixture, SourceFixture};
use faucet_testkit::kafka::{Gate, Kafka};
use serde_json::{from_value, json};

use crate::{consumer, merged};

struct Topic {
    kafka: &'static Kafka,
    name: String,
}

impl Topic {
    async fn new() -> Self {
        let kafka = Kafka::shared().await;
        Self { kafka, name: kafka.topic("conformance").await }
    }
}

impl SinkFixture for Topic {
    fn config(&self) -> impl SinkConfig {
        from_value::<KafkaSinkConfig>(json!({"brokers": self.kafka.address, "topic": self.name}))
            .unwrap()
    }

    async fn read_back(&mut self, _: usize) -> Vec<String> {
        let records = self.kafka.read(&self.name).await.into_iter();
        records.map(|record| String::from_utf8(record.value).unwrap()).collect()
    }
}

impl RemoteSinkFixture for Topic {
    async fn proxied(&self, timeout: Duration) -> (impl Borrow<Proxy>, impl SinkConfig) {
        let gate = Gate::start(self.kafka).await;
        let timeout = timeout.as_secs();
        let sink =
            json!({"brokers": gate.address, "topic": self.name, "publish_timeout_secs": timeout});
        (gate, from_value::<KafkaSinkConfig>(sink).unwrap())
    }
}

impl SourceFixture for Topic {
    fn config(&self) -> impl SourceConfig {
        let config = merged(consumer(self.kafka, &self.name), json!({"mode": "static"}));
        from_value::<KafkaSourceConfig>(config).unwrap()
    }

    async fn seed(&mut self, rows: &[String]) {
        self.kafka.produce(&self.name, rows, &["-p", "0"]).await;
    }
}

faucet_testkit::sink_conformance!(sink, Topic::new().await);
faucet_testkit::source_conformance!(source, Topic::new().await);
faucet_testkit::remote_sink_conformance!(remote_sink, Topic::new().await);
