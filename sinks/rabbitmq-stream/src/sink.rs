//! Sends groups, and replaces the connections after a break.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use faucet_common_stream::protocol::Publishing;
use faucet_common_stream::{Cluster, Connection, RequestError};
use faucet_core::record::Origin;
use faucet_core::{
    Ending, Error, ErrorKind, Link, Pace, Receipt, Record, Result, RowError, Sink, SinkContext,
    Upstream, async_trait,
};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::confirms::LaneBatch;
use crate::dedup::Names;
use crate::encode::Encoding;
use crate::lanes::{Lanes, lock};
use crate::route::{Destination, Router};
use crate::{StreamSinkConfig, sort};

/// Enough entries for about one full frame.
const GROUP_ENTRIES: usize = 1024;
const MOST_GROUP_ROWS: usize = 2048;
/// With more than this waiting in it, the broker is slower.
const ENTRIES_IN_FLIGHT: usize = 4096;
const ROWS_IN_FLIGHT: usize = 16_384;
const ROWS_IN_FLIGHT_FAR: usize = 65_536;
/// Past this many publishers all are closed, so that those no longer used do not pile up.
const MAX_LANES: usize = 4096;

pub struct StreamSink {
    config: StreamSinkConfig,
    upstream: Upstream,
    cluster: Arc<Cluster>,
    link: Link,
    router: Router,
    names: Option<Names>,
    lanes: Lanes,
    /// Times the groups on these lanes, from their first write.
    timer: Option<AbortOnDropHandle<()>>,
    warned_of_missing_ids: bool,
}

/// A group, ready to be sent.
#[derive(Default)]
struct Packed {
    batches: Vec<LaneBatch>,
    frames: Vec<(Connection, Vec<Bytes>)>,
    failed: Vec<(usize, RowError)>,
}

impl StreamSink {
    pub async fn open(config: &StreamSinkConfig, context: SinkContext) -> Result<Self> {
        let cluster = Arc::new(Cluster::new(&config.endpoint, context.monitor.name())?);
        let link = context.monitor.link();
        let lanes = Lanes::connect(&cluster, &link).await?;
        let router = match (&config.super_stream, config.key().map_err(Error::config)?) {
            (Some(name), Some(key)) => {
                let partitions = lanes.any().partitions(name, config.creation().as_ref()).await?;
                Router::Partitions { key, partitions }
            }
            _ => Router::Streams(config.stream.clone().unwrap_or_default()),
        };
        let names = Names::load(config, &router.fixed_streams(), &context).await?;
        let mut sink = Self {
            config: config.clone(),
            upstream: context.upstream,
            cluster,
            link,
            router,
            names,
            lanes,
            timer: None,
            warned_of_missing_ids: false,
        };
        match sink.open_fixed_streams().await {
            // Writes wait for an alarm to clear, as they do when it comes later.
            Ok(()) | Err(RequestError::Alarm(_)) => sink.link.up(),
            Err(refusal) => return Err(refusal.into()),
        }
        Ok(sink)
    }

    /// Makes sure of the streams that are known before any row.
    async fn open_fixed_streams(&mut self) -> Result<(), RequestError> {
        for stream in self.router.fixed_streams() {
            self.open_lane(&Destination { stream, input: None }).await?;
        }
        Ok(())
    }

    async fn open_lane(&mut self, to: &Destination) -> Result<(), RequestError> {
        if self.lanes.open.contains_key(to) {
            return Ok(());
        }
        let (config, stream) = (&self.config, &to.stream);
        if config.would_feed(stream, &self.upstream) {
            return Err(feeds_itself(stream));
        }
        let create = config.creation().filter(|_| config.super_stream.is_none());
        let lane = self.lanes.ensure(to, create.as_ref(), self.names.as_ref()).await?;
        if let Some(names) = &mut self.names {
            names.before_writing_to(stream).await?;
        }
        if to.input.is_some() && config.sub_entry_size > 1 {
            // Without the answer the lane is unsafe to use, so its rows do not just fail.
            lane.find_stored_id(stream).await.map_err(Error::from)?;
        }
        Ok(())
    }

    /// The partitions that a source reads are known only from its rows.
    fn came_from(&self, stream: &str, record: &Record) -> bool {
        let is_read = |server: &String| self.upstream.reads().any(|uri| uri.starts_with(server));
        matches!(&*record.position.origin, Origin::Stream { stream: origin } if origin == stream)
            && self.config.endpoint.uris("").iter().any(is_read)
    }

    async fn pack(&mut self, records: &[Record]) -> Result<Packed> {
        let mut packed = Packed::default();
        let order = sort::order(records, &self.config.sort_by);
        let routed = self.router.route(records, order, self.names.is_some(), &mut packed.failed);
        let time = SystemTime::now();
        for (destination, rows) in routed {
            let opened = match self.came_from(&destination.stream, &records[rows[0]]) {
                true => Err(feeds_itself(&destination.stream)),
                false => self.open_lane(&destination).await,
            };
            match opened {
                Ok(()) => self.pack_lane(&destination, records, rows, time, &mut packed),
                Err(RequestError::Stream(message)) if self.router.fixed_streams().is_empty() => {
                    self.names.iter_mut().for_each(|names| names.note_refusal(&destination.stream));
                    let error = RowError::new(ErrorKind::Route, message);
                    packed.failed.extend(rows.into_iter().map(|row| (row, error.clone())));
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        Ok(packed)
    }

    fn pack_lane(
        &mut self,
        destination: &Destination,
        records: &[Record],
        mut rows: Vec<usize>,
        time: SystemTime,
        packed: &mut Packed,
    ) {
        let unnamed = self.names.is_some() && destination.input.is_none();
        if unnamed && !std::mem::replace(&mut self.warned_of_missing_ids, true) {
            let position = &records[rows[0]].position;
            tracing::warn!(
                "{position} would not be known on a replay, so such rows are written at least once"
            );
        }
        let config = &self.config;
        let lane = self.lanes.open.get_mut(destination).expect("it was just opened");
        let peer = lane.connection.peer();
        let mut encoding = Encoding::new(config, peer, time);
        let mut publishing = Publishing::new(
            lane.publisher,
            peer.frame_max,
            config.sub_entry_size,
            config.compression,
        );
        publishing.expect(rows.len(), rows.iter().map(|row| records[*row].payload().len()).sum());
        rows.retain(|&row| {
            let record = &records[row];
            let own_id = record.position.id.filter(|_| destination.input.is_some());
            let id = own_id.map_or(lane.last_id + 1, |id| id.sequence);
            // An entry is kept or dropped whole, so none may hold both old rows and new.
            if (lane.last_id..id).contains(&lane.stored_id) {
                publishing.end_batch();
            }
            let pushed = match id > lane.last_id {
                true => encoding.push(record, id, &mut publishing),
                false => Err(out_of_order()),
            };
            lane.last_id = lane.last_id.max(id);
            pushed.map_err(|error| packed.failed.push((row, error))).is_ok()
        });
        let (frames, entries) = publishing.finish();
        if !rows.is_empty() {
            packed.batches.push(LaneBatch { lane: lane.index, rows, entries });
            packed.frames.push((lane.connection.clone(), frames));
        }
    }

    fn start_timer(&self) -> AbortOnDropHandle<()> {
        let (shared, link) = (Arc::clone(&self.lanes.shared), self.link.clone());
        let (limit, deduplicates) = (self.config.publish_timeout_secs, self.names.is_some());
        let expire = move |now| {
            let confirms = &mut lock(&shared).confirms;
            match confirms.tracker.next_deadline() {
                Some(deadline) if deadline > now => return deadline,
                // No group that is written from now on is due sooner.
                None => return now + limit.0.max(Duration::from_millis(10)),
                // Sending again is harmless, while a row given up on would leave a hole in the ids.
                Some(_) if deduplicates => {
                    link.down();
                    let cause = format!("no confirm came within {limit} (publish_timeout_secs)");
                    confirms.lose_all(&Error::connection(cause));
                }
                Some(_) => confirms.expire(now, limit.0),
            }
            now
        };
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep_until(expire(Instant::now())).await;
            }
        }))
    }

    async fn send(&mut self, records: &[Record]) -> Result<Receipt> {
        self.check_unbroken()?;
        if self.lanes.open.len() > MAX_LANES {
            self.start_afresh().await?;
        }
        let Packed { batches, frames, failed } = self.pack(records).await?;
        let receipt = {
            let confirms = &mut lock(&self.lanes.shared).confirms;
            confirms.ensure_whole()?;
            let deadline = Instant::now() + self.config.publish_timeout_secs.0;
            confirms.admit(records.len(), batches, failed, deadline)
        };
        for (connection, frames) in frames {
            frames.into_iter().for_each(|frame| connection.send_frame(frame));
        }
        self.timer = self.timer.take().or_else(|| Some(self.start_timer()));
        Ok(receipt)
    }

    fn check_unbroken(&self) -> Result<()> {
        lock(&self.lanes.shared).confirms.ensure_whole()
    }

    /// Reconnects once what is in flight is confirmed. If that takes long, the next write tries.
    async fn start_afresh(&mut self) -> Result<()> {
        for _ in 0..100 {
            if lock(&self.lanes.shared).confirms.tracker.is_empty() {
                self.check_unbroken()?;
                return self.reconnect().await;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

fn feeds_itself(stream: &str) -> RequestError {
    RequestError::Stream(format!(
        "the pipeline reads stream {stream:?} too, and would feed its own input"
    ))
}

fn out_of_order() -> RowError {
    let message =
        "it comes after a later row of its input, so the broker would drop it as a duplicate";
    RowError::new(ErrorKind::Rejected, message)
}

#[async_trait]
impl Sink for StreamSink {
    fn pace(&self) -> Pace {
        let rows = |entries| entries * usize::from(self.config.sub_entry_size);
        // Rows are sorted within a group, which is then a whole batch from the pipeline.
        let (group_rows, usual) = match self.config.sort_by.is_empty() {
            true => (
                rows(GROUP_ENTRIES).min(MOST_GROUP_ROWS),
                rows(ENTRIES_IN_FLIGHT).min(ROWS_IN_FLIGHT),
            ),
            false => (0, ROWS_IN_FLIGHT),
        };
        let max_in_flight = self.config.max_in_flight.unwrap_or(usual);
        let max_in_flight_far = self.config.max_in_flight.unwrap_or(ROWS_IN_FLIGHT_FAR);
        let decodes_bodies =
            self.config.shape.rewrites_bodies() || self.config.body_compression().is_some();
        Pace { group_rows, max_in_flight, max_in_flight_far, decodes_bodies, ..Pace::default() }
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        self.send(&records).await.inspect_err(|cause| {
            self.link.down();
            lock(&self.lanes.shared).confirms.lose([], cause);
        })
    }

    async fn reconnect(&mut self) -> Result<()> {
        self.timer = None;
        self.lanes.close().await;
        self.lanes = Lanes::connect(&self.cluster, &self.link).await?;
        self.open_fixed_streams().await?;
        // Under the lock, so that a break at this moment is not covered up.
        let shared = lock(&self.lanes.shared);
        shared.confirms.ensure_whole().inspect(|()| self.link.up())
    }

    async fn close(mut self: Box<Self>, _ending: Ending) -> Result<()> {
        self.lanes.close().await;
        Ok(())
    }
}
