//! The source's keys.

use std::collections::HashSet;

use faucet_common_amqp::{Arguments, Binding, ConnectionConfig, Queue, QueueType, check_name};
use faucet_core::Check;
use faucet_core::consume::{Bounds, Reading};
use faucet_core::record::Header;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Consumes RabbitMQ queues over AMQP 0-9-1. A message is acknowledged only after it is
/// delivered, filtered or dead-lettered.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RabbitmqSource {
    #[serde(flatten)]
    pub connection: ConnectionConfig,
    /// The queue to consume. It must exist, unless it is declared.
    #[schemars(length(min = 1))]
    pub queue: Option<String>,
    /// Several queues, in place of `queue`.
    #[schemars(extend("examples" = [["orders", "refunds"]]))]
    pub queues: Vec<String>,
    /// Create the queues if they are missing. While unset it is false, unless one of the seven
    /// keys below describes the queue.
    #[schemars(example = true)]
    pub declare_queue: Option<bool>,
    /// Whether a declared queue survives a broker restart.
    pub queue_durable: bool,
    /// A declared queue's type: the vhost's default unless set. Read a `stream` with the source
    /// `rabbitmq_stream`.
    pub queue_type: Option<QueueType>,
    /// A declared queue's arguments, such as `x-max-length`.
    pub queue_arguments: Arguments,
    /// Declare the queue for this connection alone. The broker deletes it, with its messages,
    /// when the connection ends.
    pub exclusive: bool,
    /// Declare a queue that the broker deletes, with its messages, when its last consumer leaves.
    pub auto_delete: bool,
    /// Declare a queue that the broker deletes after this long unused.
    #[schemars(range(min = 1))]
    pub queue_expires_ms: Option<u32>,
    /// The exchanges to bind each queue to.
    #[schemars(extend("examples" = [[{"exchange": "amq.topic", "routing_key": "orders.#"}]]))]
    pub bindings: Vec<Binding>,
    /// How queues are shared among tasks.
    pub consumer_mode: ConsumerMode,
    /// The number of connections: as few as `max_queues_per_task` allows, unless set.
    #[schemars(range(min = 1))]
    pub tasks: Option<usize>,
    /// The most queues on one connection in dedicated mode.
    #[schemars(range(min = 1))]
    pub max_queues_per_task: usize,
    /// What to do when a queue is deleted, locked or forbidden mid-run.
    pub on_queue_failure: OnQueueFailure,
    #[serde(flatten)]
    pub bounds: Bounds,
    /// The most messages in one batch. A partial batch never waits for more.
    #[schemars(range(min = 1))]
    pub batch_size: usize,
    /// The most unacknowledged messages for each consumer. While unset it is what the sink confirms
    /// in about two seconds, within `limits.max_buffered_bytes`.
    #[schemars(example = 1000)]
    pub prefetch: Option<u16>,
    /// The delivery limit of the quorum queues, or -1 for none. It changes nothing on the broker,
    /// and only says how soon a redelivered message is parked. While unset it is taken to be 2.
    #[schemars(range(min = -1), example = 20)]
    pub delivery_limit: Option<i64>,
    /// When a message is acknowledged.
    pub ack_mode: AckMode,
    #[serde(flatten)]
    pub reading: Reading,
    /// The consumer's name on the broker: generated unless set.
    #[schemars(length(min = 1))]
    pub consumer_tag: Option<String>,
    /// Consumer arguments, such as `x-priority`.
    pub consumer_arguments: Arguments,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConsumerMode {
    /// Each queue has one consumer and keeps its order. Queues are dealt round-robin to the tasks.
    Dedicated,
    /// Every task competes on every queue, in no order.
    Shared,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnQueueFailure {
    /// Fail the run.
    FailFast,
    /// Keep the other queues going, show it in `faucet_source_up`, and retry it.
    SkipAndContinue,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AckMode {
    /// After the sink confirms it: at least once.
    OnSinkConfirm,
    /// On receipt: at most once. This waives the delivery promise.
    Auto,
}

impl Default for RabbitmqSource {
    fn default() -> Self {
        Self {
            connection: ConnectionConfig::default(),
            queue: None,
            queues: Vec::new(),
            declare_queue: None,
            queue_durable: true,
            queue_type: None,
            queue_arguments: Arguments::default(),
            exclusive: false,
            auto_delete: false,
            queue_expires_ms: None,
            bindings: Vec::new(),
            consumer_mode: ConsumerMode::Dedicated,
            tasks: None,
            max_queues_per_task: 10,
            on_queue_failure: OnQueueFailure::FailFast,
            bounds: Bounds::default(),
            batch_size: 1000,
            prefetch: None,
            delivery_limit: None,
            ack_mode: AckMode::OnSinkConfirm,
            reading: Reading::default(),
            consumer_tag: None,
            consumer_arguments: Arguments::default(),
        }
    }
}

impl RabbitmqSource {
    pub(crate) fn queue_names(&self) -> Vec<String> {
        self.queue.iter().chain(&self.queues).cloned().collect()
    }

    fn fewest_tasks(&self) -> usize {
        self.queue_names().len().div_ceil(self.max_queues_per_task.max(1))
    }

    /// For each task, the indexes of the queues that it consumes.
    pub(crate) fn assignments(&self) -> Vec<Vec<usize>> {
        let (queues, tasks) = (self.queue_names().len(), self.tasks.unwrap_or(self.fewest_tasks()));
        let share = |task| match self.consumer_mode {
            ConsumerMode::Dedicated => (task..queues).step_by(tasks).collect(),
            ConsumerMode::Shared => (0..queues).collect(),
        };
        (0..tasks).map(share).collect()
    }

    /// The keys that are set and only make sense for a declared queue.
    fn describing_keys(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            ("queue_durable", !self.queue_durable),
            ("queue_type", self.queue_type.is_some()),
            ("queue_arguments", !self.queue_arguments.0.is_empty()),
            ("exclusive", self.exclusive),
            ("auto_delete", self.auto_delete),
            ("queue_expires_ms", self.queue_expires_ms.is_some()),
            ("bindings", !self.bindings.is_empty()),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key))
    }

    /// How to declare a queue, if the config asks for that.
    pub(crate) fn declaration<'a>(&'a self, name: &'a str) -> Option<Queue<'a>> {
        self.declare_queue.unwrap_or(self.describing_keys().next().is_some()).then(|| {
            let mut arguments = self.queue_arguments.table();
            if let Some(expires) = self.queue_expires_ms {
                arguments.set("x-expires".into(), Header::I64(expires.into()));
            }
            // Temporary queues are classic, whatever the vhost's default type is.
            let temporary = self.exclusive || self.auto_delete || !self.queue_durable;
            Queue {
                name,
                kind: self.queue_type.or(temporary.then_some(QueueType::Classic)),
                durable: self.queue_durable,
                exclusive: self.exclusive,
                auto_delete: self.auto_delete,
                arguments,
                bindings: &self.bindings,
            }
        })
    }

    /// A stream's depth never falls, so it says nothing of what is left to read.
    pub(crate) fn reads_streams(&self) -> bool {
        self.consumer_arguments.0.contains_key("x-stream-offset")
    }

    pub(crate) fn check_keys(&self, check: &mut Check) {
        self.connection.check(check);
        self.reading.check(check);
        self.check_queues(check);
        self.check_declaration(check);
        check_name(check, "consumer_tag", self.consumer_tag.as_deref().unwrap_or_default());
        if self.prefetch == Some(0) {
            check.error("prefetch", "0 means unlimited, which would hold the whole queue in memory; leave it unset, or give 1 to 65535");
        }
        if let Some(limit @ 0..2) = self.delivery_limit {
            check.warn(
                "delivery_limit",
                format!("with a limit of {limit}, a crash can make the broker drop messages; raise the queue's limit to 2 or more"),
            );
        }
        if self.ack_mode == AckMode::Auto {
            check.warn(
                "ack_mode",
                "auto acknowledges a message on receipt, so a crash or a failed sink loses it",
            );
        }
    }

    fn check_queues(&self, check: &mut Check) {
        if self.queue.is_some() != self.queues.is_empty() {
            check.error("queue", "set either queue or queues");
        }
        check_name(check, "queue", self.queue.as_deref().unwrap_or_default());
        let mut seen = HashSet::new();
        for (index, name) in self.queues.iter().enumerate() {
            let key = format!("queues[{index}]");
            check_name(check, &key, name);
            if name.is_empty() {
                check.error(&key, "a queue's name cannot be empty");
            } else if !seen.insert(name) {
                check.error(&key, format!("queue {name:?} is listed twice"));
            }
        }
        if self.consumer_mode == ConsumerMode::Shared
            && self.max_queues_per_task != Self::default().max_queues_per_task
        {
            check.warn(
                "max_queues_per_task",
                "it has no effect: in shared mode each task reads every queue",
            );
        }
        let (fewest, most) = (self.fewest_tasks(), self.queue_names().len());
        if self.consumer_mode == ConsumerMode::Dedicated
            && self.tasks.is_some_and(|tasks| !(fewest..=most).contains(&tasks))
        {
            check.error(
                "tasks",
                format!("in dedicated mode {most} queues need from {fewest} to {most} tasks; change tasks or max_queues_per_task, or set consumer_mode: shared"),
            );
        }
    }

    fn check_declaration(&self, check: &mut Check) {
        Binding::check_all(&self.bindings, "bindings", check);
        for key in self.describing_keys().filter(|_| self.declare_queue == Some(false)) {
            check.error(
                key,
                format!("{key} describes a queue to declare, but declare_queue is false"),
            );
        }
        if !self.queue_durable && !self.exclusive {
            check.warn(
                "queue_durable",
                "RabbitMQ 4.3 and later refuse a queue that is neither durable nor exclusive; use queue_expires_ms instead",
            );
        }
        match self.queue_type {
            Some(QueueType::Stream) => check.error(
                "queue_type",
                "read a stream with the source rabbitmq_stream, which keeps its position",
            ),
            Some(QueueType::Quorum)
                if self.exclusive || self.auto_delete || !self.queue_durable =>
            {
                check.error(
                    "queue_type",
                    "a quorum queue is durable, and cannot be exclusive or auto_delete",
                );
            }
            _ => {}
        }
        if self.exclusive
            && self.consumer_mode == ConsumerMode::Shared
            && self.assignments().len() > 1
        {
            check.error(
                "exclusive",
                "an exclusive queue belongs to one connection, so tasks cannot share it",
            );
        }
    }
}
