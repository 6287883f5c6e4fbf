//! Chooses the target that the settings and the sources call for.

use std::io;
use std::path::Path;

use faucet_common_files::invalid;
use faucet_common_objects::{directory_of, make_directory};
use faucet_core::{Monitor, Upstream};

use crate::append::Appender;
use crate::config::{FileSinkConfig, must_keep};
use crate::encoder::Encoder;
use crate::names::is_stream;
use crate::replace::Replacer;
use crate::rolling::Roller;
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
        // A letter must be seen at once, and a replay rewrites the part that holds it.
        true if names.rolls() && !upstream.is_dlq => {
            Box::new(Roller::open(names, upstream, monitor, encoder)?)
        }
        true => Box::new(Appender::open(names, upstream, monitor, encoder)?),
        false => Box::new(Replacer::open(names, upstream, monitor)?),
    })
}
