//! The `rabbitmq_stream` source: reads a stream or super stream over the native protocol.
//!
//! Each stream has a task and a connection of its own ([`partition`]), which hands chunks to the
//! one [`source`] that cuts them into batches.

mod config;
mod cursor;
mod filter;
mod partition;
mod position;
mod rows;
mod source;

pub use config::{OnGap, StartFrom, StreamSourceConfig};
use faucet_core::{Descriptor, SourceConfig};
pub use filter::Filter;

pub const DESCRIPTORS: &[Descriptor<dyn SourceConfig>] = &[
    Descriptor::source::<StreamSourceConfig>(
        "rabbitmq_stream",
        "url: rabbitmq-stream://guest:guest@127.0.0.1:5552/\nstream: events\ncreate: true\nconsumer_name: faucet\n",
    ),
];
