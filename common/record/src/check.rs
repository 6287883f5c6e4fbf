//! What `faucet validate` finds wrong with settings.

use crate::Seconds;

/// Something wrong with, or worth a warning about, one key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// Such as `tls.ca_cert_path` or `queues[2]`. Empty for the config as a whole.
    pub key: String,
    pub message: String,
}

/// Gathers every finding, so that users see them all at once.
#[derive(Debug, Default)]
pub struct Check {
    pub errors: Vec<Finding>,
    /// Settings that waive the delivery promise or have no effect. They are logged at the start.
    pub warnings: Vec<Finding>,
}

impl Check {
    pub fn error(&mut self, key: &str, message: impl Into<String>) {
        self.errors.push(Finding { key: key.to_owned(), message: message.into() });
    }

    /// A time limit of 0 would fail everything that it covers.
    pub fn positive(&mut self, key: &str, time: Seconds) {
        if time.0.is_zero() {
            self.error(key, "it must be more than 0");
        }
    }

    /// Refuses `{{ … }}` in a key that takes no template, where it would become part of a name.
    pub fn no_template(&mut self, key: &str, text: &str) {
        if text.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}")) {
            self.error(key, "this key takes no template, so {{ … }} would be part of the name; write the name itself");
        }
    }

    pub fn warn(&mut self, key: &str, message: impl Into<String>) {
        self.warnings.push(Finding { key: key.to_owned(), message: message.into() });
    }
}
