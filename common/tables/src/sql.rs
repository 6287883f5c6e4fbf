//! The statements that both databases understand. No value is ever part of one.

use crate::layout::Definition;
use crate::rows::OffsetIds;
use crate::{Table, infer, quote, quote_all};

/// The temporary table through which rows are upserted.
pub const STAGING: &str = "faucet upsert staging";

/// Adds the columns, or creates the table with them and with `key` as its primary key.
pub fn add(table: &Table, columns: &[&Definition], key: &[&String]) -> String {
    let add = |column| format!("ALTER TABLE {} ADD COLUMN {};", table.name, declarations(column));
    let change = match (table.exists, key) {
        (true, _) => columns.chunks(1).map(add).collect(),
        (false, []) => create_table(table, &declarations(columns)),
        (false, _) => {
            let key = quote_all(key.iter().copied());
            create_table(table, &format!("{}, PRIMARY KEY ({key})", declarations(columns)))
        }
    };
    [change].into_iter().chain(columns.iter().map(|column| comment(table, column))).collect()
}

fn create_table(table: &Table, definition: &str) -> String {
    let schema = table.missing_schema.as_ref().map(|name| format!("CREATE SCHEMA {name};"));
    format!("{} CREATE TABLE {} ({definition});", schema.unwrap_or_default(), table.name)
}

/// Needs the rights that a run starts with. It is for a transaction that is rolled back.
pub fn rehearsal(table: &Table) -> String {
    match table.exists {
        true => format!("EXPLAIN INSERT INTO {} DEFAULT VALUES", table.name),
        false => create_table(table, "id BIGINT"),
    }
}

/// Counts 1 if a new type would alter a value that the column holds.
pub fn retype_would_alter(table: &Table, column: &Definition) -> Option<String> {
    let old = table.columns.iter().find(|old| old.name == column.name)?;
    let condition = match &*column.type_name {
        infer::TEXT => return None,
        _ if old.note.as_ref()?.untyped => "IS NOT NULL",
        infer::DOUBLE => "NOT BETWEEN -9007199254740992 AND 9007199254740992",
        _ => return None,
    };
    Some(format!(
        "SELECT count(*) FROM (SELECT 1 FROM {} WHERE {} {condition} LIMIT 1) AS altered",
        table.name,
        quote(&old.name)
    ))
}

pub fn retype(table: &Table, column: &Definition) -> String {
    let (name, to) = (quote(&column.name), &column.type_name);
    let alter = format!("ALTER TABLE {} ALTER COLUMN {name} TYPE {to}", table.name);
    format!("{alter} USING CAST({name} AS {to}); {}", comment(table, column))
}

pub fn declarations(columns: &[&Definition]) -> String {
    let declare = |column: &&Definition| format!("{} {}", quote(&column.name), column.type_name);
    columns.iter().map(declare).collect::<Vec<_>>().join(", ")
}

fn comment(table: &Table, column: &Definition) -> String {
    let note = serde_json::to_string(&column.note).expect("a note is plain data");
    let (name, note) = (quote(&column.name), note.replace('\'', "''"));
    format!("COMMENT ON COLUMN {}.{name} IS '{note}';", table.name)
}

/// The staging table's own column, which numbers the rows as they came.
pub fn arrival_column(table: &Table) -> String {
    let mut name = "faucet arrival".to_owned();
    while table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
        name.push('_');
    }
    name
}

pub fn create_staging(table: &Table) -> String {
    let (staging, arrival) = (quote(STAGING), quote(&arrival_column(table)));
    format!(
        "DROP TABLE IF EXISTS {staging};
        CREATE TEMPORARY TABLE {staging} AS
        SELECT *, CAST(0 AS BIGINT) AS {arrival} FROM {} LIMIT 0",
        table.name
    )
}

pub fn clear_staging() -> String {
    format!("TRUNCATE {}", quote(STAGING))
}

/// The last staged row of each key. The database compares the keys, since only it knows which
/// spellings are equal.
fn latest(table: &Table, key: &[usize]) -> String {
    let (staging, arrival) = (quote(STAGING), quote(&arrival_column(table)));
    let key = quote_all(key.iter().map(|at| &table.columns[*at].name));
    format!("(SELECT DISTINCT ON ({key}) * FROM {staging} ORDER BY {key}, {arrival} DESC)")
}

/// Whether the rows called `one` and `other` have the same key.
fn same_key(table: &Table, key: &[usize]) -> String {
    let same = |at: &usize| format!("one.{0} = other.{0}", quote(&table.columns[*at].name));
    key.iter().map(same).collect::<Vec<_>>().join(" AND ")
}

/// The columns that an upsert sets in a row that exists.
fn updated<'a>(table: &Table, columns: &'a [String], key: &[usize]) -> Vec<&'a String> {
    let arrival = arrival_column(table);
    let is_key = |name: &String| key.iter().any(|at| table.columns[*at].name == *name);
    columns.iter().filter(|name| **name != arrival && !is_key(name)).collect()
}

/// Copies the last staged row of each key into the table.
pub fn upsert(table: &Table, columns: &[String], key: &[usize]) -> String {
    let update = |name: &String| format!("{0} = excluded.{0}", quote(name));
    let updates: Vec<String> = updated(table, columns, key).into_iter().map(update).collect();
    let action = match updates.is_empty() {
        true => "NOTHING".to_owned(),
        false => format!("UPDATE SET {}", updates.join(", ")),
    };
    let arrival = arrival_column(table);
    let columns = quote_all(columns.iter().filter(|name| **name != arrival));
    format!(
        "INSERT INTO {} AS target ({columns})
        SELECT {columns} FROM {} AS latest ORDER BY {}
        ON CONFLICT ({}) DO {action}",
        table.name,
        latest(table, key),
        quote(&arrival),
        quote_all(key.iter().map(|at| &table.columns[*at].name)),
    )
}

/// Upserts, and counts the rows that a trigger left out. Only Postgres has triggers.
pub fn upsert_counting_skipped(table: &Table, columns: &[String], key: &[usize]) -> String {
    let (name, same_key) = (&table.name, same_key(table, key));
    // A row that is all key is not written if it is there already.
    let due = match updated(table, columns, key).is_empty() {
        true => format!("NOT EXISTS (SELECT 1 FROM {name} AS other WHERE {same_key})"),
        false => "true".to_owned(),
    };
    let (upsert, latest) = (upsert(table, columns, key), latest(table, key));
    format!(
        r#"WITH "faucet written" AS ({upsert} RETURNING 1)
        SELECT count(*) - (SELECT count(*) FROM "faucet written") FROM {latest} AS one WHERE {due}"#
    )
}

/// Adds `@written_ms` to a staged `msg_id` that is an offset, if another message has that id: one
/// from an earlier stream or topic of the same name. A row that lacks the time is known by its body.
pub fn rename_reused_offsets(table: &Table, key: &[usize], offsets: &OffsetIds) -> String {
    let [data, metadata, id] = offsets.columns.map(|at| quote(&table.columns[at].name));
    let field = |row: &str, name: &str| format!("(CAST({row}.{metadata} AS JSON) ->> '{name}')");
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
            quote(STAGING),
            same_key(table, key),
        )
    };
    let among_staged = offsets.may_repeat.then(|| rename(&latest(table, key)));
    rename(&table.name) + &among_staged.unwrap_or_default()
}
