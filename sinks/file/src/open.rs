//! Chooses the target that the settings and the sources call for.

use std::path::Path;
use std::{fs, io};

use faucet_common_files::invalid;
use faucet_core::state::sync_parent;
use faucet_core::{Monitor, Upstream};

use crate::append::Appender;
use crate::config::{FileSinkConfig, must_keep};
use crate::encoder::Encoder;
use crate::names::{directory_of, is_stream};
use crate::replace::Replacer;
use crate::stream::Stream;
use crate::target::Target;

pub fn open(
    config: &FileSinkConfig,
    upstream: &Upstream,
    monitor: &Monitor,
    encoder: &mut Encoder,
) -> io::Result<Box<dyn Target>> {
    let path = Path::new(&config.path);
    if is_stream(path) {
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
