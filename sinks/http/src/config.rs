//! The sink's settings.

use faucet_common_http::{EndpointConfig, Meaning, Method, StatusCode, WebhookKey};
use faucet_core::codec::Compression;
use faucet_core::outgoing::{BodyFormat, MessageShape};
use faucet_core::{Check, Path, Secret, Template};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Sends each record in an HTTP request. A row is delivered when the endpoint answers 2xx. An
/// endpoint that is down is waited for, and a row that it refuses fails alone.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct HttpSink {
    #[serde(flatten)]
    pub endpoint: EndpointConfig,
    /// The method of each request.
    #[serde(default)]
    pub method: HttpMethod,
    /// How many requests may be under way. With 1, rows keep their order.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 4096))]
    pub concurrency: usize,
    /// A path such as `customer_id`, or a template. Rows with the same value are sent one at a
    /// time and in order, whatever the concurrency.
    #[schemars(example = &"id")]
    pub order_key: Option<String>,
    /// Start at most this many requests a second, evenly spaced. Retries count too.
    #[schemars(range(min = 0.001))]
    #[schemars(example = 10)]
    pub requests_per_second: Option<f64>,
    /// Sign each request as Standard Webhooks says, with this `whsec_…` key.
    pub signing_secret: Option<Secret>,
    /// What a status means, in place of the usual: `{409: delivered, 5xx: outage}`.
    #[serde(default)]
    pub statuses: IndexMap<String, Meaning>,
    /// How the body is encoded, which also sets `Content-Type`. While unset, a message that no
    /// step changed goes out byte for byte, an edited one in the format that it came in, and any
    /// other record as JSON.
    pub value_format: Option<BodyFormat>,
    /// Send this field as the body, in place of the whole record.
    pub value_field: Option<Path>,
    /// How each body is compressed, which also sets `Content-Encoding`. While unset, a body keeps
    /// the compression that it came with, unless `value_format` or `value_field` is set.
    pub compression: Option<Compression>,
}

fn one() -> usize {
    1
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(transform = faucet_core::with_aliases::<Self>)]
pub enum HttpMethod {
    /// With the record as its body.
    #[default]
    #[serde(alias = "post")]
    Post,
    /// With the record as its body.
    #[serde(alias = "put")]
    Put,
    /// With the record as its body.
    #[serde(alias = "patch")]
    Patch,
    /// With no body.
    #[serde(alias = "delete")]
    Delete,
    /// With no body.
    #[serde(alias = "get")]
    Get,
}

impl From<HttpMethod> for Method {
    fn from(method: HttpMethod) -> Self {
        match method {
            HttpMethod::Post => Self::POST,
            HttpMethod::Put => Self::PUT,
            HttpMethod::Patch => Self::PATCH,
            HttpMethod::Delete => Self::DELETE,
            HttpMethod::Get => Self::GET,
        }
    }
}

impl HttpSink {
    /// Posts to `url`, one row at a time.
    pub fn new(url: &str) -> Self {
        Self {
            endpoint: EndpointConfig::new(url),
            method: HttpMethod::Post,
            concurrency: 1,
            order_key: None,
            requests_per_second: None,
            signing_secret: None,
            statuses: IndexMap::new(),
            value_format: None,
            value_field: None,
            compression: None,
        }
    }

    pub(crate) fn shape(&self) -> MessageShape {
        let (value_format, value_field) = (self.value_format, self.value_field.clone());
        MessageShape { value_format, value_field, ..MessageShape::default() }
    }

    pub(crate) fn has_body(&self) -> bool {
        !matches!(self.method, HttpMethod::Get | HttpMethod::Delete)
    }

    pub(crate) fn order_key(&self) -> Result<Option<Template>, String> {
        let parse = |key: &String| match key.contains("{{") {
            true => key.parse(),
            false => key.parse::<Path>().map(Template::from),
        };
        self.order_key.as_ref().map(parse).transpose()
    }

    pub(crate) fn check_keys(&self, check: &mut Check) {
        self.endpoint.check(check);
        self.shape().check(check);
        if let Err(problem) = self.order_key() {
            check.error("order_key", problem);
        } else if self.order_key.is_some() && self.concurrency == 1 {
            check.warn("order_key", "only one request is sent at a time; set concurrency too");
        }
        if self.concurrency == 0 {
            check.error("concurrency", "it must be at least 1");
        }
        if self.requests_per_second.is_some_and(|rate| rate.is_nan() || rate < 0.001) {
            check.error("requests_per_second", "expected at least 0.001");
        }
        if let Some(Err(problem)) = self.signing_secret.as_ref().map(WebhookKey::new) {
            check.error("signing_secret", problem);
        }
        for status in self.statuses.keys() {
            let class = status.strip_suffix("xx").map(|class| format!("{class}00"));
            if !matches!(class.as_ref().unwrap_or(status).parse(), Ok(200..=599)) {
                let problem = "expected a status from 200 to 599, or a class such as 5xx";
                check.error(&format!("statuses.{status}"), problem);
            }
        }
        if !self.has_body() && (self.shape().rewrites_bodies() || self.compression.is_some()) {
            check.warn("method", "this method sends no body, so the body's keys have no effect");
        }
    }

    pub(crate) fn meaning(&self, status: StatusCode, is_url_fixed: bool) -> Meaning {
        let class = ["1xx", "2xx", "3xx", "4xx", "5xx"].get(usize::from(status.as_u16() / 100) - 1);
        let stated = self.statuses.get(status.as_str()).or_else(|| self.statuses.get(*class?));
        stated.copied().unwrap_or_else(|| Meaning::of(status, is_url_fixed))
    }
}
