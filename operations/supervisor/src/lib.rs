//! Starts and stops the pipelines of one process, and reports on them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use faucet_core::{Control, Error, Pipeline, Result};
use metrics::gauge;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// What a run is doing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Running,
    Failed(String),
    Ended,
}

pub struct Supervisor {
    /// What the log calls a pipeline.
    noun: &'static str,
    /// The latest run of each name.
    runs: Mutex<HashMap<String, Run>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Supervisor {
    pub fn new(noun: &'static str) -> Self {
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        Self { noun, runs: Mutex::default(), tasks, stop }
    }

    /// Stops the run of that name, and starts this one once it has ended, so that a queue never
    /// has both as its consumers. A pipeline that could not be made shows as a failed run.
    pub fn start(&self, name: &str, pipeline: Result<Pipeline, String>) -> Run {
        let run = Run {
            noun: self.noun,
            name: name.into(),
            phase: Arc::new(Mutex::new(Phase::Starting)),
            stop: self.stop.child_token(),
            ended: CancellationToken::new(),
        };
        let mut runs = self.runs.lock().expect("no holder panics");
        runs.retain(|_, run| !run.has_ended());
        let (own, previous) = (run.clone(), runs.insert(name.to_owned(), run.clone()));
        previous.iter().for_each(Run::stop);
        self.tasks.spawn(async move {
            let _ending = own.ended.clone().drop_guard();
            if let Some(previous) = previous {
                previous.ended().await;
            }
            match pipeline {
                Ok(pipeline) => own.keep_running(Arc::new(pipeline)).await,
                Err(problem) => own.enter(Phase::Failed(problem)),
            }
            // A failure stays on show until the run is stopped or replaced.
            own.stop.cancelled().await;
            own.enter(Phase::Ended);
        });
        run
    }

    /// Stops every run, and waits until each has settled what it holds.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// One pipeline, from its start until it is stopped.
#[derive(Clone)]
pub struct Run {
    noun: &'static str,
    name: Arc<str>,
    phase: Arc<Mutex<Phase>>,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Run {
    pub fn phase(&self) -> Phase {
        self.phase.lock().expect("no holder panics").clone()
    }

    /// Stops reading, and settles what is in flight.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// A server that cannot be reached at the start is tried again: it may be booting too.
    async fn keep_running(&self, pipeline: Arc<Pipeline>) {
        self.enter(Phase::Starting);
        for failures in 1.. {
            if self.stop.is_cancelled() {
                return;
            }
            let Err(error) = self.run_once(&pipeline).await else { return };
            self.enter(Phase::Failed(error.to_string()));
            if !error.is_connection() {
                return;
            }
            let pause = pipeline.resilience.retry.delay(failures).max(Duration::from_secs(1));
            self.stop.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }

    async fn run_once(&self, pipeline: &Arc<Pipeline>) -> Result<()> {
        let control = Control::default();
        let (own, handle) = (Arc::clone(pipeline), control.clone());
        // In a task of its own, a crash fails only this pipeline.
        let run = tokio::spawn(async move { own.run(&handle).await });
        let watch = async {
            let ready = async {
                while !control.is_ready() {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                self.enter(Phase::Running);
            };
            self.stop.run_until_cancelled(ready).await;
            self.stop.cancelled().await;
            control.stop();
            std::future::pending().await
        };
        tokio::select! {
            result = run => result.unwrap_or_else(|_| Err(Error::fatal("the pipeline crashed"))),
            never = watch => never,
        }
    }

    fn enter(&self, phase: Phase) {
        let Self { noun, name, .. } = self;
        match &phase {
            Phase::Starting => {}
            Phase::Running => tracing::info!("{noun} {name:?} is running"),
            Phase::Failed(cause) => tracing::error!("{noun} {name:?} failed: {cause}"),
            Phase::Ended => tracing::info!("{noun} {name:?} has stopped"),
        }
        let label = [("pipeline", name.to_string())];
        gauge!("faucet_connector_running", &label).set(u8::from(phase == Phase::Running));
        gauge!("faucet_connector_failed", &label).set(u8::from(matches!(phase, Phase::Failed(_))));
        *self.phase.lock().expect("no holder panics") = phase;
    }
}
