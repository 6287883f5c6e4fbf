//! W15: the broker is 40 ms away, and faucet's defaults meet windows that are set by hand.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use faucet_testkit::{QueueKind, check_ids};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::queues::Queues;
use crate::bench::{Bench, Contender, Shape};

const ONE_WAY: Duration = Duration::from_millis(20);
const WINDOWS: [u32; 2] = [16_000, 64_000];

pub async fn run(bench: &Bench) -> Result<()> {
    queues(bench).await?;
    streams(bench).await
}

async fn queues(bench: &Bench) -> Result<()> {
    let (queues, rows) = (Queues::new(bench, QueueKind::Quorum).await, bench.rows(200_000));
    let input = bench.input(Shape::default(), rows)?;
    let url = queues.vhost.url_at("amqp", distant(queues.vhost.ports.amqp).await?);
    let source =
        json!({"type": "rabbitmq", "config": {"url": url, "queue": "in", "max_messages": rows}});
    let file = json!({"type": "file", "config": {"path": input}});
    let sink = json!({"type": "rabbitmq", "config": {"url": url, "routing_key": "out"}});
    for (title, source) in [("W15 file to quorum queue", file), ("W15 queue to queue", source)] {
        let is_relay = source["type"] == "rabbitmq";
        let turn = async |contender: &Contender| {
            queues.renew("out").await;
            if is_relay {
                queues.fill("in", &input).await?;
            }
            let sample = contender.run().await?;
            queues.check("out", 1..=rows).await.map(|()| sample)
        };
        bench.compare(title, rows, &by_window(bench, &source, &sink)?, turn).await?;
    }
    Ok(())
}

async fn streams(bench: &Bench) -> Result<()> {
    let (stream, rows) = (Queues::new(bench, QueueKind::Stream).await, bench.rows(2_000_000));
    let file = json!({"type": "file", "config": {"path": bench.input(Shape::default(), rows)?}});
    let far = stream.vhost.url_at("rabbitmq-stream", distant(stream.vhost.ports.stream).await?);
    let reader = |name: &str, url: &str| {
        let config = json!({"url": url, "stream": "s", "mode": "static"});
        let source = json!({"type": "rabbitmq_stream", "config": config});
        let sink = json!({"type": "file", "config": {"path": "out.jsonl"}});
        contender(bench, name, &source, &sink)
    };
    let readers = [reader("faucet", &far)?, reader("on loopback", &stream.vhost.stream_url())?];
    let read = async |contender: &Contender| {
        bench.remove("out.jsonl")?;
        let sample = contender.run().await?;
        check_ids(&bench.ids("out.jsonl")?, 1..=rows).map(|()| sample)
    };
    let write = async |contender: &Contender| {
        stream.renew("s").await;
        let sample = contender.run().await?;
        read(&readers[1]).await.map(|_| sample)
    };
    let sink = json!({"type": "rabbitmq_stream", "config": {"url": far, "stream": "s"}});
    bench.compare("W15 file to stream", rows, &by_window(bench, &file, &sink)?, write).await?;
    bench.compare("W15 stream to file", rows, &readers, read).await
}

/// faucet on its defaults, and then with each of [`WINDOWS`] at both ends.
fn by_window(bench: &Bench, source: &Value, sink: &Value) -> Result<Vec<Contender>> {
    let by_hand = |window: u32| {
        let (mut source, mut sink) = (source.clone(), sink.clone());
        sink["config"]["max_in_flight"] = window.into();
        if source["type"] == "rabbitmq" {
            source["config"]["prefetch"] = window.into();
        }
        contender(bench, &format!("a window of {window}"), &source, &sink)
    };
    [contender(bench, "faucet", source, sink)].into_iter().chain(WINDOWS.map(by_hand)).collect()
}

fn contender(bench: &Bench, name: &str, source: &Value, sink: &Value) -> Result<Contender> {
    let mut faucet = bench.pipelines(&json!({"source": source, "sink": sink}))?.remove(0);
    faucet.name = name.into();
    Ok(faucet)
}

/// A port that leads to `server` with a delay each way, and with no limit on the bandwidth.
async fn distant(server: u16) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await
            && let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, server)).await
        {
            let (client, server) = (client.into_split(), server.into_split());
            tokio::spawn(delay(client.0, server.1));
            tokio::spawn(delay(server.0, client.1));
        }
    });
    Ok(port)
}

async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> io::Result<()> {
    to.as_ref().set_nodelay(true)?;
    let (sender, mut on_the_way) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(read @ 1..) = from.read(&mut buffer).await
            && sender.send((Instant::now() + ONE_WAY, buffer[..read].to_vec())).is_ok()
        {}
    });
    while let Some((due, bytes)) = on_the_way.recv().await {
        sleep_until(due).await;
        to.write_all(&bytes).await?;
    }
    Ok(())
}
