//! The source `postgres_cdc`: the changes to tables, by logical replication.

mod catalog;
mod decoder;
mod envelope;
mod examine;
mod pgoutput;
mod progress;
mod reader;
mod slot;
mod snapshot;
mod stream;

use faucet_common_postgres::wire::Wire;
use faucet_common_postgres::{Address, Purpose};
use faucet_common_tables::TableName;
use faucet_core::consume::Mode;
use faucet_core::{
    Check, Checkup, Result, Source, SourceConfig, SourceContext, SourceFacts, async_trait,
};
use progress::Progress;
use reader::{Reader, Session};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slot::Names;

use crate::endpoint::{self, Endpoint, Settings};
use crate::task;

const PATIENT: Settings = &[
    // A snapshot takes as long as the sink does.
    ("statement_timeout", "0"),
    ("transaction_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    // Postgres 18 tells of a missing publication only in a warning.
    ("client_min_messages", "warning"),
];

/// Reads every committed change to some tables, after a snapshot of their rows. Its place is kept
/// in a replication slot, which holds the server's WAL until it is dropped.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct CdcConfig {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// The tables, each as `table` or `schema.table`. Each needs a primary key or another replica
    /// identity.
    #[serde(default)]
    pub tables: Vec<TableName>,
    /// The replication slot, which is created on the first run. Unless set, `faucet_` and the
    /// pipeline's name.
    pub slot: Option<String>,
    /// The publication, which is created if it is missing on the first run. Unless set, `faucet_`
    /// and the pipeline's name.
    pub publication: Option<String>,
    /// On the first run, send the rows that the tables already hold.
    #[serde(default = "yes")]
    pub snapshot: bool,
    /// Also send what `pg_logical_emit_message` writes under exactly this prefix.
    pub message_prefix: Option<String>,
    /// The form of a record.
    #[serde(default)]
    pub envelope: Envelope,
    /// Publish a row's change to a queue only once its last is confirmed, so that a full queue
    /// cannot swap them. Turn it off for speed on a much-changed row, if readers go by `lsn`.
    #[serde(default = "yes")]
    pub keep_key_order: bool,
    /// Whether to run until stopped, or to end with the changes that were committed at the start.
    #[serde(default)]
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Envelope {
    /// `op`, `schema`, `table`, `key`, `before`, `after`, `lsn`, `index` and `committed_at`.
    #[default]
    Faucet,
    /// `before`, `after`, `source`, `op` and `ts_ms`, as Debezium lays them out with no schema.
    Debezium,
}

fn yes() -> bool {
    true
}

async fn connect(address: &Address, purpose: Purpose) -> Result<(Wire, Address)> {
    endpoint::connect(address, purpose, &[endpoint::READER, PATIENT]).await
}

#[async_trait]
impl SourceConfig for CdcConfig {
    fn check(&self, check: &mut Check) {
        self.endpoint.check(check);
        if self.tables.is_empty() && self.message_prefix.is_none() {
            check.error("tables", "name at least one table, or set message_prefix");
        }
        Names::check(self, check);
    }

    fn facts(&self) -> SourceFacts {
        SourceFacts { consumes: true, rereadable: true, ..SourceFacts::default() }
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        examine::examine(self, checkup).await
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let progress = Progress::load(&context, &Names::new(self, context.monitor.pipeline()))?;
        let first = Session::open(self).await?;
        Ok(task::spawn(&context, |outlet| Reader::new(self, &context, outlet, progress).run(first)))
    }

    /// Shows the tables' rows as a snapshot would, with no slot or publication.
    async fn peek(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(task::spawn(&context, |outlet| snapshot::preview(self.clone(), context.clone(), outlet)))
    }
}
