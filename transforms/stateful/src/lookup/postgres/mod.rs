//! Rows from a Postgres table, through any outage.

mod session;

use std::time::Duration;

use faucet_common_net::Tls;
use faucet_common_postgres::Address;
use faucet_common_tables::{Fault, TableName};
use faucet_core::policy::Retry;
use faucet_core::{Check, Checkup, Error, Link, Result, Secret, StepContext, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use session::Session;

use super::{Answer, Table, Term};

/// How long a query may take at first. Each one that takes longer doubles it, so that a dead link
/// is soon found and a slow table still works.
const FIRST_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct PostgresTable {
    /// `postgres://user:password@host:5432/database`, as the Postgres sink takes it.
    pub connection_url: Secret,
    /// Requires TLS and verifies the server, as `sslmode=require` does here. With neither, TLS is
    /// used unverified if the server offers it.
    #[serde(default)]
    pub tls: Tls,
    /// The table or view, as `name` or `schema.name`.
    pub table_name: TableName,
    /// Where a row has its key: in a file a path or template, in a table a column with an index.
    #[schemars(length(min = 1))]
    pub key: String,
}

pub(super) struct Reconnecting {
    config: PostgresTable,
    session: Option<Session>,
    deadline: Duration,
    retry: Retry,
    link: Link,
    node: String,
}

impl PostgresTable {
    fn address(&self) -> Result<Address, String> {
        Address::parse(self.connection_url.expose(), &self.tls)
    }

    pub(super) fn check(&self, check: &mut Check) {
        match self.address() {
            Ok(address) => address.tls.check(address.tls.enabled, check),
            Err(problem) => check.error("connection_url", problem),
        }
        check.no_template("table_name", &self.table_name.to_string());
        check.no_template("key", &self.key);
    }

    pub(super) async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        let Self { table_name, key, .. } = self;
        let session = Session::open(self, FIRST_DEADLINE).await?;
        checkup.pass(format!("table {table_name} can be read by its column {key:?}"));
        if session.lacks_index {
            checkup.warn(format!(
                "column {key:?} has no index, so each query reads all of {table_name}; create one"
            ));
        }
        Ok(())
    }

    pub(super) async fn open(&self, context: &StepContext) -> Result<Reconnecting> {
        let StepContext { retry, monitor, .. } = context;
        let (link, deadline) = (monitor.link(), FIRST_DEADLINE.min(retry.progress_deadline() / 4));
        let session = Some(Session::open(self, deadline).await?);
        link.up();
        let node = monitor.name().to_owned();
        Ok(Reconnecting { config: self.clone(), session, deadline, retry: *retry, link, node })
    }
}

impl Reconnecting {
    async fn try_find(&mut self, terms: &[&Term]) -> Result<Vec<Answer>, Fault> {
        // A connection that the server closed while it was idle is no outage yet.
        let session = match self.session.take().filter(Session::is_open) {
            Some(session) => session,
            None => {
                self.link.down();
                let session = Session::open(&self.config, self.deadline).await?;
                self.link.up();
                session
            }
        };
        let answers = session.find(terms).await?;
        self.session = Some(session);
        Ok(answers)
    }
}

#[async_trait]
impl Table for Reconnecting {
    async fn find(&mut self, terms: &[&Term]) -> Result<Vec<Answer>> {
        let mut outage = self.retry.outage();
        loop {
            let fault = match self.try_find(terms).await {
                Ok(answers) => return Ok(answers),
                Err(fault) => fault,
            };
            self.link.down();
            if matches!(fault, Fault::TimedOut(_)) {
                self.deadline = (self.deadline * 2).min(self.retry.progress_deadline());
            }
            let error = Error::from(fault);
            if !error.is_connection() {
                return Err(error);
            }
            tokio::time::sleep(outage.failed(&self.node, &error)?).await;
        }
    }
}
