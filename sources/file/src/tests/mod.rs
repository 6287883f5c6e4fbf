mod dumps;
mod formats;
mod resuming;

use std::path::PathBuf;

use faucet_common_files::Compression;
use faucet_core::policy::Limits;
use faucet_core::{Row, SourceConfig};
use faucet_testkit::conformance::SourceFixture;
use faucet_testkit::json_lines;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::FileSourceConfig;
use crate::bookmark::Bookmark;
use crate::reader::Opener;

/// One input file.
struct Input {
    path: PathBuf,
    config: FileSourceConfig,
    limits: Limits,
    _directory: TempDir,
}

/// What one pass over a file gave.
#[derive(Default)]
struct Pass {
    rows: Vec<Row>,
    /// One for each row.
    bookmarks: Vec<Bookmark>,
    error: Option<String>,
}

impl Input {
    fn new(name: &str, mut settings: Value) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join(name);
        settings["path"] = json!(path);
        let config = serde_json::from_value(settings).unwrap();
        Self { path, config, limits: Limits::default(), _directory: directory }
    }

    /// Compresses the text if the file's name asks for it.
    fn write(&self, text: impl AsRef<[u8]>) -> &Self {
        std::fs::write(&self.path, Compression::Auto.of(&self.path).pack(text.as_ref()).unwrap())
            .unwrap();
        self
    }

    fn read(&self, from: Option<Bookmark>) -> Pass {
        let mut pass = Pass::default();
        pass.error = self.read_into(&mut pass, from).err().map(|error| error.to_string());
        pass
    }

    fn read_into(&self, pass: &mut Pass, from: Option<Bookmark>) -> faucet_core::Result<()> {
        let (config, limits) = (self.config.clone(), self.limits);
        let opener = Opener {
            config,
            limits,
            stop: Default::default(),
            keeps_position: true,
            objects: None,
        };
        let mut reader = match from {
            Some(bookmark) => opener.resume(&self.path, bookmark)?,
            None => opener.open(&self.path)?,
        };
        while let Some((rows, offsets)) = reader.next(3)? {
            let marks = offsets.into_marks();
            pass.bookmarks.extend((1..=rows.len()).map(|count| marks.after(count)));
            pass.rows.extend(rows);
        }
        Ok(())
    }
}

impl Pass {
    /// Each row's payload, after `!` if it was rejected.
    fn texts(&self) -> Vec<String> {
        let text = |row: &Row| match row {
            Ok(record) => String::from_utf8(record.payload().to_vec()).unwrap(),
            Err(rejected) => format!("!{}", rejected.record.payload().escape_ascii()),
        };
        self.rows.iter().map(text).collect()
    }

    fn lines(&self) -> Vec<u64> {
        let record = |row: &Row| row.clone().unwrap_or_else(|rejected| rejected.record);
        self.rows.iter().map(|row| record(row).position.at).collect()
    }

    /// The first row error, or else the error that ended the pass.
    fn problem(&self) -> String {
        let rejected = self.rows.iter().find_map(|row| row.as_ref().err());
        rejected.map(|row| row.error.message.clone()).or(self.error.clone()).unwrap_or_default()
    }

    fn end(&self) -> Option<Bookmark> {
        self.bookmarks.last().copied()
    }
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

impl SourceFixture for Input {
    fn config(&self) -> impl SourceConfig {
        self.config.clone()
    }

    async fn seed(&mut self, rows: &[String]) {
        match self.path.extension().unwrap() == "json" {
            true => self.write(format!("[{}]", rows.join(","))),
            false => self.write(json_lines(rows)),
        };
    }
}

faucet_testkit::source_conformance!(lines, Input::new("in.jsonl", json!({})));
faucet_testkit::source_conformance!(gzip, Input::new("in.jsonl.gz", json!({})));
faucet_testkit::source_conformance!(array, Input::new("in.json", json!({})));
