//! Describes a table and appends to it. Every call into DuckDB blocks, so each gets a thread.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use duckdb::types::{ToSqlOutput, ValueRef};
use duckdb::{Appender, appender_params_from_iter};
use faucet_common_tables::{
    Column, Connection, Fault, Run, STAGING, Table, TableName, Target, quote,
};
use faucet_core::{async_trait, blocking};

use crate::errors::fault;
use crate::file::{LOG_SIZE, Lease};

const DEFAULT_SCHEMA: &str = "main";
const TRIM_INTERVAL: Duration = Duration::from_millis(250);

pub struct DuckDbConnection {
    lease: Arc<Mutex<Lease>>,
    trimmed: Instant,
    /// The transaction under way changes a table.
    is_changing: bool,
}

impl DuckDbConnection {
    pub fn new(lease: Lease) -> Self {
        Self { lease: Arc::new(Mutex::new(lease)), trimmed: Instant::now(), is_changing: false }
    }

    async fn use_the_log(&mut self) -> Result<(), Fault> {
        match std::mem::take(&mut self.is_changing) {
            true => self.execute(&format!("SET checkpoint_threshold = '{LOG_SIZE}'")).await,
            false => Ok(()),
        }
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&Lease) -> T + Send + 'static) -> T {
        let lease = Arc::clone(&self.lease);
        blocking(move || work(&lease.lock().expect("no holder panics"))).await
    }
}

#[async_trait]
impl Connection for DuckDbConnection {
    async fn describe(&mut self, name: &TableName) -> Result<Table, Fault> {
        let name = name.clone();
        self.with(move |lease| describe(lease, &name).map_err(fault)).await
    }

    async fn execute(&mut self, sql: &str) -> Result<(), Fault> {
        let sql = sql.to_owned();
        self.with(move |lease| lease.connection.execute_batch(&sql).map_err(fault)).await
    }

    /// DuckDB 1.5 cannot replay many such changes from its log, and then refuses to open the file.
    /// So they bypass the log: a commit that is due a checkpoint goes straight into the file.
    async fn begin_change(&mut self, _: &Table, statements: &str) -> Result<(), Fault> {
        self.is_changing = true;
        self.execute(&format!("SET checkpoint_threshold = '0B'; BEGIN; {statements}")).await
    }

    async fn roll_back(&mut self) -> Result<(), Fault> {
        let done = self.execute("ROLLBACK").await;
        self.use_the_log().await.and(done)
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        self.execute(if self.is_changing { "COMMIT; CHECKPOINT" } else { "COMMIT" }).await?;
        self.use_the_log().await?;
        if self.trimmed.elapsed() >= TRIM_INTERVAL {
            self.trimmed = Instant::now();
            // The rows are in, so nothing that goes wrong here may count against them.
            if let Err(error) = self.with(|lease| lease.cache.trim(&lease.connection)).await {
                tracing::warn!("DuckDB's cache cannot be trimmed: {error}");
            }
        }
        Ok(())
    }

    async fn count(&mut self, sql: &str) -> Result<usize, Fault> {
        let sql = sql.to_owned();
        self.with(move |lease| {
            lease.connection.query_row(&sql, [], |row| row.get(0)).map_err(fault)
        })
        .await
    }

    async fn copy(&mut self, target: Target<'_>, run: Run) -> Result<usize, Fault> {
        let name = match target {
            Target::Table(name) => Some(name.clone()),
            Target::Staging => None,
        };
        self.with(move |lease| append(appender(lease, name.as_ref(), &run).map_err(fault)?, &run))
            .await
    }

    async fn close(mut self: Box<Self>) {
        if self.is_changing {
            // Other sinks may keep the file open, and share its settings.
            let _already_broken = self.roll_back().await;
        }
        // Closing the file folds its log into it.
        blocking(move || drop(self)).await;
    }
}

fn schema_of(name: &TableName) -> &str {
    name.schema.as_deref().unwrap_or(DEFAULT_SCHEMA)
}

fn describe(lease: &Lease, name: &TableName) -> duckdb::Result<Table> {
    // DuckDB ignores the case of ASCII letters alone, and lower() folds others too.
    let same = |column: &str, parameter: &str| {
        let (upper, lower) = ("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz");
        let fold = |text: &str| format!("translate({text}, '{upper}', '{lower}')");
        format!("{} = {}", fold(column), fold(parameter))
    };
    let in_schema = format!("database_name = current_database() AND {}", same("schema_name", "$1"));
    let columns = format!(
        "SELECT column_name, data_type, column_default IS NOT NULL, comment FROM duckdb_columns()
        WHERE {in_schema} AND {} ORDER BY column_index",
        same("table_name", "$2")
    );
    let column = |row: &duckdb::Row<'_>| {
        let comment: Option<String> = row.get(3)?;
        Ok(Column::new(row.get(0)?, row.get(1)?, row.get(2)?, comment.as_deref()))
    };
    let (connection, schema) = (&lease.connection, schema_of(name));
    let mut statement = connection.prepare(&columns)?;
    let columns: Vec<Column> =
        statement.query_map([schema, &name.table], column)?.collect::<Result<_, _>>()?;
    let no_schema = format!("SELECT count(*) = 0 FROM duckdb_schemas() WHERE {in_schema}");
    let is_missing =
        columns.is_empty() && connection.query_row(&no_schema, [schema], |row| row.get(0))?;
    // With the catalog spelled out, a schema may have the same name as the file.
    let schema = format!("{}.{}", quote(&lease.catalog), quote(schema));
    Ok(Table {
        name: format!("{schema}.{}", quote(&name.table)),
        exists: !columns.is_empty(),
        missing_schema: is_missing.then_some(schema),
        may_skip_rows: false,
        makes_own_ids: false,
        columns,
    })
}

/// With no name, for the staging table.
fn appender<'a>(
    lease: &'a Lease,
    name: Option<&TableName>,
    run: &Run,
) -> duckdb::Result<Appender<'a>> {
    let (catalog, schema, table) = match name {
        Some(name) => (&*lease.catalog, schema_of(name), &*name.table),
        None => ("temp", DEFAULT_SCHEMA, STAGING),
    };
    let columns: Vec<&str> = run.columns().iter().map(String::as_str).collect();
    lease.connection.appender_with_columns_to_catalog_and_db(table, catalog, schema, &columns)
}

fn append(mut appender: Appender<'_>, run: &Run) -> Result<usize, Fault> {
    let intervals: Vec<bool> = run.columns().iter().map(|name| run.is_interval(name)).collect();
    let mut values = Vec::new();
    for row in run.rows() {
        run.read(row, &mut values);
        let mut unbound = values.iter().zip(&intervals);
        let parameters = unbound.by_ref().map(|(value, is_interval)| {
            ToSqlOutput::Borrowed(match value {
                None => ValueRef::Null,
                Some(text) if *is_interval => interval(text).unwrap_or(ValueRef::Text(text)),
                Some(text) => ValueRef::Text(text),
            })
        });
        match appender.append_row(appender_params_from_iter(parameters)) {
            Err(duckdb::Error::AppendError) => {
                let column = &run.columns()[values.len() - unbound.len() - 1];
                let reason = format!("the value for column {column:?} is not one of its type");
                return Err(Fault::Refused(reason));
            }
            appended => appended.map_err(fault)?,
        }
    }
    // Dropping it would flush too, and swallow the error.
    appender.flush().map(|()| run.rows().len()).map_err(fault)
}

/// The appender reads every type from text but this one.
fn interval(text: &[u8]) -> Option<ValueRef<'static>> {
    let mut numbers = str::from_utf8(text).ok()?.split(' ').step_by(2);
    let (months, days) = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    let nanos = numbers.next()?.parse::<i64>().ok()?.checked_mul(1000)?;
    Some(ValueRef::Interval { months, days, nanos })
}
