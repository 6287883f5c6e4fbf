//! The connection's side of a table sink: it changes the table and commits rows.

mod load;
mod upsert;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use faucet_core::{Error, Link, Result};

use crate::fields::Fields;
use crate::layout::{Definition, Layout};
use crate::rows::Rows;
use crate::transaction_size::TransactionSize;
use crate::{Connection, Database, Dialect, Fault, Table, TableConfig, sql};

/// How long a description is trusted, where others can alter the table meanwhile.
const DESCRIPTION_LIFE: Duration = Duration::from_secs(1);

/// Counts this process's changes to tables, since two of its sinks may share one.
static CHANGES: AtomicU64 = AtomicU64::new(0);

pub struct Session {
    config: TableConfig,
    pub dialect: &'static Dialect,
    pub database: Box<dyn Database>,
    link: Link,
    connection: Option<Box<dyn Connection>>,
    /// The same allocation for as long as the table stays the same.
    pub table: Arc<Table>,
    described: Instant,
    changes_seen: u64,
    pinned: HashSet<String>,
    /// While this connection has a staging table like `table`, the names of its own columns.
    staged: Vec<String>,
    /// The name of the table of versions, once it is known to be there.
    versions: Option<String>,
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
            staged: Vec::new(),
            versions: None,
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
            (self.staged, self.versions) = (Vec::new(), None);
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
            (self.table, self.staged, self.versions) = (Arc::new(table), Vec::new(), None);
        }
        Ok(changed)
    }

    /// Fails if the table lacks a column that every row needs.
    fn layout(&self, fields: &Fields) -> Result<Layout> {
        let layout = Layout::new(fields, &self.table);
        if self.table.exists && layout.key(fields).is_none() {
            let key = Vec::from_iter(fields.key.iter().map(|at| fields.list[*at].name.clone()));
            return Err(self.not_a_key(&key, "it lacks such a column"));
        }
        if let Some(version) = layout.missing_version(fields) {
            let table = &self.config.table_name;
            return Err(Error::fatal(format!(
                "table {table} has no column {version:?} for its version; add it"
            )));
        }
        match layout.missing_declared(fields) {
            None => Ok(layout),
            Some(column) => Err(Error::fatal(format!(
                "table {} has no column {column:?}, which its column_mapping fills; add it, choose another mapping such as auto_map, or set unknown_fields to add or ignore",
                self.config.table_name
            ))),
        }
    }

    /// Says whether the table could be written or created, and leaves no trace.
    pub async fn rehearse(&mut self, fields: &Fields) -> Result<String> {
        let name = self.config.table_name.clone();
        let (deed, finding) = match self.table.exists {
            true => ("write to", "takes rows"),
            false => ("create", "will be created"),
        };
        if let Some(refusal) = self.attempt(&sql::rehearsal(&self.table), "ROLLBACK").await? {
            return Err(refusal.at(format!("cannot {deed} table {name}")));
        }
        let rules = self.layout(fields)?.rules(fields);
        self.stage(&Arc::clone(&self.table), &rules).await?;
        Ok(format!("table {name} {finding}"))
    }

    /// Gives the table the columns that the mapping itself has, before any row comes.
    pub async fn prepare(&mut self, fields: &Fields) -> Result<()> {
        loop {
            let rows = self.plan(fields).await?;
            let columns = rows.definitions(&Vec::from_iter(rows.planned_columns()));
            if columns.is_empty() {
                return self.stage(&rows.table, &rows.rules).await;
            }
            let statements = self.additions(&rows, &columns).await?;
            match self.change(&statements).await? {
                None => self.added(&columns).await?,
                // Another writer got there first.
                Some(_) if self.describe().await? => {}
                Some(refusal) => {
                    let deed = if self.table.exists { "add columns to" } else { "create" };
                    let table = &self.config.table_name;
                    return Err(refusal.at(format!("cannot {deed} table {table}")));
                }
            }
        }
    }

    /// Widens the columns that need it, and encodes the rows for them and for any new ones.
    pub async fn plan(&mut self, fields: &Fields) -> Result<Rows> {
        loop {
            let layout = self.layout(fields)?;
            match layout.retype(fields, &self.table, self.dialect) {
                None => return Ok(Rows::new(fields, layout, &self.table, self.dialect)),
                Some(column) => self.retype(&column).await?,
            }
        }
    }

    /// Logs the columns that a commit has added, and describes the table with them.
    async fn added(&mut self, columns: &[&Definition]) -> Result<()> {
        CHANGES.fetch_add(1, Ordering::Relaxed);
        let (table, list) = (&self.config.table_name, sql::declarations(columns));
        match self.table.exists {
            true => tracing::info!("added to table {table}: {list}"),
            false => tracing::info!("created table {table}: {list}"),
        }
        for Definition { name, note, .. } in columns.iter().filter(|it| it.name != it.note.field) {
            tracing::warn!(
                "{table} cannot have a column {:?}; that field fills {name:?}",
                note.field
            );
        }
        self.describe().await.map(drop)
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

    /// Begins a transaction that changes the table, and returns the database's refusal, if any.
    async fn begin_change(&mut self, statements: &str) -> Result<Option<Error>> {
        let table = Arc::clone(&self.table);
        let done = self.connection().begin_change(&table, statements).await;
        self.refusal(done).await
    }

    /// The same for the whole transaction.
    async fn change(&mut self, statements: &str) -> Result<Option<Error>> {
        if let Some(refusal) = self.begin_change(statements).await? {
            return Ok(Some(refusal));
        }
        let done = self.connection().commit().await;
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
        match self.connection().roll_back().await {
            Err(Fault::TimedOut(error) | Fault::Failed(error)) if error.is_connection() => {
                Err(error)
            }
            // A commit that failed has ended its transaction already.
            _ => Ok(()),
        }
    }
}
