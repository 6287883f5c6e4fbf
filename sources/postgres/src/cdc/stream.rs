//! Follows the slot: reads while there is room, and reports on a timer whether or not there is.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use faucet_common_postgres::wire::{self, Failure, Frame, Wire, malformed};
use faucet_common_tables::quote;
use faucet_core::{Batch, Error, Result};
use tokio::sync::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::catalog::{self, Table, lost_publication};
use super::decoder::Decoder;
use super::envelope::{Layout, Writer};
use super::pgoutput::{EPOCH_MICROS, Relation};
use super::reader::{Reader, Session};
use super::slot::{Names, lsn_text};
use crate::types::Types;

/// Well within any `wal_sender_timeout`, after which a large transaction would start again for ever.
const STATUS_INTERVAL: Duration = Duration::from_millis(200);
/// The server sends each change by itself. After a batch, the next ones gather for this long.
const GATHERING: Duration = Duration::from_millis(1);
/// The least time for which the server may be silent. A busy one answers only at half its own timeout.
const SILENCE: Duration = Duration::from_secs(60);

const COPY_BOTH: u8 = b'W';
const COPY_DATA: u8 = b'd';

pub async fn run(
    reader: &mut Reader,
    session: &mut Session,
    tables: &[Table],
    control: &Mutex<Wire>,
) -> Result<Infallible> {
    let Reader {
        config, context, names, outlet, presence, progress, gathered, end, has_ended, ..
    } = reader;
    let wire = &mut session.wire;
    let timeout = "SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'";
    let patience = SILENCE.max(Duration::from_millis(wire.query_one(timeout).await?.number(0)?));
    start(wire, names, progress.read.lsn).await?;
    session.is_streaming = true;

    let writer = Writer::new(config.envelope, context.monitor.pipeline(), &session.server.database);
    let mut decoder = Decoder::new(config, writer, end.unwrap_or(u64::MAX), &progress.read);
    let (mut types, mut ticks) = (Types::default(), interval(STATUS_INTERVAL));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (since, began) = (Instant::now(), progress.read);
    let (mut heard, mut read_at) = (since, since);
    loop {
        while !(decoder.has_ended || gathered.page.is_full())
            && let Some(frame) = wire.buffered().map_err(|failure| failed(failure, names))?
        {
            let mut body = wire::Reader::new(&frame.body);
            match (frame.tag, body.u8()) {
                (COPY_DATA, Ok(b'w')) => {
                    let (_start, _end, _time) = (body.u64()?, body.u64()?, body.u64()?);
                    if let Some(relation) =
                        decoder.take(body.rest(), &mut progress.read, gathered)?
                    {
                        decoder.define(
                            relation.id,
                            layout(relation, tables, &mut types, control).await?,
                        );
                    }
                }
                (COPY_DATA, Ok(b'k')) => decoder.reached(body.u64()?, &mut progress.read, gathered),
                (COPY_DATA, _) => return Err(malformed()),
                (b'c' | b'C', _) => {
                    return Err(Error::connection(format!("{} is shutting down", wire.server)));
                }
                _ => check_warning(&frame, names)?,
            }
        }
        let has_room = !(decoder.has_ended || gathered.page.is_full());
        let has_news = !gathered.page.is_empty() || (decoder.has_ended && !*has_ended);
        let more = async {
            if Instant::now() < read_at {
                sleep_until(read_at).await;
            }
            wire.fill().await
        };
        tokio::select! {
            biased;
            _ = ticks.tick() => {
                if !has_room {
                    heard = Instant::now();
                } else if heard.elapsed() > patience {
                    return Err(Error::connection(format!("{} has been silent for {patience:?}", wire.server)));
                }
                confirm(wire, progress.confirmable().await?, has_room).await?;
                if progress.read != began || since.elapsed() > patience {
                    presence.works();
                }
            }
            permit = outlet.ready(), if has_news => {
                read_at = Instant::now() + if has_room { GATHERING } else { Duration::ZERO };
                let (rows, marks) = gathered.take();
                *has_ended |= rows.is_empty();
                permit.send((!rows.is_empty()).then(|| Batch::new(rows, progress.ack(marks))));
            }
            filled = more, if has_room => {
                filled?;
                heard = Instant::now();
            }
        }
    }
}

async fn start(wire: &mut Wire, names: &Names, lsn: u64) -> Result<()> {
    // Messages are always asked for, since they count in the numbers of a transaction's changes.
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', messages 'true', publication_names '{}')",
        quote(&names.slot),
        lsn_text(lsn),
        quote(&names.publication).replace('\'', "''")
    );
    wire.send(&command).await?;
    let server = wire.server.clone();
    let started = Wire::in_time(server, async {
        while wire.receive().await?.tag != COPY_BOTH {}
        Ok(())
    });
    started.await.map_err(|failure| match &*failure.code {
        "42704" => names.lost_slot(),
        // Another reader has the slot, and will be waited for.
        "55006" => Error::connection(failure.error.to_string()),
        _ => failure.error,
    })
}

pub fn failed(failure: Failure, names: &Names) -> Error {
    if failure.code == "42704" { lost_publication(&names.publication) } else { failure.error }
}

/// Postgres 18 goes on without a missing publication, and skips its changes.
pub fn check_warning(frame: &Frame, names: &Names) -> Result<()> {
    match frame.tag == Frame::NOTICE && frame.field(b'C') == "55000" {
        true => Err(lost_publication(&names.publication)),
        false => Ok(()),
    }
}

/// Tells the server that it may let go of all before `lsn`, and perhaps asks how far it has got.
pub async fn confirm(wire: &mut Wire, lsn: u64, asks: bool) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
    let (lsn, time) = (lsn.to_be_bytes(), (now - EPOCH_MICROS).to_be_bytes());
    // What is written, flushed and applied.
    wire.send_data(&[&b"r"[..], &lsn, &lsn, &lsn, &time, &[asks.into()]].concat()).await
}

/// `None` for a table that is not wanted. One that was renamed keeps its id, and one that was made
/// again keeps its name.
pub async fn layout(
    Relation { id, schema, name, key, columns }: Relation,
    tables: &[Table],
    types: &mut Types,
    control: &Mutex<Wire>,
) -> Result<Option<Layout>> {
    if !tables.iter().any(|table| table.id == id || (table.schema == schema && table.name == name))
    {
        return Ok(None);
    }
    let control = &mut *control.lock().await;
    let key = match key {
        Some(key) => key,
        None => catalog::key_of(control, id).await?,
    };
    Ok(Some(Layout::new(id, &schema, &name, types.columns(control, columns).await?, &key)))
}
