//! Finds where dead letters are kept.

mod file;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
pub mod queue;

use std::collections::BTreeSet;
use std::fmt;

use faucet_common_files::{Compression, paths};
use faucet_core::{Control, Error, Pipeline, Result, cause};

use self::file::DlqFile;
#[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
use self::queue::DlqQueue;
use crate::lock;
use crate::run::SharedSorter;

/// How to look at a store that is a queue.
#[derive(Clone, Copy)]
pub struct Look {
    /// Its messages may be taken and published to it again.
    pub requeue: bool,
    /// Gets the means to stop the run that does so.
    pub on_start: fn(&Control) -> Result<()>,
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
    /// `queue` names the one that holds them, for a `dlq` that publishes through an exchange.
    pub fn of(pipeline: &Pipeline, queue: Option<&str>) -> Result<Vec<Self>> {
        let mut stores = Self::dlq_of(pipeline, queue)?;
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
    fn dlq_of(pipeline: &Pipeline, queue: Option<&str>) -> Result<Vec<Self>> {
        let Some(dlq) = &pipeline.dlq else {
            return Err(Error::config(
                "the pipeline has no dlq; name the file that holds the letters",
            ));
        };
        let settings = pipeline.written.of(&dlq.sink).map(|settings| &settings.whole);
        match (dlq.connector.as_str(), settings) {
            #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
            ("rabbitmq", Some(settings)) => {
                Ok(vec![Self::Queue(DlqQueue::fed_by(&parse(settings)?, queue)?.into())])
            }
            _ if queue.is_some() => Err(Error::config(
                "--from-queue needs a dlq of type rabbitmq, and a build with the features source-rabbitmq and sink-rabbitmq",
            )),
            #[cfg(feature = "sink-file")]
            (_, Some(settings))
                if dlq.sink.file().is_some_and(|(_, path)| path != paths::STANDARD)
                    && let Ok(sink) = parse::<faucet_sink_file::FileSinkConfig>(settings) =>
            {
                let file = |path| Self::File(DlqFile::new(path, sink.compression));
                Ok(sink.files().into_iter().map(file).collect())
            }
            _ => Err(Error::config(format!(
                "this build cannot take letters out of this {} dlq; copy them to a JSON Lines file, and name that",
                dlq.connector
            ))),
        }
    }

    /// Shows each row to the sorter, and leaves them all in the store.
    #[cfg_attr(
        not(all(feature = "source-rabbitmq", feature = "sink-rabbitmq")),
        expect(unused_variables)
    )]
    pub(crate) async fn look(&self, sorter: SharedSorter, look: Look) -> Result<()> {
        match self {
            Self::File(file) => file.look(&mut *lock(&sorter)),
            #[cfg(all(feature = "source-rabbitmq", feature = "sink-rabbitmq"))]
            Self::Queue(queue) => queue.look(sorter, look).await,
        }
    }
}

#[cfg(any(feature = "sink-file", all(feature = "source-rabbitmq", feature = "sink-rabbitmq")))]
fn parse<C: serde::de::DeserializeOwned>(settings: &serde_json::Value) -> Result<C> {
    faucet_core::parse_config(settings).map_err(|finding| Error::config(finding.message))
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
