//! Reads a connection URL. No error quotes it.

use std::error::Error as _;
use std::time::Duration;

use faucet_common_net::{Server, Tls};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, Host, SslMode};

const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server that has vanished goes unnoticed, unless the URL says otherwise.
const SILENCE: Duration = Duration::from_secs(60);
const EXPECTED: &str = "expected postgres://user:password@host:port/database, and in a password or parameter write @ as %40, ? as %3F and % as %25";

#[derive(Clone)]
pub struct Address {
    pub config: Config,
    /// `enabled` says that TLS is required and verified.
    pub tls: Tls,
}

impl Address {
    pub fn parse(url: &str, tls: &Tls) -> Result<Self, String> {
        let known_scheme = url.starts_with("postgres://") || url.starts_with("postgresql://");
        // A bare @ in a password would turn the rest of it into the host, which errors name.
        let in_query =
            |(login, _): (&str, _)| login.split('?').skip(1).any(|rest| rest.contains('='));
        if !known_scheme
            || url.matches('@').count() > 1
            || url.split_once('@').is_some_and(in_query)
        {
            return Err(format!("not a valid URL; {EXPECTED}"));
        }
        let host_start = url.find('@').unwrap_or(0);
        let (base, query) =
            url.split_at(url[host_start..].find('?').map_or(url.len(), |at| host_start + at));
        let mut tls = tls.clone();
        let (mode, rest) = take_tls(query.trim_start_matches('?'), &mut tls)?;
        let mut config: Config = format!("{base}?{rest}").parse().map_err(unreadable)?;
        config.ssl_mode(mode);
        if config.get_channel_binding() == ChannelBinding::Require {
            return Err("channel_binding=require is not supported; use sslmode=verify-full, which also proves who the server is".to_owned());
        }
        fill_in_defaults(&mut config, query);
        Ok(Self { config, tls })
    }

    /// The longest that connecting may take, over all hosts.
    pub fn patience(&self) -> Duration {
        let hosts = self.config.get_hosts().len().max(1) as u32;
        self.config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT).saturating_mul(hosts)
    }

    /// The hosts and the first port, for errors to name.
    pub fn server(&self) -> Server {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(directory) => directory.display().to_string(),
        };
        Server {
            host: self.config.get_hosts().iter().map(name).collect::<Vec<_>>().join(","),
            port: self.config.get_ports().first().copied().unwrap_or(DEFAULT_PORT),
            tls: self.tls.enabled,
            vhost: String::new(),
            user: None,
        }
    }
}

/// Moves the TLS parameters of a query into `tls`, and returns the other ones.
fn take_tls(query: &str, tls: &mut Tls) -> Result<(SslMode, String), String> {
    let (mut mode, mut rest) = (None, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let path = match name {
            "sslrootcert" if value == "system" => {
                tls.enabled = true;
                continue;
            }
            "sslrootcert" => &mut tls.ca_cert_path,
            "sslcert" => &mut tls.client_cert_path,
            "sslkey" => &mut tls.client_key_path,
            "sslmode" => {
                mode = Some(value);
                continue;
            }
            _ => {
                rest.push(parameter);
                continue;
            }
        };
        if path.replace((*percent_decode_str(value).decode_utf8_lossy()).into()).is_some() {
            return Err(format!("{name} names a file that is set under tls too; keep one"));
        }
    }
    tls.enabled |= tls.ca_cert_path.is_some() || tls.client_cert_path.is_some();
    let mode = match (mode, tls.enabled) {
        (Some("require" | "verify-ca" | "verify-full"), _) | (None, true) => SslMode::Require,
        (Some("prefer" | "allow") | None, false) => SslMode::Prefer,
        (Some("disable"), false) => SslMode::Disable,
        (Some("disable" | "prefer" | "allow"), true) => {
            return Err("its sslmode is weaker than the TLS settings; use verify-full".to_owned());
        }
        _ => return Err("sslmode must be disable, prefer, require or verify-full".to_owned()),
    };
    tls.enabled = mode == SslMode::Require;
    Ok((mode, rest.join("&")))
}

fn fill_in_defaults(config: &mut Config, query: &str) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host("localhost");
    }
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("faucet");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if !query.contains("keepalives") && config.get_tcp_user_timeout().is_none() {
        config.keepalives_idle(SILENCE / 2).keepalives_interval(SILENCE / 6);
        config.tcp_user_timeout(SILENCE);
    }
}

/// The parser's message is passed on only where it names a parameter.
fn unreadable(error: tokio_postgres::Error) -> String {
    let cause = error.source().map(ToString::to_string).unwrap_or_default();
    let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    match cause.split('`').nth(1).filter(is_name) {
        Some(name) if cause.starts_with("unknown") => format!("unknown parameter {name:?}"),
        Some(name) => format!("its {name} is not valid; {EXPECTED}"),
        None => format!("not a valid URL; {EXPECTED}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address, String> {
        Address::parse(url, &Tls::default())
    }

    #[test]
    fn asking_for_tls_in_any_way_verifies_the_server() {
        for query in ["sslmode=require", "sslmode=verify-ca", "sslrootcert=system", "sslrootcert=a"]
        {
            let address = parse(&format!("postgresql://u:p?w@db/shop?{query}&port=1")).unwrap();
            assert!(address.tls.enabled && address.config.get_ssl_mode() == SslMode::Require);
            assert_eq!(address.config.get_password(), Some(&b"p?w"[..]));
        }
        assert_eq!(parse("postgres://db").unwrap().config.get_ssl_mode(), SslMode::Prefer);
        assert!(parse("postgres://db?sslmode=disable&sslrootcert=a").is_err());
    }

    #[test]
    fn wrong_url_is_refused_without_being_quoted() {
        for url in [
            "postgres://u:p@hunter@db",
            "postgres://u:hunter/db",
            "postgres://db/app?sslmode=verify-full&password=p@hunter",
            "host=db password=hunter",
            "postgres://u:hunter@db?sslmod=require",
        ] {
            assert!(!parse(url).err().expect(url).contains("hunter"), "{url}");
        }
    }
}
