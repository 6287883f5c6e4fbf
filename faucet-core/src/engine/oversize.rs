//! A dead letter that its DLQ finds too large, and which would otherwise fail every run.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::dead_letter::Envelope;
use crate::state::sync_parent;
use crate::{Record, RowError, cause};

pub enum Remedy {
    /// Send this in its place.
    Shortened(Record),
    /// It is on disk.
    Stored,
}

/// Shortens a letter if it can, and otherwise stores it. That blocks, but is rare.
pub fn remedy(letter: &Record, error: &RowError, directory: &Path) -> Result<Remedy, RowError> {
    let envelope = Envelope::parse(letter.payload()).map_err(|_| error.clone())?;
    let line = envelope.to_record();
    let compact = envelope.into_compact_record();
    if let Some(shorter) = compact.filter(|form| form.payload().len() < letter.payload().len()) {
        return Ok(Remedy::Shortened(shorter));
    }
    let path = store(line.payload(), directory).map_err(|failure| {
        let (directory, cause) = (directory.display(), cause(&failure));
        let message = format!("{}, and it cannot be kept in {directory}: {cause}", error.message);
        RowError::new(error.kind, message)
    })?;
    tracing::warn!(
        "the DLQ refused the dead letter for {}: {error}; it is in {}, where `faucet dlq replay` finds it",
        letter.position,
        path.display()
    );
    Ok(Remedy::Stored)
}

fn store(line: &[u8], directory: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    sync_parent(directory)?;
    let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let path = directory.join(format!("{time}-{}.jsonl", std::process::id()));
    // A replay must not meet half a letter.
    let partial = path.with_extension("partial");
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
    let written =
        file.write_all(line).and_then(|()| file.write_all(b"\n")).and_then(|()| file.sync_all());
    if let Err(error) = written {
        let _best_effort = std::fs::remove_file(&partial);
        return Err(error);
    }
    std::fs::rename(&partial, &path)?;
    sync_parent(&path).map(|()| path)
}
