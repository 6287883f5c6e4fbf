use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use faucet_core::{Error, Result, Secret};
use faucet_recovery::queue::{Kind, Migrated, Migration, MigrationReport, Progress, connection};
use indexmap::IndexMap;
use indicatif::HumanCount;

use super::{Broker, Verb, show};
use crate::console;
use crate::runner::Report as Output;

/// The most queues that are named for one remark.
const MOST_NAMES: usize = 5;

#[derive(Args)]
#[command(mut_arg("management_url", |url| url.required(true)))]
pub struct Migrate {
    #[command(flatten)]
    broker: Broker,
    /// The queues to migrate, as a quoted glob such as 'orders.*'
    #[arg(long, value_name = "GLOB", value_parser = NonEmptyStringValueParser::new())]
    queue: String,
    /// The broker and vhost that get them; the variable keeps it out of `ps`
    #[arg(long, env = "TARGET_AMQP_URL", hide_env_values = true, value_name = "URL")]
    to_url: String,
    /// The type of the new queues; each keeps its own unless this is set
    #[arg(long, value_name = "TYPE")]
    queue_type: Option<QueueType>,
    /// Go on moving the messages that arrive, until stopped
    #[arg(long, conflicts_with = "dry_run")]
    follow: bool,
    /// Move at most this many messages in all
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Only show what would be declared and moved, and what would change
    #[arg(long)]
    dry_run: bool,
    /// The form of the summary
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum QueueType {
    Classic,
    Quorum,
}

impl Migrate {
    pub async fn execute(self) -> Result<()> {
        let migration = Migration {
            from: connection("--url", &self.broker.url)?,
            management_url: Secret::new(self.broker.management_url.unwrap_or_default()),
            queues: self.queue,
            to: connection("--to-url", &self.to_url)?,
            kind: self
                .queue_type
                .map(|kind| if kind == QueueType::Quorum { Kind::Quorum } else { Kind::Classic }),
            follow: self.follow,
            limit: self.limit,
            dry_run: self.dry_run,
        };
        let progress = Progress::default();
        let result = show::watch(Verb::Migrate, false, &progress, migration.run(&progress)).await;
        let done = result.or_else(|error| {
            show::summary(Verb::Migrate, false, &progress.report(), self.output, false)
                .and(Err(error))
        })?;
        remarks(&done.queues).iter().for_each(|remark| console::warning(remark));
        match self.output {
            Output::Json => {
                console::print(serde_json::to_string(&done).expect("its keys are text"))?
            }
            Output::Text => console::note(&in_words(&done)),
        }
        match done.queues.iter().filter(|queue| queue.failed.is_some()).count() {
            0 => Ok(()),
            count => Err(Error::fatal(format!(
                "{count} of the queues cannot be migrated yet; remove the cause, and run this again"
            ))),
        }
    }
}

/// Each remark once, with the queues that it is about.
fn remarks(queues: &[Migrated]) -> Vec<String> {
    let mut about = IndexMap::<String, Vec<String>>::new();
    for queue in queues {
        let skipped = queue.skipped.iter().map(|why| format!("skipped: {why}"));
        let failed = queue.failed.iter().map(|why| format!("not moved: {why}"));
        for remark in queue.changes.iter().cloned().chain(skipped).chain(failed) {
            about.entry(remark).or_default().push(format!("{:?}", queue.name));
        }
    }
    let line = |(remark, names): (String, Vec<String>)| match names
        .split_at(names.len().min(MOST_NAMES))
    {
        (shown, []) => format!("{}: {remark}", shown.join(", ")),
        (shown, rest) => format!("{} and {} more: {remark}", shown.join(", "), rest.len()),
    };
    about.into_iter().map(line).collect()
}

fn in_words(MigrationReport { queues, exchanges, bindings, report }: &MigrationReport) -> String {
    let made =
        queues.iter().filter(|queue| queue.skipped.is_none() && queue.failed.is_none()).count();
    let (dry, would) = if report.dry_run { (" (dry run)", "would be ") } else { ("", "") };
    let count = |count: u64, thing| {
        format!("{} {thing}{}", HumanCount(count), if count == 1 { "" } else { "s" })
    };
    format!(
        "migrate{dry}: {} after {:.2} s: {}, {} and {} {would}declared, {} {would}moved",
        if report.stopped { "stopped" } else { "finished" },
        report.seconds,
        count(made as u64, "queue"),
        count(*exchanges as u64, "exchange"),
        count(*bindings as u64, "binding"),
        count(report.delivered, "message"),
    )
}
