//! An output that is one file, which takes the place of the old one at the end of the run.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use faucet_common_objects::Store;
use faucet_core::{Ending, Monitor, spawn_thread};

use super::Archive;
use super::layout::Layout;
use super::part::{Chunk, Packing, Part, write_file};

pub struct Single {
    /// The rows came through a pipe, so no later run can make them again.
    is_only_copy: bool,
    ahead: Option<Ahead>,
}

/// Writes the file while its rows still come, which holds for as long as its columns stay the same.
struct Ahead {
    columns: Vec<String>,
    /// `None` says that the file is whole. Dropping it without that discards the file.
    chunks: mpsc::Sender<Option<Packing>>,
    thread: JoinHandle<io::Result<()>>,
}

impl Single {
    pub fn new(is_only_copy: bool) -> Self {
        Self { is_only_copy, ahead: None }
    }

    /// Takes note of the last of a part's `chunks`.
    pub fn chunk_added(
        &mut self,
        chunks: &[Chunk],
        name: &str,
        layout: &dyn Layout,
        store: &Arc<dyn Store>,
        monitor: &Monitor,
    ) -> io::Result<()> {
        if chunks.len() == 1 {
            let (sender, receiver) = mpsc::channel::<Option<Packing>>();
            let (name, packer, store, monitor) =
                (name.to_owned(), layout.packer()?, Arc::clone(store), monitor.clone());
            let next = move || match receiver.recv() {
                Ok(chunk) => chunk.map(|chunk| chunk.read()),
                Err(_) => Some(Err(io::Error::other("it was given up"))),
            };
            let work = move || {
                write_file(&name, &mut std::iter::from_fn(next), &*packer, &*store, &monitor)
            };
            let thread = spawn_thread("file-ahead", work)?;
            self.ahead = Some(Ahead { columns: layout.columns(), chunks: sender, thread });
        }
        self.give_up_unless(|ahead| ahead.columns == layout.columns());
        if let (Some(ahead), Some(Chunk::Packed(chunk))) = (&self.ahead, chunks.last())
            && ahead.chunks.send(Some(chunk.clone())).is_err()
        {
            return self.ahead.take().map_or(Ok(()), Ahead::wait);
        }
        Ok(())
    }

    fn give_up_unless(&mut self, holds: impl Fn(&Ahead) -> bool) {
        // It is waited for so that it removes its draft. Its error is that it was given up.
        let _ = self.ahead.take_if(|ahead| !holds(ahead)).map(Ahead::wait);
    }
}

impl Ahead {
    fn wait(self) -> io::Result<()> {
        drop(self.chunks);
        self.thread.join().map_err(|_| io::Error::other("the file writer crashed"))?
    }
}

impl Archive {
    /// Unless it is a single file, any part that is still open holds only rows that stay at their source.
    pub fn close(mut self, ending: Ending) -> io::Result<()> {
        let Some(mut single) = self.single.take() else { return Ok(()) };
        let (series, mut part) =
            self.parts.pop_front().unwrap_or_else(|| (String::new(), Part::new()));
        single.give_up_unless(|_| ending != Ending::Failed);
        let name = match ending {
            Ending::Failed if part.rows == 0 => return Ok(()),
            Ending::Failed if single.is_only_copy => self.ids.name(&series),
            Ending::Failed => {
                self.monitor.discard(part.rows as usize);
                tracing::warn!("the run failed, so {} is as it was before", self.path);
                return Ok(());
            }
            Ending::Stopped | Ending::Finished => self.path.clone(),
        };
        self.publish_single(single, &name, &mut part)
            .inspect_err(|_| self.monitor.discard(part.rows as usize))?;
        match ending {
            Ending::Failed => tracing::warn!(
                "the run failed and its input cannot be read again, so the rows written so far are in {name}"
            ),
            Ending::Stopped => tracing::warn!(
                "the run was stopped early, so {name} holds only the rows read until then"
            ),
            Ending::Finished => {}
        }
        Ok(())
    }

    fn publish_single(
        &mut self,
        mut single: Single,
        name: &str,
        part: &mut Part,
    ) -> io::Result<()> {
        self.layout.end_part(part.rows == 0, &mut part.tail)?;
        let packer = self.layout.packer()?;
        single.give_up_unless(|ahead| ahead.columns == self.layout.columns());
        let Some(ahead) = single.ahead else {
            return part.publish(name, &*packer, &*self.store, &self.monitor);
        };
        let last = (!part.tail.is_empty())
            .then(|| self.workers.pack(packer, std::mem::take(&mut part.tail)));
        // If it has ended, the wait says why.
        let _ =
            last.map(Some).into_iter().chain([None]).try_for_each(|next| ahead.chunks.send(next));
        ahead.wait()
    }
}
