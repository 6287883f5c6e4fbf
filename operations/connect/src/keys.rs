//! Takes a connector's keys one by one, so that none is left unaccounted for.

use std::ops::RangeInclusive;

use indexmap::IndexMap;

use crate::Settings;

/// Keys, or with a final dot their prefixes, that concern only Connect's own machinery.
const WITHOUT_EFFECT: &[&str] = &[
    "topic.creation.",
    "errors.deadletterqueue.",
    "confluent.license",
    "confluent.topic",
    "confluent.topic.",
    "config.action.reload",
    "errors.log.",
    "errors.retry.",
    "tasks.max.enforce",
    "batch.size",
    "backoff.time.ms",
    "rabbitmq.automatic.recovery.enabled",
    "rabbitmq.topology.recovery.enabled",
    "rabbitmq.network.recovery.interval.ms",
    "rabbitmq.handshake.timeout.ms",
    "rabbitmq.shutdown.timeout.ms",
    "rabbitmq.requested.channel.max",
    "rabbitmq.requested.frame.max",
    "rabbitmq.prefetch.global",
    "rabbitmq.https.ssl.truststore.password",
    "rabbitmq.https.ssl.truststore.type",
    "rabbitmq.https.ssl.keystore.password",
    "rabbitmq.https.ssl.keystore.type",
    "rabbitmq.https.ssl.key.password",
    "key.converter.schemas.enable",
    "value.converter.schemas.enable",
];

pub struct Keys<'a> {
    left: IndexMap<&'a str, &'a str>,
    pub errors: Vec<String>,
    pub notes: Vec<String>,
}

impl<'a> Keys<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let left = settings.0.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        Self { left, errors: Vec::new(), notes: Vec::new() }
    }

    pub fn error(&mut self, key: &str, message: impl AsRef<str>) {
        // A line with no separator is all key, and may hold a password.
        let key = key.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).next();
        self.errors.push(format!("{:.100}: {}", key.unwrap_or_default(), message.as_ref()));
    }

    pub fn note(&mut self, key: &str, message: impl AsRef<str>) {
        self.notes.push(format!("{key}: {}", message.as_ref()));
    }

    pub fn has(&self, key: &str) -> bool {
        self.left.get(key).is_some_and(|value| !value.is_empty())
    }

    /// A key's value. An empty one counts as none.
    pub fn text(&mut self, key: &str) -> Option<&'a str> {
        let value = self.left.swap_remove(key).filter(|value| !value.is_empty())?;
        if value.contains("${") {
            self.note(key, "it is taken as plain text; Connect's config providers are not read");
        }
        Some(value)
    }

    pub fn required(&mut self, key: &str) -> &'a str {
        self.text(key).unwrap_or_else(|| {
            self.error(key, "it is required");
            ""
        })
    }

    pub fn number(&mut self, key: &str, range: RangeInclusive<u32>) -> Option<u32> {
        let number = self.text(key)?.parse().ok().filter(|number| range.contains(number));
        if number.is_none() {
            self.error(
                key,
                format!("expected a whole number from {} to {}", range.start(), range.end()),
            );
        }
        number
    }

    /// What the key's value stands for among `choices`. A class may go without its package.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        let value = self.text(key)?;
        let short = |name: &str| name.rsplit('.').next().unwrap_or(name).to_ascii_lowercase();
        let is_it = |name: &str| {
            name.eq_ignore_ascii_case(value) || short(name) == value.to_ascii_lowercase()
        };
        let found = choices.iter().find(|(name, _)| is_it(name)).map(|(_, meaning)| *meaning);
        if found.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.error(
                key,
                format!("{value:.100?} is not supported; expected {}", names.join(" or ")),
            );
        }
        found
    }

    /// Notes the keys under `prefix`, all of which are of no use for the given reason.
    pub fn pass_over(&mut self, prefix: &str, reason: &str) {
        let unused: Vec<_> = self.left.extract_if(.., |key, _| key.starts_with(prefix)).collect();
        unused.into_iter().for_each(|(key, _)| self.note(key, reason));
    }

    /// Accounts for every key that nothing took.
    pub fn finish(&mut self) {
        let covers = |known: &&str, key: &str| {
            key == *known || (known.ends_with('.') && key.starts_with(known))
        };
        self.left.sort_keys();
        for (key, value) in std::mem::take(&mut self.left) {
            if WITHOUT_EFFECT.iter().any(|known| covers(known, key)) {
                self.note(key, "it has no effect here");
            } else if !(value.is_empty() && ["transforms", "predicates"].contains(&key)) {
                self.error(key, refusal(key));
            }
        }
    }
}

fn refusal(key: &str) -> &'static str {
    match key.split('.').next() {
        Some("transforms" | "predicates") => {
            "Connect's transforms cannot be carried over; remove them, import the rest, and add faucet's own steps"
        }
        Some("producer") => {
            "client settings are not carried over; remove it, and set the sink's extra_client_config"
        }
        _ => "faucet does not know this key, and it might change the data; remove it",
    }
}
