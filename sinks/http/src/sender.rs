//! The task that sends the rows: within its concurrency and rate, and not while the endpoint is
//! paused.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use faucet_common_http::{Answer, Caller, Meaning, StatusCounters};
use faucet_core::policy::{Outage, Poison};
use faucet_core::{
    Error, ErrorKind, Link, Monitor, Outcome, Record, Reporter, Result, RowError, SinkContext,
    Template,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until, timeout};

use crate::HttpSink;
use crate::encoder::Encoder;
use crate::receipts::Receipts;
use crate::schedule::{End, Row, Schedule, Verdict};

/// The status has said all that matters, so a longer or slower body costs only its connection.
const ANSWER_BYTES: usize = 64 << 10;
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
/// How long a sink that has failed waits for the requests that are under way.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
const LAST_ANSWERS_IN_A_STOP: Duration = Duration::from_secs(12);
/// This much of the time already past may be used, so that late timers do not lower the rate.
const CATCH_UP: Duration = Duration::from_millis(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(30);
/// If more rows than this wait while none succeeds, the endpoint is at fault and not one of them.
const MOST_SUSPECTS: u64 = 256;

type Write = (Arc<[Record]>, Reporter);
/// A write's records, and an index in them.
type Item = (Arc<[Record]>, usize);

/// What requests share while they are under way.
struct Endpoint {
    caller: Caller,
    encoder: Encoder,
}

struct Attempt {
    row: Row<Item>,
    /// How many pauses had begun before it was sent.
    pauses: u64,
    result: Result<Result<Answer>, RowError>,
}

/// What the last request said of the endpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Well,
    /// It failed a row, which may be that row's fault.
    InDoubt,
    Down,
}

pub struct Sender {
    endpoint: Arc<Endpoint>,
    config: HttpSink,
    order_key: Option<Template>,
    hasher: RandomState,
    schedule: Schedule<Item>,
    receipts: Receipts,
    interval: Duration,
    next_request: Instant,
    paused_until: Instant,
    pauses: u64,
    outage: Outage,
    health: Health,
    /// Whether a source would turn away new rows, and so every witness, if this sink seemed stuck.
    has_listener: bool,
    next_log: Instant,
    monitor: Monitor,
    link: Link,
    statuses: StatusCounters,
}

impl Endpoint {
    async fn attempt(&self, row: Row<Item>, pauses: u64) -> Attempt {
        let (records, index) = &row.item;
        let result = match self.encoder.request(&self.caller, &records[*index], row.turn) {
            Ok(request) => Ok(self.caller.call(request, ANSWER_BYTES, ANSWER_PATIENCE).await),
            Err(error) => Err(error),
        };
        Attempt { row, pauses, result }
    }
}

impl Sender {
    pub fn new(config: &HttpSink, caller: Caller, context: &SinkContext) -> Result<Self> {
        let SinkContext { upstream, retry, monitor, .. } = context;
        let attempts = upstream.max_row_attempts.unwrap_or(Poison::default().max_row_attempts);
        let (link, now) = (monitor.link(), Instant::now());
        link.up();
        let interval = config.requests_per_second.map(|rate| Duration::from_secs_f64(1.0 / rate));
        Ok(Self {
            endpoint: Arc::new(Endpoint { caller, encoder: Encoder::new(config, upstream)? }),
            config: config.clone(),
            order_key: config.order_key().map_err(Error::config)?,
            hasher: RandomState::new(),
            schedule: Schedule::new(*retry, attempts),
            receipts: Receipts::default(),
            interval: interval.unwrap_or_default(),
            next_request: now,
            paused_until: now,
            pauses: 0,
            outage: retry.outage(),
            health: Health::Well,
            has_listener: upstream.sources.iter().any(|source| source.listens),
            next_log: now,
            monitor: monitor.clone(),
            link,
            statuses: StatusCounters::new(monitor),
        })
    }

    /// Once `may_leave` has resolved it begins no more rows, unless the endpoint is down: a stop
    /// should not hide that.
    pub async fn run(mut self, mut inbox: UnboundedReceiver<Write>, may_leave: impl Future) {
        let (mut may_leave, mut is_leaving) = (pin!(may_leave), false);
        let endpoint = Arc::clone(&self.endpoint);
        let (mut running, mut alarm) = (FuturesUnordered::new(), pin!(sleep_until(Instant::now())));
        let mut error = loop {
            if is_leaving && self.health != Health::Down {
                break None;
            }
            let now = Instant::now();
            while running.len() < self.config.concurrency
                && let Some(row) = self.next_row(now)
            {
                running.push(endpoint.attempt(row, self.pauses));
            }
            if self.receipts.due().is_some_and(|due| due <= now) {
                self.receipts.report_ended();
            }
            let start = self.next_start(now).filter(|_| running.len() < self.config.concurrency);
            let due = start.into_iter().chain(self.receipts.due()).min();
            if let Some(due) = due.filter(|due| *due != alarm.deadline()) {
                alarm.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                _ = &mut may_leave, if !is_leaving => is_leaving = true,
                write = inbox.recv() => match write {
                    Some(write) => self.accept(write, now),
                    None => return,
                },
                Some(attempt) = running.next() => if let Err(error) = self.judge(attempt) {
                    break Some(error);
                },
                () = &mut alarm, if due.is_some() => {}
            }
        };
        // What the endpoint still accepts need not be sent again by the next run.
        let patience = if error.is_some() { LAST_ANSWERS } else { LAST_ANSWERS_IN_A_STOP };
        let last_answers = async {
            while let Some(attempt) = running.next().await {
                let judged = self.judge(attempt);
                error = error.take().or(judged.err());
            }
        };
        let _too_slow = timeout(patience, last_answers).await;
        drop(running);
        let rest = || Outcome::default().interrupted([], error.clone());
        self.receipts.break_off(rest);
        while let Some((_, reporter)) = inbox.recv().await {
            reporter.report(rest());
        }
    }

    fn accept(&mut self, (records, reporter): Write, now: Instant) {
        let first = self.receipts.open(records.len(), reporter);
        for ((index, record), turn) in records.iter().enumerate().zip(first..) {
            match self.key_of(record) {
                Ok(key) => self.schedule.add((Arc::clone(&records), index), turn, key),
                Err(error) => self.receipts.end(turn, Err(error.at("order_key")), now),
            }
        }
    }

    /// Two keys with one hash only wait for each other.
    fn key_of(&self, record: &Record) -> Result<Option<u64>, RowError> {
        match &self.order_key {
            _ if self.config.concurrency == 1 => Ok(Some(0)),
            Some(key) => {
                Ok(Some(self.hasher.hash_one(key.render(&record.view(), ErrorKind::Route)?)))
            }
            None => Ok(None),
        }
    }

    fn next_row(&mut self, now: Instant) -> Option<Row<Item>> {
        if now < self.paused_until.max(self.next_request) {
            return None;
        }
        let row = self.schedule.take(now)?;
        if !self.interval.is_zero() {
            self.next_request = self.next_request.max(now - CATCH_UP) + self.interval;
        }
        if row.is_retry {
            self.receipts.count_retry();
        }
        Some(row)
    }

    /// When to look again for a row to send.
    fn next_start(&self, now: Instant) -> Option<Instant> {
        let start = self.schedule.next_due(now)?.max(self.paused_until).max(self.next_request);
        // A wait for the user's own rate is no stall, however long. Nor is one for a sender's next row.
        let is_by_design = match self.health {
            Health::Well => now < self.next_request,
            Health::InDoubt => self.has_listener && self.receipts.open_rows() <= MOST_SUSPECTS,
            Health::Down => false,
        };
        if is_by_design {
            self.monitor.progress();
            return Some(start.min(now + LONGEST_SLEEP));
        }
        Some(start)
    }

    /// An error ends the sink.
    fn judge(&mut self, Attempt { row, pauses, result }: Attempt) -> Result<()> {
        let (now, endpoint) = (Instant::now(), Arc::clone(&self.endpoint));
        let (caller, mut problem) = (&endpoint.caller, None);
        let verdict = match result {
            Err(error) => {
                problem = Some(error);
                Verdict::Rejected
            }
            Ok(Err(error)) if error.is_connection() => self.pause(error, None, pauses, now)?,
            Ok(Err(error)) => return Err(error),
            Ok(Ok(answer)) => {
                self.statuses.count(answer.status);
                let rejected =
                    || Some(RowError::new(ErrorKind::Rejected, caller.describe(&answer)));
                let cause = || Error::connection(caller.describe(&answer));
                match self.config.meaning(answer.status, caller.url.is_fixed()) {
                    Meaning::Delivered => self.is_up(None, Verdict::Delivered),
                    Meaning::Rejected => {
                        problem = rejected();
                        self.is_up(None, Verdict::Rejected)
                    }
                    Meaning::Retry => {
                        problem = rejected();
                        if now >= self.next_log {
                            self.next_log = now + LOG_INTERVAL;
                            let node = self.monitor.name();
                            tracing::warn!("{node}: {}; the row may be sent again", cause());
                        }
                        self.is_up(Some(cause()), Verdict::Failed)
                    }
                    Meaning::Outage => self.pause(cause(), answer.retry_after, pauses, now)?,
                    Meaning::Fatal => return Err(caller.refusal(&answer)),
                }
            }
        };
        self.schedule.judge(row, verdict, now);
        while let Some(end) = self.schedule.ended.pop_front() {
            let (turn, error) = match end {
                End::Judged(turn) => (turn, problem.take()),
                End::Delivered(turn) => (turn, None),
                End::Blamed(turn, times) => {
                    let blame = format!("it failed {times} times while other rows succeeded");
                    (turn, problem.take().map(|error| error.at(blame)))
                }
            };
            self.receipts.end(turn, error.map_or(Ok(()), Err), now);
        }
        Ok(())
    }

    /// The endpoint has answered. `trouble` is what it said, unless that ended the row.
    fn is_up(&mut self, trouble: Option<Error>, verdict: Verdict) -> Verdict {
        if self.health != Health::Well || trouble.is_some() {
            self.health = if trouble.is_some() { Health::InDoubt } else { Health::Well };
            self.monitor.set_obstacle(trouble);
            self.outage.over();
            self.link.up();
        }
        verdict
    }

    /// Requests that were under way together make one pause, not one each.
    fn pause(
        &mut self,
        cause: Error,
        asked: Option<Duration>,
        pauses: u64,
        now: Instant,
    ) -> Result<Verdict> {
        let (node, is_new) = (self.monitor.name(), pauses == self.pauses);
        let wait = match asked {
            Some(wait) if is_new => {
                tracing::warn!("{node}: {cause}; it asks to wait {:.1} s", wait.as_secs_f64());
                wait
            }
            None if is_new => self.outage.failed(node, &cause)?.max(SHORTEST_PAUSE),
            _ => asked.unwrap_or_default(),
        };
        self.pauses += u64::from(is_new);
        self.paused_until = self.paused_until.max(now + wait);
        self.health = Health::Down;
        self.monitor.set_obstacle(Some(cause));
        self.link.down();
        Ok(Verdict::Outage)
    }
}
