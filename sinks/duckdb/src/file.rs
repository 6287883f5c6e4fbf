//! Opens a database file, once for all the sinks of this process.
//!
//! DuckDB's lock keeps out other processes only. Two instances in one would corrupt the file.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use duckdb::Config;
use faucet_common_tables::{Connection, Database};
use faucet_core::{Error, Link, Result, async_trait, blocking};

use crate::cache::Cache;
use crate::connection::DuckDbConnection;
use crate::errors;

/// How large the log grows before it is folded into the file. Each fold writes the table's last
/// row group anew, which at DuckDB's own 16 MiB doubles the work.
pub const LOG_SIZE: &str = "64MiB";

/// Each open file's first connection, which keeps it open, and the number of leases on it.
static OPEN: Mutex<BTreeMap<PathBuf, (duckdb::Connection, usize)>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    pub create: bool,
}

/// A connection to a file, which is closed with the last of them.
pub struct Lease {
    /// Declared first, so that it is gone by the time that the share is dropped.
    pub connection: duckdb::Connection,
    pub catalog: String,
    pub cache: Cache,
    _share: Share,
}

struct Share(PathBuf);

impl Drop for Share {
    fn drop(&mut self) {
        let mut open = OPEN.lock().expect("no holder panics");
        let (_, leases) = open.get_mut(&self.0).expect("a share keeps its entry");
        *leases -= 1;
        if *leases == 0 {
            open.remove(&self.0);
        }
    }
}

#[async_trait]
impl Database for File {
    async fn connect(&self, _link: &Link) -> Result<Box<dyn Connection>> {
        faucet_core::note_connection(self.path.display());
        let file = self.clone();
        Ok(Box::new(DuckDbConnection::new(blocking(move || file.lease()).await?)))
    }

    fn file(&self) -> Option<PathBuf> {
        // A path that cannot be resolved cannot be opened either, and `connect` says why.
        Some(self.resolve().unwrap_or_else(|_| self.path.clone()))
    }
}

impl File {
    fn lease(&self) -> Result<Lease> {
        let failed = |error| errors::on_opening(&self.path, &error);
        let mut open = OPEN.lock().expect("no holder panics");
        let path = self.resolve().map_err(|error| {
            let cure = if self.create { "" } else { "; create it, or set create_table to true" };
            Error::fatal(format!("cannot open {}: {}{cure}", self.path.display(), error.kind()))
        })?;
        let connection = match open.get(&path) {
            Some((first, _)) => first.try_clone(),
            None => {
                settings().and_then(|config| duckdb::Connection::open_with_flags(&path, config))
            }
        };
        let connection = connection.map_err(failed)?;
        let catalog = catalog_on_disk(&connection).map_err(failed)?.ok_or_else(|| {
            Error::fatal(format!("{} is not a DuckDB database; name another file", path.display()))
        })?;
        // The file may only now exist, at the end of a link.
        let path = path.canonicalize().unwrap_or(path);
        let cache = Cache::new(&connection).map_err(failed)?;
        let first = connection.try_clone().map_err(failed)?;
        open.entry(path.clone()).or_insert((first, 0)).1 += 1;
        Ok(Lease { connection, catalog, cache, _share: Share(path) })
    }

    /// One spelling for each file, which DuckDB cannot take for a special name.
    fn resolve(&self) -> io::Result<PathBuf> {
        match self.path.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.create => {
                let path = path::absolute(&self.path)?;
                let directory = path.parent().unwrap_or(Path::new("/"));
                fs::create_dir_all(directory)?;
                Ok(directory.canonicalize()?.join(path.file_name().unwrap_or_default()))
            }
            resolved => resolved,
        }
    }
}

fn settings() -> duckdb::Result<Config> {
    Config::default()
        .with("autoinstall_known_extensions", "false")?
        .with("checkpoint_threshold", LOG_SIZE)?
        .with("auto_checkpoint_skip_wal_threshold", "0")
}

/// Given a CSV, JSON or Parquet file, DuckDB opens a database in memory, which would keep no row.
fn catalog_on_disk(connection: &duckdb::Connection) -> duckdb::Result<Option<String>> {
    let query = "SELECT max(database_name) FROM duckdb_databases()
        WHERE database_name = current_database() AND path IS NOT NULL AND type = 'duckdb'";
    connection.query_row(query, [], |row| row.get(0))
}
