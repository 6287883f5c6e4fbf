//! Runs the readers on a thread of their own, and keeps the bookmarks.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use faucet_common_files::paths;
use faucet_common_objects::Closing;
use faucet_core::state::Checkpointer;
use faucet_core::{Ack, Batch, Ending, Error, Result, Source, SourceContext, async_trait};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::bookmark::{Bookmarks, RowOffsets};
use crate::edition::{Editions, FileDigest};
use crate::objects::Objects;
use crate::reader::{Opener, unreadable};
use crate::{FileSourceConfig, pipe};

/// At most this much of a run is repeated after a crash, besides what was in flight.
const SAVE_INTERVAL: Duration = Duration::from_millis(100);

pub struct FileSource {
    batches: mpsc::Receiver<Batch>,
    thread: Option<JoinHandle<Result<()>>>,
    checkpointer: Option<Checkpointer<Bookmarks>>,
    /// Set if the input can be read again, so that a stop need not hand over what was read ahead.
    stop_at_once: Option<CancellationToken>,
    _ends_thread: DropGuard,
    _ends_requests: Option<Closing>,
}

impl FileSource {
    pub async fn open(config: FileSourceConfig, context: SourceContext) -> Result<Self> {
        let path = config.path.clone();
        let objects = Objects::find(&config).await?;
        let files = match &objects {
            Some(objects) => {
                objects.bucket.be_patient(context.retry, &context.monitor);
                objects.names()
            }
            None => {
                tokio::task::spawn_blocking(move || find(&path)).await.map_err(|_| crashed())??
            }
        };
        let _ends_requests = objects.as_ref().map(|objects| Closing(Arc::clone(&objects.bucket)));
        let checkpointer = checkpointer(&config, &context)?;
        let stop = context.stop.child_token();
        let stop_at_once = (!files.iter().any(|file| pipe::is_pipe(file))).then(|| stop.clone());
        let (sender, batches) = mpsc::channel(2);
        let configured = if config.batch_size == 0 { usize::MAX } else { config.batch_size };
        let editions = context.state.as_ref().filter(|_| context.needs_ids).map(Editions::load);
        let feeder = Feeder {
            editions: editions.transpose()?,
            batch_rows: context.batch_rows(configured),
            bookmarks: checkpointer.as_ref().map(Checkpointer::position),
            opener: Opener {
                config,
                limits: context.limits,
                stop: stop.clone(),
                keeps_position: checkpointer.is_some(),
                objects,
            },
            sender,
        };
        let thread = faucet_core::spawn_thread("file-source", move || feeder.feed_all(&files))
            .map_err(|error| Error::fatal(format!("cannot start a thread: {error}")))?;
        let _ends_thread = stop.drop_guard();
        Ok(Self {
            batches,
            thread: Some(thread),
            checkpointer,
            stop_at_once,
            _ends_thread,
            _ends_requests,
        })
    }
}

/// The files to read, each of which can be opened.
pub fn find(path: &str) -> Result<Vec<PathBuf>> {
    let files = paths::expand(path).map_err(|error| unreadable(path, &error))?;
    if files.is_empty() {
        return Err(Error::fatal(format!(
            "no file matches {path}; check path, which is relative to the working directory"
        )));
    }
    for file in files.iter().filter(|file| !pipe::is_pipe(file)) {
        File::open(file).map_err(|error| unreadable(file.display(), &error))?;
    }
    Ok(files)
}

fn checkpointer(
    config: &FileSourceConfig,
    context: &SourceContext,
) -> Result<Option<Checkpointer<Bookmarks>>> {
    let Some(state) = context.state.clone() else { return Ok(None) };
    if pipe::is_pipe(Path::new(&config.path)) {
        tracing::warn!(
            "{}: a pipe cannot be read again, so no position is saved",
            context.monitor.name()
        );
        return Ok(None);
    }
    let mut bookmarks: Bookmarks = state.load()?.unwrap_or_default();
    bookmarks.files.retain(|file, _| paths::is_object(file) || Path::new(file).exists());
    Ok(Some(state.checkpointer(bookmarks, SAVE_INTERVAL)))
}

fn crashed() -> Error {
    Error::fatal("the file reader crashed")
}

#[async_trait]
impl Source for FileSource {
    async fn read(&mut self) -> Result<Option<Batch>> {
        if let Some(failed) = self.checkpointer.take_if(|checkpointer| checkpointer.has_failed()) {
            return failed.finish().await.map(|()| None);
        }
        let batch = match &self.stop_at_once {
            None => self.batches.recv().await,
            Some(stop) => match stop.run_until_cancelled(self.batches.recv()).await {
                Some(batch) => batch,
                None => return Ok(None),
            },
        };
        // The channel closes as the thread ends, so this does not wait.
        if let Some(thread) = self.thread.take_if(|_| batch.is_none()) {
            thread.join().map_err(|_| crashed())??;
        }
        Ok(batch)
    }

    async fn close(self: Box<Self>, _ending: Ending) -> Result<()> {
        match self.checkpointer {
            Some(checkpointer) => checkpointer.finish().await,
            None => Ok(()),
        }
    }
}

struct Feeder {
    opener: Opener,
    batch_rows: usize,
    bookmarks: Option<watch::Sender<Bookmarks>>,
    editions: Option<Editions>,
    sender: mpsc::Sender<Batch>,
}

impl Feeder {
    fn feed_all(mut self, files: &[PathBuf]) -> Result<()> {
        let stop = self.opener.stop.clone();
        let wanted = files.iter().take_while(|_| !stop.is_cancelled());
        wanted.into_iter().try_for_each(|file| self.feed(file))
    }

    fn feed(&mut self, path: &Path) -> Result<()> {
        let key: Arc<str> = Bookmarks::key(path).into();
        let bookmarks = self.bookmarks.as_ref().filter(|_| !pipe::is_pipe(path));
        let needs_ids = bookmarks.is_some() && self.editions.is_some();
        let objects = self.opener.objects.as_ref();
        let fixed_input = objects.filter(|_| needs_ids).and_then(|objects| objects.input(path));
        let mut digest =
            (needs_ids && objects.is_none()).then(|| FileDigest::open(path)).transpose()?;
        let mut reader = match bookmarks.and_then(|all| all.borrow().files.get(&*key).copied()) {
            Some(bookmark) => self.opener.resume(path, bookmark)?,
            None => self.opener.open(path)?,
        };
        while let Some((mut rows, offsets)) = reader.next(self.batch_rows)? {
            let input = match (&mut self.editions, &mut digest) {
                (Some(editions), Some(digest)) => editions.input(&key, path, digest)?,
                _ => fixed_input,
            };
            if let Some(input) = input {
                offsets.identify(input, &mut rows);
            }
            let ack =
                bookmarks.map_or(Ack::None, |all| checkpoint(all.clone(), key.clone(), offsets));
            if self.sender.blocking_send(Batch::new(rows, ack)).is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn checkpoint(bookmarks: watch::Sender<Bookmarks>, key: Arc<str>, offsets: RowOffsets) -> Ack {
    let marks = offsets.into_marks();
    Ack::checkpoint(move |rows| {
        let bookmark = marks.after(rows);
        bookmarks.send_modify(|all| {
            all.files.insert(key.to_string(), bookmark);
        });
    })
}
