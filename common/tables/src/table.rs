//! A table as the database describes it.

use serde::{Deserialize, Serialize};

use crate::column_type::ColumnType;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    /// The table's full name, in SQL.
    pub name: String,
    pub exists: bool,
    /// The full name, in SQL, of a schema that has yet to be created.
    pub missing_schema: Option<String>,
    /// A trigger may leave out a row that it is given.
    pub may_skip_rows: bool,
    /// It has an identity column that takes a value only when told to.
    pub makes_own_ids: bool,
    pub columns: Vec<Column>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub(crate) name: String,
    pub(crate) type_name: String,
    pub(crate) kind: ColumnType,
    /// Leaving it out of a row is not the same as writing NULL.
    pub(crate) has_default: bool,
    pub(crate) note: Option<Note>,
    has_comment: bool,
    /// The database refused to change its type, so this run does not ask again.
    pub(crate) pinned: bool,
}

/// The comment on a column that faucet made. A stored format: add fields, never change one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Note {
    #[serde(rename = "faucet")]
    version: u32,
    /// The field that fills it, whose name the column may not have been able to take.
    pub field: String,
    /// The field has only been null so far, so the column's type is a guess.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untyped: bool,
    /// In a mirror's table of versions, the source table that the mirror follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
}

impl Note {
    const VERSION: u32 = 1;

    pub fn new(field: &str, untyped: bool) -> Self {
        Self { version: Self::VERSION, field: field.to_owned(), untyped, follows: None }
    }

    pub fn following(source: String) -> Self {
        Self { follows: Some(source), ..Self::new("lsn", false) }
    }

    /// The statement that puts it on a column. Both names are in SQL.
    pub fn statement(&self, table: &str, column: &str) -> String {
        let note = serde_json::to_string(self).expect("a note is plain data");
        format!("COMMENT ON COLUMN {table}.{column} IS '{}';", note.replace('\'', "''"))
    }

    fn parse(comment: &str) -> Option<Self> {
        serde_json::from_str(comment).ok().filter(|note: &Self| note.version == Self::VERSION)
    }
}

impl Table {
    /// Whether faucet made it, as its first column shows. One whose note the user has replaced
    /// shows nothing, so the next is asked.
    pub(crate) fn is_own(&self) -> bool {
        let first = self.columns.iter().find(|column| column.note.is_some() || !column.has_comment);
        first.is_some_and(|column| column.note.is_some())
    }
}

impl Column {
    /// `type_name` is as the database prints it, with any domain resolved.
    pub fn new(name: String, type_name: String, has_default: bool, comment: Option<&str>) -> Self {
        Self {
            name,
            kind: ColumnType::parse(&type_name),
            type_name,
            has_default,
            note: comment.and_then(Note::parse),
            has_comment: comment.is_some(),
            pinned: false,
        }
    }

    /// The field that fills it.
    pub(crate) fn field(&self) -> &str {
        self.note.as_ref().map_or(&self.name, |note| &note.field)
    }
}
