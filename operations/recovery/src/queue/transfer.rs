//! `copy`, `move`, `delete`, `redrive` and `restore`: the commands that send messages somewhere.

use std::ops::ControlFlow;
use std::sync::Arc;

use faucet_common_amqp::ConnectionConfig;
use faucet_core::record::Text;
use faucet_core::{Error, Record, Result, SinkConfig};
use faucet_sink_rabbitmq::RabbitmqSink;
use faucet_source_rabbitmq::Survey;

use super::mover::Mover;
use super::pass::{Pass, Purpose};
use super::redrive::{Addresser, Route};
use super::select::{Program, Selector};
use super::survey::{self, Settings};
use super::{Kind, Progress, Queue, Report, Sample, Selection, feed, inlet, render};
use crate::run::Mapped;
use crate::store::queue::message_of;

const SAMPLES: usize = 3;
const HOMELESS: &str = "no x-death header names another queue; choose one with --to";

#[derive(Debug, Clone)]
pub enum Destination {
    /// A queue, on the same broker and vhost unless `broker` is set.
    Queue { name: String, broker: Option<Box<ConnectionConfig>> },
    /// A file in the format `messages`.
    Archive(String),
    /// The queue that each message died in or was parked from, or else this one. A message goes
    /// under the keys that it had there.
    Back(Option<String>),
}

#[derive(Debug, Clone)]
pub struct Transfer {
    pub to: Destination,
    pub selection: Selection,
    /// The matches stay in the queue, and the destination gets copies.
    pub keeps: bool,
    /// A jq program that gives each match its new body.
    pub edit: Option<String>,
    /// Only count the matches, and show the first.
    pub dry_run: bool,
    /// The most messages a second.
    pub rate: Option<f64>,
}

impl Transfer {
    /// Moves every message.
    pub fn new(to: Destination) -> Self {
        Self {
            to,
            selection: Selection::default(),
            keeps: false,
            edit: None,
            dry_run: false,
            rate: None,
        }
    }
}

/// A queue that is to get messages.
struct Target {
    queue: Queue,
    login: Option<String>,
    /// How many it takes before it drops its oldest.
    room: Option<u64>,
}

impl Target {
    async fn find(queue: Queue, progress: &Progress) -> Result<Self> {
        let mut connection = queue.connection.dialer("queue")?.connect().await?;
        let mut channel = Survey::closed(&mut connection, 1);
        let mut room = None;
        if let Some((depth, _)) = survey::depth(&mut channel, &queue).await? {
            // The refusal of the wrong type names the right one.
            let mut settings =
                Settings::ask(&mut channel, &queue.name, Some(Kind::Classic)).await?;
            settings.add_policy(&queue, channel.connection).await?;
            room = settings.room(depth);
            if settings.drops_by_bytes() {
                progress.warn(format!(
                    "{queue} drops its oldest messages past its x-max-length-bytes, and faucet cannot tell how much room it has"
                ));
            }
        }
        let login = inlet::login(&connection);
        connection.close().await;
        Ok(Self { queue, login, room })
    }

    /// The limit that keeps it from dropping messages, if that is lower.
    fn cap(&self, limit: Option<u64>) -> Option<u64> {
        self.room.filter(|room| limit.is_none_or(|limit| *room < limit))
    }

    fn full(&self, room: u64) -> String {
        format!(
            "{} had room for only {room} before it would drop its oldest messages; make room in it, and run this again",
            self.queue
        )
    }
}

impl Queue {
    /// A match leaves the queue only once its destination has confirmed or synced it.
    pub async fn transfer(&self, transfer: &Transfer, progress: &Progress) -> Result<Report> {
        let mut selector = Selector::new(&transfer.selection)?
            .editing(transfer.edit.as_deref(), transfer.dry_run)?;
        let target = self.target(&transfer.to, progress).await?;
        let cap = target.as_ref().and_then(|target| target.cap(selector.limit));
        selector.limit = cap.or(selector.limit);
        let route = match &transfer.to {
            Destination::Back(to) => {
                Some(Route { from: self.name.as_str().into(), to: to.as_deref().map(Text::from) })
            }
            _ => None,
        };
        if let Some(route) = route.clone() {
            selector = selector
                .unless(move |message| route.destination(message).is_none().then_some(HOMELESS));
        }
        let sink: Arc<dyn SinkConfig> = match (&transfer.to, &route, &target) {
            (Destination::Archive(path), ..) => archive(path, transfer.keeps)?,
            (_, None, Some(Target { queue, login, .. })) => Arc::new(Mover::sink(
                &queue.connection,
                (&self.name, Some(&queue.name)),
                login.clone(),
                progress,
            )),
            (_, route, _) => {
                let connection = self.connection.clone();
                let sink =
                    RabbitmqSink { connection, keeps_copies: true, ..RabbitmqSink::default() };
                let route =
                    route.clone().expect("a queue with no target is one that messages go back to");
                Arc::new(Mapped::new(
                    Arc::new(sink),
                    Addresser::new(route, &self.connection, progress),
                ))
            }
        };
        if transfer.dry_run {
            self.rehearse(transfer, selector, route, progress).await?;
        } else {
            let inlet_of =
                target.as_ref().filter(|_| route.is_none()).map(|target| target.queue.clone());
            self.send(transfer, selector, sink, inlet_of, progress).await?;
        }
        let report = progress.report();
        if let (Some(target), Some(room)) = (target, cap)
            && report.matched == room
            && report.read < report.total
        {
            return Err(Error::fatal(target.full(room)));
        }
        Ok(report)
    }

    async fn target(&self, to: &Destination, progress: &Progress) -> Result<Option<Target>> {
        let (name, broker) = match to {
            Destination::Queue { name, broker } => (name, broker.as_deref()),
            Destination::Back(Some(name)) => (name, None),
            Destination::Back(None) | Destination::Archive(_) => return Ok(None),
        };
        let queue = match broker {
            Some(broker) => Self::new(broker.clone(), name),
            None => Self { name: name.clone(), ..self.clone() },
        };
        if *name == self.name && queue.connection.identities() == self.connection.identities() {
            return Err(Error::config("--to names the queue that is being read; name another"));
        }
        Target::find(queue, progress).await.map(Some)
    }

    async fn send(
        &self,
        transfer: &Transfer,
        selector: Selector,
        sink: Arc<dyn SinkConfig>,
        inlet_of: Option<Self>,
        progress: &Progress,
    ) -> Result<()> {
        let unfinished = match &transfer.to {
            Destination::Archive(path) if transfer.keeps => Some(path.clone()),
            _ => None,
        };
        let purpose = Purpose {
            removes: !transfer.keeps,
            needs_all: unfinished.is_some(),
            rate: transfer.rate,
        };
        let (queue, own) = (self.clone(), progress.clone());
        let work = async move {
            let pass = Pass::open(&queue, selector, purpose, &own).await?;
            let result = feed::run(pass, purpose, sink, &own).await;
            if let Some(Self { connection, name, .. }) = inlet_of {
                own.unless_aborted(Mover::clean_up(&connection, &queue.name, &[name])).await;
            }
            match (result, unfinished) {
                (Err(_), Some(path)) if own.is_stopped() && !own.is_aborted() => {
                    Err(Error::fatal(format!("stopped before the end, so {path} was not written")))
                }
                (result, _) => result,
            }
        };
        progress.detach(work).await
    }

    async fn rehearse(
        &self,
        transfer: &Transfer,
        selector: Selector,
        route: Option<Route>,
        progress: &Progress,
    ) -> Result<()> {
        progress.update(|report| report.dry_run = true);
        let mut edit =
            transfer.edit.as_deref().map(|text| Program::new("--edit", text)).transpose()?;
        let fixed = match &transfer.to {
            Destination::Queue { name, .. } | Destination::Archive(name) => name.clone(),
            Destination::Back(_) => String::new(),
        };
        let own = progress.clone();
        let note = move |shown: &mut usize, records: &[Record]| {
            let sample = |record: &Record| {
                let back = route.as_ref().and_then(|route| route.destination(&message_of(record)));
                let edited = edit.as_mut().and_then(|edit| edit.edit(record).ok());
                Sample {
                    position: record.position.at,
                    to: back.map_or_else(
                        || fixed.clone(),
                        |queue| crate::printable(&queue.to_string()),
                    ),
                    body: render::excerpt(record),
                    diff: edited.map(|edited| render::diff(record, &edited)),
                }
            };
            let samples: Vec<_> = records.iter().take(SAMPLES - *shown).map(sample).collect();
            *shown += samples.len();
            own.update(|report| {
                report.delivered += records.len() as u64;
                report.samples.extend(samples);
            });
            Ok(ControlFlow::Continue(()))
        };
        self.look(selector, 0, note, progress).await.map(drop)
    }

    /// Publishes an archive's messages to the queue's tail, each as it was.
    #[cfg(feature = "source-file")]
    pub async fn restore(
        &self,
        path: &str,
        limit: Option<u64>,
        dry_run: bool,
        progress: &Progress,
    ) -> Result<Report> {
        use faucet_core::Pipeline;
        let target = Target::find(self.clone(), progress).await?;
        let source: faucet_source_file::FileSourceConfig =
            settings(serde_json::json!({"path": path, "format": "messages"}))?;
        let sink =
            Mover::sink(&self.connection, (path, Some(&self.name)), target.login.clone(), progress);
        let mut pipeline = Pipeline::linear("restore", source, sink);
        let cap = target.cap(limit);
        // One more shows whether the archive fits.
        pipeline.limit = cap.map(|room| room + 1).or(limit);
        progress.count_by(super::report::Tally::Engine);
        progress.update(|report| (report.queue, report.dry_run) = (self.name.clone(), dry_run));
        let (queue, path, own) = (self.clone(), path.to_owned(), progress.clone());
        let work = async move {
            let mut counting = pipeline.clone();
            counting.outputs[0].sink = Arc::new(feed::Nowhere);
            if let Some(room) = cap {
                let control = faucet_core::Control::default();
                let counted = own.unless_overdue(Default::default(), counting.run(&control)).await;
                let Some(counted) = counted else { return Ok(()) };
                counted?;
                if control.summary().read > room {
                    return Err(Error::fatal(target.full(room)));
                }
            }
            if dry_run {
                return counting.run(own.engine()).await;
            }
            let result = pipeline.run(own.engine()).await;
            own.unless_aborted(Mover::clean_up(&queue.connection, &path, &[queue.name])).await;
            result
        };
        progress.detach(work).await?;
        Ok(progress.report())
    }
}

/// A backup gets its name only once it is whole. What is deleted is appended, and synced first.
#[cfg(feature = "sink-file")]
fn archive(path: &str, is_backup: bool) -> Result<Arc<dyn SinkConfig>> {
    let existing = std::fs::metadata(path).ok();
    let is_stream = path == "-" || existing.as_ref().is_some_and(|file| !file.is_file());
    if is_stream && !is_backup {
        return Err(Error::config(format!(
            "{path} is not a file that can be synced, and only what is safe in one is deleted; name a file"
        )));
    }
    if is_backup && !is_stream && existing.is_some() {
        return Err(Error::config(format!(
            "{path} exists, and may be an older backup; move it away, or name another file"
        )));
    }
    let if_exists = if is_backup { "replace" } else { "append" };
    let sink = serde_json::json!({"path": path, "format": "messages", "if_exists": if_exists});
    let sink: faucet_sink_file::FileSinkConfig = settings(sink)?;
    // An object would replace an older backup unseen, and parts would get their names one by one.
    if !sink.is_plain_file() {
        return Err(Error::config(format!(
            "{path} is a template or an object; name one file on disk"
        )));
    }
    Ok(Arc::new(sink))
}

#[cfg(not(feature = "sink-file"))]
fn archive(_: &str, _: bool) -> Result<Arc<dyn SinkConfig>> {
    Err(Error::config("an archive needs a build with the feature sink-file"))
}

#[cfg(any(feature = "sink-file", feature = "source-file"))]
fn settings<C: serde::de::DeserializeOwned>(settings: serde_json::Value) -> Result<C> {
    faucet_core::parse_config(&settings).map_err(|finding| Error::config(finding.message))
}
