//! Reads Postgres: the rows of a query, an outbox table, or the changes to tables.

mod cdc;
mod endpoint;
mod outbox;
mod page;
mod query;
mod task;
mod types;
mod values;

pub use cdc::{CdcConfig, Envelope};
pub use endpoint::Endpoint;
use faucet_core::{Descriptor, SourceConfig};
pub use outbox::{OnDelivered, OutboxConfig};
pub use query::QueryConfig;

pub const DESCRIPTORS: &[Descriptor<dyn SourceConfig>] = &[
    Descriptor::source::<QueryConfig>(
        "postgres",
        "connection_url: postgres://postgres@localhost:5432/postgres\nquery: SELECT * FROM orders\n",
    ),
    Descriptor::source::<CdcConfig>(
        "postgres_cdc",
        "connection_url: postgres://postgres@localhost:5432/postgres\ntables: [orders]\n",
    ),
    Descriptor::source::<OutboxConfig>(
        "postgres_outbox",
        "connection_url: postgres://postgres@localhost:5432/postgres\ntable_name: outbox\n",
    ),
];
