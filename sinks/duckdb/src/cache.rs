//! Keeps DuckDB from holding on to every block that it has written.
//!
//! It lets go of them only at `memory_limit`. A low limit for good would fail a table whose index
//! is larger, so the limit is lowered for a moment, by as much as those blocks take.

use duckdb::Connection;

const MOST_CACHED_BYTES: i64 = 16 << 20;

/// The limit, the bytes in use, and those of them that are blocks of the file.
const USAGE: &str = "SELECT current_setting('memory_limit'), sum(memory_usage_bytes)::BIGINT,
    sum(memory_usage_bytes) FILTER (tag = 'BASE_TABLE')::BIGINT FROM duckdb_memory()";

/// Call it between transactions.
pub fn trim(connection: &Connection) -> duckdb::Result<()> {
    let (limit, used, cached): (String, i64, i64) =
        connection.query_row(USAGE, [], |row| row.try_into())?;
    if cached <= MOST_CACHED_BYTES {
        return Ok(());
    }
    let set = |limit: &str| connection.execute_batch(&format!("SET memory_limit = '{limit}'"));
    // This is refused, and changes nothing, if some of the blocks are in use.
    match set(&format!("{}B", used - cached + MOST_CACHED_BYTES / 2)) {
        Ok(()) => set(&limit),
        Err(_) => Ok(()),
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
            CREATE TABLE t AS SELECT hash(range) AS n FROM range(4000000); CHECKPOINT; SELECT sum(n) FROM t";
        connection.execute_batch(fill).unwrap();
        let usage = || -> (String, i64, i64) {
            connection.query_row(USAGE, [], |row| row.try_into()).unwrap()
        };
        assert!(usage().2 > MOST_CACHED_BYTES);
        trim(&connection).unwrap();
        assert!(usage().2 <= MOST_CACHED_BYTES);
        assert_eq!(usage().0, "1.0 GiB");
    }
}
