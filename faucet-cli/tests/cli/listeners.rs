//! The ports that faucet listens on, under more clients than it has file descriptors.

use faucet_testkit::{Faucet, Running, assert_ids, free_port, http_get, json_lines, rows};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::{BINARY, faucet};

/// Starts a command that may open 128 files, and gives it 300 clients that say nothing.
async fn crowded(faucet: &Faucet, command: &str, port: u16) -> (Running, Vec<TcpStream>) {
    let script = format!("cd \"$1\" && ulimit -n 128 && exec \"$0\" {command}");
    let shell = Faucet::new("sh");
    let mut run = shell.spawn(&["-c", &script, BINARY, faucet.path("").to_str().unwrap()]);
    run.until_logged("serving").await;
    let mut idle = Vec::new();
    for _ in 0..300 {
        idle.push(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
    }
    assert_eq!(http_get(port, "/healthz").await.unwrap().0, 200);
    (run, idle)
}

#[tokio::test]
async fn idle_clients_of_the_metrics_port_stop_no_pipeline_and_are_sent_away() {
    let (faucet, port) = (faucet(), free_port());
    let sink = json!({"path": "o.jsonl", "if_exists": "append", "max_records_per_file": 1});
    let pipeline = json!({
        "pipeline": {"source": {"type": "stdin"}, "sink": {"type": "file", "config": sink}},
        "observability": {"prometheus": {"listen": format!("127.0.0.1:{port}")}},
    });
    faucet.write("pipeline.yaml", pipeline.to_string());
    let (mut run, mut idle) = crowded(&faucet, "run", port).await;
    run.feed(json_lines(rows(1..=2))).await;
    run.until("a new file is written", async || faucet.ids("o-00002.jsonl") == [2]).await;
    let mut last = idle.pop().unwrap();
    faucet_testkit::within_deadline("it hangs up", last.read_to_end(&mut Vec::new()))
        .await
        .unwrap();
    run.wait().await.assert_success();
    assert_ids(&faucet.ids("o-00001.jsonl"), [1]);
}

#[cfg(feature = "sink-kafka")]
#[tokio::test]
async fn serve_answers_among_idle_clients() {
    let (faucet, port) = (faucet(), free_port());
    // With no connector, nothing dials the brokers.
    let command =
        format!("serve --brokers 127.0.0.1:{port} --state-dir state --listen 127.0.0.1:{port}");
    let (run, _idle) = crowded(&faucet, &command, port).await;
    assert_eq!(http_get(port, "/connectors").await, Some((200, "[]".to_owned())));
    run.terminate().await.assert_success();
}
