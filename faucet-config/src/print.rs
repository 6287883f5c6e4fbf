//! Prints a config as YAML, with a variable in the place of each password.

use faucet_core::json::Literal;
use serde_json::Value;

use crate::redact::{DEFAULT_PASSWORD, parameter_password, url_password};

/// YAML that loads as `document` does once the variables named in its first comment are set.
/// Passwords are found by their key and in URLs; `guest` is left as it is.
pub fn to_yaml(document: &Value) -> String {
    let (text, mut marker) = (document.to_string(), "faucet0".to_owned());
    while text.contains(&marker) {
        marker.push('0');
    }
    let mut printer = Printer { marker, variables: Vec::new() };
    let yaml = yaml_serde::to_string(&printer.prepare(document, &mut Vec::new()));
    let yaml = yaml.expect("JSON is YAML").replace(&format!("{}: ", printer.marker), "");
    let notes = printer.variables.iter().map(|variable| {
        let note = if variable.in_url { ", percent-encoded as in a URL" } else { "" };
        format!("# Set {} to the password{note}.\n", variable.name)
    });
    notes.chain([yaml.replace(&format!("{}-", printer.marker), "")]).collect()
}

struct Variable {
    name: String,
    password: String,
    in_url: bool,
}

struct Printer {
    /// A word that the document lacks. The library has no way to ask for quotes or to spell a
    /// number, so this goes in front of such a scalar and is cut out of the YAML.
    marker: String,
    variables: Vec<Variable>,
}

impl Printer {
    fn prepare<'a>(&mut self, value: &'a Value, keys: &mut Vec<&'a str>) -> Value {
        match (value, value[Literal::EXACT_NUMBER].as_str()) {
            (_, Some(digits)) => format!("{}-{digits}", self.marker).into(),
            (Value::Number(number), _) => format!("{}-{number}", self.marker).into(),
            (Value::Object(fields), _) => Value::from_iter(fields.iter().map(|(key, value)| {
                keys.push(key);
                let value = self.prepare(value, keys);
                keys.pop();
                (self.text(escaped(key)), value)
            })),
            (Value::Array(items), _) => items.iter().map(|item| self.prepare(item, keys)).collect(),
            (Value::String(string), _) => {
                let string = self.without_password(string, keys);
                self.text(string).into()
            }
            (other, _) => other.clone(),
        }
    }

    /// Asks for quotes around text that the library leaves bare, though a reader may misread it.
    fn text(&self, text: String) -> String {
        let words = ["<<", "yes", "no", "on", "off", "y", "n"];
        let is_unclear = words.contains(&text.to_lowercase().as_str())
            || text.parse::<f64>().is_ok()
            || (text.contains("${") && !text.contains('\n'));
        if is_unclear { format!("{}: {text}", self.marker) } else { text }
    }

    fn without_password(&mut self, string: &str, keys: &[&str]) -> String {
        let key = keys.last().map(|key| key.to_lowercase()).unwrap_or_default();
        let is_secret = [
            "password",
            "secret",
            "token",
            "salt",
            "jaas.config",
            "key.pem",
            "user.info",
            "user_info",
        ]
        .iter()
        .any(|word| key.ends_with(word));
        if is_secret {
            return self.variable(string, keys, false);
        }
        let Some(at) = url_password(string).or_else(|| parameter_password(string)) else {
            return escaped(string);
        };
        let password = self.variable(&string[at.clone()], keys, true);
        let rest = self.without_password(&string[at.end..], keys);
        format!("{}{password}{rest}", escaped(&string[..at.start]))
    }

    /// Names the variable after the node that it belongs to, as in `SINK_PASSWORD`.
    fn variable(&mut self, password: &str, keys: &[&str], in_url: bool) -> String {
        if password.is_empty() || password == DEFAULT_PASSWORD {
            return password.to_owned();
        }
        let owner = keys.iter().take_while(|key| **key != "config").last().unwrap_or(&"faucet");
        let owner = owner.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let mut name = format!("{owner}_PASSWORD");
        // Two nodes share no variable, so that one's password can change without the other's.
        let same = |known: &&Variable| {
            known.name.starts_with(&name) && known.password == password && known.in_url == in_url
        };
        if let Some(known) = self.variables.iter().find(same) {
            return format!("${{env:{}}}", known.name);
        }
        if self.variables.iter().any(|known| known.name == name) {
            name = format!("{name}_{}", self.variables.len() + 1);
        }
        let reference = format!("${{env:{name}}}");
        self.variables.push(Variable { name, password: password.to_owned(), in_url });
        reference
    }
}

fn escaped(string: &str) -> String {
    string.replace("${", "$${")
}
