//! W8 for Kafka: a queue into a topic against the same queue into a file, and files against kcat.

use std::ffi::OsString;

use anyhow::Result;
use faucet_testkit::check_ids;
use faucet_testkit::kafka::{Kafka, Options, kcat};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::queues::{KINDS, Queues};
use crate::bench::{Bench, Contender, Shape};

const W3: &str = "W3, to a file";
const KCAT: &str = "kcat";
const OUTPUT: &str = "out.jsonl";

pub async fn from_queue(bench: &Bench) -> Result<()> {
    let (topic, rows) = (Topic::new().await, bench.rows(200_000));
    let input = bench.input(Shape::default(), rows)?;
    for kind in KINDS {
        let queues = Queues::new(bench, kind).await;
        let source = queues.source("in", rows);
        let to_kafka = bench.pipelines(&json!({"source": source, "sink": topic.sink()}))?.remove(0);
        let file = json!({"type": "file", "config": {"path": OUTPUT}});
        let mut to_file = bench.pipelines(&json!({"source": source, "sink": file}))?.remove(0);
        to_file.name = W3.to_owned();
        let turn = async |contender: &Contender| {
            bench.remove(OUTPUT)?;
            queues.fill("in", &input).await?;
            let sample = contender.run().await?;
            match contender.name.as_str() {
                W3 => check_ids(&bench.ids(OUTPUT)?, 1..=rows)?,
                _ => topic.check_and_empty(rows).await?,
            }
            queues.check_empty("in").await.map(|()| sample)
        };
        let title = format!("W8 queue to Kafka, {}", kind.name());
        bench.compare(&title, rows, &[to_kafka, to_file], turn).await?;
    }
    Ok(())
}

pub async fn from_file(bench: &Bench) -> Result<()> {
    let (topic, rows) = (Topic::new().await, bench.rows(1_000_000));
    let input = bench.input(Shape::default(), rows)?;
    let source = json!({"type": "file", "config": {"path": input}});
    let faucet = bench.pipelines(&json!({"source": source, "sink": topic.sink()}))?.remove(0);
    let kcat = topic.kcat_producer(bench, input.into())?;
    // The broker compiles its hot paths during the first run, which is therefore not counted.
    kcat.run().await?;
    topic.check_and_empty(rows).await?;
    let turn = async |contender: &Contender| {
        let sample = contender.run().await?;
        topic.check_and_empty(rows).await.map(|()| sample)
    };
    bench.compare("W8 file to Kafka", rows, &[faucet, kcat], turn).await
}

pub async fn to_file(bench: &Bench) -> Result<()> {
    let (topic, rows) = (Topic::new().await, bench.rows(1_000_000));
    topic.kcat_producer(bench, bench.input(Shape::default(), rows)?.into())?.run().await?;
    let Topic { kafka, name } = &topic;
    let source =
        json!({"brokers": kafka.address, "topics": [name], "group_id": name, "max_messages": rows});
    let sink = json!({"type": "file", "config": {"path": OUTPUT}});
    let pipeline = json!({"source": {"type": "kafka", "config": source}, "sink": sink});
    let faucet = bench.pipelines(&pipeline)?.remove(0);
    // It joins a group too, and fetches as eagerly as faucet does.
    let script = format!(
        r#"exec "$0" -q -b {} -c {rows} -X auto.offset.reset=earliest -X check.crcs=true \
           -X fetch.queue.backoff.ms=10 -X fetch.wait.max.ms=100 -G {name} {name} > {OUTPUT}"#,
        kafka.address
    );
    let kcat = bench.program(KCAT, ["sh".into(), "-c".into(), script.into(), kcat()?]);
    let turn = async |contender: &Contender| {
        bench.remove(OUTPUT)?;
        let sample = contender.run().await?;
        kafka.delete_group(name).await;
        check_ids(&bench.ids(OUTPUT)?, 1..=rows).map(|()| sample)
    };
    bench.compare("W8 Kafka to file", rows, &[faucet, kcat], turn).await
}

struct Topic {
    kafka: &'static Kafka,
    name: String,
}

impl Topic {
    async fn new() -> Self {
        static BROKER: OnceCell<Kafka> = OnceCell::const_new();
        let options = Options { full_speed: true, ..Options::default() };
        let kafka = BROKER.get_or_init(|| Kafka::start(options)).await;
        Self { kafka, name: kafka.topic("bench").await }
    }

    fn sink(&self) -> Value {
        json!({"type": "kafka", "config": {"brokers": self.kafka.address, "topic": self.name}})
    }

    /// With the guarantees of faucet's sink.
    fn kcat_producer(&self, bench: &Bench, input: OsString) -> Result<Contender> {
        let flags = ["-P", "-b", &self.kafka.address, "-t", &self.name];
        let settings = ["-X", "enable.idempotence=true", "-X", "partitioner=murmur2", "-l"];
        let arguments = flags.into_iter().chain(settings).map(Into::into).chain([input]);
        Ok(bench.program(KCAT, [kcat()?.into()].into_iter().chain(arguments)))
    }

    async fn check_and_empty(&self, rows: u64) -> Result<()> {
        check_ids(&self.kafka.ids(&self.name).await, 1..=rows)?;
        self.kafka.empty(&self.name).await;
        Ok(())
    }
}
