//! The source's settings.

use std::net::IpAddr;

use faucet_common_net::ServerTls;
use faucet_core::consume::Reading;
use faucet_core::record::ValueFormat;
use faucet_core::{Check, Seconds};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::guard::{Guard, SenderAuth};

/// Takes a record from each HTTP request, or from each line of an `application/x-ndjson` one. It
/// answers 200 only once they are settled.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HttpSource {
    /// The host and port to listen on.
    pub listen: String,
    /// The one path at which it takes POST, PUT and PATCH.
    pub path: String,
    /// Serve HTTPS with this certificate.
    pub tls: Option<ServerTls>,
    /// How a sender proves who it is. Unless `listen` is a loopback address it must be set, if
    /// only to `none`.
    #[serde(deserialize_with = "SenderAuth::from_name_or_map")]
    #[schemars(schema_with = "SenderAuth::schema_of_name_or_map")]
    pub auth: Option<SenderAuth>,
    /// A larger body is refused with 413. A compressed one may expand to no more than this.
    #[schemars(range(min = 1))]
    pub max_body_bytes: usize,
    /// The most connections at once. It never takes over half of the process's file descriptors.
    #[schemars(range(min = 1))]
    pub max_connections: usize,
    /// How long a body may take to arrive, and then how long its records may take to be settled.
    pub timeout_secs: Seconds,
    /// How a body is read when a step or sink looks inside it. Any format but `auto` and `bytes`
    /// is checked as the request arrives.
    pub value_format: ValueFormat,
    /// Make each record an object with the body as `data`, beside the request's metadata.
    pub include_metadata: bool,
    /// End after this many records.
    pub max_messages: Option<u64>,
    /// End after this long with no request.
    pub idle_timeout_secs: Option<Seconds>,
}

impl Default for HttpSource {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8080".to_owned(),
            path: "/".to_owned(),
            tls: None,
            auth: None,
            max_body_bytes: 16 << 20,
            max_connections: 1024,
            timeout_secs: Seconds::new(30),
            value_format: ValueFormat::Auto,
            include_metadata: false,
            max_messages: None,
            idle_timeout_secs: None,
        }
    }
}

impl HttpSource {
    pub(crate) fn reading(&self) -> Reading {
        let Self { value_format, include_metadata, .. } = *self;
        Reading { value_format, include_metadata, on_decode_error: None }
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub(crate) fn check_keys(&self, check: &mut Check) {
        self.reading().check(check);
        check.positive("timeout_secs", self.timeout_secs);
        let is_address = |(host, port): &(&str, &str)| {
            !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
        };
        match self.listen.rsplit_once(':').filter(is_address) {
            None => check.error("listen", "expected a host and a port, such as 127.0.0.1:8080"),
            Some((host, _)) if self.auth.is_none() && !is_loopback(host) => check.error(
                "listen",
                "other machines could send to this address; set auth, or say auth: {type: none}",
            ),
            Some(_) => {}
        }
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"?#".contains(&byte);
        if !self.path.starts_with('/') || !self.path.bytes().all(is_plain) {
            check.error(
                "path",
                "expected a path such as /events, percent-encoded and with no query",
            );
        }
        check.no_template("path", &self.path);
        if let Err((key, problem)) = Guard::new(self.auth.as_ref()) {
            check.error(&format!("auth.config.{key}"), problem);
        }
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.map_or(host.eq_ignore_ascii_case("localhost"), |address| address.is_loopback())
}
