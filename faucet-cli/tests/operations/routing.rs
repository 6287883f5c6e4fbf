//! An output with `when: else`, in a run and in its replay.

use faucet_testkit::{assert_ids, json_lines};
use serde_json::json;

use crate::{REPLAY, faucet, file};

#[tokio::test]
async fn else_takes_what_no_other_output_took_also_in_a_replay() {
    let faucet = faucet();
    let row = |id: u64| json!({"id": id, "n": if id > 4 { "bad".into() } else { id.to_string() }});
    faucet.write("in.jsonl", json_lines((1..=6).map(row)));
    let pipeline = |on_error: &str| {
        let (mut rest, mut odd) = (file("rest.jsonl"), file("odd.jsonl"));
        rest["when"] = "else".into();
        odd["when"] = json!({"path": "id", "op": "in", "value": [1, 3, 5]});
        let cast =
            json!({"type": "cast", "config": {"fields": {"n": "int"}, "on_error": on_error}});
        json!({"name": "test", "pipeline": {
            "source": file("in.jsonl"), "transforms": [cast],
            "outputs": {"rest": rest, "odd": odd}, "dlq": {"sink": file("dead.jsonl")},
        }})
    };
    faucet.run(pipeline("error")).await.assert_success();
    assert_ids(&faucet.ids("dead.jsonl"), [5, 6]);
    faucet.write("pipeline.yaml", pipeline("null").to_string());
    faucet.exec(&REPLAY).await.assert_success();
    assert_ids(&faucet.ids("odd.jsonl"), [1, 3, 5]);
    assert_ids(&faucet.ids("rest.jsonl"), [2, 4, 6]);
}
