//! One connector's pipeline, from its start until it is stopped or fails.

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

#[derive(Clone)]
pub struct Run {
    phase: Arc<Mutex<Phase>>,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Run {
    /// Starts once `previous` has ended, so that a queue never has both as its consumers.
    pub fn start(
        name: &str,
        pipeline: Result<Pipeline, String>,
        previous: Option<Self>,
        tasks: &TaskTracker,
    ) -> Self {
        let run = Self {
            phase: Arc::new(Mutex::new(Phase::Starting)),
            stop: CancellationToken::new(),
            ended: CancellationToken::new(),
        };
        let (own, name) = (run.clone(), name.to_owned());
        previous.iter().for_each(Self::stop);
        tasks.spawn(async move {
            let _ending = own.ended.clone().drop_guard();
            if let Some(previous) = previous {
                previous.ended().await;
            }
            match pipeline {
                Ok(pipeline) => own.keep_running(Arc::new(pipeline)).await,
                Err(problem) => own.enter(&name, Phase::Failed(problem)),
            }
            // A failure stays on show until the connector is restarted, paused or deleted.
            own.stop.cancelled().await;
            own.enter(&name, Phase::Ended);
        });
        run
    }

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
        let name = &pipeline.name;
        self.enter(name, Phase::Starting);
        for failures in 1.. {
            if self.stop.is_cancelled() {
                return;
            }
            let Err(error) = self.run_once(&pipeline).await else { return };
            self.enter(name, Phase::Failed(error.to_string()));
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
        // In a task of its own, a crash fails only this connector.
        let run = tokio::spawn(async move { own.run(&handle).await });
        let watch = async {
            let ready = async {
                while !control.is_ready() {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                self.enter(&pipeline.name, Phase::Running);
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

    fn enter(&self, name: &str, phase: Phase) {
        match &phase {
            Phase::Starting => {}
            Phase::Running => tracing::info!("connector {name:?} is running"),
            Phase::Failed(cause) => tracing::error!("connector {name:?} failed: {cause}"),
            Phase::Ended => tracing::info!("connector {name:?} has stopped"),
        }
        let label = [("pipeline", name.to_owned())];
        gauge!("faucet_connector_running", &label).set(u8::from(phase == Phase::Running));
        gauge!("faucet_connector_failed", &label).set(u8::from(matches!(phase, Phase::Failed(_))));
        *self.phase.lock().expect("no holder panics") = phase;
    }
}
