//! A table that a pipeline reads, as an outbox or through its changes.

use std::ops::Range;
use std::process::Command;

use anyhow::Result;
use faucet_testkit::postgres::Postgres;
use faucet_testkit::sql::SqlClient;
use serde_json::{Value, json};

use super::link::Link;
use crate::cargo::Run;

/// The most rows that the outbox source has read and not yet deleted.
pub const OUTBOX_WINDOW: u64 = 8192 + 2048;
/// A fault most likely falls within a transaction.
const ROWS_A_COMMIT: u64 = 777;

pub struct Origin(SqlClient);

impl Origin {
    /// Also gives a source that ends with each burst, and its link.
    pub async fn new(is_outbox: bool) -> (Self, Value, Link) {
        let postgres = Postgres::shared().await;
        let (database, link) = (postgres.database().await, Link::to([postgres.port]).await);
        let (sql, url) = (postgres.client(&database), link.url_of(postgres, &database));
        sql.run("CREATE TABLE records (id bigint PRIMARY KEY, text text)").await;
        let (kind, mut config, set_up) = match is_outbox {
            true => (
                "postgres_outbox",
                json!({"table_name": "records"}),
                r#"ALTER TABLE records ADD payload text GENERATED ALWAYS AS
                ('{"id":' || id::text || ',"text":"' || text || '"}') STORED"#,
            ),
            false => (
                "postgres_cdc",
                json!({"tables": ["records"], "slot": "chaos", "publication": "chaos"}),
                "CREATE PUBLICATION chaos FOR TABLE records;
                SELECT pg_create_logical_replication_slot('chaos', 'pgoutput')",
            ),
        };
        sql.run(set_up).await;
        (config["connection_url"], config["mode"]) = (url.into(), "static".into());
        (Self(sql), json!({"type": kind, "config": config}), link)
    }

    pub fn insert(&self, Range { start, end }: Range<u64>) -> Result<()> {
        let (last, more) = (end - 1, ROWS_A_COMMIT - 1);
        let inserts = format!(
            "DO $$ BEGIN FOR low IN {start}..{last} BY {ROWS_A_COMMIT} LOOP
                INSERT INTO records (id, text)
                SELECT n, 'row ' || n FROM generate_series(low, least(low + {more}, {last})) AS n;
                COMMIT;
            END LOOP; END $$"
        );
        Command::new(&self.0.command[0]).args(&self.0.command[1..]).args(["-c", &inserts]).run()
    }
}
