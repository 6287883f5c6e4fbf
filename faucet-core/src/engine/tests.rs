//! The engine against scripted connectors, on a paused clock.

mod deadlines;
mod receipts;
mod steps;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use proptest::prelude::*;

use crate::dead_letter::Envelope;
use crate::policy::{Action, Poison};
use crate::record::Position;
use crate::*;

type Log<T> = Arc<Mutex<Vec<T>>>;

/// Gives rows 0 to `rows`, ten to a batch, and logs those acknowledged.
#[derive(Debug, Clone, Default)]
struct Numbers {
    next: u64,
    rows: u64,
    acknowledged: Log<u64>,
}

struct OpenNumbers(Numbers, SourceContext);

#[async_trait]
impl SourceConfig for Numbers {
    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(OpenNumbers(self.clone(), context)))
    }
}

#[async_trait]
impl Source for OpenNumbers {
    async fn read(&mut self) -> Result<Option<Batch>> {
        let Self(numbers, context) = self;
        let ids = numbers.next..numbers.rows.min(numbers.next + 10);
        if ids.is_empty() || context.stop.is_cancelled() {
            return Ok(None);
        }
        numbers.next = ids.end;
        let (first, log) = (ids.start, Arc::clone(&numbers.acknowledged));
        let ack =
            Ack::rows(move |rows| log.lock().unwrap().extend(rows.map(|row| first + row as u64)));
        Ok(Some(Batch::new(
            ids.map(|id| Ok(Record::from_json(id.to_string(), Position::row(id)))).collect(),
            ack,
        )))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Reply {
    Confirm,
    Fail(ErrorKind),
    Cut,
    /// Times out, and is confirmed a minute later.
    Late,
}

/// Answers each row as its script says, a millisecond after the write.
#[derive(Clone)]
struct Scripted {
    script: Arc<Mutex<dyn FnMut(u64) -> Reply + Send>>,
    stored: Log<Record>,
    cut: bool,
}

impl Scripted {
    fn new(script: impl FnMut(u64) -> Reply + Send + 'static) -> Self {
        Self { script: Arc::new(Mutex::new(script)), stored: Log::default(), cut: false }
    }

    fn ids(&self) -> Vec<u64> {
        self.stored.lock().unwrap().iter().map(|record| record.position.at).collect()
    }
}

impl std::fmt::Debug for Scripted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Scripted")
    }
}

#[async_trait]
impl SinkConfig for Scripted {
    async fn open(&self, _: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }
}

fn after(delay: Duration, outcome: Outcome) -> Receipt {
    let (reporter, receipt) = Receipt::pending();
    tokio::spawn(async move {
        tokio::time::sleep(delay).await;
        reporter.report(outcome);
    });
    receipt
}

#[async_trait]
impl Sink for Scripted {
    fn pace(&self) -> Pace {
        Pace {
            group_rows: 10,
            max_in_flight: 30,
            patience: Duration::from_secs(5),
            ..Pace::default()
        }
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let (mut failed, mut confirmed, mut is_late) = (Vec::new(), Vec::new(), false);
        for (row, record) in records.iter().enumerate() {
            let reply =
                if self.cut { Reply::Cut } else { self.script.lock().unwrap()(record.position.at) };
            match reply {
                Reply::Confirm => confirmed.push(row),
                Reply::Fail(kind) => failed.push((row, RowError::new(kind, "scripted"))),
                Reply::Cut => self.cut = true,
                Reply::Late => {
                    failed.push((row, RowError::new(ErrorKind::Timeout, "scripted")));
                    is_late = true;
                }
            }
            if matches!(reply, Reply::Confirm | Reply::Late) {
                self.stored.lock().unwrap().push(record.clone());
            }
        }
        let mut outcome = Outcome::failing(failed);
        if self.cut {
            outcome = outcome.interrupted(confirmed, Some(Error::connection("cut")));
        }
        if is_late {
            outcome = outcome.followed_by(after(Duration::from_secs(60), Outcome::default()));
        }
        Ok(after(Duration::from_millis(1), outcome))
    }

    async fn reconnect(&mut self) -> Result<()> {
        self.cut = false;
        Ok(())
    }
}

struct Rig {
    pipeline: Pipeline,
    source: Numbers,
    sink: Scripted,
    dlq: Scripted,
    control: Control,
}

impl Rig {
    fn new(rows: u64, script: impl FnMut(u64) -> Reply + Send + 'static) -> Self {
        let (source, sink, dlq) = (
            Numbers { rows, ..Numbers::default() },
            Scripted::new(script),
            Scripted::new(|_| Reply::Confirm),
        );
        let mut pipeline = Pipeline::linear("test", source.clone(), sink.clone());
        pipeline.dlq = Some(DeadLetters {
            connector: "test".into(),
            sink: Arc::new(dlq.clone()),
            max_failures_total: None,
        });
        Self { pipeline, source, sink, dlq, control: Control::default() }
    }

    fn with_poison(mut self, action: Action) -> Self {
        self.pipeline.resilience.poison = Some(Poison { action, ..Poison::default() });
        self
    }

    fn run(&self) -> Result<(), String> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        runtime.block_on(self.pipeline.run(&self.control)).map_err(|error| error.to_string())
    }

    fn acknowledged(&self) -> Vec<u64> {
        sorted(self.source.acknowledged.lock().unwrap().clone())
    }

    fn letters(&self) -> Vec<(u64, ErrorKind, u32)> {
        let letter = |record: &Record| Envelope::parse(record.payload()).unwrap();
        self.dlq
            .stored
            .lock()
            .unwrap()
            .iter()
            .map(letter)
            .map(|letter| (letter.position.at, letter.error.kind, letter.attempts))
            .collect()
    }
}

fn sorted(mut ids: Vec<u64>) -> Vec<u64> {
    ids.sort_unstable();
    ids
}

fn all(rows: u64) -> Vec<u64> {
    (0..rows).collect()
}

fn only(bad: u64, reply: Reply) -> impl FnMut(u64) -> Reply {
    move |id| if id == bad { reply } else { Reply::Confirm }
}

#[test]
fn only_an_error_that_may_pass_is_resubmitted() {
    for (kind, attempts) in [(ErrorKind::Unroutable, 3), (ErrorKind::TooLarge, 1)] {
        let rig = Rig::new(50, only(7, Reply::Fail(kind))).with_poison(Action::Dlq);
        rig.run().unwrap();
        assert_eq!(rig.letters(), [(7, kind, attempts)]);
        assert_eq!(rig.acknowledged(), all(50));
    }
}

#[test]
fn without_a_dlq_the_healthy_rows_held_are_settled_and_the_failed_one_stays() {
    let mut rig = Rig::new(10_000, only(7, Reply::Fail(ErrorKind::Unroutable)));
    rig.pipeline.dlq = None;
    assert!(
        rig.run()
            .unwrap_err()
            .starts_with("sink: row 7: scripted (unroutable); the row stays at its source")
    );
    let read = rig.control.summary().read;
    assert!(read < 10_000);
    assert_eq!(rig.acknowledged(), (0..read).filter(|id| *id != 7).collect::<Vec<_>>());
}

#[test]
fn row_stays_at_its_source_when_the_dlq_refuses_it() {
    let mut rig = Rig::new(20, only(7, Reply::Fail(ErrorKind::Route)));
    rig.pipeline.dlq.as_mut().unwrap().sink =
        Arc::new(Scripted::new(|_| Reply::Fail(ErrorKind::Unroutable)));
    assert!(rig.run().unwrap_err().starts_with("dlq: cannot write the dead letter for row 7"));
    assert!(!rig.acknowledged().contains(&7));
}

#[test]
fn failures_past_the_most_allowed_stay_at_the_source() {
    let mut rig = Rig::new(1000, |_| Reply::Fail(ErrorKind::Route));
    rig.pipeline.dlq.as_mut().unwrap().max_failures_total = Some(3);
    assert!(rig.run().unwrap_err().contains("max_failures_total"));
    assert_eq!((rig.dlq.ids(), rig.acknowledged()), (all(3), all(3)));
}

#[test]
fn lost_connection_keeps_the_order_and_spends_no_attempt() {
    let mut writes = 0;
    let rig = Rig::new(500, move |_| {
        writes += 1;
        if writes % 37 == 0 { Reply::Cut } else { Reply::Confirm }
    });
    rig.run().unwrap();
    assert_eq!((rig.sink.ids(), rig.letters()), (all(500), vec![]));
}

#[test]
fn endless_outage_ends_the_run_with_nothing_let_go() {
    let rig = Rig::new(500, |_| Reply::Cut);
    assert!(rig.run().unwrap_err().contains("gave up after 600 s"));
    assert_eq!((rig.acknowledged(), rig.letters()), (vec![], vec![]));
}

#[test]
fn late_confirm_cancels_the_resubmit() {
    let rig = Rig::new(100, |id| if id < 30 { Reply::Late } else { Reply::Confirm })
        .with_poison(Action::Dlq);
    rig.run().unwrap();
    assert_eq!(
        (rig.sink.ids(), rig.letters(), rig.control.summary().retried),
        (all(100), vec![], 0)
    );
}

#[test]
fn timeouts_do_not_drain_the_source_into_the_dlq() {
    let mut rig = Rig::new(100_000, |_| Reply::Fail(ErrorKind::Timeout));
    rig.pipeline.resilience.retry.give_up_after_secs = policy::Seconds(Duration::from_millis(20));
    assert!(rig.run().unwrap_err().contains("writes time out"));
    assert!(rig.letters().len() <= 30 + 25, "the window, then one probe a timeout");
}

#[test]
fn full_queue_is_waited_for_while_it_drains() {
    let mut last_accepted = None::<tokio::time::Instant>;
    let rig = Rig::new(100, move |_| match last_accepted {
        Some(at) if at.elapsed() < Duration::from_secs(1) => Reply::Fail(ErrorKind::Nacked),
        _ => {
            last_accepted = Some(tokio::time::Instant::now());
            Reply::Confirm
        }
    });
    rig.run().unwrap();
    assert_eq!((sorted(rig.sink.ids()), rig.letters()), (all(100), vec![]));
}

#[test]
fn queue_that_stays_full_fails_only_its_own_rows() {
    let rig =
        Rig::new(60, |id| if id < 20 { Reply::Fail(ErrorKind::Nacked) } else { Reply::Confirm });
    rig.run().unwrap();
    assert_eq!(rig.letters(), (0..20).map(|id| (id, ErrorKind::Nacked, 1)).collect::<Vec<_>>());
    assert_eq!(sorted(rig.sink.ids()), (20..60).collect::<Vec<_>>());
}

#[test]
fn stuck_queue_does_not_cost_a_draining_one_its_rows() {
    let mut last_accepted = None::<tokio::time::Instant>;
    let rig = Rig::new(100, move |id| match last_accepted {
        _ if id.is_multiple_of(2) => Reply::Fail(ErrorKind::Nacked),
        Some(at) if at.elapsed() < Duration::from_millis(10) => Reply::Fail(ErrorKind::Nacked),
        _ => {
            last_accepted = Some(tokio::time::Instant::now());
            Reply::Confirm
        }
    });
    rig.run().unwrap();
    assert_eq!(sorted(rig.sink.ids()), (1..100).step_by(2).collect::<Vec<_>>());
    assert_eq!(sorted(rig.dlq.ids()), (0..100).step_by(2).collect::<Vec<_>>());
}

/// Makes each row into ten records of 1 MiB, and notes how far it gets ahead of the sink.
#[derive(Debug, Clone)]
struct Swell {
    sink: Scripted,
    leads: Log<usize>,
}

impl TransformConfig for Swell {
    fn build(&self) -> Result<Box<dyn Transform>> {
        Ok(Box::new(self.clone()))
    }
}

impl Transform for Swell {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        static LARGE: [u8; 1 << 20] = [b'1'; 1 << 20];
        self.leads.lock().unwrap().push(record.position.at as usize - self.sink.ids().len() / 10);
        out.extend((0..10).map(|_| record.with_json(&LARGE[..])));
        Ok(())
    }
}

#[test]
fn rows_that_steps_multiply_are_handed_on_before_the_batch_is_done() {
    let mut rig = Rig::new(30, |_| Reply::Confirm);
    let swell = Swell { sink: rig.sink.clone(), leads: Log::default() };
    rig.pipeline.steps.push(Step { kind: "swell".into(), transform: Arc::new(swell.clone()) });
    rig.pipeline.limits.max_buffered_bytes = 16 << 20;
    rig.run().unwrap();
    assert_eq!(rig.sink.ids(), (0..300).map(|record| record / 10).collect::<Vec<_>>());
    assert_eq!(rig.acknowledged(), all(30));
    // Each slice under way has one row's results, and a few more are on their way to the sink.
    let most = 2 * super::pool::Pool::new().threads + 6;
    assert!(swell.leads.lock().unwrap().iter().all(|lead| *lead <= most), "{:?}", swell.leads);
}

#[test]
fn limit_leaves_the_rest_at_the_source() {
    let mut rig = Rig::new(100, |_| Reply::Confirm);
    rig.pipeline.limit = Some(25);
    rig.run().unwrap();
    assert_eq!((rig.sink.ids(), rig.acknowledged()), (all(25), all(25)));
}

#[test]
fn rate_limit_spreads_the_rows() {
    let mut rig = Rig::new(110, |_| Reply::Confirm);
    rig.pipeline.limits.records_per_second = Some(10.0);
    rig.run().unwrap();
    assert_eq!(rig.control.summary().seconds.round(), 10.0);
}

#[test]
fn stop_is_abandoned_after_the_grace_period() {
    let control = Control::default();
    let stopper = control.clone();
    let script = move |_| {
        stopper.stop();
        Reply::Cut
    };
    let rig = Rig { control, ..Rig::new(20, script) };
    assert!(rig.run().unwrap_err().contains("they stay at their source"));
    assert_eq!((rig.acknowledged(), rig.control.summary().seconds.round()), (vec![], 25.0));
}

fn faulty(seed: u64) -> impl FnMut(u64) -> Reply {
    let mut random = fastrand::Rng::with_seed(seed);
    move |_| match random.u8(..40) {
        0 => Reply::Cut,
        1 => Reply::Late,
        2 => Reply::Fail(ErrorKind::Nacked),
        3 => Reply::Fail(ErrorKind::Unroutable),
        4 => Reply::Fail(ErrorKind::Rejected),
        _ => Reply::Confirm,
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn every_row_ends_in_each_sink_or_the_dlq(seed: u64, poison: bool, budget in 1..40_000usize) {
        let mut rig = Rig::new(120, faulty(seed));
        let second = Scripted::new(faulty(!seed));
        rig.pipeline.outputs.push(Output::new("second", second.clone()));
        rig.pipeline.resilience.poison = poison.then(Poison::default);
        rig.pipeline.limits.max_buffered_bytes = budget;
        rig.run().unwrap();
        prop_assert_eq!(rig.acknowledged(), all(120));
        let letters: Vec<_> = rig.dlq.stored.lock().unwrap().iter().map(|record| Envelope::parse(record.payload()).unwrap()).collect();
        for (name, sink) in [("sink", &rig.sink), ("second", &second)] {
            let stored: BTreeSet<u64> = sink.ids().into_iter().collect();
            prop_assert_eq!(stored.len(), sink.ids().len(), "no row is written twice");
            let dead = letters.iter().filter(|letter| letter.place.sink.as_deref() == Some(name));
            // A row that timed out may be in both.
            let dead = dead.filter(|letter| letter.error.kind != ErrorKind::Timeout).map(|letter| letter.position.at);
            prop_assert_eq!(sorted(stored.into_iter().chain(dead).collect()), all(120));
        }
    }
}
