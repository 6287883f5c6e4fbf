//! Follows one stream through reconnects and changes of the active consumer, and stores its
//! position on the broker.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use faucet_common_stream::protocol::{Chunk, OffsetSpec, Request};
use faucet_common_stream::{Cluster, Connection, Event, Events};
use faucet_core::policy::Outage;
use faucet_core::{Batch, Error, Link, QueueMetrics, Result, SourceContext};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::StreamSourceConfig;
use crate::cursor::Cursor;
use crate::position::{Bookmark, Mark, Progress, Survey};

const SUBSCRIPTION: u8 = 0;
const MOST_CREDIT: usize = 256;
/// The usual window keeps a broker busy over this round trip. A longer one multiplies the window.
const NEAR: Duration = Duration::from_millis(5);
const MOST_WINDOWS: usize = 8;
/// How long a consumer that steps down waits for its rows to settle. The broker allows a minute.
const HANDOVER: Duration = Duration::from_secs(20);
const LAST_COMMIT: Duration = Duration::from_secs(10);

/// What a source's partitions have in common.
pub struct Plan {
    pub config: StreamSourceConfig,
    pub cluster: Cluster,
    pub context: SourceContext,
    /// Cancelled once the last row is settled.
    pub closing: CancellationToken,
    /// How many bytes of chunks each partition asks a near broker for ahead.
    pub window_bytes: usize,
    /// Unset for a preview, which must leave the position on the broker as it is.
    pub stores: bool,
    /// The streams that are disconnected or known to hold more. The source is not idle meanwhile.
    pub busy: watch::Sender<HashSet<String>>,
}

/// Chunks of one stream, each with its first wanted offset.
pub struct Delivery {
    pub progress: Arc<Progress>,
    pub chunks: VecDeque<(Chunk, u64)>,
}

pub struct Partition {
    plan: Arc<Plan>,
    progress: Arc<Progress>,
    bookmark: Option<Bookmark>,
    cursor: Cursor,
    start: Mark,
    /// The end of the last messages handed on.
    handed: Option<Mark>,
    /// Dropped when there is no more to hand on.
    outbox: Option<mpsc::Sender<Result<Delivery>>>,
    link: Link,
    metrics: QueueMetrics,
    outage: Outage,
}

/// One subscription on one connection.
pub struct Session {
    connection: Connection,
    events: Events,
    active: bool,
    /// The chunks asked for that have not come, and those that have and are not yet passed.
    credit: usize,
    arrived: VecDeque<(Chunk, OwnedSemaphorePermit)>,
    /// The size to expect of the next chunks. It rises at once and falls slowly.
    chunk_bytes: usize,
    /// How many times the usual window it asks for.
    windows: usize,
    stored: Option<u64>,
    lag_query: Option<AbortOnDropHandle<()>>,
}

impl Partition {
    pub fn new(
        plan: &Arc<Plan>,
        progress: Progress,
        cursor: Cursor,
        outbox: mpsc::Sender<Result<Delivery>>,
    ) -> Self {
        let start = *progress.settled.borrow();
        Self {
            plan: Arc::clone(plan),
            bookmark: Bookmark::new(&plan.config, &progress.stream).filter(|_| plan.stores),
            cursor,
            start,
            handed: None,
            outbox: Some(outbox),
            link: plan.context.monitor.link(),
            metrics: plan.context.monitor.queue(&progress.stream),
            outage: plan.context.retry.outage(),
            progress: Arc::new(progress),
        }
    }

    pub async fn subscribe(&mut self, connection: Connection, events: Events) -> Result<Session> {
        let config = &self.plan.config;
        let mut properties = Vec::new();
        properties.extend(config.consumer_name.clone().map(|name| ("name", name)));
        if config.single_active_consumer {
            properties.push(("single-active-consumer", "true".to_owned()));
            properties.extend(config.super_stream.clone().map(|name| ("super-stream", name)));
        } else {
            self.commit(&connection).await?;
        }
        let (from, asked) = (OffsetSpec::Offset(self.cursor.next), std::time::Instant::now());
        connection.subscribe(SUBSCRIPTION, &self.progress.stream, from, &properties).await?;
        let windows = (asked.elapsed().div_duration_f64(NEAR) as usize).clamp(1, MOST_WINDOWS);
        let active = !config.single_active_consumer;
        self.link.up();
        self.metrics.up.set(u8::from(active));
        Ok(Session {
            connection,
            events,
            active,
            credit: 1,
            arrived: VecDeque::new(),
            chunk_bytes: windows * self.plan.window_bytes,
            windows,
            stored: active.then(|| self.settled()),
            lag_query: None,
        })
    }

    /// Runs until the source closes, and then stores the last position.
    pub async fn run(mut self, session: Session) -> Result<()> {
        let closing = self.plan.closing.clone();
        let mut session = Some(session);
        if let Some(error) = closing.run_until_cancelled(self.follow(&mut session)).await {
            let outbox = self.outbox.take();
            if let Some(outbox) = outbox {
                closing.run_until_cancelled(outbox.send(Err(error))).await;
            }
            closing.cancelled().await;
        }
        let stream = &self.progress.stream;
        let late = |_| Err(Error::connection("the broker does not answer"));
        timeout(LAST_COMMIT, self.finish(session)).await.unwrap_or_else(late).map_err(|error| {
            error.at(format!(
                "the position in stream {stream:?} is not saved, so some rows will be read again"
            ))
        })
    }

    async fn finish(&self, session: Option<Session>) -> Result<()> {
        let mut saved = self.bookmark.is_none() || !self.has_moved();
        if let Some(Session { connection, mut events, arrived, .. }) = session {
            drop(arrived);
            events.ignore();
            saved = saved || self.commit(&connection).await.is_ok();
            connection.close().await;
        }
        if !saved {
            let (connection, _) = self.plan.cluster.any_node().await?;
            self.commit(&connection).await?;
            connection.close().await;
        }
        Ok(())
    }

    /// Returns only with the failure that ends it.
    async fn follow(&mut self, session: &mut Option<Session>) -> Error {
        loop {
            let serving = session.as_mut().expect("it is only gone while reconnecting");
            let Err(cause) = self.serve(serving).await else { continue };
            if !cause.is_connection() {
                return cause;
            }
            *session = None;
            self.link.down();
            self.set_busy(true);
            self.metrics.up.set(0);
            let (plan, mut outage) = (Arc::clone(&self.plan), self.outage.clone());
            let who = plan.context.monitor.name();
            match outage.reconnect(who, cause, self, |own| Box::pin(own.reconnect())).await {
                Ok(new) => (*session, self.outage) = (Some(new), outage),
                Err(error) => return error,
            }
        }
    }

    async fn reconnect(&mut self) -> Result<Session> {
        let stream = &self.progress.stream;
        let (connection, mut events) = self.plan.cluster.leader(stream, None).await?;
        let mut survey = Survey { connection: &connection, events: &mut events, stream };
        let known = self.handed.or(self.progress.witness).unwrap_or(self.start);
        self.cursor.known_end = survey.recognise(known).await?;
        self.subscribe(connection, events).await
    }

    async fn serve(&mut self, session: &mut Session) -> Result<()> {
        let mut ticks = interval(Duration::from_millis(self.plan.config.commit_interval_ms.into()));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.reset();
        loop {
            if self.cursor.is_done() {
                self.outbox = None;
                session.arrived.clear();
            } else {
                session.ask_for_more(self.plan.window_bytes);
            }
            let behind = self.cursor.next < self.cursor.known_end && self.outbox.is_some();
            self.set_busy(session.active && behind);
            let outbox = self.outbox.clone().filter(|_| !session.arrived.is_empty());
            tokio::select! {
                biased;
                _ = ticks.tick() => self.tick(session).await?,
                event = session.events.next() => self.handle(event?, session).await?,
                Some(slot) = async { outbox?.reserve_owned().await.ok() } => {
                    self.hand_on(session, slot)?;
                }
            }
        }
    }

    async fn handle(&mut self, event: Event, session: &mut Session) -> Result<()> {
        match event {
            Event::Chunk { subscription: SUBSCRIPTION, chunk, room } => {
                session.credit = session.credit.saturating_sub(1);
                if chunk.has_messages {
                    session.chunk_bytes = chunk.data.len().max(session.chunk_bytes / 8 * 7);
                }
                session.arrived.push_back((chunk, room));
            }
            Event::ConsumerUpdate { correlation, active } => {
                let from = match active {
                    true => self.take_over(session).await?,
                    false => self.step_down(session).await?,
                };
                (session.active, session.credit) = (active, 0);
                self.metrics.up.set(u8::from(active));
                session.connection.send_frame(Request::ConsumerReady { from }.encode(correlation));
            }
            Event::StreamUnavailable { stream } => {
                return Err(Error::connection(format!("stream {stream:?} lost its leader")));
            }
            _ => {}
        }
        Ok(())
    }

    fn hand_on(
        &mut self,
        session: &mut Session,
        slot: mpsc::OwnedPermit<Result<Delivery>>,
    ) -> Result<()> {
        let (mut chunks, mut bytes) = (VecDeque::new(), 0);
        while bytes < Batch::TARGET_BYTES
            && let Some((chunk, _)) = session.arrived.front()
        {
            let wanted = match self.cursor.pass(chunk) {
                // The rows before a gap go first.
                Err(_) if !chunks.is_empty() => break,
                passed => passed?,
            };
            self.outage.over();
            if let (Some((chunk, _room)), Some(from)) = (session.arrived.pop_front(), wanted) {
                self.handed = Some(Mark { next: chunk.end, written_ms: Some(chunk.written_ms) });
                bytes += chunk.data.len();
                chunks.push_back((chunk, from));
            }
        }
        if !chunks.is_empty() {
            slot.send(Ok(Delivery { progress: Arc::clone(&self.progress), chunks }));
        }
        Ok(())
    }

    async fn tick(&mut self, session: &mut Session) -> Result<()> {
        self.outage.over();
        let settled = self.settled();
        match &self.bookmark {
            Some(bookmark) if session.active && session.stored != Some(settled) => {
                bookmark.store(&session.connection, settled);
                session.stored = Some(settled);
            }
            // A static read is over when the active member of the group has reached its end.
            Some(bookmark) if !session.active && self.cursor.until.is_some() => {
                let stored = bookmark.load(&session.connection).await?;
                self.cursor.next = self.cursor.next.max(stored.unwrap_or_default());
            }
            _ => {}
        }
        self.measure_lag(session);
        Ok(())
    }

    /// The answer may wait behind chunks that this task has yet to take, so another awaits it.
    fn measure_lag(&self, session: &mut Session) {
        let lag = self.metrics.lag.clone();
        if !session.active {
            return lag.set(0);
        }
        if session.lag_query.as_ref().is_some_and(|query| !query.is_finished()) {
            return;
        }
        let (connection, progress) = (session.connection.clone(), Arc::clone(&self.progress));
        let next = self.cursor.next;
        session.lag_query = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let last_chunk = connection.statistic(&progress.stream, "committed_chunk_id").await;
            if let Ok(Some(offset)) = last_chunk {
                lag.set(offset.saturating_sub(next) as f64);
            }
        })));
    }

    async fn take_over(&mut self, session: &mut Session) -> Result<OffsetSpec> {
        let bookmark = self.bookmark.as_ref().expect("a group has a name");
        match bookmark.load(&session.connection).await? {
            // Rows that are still on their way through this pipeline need no second reading.
            Some(stored) => {
                self.cursor.next = stored.max(self.handed.map_or(0, |handed| handed.next));
                self.cursor.not_before_ms = None;
            }
            None => self.commit(&session.connection).await?,
        }
        session.stored = Some(self.settled());
        tracing::info!(
            "reading stream {:?} from offset {}",
            self.progress.stream,
            self.cursor.next
        );
        Ok(OffsetSpec::Offset(self.cursor.next))
    }

    /// The next consumer starts where this one's position is stored, so its rows settle first.
    async fn step_down(&mut self, session: &mut Session) -> Result<OffsetSpec> {
        session.arrived.clear();
        if let Some(handed) = self.handed.filter(|_| session.active) {
            let mut settled = self.progress.settled.subscribe();
            let all_settled = settled.wait_for(|mark| mark.next >= handed.next);
            // Rows that take longer are read again by the next consumer.
            let _ = timeout(HANDOVER, all_settled).await;
            if self.has_moved() {
                self.commit(&session.connection).await?;
            }
        }
        tracing::info!("another consumer reads stream {:?}", self.progress.stream);
        Ok(OffsetSpec::Next)
    }

    fn set_busy(&self, busy: bool) {
        let stream = &self.progress.stream;
        self.plan.busy.send_if_modified(|streams| match busy {
            true => !streams.contains(stream) && streams.insert(stream.clone()),
            false => streams.remove(stream),
        });
    }

    /// Until then, a member of a group has only its own idea of the start, which must not
    /// replace the group's.
    fn has_moved(&self) -> bool {
        *self.progress.settled.borrow() != self.start
    }

    fn settled(&self) -> u64 {
        self.progress.settled.borrow().next
    }

    async fn commit(&self, connection: &Connection) -> Result<()> {
        let Some(bookmark) = &self.bookmark else { return Ok(()) };
        bookmark.advance(connection, self.settled()).await
    }
}

impl Session {
    fn ask_for_more(&mut self, window_bytes: usize) {
        let chunks = self.windows * window_bytes / self.chunk_bytes.max(1);
        let window = chunks.clamp(1, self.windows * MOST_CREDIT);
        let wanted = window.saturating_sub(self.credit + self.arrived.len());
        if self.active && wanted > window / 4 {
            self.credit += wanted;
            let chunks = wanted as u16;
            self.connection.send(&Request::Credit { subscription: SUBSCRIPTION, chunks });
        }
    }
}
