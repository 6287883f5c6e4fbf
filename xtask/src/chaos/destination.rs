//! Where records end up, and how they are read back without any of faucet's connectors.

use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use faucet_testkit::kafka::Kafka;
use faucet_testkit::process::Scratch;
use faucet_testkit::sql::SqlClient;
use faucet_testkit::{QueueKind, within_deadline};

use super::cluster::{Cluster, Queue};
use super::tally::{Tally, row};
use crate::wire::Wire;

pub enum Destination {
    Queue(Queue),
    File(PathBuf),
    Table(SqlClient),
    Topic(String),
}

impl Destination {
    /// Whether a file or table has come as far as this id.
    pub async fn has_reached(&self, id: u64) -> bool {
        match self {
            Self::File(path) => {
                let line = row(id) + "\n";
                let mut tail = vec![0; line.len()];
                let read = File::open(path).and_then(|file| {
                    let start = file.metadata()?.len().saturating_sub(line.len() as u64);
                    file.read_exact_at(&mut tail, start)
                });
                read.is_ok() && tail == line.as_bytes()
            }
            Self::Table(sql) => sql.run("SELECT max(id) FROM records").await == [id.to_string()],
            Self::Queue(_) | Self::Topic(..) => unreachable!("no stream is copied to a broker"),
        }
    }

    /// A table has no order. Records with no key share a partition, so a topic of them has one.
    pub fn keeps_order(&self) -> bool {
        !matches!(self, Self::Table(_))
    }

    /// Counts what it holds.
    pub async fn read(&self, cluster: &Cluster, tally: &mut Tally) -> Result<()> {
        match self {
            Self::Queue(stream @ Queue { kind: QueueKind::Stream, .. }) => {
                read_segments(cluster, *stream, tally).await?;
            }
            Self::Queue(queue) => drain(cluster, *queue, tally).await?,
            Self::File(path) => tally.add_lines(BufReader::new(File::open(path)?))?,
            Self::Table(sql) => {
                let query = r#"SELECT format('{"id":%s,"text":"%s"}', id, text) FROM records"#;
                sql.try_run(query).await?.iter().for_each(|row| tally.add(row.as_bytes()));
            }
            Self::Topic(topic) => {
                Kafka::shared()
                    .await
                    .read(topic)
                    .await
                    .iter()
                    .for_each(|record| tally.add(&record.value));
            }
        }
        Ok(())
    }
}

async fn drain(cluster: &Cluster, queue: Queue, tally: &mut Tally) -> Result<()> {
    let port = cluster.nodes[cluster.leader(queue).await].ports.amqp;
    let count = cluster.messages(queue).await.context("the queue does not answer")?;
    let mut wire = Wire::connect(port, &cluster.vhost.name, None).await?;
    let messages = wire.consume(queue.name, count, |body| tally.add(body));
    within_deadline("the queue is read back", messages).await?;
    wire.close().await
}

/// Bodies lie in a stream's files as they were sent, which is far the cheapest way to read them.
async fn read_segments(cluster: &Cluster, stream: Queue, tally: &mut Tally) -> Result<()> {
    let scratch = Scratch::new("segments");
    cluster.link_segments(stream, &scratch.join("link")).await;
    let entries = fs::read_dir(scratch.join("link"))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    // Each is named for its first offset, padded with zeros.
    paths.sort();
    for path in paths {
        if path.extension().is_some_and(|extension| extension == "segment") {
            tally.add_embedded(BufReader::with_capacity(1 << 20, File::open(path)?))?;
        }
    }
    Ok(())
}
