//! Checks an outbox table, and writes the statements for it.

use faucet_common_postgres::wire::{TextRow, Wire, literal};
use faucet_common_tables::quote;
use faucet_core::{Error, Result};

use super::{OnDelivered, OutboxConfig};

/// Each column's name and type, and whether it is NOT NULL, is unique, leads an index, and has a
/// default. A partitioned table's unique index must hold its partition key too.
const COLUMNS: &str = "SELECT attname, format_type(atttypid, NULL), attnotnull,
        EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND indisvalid
            AND indpred IS NULL AND (indnkeyatts = 1 AND indkey[0] = attnum
                OR relkind = 'p' AND attnum = ANY (indkey))),
        EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indkey[0] = attnum),
        atthasdef, attrelid,
        EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indpred IS NOT NULL)
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
    WHERE attnum > 0 AND NOT attisdropped AND attrelid = to_regclass";

pub struct Table {
    /// The name of the lock that its reader holds.
    pub lock: String,
    pub warnings: Vec<String>,
    name: String,
    id: String,
    order: String,
    /// The condition for a row that is not delivered yet.
    pending: String,
    /// A statement that settles rows, up to its condition.
    settle: String,
}

impl Table {
    pub async fn find(wire: &mut Wire, config: &OutboxConfig) -> Result<Self> {
        let name = config.table_name.to_string();
        let columns = wire.query(&format!("{COLUMNS}({})", literal(&name))).await?;
        if columns.is_empty() {
            return Err(Error::fatal(format!(
                "table {name} does not exist; create it, or correct table_name"
            )));
        }
        let column = |key: &str, wanted: &str| {
            columns.iter().find(|column| column.text(0) == wanted).ok_or_else(|| {
                Error::fatal(format!("table {name} has no column {wanted:?}; correct {key}"))
            })
        };
        let id = column("id_column", &config.id_column)?;
        column("payload_column", &config.payload_column)?;
        config.key_column.as_ref().map(|key| column("key_column", key)).transpose()?;
        let order =
            config.order_column.as_ref().map_or(Ok(id), |own| column("order_column", own))?;
        if !id.flag(3) {
            return Err(Error::fatal(format!(
                "column {:?} of {name} is not unique, so settling one row could remove another; make it the primary key",
                config.id_column
            )));
        }
        let mut warnings = Vec::new();
        if order.text(1) == "uuid" {
            warnings.push(format!(
                "rows of {name} go in the order of a UUID; unless those rise, set order_column"
            ));
        }
        if !order.flag(4) {
            warnings.push(format!(
                "no index of {name} starts with {:?}, so each poll sorts the table",
                order.text(0)
            ));
        }
        let (pending, settle) = match &config.on_delivered {
            OnDelivered::Delete => ("true".to_owned(), format!("DELETE FROM {name}")),
            OnDelivered::Mark(mark) => {
                let (pending, value) = marking(column("on_delivered", mark)?, &name)?;
                if !id.flag(7) {
                    warnings.push(format!(
                        "each poll reads the delivered rows too; run CREATE INDEX ON {name} ({}) WHERE {pending}",
                        quote(order.text(0))
                    ));
                }
                (pending, format!("UPDATE {name} SET {} = {value}", quote(mark)))
            }
        };
        let lock = format!("faucet outbox {} {pending}", id.text(6));
        let (id, order) = (quote(id.text(0)), quote(order.text(0)));
        let table = Self { lock, warnings, name, id, order, pending, settle };
        // The rights are checked now, since a row that is sent and cannot be settled is sent again.
        let (read, settle) = (table.select([], None, 0), table.settle([]));
        wire.query(&format!("EXPLAIN {read}; EXPLAIN {settle}")).await?;
        Ok(table)
    }

    /// A query for the place in the order of the last row that waits.
    pub fn last(&self) -> String {
        let Self { name, order, pending, .. } = self;
        format!(
            "SELECT {order}, {order} IS NULL FROM {name} WHERE {pending} ORDER BY 1 DESC LIMIT 1"
        )
    }

    /// The first rows that wait, less those that are `out`. Ids are drawn before their commit, so
    /// one can appear below any that has been read: each poll starts from the top.
    pub fn select<'a>(
        &self,
        out: impl IntoIterator<Item = &'a [u8]>,
        last: Option<&str>,
        limit: usize,
    ) -> String {
        let Self { name, id, order, pending, .. } = self;
        let bound =
            last.map(|last| format!("AND {order} <= {}", literal(last))).unwrap_or_default();
        let order = if order == id { id.clone() } else { format!("{order}, {id}") };
        format!(
            "SELECT * FROM {name} WHERE {pending} {bound} AND ({id} = ANY ({})) IS NOT TRUE
            ORDER BY {order} LIMIT {limit}",
            array(out)
        )
    }

    pub fn settle<'a>(&self, ids: impl IntoIterator<Item = &'a [u8]>) -> String {
        let Self { settle, id, pending, .. } = self;
        format!("{settle} WHERE {pending} AND {id} = ANY ({})", array(ids))
    }

    /// A query that gives a row if any of these still waits.
    pub fn any_pending<'a>(&self, ids: impl IntoIterator<Item = &'a [u8]>) -> String {
        let Self { name, id, pending, .. } = self;
        format!("SELECT FROM {name} WHERE {pending} AND {id} = ANY ({}) LIMIT 1", array(ids))
    }
}

/// The condition for a row with no mark, and the mark's value.
fn marking(column: &TextRow, table: &str) -> Result<(String, &'static str)> {
    let (name, is_required) = (quote(column.text(0)), column.flag(2));
    match column.text(1) {
        "boolean" if is_required => Ok((format!("NOT {name}"), "true")),
        "boolean" => Ok((format!("{name} IS NOT TRUE"), "true")),
        // With a default, every row would be born delivered.
        kind if kind.starts_with("timestamp") && !is_required && !column.flag(5) => {
            Ok((format!("{name} IS NULL"), "now()"))
        }
        _ => Err(Error::fatal(format!(
            "column {name} of {table} cannot mark a row; it must be a boolean, or a timestamp that is NULL until then"
        ))),
    }
}

/// A literal that takes the type of the column that it is compared with.
fn array<'a>(ids: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut text = vec![b'{'];
    for id in ids {
        text.push(b'"');
        for &byte in id {
            text.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            text.push(byte);
        }
        text.extend_from_slice(b"\",");
    }
    text.pop_if(|last| *last == b',');
    text.push(b'}');
    literal(&String::from_utf8_lossy(&text))
}
