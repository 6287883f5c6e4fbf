//! A file into a queue through `batch`, against the broker's limit for single messages.

use anyhow::Result;
use faucet_testkit::{check_ids, ids_of};
use serde_json::json;
use serde_json::value::RawValue;

use super::queues::{KINDS, Queues};
use crate::bench::{Bench, Contender, Shape};

pub async fn file_to_queue(bench: &Bench) -> Result<()> {
    let rows = bench.rows(500_000);
    let input = bench.input(Shape::default(), rows)?;
    for kind in KINDS {
        let queues = Queues::new(bench, kind).await;
        let mut contenders = bench.pipelines(&json!({
            "source": {"type": "file", "config": {"path": input}},
            "transforms": [{"type": "batch"}],
            "sink": queues.sink("out"),
        }))?;
        contenders.push(queues.publisher(queues.vhost.ports.amqp, &input, &["--key", "out"]));
        let turn = async |contender: &Contender| {
            queues.renew("out").await;
            let (sample, mut ids) = (contender.run().await?, Vec::new());
            for message in queues.amqp.drain("out").await {
                match serde_json::from_slice::<Vec<&RawValue>>(&message.data) {
                    Ok(items) => ids.extend(ids_of(items.iter().map(|item| item.get()))),
                    Err(_) => ids.extend(ids_of([&message.data])),
                }
            }
            check_ids(&ids, 1..=rows).map(|()| sample)
        };
        let title = format!("File to queue in arrays of 100, {}", kind.name());
        bench.compare(&title, rows, &contenders, turn).await?;
    }
    Ok(())
}
