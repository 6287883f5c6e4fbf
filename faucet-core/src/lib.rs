//! Records, the connector traits and the engine.
//!
//! A connector only moves bytes and reports what happened: see [`Source`], [`Transform`] and
//! [`Sink`]. A [`Pipeline`] joins them, and its engine owns batching, retries, dead letters,
//! acknowledgements, shutdown and metrics.

pub mod codec;
pub mod consume;
pub mod dead_letter;
pub mod iso_8601;
pub mod json;
pub mod outgoing;
pub mod path;
pub mod policy;
pub mod record;
pub mod state;
pub mod template;

mod aliases;
mod checkup;
mod connector;
mod control;
mod engine;
mod entry;
mod error;
mod exit;
mod monitor;
mod pipeline;
mod secret;
mod sink;
mod source;
mod threads;
mod timestamps;
mod transform;

pub use aliases::with_aliases;
pub use async_trait::async_trait;
pub use checkup::{Checkup, Health, ensure_writable};
pub use connector::{Check, Descriptor, Finding, Registry, Upstream, parse_config};
pub use control::{Control, Summary};
pub use entry::Entry;
pub use error::{Error, ErrorClass, ErrorKind, Result, RowError, cause};
pub use exit::{Exit, ExitHold};
pub use monitor::{Link, Monitor, QueueMetrics};
pub use path::Path;
pub use pipeline::{DeadLetters, DlqRole, Input, Output, Pipeline, Step};
pub use record::Record;
pub use secret::{FilePart, Secret};
pub use sink::{Ending, Outcome, Pace, Receipt, Reporter, Sink, SinkConfig, SinkContext};
pub use source::{Ack, Batch, Rejected, Row, Source, SourceConfig, SourceContext, SourceFacts};
pub use template::Template;
pub use threads::blocking;
pub use timestamps::Timestamps;
pub use transform::{Transform, TransformConfig};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
