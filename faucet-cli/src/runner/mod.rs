//! What surrounds a running pipeline: signals, progress, metrics and the summary. Every command
//! that moves records goes through here.

mod listener;
mod progress;
mod signals;
mod supervised;
mod telemetry;
mod totals;

use std::io::IsTerminal;

use clap::ValueEnum;
use faucet_config::Loaded;
use faucet_core::{Control, Result, Summary};
pub use listener::serve_http;
pub use signals::{Signals, stop_on_signals};
pub(crate) use supervised::{run_many, run_one};
pub use telemetry::{metrics_routes, serve_metrics};
use totals::Totals;

use crate::console;

/// The form of the summary.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Report {
    /// A sentence on stderr
    #[default]
    Text,
    /// An object on stdout, or on stderr if a sink writes to stdout
    Json,
}

/// Runs a pipeline to its end or to a signal. The summary is printed also when it fails.
pub async fn run(loaded: &Loaded, report: Report) -> Result<Summary> {
    run_leaving(loaded, report, || 0).await
}

/// For a run whose DLQ is the file or queue that it reads. `left` gives the most rows that went
/// back there as they were, and so are no new dead letters.
pub(crate) async fn run_leaving(
    loaded: &Loaded,
    report: Report,
    left: impl Fn() -> u64,
) -> Result<Summary> {
    let totals = |control: &Control| Totals::new(control.summary(), left());
    loaded.warnings.iter().for_each(|warning| console::warning(&warning.to_string()));
    let control = Control::default();
    stop_on_signals(&control)?;
    if let Some(address) = &loaded.listen {
        let control = control.clone();
        serve_metrics(address, move || control.is_ready()).await?;
    }
    // Records and a progress line cannot share a screen.
    let shares_screen = loaded.writes_stdout && std::io::stdout().is_terminal();
    let line = console::progress().filter(|_| !shares_screen);
    let result = tokio::select! {
        result = loaded.pipeline.run(&control) => result,
        never = progress::show(line, &control, totals) => match never {},
    };
    line.inspect(|line| line.finish_and_clear());
    let printed = print_summary(loaded, &totals(&control), report, result.is_ok());
    result.and(printed).map(|()| control.summary())
}

fn print_summary(loaded: &Loaded, totals: &Totals, report: Report, finished: bool) -> Result<()> {
    let Summary { read, delivered, discarded, filtered, dead_lettered, dropped, retried, seconds } =
        totals.summary;
    let (discarded, left) = ((discarded > 0).then_some(discarded), totals.left);
    let pipeline = loaded.pipeline.name.as_str();
    let outcome = if finished { "finished" } else { "failed" };
    if report == Report::Json {
        let object = serde_json::to_string(totals).expect("a summary is plain numbers");
        if !loaded.writes_stdout {
            return console::print(object);
        }
        console::print_aside(&object);
    } else if console::logs_json() {
        tracing::info!(
            target: console::REPORT,
            pipeline, read, delivered, discarded, filtered, dead_lettered, left, dropped, retried, seconds,
            "{outcome}"
        );
    } else {
        let pace = progress::pace(read, seconds).filter(|_| read >= 1000);
        let pace = pace.map(|pace| format!(" ({pace})")).unwrap_or_default();
        console::note(&format!("{pipeline}: {outcome} after {seconds:.2} s: {totals}{pace}"));
    }
    Ok(())
}
