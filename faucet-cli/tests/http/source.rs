//! What the source answers, and what a 2xx promises.

use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use faucet_testkit::http::{Connection, Endpoint, Reply, post};
use faucet_testkit::{
    QueueKind, assert_ids, eventually, free_port, ids_of, json_lines, metric, rows,
};
use futures_util::future::join_all;
use serde_json::json;

use crate::{broker, faucet, file, from_http, listening, node};

const LINES: (&str, &str) = ("Content-Type", "application/x-ndjson");

/// Senders that post numbered rows for as long as they are awaited, and never post one twice.
#[derive(Default)]
struct Load {
    next: AtomicU64,
    accepted: Mutex<Vec<u64>>,
    turned_away: AtomicU64,
}

impl Load {
    async fn send(&self, port: u16) {
        let mut kept = None;
        loop {
            if kept.is_none() {
                kept = Connection::open(port).await;
            }
            let id = self.next.fetch_add(1, Relaxed);
            let reply = match &mut kept {
                Some(connection) => connection.post(&[], &rows([id])[0]).await,
                None => None,
            };
            match reply {
                Some(reply) if reply.status() == 200 => {
                    self.accepted.lock().unwrap().push(id);
                    continue;
                }
                Some(reply) => {
                    assert_eq!((reply.status(), reply.header("retry-after")), (503, Some("1")));
                    self.turned_away.fetch_add(1, Relaxed);
                }
                None => kept = None,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn until_more_are_accepted(&self) {
        let count = || self.accepted.lock().unwrap().len();
        let before = count();
        eventually("more are accepted", async || count() > before + 200).await;
    }

    async fn until_more_are_turned_away(&self) {
        let before = self.turned_away.load(Relaxed);
        eventually("more get 503", async || self.turned_away.load(Relaxed) > before + 16).await;
    }
}

#[tokio::test]
async fn every_2xx_is_in_the_queue_through_a_kill_an_alarm_and_a_restart() {
    let rabbit = broker().await.write().await;
    let (vhost, faucet, load) = (rabbit.vhost().await, faucet(), Load::default());
    vhost.client().await.declare_queue("out", QueueKind::Quorum).await;
    let sink = node("rabbitmq", json!({"url": vhost.url(), "routing_key": "out"}));
    let (port, pipeline) = from_http(json!({}), sink);
    let faults = async {
        let first = faucet.start(&pipeline);
        load.until_more_are_accepted().await;
        first.kill().await;
        let second = faucet.start(&pipeline);
        load.until_more_are_accepted().await;
        rabbit.raise_memory_alarm().await;
        load.until_more_are_turned_away().await;
        rabbit.clear_memory_alarm().await;
        load.until_more_are_accepted().await;
        rabbit.stop().await;
        load.until_more_are_turned_away().await;
        rabbit.boot().await;
        load.until_more_are_accepted().await;
        second.terminate().await.assert_success();
    };
    tokio::select! {
        () = faults => {}
        _ = join_all((0..16).map(|_| load.send(port))) => unreachable!("senders never end"),
    }
    let mut stored = vhost.client().await.drain_ids("out").await;
    stored.sort_unstable();
    let mut lost = load.accepted.into_inner().unwrap();
    lost.retain(|id| stored.binary_search(id).is_err());
    assert_ids(&lost, []);
}

#[tokio::test]
async fn bad_record_gets_4xx_with_no_dlq_and_the_run_goes_on() {
    let endpoint = Endpoint::start(|request| match request.id() {
        4 => Reply::new(400).body("an inside story"),
        _ => Reply::new(200),
    })
    .await;
    let sink = node("http", json!({"url": endpoint.url("/")}));
    let (port, mut pipeline) = from_http(json!({"value_format": "json"}), sink);
    let (faucet, metrics) = (faucet(), free_port());
    pipeline["observability"] = json!({"prometheus": {"listen": format!("127.0.0.1:{metrics}")}});
    pipeline["pipeline"]["transforms"] = json!([
        node("filter", json!({"path": "status", "op": "ne", "value": "void"})),
        node("validate", json!({"schema": {"required": ["id"]}})),
    ]);
    let running = listening(faucet.start(pipeline), port).await;
    for (body, status, text) in [
        (r#"{"id":1,"statsu":"paid"}"#, 422, "did you mean"),
        (r#"{"id":2,"status":"void"}"#, 200, ""),
        (r#"{"id":"#, 400, "(decode)"),
        (r#"{"no":3}"#, 422, "(invalid)"),
        (r#"{"id":4}"#, 422, "the destination refused it (rejected)\n"),
        (r#"{"id":5}"#, 200, ""),
    ] {
        let reply = post(port, &[], body).await;
        assert!(
            reply.status() == status && reply.text().contains(text),
            "{body}: {}",
            reply.text()
        );
    }
    let reply = post(port, &[LINES], "{\"id\":6}\n{oops\n{\"id\":7}\n").await;
    assert!(reply.status() == 400 && reply.text().starts_with("record 2: "), "{}", reply.text());
    for (request, status) in [("GET /", 405), ("POST /other", 404), ("\u{1}nonsense", 400)] {
        let mut connection = Connection::open(port).await.unwrap();
        connection.write(format!("{request} HTTP/1.1\r\n\r\n")).await;
        assert_eq!(connection.read().await.unwrap().status(), status);
    }
    let labels = [("node", "source"), ("status", "4xx")];
    assert_eq!(metric(metrics, "faucet_http_responses_total", &labels).await, Some(7.0));
    assert_eq!(running.terminate().await.assert_success().summary()["dropped"], 5);
    assert_ids(&endpoint.accepted_ids(), 5..=7);
}

#[tokio::test]
async fn lone_request_that_always_gets_500_neither_stops_the_run_nor_shuts_out_the_next() {
    let endpoint = Endpoint::start(|it| Reply::new(if it.id() == 1 { 500 } else { 200 })).await;
    let sink = node("http", json!({"url": endpoint.url("/")}));
    let (faucet, (port, mut pipeline)) = (faucet(), from_http(json!({}), sink));
    pipeline["resilience"]["retry"] =
        json!({"backoff": "fixed", "base_ms": 100, "give_up_after_secs": 2});
    let mut running = listening(faucet.start(pipeline), port).await;
    let first = tokio::spawn(post(port, &[], rows([1]).concat()));
    running.until_logged("answered 500").await;
    running.until("it has outlasted the deadline", async || endpoint.requests().len() > 30).await;
    assert_eq!(post(port, &[], &rows([2])[0]).await.status(), 200);
    assert_eq!(first.await.unwrap().status(), 422);
    running.terminate().await.assert_success();
    assert_ids(&endpoint.accepted_ids(), [2]);
}

#[tokio::test]
async fn header_that_a_broker_cannot_carry_fails_only_its_request() {
    let rabbit = broker().await.read().await;
    let (vhost, faucet) = (rabbit.vhost().await, faucet());
    vhost.client().await.declare_queue("out", QueueKind::Quorum).await;
    let sink = node("rabbitmq", json!({"url": vhost.url(), "routing_key": "out"}));
    let (port, pipeline) = from_http(json!({}), sink);
    let running = listening(faucet.start(pipeline), port).await;
    let long = "x".repeat(300);
    for header in [(&*long, "a"), ("Idempotency-Key", &long), ("Content-Type", &long)] {
        let reply = post(port, &[header], &rows([1])[0]).await;
        assert_eq!(reply.status() / 100, 4, "{}", reply.text());
    }
    // The broker reads these, and expects other types than text.
    let headers = ["CC", "BCC", "X-Death", "X-Delivery-Count"].map(|name| (name, "a"));
    assert_eq!(post(port, &headers, &rows([2])[0]).await.status(), 200);
    running.terminate().await.assert_success();
    assert_ids(&vhost.client().await.drain_ids("out").await, [2]);
}

#[tokio::test]
async fn refused_record_is_not_remembered_by_dedupe_and_refuses_its_whole_array() {
    let endpoint = Endpoint::start(|_| Reply::new(400)).await;
    let sink = node("http", json!({"url": endpoint.url("/")}));
    let (faucet, (port, mut pipeline)) = (faucet(), from_http(json!({}), sink));
    pipeline["pipeline"]["transforms"] =
        json!([node("dedupe", json!({"key": "id"})), node("batch", json!({"count": 2}))]);
    let running = listening(faucet.start(pipeline), port).await;
    let twins = json_lines(rows([1, 2, 1, 2]));
    assert_eq!(post(port, &[LINES], &twins).await.status(), 422);
    assert_eq!(endpoint.requests().len(), 2);
    endpoint.answer(|_| Reply::new(200));
    for _ in 0..2 {
        assert_eq!(post(port, &[LINES], &twins).await.status(), 200);
    }
    running.terminate().await.assert_success();
    let arrays = Vec::from_iter(endpoint.accepted().iter().map(|request| request.text()));
    assert_eq!(arrays, [format!("[{}]", rows([1, 2]).join(","))]);
}

#[tokio::test]
async fn each_line_is_a_record_with_an_id_of_its_own_and_a_bad_one_is_a_dead_letter() {
    let faucet = faucet();
    let (port, mut pipeline) = from_http(json!({"max_body_bytes": 1000}), file("out.jsonl"));
    pipeline["pipeline"]["dlq"] = json!({"sink": file("dlq.jsonl")});
    pipeline["pipeline"]["transforms"] =
        json!([node("set", json!({"values": {"as": "{{ @message_id }}"}}))]);
    let running = listening(faucet.start(pipeline), port).await;
    let headers =
        [LINES, ("Content-Encoding", "gzip"), ("Idempotency-Key", "k"), ("Cookie", "hunter2")];
    for (text, status) in [("{\"id\":1}\r\n\n{oops\n{\"id\":2}", 200), (&"{}\n".repeat(400), 413)] {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packer.write_all(text.as_bytes()).unwrap();
        assert_eq!(post(port, &headers, packer.finish().unwrap()).await.status(), status);
    }
    // The answer came only once these were written.
    assert_eq!(faucet.lines("out.jsonl"), [r#"{"id":1,"as":"k:1"}"#, r#"{"id":2,"as":"k:4"}"#]);
    let letter = faucet.read("dlq.jsonl");
    assert!(letter.contains("{oops") && !letter.contains("hunter2"), "{letter}");
    running.terminate().await.assert_success();
}

#[tokio::test]
async fn preview_shows_a_request_and_does_not_accept_it() {
    let (faucet, (port, pipeline)) = (faucet(), from_http(json!({}), file("out.jsonl")));
    faucet.write("pipeline.yaml", pipeline.to_string());
    assert!(faucet.exec(&["doctor"]).await.assert_success().stdout.contains("it can listen"));
    let running = listening(faucet.spawn(&["preview", "--limit", "1"]), port).await;
    assert_eq!(post(port, &[], &rows([1])[0]).await.status(), 503);
    assert_ids(&ids_of(running.wait().await.assert_success().stdout.lines()), [1]);
}

#[tokio::test]
async fn ingest_listens_with_the_login_in_its_uri() {
    let (faucet, port) = (faucet(), free_port());
    let uri = format!("http://a:b@127.0.0.1:{port}");
    let arguments = ["ingest", "--follow", "--source-uri", &uri, "--dest-uri", "file://out.jsonl"];
    let running = listening(faucet.spawn(&arguments), port).await;
    let refused = post(port, &[], &rows([1])[0]).await;
    assert_eq!(refused.header("www-authenticate"), Some("Basic realm=\"faucet\""));
    assert_eq!(post(port, &[("Authorization", "Basic YTpi")], &rows([2])[0]).await.status(), 200);
    running.terminate().await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), [2]);
}
