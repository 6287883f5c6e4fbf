//! What a run leaves on disk, also when it fails.

use faucet_testkit::{assert_ids, json_lines, rows};

use crate::{copy, faucet, in_shell, with_dlq, with_state};

#[tokio::test]
async fn every_format_gives_back_its_records() {
    let faucet = faucet();
    let records =
        "{\"id\":\"007\",\"text\":\"é, \\\"b\\\";\\r\\n \"}\n{\"id\":\"\",\"text\":\"\"}\n";
    faucet.write("in.jsonl", records);
    for name in ["a.csv", "a.TSV.gz", "deep/er/a.json.zst", "a.txt"] {
        faucet.run(copy("in.jsonl", name)).await.assert_success();
        faucet.run(copy(name, "out.jsonl")).await.assert_success();
        match name {
            "a.txt" => assert_eq!(faucet.json_lines("out.jsonl"), faucet.lines("in.jsonl")),
            _ => assert_eq!(faucet.read("out.jsonl"), records, "{name}"),
        }
    }
}

#[tokio::test]
async fn archive_is_copied_without_a_change() {
    let faucet = faucet();
    let archive = concat!(
        r#"{"v":1,"body":"{\n\"n\": 1.10}","message":{"exchange":"","routing_key":"eu","#,
        r#""properties":{"expiration":"5"},"headers":[["at",{"timestamp":7}]]}}"#,
        "\n"
    );
    faucet.write("in.messages", archive);
    faucet.run(copy("in.messages", "out.messages")).await.assert_success();
    assert_eq!(faucet.read("out.messages"), archive);
}

#[tokio::test]
async fn failed_or_killed_run_leaves_the_old_file() {
    let faucet = faucet();
    faucet.write("out/a.jsonl", "old\n");
    faucet.write("in.jsonl", json_lines(rows(1..=5000)) + "bad\n");
    let entries = || faucet.path("out").read_dir().unwrap().count();
    let mut run = faucet.start(crate::replacing(copy("-", "out/a.jsonl")));
    run.until("it has opened its output", async || entries() == 2).await;
    run.kill().await;
    faucet.run(copy("in.jsonl", "out/a.jsonl")).await.assert_exit(1, "in.jsonl:5001");
    assert_eq!((faucet.read("out/a.jsonl").as_str(), entries()), ("old\n", 1));
}

#[tokio::test]
async fn full_disk_fails_the_run_and_the_rerun_has_each_row_once() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=50_000)));
    let pipeline = with_state(copy("in.jsonl", "out.jsonl"));
    faucet.write("pipeline.yaml", pipeline.to_string());
    // A limit on file size fails a write half-way, as a full disk does.
    let script = "trap '' XFSZ && ulimit -f 1000 && \"$0\" run";
    in_shell(&faucet, script)
        .await
        .assert_exit(1, "cannot write out.jsonl: file too large; make room");
    faucet.run(pipeline).await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), 1..=50_000);
}

#[tokio::test]
async fn pipeline_that_would_feed_its_input_is_refused() {
    let faucet = faucet();
    faucet.write("in/a-00002.jsonl", json_lines(rows([1])));
    let mut rolling = copy("in/a-00002.jsonl", "in/a.jsonl");
    rolling["pipeline"]["sink"]["config"]["max_records_per_file"] = 1.into();
    let into_the_dlq = with_dlq(copy("in/*.jsonl", "out.jsonl"), "in/dead.jsonl");
    for pipeline in [copy("in/a-00002.jsonl", "./in/../in/a-00002.jsonl"), rolling, into_the_dlq] {
        faucet.run(pipeline).await.assert_exit(2, "feed its own input");
    }
}

#[tokio::test]
async fn unwritable_dlq_shows_before_any_row_is_read() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows([1])));
    let pipeline = with_dlq(copy("in.jsonl", "out.jsonl"), "in.jsonl/dead.jsonl");
    faucet.run(pipeline).await.assert_exit(1, "dlq: cannot write in.jsonl/dead.jsonl");
    assert!(!faucet.path("out.jsonl").exists());
}
