//! Writes records to Kafka topics. A row is delivered once every in-sync replica has it.

mod avro;
mod batching;
mod config;
mod encode;
mod examine;
mod producer;
mod sink;
mod topics;

pub use config::{Compression, KafkaSinkConfig, KeyFormat, ValueFormat};
use faucet_core::{Descriptor, SinkConfig};

pub const DESCRIPTORS: &[Descriptor<dyn SinkConfig>] =
    &[Descriptor::sink::<KafkaSinkConfig>("kafka", "brokers: 127.0.0.1:9092\ntopic: records\n")];
