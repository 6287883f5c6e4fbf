//! Gives every wait on a sink a log line, a 503 on `/readyz` and a deadline.
//!
//! The clock counts the time spent waiting since the sink last made progress. It runs in a task
//! of its own, so it also notices a sink that blocks its thread.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::run_state::RunState;
use crate::{Ending, Error, Monitor, Pace, Receipt, Record, Result, Sink, SinkConfig, SinkContext};

/// After this long a sink counts as stalled, or after half its deadline if that is sooner.
const STALLED_AFTER: Duration = Duration::from_secs(10);
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// How long a sink that is stalled already may take to close.
const STALLED_CLOSE: Duration = Duration::from_secs(1);

/// What the engine is waiting for.
#[derive(Clone)]
pub enum Wait {
    Open,
    Write,
    /// The destination nacks every row.
    Room,
    /// Writes have timed out, and nothing has been confirmed since.
    Answer,
    /// It asked for a pause.
    Pause,
    Reconnect(Option<Error>),
    Close,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "it has not opened; look for a lock, or a pipe with no reader",
            Self::Write => {
                "a write is unconfirmed; look for an alarm, a lock or a reader that has stopped"
            }
            Self::Room => "the destination refuses every row; look for a full queue",
            Self::Answer => "writes time out; look for an alarm or a full disk at the destination",
            Self::Pause => "the destination asks to wait; look for a rate limit",
            Self::Reconnect(Some(cause)) => return cause.fmt(f),
            Self::Reconnect(None) => "it has not reconnected",
            Self::Close => "it has not closed",
        })
    }
}

/// Watches one sink until it is dropped, and fails the run at the deadline.
pub struct Watchdog {
    wait: Arc<Mutex<Option<Wait>>>,
    pub expired: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Watchdog {
    pub fn start(run: &Arc<RunState>, title: &str, monitor: &Monitor) -> Self {
        let (wait, expired) = (Arc::default(), CancellationToken::new());
        let timer = Timer {
            run: Arc::clone(run),
            title: title.to_owned(),
            monitor: monitor.clone(),
            wait: Arc::clone(&wait),
        };
        let task = tokio::spawn(timer.fail_at_deadline(expired.clone()));
        Self { wait, expired, _task: AbortOnDropHandle::new(task) }
    }

    /// With `None` the clock pauses. Only progress sets it back.
    pub fn set(&self, wait: Option<Wait>) {
        *self.wait.lock().expect("no holder panics") = wait;
    }

    /// The result of `work`, or `None` if the deadline came first and has failed the run.
    async fn guard<T>(self, wait: Wait, work: impl Future<Output = T>) -> Option<T> {
        self.set(Some(wait));
        self.expired.run_until_cancelled(work).await
    }
}

struct Timer {
    run: Arc<RunState>,
    title: String,
    monitor: Monitor,
    wait: Arc<Mutex<Option<Wait>>>,
}

impl Timer {
    /// It samples, so that a healthy write costs no timer and no reading of the clock.
    async fn fail_at_deadline(self, expired: CancellationToken) {
        let (title, retry) = (&self.title, self.run.resilience.retry);
        let deadline = retry.progress_deadline();
        let stalled_after = STALLED_AFTER.min(deadline / 2);
        let (mut waited, mut next_log, mut was_waiting) = (Duration::ZERO, stalled_after, false);
        loop {
            let (before, interval) = (Instant::now(), stalled_after / 10);
            sleep(interval).await;
            let wait = self.wait.lock().expect("no holder panics").clone();
            let obstacle = self.monitor.obstacle().map(|cause| Wait::Reconnect(Some(cause)));
            let wait = wait.map(|wait| obstacle.unwrap_or(wait));
            if self.monitor.take_progress() {
                if waited >= stalled_after {
                    tracing::info!("{title}: making progress again");
                }
                (waited, next_log) = (Duration::ZERO, stalled_after);
            } else if was_waiting && wait.is_some() {
                // Time in which the whole process was suspended is not the sink's.
                waited += before.elapsed().min(interval * 2);
            }
            was_waiting = wait.is_some();
            self.monitor.set_stalled(was_waiting && waited >= stalled_after);
            match wait {
                Some(wait) if waited >= deadline => {
                    self.run.fail(retry.gave_up(wait).at(title));
                    return expired.cancel();
                }
                Some(wait) if waited >= next_log => {
                    let (waited, left) = (waited.as_secs_f64(), (deadline - waited).as_secs_f64());
                    tracing::warn!(
                        "{title}: no progress for {waited:.1} s: {wait}; giving up in {left:.1} s"
                    );
                    next_log += LOG_INTERVAL;
                }
                _ => {}
            }
        }
    }
}

/// Opens a sink within the deadline, and gives its `close` one too. `None` if the run was stopped.
pub async fn open(
    run: &Arc<RunState>,
    title: &str,
    config: &dyn SinkConfig,
    context: SinkContext,
) -> Option<Result<Box<dyn Sink>>> {
    let monitor = context.monitor.clone();
    let opening = Watchdog::start(run, title, &monitor).guard(Wait::Open, config.open(context));
    let opened = run.control.0.stop.run_until_cancelled(opening).await??;
    monitor.set_stalled(false);
    let (run, title) = (Arc::clone(run), title.to_owned());
    Some(opened.map(|sink| Box::new(Watched { sink, run, title, monitor }) as Box<dyn Sink>))
}

/// The waits between `open` and `close` are the output task's, which has its own watchdog.
struct Watched {
    sink: Box<dyn Sink>,
    run: Arc<RunState>,
    title: String,
    monitor: Monitor,
}

#[async_trait]
impl Sink for Watched {
    fn pace(&self) -> Pace {
        self.sink.pace()
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        self.sink.write(records).await
    }

    async fn flush(&mut self) -> Result<()> {
        self.sink.flush().await
    }

    async fn reconnect(&mut self) -> Result<()> {
        self.sink.reconnect().await
    }

    async fn close(self: Box<Self>, ending: Ending) -> Result<()> {
        let closing = self.sink.close(ending);
        let closed = if ending == Ending::Failed && self.monitor.is_stalled() {
            timeout(STALLED_CLOSE, closing).await.ok()
        } else {
            Watchdog::start(&self.run, &self.title, &self.monitor).guard(Wait::Close, closing).await
        };
        // If it did not close, the run has failed and says why.
        closed.unwrap_or(Ok(()))
    }
}
