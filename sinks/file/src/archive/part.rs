//! One file in the making.

use std::io;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Instant;

use faucet_common_objects::Store;
use faucet_core::{Monitor, cause};

use super::layout::{Packed, Packer};
use super::runs::Run;
use super::spool::Extent;

pub const FILES: &str = "faucet_sink_files_total";
/// The rows in one row group or compressed member.
pub const CHUNK_BYTES: usize = 8 << 20;

pub struct Part {
    pub opened: Instant,
    pub rows: u64,
    /// Before compression.
    pub bytes: u64,
    pub chunks: Vec<Chunk>,
    /// The rows after those of `chunks`.
    pub tail: Vec<u8>,
    pub runs: Vec<Arc<Run>>,
}

pub enum Chunk {
    /// Too few rows to pack well by themselves.
    Loose(Extent),
    Packed(Packing),
}

type Wait = Box<dyn FnOnce() -> io::Result<Extent> + Send>;

/// A chunk that is packed, or soon will be.
#[derive(Clone)]
pub struct Packing(Arc<LazyLock<io::Result<Extent>, Wait>>);

impl Packing {
    pub fn new(packed: mpsc::Receiver<io::Result<Extent>>) -> Self {
        let wait = move || packed.recv().map_err(|_| io::Error::other("the packer crashed"))?;
        Self(Arc::new(LazyLock::new(Box::new(wait))))
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let extent =
            (**self.0).as_ref().map_err(|error| io::Error::new(error.kind(), cause(error)))?;
        let mut bytes = Vec::new();
        extent.read(&mut bytes).map(|()| bytes)
    }
}

impl Part {
    pub fn new() -> Self {
        Self {
            opened: Instant::now(),
            rows: 0,
            bytes: 0,
            chunks: Vec::new(),
            tail: Vec::new(),
            runs: Vec::new(),
        }
    }

    /// Writes the file, and returns once it is durable.
    pub fn publish(
        &mut self,
        name: &str,
        packer: &dyn Packer,
        store: &dyn Store,
        monitor: &Monitor,
    ) -> io::Result<()> {
        // Even with no rows, a compressed file needs one member.
        let is_wanted = !self.tail.is_empty() || self.chunks.is_empty();
        let mut tail = is_wanted.then(|| std::mem::take(&mut self.tail));
        let mut chunks = self.chunks.drain(..).peekable();
        let mut next = || -> io::Result<Option<Vec<u8>>> {
            let (mut bytes, is_loose) =
                (Vec::new(), |chunk: &Chunk| matches!(chunk, Chunk::Loose(_)));
            if let Some(Chunk::Packed(packed)) = chunks.next_if(|chunk| !is_loose(chunk)) {
                return packed.read().map(Some);
            }
            while bytes.len() < CHUNK_BYTES
                && let Some(Chunk::Loose(rows)) = chunks.next_if(is_loose)
            {
                rows.read(&mut bytes)?;
            }
            match tail.take_if(|_| chunks.peek().is_none()) {
                Some(tail) if bytes.is_empty() => bytes = tail,
                Some(tail) => bytes.extend(tail),
                None if bytes.is_empty() => return Ok(None),
                None => {}
            }
            Ok(Some(packer.pack(&bytes)?.into_owned()))
        };
        write_file(name, &mut std::iter::from_fn(|| next().transpose()), packer, store, monitor)
    }
}

pub fn write_file(
    name: &str,
    packed: Packed<'_>,
    packer: &dyn Packer,
    store: &dyn Store,
    monitor: &Monitor,
) -> io::Result<()> {
    let mut file = store.create(name)?;
    packer.join(&mut packed.inspect(|_| monitor.progress()), &mut file)?;
    file.commit()?;
    monitor.counter(FILES, None).increment(1);
    Ok(())
}
