//! The traits of sources, steps and sinks, and the engine that runs them.
//!
//! A connector only moves bytes and reports what happened: see [`Source`], [`Transform`] and
//! [`Sink`]. A [`Pipeline`] joins them, and its engine owns batching, retries, dead letters,
//! acknowledgements, shutdown and metrics.

pub mod consume;
pub mod dead_letter;
pub mod policy;
pub mod state;

mod claim;
mod connections;
mod connector;
mod control;
mod engine;
mod exit;
mod memory;
mod monitor;
mod outcome;
mod pipeline;
mod settings;
mod sink;
mod source;
mod stateful;
mod tap;
mod threads;
mod timestamps;
mod tracker;
mod transform;

pub use async_trait::async_trait;
pub use claim::Claim;
pub use connections::note_connection;
pub use connector::{Descriptor, Registry, Upstream, parse_config};
pub use control::{Control, Summary};
pub use exit::{Exit, ExitHold};
pub use faucet_record::*;
pub use memory::MemoryLimit;
pub use monitor::{Link, Monitor, QueueMetrics};
pub use outcome::{Outcome, Receipt, Reporter, RowStatus};
pub use pipeline::{DeadLetters, Input, Output, Pipeline, Step};
pub use settings::{Recipe, Settings, Written};
pub use sink::{Ending, Pace, Sink, SinkConfig, SinkContext};
pub use source::{Ack, Batch, Rejected, Row, Source, SourceConfig, SourceContext, SourceFacts};
pub use stateful::{Results, StatefulConfig, StatefulTransform, StepContext};
pub use tap::{Tap, TapAt, Taps};
pub use threads::{Owner, blocking, client_name, spawn_thread};
pub use timestamps::Timestamps;
pub use tracker::Tracker;
pub use transform::{Transform, TransformConfig};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
