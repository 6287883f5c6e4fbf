//! Makes a connection.

use faucet_core::{Error, Result};
use tokio::task::JoinHandle;
use tokio_postgres::Client;

use crate::errors;
use crate::tls::Connector;
use crate::url::Address;

/// The task that moves a client's bytes. It ends with the connection.
pub type Driver = JoinHandle<Result<(), tokio_postgres::Error>>;

impl Address {
    pub async fn connect(&self) -> Result<(Client, Driver)> {
        let connected = self.in_time(self.config.connect(Connector(self.tls.clone()))).await?;
        let (client, socket) =
            connected.map_err(|error| errors::on_connecting(&self.server(), &error))?;
        Ok((client, tokio::spawn(socket)))
    }

    /// Bounds a step of connecting.
    pub async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T> {
        let (server, patience) = (self.server(), self.patience());
        tokio::time::timeout(patience, step).await.map_err(|_| {
            Error::connection(format!(
                "{server} did not answer within {patience:?}; check the address, and that it is Postgres"
            ))
        })
    }
}
