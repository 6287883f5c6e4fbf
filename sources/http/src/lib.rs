//! Takes records from HTTP requests, and answers each once its records are settled.
//!
//! The `handler` checks a request (`guard`), reads it within the `budget`, and makes its `rows`.
//! One task (`pending`) gathers those of many requests into a batch, and has their answers sent.

mod budget;
mod config;
mod guard;
mod handler;
mod pending;
mod reply;
mod rows;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use config::HttpSource;
use faucet_common_http::{Activity, IoThread, Server};
use faucet_core::record::ValueFormat;
use faucet_core::{
    Batch, Check, Checkup, Descriptor, Ending, Error, Result, Source, SourceConfig, SourceContext,
    SourceFacts, async_trait,
};
pub use guard::SenderAuth;
use handler::Handler;
use nix::sys::resource::{Resource, getrlimit};
use pending::Pending;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub const DESCRIPTORS: &[Descriptor<dyn SourceConfig>] =
    &[Descriptor::source::<HttpSource>("http", "listen: 127.0.0.1:8080\npath: /\n")];

#[async_trait]
impl SourceConfig for HttpSource {
    fn check(&self, check: &mut Check) {
        self.check_keys(check);
    }

    fn facts(&self) -> SourceFacts {
        let reads = vec![format!("{}://{}{}", self.scheme(), self.listen, self.path)];
        // A line of NDJSON must be JSON even under `auto`, so a replay must not read it that way.
        let is_plain = self.value_format == ValueFormat::Auto && !self.include_metadata;
        let reading = (!is_plain).then(|| (self.reading(), &rows::METADATA[..]));
        let listens = self.max_messages.is_none() && self.idle_timeout_secs.is_none();
        SourceFacts {
            consumes: true,
            listens,
            messages: true,
            reads,
            reading,
            ..SourceFacts::default()
        }
    }

    fn is_bound_to_run(&self) -> bool {
        self.max_messages.is_some()
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        self.reading().examine(checkup).await;
        let server = Server::bind(&self.listen, self.tls.as_ref()).await?;
        checkup.pass(format!("it can listen at {}", server.url()));
        Ok(())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        self.listen(context, false).await
    }

    async fn peek(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        self.listen(context, true).await
    }
}

impl HttpSource {
    async fn listen(&self, context: SourceContext, is_peeking: bool) -> Result<Box<dyn Source>> {
        let server = Server::bind(&self.listen, self.tls.as_ref()).await?;
        let (requests, gathered) = mpsc::unbounded_channel();
        // With no room here, requests that come while the engine is busy join one larger batch.
        let (outbox, batches) = mpsc::channel(1);
        let handler = Arc::new(Handler::new(self, &context, requests, is_peeking)?);
        let (closing, most) = (CancellationToken::new(), self.most_connections());
        tracing::info!("{}: listening at {}{}", context.monitor.name(), server.url(), self.path);
        let (own, closed, pending) =
            (Arc::clone(&handler), closing.clone(), Pending::new(&context));
        let thread = IoThread::spawn(async move {
            tokio::spawn(pending.run(gathered, outbox, closed.clone()));
            let service = |activity: Activity| {
                let handler = Arc::clone(&own);
                tower::service_fn(move |request| {
                    Arc::clone(&handler).answer(request, activity.clone())
                })
            };
            if let Err(error) = server.serve(most, closed, service).await {
                tracing::error!("cannot take connections: {error}");
            }
        })?;
        let (wanted, idle) = (self.max_messages, self.idle_timeout_secs.map(|idle| idle.0));
        let stop = context.stop;
        Ok(Box::new(Listening { handler, batches, wanted, idle, stop, closing, thread }))
    }

    /// Half of the process's descriptors are left for the rest of it.
    fn most_connections(&self) -> usize {
        let allowed = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft / 2);
        self.max_connections.min(allowed.try_into().unwrap_or(usize::MAX)).max(1)
    }
}

struct Listening {
    handler: Arc<Handler>,
    batches: mpsc::Receiver<Batch>,
    wanted: Option<u64>,
    idle: Option<Duration>,
    stop: CancellationToken,
    closing: CancellationToken,
    thread: IoThread,
}

#[async_trait]
impl Source for Listening {
    async fn read(&mut self) -> Result<Option<Batch>> {
        while self.wanted != Some(0) {
            let batch = tokio::select! {
                biased;
                () = self.stop.cancelled() => break,
                batch = self.batches.recv() => batch,
                () = sleep(self.idle.unwrap_or_default()), if self.idle.is_some() => {
                    if self.handler.is_idle() { break } else { continue }
                }
            };
            let mut batch = batch.ok_or_else(|| Error::fatal("its listener has stopped"))?;
            if let Some(wanted) = &mut self.wanted {
                batch.rows.truncate((*wanted).try_into().unwrap_or(usize::MAX));
                *wanted -= batch.rows.len() as u64;
            }
            return Ok(Some(batch));
        }
        self.handler.has_ended.store(true, Relaxed);
        Ok(None)
    }

    async fn close(self: Box<Self>, _: Ending) -> Result<()> {
        self.handler.has_ended.store(true, Relaxed);
        self.closing.cancel();
        self.thread.join().await;
        Ok(())
    }
}
