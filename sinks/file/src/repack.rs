//! Compresses a finished file again, since each small group was compressed by itself.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use faucet_common_files::Compression;
use faucet_common_objects::{Disk, Store, directory_of};
use faucet_core::{Monitor, cause};

/// The text in one member. More would compress no better.
const MEMBER_BYTES: u64 = 8 << 20;

/// If it fails, as on a full disk, the file stays as it is.
pub fn repack(path: &Path, compression: Compression, monitor: &Monitor) {
    if let Err(error) = replace(path, compression, monitor) {
        tracing::warn!(
            "{} is whole, but could not be compressed better: {}",
            path.display(),
            cause(&error)
        );
    }
}

fn replace(path: &Path, compression: Compression, monitor: &Monitor) -> io::Result<()> {
    let Some(name) = path.to_str() else { return Ok(()) };
    let packed = BufReader::new(File::open(path)?);
    let mut text: Box<dyn Read> = match compression {
        Compression::Auto | Compression::None => return Ok(()),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
    };
    let disk = Disk::open(directory_of(path))?;
    let (mut draft, mut member) = (disk.create(name)?, Vec::new());
    loop {
        member.clear();
        let size = text.by_ref().take(MEMBER_BYTES).read_to_end(&mut member)?;
        draft.write_all(&compression.pack(&member)?)?;
        monitor.progress();
        if (size as u64) < MEMBER_BYTES {
            return draft.commit();
        }
    }
}
