//! The rules that span several parts of a pipeline file.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use faucet_core::policy::Action;
use faucet_core::{Check, Pipeline, StatefulConfig, Step};

use crate::assemble::with_config;
use crate::grammar::File;
use crate::problem::Findings;
use crate::tree::At;

pub fn check(
    root: &At<'_>,
    file: &File,
    pipeline: &Pipeline,
    sinks: &[At<'_>],
    findings: &mut Findings,
) {
    let has_dlq = root.get("pipeline").and_then(|graph| graph.get("dlq")).is_some();
    let mut check = Check::default();
    check_settings(file, &mut check);
    check_poison(file, has_dlq, &mut check);
    check_pipes(pipeline, &mut check);
    let is_rereadable = pipeline.inputs.iter().any(|input| input.source.facts().rereadable);
    let remembers = |step: &Step| step.transform.stateful().is_some_and(StatefulConfig::remembers);
    let is_used = is_rereadable || pipeline.stateful_steps().any(|(_, step)| remembers(step));
    if pipeline.state.is_some() && !is_used {
        check.warn("pipeline.state", "it has no effect: no source here keeps a position in it");
    }
    for finding in check.errors {
        let (origin, key) = root.locate(&finding.key);
        findings.error_at(origin, &key, finding.message);
    }
    for finding in check.warnings {
        let (origin, key) = root.locate(&finding.key);
        findings.warn_at(origin, &key, finding.message);
    }
    check_sinks(pipeline, sinks, findings);
    check_paths(pipeline, sinks, findings);
}

fn check_settings(file: &File, check: &mut Check) {
    if let Some(version) = file.version.filter(|version| *version != 1) {
        check.error("version", format!("this faucet reads version 1, not {version}"));
    }
    let retry = file.resilience.retry;
    if retry.base_ms > retry.max_ms {
        let message = format!("the first wait is longer than max_ms ({})", retry.max_ms);
        check.warn("resilience.retry.base_ms", message + ", so every wait is max_ms");
    }
    if let Some(prometheus) = &file.observability.prometheus {
        let address = prometheus.listen.rsplit_once(':');
        let is_host = |host: &str| !host.is_empty() && !host.contains('/');
        if !address.is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok()) {
            let message = "expected a host and a port, such as 127.0.0.1:9464";
            check.error("observability.prometheus.listen", message);
        }
    }
}

fn check_poison(file: &File, has_dlq: bool, check: &mut Check) {
    const KEY: &str = "resilience.poison.action";
    let action = file.resilience.poison.map(|poison| poison.action);
    if action == Some(Action::Dlq) && !has_dlq {
        check.error(
            KEY,
            "the action dlq needs pipeline.dlq; add one, or set the action to fail or drop",
        );
    }
    if action == Some(Action::Drop) {
        check.warn(KEY, "drop discards failed rows, which waives the delivery promise");
    }
    if has_dlq && matches!(action, Some(Action::Drop | Action::Fail)) {
        check.warn(
            "pipeline.dlq",
            "nothing is written to it unless resilience.poison.action is dlq",
        );
    }
}

/// Two readers of one pipe would each get pieces of its rows.
fn check_pipes(pipeline: &Pipeline, check: &mut Check) {
    let mut readers = HashMap::new();
    for input in &pipeline.inputs {
        let facts = input.source.facts();
        let files = facts.reads.iter().filter_map(|uri| uri.strip_prefix("file://"));
        for path in files.filter(|path| !facts.rereadable && !is_device(path)) {
            let pipe = Path::new(path).metadata().map(|pipe| (pipe.dev(), pipe.ino()));
            if let Some(first) = readers.insert(pipe.map_err(|_| path.to_owned()), &input.name) {
                check.error(
                    &format!("pipeline.inputs.{}", input.name),
                    format!("the input {first:?} reads {path} too, and each would get pieces of its rows; read it once, and part the rows with outputs and when"),
                );
            }
        }
    }
}

fn check_sinks(pipeline: &Pipeline, placed: &[At<'_>], findings: &mut Findings) {
    for ((_, sink, upstream), placed) in pipeline.sinks().into_iter().zip(placed) {
        let mut check = Check::default();
        sink.check(&upstream, &mut check);
        with_config(placed, |config| findings.adopt(config, check));
    }
}

/// Two sinks on one file would overwrite or tear each other's rows.
fn check_paths(pipeline: &Pipeline, placed: &[At<'_>], findings: &mut Findings) {
    let mut writers = HashMap::new();
    for ((_, sink, _), node) in pipeline.sinks().into_iter().zip(placed) {
        let is_file = |(_, path): &(_, &str)| !is_stdout(path) && !is_device(path);
        let Some((key, path)) = sink.file().filter(is_file) else { continue };
        if let Some(first) = writers.insert(identity(Path::new(path)), &node.key) {
            let (origin, key) = node.locate(&format!("config.{key}"));
            findings.error_at(
                origin,
                &key,
                format!("{first} writes the same file; give each its own"),
            );
        }
    }
}

pub fn is_stdout(path: &str) -> bool {
    matches!(path, "-" | "/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1")
}

fn is_device(path: &str) -> bool {
    matches!(path, "/dev/null" | "/dev/stderr")
}

/// The path with links and `..` resolved, as far as it exists.
fn identity(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved = |existing: &Path| {
        Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
    };
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.clone())
}
