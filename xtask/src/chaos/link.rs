//! The network between one connector and its servers.

use faucet_testkit::kafka::Gate;
use faucet_testkit::postgres::Postgres;
use faucet_testkit::{Direction, Proxy};

use super::tally::MARKER;

pub enum Link {
    /// A proxy for each server.
    Proxies(Vec<Proxy>),
    Kafka(Gate),
}

impl Link {
    pub async fn to(ports: impl IntoIterator<Item = u16>) -> Self {
        Self::Proxies(futures_util::future::join_all(ports.into_iter().map(Proxy::start)).await)
    }

    pub fn proxies(&self) -> &[Proxy] {
        match self {
            Self::Proxies(proxies) => proxies,
            Self::Kafka(gate) => std::slice::from_ref(&gate.proxy),
        }
    }

    /// A database's URL through this link.
    pub fn url_of(&self, postgres: &Postgres, database: &str) -> String {
        let [direct, proxied] =
            [postgres.port, self.proxies()[0].port].map(|port| format!(":{port}/"));
        postgres.url(database).replace(&direct, &proxied) + "?sslmode=disable"
    }

    /// The index of a server that the connector is connected to.
    pub fn server_in_use(&self) -> Option<usize> {
        self.proxies().iter().position(|proxy| proxy.open_connections() > 0)
    }

    pub fn cut(&self) {
        self.proxies().iter().for_each(Proxy::cut);
    }

    pub fn refuse(&self) {
        self.proxies().iter().for_each(Proxy::refuse);
    }

    pub fn stall(&self, direction: Direction) {
        self.proxies().iter().for_each(|proxy| proxy.stall(direction));
    }

    /// At a rate of 0 a sink can still open, so that a new run takes messages that it cannot write.
    pub fn throttle(&self, records_a_second: u32) {
        self.proxies().iter().for_each(|proxy| proxy.throttle(MARKER, records_a_second));
    }

    pub fn accept(&self) {
        self.proxies().iter().for_each(Proxy::accept);
    }

    pub fn mend(&self) {
        self.accept();
        self.proxies().iter().for_each(Proxy::resume);
    }

    /// How many bytes have passed, either way.
    pub fn bytes(&self) -> u64 {
        self.proxies().iter().map(|proxy| proxy.bytes(Direction::Both)).sum()
    }
}
