//! Several files or a directory, and the process's own settings.

use faucet_testkit::{Faucet, assert_ids, free_port, json_call, json_lines, rows};
use serde_json::{Value, json};

use super::step;
use crate::{faucet, file};

fn copying(from: &str, to: Value) -> String {
    json!({"pipeline": {"source": file(from), "sink": to}}).to_string()
}

#[tokio::test]
async fn pipelines_that_end_give_a_summary_each_and_end_the_process() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=5)));
    faucet.write("all/a.yaml", copying("in.jsonl", file("a.jsonl")));
    faucet.write("b.yml", copying("in.jsonl", file("b.jsonl")));
    for other in ["all/.a.yaml", "all/faucet.schema.json", "all/notes.txt", "all/below/c.yaml"] {
        faucet.write(other, "no pipeline");
    }
    let valid = faucet.exec(&["validate", "all", "b.yml"]).await;
    assert_eq!(valid.assert_success().stdout, "all/a.yaml is valid\nb.yml is valid\n");
    let run = faucet.exec(&["run", "all", "b.yml", "--output=json"]).await;
    let summaries = run.assert_success().stdout.lines().map(|line| {
        let summary: Value = serde_json::from_str(line).unwrap();
        json!([summary["pipeline"], summary["state"], summary["delivered"]])
    });
    assert_eq!(Value::from_iter(summaries), json!([["a", "finished", 5], ["b", "finished", 5]]));
    assert_ids(&[faucet.ids("a.jsonl"), faucet.ids("b.jsonl")].concat(), (1..=5).chain(1..=5));
}

#[tokio::test]
async fn a_failed_pipeline_is_not_restarted_if_that_would_repeat_or_skip_rows() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=3)) + "not JSON\n");
    let appending = step("file", json!({"path": "out.jsonl", "if_exists": "append"}));
    faucet.write("all/a.yaml", copying("in.jsonl", appending));
    faucet.exec(&["run", "all"]).await.assert_exit(1, "would send its rows again");
    assert_ids(&faucet.ids("out.jsonl"), 1..=3);

    let piping = json!({"pipeline": {"source": {"type": "stdin"}, "sink": {"type": "stdout"}}});
    faucet.write("all/a.yaml", piping.to_string());
    let mut run = faucet.spawn(&["run", "all"]);
    run.feed(faucet.read("in.jsonl")).await;
    run.wait().await.assert_exit(1, "would skip the rows");
}

#[tokio::test]
async fn a_single_file_that_fails_ends_the_process_also_with_the_api() {
    let faucet = faucet();
    faucet.write("a.yaml", copying("absent.jsonl", file("out.jsonl")));
    let plain = faucet.exec(&["run", "a.yaml"]).await;
    let served = faucet.exec(&["run", "a.yaml", "--listen=127.0.0.1:0"]).await;
    served.assert_exit(1, plain.assert_exit(1, "absent.jsonl").stderr.lines().last().unwrap());
}

#[tokio::test]
async fn nothing_starts_unless_the_files_are_valid_together() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=5)));
    faucet.write("empty/notes.txt", "");
    for name in ["one/a.yaml", "one/b.yaml", "two/a.yaml"] {
        faucet.write(name, copying("in.jsonl", file("out.jsonl")));
    }
    faucet.write("bad.yaml", "pipeline: {}");
    let cases: [(&[&str], &str); 5] = [
        (&["one"], "one/b.yaml: one/a.yaml writes"),
        (&["one/a.yaml", "two"], "two/a.yaml: one/a.yaml has the name \"a\" too"),
        (&["two", "bad.yaml"], "bad.yaml:1"),
        (&["two", "absent.yaml"], "absent.yaml: cannot read the file"),
        (&["empty"], "empty: it holds no pipeline file"),
    ];
    for (paths, problem) in cases {
        for command in ["validate", "run"] {
            faucet.exec(&[&[command], paths].concat()).await.assert_exit(2, problem);
        }
    }
    faucet.exec(&["run", "two", "--limit=1"]).await.assert_exit(2, "--limit goes only with one");
    assert!(!faucet.path("out.jsonl").exists());
}

#[tokio::test]
async fn flags_beat_variables_which_beat_the_settings_file() {
    async fn limit(faucet: Faucet, flags: &[&str]) -> Value {
        let port = free_port();
        let own = format!(
            "listen: 127.0.0.1:{port}\nwatch: true\nlog_format: json\nmax_buffered_bytes: 2000000"
        );
        faucet.write("all/faucet.yaml", own);
        let mut run = faucet.spawn(&[&["run", "all", "--config=all/faucet.yaml"], flags].concat());
        run.until_logged("\"message\":\"serving the console").await;
        let (_, process) = json_call(port, "GET /api", &[], &Value::Null).await.unwrap();
        run.terminate().await.assert_success();
        process["max_buffered_bytes"].clone()
    }
    let with_variable = |value| faucet().env("FAUCET_MAX_BUFFERED_BYTES", value);
    assert_eq!(limit(faucet(), &[]).await, 2_000_000);
    assert_eq!(limit(with_variable("3000000"), &[]).await, 3_000_000);
    assert_eq!(limit(with_variable("3000000"), &["--max-buffered-bytes=4000000"]).await, 4_000_000);

    with_variable("lots").exec(&["run"]).await.assert_exit(2, "FAUCET_MAX_BUFFERED_BYTES: invalid");
    let faucet = faucet();
    faucet.write("faucet.yaml", "lisen: 127.0.0.1:1");
    faucet.exec(&["run", "--config=faucet.yaml"]).await.assert_exit(2, "faucet.yaml:1: lisen");
}

#[tokio::test]
async fn a_file_that_never_stops_changing_does_not_keep_the_others_from_being_reloaded() {
    let faucet = faucet();
    faucet.write("in.jsonl", json_lines(rows(1..=5)));
    let busy = step("generate", json!({"rate": 100}));
    let growing =
        step("file", json!({"path": "all/out.json", "format": "jsonl", "if_exists": "append"}));
    faucet
        .write("all/busy.yaml", json!({"pipeline": {"source": busy, "sink": growing}}).to_string());
    let mut run = faucet.spawn(&["run", "all", "--watch"]);
    run.until_logged("\"busy\" is running").await;
    faucet.write("all/new.yaml", copying("in.jsonl", file("new.jsonl")));
    run.until_logged("\"new\" has stopped").await;
    run.terminate().await.assert_success();
    assert_ids(&faucet.ids("new.jsonl"), 1..=5);
}
