//! Standard Webhooks against its official library, and the source's other logins.

use std::collections::HashSet;

use faucet_testkit::http::{Endpoint, Reply, post};
use faucet_testkit::{Certificates, PythonPeer, assert_ids, json_lines, rows};
use serde_json::{Map, Value, json};

use crate::{faucet, faucet_with_rows, file, file_to_http, from_http, listening, node};

const SECRET: &str = "whsec_ZmF1Y2V0J3Mgb3duIHRlc3Qga2V5LCBubyBzZWNyZXQ=";
const OTHER_SECRET: &str = "whsec_YW5vdGhlciBrZXkgdGhhdCB0aGUgc291cmNlIGxhY2tz";

#[tokio::test]
async fn official_library_verifies_each_attempt_that_the_sink_signs() {
    let mut tried = HashSet::new();
    let mut first_fails = move |id| if tried.insert(id) { 503 } else { 200 };
    let endpoint = Endpoint::start(move |request| Reply::new(first_fails(request.id()))).await;
    let faucet = faucet_with_rows(3);
    let mut config = json!({"url": endpoint.url("/"), "signing_secret": SECRET});
    faucet.run(file_to_http(config.clone())).await.assert_success();
    config["headers"] = json!({"Idempotency-Key": "row.{{ id }}"});
    faucet.run(file_to_http(config)).await.assert_success();

    let requests = endpoint.requests();
    let lines = requests.iter().map(|request| {
        let headers = request.headers.iter().cloned().map(|(name, value)| (name, value.into()));
        json!({"headers": Map::from_iter(headers), "body": request.text()})
    });
    faucet.write("requests.jsonl", json_lines(lines));
    let verified =
        PythonPeer::Webhooks.run(&faucet.path(""), &["verify", SECRET, "requests.jsonl"]).await;
    assert_eq!(verified, ["1", "1", "2", "2", "3", "3", "1", "2", "3"]);
    let mut ids =
        Vec::from_iter(requests.iter().map(|request| request.header("webhook-id").unwrap()));
    ids.dedup();
    assert_eq!(ids[3..], ["row%2E1", "row%2E2", "row%2E3"]);
}

#[tokio::test]
async fn source_takes_what_the_official_library_signs_unless_it_is_stale_or_wrong() {
    let (faucet, body) = (faucet(), r#"{"id":1}"#);
    let auth = node("standard_webhooks", json!({"secret": SECRET}));
    let (port, pipeline) =
        from_http(json!({"auth": auth, "include_metadata": true}), file("out.jsonl"));
    let running = listening(faucet.start(pipeline), port).await;
    for (secret, age, sent, status) in [
        (SECRET, "600", body, 401),
        (SECRET, "-600", body, 401),
        (OTHER_SECRET, "0", body, 401),
        (SECRET, "0", r#"{"id":2}"#, 401),
        (SECRET, "0", body, 200),
    ] {
        let lines = PythonPeer::Webhooks.run(&faucet.path(""), &["sign", secret, age, body]).await;
        let headers = Vec::from_iter(lines.iter().map(|line| line.split_once(": ").unwrap()));
        assert_eq!(post(port, &headers, sent).await.status(), status, "{secret} {age} {sent}");
    }
    assert_eq!(post(port, &[], body).await.status(), 401);
    running.terminate().await.assert_success();
    let [record] = &faucet.json_lines("out.jsonl")[..] else { panic!("one record is taken") };
    assert_eq!(json!([record["data"], record["message_id"]]), json!([{"id": 1}, "msg_1"]));
    assert_eq!(record["headers"]["webhook-signature"], Value::Null);
}

#[tokio::test]
async fn each_login_is_checked_and_none_is_passed_on() {
    // The example in RFC 4231.
    const BODY: &str = "what do ya want for nothing?";
    const HEX: &str = "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    const BASE64: &str = "W9zBRr9gdU5qBCQmCJV1x1oAPwidJzmDnexYuWTsOEM=";
    let hmac = || node("hmac_sha256", json!({"secret": "Jefe", "header": "X-Proof"}));
    for (auth, name, right) in [
        (node("bearer", json!({"token": "hunter2"})), "Authorization", "bearer hunter2"),
        (node("basic", json!({"username": "a", "password": "b"})), "Authorization", "Basic YTpi"),
        (hmac(), "X-Proof", HEX),
        (hmac(), "X-Proof", BASE64),
    ] {
        let faucet = faucet();
        let (port, pipeline) =
            from_http(json!({"auth": auth, "include_metadata": true}), file("out.jsonl"));
        let running = listening(faucet.start(pipeline), port).await;
        for wrong in ["", &right[..right.len() - 2], &format!("{right}0")] {
            assert_eq!(post(port, &[(name, wrong)], BODY).await.status(), 401, "{wrong}");
        }
        let secrets = [
            "Cookie",
            "X-Api-Key",
            "X-Gitlab-Token",
            "Proxy-Authorization",
            "X-AuthKey",
            "X-ClientSecret",
            "X-Webhook-Key",
            "X-Amzn-Oidc-Data",
        ];
        let mut headers = Vec::from(secrets.map(|name| (name, "hunter2")));
        headers.extend([
            (name, right),
            ("X-Event-Key", "a"),
            ("x-event-key", "b"),
            ("Idempotency-Key", "k"),
        ]);
        assert_eq!(post(port, &headers, BODY).await.status(), 200);
        running.terminate().await.assert_success();
        let kept = json!({"host": "localhost", "x-event-key": "a, b", "idempotency-key": "k"});
        let [record] = &faucet.json_lines("out.jsonl")[..] else { panic!("one record is taken") };
        assert_eq!(json!([record["headers"], record["message_id"]]), json!([kept, "k"]));
    }
}

#[tokio::test]
async fn address_off_loopback_needs_auth_if_only_none() {
    let faucet = faucet();
    for (auth, code) in [("", 2), (", auth: none", 0), (", auth: {type: none}", 0)] {
        let source = format!("{{type: http, config: {{listen: '0.0.0.0:8080'{auth}}}}}");
        faucet.write(
            "pipeline.yaml",
            format!("pipeline: {{source: {source}, sink: {{type: stdout}}}}"),
        );
        faucet.exec(&["validate"]).await.assert_exit(code, if code == 0 { "" } else { "set auth" });
    }
}

#[tokio::test]
async fn sink_and_source_meet_over_tls_with_signatures() {
    let (receiver, sender) = (faucet(), faucet());
    let certificates = Certificates::generate(&receiver.path(""));
    let config = json!({
        "auth": node("standard_webhooks", json!({"secret": SECRET})),
        "tls": {"cert_path": certificates.server_cert, "key_path": certificates.server_key},
        "max_messages": 30,
    });
    let (port, pipeline) = from_http(config, file("out.jsonl"));
    let running = listening(receiver.start(pipeline), port).await;
    sender.write("in.jsonl", json_lines(rows(1..=30)));
    let (url, tls) =
        (format!("https://127.0.0.1:{port}"), json!({"ca_cert_path": certificates.ca}));
    sender
        .run(file_to_http(json!({"url": url, "tls": tls, "signing_secret": SECRET})))
        .await
        .assert_success();
    running.wait().await.assert_success();
    assert_ids(&receiver.ids("out.jsonl"), 1..=30);
}
