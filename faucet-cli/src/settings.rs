//! The process's own settings: defaults, then `--config`, then `FAUCET_*`, then flags.

use std::path::Path;

use clap::Args;
use faucet_core::{Error, Result, Secret};
use figment::Figment;
use figment::providers::{Env, Serialized};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::console::{Format, Logging};

/// The bound on the rows in flight in a process with many pipelines, unless it is set.
pub const MAX_BUFFERED_BYTES: usize = 512 << 20;

/// What one source of settings says. They are flags, and also the keys of the file.
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[command(about = None, long_about = None, next_help_heading = "The process")]
pub struct Layer {
    /// Serve the metrics, the API and the console here [env: FAUCET_LISTEN]
    #[arg(long, value_name = "HOST:PORT")]
    #[serde(skip_serializing_if = "Option::is_none")]
    listen: Option<String>,
    /// Reload the pipeline files when they change [env: FAUCET_WATCH]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    #[serde(skip_serializing_if = "Option::is_none")]
    watch: Option<bool>,
    /// How much all pipelines together may have read and not settled; with many, 512 MiB unless
    /// set [env: FAUCET_MAX_BUFFERED_BYTES]
    #[arg(long, value_name = "BYTES")]
    #[serde(skip_serializing_if = "Option::is_none")]
    max_buffered_bytes: Option<usize>,
    /// The host names by which the API is called, besides localhost and addresses [env:
    /// FAUCET_ALLOWED_HOSTS]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Option::is_none")]
    allowed_hosts: Option<Vec<String>>,
    /// It has no flag, which would show it in the process list.
    #[arg(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    #[arg(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    log_level: Option<String>,
    #[arg(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    log_format: Option<Format>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub listen: Option<String>,
    pub watch: bool,
    pub max_buffered_bytes: Option<usize>,
    pub allowed_hosts: Vec<String>,
    pub token: Option<Secret>,
    #[serde(flatten)]
    pub logging: Logging,
}

impl Settings {
    pub fn gather(file: Option<&Path>, flags: &Layer, logging: &Logging) -> Result<Self> {
        let file: Layer = file.map(faucet_config::read).transpose()?.unwrap_or_default();
        let mut figment = Figment::from(Serialized::defaults(file));
        // Values stay text until their type is known, or the token 007 would become 7.
        let variables = Env::prefixed("FAUCET_").only(&[
            "listen",
            "watch",
            "max_buffered_bytes",
            "allowed_hosts",
            "token",
        ]);
        for (key, text) in variables.iter().filter(|(_, text)| !text.is_empty()) {
            figment = match key.as_str() {
                key @ "allowed_hosts" => {
                    let names = Vec::from_iter(text.split(',').map(str::trim));
                    figment.merge(Serialized::default(key, names))
                }
                key => figment.merge(Serialized::default(key, text)),
            };
        }
        let figment =
            figment.merge(Serialized::defaults(flags)).merge(Serialized::defaults(logging));
        // The file and the flags have been read by their types already.
        let settings: Self = figment.extract_lossy().map_err(|error| {
            Error::config(format!("FAUCET_{}: {}", error.path.join("_").to_uppercase(), error.kind))
        })?;
        settings.check().map_err(Error::config)?;
        Ok(settings)
    }

    fn check(&self) -> Result<(), String> {
        let is_address = |text: &str| {
            let parts =
                text.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
            parts.is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        if self.listen.as_deref().is_some_and(|address| !is_address(address)) {
            return Err("listen: expected a host and a port, such as 127.0.0.1:9464".to_owned());
        }
        if self.max_buffered_bytes.is_some_and(|bytes| bytes < 1 << 20) {
            return Err(
                "max_buffered_bytes: it is in bytes, and must be at least 1048576".to_owned()
            );
        }
        if self.allowed_hosts.iter().any(|name| name.contains([':', '/'])) {
            return Err("allowed_hosts: give host names alone, with no scheme or port".to_owned());
        }
        self.logging.check()?;
        self.token.iter().try_for_each(|token| check_token(token.expose()))
    }
}

pub fn check_token(token: &str) -> Result<(), String> {
    match !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(()),
        false => Err("the token must be ASCII text with no spaces, and not empty".to_owned()),
    }
}
