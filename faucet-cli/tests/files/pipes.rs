//! Standard input and output, FIFOs and devices.

use std::io::Write;

use faucet_testkit::{assert_ids, ids_of, json_lines, rows};

use crate::{copy, faucet, in_shell, replacing, with_dlq};

#[tokio::test]
async fn each_line_passes_as_it_comes_and_a_stop_ends_the_wait() {
    let faucet = faucet();
    let mut run = faucet.start(copy("-", "/dev/stdout"));
    for (row, count) in rows(1..=3).iter().zip(1..) {
        run.feed(format!("{row}\n")).await;
        faucet_testkit::eventually("the row is out", async || {
            run.stdout().lines().count() == count
        })
        .await;
    }
    run.signal(nix::sys::signal::Signal::SIGTERM);
    faucet_testkit::eventually("it ends with its input open", async || run.has_exited()).await;
    let finished = run.wait().await;
    assert_ids(&ids_of(finished.assert_success().stdout.lines().take(3)), 1..=3);
}

#[tokio::test]
async fn row_that_a_stop_cuts_short_is_dead_lettered_not_delivered() {
    let faucet = faucet();
    in_shell(&faucet, "mkfifo in.csv").await.assert_success();
    let pipeline = with_dlq(copy("in.csv", "out.jsonl"), "dead.jsonl");
    // Opened for reading too, so that this does not wait for faucet.
    let mut fifo =
        std::fs::File::options().read(true).write(true).open(faucet.path("in.csv")).unwrap();
    fifo.write_all(b"id,name\n1,Ann\n2,Bo").unwrap();
    let mut run = faucet.start(pipeline);
    run.until("the whole row is out", async || faucet.ids("out.jsonl") == [1]).await;
    run.terminate().await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), [1]);
    assert_eq!(faucet.json_lines("dead.jsonl")[0]["payload"], "2,Bo");
}

#[tokio::test]
async fn fifo_and_null_device_take_rows() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=5000)));
    let finished = faucet.run(copy("in.jsonl", "/dev/null")).await;
    assert_eq!(finished.assert_success().summary()["delivered"], 5000);
    faucet.write("pipeline.yaml", copy("in.jsonl", "fifo").to_string());
    let script = "mkfifo fifo && { cat fifo > out.jsonl & \"$0\" run && wait; }";
    in_shell(&faucet, script).await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), 1..=5000);
}

#[tokio::test]
async fn redirection_that_feeds_the_input_is_refused() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows([1])));
    faucet.write("pipeline.yaml", copy("-", "-").to_string());
    in_shell(&faucet, "\"$0\" run < in.jsonl >> in.jsonl")
        .await
        .assert_exit(2, "feed its own input");
    assert_ids(&faucet.ids("in.jsonl"), [1]);
}

#[tokio::test]
async fn failed_run_says_where_the_rows_of_its_pipe_are() {
    let faucet = faucet();
    faucet.write("out.jsonl", "old\n");
    let mut run = faucet.start(replacing(copy("-", "out.jsonl")));
    run.feed(json_lines(rows(1..=3))).await;
    let staged = faucet.path(".out.jsonl.faucet/1");
    let lines = || std::fs::read_to_string(&staged).unwrap_or_default().lines().count();
    run.until("the rows are written", async || lines() == 3).await;
    run.feed("bad\n").await;
    run.wait().await.assert_exit(1, "failed-1-out.jsonl");
    assert_ids(&faucet.ids("failed-1-out.jsonl"), 1..=3);
    assert_eq!(faucet.read("out.jsonl"), "old\n");
}

#[tokio::test]
async fn stop_that_replaces_a_file_says_so() {
    let faucet = faucet();
    faucet.write("out.jsonl", "old\n");
    let mut run = faucet.start(replacing(copy("-", "out.jsonl")));
    run.feed(json_lines(rows([1]))).await;
    let staged = faucet.path(".out.jsonl.faucet/1");
    let is_written = || staged.metadata().is_ok_and(|file| file.len() > 0);
    run.until("the row is written", async || is_written()).await;
    run.signal(nix::sys::signal::Signal::SIGTERM);
    faucet_testkit::eventually("it ends", async || run.has_exited()).await;
    run.wait().await.assert_exit(0, "out.jsonl now holds only the rows read until then");
    assert_ids(&faucet.ids("out.jsonl"), [1]);
}
