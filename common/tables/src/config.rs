//! The settings that every table sink has.

use std::collections::HashSet;

use faucet_core::{Check, Path, Upstream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Dialect, TableName};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct TableConfig {
    /// The table, as `table` or `schema.table`. Put a part that holds a dot in double quotes.
    pub table_name: TableName,
    /// Create the table, and its schema, if they are missing.
    #[serde(default = "yes")]
    pub create_table: bool,
    /// `append` adds a row for each record; `upsert` replaces the row that has the same `key`.
    #[serde(default)]
    pub write_mode: WriteMode,
    /// For `upsert`, the column or columns that identify a row. A path such as `order.id` or
    /// `@offset` gets a column of that name.
    #[serde(default)]
    pub key: Option<Key>,
    /// How a record becomes columns: `message` (the default for broker sources), `auto_map` (the
    /// default otherwise) or `{json: {column: data}}`.
    #[serde(default)]
    pub column_mapping: Option<ColumnMapping>,
    /// What to do with a field that has no column. Unless set, `add` for a table that faucet
    /// made and for a DLQ, and `fail` for any other.
    #[serde(default)]
    pub unknown_fields: Option<UnknownFields>,
    /// The most rows in one transaction: unless set, 16384 for Postgres and 65536 for DuckDB. A
    /// smaller one waits for more only while rows pour in, and for 20 ms at most.
    #[serde(default)]
    #[schemars(range(min = 1))]
    pub batch_size: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    #[default]
    Append,
    Upsert,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnknownFields {
    /// Add a column for it.
    Add,
    /// Fail its row.
    Fail,
    /// Write the row without it.
    Ignore,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Key {
    One(Path),
    Several(Vec<Path>),
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ColumnMapping {
    /// The body as `data`, the message's properties as `metadata`, and its id as `msg_id`.
    Message,
    /// A column for each field.
    AutoMap,
    /// The whole record in one JSON column.
    Json {
        /// The column's name.
        #[serde(default = "data")]
        column: String,
    },
}

fn yes() -> bool {
    true
}

fn data() -> String {
    "data".to_owned()
}

impl TableConfig {
    pub fn check(&self, dialect: &Dialect, check: &mut Check) {
        let Dialect { name: database, max_name_bytes, .. } = *dialect;
        for part in self.table_name.parts().filter(|part| part.len() > max_name_bytes) {
            check.error(
                "table_name",
                format!("{part:?} is over the {max_name_bytes} bytes that {database} keeps of a name; shorten it"),
            );
        }
        match (self.write_mode, self.key()) {
            (WriteMode::Upsert, []) => check.error(
                "write_mode",
                "upsert needs key: the columns that identify a row, such as [id] or [msg_id]",
            ),
            (WriteMode::Append, [_, ..]) => {
                check.error("key", "key has no effect on append; set write_mode to upsert");
            }
            _ => {}
        }
        let mut seen = HashSet::new();
        for path in self.key().iter().filter(|path| !seen.insert(path.as_str())) {
            check.error("key", format!("{:?} is listed twice", path.as_str()));
        }
        if matches!(&self.column_mapping, Some(ColumnMapping::Json { column }) if column.is_empty())
        {
            check.error("column_mapping.json.column", "the column needs a name");
        }
    }

    pub(crate) fn key(&self) -> &[Path] {
        match &self.key {
            None => &[],
            Some(Key::One(path)) => std::slice::from_ref(path),
            Some(Key::Several(paths)) => paths,
        }
    }

    pub(crate) fn mapping(&self, upstream: &Upstream) -> Mapping {
        let Upstream { sources, is_dlq, .. } = upstream;
        let messages = !is_dlq && !sources.is_empty() && sources.iter().all(|facts| facts.messages);
        let default = if messages { ColumnMapping::Message } else { ColumnMapping::AutoMap };
        Mapping {
            columns: self.column_mapping.clone().unwrap_or(default),
            key: self.key().to_vec(),
            dead_letters: *is_dlq,
            // Letters differ in their fields, and none may be refused.
            unknown_fields: self.unknown_fields.or(is_dlq.then_some(UnknownFields::Add)),
            timestamps: upstream.timestamps.clone(),
        }
    }
}

/// How this run's records become fields.
pub(crate) struct Mapping {
    pub columns: ColumnMapping,
    /// Empty when appending.
    pub key: Vec<Path>,
    pub dead_letters: bool,
    pub unknown_fields: Option<UnknownFields>,
    /// The fields that a step has made timestamps.
    pub timestamps: Vec<String>,
}
