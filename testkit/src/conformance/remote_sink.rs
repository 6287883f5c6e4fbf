//! What a sink does when its connection fails it.

use std::borrow::Borrow;
use std::time::Duration;

use faucet_core::policy::Poison;
use faucet_core::{Control, Pipeline, SinkConfig};
use tokio::time::sleep;

use super::{SinkFixture, first_arrivals, run};
use crate::memory::MemorySource;
use crate::{Direction, Proxy, assert_ids, eventually, ids_of, rows};

const ROWS: u64 = 3000;
/// These are delivered before the fault, so that it meets a sink that is at work.
const FIRST_ROWS: u64 = 100;
const LONG_TIMEOUT: Duration = Duration::from_secs(60);
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

#[expect(async_fn_in_trait, reason = "a test awaits it where it is")]
pub trait RemoteSinkFixture: SinkFixture {
    /// A proxy in front of the destination, and a sink that connects through it. If the sink has a
    /// timeout for its writes, it is `timeout`.
    async fn proxied(&self, timeout: Duration) -> (impl Borrow<Proxy>, impl SinkConfig);
}

/// A run that has delivered its first rows, and waits to be given the rest.
struct Scene<'a> {
    proxy: &'a Proxy,
    source: &'a MemorySource,
}

impl Scene<'_> {
    /// Lets the rest go out while the destination's answers are held back for `time`.
    async fn withhold_answers(&self, time: Duration) {
        self.proxy.stall(Direction::ToClient);
        let sent = self.proxy.bytes(Direction::ToServer);
        self.source.release(usize::MAX);
        eventually("the sink writes", async || self.proxy.bytes(Direction::ToServer) > sent).await;
        sleep(time).await;
        assert_ids(&self.source.unacknowledged(), FIRST_ROWS + 1..=ROWS);
    }
}

/// Shows that every row arrives, is acknowledged and, repeats aside, keeps its place.
async fn deliver_through(
    mut fixture: impl RemoteSinkFixture,
    timeout: Duration,
    fault: impl AsyncFnOnce(Scene<'_>),
) {
    let (source, control) = (MemorySource::new(rows(1..=ROWS)), Control::default());
    source.release(FIRST_ROWS as usize);
    {
        let (proxy, sink) = fixture.proxied(timeout).await;
        let mut pipeline = Pipeline::linear("conformance", source.clone(), sink);
        pipeline.resilience.retry.base_ms = 10;
        pipeline.resilience.poison = Some(Poison::default());
        let strike = async {
            let has_begun = async || control.summary().delivered == FIRST_ROWS;
            eventually("the first rows are delivered", has_begun).await;
            fault(Scene { proxy: proxy.borrow(), source: &source }).await;
            Ok(())
        };
        tokio::try_join!(run(&pipeline, &control), strike).expect("the run succeeds");
    }
    assert_eq!(control.summary().delivered, ROWS);
    assert_ids(&source.unacknowledged(), []);
    assert_ids(&first_arrivals(ids_of(fixture.read_back(ROWS as usize).await)), 1..=ROWS);
}

pub async fn a_cut_in_mid_write_loses_nothing_and_keeps_the_order(fixture: impl RemoteSinkFixture) {
    deliver_through(fixture, LONG_TIMEOUT, async |Scene { proxy, source }| {
        // Well within the rows, even if they are compressed.
        proxy.cut_after(Direction::ToServer, 10_000);
        source.release(usize::MAX);
        eventually("the connection is cut", async || proxy.cuts() > 0).await;
    })
    .await;
}

pub async fn rows_whose_outcomes_never_come_are_sent_again_in_order(
    fixture: impl RemoteSinkFixture,
) {
    deliver_through(fixture, LONG_TIMEOUT, async |scene| {
        scene.withhold_answers(Duration::from_millis(100)).await;
        scene.proxy.cut();
        scene.proxy.resume();
    })
    .await;
}

pub async fn rows_whose_outcomes_come_late_are_not_given_up_on(fixture: impl RemoteSinkFixture) {
    deliver_through(fixture, SHORT_TIMEOUT, async |scene| {
        scene.withhold_answers(SHORT_TIMEOUT * 5 / 4).await;
        scene.proxy.resume();
    })
    .await;
}
