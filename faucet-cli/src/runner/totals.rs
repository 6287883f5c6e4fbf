//! The counts that the progress line and the summary show.

use std::fmt;

use faucet_core::Summary;
use indicatif::HumanCount;
use serde::Serialize;

#[derive(Serialize)]
pub struct Totals {
    #[serde(flatten)]
    pub summary: Summary,
    /// Rows that went back where they were taken from. The engine counts them as dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<u64>,
}

impl Totals {
    pub fn new(mut summary: Summary, most_left: u64) -> Self {
        let left = most_left.min(summary.dead_lettered);
        summary.dead_lettered -= left;
        Self { summary, left: (left > 0).then_some(left) }
    }
}

/// The rows read and delivered, and each other count that is not zero.
impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = &self.summary;
        write!(
            f,
            "{} read, {} delivered",
            HumanCount(summary.read),
            HumanCount(summary.delivered)
        )?;
        let others = [
            (summary.discarded, "discarded"),
            (summary.filtered, "filtered"),
            (summary.dead_lettered, "dead-lettered"),
            (self.left.unwrap_or(0), "left"),
            (summary.dropped, "dropped"),
            (summary.retried, "retried"),
        ];
        let mut shown = others.into_iter().filter(|(count, _)| *count > 0);
        shown.try_for_each(|(count, what)| write!(f, ", {} {what}", HumanCount(count)))
    }
}
