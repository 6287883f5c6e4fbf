//! Exchanges, queues and bindings: declared only when asked, and otherwise only checked.

use faucet_core::json::Literal;
use faucet_core::record::{Header, Table};
use faucet_core::{Check, Error};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::wire::{Reason, Refusal, Reply, Request};
use crate::{Connection, Failure, check_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueType {
    Classic,
    Quorum,
    Stream,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Arguments(pub IndexMap<String, Literal>);

impl Arguments {
    pub fn table(&self) -> Table {
        Table(
            self.0
                .iter()
                .map(|(name, value)| (name.as_str().into(), Header::from_json(value.json())))
                .collect(),
        )
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    /// The exchange to bind the queue to.
    #[schemars(length(min = 1))]
    pub exchange: String,
    /// The key, or for a topic exchange the pattern.
    #[serde(default)]
    pub routing_key: String,
    /// Declare the exchange, durable. Otherwise it must exist.
    pub exchange_kind: Option<ExchangeKind>,
    /// What a headers exchange matches on.
    #[serde(default)]
    pub arguments: Arguments,
}

/// A queue to declare.
#[derive(Debug, Clone)]
pub struct Queue<'a> {
    pub name: &'a str,
    pub kind: Option<QueueType>,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
    pub bindings: &'a [Binding],
}

impl<'a> Queue<'a> {
    pub fn durable(name: &'a str, kind: Option<QueueType>, arguments: Table) -> Self {
        Self {
            name,
            kind,
            durable: true,
            exclusive: false,
            auto_delete: false,
            arguments,
            bindings: &[],
        }
    }
}

impl Binding {
    pub fn check_all(bindings: &[Self], key: &str, check: &mut Check) {
        for (index, binding) in bindings.iter().enumerate() {
            check_name(check, &format!("{key}[{index}].exchange"), &binding.exchange);
            check_name(check, &format!("{key}[{index}].routing_key"), &binding.routing_key);
        }
    }
}

impl Failure {
    /// From RabbitMQ 4.2.6 on a passive declare needs a permission, which is checked first. So this
    /// answer to one says nothing of whether the queue or exchange exists.
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused(Refusal { code: Refusal::FORBIDDEN, .. }))
    }

    /// The error for a user: `what` was refused for the broker's reason, unless `advice` has
    /// better words for that reply code.
    pub fn explain(self, what: &str, advice: impl FnOnce(u16) -> Option<String>) -> Error {
        let refusal = match self {
            Self::Broken(error) => return error,
            Self::Refused(refusal) => refusal,
        };
        if refusal.code == Refusal::NOT_FOUND && !refusal.is_missing() {
            return Error::connection(format!("cannot {what}: {refusal}"));
        }
        Error::fatal(advice(refusal.code).unwrap_or_else(|| {
            let cure = match refusal.reason {
                Reason::ExclusiveConsumer => "; stop its exclusive consumer",
                Reason::Permission => "; grant that permission with rabbitmqctl set_permissions",
                Reason::TopicPermission => "; grant it with rabbitmqctl set_topic_permissions",
                Reason::Locked => "; it belongs to another connection",
                Reason::Inequivalent => {
                    "; it exists with other settings, so match them or do not declare it"
                }
                _ => "",
            };
            format!("cannot {what}: {refusal}{cure}")
        }))
    }
}

impl Connection {
    pub async fn open_channel(&mut self, channel: u16) -> Result<(), Error> {
        self.expect(channel, Request::OpenChannel, "open a channel").await
    }

    /// A call with no advice of its own for a refusal.
    pub async fn expect(
        &mut self,
        channel: u16,
        request: Request<'_>,
        what: &str,
    ) -> Result<(), Error> {
        self.call(channel, request)
            .await
            .map(drop)
            .map_err(|failure| failure.explain(what, |_| None))
    }

    /// Declares an exchange, or with no `kind` checks that it exists. If the user may not look, it
    /// is taken to exist, and `channel` is a new one.
    pub async fn ensure_exchange(
        &mut self,
        channel: u16,
        name: &str,
        kind: Option<ExchangeKind>,
    ) -> Result<(), Error> {
        let kind = kind.map(|kind| match kind {
            ExchangeKind::Direct => "direct",
            ExchangeKind::Fanout => "fanout",
            ExchangeKind::Topic => "topic",
            ExchangeKind::Headers => "headers",
        });
        let declared = self.call(channel, Request::DeclareExchange { name, kind }).await;
        if kind.is_none() && declared.as_ref().is_err_and(Failure::is_forbidden) {
            return self.open_channel(channel).await;
        }
        declared.map(drop).map_err(|failure| {
            failure.explain(&format!("use exchange {name:?}"), |code| {
                (code == Refusal::NOT_FOUND).then(|| self.no_exchange(name))
            })
        })
    }

    /// What to tell a user whose exchange is missing.
    pub fn no_exchange(&self, name: &str) -> String {
        format!(
            "exchange {name:?} does not exist on vhost {:?}; create it, or set exchange_kind to declare it",
            self.server().vhost
        )
    }

    /// How many messages are ready in a queue, which must exist.
    pub async fn queue_depth(&mut self, channel: u16, name: &str) -> Result<u32, Failure> {
        match self.call(channel, Request::InspectQueue { name }).await? {
            Reply::Queue { ready, .. } => Ok(ready),
            _ => Ok(0),
        }
    }

    pub async fn declare_queue(&mut self, channel: u16, queue: Queue<'_>) -> Result<(), Error> {
        let Queue { name, kind, durable, exclusive, auto_delete, mut arguments, bindings } = queue;
        if let Some(kind) = kind {
            let kind = match kind {
                QueueType::Classic => "classic",
                QueueType::Quorum => "quorum",
                QueueType::Stream => "stream",
            };
            arguments.set("x-queue-type".into(), Header::String(kind.into()));
        }
        let declare =
            Request::DeclareQueue { name, durable, exclusive, auto_delete, arguments: &arguments };
        self.expect(channel, declare, &format!("declare queue {name:?}")).await?;
        for Binding { exchange, routing_key, exchange_kind, arguments } in bindings {
            self.ensure_exchange(channel, exchange, *exchange_kind).await?;
            let bind =
                Request::Bind { queue: name, exchange, routing_key, arguments: &arguments.table() };
            self.expect(channel, bind, &format!("bind queue {name:?} to exchange {exchange:?}"))
                .await?;
        }
        Ok(())
    }
}
