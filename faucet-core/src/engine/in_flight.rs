//! The groups that a sink has taken and not yet answered for.

use std::future::{Ready, ready};

use futures_util::future::{Join, join};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::backlog::Group;
use crate::{Outcome, Receipt, Result};

/// A group that has been written.
pub struct Write {
    pub group: Group,
    pub sent: Instant,
    /// After a timeout, what each row awaits of the late receipt.
    pub overdue: Option<Vec<Overdue>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overdue {
    No,
    /// It timed out, and its next attempt waits: a late confirm makes that needless.
    Held,
    /// It timed out on its last attempt, so a late word only shows that the sink is back.
    GivenUp,
}

impl Write {
    fn unsettled(&self) -> usize {
        let held = |rows: &Vec<Overdue>| rows.iter().filter(|row| **row == Overdue::Held).count();
        self.overdue.as_ref().map_or(self.group.slots.len(), held)
    }
}

pub type Resolved = Vec<(Write, Result<Outcome>)>;

#[derive(Default)]
pub struct InFlight {
    receipts: FuturesUnordered<Join<Ready<Write>, Receipt>>,
    rows: usize,
    bytes: usize,
}

impl InFlight {
    pub fn push(&mut self, write: Write, receipt: Receipt) {
        self.rows += write.unsettled();
        self.bytes += write.group.bytes;
        self.receipts.push(join(ready(write), receipt));
    }

    pub fn is_empty(&self) -> bool {
        self.receipts.is_empty()
    }

    /// How many rows wait for a receipt to settle them.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Waits until some receipts have resolved. It is safe to cancel.
    pub async fn resolved(&mut self) -> Resolved {
        match self.receipts.next().await {
            Some(first) => self.with_others(vec![first]),
            None => std::future::pending().await,
        }
    }

    pub fn resolved_now(&mut self) -> Resolved {
        self.with_others(Vec::new())
    }

    /// All that have resolved, oldest first: a sink that answers in order is settled in order.
    fn with_others(&mut self, mut resolved: Resolved) -> Resolved {
        let next = || tokio::task::unconstrained(self.receipts.next()).now_or_never().flatten();
        resolved.extend(std::iter::from_fn(next));
        resolved.sort_by_key(|(write, _)| write.group.slots[0].turn);
        for (write, _) in &resolved {
            self.rows -= write.unsettled();
            self.bytes -= write.group.bytes;
        }
        resolved
    }
}
