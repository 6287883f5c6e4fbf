//! Bounds on what a step makes of one record.

use faucet_core::json::{Invalid, Json, MAX_DEPTH};
use faucet_core::record::View;
use faucet_core::{ErrorKind, Record, RowError};

use crate::failed;

/// The most that one record may grow into, over all its outputs.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

/// About what the engine holds for a record besides its payload.
const BYTES_A_RECORD: usize = 128;

#[inline]
pub fn check_output(records: usize, bytes: usize) -> Result<(), RowError> {
    if records.saturating_mul(BYTES_A_RECORD).saturating_add(bytes) <= MAX_OUTPUT_BYTES {
        return Ok(());
    }
    let limit = MAX_OUTPUT_BYTES >> 20;
    Err(RowError::new(ErrorKind::TooLarge, format!("the record grows past {limit} MiB of output")))
}

pub fn too_deep() -> RowError {
    failed(format!("the result would be {}", Invalid::TooDeep))
}

/// The record with a payload that a step put together, which may nest deeper than its parts did.
#[inline]
pub fn with_payload(view: &View<'_>, payload: Vec<u8>) -> Result<Record, RowError> {
    // Each level takes two brackets, so most payloads are cleared by their length or a count.
    let openers = || memchr::memchr2_iter(b'[', b'{', &payload);
    if payload.len() > 2 * MAX_DEPTH && openers().nth(MAX_DEPTH).is_some() {
        Json::parse(&payload).map_err(|_| too_deep())?;
    }
    Ok(view.with_json(payload))
}
