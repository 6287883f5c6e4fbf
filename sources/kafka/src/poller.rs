//! The thread that polls the client. It polls also while the pipeline takes nothing, so that a
//! slow sink neither costs this member its partitions nor holds up the group's rebalances.

use std::sync::Arc;
use std::time::{Duration, Instant};

use faucet_common_kafka::described;
use faucet_core::policy::Outage;
use faucet_core::{Batch, Error, Result};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::group::{Client, Offsets, edges, list_of, offsets_of};
use crate::page::Page;

const TICK: Duration = Duration::from_millis(25);
/// A pause throws away what was fetched ahead, so the pipeline gets this long to take a page.
const PATIENCE: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Poller {
    pub client: Arc<Client>,
    pub name: String,
    pub runtime: Handle,
    pub page: Page,
    pub page_rows: usize,
    /// How many more records to take.
    pub wanted: u64,
    pub idle_timeout: Option<Duration>,
    /// In static mode, where each partition ended at the start.
    pub ends: Option<Offsets>,
    pub outage: Outage,
    /// During an outage, when to count it as another failed attempt.
    pub next_attempt: Option<Instant>,
    pub stop: CancellationToken,
}

impl Poller {
    /// Sends batches until the source ends, is stopped or fails.
    pub fn read(&mut self, batches: &mpsc::Sender<Result<Batch>>) -> Result<()> {
        let mut active = Instant::now();
        while self.wanted > 0 && !self.stop.is_cancelled() && !batches.is_closed() {
            self.fill()?;
            if !self.page.is_empty() {
                self.hand_over(batches)?;
                active = Instant::now();
            } else if !self.is_consuming() {
                active = Instant::now();
            } else if self.idle_timeout.is_some_and(|idle| active.elapsed() >= idle) {
                if self.is_caught_up().unwrap_or(false) {
                    break;
                }
                active = Instant::now();
            }
        }
        Ok(())
    }

    /// Stays in the group, committing what is settled, until `closing`; then commits the rest.
    pub fn finish(self, closing: &CancellationToken) -> Result<()> {
        let (client, group) = (&self.client, self.client.context());
        while !closing.is_cancelled() {
            self.pause();
            // A record that slips in is never settled, so the next run reads it.
            let _ = client.poll(TICK);
            group.store(client);
        }
        group.store(client);
        match client.commit_consumer_state(CommitMode::Sync).map_err(|error| code_of(&error)) {
            Ok(()) | Err(Code::NoOffset) => Ok(()),
            Err(
                Code::RebalanceInProgress
                | Code::IllegalGeneration
                | Code::UnknownMemberId
                | Code::AssignmentLost,
            ) => {
                tracing::warn!(
                    "{}: the group was rebalancing, so its last rows may be read again",
                    self.name
                );
                Ok(())
            }
            Err(code) => {
                Err(group.health.denied(code).unwrap_or_else(|| uncommitted(&described(code))))
            }
        }
    }

    /// Takes what is ready, and waits a moment only for the first record.
    fn fill(&mut self) -> Result<()> {
        let room = self.wanted.min(self.page_rows as u64) as usize;
        let mut wait = TICK;
        for _ in 0..room {
            if !self.poll(std::mem::take(&mut wait))? || self.page.bytes() >= Batch::TARGET_BYTES {
                break;
            }
        }
        self.maintain()
    }

    /// Returns whether a record came.
    fn poll(&mut self, wait: Duration) -> Result<bool> {
        let polled = self.client.poll(wait);
        let mut membership = self.client.context().membership();
        if !membership.revoked.is_empty() {
            self.page.forget(&std::mem::take(&mut membership.revoked));
        }
        if let Some(error) = membership.failure.take() {
            let cause = described(code_of(&error));
            return Err(Error::fatal(format!(
                "cannot commit the group's starting offsets ({cause}); run it again"
            )));
        }
        drop(membership);
        match polled {
            None => Ok(false),
            Some(Err(error)) => self.handle_error(&error).map(|()| false),
            Some(Ok(record)) => {
                if self.is_before_end(&record) && self.wanted > 0 {
                    self.wanted -= 1;
                    self.page.add(&record);
                }
                Ok(true)
            }
        }
    }

    fn is_before_end(&self, record: &BorrowedMessage<'_>) -> bool {
        let Some(ends) = &self.ends else { return true };
        let partition = (record.topic().to_owned(), record.partition());
        ends.get(&partition).is_some_and(|end| record.offset() < *end)
    }

    fn hand_over(&mut self, batches: &mpsc::Sender<Result<Batch>>) -> Result<()> {
        let mut paused = false;
        let permit = loop {
            let wait = if paused { TICK } else { PATIENCE };
            let room = async { tokio::time::timeout(wait, batches.reserve()).await };
            match self.runtime.block_on(room) {
                Ok(Ok(permit)) => break permit,
                Ok(Err(_closed)) => return Ok(()),
                Err(_still_full) => paused = true,
            }
            self.pause();
            self.poll(Duration::ZERO)?;
            self.maintain()?;
        };
        permit.send(Ok(self.page.take(&self.client.context().settled)));
        if paused && let Ok(partitions) = self.client.assignment() {
            let _ = self.client.resume(&partitions);
        }
        Ok(())
    }

    fn pause(&self) {
        let _ = self.client.assignment().and_then(|partitions| self.client.pause(&partitions));
    }

    /// Stores offsets, and counts an outage against `resilience.retry` while the client reconnects.
    fn maintain(&mut self) -> Result<()> {
        let group = self.client.context();
        group.store(&self.client);
        group.health.admitted()?;
        if !group.health.is_down() {
            self.next_attempt = None;
            self.outage.over();
        } else if self.next_attempt.is_none_or(|due| due <= Instant::now()) {
            let wait = self.outage.failed(&self.name, &group.health.unreachable())?;
            self.next_attempt = Some(Instant::now() + wait);
        }
        Ok(())
    }

    fn is_consuming(&self) -> bool {
        let group = self.client.context();
        group.membership().assigned && !group.health.is_down()
    }

    /// Whether this member's partitions hold nothing more for it. Quiet alone does not prove that.
    fn is_caught_up(&self) -> KafkaResult<bool> {
        let client = &*self.client;
        let mut ends = edges(client, client.assignment()?, Offset::End, REQUEST_TIMEOUT)?;
        for (partition, end) in &mut ends {
            *end = self
                .ends
                .as_ref()
                .map_or(*end, |fixed| fixed.get(partition).map_or(0, |at| *at.min(end)));
        }
        let positions = offsets_of(&client.position()?);
        if ends.iter().any(|(partition, end)| positions.get(partition).is_some_and(|at| at < end)) {
            return Ok(false);
        }
        // A partition has no position until something is read from it.
        ends.retain(|partition, _| !positions.contains_key(partition));
        if ends.is_empty() {
            return Ok(true);
        }
        let committed = offsets_of(&client.committed_offsets(list_of(&ends), REQUEST_TIMEOUT)?);
        let firsts = edges(client, list_of(&ends), Offset::Beginning, REQUEST_TIMEOUT)?;
        let highs = edges(client, list_of(&ends), Offset::End, REQUEST_TIMEOUT)?;
        Ok(ends.iter().all(|(partition, end)| {
            // The client starts afresh from an offset that lies past the log's end.
            let committed = committed.get(partition).filter(|at| Some(*at) <= highs.get(partition));
            committed.max(firsts.get(partition)).is_some_and(|start| start >= end)
        }))
    }

    /// The client gets over most errors by itself. These it does not.
    fn handle_error(&self, error: &KafkaError) -> Result<()> {
        let code = code_of(error);
        if let Some(denied) = self.client.context().health.denied(code) {
            return Err(denied);
        }
        let cure = match code {
            Code::AutoOffsetReset => {
                "the group has no offset in a partition, or one that retention has removed; set auto_offset_reset to earliest or latest"
            }
            Code::UnknownTopicOrPartition => "a topic is gone; create it, or take it out of topics",
            Code::InconsistentGroupProtocol => {
                "the group's other members assign partitions in another way; use another group_id, or set partition.assignment.strategy in extra_client_config"
            }
            Code::InvalidSessionTimeout => {
                "the brokers do not allow this session.timeout.ms; set another in extra_client_config"
            }
            Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented
            | Code::InvalidMessage => {
                "a batch of records is damaged, or in an unknown format; move the group's offset past it"
            }
            _ if code == Code::Fatal || matches!(error, KafkaError::MessageConsumptionFatal(_)) => {
                "the group has shut this member out; check that no other uses its group.instance.id"
            }
            _ => return Ok(()),
        };
        Err(Error::fatal(format!("cannot read on ({}): {cure}", described(code))))
    }
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

pub fn uncommitted(cause: &str) -> Error {
    Error::fatal(format!(
        "cannot commit the last offsets ({cause}); the next run delivers those rows again"
    ))
}
