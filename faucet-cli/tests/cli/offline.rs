//! `init`, `validate`, `schema`, `list` and `completions`.

use std::path::Path;

use faucet_config::{Loader, manual};
use faucet_testkit::{Vhost, assert_ids, ids_of, within_deadline};
use serde_json::{Value, json};

use crate::{ENDLESS, faucet, faucet_with, piped};

#[tokio::test]
async fn starter_runs_as_it_is() {
    let faucet = faucet();
    faucet.exec(&["run"]).await.assert_exit(2, "faucet init");
    faucet.exec(&["init"]).await.assert_success();
    let finished = faucet.exec(&["run"]).await;
    assert_ids(&ids_of(finished.assert_exit(0, "10 read, 10 delivered").stdout.lines()), 1..=10);
    assert!(
        faucet
            .read("pipeline.yaml")
            .starts_with("# yaml-language-server: $schema=./faucet.schema.json")
    );
    assert_eq!(faucet.read("faucet.schema.json"), faucet.exec(&["schema"]).await.stdout);
}

#[tokio::test]
async fn rabbitmq_starter_fills_its_own_queue() {
    let vhost = Vhost::fresh().await;
    let faucet = faucet().env("AMQP_URL", vhost.url());
    faucet.exec(&["init", "--sink", "rabbitmq"]).await.assert_success();
    faucet.exec(&["run"]).await.assert_success();
    assert_ids(&vhost.client().await.drain_ids("faucet.starter").await, 1..=10);
}

#[test]
fn starter_is_valid_for_every_source_and_sink() {
    let registry = faucet_cli::registry();
    let loader = Loader::new(&registry).environment(&|_| None);
    for (source, sink) in registry
        .sources
        .iter()
        .flat_map(|source| registry.sinks.iter().map(|sink| (source.name, sink.name)))
    {
        let text = manual::starter(&registry, source, sink).unwrap();
        if let Err(problems) = loader.text(Path::new("starter"), &text, &[]) {
            panic!("{source} to {sink}: {problems}");
        }
    }
}

#[tokio::test]
async fn init_overwrites_only_by_force() {
    let faucet = faucet_with("mine");
    faucet.exec(&["init"]).await.assert_exit(2, "--force");
    faucet
        .exec(&["init", "--force", "--sink", "rabitmq"])
        .await
        .assert_exit(2, "did you mean \"rabbitmq\"?");
    assert_eq!(faucet.read("pipeline.yaml"), "mine");
    faucet.exec(&["init", "--force"]).await.assert_success();
    faucet.exec(&["validate"]).await.assert_success();
}

#[tokio::test]
async fn validate_places_each_error_and_shows_no_password() {
    let faucet = faucet_with(
        "pipeline:
  source: {type: file, config: {path: a, format: json_lines}}
  transforms: [{type: jq, config: {program: '.a |'}}]
  sink:
    type: rabbitmq
    config: {url: 'amqp://app:hunter2@broker', routing_ky: q, value_format: raw}",
    );
    let finished = faucet.exec(&["validate", "--json"]).await;
    finished.assert_exit(2, "error: pipeline.yaml:6: pipeline.sink.config.routing_ky: unknown key");
    let report: Value = finished.stdout.parse().unwrap();
    let lines: Vec<_> =
        report["errors"].as_array().unwrap().iter().map(|error| &error["line"]).collect();
    assert_eq!(json!([report["valid"], lines]), json!([false, [3, 6]]));
    assert!(!format!("{finished:?}").contains("hunter2"));
}

#[tokio::test]
async fn url_typed_in_the_wrong_place_shows_no_password() {
    for url in
        ["amqp://app:hunter2@127.0.0.1", "postgres://u:hunter2@127.0.0.1:1/db?password=p@hunter2"]
    {
        for command in ["redrive", "ingest", "validate"] {
            let finished = faucet().exec(&[command, url]).await;
            finished.assert_exit(2, "***");
            assert!(!finished.stderr.contains("hunter2"), "{finished:?}");
        }
    }
}

#[tokio::test]
async fn schema_list_and_completions_describe_the_build() {
    let faucet = faucet();
    let schema: Value = faucet.exec(&["schema", "sink", "rabbitmq"]).await.stdout.parse().unwrap();
    assert_eq!(schema["properties"]["batch_size"]["default"], 1000);
    assert_eq!(schema["additionalProperties"], false);
    faucet.exec(&["schema", "transform", "filtr"]).await.assert_exit(2, "did you mean \"filter\"?");
    assert!(faucet.exec(&["list"]).await.stdout.contains("generate         Makes up records"));
    assert!(faucet.exec(&["completions", "bash"]).await.stdout.contains("--log-format"));
    faucet.exec(&["list", "--log-level", "wran"]).await.assert_exit(2, "expected error, warn");
}

#[tokio::test]
async fn closed_stdout_ends_a_command_without_a_panic() {
    let faucet = faucet_with(ENDLESS);
    for (command, code) in [("schema", 0), ("run", 1)] {
        let mut child = piped(&faucet, &[command]);
        drop(child.stdout.take());
        let status = within_deadline("it exits", child.wait()).await.unwrap();
        assert_eq!(status.code(), Some(code), "{}", faucet.read("log"));
    }
}
