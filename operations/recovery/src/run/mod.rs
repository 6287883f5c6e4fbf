//! Runs the engine over a store of failed rows, for `dlq replay`.
//!
//! The store is both the run's source and its DLQ. So a row leaves it only once it is delivered,
//! or is back in it: as it was if a [`Sorter`] passed it over, or anew if it failed again.

mod inputs;
mod mapped;
mod put_back;
mod resume;
mod stateful;
mod steps;

use std::sync::{Arc, Mutex};

use faucet_core::policy::{Action, Poison};
use faucet_core::{DeadLetters, Pipeline, Record, SinkConfig, SourceConfig};
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
pub use mapped::{Map, Mapped};
pub use put_back::{Holds, is_wrapper};
pub use resume::{Point, Resume};

pub trait Sorter: Send + 'static {
    /// The record to send for a stored row and where it joins the pipeline, or `None` if it stays.
    fn sort(&mut self, stored: &Record) -> Option<(Record, Resume)>;
}

pub type SharedSorter = Arc<Mutex<dyn Sorter>>;

/// The two ends of a store.
pub struct Ends {
    pub source: Arc<dyn SourceConfig>,
    pub sink: Arc<dyn SinkConfig>,
}

impl Ends {
    /// Puts the store in the place of the pipeline's sources, DLQ and state.
    pub fn attach(self, pipeline: &mut Pipeline, sorter: SharedSorter, holds: Holds) {
        let marks = Arc::new(resume::Marks::new());
        let sink = put_back::sink(self.sink, holds, pipeline.clone(), Arc::clone(&marks));
        steps::wrap(pipeline, &marks);
        inputs::replace(pipeline, self.source, sorter, marks);
        let (connector, sink) = ("dlq".to_owned(), Arc::new(sink));
        pipeline.dlq = Some(DeadLetters { connector, sink, max_failures_total: None });
        pipeline.quiet = true;
        let poison = &mut pipeline.resilience.poison;
        *poison = poison.map(|poison| Poison { action: Action::Dlq, ..poison });
        pipeline.state = None;
    }
}
