//! Threads that take one job after another from a queue.
//!
//! A thread that is woken for each job tends to land on the core of the thread that woke it, and
//! the other cores stay idle. One that keeps running is soon given a core of its own.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::oneshot;

const MOST_THREADS: usize = 8;

/// Resolves to a job's result, or to its panic.
pub type Pending<T> = oneshot::Receiver<std::thread::Result<T>>;

pub struct Pool {
    pub threads: usize,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    running: usize,
}

impl Pool {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { threads: cores.min(MOST_THREADS), queue: Arc::default() }
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Pending<T> {
        let ((sender, pending), mut queue) = (oneshot::channel(), lock(&self.queue));
        queue.jobs.push_back(Box::new(move || {
            let _no_longer_wanted = sender.send(catch_unwind(AssertUnwindSafe(job)));
        }));
        if queue.running < self.threads {
            queue.running += 1;
            let queue = Arc::clone(&self.queue);
            tokio::task::spawn_blocking(move || {
                std::iter::from_fn(|| lock(&queue).next()).for_each(|job| job());
            });
        }
        pending
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        lock(&self.queue).jobs.clear();
    }
}

impl Queue {
    /// With `None`, the thread that asked must end.
    fn next(&mut self) -> Option<Box<dyn FnOnce() + Send>> {
        self.running -= usize::from(self.jobs.is_empty());
        self.jobs.pop_front()
    }
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().expect("no holder panics")
}
