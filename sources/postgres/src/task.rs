//! A source whose connection lives in a task, so that it is served while the engine is not reading.

use std::time::Duration;

use faucet_core::policy::Outage;
use faucet_core::{Batch, Ending, Error, Link, Result, Source, SourceContext, async_trait};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// How often a replica that stands by asks for the lock.
pub const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
/// How long a closing source tries to tell the server of its last acknowledgements.
pub const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

/// The task's side.
pub struct Outlet {
    /// `None` is the end of the rows. The task goes on, for their acknowledgements.
    batches: mpsc::Sender<Option<Batch>>,
    /// Cancelled after the last acknowledgement.
    pub closing: CancellationToken,
}

impl Outlet {
    /// Resolves when the engine can take a batch, and never once it takes no more.
    pub async fn ready(&self) -> mpsc::OwnedPermit<Option<Batch>> {
        match self.batches.clone().reserve_owned().await {
            Ok(permit) => permit,
            Err(_) => std::future::pending().await,
        }
    }

    pub async fn send(&self, batch: Batch) {
        self.ready().await.send(Some(batch));
    }
}

struct TaskSource {
    batches: mpsc::Receiver<Option<Batch>>,
    task: Option<AbortOnDropHandle<Result<()>>>,
    stop: CancellationToken,
    closing: CancellationToken,
}

pub fn spawn<F>(context: &SourceContext, work: impl FnOnce(Outlet) -> F) -> Box<dyn Source>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let ((sender, batches), closing) = (mpsc::channel(1), CancellationToken::new());
    let work = work(Outlet { batches: sender, closing: closing.clone() });
    let task = Some(AbortOnDropHandle::new(tokio::spawn(work)));
    Box::new(TaskSource { batches, task, stop: context.stop.clone(), closing })
}

impl TaskSource {
    async fn join(&mut self) -> Result<()> {
        let Some(task) = &mut self.task else { return Ok(()) };
        let ended = task.await;
        self.task = None;
        ended.map_err(|panic| Error::fatal(format!("its reader crashed: {panic}")))?
    }
}

#[async_trait]
impl Source for TaskSource {
    async fn read(&mut self) -> Result<Option<Batch>> {
        let next = tokio::select! {
            biased;
            () = self.stop.cancelled() => return Ok(None),
            next = self.batches.recv() => next,
        };
        match next {
            Some(batch) => Ok(batch),
            None => self.join().await.map(|()| None),
        }
    }

    async fn close(mut self: Box<Self>, _ending: Ending) -> Result<()> {
        self.closing.cancel();
        self.join().await
    }
}

/// Whether the server is there, and how long to wait for it when it is not.
pub struct Presence {
    name: String,
    link: Link,
    outage: Outage,
}

impl Presence {
    pub fn new(context: &SourceContext) -> Self {
        let (name, link) = (context.monitor.name().to_owned(), context.monitor.link());
        Self { name, link, outage: context.retry.outage() }
    }

    pub fn up(&self) {
        self.link.up();
    }

    /// A connection that breaks at once has not worked, so this comes later than [`Self::up`].
    pub fn works(&mut self) {
        self.outage.over();
    }

    /// How long to wait before the next try, unless the run must end.
    pub fn lost(&mut self, cause: Error) -> Result<Duration> {
        self.link.down();
        match cause.is_connection() {
            true => self.outage.failed(&self.name, &cause),
            false => Err(cause),
        }
    }
}
