//! A pipe whose reader is absent, stopped or slow.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use faucet_testkit::{Faucet, assert_ids, ids_of, json_lines, rows};
use serde_json::{Value, json};

use crate::{copy, faucet, in_shell, with_dlq};

/// Many times what a pipe holds.
const ROWS: u64 = 20_000;

fn giving_up_after(seconds: u64, mut pipeline: Value) -> Value {
    pipeline["resilience"] = json!({"retry": {"give_up_after_secs": seconds}});
    pipeline
}

async fn with_fifo() -> Faucet {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=ROWS)));
    in_shell(&faucet, "mkfifo fifo").await.assert_success();
    faucet
}

/// Opened for writing too, so that this does not wait for faucet.
fn reader(faucet: &Faucet) -> File {
    File::options().read(true).write(true).open(faucet.path("fifo")).unwrap()
}

#[tokio::test]
async fn fifo_that_nobody_opens_ends_the_run() {
    let run = with_fifo().await.run(giving_up_after(1, copy("in.jsonl", "fifo"))).await;
    run.assert_exit(1, "it has not opened").assert_exit(1, "gave up after 1 s");
}

#[tokio::test]
async fn reader_that_stops_ends_the_run() {
    let faucet = with_fifo().await;
    let _stopped = reader(&faucet);
    let run = faucet.run(giving_up_after(1, copy("in.jsonl", "fifo"))).await;
    run.assert_exit(1, "sink: no progress for").assert_exit(1, "gave up after 1 s");
    assert!(!run.stderr.contains("did not close"), "{}", run.stderr);

    faucet.write("in.jsonl", "bad\n".repeat(1000));
    let pipeline = with_dlq(copy("in.jsonl", "out.jsonl"), "fifo");
    faucet.run(giving_up_after(1, pipeline)).await.assert_exit(1, "dlq: a write is unconfirmed");
}

#[tokio::test]
async fn reader_that_stops_taking_both_rows_and_log_ends_the_run() {
    let faucet = with_fifo().await;
    let _stopped = reader(&faucet);
    faucet.write("pipeline.yaml", giving_up_after(1, copy("in.jsonl", "-")).to_string());
    in_shell(&faucet, "exec \"$0\" run > fifo 2>&1").await.assert_exit(1, "");
}

#[tokio::test]
async fn reader_that_takes_longer_than_the_deadline_for_a_batch_gets_every_row() {
    let faucet = with_fifo().await;
    let input = json_lines((1..=2000).map(|id| json!({"id": id, "text": "x".repeat(400)})));
    faucet.write("in.jsonl", &input);
    let (mut fifo, mut output) = (reader(&faucet), vec![0; input.len()]);
    let run = faucet.start(giving_up_after(3, copy("in.jsonl", "fifo")));
    let reading = std::thread::spawn(move || {
        for piece in output.chunks_mut(8192) {
            std::thread::sleep(Duration::from_millis(50));
            fifo.read_exact(piece).unwrap();
        }
        String::from_utf8(output).unwrap()
    });
    run.wait().await.assert_success();
    assert_ids(&ids_of(reading.join().unwrap().lines()), 1..=2000);
}
