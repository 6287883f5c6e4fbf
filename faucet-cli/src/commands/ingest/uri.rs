//! What a URI says of a connector's config. No error quotes the URI, which may hold a password.

use std::path;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

const SCHEMES: &str = "amqp(s)://, rabbitmq-stream(+tls)://, kafka://, http(s)://, duckdb://, postgres(ql)://, file:// or s3://";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Queue,
    Stream,
    Kafka,
    Http,
    DuckDb,
    Postgres,
    File,
}

impl Kind {
    pub fn connector(self) -> &'static str {
        match self {
            Self::Queue => "rabbitmq",
            Self::Stream => "rabbitmq_stream",
            Self::Kafka => "kafka",
            Self::Http => "http",
            Self::DuckDb => "duckdb",
            Self::Postgres => "postgres",
            Self::File => "file",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Stream => "stream",
            Self::Kafka => "topic",
            Self::DuckDb | Self::Postgres => "table",
            Self::Http => "URL",
            Self::File => "file",
        }
    }
}

pub struct Endpoint {
    pub kind: Kind,
    pub config: Value,
    /// The server or file, with no login or options.
    pub place: String,
}

/// The parts of `login@address?query`, still percent-encoded.
struct Parts<'a> {
    login: Option<&'a str>,
    address: &'a str,
    query: &'a str,
}

impl Endpoint {
    pub fn parse(uri: &str) -> Result<Self, String> {
        let unknown = || format!("it must start with {SCHEMES}");
        let (scheme, rest) = uri.split_once("://").ok_or_else(unknown)?;
        let parts = Parts::of(rest);
        let (kind, config) = match &*scheme.to_ascii_lowercase() {
            "amqp" | "amqps" => (Kind::Queue, json!({"url": uri})),
            "rabbitmq-stream" | "rabbitmq-stream+tls" => (Kind::Stream, stream(uri, &parts)?),
            "kafka" => (Kind::Kafka, kafka(&parts, false)?),
            "kafka+tls" => (Kind::Kafka, kafka(&parts, true)?),
            "postgres" | "postgresql" => (Kind::Postgres, json!({"connection_url": uri})),
            "http" | "https" => (Kind::Http, json!({"url": uri})),
            "duckdb" => return Self::local(Kind::DuckDb, "database", rest),
            "file" => return Self::local(Kind::File, "path", rest),
            "s3" => return Ok(Self::object(&decoded(rest)?)),
            _ => return Err(unknown()),
        };
        Ok(Self { kind, config, place: parts.address.to_owned() })
    }

    /// Its keys and endpoint come from the `AWS_*` variables.
    fn object(name: &str) -> Self {
        let place = format!("s3://{name}");
        Self { kind: Kind::File, config: json!({"path": place}), place }
    }

    /// All that follows the two slashes is the path, so a third one makes it absolute.
    fn local(kind: Kind, key: &str, rest: &str) -> Result<Self, String> {
        let file = decoded(rest)?;
        let place = path::absolute(&file)
            .map_err(|_| format!("it names no file; write {}://./NAME", kind.connector()))?;
        Ok(Self { kind, config: json!({key: file}), place: place.display().to_string() })
    }
}

impl<'a> Parts<'a> {
    fn of(rest: &'a str) -> Self {
        let (login, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        Self { login, address, query }
    }

    /// Puts the query's values in `config`. The names of the TLS files are RabbitMQ's.
    fn read_query(&self, config: &mut Value, mechanism: bool) -> Result<(), String> {
        for parameter in self.query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = decoded(value)?;
            match name {
                "cacertfile" => config["tls"]["ca_cert_path"] = value.into(),
                "certfile" => config["tls"]["client_cert_path"] = value.into(),
                "keyfile" => config["tls"]["client_key_path"] = value.into(),
                "auth_mechanism" if mechanism || value.eq_ignore_ascii_case("external") => {
                    config["auth"]["type"] =
                        value.to_ascii_lowercase().replace("sha-", "sha").replace('-', "_").into();
                }
                "auth_mechanism" if value.eq_ignore_ascii_case("plain") => {}
                _ => {
                    return Err("its query takes only cacertfile, certfile, keyfile and a known auth_mechanism; for other settings, start a file with --print-config".to_owned());
                }
            }
        }
        Ok(())
    }
}

/// The config of the source that takes requests at `http://user:password@host:port/path`.
pub fn listener(uri: &str) -> Result<Value, String> {
    let parts = uri.strip_prefix("http://").map(Parts::of).filter(|parts| parts.query.is_empty());
    let parts = parts.ok_or("it listens at http://user:password@host:port/path; for TLS or a signature, start a file with --print-config")?;
    let (listen, path) = parts.address.split_once('/').unwrap_or((parts.address, ""));
    let mut config = json!({"listen": listen, "path": format!("/{path}")});
    if let Some(login) = parts.login {
        config["auth"] = json!({"type": "basic", "config": user(login)?});
    }
    Ok(config)
}

fn user(login: &str) -> Result<Value, String> {
    let (username, password) = login.split_once(':').unwrap_or((login, ""));
    Ok(json!({"username": decoded(username)?, "password": decoded(password)?}))
}

fn stream(uri: &str, parts: &Parts<'_>) -> Result<Value, String> {
    let url = &uri[..uri.len() - parts.query.len()];
    let mut config = json!({"url": url.strip_suffix('?').unwrap_or(url)});
    parts.read_query(&mut config, false)?;
    Ok(config)
}

fn kafka(parts: &Parts<'_>, tls: bool) -> Result<Value, String> {
    let brokers = parts.address.trim_end_matches('/');
    if brokers.is_empty() || brokers.contains('/') {
        return Err(
            "expected kafka://user:password@host:port,host:port, with the topic given as the table"
                .to_owned(),
        );
    }
    let mut config = json!({"brokers": brokers});
    if let Some(login) = parts.login {
        config["auth"] = json!({"type": "plain", "config": user(login)?});
    }
    if tls {
        config["tls"]["enabled"] = true.into();
    }
    parts.read_query(&mut config, true)?;
    Ok(config)
}

fn decoded(text: &str) -> Result<String, String> {
    let text = percent_decode_str(text).decode_utf8();
    text.map(String::from).map_err(|_| "it has a % escape that is not UTF-8".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(uri: &str) -> Value {
        Endpoint::parse(uri).unwrap().config
    }

    #[test]
    fn path_is_relative_unless_a_third_slash_starts_it() {
        assert_eq!(config("duckdb://./a%20b.duckdb"), json!({"database": "./a b.duckdb"}));
        assert_eq!(config("file:///data/me@x?.csv"), json!({"path": "/data/me@x?.csv"}));
    }

    #[test]
    fn login_and_query_become_keys() {
        assert_eq!(
            config("rabbitmq-stream+tls://u:p@mq/v?cacertfile=ca.pem"),
            json!({"url": "rabbitmq-stream+tls://u:p@mq/v", "tls": {"ca_cert_path": "ca.pem"}})
        );
        assert_eq!(
            config("kafka+tls://u:p%40@a:1,b:2?auth_mechanism=SCRAM-SHA-512"),
            json!({
                "brokers": "a:1,b:2",
                "auth": {"type": "scram_sha512", "config": {"username": "u", "password": "p@"}},
                "tls": {"enabled": true},
            })
        );
    }

    #[test]
    fn place_is_the_same_whatever_the_login() {
        let place = |uri| Endpoint::parse(uri).unwrap().place;
        assert_eq!(place("postgres://a:b@db/shop?sslmode=require"), place("postgresql://db/shop"));
    }
}
