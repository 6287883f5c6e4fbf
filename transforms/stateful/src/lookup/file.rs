//! Rows from a file, read once by the file source.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bytes::Bytes;
use faucet_core::policy::Retry;
use faucet_core::record::Position;
use faucet_core::{
    Check, Checkup, Ending, Error, Limits, Monitor, Record, Result, SourceConfig, SourceContext,
    async_trait,
};
use faucet_source_file::{Charset, Compression, CsvOptions, FileSourceConfig, Format};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Answer, Table, Term};
use crate::Key;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct FileTable {
    /// A file, or a glob such as `customers/*.csv`.
    #[schemars(length(min = 1))]
    pub path: String,
    /// Where a row has its key: in a file a path or template, in a table a column with an index.
    pub key: Key,
    /// What the file holds.
    #[serde(default)]
    pub format: Format,
    /// How the file is compressed.
    #[serde(default)]
    pub compression: Compression,
    /// The encoding of a file with no byte-order mark, such as `windows-1252`. UTF-8 if unset.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Charset>,
    /// For CSV and TSV. Cells are text.
    #[serde(default)]
    pub csv: CsvOptions,
}

/// The rows by their keys, of which numbers are in their plain spelling.
#[derive(Default)]
pub(super) struct Index(HashMap<String, Row>);

struct Row {
    json: Bytes,
    has_number_key: bool,
    position: Position,
}

impl FileTable {
    fn source(&self) -> FileSourceConfig {
        let Self { format, compression, encoding, csv, .. } = *self;
        FileSourceConfig { format, compression, encoding, csv, ..FileSourceConfig::new(&self.path) }
    }

    pub(super) fn check(&self, check: &mut Check) {
        match self.path.as_str() {
            "-" => check.error("path", "a lookup cannot read standard input; name a file"),
            _ => self.source().check(check),
        }
    }

    pub(super) async fn examine(&self, checkup: &mut Checkup) -> Result<()> {
        match self.load(Limits::default()).await?.0.len() {
            0 => checkup.warn(format!("{} has no rows, so no key will be found", self.path)),
            rows => checkup.pass(format!("{} can be read, and has keys: {rows}", self.path)),
        }
        Ok(())
    }

    pub(super) async fn load(&self, limits: Limits) -> Result<Index> {
        let context = SourceContext {
            stop: Default::default(),
            exit: Default::default(),
            limit: None,
            limits: Limits { records_per_second: None, ..limits },
            retry: Retry::default(),
            state: None,
            held_rows: 0,
            needs_ids: false,
            monitor: Monitor::new("", "file", "lookup"),
        };
        let (mut source, mut index) = (self.source().open(context).await?, Index::default());
        while let Some(batch) = source.read().await? {
            for row in batch.rows {
                let record = row.map_err(|bad| faulty(&bad.record, &bad.error.message))?;
                index.insert(&self.key, &record)?;
            }
        }
        source.close(Ending::Finished).await?;
        Ok(index)
    }
}

fn faulty(record: &Record, why: &str) -> Error {
    Error::fatal(format!("{}: {why}", record.position))
}

impl Index {
    fn insert(&mut self, key: &Key, record: &Record) -> Result<()> {
        let view = record.view();
        let json = view.fields().map_err(|error| faulty(record, &error.message))?;
        let term = Term::of(key, &view).map_err(|error| faulty(record, &error.message))?;
        let term = term.ok_or_else(|| {
            faulty(record, &format!("the row has no {key}; check from.config.key"))
        })?;
        let plain = term.is_number.then(|| term.plain_number()).flatten();
        match self.0.entry(plain.unwrap_or(term.text)) {
            Entry::Vacant(place) => place.insert(Row {
                json: Bytes::copy_from_slice(json.bytes()),
                has_number_key: term.is_number,
                position: record.position.clone(),
            }),
            Entry::Occupied(first) => {
                let first = &first.get().position;
                let why = format!("its {key} repeats that of {first}; a key must have one row");
                return Err(faulty(record, &why));
            }
        };
        Ok(())
    }

    /// Two texts meet only if they are spelled alike: `"1.10"` is not `"1.1"`.
    fn get(&self, term: &Term) -> Option<&Row> {
        let by_value =
            || self.0.get(&term.plain_number()?).filter(|row| term.is_number || row.has_number_key);
        self.0.get(&term.text).or_else(by_value)
    }
}

#[async_trait]
impl Table for Index {
    async fn find(&mut self, terms: &[&Term]) -> Result<Vec<Answer>> {
        Ok(terms.iter().map(|term| Ok(self.get(term).map(|row| row.json.clone()))).collect())
    }
}
