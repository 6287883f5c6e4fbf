//! Prints a config as YAML, with a variable in the place of each password.

use std::fmt::Write;

use faucet_core::json::Literal;
use serde_json::Value;

use crate::redact::{DEFAULT_PASSWORD, parameter_password, url_password};

/// YAML that loads as `document` does once the variables named in its first comment are set.
/// Passwords are found by their key and in URLs; `guest` is left as it is.
pub fn to_yaml(document: &Value) -> String {
    let mut printer = Printer::default();
    printer.block(document, &mut Vec::new(), 0);
    let notes = printer.variables.iter().map(|variable| {
        let note = if variable.in_url { ", percent-encoded as in a URL" } else { "" };
        format!("# Set {} to the password{note}.\n", variable.name)
    });
    notes.chain([printer.out.trim_start().to_owned(), "\n".to_owned()]).collect()
}

struct Variable {
    name: String,
    password: String,
    in_url: bool,
}

#[derive(Default)]
struct Printer {
    out: String,
    variables: Vec<Variable>,
}

impl Printer {
    fn block<'a>(&mut self, value: &'a Value, keys: &mut Vec<&'a str>, indent: usize) {
        match value {
            _ if value[Literal::EXACT_NUMBER].is_string() => {
                self.out.extend([" ", value[Literal::EXACT_NUMBER].as_str().unwrap_or_default()]);
            }
            Value::Object(fields) if !fields.is_empty() => {
                for (key, value) in fields {
                    // The first key of an item shares the line of its dash.
                    let after_dash = self.out.ends_with('-')
                        && self.out.rsplit('\n').next().map(str::trim) == Some("-");
                    let (gap, width) = if after_dash { (' ', 0) } else { ('\n', indent) };
                    let _ = write!(self.out, "{gap}{:width$}{}:", "", text(&escaped(key)));
                    keys.push(key);
                    self.block(value, keys, indent + 2);
                    keys.pop();
                }
            }
            Value::Array(items) if !items.is_empty() => {
                for item in items {
                    let _ = write!(self.out, "\n{:indent$}-", "");
                    self.block(item, keys, indent + 2);
                }
            }
            Value::String(string) => {
                let string = self.without_password(string, keys);
                self.out.extend([" ", &text(&string)]);
            }
            other => self.out.extend([" ", &other.to_string()]),
        }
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

/// Text in quotes, unless every YAML reader would take it for text without them.
fn text(string: &str) -> String {
    let is_word = string.starts_with(|c: char| c.is_ascii_alphabetic())
        && string.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
    let keywords = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    if is_word && !keywords.contains(&string.to_lowercase().as_str()) {
        string.to_owned()
    } else {
        Value::from(string).to_string()
    }
}
