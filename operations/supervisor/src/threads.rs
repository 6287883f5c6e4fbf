//! The threads of one run. Whatever it spawns or blocks stays on them, and ends with them.

use std::time::Duration;

use faucet_core::{Error, Owner, Result, blocking};
use tokio::runtime::{Builder, Runtime};

/// How long the end of a run waits for a thread that is blocked, as on a full pipe.
const PATIENCE: Duration = Duration::from_secs(1);
/// The runs of a process share about this many threads for each core, but each has at least one.
const THREADS_PER_CORE: usize = 4;

/// A runtime that may be dropped from within another.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn start(owner: Owner, workers: usize) -> Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(workers)
        .thread_name(owner.pipeline.replace('\0', ""))
        .on_thread_start(move || owner.adopt_thread())
        .enable_all()
        .build()
        .map_err(|error| Error::fatal(format!("cannot start its threads: {error}")))
}

/// Runs one of this many `pipelines`. A crash fails only this one.
pub async fn run(
    pipeline: &str,
    pipelines: usize,
    work: impl Future<Output = Result<()>> + Send + 'static,
) -> Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let workers = (THREADS_PER_CORE * cores / pipelines.max(1)).clamp(1, cores);
    let runtime = start(Owner { pipeline: pipeline.into(), is_aside: false }, workers)?;
    let (task, mut threads) = (runtime.spawn(work), Threads(Some(runtime)));
    let result = task.await.unwrap_or_else(|_| Err(Error::fatal("the pipeline crashed")));
    // What its tasks still hold, such as the state file's lock, must be free for the next run.
    blocking(move || threads.0.take().map(|runtime| runtime.shutdown_timeout(PATIENCE))).await;
    result
}

/// Blocks until the work is done. It need not be `Send`, so it gets a thread to itself.
pub fn block_on_aside<T: Send, F: Future<Output = Result<T>>>(
    pipeline: &str,
    work: impl FnOnce() -> F + Send,
) -> Result<T> {
    let owner = Owner { pipeline: pipeline.into(), is_aside: true };
    let run = move || {
        owner.adopt_thread();
        let runtime = start(owner, 1)?;
        let result = runtime.block_on(work());
        runtime.shutdown_timeout(PATIENCE);
        result
    };
    let ended = std::thread::scope(|scope| scope.spawn(run).join());
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
