//! What RabbitMQ 4.2.9 refuses, through a proxy that makes an older broker say the same.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use faucet_testkit::{Proxy, assert_ids};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::{Lab, SCHEME, file, first_sightings, merged, pipeline};

const OPEN: u8 = 21;
const PARTITIONS: u8 = 25;

/// The key of the command that is refused.
type Refused = Arc<AtomicU8>;

fn rewrite(frame: &mut Vec<u8>, refused: u8) {
    match frame[..2] {
        [0x80, 17] => {
            let at = frame.windows(9).position(|text| text == b"\0\x07version").unwrap() + 9;
            frame.splice(at..at + 2 + usize::from(frame[at + 1]), *b"\0\x054.2.9");
        }
        [0x80, key] if key == refused => {
            frame.truncate(8);
            frame.extend([0, if key == OPEN { 12 } else { 16 }, 0, 0, 0, 0]);
        }
        _ => {}
    }
}

async fn relay(client: TcpStream, port: u16, refused: Refused) -> std::io::Result<()> {
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_broker, mut to_broker) =
        TcpStream::connect(("127.0.0.1", port)).await?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_broker).await });
    loop {
        let mut frame = vec![0; from_broker.read_u32().await? as usize];
        from_broker.read_exact(&mut frame).await?;
        rewrite(&mut frame, refused.load(SeqCst));
        to_client.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).await?;
    }
}

async fn newer(lab: &Lab, config: Value) -> (Proxy, Refused, Value) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap().port()).await;
    let (refused, port) = (Refused::default(), lab.vhost.ports.stream);
    let shared = Arc::clone(&refused);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, port, Arc::clone(&shared)));
        }
    });
    let connector =
        lab.stream(merged(json!({"url": lab.vhost.url_at(SCHEME, proxy.port)}), config));
    (proxy, refused, connector)
}

#[tokio::test]
async fn refused_vhost_fails_a_start_but_is_waited_out_during_a_run() {
    let lab = Lab::new().await;
    lab.write(json!({}), 1..=3).await;
    let (proxy, refused, source) = newer(&lab, json!({})).await;
    let reading = pipeline(source, file("out.jsonl"));
    let reading =
        merged(reading, json!({"pipeline": {"sink": {"config": {"if_exists": "append"}}}}));
    let mut run = lab.start(&reading);
    lab.until_written(&mut run, "out.jsonl", 3).await;
    refused.store(OPEN, SeqCst);
    proxy.cut();
    run.until_logged("no connection limit is reached; trying again").await;
    lab.run(&reading).await.assert_exit(1, "refused vhost");
    refused.store(0, SeqCst);
    lab.write(json!({}), 4..=6).await;
    lab.until_written(&mut run, "out.jsonl", 6).await;
    run.terminate().await.assert_success();
    assert_ids(&first_sightings(lab.faucet.ids("out.jsonl")), 1..=6);
}

#[tokio::test]
async fn super_stream_that_may_not_be_listed_is_not_taken_for_missing() {
    let lab = Lab::new().await;
    let (_proxy, refused, source) = newer(&lab, json!({"super_stream": "s", "create": true})).await;
    refused.store(PARTITIONS, SeqCst);
    let cure = "grant the read or write permission for the exchange";
    lab.faucet.run(pipeline(source, file("out.jsonl"))).await.assert_exit(1, cure);
    let doctor = lab.faucet.exec(&["doctor"]).await;
    assert!(doctor.assert_exit(1, "checks failed").stdout.contains(cure), "{}", doctor.stdout);
}
