//! Upserts a run of rows through the staging table.

use faucet_core::{Error, Result};

use super::Session;
use crate::layout::Definition;
use crate::rows::Rows;
use crate::upsert::{self, Rules, Upsert, VERSION_COLUMNS};
use crate::{Fault, Run, Table, Target, quote_all, sql};

const NO_BASE: &str = "the change leaves a large value as it is, and the table lacks its row; start the mirror with a snapshot, or give its source REPLICA IDENTITY FULL";

impl Session {
    /// Makes the staging table, and upserts nothing from it to see that the key is one.
    pub(super) async fn stage(&mut self, table: &Table, rules: &Rules) -> Result<()> {
        let own = rules.own_columns(table);
        if rules.key.is_empty() || self.staged == own {
            return Ok(());
        }
        // The version's column may be one that is still to be added.
        let rules = Rules { version: None, ..rules.clone() };
        let upsert = Upsert::new(table, &rules);
        if let Some(refusal) = self.attempt(&upsert.create_staging(), "COMMIT").await? {
            return Err(refusal.at("cannot create the temporary table that upsert needs"));
        }
        let key: Vec<String> = rules.key.iter().map(|at| table.columns[*at].name.clone()).collect();
        if let Some(refusal) = self.attempt(&upsert.write(&key), "ROLLBACK").await? {
            return Err(self.not_a_key(&key, &refusal.to_string()));
        }
        self.staged = own;
        Ok(())
    }

    pub(super) fn not_a_key(&self, names: &[String], why: &str) -> Error {
        Error::fatal(format!(
            "cannot upsert into {} by ({}): {why}; the table needs a primary key or unique index on exactly those columns",
            self.config.table_name,
            quote_all(names)
        ))
    }

    async fn describe_versions(&mut self) -> Result<Table, Fault> {
        let name = self.config.table_name.of_versions(self.dialect.max_name_bytes);
        self.connection().describe(&name).await
    }

    /// The source table whose changes an earlier run applied.
    pub async fn followed(&mut self) -> Result<Option<String>> {
        if !(self.table.exists && self.config.applies_changes()) {
            return Ok(None);
        }
        let columns = self.describe_versions().await?.columns;
        Ok(columns.into_iter().find_map(|column| column.note?.follows))
    }

    /// The statements that add these columns. A new table must not inherit an old one's versions.
    pub(super) async fn additions(
        &mut self,
        rows: &Rows,
        columns: &[&Definition],
    ) -> Result<String> {
        let mut statements = sql::add(&self.table, columns, &rows.key_names());
        if rows.rules.keeps_versions && !self.table.exists {
            let Table { name, exists, .. } = self.describe_versions().await?;
            statements.extend(exists.then(|| format!("DROP TABLE {name};")));
            statements += &Upsert::new(&rows.table, &rows.rules).create_versions(&name);
            self.versions = Some(name);
        }
        Ok(statements)
    }

    /// Finds or makes the table of versions, for a table that exists.
    pub(super) async fn find_versions(&mut self, rows: &Rows) -> Result<()> {
        let mut refusal = None;
        while rows.rules.keeps_versions && !rows.rules.key.is_empty() && self.versions.is_none() {
            let Table { name, exists, columns, .. } = self.describe_versions().await?;
            let mut wanted = Vec::from_iter(rows.key_names().into_iter().map(String::as_str));
            wanted.extend(VERSION_COLUMNS);
            let fits = columns.len() == wanted.len()
                && columns.iter().all(|it| wanted.contains(&&*it.name));
            let creation = Upsert::new(&rows.table, &rows.rules).create_versions(&name);
            match (exists, refusal.take()) {
                (true, _) if fits => self.versions = Some(name),
                (true, _) => {
                    return Err(Error::fatal(format!(
                        "table {name} holds the versions of another key; drop it"
                    )));
                }
                (false, Some(refusal)) => {
                    return Err(Error::fatal(format!(
                        "cannot create the table for the keys' versions: {refusal}; have this run: {creation}"
                    )));
                }
                // If it is refused, another writer may have got there first.
                (false, None) => refusal = self.change(&creation).await?,
            }
        }
        Ok(())
    }

    /// Two writers would each miss the versions that the other has yet to commit.
    async fn lock_versions(&mut self, name: &str) -> Result<(), Fault> {
        match self.dialect.exclusive {
            true => Ok(()),
            false => {
                self.connection().execute(&format!("LOCK TABLE {name} IN EXCLUSIVE MODE")).await
            }
        }
    }

    pub(super) async fn truncate(&mut self, rows: &Rows, stamp: u128) -> Result<(), Fault> {
        let versions = self.describe_versions().await?;
        if versions.exists {
            self.lock_versions(&versions.name).await?;
        }
        self.connection().execute(&upsert::truncate(&rows.table, &versions, stamp)).await
    }

    /// Returns how many rows were left out: by a trigger, or for their version.
    pub(super) async fn upsert(&mut self, rows: &Rows, run: Run) -> Result<usize, Fault> {
        let (upsert, columns) = (Upsert::new(&rows.table, &rows.rules), run.columns().to_vec());
        let (needs, versions) = (rows.needs(run.rows()), self.versions.clone());
        if let Some(name) = &versions {
            self.lock_versions(name).await?;
        }
        let connection = self.connection();
        connection.copy(Target::Staging, run).await?;
        let mut first = String::from_iter(
            rows.offset_ids.as_ref().map(|ids| upsert.rename_reused_offsets(ids)),
        );
        first.extend(needs.unchanged.iter().map(|at| upsert.fill_unchanged(*at, needs.old_keys)));
        first.extend(needs.old_keys.then(|| upsert.delete_old_keys()));
        if !first.is_empty() {
            connection.execute(&first).await?;
        }
        let (mut skipped, mut then) = (0, String::new());
        if let Some((count, removal)) = upsert.stale(versions.as_deref()) {
            skipped = connection.count(&count).await?;
            if skipped > 0 {
                connection.execute(&removal).await?;
            }
        }
        if !needs.unchanged.is_empty() && connection.count(&upsert.count_without_base()).await? > 0
        {
            return Err(Fault::Refused(NO_BASE.to_owned()));
        }
        then.extend((needs.deletes || needs.old_keys).then(|| upsert.delete()));
        then.extend(versions.and_then(|name| upsert.keep_versions(&name)));
        let clear = upsert.clear_staging();
        if !rows.table.may_skip_rows {
            return connection
                .execute(&format!("{then} {}; {clear}", upsert.write(&columns)))
                .await
                .map(|()| skipped);
        }
        if !then.is_empty() {
            connection.execute(&then).await?;
        }
        skipped += connection.count(&upsert.write_counting_skipped(&columns)).await?;
        connection.execute(&clear).await.map(|()| skipped)
    }
}
