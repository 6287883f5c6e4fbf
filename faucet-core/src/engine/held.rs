//! Rows that a sink has taken over and not yet made durable. Only their claims are kept.

use std::future::{Ready, ready};
use std::ops::Range;

use futures_util::StreamExt;
use futures_util::future::{Join, join};
use futures_util::stream::FuturesUnordered;

use crate::claim::RowClaim;
use crate::{Error, Outcome, Receipt, Result};

pub struct HeldGroup {
    /// Runs of rows, each in one ledger.
    pub runs: Vec<(u16, Range<u64>)>,
    pub rows: usize,
    pub filtered: usize,
    pub bytes: usize,
}

impl HeldGroup {
    pub fn new(claims: &[RowClaim], filtered: usize, bytes: usize) -> Self {
        let runs = claims.chunk_by(|a, b| a.ledger == b.ledger && a.row + 1 == b.row);
        let runs = runs.map(|run| (run[0].ledger, run[0].row..run[0].row + run.len() as u64));
        Self { runs: runs.collect(), rows: claims.len(), filtered, bytes }
    }
}

#[derive(Default)]
pub struct Held(FuturesUnordered<Join<Ready<HeldGroup>, Receipt>>);

impl Held {
    pub fn push(&mut self, group: HeldGroup, receipt: Receipt) {
        self.0.push(join(ready(group), receipt));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Waits for a group to become durable. It is safe to cancel. Any error is fatal, since the
    /// records are no longer here to be sent again.
    pub async fn durable(&mut self) -> Result<HeldGroup> {
        let Some((group, outcome)) = self.0.next().await else {
            return std::future::pending().await;
        };
        match outcome? {
            outcome if outcome.is_all_delivered() => Ok(group),
            Outcome { error: Some(error), .. } => Err(Error::fatal(error.to_string())),
            _ => Err(Error::fatal("it did not store rows that it had taken")),
        }
    }
}
