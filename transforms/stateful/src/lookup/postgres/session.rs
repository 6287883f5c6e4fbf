//! One connection, and the queries on it.

use std::time::Duration;

use bytes::Bytes;
use faucet_common_net::Server;
use faucet_common_postgres::{Connected, Driver, errors};
use faucet_common_tables::{Fault, quote};
use faucet_core::Error;
use faucet_core::json::Json;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::{Answer, PostgresTable, Term};
use crate::failed;

/// Has the server end a query that faucet no longer waits for, unless the user has set a limit.
const TIME_LIMIT: &str = "SELECT set_config('statement_timeout', $1, false)
    WHERE current_setting('statement_timeout') = '0'";
/// How much later than the server faucet gives up on a query.
const MARGIN: Duration = Duration::from_secs(1);

/// The column's type, whether that is a number, and whether it could have an index and has none.
/// The type is that under any domain and has no length, since a cast to `varchar(3)` cuts a key short.
const COLUMN: &str = "WITH RECURSIVE layer (attnum, type) AS (
        SELECT attnum, atttypid FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attname::text = $2 AND NOT attisdropped
        UNION ALL
        SELECT attnum, typbasetype FROM layer JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd'
    )
    SELECT format_type(type, -1), typcategory = 'N',
        (SELECT relkind IN ('r', 'p', 'm') FROM pg_class WHERE oid = to_regclass($1))
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass($1) AND indkey[0] = attnum)
    FROM layer JOIN pg_type ON pg_type.oid = type WHERE typtype <> 'd'";
const EXISTS: &str = "SELECT WHERE to_regclass($1) IS NOT NULL";

pub struct Session {
    connection: Connection,
    pub lacks_index: bool,
    /// How errors name the column.
    column: String,
    key_type: String,
    is_numeric: bool,
    /// For each key that has rows: its place from 1, how many, and one of them.
    select: String,
    /// Fails if a key is not of the column's type.
    cast: String,
}

struct Connection {
    client: Client,
    driver: Driver,
    server: Server,
    deadline: Duration,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Connection {
    async fn query(
        &self,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Fault> {
        let Self { client, server, deadline, .. } = self;
        let answer =
            tokio::time::timeout(*deadline + MARGIN, client.query_typed(sql, values)).await;
        let late = |_| Error::connection(format!("{server} did not answer within {deadline:?}"));
        answer.map_err(late).map_err(Fault::TimedOut)?.map_err(|error| {
            match (errors::fault(server, &error), error.as_db_error()) {
                (Fault::Refused(_), Some(own)) => {
                    Error::fatal(format!("{server} says: {}", own.message())).into()
                }
                (fault, _) => fault,
            }
        })
    }

    async fn with_keys(&self, sql: &str, keys: &[Option<String>]) -> Result<Vec<Row>, Fault> {
        self.query(sql, &[(&keys, Type::TEXT_ARRAY)]).await
    }
}

/// Whether the server refused the query itself, so that a key may be at fault.
fn is_refusal(fault: &Fault) -> bool {
    matches!(fault, Fault::Failed(error) if !error.is_connection())
}

impl Session {
    pub async fn open(config: &PostgresTable, deadline: Duration) -> Result<Self, Fault> {
        let Connected { client, driver, address } =
            config.address().map_err(Error::config)?.connect().await?;
        let connection = Connection { client, driver, server: address.server(), deadline };
        let limit = deadline.as_millis().clamp(1, i32::MAX as u128).to_string();
        connection.query(TIME_LIMIT, &[(&limit, Type::TEXT)]).await?;

        let (table, key) = (config.table_name.to_string(), &config.key);
        let names = [(&table as _, Type::TEXT), (key as _, Type::TEXT)];
        let Some(column) = connection.query(COLUMN, &names).await?.pop() else {
            let problem = match connection.query(EXISTS, &names[..1]).await?.is_empty() {
                true => format!("there is no table {table}; create it, or check table_name"),
                false => format!("table {table} has no column {key:?}; check from.config.key"),
            };
            // In a run this may pass, as when a table is dropped to be made anew.
            return Err(Error::connection(problem).into());
        };
        let key_type: String = column.get(0);
        // The cast is on the keys and not on the column, which lets its index serve.
        let select = format!(
            "SELECT wanted.place, count(*), min(to_json(found.*)::text COLLATE \"C\")
            FROM unnest($1) WITH ORDINALITY AS wanted (key, place)
            JOIN {table} AS found ON found.{} = CAST(wanted.key AS {key_type})
            GROUP BY wanted.place",
            quote(key)
        );
        // It shows now whether this user may read the table.
        connection.with_keys(&select, &[]).await?;
        Ok(Self {
            connection,
            lacks_index: column.get(2),
            column: format!("column {key:?} of table {table}"),
            is_numeric: column.get(1),
            cast: format!("SELECT count(CAST(key AS {key_type})) FROM unnest($1) AS key"),
            key_type,
            select,
        })
    }

    pub fn is_open(&self) -> bool {
        !self.connection.client.is_closed()
    }

    pub async fn find(&self, terms: &[&Term]) -> Result<Vec<Answer>, Fault> {
        let text = |term: &&Term| {
            let plain = self.is_numeric.then(|| term.plain_number()).flatten();
            Some(plain.unwrap_or_else(|| term.text.clone()))
        };
        let mut keys = Vec::from_iter(terms.iter().map(text));
        let mut answers = vec![Ok(None); keys.len()];
        let rows = match self.connection.with_keys(&self.select, &keys).await {
            Err(fault) if is_refusal(&fault) => {
                for place in self.misfits(&keys).await? {
                    // A blank cell is no key, rather than one of another type.
                    if keys[place].take().is_some_and(|key| !key.is_empty()) {
                        let Self { column, key_type, .. } = self;
                        let why = format!("the key does not fit {column}, which is {key_type}");
                        answers[place] = Err(failed(why));
                    }
                }
                self.connection.with_keys(&self.select, &keys).await?
            }
            rows => rows?,
        };
        for row in rows {
            answers[row.get::<_, i64>(0) as usize - 1] = self.answer(row.get(1), row.get(2));
        }
        Ok(answers)
    }

    /// The places of the keys that are not of the column's type, found by halving.
    async fn misfits(&self, keys: &[Option<String>]) -> Result<Vec<usize>, Fault> {
        let (mut misfits, mut suspects) = (Vec::new(), vec![(0, keys)]);
        while let Some((start, keys)) = suspects.pop() {
            match self.connection.with_keys(&self.cast, keys).await {
                Ok(_) => {}
                Err(fault) if !is_refusal(&fault) => return Err(fault),
                Err(_) if keys.len() <= 1 => misfits.push(start),
                Err(_) => {
                    let (left, right) = keys.split_at(keys.len() / 2);
                    suspects.extend([(start, left), (start + left.len(), right)]);
                }
            }
        }
        Ok(misfits)
    }

    fn answer(&self, count: i64, row: &str) -> Answer {
        if count > 1 {
            return Err(failed(format!("{count} rows have this key in {}", self.column)));
        }
        let json = Json::parse_line(row.as_bytes())
            .map_err(|invalid| failed(format!("the row that was found is {invalid}")))?;
        Ok(Some(Bytes::copy_from_slice(&json)))
    }
}
