//! An endpoint as a pipeline file describes it, for the sink and for `lookup`.

use std::borrow::Cow;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use faucet_common_net::{Server, Tls};
use faucet_core::record::View;
use faucet_core::{Check, Checkup, Error, ErrorKind, Result, RowError, Seconds, Secret, Template};
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderName, HeaderValue, Method, Request, StatusCode, Uri};
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use crate::auth::Credentials;
use crate::{Client, HttpAuth, Tokens, UrlTemplate, retry_after};

/// Headers that frame a request. The client sets them.
const FRAMING: [&str; 4] = ["connection", "content-length", "transfer-encoding", "upgrade"];
/// Headers whose values are no secret.
const PLAIN: [&str; 4] = ["accept", "content-type", "host", "user-agent"];
const EXCERPT_CHARS: usize = 300;
/// Shorter parts of a URL or a header are taken for ordinary words.
const SHORTEST_SECRET: usize = 8;
const SHORTEST_SECRET_IN_PATH: usize = 16;

// Connectors and steps flatten it into their config.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct EndpointConfig {
    /// `https://host/path`, as a template. Values are percent-encoded, and may stand only in the
    /// path and the query.
    pub url: Secret,
    /// Headers to send, as templates.
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// How to log in.
    #[serde(default)]
    pub auth: HttpAuth,
    /// Certificates. The server's is always verified.
    #[serde(default)]
    pub tls: Tls,
    /// How long to wait for an answer, connecting included.
    #[serde(default = "usual_timeout")]
    pub timeout_secs: Seconds,
}

fn usual_timeout() -> Seconds {
    Seconds::new(20)
}

impl EndpointConfig {
    pub fn new(url: &str) -> Self {
        let (headers, auth, tls) = Default::default();
        Self { url: Secret::new(url), headers, auth, tls, timeout_secs: usual_timeout() }
    }

    /// Gives the caller, unless the settings are wrong.
    pub fn check(&self, check: &mut Check) -> Option<Caller> {
        check.positive("timeout_secs", self.timeout_secs);
        if let HttpAuth::OAuth2(config) = &self.auth {
            let faults = check.errors.len();
            Tokens::check(config, check);
            (check.errors.len() == faults).then_some(())?;
        }
        let caller = self.build().map_err(|(key, problem)| check.error(&key, problem)).ok()?;
        self.tls.check(caller.server().tls, check);
        if caller.client.login().is_some() && !matches!(self.auth, HttpAuth::None) {
            check.error("auth", "the URL or a header gives a login too; keep one");
        }
        Some(caller)
    }

    pub fn caller(&self) -> Result<Caller> {
        self.build().map_err(|(key, problem)| Error::config(problem).at(key))
    }

    /// An error is a key and its problem.
    fn build(&self) -> Result<Caller, (String, String)> {
        let in_url = |problem| ("url".to_owned(), problem);
        let (origin, url) = UrlTemplate::parse(self.url.expose()).map_err(in_url)?;
        let client = Client::new(origin, &self.tls).map_err(in_url)?;
        let mut client = client.with_timeout(self.timeout_secs.0);
        let (mut templates, mut secrets) = (Vec::new(), url_secrets(&url));
        for (name, value) in &self.headers {
            let unfit = |problem: &str| (format!("headers.{name}"), problem.to_owned());
            let name = HeaderName::try_from(name).map_err(|_| unfit("it is no header's name"))?;
            let template: Template = value.expose().parse().map_err(|why: String| unfit(&why))?;
            if FRAMING.contains(&name.as_str()) {
                return Err(unfit("faucet sets this header itself"));
            } else if !PLAIN.contains(&name.as_str()) {
                let words = value.expose().split([' ', ',', ';', '=']);
                secrets.extend(words.filter(|it| it.len() >= SHORTEST_SECRET).map(str::to_owned));
            }
            match template.as_fixed().map(|text| HeaderValue::from_bytes(text.as_bytes())) {
                Some(Ok(value)) => client = client.with_header(name, value),
                Some(Err(_)) => return Err(unfit("it holds a line break or a control character")),
                None if name == HOST => return Err(unfit("a record may not choose the host")),
                None => templates.push((name, template)),
            }
        }
        let credentials = Credentials::new(&self.auth);
        let credentials = credentials.map_err(|error| ("auth".to_owned(), error.to_string()))?;
        Ok(Caller { client, url, templates, credentials, secrets })
    }
}

/// The parts of a URL's own text that could be a password.
fn url_secrets(url: &UrlTemplate) -> Vec<String> {
    let (mut secrets, mut shortest) = (Vec::new(), SHORTEST_SECRET_IN_PATH);
    for part in url.texts().flat_map(|text| text.split_inclusive(['/', '?', '&'])) {
        let word = part.trim_end_matches(['/', '?', '&']);
        let value = word.split_once('=').map_or(word, |(_, value)| value);
        if value.len() >= shortest {
            secrets.extend([value.into(), percent_decode_str(value).decode_utf8_lossy().into()]);
        }
        if part.ends_with('?') {
            shortest = SHORTEST_SECRET;
        }
    }
    secrets
}

pub struct Caller {
    client: Client,
    pub url: UrlTemplate,
    /// The headers that depend on the record. The client has the others.
    templates: Vec<(HeaderName, Template)>,
    credentials: Credentials,
    secrets: Vec<String>,
}

pub struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// As much of the body as was wanted, and came in time.
    pub body: Vec<u8>,
    /// Whether that is all of it, or what broke it off.
    pub is_whole: Result<bool>,
    login: Option<HeaderValue>,
}

impl Caller {
    /// Its `Display` is `host:port`, which is all of the URL that may be shown.
    pub fn server(&self) -> &Server {
        self.client.server()
    }

    pub fn timeout(&self) -> Duration {
        self.client.timeout()
    }

    /// The headers whose values depend on the record.
    pub fn templated_headers(&self) -> impl Iterator<Item = &HeaderName> {
        self.templates.iter().map(|(name, _)| name)
    }

    /// A request with the fixed headers, and no body.
    pub fn request(&self, method: Method, target: Uri) -> Request<Bytes> {
        self.client.request_for(method, target)
    }

    /// The request for a record, with no body.
    pub fn request_for(&self, method: Method, view: &View<'_>) -> Result<Request<Bytes>, RowError> {
        let target = self.url.render(|value| value.render(view, ErrorKind::Route))?;
        let mut request = self.request(method, target);
        for (name, template) in &self.templates {
            let within = |error: RowError| error.at(format_args!("header {name:?}"));
            let text = template.render(view, ErrorKind::Encode).map_err(within)?;
            let value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| {
                let problem = "its value holds a line break or a control character";
                within(RowError::new(ErrorKind::Encode, problem))
            })?;
            request.headers_mut().insert(name, value);
        }
        Ok(request)
    }

    /// Names the server in the log, and gets the first token if it needs one. An issuer that is down
    /// is waited for later.
    pub async fn prepare(&self) -> Result<()> {
        self.server().note_connection();
        match self.credentials.current().await {
            Err(error) if !error.is_connection() => Err(error),
            _ => Ok(()),
        }
    }

    /// The checks of `faucet doctor`. It sends the endpoint no request.
    pub async fn examine(&self, checkup: &mut Checkup) {
        let reached = self.client.reach().await;
        checkup.note(reached.map(|()| format!("{} takes connections", self.server())));
        if let Credentials::Issued(tokens) = &self.credentials {
            checkup.note(tokens.get().await.map(|_| "the OAuth 2 issuer gives a token".to_owned()));
        }
    }

    /// Sends a request and, after a 401, sends it again if there is a new token. Of the answer's
    /// body it reads `max_bytes` at most, for `patience` at most.
    pub async fn call(
        &self,
        mut request: Request<Bytes>,
        max_bytes: usize,
        patience: Duration,
    ) -> Result<Answer> {
        let Some(login) = self.login().await? else {
            return self.ask(request, None, max_bytes, patience).await;
        };
        request.headers_mut().insert(AUTHORIZATION, login.clone());
        let answer = self.ask(request.clone(), Some(login.clone()), max_bytes, patience).await?;
        if answer.status != StatusCode::UNAUTHORIZED || !self.credentials.replace(&login).await? {
            return Ok(answer);
        }
        let login = self.login().await?.unwrap_or(login);
        request.headers_mut().insert(AUTHORIZATION, login.clone());
        self.ask(request, Some(login), max_bytes, patience).await
    }

    /// Requests take turns to ask a silent issuer, so each needs a deadline of its own.
    async fn login(&self) -> Result<Option<HeaderValue>> {
        let late = |_| Error::connection("the OAuth 2 issuer did not answer within timeout_secs");
        timeout(self.timeout(), self.credentials.current()).await.map_err(late)?
    }

    async fn ask(
        &self,
        request: Request<Bytes>,
        login: Option<HeaderValue>,
        max_bytes: usize,
        patience: Duration,
    ) -> Result<Answer> {
        let (head, mut chunks) = self.client.stream(request).await?.into_parts();
        let mut body = Vec::new();
        let read = timeout(patience, chunks.read_into(&mut body, max_bytes)).await;
        let is_whole = read.unwrap_or_else(|_| Err(self.client.silent()));
        let retry_after = if head.status.is_success() { None } else { retry_after(&head.headers) };
        Ok(Answer { status: head.status, retry_after, body, is_whole, login })
    }

    /// Says what the endpoint answered, with the start of the body on one line. A server may repeat
    /// the request there, so whatever could be a credential is masked.
    pub fn describe(&self, answer: &Answer) -> String {
        let logins = answer.login.iter().chain(self.client.login());
        let mut secrets = Vec::from_iter(logins.flat_map(login_secrets));
        secrets.extend(self.secrets.iter().cloned());
        // Some servers write a / in JSON as \/.
        let text = String::from_utf8_lossy(&answer.body).replace("\\/", "/");
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let secrets = secrets.iter().filter(|secret| !secret.is_empty());
        let text = secrets.fold(text, |text, secret| text.replace(secret, "***"));
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        let line = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
        let excerpt: Cow<'_, str> = match line.char_indices().nth(EXCERPT_CHARS) {
            Some((end, _)) => format!(": {}…", &line[..end]).into(),
            None if line.is_empty() => "".into(),
            None => format!(": {line}").into(),
        };
        format!("{} answered {}{excerpt}", self.server(), answer.status)
    }

    /// The error for an answer after which no request can succeed.
    pub fn refusal(&self, answer: &Answer) -> Error {
        let advice = match answer.status.as_u16() {
            300..=399 => "a redirect is never followed, so set url to where it leads",
            401 | 403 => "check auth, and what that login may do",
            405 => "check url, and the method that it takes",
            _ => "check url",
        };
        Error::fatal(format!("{}; {advice}", self.describe(answer)))
    }
}

/// The token of an `Authorization`, and the password in it.
fn login_secrets(login: &HeaderValue) -> Vec<String> {
    let text = String::from_utf8_lossy(login.as_bytes());
    let token = text.rsplit(' ').next().unwrap_or_default();
    let basic = text.strip_prefix("Basic ").and_then(|login| BASE64_STANDARD.decode(login).ok());
    let basic = String::from_utf8_lossy(basic.as_deref().unwrap_or_default());
    // Some services take their key as the user name, with no password.
    let password = basic.split_once(':').map(|(user, it)| if it.is_empty() { user } else { it });
    [token].into_iter().chain(password).map(str::to_owned).collect()
}
