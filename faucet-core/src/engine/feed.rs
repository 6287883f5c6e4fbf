//! The way in to a sink or a stateful step.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

use crate::claim::Claimed;
use crate::tap::TapPoint;

/// How many sends the senders may be ahead of the receiver.
const SLOTS: usize = 2;

/// Sending never waits, so that all receivers get their records before any is waited for.
#[derive(Clone)]
pub struct Feed {
    sender: mpsc::UnboundedSender<Vec<Claimed>>,
    slots: Arc<Semaphore>,
    tap: TapPoint,
}

pub struct Inbox {
    receiver: mpsc::UnboundedReceiver<Vec<Claimed>>,
    slots: Arc<Semaphore>,
    /// False once every feed is dropped and all is received.
    pub open: bool,
}

pub fn channel(tap: TapPoint) -> (Feed, Inbox) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let slots = Arc::new(Semaphore::new(SLOTS));
    (Feed { sender, slots: Arc::clone(&slots), tap }, Inbox { receiver, slots, open: true })
}

impl Feed {
    /// Gives whether it sent any. A receiver that has ended has failed the run, and the records
    /// stay unsettled.
    pub fn send(&self, records: Vec<Claimed>) -> bool {
        self.tap.offer(records.iter().map(|claimed| &claimed.record));
        !records.is_empty() && self.sender.send(records).is_ok()
    }

    /// Waits, after a send, until the receiver is not far behind.
    pub async fn room(&self) {
        if let Ok(slot) = self.slots.acquire().await {
            slot.forget();
        }
    }
}

impl Inbox {
    /// The next records, or none at the end.
    pub async fn next(&mut self) -> Vec<Claimed> {
        let records = self.receiver.recv().await;
        self.open = records.is_some();
        self.slots.add_permits(1);
        records.unwrap_or_default()
    }

    pub fn next_ready(&mut self) -> Option<Vec<Claimed>> {
        self.receiver.try_recv().ok().inspect(|_| self.slots.add_permits(1))
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.slots.close();
    }
}
