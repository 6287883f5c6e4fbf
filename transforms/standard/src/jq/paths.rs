//! Finds the paths that a program spells out, so that a caller can catch a mistyped name.

use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::Part;

use super::constants::text_of;
use super::dialect::for_each_part;

/// A way into the record, as in `.items[0].sku`, or into `$meta`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JqPath {
    pub in_meta: bool,
    /// Each is a key, or `None` for an element.
    pub steps: Vec<Option<String>>,
}

impl JqPath {
    fn then(mut self, key: Option<&str>) -> Self {
        self.steps.push(key.map(str::to_owned));
        self
    }
}

/// It leaves out those whose start is not certain.
pub fn spelt_paths(program: &mut Term<&str>) -> Vec<JqPath> {
    let mut paths = Paths::default();
    paths.walk(program, Some(&JqPath::default()));
    paths.0
}

#[derive(Default)]
struct Paths(Vec<JqPath>);

impl Paths {
    /// `input` is where the term's input is. It gives where its output is.
    fn walk(&mut self, term: &mut Term<&str>, input: Option<&JqPath>) -> Option<JqPath> {
        match term {
            Term::Id => return input.cloned(),
            Term::Var("$meta") => return Some(JqPath { in_meta: true, steps: Vec::new() }),
            Term::Path(head, parts) => {
                let mut path = self.walk(head, input);
                for (part, _) in &mut parts.0 {
                    path = match part {
                        Part::Index(Term::Num(_) | Term::Neg(_)) | Part::Range(None, None) => {
                            path.map(|path| path.then(None))
                        }
                        Part::Index(key) => {
                            self.walk(key, input);
                            self.note(path, key)
                        }
                        Part::Range(..) => path,
                    };
                }
                return path;
            }
            Term::BinOp(left, BinaryOp::Pipe(None) | BinaryOp::Update, right) => {
                let between = self.walk(left, input);
                return self.walk(right, between.as_ref());
            }
            // What follows is meant for the left side too.
            Term::BinOp(left, BinaryOp::Alt, right) => {
                self.walk(right, input);
                return self.walk(left, input);
            }
            Term::TryCatch(body, handler) => {
                self.walk_each(handler.as_deref_mut(), None);
                return self.walk(body, input);
            }
            Term::Fold(_, source, _, steps) => {
                self.walk(source, input);
                self.walk_each(steps, None);
            }
            Term::Def(definitions, rest) => {
                self.walk_each(definitions.iter_mut().map(|own| &mut own.body), None);
                return self.walk(rest, input);
            }
            Term::Call(name, arguments) => return self.call(name, arguments, input),
            _ => for_each_part(term, &mut |part| drop(self.walk(part, input))),
        }
        None
    }

    fn call(
        &mut self,
        name: &str,
        arguments: &mut [Term<&str>],
        input: Option<&JqPath>,
    ) -> Option<JqPath> {
        let element = input.cloned().map(|path| path.then(None));
        match (name, arguments) {
            ("select", [condition]) => {
                self.walk(condition, input);
                return input.cloned();
            }
            ("first" | "last", []) => return element,
            ("first" | "last", [values]) => return self.walk(values, input),
            ("has", [key]) => drop(self.note(input.cloned(), key)),
            ("map" | "any" | "all", each @ [_]) => self.walk_each(each, element.as_ref()),
            ("any" | "all", [values, condition]) => {
                let value = self.walk(values, input);
                self.walk(condition, value.as_ref());
            }
            ("IN" | "isempty" | "contains" | "inside" | "startswith" | "endswith", arguments) => {
                self.walk_each(arguments, input);
            }
            (_, arguments) => self.walk_each(arguments, None),
        }
        None
    }

    fn walk_each<'t, 's: 't>(
        &mut self,
        terms: impl IntoIterator<Item = &'t mut Term<&'s str>>,
        input: Option<&JqPath>,
    ) {
        terms.into_iter().for_each(|term| drop(self.walk(term, input)));
    }

    /// Notes the path to a constant key, and gives it.
    fn note(&mut self, parent: Option<JqPath>, key: &Term<&str>) -> Option<JqPath> {
        let path = parent?.then(Some(text_of(key)?));
        if !self.0.contains(&path) {
            self.0.push(path.clone());
        }
        Some(path)
    }
}
