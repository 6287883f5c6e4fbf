//! The source's settings.

use std::path::Path;

use faucet_common_files::csv::{Dialect, Quote, Symbol};
use faucet_common_files::{Charset, Compression, Format, paths};
use faucet_common_objects::S3Options;
use faucet_core::record::ValueFormat;
use faucet_core::{
    Check, Checkup, Result, Source, SourceConfig, SourceContext, SourceFacts, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::Objects;
use crate::pipe;
use crate::source::{self, FileSource};

/// Reads files, objects in S3 or standard input: JSON Lines, JSON, CSV, TSV, Parquet, lines of text
/// or archived messages.
///
/// With `pipeline.state`, a rerun goes on after the last row that was settled, and reads a
/// replaced file from its start.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSourceConfig {
    /// A file, a glob such as `in/**/*.csv` whose matches are read in the order of their names,
    /// or `-` for standard input. A file or glob may start with `s3://bucket/`.
    #[schemars(length(min = 1))]
    pub path: String,
    /// For a path that starts with `s3://`. It needs the feature `s3`.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Options>,
    /// What the file holds.
    #[serde(default)]
    pub format: Format,
    /// How the file is compressed.
    #[serde(default)]
    pub compression: Compression,
    /// The encoding of a file with no byte-order mark, such as `windows-1252`. UTF-8 if unset.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none", example = &"windows-1252")]
    pub encoding: Option<Charset>,
    /// For CSV and TSV. Cells stay text until a `cast` step.
    #[serde(default)]
    pub csv: CsvOptions,
    /// For `format: messages`: how an archived body is read when a step or sink looks inside it.
    #[serde(default)]
    pub value_format: ValueFormat,
    /// The most rows in one batch. With 0, as many as one read brings.
    #[serde(default = "default_batch_size")]
    pub batch_size: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CsvOptions {
    /// The character between cells. If unset, the comma, semicolon, tab or bar that the first row
    /// uses, or the one that a `sep=` line names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<Symbol>,
    /// The character around a cell that holds a delimiter or a line break, or `none` if quotes
    /// are plain text. If unset, `"`, or `none` with `backslash_escapes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quote: Option<Quote>,
    /// Read `\N` as null and undo escapes such as `\\`, `\t` and `\n`, as MySQL and Postgres write them.
    pub backslash_escapes: bool,
    /// Whether the first row names the columns. If not, they are `column_0`, `column_1` and so on.
    pub has_headers: bool,
    /// How many lines to pass over above the first row, empty ones included.
    pub skip_rows: u64,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: None,
            quote: None,
            backslash_escapes: false,
            has_headers: true,
            skip_rows: 0,
        }
    }
}

impl CsvOptions {
    pub(crate) fn dialect(&self, format: Format) -> Dialect {
        let usual = (!self.backslash_escapes).then_some(Symbol::QUOTE);
        let quote = self.quote.map_or(usual, |quote| quote.0);
        Dialect { escapes: self.backslash_escapes, ..Dialect::new(format, self.delimiter, quote) }
    }
}

fn default_batch_size() -> usize {
    1000
}

impl FileSourceConfig {
    pub fn new(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            s3: None,
            format: Format::default(),
            compression: Compression::default(),
            encoding: None,
            csv: CsvOptions::default(),
            value_format: ValueFormat::Auto,
            batch_size: default_batch_size(),
        }
    }
}

#[async_trait]
impl SourceConfig for FileSourceConfig {
    fn check(&self, check: &mut Check) {
        let format = match self.format.of(Path::new(&self.path)) {
            Ok(format) => format,
            Err(problem) => return check.error("path", problem),
        };
        let is_built = cfg!(feature = "parquet");
        format.check_parquet(self.path.as_ref(), self.encoding.is_some(), is_built, check);
        S3Options::check(self.s3.as_ref(), &self.path, check);
        self.csv.dialect(format).check(check);
        let may_vary = self.format == Format::Auto && paths::is_glob(&self.path);
        if self.csv != CsvOptions::default() && !format.is_table() && !may_vary {
            check.error("csv", "these settings are for CSV and TSV; set format, or remove them");
        }
        if self.value_format != ValueFormat::Auto && format != Format::Messages {
            check.error("value_format", "it is for format: messages; set format, or remove it");
        }
        if let Some(schema) = self.value_format.schema() {
            schema.check(check);
        }
    }

    fn facts(&self) -> SourceFacts {
        let path = Path::new(&self.path);
        SourceFacts {
            rereadable: !pipe::is_pipe(path),
            repeatable: pipe::is_redirected_file(path),
            messages: self.format.of(path) == Ok(Format::Messages),
            reads: vec![paths::uri(&self.path)],
            ..SourceFacts::default()
        }
    }

    async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        let files = Objects::find(self).await?.map(|objects| objects.names());
        checkup.pass(match files.map_or_else(|| source::find(&self.path), Ok)?.len() {
            _ if !paths::is_glob(&self.path) => format!("{} can be read", self.path),
            files => format!("the files that match {} can be read: {files}", self.path),
        });
        Ok(())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(FileSource::open(self.clone(), context).await?))
    }
}
