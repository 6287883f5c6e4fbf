//! Makes the request for a record.

use std::borrow::Cow;

use bytes::Bytes;
use faucet_common_http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use faucet_common_http::{Caller, HeaderMap, HeaderName, HeaderValue, Request, WebhookKey};
use faucet_core::outgoing::{Body, BodyShape};
use faucet_core::record::{Header, Message, Origin, Part, Position, View};
use faucet_core::{Error, Record, Result, RowError, Upstream};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use uuid::Uuid;

use crate::HttpSink;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The only headers of a message that go with it.
const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];
/// `#` starts the number of a part.
const UNFIT_IN_ID: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#');

pub struct Encoder {
    config: HttpSink,
    key: Option<WebhookKey>,
    /// Whether a position stands for the same record in every run.
    trusts_positions: bool,
    is_replay: bool,
    /// Starts the `webhook-id` of a record that has no id.
    run: Uuid,
}

impl Encoder {
    pub fn new(config: &HttpSink, upstream: &Upstream) -> Result<Self> {
        let key = config.signing_secret.as_ref().map(WebhookKey::new).transpose();
        Ok(Self {
            config: config.clone(),
            key: key.map_err(Error::config)?,
            trusts_positions: !upstream.has_joining_step,
            is_replay: upstream.is_late(),
            run: Uuid::new_v4(),
        })
    }

    /// `turn` is the same for each attempt at a record.
    pub fn request(
        &self,
        caller: &Caller,
        record: &Record,
        turn: u64,
    ) -> Result<Request<Bytes>, RowError> {
        let view = record.view();
        let mut request = caller.request_for(self.config.method.into(), &view)?;
        if self.config.has_body() {
            *request.body_mut() = self.body(&view, request.headers_mut())?;
        }
        let (message, body) = (view.message()?, request.body().clone());
        let headers = request.headers_mut();
        for name in TRACE_HEADERS {
            if let Some(Header::String(text)) = message.and_then(|message| message.header(name)) {
                offer(headers, HeaderName::from_static(name), text.0.clone());
            }
        }
        if let Some(id) = self.id(message, &record.position) {
            offer(headers, IDEMPOTENCY_KEY, id.into());
        }
        if let Some(key) = &self.key {
            let id = match headers.get(IDEMPOTENCY_KEY) {
                Some(id) => id.as_bytes().escape_ascii().to_string().replace('.', "%2E"),
                None => format!("msg_{}_{turn}", self.run.simple()),
            };
            key.sign(id.try_into().expect("it is escaped"), &body, headers);
        }
        Ok(request)
    }

    fn body(&self, view: &View<'_>, headers: &mut HeaderMap) -> Result<Bytes, RowError> {
        let HttpSink { value_format, value_field, compression, .. } = &self.config;
        let (format, field, compression) = (*value_format, value_field.as_ref(), *compression);
        let body = Body::new(view, BodyShape { format, field, compression, schema_id: None })?;
        let ([content_type, encoding], payload) =
            (body.http_labels(view)?, view.record().payload());
        if let Some(content_type) = content_type {
            offer(headers, CONTENT_TYPE, content_type);
        }
        if let Some(encoding) = encoding {
            offer(headers, CONTENT_ENCODING, encoding);
        }
        // Most producers label nothing, and most endpoints refuse JSON with no label.
        headers.entry(CONTENT_TYPE).or_insert_with(|| {
            let is_json =
                |bytes: &[u8]| matches!(bytes.trim_ascii(), [b'{', .., b'}'] | [b'[', .., b']']);
            let is_packed_json = || compression.is_some() && is_json(payload);
            HeaderValue::from_static(match is_json(&body.bytes) || is_packed_json() {
                true => "application/json",
                false => "application/octet-stream",
            })
        });
        if body.bytes.is_empty() {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        Ok(match body.bytes {
            Cow::Borrowed(bytes) if std::ptr::eq(bytes, &payload[..]) => payload.clone(),
            other => other.into_owned().into(),
        })
    }

    /// An id that the record has again when its source delivers it again. A delivery tag is none,
    /// and a hash of the body would merge two records that are merely alike.
    fn id(&self, message: Option<&Message>, position: &Position) -> Option<String> {
        let given = message.and_then(|message| message.properties.message_id.as_ref());
        let escaped = |text: &[u8]| percent_encode(text, UNFIT_IN_ID).to_string();
        let Position { at, written_ms, part, .. } = position;
        let written = written_ms.map_or(0, |ms| ms.get());
        let id = match (given.filter(|id| !id.is_empty()), &*position.origin) {
            (Some(id), _) => escaped(id),
            _ if !self.trusts_positions => return None,
            (_, Origin::Stream { stream }) => {
                format!("{}:{at}:{written}", escaped(stream.as_bytes()))
            }
            (_, Origin::Topic { topic, partition }) => {
                format!("{topic}:{partition}:{at}:{written}")
            }
            (_, Origin::File { .. }) if !self.is_replay => {
                return position.id.map(|id| format!("{:x}:{:x}", id.input, id.sequence));
            }
            _ => return None,
        };
        Some(if *part == Part::WHOLE { id } else { format!("{id}#{}", part.number) })
    }
}

/// Sets a header, unless the user has or it cannot hold this value.
fn offer(headers: &mut HeaderMap, name: HeaderName, value: Bytes) {
    if let Ok(value) = HeaderValue::from_maybe_shared(value) {
        headers.entry(name).or_insert(value);
    }
}
