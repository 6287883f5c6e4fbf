//! Commits a group's rows, and finds those that the database refuses.
//!
//! A new column is added in the transaction of the first rows that need it. So when those rows
//! are refused, the table stays as it was.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use faucet_core::{Error, ErrorKind, Outcome, RowError};

use super::Session;
use crate::rows::Rows;
use crate::upsert::Upsert;
use crate::{Column, Fault, Run, Target};

/// The most rows in a transaction that adds columns, since it locks readers out.
const ROWS_UNDER_LOCK: usize = 256;

struct Load {
    rows: Arc<Rows>,
    /// The planned columns that the table does not have yet.
    absent: Vec<usize>,
    /// The sets of columns that the database would not add, and why.
    refused: HashMap<Vec<usize>, String>,
}

impl Session {
    /// Commits the rows. A refused range is halved until each row at fault stands alone.
    pub async fn load(&mut self, mut rows: Rows) -> Outcome {
        let (mut failed, mut filtered, mut cut) =
            (std::mem::take(&mut rows.failed), rows.skipped, None);
        let (absent, rows) = (rows.planned_columns().collect(), Arc::new(rows));
        let mut load = Load { rows: Arc::clone(&rows), absent, refused: HashMap::new() };
        let mut pending = Vec::from_iter((rows.count() > 0).then(|| 0..rows.count()));
        while let Some(whole) = pending.pop() {
            let range = whole.start..self.end_of_transaction(&load, whole.clone());
            pending.extend((range.end < whole.end).then_some(range.end..whole.end));
            let began = Instant::now();
            match self.commit(&mut load, range.clone()).await {
                Ok(skipped) => {
                    filtered += skipped;
                    self.size.committed(range.len(), began.elapsed());
                    self.link.progress();
                }
                Err(Fault::Refused(why)) if range.len() == 1 => {
                    let error = RowError::new(ErrorKind::Rejected, why);
                    failed.push((rows.record(range.start), error));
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
                    let place = format!("cannot write to table {}", self.config.table_name);
                    cut = Some((range.start, self.break_off(error.at(place))));
                    break;
                }
            }
        }
        self.last_used = Instant::now();
        let outcome = Outcome::failing(failed).filtered(filtered);
        match cut {
            Some((at, cause)) => outcome.interrupted(0..rows.record(at), Some(cause)),
            None => outcome,
        }
    }

    fn end_of_transaction(&self, load: &Load, range: Range<usize>) -> usize {
        let end = range.end.min(range.start.saturating_add(self.size.rows()));
        // An exclusive database has no readers meanwhile, and each change to it is costly.
        if load.absent.is_empty() || self.dialect.exclusive {
            return end;
        }
        match (range.start..end).find(|row| !load.needed(*row..row + 1).is_empty()) {
            Some(first) if first > range.start && self.table.exists => first,
            Some(first) => end.min(first + ROWS_UNDER_LOCK),
            None => end,
        }
    }

    /// Returns how many of the rows were left out.
    async fn commit(&mut self, load: &mut Load, range: Range<usize>) -> Result<usize, Fault> {
        let (rows, needed) = (Arc::clone(&load.rows), load.needed(range.clone()));
        if self.table.exists {
            self.stage(&rows.table, &rows.rules).await?;
            self.find_versions(&rows).await?;
        } else if range.clone().all(|row| rows.truncation(row).is_some()) {
            return Ok(0);
        } else if needed.is_empty() {
            let why = "it has no field to make the table's first column of";
            return Err(Fault::Refused(why.to_owned()));
        }
        let mut absent = load.absent.clone();
        absent.retain(|column| needed.binary_search(column).is_err());
        match needed.is_empty() {
            true => self.connection().execute("BEGIN").await?,
            false => self.begin_adding(load, &needed).await?,
        }
        let transaction = async {
            if !needed.is_empty() && !rows.rules.key.is_empty() {
                let staging = Upsert::new(&rows.table, &rows.rules).create_staging();
                self.connection().execute(&staging).await?;
            }
            let mut skipped = 0;
            for run in rows.runs(range.clone(), &absent) {
                skipped += self.insert(&rows, run).await?;
            }
            self.connection().commit().await.map(|()| skipped)
        };
        let done = transaction.await;
        if matches!(done, Err(Fault::Refused(_) | Fault::TimedOut(_))) {
            self.roll_back().await?;
        }
        if matches!(done, Err(Fault::Refused(_))) && range.len() == 1 && self.table.exists {
            let run = rows.runs(range, &absent).next().expect("it has a row");
            self.connection().rule_out_table(&rows.table, run.columns()).await?;
        }
        if done.is_ok() && !needed.is_empty() {
            load.absent = absent;
            self.added(&rows.definitions(&needed)).await?;
        }
        done
    }

    /// Begins a transaction by adding columns. If they cannot be added, their rows are refused.
    async fn begin_adding(&mut self, load: &mut Load, needed: &[usize]) -> Result<(), Fault> {
        if let Some(why) = load.refused.get(needed) {
            return Err(Fault::Refused(why.clone()));
        }
        let (rows, columns) = (&load.rows, load.rows.definitions(needed));
        let statements = self.additions(rows, &columns).await?;
        let Some(refusal) = self.begin_change(&statements).await? else { return Ok(()) };
        let is_there = |old: &Column| columns.iter().any(|new| new.name == old.name);
        if self.describe().await? || self.table.columns.iter().any(is_there) {
            return Err(Error::connection("another writer has changed its columns").into());
        }
        if !self.table.exists {
            return Err(refusal.at("cannot create it").into());
        }
        let why = format!("cannot add a column for {:?}: {refusal}", columns[0].note.field);
        load.refused.insert(needed.to_vec(), why.clone());
        Err(Fault::Refused(why))
    }

    async fn insert(&mut self, rows: &Rows, run: Run) -> Result<usize, Fault> {
        let (name, table, count) = (self.config.table_name.clone(), &rows.table, run.rows().len());
        if let Some(stamp) = rows.truncation(run.rows().start) {
            return self.truncate(rows, stamp).await.map(|()| 0);
        } else if !rows.rules.key.is_empty() {
            return self.upsert(rows, run).await;
        }
        let connection = self.connection();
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
}

impl Load {
    /// The absent columns that these rows have a value for, in order.
    fn needed(&self, range: Range<usize>) -> Vec<usize> {
        if self.absent.is_empty() {
            return Vec::new();
        }
        let is_absent = |column: &usize| self.absent.binary_search(column).is_ok();
        let columns = range.flat_map(|row| self.rows.columns(row)).filter(is_absent);
        BTreeSet::from_iter(columns).into_iter().collect()
    }
}
