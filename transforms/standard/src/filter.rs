//! `filter`: keeps the records for which a condition holds.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faucet_core::json::{self, Composer, Decimal, Json, Kind, Literal};
use faucet_core::path::{Found, Segment, is_variant};
use faucet_core::record::View;
use faucet_core::{Check, Error, Path, Record, RowError, Transform};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::edit::check_wildcard;
use crate::edit::opaque::{Opaque, holds_json};
use crate::keys::name_of;
use crate::{OnMissing, failed, near_miss, present};

/// Keeps the records for which a condition holds. The others count as filtered.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct FilterConfig {
    /// The value to test.
    pub path: Path,
    /// The test. A missing value passes only `ne` and `not_in`.
    pub op: FilterOp,
    /// What to compare with: a list for `in` and `not_in`, a regular expression for `matches`.
    /// `exists` needs none; `false` turns it around.
    #[serde(default, deserialize_with = "present")]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub value: Option<Literal>,
    /// What to do with a record that lacks the path. While unset, `op` decides; but if no record has
    /// had the path yet and one has a name that is nearly it, the run stops.
    pub on_missing: Option<OnMissing>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FilterOp {
    /// Equal. Numbers are compared by exact value; text never equals a number.
    Eq,
    /// Not equal.
    Ne,
    /// Greater: a number than a number, or text than text.
    Gt,
    /// Greater or equal.
    Ge,
    /// Less.
    Lt,
    /// Less or equal.
    Le,
    /// Present and not null.
    Exists,
    /// Equal to one of a list.
    In,
    /// Equal to none of a list.
    NotIn,
    /// The regular expression matches some part of the text.
    Matches,
}

enum Test {
    Exists,
    OneOf(Choices),
    Order(Literal, fn(Ordering) -> bool),
    Matches(Regex),
}

struct Choices {
    /// Canonical forms, sorted.
    forms: Vec<Vec<u8>>,
    /// The same for the numbers and booleans that its texts spell.
    spelled: Vec<Vec<u8>>,
    has_unquoted: bool,
    warned: AtomicBool,
}

struct Filter {
    path: Path,
    test: Test,
    keeps: bool,
    on_missing: Option<OnMissing>,
    /// Some record has had the path, so it is no misspelling.
    is_proven: AtomicBool,
    mistake: OnceLock<Error>,
}

impl FilterConfig {
    fn step(&self, check: &mut Check) -> Option<Filter> {
        check_wildcard(&self.path, "path", check);
        let test = self.test().map_err(|problem| check.error("value", problem)).ok()?;
        let keeps = match self.op {
            FilterOp::Ne | FilterOp::NotIn => false,
            FilterOp::Exists => self.value.as_ref().is_none_or(|own| own.json().bytes() == b"true"),
            _ => true,
        };
        let (is_proven, mistake) = Default::default();
        let (path, on_missing) = (self.path.clone(), self.on_missing);
        Some(Filter { path, test, keeps, on_missing, is_proven, mistake })
    }

    fn test(&self) -> Result<Test, String> {
        use FilterOp::{Eq, Exists, Ge, Gt, In, Le, Lt, Matches, Ne, NotIn};
        let Some(literal) = &self.value else {
            let needed = || "this op needs a value to compare with".to_owned();
            return (self.op == Exists).then_some(Test::Exists).ok_or_else(needed);
        };
        let value = literal.json();
        let order = |accepts| Ok(Test::Order(literal.clone(), accepts));
        match (self.op, value.kind()) {
            (Eq | Ne, _) => Ok(one_of([value])),
            (In | NotIn, Kind::Array) => Ok(one_of(value.elements())),
            (In | NotIn, _) => Err("in and not_in need a list, such as [a, b]".into()),
            (Exists, Kind::Bool) => Ok(Test::Exists),
            (Exists, _) => Err("exists takes no value, or true or false".into()),
            (Matches, _) => {
                let pattern = value.scalar_text().ok_or("matches needs a regular expression")?;
                Regex::new(&pattern).map(Test::Matches).map_err(|error| {
                    let error = error.to_string();
                    let cause = error.rsplit("error: ").next().unwrap_or_default();
                    format!("not a valid regular expression: {cause}")
                })
            }
            (Gt, Kind::Number | Kind::String) => order(Ordering::is_gt),
            (Ge, Kind::Number | Kind::String) => order(Ordering::is_ge),
            (Lt, Kind::Number | Kind::String) => order(Ordering::is_lt),
            (Le, Kind::Number | Kind::String) => order(Ordering::is_le),
            (Gt | Ge | Lt | Le, _) => Err("gt, ge, lt and le need a number or text".into()),
        }
    }
}

transform_config!(FilterConfig);

impl Transform for Filter {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        let passes = match self.path.find(&view)?.map(Found::into_json) {
            Some(value) => {
                if !self.is_proven.load(Relaxed) {
                    self.is_proven.store(true, Relaxed);
                }
                self.holds(Json::trusted(&value))? == self.keeps
            }
            None => self.passes_without(&view)?,
        };
        if passes {
            out.push(record.clone());
        }
        Ok(())
    }

    fn mistake(&self) -> Option<Error> {
        self.mistake.get().cloned()
    }
}

impl Filter {
    fn passes_without(&self, view: &View<'_>) -> Result<bool, RowError> {
        let (path, passes) = (&self.path, !self.keeps);
        ensure_missing(path, view)?;
        match self.on_missing {
            Some(OnMissing::Passthrough) => return Ok(true),
            Some(OnMissing::Drop) => return Ok(false),
            Some(OnMissing::Error) => return Err(failed(format!("\"{path}\" is missing"))),
            None if self.is_proven.load(Relaxed) => return Ok(passes),
            None => {}
        }
        let Some(meant) = near_miss::suggest(path, view) else { return Ok(passes) };
        let problem = format!(
            "no record has had \"{path}\" so far ({}); did you mean \"{meant}\"? If the path is right, set on_missing: {}",
            view.record().position,
            if passes { "passthrough" } else { "drop" },
        );
        self.mistake.get_or_init(|| Error::fatal(&problem));
        Err(failed(problem))
    }

    fn holds(&self, value: Json<'_>) -> Result<bool, RowError> {
        // To answer "no" here would filter out a whole file whose numbers are still text.
        let unfit = |needed: &str| {
            let (path, found) = (self.path.as_str(), value.kind().described());
            failed(format!("{path:?} is {found}, where {needed} is needed; cast it first"))
        };
        Ok(match (&self.test, value.kind()) {
            (Test::OneOf(choices), _) => choices.include(value, &self.path),
            (_, Kind::Null) => false,
            (Test::Exists, _) => true,
            (Test::Matches(pattern), _) => {
                pattern.is_match(&value.scalar_text().ok_or_else(|| unfit("valid text"))?)
            }
            (Test::Order(bound, accepts), kind) => accepts(match (kind, bound.json().kind()) {
                (Kind::String, Kind::String) => name_of(value).cmp(&name_of(bound.json())),
                (Kind::Number, Kind::Number) => {
                    Decimal::new(value.bytes()).compare(Decimal::new(bound.json().bytes()))
                }
                (_, needed) => return Err(unfit(needed.described())),
            }),
        })
    }
}

/// Fails if the record only seems to lack the path: it leads into text that holds JSON, or to
/// several keys that differ in case.
fn ensure_missing(path: &Path, view: &View<'_>) -> Result<(), RowError> {
    let several =
        || failed(format!("\"{path}\" fits several names that differ only in case or space"));
    if let Some(name) = path.metadata_name() {
        let Some(name) = name.strip_prefix("headers.") else { return Ok(()) };
        let headers = view.message()?.and_then(|message| message.headers.as_ref());
        let mut names = headers.iter().flat_map(|headers| &headers.0);
        let is_there = names.any(|(own, _)| is_variant(own, name.as_bytes()));
        return if is_there { Err(several()) } else { Ok(()) };
    }
    let has_variant = |object: Json<'_>, name: &str| {
        object.members().any(|(key, _)| is_variant(&name_of(key), name.as_bytes()))
    };
    let mut value = view.json()?;
    if !path.is_field() && has_variant(value, path.as_str()) {
        return Err(several());
    }
    for segment in path.segments().unwrap_or_default() {
        match (segment.descend(value), segment) {
            (Some(inner), _) => value = inner,
            (None, Segment::Key(name)) if has_variant(value, name) => return Err(several()),
            (None, _) => break,
        }
    }
    match holds_json(value).then(|| Opaque::of(value)).flatten() {
        Some(text) => Err(text.error(format_args!("what \"{path}\" leads into"))),
        None => Ok(()),
    }
}

fn one_of<'a>(values: impl IntoIterator<Item = Json<'a>>) -> Test {
    Test::OneOf(Choices::new(&values.into_iter().collect::<Vec<_>>()))
}

impl Choices {
    fn new(values: &[Json<'_>]) -> Self {
        let mut forms: Vec<_> = values.iter().map(|value| canonical(*value).into_owned()).collect();
        let mut spelled: Vec<_> = values.iter().filter_map(|value| spelled_by(*value)).collect();
        forms.sort_unstable();
        spelled.sort_unstable();
        let has_unquoted = values.iter().any(|value| is_unquoted(*value));
        Self { forms, spelled, has_unquoted, warned: AtomicBool::new(false) }
    }

    fn include(&self, value: Json<'_>, path: &Path) -> bool {
        let form = canonical(value);
        let is_included = has(&self.forms, &form);
        if !is_included
            && !self.warned.load(Relaxed)
            && let Some(cure) = self.cure_for_type(value, &form)
            && !self.warned.swap(true, Relaxed)
        {
            tracing::warn!(
                "a filter finds \"{path}\" unequal to a value that looks the same, because only \
                 one of them is text; cast the field first, or {cure}"
            );
        }
        is_included
    }

    /// What to do to the filter's value, if `value` differs from it only in being text or not.
    fn cure_for_type(&self, value: Json<'_>, form: &[u8]) -> Option<&'static str> {
        if self.has_unquoted && spelled_by(value).is_some_and(|form| has(&self.forms, &form)) {
            return Some("put the filter's value in quotes");
        }
        has(&self.spelled, form).then_some("take the quotes off the filter's value")
    }
}

fn has(sorted: &[Vec<u8>], form: &[u8]) -> bool {
    sorted.binary_search_by(|own| own[..].cmp(form)).is_ok()
}

fn is_unquoted(value: Json<'_>) -> bool {
    matches!(value.kind(), Kind::Number | Kind::Bool)
}

/// The canonical form of the number or boolean that a text spells.
fn spelled_by(value: Json<'_>) -> Option<Vec<u8>> {
    let text = value.as_str()?.trim().to_ascii_lowercase();
    let spelled = Json::parse(text.as_bytes()).ok().filter(|spelled| is_unquoted(*spelled))?;
    Some(canonical(spelled).into_owned())
}

/// Bytes that are the same for equal values, however they are spelled, escaped or ordered.
fn canonical(value: Json<'_>) -> Cow<'_, [u8]> {
    let mut out = Vec::new();
    match value.kind() {
        Kind::Null | Kind::Bool => return value.bytes().into(),
        Kind::Number => Decimal::new(value.bytes()).write_canonical(&mut out),
        Kind::String => match name_of(value) {
            Cow::Borrowed(_) => return value.bytes().into(),
            Cow::Owned(text) => json::write_str(&mut out, &String::from_utf8_lossy(&text)),
        },
        Kind::Array => {
            let mut array = Composer::array(&mut out);
            value.elements().for_each(|item| array.item().extend_from_slice(&canonical(item)));
            array.end();
        }
        Kind::Object => {
            let mut object = Composer::object(&mut out);
            let sorted: BTreeMap<_, _> =
                value.members().map(|(key, value)| (canonical(key), value)).collect();
            for (key, value) in sorted {
                object.raw_field(Json::trusted(&key)).extend_from_slice(&canonical(value));
            }
            object.end();
        }
    }
    out.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn value_that_differs_only_in_being_text_is_unequal_with_a_warning() {
        let warns = |choices: &str, value: &str| {
            let choices: Vec<_> = Json::trusted(choices.as_bytes()).elements().collect();
            let choices = Choices::new(&choices);
            assert!(!choices.include(Json::trusted(value.as_bytes()), &Path::field("a")));
            choices.warned.into_inner()
        };
        assert!(warns("[5]", r#""5""#) && warns("[1,5]", r#""5.0""#));
        assert!(warns("[true]", r#""TRUE""#) && warns(r#"["5"]"#, "5"));
        assert!(!warns("[5]", r#""6""#) && !warns("[5]", "6") && !warns(r#"["5"]"#, r#""5.0""#));
    }
}
