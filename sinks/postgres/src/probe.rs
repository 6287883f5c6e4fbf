//! Tells a server that is busy from a link that has stalled, by asking on a second connection.
//!
//! TCP cannot: a proxy or a firewall that drops a connection's data may still acknowledge it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use faucet_common_postgres::{Address, Connected};
use faucet_core::{Error, Link};
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// The least time that the second connection gets for its answer.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);

/// A process id alone could be another session's, after a restart or on another server.
const BACKEND: &str =
    "SELECT pid, backend_start::text FROM pg_stat_activity WHERE pid = pg_backend_pid()";
const ACTIVITY: &str = "SELECT wait_event_type, state_change::text, pg_blocking_pids(pid)
    FROM pg_stat_activity WHERE pid = $1 AND backend_start::text = $2";
const COPIED: &str = "SELECT bytes_processed FROM pg_stat_progress_copy WHERE pid = $1";
const TERMINATE: &str = "SELECT pg_terminate_backend(pid)
    FROM pg_stat_activity WHERE pid = $1 AND backend_start::text = $2";

pub struct Probe {
    address: Address,
    interval: Duration,
    link: Link,
    /// The process id and start time of the session that is watched.
    backend: (i32, String),
    has_ended_it: AtomicBool,
}

#[derive(PartialEq)]
enum Activity {
    Working,
    /// It waits for a lock that these processes hold.
    Blocked(Vec<i32>),
    /// It waits for faucet, in the state that began then, with so many bytes of a `COPY` read.
    Listening(Option<String>, Option<i64>),
    /// The session is gone, or the server does not answer.
    Absent,
    Unknown,
}

impl Probe {
    pub async fn new(
        address: &Address,
        client: &Client,
        deadline: Duration,
        link: &Link,
    ) -> Result<Self, tokio_postgres::Error> {
        let found = client.query_typed(BACKEND, &[]).await?;
        Ok(Self {
            address: address.clone(),
            interval: LONGEST_INTERVAL.min(deadline / 8),
            link: link.clone(),
            backend: found.first().map(|row| (row.get(0), row.get(1))).unwrap_or_default(),
            has_ended_it: AtomicBool::new(false),
        })
    }

    /// Resolves once the answer to a request under way can no longer be expected. With
    /// `is_finite`, the request is known to end, so the server's work on it counts as progress.
    pub async fn stalled(&self, is_finite: bool) -> Error {
        let (server, mut last) = (self.address.server(), Activity::Unknown);
        loop {
            sleep(self.interval).await;
            let patience = self.interval.max(SHORTEST_PATIENCE);
            let activity = timeout(patience, self.look(&last)).await.unwrap_or(Activity::Absent);
            match &activity {
                Activity::Listening(..) | Activity::Absent if activity == last => {
                    return self.stall();
                }
                Activity::Blocked(holders) if activity != last => tracing::warn!(
                    "{server}: waiting for a lock that is held by process {}",
                    Vec::from_iter(holders.iter().map(i32::to_string)).join(", ")
                ),
                Activity::Working if is_finite => self.link.progress(),
                _ => {}
            }
            last = activity;
        }
    }

    /// The true cause of a request's failure, if the probe has ended the session. The server's
    /// farewell can come before [`Self::stalled`] resolves, and blames an administrator.
    pub fn ended_for(&self) -> Option<Error> {
        self.has_ended_it.load(Ordering::Relaxed).then(|| self.stall())
    }

    fn stall(&self) -> Error {
        Error::connection(format!("the connection to {} has stalled", self.address.server()))
    }

    /// Also ends a session that has not moved since `last`, which would otherwise keep its locks.
    async fn look(&self, last: &Activity) -> Activity {
        // A refusal, such as for too many connections, says nothing of the first connection.
        let Ok(Connected { client, .. }) = self.address.connect().await else {
            return Activity::Unknown;
        };
        let Ok(activity) = self.activity(&client).await else { return Activity::Unknown };
        if matches!(activity, Activity::Listening(..)) && activity == *last {
            let (pid, started) = &self.backend;
            let backend = [(pid as _, Type::INT4), (started as _, Type::TEXT)];
            self.has_ended_it.store(true, Ordering::Relaxed);
            let _best_effort = client.query_typed(TERMINATE, &backend).await;
        }
        activity
    }

    async fn activity(&self, client: &Client) -> Result<Activity, tokio_postgres::Error> {
        let (pid, started) = &self.backend;
        let backend = [(pid as _, Type::INT4), (started as _, Type::TEXT)];
        let Some(row) = client.query_typed(ACTIVITY, &backend).await?.pop() else {
            // A standby that answers at the same address would not know the session.
            let standby = client.query_typed("SELECT WHERE pg_is_in_recovery()", &[]).await?;
            return Ok(if standby.is_empty() { Activity::Absent } else { Activity::Unknown });
        };
        Ok(match row.get(0) {
            Some("Lock") => Activity::Blocked(row.get(2)),
            Some("Client") => {
                // The view exists from Postgres 14 on.
                let copied = client.query_typed(COPIED, &backend[..1]).await.unwrap_or_default();
                Activity::Listening(row.get(1), copied.first().map(|row| row.get(0)))
            }
            _ => Activity::Working,
        })
    }
}
