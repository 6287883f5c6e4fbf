//! A bucket, through object_store. Requests run on the runtime, and their callers wait for them.

mod connect;
mod transfer;

use std::io::{self, Read};
use std::sync::{Arc, OnceLock, mpsc};

use bytes::Bytes;
use faucet_common_files::{invalid, paths};
use faucet_core::policy::Retry;
use faucet_core::{Error, Link, Monitor, Result};
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3;
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::config::split;
use crate::{Bucket, Change, Object, S3Options, Store, Upload};

/// The most that one request carries. S3 wants at least 5 MiB in each piece but the last.
const PIECE_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct S3 {
    client: AmazonS3,
    name: String,
    runtime: Handle,
    patience: Arc<OnceLock<Patience>>,
    closed: CancellationToken,
}

struct Patience {
    retry: Retry,
    monitor: Monitor,
    link: Link,
}

type Answer<T> = object_store::Result<T>;

impl S3 {
    pub fn new(options: &S3Options, name: &str) -> Result<Self> {
        Ok(Self {
            client: connect::client(options, name)?,
            name: name.to_owned(),
            runtime: Handle::current(),
            patience: Arc::default(),
            closed: CancellationToken::new(),
        })
    }

    /// Makes a request until the server gives an answer that will not change.
    fn ask<T, F>(&self, request: impl Fn(AmazonS3) -> F + Send + 'static) -> io::Result<Answer<T>>
    where
        T: Send + 'static,
        F: Future<Output = Answer<T>> + Send,
    {
        let Self { client, patience, closed, .. } = self.clone();
        let asking = async move {
            let Some(Patience { retry, monitor, link }) = patience.get() else {
                return Ok(request(client).await);
            };
            let mut outage = retry.outage();
            loop {
                let answer = request(client.clone()).await;
                let Some(cause) = answer.as_ref().err().and_then(passing_cause) else {
                    link.up();
                    monitor.set_obstacle(None);
                    monitor.progress();
                    return Ok(answer);
                };
                link.down();
                monitor.set_obstacle(Some(cause.clone()));
                tokio::time::sleep(
                    outage.failed(monitor.name(), &cause).map_err(io::Error::other)?,
                )
                .await;
            }
        };
        let (sender, receiver) = mpsc::channel();
        self.runtime.spawn(async move {
            // The caller always waits.
            let _ = closed.run_until_cancelled(asking).await.map(|answer| sender.send(answer));
        });
        receiver.recv().map_err(|_| io::Error::other("the run has ended"))?
    }

    /// The same for a request that must succeed.
    fn demand<T, F>(&self, request: impl Fn(AmazonS3) -> F + Send + 'static) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Answer<T>> + Send,
    {
        self.ask(request)?.map_err(refused)
    }

    fn head(&self, name: &str) -> io::Result<Option<ObjectMeta>> {
        let key = key(name)?;
        found(self.ask(move |client| {
            let key = key.clone();
            async move { client.head(&key).await }
        })?)
    }

    fn put(&self, key: &Key, bytes: Bytes, mode: PutMode) -> io::Result<Answer<()>> {
        let key = key.clone();
        self.ask(move |client| {
            let (key, bytes, mode) = (key.clone(), bytes.clone(), mode.clone());
            async move { client.put_opts(&key, bytes.into(), mode.into()).await.map(drop) }
        })
    }

    fn begin(&self, key: &Key) -> io::Result<String> {
        let key = key.clone();
        self.demand(move |client| {
            let key = key.clone();
            async move { client.create_multipart(&key).await }
        })
    }

    /// Tries once. What is left is no object, and a bucket's lifecycle rule removes it.
    fn abort(&self, key: Key, upload: String) {
        let _ = Self { patience: Arc::default(), ..self.clone() }.ask(move |client| {
            let (key, upload) = (key.clone(), upload.clone());
            async move { client.abort_multipart(&key, &upload).await }
        });
    }

    fn object(&self, meta: ObjectMeta) -> Object {
        let name = format!("{}{}/{}", paths::S3, self.name, meta.location);
        Object { name, size: meta.size, tag: meta.e_tag }
    }
}

fn key(name: &str) -> io::Result<Key> {
    Key::parse(split(name).1).map_err(|error| invalid(error.to_string()))
}

fn found<T>(answer: Answer<T>) -> io::Result<Option<T>> {
    match answer {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        answer => answer.map(Some).map_err(refused),
    }
}

/// What our own HTTP client said, if the failure was its.
fn own_cause(error: &object_store::Error) -> Option<&Error> {
    let first: &(dyn std::error::Error + 'static) = error;
    std::iter::successors(Some(first), |error| error.source())
        .find_map(|error| error.downcast_ref())
}

/// The text of one element of the server's answer, which object_store gives only within its error.
fn element(error: &object_store::Error, name: &str) -> Option<String> {
    let text = error.to_string();
    Some(text.split_once(&format!("<{name}>"))?.1.split_once("</")?.0.to_owned())
}

/// S3 also gives these codes under 400, and under 200 when it completes an upload.
fn passing_cause(error: &object_store::Error) -> Option<Error> {
    const PASSING: [&str; 4] =
        ["InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown"];
    let code = element(error, "Code").filter(|code| PASSING.contains(&code.as_str()));
    let own = own_cause(error).filter(|cause| cause.is_connection()).cloned();
    own.or(code.map(|code| Error::connection(format!("S3 answered {code}"))))
}

/// The rest of an answer may repeat a key or a token, so only its code and message are shown.
fn refused(error: object_store::Error) -> io::Error {
    use object_store::Error::*;
    let code = element(&error, "Code");
    let advice = match (&error, code.as_deref()) {
        (_, Some("NoSuchBucket")) => "; create the bucket, or correct path",
        (_, Some("AuthorizationHeaderMalformed" | "PermanentRedirect")) => "; check s3.region",
        (PermissionDenied { .. } | Unauthenticated { .. }, _)
        | (_, Some("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch")) => {
            "; check the keys, and what they are allowed"
        }
        (Precondition { .. }, _) => "; it was replaced while it was being read",
        _ => "",
    };
    io::Error::other(match (own_cause(&error), code, element(&error, "Message")) {
        (Some(cause), ..) => cause.to_string(),
        (_, Some(code), Some(message)) => {
            format!("{code}: {}{advice}", message.trim_end_matches('.'))
        }
        (_, Some(code), None) => format!("{code}{advice}"),
        _ => format!("{:.400}{advice}", error.to_string()),
    })
}

impl Store for S3 {
    fn create(&self, name: &str) -> io::Result<Box<dyn Upload + '_>> {
        Ok(Box::new(transfer::Uploading::new(self, name)?))
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        Ok(self.head(name)?.is_some())
    }

    fn update(&self, name: &str, change: Change<'_>) -> io::Result<()> {
        const MOST_RACES: usize = 20;
        let key = key(name)?;
        for _ in 0..MOST_RACES {
            let wanted = key.clone();
            let old = found(self.ask(move |client| {
                let key = wanted.clone();
                async move {
                    let answer = client.get(&key).await?;
                    let version = UpdateVersion { e_tag: answer.meta.e_tag.clone(), version: None };
                    Ok((version, answer.bytes().await?))
                }
            })?)?;
            let Some(new) = change(old.as_ref().map(|(_, bytes)| &bytes[..]))? else {
                return Ok(());
            };
            let mode = old.map_or(PutMode::Create, |(version, _)| PutMode::Update(version));
            match self.put(&key, new.into(), mode)? {
                Err(
                    object_store::Error::AlreadyExists { .. }
                    | object_store::Error::Precondition { .. },
                ) => {}
                answer => return answer.map_err(refused),
            }
        }
        Err(io::Error::other("the server refuses every conditional write of it"))
    }
}

impl Bucket for S3 {
    fn find(&self, pattern: &str) -> io::Result<Vec<Object>> {
        let Some(special) = pattern.find(['*', '?', '[']) else {
            return Ok(Vec::from_iter(self.head(pattern)?.map(|meta| self.object(meta))));
        };
        let (matches, exact) = (Arc::new(paths::matcher(pattern)?), pattern.to_owned());
        let folder = key(&pattern[..pattern[..special].rfind('/').unwrap_or(0)])?;
        let bucket = self.clone();
        let mut objects: Vec<Object> = self.demand(move |client| {
            let (bucket, matches, exact) = (bucket.clone(), Arc::clone(&matches), exact.clone());
            let all = client.list(Some(&folder)).map_ok(move |meta| bucket.object(meta));
            all.try_filter(move |object| {
                std::future::ready(object.name == exact || matches(&object.name))
            })
            .try_collect()
        })?;
        objects.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(objects)
    }

    fn read(&self, object: &Object) -> Box<dyn Read + Send> {
        Box::new(transfer::Downloading::new(self.clone(), object.clone()))
    }

    fn try_writing(&self, name: &str) -> io::Result<()> {
        let key = key(name)?;
        self.begin(&key).map(|upload| self.abort(key, upload))
    }

    fn be_patient(&self, retry: Retry, monitor: &Monitor) {
        let patience = || Patience { retry, monitor: monitor.clone(), link: monitor.link() };
        self.patience.get_or_init(patience).link.up();
    }

    fn close(&self) {
        self.closed.cancel();
    }
}
