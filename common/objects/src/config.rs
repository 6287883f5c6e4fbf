//! The settings of a bucket.

use std::sync::Arc;

use faucet_common_files::paths;
use faucet_common_net::Tls;
use faucet_core::{Check, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Bucket;

const ABSENT: &str = "s3 is not in this build; build faucet with --features s3";

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct S3Options {
    /// The URL of a server other than Amazon's. If unset, `AWS_ENDPOINT_URL`.
    pub endpoint: Option<String>,
    /// If unset, `AWS_REGION`, `AWS_DEFAULT_REGION` or `us-east-1`.
    pub region: Option<String>,
    /// If unset, `AWS_ACCESS_KEY_ID`.
    pub access_key_id: Option<Secret>,
    /// If unset, `AWS_SECRET_ACCESS_KEY`.
    pub secret_access_key: Option<Secret>,
    /// The token that goes with temporary keys. For keys from the environment, `AWS_SESSION_TOKEN`.
    pub session_token: Option<Secret>,
    /// With no keys, ask the cloud for those of this instance, task or pod.
    pub instance_role: bool,
    /// For an endpoint whose certificate the system does not trust.
    pub tls: Tls,
}

/// The bucket's name and the key.
pub(crate) fn split(path: &str) -> (&str, &str) {
    let rest = path.strip_prefix(paths::S3).unwrap_or(path);
    rest.split_once('/').unwrap_or((rest, ""))
}

impl S3Options {
    /// Checks the key `s3` and the `path` that it goes with.
    pub fn check(options: Option<&Self>, path: &str, check: &mut Check) {
        if !paths::is_object(path) {
            if options.is_some() {
                check.error("s3", "these settings are for a path that starts with s3://");
            }
            return;
        }
        if !cfg!(feature = "s3") {
            check.error("path", ABSENT);
        }
        let (bucket, key) = split(path);
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        if bucket.is_empty() || !bucket.bytes().all(is_plain) {
            check.error(
                "path",
                "expected s3://bucket/key, with no login, template or pattern in the bucket's name",
            );
        } else if key.split('/').any(|part| matches!(part, "" | "." | "..")) {
            check
                .error("path", "the key must name a file, and have no part that is empty, . or ..");
        }
        let Some(options) = options else { return };
        if options.access_key_id.is_some() != options.secret_access_key.is_some() {
            check.error("s3", "access_key_id and secret_access_key need each other");
        }
        if options.session_token.is_some() && options.access_key_id.is_none() {
            check.error("s3.session_token", "it needs access_key_id and secret_access_key");
        }
        let endpoint = options.endpoint.as_deref();
        if endpoint.is_some_and(|url| !is_endpoint(url)) {
            check.error("s3.endpoint", "expected http(s)://host:port, with no login");
        }
        options.tls.check(endpoint.is_none_or(|url| url.starts_with("https")), check);
    }

    /// The bucket of `path`. It makes no request, and must be called on the runtime.
    pub fn bucket(&self, path: &str) -> Result<Arc<dyn Bucket>> {
        #[cfg(feature = "s3")]
        return Ok(Arc::new(crate::s3::S3::new(self, split(path).0)?));
        #[cfg(not(feature = "s3"))]
        Err(faucet_core::Error::config(ABSENT).at(path))
    }
}

pub(crate) fn is_endpoint(url: &str) -> bool {
    let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
    rest.is_some_and(|rest| !rest.is_empty() && !rest.contains(['@', '?', '#', ' ']))
}
