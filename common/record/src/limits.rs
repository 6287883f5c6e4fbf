//! Bounds on size and time, as a pipeline file writes them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Bounds on size, memory and speed.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// A larger record, or a compressed body that expands past this, is a `too_large` row error.
    #[schemars(range(min = 1))]
    pub max_record_bytes: usize,
    /// How much may be read and not yet settled. One larger record still passes.
    #[schemars(range(min = 1))]
    pub max_buffered_bytes: usize,
    /// Read at most this many records a second, over all inputs.
    #[schemars(range(min = 0.001))]
    pub records_per_second: Option<f64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_record_bytes: 128 << 20, max_buffered_bytes: 64 << 20, records_per_second: None }
    }
}

/// A span of time, written as seconds with or without a fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline, with = "f64", extend("minimum" = 0))]
pub struct Seconds(pub Duration);

impl Seconds {
    pub const fn new(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        // The upper bound keeps a deadline from overflowing the clock.
        (0.0..=1e9)
            .contains(&seconds)
            .then(|| Self(Duration::from_secs_f64(seconds)))
            .ok_or("expected seconds, from 0 to 1000000000")
    }
}

impl Serialize for Seconds {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.subsec_nanos() {
            0 => serializer.serialize_u64(self.0.as_secs()),
            _ => serializer.serialize_f64(self.0.as_secs_f64()),
        }
    }
}

impl std::fmt::Display for Seconds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} s", self.0.as_secs_f64())
    }
}
