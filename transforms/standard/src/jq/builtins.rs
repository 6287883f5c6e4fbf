//! The functions that programs can call: jaq's, less those that are unsafe here or alter records.

use std::collections::BTreeMap;

use faucet_core::json::{Invalid, Json, MAX_DEPTH};
use jaq_core::load::parse::Def;
use jaq_core::native::{Filter, Fun, bome, run, unary, v};
use jaq_core::{Native, RunPtr, ValT};
use jaq_json::{Error, Num, Rc, Val, ValR};

use super::meter::Metered;
use super::{assignment, memory, regex, value};
use crate::limits;

/// The pipe puts each number of a range past the meter.
const BEFORE: &str = "def range($from; $to; $by): unmetered_range($from; $to; $by) | .;";

const AFTER: &str = include_str!("builtins.jq");

pub fn definitions() -> impl Iterator<Item = Def<&'static str>> {
    let ours = |text| jaq_core::load::parse(text, |parser| parser.defs()).expect("they are valid");
    let jaqs = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let quicker = quicker().map(|(name, ..)| name);
    let jaqs = jaqs.filter(move |own| !(own.args.is_empty() && quicker.contains(&own.name)));
    ours(BEFORE).into_iter().chain(jaqs).chain(ours(AFTER))
}

pub fn functions() -> impl Iterator<Item = Fun<Metered>> {
    let ours: [Filter<RunPtr<Metered>>; 5] = [
        ("as_json", v(0), |call| bome(as_json(&call.1))),
        ("as_text", v(0), |call| bome(as_text(call.1))),
        ("joined", v(1), |call| unary(call, joined)),
        ("fromjson", v(0), |call| bome(from_json(&call.1))),
        ("without_paths", v(1), |call| unary(call, without_paths)),
    ];
    // `env` would put the process's passwords within reach of any record's text.
    let jaqs = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    jaqs.filter(|(name, ..)| !matches!(*name, "env" | "fromjson" | "split"))
        .map(|(name, args, run)| {
            (if name == "range" { "unmetered_range" } else { name }, args, run)
        })
        .chain(ours.map(run::<Metered>))
        .chain(memory::functions().map(run::<Metered>))
        .chain(regex::functions().map(run::<Metered>))
        .chain(quicker())
        .chain([assignment::holder()])
}

/// What jaq defines in its own language, and most programs use often.
fn quicker() -> [Fun<Metered>; 9] {
    let empty = Native::<Metered>::new(|_| Box::new(std::iter::empty()))
        .with_paths(|_| Box::new(std::iter::empty()))
        .with_update(|call, _| bome(Ok(call.1)));
    [
        ("empty", v(0), empty),
        run::<Metered>(("null", v(0), |_| bome(Ok(Val::Null)))),
        run::<Metered>(("true", v(0), |_| bome(Ok(Val::Bool(true))))),
        run::<Metered>(("false", v(0), |_| bome(Ok(Val::Bool(false))))),
        run::<Metered>(("isnumber", v(0), |call| bome(Ok(matches!(call.1, Val::Num(_)).into())))),
        run::<Metered>(("isarray", v(0), |call| bome(Ok(matches!(call.1, Val::Arr(_)).into())))),
        run::<Metered>(("isobject", v(0), |call| bome(Ok(matches!(call.1, Val::Obj(_)).into())))),
        run::<Metered>(("to_entries", v(0), |call| bome(to_entries(call.1)))),
        run::<Metered>(("from_entries", v(0), |call| bome(from_entries(call.1)))),
    ]
}

fn to_entries(value: Val) -> ValR {
    let entry = |(key, value)| {
        Val::from_map([(Val::utf8_str("key"), key), (Val::utf8_str("value"), value)])
    };
    value.key_values().map(|pair| entry(pair?)).collect()
}

fn from_entries(entries: Val) -> ValR {
    let field = |entry: ValR| {
        let entry = entry?;
        let get = |name: &'static str| match &entry {
            Val::Obj(fields) => fields.get(&Val::utf8_str(name)).cloned(),
            _ => None,
        };
        match ["key", "Key", "name", "Name"].into_iter().filter_map(get).find(Val::as_bool) {
            Some(key @ (Val::TStr(_) | Val::BStr(_))) => {
                Ok((key, get("value").or_else(|| get("Value")).unwrap_or_default()))
            }
            _ => Err(Error::str("an entry's key must be text")),
        }
    };
    entries.values().map(field).collect::<Result<_, _>>().map(Val::obj)
}

fn as_json(value: &Val) -> ValR {
    let mut text = Vec::new();
    value::write(value, 0, &mut text).map_err(|error| Error::str(error.message))?;
    Ok(Val::utf8_str(text))
}

fn as_text(value: Val) -> ValR {
    match value {
        Val::TStr(_) => Ok(value),
        Val::BStr(bytes) => Ok(Val::TStr(bytes)),
        _ => as_json(&value),
    }
}

/// In jq a null adds nothing, and an array or an object is an error.
fn joined(items: Val, separator: Val) -> ValR {
    let mut text = Vec::new();
    let mut append = |piece: &Val| {
        match piece {
            Val::Null => {}
            Val::TStr(piece) | Val::BStr(piece) => text.extend_from_slice(piece),
            Val::Arr(_) | Val::Obj(_) => return Err(Error::typ(piece.clone(), "a part to join")),
            _ => value::write(piece, 0, &mut text).map_err(|error| Error::str(error.message))?,
        }
        limits::check_output(1, text.len()).map_err(|error| Error::str(error.message))
    };
    for (index, item) in items.values().enumerate() {
        if index > 0 {
            append(&separator)?;
        }
        append(&item?)?;
    }
    Ok(Val::utf8_str(text))
}

/// jaq's own parser has no depth limit, and accepts NaN.
fn from_json(input: &Val) -> ValR {
    let text = input.try_as_utf8_bytes_owned()?;
    let invalid = match Json::parse(&text) {
        Ok(json) => {
            return value::read(&text.slice_ref(json.bytes()))
                .map_err(|own| Error::str(own.message));
        }
        Err(invalid) => invalid,
    };
    // `tonumber` comes this way too, with such text as "007".
    match jaq_json::read::parse_single_num(text.trim_ascii()) {
        Some(Num::Float(_)) | None => {
            Err(Error::str(format!("the text is {}", invalid.explain(&text))))
        }
        Some(number) => Ok(Val::Num(number)),
    }
}

fn without_paths(mut value: Val, paths: Val) -> ValR {
    let paths: Vec<_> = paths.values().collect::<Result<_, _>>()?;
    let paths = paths.iter().map(|path| match path {
        Val::Arr(steps) if steps.len() > MAX_DEPTH => Err(Error::str(Invalid::TooDeep)),
        Val::Arr(steps) => Ok(steps.as_slice()),
        other => Err(Error::typ(other.clone(), "path")),
    });
    let paths: Vec<_> = paths.collect::<Result<_, _>>()?;
    if paths.iter().any(|path| path.is_empty()) {
        return Ok(Val::Null);
    }
    remove(&mut value, &paths)?;
    Ok(value)
}

/// Removes all the paths at once, so that each index means the item it meant at the start.
fn remove(value: &mut Val, paths: &[&[Val]]) -> Result<(), Error> {
    let (mut gone, mut deeper) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (step, rest) in paths.iter().filter_map(|path| path.split_first()) {
        let places = places(value, step)?;
        match (rest, step) {
            ([], _) => {
                gone.resize(gone.len().max(places.end), false);
                places.for_each(|place| gone[place] = true);
            }
            (_, Val::Obj(_)) => return Err(Error::str("del does not reach into a slice")),
            _ => places.for_each(|place| deeper.entry(place).or_default().push(rest)),
        }
    }
    let mut stays = (0..).map(|place| gone.get(place) != Some(&true));
    match value {
        _ if gone.is_empty() && deeper.is_empty() => {}
        Val::Arr(items) => {
            let items = Rc::make_mut(items);
            deeper.iter().try_for_each(|(&place, paths)| remove(&mut items[place], paths))?;
            items.retain(|_| stays.next() == Some(true));
        }
        Val::Obj(fields) => {
            let fields = Rc::make_mut(fields);
            deeper.iter().try_for_each(|(&place, paths)| remove(&mut fields[place], paths))?;
            fields.retain(|_, _| stays.next() == Some(true));
        }
        _ => {}
    }
    Ok(())
}

/// The positions that a key, an index or a slice means in `value`.
fn places(value: &Val, step: &Val) -> Result<std::ops::Range<usize>, Error> {
    let from_start = |index: &Val, length: usize| match index {
        Val::Num(Num::Int(index)) => {
            Some(index + if *index < 0 { length.cast_signed() } else { 0 })
        }
        _ => None,
    };
    let within = |index: isize, length: usize| index.max(0).cast_unsigned().min(length);
    match (value, step) {
        (Val::Null, _) => Some(0..0),
        (Val::Obj(fields), key) => Some(fields.get_index_of(key).map_or(0..0, |at| at..at + 1)),
        (Val::Arr(items), Val::Obj(slice)) => {
            let bound = |name: &'static str, open: usize| match slice.get(&Val::utf8_str(name)) {
                None | Some(Val::Null) => Some(open),
                Some(index) => from_start(index, items.len()).map(|at| within(at, items.len())),
            };
            bound("start", 0).zip(bound("end", items.len())).map(|(start, end)| start..end)
        }
        (Val::Arr(items), index) => from_start(index, items.len())
            .map(|at| within(at, items.len())..within(at.saturating_add(1), items.len())),
        _ => None,
    }
    .ok_or_else(|| Error::index(value.clone(), step.clone()))
}
