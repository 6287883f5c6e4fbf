//! The query of an `amqp://` URL, with the parameters that RabbitMQ documents for it.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use faucet_common_net::{Auth, ServerName, Tls};
use percent_encoding::percent_decode_str;

use crate::handshake::{Mechanism, SMALLEST_FRAME_MAX};

const NAMES: &str = "heartbeat, connection_timeout, channel_max, frame_max, auth_mechanism, \
                     cacertfile, certfile, keyfile, verify and server_name_indication";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Query {
    pub heartbeat: Option<u16>,
    pub connection_timeout: Option<Duration>,
    /// With 0, as with `frame_max`, the broker's limit holds.
    pub channel_max: u16,
    pub frame_max: u32,
    /// In order of preference.
    pub mechanisms: Vec<Mechanism>,
    /// It asks that the server's certificate go unchecked.
    pub verify_none: bool,
    cacertfile: Option<PathBuf>,
    certfile: Option<PathBuf>,
    keyfile: Option<PathBuf>,
    server_name: ServerName,
}

impl Query {
    /// An error quotes none of it but a known name, since a password may have strayed into it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut query = Self::default();
        for parameter in text.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = percent_decode_str(value).decode_utf8();
            query.set(name, &value.map_err(|_| "the URL has a % escape that is not UTF-8")?)?;
        }
        Ok(query)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        fn number<T: FromStr>(value: &str, valid: impl FnOnce(&T) -> bool) -> Option<T> {
            value.parse().ok().filter(valid)
        }
        let takes = |what: &str| format!("the URL's {name} must be {what}");
        let text = |what| Some(value).filter(|value| !value.is_empty()).ok_or_else(|| takes(what));
        let short = || number(value, |_| true).ok_or_else(|| takes("a number from 0 to 65535"));
        match name {
            "heartbeat" => self.heartbeat = Some(short()?),
            "channel_max" => self.channel_max = short()?,
            "frame_max" => {
                let bytes = number(value, |bytes| !(1..SMALLEST_FRAME_MAX).contains(bytes));
                self.frame_max = bytes.ok_or_else(|| takes("0, or 4096 bytes or more"))?;
            }
            "connection_timeout" => {
                let time = number(value, |time: &u32| *time > 0);
                let time = time.ok_or_else(|| takes("a number of milliseconds above 0"))?;
                self.connection_timeout = Some(Duration::from_millis(time.into()));
            }
            "auth_mechanism" => {
                let known =
                    Mechanism::ALL.into_iter().find(|own| value.eq_ignore_ascii_case(own.name()));
                self.mechanisms.push(known.ok_or_else(|| takes("plain, amqplain or external"))?);
            }
            "cacertfile" => self.cacertfile = Some(text("a path")?.into()),
            "certfile" => self.certfile = Some(text("a path")?.into()),
            "keyfile" => self.keyfile = Some(text("a path")?.into()),
            "server_name_indication" if value == "disable" => self.server_name = ServerName::Unsent,
            "server_name_indication" => {
                self.server_name = ServerName::Other(text("a host name")?.to_owned());
            }
            "verify" if ["verify_peer", "verify_none"].contains(&value) => {
                self.verify_none = value == "verify_none";
            }
            "verify" => return Err(takes("verify_peer or verify_none")),
            // Many Shovel URIs have it, though it means something only to a server.
            "fail_if_no_peer_cert" => {}
            _ => return Err(format!("the URL has a parameter that is none of {NAMES}")),
        }
        Ok(())
    }

    /// Adds what it says of TLS to what the keys say.
    pub fn tls(&self, keys: &Tls) -> Result<Tls, String> {
        let path = |name, own: &Option<PathBuf>, key, set: &Option<PathBuf>| {
            either((name, own.clone()), (key, set.clone()))
        };
        Ok(Tls {
            enabled: keys.enabled,
            ca_cert_path: path(
                "cacertfile",
                &self.cacertfile,
                "tls.ca_cert_path",
                &keys.ca_cert_path,
            )?,
            client_cert_path: path(
                "certfile",
                &self.certfile,
                "tls.client_cert_path",
                &keys.client_cert_path,
            )?,
            client_key_path: path(
                "keyfile",
                &self.keyfile,
                "tls.client_key_path",
                &keys.client_key_path,
            )?,
            server_name: self.server_name.clone(),
        })
    }

    /// The mechanisms to log in by, in order of preference.
    pub fn mechanisms(&self, auth: &Auth) -> Result<Vec<Mechanism>, String> {
        let by_certificate = matches!(auth, Auth::External);
        if self.mechanisms.is_empty() {
            return Ok(vec![if by_certificate { Mechanism::External } else { Mechanism::Plain }]);
        }
        let mut mechanisms = self.mechanisms.clone();
        if !matches!(auth, Auth::None) {
            mechanisms.retain(|own| (*own == Mechanism::External) == by_certificate);
        }
        match mechanisms.is_empty() {
            true => Err("the URL's auth_mechanism and auth differ; give only one".to_owned()),
            false => Ok(mechanisms),
        }
    }
}

/// A setting that a parameter or a key may give, each with its name.
pub fn either<T: PartialEq>(
    (name, parameter): (&str, Option<T>),
    (key, set): (&str, Option<T>),
) -> Result<Option<T>, String> {
    match (parameter, set) {
        (Some(parameter), Some(set)) if parameter != set => {
            Err(format!("the URL's {name} and {key} differ; give only one"))
        }
        (parameter, set) => Ok(parameter.or(set)),
    }
}

#[cfg(test)]
mod tests {
    use faucet_common_net::Urls;
    use faucet_core::{Check, Secret};
    use proptest::prelude::*;

    use crate::ConnectionConfig;

    proptest! {
        #![proptest_config(faucet_testkit::seeded(2048))]

        #[test]
        fn unescaped_password_is_never_quoted_or_taken_for_an_address(
            before in "([0-9/?#&=@]|heartbeat=|certfile=|server_name_indication=){0,4}",
            after in "[/?#&=@]{0,2}",
            query in "(\\?heartbeat=5|\\?cacertfile=ca\\.pem)?",
        ) {
            let url = format!("amqps://user:{before}hunter{after}@mq/vhost{query}");
            let config = ConnectionConfig { url: Some(Urls::One(Secret::new(url))), ..Default::default() };
            let mut check = Check::default();
            config.check(&mut check);
            let shown = format!("{:?} {:?}", check.errors, config.dialer("test"));
            prop_assert!(!shown.contains("hunter"));
            prop_assert!(!check.errors.is_empty() || config.identities() == ["mq:5671/vhost"]);
        }
    }
}
