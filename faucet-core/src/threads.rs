//! Work that would hold up the runtime's own threads, and the pipeline that a thread works for.

use std::cell::OnceCell;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::{io, thread};

thread_local!(static OWNER: OnceCell<Owner> = const { OnceCell::new() });

/// The pipeline that a thread works for, in a process that runs many. Log lines and connections
/// take its name.
#[derive(Debug, Clone)]
pub struct Owner {
    pub pipeline: Arc<str>,
    /// The work is done beside the pipeline's own run, as a replay is, and stays out of its metrics.
    pub is_aside: bool,
}

impl Owner {
    pub fn current() -> Option<Self> {
        OWNER.try_with(|owner| owner.get().cloned()).ok().flatten()
    }

    /// Takes this thread for the rest of its life.
    pub fn adopt_thread(&self) {
        OWNER.with(|owner| drop(owner.set(self.clone())));
    }
}

/// What a connection calls itself: `faucet`, and then the pipeline's name if there are many.
pub fn client_name() -> String {
    Owner::current().map_or("faucet".to_owned(), |owner| format!("faucet {}", owner.pipeline))
}

/// Starts a thread that works for the same pipeline as this one.
pub fn spawn_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    let owner = Owner::current();
    thread::Builder::new().name(name.to_owned()).spawn(move || {
        owner.inspect(Owner::adopt_thread);
        work()
    })
}

/// Runs `work` on a thread that may block, and passes on its panic.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
