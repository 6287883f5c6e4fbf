//! Shows dead letters to a caller, whole.

use std::sync::{Arc, Mutex};

use faucet_core::dead_letter::Envelope;
use faucet_core::{Record, Result};

use crate::run::{Resume, Sorter};
use crate::{Look, Store};

struct Visitor<F>(F);

impl<F: FnMut(Option<Envelope>) + Send + 'static> Sorter for Visitor<F> {
    fn sort(&mut self, stored: &Record) -> Option<(Record, Resume)> {
        (self.0)(Envelope::parse(stored.payload()).ok());
        None
    }
}

/// Calls `visit` for each row of the stores, with `None` for one that is no dead letter. All stay.
pub async fn read_letters(
    stores: &[Store],
    look: Look,
    visit: impl FnMut(Option<Envelope>) + Send + 'static,
) -> Result<()> {
    let visitor = Arc::new(Mutex::new(Visitor(visit)));
    for store in stores {
        store.look(visitor.clone(), look).await?;
    }
    Ok(())
}
