//! The AMQP 0-9-1 client shared by the RabbitMQ source and sink.
//!
//! It is small because each [`Connection`] has one owner, who sees every frame in the order in
//! which the broker sent it. That order is what ties a returned message to its row.

mod config;
mod connection;
mod examine;
mod handshake;
mod query;
mod renewal;
mod topology;
pub mod wire;

pub use config::{ConnectionConfig, Dialer, check_name};
pub use connection::{Connection, Event, Failure};
pub use examine::Examiner;
pub use topology::{Arguments, Binding, ExchangeKind, Queue, QueueType};
