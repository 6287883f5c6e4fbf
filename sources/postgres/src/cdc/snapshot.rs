//! Sends the rows that the tables hold.

use std::num::NonZeroU64;

use faucet_common_postgres::Purpose;
use faucet_common_postgres::wire::{Frame, Wire, literal};
use faucet_common_tables::{quote, quote_all};
use faucet_core::record::RecordId;
use faucet_core::{Ack, Batch, Error, Result, Row, SourceContext};
use tokio::sync::{Mutex, watch};

use super::catalog::{self, Server, Table};
use super::decoder::{Decoder, Gathered};
use super::envelope::{self, Change, Layout, Writer};
use super::pgoutput::{Cell, Op, Transaction, Tuples};
use super::progress::Cursor;
use super::slot::{BEGIN_SNAPSHOT, Names, lsn_text};
use super::{CdcConfig, stream};
use crate::page::{Entry, Page};
use crate::task::Outlet;
use crate::types::Types;
use crate::values;

/// One attempt. A second need not find the same rows, so it is another input.
pub struct Snapshot {
    /// Every change that follows it has at least this LSN.
    pub next: u64,
    writer: Writer,
    keeps_key_order: bool,
    page: Page,
    input: NonZeroU64,
    rows: u64,
    settled: watch::Sender<u64>,
}

impl Snapshot {
    pub fn new(config: &CdcConfig, context: &SourceContext, server: &Server, next: u64) -> Self {
        let mut writer = Writer::new(config.envelope, context.monitor.pipeline(), &server.database);
        // No commit starts there, so its ids are no change's.
        writer.begin(Transaction { lsn: next.saturating_sub(1), ..Transaction::default() });
        let (page, input, keeps_key_order) =
            (Page::new(context), RecordId::new_input(), config.keep_key_order);
        Self { next, writer, keeps_key_order, page, input, rows: 0, settled: watch::Sender::new(0) }
    }

    /// Sends what happened since an earlier attempt and does not show in the tables: the rows that
    /// are gone, which that attempt may have sent, and the messages.
    pub async fn send_removals(
        &mut self,
        wire: &mut Wire,
        config: &CdcConfig,
        names: &Names,
        tables: &[Table],
        control: &Mutex<Wire>,
        outlet: &Outlet,
    ) -> Result<()> {
        let mut cursor = Cursor { input: self.input, ..Cursor::new(0) };
        let mut decoder = Decoder::new(config, self.writer.clone(), self.next, &cursor);
        decoder.takes_only_removals = true;
        let peek = format!(
            "SELECT data FROM pg_logical_slot_peek_binary_changes({}, '{}', NULL,
                'proto_version', '1', 'messages', 'true', 'publication_names', {})",
            literal(&names.pending),
            lsn_text(self.next),
            literal(&quote(&names.publication))
        );
        wire.send(&peek).await?;
        let (mut gathered, mut types) = (Gathered::new(self.page.empty()), Types::default());
        let (mut places, mut message) = (Vec::new(), Vec::new());
        loop {
            let frame = wire.receive().await.map_err(|failure| stream::failed(failure, names))?;
            stream::check_warning(&frame, names)?;
            if frame.tag == Frame::DATA_ROW && !decoder.has_ended {
                frame.values(&mut places)?;
                message.clear();
                message
                    .extend(values::bytes(&frame.body[places.pop().flatten().unwrap_or_default()]));
                if let Some(relation) = decoder.take(&message, &mut cursor, &mut gathered)? {
                    decoder.define(
                        relation.id,
                        stream::layout(relation, tables, &mut types, control).await?,
                    );
                }
            }
            self.rows = cursor.rows;
            if gathered.page.is_full() || frame.tag == Frame::READY {
                self.hand_over(gathered.take().0, outlet).await;
            }
            if frame.tag == Frame::READY {
                return Ok(());
            }
        }
    }

    /// These are the last of the rows counted so far.
    async fn hand_over(&self, rows: Vec<Row>, outlet: &Outlet) {
        let (before, settled) = (self.rows - rows.len() as u64, self.settled.clone());
        let ack =
            Ack::checkpoint(move |rows| settled.send_modify(|all| *all = before + rows as u64));
        if !rows.is_empty() {
            outlet.send(Batch::new(rows, ack)).await;
        }
    }

    /// Reads the tables in the connection's transaction, and ends that.
    pub async fn send(
        &mut self,
        wire: &mut Wire,
        server: &Server,
        tables: &[Table],
        publication: Option<&str>,
        outlet: &Outlet,
    ) -> Result<()> {
        for table in tables {
            table.touch(wire).await?;
            // A table that was rewritten after the snapshot and before the lock would look empty.
            let rewritten = format!(
                "SELECT FROM pg_class WHERE {} AND relfilenode <> pg_relation_filenode(oid)",
                table.family()
            );
            if !wire.query(&rewritten).await?.is_empty() {
                return Err(Error::connection(format!(
                    "table {table} was rewritten as its snapshot began"
                )));
            }
        }
        let mut types = Types::default();
        for table in tables {
            let (columns, condition) = table.published(wire, server, publication).await?;
            let list = quote_all(columns.iter().map(|(name, _)| name));
            let (key, columns) =
                (catalog::key_of(wire, table.id).await?, types.columns(wire, columns).await?);
            let layout = Layout::new(table.id, &table.schema, &table.name, columns, &key);
            wire.send(&format!("SELECT {list} FROM {} WHERE {condition}", table.rows())).await?;
            self.send_rows(wire, &layout, outlet).await?;
        }
        wire.query("COMMIT").await?;
        Ok(())
    }

    async fn send_rows(&mut self, wire: &mut Wire, layout: &Layout, outlet: &Outlet) -> Result<()> {
        let (mut places, mut tuples, mut key) = (Vec::new(), Tuples::default(), Vec::new());
        loop {
            let frame = wire.receive().await?;
            if frame.tag == Frame::DATA_ROW {
                frame.values(&mut places)?;
                tuples.new.clear();
                tuples.new.extend(places.drain(..).map(Cell::from));
                self.add(
                    &Change { op: Op::Snapshot, layout, text: &frame.body, tuples: &tuples },
                    &mut key,
                );
            }
            if self.page.is_full() || frame.tag == Frame::READY {
                let rows = self.page.take(envelope::record);
                self.hand_over(rows, outlet).await;
            }
            if frame.tag == Frame::READY {
                return Ok(());
            }
        }
    }

    #[inline]
    fn add(&mut self, change: &Change<'_>, key: &mut Vec<u8>) {
        let out = &mut self.page.text;
        self.rows += 1;
        key.clear();
        change.write_key(key);
        self.writer.write(change, key, self.rows, out);
        let body_end = out.len();
        self.writer.write_label(self.rows, key, out);
        let (label_end, id) = (out.len(), RecordId::new(self.input, self.rows));
        let order_key = change.order_key(key).filter(|_| self.keeps_key_order);
        self.page.push(Entry { body_end, label_end, number: self.rows, id, order_key });
    }

    pub fn is_settled(&self) -> bool {
        *self.settled.borrow() == self.rows
    }

    pub async fn settled(&self) {
        let _has_a_sender =
            self.settled.subscribe().wait_for(|all| *all == self.rows).await.is_ok();
    }
}

pub async fn preview(config: CdcConfig, context: SourceContext, outlet: Outlet) -> Result<()> {
    let show = async {
        let (mut wire, _) = super::connect(&config.endpoint.address()?, Purpose::Queries).await?;
        let server = Server::ask(&mut wire).await?;
        let tables = Table::find_all(&mut wire, &config.tables).await?;
        let name = Names::new(&config, context.monitor.pipeline()).publication;
        let publication = catalog::Publication::find(&mut wire, &name).await?.map(|_| &*name);
        if publication.is_some() {
            catalog::Publication::ensure_covers(&mut wire, &name, &tables).await?;
        }
        wire.query(BEGIN_SNAPSHOT).await?;
        let mut snapshot = Snapshot::new(&config, &context, &server, server.wal_end);
        snapshot.send(&mut wire, &server, &tables, publication, &outlet).await
    };
    outlet.closing.run_until_cancelled(show).await.unwrap_or(Ok(()))
}
