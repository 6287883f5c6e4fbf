//! Opens the partitions, and cuts what they deliver into batches.

use std::sync::Arc;
use std::time::Duration;

use faucet_common_stream::{Cluster, Feature};
use faucet_core::record::Decoding;
use faucet_core::state::Checkpointer;
use faucet_core::{Ack, Batch, Ending, Error, Result, Source, SourceContext, async_trait};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::StreamSourceConfig;
use crate::filter::Sieve;
use crate::partition::{Delivery, Partition, Plan};
use crate::position::{Positions, Progress, Survey};
use crate::rows::{Page, Reader, Unpacking};

const BATCH_ROWS: usize = 1024;
/// How many bytes of chunks are asked for ahead, over all partitions.
const WINDOW_BYTES: usize = 2 << 20;

pub struct StreamSource {
    plan: Arc<Plan>,
    partitions: JoinSet<Result<()>>,
    inbox: mpsc::Receiver<Result<Delivery>>,
    unpacking: Option<Unpacking>,
    sieve: Option<Sieve>,
    checkpointer: Option<Checkpointer<Positions>>,
    /// What `max_messages` still allows.
    wanted: u64,
    /// What `max_backlog` still allows.
    backlog: Arc<Semaphore>,
}

impl StreamSource {
    pub async fn open(
        config: &StreamSourceConfig,
        context: SourceContext,
        stores: bool,
    ) -> Result<Self> {
        let cluster = Cluster::new(&config.endpoint, context.monitor.name())?;
        let streams = streams(config, &cluster).await?;
        let saved = context.state.as_ref().map(|state| state.load()).transpose()?;
        let mut positions: Positions = saved.flatten().unwrap_or_default();
        let mut opened = Vec::new();
        for stream in &streams {
            let create = config.creation().filter(|_| config.super_stream.is_none());
            let (connection, mut events) = cluster.leader(stream, create.as_ref()).await?;
            let mut survey = Survey { connection: &connection, events: &mut events, stream };
            let (cursor, start) =
                survey.start(config, positions.streams.get(stream).copied()).await?;
            positions.streams.insert(stream.clone(), start);
            opened.push((connection, events, cursor, start));
        }

        let mut checkpointer = None;
        if let Some(state) = context.state.clone() {
            state.save(&positions).await?;
            let interval = Duration::from_millis(config.commit_interval_ms.into());
            checkpointer = Some(state.checkpointer(positions, interval));
        }
        let window_bytes = WINDOW_BYTES / streams.len();
        let closing = CancellationToken::new();
        let busy = watch::Sender::new(streams.iter().cloned().collect());
        let plan = Arc::new(Plan {
            config: config.clone(),
            cluster,
            context,
            closing,
            window_bytes,
            stores,
            busy,
        });
        let (outbox, inbox) = mpsc::channel(1);
        let mut partitions = JoinSet::new();
        // The broker deals partitions by the order of joining, so all are joined in one quick pass.
        for (stream, (connection, events, cursor, start)) in streams.into_iter().zip(opened) {
            let state = checkpointer.as_ref().map(Checkpointer::position);
            let settled = watch::Sender::new(start.mark);
            let progress =
                Progress { stream, input: start.input, witness: start.witness, settled, state };
            let mut partition = Partition::new(&plan, progress, cursor, outbox.clone());
            let session = partition.subscribe(connection, events).await?;
            partitions.spawn(partition.run(session));
        }
        let backlog = config.max_backlog.map_or(Semaphore::MAX_PERMITS, |rows| rows as usize);
        Ok(Self {
            plan,
            partitions,
            inbox,
            unpacking: None,
            sieve: config.filter.as_ref().map(Sieve::new),
            checkpointer,
            wanted: config.bounds.max_messages.unwrap_or(u64::MAX),
            backlog: Arc::new(Semaphore::new(backlog)),
        })
    }

    async fn next_page(&mut self) -> Result<Option<Page>> {
        drop(self.backlog.acquire().await);
        let Plan { config, context, .. } = &*self.plan;
        let most = context.batch_rows(BATCH_ROWS).min(self.backlog.available_permits());
        let most = self.wanted.min(most as u64) as usize;
        let decoding = Decoding::new(config.reading.value_format, &context.limits);
        let reader = Reader { decoding, reading: config.reading };
        loop {
            let page = self.unpacking.as_mut().map(|unpacking| unpacking.page(most, reader));
            if let Some(page) = page.filter(|page| page.taken() > 0) {
                return Ok(Some(page));
            }
            self.unpacking = None;
            let delivery = tokio::select! {
                biased;
                delivery = self.inbox.recv() => delivery,
                () = idle(&self.plan) => None,
                Some(Err(panic)) = self.partitions.join_next() => Some(Err(crashed(panic))),
            };
            let Some(delivery) = delivery else { return Ok(None) };
            self.unpacking = Some(Unpacking::new(delivery?));
        }
    }
}

async fn streams(config: &StreamSourceConfig, cluster: &Cluster) -> Result<Vec<String>> {
    let plain = Vec::from_iter(config.stream.clone());
    if config.super_stream.is_none() && !config.single_active_consumer {
        return Ok(plain);
    }
    let (connection, _) = cluster.any_node().await?;
    let streams = match &config.super_stream {
        Some(name) => connection.partitions(name, config.creation().as_ref()).await,
        None => connection.peer().require(Feature::SingleActiveConsumer).map(|()| plain),
    };
    connection.close().await;
    streams
}

/// Resolves once no stream has been busy for `idle_timeout_secs`.
async fn idle(plan: &Plan) {
    // A stream knows its end, and a count may be of messages still to be written: neither implies it.
    let Some(limit) = plan.config.bounds.idle_timeout_secs else {
        return std::future::pending().await;
    };
    let mut busy = plan.busy.subscribe();
    loop {
        let all_quiet = busy.borrow_and_update().is_empty();
        if !all_quiet {
            let _ = busy.changed().await;
        } else if tokio::time::timeout(limit.0, busy.changed()).await.is_err() {
            return;
        }
    }
}

fn crashed(panic: tokio::task::JoinError) -> Error {
    Error::fatal(format!("a stream's reader crashed: {panic}"))
}

#[async_trait]
impl Source for StreamSource {
    async fn read(&mut self) -> Result<Option<Batch>> {
        if self.wanted == 0 || self.checkpointer.as_ref().is_some_and(Checkpointer::has_failed) {
            return Ok(None);
        }
        let stop = self.plan.context.stop.clone();
        let page = stop.run_until_cancelled(self.next_page()).await.transpose()?;
        let Some(mut page) = page.flatten() else { return Ok(None) };
        if let Some(sieve) = &mut self.sieve {
            sieve.sift(&mut page);
        }
        self.wanted -= page.taken() as u64;
        let Page { rows, marks, skipped, progress } = page;
        self.backlog.forget_permits(rows.len());
        let (backlog, mut released) = (Arc::clone(&self.backlog), 0);
        let ack = Ack::checkpoint(move |settled| {
            progress.settle(marks[settled]);
            backlog.add_permits(settled - std::mem::replace(&mut released, settled));
        });
        Ok(Some(Batch { rows, ack, dropped: skipped as u64 }))
    }

    async fn close(mut self: Box<Self>, _ending: Ending) -> Result<()> {
        self.plan.closing.cancel();
        let mut closed = match self.checkpointer {
            Some(checkpointer) => checkpointer.finish().await,
            None => Ok(()),
        };
        while let Some(ended) = self.partitions.join_next().await {
            closed = closed.and(ended.unwrap_or_else(|panic| Err(crashed(panic))));
        }
        closed
    }
}
