//! The connection's side of a table sink: it changes the table and commits rows.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use faucet_core::{Error, ErrorKind, Link, Outcome, Result, RowError};

use crate::fields::Fields;
use crate::layout::{Change, Definition, Layout};
use crate::rows::Rows;
use crate::transaction_size::TransactionSize;
use crate::{
    Connection, Database, Dialect, Fault, Run, Table, TableConfig, Target, quote_all, sql,
};

/// How long a description is trusted, where others can alter the table meanwhile.
const DESCRIPTION_LIFE: Duration = Duration::from_secs(1);

/// Counts this process's changes to tables, since two of its sinks may share one.
static CHANGES: AtomicU64 = AtomicU64::new(0);

pub struct Session {
    config: TableConfig,
    pub dialect: &'static Dialect,
    database: Box<dyn Database>,
    link: Link,
    connection: Option<Box<dyn Connection>>,
    /// The same allocation for as long as the table stays the same.
    pub table: Arc<Table>,
    described: Instant,
    changes_seen: u64,
    pinned: HashSet<String>,
    /// This connection has a staging table like `table`.
    staged: bool,
    /// Until a reconnect nothing is written, so that no row overtakes those to be sent again.
    broken: Option<Error>,
    pub last_used: Instant,
    size: TransactionSize,
}

impl Session {
    pub fn new(
        config: TableConfig,
        dialect: &'static Dialect,
        database: Box<dyn Database>,
        link: Link,
        deadline: Duration,
    ) -> Self {
        Self {
            config,
            dialect,
            database,
            link,
            connection: None,
            table: Arc::default(),
            described: Instant::now(),
            changes_seen: 0,
            pinned: HashSet::new(),
            staged: false,
            broken: None,
            last_used: Instant::now(),
            size: TransactionSize::new(deadline),
        }
    }

    /// Connects if need be, and brings the table's description up to date.
    pub async fn refresh(&mut self) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)?;
        self.last_used = Instant::now();
        if self.connection.is_none() {
            self.connection = Some(self.database.connect(&self.link).await?);
            self.staged = false;
            self.link.up();
        } else if self.is_up_to_date() {
            return Ok(());
        }
        self.describe().await.map(drop)
    }

    fn is_up_to_date(&self) -> bool {
        let recent = self.dialect.exclusive || self.described.elapsed() < DESCRIPTION_LIFE;
        recent && self.changes_seen == CHANGES.load(Ordering::Relaxed)
    }

    pub async fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }

    pub async fn reconnect(&mut self) -> Result<()> {
        self.disconnect().await;
        self.broken = None;
        self.refresh().await.map_err(|error| self.break_off(error))
    }

    pub fn break_off(&mut self, error: Error) -> Error {
        self.link.down();
        self.broken = Some(error.clone());
        error
    }

    fn connection(&mut self) -> &mut dyn Connection {
        self.connection.as_deref_mut().expect("a refresh comes first")
    }

    /// Returns whether the table differs from the last description.
    async fn describe(&mut self) -> Result<bool> {
        let name = self.config.table_name.clone();
        self.changes_seen = CHANGES.load(Ordering::Relaxed);
        let mut table = self.connection().describe(&name).await?;
        if !table.exists && !self.config.create_table {
            return Err(Error::fatal(format!(
                "table {name} does not exist; create it, or set create_table to true"
            )));
        }
        table.columns.iter_mut().for_each(|it| it.pinned = self.pinned.contains(&it.name));
        self.described = Instant::now();
        let changed = table != *self.table;
        if changed {
            (self.table, self.staged) = (Arc::new(table), false);
        }
        Ok(changed)
    }

    /// The key's columns; none while there is no table.
    pub fn key(&self, layout: &Layout, fields: &Fields) -> Result<Vec<usize>> {
        let key = layout.key(fields).or((!self.table.exists).then(Vec::new));
        key.ok_or_else(|| self.not_a_key("it lacks such a column"))
    }

    /// Says whether the table could be written or created, and leaves no trace.
    pub async fn rehearse(&mut self, fields: &Fields) -> Result<String> {
        let name = self.config.table_name.clone();
        let (deed, verdict) = match self.table.exists {
            true => ("write to", "takes rows"),
            false => ("create", "will be created"),
        };
        if let Some(refusal) = self.attempt(&sql::rehearsal(&self.table), "ROLLBACK").await? {
            return Err(refusal.at(format!("cannot {deed} table {name}")));
        }
        self.stage(&self.key(&Layout::new(fields, &self.table), fields)?).await?;
        Ok(format!("table {name} {verdict}"))
    }

    /// Changes the table until it holds as much of `fields` as it can.
    pub async fn fit(&mut self, fields: &Fields) -> Result<Layout> {
        loop {
            let layout = Layout::new(fields, &self.table);
            self.key(&layout, fields)?;
            match layout.change(fields, &self.table, self.dialect) {
                None => return Ok(layout),
                Some(Change::Add(columns)) => self.add(&columns, fields).await?,
                Some(Change::Retype(column)) => self.retype(&column).await?,
            }
        }
    }

    async fn add(&mut self, columns: &[Definition], fields: &Fields) -> Result<()> {
        let column_of = |key: &usize| {
            let name = &fields.list[*key].name;
            columns.iter().find(|column| column.note.field == *name).map(|column| &column.name)
        };
        let key: Vec<&String> = fields.key.iter().filter_map(column_of).collect();
        let (statements, deed) = match self.table.exists {
            true => (sql::add(&self.table, columns), "add columns to"),
            false => (sql::create(&self.table, columns, &key), "create"),
        };
        let refusal = self.change(&statements).await?;
        let changed = self.describe().await?;
        match refusal {
            // Another writer got there first.
            Some(_) if changed => {}
            Some(error) => {
                return Err(error.at(format!("cannot {deed} table {}", self.config.table_name)));
            }
            None => columns.iter().for_each(|column| self.warn_if_renamed(column)),
        }
        Ok(())
    }

    fn warn_if_renamed(&self, Definition { name, note, .. }: &Definition) {
        if *name != note.field {
            let (table, field) = (&self.config.table_name, &note.field);
            tracing::warn!("{table} cannot have a column {field:?}; that field fills {name:?}");
        }
    }

    async fn retype(&mut self, column: &Definition) -> Result<()> {
        let refusal = match sql::retype_would_alter(&self.table, column) {
            Some(question) if self.connection().count(&question).await? > 0 => {
                Some(Error::fatal("that would alter a value in it"))
            }
            _ => self.change(&sql::retype(&self.table, column)).await?,
        };
        let (table, Definition { name, type_name, .. }) = (&self.config.table_name, column);
        match refusal {
            None => tracing::info!("column {name:?} of {table} is now {type_name}"),
            Some(why) => {
                tracing::warn!("column {name:?} of {table} cannot become {type_name}: {why}");
                self.pinned.insert(name.clone());
            }
        }
        self.describe().await.map(drop)
    }

    /// Changes the table in one transaction, and returns the database's refusal, if any.
    async fn change(&mut self, statements: &str) -> Result<Option<Error>> {
        let table = Arc::clone(&self.table);
        let done = self.connection().alter(&table, statements).await;
        CHANGES.fetch_add(1, Ordering::Relaxed);
        self.refusal(done).await
    }

    /// The same for statements that leave the table as it is.
    async fn attempt(&mut self, statements: &str, end: &str) -> Result<Option<Error>> {
        let done = self.connection().execute(&format!("BEGIN; {statements}; {end}")).await;
        self.refusal(done).await
    }

    async fn refusal(&mut self, done: Result<(), Fault>) -> Result<Option<Error>> {
        match done.map_err(Error::from) {
            Ok(()) => Ok(None),
            Err(error) if error.is_connection() => Err(error),
            Err(refusal) => self.roll_back().await.map(|()| Some(refusal)),
        }
    }

    async fn roll_back(&mut self) -> Result<()> {
        match self.connection().execute("ROLLBACK").await {
            Err(Fault::TimedOut(error) | Fault::Failed(error)) if error.is_connection() => {
                Err(error)
            }
            // A commit that failed has ended its transaction already.
            _ => Ok(()),
        }
    }

    /// Makes the staging table, and upserts nothing from it to see that the key is one.
    pub async fn stage(&mut self, key: &[usize]) -> Result<()> {
        if key.is_empty() || self.staged {
            return Ok(());
        }
        let table = Arc::clone(&self.table);
        if let Some(refusal) = self.attempt(&sql::create_staging(&table), "COMMIT").await? {
            return Err(refusal.at("cannot create the temporary table that upsert needs"));
        }
        let columns: Vec<String> = key.iter().map(|at| table.columns[*at].name.clone()).collect();
        if let Some(refusal) = self.attempt(&sql::upsert(&table, &columns, key), "ROLLBACK").await?
        {
            return Err(self.not_a_key(&refusal.to_string()));
        }
        self.staged = true;
        Ok(())
    }

    fn not_a_key(&self, why: &str) -> Error {
        let names: Vec<String> = self.config.key().iter().map(ToString::to_string).collect();
        Error::fatal(format!(
            "cannot upsert into {} by ({}): {why}; the table needs a primary key or unique index on exactly those columns",
            self.config.table_name,
            quote_all(&names)
        ))
    }

    /// Commits the rows. A refused range is halved until each row at fault stands alone.
    pub async fn load(&mut self, mut rows: Rows) -> Outcome {
        let mut outcome = Outcome::failing(std::mem::take(&mut rows.failed));
        let rows = Arc::new(rows);
        let mut pending = Vec::from_iter((rows.count() > 0).then(|| 0..rows.count()));
        while let Some(mut range) = pending.pop() {
            if range.len() > self.size.rows() {
                pending.push(range.start + self.size.rows()..range.end);
                range.end = range.start + self.size.rows();
            }
            let began = Instant::now();
            match self.commit(&rows, range.clone()).await {
                Ok(skipped) => {
                    outcome.filtered += skipped;
                    self.size.committed(range.len(), began.elapsed());
                    self.link.progress();
                }
                Err(Fault::Refused(why)) if range.len() == 1 => {
                    let error = RowError::new(ErrorKind::Rejected, why);
                    outcome.failed.push((rows.record(range.start), error));
                    self.link.progress();
                }
                Err(Fault::Refused(_)) => {
                    let middle = range.start.midpoint(range.end);
                    pending.extend([middle..range.end, range.start..middle]);
                }
                Err(Fault::TimedOut(error)) if range.len() > 1 => {
                    let table = &self.config.table_name;
                    tracing::info!("{table}: {error}; trying fewer rows than {}", range.len());
                    self.size.timed_out(range.len());
                    pending.push(range);
                }
                // A lock or a busy server makes one row time out too, so that is not its fault.
                Err(Fault::TimedOut(error) | Fault::Failed(error)) => {
                    let rest = range.start..rows.count();
                    outcome.unconfirmed = rest.map(|row| rows.record(row)).collect();
                    let place = format!("cannot write to table {}", self.config.table_name);
                    outcome.error = Some(self.break_off(error.at(place)));
                    break;
                }
            }
        }
        self.last_used = Instant::now();
        outcome
    }

    /// Returns how many of the rows a trigger left out.
    async fn commit(&mut self, rows: &Arc<Rows>, range: Range<usize>) -> Result<usize, Fault> {
        self.stage(&rows.key).await?;
        let transaction = async {
            self.connection().execute("BEGIN").await?;
            let mut skipped = 0;
            for run in rows.runs(range.clone()) {
                skipped += self.insert(rows, run).await?;
            }
            self.connection().commit().await.map(|()| skipped)
        };
        let done = transaction.await;
        if matches!(done, Err(Fault::Refused(_) | Fault::TimedOut(_))) {
            self.roll_back().await?;
        }
        if matches!(done, Err(Fault::Refused(_))) && range.len() == 1 {
            let run = rows.runs(range).next().expect("it has a row");
            self.connection().rule_out_table(&rows.table, run.columns()).await?;
        }
        done
    }

    async fn insert(&mut self, rows: &Rows, run: Run) -> Result<usize, Fault> {
        let (name, table, count) = (self.config.table_name.clone(), &rows.table, run.rows().len());
        let connection = self.connection();
        if !rows.key.is_empty() {
            return self.upsert(rows, run).await;
        }
        if !run.columns().is_empty() {
            return Ok(count.saturating_sub(connection.copy(Target::Table(&name), run).await?));
        }
        let insert = format!("INSERT INTO {} DEFAULT VALUES", table.name);
        if !table.may_skip_rows {
            return connection.execute(&format!("{insert};").repeat(count)).await.map(|()| 0);
        }
        let insert = format!("WITH one AS ({insert} RETURNING 1) SELECT 1 - count(*) FROM one");
        let mut skipped = 0;
        for _ in 0..count {
            skipped += connection.count(&insert).await?;
        }
        Ok(skipped)
    }

    async fn upsert(&mut self, rows: &Rows, run: Run) -> Result<usize, Fault> {
        let (table, key, columns) = (&rows.table, &rows.key, run.columns().to_vec());
        let connection = self.connection();
        connection.copy(Target::Staging, run).await?;
        if let Some(offsets) = &rows.offset_ids {
            connection.execute(&sql::rename_reused_offsets(table, key, offsets)).await?;
        }
        let clear = sql::clear_staging();
        if !table.may_skip_rows {
            let upsert = sql::upsert(table, &columns, key);
            return connection.execute(&format!("{upsert}; {clear}")).await.map(|()| 0);
        }
        let skipped = connection.count(&sql::upsert_counting_skipped(table, &columns, key)).await?;
        connection.execute(&clear).await.map(|()| skipped)
    }
}
