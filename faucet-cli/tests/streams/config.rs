//! Settings that are refused before anything connects.

use faucet_testkit::Faucet;
use serde_json::{Value, json};

use crate::{file, merged, pipeline, with_state};

fn stream(config: Value) -> Value {
    json!({"type": "rabbitmq_stream", "config": merged(json!({"stream": "s"}), config)})
}

async fn assert_refused(pipeline: Value, cause: &str) {
    let faucet = Faucet::new(env!("CARGO_BIN_EXE_faucet"));
    faucet.write("pipeline.yaml", pipeline.to_string());
    faucet.exec(&["validate"]).await.assert_exit(2, cause);
}

#[tokio::test]
async fn source_keys_that_need_each_other_are_named() {
    for (config, cause) in [
        (json!({"start_from": "offset"}), "needs start_from_offset"),
        (json!({"start_from_timestamp_ms": 5}), "needs start_from: timestamp"),
        (json!({"single_active_consumer": true}), "needs consumer_name"),
        (json!({"super_stream": "t"}), "either stream or super_stream"),
        (json!({"create": {"partitions": 2}}), "only a super_stream has partitions"),
        (json!({"create": {"max_age_sec": 2}}), "max_age_secs"),
        (json!({"url": "amqp://localhost"}), "must start with rabbitmq-stream://"),
    ] {
        assert_refused(pipeline(stream(config), file("out.jsonl")), cause).await;
    }
}

#[tokio::test]
async fn sink_keys_that_would_do_nothing_or_loop_are_refused() {
    for (config, cause) in [
        (json!({"compression": "lz4"}), "need a sub_entry_size"),
        (json!({"partition_key": "id"}), "needs super_stream"),
        (json!({"producer_name": "p"}), "needs deduplicate"),
    ] {
        assert_refused(pipeline(file("in.jsonl"), stream(config)), cause).await;
    }
    assert_refused(pipeline(stream(json!({})), stream(json!({}))), "feed its own input").await;
}

#[tokio::test]
async fn deduplicate_is_refused_where_a_replay_could_differ() {
    let sink = stream(json!({"deduplicate": true, "producer_name": "p"}));
    let load = pipeline(file("in.jsonl"), sink.clone());
    assert_refused(load.clone(), "needs pipeline.state").await;
    for (change, cause) in [
        (json!({"source": file("-")}), "cannot give the same rows again"),
        (json!({"sink": {"config": {"sort_by": ["id"]}}}), "sort_by"),
        (
            json!({"transforms": [{"type": "jq", "config": {"program": ".at = now"}}]}),
            "time or chance",
        ),
    ] {
        assert_refused(merged(with_state(load.clone()), json!({"pipeline": change})), cause).await;
    }
    let graph = json!({"inputs": {"a": file("a.jsonl"), "b": file("b.jsonl")}, "sink": sink});
    assert_refused(
        with_state(json!({"version": 1, "name": "two", "pipeline": graph})),
        "several inputs",
    )
    .await;
}
