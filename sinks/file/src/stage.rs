//! Where an output is built until it takes the old one's place.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use faucet_common_files::invalid;
use faucet_core::state::sync_parent;

use crate::names::Names;

/// A file whose presence says that the rows beside it can be made again.
const DISPOSABLE: &str = "disposable";

/// The hidden directory. Its name is fixed, so that a second writer finds it locked, and the next
/// run finds what a killed one left.
pub struct Stage {
    pub path: PathBuf,
    /// It holds rows that exist nowhere else, so it outlasts the run.
    pub is_kept: bool,
    _lock: File,
}

impl Stage {
    pub fn claim(names: &Names, is_only_copy: bool) -> io::Result<Self> {
        let mut name = OsString::from(".");
        name.extend([names.path().file_name().unwrap_or_default(), ".faucet".as_ref()]);
        let path = names.path().with_file_name(name);
        if path.exists() {
            Self { _lock: lock(&path)?, is_kept: true, path: path.clone() }.clear(names)?;
        }
        DirBuilder::new().mode(0o700).create(&path)?;
        let stage = Self { _lock: lock(&path)?, is_kept: false, path };
        match is_only_copy {
            true => sync_parent(&stage.path)?,
            false => fs::write(stage.path.join(DISPOSABLE), "")?,
        }
        Ok(stage)
    }

    /// Removes what an earlier run left, after saving any rows that exist nowhere else.
    fn clear(self, names: &Names) -> io::Result<()> {
        let mut parts = Vec::new();
        for entry in self.path.read_dir()? {
            let entry = entry?;
            let number = entry.file_name().to_str().and_then(|name| name.parse::<u64>().ok());
            parts.extend(number.filter(|_| entry.metadata().is_ok_and(|part| part.len() > 0)));
        }
        parts.sort_unstable();
        if !parts.is_empty() && !self.path.join(DISPOSABLE).exists() {
            let place = self.move_out(names, &parts, false)?;
            tracing::warn!(
                "an earlier run ended with rows that its input cannot give again; they are now in {place}, where the last may be cut short"
            );
        }
        fs::remove_dir_all(&self.path)
    }

    pub fn part(&self, number: u64) -> PathBuf {
        self.path.join(number.to_string())
    }

    /// Moves some parts into the output's place if that is `free`, or else beside it. Says where.
    pub fn move_out(&self, names: &Names, parts: &[u64], free: bool) -> io::Result<String> {
        let name = |attempt: u64, number| match (attempt, names.part(number)) {
            (0, path) => path,
            (_, path) => {
                let mut name = OsString::from(format!("failed-{attempt}-"));
                name.push(path.file_name().unwrap_or_default());
                path.with_file_name(name)
            }
        };
        let mut attempt = u64::from(!free);
        while parts.iter().any(|number| name(attempt, *number).exists()) {
            attempt += 1;
        }
        for number in parts {
            fs::rename(self.part(*number), name(attempt, *number))?;
        }
        if let Err(error) = sync_parent(names.path()) {
            tracing::warn!("cannot sync the directory of {}: {error}", names.path().display());
        }
        let shown = |number: &u64| name(attempt, *number).display().to_string();
        Ok(match parts {
            [first, .., last] => format!("{} to {}", shown(first), shown(last)),
            _ => parts.iter().map(shown).collect(),
        })
    }
}

fn lock(directory: &Path) -> io::Result<File> {
    let handle = File::open(directory)?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::Error(error)) => Err(error),
        Err(TryLockError::WouldBlock) => Err(invalid(
            "another sink or run is replacing it; give each its own file, or set if_exists: append",
        )),
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if !self.is_kept
            && let Err(error) = fs::remove_dir_all(&self.path)
        {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}
