//! A connector's settings: a flat map of text, as Connect keeps them.

use std::fmt;

use indexmap::IndexMap;
use java_properties::PropertiesIter;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::worker::Target;

/// What stands for a password in a reply.
const MASK: &str = "********";
/// Keys that say where passwords are sent.
const DESTINATIONS: [&str; 5] = [
    "rabbitmq.host",
    "rabbitmq.port",
    "rabbitmq.security.protocol",
    "key.converter.schema.registry.url",
    "value.converter.schema.registry.url",
];

/// Its `Debug` masks passwords. Its serde form does not, and is stored.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Settings(pub(crate) IndexMap<String, String>);

impl Settings {
    /// Reads a connector file, which is JSON if it starts with a brace and else Java properties.
    /// An error never quotes it.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            return Err(
                "it is not UTF-8; save it as UTF-8, or write other characters as \\uXXXX".into()
            );
        }
        if text.trim_start().starts_with('{') {
            return match Self::from_json(text.as_bytes())? {
                (settings, Target::Running) => Ok(settings),
                _ => Err("initial_state: a pipeline file cannot be paused or stopped".into()),
            };
        }
        let mut settings = Self::default();
        PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| settings.insert(key, &value))
            .map_err(|error| {
                let line = error.line_number().map(|line| format!("line {line}: "));
                format!(
                    "{}not a valid properties file; check its \\ escapes",
                    line.unwrap_or_default()
                )
            })?;
        Ok(settings)
    }

    /// Reads a flat object, or `{"name": …, "config": {…}}` with its `initial_state`.
    pub(crate) fn from_json(bytes: &[u8]) -> Result<(Self, Target), String> {
        let value =
            serde_json::from_slice(bytes).map_err(|error| format!("not valid JSON: {error}"))?;
        let Value::Object(mut fields) = value else { return Err("expected a JSON object".into()) };
        let config = match fields.shift_remove("config") {
            None => std::mem::take(&mut fields),
            Some(Value::Object(config)) => config,
            Some(_) => return Err("config must be an object".into()),
        };
        let mut settings = Self::default();
        for (key, value) in config {
            match value {
                Value::Null => {}
                Value::String(text) => settings.insert(key, &text),
                other => settings.insert(key, &other.to_string()),
            }
        }
        let mut target = Target::Running;
        for (key, value) in fields {
            match (key.as_str(), value) {
                ("name", Value::String(name)) => settings.set_name(&name)?,
                ("name", Value::Number(name)) => settings.set_name(&name.to_string())?,
                ("initial_state", Value::Null) => {}
                ("initial_state", state) => {
                    let state = state.as_str().map(str::to_ascii_lowercase);
                    target = serde_json::from_value(state.into())
                        .map_err(|_| "initial_state: expected RUNNING, PAUSED or STOPPED")?;
                }
                // A reply of GET /connectors/N has these, and people keep it as their file.
                ("tasks" | "type", _) => {}
                _ => {
                    return Err(format!(
                        "{key:.80?} is not supported beside config, where only a name, as text, goes"
                    ));
                }
            }
        }
        Ok((settings, target))
    }

    /// Connect trims every value, passwords too.
    fn insert(&mut self, key: String, value: &str) {
        self.0.insert(key, trimmed(value).to_owned());
    }

    pub fn name(&self) -> &str {
        self.0.get("name").map_or("", String::as_str)
    }

    pub(crate) fn set_name(&mut self, name: &str) -> Result<(), String> {
        let name = trimmed(name);
        match self.0.insert("name".to_owned(), name.to_owned()) {
            Some(own) if own != name => Err(format!(
                "the name in the config, {own:.80?}, is not the connector's name, {name:.80?}"
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn masked(&self) -> IndexMap<&str, &str> {
        let shown = |(key, value)| (key, if is_secret(key, value) { MASK } else { value });
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str())).map(shown).collect()
    }

    /// Lets a config that was read, edited and sent back keep its passwords, as long as they would
    /// go to the same servers.
    pub(crate) fn unmask(&mut self, old: Option<&Self>) -> Result<(), String> {
        let same = |old: &&Self| {
            DESTINATIONS.iter().all(|key| match self.0.get(*key) {
                Some(value) if value == MASK => true,
                value => value == old.0.get(*key),
            })
        };
        let old = old.filter(same);
        for (key, value) in self.0.iter_mut().filter(|(_, value)| *value == MASK) {
            *value = old.and_then(|old| old.0.get(key)).cloned().ok_or_else(|| {
                format!("{key:.80}: send its real value; the mask keeps the old one only while the servers stay the same")
            })?;
        }
        Ok(())
    }
}

/// As Java trims: control characters go, and spaces outside ASCII stay.
fn trimmed(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn is_secret(key: &str, value: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let words = ["password", "secret", "token", "user.info", "jaas", "license", "store.key"];
    words.iter().any(|word| key.contains(word)) || (key.ends_with("url") && value.contains('@'))
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.masked().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Settings {
        Settings::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn every_form_of_a_file_gives_the_same_settings() {
        let expected = parse(r#"{"name": "é", "tasks.max": "2", "rabbitmq.queue": "a,b"}"#);
        let properties =
            "# note\r\n! note\r\nname : \\u00e9\r\ntasks.max 2  \r\nrabbitmq.queue=a,\\\r\n   b";
        let utf16: Vec<u8> =
            format!("\u{feff}{properties}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(properties), expected);
        assert_eq!(parse("\u{feff}name=é\ntasks.max=2\nrabbitmq.queue=a,b\n"), expected);
        assert_eq!(Settings::parse(&utf16).unwrap(), expected);
        let wrapped =
            r#"{"name": "é", "config": {"tasks.max": 2, "rabbitmq.queue": "a,b"}, "tasks": []}"#;
        assert_eq!(parse(&format!("\u{feff}\n{wrapped}")), expected);
    }

    #[test]
    fn values_are_trimmed_as_java_does_it() {
        assert_eq!(parse(r#"{"p": "\u0001 a\u00a0 "}"#).0["p"], "a\u{a0}");
    }

    #[test]
    fn unreadable_file_is_refused_without_being_quoted() {
        for bytes in [&b"p=hunter2\xe9"[..], b"p=hunter2\\u12", br#"{"p": hunter2}"#] {
            assert!(!Settings::parse(bytes).unwrap_err().contains("hunter2"));
        }
    }

    #[test]
    fn mask_keeps_a_password_only_for_the_same_server() {
        let old = parse("rabbitmq.host=a\nrabbitmq.password=hunter2");
        assert!(!format!("{old:?}").contains("hunter2"));
        let mut same = parse("rabbitmq.host=a\nrabbitmq.password=********");
        same.unmask(Some(&old)).unwrap();
        assert_eq!(same, old);
        assert!(parse("rabbitmq.host=b\nrabbitmq.password=********").unmask(Some(&old)).is_err());
    }
}
