//! Writes records to a DuckDB table.
//!
//! It needs one of two features: `libduckdb` links to an installed library, and `bundled`
//! compiles DuckDB in.
#![cfg(feature = "libduckdb")]

mod cache;
mod connection;
mod errors;
mod file;

use std::io::Write;
use std::path::PathBuf;

use faucet_common_tables::{Dialect, TableConfig};
use faucet_core::{
    Check, Checkup, Descriptor, Result, Sink, SinkConfig, SinkContext, Upstream, async_trait,
    ensure_writable,
};
use schemars::JsonSchema;
use serde::Deserialize;

pub const DESCRIPTORS: &[Descriptor<dyn SinkConfig>] = &[Descriptor::sink::<DuckDbSinkConfig>(
    "duckdb",
    "database: faucet.duckdb\ntable_name: records\n",
)];

const DIALECT: Dialect = Dialect {
    name: "DuckDB",
    batch_size: 65_536,
    has_exact_numbers: false,
    ignores_case: true,
    max_name_bytes: usize::MAX,
    reserved_columns: &[],
    holds_nul: true,
    list_brackets: *b"[]",
    write_bytes: |bytes, out| {
        for byte in bytes {
            write!(out, "\\x{byte:02x}").expect("memory takes any write");
        }
    },
    exclusive: true,
};

/// Writes rows to a table in a DuckDB file. A row is delivered once it is committed.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct DuckDbSinkConfig {
    /// The database file. It is locked while rows flow, and released after an idle second.
    pub database: PathBuf,
    #[serde(flatten)]
    pub table: TableConfig,
}

#[async_trait]
impl SinkConfig for DuckDbSinkConfig {
    fn check(&self, _upstream: &Upstream, check: &mut Check) {
        self.table.check(&DIALECT, check);
        let name = self.database.to_string_lossy();
        if name.is_empty() || name.starts_with(":memory:") {
            check.error("database", "rows kept in memory would be lost; name a file");
        } else if name.contains("://") || name.starts_with("md:") {
            check.error("database", "only a local file can be written; give its path");
        }
    }

    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        self.table.open(&DIALECT, self.file(), &context).await
    }

    async fn examine(&self, upstream: &Upstream, checkup: &mut Checkup) -> Result<()> {
        if self.database.exists() || !self.table.create_table {
            return self.table.examine(&DIALECT, self.file(), upstream, checkup).await;
        }
        ensure_writable(&self.database)?;
        checkup.pass(format!("{} will be created", self.database.display()));
        Ok(())
    }
}

impl DuckDbSinkConfig {
    fn file(&self) -> file::File {
        file::File { path: self.database.clone(), create: self.table.create_table }
    }
}
