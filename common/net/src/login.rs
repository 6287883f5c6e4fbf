//! How a client proves who it is to RabbitMQ, on either of its protocols.

use faucet_core::{Check, Error, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Server, Tls, Urls};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "config", rename_all = "snake_case")]
pub enum Auth {
    /// The user in the URL, else `guest`.
    #[default]
    None,
    /// A user name and password.
    Plain { username: String, password: Secret },
    /// The name in the TLS client certificate.
    External,
    /// Tokens from an issuer, for client credentials. They are renewed with no reconnect.
    #[serde(rename = "oauth2")]
    OAuth2(Box<OAuth2>),
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct OAuth2 {
    /// The issuer's token endpoint.
    pub token_url: Secret,
    /// The client's name at the issuer.
    pub client_id: String,
    /// The client's password. A `${file:…}` is read anew for each token.
    pub client_secret: Secret,
    /// The scopes to ask for, with spaces between them.
    pub scope: Option<String>,
    /// The audience to ask for, where the issuer needs one.
    pub audience: Option<String>,
    /// Certificates for the issuer.
    #[serde(default)]
    pub tls: Tls,
}

#[derive(Debug, Clone)]
pub enum Login {
    Plain { username: String, password: Secret },
    Token { client_id: String, token: Secret },
    External,
}

impl Auth {
    pub fn check(&self, servers: &[Server], tls: &Tls, check: &mut Check) {
        self.check_urls(servers, check);
        if matches!(self, Self::External) && tls.client_cert_path.is_none() {
            check.error("auth", "external logs in with a client certificate; set tls.client_cert_path and tls.client_key_path");
        }
    }

    pub fn check_urls(&self, servers: &[Server], check: &mut Check) {
        if !matches!(self, Self::None) && servers.iter().any(|server| server.user.is_some()) {
            check.warn("url", "its login has no effect, since auth gives one");
        }
    }

    /// Whether the password, given here or in `urls`, comes from a file.
    pub fn can_rotate(&self, urls: Option<&Urls>) -> bool {
        match (self, urls) {
            (Self::Plain { password, .. }, _) => password.can_rotate(),
            (Self::None, Some(Urls::One(url))) => url.can_rotate(),
            (Self::None, Some(Urls::Several(urls))) => urls.iter().any(Secret::can_rotate),
            _ => false,
        }
    }

    /// The login as it is now, with a password's file read anew. `None` if it must come from an issuer.
    pub fn login(&self, server: &Server) -> Option<Login> {
        let guest = || ("guest".to_owned(), Secret::new("guest"));
        let (username, password) = match self {
            Self::External => return Some(Login::External),
            Self::OAuth2(_) => return None,
            Self::Plain { username, password } => (username.clone(), password.current()),
            Self::None => server.user.clone().unwrap_or_else(guest),
        };
        Some(Login::Plain { username, password })
    }
}

impl Login {
    /// The SASL mechanism's name.
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain { .. } | Self::Token { .. } => "PLAIN",
            Self::External => "EXTERNAL",
        }
    }

    /// The SASL response.
    pub fn response(&self) -> Secret {
        match self {
            Self::Plain { username, password }
            | Self::Token { client_id: username, token: password } => {
                Secret::new(format!("\0{username}\0{}", password.expose()))
            }
            Self::External => Secret::new(""),
        }
    }

    /// The error when the broker refuses this login. It `may_pass` if the password has worked and
    /// comes from a file, since the broker and the file do not change at the same moment.
    pub fn refused(&self, server: &Server, may_pass: bool) -> Error {
        let message = match self {
            Self::Plain { username, .. } => {
                format!(
                    "{server} refused the login of user {username:?}; check the user name and password"
                )
            }
            Self::Token { client_id, .. } => format!(
                "{server} refused the OAuth 2 token of client {client_id:?}; check its audience and scope, and the broker's auth_oauth2 settings"
            ),
            Self::External => format!(
                "{server} refused the login by client certificate; its name must be a user on the broker"
            ),
        };
        if may_pass { Error::connection(message) } else { Error::fatal(message) }
    }
}
