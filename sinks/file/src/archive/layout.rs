//! What an archive needs of a format: rows as bytes, and those bytes as a file.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use faucet_common_files::Compression;
use faucet_core::{Record, RowError};

use crate::FileSinkConfig;
use crate::encoder::Encoder;

pub trait Layout: Send {
    /// Appends a row, or on an error nothing. `is_first` says that it starts a part.
    fn encode(
        &mut self,
        record: &Record,
        is_first: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), RowError>;

    fn end_group(&mut self) {}

    /// Differs whenever a new packer would differ from the last.
    fn columns(&self) -> Vec<String> {
        Vec::new()
    }

    /// Appends whatever follows a part's last row.
    fn end_part(&mut self, is_empty: bool, out: &mut Vec<u8>) -> io::Result<()>;

    /// Packs the rows so far. Call it only at the end of a group or a part.
    fn packer(&self) -> io::Result<Arc<dyn Packer>>;
}

pub type Packed<'a> = &'a mut dyn Iterator<Item = io::Result<Vec<u8>>>;

pub trait Packer: Send + Sync {
    /// Makes one compressed member or row group of whole rows.
    fn pack<'a>(&self, rows: &'a [u8]) -> io::Result<Cow<'a, [u8]>>;

    /// Writes a file of what this and earlier packers made.
    fn join(&self, packed: Packed<'_>, out: &mut (dyn Write + Send)) -> io::Result<()>;
}

pub struct Text(Encoder, Compression);

impl Text {
    pub fn new(config: &FileSinkConfig) -> Self {
        let mut encoder = Encoder::new(config);
        let compression = std::mem::replace(&mut encoder.compression, Compression::None);
        Self(encoder, compression)
    }
}

impl Layout for Text {
    fn encode(
        &mut self,
        record: &Record,
        is_first: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), RowError> {
        self.0.begun = !is_first;
        self.0.append_row(record, out)
    }

    fn end_part(&mut self, is_empty: bool, out: &mut Vec<u8>) -> io::Result<()> {
        self.0.begun = !is_empty;
        out.write_all(&self.0.end_file()?)
    }

    fn packer(&self) -> io::Result<Arc<dyn Packer>> {
        Ok(Arc::new(self.1))
    }
}

impl Packer for Compression {
    fn pack<'a>(&self, rows: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        Compression::pack(*self, rows)
    }

    fn join(&self, packed: Packed<'_>, out: &mut (dyn Write + Send)) -> io::Result<()> {
        for member in packed {
            out.write_all(&member?)?;
        }
        Ok(())
    }
}
