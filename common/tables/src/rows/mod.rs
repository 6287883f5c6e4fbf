//! A group's values as the text that the table's columns read.

mod changes;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use faucet_core::RowError;
use faucet_core::json::{Json, Kind};

use crate::column_type::ColumnType;
use crate::fields::{self, DATA, Field, Fields, METADATA, MSG_ID, unfit};
use crate::layout::{Definition, Layout, MAX_COLUMNS};
use crate::upsert::Rules;
use crate::{Column, Dialect, Table, UnknownFields, cell};

pub struct Rows {
    /// The table as it would be with every planned column.
    pub table: Arc<Table>,
    planned: Vec<Definition>,
    pub rules: Rules,
    pub offset_ids: Option<OffsetIds>,
    pub failed: Vec<(usize, RowError)>,
    /// How many records are neither rows nor faults.
    pub skipped: usize,
    rows: Vec<Row>,
    /// The rows that stand for a truncate, each with its stamp.
    truncations: HashMap<usize, u128>,
    /// The rows at which a run must start, in order.
    cuts: Vec<usize>,
    cells: Vec<Cell>,
    text: Vec<u8>,
}

/// The rows are upserted by a `msg_id` that, for some of them, is an offset.
pub struct OffsetIds {
    /// Those of `data`, `metadata` and `msg_id`.
    pub columns: [usize; 3],
    /// Two messages of this very group may have the same offset.
    pub may_repeat: bool,
}

impl OffsetIds {
    fn new(fields: &Fields, layout: &Layout) -> Option<Self> {
        if !(fields.has_offset_id && fields.key.contains(&MSG_ID)) {
            return None;
        }
        let columns = [layout.columns[DATA]?, layout.columns[METADATA]?, layout.columns[MSG_ID]?];
        Some(Self { columns, may_repeat: fields.offsets_go_back })
    }
}

struct Row {
    record: usize,
    deletes: bool,
    cells: Range<usize>,
}

struct Cell {
    /// Past the table's last column are the staging table's own.
    column: u32,
    is_null: bool,
    text: Range<usize>,
}

impl Rows {
    pub fn new(fields: &Fields, mut layout: Layout, table: &Arc<Table>, dialect: &Dialect) -> Self {
        let (values, bytes) = fields.size();
        let (planned, mut table) = (layout.extend(fields, table, dialect), Arc::clone(table));
        for Definition { name, type_name, .. } in &planned {
            let column = Column::new(name.clone(), type_name.clone(), false, None);
            Arc::make_mut(&mut table).columns.push(column);
        }
        let layout = &layout;
        let mut rows = Self {
            table,
            planned,
            rules: layout.rules(fields),
            skipped: fields.skipped,
            truncations: HashMap::new(),
            cuts: Vec::new(),
            offset_ids: OffsetIds::new(fields, layout),
            failed: fields.failed.clone(),
            rows: Vec::with_capacity(fields.rows.len()),
            cells: Vec::with_capacity(values),
            text: Vec::with_capacity(bytes),
        };
        for (at, row) in fields.rows.iter().enumerate() {
            let (start, change) = (rows.cells.len(), fields.changes.get(at));
            let added = match change {
                Some(change) if change.truncates => {
                    rows.truncations.insert(rows.rows.len(), change.stamp);
                    Ok(())
                }
                _ if rows.rules.key.is_empty() => rows.add_cells(row, fields, layout, dialect),
                _ => (rows.add_cells(row, fields, layout, dialect))
                    .and_then(|()| rows.add_own_cells(row, change, fields, layout, dialect)),
            };
            let (record, deletes) = (row.record, row.deletes);
            match added {
                Ok(()) => rows.rows.push(Row { record, deletes, cells: start..rows.cells.len() }),
                Err(error) => rows.failed.push((record, error)),
            }
        }
        if rows.rules.are_changes {
            rows.cuts = rows.find_cuts();
        }
        rows
    }

    fn add_cells(
        &mut self,
        row: &fields::Row,
        fields: &Fields,
        layout: &Layout,
        dialect: &Dialect,
    ) -> Result<(), RowError> {
        let (first_cell, mut ignored) = (self.cells.len(), false);
        for (index, value) in fields.values(row) {
            let field = &fields.list[index];
            let at = match layout.columns[index] {
                Some(at) => at,
                None if layout.unknown == UnknownFields::Ignore => {
                    ignored = true;
                    continue;
                }
                None => return Err(no_column(&field.name, layout.unknown)),
            };
            let (column, start) = (&self.table.columns[at], self.text.len());
            let is_version = self.rules.version == Some(at);
            let is_needed = || is_version || self.rules.key.contains(&at);
            // The database computes a generated column of a mirror itself.
            if (row.deletes && !is_needed())
                || (self.rules.are_changes && column.type_name == "generated")
            {
                continue;
            }
            if is_version
                && value.kind() == Kind::Number
                && matches!(column.kind, ColumnType::Text { .. })
            {
                return Err(unfit(format!(
                    "the version is a number, and the text column {:?} would put 9 above 10; change its type",
                    column.name
                )));
            }
            // A body that reads `null` is a value like any other.
            let is_null = value.kind() == Kind::Null
                && !(field.declared.is_some() && matches!(column.kind, ColumnType::Json { .. }));
            // A blank key is left to fail, since NULL identifies no row.
            let is_null = is_null
                || (cell::is_blank(value, &column.kind) && !is_needed() && !self.rules.are_changes);
            if !is_null {
                self.write_value(at, field, value, dialect)?;
            }
            self.cells.push(Cell { column: at as u32, is_null, text: start..self.text.len() });
        }
        if ignored && self.cells.len() == first_cell {
            return Err(unfit("none of its fields has a column, so nothing would be kept".into()));
        }
        Ok(())
    }

    #[inline]
    fn write_value(
        &mut self,
        at: usize,
        field: &Field,
        value: Json<'_>,
        dialect: &Dialect,
    ) -> Result<(), RowError> {
        let (column, start) = (&self.table.columns[at], self.text.len());
        let Err(why) = cell::write(value, &column.kind, dialect, &mut self.text) else {
            return Ok(());
        };
        let respelled = match self.rules.are_changes {
            true => changes::as_postgres_wrote(value, column, dialect),
            false => respell(field, value, column, dialect),
        };
        let respelled = respelled.ok_or_else(|| {
            let (name, type_name) = (&column.name, &column.type_name);
            let value = value.kind().described();
            unfit(format!("column {name:?} ({type_name}) cannot take {value} here: {why}"))
        })?;
        self.text.splice(start.., respelled);
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// The columns that the table does not have yet.
    pub fn planned_columns(&self) -> Range<usize> {
        self.table.columns.len() - self.planned.len()..self.table.columns.len()
    }

    /// How to make some of [`Self::planned_columns`].
    pub fn definitions(&self, columns: &[usize]) -> Vec<&Definition> {
        columns.iter().map(|at| &self.planned[at - self.planned_columns().start]).collect()
    }

    pub fn key_names(&self) -> Vec<&String> {
        self.rules.key.iter().map(|at| &self.table.columns[*at].name).collect()
    }

    /// The columns that a row has a value for.
    pub fn columns(&self, row: usize) -> impl Iterator<Item = usize> {
        self.cells(row).iter().map(|cell| cell.column as usize)
    }

    /// A row's index in the group that was written.
    pub fn record(&self, row: usize) -> usize {
        self.rows[row].record
    }

    /// Cuts `range` wherever the rows start to leave other columns to their defaults, because one
    /// copy has one list of columns. That list leaves out the `absent` ones, which are in order.
    pub fn runs(
        self: &Arc<Self>,
        range: Range<usize>,
        absent: &[usize],
    ) -> impl Iterator<Item = Run> + Send {
        let any_default = self.table.columns.iter().any(|column| column.has_default);
        let mut rest = range;
        std::iter::from_fn(move || {
            let start = rest.next()?;
            let cut = self.cuts.get(self.cuts.partition_point(|cut| *cut <= start));
            let end = cut.map_or(rest.end, |cut| rest.end.min(*cut));
            // A delete fills no column, so it can go with any rows.
            let mut writes = (start..end).filter(|row| !self.rows[*row].deletes);
            let given = self.defaults_given(writes.next().unwrap_or(start));
            let differs = |row: &usize| any_default && self.defaults_given(*row) != given;
            rest.start = writes.find(differs).unwrap_or(end);
            Some(Run::new(self, start..rest.start, &given, absent))
        })
    }

    /// The columns with a default that a row has its own value for, in order.
    fn defaults_given(&self, row: usize) -> Vec<usize> {
        let has_default = |at: &usize| self.table.columns.get(*at).is_some_and(|it| it.has_default);
        let mut given: Vec<usize> = self.columns(row).filter(has_default).collect();
        given.sort_unstable();
        given
    }

    #[inline]
    fn cells(&self, row: usize) -> &[Cell] {
        &self.cells[self.rows[row].cells.clone()]
    }
}

#[cold]
fn respell(field: &Field, value: Json<'_>, column: &Column, dialect: &Dialect) -> Option<Vec<u8>> {
    let respell = field.respell.filter(|_| matches!(column.kind, ColumnType::Json { .. }))?;
    let (mut json, mut text) = (Vec::new(), Vec::new());
    respell(value, &mut json);
    cell::write(Json::trusted(&json), &column.kind, dialect, &mut text).ok().map(|()| text)
}

fn no_column(field: &str, unknown: UnknownFields) -> RowError {
    unfit(match unknown {
        UnknownFields::Add => format!(
            "a column for {field:?} would take the table past {MAX_COLUMNS} columns; keep such records whole, with column_mapping json"
        ),
        _ => format!(
            "the table has no column for {field:?}; add one, or set unknown_fields to add or ignore"
        ),
    })
}

/// Neighbouring rows that fill the same columns.
pub struct Run {
    rows: Arc<Rows>,
    range: Range<usize>,
    columns: Vec<String>,
    /// For each of the table's columns, its index in `columns`.
    places: Vec<usize>,
}

impl Run {
    fn new(
        rows: &Arc<Rows>,
        range: Range<usize>,
        defaults_given: &[usize],
        absent: &[usize],
    ) -> Self {
        let (mut columns, mut places) = (Vec::new(), Vec::new());
        for (at, column) in rows.table.columns.iter().enumerate() {
            places.push(columns.len());
            let is_filled = !column.has_default || defaults_given.contains(&at);
            if is_filled && absent.binary_search(&at).is_err() {
                columns.push(column.name.clone());
            }
        }
        for name in rows.rules.own_columns(&rows.table) {
            places.push(columns.len());
            columns.push(name);
        }
        Self { rows: Arc::clone(rows), range, columns, places }
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Whether one of [`Self::columns`] is an interval, written `1 months 2 days 3 microseconds`.
    pub fn is_interval(&self, name: &str) -> bool {
        let mut columns = self.rows.table.columns.iter();
        columns.any(|it| matches!(it.kind, ColumnType::Interval { .. }) && it.name == name)
    }

    /// The rows to pass to [`Self::read`].
    pub fn rows(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Sets `values` to a row's UTF-8 text for each of [`Self::columns`], or `None` for NULL.
    #[inline]
    pub fn read<'a>(&'a self, row: usize, values: &mut Vec<Option<&'a [u8]>>) {
        values.clear();
        values.resize(self.columns.len(), None);
        for cell in self.rows.cells(row).iter().filter(|cell| !cell.is_null) {
            values[self.places[cell.column as usize]] = Some(&self.rows.text[cell.text.clone()]);
        }
    }
}
