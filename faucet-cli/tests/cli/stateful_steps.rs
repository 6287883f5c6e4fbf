//! `batch`, `dedupe`, `validate` and `lookup` from a file.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use faucet_testkit::{Faucet, Finished, assert_ids, json_lines, rows};
use serde_json::{Value, json};

use crate::{faucet, faucet_with};

fn step(kind: &str, config: Value) -> Value {
    json!({"type": kind, "config": config})
}

/// From standard input to standard output, with a DLQ and state.
fn through(steps: impl AsRef<[Value]>) -> Value {
    json!({"pipeline": {
        "source": {"type": "stdin"},
        "transforms": steps.as_ref(),
        "sink": {"type": "stdout"},
        "dlq": {"sink": {"type": "file", "config": {"path": "dead.jsonl"}}},
        "state": {"type": "file", "config": {"path": "state"}},
    }})
}

async fn run(faucet: &Faucet, pipeline: &Value, rows: &[impl ToString]) -> Finished {
    let mut pipeline = pipeline.clone();
    pipeline["pipeline"]["source"] = json!({"type": "file", "config": {"path": "in.jsonl"}});
    pipeline["pipeline"].as_object_mut().unwrap().remove("state");
    faucet.write("in.jsonl", json_lines(rows.iter().map(ToString::to_string)));
    faucet.run(pipeline).await
}

fn printed(finished: &Finished) -> Vec<&str> {
    finished.assert_success().stdout.lines().collect()
}

fn errors(faucet: &Faucet) -> Vec<String> {
    let message = |letter: &Value| letter["error"]["message"].as_str().unwrap().to_owned();
    faucet.json_lines("dead.jsonl").iter().map(message).collect()
}

#[tokio::test]
async fn batch_ends_an_array_by_count_size_and_key() {
    let long = r#""far too long""#;
    for (config, rows, expected) in [
        (json!({"count": 2}), vec!["1", "2", "3"], vec!["[1,2]", "[3]"]),
        (json!({"count": 1}), vec!["1", "[2]"], vec!["[1]", "[[2]]"]),
        (
            json!({"max_bytes": 7}),
            vec!["1", "2", "3", "4", "5", "66", long, "7"],
            vec!["[1,2,3]", "[4,5]", "[66]", r#"["far too long"]"#, "[7]"],
        ),
        (
            json!({"count": 2, "key": "[0]"}),
            vec!["[1,1]", r#"["1",2]"#, "[2,3]", "[1,4]"],
            vec!["[[1,1],[1,4]]", r#"[["1",2]]"#, "[[2,3]]"],
        ),
    ] {
        let mut batch = step("batch", config);
        batch["config"]["timeout_ms"] = 3_600_000.into();
        let rows = Vec::from_iter(rows.iter().map(|row| format!(r#"{{"v":{row}}}"#)));
        let steps = [step("jq", json!({"program": ".v"})), batch];
        assert_eq!(printed(&run(&faucet(), &through(steps), &rows).await), expected);
    }
}

#[tokio::test]
async fn array_that_is_not_full_goes_on_after_its_timeout() {
    let faucet = faucet();
    let mut pipeline = through([step("batch", json!({"timeout_ms": 20}))]);
    pipeline["pipeline"]["sink"] = json!({"type": "file", "config": {"path": "out.jsonl"}});
    let mut run = faucet.start(pipeline);
    run.feed("{\"id\":1}\n").await;
    run.until("it is written", async || faucet.lines("out.jsonl") == [r#"[{"id":1}]"#]).await;
    run.wait().await.assert_success();
}

#[tokio::test]
async fn batch_with_more_keys_or_bytes_than_it_can_hold_still_passes_each_row() {
    let batch = step("batch", json!({"key": "id", "timeout_ms": 3_600_000}));
    let mut pipeline = through([batch, step("explode", json!({"path": "$"}))]);
    for (most_bytes, rows) in [(64 << 20, rows(1..=70_000)), (10_000, rows(1..=5000))] {
        pipeline["limits"] = json!({"max_buffered_bytes": most_bytes});
        assert!(printed(&run(&faucet(), &pipeline, &rows).await) == rows);
    }
}

#[tokio::test]
async fn record_too_deep_for_an_array_fails_alone() {
    let nested = |depth: usize| r#"{"a":"#.repeat(depth) + "1" + &"}".repeat(depth);
    let pipeline = through([step("batch", json!({}))]);
    let finished = run(&faucet(), &pipeline, &[nested(512), nested(511)]).await;
    assert_eq!(printed(&finished), [format!("[{}]", nested(511))]);
    assert_eq!(finished.summary()["dead_lettered"], 1);
}

#[tokio::test]
async fn failed_array_is_one_dead_letter_whose_replay_brings_all_its_rows() {
    let faucet = faucet();
    let with_limit = |most: u32| {
        let check = step(
            "validate",
            json!({"schema": {"items": {"properties": {"id": {"maximum": most}}}}}),
        );
        let batch = step("batch", json!({"count": 3, "timeout_ms": 3_600_000}));
        through([batch, check, step("explode", json!({"path": "$"}))])
    };
    assert_eq!(printed(&run(&faucet, &with_limit(4), &rows(1..=6)).await), rows(1..=3));
    assert_eq!(faucet.json_lines("dead.jsonl")[0]["error"]["kind"], "invalid");
    assert_eq!(errors(&faucet), ["validate: /1/id: the value is greater than the maximum of 4"]);
    faucet.write("pipeline.yaml", with_limit(6).to_string());
    assert_eq!(printed(&faucet.exec(&["dlq", "replay"]).await), rows(4..=6));
}

#[tokio::test]
async fn dedupe_filters_repeats_and_fails_records_with_no_key() {
    let faucet = faucet();
    let keys = ["1", r#""1""#, "1.0", "null", r#""""#, r#""""#, "2", r#""1""#];
    let rows = Vec::from_iter((1..).zip(keys).map(|(id, k)| format!(r#"{{"id":{id},"k":{k}}}"#)));
    let finished = run(&faucet, &through([step("dedupe", json!({"key": "k"}))]), &rows).await;
    assert_eq!(printed(&finished), [&rows[0], &rows[1], &rows[6]]);
    assert_eq!(finished.summary()["filtered"], 2);
    assert_ids(&faucet.ids("dead.jsonl"), 4..=6);
}

#[tokio::test]
async fn keys_outlast_a_run_for_the_same_key_alone_and_only_once_settled() {
    let faucet = faucet();
    let passed = async |key: &str, more: &[Value], ids: &[u64]| {
        let mut pipeline = through([&[step("dedupe", json!({"key": key}))], more].concat());
        pipeline["pipeline"].as_object_mut().unwrap().remove("dlq");
        let mut run = faucet.start(pipeline);
        run.feed(json_lines(ids.iter().map(|id| json!({"id": id, "twin": id})))).await;
        let finished = run.wait().await;
        assert!(!finished.stderr.contains("has no effect"), "{}", finished.stderr);
        faucet_testkit::ids_of(finished.stdout.lines())
    };
    assert_ids(&passed("id", &[], &[1, 2, 1]).await, [1, 2]);
    assert_ids(&passed("id", &[step("validate", json!({"schema": false}))], &[3, 3]).await, []);
    assert_ids(&passed("id", &[], &[2, 3, 1, 4]).await, [3, 4]);
    assert_ids(&passed("twin", &[], &[1, 2]).await, [1, 2]);
    for file in faucet.path("state").read_dir().unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

fn lookup(path: &str, on_missing: &str) -> Value {
    let from = json!({"type": "file", "config": {"path": path, "key": "k"}});
    through([step(
        "lookup",
        json!({"key": "k", "into": "to.row", "from": from, "on_missing": on_missing}),
    )])
}

#[tokio::test]
async fn text_and_numbers_meet_in_a_lookup_but_two_texts_must_be_alike() {
    let faucet = faucet();
    let keys = [r#""7""#, "8", "2.50", r#""1.10""#, "9007199254740993"];
    faucet.write("t.jsonl", json_lines(keys.map(|k| format!(r#"{{"k":{k}}}"#))));
    let cases = [
        ("7", Some(0)),
        ("7.0", Some(0)),
        (r#""7""#, Some(0)),
        (r#""07""#, None),
        (r#""7.0""#, None),
        (r#""8""#, Some(1)),
        ("2.5", Some(2)),
        (r#""2.50""#, Some(2)),
        ("1.10", Some(3)),
        (r#""1.1""#, None),
        ("9007199254740993", Some(4)),
        ("9007199254740992", None),
        ("1e999999999", None),
        ("null", None),
    ];
    let expected = cases.map(|(k, found)| {
        let row = found.map_or("null".to_owned(), |at: usize| format!(r#"{{"k":{}}}"#, keys[at]));
        format!(r#"{{"k":{k},"to":{{"row":{row}}}}}"#)
    });
    let rows = cases.map(|(k, _)| format!(r#"{{"k":{k}}}"#));
    assert_eq!(printed(&run(&faucet, &lookup("t.jsonl", "null"), &rows).await), expected);
}

#[tokio::test]
async fn key_with_no_row_is_a_row_error() {
    let faucet = faucet();
    faucet.write("t.csv", "k;name\n1;Ana\n");
    let finished =
        run(&faucet, &lookup("t.csv", "error"), &[r#"{"k":2}"#, "{}", r#"{"k":1}"#]).await;
    assert_eq!(printed(&finished), [r#"{"k":1,"to":{"row":{"k":"1","name":"Ana"}}}"#]);
    let errors = errors(&faucet);
    assert!(errors[0].contains("t.csv has no row") && errors[1].contains("no key"), "{errors:?}");
}

#[tokio::test]
async fn faulty_lookup_file_stops_the_run_and_fails_the_doctor() {
    for (contents, problem) in [
        ("{\"k\":7}\n{\"k\":\"7\"}\n", "t.jsonl:2: its \"k\" repeats that of t.jsonl:1"),
        ("{\"key\":7}\n", "t.jsonl:1: the row has no \"k\""),
        ("{\"k\":7}\n{broken\n", "t.jsonl:2: "),
    ] {
        let faucet = faucet();
        faucet.write("t.jsonl", contents);
        let finished = run(&faucet, &lookup("t.jsonl", "null"), &[r#"{"k":7}"#]).await;
        assert_eq!(finished.assert_exit(1, problem).stdout, "");
        let report = faucet.exec(&["doctor"]).await.stdout;
        assert!(report.contains(&format!("FAILED   transforms[0]: {problem}")), "{report}");
    }
}

#[tokio::test]
async fn example_gives_the_same_arrays_in_a_run_and_a_preview() {
    let (faucet, name) = (faucet(), "check-enrich-and-batch.yaml");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/transforms");
    for file in [name, "payments.jsonl", "customers.csv"] {
        faucet.write(file, std::fs::read(folder.join(file)).unwrap());
    }
    for command in ["preview", "run"] {
        let finished = faucet.exec(&[command, name]).await;
        let arrays = printed(&finished).into_iter().map(serde_json::from_str::<Vec<Value>>);
        let items = arrays.flat_map(Result::unwrap);
        let mut seen =
            Vec::from_iter(items.map(|it| format!("{}{}", it["id"], it["customer"]["name"])));
        seen.sort();
        assert_eq!(seen, [r#""p1""Ana""#, r#""p2""Bo""#, r#""p4""Cy""#]);
    }
    assert_eq!(faucet.json_lines("out/dead.jsonl")[0]["payload"]["id"], "p3");
}

#[tokio::test]
async fn test_never_connects_and_can_give_a_lookup_a_file() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("postgres://{}", server.local_addr().unwrap());
    let from = json!({"type": "postgres", "config": {"connection_url": url, "table_name": "t", "key": "k"}});
    let faucet =
        faucet_with(through([step("lookup", json!({"key": "k", "into": "row", "from": from}))]));
    let case = "tests:
  - name: it is found
    config: pipeline.yaml
    input: [{k: 1}]
    expect: {records: [{k: 1, row: {k: '1'}}]}\n";
    faucet.write("spec.yaml", case);
    faucet.exec(&["test", "spec.yaml"]).await.assert_exit(2, "transforms[0] would connect");
    let set = "    set:\n      pipeline.transforms[0].config.from: {type: file, config: {path: t.csv, key: k}}";
    faucet.write("spec.yaml", format!("{case}{set}"));
    faucet.write("t.csv", "k\n1\n");
    faucet.exec(&["test", "spec.yaml"]).await.assert_success();
    assert_eq!(server.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
