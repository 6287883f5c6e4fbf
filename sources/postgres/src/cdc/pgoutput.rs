//! Version 1 of the messages of `pgoutput`, which sends only committed work, in the order of commit.

use std::ops::Range;

use faucet_common_postgres::wire::{Reader, malformed};
use faucet_core::Result;

/// From 1970 to 2000, where Postgres's clock starts.
pub const EPOCH_MICROS: i64 = 946_684_800_000_000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Transaction {
    /// Where its commit record starts. A change's own LSN is not unique.
    pub lsn: u64,
    /// Microseconds since 1970.
    pub committed: Option<i64>,
    pub id: Option<u32>,
}

pub struct Relation {
    pub id: u32,
    pub schema: String,
    pub name: String,
    /// Under `REPLICA IDENTITY FULL` every column is marked, so the marks show no key.
    pub key: Option<Vec<String>>,
    pub columns: Vec<(String, u32)>,
}

#[derive(Clone, PartialEq)]
pub enum Cell {
    Null,
    /// A large value that the update left alone, and that the WAL does not have.
    Unchanged,
    Text(Range<usize>),
}

/// A row's values, as places in its message.
#[derive(Default)]
pub struct Tuples {
    /// Empty if the message has none.
    pub old: Vec<Cell>,
    /// Otherwise it has only the replica identity, and null for the rest.
    pub old_is_whole: bool,
    pub new: Vec<Cell>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Snapshot,
    Insert,
    Update,
    Delete,
    Truncate,
    Message,
}

pub enum Message<'a> {
    Begin(Transaction),
    Commit {
        end: u64,
    },
    Relation(Relation),
    /// Its values are in the [`Tuples`].
    Row {
        op: Op,
        relation: u32,
    },
    Truncate(Vec<u32>),
    /// One outside a transaction has the LSN of its own end.
    Emitted {
        alone_at: Option<u64>,
        prefix: &'a str,
        content: &'a [u8],
    },
    Other,
}

#[inline]
pub fn parse<'a>(bytes: &'a [u8], tuples: &mut Tuples) -> Result<Message<'a>> {
    let mut body = Reader::new(bytes);
    Ok(match body.u8()? {
        b'B' => {
            let (lsn, time, id) = (body.u64()?, body.i64()?, body.u32()?);
            Message::Begin(Transaction {
                lsn,
                committed: time.checked_add(EPOCH_MICROS),
                id: Some(id),
            })
        }
        b'C' => {
            let (_flags, _start) = (body.u8()?, body.u64()?);
            Message::Commit { end: body.u64()? }
        }
        b'R' => Message::Relation(relation(&mut body)?),
        b'I' => row(Op::Insert, &mut body, tuples)?,
        b'U' => row(Op::Update, &mut body, tuples)?,
        b'D' => row(Op::Delete, &mut body, tuples)?,
        b'T' => {
            let (count, _options) = (body.u32()?, body.u8()?);
            Message::Truncate((0..count).map(|_| body.u32()).collect::<Result<_>>()?)
        }
        b'M' => {
            let (is_transactional, lsn, prefix) = (body.u8()? & 1 == 1, body.u64()?, body.text()?);
            let content = &bytes[body.value()?.unwrap_or_default()];
            Message::Emitted { alone_at: (!is_transactional).then_some(lsn), prefix, content }
        }
        // A transaction's origin, and a type's name.
        b'O' | b'Y' => Message::Other,
        _ => return Err(malformed()),
    })
}

fn relation(body: &mut Reader<'_>) -> Result<Relation> {
    let (id, schema, name, identity) = (body.u32()?, body.text()?, body.text()?, body.u8()?);
    let (mut key, mut columns) = (Vec::new(), Vec::new());
    for _ in 0..body.u16()? {
        let (flags, name, type_id, _modifier) =
            (body.u8()?, body.text()?, body.u32()?, body.u32()?);
        key.extend((flags & 1 == 1).then(|| name.to_owned()));
        columns.push((name.to_owned(), type_id));
    }
    let key = (identity != b'f').then_some(key);
    Ok(Relation { id, schema: schema.to_owned(), name: name.to_owned(), key, columns })
}

#[inline]
fn row(op: Op, body: &mut Reader<'_>, tuples: &mut Tuples) -> Result<Message<'static>> {
    let relation = body.u32()?;
    tuples.old.clear();
    tuples.new.clear();
    while !body.rest().is_empty() {
        let cells = match body.u8()? {
            b'N' => &mut tuples.new,
            kind => {
                tuples.old_is_whole = kind == b'O';
                &mut tuples.old
            }
        };
        for _ in 0..body.u16()? {
            cells.push(match body.u8()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => Cell::Text(body.value()?.ok_or_else(malformed)?),
                _ => return Err(malformed()),
            });
        }
    }
    // The old row has every value under REPLICA IDENTITY FULL, and a large key in any case.
    for (new, old) in tuples.new.iter_mut().zip(&tuples.old) {
        if let (Cell::Unchanged, Cell::Text(_)) = (&*new, old) {
            *new = old.clone();
        }
    }
    Ok(Message::Row { op, relation })
}
