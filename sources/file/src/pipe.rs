//! Inputs that can be read only once, and may keep a reader waiting: standard input and FIFOs.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use faucet_common_files::{Framer, paths};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

/// How often a waiting read looks for a stop.
const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// How long a stop waits for the rest of a line that has begun.
const LAST_LINE: Duration = Duration::from_secs(1);

pub fn is_standard_input(path: &Path) -> bool {
    path == paths::STANDARD || path == "/dev/stdin"
}

pub fn is_pipe(path: &Path) -> bool {
    is_standard_input(path) || path.metadata().is_ok_and(|kind| !kind.is_file() && !kind.is_dir())
}

/// Whether it is standard input, and the shell has pointed that at a file.
pub fn is_redirected_file(path: &Path) -> bool {
    let is_file = |stat: Stat| FileType::from_raw_mode(stat.st_mode).is_file();
    is_standard_input(path) && rustix::fs::fstat(io::stdin()).is_ok_and(is_file)
}

/// Reads only when there is something to read, so that it can stop without taking more.
pub struct Pipe {
    file: File,
    stop: CancellationToken,
    mid_line: bool,
    deadline: Option<Instant>,
}

impl Pipe {
    pub fn open(path: &Path, stop: CancellationToken) -> io::Result<Self> {
        let descriptor = match is_standard_input(path) {
            true => io::stdin().as_fd().try_clone_to_owned()?,
            // Opening a FIFO would otherwise wait for its writer.
            false => rustix::fs::open(
                path,
                OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                Mode::empty(),
            )?,
        };
        if rustix::fs::fcntl_getfl(&descriptor)? & OFlags::RWMODE == OFlags::WRONLY {
            return Err(io::Error::other("it is closed; pipe the rows in, or name a file in path"));
        }
        Ok(Self { file: descriptor.into(), stop, mid_line: false, deadline: None })
    }

    /// How much may be taken. After a stop that is the rest of the line, a byte at a time.
    fn allowance(&mut self) -> io::Result<usize> {
        if !self.stop.is_cancelled() {
            return Ok(usize::MAX);
        }
        let now = Instant::now();
        match self.mid_line && now < *self.deadline.get_or_insert(now + LAST_LINE) {
            true => Ok(1),
            false => Err(Framer::STOPPED.into()),
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let room = self.allowance()?.min(out.len());
            let read = match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&GLANCE)) {
                Ok(0) => continue,
                ready => ready.and_then(|_| rustix::io::read(&self.file, &mut out[..room])),
            };
            match read {
                Err(Errno::INTR | Errno::AGAIN) => {}
                read => {
                    let size = read?;
                    self.mid_line = out[..size].last().is_some_and(|byte| *byte != b'\n');
                    return Ok(size);
                }
            }
        }
    }
}
