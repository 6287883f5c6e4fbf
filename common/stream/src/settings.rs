//! The keys that the source and the sink share.

use faucet_common_http::BrokerLogin;
use faucet_common_net::{Auth, Scheme, Server, Tls, Urls};
use faucet_core::{Check, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

const SCHEME: Scheme =
    Scheme { plain: ("rabbitmq-stream", 5552), tls: ("rabbitmq-stream+tls", 5551) };

/// The longest name of a stream, consumer or producer that the broker takes.
pub const MAX_NAME_BYTES: usize = 255;

// The keys that say how to reach a cluster. Connectors flatten it into their config.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// `rabbitmq-stream://user:password@host:5552/vhost` or `rabbitmq-stream+tls://…`, or a list
    /// of them to fail over. While unset, it is 127.0.0.1 as `guest`.
    pub url: Option<Urls>,
    /// How to log in.
    #[serde(default)]
    pub auth: Auth,
    /// Certificates. The broker's is always verified.
    #[serde(default)]
    pub tls: Tls,
    /// The URL is a load balancer's: ignore the addresses that nodes advertise, and dial again
    /// until the right node answers.
    #[serde(default)]
    pub load_balancer: bool,
}

impl Endpoint {
    pub(crate) fn servers(&self) -> Result<Vec<Server>, String> {
        self.servers_at(self.url.as_ref())
    }

    /// With the files in the URLs read anew.
    pub(crate) fn current_servers(&self) -> Result<Vec<Server>, String> {
        self.servers_at(self.url.as_ref().map(Urls::current).as_ref())
    }

    fn servers_at(&self, urls: Option<&Urls>) -> Result<Vec<Server>, String> {
        let local = Urls::One(Secret::new("rabbitmq-stream://127.0.0.1"));
        let servers = urls.unwrap_or(&local).servers(SCHEME, self.tls.enabled)?;
        if servers.iter().any(|server| server.vhost != servers[0].vhost) {
            return Err("the URLs name different vhosts".to_owned());
        }
        if servers[0].vhost.len() > MAX_NAME_BYTES {
            return Err(format!("the vhost's name is over {MAX_NAME_BYTES} bytes"));
        }
        Ok(servers)
    }

    pub fn check(&self, check: &mut Check) {
        match self.servers() {
            Ok(servers) => self.tls.check(servers.iter().all(|server| server.tls), check),
            Err(problem) => check.error("url", problem),
        }
        BrokerLogin::check(&self.auth, check);
        self.auth.check(&self.servers().unwrap_or_default(), &self.tls, check);
    }

    /// A stream's URI on each server, with no secret in it.
    pub fn uris(&self, stream: &str) -> Vec<String> {
        let uri = |server: &Server| format!("{}://{}/{stream}", SCHEME.plain.0, server.identity());
        self.servers().unwrap_or_default().iter().map(uri).collect()
    }
}

/// Why the broker would refuse or alter this name, given room for `most` bytes.
pub fn name_problem(name: &str, most: usize) -> Option<String> {
    if name.is_empty() {
        Some("the name is empty".to_owned())
    } else if name.len() > most {
        Some(format!("the name is {} bytes long, and {most} is the most", name.len()))
    } else {
        name.contains(['\r', '\n']).then(|| format!("the name {name:?} holds a line break"))
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Creation {
    /// With `true`, the broker's defaults.
    Plain(bool),
    With(Create),
}

/// How to create a stream that does not exist. One that exists is left as it is.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Create {
    /// How many partitions a super stream gets. While unset, 3.
    #[schemars(range(min = 1, max = 1000))]
    pub partitions: Option<u16>,
    /// Remove the oldest segments once the stream is larger than this.
    #[schemars(range(min = 1))]
    pub max_length_bytes: Option<u64>,
    /// Remove segments whose messages are all older than this.
    #[schemars(range(min = 1))]
    pub max_age_secs: Option<u64>,
    /// The size of the files in which the stream is kept, and so the step by which it shrinks.
    #[schemars(range(min = 1))]
    pub max_segment_size_bytes: Option<u64>,
    /// How many nodes hold a copy.
    #[schemars(range(min = 1))]
    pub initial_cluster_size: Option<u64>,
}

impl Creation {
    pub fn wanted(&self) -> Option<Create> {
        match self {
            Self::Plain(wanted) => wanted.then(Create::default),
            Self::With(create) => Some(create.clone()),
        }
    }

    /// Checks the keys that say which stream is meant. `stream` is `Some(None)` for a template.
    pub fn check_target(
        create: Option<&Self>,
        stream: Option<Option<&str>>,
        super_stream: Option<&str>,
        check: &mut Check,
    ) {
        if stream.is_some() == super_stream.is_some() {
            check.error("stream", "set either stream or super_stream");
        }
        // A partition's name is its super stream's with a number.
        let names = [("stream", stream.flatten(), 0), ("super_stream", super_stream, "-999".len())];
        for (key, name, suffix) in names {
            check.no_template(key, name.unwrap_or_default());
            if let Some(problem) = name.and_then(|name| name_problem(name, MAX_NAME_BYTES - suffix))
            {
                check.error(key, problem);
            }
        }
        if let (Some(Self::With(Create { partitions: Some(_), .. })), None) = (create, super_stream)
        {
            check.error("create.partitions", "only a super_stream has partitions");
        }
    }
}

impl Create {
    pub(crate) fn arguments(&self) -> Vec<(&'static str, String)> {
        let given = [
            ("max-length-bytes", self.max_length_bytes, ""),
            ("max-age", self.max_age_secs, "s"),
            ("stream-max-segment-size-bytes", self.max_segment_size_bytes, ""),
            ("initial-cluster-size", self.initial_cluster_size, ""),
        ];
        let argument = |(name, value, unit): (_, Option<u64>, _)| {
            value.map(|value| (name, format!("{value}{unit}")))
        };
        given.into_iter().filter_map(argument).collect()
    }
}
