//! Records, and the JSON, paths, templates and codecs that look inside them.
//!
//! It also holds the errors, checks and limits that these share with every connector. `faucet-core`
//! exports all of it again, so a connector depends on that crate alone.

pub mod codec;
pub mod iso_8601;
pub mod json;
pub mod outgoing;
pub mod path;
pub mod record;
pub mod template;

mod aliases;
mod check;
mod checkup;
mod error;
mod limits;
mod secret;

pub use aliases::with_aliases;
pub use check::{Check, Finding};
pub use checkup::{Checkup, Health, ensure_writable};
pub use error::{Error, ErrorClass, ErrorKind, Result, RowError, cause};
pub use limits::{Limits, Seconds};
pub use path::Path;
pub use record::Record;
pub use secret::{FilePart, Secret};
pub use template::Template;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
