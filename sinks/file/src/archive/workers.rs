//! The threads that pack chunks and publish parts. Handing one over waits while they are behind.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;

use faucet_common_objects::Store;
use faucet_core::{Error, Monitor, spawn_thread};

use super::layout::Packer;
use super::part::{CHUNK_BYTES, Packing, Part};
use super::spool::{Extent, Spool};
use crate::sink::unwritable;

/// Each needs memory for about three chunks.
const MOST_PACKERS: usize = 4;
/// They mostly wait, for a sync or an answer.
const PUBLISHERS: usize = 4;

type Chunk = (Arc<dyn Packer>, Vec<u8>, mpsc::SyncSender<io::Result<Extent>>);
type Publishing = (String, Part, Arc<dyn Packer>);

pub struct Workers {
    packers: mpsc::SyncSender<Chunk>,
    /// The emptied buffer of a packed chunk. A new one costs a fault for each of its pages.
    spare: mpsc::Receiver<Vec<u8>>,
    /// One series always goes to the same, so that its parts appear in order.
    publishers: Vec<mpsc::SyncSender<Publishing>>,
    hasher: RandomState,
}

impl Workers {
    pub fn start(
        store: &Arc<dyn Store>,
        spool: &Arc<Spool>,
        monitor: &Monitor,
    ) -> io::Result<Self> {
        let (packers, chunks) = mpsc::sync_channel::<Chunk>(0);
        let (chunks, (recycle, spare)) = (Arc::new(Mutex::new(chunks)), mpsc::sync_channel(1));
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(MOST_PACKERS) {
            let (chunks, spool, recycle) =
                (Arc::clone(&chunks), Arc::clone(spool), recycle.clone());
            let next = move || chunks.lock().ok()?.recv().ok();
            spawn_thread("file-pack", move || {
                for (packer, mut rows, reply) in std::iter::from_fn(next) {
                    // A run that has failed no longer wants it.
                    let _ = reply.send(packer.pack(&rows).and_then(|packed| spool.put(&packed)));
                    rows.clear();
                    let _one_is_enough = recycle.try_send(rows);
                }
            })?;
        }
        let failure = Arc::new(OnceLock::new());
        let start_publisher = |_| {
            let (sender, parts) = mpsc::sync_channel(0);
            let (store, failure, monitor) =
                (Arc::clone(store), Arc::clone(&failure), monitor.clone());
            let work = move || publish_all(parts, &*store, &failure, &monitor);
            spawn_thread("file-publish", work).map(|_| sender)
        };
        let publishers = (0..PUBLISHERS).map(start_publisher).collect::<io::Result<_>>()?;
        Ok(Self { packers, spare, publishers, hasher: RandomState::new() })
    }

    /// Room for the next chunk.
    pub fn buffer(&self) -> Vec<u8> {
        self.spare.try_recv().unwrap_or_else(|_| Vec::with_capacity(CHUNK_BYTES * 5 / 4))
    }

    pub fn pack(&self, packer: Arc<dyn Packer>, rows: Vec<u8>) -> Packing {
        let (reply, packed) = mpsc::sync_channel(1);
        // If the threads are gone, so is the reply, and the part fails.
        let _ = self.packers.send((packer, rows, reply));
        Packing::new(packed)
    }

    pub fn publish(
        &self,
        series: &str,
        name: String,
        part: Part,
        packer: Arc<dyn Packer>,
    ) -> io::Result<()> {
        let publisher = &self.publishers[self.hasher.hash_one(series) as usize % PUBLISHERS];
        publisher.send((name, part, packer)).map_err(|_| io::Error::other("the publisher crashed"))
    }
}

/// After a failure nothing more is published, since it would overtake the rows that come again.
fn publish_all(
    parts: mpsc::Receiver<Publishing>,
    store: &dyn Store,
    failure: &OnceLock<Error>,
    monitor: &Monitor,
) {
    for (name, mut part, packer) in parts {
        let result = match failure.get() {
            Some(error) => Err(error.clone()),
            None => part
                .publish(&name, &*packer, store, monitor)
                .map_err(|error| failure.get_or_init(|| unwritable(&name, &error)).clone()),
        };
        part.runs.iter().for_each(|run| run.published(&result));
    }
}
