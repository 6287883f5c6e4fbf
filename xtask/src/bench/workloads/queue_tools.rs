//! W10: `faucet queue search` and `move`, against the pipelines of W3 and W2.

use anyhow::Result;
use faucet_testkit::QueueKind;
use serde_json::json;

use super::queues::{KINDS, Queues};
use crate::bench::{Bench, Contender, Shape};

const SEARCH: &str = "queue search";
const MOVE: &str = "queue move";
const HALF: &str = "queue move --where, half";
const W2: &str = "W2 queue to queue";
const W3: &str = "W3 queue to file";

pub async fn search_and_move(bench: &Bench) -> Result<()> {
    let rows = bench.rows(50_000);
    let input = bench.input(Shape::default(), rows)?;
    for kind in KINDS {
        let queues = Queues::new(bench, kind).await;
        let url = queues.vhost.url();
        let tool = |name, command, more: &[&str]| {
            bench
                .faucet(name, &[&["queue", command, "--url", &url, "--queue", "in"], more].concat())
        };
        let pipeline = |name: &str, sink| -> Result<Contender> {
            let pipeline = json!({"source": queues.source("in", rows), "sink": sink});
            let mut faucet = bench.pipelines(&pipeline)?.remove(0);
            faucet.name = name.to_owned();
            Ok(faucet)
        };
        let turn = async |contender: &Contender| {
            bench.remove("out.jsonl")?;
            queues.renew("out").await;
            queues.fill("in", &input).await?;
            let sample = contender.run().await?;
            let name = contender.name.as_str();
            let stays = |id: &u64| name == SEARCH || (name == HALF && id % 2 == 1);
            queues.check("in", (1..=rows).filter(stays)).await?;
            queues.check("out", (1..=rows).filter(|id| name != W3 && !stays(id))).await?;
            Ok(sample)
        };
        // A quorum queue is searched by publishing its messages again.
        let to_file =
            json!({"type": "file", "config": {"path": "out.jsonl", "if_exists": "append"}});
        let (search, relay) = (tool(SEARCH, "search", &[]), pipeline(W2, queues.sink("out"))?);
        let moves = [tool(MOVE, "move", &["--to", "out"]), relay];
        let searches = match kind {
            QueueKind::Classic => [search, pipeline(W3, to_file)?],
            _ => [search, pipeline(W2, queues.sink("out"))?],
        };
        let half = tool(HALF, "move", &["--to", "out", "--where", ".id % 2 == 0"]);
        let moves: Vec<_> = moves.into_iter().chain([half]).collect();
        bench
            .compare(&format!("W10 queue search, {}", kind.name()), rows, &searches, &turn)
            .await?;
        bench.compare(&format!("W10 queue move, {}", kind.name()), rows, &moves, &turn).await?;
    }
    Ok(())
}
