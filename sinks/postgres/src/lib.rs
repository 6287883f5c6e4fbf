//! Writes records to a Postgres table.

mod connection;
mod defaults;
mod probe;

use faucet_common_net::Tls;
use faucet_common_postgres::Address;
use faucet_common_tables::{Dialect, TableConfig};
use faucet_core::policy::Retry;
use faucet_core::{
    Check, Checkup, Descriptor, Error, Result, Secret, Sink, SinkConfig, SinkContext, Upstream,
    async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connection::Postgres;

pub const DESCRIPTORS: &[Descriptor<dyn SinkConfig>] = &[Descriptor::sink::<PostgresSinkConfig>(
    "postgres",
    "connection_url: postgres://postgres@localhost:5432/postgres\ntable_name: records\n",
)];

const DIALECT: Dialect = Dialect {
    name: "Postgres",
    batch_size: 16_384,
    has_exact_numbers: true,
    ignores_case: false,
    max_name_bytes: 63,
    reserved_columns: &["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"],
    holds_nul: false,
    list_brackets: *b"{}",
    write_bytes: |bytes, out| {
        let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
        out.extend_from_slice(b"\\x");
        out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
    },
    exclusive: false,
};

/// Writes rows to a Postgres table with `COPY`. A row is delivered once it is committed.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct PostgresSinkConfig {
    /// `postgres://user:password@host:5432/database`, with libpq's usual parameters, such as
    /// `sslmode` and `sslrootcert`. With no password in it, `PGPASSWORD` is used.
    pub connection_url: Secret,
    /// Requires TLS and verifies the server, as `sslmode=require` does here. With neither, TLS is
    /// used unverified if the server offers it.
    #[serde(default)]
    pub tls: Tls,
    #[serde(flatten)]
    pub table: TableConfig,
}

#[async_trait]
impl SinkConfig for PostgresSinkConfig {
    fn check(&self, _upstream: &Upstream, check: &mut Check) {
        self.table.check(&DIALECT, check);
        match self.address() {
            Ok(address) => address.tls.check(address.tls.enabled, check),
            Err(problem) => check.error("connection_url", problem),
        }
    }

    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        self.table.open(&DIALECT, self.database(context.retry)?, &context).await
    }

    async fn examine(&self, upstream: &Upstream, checkup: &mut Checkup) -> Result<()> {
        self.table.examine(&DIALECT, self.database(Retry::default())?, upstream, checkup).await
    }
}

impl PostgresSinkConfig {
    fn database(&self, retry: Retry) -> Result<Postgres> {
        let address = self.address().map_err(Error::config)?;
        Ok(Postgres { address, deadline: retry.progress_deadline() })
    }

    fn address(&self) -> Result<Address, String> {
        Address::parse(self.connection_url.expose(), &self.tls)
    }
}
