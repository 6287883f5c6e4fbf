//! Parquet as a layout, with types that all writers of one archive agree on.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use faucet_common_files::Compression;
use faucet_common_objects::Store;
use faucet_common_parquet::{Columns, Lookup};
use faucet_core::{Record, RowError, Upstream, cause};

use super::layout::{Layout, Packed, Packer};

pub struct Parquet {
    columns: Columns,
    compression: Compression,
    /// The file that holds the archive's types. A single file needs none.
    shared: Option<(Arc<dyn Store>, String)>,
}

impl Parquet {
    pub fn open(
        compression: Compression,
        upstream: &Upstream,
        shared: Option<(Arc<dyn Store>, String)>,
    ) -> io::Result<Self> {
        let mut parquet =
            Self { columns: Columns::new(upstream.timestamps.clone()), compression, shared };
        parquet.agree().map(|()| parquet)
    }

    fn agree(&mut self) -> io::Result<()> {
        let Some((store, name)) = &self.shared else { return Ok(()) };
        let mut is_changed = false;
        let mut change = |stored: Option<&[u8]>| {
            self.columns.agree(stored).inspect(|new| is_changed = new.is_some())
        };
        store.update(name, &mut change).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("{name}, which holds its columns: {}", cause(&error)),
            )
        })?;
        if is_changed {
            tracing::info!("added new columns to {name}");
        }
        self.columns.mark_stored();
        Ok(())
    }
}

/// An error shows when the part is completed, which reads the file again.
fn read(store: &dyn Store, name: &str) -> Option<Vec<u8>> {
    let mut text = None;
    let mut keep = |stored: Option<&[u8]>| {
        text = stored.map(<[u8]>::to_vec);
        Ok(None)
    };
    store.update(name, &mut keep).ok()?;
    text
}

impl Layout for Parquet {
    fn encode(&mut self, record: &Record, _: bool, out: &mut Vec<u8>) -> Result<(), RowError> {
        let stored = self.shared.as_ref().map(|(store, name)| move || read(&**store, name));
        let stored = stored.as_ref().map(|stored| stored as Lookup<'_>);
        self.columns.split(record.view().fields()?, out, stored)
    }

    fn end_group(&mut self) {
        self.columns.end_group();
    }

    fn columns(&self) -> Vec<String> {
        self.columns.typed().map(|(name, type_name)| format!("{name} {type_name}")).collect()
    }

    fn end_part(&mut self, _: bool, _: &mut Vec<u8>) -> io::Result<()> {
        match self.shared {
            Some(_) => self.columns.end_group(),
            None => self.columns.end_input(),
        }
        if self.columns.has_unstored() { self.agree() } else { Ok(()) }
    }

    fn packer(&self) -> io::Result<Arc<dyn Packer>> {
        Ok(Arc::new(self.columns.packer(self.compression)?))
    }
}

impl Packer for faucet_common_parquet::Packer {
    fn pack<'a>(&self, rows: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        Self::pack(self, rows).map(Cow::Owned)
    }

    fn join(&self, packed: Packed<'_>, out: &mut (dyn Write + Send)) -> io::Result<()> {
        Self::join(self, packed, out)
    }
}
