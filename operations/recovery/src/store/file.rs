//! A DLQ file as a store. Nothing that a run does to it takes effect before [`Opened::commit`].

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use bytes::Bytes;
use faucet_common_files::{Compression, Lines, Rewrite, paths};
use faucet_core::policy::Limits;
use faucet_core::record::{Decoding, Metadata, Origin, Position, ValueFormat};
use faucet_core::{
    Ack, Batch, Error, Receipt, Record, Result, Sink, SinkConfig, SinkContext, Source,
    SourceConfig, SourceContext, SourceFacts, async_trait, cause,
};
use tokio::task::block_in_place;

use crate::lock;
use crate::run::{Ends, Sorter};

const BATCH_ROWS: usize = 1000;

#[derive(Debug, Clone)]
pub struct DlqFile {
    pub path: PathBuf,
    pub compression: Compression,
}

impl DlqFile {
    pub fn new(path: PathBuf, compression: Compression) -> Self {
        Self { compression: compression.of(&path), path }
    }

    /// Shows each line to the sorter, and changes nothing.
    pub fn look(&self, sorter: &mut dyn Sorter) -> Result<()> {
        let mut lines =
            Lines::open(&self.path, self.compression).map_err(|e| self.failed("read", &e))?;
        let origin = self.origin();
        while let Some((number, line)) = lines.next_line().map_err(|e| self.failed("read", &e))? {
            sorter.sort(&stored(line, Position::new(&origin, number)));
        }
        Ok(())
    }

    pub fn open(&self) -> Result<Opened> {
        let on_wait = || tracing::info!("waiting for another replay of {self} to end");
        let begun = block_in_place(|| Rewrite::begin(&self.path, self.compression, on_wait));
        let (rewrite, lines) = begun.map_err(|error| self.failed("replay", &error))?;
        Ok(Opened(Arc::new(Shared {
            file: self.clone(),
            lines: Mutex::new(Some(lines)),
            rewrite: Mutex::new(Some(rewrite)),
            unsettled: Mutex::default(),
        })))
    }

    fn origin(&self) -> Arc<Origin> {
        Arc::new(Origin::File { file: self.to_string() })
    }

    fn failed(&self, verb: &str, error: &io::Error) -> Error {
        Error::fatal(format!("cannot {verb} {self}: {}", cause(error)))
    }
}

impl fmt::Display for DlqFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

fn stored(line: Bytes, position: Position) -> Record {
    let decoding = Decoding::new(ValueFormat::Bytes, &Limits::default());
    Record::from_body(line, decoding, Metadata::None, position)
}

#[derive(Clone)]
pub struct Opened(Arc<Shared>);

/// After an error `lines` or `rewrite` is gone, so that no file with a line missing is committed.
struct Shared {
    file: DlqFile,
    lines: Mutex<Option<Lines>>,
    rewrite: Mutex<Option<Rewrite>>,
    /// The lines that the engine holds, by number.
    unsettled: Mutex<BTreeMap<u64, Bytes>>,
}

impl Opened {
    pub fn ends(&self) -> Ends {
        Ends { source: Arc::new(self.clone()), sink: Arc::new(self.clone()) }
    }

    /// Takes the settled lines out of the file. Those that are unsettled or unread stay.
    pub fn commit(&self) -> Result<()> {
        let commit = || {
            loop {
                let unsettled = std::mem::take(&mut *lock(&self.0.unsettled));
                self.keep(unsettled.values())?;
                if self.next_lines(BATCH_ROWS)?.is_empty() {
                    break;
                }
            }
            lock(&self.0.rewrite).take().ok_or_else(failed_before)?.commit()
        };
        block_in_place(commit).map_err(|error| {
            let failure = self.0.file.failed("take the delivered rows out of", &error);
            Error::fatal(format!(
                "{failure}; none is lost, but another replay would send them again"
            ))
        })
    }

    /// Removes an uncommitted draft now. A task of the run may keep a handle until the process exits.
    pub fn close(self) {
        lock(&self.0.rewrite).take();
    }

    /// Reads lines, which are unsettled from then on.
    fn next_lines(&self, most: usize) -> io::Result<Vec<(u64, Bytes)>> {
        let read = using(&self.0.lines, |lines| {
            let (mut read, mut bytes) = (Vec::new(), 0);
            while read.len() < most
                && bytes < Batch::TARGET_BYTES
                && let Some((number, line)) = lines.next_line()?
            {
                bytes += line.len();
                read.push((number, line));
            }
            Ok(read)
        })?;
        lock(&self.0.unsettled).extend(read.iter().cloned());
        Ok(read)
    }

    fn keep<'a>(&self, lines: impl IntoIterator<Item = &'a Bytes>) -> io::Result<()> {
        using(&self.0.rewrite, |rewrite| rewrite.keep(lines))
    }
}

/// Works on a value, and discards it if that fails.
fn using<T, R>(
    slot: &Mutex<Option<T>>,
    work: impl FnOnce(&mut T) -> io::Result<R>,
) -> io::Result<R> {
    let mut slot = lock(slot);
    let result = work(slot.as_mut().ok_or_else(failed_before)?);
    result.inspect_err(|_| *slot = None)
}

fn failed_before() -> io::Error {
    io::Error::other("it could not be read or copied whole")
}

impl fmt::Debug for Opened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Opened").field(&self.0.file).finish()
    }
}

#[async_trait]
impl SourceConfig for Opened {
    fn facts(&self) -> SourceFacts {
        SourceFacts { reads: vec![paths::uri(&self.0.file.to_string())], ..SourceFacts::default() }
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(Reading { opened: self.clone(), context }))
    }
}

struct Reading {
    opened: Opened,
    context: SourceContext,
}

#[async_trait]
impl Source for Reading {
    async fn read(&mut self) -> Result<Option<Batch>> {
        if self.context.stop.is_cancelled() {
            return Ok(None);
        }
        let shared = Arc::clone(&self.opened.0);
        let lines = block_in_place(|| self.opened.next_lines(self.context.batch_rows(BATCH_ROWS)));
        let lines = lines.map_err(|error| shared.file.failed("read", &error))?;
        let origin = shared.file.origin();
        let (numbers, rows): (Vec<_>, Vec<_>) = lines
            .into_iter()
            .map(|(number, line)| (number, Ok(stored(line, Position::new(&origin, number)))))
            .unzip();
        let ack = Ack::rows(move |settled| {
            let mut unsettled = lock(&shared.unsettled);
            for number in &numbers[settled] {
                unsettled.remove(number);
            }
        });
        Ok((!rows.is_empty()).then(|| Batch::new(rows, ack)))
    }
}

#[async_trait]
impl SinkConfig for Opened {
    async fn open(&self, _: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Sink for Opened {
    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let kept = block_in_place(|| self.keep(records.iter().map(Record::payload)));
        kept.map_err(|error| self.0.file.failed("write a new copy of", &error))?;
        Ok(Receipt::delivered())
    }
}
