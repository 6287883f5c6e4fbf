//! The sink's keys.

use faucet_common_amqp::{
    Arguments, Binding, ConnectionConfig, ExchangeKind, Queue, QueueType, check_name,
};
use faucet_core::codec::Compression;
use faucet_core::outgoing::MessageShape;
use faucet_core::policy::Seconds;
use faucet_core::{Check, Path, Template, Upstream};
use schemars::JsonSchema;
use serde::Deserialize;

/// Publishes each record to a RabbitMQ exchange over AMQP 0-9-1. A row is delivered when the
/// broker confirms it, and one that the broker returns or refuses fails alone.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RabbitmqSink {
    #[serde(flatten)]
    pub connection: ConnectionConfig,
    /// The exchange, as a template. With the default, `""`, the routing key is the name of the
    /// destination queue.
    pub exchange: Template,
    /// Declare the exchange, durable. Otherwise it must exist.
    pub exchange_kind: Option<ExchangeKind>,
    /// The routing key, as fixed text or a template. With none of the three routing keys, a named
    /// exchange gets the source message's key, else an empty one.
    pub routing_key: Option<Template>,
    /// Route by the value of this top-level field.
    pub routing_key_field: Option<String>,
    /// Route by the first match of this JSONPath.
    pub routing_key_jsonpath: Option<Path>,
    #[serde(flatten)]
    pub shape: MessageShape,
    /// How each body is compressed, which also sets `content_encoding`. While unset, a body keeps
    /// the compression that it came with, unless `value_format` or `value_field` is set.
    pub compression: Option<Compression>,
    /// Publish with delivery mode 2, so that a durable queue keeps the message through a restart.
    pub persistent: bool,
    /// Make a message that reaches no queue that row's error. It has no effect without `confirm`.
    pub mandatory: bool,
    /// Count a row as delivered only when the broker acknowledges it.
    pub confirm: bool,
    /// The rows in one confirm group. With 0, each batch from the pipeline is one group.
    pub batch_size: usize,
    /// The most rows unconfirmed at once. Groups overlap up to it.
    #[schemars(range(min = 1))]
    pub max_in_flight: usize,
    /// The time allowed for one group's publishes and confirms. Then only its unconfirmed rows
    /// fail, as `timeout`. It is also how long a full queue is waited for while it takes nothing.
    pub publish_timeout_secs: Seconds,
    /// Durable queues to create first.
    pub declare_queues: Vec<DeclaredQueue>,
    /// Publish a record's own `CC` and `BCC`, and add no content type. It is for `redrive` and
    /// `faucet queue`, which set them themselves.
    #[serde(skip)]
    pub keeps_copies: bool,
    /// Publish to a record's own exchange, with its own delivery mode and `user_id`. It is for
    /// `faucet queue`, which sets them itself.
    #[serde(skip)]
    pub verbatim: bool,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclaredQueue {
    /// The queue's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The queue's type: the vhost's default unless set.
    #[serde(rename = "type")]
    pub kind: Option<QueueType>,
    /// Queue arguments, such as `x-max-length`.
    #[serde(default)]
    pub arguments: Arguments,
    /// The exchanges to bind it to.
    #[serde(default)]
    pub bindings: Vec<Binding>,
}

impl Default for RabbitmqSink {
    fn default() -> Self {
        Self {
            connection: ConnectionConfig::default(),
            exchange: Template::default(),
            exchange_kind: None,
            routing_key: None,
            routing_key_field: None,
            routing_key_jsonpath: None,
            shape: MessageShape::default(),
            compression: None,
            persistent: true,
            mandatory: true,
            confirm: true,
            batch_size: 1000,
            max_in_flight: 4000,
            publish_timeout_secs: Seconds::new(60),
            declare_queues: Vec::new(),
            keeps_copies: false,
            verbatim: false,
        }
    }
}

impl DeclaredQueue {
    pub(crate) fn declaration(&self) -> Queue<'_> {
        let durable = Queue::durable(&self.name, self.kind, self.arguments.table());
        Queue { bindings: &self.bindings, ..durable }
    }
}

impl RabbitmqSink {
    /// The queue that every row goes to through the default exchange, if there is one.
    pub fn fixed_queue(&self) -> Option<&str> {
        self.routing_key.as_ref()?.as_fixed().filter(|_| self.exchange.as_fixed() == Some(""))
    }

    /// The exchange that every row goes to, if there is one.
    pub(crate) fn fixed_exchange(&self) -> Option<&str> {
        self.exchange.as_fixed().filter(|_| !self.verbatim)
    }

    /// Whichever of the three routing keys are set, each as a template.
    pub(crate) fn routing_keys(&self) -> impl Iterator<Item = Template> {
        let paths = self
            .routing_key_field
            .as_deref()
            .map(Path::field)
            .into_iter()
            .chain(self.routing_key_jsonpath.clone());
        self.routing_key.clone().into_iter().chain(paths.map(Template::from))
    }

    pub(crate) fn check_keys(&self, upstream: &Upstream, check: &mut Check) {
        self.connection.check(check);
        self.shape.check(check);
        if self.compression.is_some() {
            self.shape.check_compression(check);
        }
        self.check_route(upstream, check);
        for (name, cure) in
            [("delivery_mode", "set persistent instead"), ("subject", "only streams have it")]
        {
            if self.shape.properties.contains_key(name) {
                check.error(
                    &format!("properties.{name}"),
                    format!("this sink does not set {name}; {cure}"),
                );
            }
        }
        self.shape.headers.keys().for_each(|name| check_name(check, "headers", name));
        for (index, queue) in self.declare_queues.iter().enumerate() {
            check_name(check, &format!("declare_queues[{index}].name"), &queue.name);
            Binding::check_all(
                &queue.bindings,
                &format!("declare_queues[{index}].bindings"),
                check,
            );
        }
        check.positive("publish_timeout_secs", self.publish_timeout_secs);
        if !self.confirm {
            check.warn(
                "confirm",
                "a row counts as delivered once it is sent, so a crash or a missing route loses it",
            );
        } else if !self.mandatory {
            check.warn("mandatory", "the broker discards a message that reaches no queue, and the row counts as delivered");
        }
    }

    fn check_route(&self, upstream: &Upstream, check: &mut Check) {
        let keys: Vec<_> = self.routing_keys().collect();
        let exchange = self.exchange.as_fixed();
        let fixed_key = self.routing_key.as_ref().and_then(Template::as_fixed);
        check_name(check, "exchange", exchange.unwrap_or_default());
        check_name(check, "routing_key", fixed_key.unwrap_or_default());
        check.no_template(
            "routing_key_field",
            self.routing_key_field.as_deref().unwrap_or_default(),
        );
        if keys.len() > 1 {
            let key = if self.routing_key_jsonpath.is_some() {
                "routing_key_jsonpath"
            } else {
                "routing_key_field"
            };
            check.error(
                key,
                "set at most one of routing_key, routing_key_field and routing_key_jsonpath",
            );
        }
        match (exchange, self.exchange_kind) {
            (Some(""), Some(_)) => check.error(
                "exchange_kind",
                "the default exchange \"\" cannot be declared; name an exchange",
            ),
            (None, Some(_)) => check.error(
                "exchange_kind",
                "a templated exchange cannot be declared; create each one first",
            ),
            _ => {}
        }
        if exchange != Some("") {
            return self.check_bindings(&keys, upstream, check);
        }
        if keys.is_empty() || fixed_key == Some("") {
            check.error("routing_key", "the default exchange \"\" needs the destination queue's name: set routing_key, routing_key_field or routing_key_jsonpath, or name an exchange");
        }
        let reads_here = |broker: &String| upstream.reads().any(|uri| uri.starts_with(broker));
        if fixed_key.is_some_and(|queue| self.is_read(queue, upstream))
            || (keys.iter().any(is_own_queue)
                && self.connection.queue_uris("").iter().any(reads_here))
        {
            check.error("routing_key", "the pipeline reads this same queue, so it would feed its own input; publish to another");
        }
    }

    /// Refuses a binding of its own making by which every row would come back.
    fn check_bindings(&self, keys: &[Template], upstream: &Upstream, check: &mut Check) {
        let takes_all = |queue: &DeclaredQueue, binding: &Binding| {
            let is_bound = |key: &Template| {
                key.as_fixed().or(is_own_queue(key).then_some(&queue.name))
                    == Some(&binding.routing_key)
            };
            Some(&*binding.exchange) == self.exchange.as_fixed()
                && match binding.exchange_kind.or(self.exchange_kind) {
                    Some(ExchangeKind::Fanout) => true,
                    Some(ExchangeKind::Topic) if binding.routing_key == "#" => true,
                    _ => binding.arguments.0.is_empty() && keys.iter().any(is_bound),
                }
        };
        for (index, queue) in self.declare_queues.iter().enumerate() {
            if self.is_read(&queue.name, upstream)
                && queue.bindings.iter().any(|binding| takes_all(queue, binding))
            {
                check.error(
                    &format!("declare_queues[{index}].bindings"),
                    "the pipeline reads this same queue, so with this binding it would feed its own input",
                );
            }
        }
    }

    fn is_read(&self, queue: &str, upstream: &Upstream) -> bool {
        upstream.reads_any(&self.connection.queue_uris(queue))
    }
}

/// Whether a routing key is the name of the queue that the record came from.
fn is_own_queue(key: &Template) -> bool {
    key.as_lone_path().and_then(Path::metadata_name) == Some("queue")
}
