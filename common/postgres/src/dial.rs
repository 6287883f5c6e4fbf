//! Makes a connection to the first host that will do, as libpq does.

use std::time::Duration;

use faucet_common_net::Server;
use faucet_core::{Error, Result};
use rustls::ClientConfig;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::url::{Address, Host, Role};
use crate::{errors, password_file, tls};

pub(crate) const ROLE: &str =
    "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'";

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
        self.first_host(|host, role, tls| self.connect_to(host, role, tls)).await
    }

    pub(crate) async fn first_host<T, F: Future<Output = Result<T>>>(
        &self,
        connect: impl Fn(Host, Role, ClientConfig) -> F,
    ) -> Result<T> {
        let (tls, mut hosts) = (tls::config(self)?, Vec::from_iter(&self.hosts));
        if self.shuffles_hosts {
            fastrand::shuffle(&mut hosts);
        }
        let mut failures = Vec::new();
        for role in self.roles {
            failures.clear();
            for host in &hosts {
                let connecting = connect(Host::clone(host), *role, tls.clone());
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

    pub(crate) fn config_at(&self, host: &Host) -> Result<Config> {
        let mut config = self.config.clone();
        config.host(&host.name).port(host.port);
        if let Some(ip) = host.ip {
            config.hostaddr(ip);
        }
        if let (None, Some(path)) = (config.get_password(), &self.password_file)
            && let Some(password) = password_file::find(path, host, &config)?
        {
            config.password(password);
        }
        Ok(config)
    }

    pub(crate) fn only(&self, host: Host) -> Self {
        Self { hosts: vec![host], roles: &[Role::Any], ..self.clone() }
    }

    async fn connect_to(&self, host: Host, role: Role, tls: ClientConfig) -> Result<Connected> {
        let (server, config) = (self.server_at(&host), self.config_at(&host)?);
        let failed = |error| errors::on_connecting(&server, &error);
        let (client, mut socket) =
            config.connect(MakeRustlsConnect::new(tls)).await.map_err(failed)?;
        if role != Role::Any {
            let found = tokio::select! {
                found = client.query_typed_one(ROLE, &[]) => found.map_err(failed)?,
                _ = &mut socket => return Err(errors::closed(&server)),
            };
            role.check(&server, found.get(0), found.get(1))?;
        }
        Ok(Connected { client, driver: tokio::spawn(socket), address: self.only(host) })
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
    pub(crate) fn check(self, server: &Server, is_standby: bool, is_read_only: bool) -> Result<()> {
        let flaw = match self {
            Self::Writable if is_read_only => "read-only",
            Self::Primary if is_standby => "a standby",
            Self::Standby if !is_standby => "a primary",
            _ => return Ok(()),
        };
        Err(Error::connection(format!("{server} is {flaw}, which target_session_attrs rules out")))
    }
}
