//! The settings that every table sink has.

use std::collections::HashSet;
use std::sync::OnceLock;

use faucet_core::{Check, Path, Result, Transform, TransformConfig, Upstream};
use faucet_transforms::FilterConfig;
use schemars::transform::{RecursiveTransform, Transform as _};
use schemars::{JsonSchema, Schema, SchemaGenerator};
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
    /// For `upsert`, a number or a time that rises with each change to a key. The row with the
    /// highest stays, in whatever order they come. It gets a column, as a `key` does.
    #[serde(default)]
    pub version: Option<Path>,
    /// For `upsert`, a condition as `filter` takes it. A record that meets it deletes its key. With
    /// `version`, an older record does not bring the row back.
    #[serde(default)]
    #[schemars(with = "Option<Condition>")]
    pub delete_when: Option<FilterConfig>,
    /// How a record becomes columns: `message` (the default for broker sources), `auto_map` (the
    /// default otherwise), `{json: {column: data}}` or `changes`.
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
    /// Apply the records of `postgres_cdc`, so that the table mirrors their source.
    Changes,
    /// The whole record in one JSON column.
    Json {
        /// The column's name.
        #[serde(default = "data")]
        column: String,
    },
}

/// A filter's schema, in which a nested condition would otherwise stand for the whole sink.
struct Condition;

impl JsonSchema for Condition {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "DeleteWhen".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = FilterConfig::json_schema(generator);
        let unlink = |part: &mut Schema| {
            if part.get("$ref").is_some_and(|target| target == "#") {
                part.remove("$ref");
            }
        };
        RecursiveTransform(unlink).transform(&mut schema);
        schema
    }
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
        self.check_versions(check);
        match (self.write_mode, self.key()) {
            _ if self.applies_changes() => {}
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

    fn check_versions(&self, check: &mut Check) {
        let set =
            [("version", self.version.is_some()), ("delete_when", self.delete_when.is_some())];
        for (key, _) in set.into_iter().filter(|(_, is_set)| *is_set) {
            let is_lsn = key == "version"
                && self.version.as_ref().is_some_and(|path| path.as_str() == "lsn");
            match (self.applies_changes(), self.write_mode) {
                (true, _) if is_lsn => {}
                (true, _) => check.error(
                    key,
                    "a change has its own version, and says when it deletes; remove this key",
                ),
                (false, WriteMode::Append) => {
                    check.error(key, "it has no effect on append; set write_mode to upsert")
                }
                (false, WriteMode::Upsert) => {}
            }
        }
        if self
            .key()
            .iter()
            .any(|key| self.version.as_ref().is_some_and(|own| own.as_str() == key.as_str()))
        {
            check.error("version", "it is a part of the key, so no row would replace another");
        }
        let mut own = Check::default();
        self.delete_when.iter().for_each(|condition| condition.check(&mut own));
        for finding in own.errors {
            check.error(
                format!("delete_when.{}", finding.key).trim_end_matches('.'),
                finding.message,
            );
        }
    }

    pub(crate) fn applies_changes(&self) -> bool {
        self.column_mapping == Some(ColumnMapping::Changes)
    }

    /// Whether there is a table of versions beside this one.
    pub(crate) fn keeps_versions(&self) -> bool {
        self.applies_changes() || (self.version.is_some() && self.delete_when.is_some())
    }

    pub(crate) fn key(&self) -> &[Path] {
        match &self.key {
            None => &[],
            Some(Key::One(path)) => std::slice::from_ref(path),
            Some(Key::Several(paths)) => paths,
        }
    }

    pub(crate) fn mapping(&self, upstream: &Upstream) -> Result<Mapping> {
        let Upstream { sources, is_dlq, .. } = upstream;
        let messages = !is_dlq && !sources.is_empty() && sources.iter().all(|facts| facts.messages);
        let default = if messages { ColumnMapping::Message } else { ColumnMapping::AutoMap };
        let names = Vec::from_iter(self.key().iter().map(ToString::to_string));
        Ok(Mapping {
            key_names: if names.is_empty() { OnceLock::new() } else { names.into() },
            source: OnceLock::new(),
            version: self.version.clone().filter(|_| !self.applies_changes()),
            delete_when: self.delete_when.as_ref().map(FilterConfig::build).transpose()?,
            keeps_versions: self.keeps_versions(),
            columns: self.column_mapping.clone().unwrap_or(default),
            key: self.key().to_vec(),
            dead_letters: *is_dlq,
            // Letters differ in their fields, and none may be refused.
            unknown_fields: self.unknown_fields.or(is_dlq.then_some(UnknownFields::Add)),
            timestamps: upstream.timestamps.clone(),
        })
    }
}

/// How this run's records become fields.
pub(crate) struct Mapping {
    pub columns: ColumnMapping,
    /// As the user gave it, if at all.
    pub key: Vec<Path>,
    /// The key's fields. Changes tell them, unless the user has.
    pub key_names: OnceLock<Vec<String>>,
    /// The table whose changes are applied: its schema and name as JSON, joined by a dot.
    pub source: OnceLock<String>,
    pub version: Option<Path>,
    pub delete_when: Option<Box<dyn Transform>>,
    pub keeps_versions: bool,
    pub dead_letters: bool,
    pub unknown_fields: Option<UnknownFields>,
    /// The fields that a step has made timestamps.
    pub timestamps: Vec<String>,
}
