//! `--set a.b[0].c=value`.

use indexmap::{IndexMap, IndexSet};

use crate::problem::{Findings, closest};
use crate::tree::{self, Kind, MAX_DEPTH, Node, Origin};
use crate::{redact, yaml};

pub fn apply(root: &mut Node, setting: &str, findings: &mut Findings) {
    let Some((key, text)) = setting.split_once('=') else {
        return findings.error_at(Origin::Override, "", "expected KEY=VALUE, such as name=orders");
    };
    match slot(root, key) {
        Ok(slot) => *slot = value(text),
        Err(message) => findings.error_at(Origin::Override, &redact::key(key), message),
    }
}

/// A variable may have any name, so a mistyped one shows only by going unused.
pub fn check_used(setting: &str, used: &IndexSet<String>, findings: &mut Findings) {
    let Some((key, _)) = setting.split_once('=') else { return };
    let Some(name) = key.strip_prefix("vars.") else { return };
    let overlaps = |used: &String| tree::steps(used).zip(tree::steps(name)).all(|(a, b)| a == b);
    if !used.iter().any(overlaps) {
        let used: Vec<_> = used.iter().map(String::as_str).collect();
        let cure = closest(name, &used)
            .map_or("remove it".to_owned(), |name| format!("did you mean \"{name}\"?"));
        let message = format!("the file does not use this variable; {cure}");
        findings.error_at(Origin::Override, &redact::key(key), message);
    }
}

/// Finds the key's node, and makes the maps on the way to it.
fn slot<'a>(root: &'a mut Node, key: &str) -> Result<&'a mut Node, String> {
    if key.starts_with("x-") {
        return Err("a profile is copied as the file is read; set the key where it is used".into());
    }
    if !(1..=MAX_DEPTH).contains(&tree::steps(key).count()) {
        return Err("expected a key such as pipeline.sink.config.exchange".to_owned());
    }
    let null = || Node::scalar(Origin::Override, "", false);
    tree::steps(key).try_fold(root, |node, step| {
        if node.is_null() {
            node.kind =
                if step == "0" { Kind::List(Vec::new()) } else { Kind::Map(IndexMap::new()) };
        }
        match &mut node.kind {
            Kind::Map(entries) => Ok(entries.entry(step.to_owned()).or_insert_with(null)),
            Kind::List(items) => {
                let count = items.len();
                let index = step.parse::<usize>().ok().filter(|index| *index <= count).ok_or_else(
                    || format!("expected an index from 0 to {count} in place of \"{step}\""),
                )?;
                items.resize_with(count.max(index + 1), null);
                Ok(&mut items[index])
            }
            _ => Err(format!("what comes before \"{step}\" is a single value, and has no keys")),
        }
    })
}

/// A list, map or quoted string is YAML. All else is one scalar, whatever characters it has.
fn value(text: &str) -> Node {
    let mut findings = Findings::default();
    let is_yaml = text.starts_with(['[', '{', '"', '\'']);
    match is_yaml.then(|| yaml::parse(text, &mut findings)).flatten() {
        Some(mut node) if findings.errors.is_empty() => {
            mark(&mut node);
            node
        }
        _ => Node::scalar(Origin::Override, text, text.is_empty()),
    }
}

fn mark(node: &mut Node) {
    node.origin = Origin::Override;
    match &mut node.kind {
        Kind::Map(entries) => entries.values_mut().for_each(mark),
        Kind::List(items) => items.iter_mut().for_each(mark),
        _ => {}
    }
}
