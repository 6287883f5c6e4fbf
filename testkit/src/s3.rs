//! MinIO on loopback, with its console, update check and telemetry off.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::process::{Daemon, Scratch};
use crate::{PythonPeer, eventually, free_port, http_get, tools};

const PACKAGE: &str = "minio-server=2025.01.20.14.49.07";
pub const ACCESS_KEY: &str = "faucet-test";
pub const SECRET_KEY: &str = "faucet-test-secret";

pub fn program() -> Result<PathBuf> {
    Ok(tools::conda_prefix(PACKAGE)?.join("bin/minio"))
}

struct Server {
    port: u16,
    buckets: AtomicU32,
    _daemon: Daemon,
    directory: Scratch,
}

impl Server {
    async fn start() -> Self {
        let (directory, port) = (Scratch::new("s3"), free_port());
        let program = program().expect("MinIO is installed");
        let mut daemon = Daemon::spawn(program, &directory.join("log"), |command| {
            command
                .arg("server")
                .arg(directory.join("data"))
                .args(["--address", &format!("127.0.0.1:{port}")])
                .env("HOME", directory.path())
                .envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)])
                .envs(
                    ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"]
                        .map(|name| (name, "off")),
                )
        });
        daemon.listening_on(port).await;
        let is_ready =
            async || matches!(http_get(port, "/minio/health/cluster").await, Some((200, _)));
        eventually("MinIO is ready", is_ready).await;
        Self { port, buckets: AtomicU32::new(0), _daemon: daemon, directory }
    }
}

/// An empty bucket on the server that a test binary shares. pyarrow is the test's client.
pub struct Bucket {
    pub name: String,
    pub port: u16,
}

impl Bucket {
    pub async fn fresh() -> Self {
        static SERVER: OnceCell<Server> = OnceCell::const_new();
        let server = SERVER.get_or_init(Server::start).await;
        let name = format!("bucket-{}", server.buckets.fetch_add(1, Relaxed));
        let bucket = Self { name, port: server.port };
        bucket.ask("create", server.directory.path()).await;
        bucket
    }

    /// The key `s3` of a connector that reaches the server on this port, which may be a proxy's.
    pub fn settings(port: u16) -> Value {
        json!({
            "endpoint": format!("http://127.0.0.1:{port}"),
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
        })
    }

    pub fn path(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    /// Copies every object into `directory`.
    pub async fn download(&self, directory: &Path) {
        self.ask("download", directory).await;
    }

    /// Copies every file under `directory` into the bucket.
    pub async fn upload(&self, directory: &Path) {
        self.ask("upload", directory).await;
    }

    pub async fn empty(&self) {
        self.ask("empty", &std::env::temp_dir()).await;
    }

    async fn ask(&self, command: &str, directory: &Path) {
        let port = self.port.to_string();
        PythonPeer::Arrow
            .run(directory, &[command, &port, ACCESS_KEY, SECRET_KEY, &self.name])
            .await;
    }
}
