//! Steps within a whole run: their counts, their dead letters and their memory.

use faucet_testkit::{Faucet, assert_ids, free_port, metric};
use serde_json::{Value, json};

use crate::{faucet, faucet_with};

fn pipeline(transforms: Value) -> Value {
    let file = |path| json!({"type": "file", "config": {"path": path, "if_exists": "append"}});
    json!({"pipeline": {
        "source": {"type": "stdin"},
        "transforms": transforms,
        "sink": file("out.jsonl"),
        "dlq": {"sink": file("dead.jsonl")},
    }})
}

fn has_lines(faucet: &Faucet, name: &str, count: usize) -> bool {
    std::fs::read(faucet.path(name))
        .is_ok_and(|text| text.split(|byte| *byte == b'\n').count() > count)
}

#[tokio::test]
async fn steps_that_share_a_pass_keep_their_own_counts_and_dead_letters() {
    let (faucet, port) = (faucet(), free_port());
    let mut pipeline = pipeline(json!([
        {"type": "explode", "config": {"path": "$"}},
        {"type": "drop", "config": {"fields": ["note"]}},
        {"type": "filter", "config": {"path": "n", "op": "gt", "value": 0}},
        {"type": "set", "config": {"values": {"seen": true}}},
    ]));
    pipeline["observability"] = json!({"prometheus": {"listen": format!("127.0.0.1:{port}")}});
    let mut run = faucet.start(pipeline);
    let rows = [json!(1), json!(0), json!("text"), json!(1), json!(0), json!(1)];
    let rows: Value =
        rows.iter().zip(1..).map(|(n, id)| json!({"id": id, "note": "x", "n": n})).collect();
    run.feed(format!("{rows}\n[{{\"id\":7,\"Note\":1,\"N\":1}}]\n")).await;
    run.until("all are written", async || has_lines(&faucet, "out.jsonl", 4)).await;
    for (step, expected) in [(1, [7.0, 7.0]), (2, [7.0, 4.0]), (3, [4.0, 4.0])] {
        for (side, expected) in ["in", "out"].into_iter().zip(expected) {
            let (name, node) =
                (format!("faucet_transform_records_{side}_total"), format!("transforms[{step}]"));
            assert_eq!(
                metric(port, &name, &[("node", &node)]).await,
                Some(expected),
                "{name} {node}"
            );
        }
    }
    run.terminate().await;
    assert_ids(&faucet.ids("out.jsonl"), [1, 4, 6, 7]);
    assert_eq!(faucet.lines("out.jsonl")[3], r#"{"id":7,"N":1,"seen":true}"#);
    let letters = faucet.lines("dead.jsonl");
    assert!(letters.len() == 1 && letters[0].contains(r#"{"id":3,"n":"text"}"#), "{letters:?}");
}

#[tokio::test]
async fn nested_conditions_are_read_and_checked_as_the_outer_one_is() {
    let with = |inner: &str| {
        faucet_with(format!(
            "pipeline:
  source: {{type: generate, config: {{count: 5}}}}
  transforms: [{{type: filter, config: {{all: [{{path: id, op: gt, value: 1}}, {{not: {inner}}}]}}}}]
  sink: {{type: file, config: {{path: out.jsonl}}}}"
        ))
    };
    let faucet = with("{any: [{path: id, op: eq, value: 3}, {path: 1.10, op: exists}]}");
    faucet.exec(&["run"]).await.assert_success();
    assert_ids(&faucet.ids("out.jsonl"), [2, 4, 5]);
    let misspelled = with("{path: id, op: eq, vaule: 3}").exec(&["validate"]).await;
    misspelled.assert_exit(2, "all[1].not.vaule: unknown key");
    with("{path: di, op: eq, value: 3}").exec(&["run"]).await.assert_exit(1, "did you mean \"id\"");
}

/// The most memory that a run takes up to the first line in the file `name`.
#[cfg(target_os = "linux")]
async fn peak_bytes(faucet: &Faucet, step: Value, row: &str, name: &str) -> usize {
    let mut run = faucet.start(pipeline(json!([step])));
    run.feed(format!("{row}\n")).await;
    run.until("the row is settled", async || has_lines(faucet, name, 1)).await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
    run.terminate().await;
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    peak.parse::<usize>().unwrap() << 10
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn masking_a_huge_array_takes_a_few_times_its_size() {
    let row = |card: &str| {
        format!(r#"{{"v":[{}]}}"#, vec![format!(r#"{{"id":1,"card":{card}}}"#); 400_000].join(","))
    };
    for path in ["v.card", "$..card"] {
        let step = json!({"type": "redact", "config": {"fields": [path]}});
        let idle = peak_bytes(&faucet(), step.clone(), "{}", "out.jsonl").await;
        let (faucet, input) = (faucet(), row("41111"));
        let taken = peak_bytes(&faucet, step, &input, "out.jsonl").await - idle;
        assert!(taken < 8 * input.len(), "{path} took {taken} bytes for {}", input.len());
        assert!(faucet.lines("out.jsonl") == [row("\"***\"")], "{path} left a value");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn jq_program_that_keeps_growing_is_a_row_error() {
    for program in [
        r#"reduce range(.n) as $n ("x"; . + .)"#,
        r#"("x" * 1000000) as $text | [range(.n) | $text + "x"]"#,
        r#"reduce range(.n) as $n ("x" * 1000000; @base64)"#,
    ] {
        let (faucet, step) = (faucet(), json!({"type": "jq", "config": {"program": program}}));
        let peak = peak_bytes(&faucet, step, r#"{"n":100000}"#, "dead.jsonl").await;
        assert_eq!(faucet.json_lines("dead.jsonl")[0]["error"]["kind"], "too_large", "{program}");
        assert!(peak < 2 << 30, "{program} took {peak} bytes");
    }
}
