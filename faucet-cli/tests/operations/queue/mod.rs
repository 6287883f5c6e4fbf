//! `faucet queue`. `FAUCET_TEST_FULL=1` gives these tests their full sizes, and `FAUCET_TEST_BINARY`
//! another build to run.

mod inspect;
mod interruptions;
mod looking;
mod migrate;
mod sending;

use std::collections::HashSet;

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::message::Delivery;
use faucet_testkit::{
    Amqp, Faucet, Finished, Node, QueueKind, Running, Vhost, assert_ids, eventually,
};
use serde_json::{Value, json};

const KINDS: [QueueKind; 2] = [QueueKind::Classic, QueueKind::Quorum];

fn size(usual: u64, full: u64) -> u64 {
    if std::env::var_os("FAUCET_TEST_FULL").is_some() { full } else { usual }
}

/// A vhost with the queues `in` and `out`.
struct Rig {
    vhost: Vhost,
    amqp: Amqp,
    faucet: Faucet,
}

impl Rig {
    async fn new(kind: QueueKind, arguments: Value) -> Self {
        Self::on(Vhost::fresh().await, kind, arguments).await
    }

    async fn on(vhost: Vhost, kind: QueueKind, arguments: Value) -> Self {
        let amqp = vhost.client().await;
        amqp.declare_queue_with("in", kind, arguments).await;
        amqp.declare_queue("out", QueueKind::Classic).await;
        let binary = std::env::var("FAUCET_TEST_BINARY");
        let faucet = binary.map_or_else(|_| crate::faucet(), Faucet::new);
        Self { faucet: faucet.env("AMQP_URL", vhost.url()), vhost, amqp }
    }

    /// A quorum queue has the lowest delivery limit that faucet promises to respect.
    async fn fragile(kind: QueueKind) -> Self {
        let is_quorum = kind == QueueKind::Quorum;
        Self::new(kind, if is_quorum { json!({"x-delivery-limit": 2}) } else { json!({}) }).await
    }

    /// Every third has the tenant `a`.
    async fn fill(&self, count: u64) {
        self.amqp.publish("in", (1..=count).map(order)).await;
    }

    fn start(&self, command: &str, more: &[&str]) -> Running {
        self.faucet.spawn(&[&["queue", command, "--queue", "in"], more].concat())
    }

    async fn run(&self, command: &str, more: &[&str]) -> Finished {
        self.start(command, more).wait().await
    }

    async fn until_depth(&self, queue: &str, depth: u64) {
        eventually("the messages are there", async || self.amqp.depth(queue).await as u64 == depth)
            .await;
    }
}

const TENANT_A: &str = r#".tenant == "a""#;

fn order(id: u64) -> String {
    json!({"id": id, "tenant": if is_a(&id) { "a" } else { "b" }}).to_string()
}

fn is_a(id: &u64) -> bool {
    id.is_multiple_of(3)
}

/// Repeats aside, the ids came in this order.
#[track_caller]
fn assert_first_arrivals(ids: &[u64], expected: impl IntoIterator<Item = u64>) {
    let mut seen = HashSet::new();
    assert_ids(&Vec::from_iter(ids.iter().copied().filter(|id| seen.insert(*id))), expected);
}

async fn assert_no_inlet(vhost: &Vhost) {
    let names = format!(
        "[binary_to_list(element(4, element(2, X))) || X <- rabbit_exchange:list(<<\"{}\">>)]",
        vhost.name
    );
    let names = Node::shared().await.eval(&names).await;
    assert!(names.contains("amq.topic") && !names.contains("faucet"), "{names}");
}

fn found(run: &Finished) -> Vec<Value> {
    run.assert_success().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn found_ids(run: &Finished) -> Vec<u64> {
    found(run).iter().map(|line| line["body"]["id"].as_u64().unwrap()).collect()
}

fn object(run: &Finished) -> Value {
    serde_json::from_str(&run.assert_success().stdout).unwrap()
}

/// All of a message that a consumer should find unchanged.
fn essence(messages: Vec<Delivery>) -> Vec<(Vec<u8>, String, BasicProperties)> {
    messages
        .into_iter()
        .map(|own| (own.data, own.routing_key.to_string(), own.properties))
        .collect()
}
