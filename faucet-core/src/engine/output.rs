//! Drives one sink: keeps its window full, and gets it back after a break or a timeout.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::backlog::{Backlog, Group};
use super::feed::Inbox;
use super::run_state::RunState;
use super::verdict::{Flight, Judge};
use super::watchdog::{Wait, Watchdog};
use crate::monitor::LinkState;
use crate::policy::Outage;
use crate::{Error, Monitor, Outcome, Pace, Receipt, Result, Sink};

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
    judge: Judge,
    flights: VecDeque<Flight>,
    /// Flights that timed out, whose true outcome is still to come.
    overdue: VecDeque<Flight>,
    /// Set from a timeout until the sink next answers.
    silent: bool,
    /// The sink needs a reconnect before anything more is written.
    broken: bool,
    cause: Option<Error>,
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
        judge: Judge,
        monitor: &Monitor,
    ) -> Self {
        Self {
            run: Arc::clone(run),
            inbox,
            backlog: Backlog::new(pace),
            watchdog: Watchdog::start(run, judge.title(), monitor),
            judge,
            flights: VecDeque::new(),
            overdue: VecDeque::new(),
            silent: false,
            broken: false,
            cause: None,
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
        while !self.is_done() {
            if let Err(error) = self.step(sink).await {
                self.run.fail(error.at(self.judge.title()));
                break;
            }
        }
        // After a failure, groups already written may yet be confirmed and need no second delivery.
        while !self.flights.is_empty() {
            self.watchdog.set(self.awaited());
            let outcome = oldest(&mut self.flights).await;
            let _already_failed = self.land(outcome);
        }
    }

    fn is_done(&self) -> bool {
        let holds_rows = !self.backlog.is_empty() || self.overdue.iter().any(Flight::holds_rows);
        // A failed run does not wait for a sink to come back.
        let hopeless = self.run.failed.is_cancelled() && (self.cause.is_some() || self.silent);
        self.flights.is_empty() && (hopeless || !(self.inbox.open || holds_rows))
    }

    /// What the sink owes, if anything.
    fn awaited(&self) -> Option<Wait> {
        let is_idle = self.flights.is_empty() && self.overdue.is_empty() && !self.broken;
        (!is_idle || self.backlog.waits_for_sink()).then(|| self.obstacle())
    }

    fn obstacle(&self) -> Wait {
        if self.broken {
            Wait::Reconnect(self.cause.clone())
        } else if self.silent {
            Wait::Answer
        } else if self.backlog.is_under_pressure() {
            Wait::Room
        } else {
            Wait::Write
        }
    }

    async fn step(&mut self, sink: &mut dyn Sink) -> Result<()> {
        // Outcomes first: one of them may say that nothing more should be written.
        while let Some(outcome) = self.flights.front_mut().and_then(|flight| flight.receipt.now()) {
            self.land(outcome)?;
        }
        if self.broken && self.flights.is_empty() && self.overdue.is_empty() {
            return self.reconnect(sink).await;
        }
        let now = Instant::now();
        while self.backlog.wants_more()
            && let Some(records) = self.inbox.next_ready()
        {
            self.backlog.add(records, now);
        }
        match self.next_group(now) {
            Some(group) => self.write(sink, group).await,
            None if self.is_done() => Ok(()),
            None => self.wait(now).await,
        }
    }

    fn next_group(&mut self, now: Instant) -> Option<Group> {
        let in_flight = self.flights.iter().map(|flight| flight.slots.len()).sum();
        let bytes: usize = self.flights.iter().map(|flight| flight.bytes).sum();
        match self.silent {
            _ if bytes >= self.run.limits.max_buffered_bytes => None,
            _ if self.broken || !self.overdue.is_empty() => None,
            // One row at a time finds out whether it is back, so an outage cannot drain the source.
            true if in_flight == 0 => self.backlog.take(1, 0, now),
            true => None,
            false => self.backlog.take(usize::MAX, in_flight, now),
        }
    }

    async fn write(&mut self, sink: &mut dyn Sink, group: Group) -> Result<()> {
        self.watchdog.set(Some(self.obstacle()));
        self.judge.count_resent(group.resent);
        let (records, sent) = (group.records, Instant::now());
        let mut write = pin!(sink.write(Arc::clone(&records)));
        let written = loop {
            tokio::select! {
                biased;
                written = &mut write => break written,
                () = take_in(&mut self.inbox, &mut self.backlog) => {}
            }
        };
        // The groups before it are judged first, and nothing may be written meanwhile.
        self.broken |= written.is_err();
        let receipt =
            written.unwrap_or_else(|error| Receipt::ready(Outcome::broken(records.len(), error)));
        let mut flight = Flight::new(records, group.slots, receipt, sent, group.last_chance);
        flight.bytes = group.bytes;
        self.flights.push_back(flight);
        Ok(())
    }

    async fn wait(&mut self, now: Instant) -> Result<()> {
        self.watchdog.set(self.awaited());
        let due = self.backlog.next_due(now);
        let idle = self.flights.is_empty() && self.overdue.is_empty();
        tokio::select! {
            biased;
            outcome = oldest(&mut self.flights) => self.land(outcome)?,
            outcome = oldest(&mut self.overdue) => self.land_overdue(outcome)?,
            () = take_in(&mut self.inbox, &mut self.backlog) => {}
            () = sleep_until(due.unwrap_or(now)), if due.is_some() => {}
            () = self.run.failed.cancelled(), if !self.run.failed.is_cancelled() => {}
            () = link_down(&mut self.links), if idle => {
                self.broken = true;
                self.cause = Some(Error::connection("the connection was lost"));
            }
        }
        Ok(())
    }

    fn land(&mut self, outcome: Result<Outcome>) -> Result<()> {
        let flight = self.flights.pop_front().expect("the outcome is this flight's");
        self.heed(flight, outcome?)
    }

    fn land_overdue(&mut self, outcome: Result<Outcome>) -> Result<()> {
        let flight = self.overdue.pop_front().expect("the outcome is this flight's");
        self.heed(flight, outcome?)
    }

    fn heed(&mut self, flight: Flight, outcome: Outcome) -> Result<()> {
        let verdict = self.judge.judge(flight, outcome, &mut self.backlog);
        if verdict.answered {
            self.outage.over();
            self.silent = false;
        }
        if verdict.progressed {
            self.monitor.progress();
        }
        self.silent |= verdict.timed_out;
        self.overdue.extend(verdict.overdue);
        self.broken |= verdict.interrupted || verdict.error.is_some();
        match verdict.error {
            Some(error) if !error.is_connection() => Err(error),
            error => {
                self.cause = self.cause.take().or(error);
                Ok(())
            }
        }
    }

    async fn reconnect(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.watchdog.set(self.awaited());
        if let Some(cause) = &self.cause {
            let wait = self.outage.failed(self.judge.title(), cause)?;
            let mut pause = pin!(tokio::time::sleep(wait));
            loop {
                tokio::select! {
                    () = &mut pause => break,
                    () = take_in(&mut self.inbox, &mut self.backlog) => {}
                    () = self.run.failed.cancelled() => {}
                }
                if self.is_done() {
                    return Ok(());
                }
            }
        }
        match sink.reconnect().await {
            Ok(()) => {
                (self.broken, self.cause) = (false, None);
                if self.backlog.is_empty() {
                    self.outage.over();
                    self.monitor.progress();
                }
            }
            Err(error) if error.is_connection() => self.cause = Some(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

async fn oldest(flights: &mut VecDeque<Flight>) -> Result<Outcome> {
    match flights.front_mut() {
        Some(flight) => (&mut flight.receipt).await,
        None => std::future::pending().await,
    }
}

async fn link_down(links: &mut watch::Receiver<Vec<LinkState>>) {
    if links.wait_for(|links| links.contains(&LinkState::Down)).await.is_err() {
        std::future::pending().await
    }
}
