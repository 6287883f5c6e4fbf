//! The statements that make and change a table, in either database. No value is ever part of one.

use crate::layout::Definition;
use crate::{Table, infer, quote, quote_all};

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
    column.note.statement(&table.name, &quote(&column.name))
}
