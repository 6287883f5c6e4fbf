//! Takes over from Confluent's RabbitMQ source connector for Kafka Connect.
//!
//! [`translate`] turns a connector's settings into a pipeline document. A [`Worker`] runs such
//! pipelines, and [`routes`] puts it behind Connect's REST API. No client library is linked here.

mod keys;
mod rest;
mod settings;
mod translate;
mod worker;

pub use rest::routes;
pub use settings::Settings;
pub use translate::{Cluster, Files, Translation, translate};
pub use worker::{Load, Worker};

/// The one `connector.class`.
const CLASS: &str = "io.confluent.connect.rabbitmq.RabbitMQSourceConnector";
