//! Names a file's contents, so that a sink can tell a replayed row from a new one in its place.
//!
//! A bookmark vouches only for the rows that were settled. A sink may have more than those, so an
//! edition covers every byte that could have been read, and is saved before any row of it leaves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use faucet_common_files::{Cursor, Mark};
use faucet_core::Result;
use faucet_core::record::RecordId;
use faucet_core::state::State;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::reader::unreadable;

/// A stored format, under the state file's version: add fields, never change one.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Edition {
    /// It stays the same for as long as the file only grows.
    input: NonZeroU64,
    covers: Mark,
}

pub struct Editions {
    saved: BTreeMap<String, Edition>,
    state: State,
    runtime: Handle,
}

/// One file, hashed as far as it has been seen to reach.
pub struct FileDigest {
    file: File,
    hashed: Cursor,
    input: Option<NonZeroU64>,
}

impl FileDigest {
    /// Open it before the reader, so that a replacement between the two is noticed.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| unreadable(path.display(), &error))?;
        Ok(Self { file, hashed: Cursor::fingerprinting(), input: None })
    }

    /// Takes in the file's new bytes, and says which edition it now is.
    fn update(&mut self, path: &Path, saved: Option<Edition>) -> io::Result<Option<Edition>> {
        let own = self.file.metadata()?;
        if self.input.is_none() {
            if !fs::metadata(path).is_ok_and(|now| (now.dev(), now.ino()) == (own.dev(), own.ino()))
            {
                return Ok(None);
            }
            self.hash_to(saved.map_or(0, |saved| saved.covers.offset))?;
            let same = saved.filter(|saved| saved.covers == self.hashed.mark());
            self.input = Some(same.map_or_else(RecordId::new_input, |saved| saved.input));
        }
        self.hash_to(own.len())?;
        Ok(self.input.map(|input| Edition { input, covers: self.hashed.mark() }))
    }

    fn hash_to(&mut self, offset: u64) -> io::Result<()> {
        let wanted = offset.saturating_sub(self.hashed.mark().offset);
        self.hashed.advance_over(&self.file, wanted)
    }
}

impl Editions {
    pub fn load(state: &State) -> Result<Self> {
        let state = state.part("editions");
        let mut saved: BTreeMap<String, Edition> = state.load()?.unwrap_or_default();
        saved.retain(|file, _| Path::new(file).exists());
        Ok(Self { saved, state, runtime: Handle::current() })
    }

    /// The input to which the rows just read belong. It blocks while that is saved.
    pub fn input(
        &mut self,
        key: &str,
        path: &Path,
        digest: &mut FileDigest,
    ) -> Result<Option<NonZeroU64>> {
        let saved = self.saved.get(key).copied();
        let edition =
            digest.update(path, saved).map_err(|error| unreadable(path.display(), &error))?;
        if let Some(changed) = edition.filter(|_| edition != saved) {
            self.saved.insert(key.to_owned(), changed);
            self.runtime.block_on(self.state.save(&self.saved))?;
        }
        Ok(edition.map(|edition| edition.input))
    }
}
