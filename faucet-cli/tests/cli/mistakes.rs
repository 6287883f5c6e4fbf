//! Settings that read well and would not do what they say. `validate` connects to nothing.

use faucet_testkit::Finished;
use serde_json::{Value, json};

use crate::faucet_with;

async fn validate(source: Value, sink: Value) -> Finished {
    faucet_with(json!({"pipeline": {"source": source, "sink": sink}})).exec(&["validate"]).await
}

fn rabbitmq(config: Value) -> Value {
    json!({"type": "rabbitmq", "config": config})
}

fn stream(config: Value) -> Value {
    json!({"type": "rabbitmq_stream", "config": config})
}

#[tokio::test]
async fn template_that_cannot_work_is_refused() {
    let bound = json!([{"name": "q", "bindings": [{"exchange": "x", "routing_key": "q"}]}]);
    for (sink, cause) in [
        (
            json!({"routing_key": "a", "declare_queues": [{"name": "{{ @queue }}"}]}),
            "takes no template",
        ),
        (json!({"routing_key_field": "{{ a }}"}), "takes no template"),
        (json!({"routing_key": "{{ a | lower }}"}), "no filters or functions"),
        (json!({"routing_key": "{{ @queue }}"}), "feed its own input"),
        (json!({"routing_key_jsonpath": "@queue"}), "feed its own input"),
        (
            json!({"exchange": "x", "routing_key": "{{ @queue }}", "declare_queues": bound}),
            "feed its own input",
        ),
    ] {
        validate(rabbitmq(json!({"queue": "q"})), rabbitmq(sink)).await.assert_exit(2, cause);
    }
    for source in [rabbitmq(json!({"queue": "{{ a }}"})), stream(json!({"stream": "{{ a }}"}))] {
        validate(source, json!({"type": "stdout"})).await.assert_exit(2, "takes no template");
    }
    for sink in [
        json!({"routing_key": "{{ @queue }}", "vhost": "other"}),
        json!({"routing_key": "{{ @queue }}.copy"}),
    ] {
        validate(rabbitmq(json!({"queue": "q"})), rabbitmq(sink)).await.assert_success();
    }
}

#[tokio::test]
async fn commit_interval_with_no_position_is_pointed_out() {
    let mut config = json!({"stream": "s", "commit_interval_ms": 1500});
    let idle = validate(stream(config.clone()), json!({"type": "stdout"})).await;
    idle.assert_exit(0, "commit_interval_ms: it has no effect");
    config["consumer_name"] = "c".into();
    let used = validate(stream(config), json!({"type": "stdout"})).await;
    assert!(!used.assert_success().stderr.contains("no effect"));
}

#[tokio::test]
async fn override_of_an_unused_variable_is_refused() {
    let faucet = faucet_with(
        "vars: {count: 1, made: {count: '${vars.count}'}}
pipeline: {source: {type: generate, config: '${vars.made}'}, sink: {type: stdout}}",
    );
    faucet.exec(&["run", "--set", "vars.cuont=2"]).await.assert_exit(2, "did you mean \"count\"?");
    for setting in ["vars.count=2", "vars.made.count=2"] {
        let finished = faucet.exec(&["run", "--set", setting]).await;
        assert_eq!(finished.assert_success().stdout, "{\"id\":1}\n{\"id\":2}\n");
    }
}
