//! The `rabbitmq_stream` sink: writes to streams or a super stream over the native protocol.
//!
//! A group's rows are routed to their streams ([`route`]), encoded ([`encode`]) and sent on a
//! publisher to each stream's leader ([`lanes`]). The broker's [`confirms`] settle them.

mod config;
mod confirms;
mod dedup;
mod encode;
mod lanes;
mod route;
mod sink;
mod sort;

pub use config::StreamSinkConfig;
use faucet_core::{Descriptor, SinkConfig};

pub const DESCRIPTORS: &[Descriptor<dyn SinkConfig>] = &[Descriptor::sink::<StreamSinkConfig>(
    "rabbitmq_stream",
    "url: rabbitmq-stream://guest:guest@127.0.0.1:5552/\nstream: faucet-out\ncreate: true\n",
)];
