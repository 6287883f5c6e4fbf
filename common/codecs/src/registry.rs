//! A client of a Confluent-compatible schema registry.

use std::time::Duration;

use faucet_common_http::header::{ACCEPT, CONTENT_TYPE};
use faucet_common_http::{Client, HeaderValue, Method, StatusCode, encode};
use faucet_common_net::Tls;
use faucet_core::{Error, Result, Secret};
use serde::Deserialize;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct Registry {
    client: Client,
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
        let mut client = Client::new(url.expose(), tls)?;
        if client.target().contains(['?', ',']) {
            return Err("expected one URL, with no query".into());
        }
        if let Some(login) = user_info.map(Secret::expose) {
            if client.login().is_some() {
                return Err(
                    "it holds a login, and so does schema_registry_user_info; keep one".into()
                );
            }
            let (username, password) = login.split_once(':').unwrap_or((login, ""));
            client = client.with_basic(username, password);
        }
        let media = HeaderValue::from_static(MEDIA_TYPE);
        Ok(Self {
            client: client.with_header(CONTENT_TYPE, media.clone()).with_header(ACCEPT, media),
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.client.server().tls
    }

    /// Connects, and asks nothing.
    pub async fn reach(&self, timeout: Duration) -> Result<String> {
        let client = self.client.clone().with_timeout(timeout);
        client.reach().await.map_err(|error| error.at("schema registry"))?;
        Ok(format!("the schema registry at {client} takes connections"))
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
        Error::fatal(format!("cannot {task} at {} ({status}): {problem}", self.client))
    }

    /// Posts `body`, or with none gets. An answer that may be another next time is an outage.
    async fn ask(
        &self,
        path: &str,
        body: Option<String>,
        timeout: Duration,
    ) -> Result<(StatusCode, Option<Answer>)> {
        let client = self.client.clone().with_timeout(timeout);
        let request =
            client.request(if body.is_some() { Method::POST } else { Method::GET }, path)?;
        let reply = client.send(request.map(|_| body.unwrap_or_default().into()), MAX_REPLY_BYTES);
        let reply = reply.await.map_err(|error| error.at("schema registry"))?;
        let status = reply.status();
        if matches!(status.as_u16(), 408 | 429 | 500..) {
            return Err(Error::connection(format!(
                "the schema registry at {client} answered {status}"
            )));
        }
        Ok((status, serde_json::from_slice(reply.body()).ok()))
    }
}

fn versions(subject: &str) -> String {
    format!("/subjects/{}/versions", encode(subject))
}
