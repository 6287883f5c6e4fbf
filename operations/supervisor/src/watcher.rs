//! Tells from repeated looks at the files when they should be loaded again.

use crate::files::{Files, Stamp};

/// For how many looks in a row files that keep changing can hold up the others.
const PATIENCE: u32 = 6;

/// A change counts once two looks agree on it, so that no half-written file runs.
pub struct Watcher {
    loaded: Stamp,
    last_seen: Stamp,
    unsettled_looks: u32,
}

impl Watcher {
    /// Make it before the files are first loaded, so that no change falls between.
    pub fn new(files: &Files) -> Self {
        let loaded = files.stamp();
        Self { last_seen: loaded.clone(), loaded, unsettled_looks: 0 }
    }

    /// Whether to load the files now, which the caller then does. It blocks.
    pub fn look(&mut self, files: &Files, is_asked: bool) -> bool {
        let seen = files.stamp();
        let is_settled = seen == self.last_seen;
        self.unsettled_looks = if is_settled { 0 } else { self.unsettled_looks.saturating_add(1) };
        let is_due = is_asked
            || (is_settled && seen != self.loaded)
            || (self.unsettled_looks > PATIENCE && self.has_settled_change(&seen));
        if is_due {
            self.loaded.clone_from(&seen);
        }
        self.last_seen = seen;
        is_due
    }

    /// Whether any one file has changed or gone, and has stayed so since the last look.
    fn has_settled_change(&self, seen: &Stamp) -> bool {
        let is_new = |file| self.last_seen.contains(file) && !self.loaded.contains(file);
        let is_gone = |path| seen.iter().chain(&self.last_seen).all(|(own, _)| own != path);
        seen.iter().any(is_new) || self.loaded.iter().any(|(path, _)| is_gone(path))
    }
}
