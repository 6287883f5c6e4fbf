//! What the queue commands tell the user, while they run and at their end.

use std::io::IsTerminal;
use std::time::Duration;

use faucet_core::Result;
use faucet_recovery::queue::{Progress, Reason, Report, Sample};
use indicatif::{HumanCount, ProgressStyle};

use crate::console;
use crate::runner::{Report as Output, Signals};

const TICK: Duration = Duration::from_millis(200);
/// With no terminal, progress is logged once in this many ticks.
const TICKS_A_LOG: u32 = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Inspect,
    Search,
    Copy,
    Move,
    Delete,
    Redrive,
    #[cfg_attr(not(feature = "source-file"), expect(dead_code))]
    Restore,
    Migrate,
}

impl Verb {
    /// Its name, and what it does to a message.
    fn words(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Inspect => ("inspect", None),
            Self::Search => ("search", None),
            Self::Copy => ("copy", Some("copied")),
            Self::Move => ("move", Some("moved")),
            Self::Delete => ("delete", Some("saved and deleted")),
            Self::Redrive => ("redrive", Some("delivered")),
            Self::Restore => ("restore", Some("restored")),
            Self::Migrate => ("migrate", Some("moved")),
        }
    }

    fn removes(self) -> bool {
        matches!(self, Self::Move | Self::Delete | Self::Redrive)
    }
}

/// Runs a command, and shows its progress and warnings. The first signal stops it, and the second
/// ends it at once.
pub async fn watch<T>(
    verb: Verb,
    is_choosy: bool,
    progress: &Progress,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut signals = Signals::listen()?;
    let stopping = async {
        signals.next().await;
        progress.stop();
        console::note(
            "stopping: settling what is in flight, and leaving the queue in its order; signal again to end at once",
        );
        signals.again().await;
        progress.abort();
        std::future::pending().await
    };
    // Matches and a progress line cannot share a screen.
    let shares_screen = verb == Verb::Search && std::io::stdout().is_terminal();
    let line = console::progress().filter(|_| !shares_screen);
    let mut warned = 0;
    let mut warn = |report: &Report| {
        report.warnings[warned..].iter().for_each(|warning| console::warning(warning));
        warned = report.warnings.len();
    };
    let showing = async {
        let style = ProgressStyle::with_template("{spinner:.green} {elapsed_precise} {wide_msg}");
        line.inspect(|line| line.set_style(style.expect("the template is valid")));
        for tick in 1.. {
            tokio::time::sleep(TICK).await;
            let report = progress.report();
            warn(&report);
            let share = (100 * report.read).checked_div(report.total).filter(|share| *share <= 100);
            let share = share.map(|share| format!("{share}% of {}: ", HumanCount(report.total)));
            let text = share.unwrap_or_default() + &counts(verb, is_choosy, &report);
            match line {
                Some(line) => {
                    line.set_message(text);
                    line.tick();
                }
                None if tick % TICKS_A_LOG == 0 && !shares_screen => tracing::info!("{text}"),
                None => {}
            }
        }
        std::future::pending().await
    };
    let result = tokio::select! {
        result = work => result,
        never = stopping => never,
        never = showing => never,
    };
    line.inspect(|line| line.finish_and_clear());
    warn(&progress.report());
    result
}

fn counts(verb: Verb, is_choosy: bool, report: &Report) -> String {
    let would = if report.dry_run { "would be " } else { "" };
    let left =
        if report.dry_run { report.read.saturating_sub(report.delivered) } else { report.left };
    let counts = [
        Some((report.read, "read".to_owned())),
        is_choosy.then(|| (report.matched, "matched".to_owned())),
        verb.words().1.map(|done| (report.delivered, format!("{would}{done}"))),
        (report.unjudged > 0).then(|| (report.unjudged, "could not be judged".to_owned())),
        (verb.removes() && left > 0).then(|| (left, format!("{would}left"))),
    ];
    let counts =
        counts.into_iter().flatten().map(|(count, what)| format!("{} {what}", HumanCount(count)));
    counts.collect::<Vec<_>>().join(", ")
}

/// Says why messages were passed over.
pub fn reasons(verb: Verb, report: &Report) {
    let fate = if verb.removes() { "left" } else { "passed over" };
    for Reason { count, reason } in &report.reasons {
        console::warning(&format!("{count} {fate} in queue {:?}: {reason}", report.queue));
    }
}

/// A command that was refused before it read anything has only its error to show.
pub fn summary(
    verb: Verb,
    is_choosy: bool,
    report: &Report,
    output: Output,
    is_ok: bool,
) -> Result<()> {
    if !is_ok && report.read == 0 {
        return Ok(());
    }
    reasons(verb, report);
    if output == Output::Json {
        let mut object = serde_json::to_value(report).expect("its keys are text");
        // Its summary has always had the keys of a run's.
        for key in ["filtered", "dead_lettered", "dropped", "retried"]
            .iter()
            .filter(|_| verb == Verb::Redrive)
        {
            object[key] = 0.into();
        }
        return console::print(object.to_string());
    }
    for Sample { position, to, body, diff } in &report.samples {
        let what = match diff.as_deref() {
            None => body,
            Some("") => &format!("{body}\n(the edit changes nothing)"),
            Some(diff) => diff,
        };
        console::print(format!("message {position} would go to {to}:\n{what}\n\n"))?;
    }
    let outcome = match (is_ok, report.stopped) {
        (false, _) => "failed",
        (true, true) => "stopped",
        (true, false) => "finished",
    };
    let (name, dry) = (verb.words().0, if report.dry_run { " (dry run)" } else { "" });
    let counts = counts(verb, is_choosy, report);
    console::note(&format!("{name}{dry}: {outcome} after {:.2} s: {counts}", report.seconds));
    Ok(())
}
