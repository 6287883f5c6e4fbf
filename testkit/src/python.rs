//! Python programs that share no code with faucet. Their arguments are described in `testkit/peers`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{tools, within_deadline};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
const PACKAGES: [&str; 6] = [
    "celery==5.7.0",
    "msgpack==1.2.4",
    "protobuf==7.37.1",
    "grpcio-tools==1.86.1",
    "avro==1.12.2",
    "backports.zstd==1.9.0",
];

#[derive(Debug, Clone, Copy)]
pub enum PythonPeer {
    /// pyarrow, for Parquet and S3.
    Arrow,
    /// A producer and a worker.
    Celery,
    /// The official libraries of the body formats.
    Codecs,
    /// Confluent's Kafka consumer and Avro deserializer.
    Confluent,
    /// The official library of Standard Webhooks.
    Webhooks,
}

impl PythonPeer {
    /// The program and its first argument. It is installed on first use.
    pub fn install(self) -> Result<Vec<OsString>> {
        let (script, packages) = match self {
            Self::Arrow => ("arrow_peer.py", &["pyarrow==26.0.1"][..]),
            Self::Celery => ("celery_peer.py", &PACKAGES[..]),
            Self::Codecs => ("codec_peer.py", &PACKAGES[..]),
            Self::Confluent => ("confluent_peer.py", &["confluent-kafka[avro]==2.16.2"][..]),
            Self::Webhooks => ("webhooks_peer.py", &["standardwebhooks==1.4.2"][..]),
        };
        Ok(vec![tools::python_with(packages)?.into(), Self::file(script).into()])
    }

    /// One of the peers' files, such as `order.proto`.
    pub fn file(name: &str) -> PathBuf {
        Path::new(PEERS).join(name)
    }

    /// Runs it in `directory`, and returns the lines that it prints.
    pub async fn run(self, directory: &Path, arguments: &[&str]) -> Vec<String> {
        let line = self.install().expect("the peer is installed");
        let mut command = tokio::process::Command::new(&line[0]);
        command.arg(&line[1]).args(arguments.iter().map(OsStr::new)).current_dir(directory);
        let output = within_deadline("the peer exits", command.kill_on_drop(true).output()).await;
        let output = output.expect("the peer runs");
        assert!(output.status.success(), "{self:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect()
    }
}
