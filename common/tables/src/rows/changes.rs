//! The staged cells that say what a row does to its key, and where changes must part two runs.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::ops::Range;

use faucet_core::RowError;
use faucet_core::json::{Json, Kind};

use super::{Cell, Rows};
use crate::column_type::ColumnType;
use crate::fields::{self, Change, Fields};
use crate::layout::Layout;
use crate::upsert::Own;
use crate::{Column, Dialect, cell};

/// What a run's rows ask for besides an upsert.
#[derive(Default)]
pub struct Needs {
    pub deletes: bool,
    pub old_keys: bool,
    /// The columns that some row leaves as they are.
    pub unchanged: BTreeSet<usize>,
}

impl Rows {
    fn own_cell(&mut self, own: usize, start: usize) {
        let column = (self.table.columns.len() + own) as u32;
        self.cells.push(Cell { column, is_null: false, text: start..self.text.len() });
    }

    fn write_own(&mut self, own: Own, text: &[u8]) {
        let start = self.text.len();
        self.text.extend_from_slice(text);
        self.own_cell(own as usize, start);
    }

    pub(super) fn add_own_cells(
        &mut self,
        row: &fields::Row,
        change: Option<&Change>,
        fields: &Fields,
        layout: &Layout,
        dialect: &Dialect,
    ) -> Result<(), RowError> {
        self.write_own(Own::Arrival, itoa::Buffer::new().format(row.record).as_bytes());
        if self.rules.deletes {
            self.write_own(Own::Deletes, if row.deletes { b"t" } else { b"f" });
        }
        let Some(change) = change else { return Ok(()) };
        self.write_own(Own::Stamp, itoa::Buffer::new().format(change.stamp).as_bytes());
        if !change.unchanged.is_empty() {
            let start = self.text.len();
            for column in fields
                .values_in(change.unchanged.clone())
                .filter_map(|(field, _)| layout.columns[field])
            {
                write!(self.text, ",{column},").expect("memory takes any write");
            }
            self.own_cell(Own::Unchanged as usize, start);
        }
        for (part, (field, value)) in fields.values_in(change.old_key.clone()).enumerate() {
            let start = self.text.len();
            self.write_value(self.rules.key[part], &fields.list[field], value, dialect)?;
            self.own_cell(Own::OldKey as usize + part, start);
        }
        Ok(())
    }

    fn text_of(&self, row: usize, column: usize) -> Option<&[u8]> {
        let cell = self.cells(row).iter().find(|cell| cell.column as usize == column)?;
        Some(&self.text[cell.text.clone()])
    }

    fn unchanged(&self, row: usize) -> impl Iterator<Item = usize> {
        let list = self.text_of(row, self.table.columns.len() + Own::Unchanged as usize);
        let numbers = list.unwrap_or_default().split(|byte| *byte == b',');
        numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok())
    }

    fn old_key(&self, row: usize) -> Option<Vec<&[u8]>> {
        let first = self.table.columns.len() + Own::OldKey as usize;
        self.text_of(row, first)?;
        (first..first + self.rules.key.len()).map(|column| self.text_of(row, column)).collect()
    }

    pub fn needs(&self, range: Range<usize>) -> Needs {
        let mut needs = Needs::default();
        for row in range.filter(|_| self.rules.deletes) {
            needs.deletes |= self.rows[row].deletes;
            if self.rules.are_changes {
                needs.old_keys |= self.old_key(row).is_some();
                needs.unchanged.extend(self.unchanged(row));
            }
        }
        needs
    }

    pub fn truncation(&self, row: usize) -> Option<u128> {
        self.truncations.get(&row).copied()
    }

    /// A column that a row leaves alone is filled from the table, which must by then have every
    /// earlier value of it. So a run starts at such a row, if its own run has set that column.
    pub(super) fn find_cuts(&self) -> Vec<usize> {
        let mut cuts = BTreeSet::from_iter(self.truncations.keys().flat_map(|row| [*row, row + 1]));
        if (0..self.count()).any(|row| self.unchanged(row).next().is_some()) {
            // For each key of the run, the columns that the table still has right.
            let mut untouched = HashMap::<Vec<&[u8]>, Vec<usize>>::new();
            for row in 0..self.count() {
                let key = self.rules.key.iter().filter_map(|column| self.text_of(row, *column));
                let (key, old_key) = (Vec::from_iter(key), self.old_key(row));
                let mut unchanged = Vec::from_iter(self.unchanged(row));
                let left = untouched.get(old_key.as_ref().unwrap_or(&key));
                if left.is_some_and(|left| unchanged.iter().any(|column| !left.contains(column))) {
                    cuts.insert(row);
                    untouched.clear();
                }
                if let Some(old_key) = old_key {
                    untouched.insert(old_key, Vec::new());
                    unchanged.clear();
                }
                untouched.insert(key, unchanged);
            }
        }
        cuts.into_iter().collect()
    }
}

/// The text for a value that only Postgres spells so. It came from a column of that type, and the
/// database reads it exactly or refuses it.
#[cold]
pub fn as_postgres_wrote(value: Json<'_>, column: &Column, dialect: &Dialect) -> Option<Vec<u8>> {
    use ColumnType::{
        AnyNumber, Date, Decimal, Double, Interval, List, Real, Time, Timestamp, Unknown,
    };
    if value.kind() == Kind::Array {
        // A column of Postgres does not say how many dimensions it has.
        let (mut kind, mut inner, mut text) = (column.kind.clone(), value, Vec::new());
        while let Some(first) = inner.elements().next().filter(|it| it.kind() == Kind::Array) {
            (kind, inner) = (List(Box::new(kind)), first);
        }
        let fits =
            matches!(column.kind, List(_)) && cell::write(value, &kind, dialect, &mut text).is_ok();
        return fits.then_some(text);
    }
    let text = value.as_str()?;
    let is_word =
        ["nan", "infinity", "-infinity", "24:00:00"].contains(&&*text.to_ascii_lowercase());
    let fits = match column.kind {
        Unknown => true,
        AnyNumber | Decimal { .. } | Real | Double | Time { .. } => is_word,
        Date | Timestamp { .. } => is_word || text.ends_with(" BC"),
        Interval { digits } => is_word || (text.starts_with('P') && digits >= 6),
        List(_) => text.starts_with('[') && text.contains("]={"),
        _ => false,
    };
    fits.then(|| text.into_owned().into_bytes())
}
