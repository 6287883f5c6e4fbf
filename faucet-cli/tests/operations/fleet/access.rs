//! Without the token, or from another origin or host name, no record is shown and nothing changes.

use faucet_testkit::http::{Endpoint, Reply};
use faucet_testkit::{http_get, json_call};
use serde_json::{Value, json};

use super::{BEARER, Fleet, step};

const GUARDED: [&str; 12] = [
    "POST /api/pipelines/orders/pause",
    "POST /api/pipelines/orders/resume",
    "POST /api/pipelines/orders/taps",
    "GET /api/taps/1",
    "DELETE /api/taps/1",
    "POST /api/pipelines/orders/dead-letters/inspect",
    "POST /api/pipelines/orders/dead-letters/replay",
    "POST /api/pipelines/orders/queue/inspect",
    "POST /api/pipelines/orders/queue/search",
    "POST /api/pipelines/orders/queue/move",
    "GET /api/tasks/1",
    "DELETE /api/tasks/1",
];

async fn assert_refused(fleet: &Fleet, headers: &[(&str, &str)], expected: u16) {
    for call in GUARDED {
        let (status, answer) = json_call(fleet.port, call, headers, &Value::Null).await.unwrap();
        assert_eq!(status, expected, "{call} with {headers:?}: {answer}");
    }
    assert_eq!(fleet.status("orders").await["state"], "running");
}

#[tokio::test]
async fn records_and_changes_need_the_token_and_the_console_s_own_origin() {
    let fleet = Fleet::new().await;
    fleet.write("orders", &fleet.relay("orders", json!([])).await);
    let quoting = step("jq", json!({"program": "error(.card)"}));
    fleet.write("failing", &fleet.relay("failing", json!([quoting])).await);
    fleet.amqp.publish("failing", [r#"{"card":"hunter2"}"#]).await;
    let run = fleet.start(&["pipelines", "--allowed-hosts=faucet.test"]).await;
    fleet.until("orders", "state", "running").await;
    fleet.until("failing", "state", "failed").await;

    assert_refused(&fleet, &[], 401).await;
    assert_refused(&fleet, &[("Authorization", "Bearer 7")], 401).await;
    assert_refused(&fleet, &[BEARER, ("Origin", "http://other.test")], 403).await;
    assert_refused(&fleet, &[BEARER, ("Origin", "null")], 403).await;
    assert_refused(&fleet, &[BEARER, ("Sec-Fetch-Site", "same-site")], 403).await;
    assert_refused(&fleet, &[BEARER, ("Host", "other.test"), ("Origin", "http://other.test")], 403)
        .await;

    let (status, open) = http_get(fleet.port, "/api/pipelines").await.unwrap();
    assert!(status == 200 && open.contains("only the log") && !open.contains("hunter2"), "{open}");
    let own = [BEARER, ("Host", "faucet.test"), ("Origin", "https://faucet.test")];
    let (_, trusted) =
        json_call(fleet.port, "GET /api/pipelines", &own, &Value::Null).await.unwrap();
    assert!(trusted[0]["last_error"].to_string().contains("hunter2"), "{trusted}");
    run.kill().await;
}

#[tokio::test]
async fn with_no_token_set_it_shows_only_counts() {
    let mut fleet = Fleet::new().await;
    fleet.faucet = fleet.faucet.env("FAUCET_TOKEN", "");
    fleet.write("orders", &fleet.relay("orders", json!([])).await);
    let run = fleet.start(&["pipelines"]).await;
    fleet.until("orders", "state", "running").await;
    for headers in [&[][..], &[BEARER], &[("Authorization", "Bearer ")]] {
        assert_refused(&fleet, headers, 403).await;
    }
    fleet.faucet.exec(&["tap", "orders"]).await.assert_exit(1, "with a token in FAUCET_TOKEN");
    assert!(fleet.command(&["status", "orders"]).await.stdout.contains("running"));
    run.terminate().await.assert_success();
}

#[tokio::test]
async fn an_outage_whose_answer_repeats_a_record_is_shown_only_with_the_token() {
    let fleet = Fleet::new().await;
    let endpoint = Endpoint::start(|request| Reply::new(503).body(request.text())).await;
    let mut relay = fleet.relay("orders", json!([])).await;
    relay["pipeline"]["sink"] = step("http", json!({"url": endpoint.url("/")}));
    relay["resilience"] = json!({"retry": {"max_attempts": 1}});
    fleet.write("orders", &relay);
    fleet.amqp.publish("orders", [r#"{"card":"hunter2"}"#]).await;
    let mut run = fleet.start(&["pipelines"]).await;
    let quotes =
        async || fleet.status("orders").await["last_error"].to_string().contains("hunter2");
    run.until("its error quotes the record", quotes).await;
    let (_, open) = http_get(fleet.port, "/api/pipelines").await.unwrap();
    assert!(open.contains("only the log") && !open.contains("hunter2"), "{open}");
    run.kill().await;
}
