//! Splits records into named JSON values, as the column mapping says.

mod changes;

use std::collections::HashMap;
use std::ops::Range;

pub use changes::Change;
use faucet_core::json::{self, Json, Kind};
use faucet_core::path::is_variant;
use faucet_core::record::{Message, View};
use faucet_core::{ErrorKind, Path, Record, RowError};

use crate::config::{ColumnMapping, Mapping, UnknownFields};
use crate::infer;
use crate::message::{self, IdKind};
use crate::upsert::Rules;

/// The fields of the `message` mapping, as indexes of [`Fields::list`].
pub const DATA: usize = 0;
pub const METADATA: usize = 1;
pub const MSG_ID: usize = 2;

/// One group's values, before any table is considered.
#[derive(Default)]
pub struct Fields {
    /// Those of the mapping itself, the key's, then the others as they were met.
    pub list: Vec<Field>,
    /// The key's fields, as indexes of `list`.
    pub key: Vec<usize>,
    pub version: Option<usize>,
    pub rows: Vec<Row>,
    /// Under the `changes` mapping, one for each row.
    pub changes: Vec<Change>,
    /// How many records are neither rows nor faults.
    pub skipped: usize,
    /// What the rows may do to their keys, less the columns of those.
    pub rules: Rules,
    pub failed: Vec<(usize, RowError)>,
    /// A `msg_id` is a hash, for want of a producer's id.
    pub has_hashed_id: bool,
    /// A `msg_id` is an offset, for want of a producer's id.
    pub has_offset_id: bool,
    /// The offsets of a group with such ids do not only rise.
    pub offsets_go_back: bool,
    pub unknown_fields: Option<UnknownFields>,
    by_name: HashMap<String, usize>,
    values: Vec<Value>,
    text: Vec<u8>,
}

pub struct Field {
    pub name: String,
    /// The column type, where the mapping fixes it.
    pub declared: Option<&'static str>,
    /// A step has made its values timestamps.
    pub is_timestamp: bool,
    /// Another spelling for a value that a JSON column refuses, where that must not fail the row.
    pub respell: Option<fn(Json<'_>, &mut Vec<u8>)>,
    /// The name as a JSON string.
    spelling: Vec<u8>,
    /// The field that last came after this one, and so most likely will again.
    next: usize,
    /// The last record that had it, and its index in `values` there.
    last: Option<(usize, usize)>,
}

pub struct Row {
    pub record: usize,
    /// It has only its key and its version.
    pub deletes: bool,
    values: Range<usize>,
}

struct Value {
    field: usize,
    text: Range<usize>,
}

impl Fields {
    pub fn split(records: &[Record], mapping: &Mapping) -> Self {
        if mapping.columns == ColumnMapping::Changes {
            changes::learn_key(records, mapping);
        }
        let mut fields = Self::of(mapping);
        fields.text.reserve(records.iter().map(|record| record.payload().len()).sum());
        fields.rows.reserve(records.len());
        for (index, record) in records.iter().enumerate() {
            match fields.add_record(index, &record.view(), mapping) {
                Ok(Some(row)) => fields.rows.push(row),
                Ok(None) => fields.skipped += 1,
                Err(error) => fields.failed.push((index, error)),
            }
        }
        fields.annotate(mapping);
        fields.rules.follows = mapping.source.get().cloned();
        let goes_back = |pair: &[Record]| {
            let (before, after) = (&pair[0].position, &pair[1].position);
            after.at < before.at || (after.at == before.at && after.written_ms != before.written_ms)
        };
        fields.offsets_go_back =
            fields.has_offset_id && !fields.key.is_empty() && records.windows(2).any(goes_back);
        fields
    }

    /// A row's values, each with its field's index.
    #[inline]
    pub fn values(&self, row: &Row) -> impl Iterator<Item = (usize, Json<'_>)> {
        self.values_in(row.values.clone())
    }

    #[inline]
    pub fn values_in(&self, range: Range<usize>) -> impl Iterator<Item = (usize, Json<'_>)> {
        self.values[range].iter().map(|value| (value.field, self.json(value)))
    }

    /// How many values there are, and their size in bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.values.len(), self.text.len())
    }

    fn of(mapping: &Mapping) -> Self {
        let mut fields = Self { unknown_fields: mapping.unknown_fields, ..Self::default() };
        let declared: &[(&str, &str)] = match &mapping.columns {
            ColumnMapping::Message => {
                &[("data", infer::JSON), ("metadata", infer::JSON), ("msg_id", infer::TEXT)]
            }
            ColumnMapping::Json { column } => &[(column, infer::JSON)],
            // The next dead letter may hold any kind of value, and must not be refused.
            ColumnMapping::AutoMap if mapping.dead_letters => &[("payload", infer::JSON)],
            ColumnMapping::AutoMap | ColumnMapping::Changes => &[],
        };
        for &(name, type_name) in declared {
            let field = fields.named(name);
            fields.list[field].declared = Some(type_name);
        }
        fields.key =
            mapping.key_names.get().into_iter().flatten().map(|name| fields.named(name)).collect();
        fields.version = mapping.version.as_ref().map(|path| fields.named(path.as_str()));
        fields.rules.are_changes = mapping.columns == ColumnMapping::Changes;
        fields.rules.deletes = fields.rules.are_changes || mapping.delete_when.is_some();
        fields.rules.keeps_versions = mapping.keeps_versions;
        fields
    }

    fn annotate(&mut self, mapping: &Mapping) {
        for field in &mut self.list {
            // A step's path also finds a key in another letter case.
            let is_it = |name: &String| {
                name == &field.name || is_variant(name.as_bytes(), field.name.as_bytes())
            };
            field.is_timestamp = mapping.timestamps.iter().any(is_it);
            field.respell = mapping.dead_letters.then_some(write_as_string);
        }
        // As text, times with different offsets would compare wrongly.
        self.version.into_iter().for_each(|field| self.list[field].is_timestamp = true);
        if mapping.columns == ColumnMapping::Message {
            self.list[METADATA].respell.get_or_insert(message::write_without_nul);
        }
    }

    fn named(&mut self, name: &str) -> usize {
        if let Some(field) = self.by_name.get(name) {
            return *field;
        }
        let (field, mut spelling) = (self.list.len(), Vec::new());
        json::write_str(&mut spelling, name);
        let name = name.to_owned();
        self.by_name.insert(name.clone(), field);
        self.list.push(Field {
            name,
            declared: None,
            is_timestamp: false,
            respell: None,
            spelling,
            next: 0,
            last: None,
        });
        field
    }

    #[inline]
    fn json(&self, value: &Value) -> Json<'_> {
        Json::trusted(&self.text[value.text.clone()])
    }

    fn add_record(
        &mut self,
        record: usize,
        view: &View<'_>,
        mapping: &Mapping,
    ) -> Result<Option<Row>, RowError> {
        let (start, mut kept) = (self.values.len(), Vec::new());
        mapping
            .delete_when
            .iter()
            .try_for_each(|condition| condition.apply(view.record(), &mut kept))?;
        let deletes = !kept.is_empty();
        match mapping.columns {
            ColumnMapping::Changes => return self.add_change(record, view, mapping),
            ColumnMapping::Message => self.add_message(record, view)?,
            _ if deletes => {}
            ColumnMapping::Json { .. } => self.add(record, 0, view.json()?)?,
            ColumnMapping::AutoMap => self.add_members(record, view.fields()?)?,
        }
        for (part, path) in mapping.key.iter().enumerate() {
            self.add_found("key", record, self.key[part], path, view)?;
        }
        if let Some((field, path)) = self.version.zip(mapping.version.as_ref()) {
            self.add_found("version", record, field, path, view)?;
            self.unquote_number(field);
        }
        Ok(Some(Row { record, deletes, values: start..self.values.len() }))
    }

    /// As text, as a CSV cell has it, version 9 would be above version 10.
    fn unquote_number(&mut self, field: usize) {
        let Some((_, at)) = self.list[field].last else { return };
        let Range { start, end } = self.values[at].text;
        if let [b'"', inner @ .., b'"'] = &self.text[start..end]
            && Json::parse(inner).is_ok_and(|it| it.kind() == Kind::Number && it.bytes() == inner)
        {
            self.values[at].text = start + 1..end - 1;
        }
    }

    fn add_message(&mut self, record: usize, view: &View<'_>) -> Result<(), RowError> {
        let none = Message::default();
        let message = view.message()?.unwrap_or(&none);
        let base64 = self.add_with(record, DATA, |out| message::write_data(view, out))?;
        self.add_with(record, METADATA, |out| {
            message::write_metadata(view.record(), message, base64, out)
        });
        let id =
            self.add_with(record, MSG_ID, |out| message::write_id(view.record(), message, out));
        self.has_hashed_id |= id == IdKind::Hash;
        self.has_offset_id |= id == IdKind::Offset;
        Ok(())
    }

    fn add_members(&mut self, record: usize, payload: Json<'_>) -> Result<(), RowError> {
        if payload.kind() != Kind::Object {
            let field = self.named("data");
            return self.add(record, field, payload);
        }
        let mut previous = self.values.last().map(|value| value.field);
        for (key, value) in payload.members() {
            let field = self.following(previous, key)?;
            self.add(record, field, value)?;
            previous = Some(field);
        }
        Ok(())
    }

    #[inline]
    fn following(&mut self, previous: Option<usize>, key: Json<'_>) -> Result<usize, RowError> {
        let guess = previous.map(|previous| self.list[previous].next);
        if let Some(guess) = guess.filter(|guess| self.list[*guess].spelling == key.bytes()) {
            return Ok(guess);
        }
        let name = key.as_str().ok_or_else(|| unfit(format!("{key} is not a valid name")))?;
        let field = self.named(&name);
        if let Some(previous) = previous {
            self.list[previous].next = field;
        }
        Ok(field)
    }

    /// `role` says what the value is needed as.
    fn add_found(
        &mut self,
        role: &str,
        record: usize,
        field: usize,
        path: &Path,
        view: &View<'_>,
    ) -> Result<(), RowError> {
        if self.value_in(record, field).is_none()
            && let Some(found) = path.find(view)?
        {
            self.add(record, field, Json::trusted(&found.into_json()))?;
        }
        self.ensure_scalar(role, record, field)
    }

    fn ensure_scalar(&self, role: &str, record: usize, field: usize) -> Result<(), RowError> {
        let problem = match self.value_in(record, field).map(Json::kind) {
            Some(Kind::String | Kind::Number | Kind::Bool) => return Ok(()),
            Some(other) => other.described(),
            None => "missing",
        };
        Err(unfit(format!(
            "the {role} {:?} is {problem}; upsert needs a value there",
            self.list[field].name
        )))
    }

    #[inline]
    fn value_in(&self, record: usize, field: usize) -> Option<Json<'_>> {
        let (_, value) = self.list[field].last.filter(|(last, _)| *last == record)?;
        Some(self.json(&self.values[value]))
    }

    #[inline]
    fn add(&mut self, record: usize, field: usize, value: Json<'_>) -> Result<(), RowError> {
        if self.value_in(record, field).is_some() {
            let name = &self.list[field].name;
            return Err(unfit(format!("it has the field {name:?} twice, and a column holds one")));
        }
        self.add_with(record, field, |out| out.extend_from_slice(value.bytes()));
        Ok(())
    }

    #[inline]
    fn add_with<T>(
        &mut self,
        record: usize,
        field: usize,
        write: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        let start = self.text.len();
        let result = write(&mut self.text);
        self.list[field].last = Some((record, self.values.len()));
        self.values.push(Value { field, text: start..self.text.len() });
        result
    }
}

fn write_as_string(value: Json<'_>, out: &mut Vec<u8>) {
    json::write_str(out, &String::from_utf8_lossy(value.bytes()));
}

pub fn unfit(message: String) -> RowError {
    RowError::new(ErrorKind::Encode, message)
}
