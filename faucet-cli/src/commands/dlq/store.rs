//! Finds where dead letters are kept.

use std::collections::BTreeSet;
use std::fmt;

use clap::Args;
use faucet_common_files::{Compression, paths};
use faucet_core::{Error, Pipeline, Result, cause};

use crate::recovery::file::DlqFile;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
use crate::recovery::queue::DlqQueue;
use crate::recovery::{SharedSorter, lock};

#[derive(Args)]
pub struct QueueOptions {
    /// The queue that holds the letters, for a dlq sink that publishes through an exchange
    #[arg(long, value_name = "QUEUE")]
    pub from_queue: Option<String>,
    /// To look at a queue, take each message and publish it to the same queue again
    #[arg(long)]
    pub requeue: bool,
}

pub enum Store {
    File(DlqFile),
    #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
    Queue(Box<DlqQueue>),
}

impl Store {
    /// The files that a path or a glob means.
    pub fn named(path: &str) -> Result<Vec<Self>> {
        let files = paths::expand(path)
            .map_err(|error| Error::fatal(format!("cannot read {path}: {}", cause(&error))))?;
        if files.is_empty() {
            return Err(Error::fatal(format!("no file matches {path}")));
        }
        Ok(files
            .into_iter()
            .map(|path| Self::File(DlqFile::new(path, Compression::Auto)))
            .collect())
    }

    /// The pipeline's own `dlq`, and then the letters that were too large for it.
    pub fn of(pipeline: &Pipeline, options: &QueueOptions) -> Result<Vec<Self>> {
        let mut stores = Self::dlq_of(pipeline, options)?;
        // A replay has no state, so what it could not put back is in the working directory.
        let stateless = Pipeline { state: None, ..pipeline.clone() };
        let directories = [pipeline, &stateless].map(Pipeline::oversize_directory);
        let entries =
            directories.iter().flat_map(|directory| directory.read_dir()).flatten().flatten();
        let files = entries.filter(|entry| entry.metadata().is_ok_and(|file| file.len() > 0));
        let letters = files
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("jsonl".as_ref()));
        let letters: BTreeSet<_> = letters.filter_map(|path| path.canonicalize().ok()).collect();
        stores.extend(
            letters.into_iter().map(|path| Self::File(DlqFile::new(path, Compression::None))),
        );
        Ok(stores)
    }

    /// Where the `dlq` writes. A file that no letter has needed yet is left out.
    fn dlq_of(pipeline: &Pipeline, options: &QueueOptions) -> Result<Vec<Self>> {
        let Some(dlq) = &pipeline.dlq else {
            return Err(Error::config(
                "the pipeline has no dlq; name the file that holds the letters",
            ));
        };
        #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
        if let Some(sink) = (&*dlq.sink as &dyn std::any::Any).downcast_ref() {
            return Ok(vec![Self::Queue(queue::find(sink, options)?.into())]);
        }
        if options.from_queue.is_some() || options.requeue {
            return Err(Error::config(
                "--from-queue and --requeue need a dlq of type rabbitmq, and a build with the features source-rabbitmq and sink-rabbitmq",
            ));
        }
        #[cfg(feature = "sink-file")]
        if let Some(sink) =
            (&*dlq.sink as &dyn std::any::Any).downcast_ref::<faucet_sink_file::FileSinkConfig>()
            && sink.path != paths::STANDARD
        {
            let file = |path| Self::File(DlqFile::new(path, sink.compression));
            return Ok(sink.files().into_iter().map(file).collect());
        }
        Err(Error::config(format!(
            "this build cannot take letters out of this {} dlq; copy them to a JSON Lines file, and name that",
            dlq.connector
        )))
    }

    /// Shows each row to the sorter, and leaves them all in the store.
    #[cfg_attr(
        not(all(feature = "source-rabbitmq", feature = "sink-rabbitmq")),
        expect(unused_variables)
    )]
    pub async fn look(&self, sorter: SharedSorter, options: &QueueOptions) -> Result<()> {
        match self {
            Self::File(file) => file.look(&mut *lock(&sorter)),
            #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
            Self::Queue(queue) => queue::look(queue, sorter, options).await,
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => file.fmt(f),
            #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
            Self::Queue(queue) => queue.fmt(f),
        }
    }
}

#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
mod queue {
    use std::sync::{Arc, Mutex};

    use faucet_core::{Control, Error, Record, Result};
    use faucet_sink_rabbitmq::RabbitmqSink;

    use super::QueueOptions;
    use crate::recovery::queue::DlqQueue;
    use crate::recovery::{Holds, Resume, SharedSorter, Sorter, lock};
    use crate::runner;

    pub fn find(sink: &RabbitmqSink, options: &QueueOptions) -> Result<DlqQueue> {
        let declared = match sink.declare_queues.as_slice() {
            [only] => Some(only.name.as_str()),
            _ => None,
        };
        let name = options.from_queue.as_deref().or(sink.fixed_queue()).or(declared);
        let name = name.ok_or_else(|| {
            Error::config("the dlq's config does not say which queue holds its letters; name it with --from-queue")
        })?;
        Ok(DlqQueue { connection: sink.connection.clone(), name: name.to_owned() })
    }

    pub async fn look(
        queue: &DlqQueue,
        sorter: SharedSorter,
        options: &QueueOptions,
    ) -> Result<()> {
        match queue.known_depth().await? {
            0 => return Ok(()),
            ready if !options.requeue => {
                return Err(Error::config(format!(
                    "{queue} holds {ready} ready, and AMQP cannot peek at a queue; pass --requeue to take each message and publish it to the same queue again, which loses none and spends no delivery, but may repeat some if it is killed"
                )));
            }
            _ => {}
        }
        let mut pipeline = queue.pipeline("inspect", |record: &Record| Ok(record.clone()));
        let onlooker = Arc::new(Mutex::new(Onlooker(sorter)));
        queue.ends().attach(&mut pipeline, onlooker, Holds::Messages);
        let control = Control::default();
        runner::stop_on_signals(&control)?;
        pipeline.run(&control).await
    }

    /// Lets a sorter see each row, and keeps them all.
    struct Onlooker(SharedSorter);

    impl Sorter for Onlooker {
        fn sort(&mut self, stored: &Record) -> Option<(Record, Resume)> {
            lock(&self.0).sort(stored);
            None
        }
    }
}
