//! The columns of an archive: which field fills each, and how its type comes to be fixed.

use std::collections::HashMap;
use std::io;

use faucet_common_files::{Compression, invalid};
use faucet_common_tables::types::{BIGINT, ColumnType, MAX_COLUMNS, Shape, TEXT, is_short_integer};
use faucet_core::json::{self, Json, Kind};
use faucet_core::path::is_variant;
use faucet_core::{ErrorKind, RowError};
use serde::{Deserialize, Serialize};

use crate::cells::{self, DIALECT};
use crate::pack::{self, Packer};

const VERSION: u32 = 1;

/// A stored format: add fields, never change one.
#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    columns: Vec<StoredColumn>,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
}

/// Gives what [`Columns::agree`] would be given now, if that can be had.
pub type Lookup<'a> = &'a dyn Fn() -> Option<Vec<u8>>;

#[derive(Default)]
pub struct Columns {
    list: Vec<Column>,
    by_name: HashMap<String, usize>,
    /// The fields that a step has made timestamps.
    timestamps: Vec<String>,
    /// The column of the last record's first field.
    first: usize,
    rows: u64,
    scratch: Vec<u8>,
}

struct Column {
    name: String,
    /// The name as a JSON string.
    spelling: Vec<u8>,
    /// Empty until it has one.
    type_name: String,
    kind: ColumnType,
    state: State,
    /// The column that last came after this one, and so most likely will again.
    next: usize,
    last_row: u64,
    /// A row has a value in it.
    is_filled: bool,
}

#[derive(Clone, Copy)]
enum State {
    /// It takes any value, until the end of the group that brings its first.
    Open(Shape),
    /// Producers write 10.0 as 10, so it may still widen.
    Integers(Shape),
    Chosen,
    /// Other files have this type.
    Stored,
}

impl Columns {
    pub fn new(timestamps: Vec<String>) -> Self {
        Self { timestamps, ..Self::default() }
    }

    /// Appends a record's cells. A record that does not fit changes no column and appends nothing.
    /// `stored` is asked at a column's first value, since another writer may have given it a type.
    #[inline]
    pub fn split(
        &mut self,
        record: Json<'_>,
        out: &mut Vec<u8>,
        stored: Option<Lookup<'_>>,
    ) -> Result<(), RowError> {
        let (start, known) = (out.len(), self.list.len());
        self.rows += 1;
        let split = match record.kind() {
            Kind::Object => self.split_fields(record.members(), out),
            _ => self.split_fields([(Json::trusted(b"\"data\""), record)].into_iter(), out),
        };
        match split {
            Ok(has_news) => {
                cells::end_row(out);
                if let Some(stored) =
                    stored.filter(|_| has_news && self.opens_column(&out[start..]))
                {
                    out.truncate(start);
                    self.forget(known);
                    self.adopt(stored());
                    return self.split(record, out, None);
                }
                if has_news {
                    self.learn(&out[start..]);
                }
                Ok(())
            }
            Err(problem) => {
                out.truncate(start);
                self.forget(known);
                Err(RowError::new(ErrorKind::Encode, problem))
            }
        }
    }

    fn forget(&mut self, from: usize) {
        for column in self.list.drain(from..) {
            self.by_name.remove(&column.name);
        }
    }

    /// Whether the row holds the first value of a column.
    fn opens_column(&self, mut row: &[u8]) -> bool {
        std::iter::from_fn(|| cells::take(&mut row)).any(|(index, _)| !self.list[index].is_used())
    }

    /// Takes on the stored types of the columns that no row here has filled. What cannot be read
    /// is left for [`Self::agree`] to report.
    fn adopt(&mut self, stored: Option<Vec<u8>>) {
        let Some(all) = stored.and_then(|text| Stored::parse(&text).ok()) else { return };
        for StoredColumn { name, type_name } in all.columns {
            let index = self.named(&name);
            if !self.list[index].is_used() {
                self.list[index].set_type(type_name, State::Stored);
            }
        }
    }

    /// Returns whether a value may change its column's type.
    #[inline]
    fn split_fields<'a>(
        &mut self,
        fields: impl Iterator<Item = (Json<'a>, Json<'a>)>,
        out: &mut Vec<u8>,
    ) -> Result<bool, String> {
        let (start, mut previous, mut has_news) = (out.len(), None, false);
        for (key, value) in fields {
            let index = self.following(previous, key)?;
            previous = Some(index);
            let column = &mut self.list[index];
            if std::mem::replace(&mut column.last_row, self.rows) == self.rows {
                return Err(format!("it has the field {key} twice, and a column holds one"));
            }
            if value.kind() != Kind::Null {
                has_news |= column.admit(value, &mut self.scratch)?;
                cells::push(out, index, value);
            }
        }
        if out.len() == start && !self.list.iter().any(Column::has_values) {
            return Err("it has no value to make a column of, and a file needs one".into());
        }
        Ok(has_news)
    }

    #[inline]
    fn following(&mut self, previous: Option<usize>, key: Json<'_>) -> Result<usize, String> {
        let guess = previous.map_or(self.first, |previous| self.list[previous].next);
        if self.list.get(guess).is_some_and(|column| column.spelling == key.bytes()) {
            return Ok(guess);
        }
        let name = key.as_str().ok_or_else(|| format!("{key} is not a valid name"))?;
        if self.list.len() >= MAX_COLUMNS && !self.by_name.contains_key(&*name) {
            return Err(format!("the field {key} would make more than {MAX_COLUMNS} columns"));
        }
        let index = self.named(&name);
        *previous.map_or(&mut self.first, |previous| &mut self.list[previous].next) = index;
        Ok(index)
    }

    fn named(&mut self, name: &str) -> usize {
        if let Some(index) = self.by_name.get(name) {
            return *index;
        }
        let is_it = |own: &String| own == name || is_variant(own.as_bytes(), name.as_bytes());
        let mut spelling = Vec::new();
        json::write_str(&mut spelling, name);
        self.by_name.insert(name.to_owned(), self.list.len());
        self.list.push(Column {
            name: name.to_owned(),
            spelling,
            type_name: String::new(),
            // What JSON refuses, every type does.
            kind: ColumnType::Json { parsed: false },
            state: State::Open(Shape::new(self.timestamps.iter().any(is_it))),
            next: 0,
            last_row: 0,
            is_filled: false,
        });
        self.list.len() - 1
    }

    fn learn(&mut self, mut row: &[u8]) {
        while let Some((index, value)) = cells::take(&mut row) {
            let column = &mut self.list[index];
            column.is_filled = true;
            if let State::Open(shape) = &mut column.state {
                shape.add(value);
            } else if let Some(wider) = column.widened_by(value) {
                column.set_type(wider, State::Chosen);
            }
        }
    }

    /// Gives a type to each new column that has had a value.
    pub fn end_group(&mut self) {
        for column in &mut self.list {
            if let State::Open(shape) = column.state
                && let Some(name) = shape.column_type(&DIALECT)
            {
                let state = if name == BIGINT { State::Integers(shape) } else { State::Chosen };
                column.set_type(name, state);
            }
        }
    }

    /// Makes text of the columns that have only held NULL, for a file that no other will follow.
    pub fn end_input(&mut self) {
        // DuckDB refuses a file with no column.
        if self.list.is_empty() {
            self.named("data");
        }
        self.end_group();
        let untyped = self.list.iter_mut().filter(|column| matches!(column.state, State::Open(_)));
        untyped.for_each(|column| column.set_type(TEXT.into(), State::Chosen));
    }

    /// Whether a column has a type that [`Self::agree`] has not seen.
    pub fn has_unstored(&self) -> bool {
        self.list.iter().any(|column| matches!(column.state, State::Integers(_) | State::Chosen))
    }

    /// Takes on the types that `stored` holds, and gives what should be stored in its place if
    /// there are more. Call [`Self::mark_stored`] once that has worked.
    pub fn agree(&mut self, stored: Option<&[u8]>) -> io::Result<Option<Vec<u8>>> {
        let mut all = match stored {
            Some(text) => Stored::parse(text)?,
            None => Stored { v: VERSION, columns: Vec::new() },
        };
        for StoredColumn { name, type_name } in &all.columns {
            let index = self.named(name);
            self.list[index].set_type(type_name.clone(), State::Stored);
        }
        let known = all.columns.len();
        for (name, type_name) in self.typed() {
            if !all.columns[..known].iter().any(|column| column.name == name) {
                all.columns.push(StoredColumn { name: name.into(), type_name: type_name.into() });
            }
        }
        Ok((all.columns.len() > known).then(|| serde_json::to_vec_pretty(&all)).transpose()?)
    }

    /// The name and type of each column that has one.
    pub fn typed(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.list.iter().map(|column| (&*column.name, &*column.type_name));
        all.filter(|(_, type_name)| !type_name.is_empty())
    }

    pub fn mark_stored(&mut self) {
        let typed = self.list.iter_mut().filter(|column| !column.type_name.is_empty());
        typed.for_each(|column| column.state = State::Stored);
    }

    /// Packs the rows so far. Call [`Self::end_group`] first: a column with no type is left out.
    pub fn packer(&self, compression: Compression) -> io::Result<Packer> {
        let typed = self.list.iter().enumerate().filter(|(_, column)| !column.type_name.is_empty());
        Packer::new(typed.map(|(index, column)| (index, &*column.name, &column.kind)), compression)
    }
}

impl Stored {
    fn parse(text: &[u8]) -> io::Result<Self> {
        let all: Self = serde_json::from_slice(text)
            .map_err(|error| invalid(format!("it is damaged ({error}); mend or delete it")))?;
        if all.v != VERSION {
            return Err(invalid(format!("it is of version {}; upgrade faucet", all.v)));
        }
        for StoredColumn { name, type_name } in &all.columns {
            if !pack::is_supported(&ColumnType::parse(type_name)) {
                return Err(invalid(format!(
                    "faucet cannot write {type_name}, the type of {name:?}"
                )));
            }
        }
        Ok(all)
    }
}

impl Column {
    /// Whether a row relies on its type, or will.
    fn is_used(&self) -> bool {
        !self.type_name.is_empty() || self.is_filled
    }

    fn has_values(&self) -> bool {
        !matches!(self.state, State::Open(shape) if shape.column_type(&DIALECT).is_none())
    }

    /// Checks a value, and returns whether it may change the type.
    #[inline]
    fn admit(&mut self, value: Json<'_>, scratch: &mut Vec<u8>) -> Result<bool, String> {
        if matches!(self.state, State::Integers(_)) && self.widened_by(value).is_some() {
            return Ok(true);
        }
        let text = cells::text(value, &self.kind, scratch).map_err(|misfit| {
            let column = if self.type_name.is_empty() { "new" } else { &self.type_name };
            format!("the field {:?} does not fit its {column} column: {misfit}", self.name)
        })?;
        if let (State::Integers(shape), Some(digits)) = (&mut self.state, text) {
            shape.add(Json::trusted(digits));
        }
        Ok(matches!(self.state, State::Open(_)))
    }

    /// The type that holds both this number and the whole ones so far, if it is another.
    #[inline]
    fn widened_by(&self, value: Json<'_>) -> Option<String> {
        let State::Integers(mut shape) = self.state else { return None };
        if value.kind() != Kind::Number || is_short_integer(value.bytes()) {
            return None;
        }
        shape.add(value);
        shape.number_type(&DIALECT).filter(|name| name != BIGINT)
    }

    fn set_type(&mut self, name: String, state: State) {
        // Parquet has no wider whole number.
        self.type_name = if name == "HUGEINT" { "DECIMAL(38,0)".into() } else { name };
        (self.kind, self.state) = (ColumnType::parse(&self.type_name), state);
    }
}
