//! How far each file has been read, as `pipeline.state` keeps it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use faucet_common_files::{Cursor, Mark};
use faucet_core::Row;
use faucet_core::record::RecordId;
use serde::{Deserialize, Serialize};

/// A stored format, under the state file's version: add fields, never change one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Bookmarks {
    pub files: BTreeMap<String, Bookmark>,
}

impl Bookmarks {
    /// The name under which a file's bookmark is kept. A relative one stays so: a bookmark is
    /// checked against the content, so a directory can be moved along with its state.
    pub fn key(path: &Path) -> String {
        let parts = path.components().filter(|part| *part != Component::CurDir);
        parts.collect::<PathBuf>().to_string_lossy().into_owned()
    }
}

/// The last settled row of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The end of the row before it, or the default for the first.
    pub before: Mark,
    pub end: Mark,
    /// The file ended with it, with no line break, so more of it may yet be written.
    pub open: bool,
}

/// Gives the bookmark after any row of one batch.
pub struct RowOffsets {
    cursor: Cursor,
    text: Bytes,
    /// Where in `text` each row ends.
    ends: Vec<usize>,
    passed_rows: usize,
    passed_to: Mark,
    last_is_open: bool,
}

impl RowOffsets {
    /// `cursor` is at the start of `text`, and `before` is the end of the row before the batch.
    pub fn new(before: Mark, cursor: Cursor, text: Bytes, ends: Vec<usize>, open: bool) -> Self {
        Self { cursor, text, ends, passed_rows: 0, passed_to: before, last_is_open: open }
    }

    /// Gives each row of the batch its id, from the offset at which it ends.
    pub fn identify(&self, input: NonZeroU64, rows: &mut [Row]) {
        let start = self.cursor.mark().offset;
        for (row, end) in rows.iter_mut().zip(&self.ends) {
            if let Ok(record) = row {
                record.position.id = RecordId::new(input, start + *end as u64);
            }
        }
    }

    /// The bookmark once the first `rows` are settled. The count must grow from call to call.
    pub fn after(&mut self, rows: usize) -> Bookmark {
        Bookmark {
            before: self.pass(rows - 1),
            end: self.pass(rows),
            open: self.last_is_open && rows == self.ends.len(),
        }
    }

    fn pass(&mut self, rows: usize) -> Mark {
        if rows > self.passed_rows {
            let from = self.ends[..self.passed_rows].last().copied().unwrap_or(0);
            self.cursor.advance(&self.text[from..self.ends[rows - 1]]);
            (self.passed_rows, self.passed_to) = (rows, self.cursor.mark());
        }
        self.passed_to
    }
}
