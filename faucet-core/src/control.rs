//! A handle on a run from outside it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{Error, Exit, MemoryLimit, Monitor, Taps};

/// Stops one run and reads its progress. Clones share the run.
#[derive(Clone, Default)]
pub struct Control(pub(crate) Arc<Shared>);

#[derive(Default)]
pub(crate) struct Shared {
    pub stop: CancellationToken,
    pub abort: CancellationToken,
    pub exit: Exit,
    pub paused: watch::Sender<bool>,
    pub taps: Taps,
    pub memory: Option<MemoryLimit>,
    pub counts: Counts,
    pub failure: Mutex<Option<Error>>,
    pub opened: AtomicBool,
    pub monitors: Mutex<Vec<Monitor>>,
    pub span: Mutex<(Option<Instant>, Option<Instant>)>,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub read: Count,
    pub delivered: Count,
    pub filtered: Count,
    pub dead_lettered: Count,
    pub dropped: Count,
    pub retried: Count,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    /// Returns the new total.
    pub fn add(&self, rows: usize) -> u64 {
        self.0.fetch_add(rows as u64, Relaxed) + rows as u64
    }

    pub fn take_back(&self, rows: usize) {
        self.0.fetch_sub(rows as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A run's totals. With several outputs or an `explode`, one row read counts once for each
/// record that it became.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Summary {
    pub read: u64,
    pub delivered: u64,
    /// Rows of a failed run that a sink had written and then removed. Their source still has them.
    #[serde(skip_serializing_if = "is_zero")]
    pub discarded: u64,
    pub filtered: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
    /// Rows sent again, each time that they were.
    pub retried: u64,
    pub seconds: f64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Control {
    /// For a run that can be tapped, and that shares its memory with others.
    pub fn sharing(taps: Taps, memory: Option<MemoryLimit>) -> Self {
        Self(Arc::new(Shared { taps, memory, ..Shared::default() }))
    }

    /// While it is paused the run reads no further batch. It settles what it has, and its
    /// connectors stay open.
    pub fn set_paused(&self, paused: bool) {
        self.0.paused.send_replace(paused);
    }

    /// As [`Self::stop`], but the run lasts for as long as ending it would put rows at risk.
    pub fn stop_when_safe(&self) {
        self.0.stop.cancel();
    }

    /// Stops reading and settles what is in flight, which may take 25 seconds before the run is
    /// abandoned.
    pub fn stop(&self) {
        self.0.exit.requested.cancel();
        self.0.stop.cancel();
    }

    /// Abandons the run: what is unsettled stays at its source, and the run fails.
    pub fn abort(&self) {
        self.stop();
        self.0.abort.cancel();
    }

    /// Whether the run is under way, with every connection up and none blocked.
    pub fn is_ready(&self) -> bool {
        let monitors = self.0.monitors.lock().expect("no holder panics");
        self.0.opened.load(Relaxed)
            && !self.0.stop.is_cancelled()
            && monitors.iter().all(Monitor::is_ready)
    }

    /// The failure that the run will end with. A source may put that end off for long.
    pub fn failure(&self) -> Option<Error> {
        self.0.failure.lock().expect("no holder panics").clone()
    }

    pub fn summary(&self) -> Summary {
        let counts = &self.0.counts;
        let (started, ended) = *self.0.span.lock().expect("no holder panics");
        let monitors = self.0.monitors.lock().expect("no holder panics");
        let confirmed = counts.delivered.get();
        let discarded = monitors.iter().map(Monitor::discarded).sum::<u64>().min(confirmed);
        Summary {
            read: counts.read.get(),
            delivered: confirmed - discarded,
            discarded,
            filtered: counts.filtered.get(),
            dead_lettered: counts.dead_lettered.get(),
            dropped: counts.dropped.get(),
            retried: counts.retried.get(),
            seconds: started.map_or(0.0, |started| {
                (ended.unwrap_or_else(Instant::now) - started).as_secs_f64()
            }),
        }
    }
}
