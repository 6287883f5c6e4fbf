//! The settings of sources, steps and sinks as a pipeline file gave them.

use std::fmt::{self, Debug};
use std::sync::Arc;

use serde_json::Value;

type Config = Arc<dyn Debug + Send + Sync>;

/// What each config was made from. A config that a program has put in another's place has nothing.
#[derive(Clone, Default)]
pub struct Written(Vec<(Config, Settings)>);

/// The keys that the user wrote, with no defaults.
#[derive(Clone, Default)]
pub struct Settings {
    pub whole: Value,
    /// The same, with `***` for each secret.
    pub masked: Value,
}

impl Written {
    pub fn note(&mut self, config: Config, settings: Settings) {
        self.0.push((config, settings));
    }

    pub fn of<T: ?Sized>(&self, config: &Arc<T>) -> Option<&Settings> {
        let is_it = |known: &Config| std::ptr::addr_eq(Arc::as_ptr(known), Arc::as_ptr(config));
        self.0.iter().find(|(known, _)| is_it(known)).map(|(_, settings)| settings)
    }
}

impl Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Written").finish_non_exhaustive()
    }
}

/// All the settings that decide which records reach a sink, and what it makes of them.
///
/// Each is an object of the keys that the user wrote. For a config made in code it is a list that
/// starts with its `Debug` text, which may differ from build to build.
#[derive(Clone, Default)]
pub struct Recipe {
    /// The type and settings of each source, with secrets masked.
    pub sources: Vec<(String, Value)>,
    /// Those of each step in front of the sink, with its secrets.
    pub steps: Vec<(String, Value)>,
    /// The sink's own, with secrets masked.
    pub sink: Value,
    pub max_record_bytes: usize,
}

impl Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recipe").finish_non_exhaustive()
    }
}
