//! Who may call the API: with a token, whoever has it; with none, programs on this machine.
//! A browser never may, so that no web page can drive it.

use std::net::IpAddr;

use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use faucet_core::Secret;
use sha2::{Digest, Sha256};

use super::reply::Failure;

pub fn admit(
    token: Option<&Secret>,
    method: &Method,
    headers: &HeaderMap,
    has_body: bool,
) -> Result<(), Failure> {
    let header =
        |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let site = header(HeaderName::from_static("sec-fetch-site"));
    if headers.contains_key(ORIGIN) || site.is_some_and(|site| site != "none") {
        return Err(Failure::new(StatusCode::FORBIDDEN, "requests from web pages are refused"));
    }
    match token {
        Some(token) if !header(AUTHORIZATION).is_some_and(|shown| proves(shown, token)) => {
            return Err(Failure::new(
                StatusCode::UNAUTHORIZED,
                "send the token as \"Authorization: Bearer TOKEN\", or as the password of a basic login",
            ));
        }
        // A page can point its own host name at this machine, but cannot change the Host header.
        None if !header(HOST).is_some_and(is_loopback) => {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                "without a token the Host must be localhost or a loopback address",
            ));
        }
        _ => {}
    }
    // A page can post a form or plain text to any address without asking, but not JSON.
    let is_json = |kind: &str| {
        kind.split(';').next().is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
    };
    let fits = header(CONTENT_TYPE).map_or(!has_body, is_json);
    if !fits && [Method::POST, Method::PUT].contains(method) {
        return Err(Failure::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send \"Content-Type: application/json\"",
        ));
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    !host.contains('@')
        && (name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
}

fn proves(authorization: &str, token: &Secret) -> bool {
    let shown = match authorization.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim().into()),
        Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => {
            let login = BASE64_STANDARD.decode(login.trim()).unwrap_or_default();
            login.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
        }
        _ => None,
    };
    // Digests are compared, so that the time taken tells nothing of the token.
    shown.is_some_and(|shown| Sha256::digest(shown) == Sha256::digest(token.expose()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_pass_as_the_host() {
        for host in ["localhost", "LocalHost:8083", "127.0.0.1:8083", "[::1]:8083"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["", "localhost.example", "127.0.0.1.example:8083", "a@localhost", "0.0.0.0"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
