//! What the sink makes of each answer.

use std::collections::HashSet;

use faucet_testkit::http::{Endpoint, Nginx, Reply};
use faucet_testkit::{Certificates, assert_ids, assert_ids_at_least_once, eventually, free_port};
use serde_json::json;

use crate::{faucet_with_rows, file_to_http};

#[tokio::test]
async fn any_2xx_delivers_and_any_other_4xx_fails_its_row_with_the_start_of_the_answer() {
    const STATUSES: [u16; 9] = [200, 400, 201, 404, 202, 413, 204, 422, 299];
    let endpoint = Endpoint::start(|request| match STATUSES[request.id() as usize - 1] {
        status @ 400.. => Reply::new(status).body(format!("no such\nplan {}", "x".repeat(200_000))),
        status => Reply::new(status),
    })
    .await;
    let faucet = faucet_with_rows(9);
    faucet.run(file_to_http(json!({"url": endpoint.url("/{{ id }}")}))).await.assert_success();
    assert_eq!(endpoint.requests().len(), 9);
    assert_ids(&endpoint.accepted_ids(), [1, 3, 5, 7, 9]);
    assert_ids(&faucet.ids("dlq.jsonl"), [2, 4, 6, 8]);
    let error = &faucet.json_lines("dlq.jsonl")[0]["error"];
    let message = error["message"].as_str().unwrap();
    assert_eq!(error["kind"], "rejected");
    assert!(message.contains("400 Bad Request: no such plan xxx") && message.len() < 400);
}

#[tokio::test]
async fn outage_pauses_the_endpoint_and_spends_no_attempt() {
    let (faucet, port) = (faucet_with_rows(3), free_port());
    let url = format!("http://127.0.0.1:{port}/");
    let mut pipeline = file_to_http(json!({"url": url, "timeout_secs": 1}));
    pipeline["resilience"]["poison"] = json!({"max_row_attempts": 1});
    let mut running = faucet.start(pipeline);
    running.until_logged(&format!("sink: connected to 127.0.0.1:{port}\n")).await;
    running.until_logged("cannot reach").await;
    let statuses = [408, 425, 429, 502, 503, 504].map(Reply::new);
    let faults = [Reply::never(), Reply::hang_up(), Reply::hang_up()];
    let mut faults = statuses.into_iter().chain(faults);
    let endpoint = Endpoint::start_on(port, move |request| match request.id() {
        2 => faults.next().unwrap_or(Reply::new(200)),
        _ => Reply::new(200),
    })
    .await;
    let finished = running.wait().await;
    assert!(finished.assert_success().summary()["retried"].as_u64() >= Some(8));
    assert_ids_at_least_once(&endpoint.accepted_ids(), 1..=3);
    assert!(endpoint.accepted_ids().is_sorted());
    assert_ids(&faucet.ids("dlq.jsonl"), []);
}

#[tokio::test]
async fn retry_after_pauses_every_row() {
    let endpoint = Endpoint::start(|_| Reply::new(429).header("Retry-After", 86_400)).await;
    let faucet = faucet_with_rows(50);
    let mut pipeline = file_to_http(json!({"url": endpoint.url("/"), "concurrency": 4}));
    pipeline["resilience"]["retry"]["give_up_after_secs"] = 2.into();
    let finished = faucet.run(pipeline).await;
    finished.assert_exit(1, "it asks to wait 300.0 s");
    finished.assert_exit(1, "answered 429 Too Many Requests; gave up after 2 s");
    assert_eq!(endpoint.requests().len(), 4);
    assert_ids(&faucet.ids("dlq.jsonl"), []);
}

#[tokio::test]
async fn row_that_always_fails_is_dead_lettered_alone() {
    for (status, concurrency) in [(500, 1), (409, 8)] {
        let mut has_failed = false;
        let endpoint = Endpoint::start(move |request| match request.id() {
            5 | 6 => Reply::new(status).body("boom"),
            20 if !std::mem::replace(&mut has_failed, true) => Reply::new(status),
            _ => Reply::new(200),
        })
        .await;
        let faucet = faucet_with_rows(40);
        let config = json!({"url": endpoint.url("/"), "concurrency": concurrency});
        faucet.run(file_to_http(config)).await.assert_success();
        let (mut accepted, mut dead) = (endpoint.accepted_ids(), faucet.ids("dlq.jsonl"));
        if concurrency > 1 {
            accepted.sort_unstable();
            dead.sort_unstable();
        }
        assert_ids(&accepted, (1..=4).chain(7..=40));
        assert_ids(&dead, [5, 6]);
        assert!(faucet.read("dlq.jsonl").contains("while other rows succeeded"));
    }
}

#[tokio::test]
async fn endpoint_that_fails_every_row_dead_letters_none() {
    for concurrency in [1, 8] {
        let mut served = 0;
        let endpoint = Endpoint::start(move |_| {
            served += 1;
            Reply::new(if served <= 3 { 200 } else { 500 })
        })
        .await;
        let faucet = faucet_with_rows(30);
        let config = json!({"url": endpoint.url("/"), "concurrency": concurrency});
        let mut running = faucet.start(file_to_http(config));
        let is_long = async || endpoint.requests().len() > 25 * concurrency;
        running.until("each row has failed often", is_long).await;
        endpoint.answer(|_| Reply::new(200));
        running.wait().await.assert_success();
        assert_ids_at_least_once(&endpoint.accepted_ids(), 1..=30);
        assert_ids(&faucet.ids("dlq.jsonl"), []);
    }
}

#[tokio::test]
async fn fatal_answer_stops_the_run_and_the_next_run_goes_on_from_its_row() {
    let endpoint = Endpoint::start(|_| Reply::new(200)).await;
    let faucet = faucet_with_rows(12);
    let mut pipeline = file_to_http(json!({"url": endpoint.url("/hook")}));
    pipeline["pipeline"]["state"] = json!({"type": "file", "config": {"path": "state"}});
    for (status, row) in [301, 302, 307, 308, 401, 403, 404, 405, 410].into_iter().zip(2..) {
        endpoint.answer(move |request| match request.id() == row {
            true => Reply::new(status).header("Location", "/elsewhere"),
            false => Reply::new(200),
        });
        faucet.run(&pipeline).await.assert_exit(1, &format!("answered {status}"));
        assert_ids(&endpoint.accepted_ids(), 1..row);
    }
    endpoint.answer(|_| Reply::new(200));
    faucet.run(&pipeline).await.assert_success();
    assert_ids(&endpoint.accepted_ids(), 1..=12);
    assert_ids(&faucet.ids("dlq.jsonl"), []);
    let requests = endpoint.requests();
    assert!(requests.iter().all(|request| request.target() == "/hook"));
    let keys = requests.iter().map(|it| (it.id(), it.header("idempotency-key").unwrap()));
    let keys = HashSet::<_>::from_iter(keys);
    assert_eq!([keys.len(), HashSet::<_>::from_iter(keys.iter().map(|it| it.1)).len()], [12, 12]);
}

#[tokio::test]
async fn statuses_override_the_usual_meanings() {
    let endpoint =
        Endpoint::start(|it| Reply::new([409, 503, 410, 418][it.id() as usize - 1])).await;
    let faucet = faucet_with_rows(4);
    let statuses =
        json!({"409": "delivered", "5xx": "rejected", "410": "rejected", "4xx": "fatal"});
    let finished =
        faucet.run(file_to_http(json!({"url": endpoint.url("/"), "statuses": statuses})));
    assert_eq!(finished.await.assert_exit(1, "answered 418").summary()["delivered"], 1);
    assert_ids(&faucet.ids("dlq.jsonl"), [2, 3]);
}

#[tokio::test]
async fn kept_connection_that_the_server_has_closed_is_no_outage() {
    let endpoint = Endpoint::start(|_| Reply::new(200).and_close()).await;
    let finished = faucet_with_rows(50).run(file_to_http(json!({"url": endpoint.url("/")}))).await;
    assert!(!finished.assert_success().stderr.contains("trying again"));
    assert_ids(&endpoint.accepted_ids(), 1..=50);
}

#[tokio::test]
async fn nginx_gets_each_row_over_tls_and_its_redirect_is_not_followed() {
    let faucet = faucet_with_rows(200);
    let certificates = Certificates::generate(&faucet.path(""));
    let server = format!(
        "ssl_certificate {}; ssl_certificate_key {}; keepalive_requests 30;
        location /old {{ return 301 /rows; }} location /rows {{ return 204; }}",
        certificates.server_cert.display(),
        certificates.server_key.display()
    );
    let nginx = Nginx::start(&server, "$request_method $request_uri $content_type").await;
    let to = |path: &str, ca| {
        let url = format!("https://127.0.0.1:{}{path}", nginx.port);
        file_to_http(json!({"url": url, "method": "PUT", "tls": {"ca_cert_path": ca}}))
    };
    faucet.run(to("/rows", &certificates.untrusted_ca)).await.assert_exit(1, "trusted authority");
    faucet.run(to("/old", &certificates.ca)).await.assert_exit(1, "a redirect is never followed");
    faucet.run(to("/rows/{{ id }}", &certificates.ca)).await.assert_success();
    let paths = ["/old".to_owned()].into_iter().chain((1..=200).map(|id| format!("/rows/{id}")));
    let expected = Vec::from_iter(paths.map(|path| format!("PUT {path} application/json")));
    eventually("nginx has logged all", async || nginx.log().len() >= expected.len()).await;
    assert_eq!(nginx.log(), expected);
    assert!(faucet.exec(&["doctor"]).await.assert_success().stdout.contains("takes connections"));
}
