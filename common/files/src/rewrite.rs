//! Takes lines out of a file that others may append to meanwhile.
//!
//! The file itself is never changed. The lines that stay go to a draft beside it, which takes its
//! place in one rename, so a crash at any moment leaves the old file or the new.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use faucet_core::state::sync_parent;

use crate::{Compression, Input, SharedFile, invalid, paths, read_text};

/// Above the dead letter of the largest record, even with every byte of it escaped twice over.
const LONGEST_LINE: u64 = 2 << 30;

/// The lines that a file had when it was opened, less the blank ones.
pub struct Lines {
    text: Input,
    number: u64,
}

impl Lines {
    /// It waits for a writer to finish its group, so that no line is cut.
    pub fn open(path: &Path, compression: Compression) -> io::Result<Self> {
        let file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return Self::of(file, compression);
        }
        file.lock_shared()?;
        let length = file.metadata()?.len();
        file.unlock()?;
        Self::of(file.take(length), compression)
    }

    fn of(bytes: impl Read + Send + 'static, compression: Compression) -> io::Result<Self> {
        Ok(Self { text: read_text(bytes, compression, None)?, number: 0 })
    }

    /// The next line without its line feed, and its number.
    pub fn next_line(&mut self) -> io::Result<Option<(u64, Bytes)>> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            self.number += 1;
            match (&mut self.text).take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64 {
                0 => return Ok(None),
                LONGEST_LINE => return Err(invalid(format!("line {} is over 2 GiB", self.number))),
                _ => {}
            }
        }
        line.pop_if(|last| *last == b'\n');
        Ok(Some((self.number, line.into())))
    }
}

/// The start of a file, up to where it ended at a moment when no writer held it.
struct Snapshot {
    file: File,
    length: u64,
}

impl Snapshot {
    fn take(path: &Path) -> io::Result<Self> {
        let mut shared = lockable(path);
        let locked = shared.lock()?;
        Ok(Self { file: locked.try_clone()?, length: locked.metadata()?.len() })
    }

    /// Readers share one offset, so only the latest may be used.
    fn bytes(&self) -> io::Result<io::Take<File>> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Ok(file.take(self.length))
    }

    fn lines(&self, compression: Compression) -> io::Result<Lines> {
        Lines::of(self.bytes()?, compression)
    }

    fn checksum(&self) -> io::Result<u64> {
        let mut cursor = crate::Cursor::fingerprinting();
        cursor.advance_over(self.bytes()?, u64::MAX).map(|()| cursor.mark().xxh64)
    }
}

/// NFS gives an exclusive lock only on a file that is open for writing.
fn lockable(path: &Path) -> SharedFile {
    SharedFile::new(path, File::options().read(true).write(true).clone())
}

pub struct Rewrite {
    path: PathBuf,
    compression: Compression,
    original: Snapshot,
    checksum: u64,
    draft: Draft,
}

impl Rewrite {
    /// Gives the lines that the file has now; those that are not passed to [`Self::keep`] go. It
    /// waits for any other rewrite of the file, and calls `on_wait` first.
    pub fn begin(
        path: &Path,
        compression: Compression,
        on_wait: impl Fn(),
    ) -> io::Result<(Self, Lines)> {
        if !path.metadata()?.is_file() {
            return Err(invalid("it is not a regular file, so no line can be taken out of it"));
        }
        let path = paths::resolve(path);
        let draft = Draft::claim(&path, on_wait)?;
        let original = Snapshot::take(&path)?;
        draft.resemble(&original.file)?;
        if compression != Compression::None {
            // Damage found halfway would keep the lines before it from being taken out.
            io::copy(&mut original.lines(compression)?.text, &mut io::sink())?;
        }
        let checksum = original.checksum()?;
        let lines = original.lines(compression)?;
        Ok((Self { path, compression, original, checksum, draft }, lines))
    }

    /// Adds lines to the new file. After an error the rewrite can only be dropped.
    pub fn keep<'a>(&mut self, lines: impl IntoIterator<Item = &'a Bytes>) -> io::Result<()> {
        let mut text = Vec::new();
        for line in lines {
            text.extend_from_slice(line);
            text.push(b'\n');
        }
        self.draft.file.write_all(&self.compression.pack(&text)?)
    }

    /// Adds what was appended meanwhile, and puts the new file in the old one's place.
    pub fn commit(mut self) -> io::Result<()> {
        // Even with no lines, a compressed file needs one member.
        self.keep([])?;
        // Most of the wait for the disk comes before the writers are held up.
        self.draft.file.sync_data()?;
        let mut shared = lockable(&self.path);
        let locked = shared.lock()?;
        let current = Snapshot { file: locked.try_clone()?, length: self.original.length };
        if current.checksum()? != self.checksum {
            return Err(invalid("it was edited or replaced meanwhile"));
        }
        (&*locked).seek(SeekFrom::Start(current.length))?;
        io::copy(&mut &*locked, &mut self.draft.file)?;
        self.draft.file.sync_all()?;
        fs::rename(&self.draft.path, &self.path)?;
        self.draft.is_renamed = true;
        // Writers wait on the draft's lock until the rename is durable.
        sync_parent(&self.path)
    }
}

/// The new file. Its lock lets one rewrite run at a time.
struct Draft {
    path: PathBuf,
    file: File,
    is_renamed: bool,
}

impl Draft {
    fn claim(beside: &Path, on_wait: impl Fn()) -> io::Result<Self> {
        let name = beside.file_name().unwrap_or_default().to_string_lossy();
        let path = beside.with_file_name(format!(".{name}.rewrite"));
        let is_held = |draft: File| matches!(draft.try_lock(), Err(TryLockError::WouldBlock));
        if File::open(&path).is_ok_and(is_held) {
            on_wait();
        }
        let mut options = File::options();
        // It is given away to the file's owner, so a link must not choose what is opened.
        let no_links = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
        options.write(true).create(true).mode(0o600).custom_flags(no_links);
        let file = SharedFile::new(&path, options).into_locked()?;
        // A rewrite that was killed leaves its draft behind.
        file.set_len(0)?;
        Ok(Self { path, file, is_renamed: false })
    }

    /// Takes the owner and mode of the original, so that those who write to that still can.
    fn resemble(&self, original: &File) -> io::Result<()> {
        let (own, wanted) = (self.file.metadata()?, original.metadata()?);
        if (own.uid(), own.gid()) != (wanted.uid(), wanted.gid()) {
            fchown(&self.file, Some(wanted.uid()), Some(wanted.gid())).map_err(|_| {
                invalid("it belongs to another user or group; run this as its owner")
            })?;
        }
        self.file.set_permissions(wanted.permissions())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_renamed {
            // One that is left behind is only clutter.
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the second of three lines, and lets `meanwhile` at the file before the commit.
    fn rewritten(meanwhile: impl FnOnce(&Path)) -> (io::Result<()>, String) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("dead.jsonl");
        fs::write(&path, "a\n\nb\r\nc\n").unwrap();
        let (mut rewrite, mut lines) = Rewrite::begin(&path, Compression::None, || ()).unwrap();
        let lines: Vec<_> = std::iter::from_fn(|| lines.next_line().unwrap()).collect();
        assert_eq!(lines, [(1, "a".into()), (3, "b\r".into()), (4, "c".into())]);
        rewrite.keep([&lines[1].1]).unwrap();
        meanwhile(&path);
        let committed = rewrite.commit();
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
        (committed, fs::read_to_string(&path).unwrap())
    }

    #[test]
    fn what_is_appended_meanwhile_stays() {
        let append = |path: &Path| {
            File::options().append(true).open(path).unwrap().write_all(b"d\n").unwrap();
        };
        let (committed, text) = rewritten(append);
        committed.unwrap();
        assert_eq!(text, "b\r\nd\n");
    }

    #[test]
    fn file_that_was_truncated_and_refilled_is_left_alone() {
        let (committed, text) = rewritten(|path| fs::write(path, "w\nx\ny\nz\nzz\n").unwrap());
        assert!(committed.is_err());
        assert_eq!(text, "w\nx\ny\nz\nzz\n");
    }
}
