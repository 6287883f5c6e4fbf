//! Makes jaq's operators treat numbers as jq's do.
//!
//! jaq prints `4 / 2` as `2.0` and refuses it as an index, divides by zero, and takes the remainder
//! of fractions. So operands are passed through functions of `builtins.jq`.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::ops::Math;
use jaq_core::path::Part;

pub fn adapt(term: &mut Term<&str>) {
    match term {
        Term::Str(format, parts) => {
            for part in parts {
                if let StrPart::Term(inner) = part {
                    format.get_or_insert("as_text");
                    adapt(inner);
                }
            }
        }
        Term::BinOp(left, op, right) => {
            adapt(left);
            adapt(right);
            if matches!(op, BinaryOp::Math(Math::Rem)) {
                pipe(left, "round_to_zero");
                pipe(right, "round_to_zero");
            }
            if matches!(op, BinaryOp::Math(Math::Div | Math::Rem)) {
                pipe(right, "nonzero");
            }
        }
        Term::Path(head, path) => {
            adapt(head);
            for (part, _) in &mut path.0 {
                let (start, end) = match part {
                    Part::Index(index) => (Some(index), None),
                    Part::Range(start, end) => (start.as_mut(), end.as_mut()),
                };
                for (bound, rounding) in [(start, "round_down"), (end, "round_up")] {
                    if let Some(bound) = bound {
                        adapt(bound);
                        pipe(bound, rounding);
                    }
                }
            }
        }
        Term::Obj(fields) => {
            for (key, value) in fields {
                adapt(key);
                value.iter_mut().for_each(adapt);
            }
        }
        Term::IfThenElse(branches, otherwise) => {
            branches.iter_mut().flat_map(|(when, then)| [when, then]).for_each(adapt);
            otherwise.iter_mut().for_each(|term| adapt(term));
        }
        Term::Def(definitions, rest) => {
            definitions.iter_mut().for_each(|definition| adapt(&mut definition.body));
            adapt(rest);
        }
        Term::Fold(_, source, _, steps) => steps.iter_mut().chain([&mut **source]).for_each(adapt),
        Term::TryCatch(body, catch) => catch.iter_mut().chain([body]).for_each(|term| adapt(term)),
        Term::Call(_, arguments) => arguments.iter_mut().for_each(adapt),
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => adapt(inner),
        _ => {}
    }
}

/// A literal that the function would leave alone skips it, so that `.a` and `.[0]` cost no more.
fn pipe<'s>(operand: &mut Term<&'s str>, function: &'s str) {
    let is_plain = match operand {
        Term::Str(..) => true,
        Term::Num(digits) => {
            digits.parse::<u64>().is_ok_and(|number| number > 0 || function != "nonzero")
        }
        _ => false,
    };
    if !is_plain {
        let call = Term::Call(function, Vec::new());
        *operand = Term::BinOp(std::mem::take(operand).into(), BinaryOp::Pipe(None), call.into());
    }
}
