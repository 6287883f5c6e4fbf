//! How many more messages a bounded run may take.
//!
//! A message that is delivered and not wanted goes back marked as redelivered. So the broker is
//! never allowed to send one: each slot of a consumer's window, and each acknowledgement that
//! reopens one, is first granted from here.

use std::collections::HashMap;

/// Half the range is never reached, and leaves room for refunds.
const UNBOUNDED: u64 = u64::MAX / 2;

/// The queue whose depth a message counts against. A parked one counts only against the total.
pub type Account = Option<usize>;

#[derive(Debug, Clone, Copy)]
struct Pool {
    ungranted: u64,
    unreceived: u64,
}

pub struct Quota {
    total: Pool,
    queues: Vec<Pool>,
    /// For each queue that has lost a channel, how many messages are known to be coming again.
    coming_again: HashMap<usize, usize>,
}

impl Quota {
    pub fn new(count: Option<u64>, queues: usize) -> Self {
        let pool = |size| Pool { ungranted: size, unreceived: size };
        Self {
            total: pool(count.unwrap_or(UNBOUNDED).min(UNBOUNDED)),
            queues: vec![pool(UNBOUNDED); queues],
            coming_again: HashMap::new(),
        }
    }

    pub fn has_depth(&self, queue: usize) -> bool {
        self.queues[queue].ungranted < UNBOUNDED / 2
    }

    /// Bounds a queue, once, to what is `ready` in it and what is on its way.
    pub fn set_depth(&mut self, queue: usize, ready: u64) {
        if !self.has_depth(queue) {
            let Pool { ungranted, unreceived } = self.queues[queue];
            let on_its_way = if ready == 0 { 0 } else { unreceived.saturating_sub(ungranted) };
            self.queues[queue] = Pool { ungranted: ready, unreceived: ready + on_its_way };
        }
    }

    pub fn available(&self, account: Account) -> usize {
        let own = account.map_or(UNBOUNDED, |queue| self.queues[queue].ungranted);
        self.total.ungranted.min(own).try_into().unwrap_or(usize::MAX)
    }

    /// Grants up to `wanted` deliveries.
    pub fn grant(&mut self, account: Account, wanted: usize) -> usize {
        let granted = wanted.min(self.available(account));
        self.update(account, |pool| pool.ungranted -= granted as u64);
        granted
    }

    /// Takes back grants that will not be used.
    pub fn refund(&mut self, account: Account, unused: usize) {
        self.update(account, |pool| pool.ungranted += unused as u64);
    }

    pub fn received(&mut self, account: Account, messages: usize) {
        self.update(account, |pool| {
            pool.unreceived = pool.unreceived.saturating_sub(messages as u64)
        });
    }

    /// Counts messages that came without a grant.
    pub fn take(&mut self, messages: usize) {
        self.grant(None, messages);
        self.received(None, messages);
    }

    /// These were received, but are still to be taken.
    pub fn returned(&mut self, account: Account, messages: usize) {
        self.refund(account, messages);
        self.update(account, |pool| pool.unreceived += messages as u64);
        if let Some(queue) = account {
            *self.coming_again.entry(queue).or_default() += messages;
        }
    }

    /// Acknowledgements can be lost with their connection. Their messages then come again too, and
    /// must not take the place of others in the depth that a static run set out to take.
    pub fn redelivered(&mut self, queue: usize, messages: usize) {
        let Some(expected) = self.coming_again.get_mut(&queue) else { return };
        let unexpected = messages.saturating_sub(*expected) as u64;
        *expected = expected.saturating_sub(messages);
        self.queues[queue].ungranted += unexpected;
        self.queues[queue].unreceived += unexpected;
    }

    pub fn is_met(&self, account: Account) -> bool {
        self.total.unreceived == 0
            || account.is_some_and(|queue| self.queues[queue].unreceived == 0)
    }

    pub fn is_met_for_every_queue(&self) -> bool {
        self.queues.iter().all(|pool| pool.unreceived == 0)
    }

    fn update(&mut self, account: Account, change: impl Fn(&mut Pool)) {
        change(&mut self.total);
        if let Some(queue) = account {
            change(&mut self.queues[queue]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_acknowledgements_do_not_shorten_a_static_run() {
        let mut quota = Quota::new(None, 1);
        quota.set_depth(0, 10);
        let take = |quota: &mut Quota, messages| {
            let granted = quota.grant(Some(0), messages);
            quota.received(Some(0), granted);
        };
        take(&mut quota, 6);
        quota.returned(Some(0), 2);
        quota.redelivered(0, 5);
        take(&mut quota, 5);
        assert_eq!(quota.available(Some(0)), 4);
    }
}
