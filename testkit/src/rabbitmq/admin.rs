//! Vhosts, users, policies and alarms.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::Value;

use super::erlang::binary;
use super::{Amqp, Node, Ports};
use crate::{Certificates, eventually};

/// Who the broker's log says made a change.
const ACTOR: &str = r#"<<"testkit">>"#;

/// An empty vhost on which `guest`, and the client certificate's user, may do anything.
#[derive(Debug, Clone)]
pub struct Vhost {
    pub name: String,
    pub ports: Ports,
}

impl Vhost {
    /// A new vhost on the shared node.
    pub async fn fresh() -> Self {
        Node::shared().await.vhost().await
    }

    pub async fn client(&self) -> Amqp {
        Amqp::connect(&self.url()).await
    }

    pub fn url(&self) -> String {
        self.url_at("amqp", self.ports.amqp)
    }

    pub fn tls_url(&self) -> String {
        self.url_at("amqps", self.ports.amqps)
    }

    pub fn stream_url(&self) -> String {
        self.url_at("rabbitmq-stream", self.ports.stream)
    }

    pub fn stream_tls_url(&self) -> String {
        self.url_at("rabbitmq-stream+tls", self.ports.stream_tls)
    }

    /// This vhost through another port, such as a proxy's.
    pub fn url_at(&self, scheme: &str, port: u16) -> String {
        format!("{scheme}://guest:guest@127.0.0.1:{port}/{}", self.name)
    }
}

impl Node {
    /// Makes a new vhost.
    pub async fn vhost(&self) -> Vhost {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test{}", MADE.fetch_add(1, Relaxed));
        self.eval(&format!("ok = rabbit_vhost:add({}, {ACTOR})", binary(&name))).await;
        self.allow_all("guest", &name).await;
        if self.options.tls {
            self.allow_all(Certificates::CLIENT_NAME, &name).await;
        }
        Vhost { name, ports: self.ports }
    }

    pub async fn add_user(&self, user: &str, password: &str) {
        self.change_users("add_user", &[user, password]).await;
    }

    pub async fn allow_all(&self, user: &str, vhost: &str) {
        self.set_permissions(user, vhost, [".*"; 3]).await;
    }

    /// The patterns are for configure, write and read.
    pub async fn set_permissions(&self, user: &str, vhost: &str, patterns: [&str; 3]) {
        self.change_users("set_permissions", &[&[user, vhost], &patterns[..]].concat()).await;
    }

    async fn change_users(&self, function: &str, arguments: &[&str]) {
        let arguments: Vec<String> = arguments.iter().map(|text| binary(text)).collect();
        let arguments = arguments.join(", ");
        self.eval(&format!("ok = rabbit_auth_backend_internal:{function}({arguments}, {ACTOR})"))
            .await;
    }

    /// Sets or replaces the vhost's one policy, such as `json!({"delivery-limit": 5})`, for the
    /// queues whose names match `pattern`.
    pub async fn set_queue_policy(&self, vhost: &str, pattern: &str, definition: &Value) {
        let texts = [vhost, "testkit", pattern, &definition.to_string(), "0", "queues"];
        let arguments = texts.map(binary).join(", ");
        self.eval(&format!("ok = rabbit_policy:parse_set({arguments}, {ACTOR})")).await;
    }

    /// Applies to the channels that open from now on, and is checked ten times a second.
    pub async fn set_consumer_timeout(&self, milliseconds: u64) {
        self.eval(&format!(
            "application:set_env(rabbit, channel_tick_interval, 100), \
             application:set_env(rabbit, consumer_timeout, {milliseconds})"
        ))
        .await;
    }

    /// Blocks every publisher on the node, and in its cluster.
    pub async fn raise_memory_alarm(&self) {
        self.set_memory_watermark("{absolute, 1}", true).await;
    }

    pub async fn clear_memory_alarm(&self) {
        self.set_memory_watermark("0.6", false).await;
    }

    async fn set_memory_watermark(&self, watermark: &str, alarmed: bool) {
        self.eval(&format!("vm_memory_monitor:set_vm_memory_high_watermark({watermark})")).await;
        eventually("the alarm has changed", async || {
            self.eval("rabbit_alarm:get_alarms()").await.contains("memory") == alarmed
        })
        .await;
    }
}
