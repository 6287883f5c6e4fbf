//! The alert rules and the dashboard.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use faucet_testkit::postgres::Postgres;
use faucet_testkit::prometheus::{self, Prometheus};
use faucet_testkit::{Direction, Node, Proxy, QueueKind, Vhost, eventually, free_port, rows};
use serde_json::{Value, json};

use crate::{deployed, faucet};

fn promtool(arguments: &[&str]) {
    let mut command = Command::new(prometheus::promtool().unwrap());
    let output = command.current_dir(deployed("prometheus")).args(arguments).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}

#[test]
fn promtool_accepts_the_rules_and_passes_their_cases() {
    promtool(&["check", "rules", "alerts.yaml"]);
    promtool(&["test", "rules", "alerts.test.yaml"]);
}

/// The dashboard's PromQL, with its variables filled in as Grafana would.
fn dashboard_queries() -> Vec<String> {
    let text = fs::read_to_string(deployed("grafana/faucet.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let items = |array: &Value| array.as_array().unwrap().clone();
    let targets =
        items(&dashboard["panels"]).into_iter().flat_map(|panel| items(&panel["targets"]));
    let panels = targets.map(|target| {
        let query = target["expr"].as_str().unwrap();
        query.replace("$pipeline", "relay").replace("$__rate_interval", "5m")
    });
    let variables = items(&dashboard["templating"]["list"]).into_iter().filter_map(|variable| {
        let arguments = variable["query"].as_str()?.strip_prefix("label_values(")?;
        let (series, label) = arguments.trim_end_matches(')').split_once(", ")?;
        Some(format!("{series}{{{label}!=\"\"}}"))
    });
    panels.chain(variables).collect()
}

struct Watch {
    prometheus: Prometheus,
    /// The expression of each alert whose condition has not held yet.
    quiet: BTreeMap<String, String>,
}

impl Watch {
    /// Waits until every target has been scraped, and no alert's condition holds.
    async fn start(targets: &[u16]) -> Self {
        let prometheus = Prometheus::start(&deployed("prometheus/alerts.yaml"), targets).await;
        let quiet: BTreeMap<_, _> = prometheus.rules().await.into_iter().collect();
        let is_scraped =
            async || prometheus.query("faucet_records_in_flight").await.len() == targets.len();
        eventually("every target is scraped", is_scraped).await;
        for (alert, expression) in &quiet {
            let is_quiet = async || prometheus.query(expression).await.is_empty();
            eventually(&format!("{alert} is quiet"), is_quiet).await;
        }
        Self { prometheus, quiet }
    }

    async fn until_data(&self, query: &str) {
        let has_data = async || self.prometheus.query(query).await.iter().any(|x| x.is_finite());
        eventually(&format!("{query} gives data"), has_data).await;
    }

    async fn until_alert(&mut self, alert: &str) {
        let expression = self.quiet.remove(alert).expect("it is in the rules");
        self.until_data(&expression).await;
    }
}

/// From two queues, through a step, to the queue that each row names.
fn relay(vhost: &Vhost, sink_port: u16) -> Value {
    json!({
        "name": "relay",
        "pipeline": {
            "source": {"type": "rabbitmq", "config": {
                "url": vhost.url(), "queues": ["in", "doomed"], "prefetch": 50,
                "on_queue_failure": "skip_and_continue",
            }},
            "transforms": [{"type": "project", "config": {"fields": {"to": {"default": "out"}}}}],
            "sink": {"type": "rabbitmq", "config": {
                "url": vhost.url_at("amqp", sink_port), "routing_key_field": "to",
            }},
            "dlq": {"sink": {"type": "file", "config": {"path": "dead.jsonl"}}},
        },
    })
}

fn changes(database: &str, vhost: &Vhost) -> Value {
    json!({"pipeline": {
        "source": {"type": "postgres_cdc", "config": {
            "connection_url": database, "tables": ["t"], "snapshot": false,
        }},
        "sink": {"type": "rabbitmq", "config": {"url": vhost.url(), "routing_key": "out"}},
    }})
}

fn dropping(metrics_port: u16) -> Value {
    json!({
        "name": "dropping",
        "pipeline": {"source": {"type": "stdin"}, "sink": {"type": "stdout"}},
        "resilience": {"poison": {"action": "drop"}},
        "observability": {"prometheus": {"listen": format!("127.0.0.1:{metrics_port}")}},
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn real_faults_meet_every_alert_and_fill_every_panel() {
    let node = Node::start().await;
    let vhost = node.vhost().await;
    let amqp = vhost.client().await;
    for queue in ["in", "doomed", "out"] {
        amqp.declare_queue(queue, QueueKind::Classic).await;
    }
    let proxy = Proxy::start(vhost.ports.amqp).await;
    let (ports, directories) = ([free_port(), free_port()], [faucet(), faucet()]);
    directories[0].write("all/relay.yaml", relay(&vhost, proxy.port).to_string());
    let listen = format!("--listen=127.0.0.1:{}", ports[0]);
    let _relay = directories[0].spawn(&["run", "all", "--watch", &listen]);
    let mut dropper = directories[1].start(dropping(ports[1]));
    let mut watch = Watch::start(&ports).await;
    watch.until_data("count(faucet_source_up{pipeline=\"relay\"} == 1) == 2").await;

    proxy.stall(Direction::ToServer);
    amqp.publish("in", [r#"{"to":"nowhere"}"#]).await;
    amqp.publish("in", rows(1..=12_000)).await;
    watch.until_alert("FaucetStalled").await;
    watch.until_alert("FaucetFallingBehind").await;

    // At this pace the backlog outlasts the test.
    proxy.delay(Duration::from_millis(700));
    proxy.resume();
    watch.until_alert("FaucetSlowConfirms").await;
    watch.until_alert("FaucetDeadLettering").await;

    amqp.delete_queue("doomed").await;
    watch.until_alert("FaucetQueueNotConsumed").await;

    node.raise_memory_alarm().await;
    watch.until_alert("FaucetBlocked").await;

    proxy.refuse();
    proxy.cut();
    watch.until_alert("FaucetDisconnected").await;

    let absent = json!({"source": {"type": "jsonl", "config": {"path": "absent"}}, "sink": {"type": "stdout"}});
    directories[0].write("all/failing.yaml", json!({"pipeline": absent}).to_string());
    directories[0].write("all/invalid.yaml", "pipeline: {}");
    watch.until_alert("FaucetPipelineFailing").await;
    watch.until_alert("FaucetReloadFailed").await;

    let postgres = Postgres::start().await;
    let database = postgres.database().await;
    let sql = postgres.client(&database);
    sql.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    directories[0].write("all/changes.yaml", changes(&postgres.url(&database), &vhost).to_string());
    let is_streaming =
        async || !sql.run("SELECT 1 FROM pg_replication_slots WHERE active").await.is_empty();
    eventually("the slot is read", is_streaming).await;
    sql.run("INSERT INTO t SELECT generate_series(1, 20000)").await;
    // A MiB stands in for the GiB, which would take long to write.
    let rule = watch.quiet.get_mut("FaucetRetainingWal").expect("it is in the rules");
    *rule = rule.replace("2 ^ 30", "2 ^ 20");
    watch.until_alert("FaucetRetainingWal").await;

    dropper.feed("{\"id\":1}\nnot JSON\n").await;
    watch.until_alert("FaucetDropping").await;
    dropper.kill().await;
    watch.until_alert("FaucetDown").await;

    assert!(watch.quiet.is_empty(), "no fault was made for {:?}", watch.quiet.keys());
    let queries = dashboard_queries();
    assert!(!queries.is_empty());
    for query in queries {
        watch.until_data(&query).await;
    }
}
