//! Where the bytes go: a file that grows, one that replaces another, or a stream.

use std::fs::File;
use std::io;

use crate::encoder::{Encoder, Group};

pub trait Target: Send {
    /// Writes the whole group, starting new parts as they fill.
    fn write(&mut self, encoder: &mut Encoder, group: &mut Group<'_>) -> io::Result<()>;

    /// Ends a run that failed.
    fn abandon(self: Box<Self>, _encoder: &mut Encoder) {}

    /// Ends a run that was asked to stop before its sources had ended.
    fn stop(self: Box<Self>, encoder: &mut Encoder) -> io::Result<()> {
        self.finish(encoder)
    }

    /// Ends a run that went well.
    fn finish(self: Box<Self>, _encoder: &mut Encoder) -> io::Result<()> {
        Ok(())
    }
}

/// Starts to write the file's cached pages out, and gives back those that are on the disk. Finding
/// fresh pages for the cache costs more than filling them.
pub fn release_pages(_file: &File) {
    #[cfg(target_os = "linux")]
    let _advice = rustix::fs::fadvise(_file, 0, None, rustix::fs::Advice::DontNeed);
}
