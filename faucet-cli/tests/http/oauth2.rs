//! Client credentials, for an endpoint and for RabbitMQ's own OAuth 2 plugin.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use faucet_testkit::http::{Endpoint, Message, Reply};
use faucet_testkit::{
    Direction, Node, Proxy, QueueKind, assert_ids, assert_ids_at_least_once, eventually, rows,
};
use ring::hmac;
use serde_json::{Value, json};

use crate::{broker, faucet, faucet_with_rows, file_to_http, node, pipeline};

const KEY: &[u8] = b"the key with which the issuer signs";
const LIFETIME_SECS: u64 = 3;

fn auth(issuer: &Endpoint, secret: &str) -> Value {
    let url = issuer.url("/token");
    node(
        "oauth2",
        json!({"token_url": url, "client_id": "app", "client_secret": secret, "scope": "a b"}),
    )
}

/// An issuer that takes the client's login only in the form, and numbers its tokens.
fn opaque_tokens() -> impl FnMut(&Message) -> Reply {
    let mut issued = 0;
    move |request| {
        let right = "grant_type=client_credentials&scope=a%20b&client_id=app&client_secret=hunter2";
        if request.text() != right {
            return Reply::new(401).body(json!({"error": "invalid_client", "was": request.text()}));
        }
        issued += 1;
        Reply::new(200).body(json!({"access_token": format!("token-{issued}"), "expires_in": 3600}))
    }
}

#[tokio::test]
async fn refused_token_is_replaced_once_and_then_the_run_stops() {
    let issuer = Endpoint::start(opaque_tokens()).await;
    let endpoint = Endpoint::start(|request| match request.header("authorization") {
        Some("Bearer token-1") if request.id() > 10 => Reply::new(401),
        Some("Bearer token-1" | "Bearer token-2") => Reply::new(200),
        other => Reply::new(401).body(format!("{other:?}")),
    })
    .await;
    let faucet = faucet_with_rows(40);
    let with = |secret, concurrency| {
        file_to_http(
            json!({"url": endpoint.url("/"), "auth": auth(&issuer, secret), "concurrency": concurrency}),
        )
    };
    faucet.run(with("hunter2", 8)).await.assert_success();
    assert_ids_at_least_once(&endpoint.accepted_ids(), 1..=40);
    assert_eq!(issuer.accepted().len(), 2);

    let before = endpoint.requests().len();
    faucet.run(with("hunter2", 1)).await.assert_exit(1, "401 Unauthorized: Some(\"Bearer ***\")");
    assert_eq!([issuer.accepted().len(), endpoint.requests().len() - before], [4, 2]);
    let finished = faucet.run(with("hunter3", 1)).await;
    assert!(!finished.assert_exit(1, "invalid_client").stderr.contains("hunter3"));
    assert_ids(&faucet.ids("dlq.jsonl"), []);
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Makes the broker trust an issuer of short-lived tokens, which is down while the flag is set.
async fn issuer_for(rabbit: &Node) -> (Endpoint, Arc<AtomicBool>) {
    let key = BASE64_URL_SAFE_NO_PAD.encode(KEY);
    let key =
        format!(r#"#{{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<"{key}">>}}"#);
    let keys = format!(r#"[{{signing_keys, #{{<<"own">> => {{map, {key}}}}}}}]"#);
    rabbit
        .eval(&format!("application:set_env(rabbitmq_auth_backend_oauth2, key_config, {keys})"))
        .await;
    let is_down = Arc::new(AtomicBool::new(false));
    let own = Arc::clone(&is_down);
    let issuer = Endpoint::start(move |request| {
        assert_eq!(request.header("authorization"), Some("Basic YXBwOmh1bnRlcjI="));
        let scope = ["read", "write", "configure"].map(|right| format!("rabbitmq.{right}:*/*"));
        let exp = now() + LIFETIME_SECS + 1;
        let claims = json!({"sub": "app", "aud": "rabbitmq", "exp": exp, "scope": scope});
        let parts = [json!({"alg": "HS256", "typ": "JWT", "kid": "own"}), claims];
        let text = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY), text.as_bytes());
        let token = format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
        let answer = json!({"access_token": token, "expires_in": LIFETIME_SECS});
        if own.load(Relaxed) { Reply::new(503) } else { Reply::new(200).body(answer) }
    })
    .await;
    (issuer, is_down)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn relay_and_stream_reader_outlive_three_tokens_with_no_reconnect_and_then_a_stall_and_an_outage()
 {
    // A broker that is busy with other tests could be slower than these tokens are short.
    let rabbit = broker().await.write().await;
    let ((issuer, is_down), vhost) = (issuer_for(&rabbit).await, rabbit.vhost().await);
    let amqp = vhost.client().await;
    amqp.declare_queue("in", QueueKind::Classic).await;
    amqp.declare_queue("log", QueueKind::Stream).await;
    let proxies = [Proxy::start(vhost.ports.amqp).await, Proxy::start(vhost.ports.stream).await];
    let url = |scheme, proxy: &Proxy| format!("{scheme}://127.0.0.1:{}/{}", proxy.port, vhost.name);
    let (queues, auth) = (url("amqp", &proxies[0]), auth(&issuer, "hunter2"));
    let (relay, reader) = (faucet(), faucet());
    let relaying = relay.start(pipeline(
        node("rabbitmq", json!({"url": queues, "auth": auth, "queue": "in"})),
        node("rabbitmq", json!({"url": queues, "auth": auth, "routing_key": "log"})),
    ));
    let streams = url("rabbitmq-stream", &proxies[1]);
    let stream = json!({"url": streams, "auth": auth, "stream": "log", "load_balancer": true});
    let out = node("file", json!({"path": "out.jsonl", "if_exists": "append"}));
    let mut reading = reader.start(pipeline(node("rabbitmq_stream", stream), out));
    let mut sent = 0;
    let mut pass_one = async || {
        sent += 1;
        amqp.publish("in", rows([sent])).await;
        reading.until("it is read", async || reader.ids("out.jsonl").contains(&sent)).await;
        sent
    };
    pass_one().await;
    let connections = || proxies.each_ref().map(Proxy::connections);
    let (at_first, end) = (connections(), now() + 3 * (LIFETIME_SECS + 1));
    while now() <= end {
        tokio::time::sleep(Duration::from_millis(250)).await;
        pass_one().await;
    }
    assert_eq!(connections(), at_first, "{}", relaying.stderr());

    // As in an alarm, a publish reaches the broker after its token's end and before the next token.
    proxies[0].stall(Direction::ToServer);
    let resume = async {
        tokio::time::sleep(Duration::from_millis(1000 * LIFETIME_SECS + 1500)).await;
        proxies[0].resume();
    };
    tokio::join!(pass_one(), resume);

    let logged = relaying.stderr().len();
    is_down.store(true, Relaxed);
    eventually("a token expires", async || relaying.stderr()[logged..].contains("no new one"))
        .await;
    is_down.store(false, Relaxed);
    let last = pass_one().await;
    for finished in [relaying.terminate().await, reading.terminate().await] {
        assert!(!finished.assert_success().stderr.contains("eyJ"));
    }
    assert_ids_at_least_once(&reader.ids("out.jsonl"), 1..=last);
    assert_ids(&relay.ids("dlq.jsonl"), []);
}
