//! Who may call. Counts are open to whoever reaches the port, as the metrics are. Records and
//! changes need the token, and a web page is served only if it is the console itself.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request};
use axum::http::header::{self, AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::reply::{Refusal, Reply};
use crate::{Access, Admin, Shared};

/// The page may load only its own files, may not be framed, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// What a request's token is worth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Token {
    /// The process has none.
    Off,
    Missing,
    Wrong,
    Accepted,
}

/// A call that takes this is refused without the token.
pub struct Trusted;

pub async fn admit(admin: Shared, request: Request, next: Next) -> Response {
    let is_api = request.uri().path().starts_with("/api");
    let mut response = match check(&admin.access, request.headers(), is_api) {
        Ok(()) => next.run(request).await,
        Err(problem) => Refusal::new(StatusCode::FORBIDDEN, problem).into_response(),
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
    response
}

fn check(access: &Access, headers: &HeaderMap, is_api: bool) -> Result<(), String> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST.as_str()).unwrap_or_default();
    // A page can point its own host name at this machine, but cannot change the Host header.
    if !is_allowed(host, &access.hosts) {
        return Err(format!(
            "this process does not answer to the host name {host:?}; call it by its address, or add the name to allowed_hosts (FAUCET_ALLOWED_HOSTS)"
        ));
    }
    let is_own = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, origin)| origin.eq_ignore_ascii_case(host))
    };
    let is_foreign = header(ORIGIN.as_str()).is_some_and(|origin| !is_own(origin))
        || header("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
    // Another site may link to the console, which holds nothing until its own script asks.
    match is_api && is_foreign {
        true => Err("requests from other web pages are refused".to_owned()),
        false => Ok(()),
    }
}

fn is_allowed(host: &str, allowed: &[String]) -> bool {
    let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    let mut names = allowed.iter().map(String::as_str).chain(["localhost"]);
    name.parse::<IpAddr>().is_ok() || names.any(|own| own == "*" || own.eq_ignore_ascii_case(name))
}

impl FromRequestParts<Arc<Admin>> for Token {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Reply<Self> {
        let Some(token) = &admin.access.token else { return Ok(Self::Off) };
        let Some(shown) = parts.headers.get(AUTHORIZATION) else { return Ok(Self::Missing) };
        let shown = shown.to_str().ok().and_then(|shown| shown.split_once(' '));
        // Hashes are compared in constant time, so that the time taken tells nothing of the token.
        let hash = |text: &str| blake3::hash(text.trim().as_bytes());
        let proves = shown.is_some_and(|(scheme, shown)| {
            scheme.eq_ignore_ascii_case("bearer") && hash(shown) == hash(token.expose())
        });
        Ok(if proves { Self::Accepted } else { Self::Wrong })
    }
}

impl FromRequestParts<Arc<Admin>> for Trusted {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Reply<Self> {
        let (status, problem) = match Token::from_request_parts(parts, admin).await? {
            Token::Accepted => return Ok(Self),
            Token::Off => (
                StatusCode::FORBIDDEN,
                "showing records and making changes is off; start the process with a token in FAUCET_TOKEN",
            ),
            Token::Missing => (
                StatusCode::UNAUTHORIZED,
                "this needs the process's token; set FAUCET_TOKEN, or send \"Authorization: Bearer TOKEN\"",
            ),
            Token::Wrong => {
                (StatusCode::UNAUTHORIZED, "the token is not the FAUCET_TOKEN of that process")
            }
        };
        Err(Refusal::new(status, problem))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_localhost_and_listed_names_pass_as_the_host() {
        let allowed = ["faucet.internal".to_owned()];
        for host in ["LocalHost:9464", "127.0.0.1", "[::1]:9464", "Faucet.Internal:443"] {
            assert!(is_allowed(host, &allowed), "{host}");
        }
        for host in ["", "localhost.example", "127.0.0.1.example", "a@localhost", "internal"] {
            assert!(!is_allowed(host, &allowed), "{host}");
        }
    }
}
