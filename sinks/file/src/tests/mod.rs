mod appending;
mod formats;
mod replacing;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use faucet_common_files::{Compression, read_text};
use faucet_core::record::Position;
use faucet_core::{Check, Record, SinkConfig, SourceFacts, Upstream};
use faucet_testkit::conformance::SinkFixture;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::FileSinkConfig;
use crate::encoder::{Encoder, Group};
use crate::target::Target;

/// An output in a directory of its own.
struct Output {
    directory: TempDir,
    config: FileSinkConfig,
    upstream: Upstream,
}

struct Writer(Box<dyn Target>, Encoder);

impl Output {
    /// Behind a source that can be read again.
    fn new(name: &str, mut settings: Value) -> Self {
        let directory = TempDir::new().unwrap();
        settings["path"] = json!(directory.path().join(name));
        let config = serde_json::from_value(settings).unwrap();
        let source = SourceFacts { rereadable: true, ..SourceFacts::default() };
        let upstream = Upstream { sources: vec![source], ..Upstream::default() };
        Self { directory, config, upstream }
    }

    /// Behind a source that lets go of its rows.
    fn draining(name: &str, settings: Value) -> Self {
        let mut output = Self::new(name, settings);
        output.upstream.sources[0].consumes = true;
        output
    }

    /// Behind a pipe, or any source that says nothing of itself.
    fn piped(name: &str, settings: Value) -> Self {
        let mut output = Self::new(name, settings);
        output.upstream.sources[0] = SourceFacts::default();
        output
    }

    fn path(&self) -> &Path {
        Path::new(&self.config.path)
    }

    fn at(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn holding(self, bytes: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(), bytes).unwrap();
        self
    }

    fn open(&self) -> Result<Writer, String> {
        let mut check = Check::default();
        self.config.check(&self.upstream, &mut check);
        if let Some(finding) = check.errors.pop() {
            return Err(format!("{}: {}", finding.key, finding.message));
        }
        let config = self.config.resolved().unwrap();
        let mut encoder = Encoder::new(&config);
        let monitor = faucet_core::Monitor::new("test", "file", "sink");
        let target = crate::open::open(&config, &self.upstream, &monitor, &mut encoder);
        Ok(Writer(target.map_err(|error| error.to_string())?, encoder))
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        let problem = self.open().err().unwrap_or_default();
        assert!(problem.contains(cause), "{cause:?} is not in {problem:?}");
    }

    /// A whole run. Returns the indexes of the rows that failed.
    fn run(&self, rows: &[&str]) -> Vec<usize> {
        let mut writer = self.open().unwrap();
        let failed = writer.write(rows);
        writer.finish().unwrap();
        failed
    }

    fn fail_after(&self, rows: &[&str]) {
        let mut writer = self.open().unwrap();
        writer.write(rows);
        writer.0.abandon(&mut writer.1);
    }

    fn text(&self) -> String {
        text_of(self.path())
    }

    /// The name and text of everything in the directory.
    fn files(&self) -> Vec<String> {
        let describe = |entry: fs::DirEntry| {
            format!("{}: {}", entry.file_name().display(), text_of(&entry.path()))
        };
        let mut files: Vec<_> =
            self.directory.path().read_dir().unwrap().flatten().map(describe).collect();
        files.sort();
        files
    }
}

fn text_of(path: &Path) -> String {
    let mut text = String::new();
    let file = fs::File::open(path).unwrap();
    read_text(file, Compression::Auto.of(path), None).unwrap().read_to_string(&mut text).unwrap();
    text
}

impl Writer {
    fn write(&mut self, rows: &[&str]) -> Vec<usize> {
        let record = |row: &&str| Record::from_json(row.to_string(), Position::row(1));
        self.write_records(&rows.iter().map(record).collect::<Vec<_>>())
    }

    fn write_records(&mut self, records: &[Record]) -> Vec<usize> {
        let mut group = Group::new(records);
        self.0.write(&mut self.1, &mut group).unwrap();
        group.failed.iter().map(|(index, _)| *index).collect()
    }

    fn finish(mut self) -> std::io::Result<()> {
        self.0.finish(&mut self.1)
    }
}

impl SinkFixture for Output {
    fn config(&self) -> impl SinkConfig {
        self.config.clone()
    }

    async fn read_back(&mut self, _: usize) -> Vec<String> {
        self.text().lines().map(Into::into).collect()
    }
}

faucet_testkit::sink_conformance!(lines, Output::new("out.jsonl", json!({})));
faucet_testkit::sink_conformance!(gzip, Output::new("out.jsonl.gz", json!({})));
faucet_testkit::sink_conformance!(zstd_frames, Output::new("out.jsonl.zst", json!({})));
