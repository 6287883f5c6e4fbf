//! Writes into a hidden directory beside the output, and moves the result into place at the end.

use std::fs::{self, File};
use std::io::{self, Write};

use faucet_common_files::{invalid, paths};
use faucet_common_objects::EarlySync;
use faucet_core::state::sync_parent;
use faucet_core::{Monitor, Upstream, cause};

use crate::encoder::{Encoder, Group};
use crate::names::Names;
use crate::repack::repack;
use crate::stage::Stage;
use crate::target::Target;

pub struct Replacer {
    names: Names,
    stage: Stage,
    part: u64,
    file: File,
    sync: EarlySync,
    /// How much of `file` holds whole rows.
    length: u64,
    /// A write failed, so the encoder no longer knows how the file ends.
    is_broken: bool,
    /// The rows came through a pipe, so no later run can make them again.
    is_only_copy: bool,
    old: Vec<Seen>,
    /// The rows that count as delivered, and would go with the stage.
    staged_rows: usize,
    monitor: Monitor,
}

/// An old part's number, identity and size, by which another writer's work would show.
type Seen = (u64, (u64, u64), u64);

impl Replacer {
    pub fn open(names: Names, upstream: &Upstream, monitor: &Monitor) -> io::Result<Self> {
        // A link to the output stays a link.
        let names =
            if names.rolls() { names } else { Names::new(&paths::resolve(names.path()), false) };
        let stage = Stage::claim(&names, upstream.is_only_copy())?;
        let old = survey(&names)?;
        for (number, ..) in &old {
            // Renaming would get past a file's own protection.
            File::options().append(true).open(names.part(*number))?;
        }
        Ok(Self {
            file: File::create(stage.part(1))?,
            sync: EarlySync::default(),
            part: 1,
            length: 0,
            is_broken: false,
            is_only_copy: upstream.is_only_copy(),
            staged_rows: 0,
            monitor: monitor.clone(),
            names,
            stage,
            old,
        })
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        // The only copy is synced group by group.
        if self.is_only_copy { Ok(()) } else { self.sync.wrote(&self.file, bytes.len()) }
    }

    fn fill_parts(&mut self, encoder: &mut Encoder, group: &mut Group<'_>) -> io::Result<()> {
        loop {
            self.put(&encoder.fill(group)?)?;
            if group.is_done() {
                return Ok(());
            }
            self.end_part(encoder)?;
            self.file = File::create(self.stage.part(self.part + 1))?;
            (self.part, self.length) = (self.part + 1, 0);
        }
    }

    fn end_part(&mut self, encoder: &mut Encoder) -> io::Result<()> {
        let is_loose = encoder.is_loosely_packed();
        self.put(&encoder.end_file()?)?;
        if is_loose {
            let path = self.stage.part(self.part);
            repack(&path, encoder.compression, &self.monitor);
            self.file = File::options().append(true).open(path)?;
            self.length = self.file.metadata()?.len();
        }
        self.seal_part()
    }

    fn seal_part(&mut self) -> io::Result<()> {
        if let Ok(old) = self.names.part(self.part).metadata() {
            self.file.set_permissions(old.permissions())?;
        }
        self.sync.finish(&self.file)
    }

    /// How many parts have anything in them.
    fn written_parts(&self) -> u64 {
        self.part - u64::from(self.length == 0)
    }

    fn prepare_to_replace(&mut self, encoder: &mut Encoder) -> io::Result<()> {
        self.end_part(encoder)?;
        if survey(&self.names)? != self.old {
            return Err(invalid(
                "something else wrote to it during the run, so it was not replaced; give each writer its own file, or set if_exists: append",
            ));
        }
        Ok(())
    }

    /// Deletes the old parts that would pass for more of the new ones.
    fn delete_stale_parts(&self) -> io::Result<()> {
        let higher = self.old.iter().map(|old| old.0).filter(|number| *number > self.part);
        for (number, _) in higher.zip(self.part + 1..).take_while(|(number, next)| number == next) {
            let stale = self.names.part(number);
            fs::remove_file(&stale)?;
            tracing::info!("deleted {}, a part of the output that was replaced", stale.display());
        }
        Ok(())
    }

    /// Saves the rows of a failed run, and says where.
    fn rescue(&mut self, parts: u64) {
        self.staged_rows = 0;
        let place = self.move_out(parts).unwrap_or_else(|error| {
            self.stage.is_kept = true;
            let stage = self.stage.path.display();
            format!(
                "{stage}, until the next run moves them; moving them out failed: {}",
                cause(&error)
            )
        });
        tracing::warn!(
            "the run failed and its input cannot be read again, so the rows written so far are in {place}"
        );
    }

    /// Moves the parts into place if nothing is there, and else beside what is.
    fn move_out(&mut self, parts: u64) -> io::Result<String> {
        self.file.set_len(self.length)?;
        self.seal_part()?;
        self.stage.move_out(
            &self.names,
            &Vec::from_iter(1..=parts),
            self.names.existing()?.is_empty(),
        )
    }
}

impl Target for Replacer {
    fn write(&mut self, encoder: &mut Encoder, group: &mut Group<'_>) -> io::Result<()> {
        let (is_new, part) = (self.length == 0, self.part);
        self.fill_parts(encoder, group).inspect_err(|_| self.is_broken = true)?;
        if self.is_only_copy {
            group.unsynced = Some(self.file.try_clone()?);
            if is_new || part != self.part {
                sync_parent(&self.stage.part(self.part))?;
            }
        }
        self.staged_rows += group.written();
        Ok(())
    }

    fn abandon(mut self: Box<Self>, encoder: &mut Encoder) {
        let parts = self.written_parts();
        if parts == 0 {
            return;
        }
        if !self.is_only_copy {
            tracing::warn!(
                "the run failed, so {} is as it was before; to keep a failed run's rows, set if_exists: append",
                self.names.path().display()
            );
            return;
        }
        if !self.is_broken {
            // The rows are worth keeping even with no closing bracket after them.
            let _ = encoder.end_file().and_then(|end| self.put(&end));
        }
        self.rescue(parts);
    }

    fn stop(self: Box<Self>, encoder: &mut Encoder) -> io::Result<()> {
        let replaced = (!self.old.is_empty()).then(|| self.names.path().to_owned());
        self.finish(encoder)?;
        if let Some(path) = replaced {
            tracing::warn!(
                "the run was stopped early, so {} now holds only the rows read until then, in place of what it held before",
                path.display()
            );
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, encoder: &mut Encoder) -> io::Result<()> {
        let parts = self.written_parts();
        if let Err(error) = self.prepare_to_replace(encoder) {
            if self.is_only_copy && parts > 0 {
                self.rescue(parts);
            }
            return Err(error);
        }
        self.stage.is_kept = self.is_only_copy;
        for number in 1..=self.part {
            fs::rename(self.stage.part(number), self.names.part(number))?;
        }
        (self.stage.is_kept, self.staged_rows) = (false, 0);
        self.delete_stale_parts()?;
        sync_parent(self.names.path())
    }
}

impl Drop for Replacer {
    fn drop(&mut self) {
        if !self.stage.is_kept {
            self.monitor.discard(self.staged_rows);
        }
    }
}

fn survey(names: &Names) -> io::Result<Vec<Seen>> {
    let see = |number| {
        names.part(number).metadata().map(|old| (number, paths::identity(&old), old.len()))
    };
    names.existing()?.into_iter().map(see).collect()
}
