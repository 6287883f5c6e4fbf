//! A step that may wait, keep state and hold records back.

use std::path::PathBuf;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::policy::{Limits, Retry};
use crate::{Checkup, Claim, Monitor, Record, Rejected, Result, Row, RowError};

/// It runs as a task of its own, and gets each record once and in order. An error ends the run.
#[async_trait]
pub trait StatefulTransform: Send {
    /// Takes the next records. Each claim must go into `results`, now or in a later call.
    async fn apply(&mut self, records: Vec<(Record, Claim)>, results: &mut Results) -> Result<()>;

    /// When [`Self::expire`] is next due.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    async fn expire(&mut self, _results: &mut Results) -> Result<()> {
        Ok(())
    }

    /// Hands on all that it holds back. It is called after the last record, and whenever reading
    /// waits for memory.
    async fn flush(&mut self, _results: &mut Results) -> Result<()> {
        Ok(())
    }

    /// The records that were given these tokens by [`Results::pass_and_watch`] are now delivered,
    /// filtered or dead-lettered. It may come after the last flush, and must then pass nothing.
    async fn settled(&mut self, _tokens: Vec<u128>, _results: &mut Results) -> Result<()> {
        Ok(())
    }

    /// In place of [`Self::settled`], for a record that failed and went back to its sender, who may
    /// send it again.
    async fn refused(&mut self, _token: u128, _results: &mut Results) -> Result<()> {
        Ok(())
    }

    /// Makes its state durable. It is called once, also when the run failed.
    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// The part of a step's settings that [`crate::TransformConfig::stateful`] gives.
#[async_trait]
pub trait StatefulConfig: Send + Sync {
    /// How many records it needs at once to do its work. A queue lets it have that many.
    fn holds(&self) -> usize {
        0
    }

    /// Whether, given `pipeline.state`, a record that it passed in one run may not pass in the next.
    fn remembers(&self) -> bool {
        true
    }

    /// Whether it talks to a server, which `faucet test` must not.
    fn connects(&self) -> bool {
        false
    }

    /// Whether all that it does is to filter a record for being like an earlier one. A replay takes
    /// the letters of a row's several outputs around such a step.
    fn filters_repeats(&self) -> bool {
        false
    }

    /// Checks all that a run would need, for `faucet doctor`.
    async fn examine(&self, _checkup: &mut Checkup) -> Result<()> {
        Ok(())
    }

    /// Connects or loads, before any source starts to read.
    async fn open(&self, context: StepContext) -> Result<Box<dyn StatefulTransform>>;
}

#[derive(Clone)]
pub struct StepContext {
    pub limits: Limits,
    pub retry: Retry,
    /// A file of its own in `pipeline.state`, which may not exist yet.
    pub state: Option<PathBuf>,
    pub monitor: Monitor,
}

/// What a stateful step has decided, in the order in which records are to go on.
#[derive(Default)]
pub struct Results {
    pub(crate) rows: Vec<Row>,
    /// For each row, its claim and its token.
    pub(crate) claims: Vec<(Claim, Option<u128>)>,
    pub(crate) filtered: Vec<Claim>,
}

impl Results {
    pub fn pass(&mut self, record: Record, claim: Claim) {
        self.rows.push(Ok(record));
        self.claims.push((claim, None));
    }

    /// Passes a record, and has `token` given to [`StatefulTransform::settled`] once it is settled.
    pub fn pass_and_watch(&mut self, record: Record, claim: Claim, token: u128) {
        self.rows.push(Ok(record));
        self.claims.push((claim, Some(token)));
    }

    /// The records passed or failed so far, for a step that wraps another.
    pub fn records_mut(&mut self) -> impl Iterator<Item = &mut Record> {
        self.rows.iter_mut().map(|row| row.as_mut().unwrap_or_else(|failed| &mut failed.record))
    }

    /// Settles the claim at once.
    pub fn filter(&mut self, claim: Claim) {
        self.filtered.push(claim);
    }

    pub fn fail(&mut self, record: Record, claim: Claim, error: RowError) {
        self.rows.push(Err(Rejected::new(record, error)));
        self.claims.push((claim, None));
    }
}
