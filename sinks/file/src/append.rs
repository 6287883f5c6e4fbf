//! Adds whole groups to a file that others may add to, move away or rewrite meanwhile.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use faucet_common_files::{SharedFile, paths};
use faucet_common_objects::directory_of;
use faucet_core::state::sync_parent;
use faucet_core::{Monitor, Upstream};

use crate::config::must_keep;
use crate::encoder::{Encoder, Group};
use crate::mend::{self, Mender};
use crate::names::Names;
use crate::repack::repack;
use crate::target::Target;

/// A larger file would take too long to compress again while a run stops.
const LARGEST_REPACKED: u64 = 128 << 20;

pub struct Appender {
    names: Names,
    options: OpenOptions,
    syncs: bool,
    /// The number of the last part known to exist.
    number: u64,
    /// Unset when the next row starts a part.
    part: Option<Part>,
    /// Unset for a DLQ, which is never compressed again.
    monitor: Option<Monitor>,
}

pub struct Part {
    file: SharedFile,
    /// The length up to which the file is known to hold whole rows.
    sound: u64,
    /// How much of that this writer has added as rows.
    added: u64,
}

impl Appender {
    pub fn open(
        names: Names,
        upstream: &Upstream,
        monitor: &Monitor,
        encoder: &mut Encoder,
    ) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).append(true).create(true);
        options.mode(if upstream.is_dlq { 0o600 } else { 0o666 });
        let last = names.existing()?.pop();
        let (syncs, number) = (must_keep(upstream), last.unwrap_or(0));
        let monitor = (!upstream.is_dlq).then(|| monitor.clone());
        let mut appender = Self { names, options, syncs, number, part: None, monitor };
        let rolls = appender.names.rolls();
        if rolls || last.is_none() {
            tempfile::tempfile_in(directory_of(&paths::resolve(appender.names.path())))?;
        }
        // A DLQ or a new part is made only when a row needs it.
        if last.is_some() || !(rolls || upstream.is_dlq) {
            let mut part = appender.part(number.max(1));
            part.append(encoder, &mut Group::new(&[]), syncs)?;
            appender.part = (!rolls).then_some(part);
        }
        Ok(appender)
    }

    fn part(&self, number: u64) -> Part {
        Part::new(SharedFile::new(self.names.part(number), self.options.clone()))
    }

    /// When rolling, a part that did not exist, so that no other writer has it.
    fn new_part(&mut self) -> io::Result<Part> {
        while self.names.rolls() {
            self.number += 1;
            match self.options.clone().create_new(true).open(self.names.part(self.number)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return created.map(|_| self.part(self.number)),
            }
        }
        Ok(self.part(1))
    }
}

impl Target for Appender {
    fn write(&mut self, encoder: &mut Encoder, group: &mut Group<'_>) -> io::Result<()> {
        while !group.is_done() {
            let mut part = self.part.take().map_or_else(|| self.new_part(), Ok)?;
            part.append(encoder, group, self.syncs)?;
            if group.is_done() {
                self.part = Some(part);
            } else {
                // No format that is appended to has anything after its last row.
                encoder.end_file()?;
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, encoder: &mut Encoder) -> io::Result<()> {
        let (Some(mut part), Some(monitor)) = (self.part, self.monitor) else { return Ok(()) };
        let (path, Part { sound, added, .. }) = (paths::resolve(part.path()), &part);
        let (sound, is_worth_it) = (*sound, *added > sound / 10 && *sound <= LARGEST_REPACKED);
        if !is_worth_it || !encoder.is_loosely_packed() || !path.exists() {
            return Ok(());
        }
        let Ok(new) = tempfile::tempfile_in(directory_of(&path)) else { return Ok(()) };
        let file = part.file.lock()?;
        let (old, new) = (file.metadata()?, new.metadata()?);
        // The new file must stand for the old one in every way.
        let is_alike = old.nlink() == 1 && (old.uid(), old.gid()) == (new.uid(), new.gid());
        if is_alike && !file.is_new && old.len() == sound {
            repack(&path, encoder.compression, &monitor);
        }
        Ok(())
    }
}

impl Part {
    pub fn new(file: SharedFile) -> Self {
        Self { file, sound: 0, added: 0 }
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn has_rows(&self) -> bool {
        self.added > 0
    }

    /// Removes whatever a failed write has left.
    pub fn cut_back(&mut self) -> io::Result<()> {
        self.file.lock()?.set_len(self.sound)
    }

    /// Adds as much of the group as fits, whole or not at all.
    pub fn append(
        &mut self,
        encoder: &mut Encoder,
        group: &mut Group<'_>,
        syncs: bool,
    ) -> io::Result<()> {
        let path = self.file.path().to_owned();
        let file = self.file.lock()?;
        let mut length = file.metadata()?.len();
        if file.is_new || length != self.sound {
            let sound = if file.is_new || length < self.sound { 0 } else { self.sound };
            length = Mender { file: &file, path: &path, sound }.mend(encoder)?;
        }
        let compression = encoder.compression;
        let mut bytes = encoder.fill(group)?;
        let added = bytes.len() as u64;
        if length == 0 && bytes.is_empty() {
            // Even with no rows, a compressed file needs one member.
            bytes = compression.pack(&[])?;
        }
        let end = length + bytes.len() as u64;
        let written = mend::noting(&file, length..end, || (&*file).write_all(&bytes));
        // A file that is in use is synced later, while the next group is being written, and never
        // here too: of two syncs on one open file, only one would hear of a failure.
        let sync = |()| match syncs {
            true if !file.is_new => file.try_clone().map(|file| group.unsynced = Some(file)),
            true => file.sync_data(),
            false => Ok(()),
        };
        if let Err(error) = written.and_then(sync) {
            // None of it is acknowledged. Should this fail too, the next opening mends the file.
            let _ = file.set_len(length);
            return Err(error);
        }
        (self.sound, self.added) = (end, self.added + added);
        if syncs && file.is_new { sync_parent(&paths::resolve(&path)) } else { Ok(()) }
    }
}
