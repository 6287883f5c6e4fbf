//! The scenarios that every connector and step passes, through the real engine.
//!
//! A connector implements [`SinkFixture`] or [`SourceFixture`], and one line makes a module with a
//! test for each scenario. The expression is evaluated anew in each test, and may await:
//!
//! ```text
//! faucet_testkit::sink_conformance!(quorum_sink, QueueFixture::new(QueueKind::Quorum).await);
//! ```

pub mod remote_sink;
pub mod remote_source;
pub mod sink;
pub mod source;
pub mod step;

use std::collections::HashSet;

use faucet_core::{Control, Pipeline, Result, Summary};
pub use remote_sink::RemoteSinkFixture;
pub use remote_source::RemoteSourceFixture;
pub use sink::SinkFixture;
pub use source::SourceFixture;
pub use step::StepFixture;

use crate::within_deadline;

#[macro_export]
macro_rules! sink_conformance {
    ($module:ident, $fixture:expr) => {
        $crate::scenarios!($module, $fixture, sink:
            every_row_arrives_once_and_in_order,
            an_empty_run_writes_nothing,
            large_and_odd_text_survives,
            numbers_keep_every_digit,
            a_second_run_adds_to_the_first
        );
    };
}

#[macro_export]
macro_rules! source_conformance {
    ($module:ident, $fixture:expr) => {
        $crate::scenarios!($module, $fixture, source:
            every_row_is_read_once_and_in_order,
            an_empty_source_ends,
            a_stop_settles_what_was_read_and_leaves_the_rest,
            a_limit_takes_the_first_rows_and_leaves_the_rest,
            only_unconfirmed_rows_come_again
        );
    };
}

/// For a sink with a connection to break.
#[macro_export]
macro_rules! remote_sink_conformance {
    ($module:ident, $fixture:expr) => {
        $crate::scenarios!($module, $fixture, remote_sink:
            a_cut_in_mid_write_loses_nothing_and_keeps_the_order,
            rows_whose_outcomes_never_come_are_sent_again_in_order,
            rows_whose_outcomes_come_late_are_not_given_up_on
        );
    };
}

/// For a source with a connection to break.
#[macro_export]
macro_rules! remote_source_conformance {
    ($module:ident, $fixture:expr) => {
        $crate::scenarios!($module, $fixture, remote_source:
            a_cut_in_mid_read_loses_nothing,
            acknowledgements_that_never_arrive_lose_nothing
        );
    };
}

#[macro_export]
macro_rules! step_conformance {
    ($module:ident, $fixture:expr) => {
        $crate::scenarios!($module, $fixture, step:
            every_row_goes_on_once_and_in_order,
            only_delivered_rows_are_acknowledged,
            a_failed_row_fails_alone,
            an_empty_run_gives_nothing,
            an_unreadable_body_is_a_decode_error,
            large_and_odd_text_survives,
            numbers_keep_every_digit
        );
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! scenarios {
    ($module:ident, $fixture:expr, $role:ident: $($scenario:ident),*) => {
        mod $module {
            use super::*;
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                async fn $scenario() {
                    $crate::conformance::$role::$scenario($fixture).await;
                }
            )*
        }
    };
}

async fn run(pipeline: &Pipeline, control: &Control) -> Result<Summary> {
    within_deadline("the run ends", pipeline.run(control)).await.map(|()| control.summary())
}

/// The ids without their repeats.
fn first_arrivals(mut ids: Vec<u64>) -> Vec<u64> {
    let mut seen = HashSet::new();
    ids.retain(|id| seen.insert(*id));
    ids
}

#[cfg(test)]
mod tests {
    use faucet_core::{SinkConfig, SourceConfig};

    use super::{SinkFixture, SourceFixture};
    use crate::memory::{MemorySink, MemorySource};

    impl SinkFixture for MemorySink {
        fn config(&self) -> impl SinkConfig {
            self.clone()
        }

        async fn read_back(&mut self, _: usize) -> Vec<String> {
            self.rows()
        }
    }

    impl SourceFixture for MemorySource {
        fn config(&self) -> impl SourceConfig {
            self.clone()
        }

        async fn seed(&mut self, rows: &[String]) {
            *self = Self::new(rows);
        }
    }

    sink_conformance!(memory_sink, MemorySink::default());
    source_conformance!(memory_source, MemorySource::of_records([]));
}
