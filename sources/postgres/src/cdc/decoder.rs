//! Turns the messages of one replication connection into rows. It has no socket.

use std::collections::HashMap;

use faucet_common_postgres::wire::malformed;
use faucet_core::record::{OrderKey, RecordId};
use faucet_core::{Result, Row};

use super::CdcConfig;
use super::envelope::{self, Change, Layout, Writer};
use super::pgoutput::{self, Message, Op, Relation, Transaction, Tuples};
use super::progress::Cursor;
use crate::page::{Entry, Page};

/// The rows that are read and not yet handed over. They outlast a connection.
pub struct Gathered {
    pub page: Page,
    /// Where each row ends.
    marks: Vec<Cursor>,
}

impl Gathered {
    pub fn new(page: Page) -> Self {
        Self { page, marks: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.page.clear();
        self.marks.clear();
    }

    pub fn take(&mut self) -> (Vec<Row>, Vec<Cursor>) {
        (self.page.take(envelope::record), std::mem::take(&mut self.marks))
    }
}

pub struct Decoder {
    writer: Writer,
    message_prefix: Option<String>,
    keeps_key_order: bool,
    /// `None` for a table that is published and not wanted.
    layouts: HashMap<u32, Option<Layout>>,
    tuples: Tuples,
    key: Vec<u8>,
    /// The LSN of the transaction under way.
    commit: Option<u64>,
    /// Counts all its changes, wanted or not, so that an id does not depend on the settings.
    index: u64,
    /// A static run takes the transactions that commit before this.
    end: u64,
    pub has_ended: bool,
    /// Leaves out inserts and updates, and gives a delete for a key that an update leaves.
    pub takes_only_removals: bool,
}

impl Decoder {
    pub fn new(config: &CdcConfig, writer: Writer, end: u64, cursor: &Cursor) -> Self {
        Self {
            writer,
            message_prefix: config.message_prefix.clone(),
            keeps_key_order: config.keep_key_order,
            layouts: HashMap::new(),
            tuples: Tuples::default(),
            key: Vec::new(),
            commit: None,
            index: 0,
            end,
            has_ended: cursor.lsn >= end,
            takes_only_removals: false,
        }
    }

    pub fn define(&mut self, relation: u32, layout: Option<Layout>) {
        self.layouts.insert(relation, layout);
    }

    /// Notes that the server has sent every transaction that ends at or before `lsn`.
    pub fn reached(&mut self, lsn: u64, cursor: &mut Cursor, out: &mut Gathered) {
        if self.commit.is_none() && lsn > cursor.lsn {
            cursor.lsn = lsn;
            out.marks.last_mut().into_iter().for_each(|last| last.lsn = lsn);
            self.has_ended |= lsn >= self.end;
        }
    }

    /// Gives back a table's description, for the caller to [`Self::define`].
    #[inline]
    pub fn take(
        &mut self,
        text: &[u8],
        cursor: &mut Cursor,
        out: &mut Gathered,
    ) -> Result<Option<Relation>> {
        match pgoutput::parse(text, &mut self.tuples)? {
            Message::Relation(relation) => return Ok(Some(relation)),
            Message::Begin(transaction) if transaction.lsn >= self.end => self.has_ended = true,
            Message::Begin(transaction) => {
                (self.commit, self.index) = (Some(transaction.lsn), 0);
                self.writer.begin(transaction);
            }
            Message::Commit { end } => {
                self.commit = None;
                self.reached(end, cursor, out);
            }
            Message::Row { op, relation } => self.change(op, relation, text, cursor, out)?,
            Message::Truncate(relations) => {
                self.tuples = Tuples::default();
                for relation in relations {
                    self.change(Op::Truncate, relation, text, cursor, out)?;
                }
            }
            Message::Emitted { alone_at: None, prefix, content } => {
                if self.advance(cursor)? {
                    self.emitted(prefix, content, cursor, out);
                }
            }
            Message::Emitted { alone_at: Some(lsn), .. } if lsn > self.end => self.has_ended = true,
            Message::Emitted { alone_at: Some(lsn), prefix, content } => {
                // The number 0 tells it from a change of a commit that starts where it ends.
                self.index = 0;
                self.writer.begin(Transaction { lsn, ..Transaction::default() });
                self.emitted(prefix, content, cursor, out);
                self.reached(lsn, cursor, out);
            }
            Message::Other => {}
        }
        Ok(None)
    }

    /// Counts a change, and says whether it is new. The server sends a transaction again from its start.
    #[inline]
    fn advance(&mut self, cursor: &Cursor) -> Result<bool> {
        self.index += 1;
        Ok(self.commit.ok_or_else(malformed)? != cursor.commit || self.index > cursor.index)
    }

    #[inline]
    fn change(
        &mut self,
        mut op: Op,
        relation: u32,
        text: &[u8],
        cursor: &mut Cursor,
        out: &mut Gathered,
    ) -> Result<()> {
        let is_new = self.advance(cursor)?;
        let layout = self.layouts.get(&relation).ok_or_else(malformed)?;
        let Some(layout) = layout.as_ref().filter(|_| is_new) else { return Ok(()) };
        let fits = |cells: &[_]| cells.is_empty() || cells.len() == layout.columns.len();
        if !(fits(&self.tuples.old) && fits(&self.tuples.new)) {
            return Err(malformed());
        }
        if self.takes_only_removals && matches!(op, Op::Insert | Op::Update) {
            if !(Change { op, layout, text, tuples: &self.tuples }).moves_row() {
                return Ok(());
            }
            self.tuples.new.clear();
            op = Op::Delete;
        }
        let change = Change { op, layout, text, tuples: &self.tuples };
        self.key.clear();
        change.write_key(&mut self.key);
        self.writer.write(&change, &self.key, self.index, &mut out.page.text);
        let order_key = change.order_key(&self.key).filter(|_| self.keeps_key_order);
        self.finish_row(order_key, cursor, out);
        Ok(())
    }

    fn emitted(&mut self, prefix: &str, content: &[u8], cursor: &mut Cursor, out: &mut Gathered) {
        if self.message_prefix.as_deref() == Some(prefix) {
            self.key.clear();
            self.writer.write_message(prefix, content, self.index, &mut out.page.text);
            self.finish_row(None, cursor, out);
        }
    }

    #[inline]
    fn finish_row(&self, order_key: Option<OrderKey>, cursor: &mut Cursor, out: &mut Gathered) {
        let text = &mut out.page.text;
        let body_end = text.len();
        self.writer.write_label(self.index, &self.key, text);
        (cursor.commit, cursor.index) = (self.commit.unwrap_or(0), self.index);
        cursor.rows += 1;
        let (label_end, id) = (text.len(), RecordId::new(cursor.input, cursor.rows));
        out.page.push(Entry { body_end, label_end, number: cursor.rows, id, order_key });
        out.marks.push(*cursor);
    }
}
