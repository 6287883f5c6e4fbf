//! Makes `.name` and `{name: …}` one call each.
//!
//! jaq evaluates a constant key anew for each record, and builds an object by adding up objects of
//! one field. Its functions can hold no data, so each of these has a number, by which it finds its
//! keys in the program's table.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::native::{Fun, bome, v};
use jaq_core::path::{Opt, Part};
use jaq_core::{Cv, Native, ValT, box_iter::box_once};
use jaq_json::{Map, Val, ValR};

use super::dialect::for_each_part;
use super::meter::Metered;

/// Up to this many keys are quicker to compare than to hash.
const FEW: usize = 16;

macro_rules! numbered {
    ($($n:literal)*) => { [$((concat!("constant ", $n), field::<$n>(), object::<$n>())),*] };
}

/// A program's later constants are left to jaq.
const FUNCTIONS: [(&str, Native<Metered>, Native<Metered>); 24] =
    numbered!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);

/// The keys for each number.
#[derive(Default)]
pub struct Constants(Vec<Vec<String>>);

impl Constants {
    pub fn adapt(&mut self, term: &mut Term<&str>) {
        for_each_part(term, &mut |part| self.adapt(part));
        let replacement = match term {
            Term::Path(head, path) => {
                let field = |(part, opt): &(Part<Term<&str>>, Opt)| match (part, opt) {
                    (Part::Index(key), Opt::Essential) => self.call(&[key], Vec::new()),
                    _ => None,
                };
                let fields: Option<Vec<_>> = path.0.iter().map(field).collect();
                fields.map(|fields| fields.into_iter().fold(std::mem::take(&mut **head), pipe))
            }
            Term::Obj(fields) if !fields.is_empty() => {
                let value = |(key, value): &(_, Option<_>)| {
                    value.clone().or_else(|| self.call(&[key], Vec::new()))
                };
                let values: Option<Vec<_>> = fields.iter().map(value).collect();
                let keys: Vec<_> = fields.iter().map(|(key, _)| key).collect();
                values.and_then(|values| self.call(&keys, values))
            }
            _ => None,
        };
        *term = replacement.unwrap_or_else(|| std::mem::take(term));
    }

    /// With no values it reads the one key, and with them it makes an object.
    pub fn functions(&self) -> impl Iterator<Item = Fun<Metered>> {
        (self.0.iter().zip(FUNCTIONS)).flat_map(|(keys, (name, field, object))| {
            [(name, v(0), field), (name, v(keys.len()), object)]
        })
    }

    fn call<'s>(
        &mut self,
        keys: &[&Term<&str>],
        values: Vec<Term<&'s str>>,
    ) -> Option<Term<&'s str>> {
        let keys: Vec<_> =
            keys.iter().map(|key| text_of(key).map(str::to_owned)).collect::<Option<_>>()?;
        let number = self.0.iter().position(|own| *own == keys).unwrap_or(self.0.len());
        let name = FUNCTIONS.get(number)?.0;
        if number == self.0.len() {
            self.0.push(keys);
        }
        Some(Term::Call(name, values))
    }
}

/// The text of a string with neither escapes nor terms in it.
pub fn text_of<'s>(term: &Term<&'s str>) -> Option<&'s str> {
    let Term::Str(None, parts) = term else { return None };
    if let [StrPart::Str(text)] = parts[..] { Some(text) } else { None }
}

pub fn pipe<'s>(left: Term<&'s str>, right: Term<&'s str>) -> Term<&'s str> {
    match left {
        Term::Id => right,
        left => Term::BinOp(left.into(), BinaryOp::Pipe(None), right.into()),
    }
}

fn keys<'a, T>(call: &Cv<'a, Metered, T>, number: usize) -> &'a [String] {
    &call.0.data().program.constants.0[number]
}

/// A copy, since threads would contend for a shared count.
fn key(name: &str) -> Val {
    Val::utf8_str(bytes::Bytes::copy_from_slice(name.as_bytes()))
}

const fn field<const N: usize>() -> Native<Metered> {
    Native::<Metered>::new(|call| bome(get(&keys(&call, N)[0], call.1)))
        .with_paths(|call| {
            let (name, (value, path)) = (&keys(&call, N)[0], call.1);
            box_once(
                get(name, value).map(|found| (found, path.cons(key(name)))).map_err(Into::into),
            )
        })
        .with_update(|call, assign| {
            let name = key(&keys(&call, N)[0]);
            box_once(call.1.map_index(&name, Opt::Essential, assign))
        })
}

fn get(name: &str, value: Val) -> ValR {
    let is_name = |key: &Val| matches!(key, Val::TStr(own) | Val::BStr(own) if **own == name);
    match &value {
        Val::Obj(fields) if fields.len() <= FEW => {
            Ok(fields.iter().find(|(key, _)| is_name(key)).map_or(Val::Null, |own| own.1.clone()))
        }
        _ => value.index(&key(name)),
    }
}

const fn object<const N: usize>() -> Native<Metered> {
    Native::<Metered>::new(|call| make(keys(&call, N), call))
}

fn make<'a>(names: &[String], (mut context, _): Cv<'a, Metered>) -> jaq_core::ValXs<'a, Val> {
    let values: Vec<_> = names.iter().map(|_| context.pop_var()).collect();
    let fields = names.iter().map(|name| key(name)).zip(values.into_iter().rev());
    bome(Ok(Val::obj(fields.collect::<Map>())))
}
