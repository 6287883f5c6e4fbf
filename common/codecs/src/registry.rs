//! Registers a schema with a Confluent-compatible schema registry.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use faucet_common_net::{Server, Tls};
use faucet_core::{Error, Result, Secret};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct Registry {
    server: Server,
    path: String,
    tls: Tls,
    authorization: Option<Secret>,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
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

    /// The id of the primitive Avro type `primitive` under `subject`, which is safe in a URL.
    pub async fn register(&self, subject: &str, primitive: &str, timeout: Duration) -> Result<u32> {
        let body = serde_json::json!({"schema": format!("\"{primitive}\"")}).to_string();
        let reply = tokio::time::timeout(timeout, self.post(subject, body)).await;
        let reply = reply.unwrap_or_else(|_| Err(self.lost()));
        let (status, body) = reply.map_err(|error| error.at("schema registry"))?;
        let problem = match status.as_u16() {
            200 => match serde_json::from_slice::<Registered>(&body) {
                Ok(registered) => return Ok(registered.id),
                Err(_) => "its answer has no schema id; check schema_registry_url",
            },
            401 | 403 => "it refused the login; check the user, the password and their rights",
            409 => {
                "the subject has a schema that this one does not fit; use another topic, or change the subject's compatibility"
            }
            408 | 429 | 500.. => {
                let server = &self.server;
                return Err(Error::connection(format!(
                    "the schema registry at {server} answered {status}"
                )));
            }
            _ => "check schema_registry_url, and that the registry takes new schemas",
        };
        Err(Error::fatal(format!(
            "cannot register the Avro schema {primitive:?} for subject {subject:?} at {} ({status}): {problem}",
            self.server
        )))
    }

    async fn post(&self, subject: &str, body: String) -> Result<(StatusCode, Bytes)> {
        let mut request = Request::post(format!("{}/subjects/{subject}/versions", self.path))
            .header(HOST, self.server.to_string())
            .header(CONTENT_TYPE, MEDIA_TYPE)
            .header(ACCEPT, MEDIA_TYPE);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization.expose());
        }
        let request = request.body(Full::new(Bytes::from(body)));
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
