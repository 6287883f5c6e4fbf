//! What a client has reported of its connections, in words that say what to do.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use faucet_core::{Error, Link, Result};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use crate::Connection;

/// A name may have several addresses, and the client reports "all down" after the first fails.
const ALL_DOWN_GRACE: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Health {
    brokers: String,
    user: Option<String>,
    timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set while this client is the one in use.
    link: Option<Link>,
    down_since: Option<Instant>,
    advice: Option<&'static str>,
    /// A refusal that another try would meet again.
    refusal: Option<Error>,
}

impl Health {
    pub fn new(connection: &Connection) -> Self {
        Self {
            brokers: connection.brokers.addresses().join(","),
            user: connection.auth.login().map(|(_, user, _)| user.to_owned()),
            timeout: connection.connect_timeout_secs.0,
            state: Mutex::default(),
        }
    }

    /// From now on `link` shows this client's state, which is up.
    pub fn attach(&self, link: &Link) {
        faucet_core::note_connection(&self.brokers);
        link.up();
        *self.state() = State { link: Some(link.clone()), ..State::default() };
    }

    pub fn detach(&self) {
        self.state().link = None;
    }

    /// Takes a line of the client's log. Failures also come through [`Self::note`].
    pub fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        match facility {
            "CONFWARN" if !line.contains("is experimental") => {
                tracing::warn!("extra_client_config: {line}");
            }
            _ => tracing::debug!(?level, "librdkafka {facility}: {line}"),
        }
        // librdkafka raises no error when a broker hangs up, as one does on the wrong protocol.
        if facility == "FAIL" && line.contains("Disconnected") {
            self.state().advice = Some(advice(line));
        }
    }

    /// Takes an error that concerns the client as a whole.
    pub fn note(&self, error: &KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {error}: {reason}");
        let mut state = self.state();
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => {
                state.down_since.get_or_insert_with(Instant::now);
                state.link.iter().for_each(Link::down);
            }
            // "Local:" marks a connection that broke during the login.
            Some(Code::Authentication) if !reason.contains("Local:") => {
                state.refusal = Some(self.login_refused(reason));
            }
            Some(Code::SSL | Code::BrokerTransportFailure | Code::Resolve) => {
                match tls_refusal(reason) {
                    Some(cause) => {
                        let brokers = &self.brokers;
                        state.refusal =
                            Some(Error::fatal(format!("TLS with {brokers} failed: {cause}")));
                    }
                    None => state.advice = Some(advice(reason)),
                }
            }
            _ => {}
        }
    }

    /// A broker has answered.
    pub fn answered(&self) {
        let mut state = self.state();
        state.advice = None;
        if state.down_since.take().is_some() {
            state.link.iter().for_each(Link::up);
        }
    }

    /// See [`Link::progress`].
    pub fn progress(&self) {
        self.state().link.iter().for_each(Link::progress);
    }

    pub fn is_down(&self) -> bool {
        self.state().down_since.is_some()
    }

    /// Fails once the cluster has refused the login or the certificates.
    pub fn admitted(&self) -> Result<()> {
        self.state().refusal.clone().map_or(Ok(()), Err)
    }

    pub fn unreachable(&self) -> Error {
        let advice = self.state().advice;
        Error::connection(format!(
            "cannot reach Kafka at {}: {}",
            self.brokers,
            advice.unwrap_or("it does not answer; check the address, and that every broker's advertised listener can be reached from here")
        ))
    }

    /// Repeats a blocking request, which is given its timeout, until the cluster answers it.
    pub async fn ask<T: Send + 'static>(
        &self,
        request: impl Fn(Duration) -> KafkaResult<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            // Short at first, so that a refusal is soon noticed; then longer, for a slow cluster.
            let timeout = (started.elapsed() / 2).max(Duration::from_millis(500));
            let request = request.clone();
            let answer = tokio::task::spawn_blocking(move || request(timeout)).await;
            match answer.map_err(|_| Error::fatal("the Kafka client crashed"))? {
                Ok(answer) => {
                    self.answered();
                    return Ok(answer);
                }
                Err(error) => self.may_retry(&error, started)?,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn may_retry(&self, error: &KafkaError, started: Instant) -> Result<()> {
        self.admitted()?;
        if let Some(denied) = error.rdkafka_error_code().and_then(|code| self.denied(code)) {
            return Err(denied);
        }
        let down = self.state().down_since.is_some_and(|since| since.elapsed() > ALL_DOWN_GRACE);
        if !down && started.elapsed() <= self.timeout {
            return Ok(());
        }
        Err(match error.rdkafka_error_code() {
            // The client's own codes lie below those of the protocol.
            Some(code) if !down && code as i32 >= Code::Unknown as i32 => {
                Error::connection(format!(
                    "Kafka at {} keeps answering {}; check that the cluster is healthy",
                    self.brokers,
                    described(code)
                ))
            }
            _ => self.unreachable(),
        })
    }

    /// The error for a missing permission, if `code` means one.
    pub fn denied(&self, code: Code) -> Option<Error> {
        let needed = match code {
            Code::TopicAuthorizationFailed => "the topic",
            Code::GroupAuthorizationFailed => "the consumer group",
            Code::ClusterAuthorizationFailed => "idempotent writes to the cluster",
            _ => return None,
        };
        Some(Error::fatal(format!("Kafka denies {} access to {needed}; add an ACL", self.who())))
    }

    fn who(&self) -> String {
        self.user.as_ref().map_or("this client".to_owned(), |user| format!("user {user:?}"))
    }

    fn login_refused(&self, reason: &str) -> Error {
        let cure = match reason.contains("andshake") {
            true => "it does not offer this SASL mechanism on this port; check auth.type",
            false => "check the user name, the password and auth.type",
        };
        Error::fatal(format!(
            "Kafka at {} refused the login of {}; {cure}",
            self.brokers,
            self.who()
        ))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

fn tls_refusal(reason: &str) -> Option<&'static str> {
    let has = |words: &[&str]| words.iter().any(|word| reason.contains(word));
    if has(&["certificate verify failed"]) {
        Some(
            "its certificate is not for this host name, has expired, or is not signed by a trusted authority; check tls.ca_cert_path",
        )
    } else if has(&["certificate required", "bad certificate", "unknown ca", "certificate unknown"])
    {
        Some(
            "it wants a client certificate that it trusts; check tls.client_cert_path and tls.client_key_path",
        )
    } else {
        None
    }
}

fn advice(reason: &str) -> &'static str {
    if reason.contains("Failed to resolve") {
        "a broker's host name is not known; check brokers, and the advertised listeners"
    } else if reason.contains("Connect to") {
        "no connection could be made; check the address, and that the brokers are running"
    } else {
        "the connection was closed; check that the brokers are running, and that tls and auth match the port"
    }
}

/// The name of an error in the protocol, by which it can be looked up.
pub fn described(code: Code) -> String {
    format!("{code:?}")
}
