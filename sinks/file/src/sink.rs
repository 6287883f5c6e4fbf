//! Does the writing on a thread of its own: a pipe can block for good, and the runtime would
//! wait for a thread from its pool before the process could end.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use faucet_common_files::paths;
use faucet_common_objects::{Bucket, Closing, directory_of, release_pages};
use faucet_core::{
    Check, Checkup, Ending, Error, Outcome, Pace, Receipt, Record, Reporter, Result, Sink,
    SinkConfig, SinkContext, Upstream, async_trait, blocking, cause, ensure_writable,
};
use tokio::sync::oneshot;

use crate::archive::{Archive, QUEUE_ROWS};
use crate::config::EXISTS;
use crate::encoder::{Encoder, Group};
use crate::names::is_stream;
use crate::open::open;
use crate::target::Target;
use crate::{FileSinkConfig, IfExists};

/// One group is written while the one before it is synced. With `batch_size: 0` this is all.
const SMALLEST_WINDOW: usize = 16_384;

type Reply<T> = oneshot::Sender<io::Result<T>>;

enum Job {
    Write(Arc<[Record]>, Reply<Receipt>),
    Flush(Reply<()>),
    Close(Ending, Reply<()>),
}

pub struct FileSink {
    jobs: mpsc::Sender<Job>,
    name: String,
    pace: Pace,
    /// Set if it adds parts to a bucket, which a failed run does not wait for.
    abandons_uploads: bool,
    bucket: Option<Closing>,
}

impl FileSink {
    /// The format of `config` is no longer `Auto`.
    pub async fn open(config: FileSinkConfig, context: SinkContext) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let bucket = config.bucket()?;
        let sink = Self {
            jobs,
            abandons_uploads: !config.is_single_file(&context.upstream),
            bucket: bucket.clone().map(Closing),
            name: if config.path == paths::STANDARD { "standard output" } else { &config.path }
                .into(),
            pace: Pace {
                group_rows: config.batch_size,
                max_in_flight: config.batch_size.saturating_mul(2).max(SMALLEST_WINDOW),
                ..Pace::default()
            },
        };
        let (name, (reply, opened)) = (sink.name.clone(), oneshot::channel());
        let work = move || {
            if config.is_archive() {
                return match Archive::open(&config, bucket, &context) {
                    Ok(archive) => {
                        answer(reply, Ok(()));
                        serve_archive(archive, &inbox);
                    }
                    Err(error) => answer(reply, Err(error)),
                };
            }
            let (mut encoder, (syncs, written)) = (Encoder::new(&config), mpsc::sync_channel(0));
            let syncer = faucet_core::spawn_thread("file-sync", move || sync_all(&name, written));
            match syncer
                .and_then(|_| open(&config, &context.upstream, &context.monitor, &mut encoder))
            {
                Ok(target) => {
                    answer(reply, Ok(()));
                    serve(target, encoder, &inbox, &syncs);
                }
                Err(error) => answer(reply, Err(error)),
            }
        };
        faucet_core::spawn_thread("file-sink", work)
            .map_err(|error| unwritable(&sink.name, &error))?;
        sink.wait(opened).await.map(|()| sink)
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T> {
        let (reply, result) = oneshot::channel();
        // If the thread is gone, so is the reply, and the wait says so.
        let _ = self.jobs.send(job(reply));
        self.wait(result).await
    }

    async fn wait<T>(&self, result: oneshot::Receiver<io::Result<T>>) -> Result<T> {
        let result = result.await.map_err(|_| Error::fatal("the file writer crashed"))?;
        result.map_err(|error| unwritable(&self.name, &error))
    }
}

pub fn unwritable(name: &str, error: &io::Error) -> Error {
    use io::ErrorKind::*;
    let advice = match error.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => "; make room and run again",
        PermissionDenied | ReadOnlyFilesystem => "; let this user write there, or change path",
        NotFound | NotADirectory => "; check the directories in path",
        BrokenPipe => "; the program that was reading it has ended",
        _ => "",
    };
    Error::fatal(format!("cannot write {name}: {}{advice}", cause(error)))
}

/// A group that is written, and not yet confirmed.
struct Written {
    file: Option<File>,
    rows: usize,
    outcome: Outcome,
    reporter: Reporter,
}

/// `cached_rows` counts the rows written since the file's cached pages were last given back.
fn sync(file: &File, cached_rows: &mut usize) -> io::Result<()> {
    const MOST_CACHED_ROWS: usize = 4096;
    file.sync_data()?;
    if *cached_rows >= MOST_CACHED_ROWS {
        *cached_rows = 0;
        release_pages(file);
    }
    Ok(())
}

/// Confirms groups in order. The system reports a failed sync only once, so it fails all after it.
fn sync_all(name: &str, groups: mpsc::Receiver<Written>) {
    let (mut synced, mut cached_rows) = (Ok(()), 0);
    for Written { file, rows, outcome, reporter } in groups {
        cached_rows += rows;
        synced = synced.and_then(|()| file.map_or(Ok(()), |file| sync(&file, &mut cached_rows)));
        reporter.report(match &synced {
            Ok(()) => outcome,
            Err(error) => Outcome::broken(unwritable(name, error)),
        });
    }
}

fn serve(
    mut target: Box<dyn Target>,
    mut encoder: Encoder,
    inbox: &mpsc::Receiver<Job>,
    syncs: &mpsc::SyncSender<Written>,
) {
    for job in inbox {
        match job {
            Job::Write(records, reply) => {
                let mut group = Group::new(&records);
                let written = target.write(&mut encoder, &mut group);
                let hand_over = |()| {
                    let (reporter, receipt) = Receipt::pending();
                    let (file, outcome) = (group.unsynced, Outcome::failing(group.failed));
                    // This waits for the sync before, so a slow disk still gets large groups.
                    let _ = syncs.send(Written { file, rows: records.len(), outcome, reporter });
                    receipt
                };
                answer(reply, written.map(hand_over));
            }
            Job::Flush(reply) => answer(reply, Ok(())),
            Job::Close(Ending::Failed, reply) => {
                target.abandon(&mut encoder);
                return answer(reply, Ok(()));
            }
            Job::Close(Ending::Stopped, reply) => return answer(reply, target.stop(&mut encoder)),
            Job::Close(_, reply) => return answer(reply, target.finish(&mut encoder)),
        }
    }
}

fn serve_archive(mut archive: Archive, inbox: &mpsc::Receiver<Job>) {
    loop {
        let job = match archive.deadline() {
            Some(due) => inbox.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => inbox.recv().map_err(Into::into),
        };
        match job {
            Ok(Job::Write(records, reply)) => answer(reply, archive.write(&records)),
            Ok(Job::Flush(reply)) => answer(reply, archive.complete_all()),
            Ok(Job::Close(ending, reply)) => return answer(reply, archive.close(ending)),
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            Err(mpsc::RecvTimeoutError::Timeout) => {}
        }
        // The receipts of its rows tell of an error.
        let _ = archive.complete_due();
    }
}

fn answer<T>(reply: Reply<T>, result: io::Result<T>) {
    // A run that was abandoned no longer listens.
    let _ = reply.send(result);
}

#[async_trait]
impl Sink for FileSink {
    fn pace(&self) -> Pace {
        self.pace
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        self.ask(|reply| Job::Write(records, reply)).await
    }

    async fn flush(&mut self) -> Result<()> {
        self.ask(Job::Flush).await
    }

    async fn close(mut self: Box<Self>, ending: Ending) -> Result<()> {
        if ending == Ending::Failed && self.abandons_uploads {
            self.bucket = None;
        }
        self.ask(|reply| Job::Close(ending, reply)).await
    }
}

impl FileSinkConfig {
    fn bucket(&self) -> Result<Option<Arc<dyn Bucket>>> {
        let connect = || self.s3.clone().unwrap_or_default().bucket(&self.path);
        paths::is_object(&self.path).then(connect).transpose()
    }

    async fn examine_archive(&self, upstream: &Upstream) -> Result<String> {
        let (example, is_single) = (self.example(upstream), self.is_single_file(upstream));
        let (name, bucket) = (example.clone(), self.bucket()?);
        let must_be_new = is_single && self.if_exists == Some(IfExists::Error);
        if bucket.is_none() {
            ensure_writable(directory_of(name.as_ref()))?;
        }
        let exists = blocking(move || match bucket {
            Some(bucket) => {
                bucket.try_writing(&name).and_then(|()| Ok(must_be_new && bucket.exists(&name)?))
            }
            None => Ok(must_be_new && Path::new(&name).exists()),
        });
        match exists.await.map_err(|error| unwritable(&self.path, &error))? {
            true => Err(unwritable(&self.path, &io::Error::other(EXISTS))),
            false if is_single => {
                Ok(format!("{example} can be written, and will be replaced if it exists"))
            }
            false => Ok(format!("parts such as {example} can be written")),
        }
    }
}

#[async_trait]
impl SinkConfig for FileSinkConfig {
    fn check(&self, upstream: &Upstream, check: &mut Check) {
        self.check_keys(upstream, check);
    }

    fn holds(&self, upstream: &Upstream) -> usize {
        if self.is_archive() && !self.is_single_file(upstream) { QUEUE_ROWS } else { 0 }
    }

    fn file(&self) -> Option<(&'static str, &str)> {
        Some(("path", &self.path))
    }

    async fn examine(&self, upstream: &Upstream, checkup: &mut Checkup) -> Result<()> {
        let path = Path::new(&self.path);
        if is_stream(path) {
            checkup.pass(format!("{} is standard output, a pipe or a device", self.path));
            return Ok(());
        }
        if self.is_archive() {
            checkup.pass(self.examine_archive(upstream).await?);
            return Ok(());
        }
        let refuse = |cause: &str| Error::fatal(format!("cannot write {}: {cause}", self.path));
        let files = self.files();
        if files.iter().any(|file| file.is_dir()) {
            return Err(refuse("it is a directory; add the file's name"));
        }
        if let Some(objection) = self.objection_to_existing(upstream).filter(|_| !files.is_empty())
        {
            return Err(refuse(objection));
        }
        // Only appending to one file needs no new file beside it.
        let needs_directory = self.rolls() || !self.appends(upstream);
        let resolved = paths::resolve(path);
        ensure_writable(if needs_directory && !files.is_empty() {
            directory_of(&resolved)
        } else {
            path
        })?;
        let action = match (files.is_empty(), self.appends(upstream)) {
            (true, _) => "created",
            (false, true) => "appended to",
            (false, false) => "replaced",
        };
        checkup.pass(format!("{} can be written, and will be {action}", self.path));
        Ok(())
    }

    async fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(FileSink::open(self.resolved()?, context).await?))
    }
}
