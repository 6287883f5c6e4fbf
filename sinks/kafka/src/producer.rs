//! One librdkafka producer, from its start to its first failure.
//!
//! librdkafka rides out a short outage by itself, in order and with no duplicates. Anything else
//! ends the producer: its unconfirmed rows go back to the engine, and a new one sends them.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use faucet_common_kafka::{Health, Lookup, described};
use faucet_core::policy::Seconds;
use faucet_core::{Error, ErrorKind, Result, RowError, RowStatus, Tracker};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, DeliveryResult, Headers, Message};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext, PurgeConfig};
use tokio::sync::oneshot;

use crate::KafkaSinkConfig;
use crate::batching::Batching;
use crate::encode::Encoded;

const TICK: Duration = Duration::from_millis(25);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Producer {
    client: Arc<BaseProducer<Reports>>,
    /// Resolves when the client is gone.
    ended: oneshot::Receiver<()>,
}

pub struct Reports {
    pub health: Health,
    tracker: Mutex<Tracker>,
    pub batching: Batching,
}

impl Producer {
    pub fn start(config: &KafkaSinkConfig, mut batching: Batching) -> Result<Self> {
        let connection = &config.connection;
        let mut settings = connection.client_config(&config.role())?;
        // Being fixed, it cannot be set by anyone else; but librdkafka takes even "" for an id.
        settings.remove("transactional.id");
        batching.apply(&mut settings);
        let reports =
            Reports { health: Health::new(connection), tracker: Mutex::default(), batching };
        let client = settings.create_with_context(reports);
        let client = Arc::new(client.map_err(|error| connection.unusable(error))?);
        let (ending, ended) = oneshot::channel();
        let (own, timeout) = (Arc::clone(&client), config.publish_timeout_secs);
        faucet_core::spawn_thread("kafka-reports", move || {
            poll_reports(own, timeout);
            drop(ending);
        })
        .map_err(|error| Error::fatal(format!("cannot start a thread: {error}")))?;
        Ok(Self { client, ended })
    }

    pub fn reports(&self) -> &Reports {
        self.client.context()
    }

    /// Waits until the cluster answers a question about `topic`, or about all topics.
    pub async fn reach(&self, topic: Option<&str>) -> Result<()> {
        let (client, topic) = (Arc::clone(&self.client), topic.map(str::to_owned));
        let request =
            move |timeout| client.client().fetch_metadata(topic.as_deref(), timeout).map(drop);
        self.reports().health.ask(request).await
    }

    pub async fn look_up(&self, topic: &str) -> Result<Lookup> {
        let client = Arc::clone(&self.client);
        let fetch =
            move |topic: &str, timeout| client.client().fetch_metadata(Some(topic), timeout);
        self.reports().health.look_up(topic, fetch).await
    }

    /// Queues row `id`. An error is its status; otherwise that comes in a report.
    pub fn send(&self, id: u64, topic: &str, encoded: Encoded<'_>) -> Result<(), RowStatus> {
        let Encoded { key, value, headers, size, time_ms } = encoded;
        let mut record = BaseRecord::with_opaque_to(topic, id as usize);
        (record.key, record.payload, record.headers) = (key.as_deref(), value.as_deref(), headers);
        record.timestamp = time_ms;
        self.client.send(record).map_err(|(error, _)| match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge) => too_large(format!(
                "the record is {size} bytes with its key and headers, too large for Kafka; if the topic takes more than 1 MiB, raise message.max.bytes in extra_client_config"
            )),
            code => self.reports().interrupted(code.unwrap_or(Code::Fail), topic),
        })
    }

    /// Why the client gave up by itself, unless a refused batch made it.
    pub fn failure(&self) -> Option<Error> {
        let (code, reason) = self.client.client().fatal_error()?;
        tracing::debug!("librdkafka: {reason}");
        (code != Code::GaplessGuarantee).then(|| self.reports().cause(code))
    }

    /// Returns once nothing more can be sent.
    pub async fn close(self) {
        self.reports().health.detach();
        drop(self.client);
        let _still_closing = tokio::time::timeout(CLOSE_TIMEOUT, self.ended).await;
    }
}

/// Serves the reports and keeps the time, until this is the last handle on the client.
fn poll_reports(client: Arc<BaseProducer<Reports>>, timeout: Seconds) {
    let reports = client.context();
    let (mut seen, mut since) = (None, Instant::now());
    while Arc::strong_count(&client) > 1 {
        client.poll(TICK);
        let mut tracker = reports.tracker();
        let progress = tracker.progress();
        if progress != seen || progress.is_none() {
            if seen.is_some() && !tracker.is_interrupted() {
                reports.health.progress();
            }
            (seen, since) = (progress, Instant::now());
        } else if let Err(refusal) = reports.health.admitted() {
            tracker.abandon(refusal);
        } else if since.elapsed() > timeout.0 {
            tracker.abandon(reports.silence(timeout));
        }
        if tracker.is_interrupted() {
            // Requests in flight are left to their answers, which spares duplicates.
            client.purge(PurgeConfig::default().queue().non_blocking());
        }
    }
    reports.health.detach();
}

impl Reports {
    pub fn tracker(&self) -> MutexGuard<'_, Tracker> {
        self.tracker.lock().expect("no holder panics")
    }

    fn silence(&self, timeout: Seconds) -> Error {
        if self.health.is_down() {
            return self.health.unreachable();
        }
        Error::connection(format!(
            "Kafka confirmed nothing for {timeout}; check that the topic's partitions have leaders and enough in-sync replicas"
        ))
    }

    fn cause(&self, code: Code) -> Error {
        let refused = || Error::connection(format!("Kafka refused a write ({})", described(code)));
        self.health.denied(code).unwrap_or_else(refused)
    }

    fn interrupted(&self, code: Code, topic: &str) -> RowStatus {
        let is_aftermath = matches!(
            code,
            Code::PurgeQueue | Code::PurgeInflight | Code::Fatal | Code::InvalidDifferentRecord
        );
        let cause = (!is_aftermath).then(|| self.cause(code).at(format_args!("topic {topic:?}")));
        self.tracker().interrupt(cause);
        RowStatus::Unconfirmed
    }

    /// Kafka refuses whole batches, so a row fails only where the fault must be its own.
    fn refused(&self, code: Code, message: &BorrowedMessage<'_>) -> RowStatus {
        let topic = message.topic();
        let status = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => match size_of(message) {
                size if self.batching.too_large(size) => too_large(format!(
                    "the record is {size} bytes with its key and headers, more than topic {topic:?} takes; raise the topic's max.message.bytes"
                )),
                _ => RowStatus::Unconfirmed,
            },
            Code::InvalidRecord | Code::InvalidTimestamp if !self.batching.invalid() => {
                RowStatus::Unconfirmed
            }
            Code::InvalidRecord | Code::InvalidTimestamp => RowStatus::Failed(RowError::new(
                ErrorKind::Rejected,
                format!(
                    "topic {topic:?} refused the record as invalid; a compacted topic needs a key, and its time must be within the topic's message.timestamp limits"
                ),
            )),
            _ => return self.interrupted(code, topic),
        };
        // The next producer gets further, so there is nothing to back off from.
        self.tracker().interrupt_until(Instant::now().into());
        status
    }
}

fn too_large(message: String) -> RowStatus {
    RowStatus::Failed(RowError::new(ErrorKind::TooLarge, message))
}

fn size_of(message: &BorrowedMessage<'_>) -> usize {
    let headers = message.headers().into_iter().flat_map(Headers::iter);
    let headers = headers.map(|header| header.key.len() + header.value.map_or(0, <[u8]>::len));
    (message.key_len() + message.payload_len() + headers.sum::<usize>()).max(1)
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.health.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.health.note(&error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, id: usize) {
        let status = match result {
            Ok(_) => {
                self.health.answered();
                if self.batching.delivered() {
                    self.tracker().interrupt_until(Instant::now().into());
                }
                RowStatus::Delivered
            }
            Err((error, message)) => {
                self.refused(error.rdkafka_error_code().unwrap_or(Code::Fail), message)
            }
        };
        self.tracker().settle(id as u64, status);
    }
}
