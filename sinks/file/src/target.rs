//! Where the bytes go: a file that grows, one that replaces another, or a stream.

use std::fs;
use std::io;
use std::path::Path;

use faucet_common_files::invalid;
use faucet_core::state::sync_parent;
use faucet_core::{Monitor, Upstream};

use crate::FileSinkConfig;
use crate::append::Appender;
use crate::config::must_keep;
use crate::encoder::{Encoder, Group};
use crate::names::directory_of;
use crate::replace::Replacer;
use crate::stream::{self, Stream};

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

pub fn open(
    config: &FileSinkConfig,
    upstream: &Upstream,
    monitor: &Monitor,
    encoder: &mut Encoder,
) -> io::Result<Box<dyn Target>> {
    let path = Path::new(&config.path);
    if stream::is_stream(path) {
        return Ok(Box::new(Stream::open(path, must_keep(upstream), monitor)?));
    }
    if path.is_dir() {
        return Err(invalid("it is a directory; add the file's name to path"));
    }
    make_directory(directory_of(path))?;
    let names = config.names();
    if let Some(objection) = config.objection_to_existing(upstream)
        && !names.existing()?.is_empty()
    {
        return Err(invalid(objection));
    }
    Ok(match config.appends(upstream) {
        true => Box::new(Appender::open(names, upstream, encoder)?),
        false => Box::new(Replacer::open(names, upstream, monitor)?),
    })
}

/// Makes a directory and those above it, so that they survive a power cut.
fn make_directory(directory: &Path) -> io::Result<()> {
    let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
    let missing: Vec<&Path> = directory.ancestors().take_while(is_missing).collect();
    if !missing.is_empty() {
        fs::create_dir_all(directory)?;
    }
    missing.into_iter().try_for_each(sync_parent)
}
