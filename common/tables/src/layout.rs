//! Which column each field fills, and how the table must change to hold them all.

use std::collections::{HashMap, HashSet};

use crate::column_type::ColumnType;
use crate::fields::Fields;
use crate::infer::{self, Shape};
use crate::table::Note;
use crate::upsert::Rules;
use crate::{Column, Dialect, Table, UnknownFields};

/// The most that Postgres allows. Past it, records most likely use their keys as data.
pub const MAX_COLUMNS: usize = 1600;

pub struct Layout {
    /// For each field, its column's index.
    pub columns: Vec<Option<usize>>,
    /// What becomes of a field with none.
    pub unknown: UnknownFields,
}

pub struct Definition {
    pub name: String,
    pub type_name: String,
    pub note: Note,
}

impl Layout {
    pub fn new(fields: &Fields, table: &Table) -> Self {
        let indexed = || table.columns.iter().enumerate();
        let exact: HashMap<_, _> = indexed().map(|(at, column)| (column.field(), at)).collect();
        let columns = fields.list.iter().map(|field| exact.get(&*field.name).copied()).collect();
        let unknown = match fields.unknown_fields {
            _ if !table.exists => UnknownFields::Add,
            Some(chosen) => chosen,
            None if table.is_own() => UnknownFields::Add,
            None => UnknownFields::Fail,
        };
        let mut layout = Self { columns, unknown };
        if layout.columns.contains(&None) {
            layout.match_ignoring_case(fields, table);
        }
        layout
    }

    /// Lets `userId` fill the column that a user made as `userid`, unless a row needs both.
    fn match_ignoring_case(&mut self, fields: &Fields, table: &Table) {
        let users = table.columns.iter().enumerate().filter(|(_, column)| column.note.is_none());
        let folded: HashMap<_, _> =
            users.map(|(at, column)| (column.name.to_ascii_lowercase(), at)).collect();
        let exact: Vec<bool> = self.columns.iter().map(Option::is_some).collect();
        for (column, field) in self.columns.iter_mut().zip(&fields.list) {
            *column = column.or_else(|| folded.get(&field.name.to_ascii_lowercase()).copied());
        }
        let mut taken = HashMap::new();
        for row in &fields.rows {
            taken.clear();
            for (field, _) in fields.values(row) {
                let Some(column) = self.columns[field] else { continue };
                let first = *taken.entry(column).or_insert(field);
                if first != field {
                    self.columns[if exact[field] { first } else { field }] = None;
                    taken.insert(column, if exact[field] { field } else { first });
                }
            }
        }
    }

    /// The columns of the key, once it has them all.
    pub fn key(&self, fields: &Fields) -> Option<Vec<usize>> {
        fields.key.iter().map(|field| self.columns[*field]).collect()
    }

    pub fn rules(&self, fields: &Fields) -> Rules {
        let version = fields.version.and_then(|field| self.columns[field]);
        Rules { key: self.key(fields).unwrap_or_default(), version, ..fields.rules.clone() }
    }

    /// The version's field, if it has no column and cannot get one.
    pub fn missing_version<'a>(&self, fields: &'a Fields) -> Option<&'a str> {
        let field = fields.version.filter(|field| self.columns[*field].is_none())?;
        (self.unknown != UnknownFields::Add).then_some(&*fields.list[field].name)
    }

    /// A column of the mapping itself that the table lacks, if that would fail every row.
    pub fn missing_declared<'a>(&self, fields: &'a Fields) -> Option<&'a str> {
        let mut placed = fields.list.iter().zip(&self.columns);
        let missing = placed.find(|(field, column)| field.declared.is_some() && column.is_none());
        missing.filter(|_| self.unknown == UnknownFields::Fail).map(|(field, _)| &*field.name)
    }

    /// Plans a column for each field that may have one. They are numbered after the table's own.
    pub fn extend(&mut self, fields: &Fields, table: &Table, dialect: &Dialect) -> Vec<Definition> {
        if self.unknown != UnknownFields::Add {
            return Vec::new();
        }
        let new = self.new_fields(fields, table);
        // A table is created with its key, whose type only a row can tell.
        if new.is_empty() || !(table.exists || fields.key.iter().all(|key| new.contains(key))) {
            return Vec::new();
        }
        let (shapes, mut names) =
            (self.shapes(fields, |at| at.is_none()), Names::new(table, dialect));
        let define = |(field, column): (usize, usize)| {
            self.columns[field] = Some(column);
            let (name, declared) = (&fields.list[field].name, fields.list[field].declared);
            let known = declared.map(str::to_owned).or(shapes[field].column_type(dialect));
            Definition {
                name: names.take(name),
                note: Note::new(name, known.is_none()),
                type_name: known.unwrap_or_else(|| infer::TEXT.to_owned()),
            }
        };
        new.into_iter().zip(table.columns.len()..).map(define).collect()
    }

    /// The next column whose type the fields have outgrown.
    pub fn retype(&self, fields: &Fields, table: &Table, dialect: &Dialect) -> Option<Definition> {
        let shapes =
            self.shapes(fields, |at| at.is_some_and(|at| openness(&table.columns[at]).is_some()));
        // The table of versions has the key's columns too, and would not follow.
        let is_fixed = |field: &usize| fields.rules.keeps_versions && fields.key.contains(field);
        let open = self.columns.iter().zip(&shapes).enumerate().filter(|(at, _)| !is_fixed(at));
        open.map(|(_, field)| field).find_map(|(column, shape)| {
            let column = &table.columns[(*column)?];
            let type_name = match openness(column)? {
                Open::Untyped => shape.column_type(dialect)?,
                Open::Integers => shape.number_type(dialect).filter(|own| own != infer::BIGINT)?,
            };
            let note = Note::new(column.field(), false);
            Some(Definition { name: column.name.clone(), type_name, note })
        })
    }

    /// Only the fields whose column `is_open` are looked at.
    fn shapes(&self, fields: &Fields, is_open: impl Fn(Option<usize>) -> bool) -> Vec<Shape> {
        let open: Vec<bool> = self.columns.iter().copied().map(is_open).collect();
        let mut shapes = Vec::from_iter(fields.list.iter().map(|it| Shape::new(it.is_timestamp)));
        if open.contains(&true) {
            for row in &fields.rows {
                let values = fields.values(row).filter(|(field, _)| open[*field]);
                values.for_each(|(field, value)| shapes[field].add(value));
            }
        }
        shapes
    }

    /// A row gets all its columns or none, so that one with too many does not use up the room.
    fn new_fields(&self, fields: &Fields, table: &Table) -> Vec<usize> {
        let mut placed: Vec<bool> = self.columns.iter().map(Option::is_some).collect();
        let mut new = Vec::new();
        if !placed.contains(&false) {
            return new;
        }
        let mut admit = |wanted: &mut dyn Iterator<Item = usize>| {
            let missing: Vec<usize> = wanted.filter(|field| !placed[*field]).collect();
            if table.columns.len() + new.len() + missing.len() <= MAX_COLUMNS {
                missing.iter().for_each(|field| placed[*field] = true);
                new.extend(missing);
            }
        };
        for row in &fields.rows {
            admit(&mut fields.values(row).map(|(field, _)| field));
        }
        admit(&mut (0..fields.list.len()).filter(|field| fields.list[*field].declared.is_some()));
        new
    }
}

/// How a column that faucet made may still change. One that a user made never does.
enum Open {
    Untyped,
    /// Producers write 10.0 as 10, so the first values do not show that all will be whole.
    Integers,
}

fn openness(column: &Column) -> Option<Open> {
    match (column.note.as_ref().filter(|_| !column.pinned)?.untyped, &column.kind) {
        (true, ColumnType::Text { max_chars: None }) => Some(Open::Untyped),
        (_, kind) if *kind == ColumnType::BIGINT => Some(Open::Integers),
        _ => None,
    }
}

/// Gives each new column its field's name, or the nearest one that the database allows.
struct Names<'a> {
    taken: HashSet<String>,
    dialect: &'a Dialect,
}

impl<'a> Names<'a> {
    fn new(table: &Table, dialect: &'a Dialect) -> Self {
        let mut names = Self { taken: HashSet::new(), dialect };
        let columns = table.columns.iter().map(|column| &*column.name);
        for name in columns.chain(dialect.reserved_columns.iter().copied()).chain([""]) {
            names.claim(name);
        }
        names
    }

    fn claim(&mut self, name: &str) -> bool {
        let folded = if self.dialect.ignores_case { &name.to_ascii_lowercase() } else { name };
        self.taken.insert(folded.to_owned())
    }

    fn take(&mut self, field: &str) -> String {
        let max_bytes = self.dialect.max_name_bytes;
        let base = field.replace('\0', "_");
        let numbered = (1..).map(|number| {
            let suffix = format!("_{number}");
            format!("{}{suffix}", &base[..base.floor_char_boundary(max_bytes - suffix.len())])
        });
        let whole = (base.len() <= max_bytes).then(|| base.clone());
        whole.into_iter().chain(numbered).find(|name| self.claim(name)).expect("numbers never end")
    }
}
