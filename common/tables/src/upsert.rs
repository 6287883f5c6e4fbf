//! The statements that move staged rows into a table by their key.
//!
//! A key's version must outlive its row, or a late older one would bring the row back. So it is
//! also kept in a second table: for a deleted key, and under `changes` for every key.

use crate::rows::OffsetIds;
use crate::table::Note;
use crate::{Table, quote, quote_all};

/// The temporary table through which rows are upserted.
pub const STAGING: &str = "faucet upsert staging";

/// The columns of the table of versions, after the key's. A stored format.
pub const VERSION_COLUMNS: [&str; 2] = ["faucet version", "faucet deleted"];
const VERSION: &str = "\"faucet version\"";
const DELETED: &str = "\"faucet deleted\"";
const STAMP_TYPE: &str = "DECIMAL(38, 0)";

/// How the rows of one key replace each other.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rules {
    /// The key's columns; empty when appending.
    pub key: Vec<usize>,
    pub version: Option<usize>,
    pub deletes: bool,
    pub are_changes: bool,
    pub keeps_versions: bool,
    /// The source table of the changes, once that is known.
    pub follows: Option<String>,
}

/// The staging table's own columns, which follow the table's in this order.
#[derive(Clone, Copy)]
pub enum Own {
    /// Numbers the rows as they came.
    Arrival,
    Deletes,
    /// A change's version.
    Stamp,
    /// The numbers of the columns that keep their value, each between commas.
    Unchanged,
    /// The first part of the key that the row had before.
    OldKey,
}

impl Rules {
    pub fn own_columns(&self, table: &Table) -> Vec<String> {
        let count = match self {
            _ if self.key.is_empty() => 0,
            Self { are_changes: true, .. } => Own::OldKey as usize + self.key.len(),
            Self { deletes, .. } => 1 + usize::from(*deletes),
        };
        let mut start = "faucet".to_owned();
        let clashes = |start: &str| {
            table
                .columns
                .iter()
                .any(|column| column.name.to_ascii_lowercase().starts_with(&format!("{start} #")))
        };
        while count > 0 && clashes(&start) {
            start.push('_');
        }
        (0..count).map(|number| format!("{start} #{number}")).collect()
    }
}

pub struct Upsert<'a> {
    table: &'a Table,
    rules: &'a Rules,
    own: Vec<String>,
    staging: String,
    key: Vec<String>,
}

impl<'a> Upsert<'a> {
    pub fn new(table: &'a Table, rules: &'a Rules) -> Self {
        let key = rules.key.iter().map(|at| table.columns[*at].name.clone()).collect();
        Self { table, rules, own: rules.own_columns(table), staging: quote(STAGING), key }
    }

    fn own(&self, column: Own) -> String {
        quote(&self.own[column as usize])
    }

    fn old_key(&self) -> &[String] {
        &self.own[Own::OldKey as usize..]
    }

    /// The staged column that holds a row's version, and its type.
    fn version(&self) -> Option<(String, &str)> {
        let column = self.rules.version.map(|at| &self.table.columns[at]);
        let own = self.rules.are_changes.then(|| (self.own(Own::Stamp), STAMP_TYPE));
        own.or(column.map(|column| (quote(&column.name), &*column.type_name)))
    }

    /// Whether the row `one`, by these columns, has the key of the row `other`.
    fn same_key_by(&self, columns: &[String]) -> String {
        let same =
            |(own, key): (&String, &String)| format!("one.{} = other.{}", quote(own), quote(key));
        columns.iter().zip(&self.key).map(same).collect::<Vec<_>>().join(" AND ")
    }

    fn same_key(&self) -> String {
        self.same_key_by(&self.key)
    }

    pub fn create_staging(&self) -> String {
        let Self { staging, table, .. } = self;
        let fixed =
            ["BIGINT", "BOOLEAN", STAMP_TYPE, "TEXT"].map(|kind| format!("CAST(NULL AS {kind})"));
        let values = fixed.into_iter().chain(self.key.iter().map(|name| quote(name)));
        let own = values.zip(&self.own).map(|(value, name)| format!("{value} AS {}", quote(name)));
        format!(
            "DROP TABLE IF EXISTS {staging};
            CREATE TEMPORARY TABLE {staging} AS SELECT *, {} FROM {} LIMIT 0",
            own.collect::<Vec<_>>().join(", "),
            table.name
        )
    }

    pub fn clear_staging(&self) -> String {
        format!("TRUNCATE {}", self.staging)
    }

    /// A version is kept as text, so that its column's type can still widen.
    pub fn create_versions(&self, versions: &str) -> String {
        let (key, note) = (quote_all(&self.key), self.rules.follows.clone().map(Note::following));
        format!(
            "CREATE TABLE {versions} AS SELECT {key}, CAST(NULL AS TEXT) AS {VERSION}, true AS {DELETED}
            FROM {} LIMIT 0; ALTER TABLE {versions} ADD PRIMARY KEY ({key}); {}",
            self.table.name,
            note.map(|note| note.statement(versions, VERSION)).unwrap_or_default()
        )
    }

    /// The staged row that counts for each key. The database compares the keys, since only it knows
    /// which spellings are equal. Of equal versions a delete counts, and else the last.
    fn latest(&self) -> String {
        let version = self.version().map(|(column, _)| column);
        let deletes =
            version.as_ref().filter(|_| self.rules.deletes).map(|_| self.own(Own::Deletes));
        let order = version.into_iter().chain(deletes).chain([self.own(Own::Arrival)]);
        let (order, key) = (order.collect::<Vec<_>>().join(" DESC, "), quote_all(&self.key));
        format!("(SELECT DISTINCT ON ({key}) * FROM {} ORDER BY {key}, {order} DESC)", self.staging)
    }

    /// The same less the deletes.
    fn written(&self) -> String {
        match self.rules.deletes {
            true => format!(
                "(SELECT * FROM {} AS latest WHERE NOT {})",
                self.latest(),
                self.own(Own::Deletes)
            ),
            false => self.latest(),
        }
    }

    /// Gives the staged rows that left a column alone its value from the table: that of the key
    /// which they had, if there is one.
    pub fn fill_unchanged(&self, column: usize, has_old_keys: bool) -> String {
        let (name, unchanged) = (quote(&self.table.columns[column].name), self.own(Own::Unchanged));
        let fill = |key: &[String]| {
            format!(
                "UPDATE {} AS one SET {name} = other.{name} FROM {} AS other
                WHERE {} AND one.{unchanged} LIKE '%,{column},%';",
                self.staging,
                self.table.name,
                self.same_key_by(key)
            )
        };
        fill(&self.key) + &if has_old_keys { fill(self.old_key()) } else { String::new() }
    }

    /// Counts the staged rows that left a column alone, and have no row to take its value from.
    pub fn count_without_base(&self) -> String {
        let lacks = |key: &[String]| {
            format!(
                "NOT EXISTS (SELECT 1 FROM {} AS other WHERE {})",
                self.table.name,
                self.same_key_by(key)
            )
        };
        format!(
            "SELECT count(*) FROM {} AS one WHERE {} IS NOT NULL AND {} AND {}",
            self.staging,
            self.own(Own::Unchanged),
            lacks(&self.key),
            lacks(self.old_key())
        )
    }

    /// Stages a delete for each key that a row has left. It comes before the row, which matters if
    /// the two keys are equal.
    pub fn delete_old_keys(&self) -> String {
        let [arrival, deletes, stamp] =
            [Own::Arrival, Own::Deletes, Own::Stamp].map(|own| self.own(own));
        let (key, old, staging) = (quote_all(&self.key), self.old_key(), &self.staging);
        let moved =
            old.iter().zip(&self.key).map(|(old, key)| format!("{} <> {}", quote(old), quote(key)));
        format!(
            "INSERT INTO {staging} ({key}, {arrival}, {deletes}, {stamp})
            SELECT {}, {arrival}, true, {stamp} FROM {staging} WHERE {};",
            quote_all(old),
            moved.collect::<Vec<_>>().join(" OR ")
        )
    }

    /// A query that counts the staged rows that are older than their key's version, and statements
    /// that remove them.
    pub fn stale(&self, versions: Option<&str>) -> Option<(String, String)> {
        let (version, kind) = self.version()?;
        let (name, staging, same_key) = (&self.table.name, &self.staging, self.same_key());
        let in_table = (!self.rules.are_changes)
            .then(|| (&**name, format!("one.{version} < other.{version}")));
        // A row that someone has removed from the table may be written again.
        let in_versions = versions.map(|versions| {
            let is_old = format!("one.{version} <= CAST(other.{VERSION} AS {kind})");
            let is_there = format!("EXISTS (SELECT 1 FROM {name} AS other WHERE {same_key})");
            (versions, format!("{is_old} AND (other.{DELETED} OR {is_there})"))
        });
        let (mut found, mut removals) = (Vec::new(), String::new());
        for (others, condition) in in_table.into_iter().chain(in_versions) {
            let join = format!("{others} AS other WHERE {same_key} AND {condition}");
            found.push(format!(
                "SELECT one.{} FROM {staging} AS one, {join}",
                self.own(Own::Arrival)
            ));
            removals += &format!("DELETE FROM {staging} AS one USING {join};");
        }
        Some((format!("SELECT count(*) FROM ({}) AS stale", found.join(" UNION ")), removals))
    }

    pub fn delete(&self) -> String {
        format!(
            "DELETE FROM {} AS other USING {} AS one WHERE one.{} AND {};",
            self.table.name,
            self.latest(),
            self.own(Own::Deletes),
            self.same_key()
        )
    }

    pub fn keep_versions(&self, versions: &str) -> Option<String> {
        let ((version, _), deletes, key) =
            (self.version()?, self.own(Own::Deletes), quote_all(&self.key));
        Some(format!(
            "INSERT INTO {versions} ({key}, {VERSION}, {DELETED})
            SELECT {key}, CAST({version} AS TEXT), {deletes} FROM {} AS latest WHERE {}
            ON CONFLICT ({key}) DO UPDATE SET {VERSION} = excluded.{VERSION}, {DELETED} = excluded.{DELETED};",
            self.latest(),
            if self.rules.are_changes { "true" } else { &deletes }
        ))
    }

    /// The columns that an upsert sets in a row that exists.
    fn updated<'c>(&self, columns: &'c [String]) -> Vec<&'c String> {
        columns.iter().filter(|name| !self.own.contains(name) && !self.key.contains(name)).collect()
    }

    /// Copies each key's staged row into the table.
    pub fn write(&self, columns: &[String]) -> String {
        let update = |name: &String| format!("{0} = excluded.{0}", quote(name));
        let updates: Vec<String> = self.updated(columns).into_iter().map(update).collect();
        // Another writer may have got in since the stale rows were removed.
        let guard = self.version().filter(|_| !self.rules.are_changes).map(|(version, _)| {
            format!("WHERE target.{version} IS NULL OR target.{version} <= excluded.{version}")
        });
        let action = match updates.is_empty() {
            true => "NOTHING".to_owned(),
            false => format!("UPDATE SET {} {}", updates.join(", "), guard.unwrap_or_default()),
        };
        let columns = quote_all(columns.iter().filter(|name| !self.own.contains(name)));
        let overrides = self.rules.are_changes && self.table.makes_own_ids;
        format!(
            "INSERT INTO {} AS target ({columns}) {}
            SELECT {columns} FROM {} AS latest ORDER BY {}
            ON CONFLICT ({}) DO {action}",
            self.table.name,
            if overrides { "OVERRIDING SYSTEM VALUE" } else { "" },
            self.written(),
            self.own(Own::Arrival),
            quote_all(&self.key),
        )
    }

    /// Writes, and counts the rows that a trigger left out. Only Postgres has triggers.
    pub fn write_counting_skipped(&self, columns: &[String]) -> String {
        let (name, same_key) = (&self.table.name, self.same_key());
        // A row that is all key is not written if it is there already.
        let due = match self.updated(columns).is_empty() {
            true => format!("NOT EXISTS (SELECT 1 FROM {name} AS other WHERE {same_key})"),
            false => "true".to_owned(),
        };
        let (upsert, written) = (self.write(columns), self.written());
        format!(
            r#"WITH "faucet written" AS ({upsert} RETURNING 1)
            SELECT count(*) - (SELECT count(*) FROM "faucet written") FROM {written} AS one WHERE {due}"#
        )
    }

    /// Adds `@written_ms` to a staged `msg_id` that is an offset, if another message has that id: one
    /// from an earlier stream or topic of the same name. A row that lacks the time is known by its body.
    pub fn rename_reused_offsets(&self, offsets: &OffsetIds) -> String {
        let [data, metadata, id] = offsets.columns.map(|at| quote(&self.table.columns[at].name));
        let field =
            |row: &str, name: &str| format!("(CAST({row}.{metadata} AS JSON) ->> '{name}')");
        let (written, other_written) = (field("one", "written_ms"), field("other", "written_ms"));
        let (offset, own_id) = (field("one", "offset"), field("one", "message_id"));
        let rename = |others: &str| {
            format!(
                "UPDATE {} AS one SET {id} = one.{id} || '@' || coalesce({written}, '0')
                FROM {others} AS other WHERE {} AND CASE
                    WHEN {offset} IS NULL OR {own_id} <> '' THEN other.{id} IS NULL
                    WHEN {written} IS NOT NULL AND {other_written} IS NOT NULL
                        THEN {written} <> {other_written}
                    ELSE CAST(one.{data} AS TEXT) <> CAST(other.{data} AS TEXT)
                END;",
                self.staging,
                self.same_key(),
            )
        };
        let among_staged = offsets.may_repeat.then(|| rename(&self.latest()));
        rename(&self.table.name) + &among_staged.unwrap_or_default()
    }
}

/// Deletes the rows that are older than `stamp`, so that a repeated truncate spares later ones.
pub fn truncate(table: &Table, versions: &Table, stamp: u128) -> String {
    let (name, version) = (&table.name, format!("CAST(other.{VERSION} AS {STAMP_TYPE})"));
    if !versions.exists {
        return format!("DELETE FROM {name}");
    }
    let key = versions.columns.iter().filter(|column| !VERSION_COLUMNS.contains(&&*column.name));
    let same = key.map(|column| format!("one.{0} = other.{0} AND ", quote(&column.name)));
    format!(
        "DELETE FROM {name} AS one WHERE NOT EXISTS (
            SELECT 1 FROM {0} AS other WHERE {1} {version} > {stamp});
        UPDATE {0} AS other SET {VERSION} = '{stamp}', {DELETED} = true WHERE {version} < {stamp}",
        versions.name,
        same.collect::<String>()
    )
}
