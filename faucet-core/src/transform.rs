//! A step between a source and a sink: its settings, and the pure kind of step.

use std::fmt::Debug;
use std::path::Path;

use crate::record::Editor;
use crate::{Check, Error, Record, Result, RowError, Secret, StatefulConfig, Timestamps};

/// It runs on a pool of threads, on several records at once and in no order, so it may block but
/// must not depend on earlier records. Its results go on in order.
pub trait Transform: Send + Sync {
    /// Pushes any number of records for one; none means that it was filtered. On an error the
    /// engine discards what was pushed and handles `record` as one failed row.
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError>;

    /// The step in a form that shares one scan and one write of a record with its neighbours.
    fn editor(&self) -> Option<&dyn Editor> {
        None
    }

    /// What a record has shown to be wrong with the step's own settings. The engine asks after each
    /// run of records. It then ends the run, and those records stay at their source.
    fn mistake(&self) -> Option<Error> {
        None
    }
}

/// A step's settings. The doc comments of the struct and its fields are its manual.
pub trait TransformConfig: Debug + Send + Sync + 'static {
    /// Reports what the schema cannot: the rules between keys.
    fn check(&self, _check: &mut Check) {}

    /// Whether the same record always gives the same result, with no use of time or chance.
    fn is_repeatable(&self) -> bool {
        self.stateful().is_none()
    }

    /// A setting that `Debug` hides, though it decides the results. A change to it makes another pipeline.
    fn secret(&self) -> Option<&Secret> {
        None
    }

    /// A file whose contents decide the results. A change to it makes another pipeline, too.
    fn file(&self) -> Option<&Path> {
        None
    }

    /// Notes the timestamps that the step makes, moves or replaces, so that a table can type them.
    fn trace(&self, _timestamps: &mut Timestamps) {}

    /// Makes a pure step. A config implements this or [`Self::stateful`].
    fn build(&self) -> Result<Box<dyn Transform>> {
        Err(Error::config("the step implements neither build nor stateful"))
    }

    /// For a step that must wait, keep state or hold records back.
    fn stateful(&self) -> Option<&dyn StatefulConfig> {
        None
    }
}
