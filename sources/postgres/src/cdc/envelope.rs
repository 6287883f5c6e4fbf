//! Writes a change as a record.

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use faucet_core::json::{self, Composer, Json, Kind};
use faucet_core::record::{Message, Metadata, OrderKey, Position};
use faucet_core::{Record, RowError};

use super::Envelope;
use super::pgoutput::{Cell, Op, Transaction, Tuples};
use crate::page::read_label;
use crate::types::Column;
use crate::values;

/// What Debezium puts for a large value that the WAL does not have.
const UNAVAILABLE: &[u8] = br#""__debezium_unavailable_value""#;

/// A table, as its changes have it.
pub struct Layout {
    pub id: u32,
    pub columns: Vec<Column>,
    /// The indexes of the key's columns.
    key: Vec<usize>,
    /// `"schema":"shop","table":"orders"`
    names: Vec<u8>,
}

impl Layout {
    pub fn new(id: u32, schema: &str, table: &str, columns: Vec<Column>, key: &[String]) -> Self {
        let mut names = b"\"schema\":".to_vec();
        json::write_str(&mut names, schema);
        names.extend_from_slice(b",\"table\":");
        json::write_str(&mut names, table);
        let mut places =
            Vec::from_iter((0..columns.len()).filter(|at| key.contains(&columns[*at].name)));
        // A part of a key identifies nothing.
        if places.len() < key.len() {
            places.clear();
        }
        Self { id, columns, key: places, names }
    }

    fn has_key(&self) -> bool {
        !self.key.is_empty()
    }
}

pub struct Change<'a> {
    pub op: Op,
    pub layout: &'a Layout,
    /// What the places in `tuples` are places in.
    pub text: &'a [u8],
    pub tuples: &'a Tuples,
}

impl Change<'_> {
    #[inline]
    fn value(&self, cell: &Cell) -> Option<&[u8]> {
        if let Cell::Text(place) = cell { Some(&self.text[place.clone()]) } else { None }
    }

    /// Appends the cells that `has` chooses, or null if there are none at all.
    #[inline]
    fn write(&self, cells: &[Cell], has: impl Fn(&Cell) -> bool, out: &mut Vec<u8>) {
        if cells.is_empty() {
            return out.extend_from_slice(b"null");
        }
        let fields = self.layout.columns.iter().zip(cells).filter(|(_, cell)| has(cell));
        values::write_object(fields.map(|(column, cell)| (column, self.value(cell))), out);
    }

    fn write_before(&self, out: &mut Vec<u8>) {
        let is_known = |cell: &Cell| match cell {
            Cell::Null => self.tuples.old_is_whole,
            other => *other != Cell::Unchanged,
        };
        self.write(&self.tuples.old, is_known, out);
    }

    fn unchanged(&self) -> impl Iterator<Item = &Column> {
        let fields = self.layout.columns.iter().zip(&self.tuples.new);
        fields.filter(|(_, cell)| **cell == Cell::Unchanged).map(|(column, _)| column)
    }

    /// Appends the key that the row has after the change, or had before its delete, if it has one.
    #[inline]
    pub fn write_key(&self, out: &mut Vec<u8>) {
        let cells = if self.op == Op::Delete { &self.tuples.old } else { &self.tuples.new };
        if self.layout.has_key() && !cells.is_empty() {
            let field = |at: &usize| (&self.layout.columns[*at], self.value(&cells[*at]));
            values::write_object(self.layout.key.iter().map(field), out);
        }
    }

    /// Whether it is an update that gives the row another key. With no key, any may.
    #[inline]
    pub fn moves_row(&self) -> bool {
        let Tuples { old, new, .. } = self.tuples;
        let differs = |at: &usize| self.value(&old[*at]) != self.value(&new[*at]);
        self.op == Op::Update
            && !old.is_empty()
            && (!self.layout.has_key() || self.layout.key.iter().any(differs))
    }

    /// `key` is what [`Self::write_key`] wrote.
    #[inline]
    pub fn order_key(&self, key: &[u8]) -> Option<OrderKey> {
        match self.op {
            Op::Snapshot | Op::Insert if key.is_empty() => None,
            _ if key.is_empty() || self.moves_row() => Some(OrderKey::ALL),
            _ => Some(OrderKey::of((self.layout.id, key))),
        }
    }
}

#[derive(Clone)]
pub struct Writer {
    envelope: Envelope,
    /// The start of Debezium's `source`.
    source: Vec<u8>,
    lsn: Vec<u8>,
    /// What all the records of a transaction end with.
    tail: Vec<u8>,
}

impl Writer {
    pub fn new(envelope: Envelope, pipeline: &str, database: &str) -> Self {
        let mut source = br#","source":{"connector":"postgresql","name":"#.to_vec();
        json::write_str(&mut source, pipeline);
        source.extend_from_slice(br#","db":"#);
        json::write_str(&mut source, database);
        source.push(b',');
        Self { envelope, source, lsn: Vec::new(), tail: Vec::new() }
    }

    pub fn begin(&mut self, Transaction { lsn, committed, id }: Transaction) {
        self.lsn.clear();
        self.tail.clear();
        write_number(lsn, &mut self.lsn);
        let (out, millis) = (&mut self.tail, committed.map(|micros| micros / 1000));
        match (
            self.envelope,
            committed.and_then(|time| jiff::Timestamp::from_microsecond(time).ok()),
        ) {
            (Envelope::Faucet, Some(time)) => {
                write!(out, r#","committed_at":"{time:.6}""#).expect("memory takes any write");
            }
            (Envelope::Faucet, None) => out.extend_from_slice(br#","committed_at":null"#),
            (Envelope::Debezium, _) => {
                out.extend_from_slice(br#","txId":"#);
                json::write(out, &id);
                for part in [&br#","ts_ms":"#[..], br#"},"ts_ms":"#] {
                    out.extend_from_slice(part);
                    json::write(out, &millis);
                }
            }
        }
    }

    /// Appends a row's message id and key.
    #[inline]
    pub fn write_label(&self, index: u64, key: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.lsn);
        out.push(b':');
        write_number(index, out);
        out.push(0);
        out.extend_from_slice(key);
    }

    #[inline]
    pub fn write(&self, change: &Change<'_>, key: &[u8], index: u64, out: &mut Vec<u8>) {
        self.open(change.op, &change.layout.names, key, out);
        change.write_before(out);
        out.extend_from_slice(br#","after":"#);
        change.write(&change.tuples.new, |cell| *cell != Cell::Unchanged, out);
        if change.unchanged().next().is_some() {
            self.write_unchanged(change, out);
        }
        self.close(change.op, &change.layout.names, index, out);
    }

    fn write_unchanged(&self, change: &Change<'_>, out: &mut Vec<u8>) {
        if self.envelope == Envelope::Faucet {
            out.extend_from_slice(br#","unchanged":"#);
            return json::write(
                out,
                &Vec::from_iter(change.unchanged().map(|column| &column.name)),
            );
        }
        for column in change.unchanged() {
            out.pop();
            out.extend((!out.ends_with(b"{")).then_some(b','));
            out.extend([&column.label, UNAVAILABLE, b"}"].concat());
        }
    }

    pub fn write_message(&self, prefix: &str, content: &[u8], index: u64, out: &mut Vec<u8>) {
        const NO_TABLE: &[u8] = br#""schema":null,"table":null"#;
        self.open(Op::Message, NO_TABLE, b"", out);
        out.extend_from_slice(match self.envelope {
            Envelope::Faucet => br#"null,"after":"#,
            Envelope::Debezium => br#"null,"after":null,"message":"#,
        });
        let mut object = Composer::object(out);
        json::write_str(object.field("prefix"), prefix);
        let is_container =
            |text: &[u8]| matches!(Json::trusted(text).kind(), Kind::Object | Kind::Array);
        match (self.envelope, Json::parse_line(content), str::from_utf8(content)) {
            (Envelope::Debezium, ..) => json::write_base64(object.field("content"), content),
            (_, Ok(value), _) if is_container(&value) => {
                object.field("content").extend_from_slice(&value)
            }
            (_, _, Ok(text)) => json::write_str(object.field("content"), text),
            _ => {
                json::write_base64(object.field("content"), content);
                json::write_str(object.field("content_encoding"), "base64");
            }
        }
        object.end();
        self.close(Op::Message, NO_TABLE, index, out);
    }

    /// Writes up to the value of `before`.
    #[inline]
    fn open(&self, op: Op, names: &[u8], key: &[u8], out: &mut Vec<u8>) {
        let (name, letter) = match op {
            Op::Snapshot => ("snapshot", "r"),
            Op::Insert => ("insert", "c"),
            Op::Update => ("update", "u"),
            Op::Delete => ("delete", "d"),
            Op::Truncate => ("truncate", "t"),
            Op::Message => ("message", "m"),
        };
        let key = if key.is_empty() { b"null" } else { key };
        let parts: &[&[u8]] = match self.envelope {
            Envelope::Faucet => {
                &[br#"{"op":""#, name.as_bytes(), b"\",", names, br#","key":"#, key]
            }
            Envelope::Debezium => &[br#"{"op":""#, letter.as_bytes(), b"\""],
        };
        parts.iter().for_each(|part| out.extend_from_slice(part));
        out.extend_from_slice(br#","before":"#);
    }

    #[inline]
    fn close(&self, op: Op, names: &[u8], index: u64, out: &mut Vec<u8>) {
        if self.envelope == Envelope::Debezium {
            let snapshot: &[u8] = if op == Op::Snapshot { b"true\"" } else { b"false\"" };
            for part in [&self.source, names, br#","snapshot":""#, snapshot] {
                out.extend_from_slice(part);
            }
        }
        for part in [&br#","lsn":"#[..], &self.lsn, br#","index":"#] {
            out.extend_from_slice(part);
        }
        write_number(index, out);
        out.extend_from_slice(&self.tail);
        out.push(b'}');
    }
}

#[inline]
fn write_number(number: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The record for a row of a page, whose label is its id and its key.
#[inline]
pub fn record(body: Bytes, label: Bytes, position: Position) -> Record {
    fn message(label: &Bytes) -> Result<Message, RowError> {
        Ok(read_label(label).0)
    }
    Record::from_json(body, position).with_metadata(Metadata::Encoded(label, message))
}

impl From<Option<Range<usize>>> for Cell {
    #[inline]
    fn from(place: Option<Range<usize>>) -> Self {
        place.map_or(Self::Null, Self::Text)
    }
}
