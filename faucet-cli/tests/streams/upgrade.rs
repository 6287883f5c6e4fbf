//! State files that faucet 0.1.0 wrote.

use faucet_testkit::{assert_ids, json_lines, released, rows};
use serde_json::{Value, json};

use crate::{Lab, file, merged, pipeline, with_dlq, with_state};

const STATE: &str = "state/test.json";

/// Each line has the parts of a pipeline, and the state file that 0.1.0 left of it. It read
/// [`input`], and so failed at the first line with the other rows sent.
fn cases() -> impl Iterator<Item = Value> {
    include_str!("states-0.1.0.jsonl").lines().map(|line| line.parse().unwrap())
}

fn input() -> String {
    "broken\n".to_owned() + &json_lines(rows(1..=200))
}

fn pipeline_of(lab: &Lab, case: &Value) -> Value {
    let once = json!({"create": true, "deduplicate": true, "producer_name": "p"});
    let given = |key: &str, default: Value| case.get(key).cloned().unwrap_or(default);
    let source = match case.get("stream") {
        Some(config) => lab.stream(config.clone()),
        None => given("source", file("in.jsonl")),
    };
    let sink = lab.stream(merged(once, given("sink", json!({}))));
    merged(with_state(pipeline(source, sink)), given("rest", json!({})))
}

fn salt(state: &Value) -> u64 {
    state["nodes"]["sink:sink"]["salt"].as_u64().unwrap()
}

#[tokio::test]
async fn names_stay_while_the_settings_do() {
    let lab = Lab::new().await;
    lab.faucet.write("in.jsonl", input());
    for case in cases() {
        let same = pipeline_of(&lab, &case);
        let changed = merged(same.clone(), json!({"limits": {"max_record_bytes": 999}}));
        for (pipeline, stays) in [(changed, false), (same, true)] {
            lab.faucet.write(STATE, case["state"].to_string());
            lab.run(&pipeline).await;
            let state: Value = lab.faucet.read(STATE).parse().unwrap();
            assert!(state["nodes"]["sink:sink"]["fingerprint"].is_string(), "{case}");
            assert_eq!(salt(&state) == salt(&case["state"]), stays, "{case}");
        }
    }
}

#[tokio::test]
async fn rows_past_the_saved_position_are_written_once() {
    let (lab, case) = (Lab::new().await, cases().next().unwrap());
    lab.faucet.write("in.jsonl", input());
    let load = pipeline_of(&lab, &case);
    // The first run leaves the broker as 0.1.0 did, and the others resume from either format.
    for _ in 0..2 {
        lab.faucet.write(STATE, case["state"].to_string());
        lab.run(&load).await.assert_exit(1, "in.jsonl:1");
    }
    lab.run(&with_dlq(load)).await.assert_success();
    assert_ids(&lab.ids(json!({})).await, 1..=200);
}

#[tokio::test]
async fn source_goes_on_from_its_position_in_the_same_stream_only() {
    let lab = Lab::new().await;
    lab.write(json!({}), 1..=5).await;
    let reading = |config: Value, to: &str| with_state(pipeline(lab.stream(config), file(to)));
    let written_ms = |state: &str| {
        let state: Value = state.parse().unwrap();
        ["/written_ms", "/witness/written_ms"].map(|field| {
            state["nodes"]["source:source"]["streams"]["s"].pointer(field).unwrap().to_string()
        })
    };
    lab.run(&reading(json!({"max_messages": 3}), "first.jsonl")).await.assert_success();

    // A stream is known by the times at which it was written, which no test can choose.
    let of_another = std::fs::read_to_string(released("servers/stream.json")).unwrap();
    let times = written_ms(&of_another).into_iter().zip(written_ms(&lab.faucet.read(STATE)));
    let of_this = times.fold(of_another.clone(), |text, (then, now)| text.replacen(&then, &now, 1));
    for (state, to, ids) in [(of_this, "rest.jsonl", 4..=5), (of_another, "all.jsonl", 1..=5)] {
        lab.faucet.write(STATE, state);
        let run = lab.run(&reading(json!({"mode": "static"}), to)).await;
        run.assert_exit(0, &format!("source: connected to 127.0.0.1:{}", lab.vhost.ports.stream));
        assert_ids(&lab.faucet.ids(to), ids);
    }
}
