//! Carries out one compound fault: the sink is out, and the source is interrupted again and again.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use faucet_testkit::DEADLINE;
use serde_json::json;
use tokio::time::sleep;

use super::compound::{Compound, Interruption, Outage};
use super::link::Link;
use super::pipeline::{AUTOMATIC_PREFETCH, IN_QUEUE, Kind};
use super::report::{Hit, Outcome};
use super::trial::Trial;

/// These go through at full speed first, so that the window has grown.
const WARM_UP_RECORDS: u64 = 3000;
const OUTAGE_RECORDS: u64 = 1000;
const FIRST_WINDOW: usize = 8;

/// A slow sink needs longer for these than the consumer timeout allows.
const SLOW_RECORDS: u64 = 4500;
const SLOW_RATE: u32 = 300;
const SLOW_TIMEOUT: Duration = Duration::from_secs(10);

const SHORT_TIMEOUT: Duration = Duration::from_millis(500);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1800);
/// How long a run that should give up after a second has, before it counts as staying up.
const STAYS_UP_AFTER: Duration = Duration::from_secs(10);

pub async fn run(trial: &mut Trial<'_>, compound: &Compound, seed: u64) -> Result<Outcome> {
    trial.pipeline.use_default_windows();
    let mut turn = Turn { trial, compound, ids: 0..0 };
    turn.set_consumer_timeout(DEFAULT_TIMEOUT).await;
    if compound.interruptions.contains(&Interruption::Fail) {
        turn.trial.may_fail = true;
        turn.trial.pipeline.give_up_after_secs = Some(1);
    }
    if compound.outage != Outage::Slow {
        turn.trial.feed(WARM_UP_RECORDS).await?;
        turn.trial.drain().await?;
    }
    match compound.outage {
        Outage::Slow | Outage::Slowing => turn.slow_down().await?,
        Outage::Down | Outage::Alarm => {
            turn.break_sink().await?;
            turn.interrupt_repeatedly(Rng::with_seed(seed)).await?;
            if turn.has_dropped_messages().await {
                // Or else faucet's own copies would hide that nothing else was left of them.
                turn.kill().await?;
            }
            mend(turn.trial).await;
        }
    }
    trial.drain().await?;
    trial.finish().await
}

/// Clears the cluster after a turn that did not reach its end.
pub async fn abandon(trial: &mut Trial<'_>) {
    let _already_failed = trial.kill().await;
    mend(trial).await;
    trial.pipeline.delete_queues().await;
}

async fn mend(trial: &mut Trial<'_>) {
    let pipeline = &mut trial.pipeline;
    (pipeline.give_up_after_secs, pipeline.disk_is_full) = (None, false);
    pipeline.links.iter().for_each(Link::mend);
    pipeline.cluster.live_node().clear_memory_alarm().await;
}

struct Turn<'t, 'a> {
    trial: &'t mut Trial<'a>,
    compound: &'t Compound,
    /// The records that meet the outage.
    ids: Range<u64>,
}

impl Turn<'_, '_> {
    fn source(&self) -> &Link {
        &self.trial.pipeline.links[0]
    }

    fn sinks(&self) -> impl Iterator<Item = &Link> {
        self.trial.pipeline.links.iter().skip(1)
    }

    async fn feed(&mut self, count: u64) -> Result<()> {
        let sent = self.trial.pipeline.sent;
        self.ids = sent..sent + count;
        self.trial.feed(count).await
    }

    fn record(&mut self, in_flight: u64, allowed: u64, allowed_late: usize) {
        let (fault, ids) = (self.compound.to_string(), self.ids.clone());
        self.trial.hits.push(Hit { fault, ids, in_flight, allowed, allowed_late });
    }

    async fn set_consumer_timeout(&self, timeout: Duration) {
        let (limit, timeout) = (self.compound.delivery_limit, timeout.as_millis());
        let policy = json!({"delivery-limit": limit, "consumer-timeout": timeout});
        self.trial.pipeline.cluster.set_policy(IN_QUEUE, &policy).await;
    }

    /// A window that follows the sink never meets the timeout. One that has grown may, once.
    async fn slow_down(&mut self) -> Result<()> {
        self.set_consumer_timeout(SLOW_TIMEOUT).await;
        self.sinks().for_each(|sink| sink.throttle(SLOW_RATE));
        self.feed(SLOW_RECORDS).await?;
        let has_grown = self.compound.outage == Outage::Slowing;
        self.record(0, if has_grown { SLOW_RECORDS.min(AUTOMATIC_PREFETCH) } else { 0 }, 0);
        Ok(())
    }

    async fn break_sink(&mut self) -> Result<()> {
        if self.trial.pipeline.kind == Kind::QueueToFile {
            self.trial.terminate().await?;
            self.trial.pipeline.disk_is_full = true;
        }
        self.sinks().for_each(|sink| sink.throttle(0));
        self.feed(OUTAGE_RECORDS).await?;
        if self.compound.outage == Outage::Alarm {
            self.trial.pipeline.cluster.live_node().raise_memory_alarm().await;
            // A sink on the broker now meets the alarm itself. Any other stays down.
            let on_broker = self.trial.pipeline.queues.len() - 1;
            self.sinks().take(on_broker).for_each(Link::mend);
        }
        Ok(())
    }

    async fn interrupt_repeatedly(&mut self, mut rng: Rng) -> Result<()> {
        let (mut interruptions, rounds) =
            (self.compound.interruptions.to_vec(), self.compound.rounds());
        for _ in 0..rounds {
            rng.shuffle(&mut interruptions);
            for &interruption in &interruptions {
                let is_over = self.interrupt(interruption).await?.is_break();
                if is_over || self.trial.hits.len() >= rounds as usize {
                    return Ok(());
                }
            }
        }
        ensure!(!self.trial.hits.is_empty(), "faucet never held a message");
        Ok(())
    }

    /// It counts as a hit only if faucet holds messages, since it spends no delivery otherwise.
    async fn interrupt(&mut self, interruption: Interruption) -> Result<ControlFlow<()>> {
        let held = match self.trial.pipeline.disk_is_full {
            // The run fails by itself, as soon as it holds any.
            true => OUTAGE_RECORDS,
            false => self.until_settled().await?,
        };
        if self.trial.pipeline.cluster.messages(IN_QUEUE).await == Some(0) {
            return Ok(ControlFlow::Break(()));
        }
        if held > 0 {
            // Killed before it can park, a run's first window goes behind what an earlier one held.
            let is_early_kill = interruption == Interruption::Kill && !self.trial.hits.is_empty();
            self.record(held, OUTAGE_RECORDS, if is_early_kill { FIRST_WINDOW } else { 0 });
        }
        match interruption {
            Interruption::Fail => return self.fail().await,
            Interruption::Kill => self.kill().await?,
            Interruption::Cut => self.source().cut(),
            Interruption::Timeout if held > 0 => self.time_out().await?,
            Interruption::Timeout => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Waits until faucet has taken what it will, and says how many messages it holds.
    ///
    /// No program can save a message if it is killed in the instant of that message's last
    /// delivery, so each interruption waits for the source's link to fall quiet.
    async fn until_settled(&mut self) -> Result<u64> {
        let (since, mut before) = (Instant::now(), None);
        loop {
            self.trial.is_running(since).await?;
            let (pipeline, link) = (&self.trial.pipeline, self.source());
            let held = pipeline.cluster.unacknowledged(IN_QUEUE).await;
            let is_at_work = pipeline.in_flight().await > Some(0) && link.server_in_use().is_some();
            let now = (held, is_at_work, link.bytes());
            // A source that holds back on purpose looks like one that is about to take more.
            let patience = match now {
                (Some(1..), true, _) => Duration::ZERO,
                (_, true, _) => Duration::from_millis(400),
                (_, false, _) => Duration::from_secs(5),
            };
            if let Some(held) = held
                && before.replace(now) == Some(now)
                && since.elapsed() > patience
            {
                return Ok(held);
            }
            sleep(Duration::from_millis(120)).await;
        }
    }

    /// Whether the broker has less than the sink is still owed. An alarm may let a few through.
    async fn has_dropped_messages(&self) -> bool {
        let owed = if self.compound.outage == Outage::Alarm { 1 } else { OUTAGE_RECORDS };
        self.trial.pipeline.cluster.messages(IN_QUEUE).await.is_some_and(|left| left < owed)
    }

    /// What the links were holding back dies with the process.
    async fn kill(&mut self) -> Result<()> {
        self.trial.kill().await?;
        self.sinks().for_each(Link::cut);
        Ok(())
    }

    /// Makes the run give up. Under an alarm it may stay up instead, to keep its messages.
    async fn fail(&mut self) -> Result<ControlFlow<()>> {
        let (since, under_alarm) = (Instant::now(), self.compound.outage == Outage::Alarm);
        let refused = if under_alarm { self.trial.pipeline.queues.len() - 1 } else { 0 };
        for sink in self.sinks().skip(refused) {
            sink.refuse();
            sink.cut();
        }
        while !self.trial.process().has_exited() {
            if under_alarm && since.elapsed() > STAYS_UP_AFTER {
                ensure!(!self.trial.pipeline.is_ready().await, "it is stuck, yet says it is ready");
                return Ok(ControlFlow::Break(()));
            }
            ensure!(since.elapsed() < DEADLINE, "faucet does not give up on its sink");
            sleep(Duration::from_millis(20)).await;
        }
        self.sinks().for_each(Link::accept);
        self.trial.wait().await?;
        Ok(ControlFlow::Continue(()))
    }

    /// Shortens the consumer timeout until the broker has applied it, or nothing is held any more.
    async fn time_out(&mut self) -> Result<()> {
        let (since, cluster) = (Instant::now(), self.trial.pipeline.cluster);
        let before = cluster.consumer_timeouts();
        self.set_consumer_timeout(SHORT_TIMEOUT).await;
        while cluster.consumer_timeouts() == before
            && cluster.unacknowledged(IN_QUEUE).await != Some(0)
        {
            ensure!(since.elapsed() < DEADLINE, "the broker times no consumer out");
            sleep(Duration::from_millis(50)).await;
        }
        self.set_consumer_timeout(DEFAULT_TIMEOUT).await;
        Ok(())
    }
}
