//! No client can use up the source's memory or descriptors, or stop its run.

use std::fs;

use faucet_testkit::http::{Connection, Endpoint, Reply, post};
use faucet_testkit::{Running, assert_ids, assert_ids_at_least_once, rows, within_deadline};
use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::watch;

use crate::{faucet, file, from_http, listening, node, size};

const MIB: usize = 1 << 20;

fn peak_mib(running: &Running) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
}

fn descriptors(running: &Running) -> usize {
    fs::read_dir(format!("/proc/{}/fd", running.pid())).unwrap().count()
}

async fn begin(port: u16, start: impl AsRef<[u8]>) -> Connection {
    let mut connection = Connection::open(port).await.unwrap();
    connection.write(start).await;
    connection
}

fn head(length: usize) -> String {
    format!("POST / HTTP/1.1\r\nContent-Length: {length}\r\n\r\n")
}

async fn status(mut connection: Connection) -> Option<u16> {
    within_deadline("the source replies", connection.read()).await.map(|reply| reply.status())
}

#[tokio::test]
async fn huge_slow_and_broken_requests_are_refused() {
    let (faucet, config) = (faucet(), json!({"max_body_bytes": MIB, "timeout_secs": 2}));
    let (port, pipeline) = from_http(config, file("out.jsonl"));
    let running = listening(faucet.start(pipeline), port).await;
    let slow = begin(port, head(100) + "{\"id\":9}").await;
    drop(begin(port, head(100) + "{\"id\":8}").await);
    assert_eq!(status(begin(port, head(usize::MAX / 4)).await).await, Some(413));
    assert_eq!(post(port, &[], vec![b'x'; 4 * MIB]).await.status(), 413);
    let chunk = format!("10000\r\n{}\r\n", "x".repeat(0x10000));
    let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned();
    assert_eq!(status(begin(port, chunked + &chunk.repeat(20)).await).await, Some(413));
    assert_eq!(post(port, &[("X-Long", &"x".repeat(100_000))], "{}").await.status(), 431);
    let lines = [("Content-Type", "application/x-ndjson")];
    assert_eq!(post(port, &lines, "1\n".repeat(100_001)).await.status(), 413);
    assert_eq!(status(slow).await, Some(408));
    assert_eq!(post(port, &[], &rows([1])[0]).await.status(), 200);
    running.terminate().await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), [1]);
}

#[tokio::test]
async fn half_sent_bodies_cost_no_more_than_the_budget_and_shut_no_one_out() {
    let (faucet, (port, mut pipeline)) = (faucet(), from_http(json!({}), file("out.jsonl")));
    pipeline["limits"] = json!({"max_buffered_bytes": 8 * MIB});
    let running = listening(faucet.start(pipeline), port).await;
    let (before, half) = (peak_mib(&running), head(4 * MIB) + &"x".repeat(2 * MIB));
    let _held = join_all((0..size("FAUCET_TEST_CLIENTS", 64)).map(|_| begin(port, &half))).await;
    assert_eq!(post(port, &[], &rows([1])[0]).await.status(), 200);
    assert!(peak_mib(&running) < before + 64, "from {before} MiB to {}", peak_mib(&running));
    running.terminate().await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), [1]);
}

#[tokio::test]
async fn idle_clients_make_way_and_very_many_take_turns() {
    let clients = size("FAUCET_TEST_CLIENTS", 150);
    let (faucet, (port, pipeline)) =
        (faucet(), from_http(json!({"max_connections": 50}), file("out.jsonl")));
    let running = listening(faucet.start(pipeline), port).await;
    let before = descriptors(&running);
    let _idle = join_all((0..clients).map(|_| begin(port, "POST / HTTP/1.1\r\nX-Slow: "))).await;
    let send = async |id| {
        let mut connection = Connection::open(port).await.unwrap();
        while connection.post(&[], &rows([id])[0]).await.is_none_or(|reply| reply.status() != 200) {
            connection = Connection::open(port).await.unwrap();
        }
        assert!(descriptors(&running) <= before + 50 + 4);
    };
    join_all((1..=clients).map(send)).await;
    running.terminate().await.assert_success();
    assert_ids_at_least_once(&faucet.ids("out.jsonl"), 1..=clients);
}

#[tokio::test]
async fn full_budget_answers_503_until_the_sink_has_confirmed() {
    let gate = watch::Sender::new(false);
    let own = gate.clone();
    let endpoint = Endpoint::start(move |_| Reply::new(200).once(&own)).await;
    let (port, mut pipeline) =
        from_http(json!({}), node("http", json!({"url": endpoint.url("/")})));
    pipeline["limits"] = json!({"max_buffered_bytes": 1000});
    let faucet = faucet();
    let mut running = listening(faucet.start(pipeline), port).await;
    let first = tokio::spawn(post(port, &[], rows([1]).concat()));
    running.until("the sink has the first", async || !endpoint.requests().is_empty()).await;
    let second = post(port, &[], &rows([2])[0]).await;
    assert_eq!((second.status(), second.header("retry-after")), (503, Some("1")));
    assert!(!first.is_finished());
    gate.send_replace(true);
    assert_eq!(first.await.unwrap().status(), 200);
    assert_eq!(post(port, &[], &rows([3])[0]).await.status(), 200);
    assert_ids(&endpoint.accepted_ids(), [1, 3]);
}
