//! The store as the run's DLQ. A row that is to stay goes there as a failed one, and is taken out
//! of its envelope on the way.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use faucet_core::dead_letter::{Envelope, Stage};
use faucet_core::policy::Limits;
use faucet_core::{Error, ErrorKind, Record, Rejected, Row, RowError};

use super::{Mapped, SinkConfig, lock};

const STAYS: &str = "it stays in its store";

/// The row that brings a stored one back to the store untried.
pub fn as_it_is(stored: Record) -> Row {
    Err(Rejected::new(stored, RowError::new(ErrorKind::Rejected, STAYS)))
}

/// What a store holds of a row that has failed again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Letters,
    Messages,
}

pub fn sink(store: Arc<dyn SinkConfig>, holds: Holds) -> Mapped {
    let logged = Mutex::new(BTreeSet::new());
    Mapped::new(store, move |record: &Record| {
        let letter = Envelope::parse(record.payload()).map_err(Error::fatal)?;
        let stays = letter.place.stage == Stage::Source && letter.error.message == STAYS;
        if !stays && lock(&logged).insert(letter.error.kind) {
            let Envelope { position, error, .. } = &letter;
            tracing::warn!("{position}: {error}; put back; more rows like it will not be logged");
        }
        Ok(match stays || holds == Holds::Messages {
            true => letter.into_original(&Limits::default()),
            false => record.clone(),
        })
    })
}
