//! The store as the run's DLQ. A row that is to stay goes there as a failed one, and is taken out
//! of its envelope on the way.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use faucet_core::dead_letter::{Envelope, Stage};
use faucet_core::policy::Limits;
use faucet_core::{Error, ErrorKind, Pipeline, Record, Rejected, Row, RowError, SinkConfig};

use super::mapped::Mapped;
use super::resume::Marks;
use crate::lock;

const STAYS: &str = "it stays in its store";

/// The row that brings a stored one back to the store untried.
pub fn as_it_is(stored: Record) -> Row {
    Err(Rejected::new(stored, RowError::new(ErrorKind::Rejected, STAYS)))
}

/// Whether it is the envelope around such a row.
pub fn is_wrapper(letter: &Envelope) -> bool {
    letter.place.stage == Stage::Source && letter.error.message == STAYS
}

/// What a store holds of a row that has failed again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Letters,
    #[cfg_attr(not(all(feature = "source-rabbitmq", feature = "sink-rabbitmq")), allow(dead_code))]
    Messages,
}

pub fn sink(
    store: Arc<dyn SinkConfig>,
    holds: Holds,
    pipeline: Pipeline,
    marks: Arc<Marks>,
) -> Mapped {
    let logged = Mutex::new(BTreeSet::new());
    Mapped::new(store, move |record: &Record| {
        let mut letter = Envelope::parse(record.payload()).map_err(Error::fatal)?;
        let stays = is_wrapper(&letter);
        if !stays && lock(&logged).insert(letter.error.kind) {
            let Envelope { position, error, .. } = &letter;
            tracing::warn!("{position}: {error}; put back; more rows like it will not be logged");
        }
        if stays || holds == Holds::Messages {
            return Ok(letter.into_original(&Limits::default()));
        }
        // A letter that the engine has shortened has lost its mark, and must stay short.
        let Some(resume) = marks.of(record) else { return Ok(record.clone()) };
        resume.amend(&mut letter, &pipeline);
        Ok(letter.to_record())
    })
}
