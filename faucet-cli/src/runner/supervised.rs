//! Runs pipelines under the supervisor: many with restarts and reloads, or one with the API.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use faucet_admin::{Access, Admin};
use faucet_config::Loaded;
use faucet_core::{Error, MemoryLimit, Result, blocking};
use faucet_supervisor::{
    Changes, Definition, Files, Job, Reading, Restart, State, Supervisor, Watcher,
};
use serde_json::json;
use tokio::signal::unix::Signal;

use super::telemetry::{self, metrics_routes};
use super::{Report, Signals, Totals, print_summary, serve_http, signals};
use crate::settings::{MAX_BUFFERED_BYTES, Settings};
use crate::{console, inherited};

/// How often `--watch` looks.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// An abandoned run ends within this time, but a replay that waits for a lock might never.
const LAST_WORDS: Duration = Duration::from_secs(10);

/// As [`super::run`], but with the API and the console.
pub async fn run_one(
    loaded: Loaded,
    file: PathBuf,
    settings: Settings,
    report: Report,
) -> Result<()> {
    loaded.warnings.iter().for_each(|warning| console::warning(&warning.to_string()));
    let (mut signals, supervisor) =
        (Signals::listen()?, Supervisor::new("pipeline", Restart::Never, None));
    let metrics = listen(&supervisor, &settings).await?;
    let own = loaded.listen.as_ref().filter(|own| Some(*own) != settings.listen.as_ref());
    if let Some((address, routes)) = own.zip(metrics) {
        telemetry::serve_at(address, routes).await?;
    }
    let job =
        supervisor.start(&loaded.pipeline.name, Ok(Definition::new(loaded.clone(), Some(file))));
    tokio::select! {
        () = supervisor.until(|| job.is_at_rest()) => supervisor.shut_down().await,
        () = signals.next() => shut_down(&supervisor, &mut signals).await,
    }
    let (totals, failure) = (Totals::new(job.status().totals, 0), failure_of(&job));
    let printed = print_summary(&loaded, &totals, report, failure.is_none());
    failure.map_or(printed, Err)
}

/// Runs until a signal. Without `--watch` it also ends once no pipeline has more to do.
pub async fn run_many(mut files: Files, settings: Settings, report: Report) -> Result<()> {
    let (mut signals, hangups) = (Signals::listen()?, signals::hangups()?);
    inherited::raise_file_limit();
    let (watcher, reading) = (settings.watch.then(|| Watcher::new(&files)), files.load());
    let problems = files.problems(&reading);
    // A directory that is watched may be filled later.
    if !problems.0.is_empty() && (!settings.watch || !reading.invalid.is_empty()) {
        return Err(problems.into());
    }
    let memory = MemoryLimit::new(settings.max_buffered_bytes.unwrap_or(MAX_BUFFERED_BYTES));
    let supervisor = Supervisor::new("pipeline", Restart::Always, Some(memory));
    listen(&supervisor, &settings).await?;
    apply(&supervisor, reading);
    let is_over = || {
        let jobs = supervisor.jobs();
        !settings.watch && !jobs.is_empty() && jobs.iter().all(|job| job.is_at_rest())
    };
    let mut answerable = tokio::select! {
        never = reload(&supervisor, files, watcher, hangups) => match never {},
        () = supervisor.until(is_over) => {
            supervisor.shut_down().await;
            supervisor.jobs()
        }
        () = signals.again() => {
            // One that had failed before holds nothing, so it does not spoil a clean stop.
            let running = Vec::from_iter(supervisor.jobs().into_iter().filter(|job| job.has_run()));
            shut_down(&supervisor, &mut signals).await;
            running
        }
    };
    print_summaries(&supervisor.jobs(), report)?;
    answerable.retain(|job| failure_of(job).is_some());
    match Vec::from_iter(answerable.iter().map(|job| job.name())).join(", ") {
        names if names.is_empty() => Ok(()),
        names => Err(Error::fatal(format!("these pipelines failed, as the log says: {names}"))),
    }
}

/// Settles the rows in flight, or at a further signal leaves them at their source.
async fn shut_down(supervisor: &Supervisor, signals: &mut Signals) {
    tracing::info!(
        "stopping: settling the rows in flight; signal again to leave them at their source"
    );
    tokio::select! {
        () = supervisor.shut_down() => return,
        () = signals.again() => supervisor.abort(),
    }
    let _left_at_their_source = tokio::time::timeout(LAST_WORDS, supervisor.shut_down()).await;
}

fn failure_of(job: &Job) -> Option<Error> {
    let status = job.status();
    status.last_failure.filter(|_| status.state == State::Failed).map(|failure| failure.error)
}

/// Serves at `--listen`, if that is set. Gives the routes of the metrics and health checks.
async fn listen(supervisor: &Arc<Supervisor>, settings: &Settings) -> Result<Option<Router>> {
    let Some(address) = &settings.listen else { return Ok(None) };
    let (listener, bound) = telemetry::bind(address, "the console", "--listen").await?;
    let own = Arc::clone(supervisor);
    let metrics =
        metrics_routes(move || own.jobs().iter().all(|job| job.status().state.is_ready()))?;
    let host = address.rsplit_once(':').map(|(host, _)| host.to_owned());
    let hosts = settings.allowed_hosts.iter().cloned().chain(host).collect();
    let admin =
        Admin::start(Arc::clone(supervisor), Access { token: settings.token.clone(), hosts });
    tracing::info!("serving the console on http://{bound}/, and metrics on /metrics");
    if settings.token.is_none() {
        tracing::info!("FAUCET_TOKEN is not set, so taps, pauses and replays are off");
    }
    tokio::spawn(serve_http(listener, admin.routes().merge(metrics.clone())));
    Ok(Some(metrics))
}

/// Loads the files again at each SIGHUP, and if there is a `watcher`, whenever they change.
async fn reload(
    supervisor: &Arc<Supervisor>,
    mut files: Files,
    mut watcher: Option<Watcher>,
    mut hangups: Signal,
) -> Infallible {
    loop {
        let is_asked = tokio::select! {
            _ = hangups.recv() => true,
            () = tokio::time::sleep(WATCH_INTERVAL), if watcher.is_some() => false,
        };
        let reading;
        (files, watcher, reading) = blocking(move || {
            let is_due = watcher.as_mut().map_or(is_asked, |own| own.look(&files, is_asked));
            let reading = is_due.then(|| files.load());
            (files, watcher, reading)
        })
        .await;
        let Some(reading) = reading else { continue };
        for invalid in &reading.invalid {
            let is_kept =
                reading.definitions.iter().any(|own| own.file.as_ref() == Some(&invalid.file));
            let outcome = if is_kept { "its old pipeline goes on" } else { "it is left out" };
            tracing::error!(
                "{}; {outcome}",
                faucet_config::without_passwords(&invalid.problems.to_string())
            );
        }
        let invalid = reading.invalid.len();
        let Changes { added, changed, removed } = apply(supervisor, reading);
        let [added, changed, removed] = [added, changed, removed].map(|names| names.len());
        tracing::info!(
            "reloaded: {added} added, {changed} changed, {removed} removed, {invalid} invalid"
        );
    }
}

fn apply(supervisor: &Arc<Supervisor>, reading: Reading) -> Changes {
    let changes = supervisor.apply(reading);
    let new = changes.added.iter().chain(&changes.changed);
    for definition in new.filter_map(|name| supervisor.job(name)?.definition()) {
        definition.warnings().iter().for_each(|warning| console::warning(&warning.to_string()));
    }
    changes
}

fn print_summaries(jobs: &[Arc<Job>], report: Report) -> Result<()> {
    let all = Vec::from_iter(jobs.iter().filter_map(|job| Some((job, job.definition()?))));
    let writes_stdout = all.iter().any(|(_, definition)| definition.loaded.writes_stdout);
    for (job, definition) in all {
        let totals = Totals::new(job.status().totals, 0);
        if report == Report::Text {
            print_summary(&definition.loaded, &totals, report, failure_of(job).is_none())?;
            continue;
        }
        let mut object = json!(totals);
        (object["pipeline"], object["state"]) = (job.name().into(), json!(job.status().state));
        match writes_stdout {
            true => console::print_aside(&object.to_string()),
            false => console::print(object.to_string())?,
        }
    }
    Ok(())
}
