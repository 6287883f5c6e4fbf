//! The producer names under which the broker drops replayed rows.
//!
//! The broker drops, and still confirms, any id at or below the highest that it has seen under a
//! name. A row's id is its [`RecordId`](faucet_core::record::RecordId)'s sequence. So a name may
//! be used again only while every row below its highest id is known to be in the stream. Each
//! name is therefore a hash of
//!
//! - the input, which the source changes whenever the rows may have changed;
//! - a random salt in `pipeline.state`, drawn anew when the state is lost or a setting changes;
//! - the broker's frame limit, which decides what is too large.
//!
//! A new name can only let duplicates through. It can never lose a row.

mod fingerprint;
mod first_release;

use std::collections::HashSet;
use std::num::NonZeroU64;

use faucet_core::state::State;
use faucet_core::{Result, SinkContext};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::StreamSinkConfig;

/// A dot and a hash in hexadecimal.
pub const SUFFIX_BYTES: usize = 17;

/// This sink's part of the state file. A stored format: add fields, never change one.
#[derive(Serialize, Deserialize)]
struct Saved {
    /// What faucet 0.1.0 had for a fingerprint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    settings: Option<u64>,
    /// Null once the salt must not outlive this run.
    #[serde(default)]
    fingerprint: Option<String>,
    salt: u64,
}

pub struct Names {
    producer: String,
    salt: u64,
    state: State,
    /// The streams for which rows failed, as short hashes so that the set stays small.
    refused: HashSet<u16>,
}

impl Names {
    pub async fn load(
        config: &StreamSinkConfig,
        partitions: &[String],
        context: &SinkContext,
    ) -> Result<Option<Self>> {
        let (Some(producer), Some(state)) = (&config.producer_name, &context.state) else {
            return Ok(None);
        };
        let recipe = &context.upstream.recipe;
        let fingerprint = Some(fingerprint::of(recipe, partitions));
        let saved = state.load::<Saved>()?.filter(|saved| match saved.settings {
            Some(settings) => first_release::settings(recipe, partitions) == Some(settings),
            None => saved.fingerprint == fingerprint,
        });
        let salt = saved.map_or_else(|| fastrand::u64(..), |saved| saved.salt);
        state.save(Saved { settings: None, fingerprint, salt }).await?;
        let (producer, state) = (producer.clone(), state.clone());
        Ok(Some(Self { producer, salt, state, refused: HashSet::new() }))
    }

    pub fn name(&self, input: NonZeroU64, frame_max: usize) -> String {
        format!("{}.{:016x}", self.producer, suffix(self.salt, input, frame_max))
    }

    pub fn note_refusal(&mut self, stream: &str) {
        self.refused.insert(hash(stream.as_bytes()) as u16);
    }

    /// Rows that failed while a stream was missing would be dropped on a replay, once later ones
    /// are in it. The next run then needs new names.
    pub async fn before_writing_to(&mut self, stream: &str) -> Result<()> {
        if self.refused.remove(&(hash(stream.as_bytes()) as u16)) {
            self.state.save(Saved { settings: None, fingerprint: None, salt: self.salt }).await?;
        }
        Ok(())
    }
}

/// The broker stores these names, so this must never change.
fn suffix(salt: u64, input: NonZeroU64, frame_max: usize) -> u64 {
    hash([salt, input.get(), frame_max as u64].map(u64::to_le_bytes).as_flattened())
}

/// SipHash-1-3 with a key of zeros.
fn hash(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producer_name_is_that_of_the_first_release() {
        let input = NonZeroU64::new(0x0123_4567_89ab_cdef).unwrap();
        assert_eq!(suffix(42, input, 1 << 20), 0xc911_4980_8139_5ccf);
    }
}
