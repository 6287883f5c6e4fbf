//! The keys that say how to reach a cluster, and the client settings that they become.

use faucet_common_net::Tls;
use faucet_core::policy::Seconds;
use faucet_core::{Check, Error, Result, Secret};
use indexmap::IndexMap;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use schemars::JsonSchema;
use serde::Deserialize;

/// Client settings that have a key of their own, or that no pipeline may change.
const RESERVED: [(&str, &str); 5] = [
    ("bootstrap.servers", "set brokers instead"),
    ("metadata.broker.list", "set brokers instead"),
    ("enable.ssl.certificate.verification", "certificates are always verified"),
    ("ssl.endpoint.identification.algorithm", "host names are always verified"),
    ("plugin.library.paths", "faucet loads no plugins"),
];

/// Settings that librdkafka knows by two names: the other name, then the one used here.
const ALIASES: [(&str, &str); 8] = [
    ("request.required.acks", "acks"),
    ("message.send.max.retries", "retries"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("compression.codec", "compression.type"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
];

// The source and the sink flatten it into their config.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Connection {
    /// The brokers to ask first, as `host:port`: a list, or one text with commas.
    pub brokers: Brokers,
    /// The SASL login.
    #[serde(default)]
    pub auth: Auth,
    /// TLS to the brokers.
    #[serde(default)]
    pub tls: Tls,
    /// How long the cluster may take to answer at the start, and on each reconnect.
    #[serde(default = "connect_timeout")]
    pub connect_timeout_secs: Seconds,
    /// librdkafka settings, such as `linger.ms`. Those on which delivery depends are refused.
    #[serde(default)]
    pub extra_client_config: IndexMap<String, Secret>,
}

fn connect_timeout() -> Seconds {
    Seconds::new(30)
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Brokers {
    Text(String),
    List(Vec<String>),
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "config", rename_all = "snake_case")]
#[schemars(rename = "KafkaAuth")]
pub enum Auth {
    /// No SASL login.
    #[default]
    None,
    /// SASL PLAIN. Without TLS the password crosses the network as it is.
    Plain { username: String, password: Secret },
    /// SASL SCRAM-SHA-256.
    ScramSha256 { username: String, password: Secret },
    /// SASL SCRAM-SHA-512.
    ScramSha512 { username: String, password: Secret },
}

/// The client settings of a producer or a consumer.
pub struct Role {
    /// Those that `extra_client_config` may not change.
    pub fixed: Vec<(&'static str, String)>,
    pub defaults: &'static [(&'static str, &'static str)],
}

impl Auth {
    /// The SASL mechanism, the user and the password.
    pub(crate) fn login(&self) -> Option<(&'static str, &str, &Secret)> {
        match self {
            Self::None => None,
            Self::Plain { username, password } => Some(("PLAIN", username, password)),
            Self::ScramSha256 { username, password } => Some(("SCRAM-SHA-256", username, password)),
            Self::ScramSha512 { username, password } => Some(("SCRAM-SHA-512", username, password)),
        }
    }
}

impl Brokers {
    pub fn addresses(&self) -> Vec<&str> {
        let texts = match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::List(texts) => texts,
        };
        let addresses = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
        addresses.filter(|address| !address.is_empty()).collect()
    }

    /// Names a topic as each broker has it, so that a sink can tell when it would feed a source.
    pub fn uris(&self, topic: &str) -> Vec<String> {
        let uri = |address: &str| {
            let address = address.to_ascii_lowercase().replace("127.0.0.1", "localhost");
            let port = if port_of(&address).is_some() { "" } else { ":9092" };
            format!("kafka://{address}{port}/{topic}")
        };
        self.addresses().into_iter().map(uri).collect()
    }

    fn check(&self, check: &mut Check) {
        let is_address = |address: &&str| {
            address.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
                && port_of(address).is_none_or(|port| port.parse::<u16>().is_ok())
        };
        let addresses = self.addresses();
        // What is there may be a URL with a password, so it is not quoted.
        if addresses.is_empty() || !addresses.iter().all(is_address) {
            check.error("brokers", "expected host:port, or several with commas between; a scheme, login or TLS goes in auth and tls");
        }
    }
}

fn port_of(address: &str) -> Option<&str> {
    address.rsplit_once(':').map(|(_, port)| port).filter(|port| !port.ends_with(']'))
}

fn canonical(name: &str) -> &str {
    let name = name
        .strip_prefix("topic.")
        .filter(|rest| !rest.starts_with("metadata.") && *rest != "blacklist")
        .unwrap_or(name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

impl Connection {
    pub fn check(&self, role: &Role, check: &mut Check) {
        self.brokers.check(check);
        check.positive("connect_timeout_secs", self.connect_timeout_secs);
        self.tls.check(self.tls.enabled, check);
        let security = self.security();
        let is_fixed = |name| security.iter().chain(&role.fixed).any(|(fixed, _)| *fixed == name);
        for (written, value) in &self.extra_client_config {
            let name = canonical(written);
            let problem = match RESERVED.iter().find(|(reserved, _)| *reserved == name) {
                Some((_, reason)) => Some(format!("cannot be set here: {reason}")),
                None if is_fixed(name) => Some(
                    "cannot be set here: another key sets it, or delivery depends on it".to_owned(),
                ),
                None => refusal(name, value),
            };
            if let Some(problem) = problem {
                check.error("extra_client_config", format!("{written:?} {problem}"));
            }
        }
    }

    /// Reads the TLS files too, so that a fault in one is named.
    pub fn client_config(&self, role: &Role) -> Result<ClientConfig> {
        if self.tls.enabled {
            self.tls.client_config()?;
        }
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Debug);
        config.set("client.id", faucet_core::client_name().replace(' ', "-"));
        config.set("socket.keepalive.enable", "true");
        for (name, value) in role.defaults {
            config.set(*name, *value);
        }
        for (name, value) in &self.extra_client_config {
            config.set(canonical(name), value.expose());
        }
        for (name, value) in self.security().iter().chain(&role.fixed) {
            config.set(*name, value);
        }
        config.set("bootstrap.servers", self.brokers.addresses().join(","));
        Ok(config)
    }

    /// The error for settings that are each valid, and of which no client can be made.
    pub fn unusable(&self, error: KafkaError) -> Error {
        let cause = match error {
            KafkaError::ClientCreation(cause) => cause,
            _ => "one of them holds a character that it cannot".to_owned(),
        };
        Error::config(format!(
            "the client settings do not fit together ({cause}); check auth, tls and extra_client_config"
        ))
    }

    fn security(&self) -> Vec<(&'static str, String)> {
        let login = self.auth.login();
        let protocol = match (login.is_some(), self.tls.enabled) {
            (false, false) => return Vec::new(),
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        let mut settings = vec![("security.protocol", protocol.to_owned())];
        if let Some((mechanism, username, password)) = login {
            settings.push(("sasl.mechanism", mechanism.to_owned()));
            settings.push(("sasl.username", username.to_owned()));
            settings.push(("sasl.password", password.expose().to_owned()));
        }
        let files = [
            ("ssl.ca.location", &self.tls.ca_cert_path),
            ("ssl.certificate.location", &self.tls.client_cert_path),
            ("ssl.key.location", &self.tls.client_key_path),
        ];
        for (name, path) in files {
            settings.extend(path.as_ref().map(|path| (name, path.display().to_string())));
        }
        settings
    }
}

/// Why librdkafka would not take this setting. Its own words would quote the value.
fn refusal(name: &str, value: &Secret) -> Option<String> {
    let problem =
        match ClientConfig::new().set(name, value.expose()).create_native_config().err()? {
            KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..) => {
                "is not a setting"
            }
            _ => "has a value that is out of range, or that this build lacks",
        };
    Some(format!("{problem}; see librdkafka's CONFIGURATION.md"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn errors(config: Value) -> Vec<String> {
        let connection: Connection = serde_json::from_value(config).unwrap();
        let mut check = Check::default();
        connection.check(&Role { fixed: vec![("acks", "all".into())], defaults: &[] }, &mut check);
        check.errors.into_iter().map(|error| error.message).collect()
    }

    #[test]
    fn fixed_setting_is_refused_under_each_of_its_names() {
        for name in ["acks", "request.required.acks", "topic.request.required.acks"] {
            let found = errors(json!({"brokers": "k", "extra_client_config": {name: "0"}}));
            assert!(found[0].contains("cannot be set here"), "{name}");
        }
    }

    #[test]
    fn bad_setting_is_named_without_its_value() {
        let extra = json!({"linger.ms": "hunter2", "lingr.ms": "1", "batch.size": "9"});
        let found = errors(json!({"brokers": ["a:1, b", "[::1]"], "extra_client_config": extra}));
        assert_eq!(found.len(), 2, "{found:?}");
        assert!(found[0].starts_with("\"linger.ms\" has a value") && !found[0].contains("hunter2"));
        assert!(found[1].starts_with("\"lingr.ms\" is not a setting"));
    }

    #[test]
    fn url_is_not_a_broker() {
        for brokers in ["", "kafka://u:hunter2@k:9092", "k:port"] {
            let found = errors(json!({"brokers": brokers}));
            assert!(found[0].starts_with("expected host:port"), "{brokers}");
        }
    }
}
