//! What is wrong with a file, and where.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::redact;
use crate::tree::{At, Origin};

/// One error or warning. It never quotes a line of the file, which might hold a password.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// The file, or `--set`. Empty for a document made in memory.
    pub file: String,
    pub line: Option<usize>,
    /// Such as `pipeline.transforms[0].config.path`. Empty for the file as a whole.
    pub key: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file.as_str(), self.line) {
            ("", _) => {}
            (file, Some(line)) => write!(f, "{file}:{line}: ")?,
            (file, None) => write!(f, "{file}: ")?,
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.message)
    }
}

/// Every error of one file, in the order of their lines.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 100;
        let mut lines: Vec<_> = self.0.iter().take(SHOWN).map(Problem::to_string).collect();
        if self.0.len() > SHOWN {
            lines.push(format!("and {} more", self.0.len() - SHOWN));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

impl From<Problems> for faucet_core::Error {
    fn from(problems: Problems) -> Self {
        Self::config(problems.to_string())
    }
}

/// The problems found so far.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    file: String,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// The values read from fields that hold passwords.
    pub secrets: Vec<String>,
    /// Those fields are read as `***`.
    pub masks_secrets: bool,
}

impl Findings {
    pub fn of(path: &Path) -> Self {
        Self { file: path.display().to_string(), ..Self::default() }
    }

    /// An empty list for the same file, to try a reading that may be thrown away.
    pub fn trial(&self) -> Self {
        Self { file: self.file.clone(), masks_secrets: self.masks_secrets, ..Self::default() }
    }

    pub fn keep(&mut self, trial: Self) {
        self.errors.extend(trial.errors);
        self.secrets.extend(trial.secrets);
    }

    pub fn error(&mut self, at: &At<'_>, message: impl AsRef<str>) {
        self.error_at(at.node.origin, &at.key, message);
    }

    pub fn error_at(&mut self, origin: Origin, key: &str, message: impl AsRef<str>) {
        self.errors.push(self.problem(origin, key, message.as_ref()));
    }

    pub fn warn_at(&mut self, origin: Origin, key: &str, message: impl AsRef<str>) {
        self.warnings.push(self.problem(origin, key, message.as_ref()));
    }

    /// Takes in what a config had to say about itself. Such text may quote any of its values.
    pub fn adopt(&mut self, config: &At<'_>, check: faucet_core::Check) {
        if check.errors.is_empty() && check.warnings.is_empty() {
            return;
        }
        let mut hidden = config.node.substituted();
        hidden.extend(self.secrets.iter().map(String::as_str));
        let problem = |finding: &faucet_core::Finding| {
            let (origin, key) = config.locate(&finding.key);
            self.problem(origin, &key, &redact::values(&finding.message, &hidden))
        };
        let errors: Vec<_> = check.errors.iter().map(problem).collect();
        let warnings: Vec<_> = check.warnings.iter().map(problem).collect();
        self.errors.extend(errors);
        self.warnings.extend(warnings);
    }

    /// Takes in why a config's struct could not be made.
    pub fn reject(&mut self, config: &At<'_>, error: faucet_core::Finding) {
        self.adopt(config, faucet_core::Check { errors: vec![error], warnings: Vec::new() });
    }

    pub fn into_problems(mut self) -> Problems {
        self.errors.sort_by_key(|problem| problem.line);
        self.errors.dedup();
        Problems(self.errors)
    }

    fn problem(&self, origin: Origin, key: &str, message: &str) -> Problem {
        let (file, line) = match origin {
            Origin::Line(line) => (self.file.clone(), Some(line)),
            Origin::Override => ("--set".to_owned(), None),
            Origin::Unknown => (self.file.clone(), None),
        };
        Problem { file, line, key: redact::urls(key), message: redact::urls(message) }
    }
}

/// The known name that `written` most likely stands for.
pub(crate) fn closest<'a>(written: &str, known: &[&'a str]) -> Option<&'a str> {
    let written: String = written.to_lowercase().replace('-', "_").chars().take(64).collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&written, name);
    let near = known.iter().filter(|name| distance(name) <= (name.len() / 3).max(1));
    let partial = known.iter().filter(|name| {
        written.len().min(name.len()) >= 4 && (name.contains(&written) || written.contains(**name))
    });
    near.chain(partial).min_by_key(|name| distance(name)).copied()
}

/// What to write in place of an unknown name.
pub(crate) fn advice(written: &str, known: &[&str]) -> String {
    match (closest(written, known), known) {
        (Some(name), _) => format!("did you mean \"{name}\"?"),
        (None, []) => "none is expected here".to_owned(),
        (None, [only]) => format!("expected {only}"),
        (None, _) => format!("expected one of {}", known.join(", ")),
    }
}
