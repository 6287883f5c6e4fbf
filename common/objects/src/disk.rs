//! Files under a directory, each written under a hidden name and renamed when it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use faucet_common_files::{invalid, paths};
use faucet_core::state::sync_parent;
use tempfile::NamedTempFile;

use crate::{Change, EarlySync, Store, Upload};

const BUFFER_BYTES: usize = 256 << 10;
const DRAFT: [&str; 2] = [".faucet-", ".draft"];
/// A younger draft may be about to be locked by its writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

pub struct Disk {
    /// Drafts are all here, so that the next run finds what a killed one left.
    root: PathBuf,
}

impl Disk {
    /// Makes sure that `root` can be written, and removes abandoned drafts.
    pub fn open(root: &Path) -> io::Result<Self> {
        make_directory(root)?;
        tempfile::tempfile_in(root)?;
        for entry in root.read_dir()? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let is_draft = |name: &str| name.starts_with(DRAFT[0]) && name.ends_with(DRAFT[1]);
            if name.to_str().is_some_and(is_draft) && is_abandoned(&path).unwrap_or(false) {
                // Another run may be doing the same.
                let _ = fs::remove_file(path);
            }
        }
        Ok(Self { root: root.to_owned() })
    }
}

fn is_abandoned(draft: &Path) -> io::Result<bool> {
    let file = File::open(draft)?;
    let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
    Ok(age > ABANDONED_AFTER && file.try_lock().is_ok())
}

impl Store for Disk {
    fn create(&self, name: &str) -> io::Result<Box<dyn Upload + '_>> {
        // A link to the file stays a link.
        let path =
            if Path::new(name).is_symlink() { paths::resolve(name.as_ref()) } else { name.into() };
        let old = path.metadata().ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(invalid("it is a directory, a pipe or a device; name a file"));
        }
        let directory = if old.is_some() { directory_of(&path) } else { &self.root };
        let mut draft = tempfile::Builder::new();
        draft.prefix(DRAFT[0]).suffix(DRAFT[1]).permissions(Permissions::from_mode(0o666));
        make_directory(directory)?;
        let file = draft.tempfile_in(directory)?;
        file.as_file().lock()?;
        if let Some(old) = old {
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Box::new(BufWriter::with_capacity(
            BUFFER_BYTES,
            Draft { file, path, sync: EarlySync::default() },
        )))
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        Path::new(name).try_exists()
    }

    fn update(&self, name: &str, change: Change<'_>) -> io::Result<()> {
        make_directory(&self.root)?;
        let turn = File::open(&self.root)?;
        turn.lock()?;
        let old = match fs::read(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => Some(text?),
        };
        let Some(new) = change(old.as_deref())? else { return Ok(()) };
        let mut draft = self.create(name)?;
        draft.write_all(&new)?;
        draft.commit()
    }
}

struct Draft {
    file: NamedTempFile,
    path: PathBuf,
    sync: EarlySync,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let size = self.file.as_file().write(bytes)?;
        self.sync.wrote(self.file.as_file(), size).map(|()| size)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for BufWriter<Draft> {
    fn commit(self: Box<Self>) -> io::Result<()> {
        let Draft { file, path, mut sync } = self.into_inner()?;
        sync.finish(file.as_file())?;
        make_directory(directory_of(&path))?;
        file.persist(&path)?;
        sync_parent(&path)
    }
}

pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a directory and those above it, so that they survive a power cut.
pub fn make_directory(directory: &Path) -> io::Result<()> {
    let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
    let missing: Vec<&Path> = directory.ancestors().take_while(is_missing).collect();
    if !missing.is_empty() {
        fs::create_dir_all(directory)?;
    }
    missing.into_iter().try_for_each(sync_parent)
}
