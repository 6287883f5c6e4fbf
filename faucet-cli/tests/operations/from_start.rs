//! `dlq replay --from-start`.

use faucet_testkit::{QueueKind, assert_ids, json_lines, rows};
use serde_json::{Value, json};

use crate::{
    assert_printed, broker, copying, faucet, file, letter, letters, pipeline, rabbitmq, replay,
};

const FLAG: &[&str] = &["--from-start"];

fn jq(program: &str) -> Value {
    json!({"type": "jq", "config": {"program": program}})
}

/// The output `y` has the step `in_y`, and `x` has none.
fn forked(shared: &[Value], in_y: Value) -> Value {
    let mut y = file("y.jsonl");
    y["transforms"] = json!([in_y]);
    json!({"name": "test", "pipeline": {
        "source": file("in.jsonl"), "transforms": shared,
        "outputs": {"x": file("x.jsonl"), "y": y}, "dlq": {"sink": file("dead.jsonl")},
    }})
}

#[tokio::test]
async fn row_passes_a_step_that_was_added_above_and_reaches_its_own_output_alone() {
    let faucet = faucet();
    let needs_n = || jq("if .n then . else error end");
    let filter = json!({"type": "filter", "config": {"path": "id", "op": "exists"}});
    faucet.write("in.jsonl", "{\"id\":1}\n{\"id\":2}\n");
    faucet.run(forked(std::slice::from_ref(&filter), needs_n())).await.assert_success();

    let mended = |program| forked(&[filter.clone(), jq(program)], needs_n());
    // To fail again further down does not count as having passed the new step.
    replay(&faucet, &mended(".n = 1"), &[]).await.assert_exit(0, "2 failed again");
    let partly = mended("if .id == 2 then error else .n = 1 end");
    replay(&faucet, &partly, FLAG).await.assert_exit(0, "1 failed again");
    assert_eq!(faucet.json_lines("dead.jsonl")[0]["only_for"], "y");
    replay(&faucet, &mended(".n = 2"), &[]).await.assert_success();

    assert_eq!(faucet.lines("y.jsonl"), [r#"{"id":1,"n":1}"#, r#"{"id":2,"n":2}"#]);
    assert_ids(&faucet.ids("x.jsonl"), 1..=2);
    assert_eq!(faucet.read("dead.jsonl"), "");
}

#[tokio::test]
async fn row_that_now_matches_only_another_output_stays() {
    let faucet = faucet();
    let routed = |shared: &[Value], in_y| {
        let mut pipeline = forked(shared, jq(in_y));
        for name in ["x", "y"] {
            let when = json!({"path": "to", "op": "eq", "value": name});
            pipeline["pipeline"]["outputs"][name]["when"] = when;
        }
        pipeline
    };
    faucet.write("in.jsonl", "{\"id\":1,\"to\":\"y\"}\n");
    faucet.run(routed(&[], "error")).await.assert_success();
    let diverting = routed(&[jq(".to = \"x\"")], ".");
    for flags in [FLAG, &[]] {
        replay(&faucet, &diverting, flags).await.assert_exit(0, "1 failed again");
    }
    assert_ids(&faucet.ids("dead.jsonl"), [1]);
}

#[tokio::test]
async fn row_that_a_step_has_changed_stays() {
    let faucet = faucet();
    let with = |last| forked(&[jq(".id += 10")], jq(last));
    faucet.write("in.jsonl", json_lines(rows(1..=2)));
    faucet.run(with("error")).await.assert_success();
    let before = faucet.read("dead.jsonl");

    let reason = "2 (first at dead.jsonl:1): it has passed [\"jq\"], which would be applied twice";
    replay(&faucet, &with("."), FLAG).await.assert_exit(0, reason);
    let dry = faucet.exec(&["dlq", "replay", "--from-start", "--dry-run"]).await;
    assert_printed(&dry, &["0 would be sent, 2 would stay", reason]);
    assert_eq!((faucet.read("y.jsonl"), faucet.read("dead.jsonl")), (String::new(), before));
}

#[tokio::test]
async fn letter_with_no_history_is_taken_to_have_passed_the_present_steps() {
    let faucet = faucet();
    let mut pipeline = copying();
    pipeline["pipeline"]["transforms"] = json!([jq(".id += 10")]);
    let vouched = letters([2]).replace("\"v\":1", "\"v\":1,\"history\":[]");
    faucet.write("dead.jsonl", letters([1]) + &vouched);
    replay(&faucet, &pipeline, FLAG).await.assert_exit(0, "it may have passed");
    assert_eq!((faucet.ids("out.jsonl"), faucet.read("dead.jsonl")), (vec![12], letters([1])));
}

#[tokio::test]
async fn message_that_kept_its_body_passes_every_step_again() {
    let (vhost, amqp, faucet) = broker().await;
    amqp.declare_queue("in", QueueKind::Classic).await;
    amqp.publish("in", rows(1..=3)).await;
    let with = |steps: &[Value]| {
        let source = rabbitmq(&vhost, json!({"queue": "in", "mode": "static"}));
        let mut pipeline = pipeline(source, file("out.jsonl"));
        pipeline["pipeline"]["transforms"] = steps.into();
        pipeline
    };
    let set = |values| json!({"type": "set", "config": {"values": values}});
    faucet.run(with(&[set(json!({"@headers.seen": 1})), jq("error")])).await.assert_success();
    replay(&faucet, &with(&[set(json!({"n": 1})), jq("{id, n}")]), FLAG).await.assert_success();
    assert_eq!(faucet.json_lines("out.jsonl"), [1, 2, 3].map(|id| json!({"id": id, "n": 1})));
}

#[tokio::test]
async fn batch_and_dedupe_keep_what_each_output_is_owed_apart() {
    let faucet = faucet();
    let dedupe = json!({"type": "dedupe", "config": {"key": "id"}});
    let batch = json!({"type": "batch", "config": {"count": 2}});
    let owed = |(id, output): (u64, &str)| {
        let mut letter = letter(id, "rejected");
        (letter["sink"], letter["history"]) = (output.into(), json!(["dedupe"]));
        letter
    };
    let all = [(1, "x"), (2, "x"), (3, "x"), (3, "y"), (4, "y")];
    faucet.write("dead.jsonl", json_lines(all.map(owed)));
    replay(&faucet, &forked(&[dedupe, batch], jq(".")), FLAG).await.assert_success();
    assert_eq!(faucet.lines("x.jsonl"), [r#"[{"id":1},{"id":2}]"#, r#"[{"id":3}]"#]);
    assert_eq!(faucet.lines("y.jsonl"), [r#"[{"id":3},{"id":4}]"#]);
    assert_eq!(faucet.read("dead.jsonl"), "");
}
