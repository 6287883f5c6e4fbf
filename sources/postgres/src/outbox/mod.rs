//! The source `postgres_outbox`: a table of messages, each removed or marked once it is delivered.

mod reader;
mod table;

use faucet_common_postgres::Purpose;
use faucet_common_postgres::wire::Wire;
use faucet_common_tables::TableName;
use faucet_core::consume::Mode;
use faucet_core::{
    Check, Checkup, Result, Source, SourceConfig, SourceContext, SourceFacts, async_trait,
};
use reader::Reader;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use table::Table;

use crate::endpoint::{self, Endpoint, Settings};
use crate::task;

const POLLER: Settings = &[
    // The reader is never silent for long, so a session that is has lost it, and must free the lock.
    ("idle_session_timeout", "60s"),
    // An outbox fills and empties faster than its statistics follow, so its indexes are always used.
    ("enable_seqscan", "off"),
    ("enable_sort", "off"),
    ("jit", "off"),
];

/// Publishes the rows of an outbox table, and deletes or marks each once it is delivered. Of
/// several replicas, one reads and the others stand by.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct OutboxConfig {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// The table, as `table` or `schema.table`.
    pub table_name: TableName,
    /// A unique column, which becomes `@message_id`. Rows go in its order.
    #[serde(default = "id")]
    pub id_column: String,
    /// The column that is the body. Each of the others is `@row.NAME`.
    #[serde(default = "payload")]
    pub payload_column: String,
    /// Send rows in this column's order, where ids are random.
    pub order_column: Option<String>,
    /// A column that becomes `@key`. Rows that share it keep their order even into a full queue.
    pub key_column: Option<String>,
    /// What becomes of a delivered row: `delete`, or `{mark: COLUMN}`.
    #[serde(default)]
    pub on_delivered: OnDelivered,
    /// How often an empty table is looked at. One that has just had rows is looked at sooner.
    #[serde(default = "poll_interval")]
    #[schemars(range(min = 1))]
    pub poll_interval_ms: u32,
    /// Whether to run until stopped, or to end with the rows that were committed at the start.
    #[serde(default)]
    pub mode: Mode,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum OnDelivered {
    /// Delete it.
    #[default]
    Delete,
    /// Set this column: a timestamp to the present time, or a boolean to true.
    Mark(String),
}

fn id() -> String {
    "id".to_owned()
}

fn payload() -> String {
    "payload".to_owned()
}

fn poll_interval() -> u32 {
    100
}

impl OutboxConfig {
    async fn connect(&self) -> Result<Wire> {
        let (address, settings) = (self.endpoint.address()?, [endpoint::READER, POLLER]);
        Ok(endpoint::connect(&address, Purpose::Queries, &settings).await?.0)
    }

    async fn start(&self, context: &SourceContext, locks: bool) -> Result<Box<dyn Source>> {
        let wire = self.connect().await?;
        Ok(task::spawn(context, |outlet| {
            Reader::new(self.clone(), context, outlet, locks).run(wire)
        }))
    }
}

#[async_trait]
impl SourceConfig for OutboxConfig {
    fn check(&self, check: &mut Check) {
        self.endpoint.check(check);
        if let OnDelivered::Mark(column) = &self.on_delivered
            && [&self.id_column, &self.payload_column].contains(&column)
        {
            check.error("on_delivered", "the mark needs a column of its own");
        }
    }

    fn facts(&self) -> SourceFacts {
        SourceFacts { consumes: true, messages: true, ..SourceFacts::default() }
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        let mut wire = self.connect().await?;
        checkup.pass(format!("connected to {}", wire.server));
        let table = Table::find(&mut wire, self).await?;
        checkup.pass(format!("rows of {} can be read and settled", self.table_name));
        table.warnings.into_iter().for_each(|warning| checkup.warn(warning));
        wire.hang_up().await;
        Ok(())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        self.start(&context, true).await
    }

    async fn peek(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Self { mode: Mode::Static, ..self.clone() }.start(&context, false).await
    }
}
