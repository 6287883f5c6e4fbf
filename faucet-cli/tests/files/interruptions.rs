//! Hangups, kills, closed streams and inputs that change under a run.

use faucet_testkit::{Faucet, assert_ids, json_lines, rows};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{copy, faucet, in_shell};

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
    let faucet = faucet();
    let mut pipeline = copy("-", "out.jsonl");
    pipeline["pipeline"]["sink"]["config"]["if_exists"] = "append".into();
    let mut run = faucet.start(pipeline);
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
