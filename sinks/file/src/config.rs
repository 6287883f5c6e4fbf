//! The sink's settings.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use faucet_common_files::csv::{Dialect, Symbol};
use faucet_common_files::{Charset, Compression, Format, paths};
use faucet_common_objects::S3Options;
use faucet_core::{Check, Error, Result, Seconds, Upstream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::archive::unknown_mark;
use crate::names::{Names, PART, STDOUT, is_stream};

pub const EXISTS: &str = "it exists, and if_exists is error; move it away, or change if_exists";

/// Writes files, objects in S3 or standard output: JSON Lines, JSON, CSV, TSV, Parquet, lines of
/// text or archived messages.
///
/// Rows are synced to disk, or uploaded, before their source lets go of them.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSinkConfig {
    /// The file, `s3://bucket/key`, or `-` for standard output. Missing directories are made. It
    /// may hold `{date}` and `{hour}`, in UTC, and `{{ field }}`.
    #[schemars(length(min = 1))]
    pub path: String,
    /// The field that gives `{date}` and `{hour}`: ISO 8601 text, or a count of seconds or their
    /// fractions from 1970. If unset, the clock gives them.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub time_field: Option<faucet_core::Path>,
    /// For a path that starts with `s3://`. It needs the feature `s3`.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Options>,
    /// What to write.
    #[serde(default)]
    pub format: Format,
    /// How to compress it.
    #[serde(default)]
    pub compression: Compression,
    /// An encoding other than UTF-8, such as `windows-1252` or `utf-16le`. A row with a character
    /// that it lacks is a row error.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Charset>,
    /// What becomes of a file that is there already. If unset, `replace` when the sources would
    /// give the same rows again; `append` behind a queue, a pipe or a saved position, and for a DLQ.
    pub if_exists: Option<IfExists>,
    /// Start a new file after this many records. Each has a number, as in `out-00001.jsonl`, or in
    /// an archive a unique id. `{part}` in the name says where.
    #[schemars(range(min = 1), example = 100_000)]
    pub max_records_per_file: Option<u64>,
    /// Start a new file before one would pass this size, counted before compression.
    #[schemars(range(min = 1))]
    pub max_bytes_per_file: Option<u64>,
    /// Complete a file this long after its first row. If unset, parts that are Parquet, in S3 or
    /// under a template get 60, or 5 if their source is HTTP or Postgres. Others have no limit.
    #[schemars(example = 300)]
    pub max_seconds_per_file: Option<Seconds>,
    /// For CSV and TSV.
    #[serde(default)]
    pub csv: CsvOptions,
    /// The most rows in one write and sync. With 0, each batch from the pipeline is one write.
    #[serde(default = "default_batch_size")]
    pub batch_size: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfExists {
    /// Add to it.
    Append,
    /// Put the new file in its place once the run has ended well.
    Replace,
    /// Refuse to start.
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CsvOptions {
    /// The character between cells. If unset, that of the file being appended to, else a comma.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<Symbol>,
    /// The character around a cell that holds a delimiter or a line break.
    pub quote: Symbol,
    /// Whether each file starts with the names of the columns.
    pub has_headers: bool,
    /// The columns. If unset, those of the file being appended to, else the first record's fields.
    /// A field with no column is a row error.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub columns: Option<Vec<String>>,
    /// Put an apostrophe before text that a spreadsheet would run as a formula.
    pub escape_formulas: bool,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: None,
            quote: Symbol::QUOTE,
            has_headers: true,
            columns: None,
            escape_formulas: true,
        }
    }
}

impl CsvOptions {
    pub(crate) fn dialect(&self, format: Format) -> Dialect {
        Dialect::new(format, self.delimiter, Some(self.quote))
    }
}

/// Enough to make a sync cheap. Twice as many take a run of small records past 64 MiB.
fn default_batch_size() -> usize {
    6000
}

impl FileSinkConfig {
    pub fn new(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            time_field: None,
            s3: None,
            format: Format::default(),
            compression: Compression::default(),
            encoding: None,
            if_exists: None,
            max_records_per_file: None,
            max_bytes_per_file: None,
            max_seconds_per_file: None,
            csv: CsvOptions::default(),
            batch_size: default_batch_size(),
        }
    }

    /// These settings with the format and compression that the file's name implies.
    pub(crate) fn resolved(&self) -> Result<Self> {
        let path = Path::new(&self.path);
        let format = self.format.of(path).map_err(Error::config)?;
        let is_inside = format == Format::Parquet;
        let compression = if is_inside { self.compression } else { self.compression.of(path) };
        Ok(Self { format, compression, ..self.clone() })
    }

    /// Those of its files that exist, oldest first.
    pub fn files(&self) -> Vec<PathBuf> {
        let names = self.names();
        names.existing().unwrap_or_default().into_iter().map(|number| names.part(number)).collect()
    }

    pub(crate) fn names(&self) -> Names {
        Names::new(Path::new(&self.path), self.rolls())
    }

    /// Whether rows go into the file itself, rather than into one that takes its place at the end.
    pub(crate) fn appends(&self, upstream: &Upstream) -> bool {
        let can_append = || {
            let mut check = Check::default();
            self.check_appendable(
                self.format.of(Path::new(&self.path)).unwrap_or_default(),
                &mut check,
            );
            check.errors.is_empty()
        };
        match self.if_exists.filter(|_| !upstream.is_late()) {
            _ if upstream.is_dlq || upstream.lets_go() => true,
            None => upstream.is_only_copy() && can_append(),
            Some(choice) => choice == IfExists::Append,
        }
    }

    /// Why the run must not start if the file is there already.
    pub(crate) fn objection_to_existing(&self, upstream: &Upstream) -> Option<&'static str> {
        match self.if_exists.filter(|_| !upstream.is_late()) {
            Some(IfExists::Error) => Some(EXISTS),
            None if upstream.is_only_copy() && !self.appends(upstream) => Some(
                "it exists, may hold rows that the source cannot give again, and cannot be appended to in this format; move it away, or set if_exists: replace",
            ),
            _ => None,
        }
    }

    /// The encoding, unless it is UTF-8.
    pub(crate) fn foreign_encoding(&self) -> Option<Charset> {
        self.encoding.filter(|charset| charset.0 != encoding_rs::UTF_8)
    }

    pub(crate) fn rolls(&self) -> bool {
        self.max_records_per_file.is_some() || self.max_bytes_per_file.is_some()
    }

    pub(crate) fn check_keys(&self, upstream: &Upstream, check: &mut Check) {
        let path = Path::new(&self.path);
        let format = match self.format.of(path) {
            Ok(format) => format,
            Err(problem) => return check.error("path", problem),
        };
        self.check_format(format, upstream, check);
        format.check_parquet(path, self.encoding.is_some(), cfg!(feature = "parquet"), check);
        S3Options::check(self.s3.as_ref(), &self.path, check);
        if self.time_field.is_some() && self.template().is_ok_and(|path| !path.has_time()) {
            check.error("time_field", "it gives {date} and {hour}, and path has neither");
        }
        if let Some(mark) = unknown_mark(&self.path) {
            check.warn("path", format!("{mark} is kept as it is; only {{date}}, {{hour}}, {{part}} and {{{{ field }}}} are filled in"));
        }
        match is_stream(path) {
            true if format == Format::Parquet => {
                check.error("path", "Parquet is read from its end, so it needs a file; name one")
            }
            true => self.check_stream(check),
            false if self.is_archive() => self.check_archive(format, upstream, check),
            false => self.check_file(format, upstream, check),
        }
        self.check_loop(upstream, check);
    }

    fn check_format(&self, format: Format, upstream: &Upstream, check: &mut Check) {
        if upstream.is_dlq && format != Format::Jsonl {
            check.error("format", "a DLQ file is JSON Lines; name it .jsonl, or set format: jsonl");
        } else if format == Format::Messages
            && !upstream.sources.iter().all(|source| source.messages)
        {
            check.error("format", "messages is for records from a broker or an archive; use jsonl");
        }
        match self.foreign_encoding() {
            Some(_) if upstream.is_dlq || format == Format::Messages => {
                check.error("encoding", "a DLQ or an archive must hold any text, so it is UTF-8");
            }
            Some(Charset(encoding)) if encoding == encoding_rs::ISO_2022_JP => {
                check.error("encoding", "iso-2022-jp can be read but not written; use shift_jis");
            }
            _ => {}
        }
        if !format.is_table() && self.csv != CsvOptions::default() {
            check.error("csv", "these settings are for CSV and TSV; set format, or remove them");
        }
        self.csv.dialect(format).check(check);
        let mut seen = HashSet::new();
        if let Some(name) = self.csv.columns.iter().flatten().find(|name| !seen.insert(*name)) {
            check.error("csv.columns", format!("{name:?} is there twice"));
        }
    }

    fn check_stream(&self, check: &mut Check) {
        if self.rolls() || self.max_seconds_per_file.is_some() {
            check.error(
                "path",
                "only files can roll; name a file, or remove the max_*_per_file keys",
            );
        }
        if self.if_exists.is_some() {
            check.warn("if_exists", "it has no effect on standard output, a pipe or a device");
        }
    }

    fn check_file(&self, format: Format, upstream: &Upstream, check: &mut Check) {
        let name = Path::new(&self.path).file_name().filter(|_| !self.path.ends_with('/'));
        match name.map(|name| name.to_string_lossy().contains(PART)) {
            None => check.error("path", "this is a directory; add the file's name"),
            Some(numbered) if self.path.contains(PART) && !(numbered && self.rolls()) => check.error(
                "path",
                "{part} belongs in the file's own name, and needs max_records_per_file, max_bytes_per_file or max_seconds_per_file",
            ),
            Some(_) => {}
        }
        match self.if_exists.filter(|_| !upstream.is_late()) {
            Some(IfExists::Replace | IfExists::Error) if upstream.is_dlq => {
                check.error("if_exists", "a DLQ always appends; remove this key");
            }
            Some(IfExists::Replace) if upstream.lets_go() => check.error(
                "if_exists",
                "replace would lose the rows of earlier runs, which the source has let go of; use append or error",
            ),
            _ => {}
        }
        if self.appends(upstream) && !upstream.is_dlq {
            self.check_appendable(format, check);
        }
    }

    fn check_appendable(&self, format: Format, check: &mut Check) {
        if format == Format::Json {
            check.error("format", "this run appends, and a JSON array cannot be added to safely; name the file .jsonl, or set format: jsonl");
        }
        if self.foreign_encoding().is_some_and(|charset| !charset.0.is_single_byte()) {
            check.error(
                "encoding",
                "this run appends, which is safe only in UTF-8 or a single-byte encoding",
            );
        }
        self.check_cell_order(format, check);
    }

    /// For a run that adds to what earlier runs wrote.
    pub(crate) fn check_cell_order(&self, format: Format, check: &mut Check) {
        if format.is_table() && !self.csv.has_headers && self.csv.columns.is_none() {
            check.error("csv.has_headers", "this run appends, and with no header the next could order the cells differently; set csv.columns");
        }
    }

    fn check_loop(&self, upstream: &Upstream, check: &mut Check) {
        let written = match self.path == paths::STANDARD {
            true => vec![STDOUT.into()],
            false if self.is_archive() => vec![self.example(upstream).into()],
            false => self.names().touched(),
        };
        let is_read = |file: &&PathBuf| upstream.reads().any(|uri| paths::feeds(file, uri));
        if let Some(file) = written.iter().find(is_read) {
            let file = file.display();
            check.error("path", format!("the pipeline would feed its own input, as a source reads {file}; write elsewhere"));
        }
    }
}

/// Whether a row, once written, may exist nowhere else.
pub(crate) fn must_keep(upstream: &Upstream) -> bool {
    upstream.is_dlq || upstream.is_only_copy()
}
