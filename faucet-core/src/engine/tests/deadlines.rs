//! No wait on a sink lasts for ever.

use super::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Call {
    Open,
    Write,
    Receipt,
    LateReceipt,
    Reconnect,
    Close,
}

/// Takes an hour over one of its calls, and may show progress each minute of that.
#[derive(Debug, Clone, Copy)]
struct Slow {
    call: Call,
    advances: bool,
}

struct OpenSlow {
    config: Slow,
    monitor: Monitor,
    is_first_write: bool,
}

const HOUR: Duration = Duration::from_secs(3600);

impl Slow {
    async fn spend(self, call: Call, monitor: &Monitor) {
        for _ in (0..60).filter(|_| call == self.call) {
            tokio::time::sleep(HOUR / 60).await;
            if self.advances {
                monitor.progress();
            }
        }
    }
}

#[async_trait]
impl SinkConfig for Slow {
    async fn open(&self, SinkContext { monitor, .. }: SinkContext) -> Result<Box<dyn Sink>> {
        self.spend(Call::Open, &monitor).await;
        Ok(Box::new(OpenSlow { config: *self, monitor, is_first_write: true }))
    }
}

#[async_trait]
impl Sink for OpenSlow {
    async fn write(&mut self, records: Arc<[Record]>) -> Result<Receipt> {
        self.config.spend(Call::Write, &self.monitor).await;
        let timeout = |row| (row, RowError::new(ErrorKind::Timeout, "scripted"));
        match self.config.call {
            _ if !std::mem::take(&mut self.is_first_write) => Ok(Receipt::delivered()),
            Call::Receipt => Ok(after(HOUR, Outcome::default())),
            Call::LateReceipt => Ok(Receipt::ready(
                Outcome::failing((0..records.len()).map(timeout).collect())
                    .followed_by(after(HOUR, Outcome::default())),
            )),
            Call::Reconnect => Err(Error::connection("cut")),
            _ => Ok(Receipt::delivered()),
        }
    }

    async fn reconnect(&mut self) -> Result<()> {
        self.config.spend(Call::Reconnect, &self.monitor).await;
        Ok(())
    }

    async fn close(self: Box<Self>, _: Ending) -> Result<()> {
        self.config.spend(Call::Close, &self.monitor).await;
        Ok(())
    }
}

fn rig(call: Call, advances: bool) -> Rig {
    let mut rig = Rig::new(10, |_| Reply::Confirm).with_poison(Action::Dlq);
    rig.pipeline.outputs[0].sink = Arc::new(Slow { call, advances });
    rig
}

#[test]
fn each_wait_on_a_sink_ends_the_run_at_the_deadline() {
    use Call::*;
    for call in [Open, Write, Receipt, LateReceipt, Reconnect, Close] {
        let rig = rig(call, false);
        let error = rig.run().unwrap_err();
        assert!(error.starts_with("sink: ") && error.contains("gave up after 600 s"), "{error}");
        assert!((600.0..604.0).contains(&rig.control.summary().seconds), "{call:?}");
        assert_eq!(rig.acknowledged(), all(if call == Close { 10 } else { 0 }));
    }
}

#[test]
fn sink_that_shows_progress_may_take_longer() {
    for call in [Call::Open, Call::Write, Call::Close] {
        let rig = rig(call, true);
        rig.run().unwrap();
        assert_eq!(rig.acknowledged(), all(10));
    }
}

#[test]
fn idle_sink_is_not_stuck() {
    let mut rig = Rig::new(30, |_| Reply::Confirm);
    rig.pipeline.limits.records_per_second = Some(0.001);
    rig.run().unwrap();
    assert_eq!(rig.sink.ids(), all(30));
}

#[test]
fn dead_lettering_what_a_full_queue_nacks_is_no_progress() {
    let rig = Rig::new(100_000, |_| Reply::Fail(ErrorKind::Nacked));
    assert!(rig.run().unwrap_err().contains("gave up after 600 s"));
    assert_eq!(rig.acknowledged(), sorted(rig.dlq.ids()));
}
