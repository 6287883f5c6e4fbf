//! Reads a connection URL. No error quotes it.

use std::error::Error as _;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use faucet_common_net::{Server, Tls};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, LoadBalanceHosts, SslMode};

const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server that has vanished goes unnoticed, unless the URL says otherwise.
const SILENCE: Duration = Duration::from_secs(60);
const EXPECTED: &str = "expected postgres://user:password@host:port/database, and in a password or parameter write @ as %40, ? as %3F and % as %25";

/// Parameters that faucet cannot act on: the values that ask for nothing else than it does, and
/// the reason why others are refused.
const FIXED: &[(&str, &[&str], &str)] = &[
    ("gssencmode", &["disable", "prefer"], "faucet has no GSSAPI; use sslmode=verify-full"),
    ("gssdelegation", &["0"], "faucet has no GSSAPI"),
    (
        "client_encoding",
        &["utf8", "utf-8", "unicode", "auto"],
        "faucet sends UTF8, which the server converts",
    ),
    ("sslcompression", &["0"], "faucet does not compress TLS"),
    ("sslcertmode", &["allow"], "faucet sends a certificate if sslcert names one"),
    ("ssl_min_protocol_version", &["tlsv1", "tlsv1.1", "tlsv1.2"], "faucet offers TLS 1.2 and 1.3"),
    ("ssl_max_protocol_version", &["tlsv1.3"], "faucet offers TLS 1.2 and 1.3"),
    ("replication", &["0", "false", "off", "no"], "faucet asks for replication where it needs it"),
    ("sslpassword", &[], "give sslkey a key that is not encrypted"),
    ("sslcrl", &[], "faucet reads no revocation lists"),
    ("sslcrldir", &[], "faucet reads no revocation lists"),
    ("service", &[], "put the service's settings in the URL"),
    ("requirepeer", &[], "faucet does not check a socket's owner"),
    ("require_auth", &[], "channel_binding=require demands SCRAM"),
];

#[derive(Clone)]
pub struct Address {
    /// It has no host.
    pub config: Config,
    pub hosts: Vec<Host>,
    pub shuffles_hosts: bool,
    /// All hosts are tried for the first role, then for the next.
    pub roles: &'static [Role],
    /// `enabled` says that TLS is required and verified.
    pub tls: Tls,
    pub sends_host_name: bool,
    pub password_file: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    /// A host name, or the directory of a socket.
    pub name: String,
    pub ip: Option<IpAddr>,
    pub port: u16,
}

/// The kind of server that `target_session_attrs` asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Any,
    Writable,
    Primary,
    Standby,
}

/// A URL's query, decoded. What is left after ours are taken is the client library's.
struct Parameters(Vec<(String, String)>);

impl Address {
    pub fn parse(url: &str, tls: &Tls) -> Result<Self, String> {
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        // A bare @ in a password would turn the rest of it into the host, which errors name.
        let in_query =
            |(login, _): (&str, _)| login.split('?').skip(1).any(|rest| rest.contains('='));
        let rest = rest
            .filter(|_| url.matches('@').count() <= 1 && !url.split_once('@').is_some_and(in_query))
            .ok_or_else(|| format!("not a valid URL; {EXPECTED}"))?;
        let (login, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));

        let (mut parameters, mut tls) = (Parameters::parse(query)?, tls.clone());
        parameters.take_fixed()?;
        let hosts = take_hosts(authority, &mut parameters)?;
        let roles = take_roles(&mut parameters)?;
        let mode = take_tls(&mut parameters, &mut tls)?;
        let sends_host_name = parameters.take("sslsni").is_none_or(|value| value != "0");
        let password_file = parameters.take("passfile").map(PathBuf::from);
        let own_name = parameters.take("fallback_application_name");
        if let Some(count) = parameters.take("keepalives_count") {
            parameters.0.push(("keepalives_retries".to_owned(), count));
        }
        let others = parameters.to_query();
        let mut config: Config =
            format!("postgres://{login}/{database}?{others}").parse().map_err(unreadable)?;
        config.ssl_mode(mode);
        if mode == SslMode::Disable && config.get_channel_binding() == ChannelBinding::Require {
            return Err("channel_binding=require needs TLS, and sslmode is disable".to_owned());
        }
        fill_in_defaults(&mut config, query, own_name);
        let shuffles_hosts = config.get_load_balance_hosts() == LoadBalanceHosts::Random;
        Ok(Self { config, hosts, shuffles_hosts, roles, tls, sends_host_name, password_file })
    }

    /// The first host, for errors to name.
    pub fn server(&self) -> Server {
        self.server_at(&self.hosts[0])
    }

    pub fn server_at(&self, host: &Host) -> Server {
        Server {
            host: host.name.clone(),
            port: host.port,
            tls: self.tls.enabled,
            vhost: String::new(),
            user: None,
        }
    }
}

impl Parameters {
    fn parse(query: &str) -> Result<Self, String> {
        let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let pair = |parameter| {
            let (name, value) = str::split_once(parameter, '=')?;
            decode(name).zip(decode(value))
        };
        let pairs = query.split('&').filter(|parameter| !parameter.is_empty()).map(pair);
        pairs.collect::<Option<_>>().map(Self).ok_or_else(|| format!("not a valid URL; {EXPECTED}"))
    }

    fn take_all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(own, _)| own == name).map(|(_, value)| value).collect()
    }

    /// The last value counts, and an empty one is none.
    fn take(&mut self, name: &str) -> Option<String> {
        self.take_all(name).pop().filter(|value| !value.is_empty())
    }

    fn take_list(&mut self, name: &str) -> Vec<String> {
        self.take_all(name).iter().flat_map(|list| list.split(',')).map(String::from).collect()
    }

    fn take_fixed(&mut self) -> Result<(), String> {
        // These only say how GSSAPI would be used.
        self.0.retain(|(name, _)| name != "krbsrvname" && name != "gsslib");
        for (name, allowed, why) in FIXED {
            if self.take(name).is_some_and(|value| !allowed.contains(&&*value.to_lowercase())) {
                return Err(match allowed {
                    [] => format!("{name} is not supported; {why}"),
                    _ => format!("{name} can only be {}: {why}", allowed.join(" or ")),
                });
            }
        }
        Ok(())
    }

    fn to_query(&self) -> String {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let pairs =
            self.0.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        pairs.collect::<Vec<_>>().join("&")
    }
}

/// The parameters `host` and `port` replace what stands before the path.
fn take_hosts(authority: &str, parameters: &mut Parameters) -> Result<Vec<Host>, String> {
    let invalid = |name| format!("its {name} is not valid; {EXPECTED}");
    let written: Config = format!("postgres://{authority}").parse().map_err(unreadable)?;
    let mut names = parameters.take_list("host");
    if names.is_empty() {
        names.extend(written.get_hosts().iter().map(|host| match host {
            tokio_postgres::config::Host::Tcp(name) => name.clone(),
            tokio_postgres::config::Host::Unix(directory) => directory.display().to_string(),
        }));
    }
    let port = |text: &String| if text.is_empty() { Ok(DEFAULT_PORT) } else { text.parse() };
    let ports: Result<Vec<u16>, _> = parameters.take_list("port").iter().map(port).collect();
    let mut ports = ports.map_err(|_| invalid("port"))?;
    if ports.is_empty() {
        ports.extend(written.get_ports());
    }
    let ips: Result<Vec<IpAddr>, _> =
        parameters.take_list("hostaddr").iter().map(|text| text.parse()).collect();
    let ips = ips.map_err(|_| invalid("hostaddr"))?;
    let count = names.len().max(ips.len()).max(1);
    let fits = |length: usize| length == 0 || length == count;
    if !(fits(names.len()) && fits(ips.len()) && (fits(ports.len()) || ports.len() == 1)) {
        return Err("its lists of hosts, addresses and ports differ in length".to_owned());
    }
    let host = |at: usize| {
        let (name, ip) = (names.get(at).filter(|name| !name.is_empty()), ips.get(at).copied());
        let name = name.cloned().or(ip.map(|ip| ip.to_string()));
        let port = ports.get(at).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        Host { name: name.unwrap_or_else(|| "localhost".to_owned()), ip, port }
    };
    Ok((0..count).map(host).collect())
}

fn take_roles(parameters: &mut Parameters) -> Result<&'static [Role], String> {
    match parameters.take("target_session_attrs").as_deref() {
        None | Some("any") => Ok(&[Role::Any]),
        Some("read-write") => Ok(&[Role::Writable]),
        Some("primary") => Ok(&[Role::Primary]),
        Some("prefer-standby") => Ok(&[Role::Standby, Role::Any]),
        Some("read-only" | "standby") => {
            Err("target_session_attrs asks for a server that takes no rows; use read-write"
                .to_owned())
        }
        Some(_) => {
            Err("target_session_attrs must be any, read-write, primary or prefer-standby"
                .to_owned())
        }
    }
}

/// Moves the TLS parameters into `tls`.
fn take_tls(parameters: &mut Parameters, tls: &mut Tls) -> Result<SslMode, String> {
    for (name, path) in [
        ("sslrootcert", &mut tls.ca_cert_path),
        ("sslcert", &mut tls.client_cert_path),
        ("sslkey", &mut tls.client_key_path),
    ] {
        match parameters.take(name) {
            Some(value) if name == "sslrootcert" && value == "system" => tls.enabled = true,
            Some(_) if path.is_some() => {
                return Err(format!("{name} names a file that is set under tls too; keep one"));
            }
            Some(value) => *path = Some(value.into()),
            None => {}
        }
    }
    tls.enabled |= tls.ca_cert_path.is_some() || tls.client_cert_path.is_some();
    let mode = match (parameters.take("sslmode").as_deref(), tls.enabled) {
        (Some("require" | "verify-ca" | "verify-full"), _) | (None, true) => SslMode::Require,
        (Some("prefer" | "allow") | None, false) => SslMode::Prefer,
        (Some("disable"), false) => SslMode::Disable,
        (Some("disable" | "prefer" | "allow"), true) => {
            return Err("its sslmode is weaker than the TLS settings; use verify-full".to_owned());
        }
        _ => return Err("sslmode must be disable, prefer, require or verify-full".to_owned()),
    };
    tls.enabled = mode == SslMode::Require;
    Ok(mode)
}

fn fill_in_defaults(config: &mut Config, query: &str, own_name: Option<String>) {
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name(own_name.unwrap_or_else(faucet_core::client_name));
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
    fn hosts_and_ports_pair_up_as_in_libpq() {
        for (url, expected) in [
            ("postgres://", "localhost:5432"),
            ("postgres://u@a:1,[::1]/db", "a:1 ::1:5432"),
            ("postgres://a,b/db?port=7", "a:7 b:7"),
            ("postgres://a:1?host=%2Frun%2Fpg", "/run/pg:1"),
            ("postgres:///db?host=a,b&host=c&port=1,,3", "a:1 b:5432 c:3"),
            ("postgres://?hostaddr=127.0.0.1", "127.0.0.1:5432"),
        ] {
            let hosts = parse(url).unwrap().hosts;
            let hosts = hosts.iter().map(|host| format!("{}:{}", host.name, host.port));
            assert_eq!(hosts.collect::<Vec<_>>().join(" "), expected);
        }
        assert!(parse("postgres://a,b,c?port=1,2").is_err());
    }

    #[test]
    fn any_password_survives_as_a_parameter() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let any = |_| random.choice(['&', '=', '%', '@', '?', '+', ' ', 'é', 'a']);
            let password: String = (0..6).filter_map(any).collect();
            let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
            let address = parse(&format!("postgres://u@db?password={encoded}&sslsni=0")).unwrap();
            assert_eq!(address.config.get_password(), Some(password.as_bytes()));
        }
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
