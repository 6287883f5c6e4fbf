//! Checks who sent a request.

use base64::prelude::{BASE64_STANDARD, Engine};
use faucet_common_http::header::AUTHORIZATION;
use faucet_common_http::{HeaderMap, HeaderName, WebhookKey};
use faucet_core::Secret;
use ring::hmac;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use subtle::ConstantTimeEq;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "config", rename_all = "snake_case")]
pub enum SenderAuth {
    /// Anyone may send.
    None,
    /// `Authorization: Bearer` with this token.
    Bearer { token: Secret },
    /// A user name and password.
    Basic { username: String, password: Secret },
    /// A signature as Standard Webhooks says, by this `whsec_…` key, from the last five minutes.
    StandardWebhooks { secret: Secret },
    /// The body's HMAC-SHA256 in this header, as hex or base64, with or without `sha256=`.
    HmacSha256 { secret: Secret, header: String },
}

impl SenderAuth {
    /// Takes `auth: none` too.
    pub(crate) fn from_name_or_map<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Self>, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Name {
            None,
        }
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected none, or a map with type and config")]
        enum Written {
            Map(SenderAuth),
            Name(Name),
        }
        Ok(Option::deserialize(deserializer)?.map(|written| match written {
            Written::Map(auth) => auth,
            Written::Name(Name::None) => Self::None,
        }))
    }

    pub(crate) fn schema_of_name_or_map(generator: &mut SchemaGenerator) -> Schema {
        let map = generator.subschema_for::<Self>();
        json_schema!({"anyOf": [map, {"type": "string", "const": "none"}, {"type": "null"}]})
    }
}

pub enum Guard {
    Open,
    /// The scheme of `Authorization`, and what must follow it.
    Login(&'static str, Vec<u8>),
    Webhooks(WebhookKey),
    Hmac(hmac::Key, HeaderName),
}

impl Guard {
    /// An error is a key and its problem.
    pub fn new(auth: Option<&SenderAuth>) -> Result<Self, (&'static str, &'static str)> {
        let filled = |key, secret: &Secret| match secret.expose() {
            "" => Err((key, "it is empty, which anyone could guess")),
            text => Ok(text.to_owned()),
        };
        Ok(match auth {
            None | Some(SenderAuth::None) => Self::Open,
            Some(SenderAuth::Bearer { token }) => {
                Self::Login("Bearer", filled("token", token)?.into())
            }
            Some(SenderAuth::Basic { username, password }) => {
                let login = format!("{username}:{}", filled("password", password)?);
                Self::Login("Basic", BASE64_STANDARD.encode(login).into())
            }
            Some(SenderAuth::StandardWebhooks { secret }) => {
                Self::Webhooks(WebhookKey::new(secret).map_err(|problem| ("secret", problem))?)
            }
            Some(SenderAuth::HmacSha256 { secret, header }) => Self::Hmac(
                hmac::Key::new(hmac::HMAC_SHA256, filled("secret", secret)?.as_bytes()),
                header.try_into().map_err(|_| ("header", "it is no header's name"))?,
            ),
        })
    }

    /// Checks all that it can before the body is read.
    pub fn check_headers(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        match self {
            Self::Open => Ok(()),
            Self::Login(scheme, right) => {
                let given = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
                let (name, login) = given.split_at(given.len().min(scheme.len()));
                let is_right = name.eq_ignore_ascii_case(scheme.as_bytes())
                    && login.starts_with(b" ")
                    && bool::from(login.trim_ascii().ct_eq(right));
                is_right.then_some(()).ok_or("the login is missing or wrong")
            }
            Self::Webhooks(_) => WebhookKey::check_headers(headers),
            Self::Hmac(_, name) => headers.get(name).map(drop).ok_or("it has no signature"),
        }
    }

    pub fn check_body(&self, headers: &HeaderMap, body: &[u8]) -> Result<(), &'static str> {
        match self {
            Self::Open | Self::Login(..) => Ok(()),
            Self::Webhooks(key) => key.verify(headers, body),
            Self::Hmac(key, name) => {
                let given = headers.get(name).and_then(|value| digest(value.to_str().ok()?));
                let verified = given.and_then(|given| hmac::verify(key, body, &given).ok());
                verified.ok_or("the signature is wrong")
            }
        }
    }

    /// What `WWW-Authenticate` says, since some clients send their login only when asked.
    pub fn challenge(&self) -> Option<String> {
        let Self::Login(scheme, _) = self else { return None };
        Some(format!("{scheme} realm=\"faucet\""))
    }

    /// The header of the user's choice that holds a credential.
    pub fn header(&self) -> Option<&HeaderName> {
        if let Self::Hmac(_, name) = self { Some(name) } else { None }
    }
}

fn digest(text: &str) -> Option<Vec<u8>> {
    let text = text.strip_prefix("sha256=").unwrap_or(text);
    let byte = |index: usize| u8::from_str_radix(text.get(2 * index..2 * index + 2)?, 16).ok();
    if text.len() == 64 { (0..32).map(byte).collect() } else { BASE64_STANDARD.decode(text).ok() }
}
