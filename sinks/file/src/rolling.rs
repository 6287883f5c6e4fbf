//! Adds numbered parts. Each grows in a hidden directory, and gets its number when it is complete.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use faucet_common_files::SharedFile;
use faucet_common_objects::directory_of;
use faucet_core::state::sync_parent;
use faucet_core::{Monitor, Upstream, cause};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::append::Part;
use crate::config::must_keep;
use crate::encoder::{Encoder, Group};
use crate::mend::Mender;
use crate::names::Names;
use crate::repack::repack;
use crate::target::Target;

/// A stored format: a writer's directory is `.NAME.RANDOM.open`, and its part is `rows` in there.
const OPEN: &str = ".open";
const ROWS: &str = "rows";
/// A stored format: the last number given, in decimal. It is an attribute of the directory, this
/// and the name, or where there are no attributes the file `.NAME.last`.
const LAST: &str = "user.faucet.last-part.v1.";

pub struct Roller {
    names: Names,
    syncs: bool,
    monitor: Monitor,
    /// The number of the last part known to have existed.
    number: u64,
    /// This writer's directory, with the lock by which others know that it is in use.
    own: Option<(PathBuf, File)>,
    part: Option<Part>,
}

impl Roller {
    pub fn open(
        names: Names,
        upstream: &Upstream,
        monitor: &Monitor,
        encoder: &mut Encoder,
    ) -> io::Result<Self> {
        let (syncs, monitor) = (must_keep(upstream), monitor.clone());
        let number = names.existing()?.pop().unwrap_or(0);
        let mut roller = Self { names, syncs, monitor, number, own: None, part: None };
        tempfile::tempfile_in(roller.directory())?;
        // New parts keep the columns of the last, which an earlier release may have left torn.
        match mend(&roller.names.part(number), encoder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            mended => mended.map(drop)?,
        }
        for (directory, _lock) in roller.abandoned()? {
            let rows = directory.join(ROWS);
            if rows.exists() && mend(&rows, encoder)? > 0 {
                repack(&rows, encoder.compression, &roller.monitor);
                let part = roller.publish(&rows)?;
                tracing::info!("completed {}, which an earlier run had begun", part.display());
            }
            fs::remove_dir_all(directory)?;
        }
        Ok(roller)
    }

    fn directory(&self) -> &Path {
        directory_of(self.names.path())
    }

    fn file_name(&self) -> String {
        self.names.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Writers take turns at making directories and giving numbers.
    fn take_turn(&self) -> io::Result<File> {
        let directory = File::open(self.directory())?;
        directory.lock().map(|()| directory)
    }

    /// The directories of writers that have ended, each with its lock.
    fn abandoned(&self) -> io::Result<Vec<(PathBuf, File)>> {
        let (_turn, prefix) = (self.take_turn()?, format!(".{}.", self.file_name()));
        let is_open = |name: OsString| {
            let random =
                name.to_str().and_then(|name| name.strip_prefix(&prefix)?.strip_suffix(OPEN));
            random.is_some_and(|random| !random.contains('.'))
        };
        let mut found = Vec::new();
        for entry in self.directory().read_dir()? {
            let entry = entry?;
            if is_open(entry.file_name())
                && let Ok(lock) = File::open(entry.path())
                && lock.try_lock().is_ok()
                && entry.path().exists()
            {
                found.push((entry.path(), lock));
            }
        }
        Ok(found)
    }

    fn new_part(&mut self) -> io::Result<Part> {
        let (directory, _) = match &self.own {
            Some(own) => own,
            None => {
                let (_turn, prefix) = (self.take_turn()?, format!(".{}.", self.file_name()));
                let made = tempfile::Builder::new()
                    .prefix(&prefix)
                    .suffix(OPEN)
                    .tempdir_in(self.directory())?;
                let lock = File::open(made.path())?;
                lock.lock()?;
                sync_parent(made.path())?;
                self.own.insert((made.keep(), lock))
            }
        };
        let options = File::options().read(true).append(true).create(true).clone();
        Ok(Part::new(SharedFile::new(directory.join(ROWS), options)))
    }

    fn complete(&mut self, encoder: &mut Encoder, may_repack: bool) -> io::Result<()> {
        let is_loose = may_repack && encoder.is_loosely_packed();
        // No format that is appended to has anything after its last row.
        encoder.end_file()?;
        let Some(part) = self.part.take() else { return Ok(()) };
        if !part.has_rows() {
            return fs::remove_file(part.path());
        }
        if is_loose {
            repack(part.path(), encoder.compression, &self.monitor);
        }
        self.publish(part.path()).map(drop)
    }

    /// Gives a part a number that none has had, though its file may have been taken away since.
    fn publish(&mut self, rows: &Path) -> io::Result<PathBuf> {
        File::open(rows)?.sync_all()?;
        let turn = self.take_turn()?;
        let (attribute, file) = (
            format!("{LAST}{}", self.file_name()),
            self.directory().join(format!(".{}.last", self.file_name())),
        );
        let mut note = [0; 20];
        let size = getxattr(self.directory(), &attribute, &mut note[..]).unwrap_or(0);
        let noted = [
            String::from_utf8_lossy(&note[..size]).into_owned(),
            fs::read_to_string(&file).unwrap_or_default(),
        ];
        self.number =
            noted.iter().filter_map(|text| text.parse().ok()).fold(self.number, u64::max) + 1;
        while self.names.part(self.number).symlink_metadata().is_ok() {
            self.number += 1;
        }
        let number = self.number.to_string();
        if setxattr(self.directory(), &attribute, number.as_bytes(), XattrFlags::empty()).is_err() {
            let draft = rows.with_file_name("last");
            fs::write(&draft, number)?;
            File::open(&draft)?.sync_all()?;
            fs::rename(draft, file)?;
        }
        let part = self.names.part(self.number);
        fs::rename(rows, &part)?;
        turn.sync_all().map(|()| part)
    }
}

/// Leaves a file ending after a whole row, and gives its length.
fn mend(path: &Path, encoder: &mut Encoder) -> io::Result<u64> {
    let mut file = SharedFile::new(path, File::options().read(true).append(true).clone());
    let length = Mender { file: &*file.lock()?, path, sound: 0 }.mend(encoder)?;
    encoder.end_file().map(|_| length)
}

impl Target for Roller {
    fn write(&mut self, encoder: &mut Encoder, group: &mut Group<'_>) -> io::Result<()> {
        while !group.is_done() {
            let part = self.part.take().map_or_else(|| self.new_part(), Ok)?;
            self.part.insert(part).append(encoder, group, self.syncs)?;
            if !group.is_done() || encoder.is_full() {
                self.complete(encoder, true)?;
            }
        }
        Ok(())
    }

    fn abandon(mut self: Box<Self>, encoder: &mut Encoder) {
        let whole = self.part.as_mut().map_or(Ok(()), Part::cut_back);
        if let Err(error) = whole.and_then(|()| self.complete(encoder, false)) {
            let name = self.names.path().display();
            tracing::warn!(
                "the last part of {name} stays hidden until the next run: {}",
                cause(&error)
            );
        }
    }

    fn finish(mut self: Box<Self>, encoder: &mut Encoder) -> io::Result<()> {
        self.complete(encoder, true)
    }
}

impl Drop for Roller {
    fn drop(&mut self) {
        // It stays if it holds a part, for the next run to complete.
        let _ = self.own.take().map(|(directory, _lock)| fs::remove_dir(directory));
    }
}
