//! A thread for one connector's many connections.
//!
//! Each request wakes several tasks in turn. On the shared runtime that also wakes other threads,
//! which costs more than the request itself.

use faucet_core::{Error, Result};
use tokio::sync::oneshot;

/// Dropping it ends the work, with every task that it started.
pub struct IoThread {
    _lifeline: oneshot::Sender<()>,
    ended: oneshot::Receiver<()>,
}

impl IoThread {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Result<Self> {
        let failed = |error| Error::fatal(format!("cannot start a thread: {error}"));
        let ((_lifeline, dropped), (running, ended)) = (oneshot::channel(), oneshot::channel());
        let run = move || {
            let _running: oneshot::Sender<()> = running;
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    // Waking a task is free, but waking what `block_on` runs is a system call.
                    let task = runtime.spawn(work);
                    runtime.block_on(futures_util::future::select(task, dropped));
                    runtime.shutdown_background();
                }
                Err(error) => tracing::error!("cannot start a thread: {error}"),
            }
        };
        faucet_core::spawn_thread("faucet-http", run).map_err(failed)?;
        Ok(Self { _lifeline, ended })
    }

    /// Waits until the work has ended by itself.
    pub async fn join(self) {
        let Self { _lifeline, ended } = self;
        let _sender_dropped = ended.await;
    }
}
