//! Replaces each `${…}` in the scalars of a parsed file, so that no value can add YAML.

use std::path::Path;

use faucet_core::FilePart;
use indexmap::{IndexMap, IndexSet};

use crate::problem::advice;
use crate::tree::{self, At, Kind, MAX_DEPTH, MAX_WEIGHT, Node, Origin, Scalar};
use crate::{Environment, redact, yaml};

const FORMS: &str = "write ${env:NAME}, ${env:NAME:-default}, ${secret:NAME}, ${file:PATH} or \
                     ${vars.NAME}, or $${ for the characters themselves";

/// A failure is left in the tree, and reported if the value turns out to be needed. Gives the
/// names of the variables that the file uses.
pub fn resolve(root: &mut Node, environment: Environment<'_>) -> IndexSet<String> {
    root.drop_profiles();
    let Kind::Map(entries) = &mut root.kind else { return IndexSet::new() };
    let vars = entries.get("vars").cloned().unwrap_or(Node::scalar(Origin::Unknown, "", false));
    let mut resolver =
        Resolver { environment, vars: &vars, open: Vec::new(), used: IndexSet::new(), weight: 0 };
    let used = entries.iter_mut().filter(|(key, _)| *key != "vars");
    used.for_each(|(_, node)| resolver.node(node, 0));
    resolver.used
}

struct Resolver<'a> {
    environment: Environment<'a>,
    vars: &'a Node,
    /// The variables being resolved, to catch one that needs itself.
    open: Vec<String>,
    used: IndexSet<String>,
    weight: usize,
}

impl Resolver<'_> {
    fn node(&mut self, node: &mut Node, depth: usize) {
        let resolved = match &mut node.kind {
            Kind::List(items) => {
                return items.iter_mut().for_each(|item| self.node(item, depth + 1));
            }
            Kind::Map(entries) => self.map(std::mem::take(entries), depth + 1),
            Kind::Scalar(scalar)
                if node.origin != Origin::Override && scalar.text.contains("${") =>
            {
                self.scalar(scalar, depth)
            }
            _ => return,
        };
        node.kind = resolved.unwrap_or_else(Kind::Unresolved);
    }

    fn map(&mut self, entries: IndexMap<String, Node>, depth: usize) -> Result<Kind, String> {
        let mut resolved = IndexMap::new();
        for (key, mut value) in entries {
            self.node(&mut value, depth);
            if resolved.insert(self.text(&key, depth)?.text, value).is_some() {
                return Err(format!("\"{}\" makes a duplicate key", redact::key(&key)));
            }
        }
        Ok(Kind::Map(resolved))
    }

    fn scalar(&mut self, scalar: &Scalar, depth: usize) -> Result<Kind, String> {
        let lone = scalar.text.strip_prefix("${vars.").and_then(|rest| rest.strip_suffix('}'));
        match lone.filter(|name| !name.contains('}')) {
            Some(name) => self.variable(name, depth),
            None => {
                let text = self.text(&scalar.text, depth)?;
                Ok(Kind::Scalar(Scalar { quoted: scalar.quoted, ..text }))
            }
        }
    }

    fn text(&mut self, mut rest: &str, depth: usize) -> Result<Scalar, String> {
        let mut out = Scalar::default();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                out.text.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (reference, after) =
                after.split_once('}').ok_or_else(|| format!("a ${{ is not closed; {FORMS}"))?;
            let value = self.reference(reference, depth)?;
            self.spend(value.text.len())?;
            let at = out.text.len() + before.len();
            let moved =
                |part: FilePart| FilePart { start: at + part.start, end: at + part.end, ..part };
            out.files.extend(value.files.into_iter().map(moved));
            out.text.extend([before, &value.text]);
            out.substituted.extend(value.substituted);
            rest = after;
        }
        out.text.push_str(rest);
        Ok(out)
    }

    fn reference(&mut self, reference: &str, depth: usize) -> Result<Scalar, String> {
        if reference.contains("${") {
            return Err("one ${…} cannot lie inside another".to_owned());
        }
        if let Some(name) = reference.strip_prefix("vars.") {
            return match self.variable(name, depth)? {
                Kind::Scalar(scalar) => Ok(scalar),
                Kind::Unresolved(why) => Err(why),
                _ => Err(format!("vars.{name} is a list or map, and cannot be part of a text")),
            };
        }
        let text = match reference.split_once(':') {
            Some(("env" | "secret", name)) => self.environment_variable(name)?,
            Some(("file", path)) => yaml::read(Path::new(path))
                .map_err(|(_, why)| format!("${{file:{path}}}: {why}"))?
                .trim_end_matches(['\r', '\n'])
                .to_owned(),
            _ => return Err(format!("unknown kind of ${{…}}; {FORMS}")),
        };
        // A pipe, such as /dev/stdin, gives its text only once.
        let file = reference.strip_prefix("file:").map(Path::new).filter(|path| path.is_file());
        let files = Vec::from_iter(file.map(|path| FilePart {
            path: path.into(),
            start: 0,
            end: text.len(),
        }));
        Ok(Scalar { substituted: vec![text.clone()], text, files, quoted: false })
    }

    fn environment_variable(&self, name: &str) -> Result<String, String> {
        match name.split_once(":-") {
            Some((name, default)) => {
                let value = (self.environment)(name).filter(|value| !value.is_empty());
                Ok(value.unwrap_or_else(|| default.to_owned()))
            }
            None if name.contains(':') => {
                Err("a default follows :- as in ${env:NAME:-default}".into())
            }
            None => (self.environment)(name)
                .ok_or_else(|| format!("the environment variable {name} is not set")),
        }
    }

    fn variable(&mut self, name: &str, depth: usize) -> Result<Kind, String> {
        self.used.insert(name.to_owned());
        let nested = || tree::steps(name).try_fold(self.vars, Node::child);
        let node = self.vars.child(name).or_else(nested).ok_or_else(|| {
            let known: Vec<_> =
                At::root(self.vars).entries().iter().map(|(name, _)| *name).collect();
            match known.as_slice() {
                [] => format!("vars.{name} is not defined; add it under the top-level key vars"),
                _ => format!("vars.{name} is not defined; {}", advice(name, &known)),
            }
        })?;
        if self.open.iter().any(|open| open == name) {
            return Err(format!("vars.{name} is defined by itself"));
        }
        if depth > MAX_DEPTH {
            return Err(format!("variables are nested more than {MAX_DEPTH} levels deep"));
        }
        self.spend(0)?;
        self.spend(node.weight())?;
        let mut node = node.clone();
        self.open.push(name.to_owned());
        self.node(&mut node, depth + 1);
        self.open.pop();
        self.spend(0).map(|()| node.kind)
    }

    fn spend(&mut self, weight: usize) -> Result<(), String> {
        self.weight += weight;
        if self.weight > MAX_WEIGHT {
            return Err("with its ${…} replaced, the file is over the limit of 64 MiB".to_owned());
        }
        Ok(())
    }
}
