//! What can be learnt of a queue without taking a message from it.

use faucet_common_amqp::wire::{Refusal, Request};
use faucet_common_amqp::{Connection, Failure, QueueType};
use faucet_core::record::{Header, Table};
use faucet_core::{Error, Result};
use faucet_source_rabbitmq::Survey;

use super::management::Management;
use super::{Kind, Queue};

/// No queue can be made with this argument at -1, and no classic or quorum queue has it.
const IMPOSSIBLE: &str = "x-stream-max-segment-size-bytes";
/// More than any type of queue has arguments.
const MOST_QUESTIONS: usize = 24;

/// A queue's settings, as far as the broker tells them.
#[derive(Debug, Default)]
pub struct Settings {
    pub auto_delete: Option<bool>,
    pub arguments: Table,
}

impl Settings {
    /// AMQP has no call for them, but the refusal of a declaration names the first setting that
    /// differs and its value. So it declares the queue again and again, with what it has learnt.
    /// With no `kind` it stops before the arguments.
    pub async fn ask(survey: &mut Survey<'_>, name: &str, kind: Option<Kind>) -> Result<Self> {
        let (mut durable, mut settings) = (true, Self::default());
        let mut asked = Table(vec![(IMPOSSIBLE.into(), Header::I64(-1))]);
        if let Some(kind) = kind {
            asked.set("x-queue-type".into(), Header::String(kind.to_string().into()));
        }
        for _ in 0..MOST_QUESTIONS {
            let auto_delete = settings.auto_delete == Some(true);
            let (exclusive, arguments) = (false, &asked);
            let declare =
                Request::DeclareQueue { name, durable, exclusive, auto_delete, arguments };
            let refusal = match survey.call(declare).await {
                Err(Failure::Broken(error)) => return Err(error),
                Err(Failure::Refused(refusal)) => refusal,
                Ok(_) => return Ok(Self { auto_delete: Some(auto_delete), ..settings }),
            };
            match refusal.difference() {
                None => break,
                Some(("durable", _)) if durable => durable = false,
                Some(("durable", _)) => break,
                Some(("auto_delete", _)) => settings.auto_delete = Some(true),
                Some((argument, value)) => {
                    settings.auto_delete = Some(auto_delete);
                    let is_new = argument != IMPOSSIBLE && settings.get(argument).is_none();
                    if kind.is_none() || !is_new {
                        break;
                    }
                    settings.arguments.set(argument.into(), value.clone());
                    asked.set(argument.into(), value);
                }
            }
        }
        Ok(settings)
    }

    /// Adds what a policy says, if the user has named the management API.
    pub async fn add_policy(&mut self, queue: &Queue, connection: &mut Connection) -> Result<()> {
        let Some(url) = &queue.management_url else { return Ok(()) };
        let management = Management::new(url, connection.server())?;
        self.apply_policy(management.policy(&queue.name).await?);
        Ok(())
    }

    /// Of two numbers the lower holds, and of anything else the argument.
    fn apply_policy(&mut self, policy: Table) {
        for (key, value) in policy.0 {
            let name = format!("x-{key}");
            let is_lower =
                |own: &Header| own.as_i64().zip(value.as_i64()).is_some_and(|(a, b)| b < a);
            if self.get(&name).is_none_or(is_lower) {
                self.arguments.set(name.into(), value);
            }
        }
    }

    pub fn get(&self, argument: &str) -> Option<&Header> {
        self.arguments.get(argument)
    }

    pub fn max_length(&self) -> Option<u64> {
        self.get("x-max-length")?.as_i64()?.try_into().ok()
    }

    /// Whether a full queue refuses a message. Otherwise it drops its oldest.
    pub fn rejects_when_full(&self) -> bool {
        matches!(self.get("x-overflow"), Some(Header::String(how)) if how.starts_with(b"reject"))
    }

    /// Whether it drops its oldest past a number of bytes. AMQP does not tell how near that is.
    pub fn drops_by_bytes(&self) -> bool {
        self.get("x-max-length-bytes").is_some() && !self.rejects_when_full()
    }

    /// How many more messages it takes before it drops its oldest.
    pub fn room(&self, depth: u64) -> Option<u64> {
        Some(self.max_length().filter(|_| !self.rejects_when_full())?.saturating_sub(depth))
    }
}

/// The type of a queue that is to be read.
pub async fn kind(survey: &mut Survey<'_>, queue: &Queue) -> Result<Kind> {
    match survey.kind(&queue.name).await {
        Ok(Some(QueueType::Classic)) => Ok(Kind::Classic),
        Ok(Some(QueueType::Quorum)) => Ok(Kind::Quorum),
        Ok(Some(QueueType::Stream)) => Err(Error::fatal(format!(
            "{queue} is a stream, which reading does not change; read it with the source rabbitmq_stream"
        ))),
        Ok(None) => Err(Error::fatal(format!(
            "{queue} is neither a classic nor a quorum queue, so faucet cannot tell how to read it without harm"
        ))),
        Err(failure) => Err(explain(failure, queue, survey.connection)),
    }
}

/// How many messages are ready and how many consumers there are, unless the user may not ask.
pub async fn depth(survey: &mut Survey<'_>, queue: &Queue) -> Result<Option<(u64, usize)>> {
    match survey.depth(&queue.name).await {
        Ok(depth) => Ok(depth.map(|depth| (depth.ready as u64, depth.consumers))),
        Err(failure) => Err(explain(failure, queue, survey.connection)),
    }
}

pub fn explain(failure: Failure, queue: &Queue, connection: &Connection) -> Error {
    failure.explain(&format!("use {queue}"), |code| {
        let vhost = &connection.server().vhost;
        let cure = match std::path::Path::new(&queue.name).is_file() {
            true => {
                "it names a file; for a file of faucet's dead letters, use `faucet dlq inspect`"
            }
            false => "check its name and the URL",
        };
        (code == Refusal::NOT_FOUND)
            .then(|| format!("{queue} does not exist on vhost {vhost:?}; {cure}"))
    })
}
