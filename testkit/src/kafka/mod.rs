//! Apache Kafka as one KRaft node on loopback, with kcat and the Java client as outside clients.

mod gate;
mod node;

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Result;
pub use gate::Gate;
use nix::sys::signal::Signal;
pub use node::{Options, Ports, VERSION, jars};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::process::{Daemon, Scratch};
use crate::{Certificates, ids_of, tools, within_deadline};

/// Every user's. The user `app` may do anything, as may a client that does not log in.
pub const PASSWORD: &str = "hunter2, =\"x\"";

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
    /// The plaintext listener.
    pub address: String,
    pub ports: Ports,
    pub certificates: Certificates,
    options: Options,
    daemon: Option<Daemon>,
    directory: Scratch,
}

/// How the Java producer writes.
#[derive(Debug, Clone, Copy)]
pub enum Transaction {
    None,
    Committed,
    Aborted,
}

/// A record as kcat shows it.
#[derive(Debug, Clone)]
pub struct Seen {
    pub partition: i32,
    pub offset: u64,
    pub time_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Vec<u8>,
    pub is_tombstone: bool,
    /// `name=value,…`, with `NULL` for a header that has no value.
    pub headers: String,
}

impl Kafka {
    /// One broker for the whole process. It creates no topic unasked.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Kafka> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::start(Options::default())).await
    }

    pub async fn start(options: Options) -> Self {
        let (directory, ports) = (Scratch::new("kafka"), Ports::free());
        let certificates = Certificates::generate(directory.path());
        let address = format!("127.0.0.1:{}", ports.plaintext);
        let mut kafka = Self { address, ports, certificates, options, daemon: None, directory };
        kafka.start_again().await;
        kafka.command(&["user", "app", PASSWORD]).await;
        kafka
    }

    /// Shuts the broker down in good order.
    pub async fn stop(&mut self) {
        self.daemon.take().expect("it is running").stop(Signal::SIGTERM).await;
    }

    /// Starts it on the same ports and data.
    pub async fn start_again(&mut self) {
        self.daemon = Some(self.launch().await);
    }

    /// Creates a topic of four partitions, whose name starts with `label`.
    pub async fn topic(&self, label: &str) -> String {
        self.topic_with(label, &[]).await
    }

    /// Each setting is `name=value`.
    pub async fn topic_with(&self, label: &str, settings: &[&str]) -> String {
        let topic = format!("{label}-{:x}", fastrand::u64(..));
        self.command(&[&["topic", &topic], settings].concat()).await;
        topic
    }

    pub async fn delete_topic(&self, topic: &str) {
        self.command(&["delete", topic]).await;
    }

    /// Deletes all of a topic's records.
    pub async fn empty(&self, topic: &str) {
        self.command(&["empty", topic]).await;
    }

    pub async fn delete_group(&self, group: &str) {
        self.command(&["delete-group", group]).await;
    }

    pub async fn has_topic(&self, topic: &str) -> bool {
        String::from_utf8_lossy(&self.kcat(&["-L"], b"").await).contains(&format!("\"{topic}\""))
    }

    /// Creates a SCRAM user with only these rights, each such as `["write", "topic", "orders"]`.
    pub async fn user(&self, rights: &[[&str; 3]]) -> String {
        let user = format!("user-{:x}", fastrand::u64(..));
        self.command(&["user", &user, PASSWORD]).await;
        for right in rights {
            self.command(&[&["allow", &user], &right[..]].concat()).await;
        }
        user
    }

    /// Writes with Apache's own producer. Each record is `key|value` or `key|value|milliseconds`.
    pub async fn produce_in_java(&self, topic: &str, records: &[String], how: Transaction) {
        let command = match how {
            Transaction::None => "send",
            Transaction::Committed => "commit",
            Transaction::Aborted => "abort",
        };
        let records = records.iter().map(String::as_str);
        self.command(&Vec::from_iter([command, topic].into_iter().chain(records))).await;
    }

    /// See `KafkaNode.java`.
    async fn command(&self, fields: &[&str]) {
        let exchange = async {
            let mut socket = TcpStream::connect(("127.0.0.1", self.ports.commands)).await?;
            socket.write_all((fields.join("\t") + "\n").as_bytes()).await?;
            let mut answer = String::new();
            socket.read_to_string(&mut answer).await.map(|_| answer)
        };
        let answer = within_deadline("the Java client answers", exchange).await;
        assert_eq!(answer.expect("the broker is running"), "ok", "{:?}", &fields[..2]);
    }

    /// Writes one record a line, with further `arguments` for kcat.
    pub async fn produce(&self, topic: &str, lines: &[String], arguments: &[&str]) {
        let start = ["-P", "-t", topic, "-X", "enable.idempotence=true"];
        self.kcat(&[&start, arguments].concat(), lines.join("\n").as_bytes()).await;
    }

    /// All that the topic holds now, by partition and then by offset.
    pub async fn read(&self, topic: &str) -> Vec<Seen> {
        let format = "%p %o %T %K %S %h\\n%k%s";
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
        let mut fields = head.splitn(6, ' ');
        let (partition, offset) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let time_ms = fields.next()?.parse().ok()?;
        // A length of -1 stands for null.
        let mut bytes = || Some(rest.split_off(..fields.next()?.parse::<usize>().ok()?)?.to_vec());
        let (key, value) = (bytes(), bytes());
        let (is_tombstone, value) = (value.is_none(), value.unwrap_or_default());
        Some(Self {
            partition,
            offset,
            time_ms,
            key,
            value,
            is_tombstone,
            headers: fields.next()?.to_owned(),
        })
    }
}
