//! Connects, describes a table, and copies rows into it.

use std::pin::pin;

use bytes::Bytes;
use faucet_common_net::Server;
use faucet_common_tables::{
    Column, Connection, Database, Fault, Run, STAGING, Table, TableName, Target, quote, quote_all,
};
use faucet_core::{Error, Link, Result, async_trait};
use futures_util::SinkExt;
use tokio::task::AbortHandle;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use crate::errors;
use crate::tls::Connector;
use crate::url::Address;

/// Rows are sent in pieces, so that the server reads one while the next is being written.
const PIECE_BYTES: usize = 128 << 10;

/// A commit that is not yet on disk must not be acknowledged, whatever the server's default is.
const SESSION: &str = "SET standard_conforming_strings = on; SET client_min_messages = warning;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

const EXISTENCE: &str = "SELECT to_regclass($1) IS NOT NULL,
    EXISTS (SELECT FROM pg_namespace WHERE nspname::text = $2)";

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

struct PostgresConnection {
    client: Client,
    server: Server,
    /// Takes the link down if the connection ends before this is dropped.
    watcher: AbortHandle,
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

#[async_trait]
impl Database for Address {
    async fn connect(&self, link: &Link) -> Result<Box<dyn Connection>> {
        let (server, patience) = (self.server(), self.patience());
        let connecting = self.config.connect(Connector(self.tls.clone()));
        let connected = tokio::time::timeout(patience, connecting).await.map_err(|_| {
            Error::connection(format!(
                "{server} did not answer within {patience:?}; check the address, and that it is Postgres"
            ))
        })?;
        let (client, socket) = connected.map_err(|error| errors::on_connecting(&server, &error))?;
        let (driver, link) = (tokio::spawn(socket), link.clone());
        let watcher = tokio::spawn(async move {
            // Whoever next uses the client learns why.
            let _ended = driver.await;
            link.down();
        });
        let mut connection = PostgresConnection { client, server, watcher: watcher.abort_handle() };
        connection.execute(SESSION).await?;
        Ok(Box::new(connection))
    }
}

impl PostgresConnection {
    fn sorted<T>(&self, result: Result<T, tokio_postgres::Error>) -> Result<T, Fault> {
        result.map_err(|error| errors::fault(&self.server, &error))
    }

    async fn query(&self, sql: &str, texts: &[&String]) -> Result<Vec<Row>, Fault> {
        let parameters: Vec<_> = texts.iter().map(|text| (*text as _, Type::TEXT)).collect();
        self.sorted(self.client.query_typed(sql, &parameters).await)
    }

    async fn send(&self, statement: &str, run: &Run) -> Result<(), tokio_postgres::Error> {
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
        copy.finish().await.map(drop)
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
            missing_schema: name.schema.as_deref().filter(|_| !has_schema).map(quote),
            columns: self.query(COLUMNS, &[&sql_name]).await?.iter().map(column).collect(),
            name: sql_name,
        })
    }

    async fn execute(&mut self, sql: &str) -> Result<(), Fault> {
        self.sorted(self.client.batch_execute(sql).await)
    }

    async fn ask(&mut self, sql: &str) -> Result<bool, Fault> {
        Ok(self.query(sql, &[]).await?[0].get(0))
    }

    async fn copy(&mut self, target: Target<'_>, run: Run) -> Result<(), Fault> {
        let table = match target {
            Target::Table(name) => name.to_string(),
            Target::Staging => quote(STAGING),
        };
        let statement = format!("COPY {table} ({}) FROM STDIN", quote_all(run.columns()));
        self.sorted(self.send(&statement, &run).await)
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
