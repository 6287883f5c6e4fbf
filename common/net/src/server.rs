//! A RabbitMQ server's address, as URLs of either protocol give it.

use std::fmt;

use faucet_core::Secret;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

/// A protocol's URL schemes and default ports, without TLS and with it.
#[derive(Debug, Clone, Copy)]
pub struct Scheme {
    pub plain: (&'static str, u16),
    pub tls: (&'static str, u16),
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Urls {
    One(Secret),
    Several(#[schemars(length(min = 1))] Vec<Secret>),
}

impl Urls {
    /// With their files read anew.
    #[must_use]
    pub fn current(&self) -> Self {
        match self {
            Self::One(url) => Self::One(url.current()),
            Self::Several(urls) => Self::Several(urls.iter().map(Secret::current).collect()),
        }
    }

    /// With `tls`, every server uses TLS whatever its scheme. An error never quotes the URL.
    pub fn servers(&self, scheme: Scheme, tls: bool) -> Result<Vec<Server>, String> {
        let alone = |(server, query): (Server, String)| match query.is_empty() {
            true => Ok(server),
            false => Err(format!(
                "a {}:// URL takes no query: use keys such as heartbeat_secs and tls instead",
                scheme.plain.0
            )),
        };
        self.servers_and_queries(scheme, tls)?.into_iter().map(alone).collect()
    }

    /// Each server with its URL's query, which is still percent-encoded.
    pub fn servers_and_queries(
        &self,
        scheme: Scheme,
        tls: bool,
    ) -> Result<Vec<(Server, String)>, String> {
        let urls = match self {
            Self::One(url) => std::slice::from_ref(url),
            Self::Several(urls) if urls.is_empty() => {
                return Err("the list of URLs is empty".to_owned());
            }
            Self::Several(urls) => urls,
        };
        urls.iter().map(|url| Server::parse(url.expose(), scheme, tls)).collect()
    }
}

/// Its `Display` is `host:port`.
#[derive(Debug, Clone)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub tls: bool,
    pub vhost: String,
    pub user: Option<(String, Secret)>,
}

impl Server {
    fn parse(text: &str, scheme: Scheme, tls: bool) -> Result<(Self, String), String> {
        const ESCAPE: &str = "in a user name, password, vhost or parameter write / as %2F, # as %23, ? as %3F and @ as %40";
        let (plain, secure) = (scheme.plain.0, scheme.tls.0);
        let url = Url::parse(text).map_err(|error| {
            format!("not a valid URL ({error}); expected {plain}://user:password@host:port/vhost, and {ESCAPE}")
        })?;
        if ![plain, secure].contains(&url.scheme()) || url.cannot_be_a_base() {
            return Err(format!("the URL must start with {plain}:// or {secure}://"));
        }
        // A bare /, ? or # in a password would move the rest of it into parts that errors quote.
        let vhost = url.path().strip_prefix('/').unwrap_or_default();
        let query = url.query().unwrap_or_default();
        if url.fragment().is_some()
            || [vhost, query].iter().any(|part| part.contains('@'))
            || (vhost.contains('/') && vhost != "/")
        {
            return Err(format!("the URL has a stray character; {ESCAPE}"));
        }
        let decoded = |part: &str| {
            percent_decode_str(part)
                .decode_utf8()
                .map(String::from)
                .map_err(|_| "the URL has a % escape that is not UTF-8".to_owned())
        };
        let tls = tls || url.scheme() == secure;
        let user = match (url.username(), url.password()) {
            ("", None) => None,
            (name, password) => {
                Some((decoded(name)?, Secret::new(decoded(password.unwrap_or_default())?)))
            }
        };
        let server = Self {
            host: url.host_str().unwrap_or("127.0.0.1").trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(if tls { scheme.tls.1 } else { scheme.plain.1 }),
            tls,
            vhost: if vhost.is_empty() { "/".to_owned() } else { decoded(vhost)? },
            user,
        };
        Ok((server, query.to_owned()))
    }

    /// Names it, without its login, in the log line of the node that is being opened.
    pub fn note_connection(&self) {
        let vhost = if self.vhost == "/" { "" } else { &self.vhost };
        let slash = if vhost.is_empty() { "" } else { "/" };
        let tls = if self.tls { " over TLS" } else { "" };
        faucet_core::note_connection(format_args!("{self}{slash}{vhost}{tls}"));
    }

    /// Equal for two spellings of one server and vhost, as far as can be told offline.
    pub fn identity(&self) -> String {
        let host = self.host.to_ascii_lowercase();
        let host = if ["127.0.0.1", "::1"].contains(&&*host) { "localhost" } else { &host };
        format!("{host}:{}/{}", self.port, self.vhost.replace('/', "%2F"))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Server, String> {
        let scheme = Scheme { plain: ("amqp", 5672), tls: ("amqps", 5671) };
        Server::parse(url, scheme, false).map(|(server, _)| server)
    }

    #[test]
    fn missing_parts_take_their_defaults() {
        for url in
            ["amqp://localhost", "amqp://127.0.0.1/", "AMQP://LocalHost:5672/%2f", "amqp://[::1]//"]
        {
            assert_eq!(parse(url).unwrap().identity(), "localhost:5672/%2F", "{url}");
        }
        let server = parse("amqps://a%40b:p%2Fw@mq/prod").unwrap();
        assert_eq!((server.port, server.tls, &*server.vhost), (5671, true, "prod"));
        assert_eq!(server.user, Some(("a@b".to_owned(), Secret::new("p/w"))));
    }

    #[test]
    fn unescaped_password_is_refused_without_being_quoted() {
        for url in [
            "amqp://u:hunter/2@mq",
            "amqp://u:12/hunter@mq",
            "amqp://u:1#hunter@mq",
            "amqp://u:1?hunter@mq",
            "u:hunter@mq",
        ] {
            assert!(!parse(url).unwrap_err().contains("hunter"), "{url}");
        }
    }
}
