//! What `faucet doctor` finds when it looks at the things that a pipeline depends on.

use std::path::Path;

use rustix::fs::{Access, access};
use serde::Serialize;

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// A run would start, but someone should know.
    Warning,
    /// A run would fail, or would fail every row.
    Failed,
}

/// The results of one connector's checks, in order. A text that is not `Ok` names the cure.
#[derive(Debug, Default)]
pub struct Checkup {
    /// The pipeline's name, for a connector that names things after it.
    pub pipeline: String,
    pub results: Vec<(Health, String)>,
}

impl Checkup {
    pub fn pass(&mut self, text: impl Into<String>) {
        self.results.push((Health::Ok, text.into()));
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        self.results.push((Health::Warning, text.into()));
    }

    pub fn fail(&mut self, cause: impl ToString) {
        self.results.push((Health::Failed, cause.to_string()));
    }

    /// Notes a check whose failure does not keep the next from being made.
    pub fn note(&mut self, result: Result<String>) {
        match result {
            Ok(text) => self.pass(text),
            Err(error) => self.fail(error),
        }
    }

    pub fn unchecked(&mut self) -> Result<()> {
        self.warn("not checked: this type has no checks");
        Ok(())
    }
}

/// Finds out, without making anything, whether this user may write the file or directory at
/// `path`, or may create it along with the directories above it.
pub fn ensure_writable(path: &Path) -> Result<()> {
    let refuse = |cause: String| Error::fatal(format!("cannot write {}: {cause}", path.display()));
    let nearest = path.ancestors().find(|above| above.exists()).unwrap_or(Path::new("."));
    if nearest != path && !nearest.is_dir() {
        return Err(refuse(format!("{} is not a directory; change path", nearest.display())));
    }
    let needs =
        if nearest.is_dir() { Access::WRITE_OK | Access::EXEC_OK } else { Access::WRITE_OK };
    access(nearest, needs).map_err(|error| {
        let (cause, nearest) = (std::io::Error::from(error).kind(), nearest.display());
        refuse(format!("{cause}; let this user write to {nearest}, or change path"))
    })
}
