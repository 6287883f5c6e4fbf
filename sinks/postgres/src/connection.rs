//! Connects, describes a table, and copies rows into it.

use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use faucet_common_net::Server;
use faucet_common_postgres::{Address, Connected, errors};
use faucet_common_tables::{
    Column, Connection, Database, Fault, Run, STAGING, Table, TableName, Target, quote, quote_all,
};
use faucet_core::{Link, Result, async_trait};
use futures_util::SinkExt;
use tokio::task::AbortHandle;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use crate::defaults;
use crate::probe::Probe;

/// Rows are sent in pieces, so that the server reads one while the next is being written.
const PIECE_BYTES: usize = 128 << 10;

/// While a change to a table waits for its lock, every reader waits behind it. So it waits only
/// this long at a time, with a pause between.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '50ms'";
const LOCK_PAUSE: Duration = Duration::from_millis(500);

/// A commit that is not yet on disk must not be acknowledged, whatever the server's default is. A
/// version is kept as text, which must read back as the same value.
const SESSION: &str = "SET standard_conforming_strings = on; SET client_min_messages = warning;
    SET DateStyle = ISO; SET extra_float_digits = 3;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

/// Whether there is the table, its schema, a `BEFORE` trigger for each row, and a column that is
/// `GENERATED ALWAYS AS IDENTITY`.
const EXISTENCE: &str = "SELECT to_regclass($1) IS NOT NULL,
    EXISTS (SELECT FROM pg_namespace WHERE nspname::text = $2),
    EXISTS (SELECT FROM pg_trigger WHERE tgtype & 3 = 3 AND (tgrelid = to_regclass($1)
        OR tgrelid IN (SELECT relid FROM pg_partition_tree(to_regclass($1))))),
    EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass($1) AND attidentity = 'a')";

/// Follows domains and arrays down to the type whose limits count.
const COLUMNS: &str = "WITH RECURSIVE layer (attnum, type, modifier, list, fallback) AS (
        SELECT attnum, atttypid, atttypmod, false, atthasdef OR attidentity <> '' FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attnum,
            CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
            list OR typtype <> 'd',
            fallback OR (typdefault IS NOT NULL AND NOT list)
        FROM layer JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd' OR typcategory = 'A'
    )
    SELECT attname::text,
        CASE WHEN attgenerated <> '' THEN 'generated'
            WHEN typtype = 'e' THEN 'enum'
            ELSE format_type(type, modifier)
        END || CASE WHEN list THEN '[]' ELSE '' END,
        fallback,
        col_description(attrelid, attnum)
    FROM layer JOIN pg_type ON pg_type.oid = type JOIN pg_attribute USING (attnum)
    WHERE attrelid = to_regclass($1) AND typtype <> 'd' AND typcategory <> 'A' ORDER BY attnum";

pub struct Postgres {
    pub address: Address,
    /// How long the engine waits for progress.
    pub deadline: Duration,
}

pub struct PostgresConnection {
    client: Client,
    server: Server,
    probe: Probe,
    driver: AbortHandle,
    /// Takes the link down if the connection ends before this is dropped.
    watcher: AbortHandle,
    last_refusal: Mutex<Option<DbError>>,
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

#[async_trait]
impl Database for Postgres {
    async fn connect(&self, link: &Link) -> Result<Box<dyn Connection>> {
        let Connected { client, driver: driving, address } = self.address.connect().await?;
        let server = address.server();
        let set_up = async {
            client.batch_execute(SESSION).await?;
            Probe::new(&address, &client, self.deadline, link).await
        };
        let driver = driving.abort_handle();
        let probe = address.in_time(&server, set_up).await.inspect_err(|_| driver.abort())?;
        let probe = probe.map_err(|error| errors::fault(&server, &error))?;
        let link = link.clone();
        let watcher = tokio::spawn(async move {
            // Whoever next uses the client learns why.
            let _ended = driving.await;
            link.down();
        });
        let (watcher, last_refusal) = (watcher.abort_handle(), Mutex::default());
        Ok(Box::new(PostgresConnection { client, server, probe, driver, watcher, last_refusal }))
    }
}

impl PostgresConnection {
    /// Waits for a request's answer, unless the link stalls. See [`Probe::stalled`].
    async fn answer<T>(
        &self,
        is_finite: bool,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Fault> {
        tokio::select! {
            biased;
            answer = request => answer.map_err(|error| {
                if let Some(stall) = self.probe.ended_for() {
                    return stall.into();
                }
                *self.last_refusal.lock().expect("no holder panics") = error.as_db_error().cloned();
                errors::fault(&self.server, &error)
            }),
            error = self.probe.stalled(is_finite) => {
                self.driver.abort();
                Err(error.into())
            }
        }
    }

    fn take_refusal(&self) -> Option<DbError> {
        self.last_refusal.lock().expect("no holder panics").take()
    }

    pub async fn query(&self, sql: &str, texts: &[&str]) -> Result<Vec<Row>, Fault> {
        let parameters: Vec<_> = texts.iter().map(|text| (text as _, Type::TEXT)).collect();
        self.answer(false, self.client.query_typed(sql, &parameters)).await
    }

    async fn send(&self, statement: &str, run: &Run) -> Result<usize, tokio_postgres::Error> {
        let mut copy = pin!(self.client.copy_in::<_, Bytes>(statement).await?);
        let (mut rows, mut values) = (run.rows(), Vec::new());
        while !rows.is_empty() {
            let mut piece = Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 8);
            while piece.len() < PIECE_BYTES
                && let Some(row) = rows.next()
            {
                run.read(row, &mut values);
                write_row(&values, &mut piece);
            }
            copy.feed(piece.into()).await?;
        }
        copy.finish().await.map(|copied| copied as usize)
    }
}

#[async_trait]
impl Connection for PostgresConnection {
    async fn describe(&mut self, name: &TableName) -> Result<Table, Fault> {
        let (sql_name, schema) = (name.to_string(), name.schema.clone().unwrap_or_default());
        let found = self.query(EXISTENCE, &[&sql_name, &schema]).await?.remove(0);
        let (exists, has_schema): (bool, bool) = (found.get(0), found.get(1));
        let column = |row: &Row| Column::new(row.get(0), row.get(1), row.get(2), row.get(3));
        Ok(Table {
            exists,
            may_skip_rows: found.get(2),
            makes_own_ids: found.get(3),
            missing_schema: name.schema.as_deref().filter(|_| !has_schema).map(quote),
            columns: self.query(COLUMNS, &[&sql_name]).await?.iter().map(column).collect(),
            name: sql_name,
        })
    }

    async fn execute(&mut self, sql: &str) -> Result<(), Fault> {
        self.answer(false, self.client.batch_execute(sql)).await
    }

    async fn begin_change(&mut self, table: &Table, statements: &str) -> Result<(), Fault> {
        let mut first = String::new();
        loop {
            let sql = format!("BEGIN; {first} {LOCK_TIMEOUT}; {statements}");
            let done = self.answer(true, self.client.batch_execute(&sql)).await;
            let is_locked = |refusal: DbError| *refusal.code() == SqlState::LOCK_NOT_AVAILABLE;
            if !(done.is_err() && self.take_refusal().is_some_and(is_locked)) {
                return done;
            }
            self.execute("ROLLBACK").await?;
            if table.exists && first.is_empty() {
                tracing::warn!("cannot change table {} while it is in use; waiting", table.name);
                // Autovacuum gives way only to a longer wait, and this one holds up no query.
                first = format!("LOCK TABLE {} IN SHARE UPDATE EXCLUSIVE MODE;", table.name);
            }
            tokio::time::sleep(LOCK_PAUSE).await;
        }
    }

    async fn count(&mut self, sql: &str) -> Result<usize, Fault> {
        Ok(self.query(sql, &[]).await?[0].get::<_, i64>(0).try_into().unwrap_or(0))
    }

    async fn copy(&mut self, target: Target<'_>, run: Run) -> Result<usize, Fault> {
        let table = match target {
            Target::Table(name) => name.to_string(),
            Target::Staging => quote(STAGING),
        };
        let statement = format!("COPY {table} ({}) FROM STDIN", quote_all(run.columns()));
        self.answer(false, self.send(&statement, &run)).await
    }

    async fn rule_out_table(&mut self, table: &Table, columns: &[String]) -> Result<(), Fault> {
        match self.take_refusal() {
            Some(refusal) => defaults::rule_out(self, &refusal, table, columns).await,
            None => Ok(()),
        }
    }
}

/// Appends a row in `COPY`'s text format.
fn write_row(values: &[Option<&[u8]>], out: &mut Vec<u8>) {
    for value in values {
        match value {
            None => out.extend_from_slice(b"\\N"),
            Some(text) => write_escaped(text, out),
        }
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    // With no early exit the compiler can test many bytes at once.
    if !text.iter().fold(false, |found, byte| found | (*byte == b'\\') | (*byte < b' ')) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(byte),
        }
    }
}
