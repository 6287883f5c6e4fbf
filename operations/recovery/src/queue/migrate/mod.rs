//! `migrate`: makes queues anew on another broker or vhost, and moves their messages there.
//!
//! Declaring twice changes nothing, and a message leaves its old queue only once the new one has
//! confirmed it. So a run that is killed can be run again.

mod plan;

use std::collections::{HashMap, HashSet};

use faucet_common_amqp::wire::Request;
use faucet_common_amqp::{ConnectionConfig, Failure};
use faucet_core::consume::{Bounds, Mode};
use faucet_core::{Error, Pipeline, Result, Secret};
use faucet_source_rabbitmq::{RabbitmqSource, Survey};
use serde::Serialize;

use self::plan::{Declaration, Routes};
use super::management::{ListedQueue, Management};
use super::mover::Mover;
use super::report::Tally;
use super::survey::Settings;
use super::{Kind, Progress, Report, inlet};

/// Stands for the source in the names of inlets.
const FROM: &str = "migrate";
const QUEUES_PER_CONNECTION: usize = 50;

#[derive(Debug, Clone)]
pub struct Migration {
    pub from: ConnectionConfig,
    /// The management API of the broker that it is from.
    pub management_url: Secret,
    /// A glob, which the queues' names match.
    pub queues: String,
    pub to: ConnectionConfig,
    /// If unset, each keeps its own.
    pub kind: Option<Kind>,
    /// Go on moving what arrives, until stopped.
    pub follow: bool,
    /// The most messages to move in all.
    pub limit: Option<u64>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct MigrationReport {
    pub queues: Vec<Migrated>,
    pub exchanges: usize,
    pub bindings: usize,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Migrated {
    pub name: String,
    /// Its new type.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// The messages that were ready at the start.
    pub messages: u64,
    pub consumers: usize,
    pub bindings: usize,
    /// How the new queue differs from the old, as by each argument that its type lacks.
    pub changes: Vec<String>,
    /// Why it is not a queue to migrate.
    pub skipped: Option<String>,
    /// Why its messages stay where they are.
    pub failed: Option<String>,
}

impl Migrated {
    fn goes(&self) -> bool {
        self.skipped.is_none() && self.failed.is_none()
    }
}

struct Plan {
    queues: Vec<(Migrated, Option<Declaration>)>,
    routes: Routes,
}

impl Migration {
    /// A queue that cannot be made is reported, and the others go on.
    pub async fn run(&self, progress: &Progress) -> Result<MigrationReport> {
        let pattern = glob::Pattern::new(&self.queues).map_err(|error| {
            Error::config(format!("--queue is not a valid glob: {}", error.msg))
        })?;
        if self.from.identities() == self.to.identities() {
            return Err(Error::config(
                "--to-url names the vhost of --url, where the queues' names are taken; name another broker or vhost",
            ));
        }
        progress.count_by(Tally::Engine);
        progress
            .update(|report| (report.queue, report.dry_run) = (self.queues.clone(), self.dry_run));
        let (migration, own) = (self.clone(), progress.clone());
        let work = async move {
            let preparing = async {
                let mut plan = migration.plan(&pattern).await?;
                let login = migration.declare(&mut plan, &own).await?;
                Ok((plan, login))
            };
            let prepared: Option<Result<_>> = own.unless_aborted(preparing).await;
            let (plan, login) = prepared.unwrap_or_else(|| Err(Error::fatal("stopped at once")))?;
            migration.move_messages(&plan, login, &own).await?;
            Ok(plan)
        };
        let Plan { queues, routes } = progress.detach(work).await?;
        let queues = queues.into_iter().map(|(queue, _)| queue).collect();
        let (exchanges, bindings) = (routes.exchanges.len(), routes.bindings.len());
        Ok(MigrationReport { queues, exchanges, bindings, report: progress.report() })
    }

    async fn plan(&self, pattern: &glob::Pattern) -> Result<Plan> {
        let mut connection = self.from.dialer("queue")?.connect().await?;
        let (management, vhost) = (
            Management::new(&self.management_url, connection.server())?,
            connection.server().vhost.clone(),
        );
        connection.close().await;
        let mut listed = management.queues().await?;
        // A queue that is made meanwhile pushes another onto the next page as well.
        let mut names = HashSet::new();
        listed.retain(|queue| pattern.matches(&queue.name) && names.insert(queue.name.clone()));
        if listed.is_empty() {
            return Err(Error::fatal(format!(
                "no queue on vhost {vhost:?} matches {:?}; check the glob, and quote it",
                self.queues
            )));
        }
        let is_quorum = |queue: &&ListedQueue| queue.kind.as_deref() == Some("quorum");
        let parked: HashSet<_> =
            listed.iter().filter(is_quorum).map(|queue| format!("{}.parked", queue.name)).collect();
        let (exchanges, bindings) = (management.exchanges().await?, management.bindings().await?);

        connection = self.from.dialer("queue")?.connect().await?;
        let mut channel = Survey::closed(&mut connection, 1);
        let (mut queues, mut going) = (Vec::new(), Vec::new());
        for old in &listed {
            let mut queue = Migrated { name: old.name.clone(), ..Migrated::default() };
            let declaration = match plan::declaration(old, self.kind) {
                _ if parked.contains(&old.name) => {
                    Err("its messages go first into the queue that they were parked from")
                }
                declaration => declaration.map(|new| Declaration {
                    dead_letter_queues: plan::dead_letter_queues(old, &exchanges, &bindings),
                    ..new
                }),
            };
            match &declaration {
                Err(why) => queue.skipped = Some((*why).to_owned()),
                Ok(new) => {
                    (queue.kind, queue.changes) = (new.kind, new.changes.clone());
                    match refusal(channel.depth(&old.name).await)? {
                        Ok(Some(depth)) => {
                            (queue.messages, queue.consumers) =
                                (depth.ready as u64, depth.consumers)
                        }
                        Ok(None) => {}
                        Err(why) => queue.failed = Some(why),
                    }
                    going.push(old);
                }
            }
            queues.push((queue, declaration.ok()));
        }
        connection.close().await;
        Ok(Plan { queues, routes: plan::routes(&going, exchanges, bindings) })
    }

    /// Gives the user who is logged in there. A dry run only looks at what exists.
    async fn declare(&self, plan: &mut Plan, progress: &Progress) -> Result<Option<String>> {
        let mut connection = self.to.dialer("queue")?.connect().await?;
        let mut channel = Survey::closed(&mut connection, 1);
        let Routes { exchanges, bindings } = &plan.routes;
        let mut bindings_of = HashMap::<_, Vec<_>>::new();
        for exchange in exchanges.iter().filter(|_| !self.dry_run) {
            let (name, kind, arguments) = (&exchange.name, &exchange.kind, &exchange.arguments);
            let (auto_delete, internal) = (exchange.auto_delete, exchange.internal);
            let declare = Request::DefineExchange { name, kind, auto_delete, internal, arguments };
            if let Err(why) = refusal(channel.call(declare).await)? {
                progress.warn(format!(
                    "cannot declare exchange {name:?} as it is on the old broker: {why}"
                ));
            }
        }
        for binding in bindings {
            let (source, destination) = (&binding.source, &binding.destination);
            if binding.destination_type == "queue" {
                bindings_of.entry(destination.as_str()).or_default().push(binding);
                continue;
            }
            let (routing_key, arguments) = (&binding.routing_key, &binding.arguments);
            let bind = Request::BindExchange { destination, source, routing_key, arguments };
            if !self.dry_run
                && let Err(why) = refusal(channel.call(bind).await)?
            {
                progress.warn(format!(
                    "cannot bind exchange {destination:?} to exchange {source:?}: {why}"
                ));
            }
        }
        for (queue, declaration) in &mut plan.queues {
            let Some(Declaration { arguments, .. }) = declaration.as_ref().filter(|_| queue.goes())
            else {
                continue;
            };
            let (name, bindings) =
                (&queue.name, bindings_of.remove(queue.name.as_str()).unwrap_or_default());
            queue.bindings = bindings.len();
            if progress.is_stopped() {
                queue.failed = Some("the run was stopped".to_owned());
                continue;
            }
            let declare = Request::DeclareQueue {
                name,
                durable: true,
                exclusive: false,
                auto_delete: false,
                arguments,
            };
            let binds = bindings.iter().map(|binding| {
                let (exchange, routing_key) = (&binding.source, &binding.routing_key);
                Request::Bind { queue: name, exchange, routing_key, arguments: &binding.arguments }
            });
            let requests: Vec<_> =
                [declare].into_iter().chain(binds).filter(|_| !self.dry_run).collect();
            for request in requests {
                if let Err(why) = refusal(channel.call(request).await)? {
                    queue.failed = Some(format!("the new broker refuses it: {why}"));
                    break;
                }
            }
            let settings = Settings { arguments: arguments.clone(), ..Settings::default() };
            if let Some(most) = settings.room(0)
                && let Ok(Some(depth)) = refusal(channel.depth(name).await)?
                && depth.ready as u64 + queue.messages > most
            {
                queue.failed = Some(format!(
                    "the new queue holds {} and drops its oldest past {most}; make room in it",
                    depth.ready
                ));
            }
        }
        guard_dead_letters(&mut channel, &mut plan.queues).await?;
        let login = inlet::login(&connection);
        connection.close().await;
        Ok(login)
    }

    async fn move_messages(
        &self,
        plan: &Plan,
        login: Option<String>,
        progress: &Progress,
    ) -> Result<()> {
        let going: Vec<_> =
            plan.queues.iter().map(|(queue, _)| queue).filter(|queue| queue.goes()).collect();
        let total: u64 = going.iter().map(|queue| queue.messages).sum();
        progress.update(|report| report.total = total);
        if let Some(first) = going.iter().find(|queue| queue.consumers > 0) {
            let count = going.iter().filter(|queue| queue.consumers > 0).count();
            progress.warn(format!(
                "{count} of the queues have live consumers, such as {:?}: what they take stays on the old broker, out of order with what is moved",
                first.name
            ));
        }
        if self.dry_run {
            progress.update(|report| report.delivered = total.min(self.limit.unwrap_or(total)));
        }
        if self.dry_run || self.limit == Some(0) || going.is_empty() || progress.is_stopped() {
            return Ok(());
        }
        let queues: Vec<_> = going.iter().map(|queue| queue.name.clone()).collect();
        let source = RabbitmqSource {
            connection: self.from.clone(),
            queues: queues.clone(),
            max_queues_per_task: QUEUES_PER_CONNECTION,
            bounds: Bounds {
                mode: if self.follow { Mode::Streaming } else { Mode::Static },
                ..Bounds::default()
            },
            ..RabbitmqSource::default()
        };
        let mut pipeline = Pipeline::linear(
            "migrate",
            source,
            Mover::sink(&self.to, (FROM, None), login, progress),
        );
        pipeline.limit = self.limit;
        let result = pipeline.run(progress.engine()).await;
        progress.unless_aborted(Mover::clean_up(&self.to, FROM, &queues)).await;
        result
    }
}

/// The new broker drops a dead letter that has no queue there, and under a TTL every message may
/// become one.
async fn guard_dead_letters(
    channel: &mut Survey<'_>,
    queues: &mut [(Migrated, Option<Declaration>)],
) -> Result<()> {
    let going = queues.iter().map(|(queue, _)| queue).filter(|queue| queue.goes());
    let mut exists: HashMap<_, _> = going.map(|queue| (queue.name.clone(), true)).collect();
    for (queue, declaration) in queues {
        let Some(new) = declaration.as_ref().filter(|_| queue.goes()) else { continue };
        let Some(first) = new.dead_letter_queues.first() else { continue };
        for name in &new.dead_letter_queues {
            if !exists.contains_key(name) {
                exists.insert(name.clone(), refusal(channel.depth(name).await)?.is_ok());
            }
        }
        if new.dead_letter_queues.iter().any(|name| exists[name]) {
            continue;
        }
        let remark = format!(
            "the new broker would drop its dead letters, since it lacks queue {first:?}; migrate that too"
        );
        match new.arguments.get("x-message-ttl") {
            Some(_) => queue.failed = Some(remark),
            None => queue.changes.push(remark),
        }
    }
    Ok(())
}

/// The inner error is the broker's reason for a refusal, after which it still answers.
fn refusal<T>(answer: Result<T, Failure>) -> Result<Result<T, String>> {
    match answer {
        Ok(reply) => Ok(Ok(reply)),
        Err(Failure::Refused(refusal)) => Ok(Err(refusal.to_string())),
        Err(Failure::Broken(error)) => Err(error),
    }
}
