//! The connection keys, and dialling with them.

use std::time::Duration;

use faucet_common_http::BrokerLogin;
use faucet_common_net::{Auth, Scheme, Server, Tls, Urls};
use faucet_core::policy::{Retry, Seconds};
use faucet_core::{Check, Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use crate::Connection;
use crate::handshake::{self, Mechanism};
use crate::query::{Query, either};

const SCHEME: Scheme = Scheme { plain: ("amqp", 5672), tls: ("amqps", 5671) };

// The source and the sink flatten it into their config.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ConnectionConfig {
    /// `amqp://user:password@host:5672/vhost` or `amqps://…`, or a list of them to fail over.
    /// It excludes `host`, `port` and `vhost`. A bare trailing `/` means the vhost `/`. Its query
    /// takes RabbitMQ's parameters, such as `?heartbeat=30`.
    pub url: Option<Urls>,
    /// The broker's host: 127.0.0.1 unless set.
    #[schemars(example = &"127.0.0.1")]
    pub host: Option<String>,
    /// The broker's port: 5672 unless set, or 5671 with TLS.
    #[schemars(example = 5672)]
    pub port: Option<u16>,
    /// The virtual host: `/` unless set.
    #[schemars(example = &"/")]
    pub vhost: Option<String>,
    /// How to log in. Unless set, as the user in the URL, else as `guest`.
    pub auth: Auth,
    /// The server's certificate is always verified, and the files are read anew on each reconnect.
    pub tls: Tls,
    /// The name that the broker shows for the connection.
    pub connection_name: Option<String>,
    /// The heartbeat timeout: the broker's unless set. 0 turns heartbeats off.
    #[schemars(example = 30)]
    pub heartbeat_secs: Option<u16>,
    /// The time allowed for TCP, the handshake and all of `connect_retries`.
    pub connect_timeout_secs: Seconds,
    /// More tries at the start of a run. With 0, an unreachable broker fails it at once.
    pub connect_retries: u32,
}

impl Default for ConnectionConfig {
    fn default() -> Self {
        Self {
            url: None,
            host: None,
            port: None,
            vhost: None,
            auth: Auth::None,
            tls: Tls::default(),
            connection_name: None,
            heartbeat_secs: None,
            connect_timeout_secs: Seconds::new(30),
            connect_retries: 0,
        }
    }
}

/// Reports a fixed name that AMQP cannot carry, or that was meant as a template.
pub fn check_name(check: &mut Check, key: &str, name: &str) {
    check.no_template(key, name);
    if name.len() > 255 {
        check.error(key, format!("it is {} bytes, over AMQP's limit of 255", name.len()));
    }
}

impl ConnectionConfig {
    pub fn check(&self, check: &mut Check) {
        for (key, is_set) in [
            ("host", self.host.is_some()),
            ("port", self.port.is_some()),
            ("vhost", self.vhost.is_some()),
        ] {
            if is_set && self.url.is_some() {
                check.error(
                    key,
                    format!("url and {key} exclude each other; put the {key} in the URL"),
                );
            }
        }
        if self.host.as_ref().is_some_and(|host| host.contains(['/', '@'])) {
            check.error("host", "this looks like a URL; give it as url");
        }
        check.positive("connect_timeout_secs", self.connect_timeout_secs);
        BrokerLogin::check(&self.auth, check);
        match self.targets() {
            Ok(targets) => self.check_targets(&targets, check),
            Err(problem) => check.error("url", problem),
        }
    }

    fn check_targets(&self, targets: &[Target], check: &mut Check) {
        // URLs share most of their settings, so only the first that has a fault is reported.
        let faults = check.errors.len();
        for Target { server, tls, mechanisms, .. } in targets {
            if check.errors.len() == faults {
                tls.check(server.tls, check);
                let by_certificate = mechanisms.iter().all(|own| *own == Mechanism::External);
                if by_certificate {
                    Auth::External.check(&[], tls, check);
                }
            }
        }
        let servers: Vec<Server> = targets.iter().map(|target| target.server.clone()).collect();
        self.auth.check_urls(&servers, check);
        if targets.iter().any(|target| target.query.verify_none) {
            check.warn(
                "url",
                "verify_none has no effect: the server's certificate is always verified",
            );
        }
    }

    /// A name for the broker and vhost behind each URL.
    pub fn identities(&self) -> Vec<String> {
        self.targets().unwrap_or_default().iter().map(|target| target.server.identity()).collect()
    }

    /// The URIs by which a source and a sink tell that they mean the same queue.
    pub fn queue_uris(&self, queue: &str) -> Vec<String> {
        self.identities().iter().map(|broker| format!("amqp://{broker}/{queue}")).collect()
    }

    /// `name` is the connection's name unless the user gave one.
    pub fn dialer(&self, name: &str) -> Result<Dialer> {
        let mut config = self.clone();
        config
            .connection_name
            .get_or_insert_with(|| format!("{} {name}", faucet_core::client_name()));
        let turns = (0..self.targets().map_err(Error::config)?.len()).collect();
        Ok(Dialer { login: BrokerLogin::new(&config.auth)?, config, turns })
    }

    fn targets(&self) -> Result<Vec<Target>, String> {
        let target = |(server, query): (Server, String)| {
            let query = Query::parse(&query)?;
            Ok(Target {
                server,
                tls: query.tls(&self.tls)?,
                mechanisms: query.mechanisms(&self.auth)?,
                heartbeat: either(
                    ("heartbeat", query.heartbeat),
                    ("heartbeat_secs", self.heartbeat_secs),
                )?,
                query,
            })
        };
        self.servers_and_queries()?.into_iter().map(target).collect()
    }

    fn servers_and_queries(&self) -> Result<Vec<(Server, String)>, String> {
        let tls = self.tls.enabled;
        let Some(urls) = &self.url else {
            let server = Server {
                host: self.host.clone().unwrap_or_else(|| "127.0.0.1".to_owned()),
                port: self.port.unwrap_or(if tls { SCHEME.tls.1 } else { SCHEME.plain.1 }),
                tls,
                vhost: self.vhost.clone().unwrap_or_else(|| "/".to_owned()),
                user: None,
            };
            return Ok(vec![(server, String::new())]);
        };
        urls.servers_and_queries(SCHEME, tls)
    }
}

/// A server, with the settings that the keys and its URL give together.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub server: Server,
    pub tls: Tls,
    pub mechanisms: Vec<Mechanism>,
    pub heartbeat: Option<u16>,
    pub query: Query,
}

#[derive(Debug, Clone)]
pub struct Dialer {
    config: ConnectionConfig,
    login: BrokerLogin,
    /// The indexes of the servers, in the order in which to try them next.
    turns: Vec<usize>,
}

impl Dialer {
    /// A dialer for each of its servers alone.
    pub(crate) fn split(self) -> impl Iterator<Item = Self> {
        self.turns.clone().into_iter().map(move |turn| Self { turns: vec![turn], ..self.clone() })
    }

    /// The connection at the start of a run, with `connect_retries`.
    pub async fn connect(&mut self) -> Result<Connection> {
        let deadline = Instant::now() + self.config.connect_timeout_secs.0;
        let mut failures = 0;
        loop {
            let error = match self
                .dial(deadline.saturating_duration_since(Instant::now()), false)
                .await
            {
                Err(error) if error.is_connection() && failures < self.config.connect_retries => {
                    error
                }
                result => return result,
            };
            failures += 1;
            let wait = Retry { max_ms: 2000, ..Retry::default() }.delay(failures);
            if Instant::now() + wait >= deadline {
                return Err(error);
            }
            tracing::warn!("{error}; trying again in {:.1} s", wait.as_secs_f64());
            tokio::time::sleep(wait).await;
        }
    }

    /// Tries each server once, starting after the one that last worked.
    pub async fn reconnect(&mut self) -> Result<Connection> {
        let can_rotate = self.config.auth.can_rotate(self.config.url.as_ref());
        self.dial(self.config.connect_timeout_secs.0, can_rotate).await
    }

    async fn dial(&mut self, allowed: Duration, refusal_may_pass: bool) -> Result<Connection> {
        let url = self.config.url.as_ref().map(Urls::current);
        let config = ConnectionConfig { url, ..self.config.clone() };
        // A URL that was valid at the start may be in a file that is half written.
        let targets = config.targets().map_err(Error::connection)?;
        let share = allowed / self.turns.len() as u32;
        let mut failures = Vec::new();
        for _ in 0..self.turns.len() {
            let target = &targets[self.turns[0]];
            self.turns.rotate_left(1);
            let (each, setting) = match target.query.connection_timeout {
                Some(own) => (own, "the URL's connection_timeout"),
                None => (share, "connect_timeout_secs"),
            };
            match timeout(each, handshake::open(target, &config, &self.login, refusal_may_pass))
                .await
            {
                Ok(Err(error)) if error.is_connection() => failures.push(error.to_string()),
                Ok(result) => return result,
                Err(_) => failures.push(format!(
                    "{} did not answer within {:.1} s ({setting})",
                    target.server,
                    each.as_secs_f64()
                )),
            }
        }
        Err(Error::connection(failures.join("; ")))
    }
}
