//! `project`: makes a flat record of typed columns.

use std::borrow::Cow;

use faucet_core::json::{Composer, Json, Kind, Literal};
use faucet_core::path::Found;
use faucet_core::{Check, Path, Record, RowError, Timestamps, Transform};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cast::{CastType, Reader, Spelling};
use crate::edit::{Fields, check_wildcard};
use crate::keys::is_same;
use crate::{failed, limits};

/// Makes a flat record of typed columns from nested JSON and metadata. Every record gets every
/// column, and nothing else.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ProjectConfig {
    /// The columns by name, in order.
    pub fields: IndexMap<String, Column>,
    #[serde(flatten)]
    pub spelling: Spelling,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Column {
    /// Where the value is. While unset, the top-level field with the column's name.
    pub path: Option<Path>,
    /// The type to read it as, as `cast` does; a value that does not fit is a row error. While
    /// unset, the value is copied as it is.
    #[serde(rename = "type")]
    pub kind: Option<CastType>,
    /// Stands in for a value that is missing or null, or that was blank before its cast.
    pub default: Option<Literal>,
}

struct Project {
    sources: Fields,
    columns: Vec<Ready>,
    reader: Reader,
}

struct Ready {
    name: String,
    kind: Option<CastType>,
    default: Vec<u8>,
}

impl ProjectConfig {
    fn step(&self, check: &mut Check) -> Option<Project> {
        if self.fields.is_empty() {
            check.error("fields", "name at least one column");
        }
        let types: Vec<_> = self.fields.values().filter_map(|column| column.kind).collect();
        let reader = self.spelling.reader(&types, check)?;
        let (mut paths, mut columns) = (Vec::new(), Vec::new());
        for (name, column) in &self.fields {
            if let Some(path) = &column.path {
                check_wildcard(path, &format!("fields.{name}.path"), check);
            }
            paths.push(column.path.clone().unwrap_or_else(|| Path::field(name)));
            let default = column.default.as_ref().map_or(Json::NULL, Literal::json);
            match typed(&reader, default, column.kind).map(Cow::into_owned) {
                Ok(default) => {
                    columns.push(Ready { name: name.clone(), kind: column.kind, default })
                }
                Err(fault) => check.error(&format!("fields.{name}.default"), format!("it {fault}")),
            }
        }
        Some(Project { sources: Fields::new(paths), columns, reader })
    }
}

transform_config!(
    ProjectConfig,
    fn trace(&self, timestamps: &mut Timestamps) {
        let before = std::mem::take(timestamps);
        for (name, column) in &self.fields {
            let own = Path::field(name);
            match column.kind {
                Some(CastType::Timestamp) => timestamps.insert(&own),
                Some(_) => {}
                None => timestamps.copy(&before, column.path.as_ref().unwrap_or(&own), &own),
            }
        }
    }
);

fn typed<'a>(
    reader: &Reader,
    value: Json<'a>,
    kind: Option<CastType>,
) -> Result<Cow<'a, [u8]>, String> {
    kind.map_or(Ok(value.bytes().into()), |kind| reader.read(value, kind).map(Cow::Owned))
}

impl Transform for Project {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        self.sources.watch(&view);
        let mut text = Vec::with_capacity(32 * self.columns.len());
        let mut row = Composer::object(&mut text);
        for (column, found) in self.columns.iter().zip(self.sources.read(&view)?) {
            let found = found.map(Found::into_json);
            let value = found.as_deref().map_or(Json::NULL, Json::trusted);
            let value = typed(&self.reader, value, column.kind)
                .map_err(|fault| failed(format!("{:?} {fault}", column.name)))?;
            let is_null = Json::trusted(&value).kind() == Kind::Null;
            row.field(&column.name).extend_from_slice(if is_null {
                &column.default
            } else {
                &value
            });
        }
        row.end();
        let unchanged = view.json().is_ok_and(|payload| is_same(&text, payload));
        out.push(if unchanged { record.clone() } else { limits::with_payload(&view, text)? });
        Ok(())
    }
}
