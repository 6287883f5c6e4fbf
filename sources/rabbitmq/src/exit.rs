//! When a task may end. An exit spends a delivery of every message held, and the next run spends
//! another, so a task with messages at risk keeps the process up until they are parked.

use std::time::{Duration, Instant};

use faucet_core::{Error, ExitHold, Result};

use crate::examine::rights;
use crate::shared::Shared;
use crate::subscription::Subscription;

/// How long a closed task waits for the broker in silence. An abandoned run allows little more.
const PATIENCE: Duration = Duration::from_secs(3);
const LOG_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Exit {
    /// When its patience ends, once it is closed.
    deadline: Option<Instant>,
    logged_at: Option<Instant>,
    hold: Option<ExitHold>,
}

impl Exit {
    pub fn close(&mut self) {
        self.deadline = Some(Instant::now() + PATIENCE);
    }

    /// Call it now and then, once no more messages are wanted.
    pub fn is_due(&mut self, subscriptions: &[Subscription], shared: &Shared) -> bool {
        let (exit, risk) = (&shared.context.exit, describe_risk(subscriptions));
        self.hold = risk.as_ref().map(|_| self.hold.take().unwrap_or_else(|| exit.hold()));
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let Some(risk) = risk else {
            let is_live = subscriptions.iter().any(|each| each.consumer.is_live());
            return is_late || (self.deadline.is_some() && !is_live);
        };
        if is_late
            && !exit.is_requested()
            && self.logged_at.is_none_or(|at| at.elapsed() > LOG_INTERVAL)
        {
            self.logged_at = Some(Instant::now());
            tracing::error!(
                "{}: {risk}; staying up until they can be, since each restart uses up one of their deliveries; mend the sink before you restart faucet",
                shared.name()
            );
        }
        is_late && exit.is_requested()
    }

    /// An error if messages are left at risk.
    pub fn result(subscriptions: &[Subscription]) -> Result<()> {
        describe_risk(subscriptions).map_or(Ok(()), |risk| {
            Err(Error::fatal(format!(
                "{risk}; they have spent another delivery, and the broker drops any that is past its limit; mend the sink before the next run"
            )))
        })
    }
}

fn describe_risk(subscriptions: &[Subscription]) -> Option<String> {
    let Subscription { name, parking_failure, .. } =
        subscriptions.iter().find(|each| each.consumer.at_risk() > 0)?;
    let count: usize = subscriptions.iter().map(|each| each.consumer.at_risk()).sum();
    let cause = parking_failure
        .as_ref()
        .map_or("the broker has not confirmed them".to_owned(), Error::to_string);
    Some(format!(
        "{count} messages of queue {name:?} may be near its delivery limit and are not parked: {cause}; {}",
        rights(name)
    ))
}
