//! Makes a connection to the first host that will do, as libpq does.

use std::time::Duration;

use faucet_common_net::Server;
use faucet_core::{Error, Result};
use tokio::task::JoinHandle;
use tokio_postgres::Client;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::url::{Address, Host, Role};
use crate::{errors, password_file, tls};

const ROLE: &str = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'";

/// The task that moves a client's bytes. It ends with the connection.
pub type Driver = JoinHandle<Result<(), tokio_postgres::Error>>;

pub struct Connected {
    pub client: Client,
    pub driver: Driver,
    /// The address of just the host that answered.
    pub address: Address,
}

impl Address {
    pub async fn connect(&self) -> Result<Connected> {
        let (tls, mut hosts) = (tls::connector(self)?, Vec::from_iter(&self.hosts));
        if self.shuffles_hosts {
            fastrand::shuffle(&mut hosts);
        }
        let mut failures = Vec::new();
        for role in self.roles {
            failures.clear();
            for host in &hosts {
                let connecting = self.connect_to(host, *role, tls.clone());
                match self.in_time(&self.server_at(host), connecting).await.flatten() {
                    Ok(connected) => {
                        let vhost = self.config.get_dbname().unwrap_or_default().to_owned();
                        Server { vhost, ..self.server_at(host) }.note_connection();
                        return Ok(connected);
                    }
                    Err(error) => failures.push(error),
                }
            }
        }
        let causes = Vec::from_iter(failures.iter().map(Error::to_string)).join("\n  ");
        let may_pass = failures.iter().any(Error::is_connection);
        Err(if may_pass { Error::connection(causes) } else { Error::fatal(causes) })
    }

    async fn connect_to(
        &self,
        host: &Host,
        role: Role,
        tls: MakeRustlsConnect,
    ) -> Result<Connected> {
        let (server, mut config) = (self.server_at(host), self.config.clone());
        config.host(&host.name).port(host.port);
        if let Some(ip) = host.ip {
            config.hostaddr(ip);
        }
        if let (None, Some(path)) = (config.get_password(), &self.password_file)
            && let Some(password) = password_file::find(path, host, &config)?
        {
            config.password(password);
        }
        let failed = |error| errors::on_connecting(&server, &error);
        let (client, mut socket) = config.connect(tls).await.map_err(failed)?;
        if role != Role::Any {
            let found = tokio::select! {
                found = client.query_typed_one(ROLE, &[]) => found.map_err(failed)?,
                _ = &mut socket => return Err(errors::closed(&server)),
            };
            if let Some(flaw) = role.flaw(found.get(0), found.get(1)) {
                return Err(Error::connection(format!(
                    "{server} is {flaw}, which target_session_attrs rules out"
                )));
            }
        }
        let address = Self { hosts: vec![host.clone()], roles: &[Role::Any], ..self.clone() };
        Ok(Connected { client, driver: tokio::spawn(socket), address })
    }

    /// Bounds a step of connecting to one host.
    pub async fn in_time<T>(&self, server: &Server, step: impl Future<Output = T>) -> Result<T> {
        let patience = self.config.get_connect_timeout().copied().unwrap_or(Duration::MAX);
        tokio::time::timeout(patience, step).await.map_err(|_| {
            Error::connection(format!(
                "{server} did not answer within {patience:?}; check the address, and that it is Postgres"
            ))
        })
    }
}

impl Role {
    /// What a server is that it should not be.
    fn flaw(self, is_standby: bool, is_read_only: bool) -> Option<&'static str> {
        match self {
            Self::Writable if is_read_only => Some("read-only"),
            Self::Primary if is_standby => Some("a standby"),
            Self::Standby if !is_standby => Some("a primary"),
            _ => None,
        }
    }
}
