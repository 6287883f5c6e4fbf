mod migrate;
mod show;

use std::io::{self, Write};
use std::ops::ControlFlow;

use clap::builder::NonEmptyStringValueParser as Name;
use clap::{ArgGroup, Args, Subcommand};
use faucet_core::{Error, Result, Secret};
use faucet_recovery::queue::{Destination, Progress, Queue, Selection, Transfer, connection};
pub use show::Verb;

use crate::console;
use crate::runner::Report as Output;

#[derive(Subcommand)]
pub enum QueueCommand {
    /// Count a queue's messages by where they came from, why and when
    Inspect(Inspect),
    /// Print the messages that match, as JSON Lines of {body, meta}
    Search(Search),
    /// Copy messages to another queue or to an archive, and leave the queue as it was
    Copy(Copy),
    /// Move messages to another queue, with their properties and routing keys
    Move(Move),
    /// Save the messages that match to an archive, and then delete them
    Delete(Delete),
    /// Publish the messages of an archive to a queue
    #[cfg(feature = "source-file")]
    Restore(Restore),
    /// Make queues anew on another broker, with their bindings, and move their messages there
    Migrate(migrate::Migrate),
}

impl QueueCommand {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Inspect(command) => command.execute().await,
            Self::Search(command) => command.execute().await,
            Self::Copy(command) => command.execute().await,
            Self::Move(command) => command.execute().await,
            Self::Delete(command) => command.execute().await,
            #[cfg(feature = "source-file")]
            Self::Restore(command) => command.execute().await,
            Self::Migrate(command) => command.execute().await,
        }
    }
}

#[derive(Args)]
pub struct Broker {
    /// The broker, as amqp://user:password@host:5672/vhost; the variable keeps it out of `ps`
    #[arg(long, env = "AMQP_URL", hide_env_values = true)]
    url: String,
    /// Its management API, as http://host:15672, which tells of policies and bindings
    #[arg(long, env = "MANAGEMENT_URL", hide_env_values = true, value_name = "URL")]
    management_url: Option<String>,
}

impl Broker {
    fn queue(self, name: String) -> Result<Queue> {
        let management_url = self.management_url.map(Secret::new);
        Ok(Queue { management_url, ..Queue::new(connection("--url", &self.url)?, name) })
    }
}

// The arguments of every command that goes through a queue.
#[derive(Args)]
pub struct Matches {
    #[command(flatten)]
    broker: Broker,
    /// The queue to read
    #[arg(long, value_parser = Name::new())]
    queue: String,
    /// A jq condition on the decoded body, with $meta, as in '.tenant == "acme"'
    #[arg(long = "where", value_name = "JQ")]
    condition: Option<String>,
    /// Take at most this many matches
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Go through a quorum queue that has a TTL, though its messages then live longer
    #[arg(long)]
    restart_ttl: bool,
}

impl Matches {
    fn parts(self) -> Result<(Queue, Selection)> {
        let Self { broker, queue, condition, limit, restart_ttl } = self;
        Ok((Queue { restart_ttl, ..broker.queue(queue)? }, Selection { condition, limit }))
    }
}

// The arguments of every command that sends matches somewhere.
#[derive(Args)]
pub struct Sending {
    /// Only count the matches and show the first, with any edit as a diff
    #[arg(long)]
    dry_run: bool,
    /// Send at most this many messages a second
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// The form of the summary
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.001);
    rate.ok_or("expected a number of messages a second, from 0.001")
}

impl Sending {
    pub async fn send(
        self,
        verb: Verb,
        matches: Matches,
        to: Destination,
        edit: Option<String>,
    ) -> Result<()> {
        let (Self { dry_run, rate, output }, (queue, selection)) = (self, matches.parts()?);
        let is_choosy = selection.condition.is_some();
        let transfer = Transfer { to, selection, keeps: verb == Verb::Copy, edit, dry_run, rate };
        let progress = Progress::default();
        let result =
            show::watch(verb, is_choosy, &progress, queue.transfer(&transfer, &progress)).await;
        let report = progress.report();
        show::summary(verb, is_choosy, &report, output, result.is_ok())?;
        result?;
        match report.refused {
            refused @ 1.. if verb != Verb::Redrive => {
                Err(Error::fatal(format!("the destination refused {refused} of the matches")))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    matches: Matches,
    /// Also count by the values of this jq program, as in .tenant
    #[arg(long, value_name = "JQ")]
    by: Option<String>,
    /// Print every count, as one object
    #[arg(long)]
    json: bool,
}

impl Inspect {
    async fn execute(self) -> Result<()> {
        let ((queue, selection), progress) = (self.matches.parts()?, Progress::default());
        let inspecting = queue.inspect(&selection, self.by.as_deref(), &progress);
        let inspection = show::watch(Verb::Inspect, false, &progress, inspecting).await?;
        show::reasons(Verb::Inspect, &inspection.report);
        console::print(match self.json {
            true => serde_json::to_string(&inspection).expect("its keys are text"),
            false => inspection.to_string(),
        })
    }
}

#[derive(Args)]
pub struct Search {
    #[command(flatten)]
    matches: Matches,
}

impl Search {
    async fn execute(self) -> Result<()> {
        let ((queue, selection), progress) = (self.matches.parts()?, Progress::default());
        let write = |lines: &[u8]| match io::stdout().lock().write_all(lines) {
            Ok(()) => Ok(ControlFlow::Continue(())),
            // A reader that has seen enough, as `head` does, is no error.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
            Err(error) => Err(Error::fatal(format!("cannot write to stdout: {error}"))),
        };
        let searching = queue.search_into(&selection, write, &progress);
        let result = show::watch(Verb::Search, true, &progress, searching).await;
        show::summary(Verb::Search, true, &progress.report(), Output::Text, result.is_ok())?;
        result.map(drop)
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("destination").required(true))]
pub struct Copy {
    #[command(flatten)]
    matches: Matches,
    /// The queue that gets the copies
    #[arg(long, value_name = "QUEUE", value_parser = Name::new(), group = "destination")]
    to: Option<String>,
    /// The broker and vhost of that queue, if they are others
    #[arg(long, value_name = "URL", conflicts_with = "to_file")]
    to_url: Option<String>,
    /// A new archive, such as orders.backup.zst, which `faucet queue restore` reads
    #[arg(long, value_name = "FILE", value_parser = Name::new(), group = "destination")]
    to_file: Option<String>,
    #[command(flatten)]
    sending: Sending,
}

impl Copy {
    async fn execute(self) -> Result<()> {
        let to = match self.to_file {
            Some(path) if path == "-" => {
                return Err(Error::config(
                    "--to-file needs a file; to print messages, use `faucet queue search`",
                ));
            }
            Some(path) => Destination::Archive(path),
            None => to_queue(self.to.unwrap_or_default(), self.to_url)?,
        };
        self.sending.send(Verb::Copy, self.matches, to, None).await
    }
}

fn to_queue(name: String, url: Option<String>) -> Result<Destination> {
    let broker = url.map(|url| connection("--to-url", &url).map(Box::new)).transpose()?;
    Ok(Destination::Queue { name, broker })
}

#[derive(Args)]
pub struct Move {
    #[command(flatten)]
    matches: Matches,
    /// The queue that gets the matches
    #[arg(long, value_name = "QUEUE", value_parser = Name::new())]
    to: String,
    /// The broker and vhost of that queue, if they are others
    #[arg(long, value_name = "URL")]
    to_url: Option<String>,
    /// A jq program that gives each match its new body, as in '.currency = "EUR"'
    #[arg(long, value_name = "JQ")]
    edit: Option<String>,
    #[command(flatten)]
    sending: Sending,
}

impl Move {
    async fn execute(self) -> Result<()> {
        self.sending
            .send(Verb::Move, self.matches, to_queue(self.to, self.to_url)?, self.edit)
            .await
    }
}

#[derive(Args)]
#[command(mut_arg("condition", |condition| condition.required(true)))]
pub struct Delete {
    #[command(flatten)]
    matches: Matches,
    /// The archive that each match is added to, and synced in, before it is deleted
    #[arg(long, value_name = "FILE", value_parser = Name::new())]
    save_to: String,
    #[command(flatten)]
    sending: Sending,
}

impl Delete {
    async fn execute(self) -> Result<()> {
        self.sending
            .send(Verb::Delete, self.matches, Destination::Archive(self.save_to), None)
            .await
    }
}

#[cfg(feature = "source-file")]
#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    broker: Broker,
    /// The queue that gets the messages
    #[arg(long, value_parser = Name::new())]
    queue: String,
    /// An archive that `copy --to-file` or `delete --save-to` wrote
    #[arg(long, value_name = "FILE", value_parser = Name::new())]
    from_file: String,
    /// Publish at most this many messages
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Only read the archive, and count its messages
    #[arg(long)]
    dry_run: bool,
    /// The form of the summary
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[cfg(feature = "source-file")]
impl Restore {
    async fn execute(self) -> Result<()> {
        let (queue, progress) = (self.broker.queue(self.queue)?, Progress::default());
        let restoring = queue.restore(&self.from_file, self.limit, self.dry_run, &progress);
        let result = show::watch(Verb::Restore, false, &progress, restoring).await;
        show::summary(Verb::Restore, false, &progress.report(), self.output, result.is_ok())?;
        result.map(drop)
    }
}
