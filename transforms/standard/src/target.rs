//! Lets a step in another crate put a value in a record as `set` does.

use faucet_core::json::Json;
use faucet_core::record::View;
use faucet_core::{Check, Path, Record, RowError};

use crate::edit::{Fields, Value};

/// A field, header or property that is given a value.
pub struct Target(Fields);

impl Target {
    /// Reports a path that cannot be set, under `key`.
    pub fn new(path: &Path, key: &str, check: &mut Check) -> Self {
        Self(Fields::to_fill(vec![path.clone()], key, check))
    }

    /// `value` must be on one line.
    pub fn put(&self, view: &View<'_>, value: Json<'_>) -> Result<Record, RowError> {
        self.0.put(view, |_| Ok(Some(Value::Json(value.bytes().into()))))
    }
}
