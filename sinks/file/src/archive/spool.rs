//! Where open parts wait: files with no name, which all parts share and a crash leaves no trace of.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use faucet_common_objects::make_directory;
use faucet_core::cause;

/// A file's room is given back only when every part in it is complete.
const FILE_BYTES: u64 = 512 << 20;

pub struct Spool {
    directory: PathBuf,
    /// The file that is being filled, and its length.
    current: Mutex<(Weak<File>, u64)>,
}

pub struct Extent {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl Spool {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, current: Mutex::default() }
    }

    pub fn put(&self, bytes: &[u8]) -> io::Result<Extent> {
        let put = self
            .reserve(bytes.len())
            .and_then(|extent| extent.file.write_all_at(bytes, extent.offset).map(|()| extent));
        put.map_err(|error| {
            let place = self.directory.display();
            io::Error::new(error.kind(), format!("its open parts in {place}: {}", cause(&error)))
        })
    }

    fn reserve(&self, length: usize) -> io::Result<Extent> {
        let mut current = self.current.lock().expect("no holder panics");
        let (file, offset) = match current.0.upgrade().filter(|_| current.1 < FILE_BYTES) {
            Some(file) => (file, current.1),
            None => {
                make_directory(&self.directory)?;
                (Arc::new(tempfile::tempfile_in(&self.directory)?), 0)
            }
        };
        *current = (Arc::downgrade(&file), offset + length as u64);
        Ok(Extent { file, offset, length })
    }
}

impl Extent {
    /// Appends its bytes.
    pub fn read(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.resize(start + self.length, 0);
        self.file.read_exact_at(&mut out[start..], self.offset)
    }
}
