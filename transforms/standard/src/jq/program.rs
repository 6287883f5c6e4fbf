//! Compiles a program, and words what goes wrong with one.

use faucet_core::json::Json;
use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Filter};
use jaq_json::Val;
use serde::de::IgnoredAny;

use super::constants::Constants;
use super::meter::Metered;
use super::{assignment, builtins, dialect, memory, reads};

const MAIN: &str = "whole_program";
const META: &str = "$meta";
const NOW: &str = "now";
const MAX_MESSAGE_CHARS: usize = 300;

pub struct Program {
    source: String,
    pub filter: Filter<Metered>,
    pub constants: Constants,
    pub uses_meta: bool,
    pub uses_time: bool,
    /// The only top-level fields that it looks at, if that is certain.
    pub fields: Option<Vec<String>>,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, String> {
        // The compiler tells what a program uses by missing it.
        let (mut uses_meta, mut uses_time) = (false, false);
        loop {
            let mut constants = Constants::default();
            let missing = match compile(source, uses_meta, uses_time, &mut constants)? {
                Ok(filter) => {
                    let parsed = load::parse(source, |parser| parser.term());
                    let fields = parsed.and_then(|term| reads::named_fields(&term));
                    let source = source.to_owned();
                    return Ok(Self { source, filter, constants, uses_meta, uses_time, fields });
                }
                Err(missing) => missing,
            };
            match missing {
                META if !uses_meta => uses_meta = true,
                NOW if !uses_time => uses_time = true,
                name => return Err(undefined(source, name)),
            }
        }
    }

    /// The error's text. The values that jaq quotes in its own errors are given by kind only.
    pub fn explain(&self, error: jaq_json::Error) -> String {
        if memory::is_vast(&error) {
            return memory::too_large().message;
        }
        let text = match error.into_val() {
            Val::TStr(text) => String::from_utf8_lossy(&text).into_owned(),
            other => other.to_string(),
        };
        let is_jaqs = text.starts_with("cannot ") || text.starts_with("invalid path");
        let text = if is_jaqs { self.without_values(&text) } else { text };
        text.chars().take(MAX_MESSAGE_CHARS).collect()
    }

    fn without_values(&self, mut rest: &str) -> String {
        let mut text = String::new();
        while let Some(start) = rest.find(|own: char| own.is_ascii_digit() || "\"[{".contains(own))
        {
            text.push_str(&rest[..start]);
            rest = &rest[start..];
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            let Some(Ok(_)) = values.next() else { return text + "a value" };
            let (value, after) = rest.split_at(values.byte_offset());
            let is_programs = self.source.contains(value.trim_matches('"'));
            let kind = Json::trusted(value.as_bytes()).kind().described();
            text.push_str(if is_programs { value } else { kind });
            rest = after;
        }
        text + rest
    }
}

/// The inner error is the first name that is not defined.
fn compile<'s>(
    source: &'s str,
    meta: bool,
    time: bool,
    constants: &mut Constants,
) -> Result<Result<Filter<Metered>, &'s str>, String> {
    let mut body = load::parse(source, |parser| parser.term()).ok_or_else(|| syntax(source))?;
    assignment::adapt(&mut body, false);
    dialect::adapt(&mut body);
    constants.adapt(&mut body);
    // The loader takes a parsed term only as a definition.
    let mut definitions: Vec<Def<&str>> = builtins::definitions().collect();
    definitions.push(Def { name: MAIN, args: Vec::new(), body });
    definitions.iter_mut().for_each(|definition| memory::adapt(&mut definition.body));
    let arena = Arena::default();
    let modules = Loader::new(definitions).load(&arena, File { code: MAIN, path: () });
    let modules = modules.expect("a name is a valid program");
    let compiler = Compiler::default()
        .with_funs(
            builtins::functions()
                .filter(|(name, ..)| time || *name != NOW)
                .chain(constants.functions()),
        )
        .with_global_vars(meta.then_some(META));
    Ok(compiler.compile(modules).map_err(|errors| {
        let name = errors[0].1[0].0;
        let start = offset(source, name).min(source.len());
        source.get(start..start + name.len()).unwrap_or_default()
    }))
}

/// Why `source` is not one term.
fn syntax(source: &str) -> String {
    let arena = Arena::default();
    let errors = Loader::new([]).load(&arena, File { code: source, path: () }).err();
    let (expected, found) = match errors.as_deref() {
        Some([(_, load::Error::Lex(errors))]) => (errors[0].0.as_str(), errors[0].1),
        Some([(_, load::Error::Parse(errors))]) => (errors[0].0.as_str(), errors[0].1),
        _ => return "a program cannot import or include files".to_owned(),
    };
    format!("not valid jq: expected {expected} {}", place(source, found))
}

fn undefined(source: &str, name: &str) -> String {
    let cure = match name {
        "env" | "$ENV" => "; write ${env:NAME} in the pipeline file",
        "input" | "inputs" => "; a program sees one record at a time",
        _ if name.starts_with('$') => "",
        _ => ", or not with that many arguments",
    };
    format!("{name} {} is not defined{cure}", place(source, name))
}

fn offset(source: &str, part: &str) -> usize {
    part.as_ptr().addr().wrapping_sub(source.as_ptr().addr())
}

fn place(source: &str, part: &str) -> String {
    match source.get(..offset(source, part)).filter(|_| !part.is_empty()) {
        None => "at the end of the program".to_owned(),
        Some(before) => {
            let line = before.split('\n').count();
            let column = before.chars().rev().take_while(|own| *own != '\n').count() + 1;
            format!("at line {line}, column {column} of the program")
        }
    }
}
