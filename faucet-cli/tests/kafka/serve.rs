//! `faucet serve`, driven with curl alone.

use std::os::unix::fs::PermissionsExt;

use faucet_testkit::connect::{self, Caller};
use faucet_testkit::{
    QueueKind, Running, assert_ids, eventually, free_port, metric, released, rows, tools,
};
use serde_json::{Value, json};

use crate::{Bridge, CLASS, merged};

const JSON: &str = "Content-Type: application/json";

struct Server {
    run: Running,
    port: u16,
}

impl Server {
    async fn start(bridge: &Bridge, more: &[&str]) -> Self {
        let port = free_port();
        let listen = format!("127.0.0.1:{port}");
        let start = [
            "serve",
            "--brokers",
            &bridge.kafka.address,
            "--state-dir",
            "state",
            "--listen",
            &listen,
        ];
        let mut run = bridge.faucet.spawn(&[&start, more].concat());
        run.until_logged("serving").await;
        Self { run, port }
    }

    /// The status, and the body if it is JSON.
    async fn curl(&self, method: &str, path: &str, more: &[&str]) -> (u16, Value) {
        let url = format!("http://127.0.0.1:{}{path}", self.port);
        let mut curl = tokio::process::Command::new(tools::program("curl", "curl").unwrap());
        curl.args(["-s", "--noproxy", "*", "-w", "\n%{http_code}", "-X", method, &url]).args(more);
        let output = String::from_utf8(curl.output().await.unwrap().stdout).unwrap();
        let (body, status) = output.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    async fn call(&self, method: &str, path: &str) -> (u16, Value) {
        self.curl(method, path, &[]).await
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        self.curl(method, path, &["-H", JSON, "--data-binary", &body.to_string()]).await
    }

    async fn create(&self, name: &str, config: Value) -> (u16, Value) {
        self.send("POST", "/connectors/", &json!({"name": name, "config": config})).await
    }

    /// Waits for a state, and returns the whole status.
    async fn until(&self, name: &str, state: &str) -> Value {
        let status = async || self.call("GET", &format!("/connectors/{name}/status")).await.1;
        eventually(&format!("{name} is {state}"), async || {
            status().await["connector"]["state"] == state
        })
        .await;
        status().await
    }
}

async fn assert_arrive(bridge: &Bridge, topic: &str, ids: std::ops::RangeInclusive<u64>) {
    eventually("the rows arrive", async || bridge.kafka.ids(topic).await.contains(ids.end())).await;
    assert_ids(&bridge.kafka.ids(topic).await, ids);
}

#[tokio::test]
async fn connector_is_created_updated_paused_resumed_restarted_and_deleted() {
    let bridge = Bridge::new().await;
    let server = Server::start(&bridge, &[]).await;
    assert_eq!(server.call("GET", "/connector-plugins").await.1[0]["class"], CLASS);
    let (status, created) = server.create("a", bridge.connector(json!({"tasks.max": "2"}))).await;
    assert_eq!(
        (status, &created["name"], &created["config"]["name"]),
        (201, &json!("a"), &json!("a"))
    );
    let conflict = json!({"error_code": 409, "message": "Connector a already exists"});
    assert_eq!(server.create("a", bridge.connector(json!({}))).await, (409, conflict));
    assert_eq!(server.call("GET", "/connectors").await, (200, json!(["a"])));
    let info = merged(created, json!({"tasks": [{"connector": "a", "task": 0}]}));
    assert_eq!(server.call("GET", "/connectors/a/").await, (200, info));
    let worker = format!("127.0.0.1:{}", server.port);
    let own =
        json!({"state": "RUNNING", "worker_id": worker, "version": env!("CARGO_PKG_VERSION")});
    let running = json!({
        "name": "a", "type": "source", "connector": own, "tasks": [merged(own.clone(), json!({"id": 0}))],
    });
    assert_eq!(server.until("a", "RUNNING").await, running);
    assert_eq!(
        server.call("GET", "/connectors?expand=status").await.1,
        json!({"a": {"status": running}})
    );
    bridge.amqp.publish("q", rows(1..=10)).await;
    assert_arrive(&bridge, &bridge.topic, 1..=10).await;

    assert_eq!(server.call("PUT", "/connectors/a/pause").await.0, 202);
    server.until("a", "PAUSED").await;
    bridge.amqp.publish("q", rows(11..=20)).await;
    let moved = bridge.kafka.topic("moved").await;
    let config = bridge.connector(json!({"kafka.topic": moved}));
    assert_eq!(server.send("PUT", "/connectors/a/config", &config).await.0, 200);
    assert_eq!(server.call("GET", "/connectors/a/config").await.1["kafka.topic"], moved);
    server.until("a", "PAUSED").await;
    assert_eq!((bridge.amqp.consumers("q").await, bridge.amqp.depth("q").await), (0, 10));
    assert_eq!(server.call("PUT", "/connectors/a/resume").await.0, 202);
    assert_arrive(&bridge, &moved, 11..=20).await;

    assert_eq!(server.call("POST", "/connectors/a/restart").await.0, 204);
    assert_eq!(server.call("POST", "/connectors/a/restart?includeTasks=true").await.0, 202);
    bridge.amqp.publish("q", rows(21..=30)).await;
    assert_arrive(&bridge, &moved, 11..=30).await;

    let address = format!("--address=127.0.0.1:{}", server.port);
    let status = bridge.faucet.exec(&["status", "a", &address]).await;
    assert!(status.assert_success().stdout.contains("running"), "{}", status.stdout);

    assert_eq!(server.call("DELETE", "/connectors/a").await.0, 204);
    assert_eq!(bridge.amqp.consumers("q").await, 0);
    for gauge in ["faucet_connection_up", "faucet_source_up"] {
        assert_eq!(faucet_testkit::metric(server.port, gauge, &[("pipeline", "a")]).await, None);
    }
    let missing = json!({"error_code": 404, "message": "Connector a not found"});
    assert_eq!(server.call("GET", "/connectors/a/status").await, (404, missing));
    let wrapped = json!({"name": "b", "config": config});
    assert_eq!(server.send("PUT", "/connectors/b/config/", &wrapped).await.0, 201);
    assert_eq!(server.send("PUT", "/connectors/c/config", &wrapped).await.0, 400);
    server.run.terminate().await.assert_success();
}

#[tokio::test]
async fn every_call_is_answered_as_kafka_connect_answers_it() {
    let bridge = Bridge::new().await;
    let server = Server::start(&bridge, &[]).await;
    let caller = Caller {
        port: server.port,
        works: bridge.connector(json!({})),
        fails: bridge.connector(json!({"rabbitmq.queue": "missing"})),
    };
    let mut differences = Vec::new();
    for step in connect::script() {
        let answer = caller.perform(&step.call).await;
        let expected = step.faucet.or(step.connect);
        if answer != expected {
            let [answer, expected] = [answer, expected].map(Option::unwrap_or_default);
            differences.push(format!("{}\n  expected {expected}\n  answered {answer}", step.call));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn connector_that_is_created_paused_reads_nothing_until_it_is_resumed() {
    let bridge = Bridge::new().await;
    bridge.amqp.publish("q", rows(1..=10)).await;
    let server = Server::start(&bridge, &[]).await;
    let body =
        json!({"name": "a", "config": bridge.connector(json!({})), "initial_state": "PAUSED"});
    assert_eq!(server.send("POST", "/connectors", &body).await.0, 201);
    server.run.kill().await;
    let server = Server::start(&bridge, &[]).await;
    assert_eq!(server.until("a", "PAUSED").await["tasks"], json!([]));
    assert_eq!((bridge.amqp.consumers("q").await, bridge.amqp.depth("q").await), (0, 10));
    server.call("PUT", "/connectors/a/resume").await;
    assert_arrive(&bridge, &bridge.topic, 1..=10).await;
}

#[tokio::test]
async fn connectors_survive_a_kill_and_one_failing_leaves_the_others() {
    let bridge = Bridge::new().await;
    let server = Server::start(&bridge, &[]).await;
    for (name, queue) in [("good", "q"), ("bad", "later"), ("idle", "q"), ("gone", "q")] {
        assert_eq!(
            server.create(name, bridge.connector(json!({"rabbitmq.queue": queue}))).await.0,
            201
        );
    }
    server.call("PUT", "/connectors/idle/pause").await;
    server.call("DELETE", "/connectors/gone").await;
    server.run.kill().await;

    let server = Server::start(&bridge, &[]).await;
    assert_eq!(server.call("GET", "/connectors").await.1, json!(["bad", "good", "idle"]));
    server.until("idle", "PAUSED").await;
    let failed = server.until("bad", "FAILED").await;
    assert!(failed["tasks"][0]["trace"].as_str().unwrap().contains("\"later\""), "{failed}");
    bridge.amqp.publish("q", rows(1..=10)).await;
    assert_arrive(&bridge, &bridge.topic, 1..=10).await;

    bridge.amqp.declare_queue("later", QueueKind::Classic).await;
    bridge.amqp.publish("later", rows(11..=13)).await;
    assert_eq!(server.call("POST", "/connectors/bad/tasks/0/restart").await.0, 204);
    assert_arrive(&bridge, &bridge.topic, 1..=13).await;
    for (name, rows) in [("good", 10.0), ("bad", 3.0)] {
        let delivered =
            async || metric(server.port, "faucet_sink_records_total", &[("pipeline", name)]).await;
        eventually("each has its own count", async || delivered().await == Some(rows)).await;
    }
}

#[tokio::test]
async fn connector_starts_by_itself_once_its_broker_is_up() {
    let bridge = Bridge::new().await;
    let proxy = faucet_testkit::Proxy::start(bridge.vhost.ports.amqp).await;
    proxy.refuse();
    let server = Server::start(&bridge, &[]).await;
    server.create("a", bridge.connector(json!({"rabbitmq.port": proxy.port}))).await;
    server.until("a", "FAILED").await;
    proxy.accept();
    server.until("a", "RUNNING").await;
}

#[tokio::test]
async fn defaults_give_every_connector_a_dlq() {
    let bridge = Bridge::new().await;
    bridge.faucet.write(
        "defaults.yaml",
        "pipeline:\n  dlq:\n    sink: {type: file, config: {path: dead.jsonl}}\n",
    );
    let server = Server::start(&bridge, &["--defaults", "defaults.yaml"]).await;
    bridge.amqp.declare_queue("other", QueueKind::Classic).await;
    for (queue, id) in [("q", 1), ("other", 2)] {
        let config = json!({"rabbitmq.queue": queue, "errors.tolerance": "all"});
        server.create(queue, bridge.connector(config)).await;
        server.until(queue, "RUNNING").await;
        bridge
            .amqp
            .publish(queue, [json!({"id": id, "text": "x".repeat(2 << 20)}).to_string()])
            .await;
        eventually("it is dead-lettered", async || bridge.faucet.ids("dead.jsonl").contains(&id))
            .await;
    }
}

#[tokio::test]
async fn default_that_connectors_would_override_or_leak_is_refused() {
    let faucet = crate::faucet();
    for (node, key, cause) in [
        ("source", "host", "pipeline.source.config.host would have no effect"),
        ("sink", "schema_registry_user_info", "put the registry's login in its URL"),
    ] {
        faucet.write(
            "defaults.json",
            json!({"pipeline": {node: {"config": {key: "x"}}}}).to_string(),
        );
        let serve = [
            "serve",
            "--brokers",
            "127.0.0.1:1",
            "--state-dir",
            "state",
            "--listen",
            "127.0.0.1:0",
            "--defaults",
            "defaults.json",
        ];
        faucet.exec(&serve).await.assert_exit(2, cause);
    }
}

#[tokio::test]
async fn only_loopback_is_served_without_a_token() {
    let bridge = Bridge::new().await;
    let open = [
        "serve",
        "--brokers",
        &bridge.kafka.address,
        "--state-dir",
        "state",
        "--listen",
        "0.0.0.0:0",
    ];
    bridge.faucet.exec(&open).await.assert_exit(2, "set a token");
    let server = Server::start(&bridge, &["--token", "sesame"]).await;
    for path in ["/connectors", "/metrics"] {
        assert_eq!(server.call("GET", path).await.0, 401);
        assert_eq!(server.curl("GET", path, &["-H", "Authorization: Bearer sesam"]).await.0, 401);
        assert_eq!(server.curl("GET", path, &["-H", "Authorization: Bearer sesame"]).await.0, 200);
        assert_eq!(server.curl("GET", path, &["-u", "any:sesame"]).await.0, 200);
    }
}

#[tokio::test]
async fn request_that_a_web_page_could_make_changes_nothing() {
    let bridge = Bridge::new().await;
    let server = Server::start(&bridge, &[]).await;
    let body = json!({"name": "a", "config": bridge.connector(json!({}))}).to_string();
    for (headers, status) in [
        (["Content-Type: text/plain", "Accept: */*"], 415),
        (["Content-Type:", "Accept: */*"], 415),
        ([JSON, "Host: rebound.example:8083"], 403),
        ([JSON, "Origin: http://page.example"], 403),
    ] {
        let arguments = ["-H", headers[0], "-H", headers[1], "--data-binary", &body];
        assert_eq!(server.curl("POST", "/connectors", &arguments).await.0, status, "{headers:?}");
    }
    bridge.faucet.write("large.json", " ".repeat(2 << 20) + &body);
    let large = format!("@{}", bridge.faucet.path("large.json").display());
    assert_eq!(
        server.curl("POST", "/connectors", &["-H", JSON, "--data-binary", &large]).await.0,
        413
    );
    assert_eq!(server.curl("POST", "/connectors", &["-H", JSON, "-d", "{"]).await.0, 400);
    assert_eq!(server.call("GET", "/connectors").await.1, json!([]));
}

#[tokio::test]
async fn posted_text_is_never_interpolated_or_a_path() {
    let mut bridge = Bridge::new().await;
    bridge.faucet = bridge.faucet.env("QUEUE", "q");
    let server = Server::start(&bridge, &[]).await;
    bridge.amqp.declare_queue("${env:QUEUE}", QueueKind::Classic).await;
    let config = bridge.connector(json!({"rabbitmq.queue": "${env:QUEUE}"}));
    assert_eq!(server.create("../out", config).await.0, 201);
    server.until("..%2Fout", "RUNNING").await;
    assert_eq!(
        (bridge.amqp.consumers("${env:QUEUE}").await, bridge.amqp.consumers("q").await),
        (1, 0)
    );
    let files = |directory| {
        let entries = std::fs::read_dir(bridge.faucet.path(directory)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        names
    };
    assert_eq!(files("."), ["state"]);
    assert_eq!(files("state"), ["connectors.json", "connectors.lock"]);
    for key in ["rabbitmq.https.ssl.truststore.location", "producer.override.ssl.ca.location"] {
        let config = bridge.connector(json!({"rabbitmq.security.protocol": "SSL", key: "ca.pem"}));
        let (status, refusal) = server.create("b", config).await;
        assert!(status == 400 && refusal["message"].as_str().unwrap().contains(key), "{refusal}");
    }
}

#[tokio::test]
async fn password_is_masked_in_replies_and_logs_and_stored_privately() {
    let bridge = Bridge::new().await;
    let server = Server::start(&bridge, &["--log-level", "trace"]).await;
    let secrets =
        json!({"rabbitmq.password": "hunter2", "confluent.topic.sasl.jaas.config": "hunter2"});
    let mut replies = vec![
        server.create("a", bridge.connector(secrets)).await.1,
        server.until("a", "FAILED").await,
    ];
    for path in ["/a", "/a/tasks", "?expand=info&expand=status", "/a/config"] {
        replies.push(server.call("GET", &format!("/connectors{path}")).await.1);
    }
    let mut edited = replies.last().unwrap().clone();
    edited["rabbitmq.prefetch.count"] = "7".into();
    assert_eq!(server.send("PUT", "/connectors/a/config", &edited).await.0, 200);
    assert!(!format!("{replies:?} {}", server.run.stderr()).contains("hunter2"));

    let stored: Value = serde_json::from_str(&bridge.faucet.read("state/connectors.json")).unwrap();
    assert_eq!(stored["v"], 1);
    assert_eq!(stored["nodes"]["connectors"]["a"]["config"]["rabbitmq.password"], "hunter2");
    let permissions = bridge.faucet.path("state/connectors.json").metadata().unwrap().permissions();
    assert_eq!(permissions.mode() & 0o777, 0o600);
}

#[tokio::test]
async fn connectors_that_the_first_release_stored_come_back_as_they_were() {
    let bridge = Bridge::new().await;
    let stored = std::fs::read_to_string(released("servers/connectors.json")).unwrap();
    let stored = stored.replace("27311", &bridge.vhost.ports.amqp.to_string());
    let stored = stored.replace("VHOST", &bridge.vhost.name).replace("TOPIC", &bridge.topic);
    bridge.faucet.write("state/connectors.json", stored);
    for (queue, ids) in [("running", 1..=3), ("paused", 4..=6), ("stopped", 7..=9)] {
        bridge.amqp.declare_queue(queue, QueueKind::Classic).await;
        bridge.amqp.publish(queue, rows(ids)).await;
    }
    let mut server = Server::start(&bridge, &[]).await;
    for name in ["running", "paused", "stopped"] {
        server.until(name, &name.to_uppercase()).await;
    }
    server.run.until_logged(&format!("sink: connected to {}", bridge.kafka.address)).await;
    assert_arrive(&bridge, &bridge.topic, 1..=3).await;
    for (name, last) in [("paused", 6), ("stopped", 9)] {
        assert_eq!(server.call("PUT", &format!("/connectors/{name}/resume")).await.0, 202);
        assert_arrive(&bridge, &bridge.topic, 1..=last).await;
    }
}
