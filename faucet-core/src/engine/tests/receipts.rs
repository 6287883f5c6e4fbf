//! Receipts that say little, come out of order, ask for a pause or wait for a flush.

use tokio::time::Instant;

use super::*;

/// Answers the write of each number, counting from 0, as its script says.
#[derive(Clone)]
struct ByWrite {
    script: Arc<dyn Fn(usize) -> Option<Receipt> + Send + Sync>,
    /// When each write came, and its first row.
    writes: Log<(Instant, u64)>,
    /// The writes that the script gave no receipt for, which a flush confirms.
    held: Log<Reporter>,
}

impl std::fmt::Debug for ByWrite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ByWrite")
    }
}

#[async_trait]
impl SinkConfig for ByWrite {
    async fn open(&self, _: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Sink for ByWrite {
    fn pace(&self) -> Pace {
        Pace { group_rows: 10, max_in_flight: 30, ..Pace::default() }
    }

    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        let mut writes = self.writes.lock().unwrap();
        writes.push((Instant::now(), records[0].position.at));
        Ok((self.script)(writes.len() - 1).unwrap_or_else(|| {
            let (reporter, receipt) = Receipt::pending();
            self.held.lock().unwrap().push(reporter);
            receipt
        }))
    }

    async fn flush(&mut self) -> Result<()> {
        self.held.lock().unwrap().drain(..).for_each(|held| held.report(Outcome::default()));
        Ok(())
    }
}

impl ByWrite {
    fn first_rows(&self) -> Vec<u64> {
        self.writes.lock().unwrap().iter().map(|(_, row)| *row).collect()
    }

    /// The whole seconds from the first write to each.
    fn seconds(&self) -> Vec<u64> {
        let writes = self.writes.lock().unwrap();
        writes.iter().map(|(at, _)| (*at - writes[0].0).as_secs()).collect()
    }
}

fn rig(
    rows: u64,
    script: impl Fn(usize) -> Option<Receipt> + Send + Sync + 'static,
) -> (Rig, ByWrite) {
    let sink = ByWrite { script: Arc::new(script), writes: Log::default(), held: Log::default() };
    let mut rig = Rig::new(rows, |_| Reply::Confirm);
    rig.pipeline.outputs[0].sink = Arc::new(sink.clone());
    rig.pipeline.resilience.retry.jitter = false;
    (rig, sink)
}

fn in_seconds(seconds: u64, outcome: Outcome) -> Option<Receipt> {
    Some(after(Duration::from_secs(seconds), outcome))
}

fn cut() -> Outcome {
    Outcome::broken(Error::connection("cut"))
}

fn unconfirmed() -> Outcome {
    Outcome::default().interrupted([], None)
}

#[test]
fn error_delivers_only_the_rows_that_it_lists_as_confirmed() {
    for confirmed in [vec![], vec![2, 5]] {
        let listed = confirmed.clone();
        let fatal =
            move || Outcome::default().interrupted(listed.clone(), Some(Error::fatal("no")));
        let (rig, _) = rig(10, move |_| Some(Receipt::ready(fatal())));
        assert_eq!(rig.run().unwrap_err(), "sink: no");
        assert_eq!(rig.acknowledged(), Vec::from_iter(confirmed.iter().map(|row| *row as u64)));
    }
}

#[test]
fn rows_left_unconfirmed_with_no_cause_back_off_and_meet_the_deadline() {
    let (rig, sink) = rig(10, |_| Some(Receipt::ready(unconfirmed())));
    let error = rig.run().unwrap_err();
    assert!(error.contains("gave no cause; gave up after 600 s"), "{error}");
    assert_eq!(sink.seconds()[..10], [0, 0, 0, 1, 3, 6, 12, 25, 51, 81]);
    assert_eq!((rig.acknowledged(), rig.letters()), (vec![], vec![]));
}

#[test]
fn receipt_that_resolves_early_is_settled_early_and_frees_the_window() {
    let (rig, sink) =
        rig(60, |write| in_seconds(if write == 0 { 100 } else { 1 }, Outcome::default()));
    rig.run().unwrap();
    assert_eq!(sink.seconds(), [0, 0, 0, 1, 1, 2]);
    assert_eq!(*rig.source.acknowledged.lock().unwrap(), Vec::from_iter((10..60).chain(0..10)));
}

#[test]
fn rows_are_sent_again_in_order_however_the_break_is_reported() {
    let (rig, sink) = rig(50, |write| match write {
        0..3 => in_seconds(30 - 10 * write as u64, cut()),
        _ => Some(Receipt::delivered()),
    });
    rig.run().unwrap();
    assert_eq!(sink.first_rows(), [0, 10, 20, 0, 10, 20, 30, 40]);
    assert_eq!(sink.seconds()[3], 30);
    assert_eq!(rig.acknowledged(), all(50));
}

#[test]
fn nothing_is_written_during_a_pause_and_it_is_no_outage() {
    let in_a_minute = || Instant::now() + Duration::from_secs(60);
    let (mut rig, sink) = rig(20, move |write| {
        let outcome = if write < 3 { unconfirmed() } else { Outcome::default() };
        Some(Receipt::ready(outcome.slow_down_until(in_a_minute())))
    });
    rig.pipeline.resilience.retry.max_attempts = Some(1);
    rig.run().unwrap();
    assert_eq!(sink.first_rows(), [0, 0, 0, 0, 10]);
    assert_eq!(sink.seconds(), [0, 60, 120, 180, 240]);
    assert_eq!((rig.acknowledged(), rig.letters()), (all(20), vec![]));
}

#[test]
fn endless_pauses_meet_the_deadline() {
    let in_a_second = || Instant::now() + Duration::from_secs(1);
    let pause = move |_| Some(Receipt::ready(unconfirmed().slow_down_until(in_a_second())));
    let error = rig(10, pause).0.run().unwrap_err();
    assert!(error.contains("asks to wait") && error.contains("gave up after 600 s"), "{error}");
}

#[test]
fn held_rows_are_flushed_once_the_input_has_ended() {
    let (mut rig, _) = rig(30, |_| None);
    rig.pipeline.limits.records_per_second = Some(1.0);
    rig.run().unwrap();
    assert_eq!(rig.acknowledged(), all(30));
}

#[test]
fn held_rows_are_flushed_while_reading_waits_for_memory() {
    let (mut rig, _) = rig(200, |_| None);
    rig.pipeline.limits.max_buffered_bytes = 12_000;
    rig.run().unwrap();
    assert_eq!(rig.acknowledged(), all(200));
}

#[test]
fn held_rows_are_flushed_before_a_reconnect() {
    let (rig, sink) = rig(60, |write| match write {
        0 => None,
        1 => Some(Receipt::ready(cut())),
        _ => Some(Receipt::delivered()),
    });
    rig.run().unwrap();
    assert_eq!(sink.first_rows(), [0, 10, 10, 20, 30, 40, 50]);
}

#[test]
fn rows_that_a_sink_takes_over_need_no_memory_and_wait_for_their_receipt() {
    let minute = Duration::from_secs(60);
    let (mut rig, sink) = rig(200, move |write| {
        let full = || Outcome::broken(Error::connection("the disk is full"));
        let durable = |row| match row < 54 {
            true => after(minute, Outcome::default()),
            false => after(minute * 2, full()),
        };
        let outcome = Outcome::default().held_until(4, durable(write * 10));
        Some(Receipt::ready(outcome.held_until(6, durable(write * 10 + 4))))
    });
    rig.pipeline.limits.max_buffered_bytes = 12_000;
    assert!(rig.run().unwrap_err().contains("the disk is full"));
    assert_eq!(sink.seconds(), [0; 20]);
    assert_eq!(rig.acknowledged(), all(54));
}
