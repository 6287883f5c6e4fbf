//! How a request says who sends it.

use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use faucet_common_net::OAuth2;
use faucet_core::{Error, Result, Secret};
use http::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Tokens;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "config", rename_all = "snake_case")]
pub enum HttpAuth {
    /// The login in the URL, if it has one.
    #[default]
    None,
    /// A user name and password.
    Basic { username: String, password: Secret },
    /// A fixed token.
    Bearer { token: Secret },
    /// Tokens from an issuer, for client credentials.
    #[serde(rename = "oauth2")]
    OAuth2(Box<OAuth2>),
}

/// The `Authorization` for a user name and password.
pub fn basic(username: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> HeaderValue {
    let login = BASE64_STANDARD.encode([username.as_ref(), b":", password.as_ref()].concat());
    sensitive(format!("Basic {login}")).expect("base64 fits in a header")
}

pub fn bearer(token: &str) -> Result<HeaderValue> {
    sensitive(format!("Bearer {token}"))
        .ok_or_else(|| Error::config("the token holds a line break or a control character"))
}

fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The `Authorization` to send, as it changes over a run.
pub enum Credentials {
    None,
    Given(HttpAuth, Mutex<HeaderValue>),
    Issued(Tokens),
}

impl Credentials {
    pub fn new(auth: &HttpAuth) -> Result<Self> {
        Ok(match (auth, given(auth, Secret::clone)?) {
            (HttpAuth::OAuth2(config), _) => Self::Issued(Tokens::new(config)?),
            (_, Some(value)) => Self::Given(auth.clone(), value.into()),
            (_, None) => Self::None,
        })
    }

    pub async fn current(&self) -> Result<Option<HeaderValue>> {
        Ok(match self {
            Self::None => None,
            Self::Given(_, value) => Some(value.lock().expect("no holder panics").clone()),
            Self::Issued(tokens) => Some(tokens.get().await?.authorization),
        })
    }

    /// Drops a value that the server refused. Gives whether there may be another.
    pub async fn replace(&self, refused: &HeaderValue) -> Result<bool> {
        match self {
            Self::None => Ok(false),
            Self::Given(auth, value) => {
                let new = given(auth, Secret::current)?.filter(|new| new != refused);
                Ok(new.map(|new| *value.lock().expect("no holder panics") = new).is_some())
            }
            Self::Issued(tokens) => {
                tokens.forget(refused).await;
                Ok(true)
            }
        }
    }
}

fn given(auth: &HttpAuth, read: fn(&Secret) -> Secret) -> Result<Option<HeaderValue>> {
    Ok(match auth {
        HttpAuth::Basic { username, password } => Some(basic(username, read(password).expose())),
        HttpAuth::Bearer { token } => Some(bearer(read(token).expose())?),
        HttpAuth::None | HttpAuth::OAuth2(_) => None,
    })
}
