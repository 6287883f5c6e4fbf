//! The file in which keys outlast a run: a line that names the format, and then [`Sighting`]s.
//!
//! It is only appended to, or replaced whole. It needs no checksum: what a crash leaves of an entry
//! is the hash of no key, or has a time outside the window.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use faucet_core::state::sync_parent;
use faucet_core::{Error, Result, blocking, cause};

use super::seen::{Seen, Sighting};

const NAME: &[u8] = b"faucet dedupe ";
const HEADER: &[u8] = b"faucet dedupe 1\n";
/// It is written anew once it has this many entries more than twice those that count.
const SLACK: usize = 1 << 16;

pub struct Journal {
    path: PathBuf,
    file: Arc<File>,
    entries: usize,
}

impl Journal {
    /// Fills `seen`, and writes the file anew, so that no entry is appended to half of one.
    pub fn open(path: PathBuf, seen: &mut Seen, now: u64) -> Result<Self> {
        let file = read(&path, seen, now).and_then(|()| replace(&path, &bytes(&seen.sightings)));
        let file = file.map_err(|error| unusable(&path, &error))?.into();
        Ok(Self { path, file, entries: seen.sightings.len() })
    }

    /// `seen` has the new sightings already.
    pub async fn append(&mut self, new: Vec<Sighting>, seen: &Seen) -> Result<()> {
        self.entries += new.len();
        let file = if self.entries > 2 * seen.sightings.len() + SLACK {
            self.entries = seen.sightings.len();
            let (path, all) = (self.path.clone(), bytes(&seen.sightings));
            blocking(move || replace(&path, &all).map(Arc::new)).await
        } else {
            let mut file = Arc::clone(&self.file);
            blocking(move || file.write_all(&bytes(&new)).map(|()| file)).await
        };
        self.file = file.map_err(|error| unusable(&self.path, &error))?;
        Ok(())
    }

    pub fn sync(self) -> Result<()> {
        self.file.sync_data().map_err(|error| unusable(&self.path, &error))
    }
}

fn bytes<'a>(sightings: impl IntoIterator<Item = &'a Sighting>) -> Vec<u8> {
    Vec::from_iter(sightings.into_iter().map(|sighting| sighting.0)).into_flattened()
}

fn read(path: &Path, seen: &mut Seen, now: u64) -> io::Result<()> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => BufReader::new(file?),
    };
    let mut header = Vec::new();
    file.by_ref().take(HEADER.len() as u64).read_until(b'\n', &mut header)?;
    if header != HEADER {
        if header.starts_with(NAME) && !HEADER.starts_with(&header) {
            return Err(io::Error::other("a newer faucet wrote it; upgrade, or delete the file"));
        }
        tracing::warn!("{} holds no keys of a dedupe step; starting afresh", path.display());
        return Ok(());
    }
    let mut entry = [0; Sighting::BYTES];
    loop {
        match file.read_exact(&mut entry) {
            Ok(()) => seen.restore(Sighting(entry), now),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn replace(path: &Path, entries: &[u8]) -> io::Result<File> {
    let temporary = path.with_added_extension("tmp");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
    file.write_all(HEADER)?;
    file.write_all(entries)?;
    file.sync_all()?;
    fs::rename(&temporary, path)?;
    sync_parent(path)?;
    Ok(file)
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Error::fatal(format!("cannot keep its keys in {}: {}", path.display(), cause(error)))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const NOW: u64 = 1_800_000_000_000;

    fn open(path: &Path, now: u64) -> Result<(Journal, Seen)> {
        let mut seen = Seen::new(Duration::from_secs(60), 10);
        Ok((Journal::open(path.into(), &mut seen, now)?, seen))
    }

    async fn add(path: &Path, hashes: impl IntoIterator<Item = u128>) {
        let (mut journal, mut seen) = open(path, NOW).unwrap();
        let all = Vec::from_iter(hashes.into_iter().map(|hash| Sighting::new(hash, NOW)));
        for some in all.chunks(1000) {
            some.iter().for_each(|sighting| seen.insert(*sighting));
            journal.append(some.to_vec(), &seen).await.unwrap();
        }
    }

    fn stored(path: &Path, now: u64) -> Vec<u128> {
        open(path, now).unwrap().1.sightings.iter().map(|sighting| sighting.hash()).collect()
    }

    #[tokio::test]
    async fn file_cut_at_any_byte_keeps_its_whole_entries_and_takes_more() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("keys");
        add(&path, 1..=2).await;
        let whole = fs::read(&path).unwrap();
        for length in 0..=whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            add(&path, [9]).await;
            let kept = length.saturating_sub(HEADER.len()) / Sighting::BYTES;
            assert_eq!(stored(&path, NOW), Vec::from_iter((1..=kept as u128).chain([9])));
        }
    }

    #[tokio::test]
    async fn file_stays_small_and_keeps_the_newest_keys() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("keys");
        add(&path, 0..200_000).await;
        assert!(fs::read(&path).unwrap().len() < (SLACK + 100) * Sighting::BYTES);
        assert_eq!(stored(&path, NOW), Vec::from_iter(199_990..200_000));
    }

    #[tokio::test]
    async fn keys_from_before_the_window_or_from_the_future_are_forgotten() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("keys");
        for (now, expected) in [(NOW + 59_999, &[1][..]), (NOW + 60_000, &[]), (NOW - 1, &[])] {
            add(&path, [1]).await;
            assert_eq!(stored(&path, now), expected);
        }
    }

    #[test]
    fn newer_format_is_refused_and_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("keys");
        fs::write(&path, "faucet dedupe 2\nmore").unwrap();
        assert!(open(&path, NOW).err().unwrap().to_string().contains("a newer faucet"));
        assert_eq!(fs::read(&path).unwrap(), b"faucet dedupe 2\nmore");
    }
}
