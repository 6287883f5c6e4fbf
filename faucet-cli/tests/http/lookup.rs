//! `lookup` from HTTP.

use faucet_testkit::http::{Endpoint, Message, Reply};
use faucet_testkit::{assert_ids, json_lines};
use serde_json::{Value, json};

use crate::{faucet, file, node, pipeline};

fn looking_up(endpoint: &Endpoint, on_missing: &str) -> Value {
    let auth = node("bearer", json!({"token": "hunter2"}));
    let from = json!({"url": endpoint.url("/{{ region }}/customers/{{ key }}"), "auth": auth});
    let lookup = json!({"key": "customer", "into": "customer", "from": node("http", from), "on_missing": on_missing});
    let mut pipeline = pipeline(file("in.jsonl"), file("out.jsonl"));
    pipeline["pipeline"]["transforms"] = json!([node("lookup", lookup)]);
    pipeline
}

fn customers(request: &Message) -> Reply {
    assert_eq!(request.header("authorization"), Some("Bearer hunter2"));
    match request.target().rsplit('/').next().unwrap() {
        "gone" => Reply::new(404),
        "bad" => Reply::new(422).body("no such form"),
        "page" => Reply::new(200).body("<html>"),
        _ => Reply::new(200).body(format!("{{\n \"at\": \"{}\"\n}}", request.target())),
    }
}

fn orders(keys: &[&str]) -> String {
    let order = |(key, id)| json!({"id": id, "region": "eu", "customer": key});
    json_lines(keys.iter().zip(1..).map(order))
}

#[tokio::test]
async fn each_key_is_asked_for_once_through_an_outage_and_a_bad_one_fails_alone() {
    let mut faults = [503, 500, 429].map(Reply::new).into_iter().chain([Reply::hang_up()]);
    let endpoint = Endpoint::start(move |it| faults.next().unwrap_or_else(|| customers(it))).await;
    let faucet = faucet();
    faucet.write("in.jsonl", orders(&["a/b", "gone", "a/b", "bad", "page", "..", "c", "a/b"]));
    faucet.run(looking_up(&endpoint, "error")).await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), [1, 3, 7, 8]);
    assert_ids(&faucet.ids("dlq.jsonl"), [2, 4, 5, 6]);
    assert_eq!(faucet.json_lines("out.jsonl")[1]["customer"], json!({"at": "/eu/customers/a%2Fb"}));
    assert_eq!(endpoint.accepted().len(), 3);
}

#[tokio::test]
async fn missing_row_may_be_null_and_a_refused_login_stops_the_run() {
    let (endpoint, faucet) = (Endpoint::start(customers).await, faucet());
    faucet.write("in.jsonl", orders(&["gone"]));
    faucet.run(looking_up(&endpoint, "null")).await.assert_success();
    assert_eq!(faucet.lines("out.jsonl"), [r#"{"id":1,"region":"eu","customer":null}"#]);
    endpoint.answer(|_| Reply::new(401));
    faucet.run(looking_up(&endpoint, "null")).await.assert_exit(1, "401 Unauthorized; check auth");
    assert_ids(&faucet.ids("dlq.jsonl"), []);
}

#[tokio::test]
async fn key_that_always_gets_500_fails_alone_and_a_service_that_always_does_fails_none() {
    let mut served = 0;
    let endpoint = Endpoint::start(move |request| {
        served += 1;
        // The second fault begins once there is a witness.
        match (served, request.target().ends_with("/broken")) {
            (3..=14, _) | (_, true) => Reply::new(500).body("boom"),
            _ => customers(request),
        }
    })
    .await;
    let faucet = faucet();
    faucet.write("in.jsonl", orders(&["broken", "a", "b", "broken", "c"]));
    let mut pipeline = looking_up(&endpoint, "error");
    pipeline["pipeline"]["transforms"][0]["config"]["from"]["config"]["concurrency"] = 1.into();
    pipeline["resilience"]["retry"]["give_up_after_secs"] = 20.into();
    faucet
        .run(pipeline)
        .await
        .assert_exit(0, &format!("connected to 127.0.0.1:{}\n", endpoint.port));
    assert_ids(&faucet.ids("out.jsonl"), [2, 3, 5]);
    assert_ids(&faucet.ids("dlq.jsonl"), [1, 4]);
    assert!(faucet.read("dlq.jsonl").contains("while another key was answered"));
}
