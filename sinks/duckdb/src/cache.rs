//! Keeps DuckDB from holding on to every block that it has written.
//!
//! It lets go of them only at `memory_limit`. A low limit for good would fail a table whose index
//! is larger, so the limit is lowered for a moment, by as much as those blocks take.

use duckdb::Connection;

const MOST_CACHED_BYTES: i64 = 16 << 20;

/// The bytes in use, and those of them that are blocks of the file.
const USAGE: &str = "SELECT sum(memory_usage_bytes)::BIGINT,
    sum(memory_usage_bytes) FILTER (tag = 'BASE_TABLE')::BIGINT FROM duckdb_memory()";

pub struct Cache {
    /// Read once, since DuckDB gives it rounded down.
    usual_limit: String,
}

impl Cache {
    pub fn new(connection: &Connection) -> duckdb::Result<Self> {
        let query = "SELECT current_setting('memory_limit')";
        Ok(Self { usual_limit: connection.query_row(query, [], |row| row.get(0))? })
    }

    /// The limit is the whole database's, so call it only in a sink's turn, between transactions.
    pub fn trim(&self, connection: &Connection) -> duckdb::Result<()> {
        let (used, cached): (i64, i64) = connection.query_row(USAGE, [], |row| row.try_into())?;
        match cached > MOST_CACHED_BYTES {
            true => self.squeeze(connection, used - cached + MOST_CACHED_BYTES / 2),
            false => Ok(()),
        }
    }

    fn squeeze(&self, connection: &Connection, bytes: i64) -> duckdb::Result<()> {
        let set = |limit: &str| connection.execute_batch(&format!("SET memory_limit = '{limit}'"));
        // It is refused if some of the blocks are in use, and the setting changes even so.
        let _refused = set(&format!("{bytes}B"));
        set(&self.usual_limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_blocks_are_let_go_of_and_the_limit_stays() {
        let directory = tempfile::tempdir().unwrap();
        let connection = Connection::open(directory.path().join("db")).unwrap();
        let fill = "SET memory_limit = '1GiB';
            CREATE TABLE t AS SELECT hash(range) AS n FROM range(4000000); CHECKPOINT;
            SELECT sum(n) FROM t";
        connection.execute_batch(fill).unwrap();
        let cached = || connection.query_row(USAGE, [], |row| row.get::<_, i64>(1)).unwrap();
        let limit = || Cache::new(&connection).unwrap().usual_limit;
        let cache = Cache::new(&connection).unwrap();
        assert!(cached() > MOST_CACHED_BYTES);
        cache.trim(&connection).unwrap();
        assert!(cached() <= MOST_CACHED_BYTES);
        assert_eq!(limit(), "1.0 GiB");

        connection
            .execute_batch("CREATE TABLE k (n INT PRIMARY KEY); INSERT INTO k VALUES (1)")
            .unwrap();
        cache.squeeze(&connection, 1000).unwrap();
        assert_eq!(limit(), "1.0 GiB");
    }
}
