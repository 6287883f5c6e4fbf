//! What a source does when its connection fails it.

use std::borrow::Borrow;

use faucet_core::{Control, Pipeline, SourceConfig};
use tempfile::TempDir;

use super::{SourceFixture, first_arrivals, run};
use crate::memory::MemorySink;
use crate::{Direction, Proxy, assert_ids, eventually};

/// Together they are more than a source reads ahead, so that a cut falls in their midst.
const ROWS: u64 = 1000;
const ROW_BYTES: usize = 8 << 10;

#[expect(async_fn_in_trait, reason = "a test awaits it where it is")]
pub trait RemoteSourceFixture: SourceFixture {
    /// A proxy in front of the origin, and a source like `config` that connects through it.
    async fn proxied(&self) -> (impl Borrow<Proxy>, impl SourceConfig);
}

/// Shows that one run delivers every row, and a source that can be read again does so once and in
/// order. `fault` begins while the sink holds its first write, and must release it.
async fn read_through(
    mut fixture: impl RemoteSourceFixture,
    fault: impl AsyncFnOnce(&Proxy, &MemorySink, &Control),
) {
    let text = "x".repeat(ROW_BYTES);
    let row = |id| format!(r#"{{"id":{id},"text":"{text}"}}"#);
    fixture.seed(&Vec::from_iter((1..=ROWS).map(row))).await;
    let state = TempDir::new().expect("a temporary directory");
    let (sink, control) = (MemorySink::holding(), Control::default());
    let (proxy, source) = fixture.proxied().await;
    let rereadable = source.facts().rereadable;
    let mut pipeline = Pipeline::linear("conformance", source, sink.clone());
    pipeline.state = Some(state.path().to_owned());
    pipeline.limits.max_buffered_bytes = 512 << 10;
    pipeline.resilience.retry.base_ms = 10;
    let strike = async {
        eventually("the sink has rows", async || !sink.records().is_empty()).await;
        fault(proxy.borrow(), &sink, &control).await;
        Ok(())
    };
    tokio::try_join!(run(&pipeline, &control), strike).expect("the run succeeds");
    let mut ids = sink.ids();
    // A queue repeats what was not acknowledged, and need not put it back in its old order.
    if !rereadable {
        ids = first_arrivals(ids);
        ids.sort_unstable();
    }
    assert_ids(&ids, 1..=ROWS);

    let after = MemorySink::default();
    let next = Pipeline::linear("conformance", fixture.config(), after.clone());
    let next = Pipeline { state: pipeline.state, ..next };
    run(&next, &Control::default()).await.expect("the next run succeeds");
    assert_ids(&after.ids(), []);
}

pub async fn a_cut_in_mid_read_loses_nothing(fixture: impl RemoteSourceFixture) {
    read_through(fixture, async |proxy, sink, _| {
        proxy.cut();
        sink.release();
    })
    .await;
}

pub async fn acknowledgements_that_never_arrive_lose_nothing(fixture: impl RemoteSourceFixture) {
    read_through(fixture, async |proxy, sink, control| {
        proxy.stall(Direction::ToServer);
        sink.release();
        eventually("rows are settled", async || control.summary().delivered > 0).await;
        proxy.cut();
        proxy.resume();
    })
    .await;
}
