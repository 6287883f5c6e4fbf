//! Text that must not be shown.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A password or token. It has no `Display`, and its `Debug` is a mask.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Written")]
pub struct Secret {
    text: String,
    files: Vec<FilePart>,
}

/// A stretch of a secret's text that came from a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePart {
    pub path: PathBuf,
    pub start: usize,
    pub end: usize,
}

/// The config loader hands over the second form where the pipeline file had `${file:…}`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text")]
enum Written {
    Text(String),
    FromFiles { text: String, files: Vec<FilePart> },
}

impl From<Written> for Secret {
    fn from(written: Written) -> Self {
        match written {
            Written::Text(text) => Self::new(text),
            Written::FromFiles { text, files } => Self { text, files },
        }
    }
}

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), files: Vec::new() }
    }

    /// The text as it was when the config was loaded.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Whether [`Self::current`] may change. A login that is refused may then work later.
    pub fn can_rotate(&self) -> bool {
        !self.files.is_empty()
    }

    /// The secret with its files read anew. Call it for each connection. A file that cannot be
    /// read counts as unchanged since the start.
    #[must_use]
    pub fn current(&self) -> Self {
        let (mut text, mut from) = (String::new(), 0);
        for FilePart { path, start, end } in &self.files {
            match (std::fs::read_to_string(path), self.text.get(from..*start)) {
                (Ok(new), Some(before)) => {
                    text.extend([
                        before,
                        new.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']),
                    ]);
                    from = *end;
                }
                (Err(error), _) => tracing::warn!(
                    "cannot read {} again: {}; using what it held at the start",
                    path.display(),
                    crate::cause(&error)
                ),
                (Ok(_), None) => {}
            }
        }
        Self::new(text + self.text.get(from..).unwrap_or_default())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("\"***\"")
    }
}

impl JsonSchema for Secret {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "writeOnly": true})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_is_read_anew_unless_it_is_gone() {
        let directory = tempfile::tempdir().unwrap();
        let part = |name, start, end| FilePart { path: directory.path().join(name), start, end };
        let files = vec![part("user", 2, 5), part("password", 6, 9), part("host", 10, 12)];
        let secret = Secret { text: "//ann:old@mq/".to_owned(), files };
        std::fs::write(directory.path().join("user"), "bo\r\n").unwrap();
        std::fs::write(directory.path().join("host"), "broker\n").unwrap();
        assert_eq!(secret.current().expose(), "//bo:old@broker/");
    }
}
