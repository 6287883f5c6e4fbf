//! The `changes` mapping: a record of `postgres_cdc` as a row to write, to delete, or neither.

use std::ops::Range;

use faucet_core::json::{Json, Kind};
use faucet_core::record::View;
use faucet_core::{Record, RowError};

use super::{Fields, Row, unfit};
use crate::config::Mapping;

/// The bits of a stamp that number a transaction's changes.
const INDEX_BITS: u32 = 40;

/// What a row knows of the change that it was.
pub struct Change {
    /// Rises with each change at the source.
    pub stamp: u128,
    pub truncates: bool,
    /// The fields that keep the value that they have, as values that are null.
    pub unchanged: Range<usize>,
    /// The values of the key that the row had, if that was another.
    pub old_key: Range<usize>,
}

#[derive(Default)]
struct Parts<'a> {
    op: Option<Json<'a>>,
    schema: Option<Json<'a>>,
    table: Option<Json<'a>>,
    key: Option<Json<'a>>,
    before: Option<Json<'a>>,
    after: Option<Json<'a>>,
    unchanged: Option<Json<'a>>,
    lsn: Option<Json<'a>>,
    index: Option<Json<'a>>,
}

impl<'a> Parts<'a> {
    #[inline]
    fn of(record: Json<'a>) -> Self {
        let mut parts = Self::default();
        for (name, value) in record.members().filter(|(_, value)| value.kind() != Kind::Null) {
            *match name.bytes() {
                b"\"op\"" => &mut parts.op,
                b"\"schema\"" => &mut parts.schema,
                b"\"table\"" => &mut parts.table,
                b"\"key\"" => &mut parts.key,
                b"\"before\"" => &mut parts.before,
                b"\"after\"" => &mut parts.after,
                b"\"unchanged\"" => &mut parts.unchanged,
                b"\"lsn\"" => &mut parts.lsn,
                b"\"index\"" => &mut parts.index,
                _ => continue,
            } = Some(value);
        }
        parts
    }

    fn stamp(&self) -> Option<u128> {
        let number = |value: Json<'_>| str::from_utf8(value.bytes()).ok()?.parse::<u64>().ok();
        let index = self.index.map_or(Some(0), number).filter(|index| index >> INDEX_BITS == 0)?;
        Some(u128::from(number(self.lsn?)?) << INDEX_BITS | u128::from(index))
    }
}

fn names(key: Json<'_>) -> impl Iterator<Item = String> {
    key.members().filter_map(|(name, _)| Some(name.as_str()?.into_owned()))
}

/// Takes the key from the source table's first change that has one, unless it is known.
pub fn learn_key(records: &[Record], mapping: &Mapping) {
    let key = |record: &Record| {
        let view = record.view();
        let parts = Parts::of(view.fields().ok()?);
        let key = parts.key.filter(|_| parts.stamp().is_some())?;
        ensure_one_source(&parts, mapping).is_ok().then(|| Vec::from_iter(names(key)))
    };
    if mapping.key_names.get().is_none()
        && let Some(names) =
            records.iter().find_map(|record| key(record).filter(|names| !names.is_empty()))
    {
        mapping.key_names.get_or_init(|| names);
    }
}

impl Fields {
    /// `None` for a message, which is no change to a table.
    pub(super) fn add_change(
        &mut self,
        record: usize,
        view: &View<'_>,
        mapping: &Mapping,
    ) -> Result<Option<Row>, RowError> {
        let (parts, start) = (Parts::of(view.fields()?), self.values.len());
        let no_change = || {
            unfit("it is not a change as postgres_cdc writes one with envelope: faucet".to_owned())
        };
        let (deletes, truncates) = match parts.op.map(Json::bytes).unwrap_or_default() {
            b"\"message\"" => return Ok(None),
            b"\"snapshot\"" | b"\"insert\"" | b"\"update\"" => (false, false),
            b"\"delete\"" => (true, false),
            b"\"truncate\"" => (false, true),
            _ => return Err(no_change()),
        };
        let stamp = parts.stamp().ok_or_else(no_change)?;
        let mut change = Change { stamp, truncates, unchanged: 0..0, old_key: 0..0 };
        ensure_one_source(&parts, mapping)?;
        if !truncates {
            self.ensure_key(&parts, mapping)?;
            if !deletes {
                let after = parts.after.filter(|after| after.kind() == Kind::Object);
                self.add_members(record, after.ok_or_else(no_change)?)?;
            }
            for part in 0..self.key.len() {
                let field = self.key[part];
                if self.value_in(record, field).is_none() {
                    let name = &self.list[field].name;
                    let found =
                        [parts.key, parts.before].into_iter().find_map(|row| row?.get(name));
                    found.map(|value| self.add(record, field, value)).transpose()?;
                }
                self.ensure_scalar("key", record, field)?;
            }
            change.unchanged.start = self.values.len();
            for name in
                parts.unchanged.into_iter().flat_map(Json::elements).filter_map(Json::as_str)
            {
                let field = self.named(&name);
                if self.value_in(record, field).is_none() {
                    self.add(record, field, Json::NULL)?;
                }
            }
            change.unchanged.end = self.values.len();
        }
        let values = start..self.values.len();
        if let Some(before) = parts.before.filter(|_| !deletes && !truncates) {
            change.old_key = self.add_old_key(record, before);
        }
        self.changes.push(change);
        Ok(Some(Row { record, values, deletes }))
    }

    fn ensure_key(&self, parts: &Parts<'_>, mapping: &Mapping) -> Result<(), RowError> {
        if !mapping.key.is_empty() {
            return Ok(());
        }
        let Some(key) = parts.key.filter(|_| !self.key.is_empty()) else {
            return Err(unfit(
                "its table has no key; name the columns that identify a row in key".to_owned(),
            ));
        };
        let is_known =
            |name: Json<'_>| self.key.iter().any(|own| name.is_str(&self.list[*own].name));
        match key.members().try_fold(0, |count, (name, _)| is_known(name).then_some(count + 1)) {
            Some(count) if count == self.key.len() => Ok(()),
            _ => Err(unfit(format!(
                "the key of its table is now ({}); give this table that key too, and restart",
                Vec::from_iter(names(key)).join(", ")
            ))),
        }
    }

    fn add_old_key(&mut self, record: usize, before: Json<'_>) -> Range<usize> {
        let old = |field: &usize| {
            before.get(&self.list[*field].name).filter(|it| it.kind() != Kind::Null)
        };
        let is_same = |field: &usize| old(field) == self.value_in(record, *field);
        let start = self.values.len();
        if !self.key.iter().all(is_same)
            && let Some(values) = self.key.iter().map(old).collect::<Option<Vec<_>>>()
        {
            for (part, value) in values.into_iter().enumerate() {
                self.add_with(record, self.key[part], |out| out.extend_from_slice(value.bytes()));
            }
        }
        start..self.values.len()
    }
}

/// The rows of two tables would replace each other.
fn ensure_one_source(parts: &Parts<'_>, mapping: &Mapping) -> Result<(), RowError> {
    let [schema, table] = [parts.schema, parts.table].map(|name| name.unwrap_or(Json::NULL));
    let followed = mapping.source.get_or_init(|| format!("{schema}.{table}"));
    let rest = followed.as_bytes().strip_prefix(schema.bytes());
    if rest.and_then(|rest| rest.strip_prefix(b".")) == Some(table.bytes()) {
        return Ok(());
    }
    Err(unfit(format!(
        "it is a change to {schema}.{table}, and this table follows {followed}; give each table an output of its own, with when, or to follow another drop the table of versions and restart"
    )))
}
