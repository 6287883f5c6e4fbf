//! Dead letters of bodies that are not plain JSON.

use serde_json::{Value, json};

use crate::{faucet, pipeline, replay};

fn archive(path: &str) -> Value {
    json!({"type": "file", "config": {"path": path, "format": "messages"}})
}

fn setting(values: Value) -> Value {
    json!({"type": "set", "config": {"values": values}})
}

fn archived(steps: Value) -> Value {
    let mut pipeline = pipeline(archive("in.messages"), archive("out.messages"));
    pipeline["pipeline"]["transforms"] = steps;
    pipeline
}

#[tokio::test]
async fn letters_from_before_their_bodies_could_be_read_replay_byte_for_byte() {
    let faucet = faucet();
    faucet.write("dead.jsonl", include_str!("letters-0.1.0.jsonl"));
    let bodies: Vec<_> = (faucet.json_lines("dead.jsonl").iter())
        .map(|letter| letter["body"]["bytes"].clone())
        .collect();
    let mended = archived(json!([setting(json!({"@app_id": "shop"}))]));
    assert_eq!(replay(&faucet, &mended, &[]).await.assert_success().summary()["delivered"], 3);
    let sent = faucet.json_lines("out.messages");
    assert_eq!(sent.iter().map(|entry| entry["body"].clone()).collect::<Vec<_>>(), bodies);
}

#[tokio::test]
async fn letter_of_an_edited_or_mended_body_replays_in_its_codec() {
    let faucet = faucet();
    // `{"id":1}` and `{"id":2}` in MessagePack.
    let properties = json!({"content_type": "application/msgpack"});
    let entry =
        |body| json!({"v": 1, "body": {"base64": body}, "message": {"properties": properties}});
    faucet.write("in.messages", format!("{}\n{}\n", entry("gaJpZAE="), entry("gaJpZAI=")));
    let steps = |app: &str| {
        let first = json!({"type": "jq", "config": {"program": "if .id == 1 then .id = 7 end"}});
        archived(json!([first, setting(json!({"@app_id": app}))]))
    };
    faucet.run(steps("{{ absent }}")).await.assert_success();
    let letters = faucet.read("dead.jsonl");
    assert!(letters.contains(r#""payload":{"id":7}"#) && letters.contains(r#""payload":{"id":2}"#));

    faucet.write("dead.jsonl", letters.replace(r#"{"id":2}"#, r#"{"id":8}"#));
    replay(&faucet, &steps("shop"), &[]).await.assert_success();
    let sent = faucet.json_lines("out.messages");
    assert_eq!(sent.len(), 2);
    for (entry, body) in sent.iter().zip(["gaJpZAc=", "gaJpZAg="]) {
        assert_eq!(entry["body"]["base64"], body);
        assert_eq!(entry["message"]["properties"]["content_type"], "application/msgpack");
    }
}
