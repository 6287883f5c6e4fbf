//! Sets object_store up with faucet's keys and faucet's HTTP client.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use faucet_common_http::{Client, Request, header};
use faucet_common_net::Tls;
use faucet_core::{Error, Result, Secret, async_trait};
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, CredentialProvider, RetryConfig};

use super::PIECE_BYTES;
use crate::S3Options;
use crate::config::is_endpoint;

/// Enough for one piece over a slow link.
const TIMEOUT: Duration = Duration::from_secs(120);

pub fn client(options: &S3Options, bucket: &str) -> Result<AmazonS3> {
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_allow_http(true)
        .with_http_connector(Connector(options.tls.clone()))
        // Outages are waited out by `resilience.retry`.
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
    builder = match Keys::find(options) {
        Some(keys) => builder.with_credentials(Arc::new(keys)),
        None if options.instance_role => builder,
        // object_store would now call the cloud's metadata address.
        None => {
            return Err(Error::config(
                "there are no keys for S3; set s3.access_key_id and s3.secret_access_key, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for this machine's own role s3.instance_role: true",
            ));
        }
    };
    if let Some(endpoint) = &options.endpoint {
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    if let Some(region) = &options.region {
        builder = builder.with_region(region);
    }
    let endpoint = builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint);
    let endpoint = endpoint.or(builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    if endpoint.as_ref().is_some_and(|url| !is_endpoint(url)) {
        return Err(Error::config("AWS_ENDPOINT_URL must be http(s)://host:port, with no login"));
    }
    faucet_core::note_connection(endpoint.as_deref().unwrap_or("Amazon S3"));
    builder
        .build()
        .map_err(|error| Error::config(format!("the settings for S3 are not valid: {error}")))
}

#[derive(Debug)]
struct Keys {
    id: Secret,
    secret: Secret,
    token: Option<Secret>,
}

impl Keys {
    fn find(options: &S3Options) -> Option<Self> {
        if let (Some(id), Some(secret)) = (&options.access_key_id, &options.secret_access_key) {
            return Some(Self {
                id: id.clone(),
                secret: secret.clone(),
                token: options.session_token.clone(),
            });
        }
        let variable =
            |name| std::env::var(name).ok().filter(|text| !text.is_empty()).map(Secret::new);
        Some(Self {
            id: variable("AWS_ACCESS_KEY_ID")?,
            secret: variable("AWS_SECRET_ACCESS_KEY")?,
            token: variable("AWS_SESSION_TOKEN"),
        })
    }
}

#[async_trait]
impl CredentialProvider for Keys {
    type Credential = AwsCredential;

    /// A key that comes from a file is read anew for each request.
    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let text = |secret: &Secret| secret.current().expose().trim().to_owned();
        let (key_id, token) = (text(&self.id), self.token.as_ref().map(text));
        if [Some(&key_id), token.as_ref()]
            .into_iter()
            .flatten()
            .any(|text| text.contains(char::is_control))
        {
            let source = "a key or token holds a control character".into();
            return Err(object_store::Error::Generic { store: "S3", source });
        }
        Ok(Arc::new(AwsCredential { key_id, secret_key: text(&self.secret), token }))
    }
}

#[derive(Debug)]
struct Connector(Tls);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service { tls: self.0.clone(), clients: Mutex::default() }))
    }
}

/// Every failure that may pass is a connection [`Error`] in an [`HttpError`].
#[derive(Debug)]
struct Service {
    tls: Tls,
    clients: Mutex<HashMap<String, Client>>,
}

impl Service {
    fn client(&self, origin: String) -> Result<Client> {
        let mut clients = self.clients.lock().expect("no holder panics");
        if let Some(client) = clients.get(&origin) {
            return Ok(client.clone());
        }
        let client = Client::new(&origin, &self.tls).map_err(Error::config)?.with_timeout(TIMEOUT);
        Ok(clients.entry(origin).or_insert(client).clone())
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse> {
        let (mut head, body) = request.into_parts();
        let (Some(scheme), Some(authority), Some(target)) =
            (head.uri.scheme(), head.uri.authority(), head.uri.path_and_query())
        else {
            return Err(Error::config("s3.endpoint is not a whole URL"));
        };
        let client = self.client(format!("{scheme}://{authority}"))?;
        let own = client.request(head.method.clone(), target.as_str())?.into_parts().0;
        for name in [header::HOST, header::USER_AGENT] {
            head.headers.entry(&name).or_insert(own.headers[&name].clone());
        }
        head.uri = own.uri;
        let body =
            body.collect().await.map_err(|error| Error::fatal(error.to_string()))?.to_bytes();
        if matches!(head.method.as_str(), "PUT" | "POST") {
            head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let response = client.send(Request::from_parts(head, body), 2 * PIECE_BYTES).await?;
        match response.status() {
            status if matches!(status.as_u16(), 408 | 429 | 500 | 502..=504) => {
                Err(Error::connection(format!("{client} answered {status}")))
            }
            _ => Ok(response.map(Into::into)),
        }
    }
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.send(request).await.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))
    }
}
