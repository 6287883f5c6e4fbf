//! What the table sinks share: names, column mapping, type inference, and the writing itself.
//!
//! A group of records is split into fields, the table is changed to fit them, and each value
//! becomes the text that its column reads without loss, or fails its row. A database adds only a
//! [`Dialect`] and a [`Connection`], which describes the table and copies rows into it.

mod cell;
mod column_type;
mod config;
mod database;
mod fields;
mod infer;
mod layout;
mod message;
mod name;
mod rows;
mod session;
mod sink;
mod sql;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod transaction_size;
mod turn;
mod upsert;

/// The rules for types and values, for a format that has columns and is no database.
pub mod types {
    pub use crate::cell::{Misfit, is_blank, write};
    pub use crate::column_type::ColumnType;
    pub use crate::infer::{BIGINT, Shape, TEXT, is_short_integer};
    pub use crate::layout::MAX_COLUMNS;
}

pub use config::{ColumnMapping, Key, TableConfig, UnknownFields, WriteMode};
pub use database::{Connection, Database, Dialect, Fault, Target};
pub use name::{TableName, quote, quote_all};
pub use rows::Run;
pub use table::{Column, Table};
pub use upsert::STAGING;
