//! What a record's payload is, and what it was.

use serde::{Deserialize, Serialize};

use crate::codec::{Marks, PackedFormat, Style, stored_format};

/// Dead letters store the last two: add fields, never change one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// Valid JSON on one line, as are all but `Body`.
    Json,
    /// A body as it arrived.
    #[serde(skip)]
    Body { format: PackedFormat, max_bytes: u32 },
    /// What steps made of a body. A broker sink writes it as that body was written.
    Edited {
        #[serde(with = "stored_format")]
        format: PackedFormat,
        marks: Marks,
        schema_id: u32,
    },
    /// What `include_metadata` made: the body is `data`, beside copies of its metadata.
    WithMetadata {
        /// `auto` found no fields in the body.
        unread: bool,
    },
}

const _: () = assert!(size_of::<Form>() == 8);

impl From<Style> for Form {
    #[inline]
    fn from(Style { format, marks, schema_id }: Style) -> Self {
        Self::Edited { format: format.into(), marks, schema_id }
    }
}

impl Form {
    #[inline]
    pub(crate) fn style(self) -> Option<Style> {
        let Self::Edited { format, marks, schema_id } = self else { return None };
        Some(Style { format: format.into(), marks, schema_id })
    }
}
