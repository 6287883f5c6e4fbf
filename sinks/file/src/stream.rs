//! Standard output, FIFOs and devices, which can be neither replaced nor mended.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use faucet_common_files::{invalid, paths};
use faucet_core::Monitor;
use rustix::fs::OFlags;

use crate::encoder::{Encoder, Group};
use crate::names::{STDERR, STDOUT};
use crate::target::Target;

/// A write to a pipe returns only once it is whole, so this much is what a slow reader must take
/// to show progress.
const PIECE_BYTES: usize = 32 << 10;

pub struct Stream {
    file: File,
    turn: Turn,
    syncs: bool,
    monitor: Monitor,
}

/// How writers take turns, since a pipe mixes up large writes.
enum Turn {
    Stdout,
    Stderr,
    FileLock,
}

impl Stream {
    /// Opening a FIFO waits for its reader.
    pub fn open(path: &Path, must_keep: bool, monitor: &Monitor) -> io::Result<Self> {
        let (file, turn): (File, _) = match path.to_str() {
            Some(paths::STANDARD | STDOUT | "/dev/fd/1" | "/proc/self/fd/1") => {
                (io::stdout().as_fd().try_clone_to_owned()?.into(), Turn::Stdout)
            }
            Some(STDERR | "/dev/fd/2" | "/proc/self/fd/2") => {
                (io::stderr().as_fd().try_clone_to_owned()?.into(), Turn::Stderr)
            }
            _ => (File::options().append(true).open(path)?, Turn::FileLock),
        };
        if rustix::fs::fcntl_getfl(&file)? & OFlags::RWMODE == OFlags::RDONLY {
            return Err(invalid(
                "it is closed; point it at a file or a pipe, or at /dev/null to discard the rows",
            ));
        }
        // The shell may have pointed the stream at a file.
        let syncs = must_keep && file.metadata()?.is_file();
        Ok(Self { file, turn, syncs, monitor: monitor.clone() })
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        let _stdout = matches!(self.turn, Turn::Stdout).then(|| io::stdout().lock());
        let _stderr = matches!(self.turn, Turn::Stderr).then(|| io::stderr().lock());
        // Not every system can lock a FIFO or a device.
        let locked = matches!(self.turn, Turn::FileLock) && self.file.lock().is_ok();
        for piece in bytes.chunks(PIECE_BYTES) {
            self.file.write_all(piece)?;
            self.monitor.progress();
        }
        if locked {
            self.file.unlock()?;
        }
        Ok(())
    }
}

impl Target for Stream {
    fn write(&mut self, encoder: &mut Encoder, group: &mut Group<'_>) -> io::Result<()> {
        self.put(&encoder.fill(group)?)?;
        group.unsynced = self.syncs.then(|| self.file.try_clone()).transpose()?;
        Ok(())
    }

    fn finish(mut self: Box<Self>, encoder: &mut Encoder) -> io::Result<()> {
        self.put(&encoder.end_file()?)
    }
}
