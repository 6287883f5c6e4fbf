//! Makes assignment behave as it does in jq.
//!
//! In jaq `.a.b = 1` fails where `.a` is missing, and `.a |= empty` moves the object's last key
//! into the gap. So each key on the left of an assignment is reached through [`holder`].

use jaq_core::Native;
use jaq_core::box_iter::box_once;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::native::{Fun, v};
use jaq_core::path::{Part, Path};
use jaq_json::{Map, Rc, Val};

use super::constants::pipe;
use super::meter::Metered;

const HOLDER: &str = "as_holder";

/// Passes its input on. Assigning through it makes null an object, and keeps the keys' order.
pub fn holder() -> Fun<Metered> {
    let identity = Native::<Metered>::new(|call| box_once(Ok(call.1)));
    let holder = identity.with_update(|(_, old), assign| match old {
        Val::Null => Box::new(assign(Val::obj(Map::default())).map(|new| new.map(null_if_empty))),
        Val::Obj(fields) => {
            let (count, last) = (fields.len(), fields.last().map(|(key, _)| key.clone()));
            let in_order = move |new| with_last_key_last(new, count, last.as_ref());
            Box::new(assign(Val::Obj(fields)).map(move |new| new.map(&in_order)))
        }
        other => assign(other),
    });
    (HOLDER, v(0), holder)
}

fn null_if_empty(value: Val) -> Val {
    if matches!(&value, Val::Obj(fields) if fields.is_empty()) { Val::Null } else { value }
}

fn with_last_key_last(mut value: Val, old_count: usize, last: Option<&Val>) -> Val {
    if let Val::Obj(fields) = &mut value
        && fields.len() < old_count
        && let Some(place) = last.and_then(|key| fields.get_index_of(key))
    {
        let end = fields.len() - 1;
        Rc::make_mut(fields).move_index(place, end);
    }
    value
}

/// Rewrites every assignment in `term`. `is_target` says that it is the left side of one.
pub fn adapt(term: &mut Term<&str>, is_target: bool) {
    use BinaryOp::{Alt, Assign, Comma, Pipe, Update, UpdateAlt, UpdateMath};
    let mut plain = |term: &mut Term<&str>| adapt(term, false);
    match term {
        Term::BinOp(left, op, right) => {
            let assigns = matches!(op, Assign | Update | UpdateMath(_) | UpdateAlt);
            adapt(left, assigns || (is_target && matches!(op, Pipe(None) | Comma)));
            adapt(right, is_target && matches!(op, Pipe(_) | Comma | Alt));
        }
        Term::Path(head, path) => {
            adapt(head, is_target);
            if is_target {
                let parts = std::mem::take(&mut path.0);
                *term = parts.into_iter().fold(std::mem::take(head), through_holder);
            }
        }
        Term::IfThenElse(branches, otherwise) => {
            branches.iter_mut().for_each(|(_, then)| adapt(then, is_target));
            otherwise.iter_mut().for_each(|term| adapt(term, is_target));
        }
        Term::Def(definitions, rest) => {
            definitions.iter_mut().for_each(|definition| plain(&mut definition.body));
            adapt(rest, is_target);
        }
        other => super::dialect::for_each_part(other, &mut plain),
    }
}

type Step<'s> = (Part<Term<&'s str>>, jaq_core::path::Opt);

fn through_holder<'s>(head: Term<&'s str>, step: Step<'s>) -> Term<&'s str> {
    let is_key = matches!(&step.0, Part::Index(key) if !matches!(key, Term::Num(_) | Term::Neg(_)));
    let head = if is_key { pipe(head, Term::Call(HOLDER, Vec::new())) } else { head };
    Term::Path(head.into(), Path(vec![step]))
}
