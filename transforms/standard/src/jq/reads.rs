//! Finds the top-level fields that a program looks at, so that the others need not be parsed.

use std::cell::RefCell;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::Part;

use super::constants::text_of;

/// What a term gives when its input is the record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gives {
    /// Values made of named fields, `$meta` and constants. Anything may be done with them.
    Derived,
    /// Those, or the record itself.
    Record,
}

/// `None` unless it is certain that the program looks at no other field.
pub fn named_fields(program: &Term<&str>) -> Option<Vec<String>> {
    let names = Names::default();
    names.gives(program)?;
    Some(names.0.take().into_iter().map(str::to_owned).collect())
}

#[derive(Default)]
struct Names<'s>(RefCell<Vec<&'s str>>);

impl<'s> Names<'s> {
    /// `None` if the term may look at a field that it does not name, which any form that is not listed here may.
    fn gives(&self, term: &Term<&'s str>) -> Option<Gives> {
        use BinaryOp::{
            Alt, And, Assign, Cmp, Comma, Math, Or, Pipe, Update, UpdateAlt, UpdateMath,
        };
        let (gives, derived) =
            (|term| self.gives(term), |term| self.gives(term) == Some(Gives::Derived));
        let is_derived = match term {
            Term::Id => return Some(Gives::Record),
            // No variable is ever bound to the record.
            Term::Num(_) | Term::Var(_) | Term::Arr(None) => true,
            Term::Arr(Some(inner)) | Term::Neg(inner) => derived(inner),
            Term::Str(_, parts) => {
                parts.iter().all(|part| !matches!(part, StrPart::Term(inner) if !derived(inner)))
            }
            Term::Obj(fields) => fields.iter().all(|(key, value)| match value {
                Some(value) => derived(key) && derived(value),
                None => self.note(key) || matches!(key, Term::Var(_)),
            }),
            Term::Path(head, path) => {
                let starts_at_field =
                    || matches!(path.0.first(), Some((Part::Index(key), _)) if self.note(key));
                (gives(head)? == Gives::Derived || starts_at_field())
                    && path.0.iter().all(|(part, _)| match part {
                        Part::Index(index) => derived(index),
                        Part::Range(start, end) => start.iter().chain(end).all(derived),
                    })
            }
            Term::BinOp(left, op, right) => match op {
                Pipe(None) if gives(left)? == Gives::Derived => true,
                Pipe(None) => return gives(right),
                Pipe(Some(Pattern::Var(_))) if derived(left) => return gives(right),
                Comma | Alt => return Some(gives(left)?.max(gives(right)?)),
                Or | And | Math(_) | Cmp(_) => derived(left) && derived(right),
                Update => return derived(left).then_some(Gives::Record),
                Assign | UpdateMath(_) | UpdateAlt => {
                    return (derived(left) && derived(right)).then_some(Gives::Record);
                }
                Pipe(Some(_)) => false,
            },
            Term::IfThenElse(branches, otherwise) => {
                let last = otherwise.as_deref().map_or(Some(Gives::Record), gives)?;
                return branches.iter().try_fold(last, |most, (when, then)| {
                    Some(most.max(gives(then).filter(|_| derived(when))?))
                });
            }
            // The handler's input is the error.
            Term::TryCatch(body, _) => return gives(body),
            Term::Call(name, arguments) => match (*name, &arguments[..]) {
                ("select" | "del", [inner]) => return derived(inner).then_some(Gives::Record),
                ("has", [key]) => self.note(key),
                ("error", [message]) => derived(message),
                ("empty" | "null" | "true" | "false" | "now", []) => true,
                _ => false,
            },
            _ => false,
        };
        is_derived.then_some(Gives::Derived)
    }

    /// Returns whether the key is constant text.
    fn note(&self, key: &Term<&'s str>) -> bool {
        text_of(key).map(|name| self.0.borrow_mut().push(name)).is_some()
    }
}
