//! The keys that every broker source shares: when to stop, and how to read a message.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::Seconds;
use crate::record::ValueFormat;
use crate::{Check, Checkup, Record, Rejected, Row};

/// Starts the name of a header that a source puts in the place of those it cannot decode.
pub const UNREADABLE_HEADER: &str = "x-faucet-unreadable-header";

// Sources flatten it into their config.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bounds {
    /// Whether to run until stopped, or to end.
    pub mode: Mode,
    /// End after this many messages in all, and leave the rest untouched.
    #[schemars(example = 100)]
    pub max_messages: Option<u64>,
    /// End after this long with nothing to read. Except on `rabbitmq_stream`, it is 0.25 unless
    /// set when there is `mode: static` or `max_messages`. Time spent blocked or reconnecting is not idle.
    #[schemars(example = 5)]
    pub idle_timeout_secs: Option<Seconds>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Go on until stopped.
    #[default]
    Streaming,
    /// Take what is there at the start, then end.
    Static,
}

impl Bounds {
    /// How long the source may be idle before it ends.
    pub fn idle_timeout(&self) -> Option<Duration> {
        let bounded = self.mode == Mode::Static || self.max_messages.is_some();
        self.idle_timeout_secs.map(|idle| idle.0).or(bounded.then_some(Duration::from_millis(250)))
    }

    /// Whether the end depends on what this run has seen.
    pub fn is_bound_to_run(&self) -> bool {
        self.mode == Mode::Static || self.max_messages.is_some()
    }

    /// The most messages to take, given the run's own row limit.
    pub fn count(&self, limit: Option<u64>) -> Option<u64> {
        self.max_messages.into_iter().chain(limit).min()
    }
}

// Sources flatten it into their config.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reading {
    /// How a body is read when a step or sink looks inside it, after the compression that its
    /// labels name is undone. Text and bytes are the field `data` to steps and tables.
    pub value_format: ValueFormat,
    /// What to do with a body that is not in `value_format`. While unset it is a row error.
    pub on_decode_error: Option<OnDecodeError>,
    /// Make each record an object with the body as `data`, beside the message's metadata. A
    /// body that `auto` finds to be binary is base64, and adds `data_encoding`.
    pub include_metadata: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnDecodeError {
    /// Leave it at its source and fail the run.
    Fail,
    /// Discard it; a queue hands it to its own dead-letter exchange. This waives the delivery promise.
    Skip,
}

impl Reading {
    pub fn check(&self, check: &mut Check) {
        if self.on_decode_error == Some(OnDecodeError::Skip) {
            check.warn(
                "on_decode_error",
                "skip discards messages that cannot be decoded, without a dead letter",
            );
        }
        let Some(schema) = self.value_format.schema() else { return };
        schema.check(check);
        let Some(avro) = schema.registry() else { return };
        if avro.schema_file.is_some() || avro.subject.is_some() {
            let problem =
                "each body names its own schema in the registry; remove schema_file and subject";
            check.error("value_format", problem);
        }
        // Both act as a message arrives, which is before its schema is fetched.
        if self.include_metadata {
            let problem = "it cannot go with a schema registry; copy metadata with a set step, as in key: \"{{ @key }}\"";
            check.error("include_metadata", problem);
        }
        if self.on_decode_error.is_some() {
            let problem = "it cannot go with a schema registry; use resilience.poison.action";
            check.error("on_decode_error", problem);
        }
    }

    /// Adds the schema registry, if there is one, to the checks of `faucet doctor`.
    pub async fn examine(&self, checkup: &mut Checkup) {
        if let Some(schema) = self.value_format.schema() {
            schema.examine(checkup).await;
        }
    }

    /// The row for a message, or `None` if it is to be skipped. `metadata` names the fields
    /// that `include_metadata` adds.
    #[inline]
    pub fn row(&self, record: Record, metadata: &[&str]) -> Option<Row> {
        let strict = match self.value_format {
            ValueFormat::Auto | ValueFormat::Bytes => false,
            // The engine checks these, once it has their schemas.
            ValueFormat::Avro(schema) => schema.registry().is_none(),
            _ => true,
        };
        let error = if self.include_metadata {
            match record.view().with_metadata_fields(metadata) {
                Ok(wrapped) => return Some(Ok(wrapped)),
                Err(error) => Some(error),
            }
        } else if strict {
            record.view().decoded().err()
        } else {
            None
        };
        match error {
            None => Some(Ok(record)),
            Some(error) => self.undecodable(record, error),
        }
    }

    /// The row for a message that could not be decoded, or `None` if it is to be skipped.
    pub fn undecodable(&self, record: Record, error: crate::RowError) -> Option<Row> {
        let fatal = self.on_decode_error == Some(OnDecodeError::Fail);
        (self.on_decode_error != Some(OnDecodeError::Skip))
            .then(|| Err(Box::new(Rejected { record, error, fatal })))
    }
}
