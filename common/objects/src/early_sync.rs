//! Syncs a file while it grows, so that little is left for the sync at its end.

use std::fs::File;
use std::io;
use std::thread::JoinHandle;

use faucet_core::spawn_thread;

const INTERVAL_BYTES: usize = 4 << 20;

/// The system reports a failed sync only once, so the file must be ended through [`Self::finish`].
#[derive(Default)]
pub struct EarlySync {
    unsynced: usize,
    running: Option<JoinHandle<io::Result<()>>>,
}

impl EarlySync {
    /// Takes note of a write. It never waits for the disk.
    pub fn wrote(&mut self, file: &File, bytes: usize) -> io::Result<()> {
        self.unsynced += bytes;
        if self.unsynced >= INTERVAL_BYTES
            && self.running.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.wait()?;
            let file = file.try_clone()?;
            let sync = move || file.sync_data().map(|()| release_pages(&file));
            (self.running, self.unsynced) = (Some(spawn_thread("file-sync", sync)?), 0);
        }
        Ok(())
    }

    /// Returns once all of the file is durable.
    pub fn finish(&mut self, file: &File) -> io::Result<()> {
        self.wait()?;
        file.sync_all()
    }

    fn wait(&mut self) -> io::Result<()> {
        let Some(thread) = self.running.take() else { return Ok(()) };
        thread.join().map_err(|_| io::Error::other("the file's sync crashed"))?
    }
}

/// Gives back the cached pages of a file that is synced. Finding fresh pages for the cache costs
/// more than filling them.
pub fn release_pages(_file: &File) {
    #[cfg(target_os = "linux")]
    let _advice = rustix::fs::fadvise(_file, 0, None, rustix::fs::Advice::DontNeed);
}
