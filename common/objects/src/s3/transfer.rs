//! Objects of any size in bounded memory: a piece at a time, each tried until it passes.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectStore, PutMode};

use super::{PIECE_BYTES, S3, key, refused};
use crate::{Object, Upload};

pub struct Uploading<'a> {
    bucket: &'a S3,
    name: String,
    key: Key,
    piece: Vec<u8>,
    size: u64,
    /// Set once the object is too large for one request.
    upload: Option<String>,
    sent: Vec<PartId>,
}

impl<'a> Uploading<'a> {
    pub fn new(bucket: &'a S3, name: &str) -> io::Result<Self> {
        let (key, name) = (key(name)?, name.to_owned());
        Ok(Self { bucket, name, key, piece: Vec::new(), size: 0, upload: None, sent: Vec::new() })
    }

    /// An upload has 10,000 pieces at most, so they grow.
    fn piece_bytes(&self) -> usize {
        PIECE_BYTES << (self.sent.len() / 2000)
    }

    fn send_piece(&mut self) -> io::Result<String> {
        let upload = match &self.upload {
            Some(upload) => upload.clone(),
            None => self.upload.insert(self.bucket.begin(&self.key)?).clone(),
        };
        let piece =
            (self.key.clone(), upload.clone(), Bytes::from(std::mem::take(&mut self.piece)));
        let index = self.sent.len();
        self.sent.push(self.bucket.demand(move |client| {
            let (key, upload, bytes) = piece.clone();
            async move { client.put_part(&key, &upload, index, bytes.into()).await }
        })?);
        Ok(upload)
    }
}

impl Write for Uploading<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == self.piece_bytes() && !bytes.is_empty() {
            self.send_piece()?;
            self.piece.reserve_exact(self.piece_bytes());
        }
        let size = bytes.len().min(self.piece_bytes() - self.piece.len());
        self.piece.extend_from_slice(&bytes[..size]);
        self.size += size as u64;
        Ok(size)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Uploading<'_> {
    fn commit(mut self: Box<Self>) -> io::Result<()> {
        if self.upload.is_none() {
            let bytes = std::mem::take(&mut self.piece).into();
            return self.bucket.put(&self.key, bytes, PutMode::Overwrite)?.map_err(refused);
        }
        let upload = self.send_piece()?;
        let before = self.bucket.head(&self.name).ok().flatten();
        let whole = (self.key.clone(), upload, self.sent.clone());
        let completed = self.bucket.ask(move |client| {
            let (key, upload, pieces) = whole.clone();
            async move { client.complete_multipart(&key, &upload, pieces).await }
        })?;
        if let Err(error) = completed {
            // If the answer to an earlier try was lost, the upload is unknown by now.
            let now = self.bucket.head(&self.name).ok().flatten();
            if now == before || now.is_none_or(|now| now.size != self.size) {
                return Err(refused(error));
            }
        }
        self.upload = None;
        Ok(())
    }
}

impl Drop for Uploading<'_> {
    fn drop(&mut self) {
        if let Some(upload) = self.upload.take() {
            self.bucket.abort(self.key.clone(), upload);
        }
    }
}

pub struct Downloading {
    bucket: S3,
    object: Object,
    offset: u64,
    piece: Bytes,
}

impl Downloading {
    pub fn new(bucket: S3, object: Object) -> Self {
        Self { bucket, object, offset: 0, piece: Bytes::new() }
    }
}

impl Read for Downloading {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() && self.offset < self.object.size {
            let range = self.offset..self.object.size.min(self.offset + PIECE_BYTES as u64);
            let (key, end) = (key(&self.object.name)?, range.end);
            let options = GetOptions {
                range: Some(range.into()),
                if_match: self.object.tag.clone(),
                ..GetOptions::default()
            };
            self.piece = self.bucket.demand(move |client| {
                let (key, options) = (key.clone(), options.clone());
                async move { client.get_opts(&key, options).await?.bytes().await }
            })?;
            self.offset = end;
        }
        let size = (&self.piece[..]).read(out)?;
        self.piece.advance(size);
        Ok(size)
    }
}
