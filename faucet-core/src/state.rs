//! Where re-readable sources keep their position between runs.
//!
//! A pipeline has one file in the state directory, `NAME.json`, holding
//! `{"v": 1, "nodes": {KEY: …}}`, and beside it a lock that is held for the whole run.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Error, Result};

const VERSION: u32 = 1;
/// A name is the user's text, and must not become a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Serialize, Deserialize)]
struct Contents {
    v: u32,
    #[serde(default)]
    nodes: BTreeMap<String, Value>,
}

/// A pipeline's state file, locked until the last handle on it is dropped.
pub struct StateFile {
    path: PathBuf,
    contents: Mutex<Contents>,
    lock: File,
}

impl Drop for StateFile {
    fn drop(&mut self) {
        // Closing alone would leave it locked while any process forked meanwhile has a copy.
        let _ = self.lock.unlock();
    }
}

impl StateFile {
    pub fn open(directory: &Path, pipeline: &str) -> Result<Arc<Self>> {
        let path = Self::path(directory, pipeline);
        let failed = |error: io::Error| unusable(&path, error);
        fs::create_dir_all(directory).map_err(failed)?;
        let lock = create_private(&path.with_extension("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => unusable(&path, "it is locked by another run; stop that run, or give this pipeline its own name or state path"),
            TryLockError::Error(error) => failed(error),
        })?;
        let contents = Self::read(&path)?;
        Ok(Arc::new(Self { path, contents: Mutex::new(contents), lock }))
    }

    /// Says whether a run could use the file. It creates nothing, and leaves the lock alone.
    pub fn examine(directory: &Path, pipeline: &str) -> Result<String> {
        let path = Self::path(directory, pipeline);
        crate::ensure_writable(&path.with_extension("tmp"))?;
        crate::ensure_writable(&path.with_extension("lock"))?;
        let finding = match Self::read(&path)?.nodes.is_empty() {
            true => "can be written, and holds no position yet",
            false => "can be written, and holds a position",
        };
        Ok(format!("{} {finding}", path.display()))
    }

    pub(crate) fn path(directory: &Path, pipeline: &str) -> PathBuf {
        directory.join(format!("{}.json", utf8_percent_encode(pipeline, ESCAPED)))
    }

    fn read(path: &Path) -> Result<Contents> {
        let contents = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Contents { v: VERSION, nodes: BTreeMap::new() }
            }
            text => serde_json::from_slice(&text.map_err(|error| unusable(path, error))?)
                .map_err(|error| damaged(path, &error))?,
        };
        if contents.v != VERSION {
            return Err(unusable(
                path,
                format!(
                    "its format is version {}, and this faucet reads {VERSION}; upgrade faucet",
                    contents.v
                ),
            ));
        }
        Ok(contents)
    }

    pub fn node(self: &Arc<Self>, key: String) -> State {
        State { file: Arc::clone(self), key }
    }

    /// A file beside this one, for a node that keeps more than a position.
    pub(crate) fn beside(&self, node: &str) -> PathBuf {
        self.path.with_extension(format!("{}.state", utf8_percent_encode(node, ESCAPED)))
    }

    fn replace(&self, contents: &Contents) -> io::Result<()> {
        let temporary = self.path.with_extension("tmp");
        let mut file = create_private(&temporary)?;
        file.write_all(&serde_json::to_vec_pretty(contents)?)?;
        file.sync_all()?;
        fs::rename(&temporary, &self.path)?;
        sync_parent(&self.path)
    }
}

/// Only its owner can read it: `faucet serve` keeps passwords in its state.
fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Makes the creation or renaming of `path` survive a power cut.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::fatal(format!("cannot use the state file {}: {cause}", path.display()))
}

fn damaged(path: &Path, error: &serde_json::Error) -> Error {
    unusable(
        path,
        format!("it is damaged ({error}); restore it, or delete it to read from the start"),
    )
}

/// One source's or sink's part of the state file.
#[derive(Clone)]
pub struct State {
    file: Arc<StateFile>,
    key: String,
}

impl State {
    /// A part of its own, for a value that is saved at other times.
    #[must_use]
    pub fn part(&self, name: &str) -> Self {
        self.file.node(format!("{name}:{}", self.key))
    }

    pub fn load<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let contents = self.file.contents.lock().expect("no holder panics");
        contents
            .nodes
            .get(&self.key)
            .map(T::deserialize)
            .transpose()
            .map_err(|error| damaged(&self.file.path, &error))
    }

    /// Writes the value atomically and durably.
    pub async fn save(&self, value: impl Serialize) -> Result<()> {
        let value =
            serde_json::to_value(value).map_err(|error| unusable(&self.file.path, error))?;
        let Self { file, key } = self.clone();
        let write = tokio::task::spawn_blocking(move || {
            let mut contents = file.contents.lock().expect("no holder panics");
            contents.nodes.insert(key, value);
            file.replace(&contents)
        });
        write
            .await
            .unwrap_or_else(|panic| Err(io::Error::other(panic)))
            .map_err(|error| unusable(&self.file.path, error))
    }

    /// Starts saving `position` in the background: soon after each change, at most once an `interval`.
    pub fn checkpointer<T>(self, position: T, interval: Duration) -> Checkpointer<T>
    where
        T: Serialize + Clone + Send + Sync + 'static,
    {
        let (sender, mut receiver) = watch::channel(position);
        let finishing = CancellationToken::new();
        let guard = finishing.clone().drop_guard();
        let keep_open = sender.clone();
        let task = tokio::spawn(async move {
            let _keep_open = keep_open;
            loop {
                tokio::select! {
                    biased;
                    _ = receiver.changed() => {}
                    () = finishing.cancelled() => return Ok(()),
                }
                let position = receiver.borrow_and_update().clone();
                self.save(position).await?;
                finishing.run_until_cancelled(tokio::time::sleep(interval)).await;
            }
        });
        Checkpointer { position: sender, task, finishing: guard }
    }
}

/// Keeps a moving position saved without holding up the rows.
pub struct Checkpointer<T> {
    position: watch::Sender<T>,
    task: JoinHandle<Result<()>>,
    finishing: DropGuard,
}

impl<T> Checkpointer<T> {
    /// A handle for an [`crate::Ack`] to move the position with, through `send_modify`.
    pub fn position(&self) -> watch::Sender<T> {
        self.position.clone()
    }

    /// Whether a save has failed. The source should then end, and [`Self::finish`] gives the cause.
    pub fn has_failed(&self) -> bool {
        self.task.is_finished()
    }

    /// Saves the last position.
    pub async fn finish(self) -> Result<()> {
        drop(self.finishing);
        self.task
            .await
            .map_err(|panic| Error::fatal(format!("cannot save the position: {panic}")))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(directory: &Path) -> Result<State> {
        StateFile::open(directory, "../orders").map(|file| file.node("source".into()))
    }

    #[tokio::test]
    async fn last_position_is_there_for_the_next_run() {
        let directory = tempfile::tempdir().unwrap();
        let checkpointer =
            open(directory.path()).unwrap().checkpointer(0, Duration::from_secs(3600));
        for position in 1..=3 {
            checkpointer.position().send_replace(position);
            tokio::task::yield_now().await;
        }
        checkpointer.finish().await.unwrap();
        assert_eq!(open(directory.path()).unwrap().load().unwrap(), Some(3));
        assert!(directory.path().join("%2E%2E%2Forders.json").exists());
    }

    #[test]
    fn second_run_is_locked_out() {
        let directory = tempfile::tempdir().unwrap();
        let _first = open(directory.path()).unwrap();
        assert!(
            open(directory.path()).err().unwrap().to_string().contains("locked by another run")
        );
    }

    #[test]
    fn version_1_opens_and_anything_else_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let load = |text: &str| {
            fs::write(directory.path().join("%2E%2E%2Forders.json"), text).unwrap();
            open(directory.path())
                .and_then(|state| state.load::<u64>())
                .map_err(|error| error.to_string())
        };
        assert_eq!(load(r#"{"v":1,"nodes":{"source":7}}"#), Ok(Some(7)));
        assert!(load(r#"{"v":2}"#).unwrap_err().contains("upgrade faucet"));
        assert!(load(r#"{"v":1,"nod"#).unwrap_err().contains("damaged"));
    }
}
