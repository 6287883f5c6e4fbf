//! The broker's process: its jars, its settings and its JVM.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Kafka, PASSWORD};
use crate::process::Daemon;
use crate::{Certificates, PythonPeer, free_port, tools};

pub const VERSION: &str = "4.1.0";

/// The directory of Apache Kafka's jars.
pub fn jars() -> Result<PathBuf> {
    let broker = format!("org.apache.kafka:kafka_2.13:{VERSION}");
    tools::maven_jars(&[&broker, "org.slf4j:slf4j-simple:1.7.36"])
}

/// How a broker differs from the shared one.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// `auto.create.topics.enable`.
    pub creates_topics: bool,
    /// For benchmarks: the JVM's best compiler and a larger heap, in place of a quick start.
    pub full_speed: bool,
}

/// One for each listener.
#[derive(Debug, Clone, Copy)]
pub struct Ports {
    pub plaintext: u16,
    pub tls: u16,
    /// TLS that wants a client certificate.
    pub mutual_tls: u16,
    /// PLAIN and SCRAM, over TLS.
    pub sasl: u16,
    controller: u16,
    pub(super) commands: u16,
}

impl Ports {
    pub(super) fn free() -> Self {
        let [plaintext, tls, mutual_tls, sasl, controller, commands] =
            [(); 6].map(|()| free_port());
        Self { plaintext, tls, mutual_tls, sasl, controller, commands }
    }
}

impl Kafka {
    pub(super) async fn launch(&self) -> Daemon {
        let settings = self.directory.join("server.properties");
        fs::write(&settings, self.settings()).expect("a writable directory");
        let tuning: &[&str] = match self.options.full_speed {
            true => &["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"],
            false => &["-Xms256m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"],
        };
        let (java, jars) = (tools::java().expect("Java"), jars().expect("Kafka's jars"));
        let mut daemon = Daemon::spawn(java, &self.directory.join("log"), |command| {
            command
                .args(tuning)
                .args(["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"])
                .arg(format!("-Djava.io.tmpdir={}", self.directory.path().display()))
                .arg("-cp")
                .args([jars.join("*"), PythonPeer::file("KafkaNode.java"), settings])
                .args([&self.address, &self.ports.commands.to_string()])
        });
        daemon.listening_on(self.ports.commands).await;
        daemon
    }

    fn settings(&self) -> String {
        let Ports { plaintext, tls, mutual_tls, sasl, controller, .. } = self.ports;
        let Certificates { ca, server_cert, server_key, .. } = &self.certificates;
        let read = |path: &Path| fs::read_to_string(path).expect("a PEM file");
        let (data, keys) = (self.directory.join("data"), self.directory.join("keystore.pem"));
        fs::write(&keys, read(server_key) + &read(server_cert)).expect("a writable directory");
        let (data, keys, ca) = (data.display(), keys.display(), ca.display());
        let (client, creates_topics) = (Certificates::CLIENT_NAME, self.options.creates_topics);
        let password = PASSWORD.replace('"', r#"\\""#);
        let modules = "org.apache.kafka.common.security";
        format!(
            "process.roles=broker,controller
            node.id=1
            log.dirs={data}
            controller.quorum.voters=1@127.0.0.1:{controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://127.0.0.1:{plaintext},SSL://127.0.0.1:{tls},\
            MUTUAL://127.0.0.1:{mutual_tls},SASL://127.0.0.1:{sasl},CONTROLLER://127.0.0.1:{controller}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,MUTUAL:SSL,SASL:SASL_SSL,CONTROLLER:PLAINTEXT
            ssl.keystore.type=PEM
            ssl.keystore.location={keys}
            ssl.truststore.type=PEM
            ssl.truststore.location={ca}
            listener.name.mutual.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
            listener.name.sasl.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_app=\"{password}\";
            listener.name.sasl.scram-sha-256.sasl.jaas.config={modules}.scram.ScramLoginModule required;
            listener.name.sasl.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS;User:app;User:CN={client}
            auto.create.topics.enable={creates_topics}
            num.network.threads=2
            num.io.threads=2
            log.cleaner.dedupe.buffer.size=2097152
            log.retention.ms=-1
            broker.heartbeat.interval.ms=500
            group.initial.rebalance.delay.ms=0
            group.min.session.timeout.ms=1000
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor=1
            transaction.state.log.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            "
        )
    }
}
