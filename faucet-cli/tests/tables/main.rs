//! The DuckDB and Postgres sinks, the Postgres sources and `faucet ingest`, held to each database's
//! own client.

/// Makes a module for each database, with a test for each `async fn(Db)`.
macro_rules! on_both {
    ($($scenario:ident),* $(,)?) => {
        on_both!(@one in_duckdb, crate::db::Db::duckdb(); $($scenario),*);
        on_both!(@one in_postgres, crate::db::Db::postgres().await; $($scenario),*);
    };
    (@one $module:ident, $db:expr; $($scenario:ident),*) => {
        mod $module {
            $(
                #[tokio::test]
                async fn $scenario() {
                    super::$scenario($db).await;
                }
            )*
        }
    };
}

mod changes;
mod columns;
mod conformance;
mod db;
mod duckdb;
mod faults;
mod ingest;
mod libpq;
mod lookup;
mod message_ids;
mod names;
mod postgres;
mod refusals;
mod sources;
mod unknown_fields;
mod upgrade;
mod upsert;
mod values;
mod versions;
mod waits;
