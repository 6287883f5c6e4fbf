//! Files that are written once, whole: parts by date or by field, Parquet, and objects in S3.
//!
//! Each row joins the open part of its series. A part's rows wait in memory, and then in a spool,
//! until it is complete. Only once it is published does their source hear of them.

mod layout;
#[cfg(feature = "parquet")]
mod parquet;
mod part;
mod path;
mod rules;
mod runs;
mod single;
mod spool;
mod workers;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use faucet_common_files::invalid;
use faucet_common_objects::{Bucket, Disk, Store};
use faucet_core::{Monitor, Outcome, Receipt, Record, RowError, SinkContext};
use hashlink::LinkedHashMap;
use jiff::Timestamp;
use layout::{Layout, Text};
use part::{CHUNK_BYTES, Chunk, Part};
pub use path::unknown_mark;
use path::{Ids, PathTemplate};
use rules::Bounds;
pub use rules::QUEUE_ROWS;
use runs::Runs;
use single::Single;
use spool::Spool;
use workers::Workers;

use crate::sink::unwritable;
use crate::{FileSinkConfig, IfExists};

/// The most that all open parts keep in memory.
const MOST_TAIL_BYTES: usize = 2 * CHUNK_BYTES;
const MOST_OPEN_PARTS: usize = 20_000;

pub struct Archive {
    path: String,
    template: PathTemplate,
    layout: Box<dyn Layout>,
    bounds: Bounds,
    /// Set if it is one file, which is published at the end.
    single: Option<Single>,
    /// By series, the oldest first.
    parts: LinkedHashMap<String, Part>,
    runs: Runs,
    tail_bytes: usize,
    last_row: Instant,
    ids: Ids,
    store: Arc<dyn Store>,
    spool: Arc<Spool>,
    workers: Workers,
    monitor: Monitor,
}

impl Archive {
    pub fn open(
        config: &FileSinkConfig,
        bucket: Option<Arc<dyn Bucket>>,
        context: &SinkContext,
    ) -> io::Result<Self> {
        let SinkContext { upstream, monitor, .. } = context;
        let template = config.template().map_err(invalid)?;
        let (store, spool): (Arc<dyn Store>, PathBuf) = match bucket {
            Some(bucket) => {
                bucket.try_writing(&config.example(upstream))?;
                bucket.be_patient(context.retry, monitor);
                (bucket, std::env::temp_dir())
            }
            None => {
                let root = Path::new(".").join(template.root());
                (Arc::new(Disk::open(&root)?), root)
            }
        };
        let single = config.is_single_file(upstream).then(|| Single::new(upstream.is_only_copy()));
        if config.if_exists == Some(IfExists::Error)
            && single.is_some()
            && store.exists(&config.path)?
        {
            return Err(invalid(crate::config::EXISTS));
        }
        if single.is_some() {
            // A directory in its place would otherwise show only at the end.
            store.create(&config.path)?;
        }
        let layout: Box<dyn Layout> = match config.format {
            #[cfg(feature = "parquet")]
            crate::Format::Parquet => {
                let shared =
                    single.is_none().then(|| (Arc::clone(&store), template.columns_file()));
                Box::new(parquet::Parquet::open(config.compression, upstream, shared)?)
            }
            _ => Box::new(Text::new(config)),
        };
        let spool = Arc::new(Spool::new(spool));
        spool.put(&[])?;
        monitor.counter(part::FILES, None).increment(0);
        Ok(Self {
            path: config.path.clone(),
            template,
            layout,
            bounds: if single.is_some() {
                Bounds::NONE
            } else {
                Bounds::new(config, upstream, &context.limits)
            },
            single,
            parts: LinkedHashMap::new(),
            runs: Runs::default(),
            tail_bytes: 0,
            last_row: Instant::now(),
            ids: Ids::default(),
            workers: Workers::start(&store, &spool, monitor)?,
            store,
            spool,
            monitor: monitor.clone(),
        })
    }

    pub fn write(&mut self, records: &[Record]) -> io::Result<Receipt> {
        let (now, varies) = (Timestamp::now(), self.template.depends_on_rows());
        let (mut series, mut failed) = (String::new(), Vec::new());
        for (index, record) in records.iter().enumerate() {
            let named = match varies || index == 0 {
                true => self.template.series(&record.view(), now, &mut series),
                false => Ok(()),
            };
            let added = if named.is_ok() { self.add(&series, record)? } else { named };
            failed.extend(added.err().map(|error| (index, error)));
        }
        self.layout.end_group();
        let outcome = self.runs.end_write(Outcome::failing(failed));
        if self.runs.held_rows >= self.bounds.held_rows || self.parts.len() >= MOST_OPEN_PARTS {
            self.complete_all()?;
        }
        self.make_room()?;
        self.last_row = Instant::now();
        Ok(Receipt::ready(outcome))
    }

    #[inline]
    fn add(&mut self, series: &str, record: &Record) -> io::Result<Result<(), RowError>> {
        loop {
            let Some(part) = self.parts.get_mut(series) else {
                self.parts.insert(series.to_owned(), Part::new());
                continue;
            };
            let start = part.tail.len();
            if let Err(error) = self.layout.encode(record, part.rows == 0, &mut part.tail) {
                if part.rows == 0 {
                    self.parts.remove(series);
                }
                return Ok(Err(error));
            }
            let size = part.tail.len() - start;
            if part.rows > 0 && part.bytes + size as u64 > self.bounds.bytes {
                part.tail.truncate(start);
                self.complete(series)?;
                continue;
            }
            (part.rows, part.bytes) = (part.rows + 1, part.bytes + size as u64);
            self.tail_bytes += size;
            if self.single.is_none() {
                self.runs.add(&mut part.runs);
            }
            if part.rows >= self.bounds.rows {
                self.complete(series)?;
            }
            return Ok(Ok(()));
        }
    }

    /// Has each full chunk packed, and spools the rest if that is still too much.
    fn make_room(&mut self) -> io::Result<()> {
        if self.tail_bytes < CHUNK_BYTES {
            return Ok(());
        }
        for part in self.parts.values_mut().filter(|part| part.tail.len() >= CHUNK_BYTES) {
            let rows = std::mem::take(&mut part.tail);
            self.tail_bytes -= rows.len();
            part.chunks.push(Chunk::Packed(self.workers.pack(self.layout.packer()?, rows)));
            part.tail = self.workers.buffer();
            if let Some(single) = &mut self.single {
                single.chunk_added(
                    &part.chunks,
                    &self.path,
                    &*self.layout,
                    &self.store,
                    &self.monitor,
                )?;
            }
        }
        if self.tail_bytes >= MOST_TAIL_BYTES {
            for part in self.parts.values_mut() {
                let rows = std::mem::take(&mut part.tail);
                if !rows.is_empty() {
                    part.chunks.push(Chunk::Loose(self.spool.put(&rows)?));
                }
            }
            self.tail_bytes = 0;
        }
        Ok(())
    }

    fn complete(&mut self, series: &str) -> io::Result<()> {
        let mut part = self.parts.remove(series).expect("it is open");
        self.runs.complete(&part.runs);
        self.tail_bytes -= part.tail.len();
        match self.layout.end_part(false, &mut part.tail).and_then(|()| self.layout.packer()) {
            Ok(packer) => self.workers.publish(series, self.ids.name(series), part, packer),
            Err(error) => {
                // No call of the engine's may be waiting, to hear of it.
                let failure = Err(unwritable(&self.path, &error));
                part.runs.iter().for_each(|run| run.published(&failure));
                Err(error)
            }
        }
    }

    fn complete_while(&mut self, is_due: impl Fn(&Part) -> bool) -> io::Result<()> {
        while let Some((series, _)) = self.parts.front().filter(|(_, part)| is_due(part)) {
            self.complete(&series.clone())?;
        }
        Ok(())
    }

    pub fn complete_all(&mut self) -> io::Result<()> {
        let has_parts = self.single.is_none();
        self.complete_while(|_| has_parts)
    }

    /// When time alone will next complete a part.
    pub fn deadline(&self) -> Option<Instant> {
        let (_, oldest) = self.parts.front()?;
        let lull = self.bounds.lull.map(|lull| self.last_row + lull);
        self.bounds.age.map(|age| oldest.opened + age).into_iter().chain(lull).min()
    }

    pub fn complete_due(&mut self) -> io::Result<()> {
        let Bounds { age, lull, .. } = self.bounds;
        let is_quiet = lull.is_some_and(|lull| self.last_row.elapsed() >= lull);
        self.complete_while(|part| is_quiet || age.is_some_and(|age| part.opened.elapsed() >= age))
    }
}
