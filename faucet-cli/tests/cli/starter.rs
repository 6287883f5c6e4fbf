//! The settings that `faucet init` writes in comments.

use std::path::Path;

use faucet_config::{Loader, manual};
use faucet_core::Registry;
use faucet_testkit::{free_port, ids_of};

use crate::faucet;

/// Each comment that is not a sentence, and the file with that line uncommented and without the key
/// that it says it replaces.
fn variants(file: &str) -> Vec<(&str, String)> {
    let lines = Vec::from_iter(file.lines());
    let indent = |line: &str| line.len() - line.trim_start().len();
    let variant = |(at, &line): (usize, &&'_ str)| {
        let comment = line.trim_start().strip_prefix("# ")?;
        if comment.starts_with(char::is_uppercase) || comment.starts_with("yaml-language-server") {
            return None;
        }
        let (uncommented, mut lines) = (line.replacen("# ", "", 1), lines.clone());
        lines[at] = &uncommented;
        if let Some((_, key)) = comment.split_once("# Replaces `") {
            let key = format!("{}{}:", &line[..indent(line)], key.split('`').next().unwrap());
            let start = lines[..at].iter().rposition(|above| above.starts_with(&key)).unwrap();
            let below = lines[start + 1..].iter().take_while(|below| indent(below) > indent(line));
            lines.drain(start..=start + below.count());
        }
        Some((at, lines.join("\n")))
    };
    lines.iter().enumerate().filter_map(variant).map(|(at, text)| (lines[at], text)).collect()
}

fn warnings(registry: &Registry, file: &str) -> Vec<String> {
    let loaded = Loader::new(registry).environment(&|_| None).text(Path::new("starter"), file, &[]);
    let loaded = loaded.unwrap_or_else(|problems| panic!("{problems}\n{file}"));
    loaded.warnings.into_iter().map(|warning| warning.message).collect()
}

#[test]
fn every_commented_setting_is_valid_and_brings_no_warning() {
    let registry = faucet_cli::registry();
    let sources = registry.sources.iter().map(|source| (source.name, "stdout"));
    let sinks = registry.sinks.iter().map(|sink| ("generate", sink.name));
    for (source, sink) in sources.chain(sinks).chain([("rabbitmq", "rabbitmq")]) {
        let file = manual::starter(&registry, source, sink).unwrap();
        let (known, variants) = (warnings(&registry, &file), variants(&file));
        // The source `postgres` has none of its own, so its file has only the usual five.
        assert!(variants.len() >= 5, "{file}");
        for (line, text) in variants {
            let setting = line.trim_start().split(" # ").next().unwrap().trim_end();
            assert!(!setting.ends_with(':'), "{source} to {sink}: {line}");
            assert_eq!(warnings(&registry, &text), known, "{source} to {sink}: {line}");
        }
    }
}

#[test]
fn starter_of_every_step_is_valid() {
    let registry = faucet_cli::registry();
    let file = manual::starter(&registry, "generate", "stdout").unwrap();
    let line = file.lines().find(|line| line.contains("# transforms:")).unwrap();
    for step in &registry.transforms {
        let config = step.starter.replace('\n', "\n        ");
        let steps =
            format!("  transforms:\n    - type: {}\n      config:\n        {config}", step.name);
        assert_eq!(warnings(&registry, &file.replace(line, &steps)), [""; 0], "{}", step.name);
    }
}

#[test]
fn key_that_excludes_another_says_so_and_no_key_goes_unnamed() {
    let registry = faucet_cli::registry();
    let file = manual::starter(&registry, "rabbitmq", "stdout").unwrap();
    for (key, replaced) in [("host", "url"), ("queues", "queue")] {
        let line = file.lines().find(|line| line.contains(&format!("# {key}: "))).unwrap();
        assert!(line.contains(&format!("# Replaces `{replaced}`.")), "{line}");
    }
    let source = registry.sources.iter().find(|source| source.name == "rabbitmq").unwrap();
    for key in faucet_config::schema::of_type(source)["properties"].as_object().unwrap().keys() {
        assert!([':', ',', '.'].iter().any(|end| file.contains(&format!(" {key}{end}"))), "{key}");
    }
}

#[tokio::test]
async fn default_starter_runs_with_each_setting_uncommented() {
    let faucet = faucet();
    let file = faucet.exec(&["init", "--output", "-"]).await.stdout;
    for (line, text) in variants(&file.replace("9464", &free_port().to_string())) {
        let run = faucet.run(text).await;
        let first = if line.contains("transforms") { 6 } else { 1 };
        let ids = ids_of(run.assert_success().stdout.lines());
        assert_eq!(ids, Vec::from_iter(first..=10), "{line}");
    }
}
