//! What the sink puts in a request, and what it keeps out of everything else.

use std::io::Read;

use faucet_testkit::http::{Endpoint, Reply};
use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{QueueKind, assert_ids, json_lines};
use serde_json::json;

use crate::{broker, faucet, faucet_with_rows, file_to_http, node, pipeline};

#[tokio::test]
async fn record_s_text_stays_in_its_place() {
    let endpoint = Endpoint::start(|_| Reply::new(200)).await;
    let values = [
        ("a/b?c=d#e", "fine"),
        ("@127.0.0.1:1/ HTTP/1.1\r\nX-Added: 1", "fine"),
        ("..", "fine"),
        ("../admin", "fine"),
        ("", "fine"),
        ("fine", "a\r\nX-Added: 1"),
        ("%2e%2e", "żółć"),
    ];
    let row = |((path, tag), id)| json!({"id": id, "path": path, "tag": tag});
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(values.into_iter().zip(1..).map(row)));
    let url = endpoint.url("/users/{{ path }}/events?by={{ path }}");
    let config = json!({"url": url, "headers": {"X-Tag": "{{ tag }}"}});
    faucet.run(file_to_http(config)).await.assert_success();
    assert_ids(&faucet.ids("dlq.jsonl"), 3..=6);
    let encoded =
        ["a%2Fb%3Fc%3Dd%23e", "%40127.0.0.1%3A1%2F%20HTTP%2F1.1%0D%0AX-Added%3A%201", "%252e%252e"];
    let requests = endpoint.requests();
    let targets = Vec::from_iter(requests.iter().map(|request| request.target()));
    assert_eq!(targets, encoded.map(|text| format!("/users/{text}/events?by={text}")));
    assert!(requests.iter().all(|request| request.header("x-added").is_none()));
    assert_eq!(requests[2].header("x-tag"), Some("żółć"));
}

#[tokio::test]
async fn settings_that_would_let_a_record_choose_the_host_are_refused() {
    let url = "http://127.0.0.1:1/";
    for (config, problem) in [
        (json!({"url": "http://{{ host }}/a"}), "only in the path or the query"),
        (json!({"url": "http://127.0.0.1:1{{ path }}"}), "only in the path or the query"),
        (json!({"url": url, "headers": {"Host": "{{ host }}"}}), "may not choose the host"),
        (json!({"url": url, "headers": {"Content-Length": 1}}), "sets this header itself"),
        (json!({"url": "http://app:12/hunter2@127.0.0.1/"}), "stray @"),
        (json!({"url": url, "signing_secret": "hunter2!"}), "expected whsec_"),
        (json!({"url": url, "statuses": {"42": "fatal"}}), "expected a status"),
    ] {
        let faucet = faucet();
        faucet.write("pipeline.yaml", file_to_http(config).to_string());
        assert!(
            !faucet.exec(&["validate"]).await.assert_exit(2, problem).stderr.contains("hunter2")
        );
    }
}

#[tokio::test]
async fn no_credential_reaches_a_log_or_a_dead_letter() {
    let endpoint = Endpoint::start(|request| {
        let echo = format!("{} hunter2-password {:?}", request.line, request.headers.iter().rev());
        let own = ["authorization", "x-api-key"].map(|name| request.header(name).unwrap());
        Reply::new([400, 403][request.id() as usize - 1]).body(format!("{own:?} {echo}"))
    })
    .await;
    let faucet = faucet_with_rows(2).env("FAUCET_LOG", "trace");
    let config = json!({
        "url": endpoint.url("/hooks/hunter2-in-the-path?token=hunter2-query"),
        "headers": {"X-Api-Key": "hunter2-header"},
        "auth": {"type": "basic", "config": {"username": "app", "password": "hunter2-password"}},
    });
    let finished = faucet.run(file_to_http(config)).await;
    finished.assert_exit(
        1,
        "answered 403 Forbidden: [\"Basic ***\", \"***\"] POST /hooks/***?token=***",
    );
    assert_ids(&faucet.ids("dlq.jsonl"), [1]);
    let (doctor, validate) = (faucet.exec(&["doctor"]).await, faucet.exec(&["validate"]).await);
    let shown = format!("{finished:?} {doctor:?} {validate:?} {}", faucet.read("dlq.jsonl"));
    let login = endpoint.requests()[0].header("authorization").unwrap().to_owned();
    assert_eq!(login, "Basic YXBwOmh1bnRlcjItcGFzc3dvcmQ=");
    assert!(!shown.contains("hunter2") && !shown.contains(&login[6..]), "{shown}");
}

#[tokio::test]
async fn message_goes_with_its_labels_its_id_and_its_trace_and_no_other_header() {
    const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let rabbit = broker().await.read().await;
    let vhost = rabbit.vhost().await;
    let amqp = vhost.client().await;
    amqp.declare_queue("in", QueueKind::Classic).await;
    let headers = table(&json!({"traceparent": TRACE, "authorization": "internal", "tenant": "a"}));
    let labelled = BasicProperties::default()
        .with_content_type("text/csv".into())
        .with_content_encoding("ISO-8859-1".into())
        .with_message_id("order.7".into())
        .with_headers(headers);
    let parts = BasicProperties::default().with_message_id("m".into());
    let endpoint = Endpoint::start(|_| Reply::new(200)).await;
    let source = json!({"url": vhost.url(), "queue": "in", "mode": "static"});
    let mut pipeline =
        pipeline(node("rabbitmq", source), node("http", json!({"url": endpoint.url("/")})));
    amqp.publish_with("", "in", [(&b"a,\xe9"[..], labelled), (b"{ }", Default::default())]).await;
    faucet().run(&pipeline).await.assert_success();
    amqp.publish_with("", "in", [("[[1],[1]]", parts)]).await;
    pipeline["pipeline"]["transforms"] = json!([node("explode", json!({"path": "$"}))]);
    pipeline["pipeline"]["sink"]["config"]["compression"] = "gzip".into();
    faucet().run(&pipeline).await.assert_success();

    let requests = endpoint.requests();
    let all = |name| Vec::from_iter(requests.iter().map(|request| request.header(name)));
    assert_eq!([&requests[0].body[..], &requests[1].body], [&b"a,\xe9"[..], b"{ }"]);
    let json = Some("application/json");
    assert_eq!(all("content-type"), [Some("text/csv; charset=ISO-8859-1"), json, json, json]);
    assert_eq!(all("content-encoding"), [None, None, Some("gzip"), Some("gzip")]);
    assert_eq!(all("idempotency-key"), [Some("order.7"), None, Some("m#0"), Some("m#1")]);
    assert_eq!(all("traceparent"), [Some(TRACE), None, None, None]);
    assert_eq!([all("authorization"), all("tenant")], [[None; 4]; 2]);
    let mut text = String::new();
    flate2::read::GzDecoder::new(&requests[3].body[..]).read_to_string(&mut text).unwrap();
    assert_eq!(text, "[1]");
}

#[tokio::test]
async fn ingest_posts_a_file_with_the_login_in_its_uri() {
    let endpoint = Endpoint::start(|_| Reply::new(200)).await;
    let uri = endpoint.url("/rows").replace("//", "//a:b@");
    let arguments = ["ingest", "--source-uri", "file://in.jsonl", "--dest-uri", &uri];
    faucet_with_rows(20).exec(&arguments).await.assert_success();
    assert_ids(&endpoint.accepted_ids(), 1..=20);
    assert_eq!(endpoint.requests()[0].header("authorization"), Some("Basic YTpi"));
}
