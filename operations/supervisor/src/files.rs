//! Finds and loads the pipeline files that a command was given.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use faucet_config::{Loader, Problem, Problems};
use faucet_core::{Registry, cause};

use crate::Definition;

pub struct Files {
    /// Each with whether it is a directory.
    paths: Vec<(PathBuf, bool)>,
    overrides: Vec<String>,
    /// A file that may lie among the pipelines, and is none.
    settings: Option<PathBuf>,
    registry: Registry,
    /// What the last load gave.
    present: Option<Vec<Arc<Definition>>>,
}

/// Each file, with its identity, size and times.
pub(crate) type Stamp = Vec<(PathBuf, Option<[i64; 5]>)>;

/// What the files hold.
#[derive(Default)]
pub struct Reading {
    /// For an invalid file, the pipeline that it held before.
    pub definitions: Vec<Arc<Definition>>,
    pub invalid: Vec<Invalid>,
}

#[derive(Debug, Clone)]
pub struct Invalid {
    pub file: PathBuf,
    pub problems: Problems,
}

impl Invalid {
    fn new(file: &Path, message: String) -> Self {
        let problem =
            Problem { file: file.display().to_string(), line: None, key: String::new(), message };
        Self { file: file.to_owned(), problems: Problems(vec![problem]) }
    }
}

impl Files {
    pub fn new(
        paths: &[PathBuf],
        overrides: &[String],
        settings: Option<&Path>,
        registry: &Registry,
    ) -> Self {
        Self {
            paths: paths.iter().map(|path| (path.clone(), path.is_dir())).collect(),
            overrides: overrides.to_vec(),
            settings: settings.map(Path::to_owned),
            registry: registry.clone(),
            present: None,
        }
    }

    /// Reads them all anew. It blocks.
    pub fn load(&mut self) -> Reading {
        let (is_first, old) = (self.present.is_none(), self.present.take().unwrap_or_default());
        let old_of = |file: &Path| old.iter().find(|old| old.file.as_deref() == Some(file));
        let (mut reading, mut new) = (Reading::default(), Vec::new());
        for (path, is_directory) in &self.paths {
            let files = match self.list(path, *is_directory) {
                Ok(files) => files,
                // A file that was named and is gone has been deleted. A directory may be unmounted.
                Err(_) if !is_directory && !is_first => continue,
                Err(_) if !is_directory => vec![path.clone()],
                Err(error) => {
                    let message = format!("cannot read the directory: {}", cause(&error));
                    reading.invalid.push(Invalid::new(path, message));
                    let is_in_it = |old: &&Arc<Definition>| {
                        old.file.as_deref().and_then(Path::parent) == Some(path)
                    };
                    reading.definitions.extend(old.iter().filter(is_in_it).cloned());
                    continue;
                }
            };
            for file in files {
                match Loader::new(&self.registry).file(&file, &self.overrides) {
                    Ok(loaded) => new.push(Arc::new(Definition::new(loaded, Some(file)))),
                    Err(problems) => {
                        reading.definitions.extend(old_of(&file).cloned());
                        reading.invalid.push(Invalid { file, problems });
                    }
                }
            }
        }
        // In a conflict, a pipeline that is running stays, and the newcomer is the invalid one.
        let before = |new: &Definition| new.file.as_deref().and_then(old_of);
        new.sort_by_key(|new| match before(new).filter(|old| old.name() == new.name()) {
            Some(old) => u8::from(!old.is_same(new)),
            None => 2,
        });
        for new in new {
            let conflict = |own: &Definition, others: &[Arc<Definition>]| {
                others.iter().find_map(|other| own.conflict(other))
            };
            let Some(problem) = conflict(&new, &reading.definitions) else {
                reading.definitions.push(new);
                continue;
            };
            reading.invalid.extend(new.file.as_deref().map(|file| Invalid::new(file, problem)));
            let old = before(&new).filter(|old| conflict(old, &reading.definitions).is_none());
            reading.definitions.extend(old.cloned());
        }
        self.present = Some(reading.definitions.clone());
        reading
    }

    /// All that is wrong with a reading, of which one thing may be that it is empty.
    pub fn problems(&self, Reading { definitions, invalid }: &Reading) -> Problems {
        let mut invalid = invalid.clone();
        if definitions.is_empty() && invalid.is_empty() {
            let empty = "it holds no pipeline file; their names end in .yaml, .yml or .json";
            invalid.extend(self.paths.iter().map(|(path, _)| Invalid::new(path, empty.to_owned())));
        }
        Problems(invalid.into_iter().flat_map(|file| file.problems.0).collect())
    }

    /// A value that changes when a file does, or one that a step reads. Links are followed, so it
    /// sees the swap of a Kubernetes ConfigMap.
    pub(crate) fn stamp(&self) -> Stamp {
        let listed = self.paths.iter().flat_map(|(path, is_directory)| {
            self.list(path, *is_directory).unwrap_or_else(|_| vec![path.clone()])
        });
        let read = self.present.iter().flatten().flat_map(|definition| definition.step_files());
        let stamp = |path: PathBuf| {
            let stamp = path.metadata().ok().map(|file| {
                let (inode, size) = (file.ino().cast_signed(), file.len().cast_signed());
                [inode, size, file.mtime(), file.ctime(), file.ctime_nsec()]
            });
            (path, stamp)
        };
        listed.chain(read.map(Path::to_owned)).map(stamp).collect()
    }

    fn list(&self, path: &Path, is_directory: bool) -> io::Result<Vec<PathBuf>> {
        let is_gone = |path: &Path| path.metadata().is_err_and(|e| e.kind() == ErrorKind::NotFound);
        if !is_directory {
            return if is_gone(path) {
                Err(ErrorKind::NotFound.into())
            } else {
                Ok(vec![path.into()])
            };
        }
        let settings = self.settings.as_deref().and_then(|path| path.canonicalize().ok());
        let mut files = Vec::new();
        for entry in fs::read_dir(path)? {
            let file = entry?.path();
            // A link that leads nowhere is what a ConfigMap briefly leaves of a deleted key.
            if is_pipeline_name(&file)
                && !is_gone(&file)
                && !file.is_dir()
                && (settings.is_none() || file.canonicalize().ok() != settings)
            {
                files.push(file);
            }
        }
        files.sort();
        Ok(files)
    }
}

/// Hidden files are editors' and Kubernetes's own, and `faucet init` writes a schema.
fn is_pipeline_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.')
        && !name.ends_with(".schema.json")
        && [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension))
}
