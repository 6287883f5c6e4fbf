//! Finds the refusals that look like a row's fault and come from a column's default.

use faucet_common_tables::{Connection, Fault, Table};
use faucet_core::Error;
use tokio_postgres::error::{DbError, SqlState};

use crate::connection::PostgresConnection;

/// Each column with a default, and a statement that computes it.
const DEFAULTS: &str = "SELECT attname::text, format('SELECT CAST(%s AS %s)',
        pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod))
    FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    WHERE adrelid = to_regclass($1) AND attgenerated = ''";

/// The one column of a unique index, and the sequence that it owns, if any.
const SEQUENCE: &str = "SELECT attname::text, pg_get_serial_sequence($1, attname::text)
    FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
    JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = to_regclass($1) AND relname::text = $2 AND indnkeyatts = 1";

/// Fails if `refusal` is due to a column that is not among those that the row had `given`.
pub async fn rule_out(
    connection: &mut PostgresConnection,
    refusal: &DbError,
    table: &Table,
    given: &[String],
) -> Result<(), Fault> {
    if let (&SqlState::UNIQUE_VIOLATION, Some(index)) = (refusal.code(), refusal.constraint()) {
        for row in connection.query(SEQUENCE, &[&table.name, index]).await? {
            let (column, sequence): (String, Option<String>) = (row.get(0), row.get(1));
            if let Some(sequence) = sequence.filter(|_| !given.contains(&column)) {
                return Err(Fault::Failed(Error::fatal(format!(
                    "sequence {sequence} gives values that column {column:?} holds already; move it past them with setval"
                ))));
            }
        }
    }
    // Any other broken constraint shows that the defaults were computed.
    if refusal.code().code().starts_with("23") {
        return Ok(());
    }
    for row in connection.query(DEFAULTS, &[&table.name]).await? {
        let (column, statement): (String, &str) = (row.get(0), row.get(1));
        if !given.contains(&column) {
            match connection.execute(&format!("BEGIN; {statement}; ROLLBACK")).await {
                Err(Fault::Refused(_)) => {
                    return Err(Fault::Failed(Error::fatal(format!(
                        "the default of column {column:?} fails for any row: {}; mend it",
                        refusal.message()
                    ))));
                }
                computed => computed?,
            }
        }
    }
    Ok(())
}
