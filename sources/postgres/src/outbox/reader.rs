//! Polls the outbox, and settles its rows on the same connection.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use faucet_common_postgres::wire::{Frame, Wire, columns_of};
use faucet_core::consume::Mode;
use faucet_core::json::Json;
use faucet_core::record::{Decoding, Header, Message, Metadata, OrderKey, Text, ValueFormat};
use faucet_core::{Ack, Batch, Error, Record, Result, RowError, SourceContext};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::OutboxConfig;
use super::table::Table;
use crate::page::{Entry, Page, read_label};
use crate::task::{CLOSE_PATIENCE, Outlet, Presence, STANDBY_INTERVAL};
use crate::types::{Column, Scalar, Type, Types};
use crate::{endpoint, values};

/// The most rows that are out. Each poll names them all.
const WINDOW: usize = 8192;
const FIRST_PAGE_ROWS: usize = 16;
const PAGE_ROWS: usize = 2048;
/// Rows past this are left for the next poll.
const PAGE_BYTES: usize = 4 * Batch::TARGET_BYTES;
/// The wait after a poll that found the table's last rows. It doubles while there are none.
const SHORTEST_WAIT: Duration = Duration::from_millis(4);
/// How long a delivered row waits for others, so that one statement settles them all.
const SETTLE_WAIT: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_secs(10);

/// What a label says of its body, before the row's other columns.
const JSON_BODY: u8 = b'j';
const NO_BODY: u8 = b'0';
const OTHER_BODY: u8 = b' ';

pub struct Reader {
    config: OutboxConfig,
    context: SourceContext,
    outlet: Outlet,
    presence: Presence,
    /// A preview reads beside the replica that has the lock.
    locks: bool,
    types: Types,
    /// The ids of the rows that are read and still wait in the table, by the rows' numbers.
    out: BTreeMap<u64, Bytes>,
    count: u64,
    acks: (mpsc::UnboundedSender<Range<u64>>, mpsc::UnboundedReceiver<Range<u64>>),
    delivered: Vec<Range<u64>>,
    page_rows: usize,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    /// A static run has yet to find its last row.
    Starting,
    Reading {
        last: Option<String>,
    },
    Drained,
    Ended,
}

impl Reader {
    pub fn new(config: OutboxConfig, context: &SourceContext, outlet: Outlet, locks: bool) -> Self {
        let is_static = config.mode == Mode::Static;
        Self {
            stage: if is_static { Stage::Starting } else { Stage::Reading { last: None } },
            config,
            presence: Presence::new(context),
            page_rows: context.batch_rows(FIRST_PAGE_ROWS),
            context: context.clone(),
            outlet,
            locks,
            types: Types::default(),
            out: BTreeMap::new(),
            count: 0,
            acks: mpsc::unbounded_channel(),
            delivered: Vec::new(),
        }
    }

    pub async fn run(mut self, wire: Wire) -> Result<()> {
        let (closing, mut first) = (self.outlet.closing.clone(), Some(wire));
        while let Err(cause) = self.session(first.take()).await {
            let wait = self.presence.lost(cause)?;
            if closing.run_until_cancelled(sleep(wait)).await.is_none() {
                break;
            }
        }
        self.take_acks();
        if !self.delivered.is_empty()
            && !matches!(timeout(CLOSE_PATIENCE, self.session(None)).await, Ok(Ok(())))
        {
            let (name, table) = (self.context.monitor.name(), &self.config.table_name);
            tracing::warn!(
                "{name}: some delivered rows are still in {table}, and will be sent again"
            );
        }
        Ok(())
    }

    /// Uses one connection until it fails, or the source is closed.
    async fn session(&mut self, first: Option<Wire>) -> Result<()> {
        let mut wire = match first {
            Some(wire) => wire,
            None => self.config.connect().await?,
        };
        let table = Table::find(&mut wire, &self.config).await?;
        self.presence.up();
        let (name, closing) = (self.context.monitor.name().to_owned(), self.outlet.closing.clone());
        table.warnings.iter().for_each(|warning| tracing::warn!("{name}: {warning}"));
        let interval = Duration::from_millis(self.config.poll_interval_ms.into());
        let (mut leads, mut has_stood_by, mut wait) = (!self.locks, false, Duration::ZERO);
        let (mut poll_at, mut settle_at) = (Instant::now(), Instant::now());
        loop {
            let has_room = self.out.len() < WINDOW + self.context.held_rows;
            let may_poll = has_room && self.stage != Stage::Ended;
            let outlet = &self.outlet;
            let turn = async move {
                until(poll_at).await;
                outlet.ready().await
            };
            let settling = until(if has_room { settle_at } else { Instant::now() });
            let event = tokio::select! {
                biased;
                () = closing.cancelled() => break,
                Some(rows) = self.acks.1.recv() => Event::Delivered(rows),
                () = settling, if !self.delivered.is_empty() => Event::Settle,
                permit = turn, if may_poll => Event::Turn(permit),
                () = sleep(HEARTBEAT) => Event::Quiet,
            };
            // Taking the lock is the first thing that each connection does, and shows nothing.
            let has_worked = leads || has_stood_by;
            match event {
                Event::Delivered(rows) => {
                    if self.delivered.is_empty() {
                        settle_at = Instant::now() + SETTLE_WAIT;
                    }
                    self.delivered.push(rows);
                    continue;
                }
                Event::Settle => self.settle(&mut wire, &table).await?,
                Event::Quiet => drop(wire.query("SELECT").await?),
                Event::Turn(permit) if self.stage == Stage::Drained => {
                    permit.send(None);
                    self.stage = Stage::Ended;
                }
                Event::Turn(_) if !leads => {
                    leads = endpoint::try_lock(&mut wire, &table.lock).await?;
                    let table = &self.config.table_name;
                    match (leads, std::mem::replace(&mut has_stood_by, true)) {
                        (false, false) => {
                            tracing::info!("{name}: another process reads {table}; standing by")
                        }
                        (true, true) => tracing::info!("{name}: taking over {table}"),
                        _ => {}
                    }
                    poll_at =
                        Instant::now() + if leads { Duration::ZERO } else { STANDBY_INTERVAL };
                }
                Event::Turn(_) if self.stage == Stage::Starting => {
                    self.stage = match wire.query(&table.last()).await?.pop() {
                        Some(row) => {
                            Stage::Reading { last: (!row.flag(1)).then(|| row.text(0).to_owned()) }
                        }
                        None => Stage::Drained,
                    };
                }
                Event::Turn(permit) => {
                    let (batch, has_more) = self.poll(&mut wire, &table).await?;
                    let least = SHORTEST_WAIT.min(interval);
                    wait = if batch.rows.is_empty() {
                        (wait * 2).clamp(least, interval)
                    } else {
                        least
                    };
                    poll_at = Instant::now() + if has_more { Duration::ZERO } else { wait };
                    if !has_more && self.config.mode == Mode::Static {
                        self.stage = Stage::Drained;
                    }
                    if !batch.rows.is_empty() {
                        permit.send(Some(batch));
                    }
                }
            }
            // A table whose rows can be read and never settled is an outage too.
            if has_worked && self.delivered.is_empty() {
                self.presence.works();
            }
        }
        self.take_acks();
        if !self.delivered.is_empty() {
            self.settle(&mut wire, &table).await?;
        }
        wire.hang_up().await;
        Ok(())
    }

    fn take_acks(&mut self) {
        self.delivered.extend(std::iter::from_fn(|| self.acks.1.try_recv().ok()));
    }

    async fn settle(&mut self, wire: &mut Wire, table: &Table) -> Result<()> {
        let ids = self.delivered.iter().flat_map(|rows| self.out.range(rows.clone()));
        let ids = Vec::from_iter(ids.map(|(_, id)| &id[..]));
        let statement = table.settle(ids.iter().copied());
        // No index keeps an id unique across partitions or child tables. If the statement takes a
        // row that was not delivered, the division fails and undoes it.
        let counted = format!(
            "WITH settled AS ({statement} RETURNING 1)
            SELECT count(*) / (count(*) <= {})::int FROM settled",
            ids.len()
        );
        let OutboxConfig { table_name, id_column, .. } = &self.config;
        let settled = wire.query_one(&counted).await.map_err(|failure| match &*failure.code {
            "22012" => Error::fatal(format!(
                "rows of {table_name} share an {id_column:?}, so settling one would take another with it; give each its own"
            )),
            _ => failure.error,
        })?;
        // Another replica may have settled some, or a trigger may have kept them.
        if settled.number::<usize>(0)? < ids.len() {
            let question = table.any_pending(ids);
            if !wire.query(&question).await?.is_empty() {
                return Err(Error::fatal(format!(
                    "delivered rows still wait in {table_name}, and would be sent for ever; remove the trigger that keeps them"
                )));
            }
        }
        for number in self.delivered.drain(..).flatten() {
            self.out.remove(&number);
        }
        Ok(())
    }

    /// Also says whether more rows may wait. The whole answer is read, so that a sink that is stuck
    /// keeps no lock on the table.
    async fn poll(&mut self, wire: &mut Wire, table: &Table) -> Result<(Batch, bool)> {
        let last = if let Stage::Reading { last } = &self.stage { last.as_deref() } else { None };
        let query = table.select(self.out.values().map(|id| &id[..]), last, self.page_rows);
        let (mut described, mut frames, mut seen, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        wire.send(&query).await?;
        let take = |frame: Frame| {
            if frame.tag == Frame::ROW_DESCRIPTION {
                described = columns_of(&frame)?;
            } else if frame.tag == Frame::DATA_ROW {
                seen += 1;
                if bytes < PAGE_BYTES {
                    bytes += frame.body.len();
                    frames.push(frame);
                }
            }
            Ok(())
        };
        Wire::in_time(wire.server.clone(), wire.answer(take)).await?;
        let has_more = seen == self.page_rows || seen > frames.len();
        if has_more {
            let fitting = frames.len() * Batch::TARGET_BYTES / bytes.max(1);
            self.page_rows = self.context.batch_rows(fitting.min(frames.len() * 4).min(PAGE_ROWS));
        }
        let columns = self.types.columns(wire, described).await?;
        Ok((self.batch(&columns, &frames)?, has_more))
    }

    fn batch(&mut self, columns: &[Column], frames: &[Frame]) -> Result<Batch> {
        let OutboxConfig { table_name, id_column, payload_column, key_column, .. } = &self.config;
        let find = |name: &String| {
            let lost = || Error::fatal(format!("table {table_name} has lost its column {name:?}"));
            columns.iter().position(|column| column.name == *name).ok_or_else(lost)
        };
        let (id, payload) = (find(id_column)?, find(payload_column)?);
        let key = key_column.as_ref().map(find).transpose()?;
        let (mut page, mut places) = (Page::of(frames.len()), Vec::new());
        let (first, mut ids, mut id_ends) = (self.count + 1, Vec::new(), vec![0]);
        for (frame, number) in frames.iter().zip(first..) {
            frame.values(&mut places)?;
            let value = |at: usize| Some(&frame.body[places.get(at)?.clone()?]);
            let id = value(id).ok_or_else(|| {
                Error::fatal(format!("a row of {table_name} has no {id_column:?}, so it could never be settled; give it one"))
            })?;
            let (out, key) = (&mut page.text, key.and_then(value));
            let form = write_body(columns[payload].kind, value(payload), out);
            let body_end = out.len();
            for part in [id, b"\0", key.unwrap_or_default(), &[0, form]] {
                out.extend_from_slice(part);
            }
            let others = columns.iter().enumerate().filter(|(at, _)| *at != payload);
            values::write_object(others.map(|(at, column)| (column, value(at))), out);
            let (label_end, order_key) = (out.len(), key.map(OrderKey::of));
            page.push(Entry { body_end, label_end, number, id: None, order_key });
            ids.extend_from_slice(id);
            id_ends.push(ids.len());
        }
        let ids = Bytes::from(ids);
        self.out.extend((first..).zip(id_ends.windows(2).map(|ends| ids.slice(ends[0]..ends[1]))));
        self.count += frames.len() as u64;
        let decoding = Decoding::new(ValueFormat::Auto, &self.context.limits);
        let rows = page.take(|body, label, position| {
            Record::from_body(body, decoding, Metadata::Encoded(label, message), position)
        });
        let acks = self.acks.0.clone();
        let ack = Ack::rows(move |rows| {
            let _has_failed = acks.send(first + rows.start as u64..first + rows.end as u64);
        });
        Ok(Batch::new(rows, ack))
    }
}

enum Event {
    Delivered(Range<u64>),
    Settle,
    /// The engine can take a batch.
    Turn(mpsc::OwnedPermit<Option<Batch>>),
    Quiet,
}

/// The timer would round a time that has passed up to its next tick.
async fn until(time: Instant) {
    if Instant::now() < time {
        sleep_until(time).await;
    }
}

fn write_body(kind: Type, payload: Option<&[u8]>, out: &mut Vec<u8>) -> u8 {
    let Some(text) = payload else { return NO_BODY };
    match (kind.scalar, kind.arrays) {
        (Scalar::Bytes, 0) => out.extend(values::bytes(text)),
        _ => out.extend_from_slice(text),
    }
    if kind == (Type { scalar: Scalar::Json, arrays: 0 }) { JSON_BODY } else { OTHER_BODY }
}

fn message(label: &Bytes) -> Result<Message, RowError> {
    let (mut message, rest) = read_label(label);
    let (form, columns) = rest.split_first().expect("a label has its form");
    message.tombstone = *form == NO_BODY;
    message.properties.content_type =
        (*form == JSON_BODY).then(|| Text::from_static("application/json"));
    if let Header::Table(columns) = Header::from_json(Json::trusted(columns)) {
        message.row = Some(columns);
    }
    Ok(message)
}
