//! Starts, restarts and reloads the pipelines of one process, and reports on them.
//!
//! Each name has a [`Job`], a task that brings the pipeline to the state that is wanted of it.
//! Each run of a job has threads of its own, so no pipeline can hold up another.

pub mod recorder;

mod definition;
mod files;
mod job;
mod status;
mod threads;
mod watcher;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

pub use definition::Definition;
use faucet_core::{MemoryLimit, Result};
pub use files::{Files, Invalid, Reading};
pub use job::Job;
use job::Target;
pub use status::{Failure, State, Status};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use watcher::Watcher;

/// Which failed runs are tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Never,
    /// Those that could not reach a server, which may be booting too.
    AfterOutage,
    Always,
}

pub struct Supervisor {
    /// What the log calls a pipeline.
    noun: &'static str,
    restart: Restart,
    memory: Option<MemoryLimit>,
    /// A job that was removed stays until its run has ended.
    jobs: Mutex<BTreeMap<String, Arc<Job>>>,
    invalid: Mutex<Vec<Invalid>>,
    /// Fires whenever a job's state changes.
    changed: watch::Sender<()>,
    tasks: TaskTracker,
    stop: CancellationToken,
    abort: CancellationToken,
}

/// What a reload did, by the names of pipelines.
#[derive(Debug, Default)]
pub struct Changes {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
}

impl Supervisor {
    pub fn new(noun: &'static str, restart: Restart, memory: Option<MemoryLimit>) -> Arc<Self> {
        Arc::new(Self {
            noun,
            restart,
            memory,
            jobs: Mutex::default(),
            invalid: Mutex::default(),
            changed: watch::Sender::new(()),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            abort: CancellationToken::new(),
        })
    }

    /// Stops the run of that name, and starts this one once it has ended, so that a queue never
    /// has both as its consumers. A pipeline that could not be made shows as failed.
    pub fn start(self: &Arc<Self>, name: &str, definition: Result<Definition, String>) -> Arc<Job> {
        let mut jobs = lock(&self.jobs);
        let job = self.define(&mut jobs, name, definition.map(Arc::new));
        job.aim(Target::Run);
        self.divide_memory(&jobs);
        job
    }

    /// Makes these the pipelines of the process, and touches only those that differ. One that is
    /// paused stays so.
    pub fn apply(self: &Arc<Self>, Reading { definitions, invalid }: Reading) -> Changes {
        // While this is held, no new run starts beside an old one that has yet to be told to stop.
        let (mut jobs, mut changes) = (lock(&self.jobs), Changes::default());
        for (name, job) in jobs.iter().filter(|(_, job)| !job.is_removed()) {
            if !definitions.iter().any(|definition| definition.name() == name) {
                job.aim(Target::Remove);
                changes.removed.push(name.clone());
            }
        }
        for definition in definitions {
            let name = definition.name().to_owned();
            match jobs.get(&name).filter(|job| !job.is_removed()) {
                Some(job) if job.keep_if_same(&definition) => continue,
                Some(_) => changes.changed.push(name.clone()),
                None => changes.added.push(name.clone()),
            }
            self.define(&mut jobs, &name, Ok(definition));
        }
        self.divide_memory(&jobs);
        metrics::gauge!("faucet_invalid_files").set(invalid.len() as f64);
        *lock(&self.invalid) = invalid;
        self.changed.send_replace(());
        changes
    }

    fn define(
        self: &Arc<Self>,
        jobs: &mut BTreeMap<String, Arc<Job>>,
        name: &str,
        definition: Result<Arc<Definition>, String>,
    ) -> Arc<Job> {
        if let Some(job) = jobs.get(name) {
            job.redefine(definition);
            return Arc::clone(job);
        }
        let job = Job::new(name, definition);
        jobs.insert(name.to_owned(), Arc::clone(&job));
        self.tasks.spawn(Arc::clone(&job).supervise(Arc::clone(self)));
        job
    }

    fn divide_memory(&self, jobs: &BTreeMap<String, Arc<Job>>) {
        self.memory.iter().for_each(|memory| memory.divide_among(jobs.len()));
    }

    /// Forgets a job that has ended, unless its name has come back meanwhile.
    fn forget(&self, job: &Job) -> bool {
        let mut jobs = lock(&self.jobs);
        let is_removed = job.is_removed();
        if is_removed {
            jobs.remove(job.name());
            recorder::forget(job.name());
            self.divide_memory(&jobs);
        }
        is_removed
    }

    /// In the order of their names.
    pub fn jobs(&self) -> Vec<Arc<Job>> {
        lock(&self.jobs).values().cloned().collect()
    }

    pub fn job(&self, name: &str) -> Option<Arc<Job>> {
        lock(&self.jobs).get(name).cloned()
    }

    /// The files that the last reload could not use.
    pub fn invalid(&self) -> Vec<Invalid> {
        lock(&self.invalid).clone()
    }

    pub fn memory(&self) -> Option<&MemoryLimit> {
        self.memory.as_ref()
    }

    /// Waits until `holds` does, which is asked whenever a job's state changes.
    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        let mut changed = self.changed.subscribe();
        while !holds() {
            let _sender_outlives_this = changed.changed().await;
        }
    }

    /// Does work for a pipeline beside its run, on threads of its own and outside its metrics. The
    /// token is cancelled when the process stops, and [`Self::shut_down`] waits for the work.
    pub fn aside<T: Send + 'static, F: Future<Output = Result<T>>>(
        &self,
        pipeline: &str,
        work: impl FnOnce() -> F + Send + 'static,
    ) -> (CancellationToken, JoinHandle<Result<T>>) {
        let (stop, tracked) = (self.stop.child_token(), self.tasks.token());
        let pipeline = pipeline.to_owned();
        let done = tokio::task::spawn_blocking(move || {
            let _tracked = tracked;
            threads::block_on_aside(&pipeline, work)
        });
        (stop, done)
    }

    /// Stops every run, and waits until each has settled what it holds.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Abandons every run: what is unsettled stays at its source.
    pub fn abort(&self) {
        self.stop.cancel();
        self.abort.cancel();
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no holder panics")
}
