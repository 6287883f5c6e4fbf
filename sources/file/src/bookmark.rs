//! How far each file has been read, as `pipeline.state` keeps it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use faucet_common_files::{Cursor, Mark, paths};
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
        if let Some(object) = path.to_str().filter(|path| paths::is_object(path)) {
            return object.to_owned();
        }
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

/// Where the rows of one batch are in their file.
pub struct RowOffsets {
    cursor: Cursor,
    text: Bytes,
    /// Where in `text` each row ends.
    ends: Vec<usize>,
    before: Mark,
    last_is_open: bool,
}

impl RowOffsets {
    /// `cursor` is at the start of `text`, and `before` is the end of the row before the batch.
    pub fn new(before: Mark, cursor: Cursor, text: Bytes, ends: Vec<usize>, open: bool) -> Self {
        Self { cursor, text, ends, before, last_is_open: open }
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

    /// Lets go of the text, since a sink may keep a great many batches unsettled.
    pub fn into_marks(mut self) -> RowMarks {
        let mut from = 0;
        let ends = self.ends.iter().map(|end| {
            self.cursor.advance(&self.text[std::mem::replace(&mut from, *end)..*end]);
            self.cursor.mark()
        });
        RowMarks {
            marks: [self.before].into_iter().chain(ends).collect(),
            last_is_open: self.last_is_open,
        }
    }
}

/// Gives the bookmark after any row of one batch.
pub struct RowMarks {
    /// The end of the row before the batch, and of each of its own.
    marks: Vec<Mark>,
    last_is_open: bool,
}

impl RowMarks {
    /// The bookmark once the first `rows` are settled.
    pub fn after(&self, rows: usize) -> Bookmark {
        let open = self.last_is_open && rows + 1 == self.marks.len();
        Bookmark { before: self.marks[rows - 1], end: self.marks[rows], open }
    }
}
