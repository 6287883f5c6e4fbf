//! OAuth 2's client credentials grant, for HTTP endpoints and for RabbitMQ.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use faucet_common_net::{Auth, Login, OAuth2, Server};
use faucet_core::{Check, Error, Result, Secret};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Response};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{Client, auth, encode};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 256 << 10;
/// For a token that does not say how long it lasts.
const USUAL_LIFETIME: Duration = Duration::from_secs(600);
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub struct Token {
    pub(crate) authorization: HeaderValue,
    renew_at: Instant,
    pub expires_at: Instant,
}

impl Token {
    pub fn expose(&self) -> &str {
        str::from_utf8(&self.authorization.as_bytes()["Bearer ".len()..]).expect("it was text")
    }

    fn postpone_renewal(&mut self) {
        let now = Instant::now();
        let left = self.expires_at.saturating_duration_since(now);
        self.renew_at = now + (left / 4).max(SHORTEST_WAIT).min(left);
    }
}

/// The tokens of one client. Clones share them.
#[derive(Debug, Clone)]
pub struct Tokens(Arc<Issuer>);

#[derive(Debug)]
struct Issuer {
    config: OAuth2,
    client: Client,
    token: Mutex<Option<Token>>,
}

impl Tokens {
    /// Reports what is wrong with the settings under `auth`.
    pub fn check(config: &OAuth2, check: &mut Check) {
        let mut own = Check::default();
        match Client::new(config.token_url.expose(), &config.tls) {
            Ok(client) => config.tls.check(client.server().tls, &mut own),
            Err(problem) => own.error("token_url", problem),
        }
        for finding in own.errors {
            check.error(&format!("auth.config.{}", finding.key), finding.message);
        }
    }

    pub fn new(config: &OAuth2) -> Result<Self> {
        let client = Client::new(config.token_url.expose(), &config.tls);
        let client = client.map_err(|why| Error::config(why).at("token_url"))?;
        let client = client
            .with_timeout(TIMEOUT)
            .with_header(ACCEPT, HeaderValue::from_static("application/json"))
            .with_header(
                CONTENT_TYPE,
                HeaderValue::from_static("application/x-www-form-urlencoded"),
            );
        Ok(Self(Arc::new(Issuer { config: config.clone(), client, token: Mutex::default() })))
    }

    /// A token in the first half of its life or, while the issuer fails, one that is still valid.
    pub async fn get(&self) -> Result<Token> {
        let mut kept = self.0.token.lock().await;
        if let Some(token) = kept.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.clone());
        }
        // The caller may give up on a silent issuer, and the next must then get the old token.
        if let Some(token) = kept.as_mut() {
            token.postpone_renewal();
        }
        let error = match Box::pin(self.0.fetch()).await {
            Ok(token) => return Ok(kept.insert(token).clone()),
            Err(error) => error.at("OAuth 2 issuer"),
        };
        let now = Instant::now();
        let Some(token) = kept.as_mut().filter(|token| now < token.expires_at) else {
            return Err(error);
        };
        let left = token.expires_at - now;
        tracing::warn!("{error}; the last token is good for {:.1} s more", left.as_secs_f64());
        token.postpone_renewal();
        Ok(token.clone())
    }

    /// Drops the token, unless another has taken its place.
    pub(crate) async fn forget(&self, authorization: &HeaderValue) {
        self.0.token.lock().await.take_if(|token| token.authorization == authorization);
    }
}

impl Issuer {
    async fn fetch(&self) -> Result<Token> {
        let (asked, client) = (Instant::now(), &self.client);
        let mut response = self.ask(false).await?;
        // Every issuer should take the client's login as Basic, but some want it in the form.
        if matches!(response.status().as_u16(), 400 | 401 | 403) {
            response = self.ask(true).await?;
        }
        let status = response.status();
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        match (status.as_u16(), answer["access_token"].as_str()) {
            (200..=299, Some(token)) => {
                let lifetime = lifetime(&answer["expires_in"], token).unwrap_or(USUAL_LIFETIME);
                Ok(Token {
                    authorization: auth::bearer(token)?,
                    renew_at: asked + (lifetime / 2).max(SHORTEST_WAIT),
                    expires_at: asked + lifetime,
                })
            }
            (408 | 425 | 429 | 500.., _) => {
                Err(Error::connection(format!("{client} answered {status}")))
            }
            _ => {
                // Only the standard's own code is shown, since free text may repeat the secret.
                let is_code = |code: &&str| {
                    ["invalid_", "unauthorized_", "unsupported_", "access_"].iter().any(|start| {
                        code.strip_prefix(start).is_some_and(|rest| {
                            rest.bytes().all(|b| b.is_ascii_lowercase() || b == b'_')
                        })
                    })
                };
                let code = answer["error"].as_str().filter(is_code).unwrap_or("no access_token");
                Err(Error::fatal(format!(
                    "{client} gave no token to client {:?} ({status}, {code}); check token_url, client_id, client_secret and scope",
                    self.config.client_id
                )))
            }
        }
    }

    async fn ask(&self, login_in_form: bool) -> Result<Response<Bytes>> {
        let OAuth2 { client_id, client_secret, scope, audience, .. } = &self.config;
        let [id, secret] =
            [client_id.as_str(), client_secret.current().expose()].map(|it| encode(it).to_string());
        let mut form = "grant_type=client_credentials".to_owned();
        for (name, value) in [("scope", scope), ("audience", audience)] {
            form.extend(value.as_ref().map(|value| format!("&{name}={}", encode(value))));
        }
        let mut request = self.client.request(Method::POST, "")?;
        if login_in_form {
            form += &format!("&client_id={id}&client_secret={secret}");
        } else {
            request.headers_mut().insert(AUTHORIZATION, auth::basic(id, secret));
        }
        self.client.send(request.map(|_| form.into()), MAX_ANSWER_BYTES).await
    }
}

/// By `expires_in`, which some issuers give as text, or else by a JWT's `exp`.
fn lifetime(expires_in: &Value, token: &str) -> Option<Duration> {
    let by_claim = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
        Some(expiry - SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
    };
    let stated = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
    let is_ahead = |seconds: &f64| *seconds > 0.0;
    let seconds = stated.filter(is_ahead).or_else(by_claim).filter(is_ahead)?;
    Some(Duration::from_secs_f64(seconds.min(1e8)))
}

/// Logs in to RabbitMQ by any `auth`. Clones share their tokens.
#[derive(Debug, Clone)]
pub struct BrokerLogin {
    auth: Auth,
    tokens: Option<Tokens>,
}

impl BrokerLogin {
    pub fn check(auth: &Auth, check: &mut Check) {
        if let Auth::OAuth2(config) = auth {
            Tokens::check(config, check);
        }
    }

    pub fn new(auth: &Auth) -> Result<Self> {
        let tokens =
            if let Auth::OAuth2(config) = auth { Some(Tokens::new(config)?) } else { None };
        Ok(Self { auth: auth.clone(), tokens })
    }

    /// The login as it is now and, if it is a token, the means to keep a connection logged in.
    pub async fn current(&self, server: &Server) -> Result<(Login, Option<Renewal>)> {
        let Some(tokens) = &self.tokens else {
            return Ok((self.auth.login(server).expect("only a token needs an issuer"), None));
        };
        let renewal = Renewal { token: tokens.get().await?, tokens: tokens.clone() };
        Ok((renewal.login(), Some(renewal)))
    }
}

/// The token that one connection holds, and those that follow it.
pub struct Renewal {
    tokens: Tokens,
    pub token: Token,
}

impl Renewal {
    pub fn login(&self) -> Login {
        let client_id = self.tokens.0.config.client_id.clone();
        Login::Token { client_id, token: Secret::new(self.token.expose()) }
    }

    /// Waits until it holds a newer token. If the old one expires first, the connection is lost.
    pub async fn renew(&mut self) -> Result<()> {
        loop {
            sleep_until(self.token.renew_at).await;
            let next = timeout_at(self.token.expires_at, self.tokens.get()).await;
            let Ok(Ok(next)) = next else {
                return Err(Error::connection("the OAuth 2 token expired with no new one"));
            };
            let is_new = next.expires_at != self.token.expires_at;
            self.token = next;
            if is_new {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn valid_token_is_used_after_a_caller_gave_up_on_a_silent_issuer() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", silent.local_addr().unwrap());
        let config = json!({"token_url": url, "client_id": "app", "client_secret": "hunter2"});
        let tokens = Tokens::new(&serde_json::from_value(config).unwrap()).unwrap();
        let (authorization, now) = (auth::bearer("old").unwrap(), Instant::now());
        let token = Token { authorization, renew_at: now, expires_at: now + USUAL_LIFETIME };
        *tokens.0.token.lock().await = Some(token);
        let get = || tokio::time::timeout(SHORTEST_WAIT, tokens.get());
        assert!(get().await.is_err());
        assert_eq!(get().await.unwrap().unwrap().expose(), "old");
    }

    #[test]
    fn lifetime_is_stated_or_else_in_the_token() {
        let jwt =
            |claims: Value| format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        let far = jwt(json!({"exp": 1e12}));
        assert_eq!(lifetime(&json!(60), &far), Some(Duration::from_secs(60)));
        assert_eq!(lifetime(&json!("3599"), "opaque"), Some(Duration::from_secs(3599)));
        assert_eq!(lifetime(&Value::Null, &far), Some(Duration::from_secs(100_000_000)));
        assert_eq!(lifetime(&json!(0), &jwt(json!({"exp": 1}))), None);
    }
}
