//! One pipeline's turn: burst after burst, under a supervisor, and then the count.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use faucet_testkit::{DEADLINE, Direction, Finished, Running};
use tokio::time::sleep;

use super::fault::{Fault, Strike};
use super::link::Link;
use super::pipeline::Pipeline;
use super::report::{Hit, Outcome};

const SMALLEST_BURST: u64 = 2000;
/// How often a burst may slip through before its fault can strike.
const MOST_MISSES: u32 = 12;

pub struct Trial<'a> {
    pub pipeline: Pipeline<'a>,
    pub hits: Vec<Hit>,
    /// A pipeline that reads a file or a table ends with each burst, and is started again for the next.
    process: Option<Running>,
    /// Whether a run may fail, to be started again.
    pub may_fail: bool,
    /// What the runs that have ended logged.
    log: String,
    started: Instant,
}

pub async fn run(pipeline: Pipeline<'_>, records: u64, strikes: &[Strike]) -> Result<Outcome> {
    let largest = pipeline.kind.largest_burst();
    let usual = records.div_ceil(strikes.len().max(1) as u64).clamp(SMALLEST_BURST, largest);
    let mut trial = Trial::new(pipeline);
    for (index, &strike) in strikes.iter().enumerate() {
        let name = || format!("fault {} ({:?})", index + 1, strike.fault);
        let mut misses = 0;
        while !trial.burst((usual << misses).min(largest), Some(strike)).await.with_context(name)? {
            misses += 1;
            ensure!(misses < MOST_MISSES, "{} never found records in flight", name());
        }
    }
    while trial.pipeline.sent < records.max(1) {
        trial.burst(usual, None).await?;
    }
    trial.finish().await
}

impl<'a> Trial<'a> {
    pub fn new(pipeline: Pipeline<'a>) -> Self {
        let (hits, process, log) = Default::default();
        Self { pipeline, hits, process, may_fail: false, log, started: Instant::now() }
    }

    /// What every run so far has logged.
    pub fn log(&self) -> String {
        self.log.clone() + &self.process.as_ref().map(Running::stderr).unwrap_or_default()
    }

    /// Gives the source `count` more records.
    pub async fn feed(&mut self, count: u64) -> Result<()> {
        let Some(feeder) = self.pipeline.feed(count, None)? else { return Ok(()) };
        succeeded(&feeder.wait().await).context("feeding the source")
    }

    /// The process, which is started if there is none.
    pub fn process(&mut self) -> &mut Running {
        self.process.get_or_insert_with(|| self.pipeline.start())
    }

    /// Moves `count` more records, and says whether the fault found any in flight.
    async fn burst(&mut self, count: u64, strike: Option<Strike>) -> Result<bool> {
        let ids = self.pipeline.sent..self.pipeline.sent + count;
        // The burst builds up behind stalled links, so that it starts at full speed.
        self.pipeline.links.iter().for_each(|link| link.stall(Direction::ToClient));
        self.feed(count).await?;
        let before = self.pipeline.delivered().await.unwrap_or(0);
        self.pipeline.links.iter().for_each(Link::mend);
        let landed = match strike {
            Some(strike) => self.strike(strike, ids, before).await?,
            None => false,
        };
        self.drain().await?;
        self.pipeline.cluster.mend().await;
        Ok(landed)
    }

    async fn strike(&mut self, strike: Strike, ids: Range<u64>, before: u64) -> Result<bool> {
        let (count, since, kind) = (ids.end - ids.start, Instant::now(), self.pipeline.kind);
        while self.is_running(since).await? {
            let delivered = self.pipeline.delivered().await.unwrap_or(0).saturating_sub(before);
            if delivered >= count {
                break;
            }
            if delivered as f64 >= strike.after * count as f64
                && let Some(in_flight @ 1..) = self.pipeline.in_flight().await
            {
                strike.land(self).await?;
                let fault = strike.fault;
                let window = if fault.may_repeat() { kind.window() } else { 0 };
                let unsaved = if fault == Fault::Kill && kind.replays() { delivered } else { 0 };
                // A quorum queue may serve the new consumer before it takes back a dead node's messages.
                let may_overtake =
                    fault == Fault::KillNode && kind.source().is_some() && !kind.replays();
                let allowed_late = if may_overtake { window as usize } else { 0 };
                let (fault, allowed) = (format!("{fault:?}"), window + unsaved);
                self.hits.push(Hit { fault, ids, in_flight, allowed, allowed_late });
                return Ok(true);
            }
            sleep(Duration::from_millis(3)).await;
        }
        Ok(false)
    }

    /// Waits until the source has nothing left.
    pub async fn drain(&mut self) -> Result<()> {
        let since = Instant::now();
        while self.is_running(since).await? {
            if let Some(source) = self.pipeline.kind.source()
                && self.pipeline.in_flight().await == Some(0)
                && self.pipeline.has_emptied(source).await
            {
                return Ok(());
            }
            sleep(Duration::from_millis(40)).await;
        }
        self.wait().await
    }

    /// It is an error to be still at work long after `since`, or to exit on a queue or stream.
    pub async fn is_running(&mut self, since: Instant) -> Result<bool> {
        let endless = self.pipeline.kind.source().is_some();
        if self.may_fail && self.process().has_exited() {
            self.wait().await?;
        }
        let process = self.process();
        ensure!(since.elapsed() < DEADLINE, "faucet hangs. Its log:\n{}", process.stderr());
        let exited = process.has_exited();
        ensure!(!(exited && endless), "faucet exited unasked. Its log:\n{}", process.stderr());
        Ok(!exited)
    }

    pub async fn kill_and_restart(&mut self) -> Result<()> {
        self.kill().await?;
        self.process();
        Ok(())
    }

    pub async fn terminate_and_restart(&mut self) -> Result<()> {
        self.terminate().await?;
        self.process();
        Ok(())
    }

    pub async fn kill(&mut self) -> Result<()> {
        let Some(process) = self.process.take() else { return Ok(()) };
        let run = process.kill().await;
        self.ended(&run).or_else(|error| run.code.map_or(Ok(()), |_| Err(error)))
    }

    pub async fn terminate(&mut self) -> Result<()> {
        let Some(mut process) = self.process.take() else { return Ok(()) };
        let run =
            if process.has_exited() { process.wait().await } else { process.terminate().await };
        self.ended(&run)
    }

    pub async fn wait(&mut self) -> Result<()> {
        let run = self.process.take().expect("faucet was started").wait().await;
        self.ended(&run)
    }

    fn ended(&mut self, run: &Finished) -> Result<()> {
        let end = run.code.map_or("killed".to_owned(), |code| format!("exit {code}"));
        self.log += &format!("{}-- {end}\n", run.stderr);
        if self.may_fail && run.code == Some(1) { Ok(()) } else { succeeded(run) }
    }

    /// Stops faucet, reads every destination back, and clears the cluster for the next turn.
    pub async fn finish(&mut self) -> Result<Outcome> {
        self.terminate().await?;
        for (destination, tally) in &mut self.pipeline.destinations {
            destination.read(self.pipeline.cluster, tally).await?;
        }
        self.pipeline.delete_queues().await;
        let hits = std::mem::take(&mut self.hits);
        Ok(Outcome::new(&mut self.pipeline, hits, self.started.elapsed()))
    }
}

pub fn succeeded(run: &Finished) -> Result<()> {
    ensure!(run.code == Some(0), "faucet failed. Its log:\n{}", run.stderr);
    Ok(())
}
