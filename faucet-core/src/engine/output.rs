//! Drives one sink: keeps its window full, and gets it back after a break or a timeout.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::watch;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until};

use super::backlog::{Backlog, Group};
use super::feed::Inbox;
use super::held::HeldGroup;
use super::in_flight::{InFlight, Resolved, Write};
use super::run_state::RunState;
use super::settle::Settler;
use super::watchdog::{Wait, Watchdog};
use crate::monitor::LinkState;
use crate::policy::Outage;
use crate::{Error, Monitor, Outcome, Pace, Receipt, Result, Sink};

/// A sink that keeps asking for a pause that is over already must not spin.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// Moves in one batch. It never resolves while the backlog is full or no more can come.
async fn take_in(inbox: &mut Inbox, backlog: &mut Backlog) {
    if !inbox.open || !backlog.wants_more() {
        return std::future::pending().await;
    }
    backlog.add(inbox.next().await, Instant::now());
}

pub struct Writer {
    run: Arc<RunState>,
    inbox: Inbox,
    backlog: Backlog,
    settler: Settler,
    in_flight: InFlight,
    /// Writes that timed out, whose true outcome is still to come.
    overdue: InFlight,
    /// Set from a timeout until the sink next answers.
    silent: bool,
    /// The sink needs a reconnect before anything more is written.
    broken: bool,
    cause: Option<Error>,
    /// The sink has failed the run, or has left its rows in a stop.
    failed: bool,
    /// When the pause that the sink asked for ends. It stays set until the next write.
    resume_at: Option<Instant>,
    /// Something was written since the last flush.
    unflushed: bool,
    flush_requested: bool,
    flush_requests: watch::Receiver<()>,
    outage: Outage,
    links: watch::Receiver<Vec<LinkState>>,
    monitor: Monitor,
    watchdog: Watchdog,
}

impl Writer {
    pub fn new(
        run: &Arc<RunState>,
        inbox: Inbox,
        pace: Pace,
        settler: Settler,
        monitor: &Monitor,
    ) -> Self {
        Self {
            run: Arc::clone(run),
            inbox,
            backlog: Backlog::new(pace),
            watchdog: Watchdog::start(run, settler.title(), monitor),
            settler,
            in_flight: InFlight::default(),
            overdue: InFlight::default(),
            silent: false,
            broken: false,
            cause: None,
            failed: false,
            resume_at: None,
            unflushed: false,
            flush_requested: false,
            flush_requests: run.flush.subscribe(),
            outage: run.resilience.retry.outage(),
            links: monitor.links(),
            monitor: monitor.clone(),
        }
    }

    pub async fn write_all(mut self, sink: &mut dyn Sink) {
        let expired = self.watchdog.expired.clone();
        expired.run_until_cancelled(self.write_until_done(sink)).await;
    }

    async fn write_until_done(&mut self, sink: &mut dyn Sink) {
        loop {
            // Outcomes first: one of them may say that nothing more should be written.
            let resolved = self.in_flight.resolved_now();
            self.settle(resolved);
            while let Some(durable) = unconstrained(self.settler.held.durable()).now_or_never() {
                self.settle_held(durable);
            }
            let now = Instant::now();
            while self.backlog.wants_more()
                && let Some(records) = self.inbox.next_ready()
            {
                self.backlog.add(records, now);
            }
            if self.is_done() {
                return;
            } else if self.broken && self.is_idle() {
                self.reconnect(sink).await;
            } else if let Some(group) = self.next_group(now) {
                self.write(sink, group).await;
            } else if self.needs_flush() {
                self.flush(sink).await;
            } else {
                self.wait(now).await;
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.overdue.is_empty()
    }

    fn is_out_of_memory(&self) -> bool {
        self.in_flight.bytes() >= self.run.limits.max_buffered_bytes
    }

    /// Even after a failure, groups already written may be confirmed and need no second delivery.
    fn is_done(&self) -> bool {
        let holds_rows =
            !self.backlog.is_empty() || self.overdue.rows() > 0 || !self.settler.held.is_empty();
        // A failed run does not wait for a sink to come back.
        let is_away = self.cause.is_some() || self.silent || self.resume_at.is_some();
        let hopeless = self.failed || (is_away && self.run.failed.is_cancelled());
        self.in_flight.is_empty() && (hopeless || !(self.inbox.open || holds_rows))
    }

    /// Whether rows that the sink may be holding back would be waited for in vain.
    fn needs_flush(&self) -> bool {
        let has_ended = !self.inbox.open && !self.backlog.waits_for_sink();
        let waits_for_all = self.broken || self.silent || self.backlog.is_under_pressure();
        let is_wanted =
            self.flush_requested || self.is_out_of_memory() || has_ended || waits_for_all;
        is_wanted && self.unflushed && !(self.in_flight.is_empty() && self.settler.held.is_empty())
    }

    /// What the sink owes, if anything.
    fn awaited(&self) -> Option<Wait> {
        let owes_held = !self.unflushed && !self.settler.held.is_empty();
        (!self.is_idle() || self.broken || owes_held || self.backlog.waits_for_sink())
            .then(|| self.obstacle())
    }

    fn obstacle(&self) -> Wait {
        if self.broken {
            Wait::Reconnect(self.cause.clone())
        } else if self.silent {
            Wait::Answer
        } else if self.resume_at.is_some() {
            Wait::Pause
        } else if self.backlog.is_under_pressure() {
            Wait::Room
        } else {
            Wait::Write
        }
    }

    fn next_group(&mut self, now: Instant) -> Option<Group> {
        let is_paused = self.resume_at.is_some_and(|resume_at| now < resume_at);
        match self.silent {
            _ if self.is_out_of_memory() => None,
            _ if self.broken || is_paused || !self.overdue.is_empty() => None,
            // One row at a time finds out whether it is back, so an outage cannot drain the source.
            true if self.in_flight.is_empty() => self.backlog.take(1, 0, now),
            true => None,
            false => self.backlog.take(usize::MAX, self.in_flight.rows(), now),
        }
    }

    async fn write(&mut self, sink: &mut dyn Sink, group: Group) {
        self.settler.count_resent(group.resent);
        self.watchdog.set(Some(self.obstacle()));
        (self.resume_at, self.unflushed) = (None, true);
        let sent = Instant::now();
        let written = self.during(sink.write(Arc::clone(&group.records))).await;
        self.broken |= written.is_err();
        let receipt = written.unwrap_or_else(|error| Receipt::ready(Outcome::broken(error)));
        self.in_flight.push(Write { group, sent, overdue: None }, receipt);
    }

    async fn flush(&mut self, sink: &mut dyn Sink) {
        self.watchdog.set(Some(self.obstacle()));
        self.unflushed = false;
        // The request is also for the rows that did not fit in the window.
        self.flush_requested &= self.backlog.waits_for_sink();
        if let Err(error) = self.during(sink.flush()).await {
            self.break_off(error);
        }
    }

    /// Takes in rows and settles earlier writes while the sink is busy with a call.
    async fn during<T>(&mut self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        loop {
            tokio::select! {
                biased;
                result = &mut call => return result,
                resolved = self.in_flight.resolved() => self.settle(resolved),
                durable = self.settler.held.durable() => self.settle_held(durable),
                () = take_in(&mut self.inbox, &mut self.backlog) => {}
            }
        }
    }

    async fn wait(&mut self, now: Instant) {
        self.watchdog.set(self.awaited());
        let due = self.resume_at.filter(|at| now < *at).or_else(|| self.backlog.next_due(now));
        let idle = self.is_idle() && self.settler.held.is_empty();
        tokio::select! {
            biased;
            resolved = self.in_flight.resolved() => self.settle(resolved),
            resolved = self.overdue.resolved() => self.settle(resolved),
            durable = self.settler.held.durable() => self.settle_held(durable),
            () = take_in(&mut self.inbox, &mut self.backlog) => {}
            Ok(()) = self.flush_requests.changed() => self.flush_requested = true,
            () = sleep_until(due.unwrap_or(now)), if due.is_some() => {}
            () = self.run.failed.cancelled(), if !self.run.failed.is_cancelled() => {}
            () = link_down(&mut self.links), if idle => {
                self.break_off(Error::connection("the connection was lost"));
            }
        }
    }

    fn settle(&mut self, resolved: Resolved) {
        for (mut write, outcome) in resolved {
            let mut outcome = outcome.unwrap_or_else(Outcome::broken);
            if let Some((ended, rest)) = outcome.part.take() {
                let group = write.group.part(&ended, false);
                self.in_flight.push(Write { group, sent: write.sent, overdue: None }, rest);
                write.group = write.group.part(&ended, true);
            }
            self.settler.count_resent(outcome.retried);
            self.broken |= outcome.is_interrupted();
            let resume_at = outcome.resume_at.map(|at| at.max(Instant::now() + SHORTEST_PAUSE));
            self.resume_at = self.resume_at.max(resume_at);
            let health = self.settler.settle(write, outcome, &mut self.backlog);
            if !self.settler.held.is_empty() {
                // Held rows have given their memory back. A reader that still lacks some asks again.
                self.flush_requests.mark_unchanged();
                self.flush_requested = false;
            }
            if health.answered {
                self.outage.over();
                self.silent = false;
            }
            if health.progressed {
                self.monitor.progress();
            }
            self.silent |= health.timed_out;
            if let Some((write, late)) = health.overdue {
                self.overdue.push(write, late);
            }
            if let Some(error) = health.error {
                self.break_off(error);
            }
        }
    }

    fn settle_held(&mut self, durable: Result<HeldGroup>) {
        match durable {
            Ok(group) => {
                self.settler.deliver_held(&group);
                self.monitor.progress();
            }
            Err(error) => self.break_off(error),
        }
    }

    /// Stops writing: until a reconnect after a connection error, and for good after any other.
    fn break_off(&mut self, error: Error) {
        self.broken = true;
        if error.is_connection() {
            self.cause.get_or_insert(error);
        } else {
            self.failed = true;
            self.run.fail(error.at(self.settler.title()));
        }
    }

    async fn reconnect(&mut self, sink: &mut dyn Sink) {
        if self.cause.is_none() && self.resume_at.is_none() {
            if self.run.may_leave.is_cancelled() {
                self.failed = true;
                return self.run.leave_the_rest();
            }
            self.break_off(Error::connection("it left rows unconfirmed and gave no cause"));
        }
        self.watchdog.set(self.awaited());
        let reconnected = match self.cause.clone() {
            Some(cause) => self.wait_out(cause, sink).await,
            // The pause that the sink asked for stands in for the backoff.
            None => Some(sink.reconnect().await),
        };
        match reconnected {
            Some(Ok(())) => {
                (self.broken, self.cause) = (false, None);
                if self.backlog.is_empty() {
                    self.outage.over();
                    self.monitor.progress();
                }
            }
            Some(Err(error)) => self.break_off(error),
            None => {}
        }
    }

    /// Reconnects with backoff. `None` if the sink is no longer needed.
    async fn wait_out(&mut self, cause: Error, sink: &mut dyn Sink) -> Option<Result<()>> {
        let (title, mut client) = (self.settler.title(), (sink, &self.watchdog));
        let mut attempts =
            pin!(self.outage.reconnect(title, cause, &mut client, |(sink, watchdog)| {
                let note = |cause: &Error| watchdog.set(Some(Wait::Reconnect(Some(cause.clone()))));
                Box::pin(sink.reconnect().inspect_err(note))
            }));
        while self.inbox.open || !self.backlog.is_empty() {
            tokio::select! {
                reconnected = &mut attempts => return Some(reconnected),
                () = take_in(&mut self.inbox, &mut self.backlog) => {}
                () = self.run.failed.cancelled() => break,
            }
        }
        None
    }
}

async fn link_down(links: &mut watch::Receiver<Vec<LinkState>>) {
    if links.wait_for(|links| links.contains(&LinkState::Down)).await.is_err() {
        std::future::pending().await
    }
}
