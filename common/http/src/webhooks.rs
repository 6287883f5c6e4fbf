//! The signatures of Standard Webhooks, which cover `id.timestamp.body`.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use faucet_core::Secret;
use http::{HeaderMap, HeaderName, HeaderValue};
use ring::hmac;
use subtle::ConstantTimeEq;

const ID: HeaderName = HeaderName::from_static("webhook-id");
const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");
const TOLERANCE_SECS: u64 = 300;

pub struct WebhookKey(hmac::Key);

impl WebhookKey {
    pub fn new(secret: &Secret) -> Result<Self, &'static str> {
        let text = secret.expose().strip_prefix("whsec_").unwrap_or(secret.expose());
        let key = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok();
        let key = key.filter(|key| !key.is_empty()).ok_or(
            "expected whsec_ and a key in base64; openssl rand -base64 32 makes such a key",
        )?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    /// Adds the three headers, with the present time. `id` must hold no dot.
    pub fn sign(&self, id: HeaderValue, body: &[u8], headers: &mut HeaderMap) {
        let timestamp = HeaderValue::from(now());
        let signature = format!("v1,{}", self.signature(&id, &timestamp, body));
        headers.insert(ID, id);
        headers.insert(TIMESTAMP, timestamp);
        headers.insert(SIGNATURE, signature.try_into().expect("base64 fits in a header"));
    }

    /// Checks what can be checked before the body is read.
    pub fn check_headers(headers: &HeaderMap) -> Result<(), &'static str> {
        if [ID, TIMESTAMP, SIGNATURE].iter().any(|name| !headers.contains_key(name)) {
            return Err("it needs webhook-id, webhook-timestamp and webhook-signature");
        }
        let sent = headers[TIMESTAMP].to_str().ok().and_then(|text| text.parse::<u64>().ok());
        let is_fresh = sent.is_some_and(|sent| sent.abs_diff(now()) <= TOLERANCE_SECS);
        is_fresh.then_some(()).ok_or("webhook-timestamp is not within five minutes of now")
    }

    /// One right signature is enough, so that a sender can change its key.
    pub fn verify(&self, headers: &HeaderMap, body: &[u8]) -> Result<(), &'static str> {
        Self::check_headers(headers)?;
        let right = self.signature(&headers[ID], &headers[TIMESTAMP], body);
        let given = headers[SIGNATURE].as_bytes().split(|byte| *byte == b' ');
        let is_right = |signature: &[u8]| bool::from(signature.ct_eq(right.as_bytes()));
        let is_signed = given.filter_map(|it| it.strip_prefix(b"v1,")).any(is_right);
        is_signed.then_some(()).ok_or("the signature is wrong")
    }

    fn signature(&self, id: &HeaderValue, timestamp: &HeaderValue, body: &[u8]) -> String {
        let mut context = hmac::Context::with_key(&self.0);
        for part in [id.as_bytes(), b".", timestamp.as_bytes(), b".", body] {
            context.update(part);
        }
        BASE64_STANDARD.encode(context.sign())
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
