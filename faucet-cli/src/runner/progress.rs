//! The live line on a terminal.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use faucet_core::{Control, Summary};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::Totals;

const TICK: Duration = Duration::from_millis(200);
/// The pace shown is that of this many ticks.
const WINDOW: usize = 10;

/// Redraws the line until it is dropped.
pub async fn show(
    line: Option<&ProgressBar>,
    control: &Control,
    totals: impl Fn(&Control) -> Totals,
) -> Infallible {
    let Some(line) = line else { return std::future::pending().await };
    line.reset();
    let style = ProgressStyle::with_template("{spinner:.green} {elapsed_precise} {wide_msg}");
    line.set_style(style.expect("the template is valid"));
    let mut recent = VecDeque::from([Summary::default()]);
    loop {
        tokio::time::sleep(TICK).await;
        let (now, then) = (control.summary(), recent[0]);
        let pace = pace(now.delivered.saturating_sub(then.delivered), now.seconds - then.seconds);
        let state = pace.filter(|_| control.is_ready()).unwrap_or_else(|| "waiting".to_owned());
        line.set_message(format!("{} ({state})", totals(control)));
        line.tick();
        recent.push_back(now);
        if recent.len() > WINDOW {
            recent.pop_front();
        }
    }
}

pub fn pace(rows: u64, seconds: f64) -> Option<String> {
    (seconds > 0.0)
        .then(|| format!("{} a second", HumanCount((rows as f64 / seconds).round() as u64)))
}
