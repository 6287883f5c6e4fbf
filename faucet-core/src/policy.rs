//! The settings that say how much a run holds and how it meets failure.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
pub use faucet_record::{Limits, Seconds};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Error, Result};

/// What happens when a row or a connection fails.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resilience {
    /// Resubmit rows whose error may pass. Without this block a failed row goes to the DLQ at
    /// once, and with no DLQ it stops the run.
    pub poison: Option<Poison>,
    /// The waits between reconnects and between resubmits.
    pub retry: Retry,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Poison {
    /// How often a row is sent, counting the first time.
    #[schemars(range(min = 1))]
    pub max_row_attempts: u32,
    /// What becomes of a row that has failed for good.
    pub action: Action,
}

impl Default for Poison {
    fn default() -> Self {
        Self { max_row_attempts: 3, action: Action::Dlq }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Write it to `pipeline.dlq`.
    Dlq,
    /// Discard it. This waives the delivery promise.
    Drop,
    /// Leave it at its source and stop the run.
    Fail,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// How the wait grows.
    pub backoff: Growth,
    /// The first wait.
    pub base_ms: u32,
    /// The longest wait.
    pub max_ms: u32,
    /// Lengthen each wait by chance, so that many processes do not retry in step.
    pub jitter: bool,
    /// Fail the run after this many reconnects in a row.
    #[schemars(range(min = 1))]
    pub max_attempts: Option<u32>,
    /// Fail the run after an outage this long, or when a sink makes no progress for this long.
    pub give_up_after_secs: Seconds,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Growth {
    /// Double it each time.
    Exponential,
    /// Always wait `base_ms`.
    Fixed,
    /// Do not wait.
    None,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            backoff: Growth::Exponential,
            base_ms: 200,
            max_ms: 30_000,
            jitter: true,
            max_attempts: None,
            give_up_after_secs: Seconds::new(600),
        }
    }
}

impl Retry {
    /// The wait after the given number of failures, from 1.
    pub fn delay(&self, failures: u32) -> Duration {
        let factor = match self.backoff {
            Growth::Exponential => 2.0,
            Growth::Fixed => 1.0,
            Growth::None => return Duration::ZERO,
        };
        let longest = Duration::from_millis(self.max_ms.into());
        let waits = ExponentialBuilder::new()
            .with_factor(factor)
            .with_min_delay(Duration::from_millis(self.base_ms.into()))
            .with_max_delay(longest)
            .without_max_times();
        let waits = if self.jitter { waits.with_jitter() } else { waits };
        waits
            .build()
            .nth(failures.clamp(1, 33) as usize - 1)
            .map_or(longest, |wait| wait.min(longest))
    }

    /// How long a sink may be waited for without progress. A `give_up_after_secs` of 0 rules out
    /// retries, but a write still needs time.
    pub fn progress_deadline(&self) -> Duration {
        Some(self.give_up_after_secs.0)
            .filter(|deadline| !deadline.is_zero())
            .unwrap_or(Duration::from_secs(60))
    }

    pub fn outage(self) -> Outage {
        Outage { retry: self, failures: 0, since: None }
    }

    pub(crate) fn gave_up(&self, cause: impl std::fmt::Display) -> Error {
        Error::fatal(format!(
            "{cause}; gave up after {} with no progress (resilience.retry.give_up_after_secs)",
            self.give_up_after_secs
        ))
    }
}

/// Counts the failures of one connection since it last worked.
#[derive(Debug, Clone)]
pub struct Outage {
    retry: Retry,
    failures: u32,
    since: Option<Instant>,
}

impl Outage {
    /// Logs the failure under `who` and says how long to wait before the next try, or gives up.
    /// It is for those who cannot await [`Self::reconnect`].
    pub fn failed(&mut self, who: &str, cause: &Error) -> Result<Duration> {
        let since = *self.since.get_or_insert_with(Instant::now);
        let left = self.retry.give_up_after_secs.0.saturating_sub(since.elapsed());
        if left.is_zero() {
            return Err(self.retry.gave_up(cause));
        }
        if let Some(most) = self.retry.max_attempts.filter(|most| self.failures >= *most) {
            return Err(Error::fatal(format!(
                "{cause}; gave up after {most} reconnects (resilience.retry.max_attempts)"
            )));
        }
        self.failures = self.failures.saturating_add(1);
        let wait = self.retry.delay(self.failures).min(left);
        tracing::warn!("{who}: {cause}; trying again in {:.1} s", wait.as_secs_f64());
        Ok(wait)
    }

    /// Waits out the outage that `cause` began: backs off and tries again, until `attempt` on
    /// `client` succeeds or fails with anything but a connection error. The outage goes on until
    /// [`Self::over`], since a connection that breaks at once has not worked.
    pub async fn reconnect<C: ?Sized, T>(
        &mut self,
        who: &str,
        mut cause: Error,
        client: &mut C,
        attempt: impl Fn(&mut C) -> BoxFuture<'_, Result<T>>,
    ) -> Result<T> {
        while cause.is_connection() {
            tokio::time::sleep(self.failed(who, &cause)?).await;
            match attempt(client).await {
                Err(error) => cause = error,
                done => return done,
            }
        }
        Err(cause)
    }

    pub fn over(&mut self) {
        *self = self.retry.outage();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest() {
        let retry = Retry { jitter: false, ..Retry::default() };
        let waits = [1, 2, 3, 9, u32::MAX]
            .map(|failures| (retry.delay(failures).as_secs_f64() * 1e3).round());
        assert_eq!(waits, [200.0, 400.0, 800.0, 30_000.0, 30_000.0]);
    }
}
