//! The sink and the source `http`, `lookup` from HTTP and OAuth 2, through the real binary.

mod answers;
mod conformance;
mod guide;
mod limits;
mod lookup;
mod oauth2;
mod order;
mod requests;
mod signatures;
mod source;

use faucet_testkit::http::Connection;
use faucet_testkit::rabbitmq::Options;
use faucet_testkit::{Faucet, Node, Running, free_port, json_lines, rows};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, RwLock};

/// `FAUCET_TEST_BINARY` names another build, such as an optimised one.
fn faucet() -> Faucet {
    let other = std::env::var_os("FAUCET_TEST_BINARY");
    Faucet::new(other.unwrap_or(env!("CARGO_BIN_EXE_faucet").into()))
}

/// A directory whose `in.jsonl` has this many numbered rows.
fn faucet_with_rows(count: u64) -> Faucet {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=count)));
    faucet
}

/// A size that an environment variable may raise.
fn size(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |text| text.parse().expect("a number"))
}

fn node(kind: &str, config: Value) -> Value {
    json!({"type": kind, "config": config})
}

fn file(path: &str) -> Value {
    node("file", json!({"path": path}))
}

/// Its waits are short, and its dead letters go to `dlq.jsonl`.
fn pipeline(source: Value, sink: Value) -> Value {
    json!({
        "resilience": {"retry": {"base_ms": 10, "max_ms": 100}},
        "pipeline": {"source": source, "sink": sink, "dlq": {"sink": file("dlq.jsonl")}},
    })
}

fn file_to_http(config: Value) -> Value {
    pipeline(file("in.jsonl"), node("http", config))
}

/// A free port, and a pipeline with no DLQ that listens on it.
fn from_http(mut config: Value, sink: Value) -> (u16, Value) {
    let port = free_port();
    config["listen"] = format!("127.0.0.1:{port}").into();
    let mut pipeline = pipeline(node("http", config), sink);
    pipeline["pipeline"].as_object_mut().unwrap().remove("dlq");
    (port, pipeline)
}

async fn listening(mut running: Running, port: u16) -> Running {
    running.until("it listens", async || Connection::open(port).await.is_some()).await;
    running
}

/// The one broker of these tests. A test that blocks or restarts it takes the lock for writing.
async fn broker() -> &'static RwLock<Node> {
    static NODE: OnceCell<RwLock<Node>> = OnceCell::const_new();
    let options = Options::default()
        .plugin("rabbitmq_auth_backend_oauth2")
        .set("auth_backends.1", "internal")
        .set("auth_backends.2", "rabbit_auth_backend_oauth2")
        .set("auth_oauth2.resource_server_id", "rabbitmq");
    NODE.get_or_init(async || RwLock::new(Node::start_with(options).await)).await
}
