//! Hangups, kills, closed streams and inputs that change under a run.

use faucet_testkit::{Faucet, assert_ids, json_lines, rows};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{copy, faucet, in_shell, replacing};

#[tokio::test]
async fn input_that_is_truncated_fails_the_run() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=300_000)));
    let mut pipeline = copy("in.jsonl", "-");
    pipeline["limits"] = json!({"max_buffered_bytes": 1 << 20});
    faucet.write("pipeline.yaml", pipeline.to_string());
    // The pipe holds the run back until the file is cut.
    let script =
        "{ \"$0\" run; echo \"exit $?\" >&2; } | { read -r first; : > in.jsonl; cat > /dev/null; }";
    in_shell(&faucet, script).await.assert_exit(0, "it was truncated").assert_exit(0, "exit 1");
}

#[tokio::test]
async fn closed_standard_input_is_not_an_empty_one() {
    let faucet = faucet();
    faucet.write("pipeline.yaml", copy("-", "out.jsonl").to_string());
    in_shell(&faucet, "\"$0\" run <&-").await.assert_exit(1, "cannot read stdin: it is closed");
}

#[tokio::test]
async fn hangup_stops_a_run_gently_unless_it_was_ignored_at_the_start() {
    // If the tests run under `nohup`, faucet would inherit that. A handler is not inherited.
    let _handler = signal(SignalKind::hangup()).unwrap();
    let faucet = faucet();
    let mut run = faucet.start(copy("-", "out.jsonl"));
    run.feed(json_lines(rows(1..=2))).await;
    run.until("the row is written", async || faucet.ids("out.jsonl") == [1, 2]).await;
    run.signal(Signal::SIGHUP);
    run.signal(Signal::SIGHUP);
    faucet_testkit::eventually("it ends with its input open", async || run.has_exited()).await;
    run.wait().await.assert_success();

    let (script, directory) = ("cd \"$1\" && trap '' HUP && exec \"$0\" run", faucet.path(""));
    let arguments = ["-c", script, env!("CARGO_BIN_EXE_faucet"), directory.to_str().unwrap()];
    let shell = Faucet::new("sh");
    let mut run = shell.spawn(&arguments);
    for id in 3..=5 {
        run.feed(json_lines(rows([id]))).await;
        run.until("the row is written", async || faucet.ids("out.jsonl").contains(&id)).await;
        run.signal(Signal::SIGHUP);
    }
    assert!(!run.wait().await.assert_success().stderr.contains("stopping"));
    assert_ids(&faucet.ids("out.jsonl"), 1..=5);
}

#[tokio::test]
async fn rows_from_a_pipe_outlast_a_kill_and_the_next_run() {
    let appending = copy("-", "out.jsonl");
    for (pipeline, written) in
        [(replacing(appending.clone()), ".out.jsonl.faucet/1"), (appending, "out.jsonl")]
    {
        let faucet = faucet();
        let mut run = faucet.start(&pipeline);
        run.feed(json_lines(rows(1..=5000))).await;
        run.until("the rows are written", async || faucet.lines(written).len() == 5000).await;
        run.kill().await;
        let mut run = faucet.start(&pipeline);
        run.feed(json_lines(rows(5001..=5003))).await;
        run.wait().await.assert_success();
        assert_ids(&[faucet.ids("failed-1-out.jsonl"), faucet.ids("out.jsonl")].concat(), 1..=5003);
    }
}

#[tokio::test]
async fn file_on_standard_input_replaces_the_output_as_any_file_does() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=3)));
    faucet.write("pipeline.yaml", copy("-", "out.jsonl").to_string());
    in_shell(&faucet, "\"$0\" run < in.jsonl && \"$0\" run < in.jsonl").await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), 1..=3);
}

#[tokio::test]
async fn failed_run_does_not_count_what_it_discarded_as_delivered() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=3)) + "bad\n");
    let mut pipeline = copy("in.jsonl", "out.jsonl");
    let sink = pipeline["pipeline"].as_object_mut().unwrap().remove("sink");
    let appended = json!({"type": "file", "config": {"path": "kept.jsonl", "if_exists": "append"}});
    pipeline["pipeline"]["outputs"] = json!({"replaced": sink, "appended": appended});
    let summary = faucet.run(pipeline).await.assert_exit(1, "in.jsonl:4").summary();
    assert_eq!([&summary["delivered"], &summary["discarded"]], [3, 3]);
    assert_ids(&faucet.ids("kept.jsonl"), 1..=3);
    assert!(!faucet.path("out.jsonl").exists());
}
