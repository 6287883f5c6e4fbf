//! A Kafka broker, and kcat as its independent client.
//!
//! The broker is librdkafka's mock inside a kcat process, unless `FAUCET_TEST_KAFKA` gives the
//! `host:port` of a real, single, plaintext one that creates topics on first use. The mock keeps
//! only the last 5 MiB of each partition.

mod gate;
mod sasl;

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Result;
pub use gate::{Gate, Rules};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::process::{Daemon, Scratch};
use crate::{eventually, ids_of, tools, within_deadline};

pub fn kcat() -> Result<PathBuf> {
    tools::program("kcat", "kafkacat")
}

/// A Python that has Apache's `avro` library: the system's if it does, else conda-forge's.
pub fn avro_python() -> Result<PathBuf> {
    let system = PathBuf::from("/usr/bin/python3");
    let probe = std::process::Command::new(&system).args(["-c", "import avro"]).output();
    if probe.is_ok_and(|output| output.status.success()) {
        return Ok(system);
    }
    Ok(tools::conda_prefix("avro")?.join("bin/python"))
}

pub struct Kafka {
    pub address: String,
    _mock: Option<(Daemon, Scratch)>,
}

/// A record as kcat shows it.
#[derive(Debug, Clone)]
pub struct Seen {
    pub partition: i32,
    pub offset: u64,
    pub key: Option<Vec<u8>>,
    pub value: Vec<u8>,
    pub is_tombstone: bool,
    /// `name=value,…`, with `NULL` for a header that has no value.
    pub headers: String,
}

impl Kafka {
    /// One broker for the whole process.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Kafka> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    async fn start() -> Self {
        if let Ok(address) = std::env::var("FAUCET_TEST_KAFKA") {
            return Self { address, _mock: None };
        }
        let directory = Scratch::new("kafka");
        let daemon = Daemon::spawn(kcat().expect("kcat"), &directory.join("log"), |command| {
            let settings = ["test.mock.num.brokers=1", "allow.auto.create.topics=true"];
            command.args(["-C", "-E", "-b", "mock", "-t", "idle"]);
            command.args(settings.iter().flat_map(|setting| ["-X", setting]))
        });
        let address = || {
            let log = daemon.log();
            Some(log.split_once("replaced with ")?.1.split_once('\n')?.0.to_owned())
        };
        eventually("the mock broker has an address", async || address().is_some()).await;
        Self { address: address().expect("it is logged"), _mock: Some((daemon, directory)) }
    }

    /// Creates a topic whose name starts with `label`.
    pub async fn topic(&self, label: &str) -> String {
        let topic = format!("{label}-{:x}", fastrand::u64(..));
        let describe = ["-L", "-t", &topic, "-X", "allow.auto.create.topics=true"];
        eventually("the topic exists", async || {
            String::from_utf8_lossy(&self.kcat(&describe, b"").await)
                .contains("partition 0, leader")
        })
        .await;
        topic
    }

    /// Writes one record a line, with further `arguments` for kcat.
    pub async fn produce(&self, topic: &str, lines: &[String], arguments: &[&str]) {
        let start = ["-P", "-t", topic, "-X", "enable.idempotence=true"];
        self.kcat(&[&start, arguments].concat(), lines.join("\n").as_bytes()).await;
    }

    /// All that the topic holds now, by partition and then by offset.
    pub async fn read(&self, topic: &str) -> Vec<Seen> {
        let format = "%p %o %K %S %h\\n%k%s";
        let arguments = ["-C", "-e", "-q", "-t", topic, "-X", "fetch.wait.max.ms=10", "-f", format];
        let output = self.kcat(&arguments, b"").await;
        let (mut rest, mut records) = (&output[..], Vec::new());
        while !rest.is_empty() {
            records.push(Seen::parse(&mut rest).expect("kcat keeps to its format"));
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// The ids of the JSON values that [`Self::read`] gives.
    pub async fn ids(&self, topic: &str) -> Vec<u64> {
        ids_of(self.read(topic).await.into_iter().map(|record| record.value))
    }

    async fn kcat(&self, arguments: &[&str], input: &[u8]) -> Vec<u8> {
        let mut child = Command::new(kcat().expect("kcat"))
            .args(["-b", &self.address, "-m", "60"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("kcat starts");
        child.stdin.take().expect("it is piped").write_all(input).await.expect("kcat reads");
        let output =
            within_deadline("kcat ends", child.wait_with_output()).await.expect("kcat ran");
        assert!(output.status.success(), "kcat: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}

impl Seen {
    fn parse(rest: &mut &[u8]) -> Option<Self> {
        let head = rest.split_off(..=rest.iter().position(|byte| *byte == b'\n')?)?;
        let head = String::from_utf8_lossy(&head[..head.len() - 1]);
        let mut fields = head.splitn(5, ' ');
        let (partition, offset) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        // A length of -1 stands for null.
        let mut bytes = || Some(rest.split_off(..fields.next()?.parse::<usize>().ok()?)?.to_vec());
        let (key, value) = (bytes(), bytes());
        let (is_tombstone, value) = (value.is_none(), value.unwrap_or_default());
        Some(Self {
            partition,
            offset,
            key,
            value,
            is_tombstone,
            headers: fields.next()?.to_owned(),
        })
    }
}
