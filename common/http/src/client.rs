//! A client of one server. It follows no redirect, and no error of its quotes the URL.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use faucet_common_net::{Server, Tls};
use faucet_core::{Error, Result};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::time::timeout;
use tower::ServiceExt;
use tower::timeout::Timeout;
use url::Url;

use crate::auth;
use crate::pool::{Connection, Exchange, Pool};

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Percent-encodes text for one segment of a path, or one value of a query or form.
pub fn encode(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, UNRESERVED)
}

/// Clones share its connections, which it keeps open between requests.
#[derive(Clone)]
pub struct Client {
    pool: Arc<Pool>,
    /// The URL's path and query.
    target: String,
    headers: HeaderMap,
    timeout: Duration,
}

impl Client {
    /// A client of `http(s)://user:password@host:port/path`. A login in the URL is sent as Basic.
    pub fn new(url: &str, tls: &Tls) -> Result<Self, String> {
        // A bare /, ? or # in a password would move the rest of it into the host.
        let fits = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.fragment().is_none()
                && !url.path().contains('@')
                && !url.query().unwrap_or_default().contains('@')
        };
        let url = Url::parse(url).ok().filter(fits).ok_or(
            "expected one URL, http(s)://user:password@host:port/path; in a password write / as %2F, # as %23 and ? as %3F, and after the host write @ as %40",
        )?;
        let host = url.host_str().unwrap_or_default();
        let server = Server {
            host: host.trim_matches(['[', ']']).to_owned(),
            port: url.port_or_known_default().unwrap_or_default(),
            tls: tls.enabled || url.scheme() == "https",
            vhost: String::new(),
            user: None,
        };
        let authority = url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        let agent = HeaderValue::from_static(concat!("faucet/", env!("CARGO_PKG_VERSION")));
        let mut headers = HeaderMap::new();
        headers.insert(HOST, authority.try_into().map_err(|_| "the URL's host is not valid")?);
        headers.insert(USER_AGENT, agent);
        if !url.username().is_empty() || url.password().is_some() {
            let [user, password] = [url.username(), url.password().unwrap_or_default()]
                .map(|part| percent_decode_str(part).collect::<Vec<u8>>());
            headers.insert(AUTHORIZATION, auth::basic(user, password));
        }
        Ok(Self {
            pool: Arc::new(Pool::new(server, tls.clone())),
            target: url[url::Position::BeforePath..].to_owned(),
            headers,
            timeout: Duration::from_secs(30),
        })
    }

    /// How long it waits for an answer to begin, and then for its body. Unless set, 30 seconds.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Adds a header to every request, or replaces it.
    #[must_use]
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }

    #[must_use]
    pub fn with_basic(self, username: &str, password: &str) -> Self {
        self.with_header(AUTHORIZATION, auth::basic(username, password))
    }

    pub fn with_bearer(self, token: &str) -> Result<Self> {
        Ok(self.with_header(AUTHORIZATION, auth::bearer(token)?))
    }

    /// The `Authorization` that it sends, from its URL or a later call.
    pub fn login(&self) -> Option<&HeaderValue> {
        self.headers.get(AUTHORIZATION)
    }

    /// Its `Display` is `host:port`, for errors.
    pub fn server(&self) -> &Server {
        &self.pool.server
    }

    /// The URL's path and query.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// A request with no body. `path` is percent-encoded, and goes after the URL's own. It may end
    /// in a query. If it is empty, the request is for the URL itself.
    pub fn request(&self, method: Method, path: &str) -> Result<Request<Bytes>> {
        let target = match path {
            "" => self.target.clone(),
            _ => format!("{}{path}", self.target.trim_end_matches('/')),
        };
        let unusable = |_| Error::config(format!("the path of a request to {self} is not valid"));
        Ok(self.request_for(method, target.try_into().map_err(unusable)?))
    }

    /// The same with a body of JSON.
    pub fn json_request(
        &self,
        method: Method,
        path: &str,
        body: &serde_json::Value,
    ) -> Result<Request<Bytes>> {
        let mut request = self.request(method, path)?.map(|_| body.to_string().into());
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(request)
    }

    pub(crate) fn request_for(&self, method: Method, target: http::Uri) -> Request<Bytes> {
        let mut request = Request::new(Bytes::new());
        (*request.method_mut(), *request.uri_mut()) = (method, target);
        *request.headers_mut() = self.headers.clone();
        request
    }

    /// Connects, and asks nothing.
    pub async fn reach(&self) -> Result<()> {
        let connected = timeout(self.timeout, self.pool.connect()).await;
        connected.map_err(|_| self.silent())?.map(drop)
    }

    /// Gives the whole answer, whatever its status. A body over `max_bytes` is an error.
    pub async fn send(&self, request: Request<Bytes>, max_bytes: usize) -> Result<Response<Bytes>> {
        let (head, mut chunks) = self.stream(request).await?.into_parts();
        let mut body = Vec::new();
        let reading = timeout(self.timeout, chunks.read_into(&mut body, max_bytes));
        match reading.await.map_err(|_| self.silent())?? {
            true => Ok(Response::from_parts(head, body.into())),
            false => Err(Error::fatal(format!("{self} answered with over {max_bytes} bytes"))),
        }
    }

    /// Gives the answer as soon as it begins. Its body has no deadline.
    pub async fn stream(&self, request: Request<Bytes>) -> Result<Response<Chunks>> {
        let service = Timeout::new(Exchange(Arc::clone(&self.pool)), self.timeout);
        match service.oneshot(request).await {
            Ok((response, connection)) => Ok(response.map(|body| Chunks {
                body,
                connection: Some(connection),
                pool: Arc::clone(&self.pool),
            })),
            Err(error) => Err(error.downcast().map_or_else(|_| self.silent(), |error| *error)),
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn silent(&self) -> Error {
        let seconds = self.timeout.as_secs_f64();
        Error::connection(format!("{self} did not answer within {seconds} s"))
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server().fmt(f)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({self})")
    }
}

/// The body of an answer. Dropping it before its end closes the connection.
pub struct Chunks {
    body: Incoming,
    connection: Option<Connection>,
    pool: Arc<Pool>,
}

impl Chunks {
    /// The next bytes, cut anywhere, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while !self.body.is_end_stream()
            && let Some(frame) = self.body.frame().await
        {
            if let Ok(data) = frame.map_err(|error| self.pool.failed(&error))?.into_data() {
                return Ok(Some(data));
            }
        }
        if let Some(connection) = self.connection.take() {
            self.pool.put_back(connection);
        }
        Ok(None)
    }

    /// Reads up to `max_bytes`, and gives whether that was all.
    pub(crate) async fn read_into(&mut self, body: &mut Vec<u8>, max_bytes: usize) -> Result<bool> {
        while let Some(data) = self.next().await? {
            let room = max_bytes - body.len();
            body.extend_from_slice(&data[..data.len().min(room)]);
            if data.len() > room {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unescaped_password_is_refused_without_being_quoted() {
        for url in [
            "http://u:hunter/2@api",
            "http://u:12/hunter@api",
            "http://u:1#hunter@api",
            "http://u:1?hunter@api",
            "u:hunter@api",
        ] {
            assert!(!Client::new(url, &Tls::default()).unwrap_err().contains("hunter"), "{url}");
        }
    }

    #[test]
    fn request_goes_under_the_url_s_path_with_its_login() {
        let client = Client::new("https://a:p%2Fw@[::1]:8443/base/", &Tls::default()).unwrap();
        let path = format!("/queues/{}?page=2", encode("a/b"));
        let request = client.request(Method::GET, &path).unwrap();
        assert_eq!(request.uri(), "/base/queues/a%2Fb?page=2");
        assert_eq!(request.headers()[HOST], "[::1]:8443");
        assert_eq!(request.headers()[AUTHORIZATION], "Basic YTpwL3c=");
    }
}
