//! A client of a Confluent-compatible schema registry.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use faucet_common_net::{Server, Tls};
use faucet_core::{Error, Result, Secret};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use url::Url;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MAX_REPLY_BYTES: usize = 1 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Registry {
    server: Server,
    path: String,
    tls: Tls,
    authorization: Option<Secret>,
}

#[derive(Deserialize)]
struct Answer {
    id: Option<u32>,
    schema: Option<String>,
    /// Tells a schema that is not there from a URL that leads to no registry.
    error_code: Option<u32>,
}

impl Registry {
    /// An error never quotes the URL.
    pub fn new(url: &Secret, user_info: Option<&Secret>, tls: &Tls) -> Result<Self, String> {
        let fits = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.query().or(url.fragment()).is_none()
                && !url.path().contains(['@', ','])
        };
        let url = Url::parse(url.expose()).ok().filter(fits).ok_or(
            "expected one URL, http(s)://user:password@host:port; in a password write / as %2F, # as %23 and ? as %3F",
        )?;
        let in_url = url.password().map(|password| {
            percent_decode_str(&format!("{}:{password}", url.username())).collect::<Vec<u8>>()
        });
        let login = match (in_url, user_info) {
            (Some(_), Some(_)) => {
                return Err(
                    "it holds a login, and so does schema_registry_user_info; keep one".into()
                );
            }
            (in_url, given) => in_url.or_else(|| given.map(|given| given.expose().into())),
        };
        Ok(Self {
            server: Server {
                host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
                port: url.port_or_known_default().unwrap_or_default(),
                tls: tls.enabled || url.scheme() == "https",
                vhost: String::new(),
                user: None,
            },
            path: url.path().trim_end_matches('/').to_owned(),
            tls: tls.clone(),
            authorization: login
                .map(|login| Secret::new(format!("Basic {}", BASE64_STANDARD.encode(login)))),
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.server.tls
    }

    /// Connects, and asks nothing.
    pub async fn reach(&self, timeout: Duration) -> Result<String> {
        let connected = tokio::time::timeout(timeout, self.server.connect(&self.tls)).await;
        connected
            .unwrap_or_else(|_| Err(self.lost()))
            .map_err(|error| error.at("schema registry"))?;
        Ok(format!("the schema registry at {} takes connections", self.server))
    }

    /// The id of the Avro schema with this text, which it registers under `subject` if need be.
    pub async fn register(&self, subject: &str, schema: &str, timeout: Duration) -> Result<u32> {
        let body = serde_json::json!({"schema": schema}).to_string();
        let (status, answer) = self.ask(&versions(subject), Some(body), timeout).await?;
        let problem = match (status.as_u16(), answer.and_then(|answer| answer.id)) {
            (200, Some(id)) => return Ok(id),
            (200, None) => "its answer has no schema id; check schema_registry_url",
            (409, _) => {
                "the subject has a schema that this one does not fit; use another topic, or change the subject's compatibility"
            }
            _ => "check schema_registry_url, and that the registry takes new schemas",
        };
        let task = format!("register the Avro schema for subject {subject:?}");
        Err(self.refusal(&task, status, problem))
    }

    /// The id and text of a subject's latest schema.
    pub async fn latest(&self, subject: &str, timeout: Duration) -> Result<(u32, String)> {
        match self.ask(&(versions(subject) + "/latest"), None, timeout).await? {
            (StatusCode::OK, Some(Answer { id: Some(id), schema: Some(text), .. })) => {
                Ok((id, text))
            }
            (status, _) => Err(self.refusal(
                &format!("fetch the schema of subject {subject:?}"),
                status,
                "check schema_registry_url and the subject, or give a schema_file to register",
            )),
        }
    }

    /// The text of the schema with this id, or nothing if the registry has none.
    pub async fn schema(&self, id: u32, timeout: Duration) -> Result<Option<String>> {
        match self.ask(&format!("/schemas/ids/{id}"), None, timeout).await? {
            (StatusCode::OK, Some(Answer { schema: Some(text), .. })) => Ok(Some(text)),
            (StatusCode::NOT_FOUND, Some(Answer { error_code: Some(40403), .. })) => Ok(None),
            // A registry's ids are Java's `int`, and it cannot parse a higher one.
            (StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST, _) if i32::try_from(id).is_err() => {
                Ok(None)
            }
            (status, _) => Err(self.refusal(
                &format!("fetch schema {id}"),
                status,
                "check schema_registry_url",
            )),
        }
    }

    fn refusal(&self, task: &str, status: StatusCode, problem: &str) -> Error {
        let problem = match status.as_u16() {
            401 | 403 => "it refused the login; check the user, the password and their rights",
            _ => problem,
        };
        Error::fatal(format!("cannot {task} at {} ({status}): {problem}", self.server))
    }

    /// Posts `body`, or with none gets. An answer that may be another next time is an outage.
    async fn ask(
        &self,
        path: &str,
        body: Option<String>,
        timeout: Duration,
    ) -> Result<(StatusCode, Option<Answer>)> {
        let reply = tokio::time::timeout(timeout, self.exchange(path, body)).await;
        let reply = reply.unwrap_or_else(|_| Err(self.lost()));
        let (status, body) = reply.map_err(|error| error.at("schema registry"))?;
        if matches!(status.as_u16(), 408 | 429 | 500..) {
            let server = &self.server;
            return Err(Error::connection(format!(
                "the schema registry at {server} answered {status}"
            )));
        }
        Ok((status, serde_json::from_slice(&body).ok()))
    }

    async fn exchange(&self, path: &str, body: Option<String>) -> Result<(StatusCode, Bytes)> {
        let mut request = Request::builder()
            .method(if body.is_some() { Method::POST } else { Method::GET })
            .uri(format!("{}{path}", self.path))
            .header(HOST, self.server.to_string())
            .header(CONTENT_TYPE, MEDIA_TYPE)
            .header(ACCEPT, MEDIA_TYPE);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization.expose());
        }
        let request = request.body(Full::new(Bytes::from(body.unwrap_or_default())));
        let request =
            request.map_err(|_| Error::config("schema_registry_url is not a usable URL"))?;
        let transport = TokioIo::new(self.server.connect(&self.tls).await?);
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(transport).await.ok()?;
            // It ends when the sender and the reply are dropped.
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await.ok()?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.ok()?;
            Some((head.status, body.to_bytes()))
        };
        exchange.await.ok_or_else(|| self.lost())
    }

    fn lost(&self) -> Error {
        Error::connection(format!(
            "{} gave no whole HTTP answer; check schema_registry_url, and whether it needs https",
            self.server
        ))
    }
}

fn versions(subject: &str) -> String {
    format!("/subjects/{}/versions", utf8_percent_encode(subject, ESCAPED))
}
