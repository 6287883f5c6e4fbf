//! Stores in which a file appears whole or not at all: a directory, and an S3 bucket.
//!
//! Every call blocks, so make it on a thread that may. A bucket waits out an outage by itself.

mod config;
mod disk;
mod early_sync;
#[cfg(feature = "s3")]
mod s3;

use std::io::{self, Read, Write};

pub use config::S3Options;
pub use disk::{Disk, directory_of, make_directory};
pub use early_sync::{EarlySync, release_pages};

/// Given what a file holds, if it exists, says what it should hold instead, if anything.
pub type Change<'a> = &'a mut dyn FnMut(Option<&[u8]>) -> io::Result<Option<Vec<u8>>>;

/// Files are named as a pipeline file names them: by a path, or as `s3://bucket/key`.
pub trait Store: Send + Sync {
    /// Starts a file, which will replace any of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn Upload + '_>>;

    fn exists(&self, name: &str) -> io::Result<bool>;

    /// Changes a small file with no other writer coming between. `change` may be called again.
    fn update(&self, name: &str, change: Change<'_>) -> io::Result<()>;
}

/// A file that nobody sees until it is committed. Dropping it discards it.
pub trait Upload: Write + Send {
    /// Returns once the file is durable under its name.
    fn commit(self: Box<Self>) -> io::Result<()>;
}

pub trait Bucket: Store {
    /// The objects that a name or a glob means, in the order of their names.
    fn find(&self, pattern: &str) -> io::Result<Vec<Object>>;

    /// Reading fails if the object is replaced meanwhile.
    fn read(&self, object: &Object) -> Box<dyn Read + Send>;

    /// Finds out whether it may write this object, and leaves nothing behind.
    fn try_writing(&self, name: &str) -> io::Result<()>;

    /// From now on an outage is waited out. Until then, and at the start of a run, it is an error.
    fn be_patient(&self, retry: faucet_core::policy::Retry, monitor: &faucet_core::Monitor);

    /// Ends every call that is under way or still to come.
    fn close(&self);
}

#[derive(Debug, Clone)]
pub struct Object {
    pub name: String,
    pub size: u64,
    /// It changes whenever the contents do.
    pub tag: Option<String>,
}

/// Closes a bucket when it is dropped, so that no thread goes on asking for a run that has ended.
pub struct Closing(pub std::sync::Arc<dyn Bucket>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}
