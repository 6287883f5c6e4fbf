//! What a job says of itself.

use std::time::{SystemTime, UNIX_EPOCH};

use faucet_core::{Error, ErrorClass, Summary};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Running,
    /// It runs, but a connection is down or blocked, or a sink is stuck.
    Stalled,
    /// It settles what it holds, before a pause, a reload or the end.
    Stopping,
    Paused,
    /// It stays so until a new run is under way.
    Failed,
    /// Its sources have ended, or the process has.
    Finished,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Starting,
        Self::Running,
        Self::Stalled,
        Self::Stopping,
        Self::Paused,
        Self::Failed,
        Self::Finished,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stalled => "stalled",
            Self::Stopping => "stopping",
            Self::Paused => "paused",
            Self::Failed => "failed",
            Self::Finished => "finished",
        }
    }

    /// Whether the pipeline does what is wanted of it.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Finished)
    }
}

#[derive(Debug, Clone)]
pub struct Status {
    pub state: State,
    /// Over all its runs.
    pub totals: Summary,
    pub restarts: u64,
    /// It stays after the pipeline has recovered.
    pub last_failure: Option<Failure>,
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub error: Error,
    /// The run had read rows, and its error may quote one.
    pub may_quote_record: bool,
    pub at_ms: u64,
}

impl Failure {
    pub(crate) fn new(error: Error, run: &Summary) -> Self {
        // The rows that show a step's settings to be wrong do not count as read.
        // An outage is no exception: its error has the server's answer, which may repeat the request.
        let may_quote_record = run.read > 0 || error.class == ErrorClass::Config;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { may_quote_record, error, at_ms: now.as_millis() as u64 }
    }
}

pub(crate) fn sum(a: Summary, b: Summary) -> Summary {
    Summary {
        read: a.read + b.read,
        delivered: a.delivered + b.delivered,
        discarded: a.discarded + b.discarded,
        filtered: a.filtered + b.filtered,
        dead_lettered: a.dead_lettered + b.dead_lettered,
        dropped: a.dropped + b.dropped,
        retried: a.retried + b.retried,
        seconds: a.seconds + b.seconds,
    }
}
