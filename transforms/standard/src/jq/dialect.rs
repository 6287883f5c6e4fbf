//! Makes jaq's operators treat numbers as jq's do.
//!
//! jaq prints `4 / 2` as `2.0` and refuses it as an index, divides by zero, and takes the remainder
//! of fractions. So operands are passed through functions of `builtins.jq`.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::Part;

pub fn adapt(term: &mut Term<&str>) {
    for_each_part(term, &mut adapt);
    match term {
        Term::Str(format, parts) if parts.iter().any(|part| matches!(part, StrPart::Term(_))) => {
            format.get_or_insert("as_text");
        }
        Term::BinOp(left, BinaryOp::Math(op @ (Math::Div | Math::Rem)), right) => {
            if *op == Math::Rem {
                pipe(left, "round_to_zero");
                pipe(right, "round_to_zero");
            }
            pipe(right, "nonzero");
        }
        Term::Path(_, path) => {
            for (part, _) in &mut path.0 {
                let (start, end) = bounds(part);
                start.into_iter().for_each(|start| pipe(start, "round_down"));
                end.into_iter().for_each(|end| pipe(end, "round_up"));
            }
        }
        _ => {}
    }
}

/// Visits the terms directly within `term`.
pub fn for_each_part<'s>(term: &mut Term<&'s str>, visit: &mut dyn FnMut(&mut Term<&'s str>)) {
    match term {
        Term::Str(_, parts) => parts.iter_mut().for_each(|part| {
            if let StrPart::Term(inner) = part {
                visit(inner);
            }
        }),
        Term::BinOp(left, op, right) => {
            if let BinaryOp::Pipe(Some(pattern)) = op {
                for_each_key(pattern, visit);
            }
            visit(left);
            visit(right);
        }
        Term::Path(head, path) => {
            visit(head);
            let parts = path.0.iter_mut().map(|(part, _)| bounds(part));
            parts.flat_map(|(start, end)| start.into_iter().chain(end)).for_each(visit);
        }
        Term::Obj(fields) => {
            fields
                .iter_mut()
                .flat_map(|(key, value)| value.iter_mut().chain([key]))
                .for_each(visit);
        }
        Term::IfThenElse(branches, otherwise) => {
            let branches = branches.iter_mut().flat_map(|(when, then)| [when, then]);
            branches.chain(otherwise.as_deref_mut()).for_each(visit);
        }
        Term::Def(definitions, rest) => {
            definitions.iter_mut().map(|own| &mut own.body).chain([&mut **rest]).for_each(visit);
        }
        Term::Fold(_, source, pattern, steps) => {
            for_each_key(pattern, visit);
            steps.iter_mut().chain([&mut **source]).for_each(visit);
        }
        Term::TryCatch(body, catch) => catch.iter_mut().chain([body]).for_each(|term| visit(term)),
        Term::Call(_, arguments) => arguments.iter_mut().for_each(visit),
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => visit(inner),
        _ => {}
    }
}

fn for_each_key<'s>(pattern: &mut Pattern<&'s str>, visit: &mut dyn FnMut(&mut Term<&'s str>)) {
    match pattern {
        Pattern::Var(_) => {}
        Pattern::Arr(items) => items.iter_mut().for_each(|item| for_each_key(item, visit)),
        Pattern::Obj(fields) => fields.iter_mut().for_each(|(key, inner)| {
            visit(key);
            for_each_key(inner, visit);
        }),
    }
}

fn bounds<T>(part: &mut Part<T>) -> (Option<&mut T>, Option<&mut T>) {
    match part {
        Part::Index(index) => (Some(index), None),
        Part::Range(start, end) => (start.as_mut(), end.as_mut()),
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
