//! One pipeline through all its runs.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use faucet_core::{Control, Error, Summary, Taps};
use metrics::{counter, gauge};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::status::{Failure, State, Status, sum};
use crate::{Definition, Restart, Supervisor, lock, recorder, threads};

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// After a run this long, the waits between restarts start from the shortest again.
const RECOVERED_AFTER_SECS: f64 = 60.0;
/// How often a run is asked whether it is ready: while it opens, and afterwards.
const OPENING_POLL: Duration = Duration::from_millis(20);
const RUNNING_POLL: Duration = Duration::from_millis(250);

pub struct Job {
    name: String,
    wanted: watch::Sender<Wanted>,
    actual: Mutex<Actual>,
    taps: Taps,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    Run,
    /// As `Stop` if another run can go on from there. Otherwise the run stays open, and reads nothing.
    Pause,
    Stop,
    Remove,
}

#[derive(Clone)]
struct Wanted {
    definition: Result<Arc<Definition>, String>,
    /// A run of an earlier edition must make way for a new one.
    edition: u64,
    target: Target,
}

struct Actual {
    state: State,
    run: Option<Run>,
    /// It has no run, and will start none by itself.
    is_at_rest: bool,
    /// The totals of the runs that have ended.
    past: Summary,
    restarts: u64,
    last_failure: Option<Failure>,
}

#[derive(Clone)]
struct Run {
    definition: Arc<Definition>,
    edition: u64,
    control: Control,
}

/// What follows a run.
enum Next {
    /// It was stopped for a pause or a reload.
    WhatIsWanted,
    Restart,
    Rest(State),
}

impl Job {
    pub(crate) fn new(name: &str, definition: Result<Arc<Definition>, String>) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            wanted: watch::Sender::new(Wanted { definition, edition: 0, target: Target::Run }),
            actual: Mutex::new(Actual {
                state: State::Starting,
                run: None,
                is_at_rest: false,
                past: Summary::default(),
                restarts: 0,
                last_failure: None,
            }),
            taps: Taps::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is meant to run, unless that could not be made.
    pub fn definition(&self) -> Option<Arc<Definition>> {
        self.wanted.borrow().definition.clone().ok()
    }

    pub fn taps(&self) -> &Taps {
        &self.taps
    }

    pub fn status(&self) -> Status {
        let actual = lock(&self.actual);
        let present = actual.run.as_ref().map(|run| run.control.summary()).unwrap_or_default();
        Status {
            state: actual.state,
            totals: sum(actual.past, present),
            restarts: actual.restarts,
            last_failure: actual.last_failure.clone(),
        }
    }

    /// Whether it has finished, or has failed and will not be tried again.
    pub fn is_at_rest(&self) -> bool {
        lock(&self.actual).is_at_rest
    }

    /// Whether it has connectors open.
    pub fn has_run(&self) -> bool {
        lock(&self.actual).run.is_some()
    }

    /// Reads no more and settles what is in flight. A queue's consumer is cancelled.
    pub fn pause(&self) {
        self.wanted.send_if_modified(|wanted| {
            let is_running = wanted.target == Target::Run;
            wanted.target = if is_running { Target::Pause } else { wanted.target };
            is_running
        });
    }

    /// Ends a pause. A pipeline that has failed is tried again at once.
    pub fn resume(&self) {
        let mut actual = lock(&self.actual);
        let is_retry = actual.state == State::Failed && actual.run.is_none();
        if is_retry {
            (actual.state, actual.is_at_rest) = (State::Starting, false);
        }
        self.wanted.send_modify(|wanted| {
            wanted.edition += u64::from(is_retry);
            if wanted.target == Target::Pause {
                wanted.target = Target::Run;
            }
        });
    }

    /// Ends its run, whatever its sources are.
    pub fn stop(&self) {
        self.aim(Target::Stop);
    }

    /// Ends its run, and then forgets it and its metrics.
    pub fn remove(&self) {
        self.aim(Target::Remove);
    }

    pub(crate) fn aim(&self, target: Target) {
        self.wanted.send_modify(|wanted| wanted.target = target);
    }

    /// Whether it is only waiting for its run to end.
    pub fn is_removed(&self) -> bool {
        self.wanted.borrow().target == Target::Remove
    }

    /// If that would run as the present one does, only notes where its file now is.
    pub(crate) fn keep_if_same(&self, new: &Arc<Definition>) -> bool {
        let is_same = self.definition().is_some_and(|old| old.is_same(new));
        if is_same {
            self.wanted.send_if_modified(|wanted| {
                wanted.definition = Ok(Arc::clone(new));
                false
            });
        }
        is_same
    }

    pub(crate) fn redefine(&self, definition: Result<Arc<Definition>, String>) {
        let mut actual = lock(&self.actual);
        actual.state = if actual.run.is_some() { State::Stopping } else { State::Starting };
        actual.is_at_rest = false;
        self.wanted.send_modify(|wanted| {
            (wanted.definition, wanted.edition) = (definition, wanted.edition + 1);
            if wanted.target == Target::Remove {
                wanted.target = Target::Run;
            }
        });
    }

    pub(crate) async fn supervise(self: Arc<Self>, supervisor: Arc<Supervisor>) {
        let (mut wishes, stop) = (self.wanted.subscribe(), &supervisor.stop);
        let (mut failures, mut rest, mut measured) = (0, None, None::<Arc<Definition>>);
        let mut failed_edition = None;
        while !stop.is_cancelled() {
            let wanted = wishes.borrow_and_update().clone();
            let edition = wanted.edition;
            let mut wait = Duration::MAX;
            match (wanted.target, wanted.definition, rest) {
                (Target::Remove, ..) if supervisor.forget(&self) => {
                    tracing::info!("{} {:?} is removed", supervisor.noun, self.name);
                    supervisor.changed.send_replace(());
                    return;
                }
                (Target::Remove, ..) => continue,
                (_, _, Some((of, State::Finished))) if of == edition => {
                    self.rest(&supervisor, edition, State::Finished);
                }
                (Target::Pause | Target::Stop, ..)
                    if supervisor.restart != Restart::Never || rest.is_none() =>
                {
                    self.enter(&supervisor, State::Paused);
                }
                (_, _, Some((of, state))) if of == edition => {
                    self.rest(&supervisor, edition, state)
                }
                (_, Err(problem), _) => {
                    self.fail(&supervisor, Error::config(problem), &Summary::default(), "");
                    rest = Some((edition, State::Failed));
                    continue;
                }
                (_, Ok(definition), _) => {
                    let is_clear =
                        supervisor.until(|| !self.is_in_the_way(&supervisor, &definition));
                    tokio::select! {
                        biased;
                        () = stop.cancelled() => break,
                        _ = wishes.changed() => continue,
                        () = is_clear => {}
                    }
                    // The series of nodes and queues that it no longer has must not stay for ever.
                    let old = measured.replace(Arc::clone(&definition));
                    if old.is_some_and(|old| !old.is_same(&definition)) {
                        recorder::forget(&self.name);
                    }
                    match failed_edition.take() == Some(edition) {
                        true => self.count_restart(),
                        false => failures = 0,
                    }
                    let control = Control::sharing(self.taps.clone(), supervisor.memory.clone());
                    let run = Run { definition, edition, control };
                    match self.run(&supervisor, &run, &mut wishes, &mut failures).await {
                        (Next::WhatIsWanted, _) => continue,
                        (Next::Rest(state), _) => {
                            rest = Some((edition, state));
                            continue;
                        }
                        (Next::Restart, delay) => (failed_edition, wait) = (Some(edition), delay),
                    }
                }
            }
            tokio::select! {
                () = stop.cancelled() => {}
                _ = wishes.changed() => {}
                () = sleep(wait) => {}
            }
        }
        if lock(&self.actual).state != State::Failed {
            self.enter(&supervisor, State::Finished);
        }
    }

    /// Whether a run that is on its way out still reads or writes what this one would.
    fn is_in_the_way(&self, supervisor: &Supervisor, definition: &Definition) -> bool {
        supervisor.jobs().iter().any(|other| {
            let Some(run) = lock(&other.actual).run.clone() else { return false };
            let is_leaving = other.is_removed() || other.wanted.borrow().edition != run.edition;
            is_leaving && run.definition.overlaps(definition)
        })
    }

    /// Runs it once. Gives what follows, and the wait before a restart.
    async fn run(
        &self,
        supervisor: &Supervisor,
        run: &Run,
        wishes: &mut watch::Receiver<Wanted>,
        failures: &mut u32,
    ) -> (Next, Duration) {
        let Run { definition, control, .. } = run.clone();
        let state = {
            let mut actual = lock(&self.actual);
            actual.run = Some(run.clone());
            if actual.state == State::Failed { State::Failed } else { State::Starting }
        };
        self.enter(supervisor, state);
        let work = async move { definition.loaded.pipeline.run(&control).await };
        let (pipelines, mut was_stopped) = (supervisor.jobs().len(), false);
        let result = tokio::select! {
            result = threads::run(&self.name, pipelines, work) => result,
            never = self.steer(supervisor, run, wishes, &mut was_stopped) => match never {},
        };
        let summary = run.control.summary();
        *failures =
            if summary.seconds > RECOVERED_AFTER_SECS { 1 } else { failures.saturating_add(1) };
        let retry = run.definition.loaded.pipeline.resilience.retry;
        let wait = retry.delay(*failures).max(SHORTEST_WAIT);
        let (next, plan) = match (&result, supervisor.restart) {
            (Ok(()), _) if was_stopped => (Next::WhatIsWanted, String::new()),
            (Ok(()), _) => (Next::Rest(State::Finished), String::new()),
            (Err(_), Restart::Never) => (Next::Rest(State::Failed), String::new()),
            (Err(_), _) if was_stopped => (Next::WhatIsWanted, String::new()),
            (Err(error), Restart::AfterOutage) if !error.is_connection() => {
                (Next::Rest(State::Failed), String::new())
            }
            (Err(_), _) => match run.definition.harm_of_restart(&summary) {
                Some(harm) => {
                    (Next::Rest(State::Failed), format!("; it is not restarted, since {harm}"))
                }
                None => (Next::Restart, format!("; restarting in {:.1} s", wait.as_secs_f64())),
            },
        };
        {
            let mut actual = lock(&self.actual);
            (actual.run, actual.past) = (None, sum(actual.past, summary));
        }
        match result {
            Ok(()) => self.enter(supervisor, State::Stopping),
            Err(error) => self.fail(supervisor, error, &summary, &plan),
        }
        // What was wanted of the run may have changed since `steer` last looked.
        if self.wanted.borrow().target != Target::Run || self.wanted.borrow().edition != run.edition
        {
            wishes.mark_changed();
        }
        (next, wait)
    }

    /// Passes on to a run what is wanted of it, and notes its state.
    async fn steer(
        &self,
        supervisor: &Supervisor,
        Run { definition, edition, control }: &Run,
        wishes: &mut watch::Receiver<Wanted>,
        was_stopped: &mut bool,
    ) -> Infallible {
        let (stop, abort) = (&supervisor.stop, &supervisor.abort);
        let mut was_ready = false;
        loop {
            let (is_stopped, is_aborted) = (stop.is_cancelled(), abort.is_cancelled());
            let (target, is_outdated) = {
                let wanted = wishes.borrow_and_update();
                (wanted.target, wanted.edition != *edition)
            };
            let is_held = target == Target::Pause && !definition.can_go_on();
            control.set_paused(is_held);
            // Only the end of the process may cut short a source that is keeping its messages safe.
            if is_aborted {
                control.abort();
            } else if is_stopped {
                control.stop();
            } else if is_outdated || (target != Target::Run && !is_held) {
                control.stop_when_safe();
                *was_stopped = true;
            }
            *was_stopped |= is_stopped;
            let is_ready = control.is_ready();
            was_ready |= is_ready;
            let state = match control.failure() {
                Some(error) => {
                    self.note_failure(error, &control.summary());
                    Some(State::Failed)
                }
                None if *was_stopped => Some(State::Stopping),
                None if is_held => Some(State::Paused),
                None if is_ready => Some(State::Running),
                None => was_ready.then_some(State::Stalled),
            };
            state.into_iter().for_each(|state| self.enter(supervisor, state));
            tokio::select! {
                _ = wishes.changed() => {}
                () = stop.cancelled(), if !is_stopped => {}
                () = abort.cancelled(), if !is_aborted => {}
                () = sleep(if was_ready { RUNNING_POLL } else { OPENING_POLL }) => {}
            }
        }
    }

    fn count_restart(&self) {
        lock(&self.actual).restarts += 1;
        counter!("faucet_pipeline_restarts_total", "pipeline" => self.name.clone()).increment(1);
    }

    fn note_failure(&self, error: Error, run: &Summary) {
        let mut actual = lock(&self.actual);
        let is_known = actual.last_failure.as_ref().is_some_and(|last| last.error == error);
        if !is_known || actual.state != State::Failed || actual.run.is_none() {
            actual.last_failure = Some(Failure::new(error, run));
        }
    }

    fn fail(&self, supervisor: &Supervisor, error: Error, run: &Summary, plan: &str) {
        // With no restart, the failure is the process's own, and it reports that as it ends.
        if supervisor.restart != Restart::Never {
            let cause = faucet_config::without_passwords(&error.to_string());
            tracing::error!("{} {:?} failed: {cause}{plan}", supervisor.noun, self.name);
        }
        self.note_failure(error, run);
        self.enter(supervisor, State::Failed);
        supervisor.changed.send_replace(());
    }

    fn rest(&self, supervisor: &Supervisor, edition: u64, state: State) {
        self.enter(supervisor, state);
        let mut actual = lock(&self.actual);
        actual.is_at_rest = self.wanted.borrow().edition == edition;
        drop(actual);
        supervisor.changed.send_replace(());
    }

    fn enter(&self, supervisor: &Supervisor, state: State) {
        let (noun, name) = (supervisor.noun, &self.name);
        let (before, has_run) = {
            let mut actual = lock(&self.actual);
            (std::mem::replace(&mut actual.state, state), actual.run.is_some())
        };
        // A steady run comes here several times a second.
        if before == state
            && has_run
            && matches!(state, State::Running | State::Stalled | State::Paused)
        {
            return;
        }
        match state {
            _ if before == state || supervisor.restart == Restart::Never => {}
            State::Running if before != State::Stalled => {
                tracing::info!("{noun} {name:?} is running")
            }
            State::Paused => tracing::info!("{noun} {name:?} is paused"),
            State::Finished => tracing::info!("{noun} {name:?} has stopped"),
            _ => {}
        }
        for each in State::ALL {
            gauge!("faucet_pipeline_state", "pipeline" => name.clone(), "state" => each.name())
                .set(u8::from(each == state));
        }
        counter!("faucet_pipeline_restarts_total", "pipeline" => name.clone()).increment(0);
        // `faucet serve` has these two under its own word for a pipeline.
        if supervisor.restart == Restart::AfterOutage {
            let (label, runs) = ([("pipeline", name.clone())], [State::Running, State::Stalled]);
            gauge!("faucet_connector_running", &label).set(u8::from(runs.contains(&state)));
            gauge!("faucet_connector_failed", &label).set(u8::from(state == State::Failed));
        }
        supervisor.changed.send_replace(());
    }
}
