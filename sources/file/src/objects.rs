//! The objects in S3 that a source reads.

use std::collections::BTreeMap;
use std::io::Read;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use faucet_common_files::{Cursor, paths};
use faucet_common_objects::{Bucket, Object};
use faucet_core::{Error, Result, blocking};

use crate::FileSourceConfig;
use crate::reader::unreadable;

pub struct Objects {
    pub bucket: Arc<dyn Bucket>,
    by_name: BTreeMap<String, Object>,
}

impl Objects {
    /// `None` if the path is on disk.
    pub async fn find(config: &FileSourceConfig) -> Result<Option<Self>> {
        if !paths::is_object(&config.path) {
            return Ok(None);
        }
        let bucket = config.s3.clone().unwrap_or_default().bucket(&config.path)?;
        let (path, asked) = (config.path.clone(), Arc::clone(&bucket));
        let found = blocking(move || asked.find(&path).map_err(|error| unreadable(path, &error)));
        let by_name = BTreeMap::from_iter(found.await?.into_iter().map(|it| (it.name.clone(), it)));
        if by_name.is_empty() {
            return Err(Error::fatal(format!(
                "no object matches {}; check path, and for parts use a glob such as backup-*.messages",
                config.path
            )));
        }
        Ok(Some(Self { bucket, by_name }))
    }

    pub fn names(&self) -> Vec<PathBuf> {
        self.by_name.keys().map(Into::into).collect()
    }

    fn get(&self, name: &Path) -> &Object {
        &self.by_name[&*name.to_string_lossy()]
    }

    pub fn read(&self, name: &Path) -> Box<dyn Read + Send> {
        self.bucket.read(self.get(name))
    }

    /// Stands for an object's contents, in the ids of its rows.
    pub fn input(&self, name: &Path) -> Option<NonZeroU64> {
        let (object, mut digest) = (self.get(name), Cursor::fingerprinting());
        digest.advance(format!("{}\n{}", object.name, object.tag.as_ref()?).as_bytes());
        NonZeroU64::new(digest.mark().xxh64)
    }
}
