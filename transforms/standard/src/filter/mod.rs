//! `filter`: keeps the records for which a condition holds.

mod choices;

use std::cmp::Ordering;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use choices::Choices;
use faucet_core::json::{Decimal, Json, Kind, Literal};
use faucet_core::path::{Found, Segment, is_variant};
use faucet_core::record::{Draft, Editor, Undecided, View};
use faucet_core::{Check, Error, Path, Record, RowError, Transform};
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::edit::opaque::{Opaque, holds_json};
use crate::edit::{Reach, check_wildcard, is_query};
use crate::keys::name_of;
use crate::{OnMissing, failed, near_miss, present};

/// Keeps the records for which a condition holds. The others count as filtered. A condition is
/// `path` with `op`, or one of `all`, `any` and `not`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct FilterConfig {
    /// The value to test.
    pub path: Option<Path>,
    /// The test. A missing value passes only `ne` and `not_in`.
    pub op: Option<FilterOp>,
    /// What to compare with: a list for `in` and `not_in`, a regular expression for `matches`.
    /// `exists` needs none; `false` turns it around.
    #[serde(default, deserialize_with = "present")]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub value: Option<Literal>,
    /// What to do with a record that lacks the path. While unset, `op` decides; but if no record has
    /// had the path yet and one has a name that is nearly it, the run stops.
    pub on_missing: Option<OnMissing>,
    /// Conditions that must all hold. They are tried in order, up to the first that does not.
    #[schemars(with = "Option<Vec<Nested>>")]
    pub all: Option<Vec<FilterConfig>>,
    /// Conditions of which one must hold. They are tried in order, up to the first that does.
    #[schemars(with = "Option<Vec<Nested>>")]
    pub any: Option<Vec<FilterConfig>>,
    /// A condition that must not hold.
    #[schemars(with = "Option<Nested>")]
    pub not: Option<Box<FilterConfig>>,
}

/// Stands for the whole schema within itself.
struct Nested;

impl JsonSchema for Nested {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Condition".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": true, "$ref": "#"})
    }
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

/// There is no `not`: it is passed down to the comparisons as they are built.
enum Condition {
    One(Box<Comparison>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

struct Comparison {
    path: Path,
    /// Set for a query.
    reach: Option<Reach>,
    test: Test,
    keeps: bool,
    on_missing: Option<OnMissing>,
    /// Some record has had the path, so it is no misspelling.
    is_proven: AtomicBool,
    near_miss: OnceLock<Error>,
}

impl FilterConfig {
    fn step(&self, check: &mut Check) -> Option<Condition> {
        self.condition("", false, check)
    }

    /// `at` is the start of its keys, such as `all[0].`.
    fn condition(&self, at: &str, negated: bool, check: &mut Check) -> Option<Condition> {
        let mut list = |name: &str, parts: &[Self], needs_all: bool| {
            if parts.is_empty() {
                check.error(&format!("{at}{name}"), "name at least one condition");
            }
            let part = |(index, part): (usize, &Self)| {
                part.condition(&format!("{at}{name}[{index}]."), negated, check)
            };
            let parts: Vec<_> = parts.iter().enumerate().map(part).collect();
            let join = if needs_all == negated { Condition::Any } else { Condition::All };
            parts.into_iter().collect::<Option<_>>().map(join)
        };
        let compares = self.path.is_some()
            || self.op.is_some()
            || self.value.is_some()
            || self.on_missing.is_some();
        let problem = match (&self.all, &self.any, &self.not, &self.path, self.op) {
            (Some(all), None, None, ..) if !compares => return list("all", all, true),
            (None, Some(any), None, ..) if !compares => return list("any", any, false),
            (None, None, Some(not), ..) if !compares => {
                return not.condition(&format!("{at}not."), !negated, check);
            }
            (None, None, None, Some(path), Some(op)) => {
                return self.comparison(path, op, at, negated, check);
            }
            (None, None, None, None, _) => "the key \"path\" is missing",
            (None, None, None, ..) => "the key \"op\" is missing",
            _ => {
                "a condition is path with op, or just one of all, any and not; list several under all"
            }
        };
        check.error(at.trim_end_matches('.'), problem);
        None
    }

    fn comparison(
        &self,
        path: &Path,
        op: FilterOp,
        at: &str,
        negated: bool,
        check: &mut Check,
    ) -> Option<Condition> {
        check_wildcard(path, &format!("{at}path"), check);
        let test =
            self.test(op).map_err(|problem| check.error(&format!("{at}value"), problem)).ok()?;
        let keeps = match op {
            FilterOp::Ne | FilterOp::NotIn => false,
            FilterOp::Exists => self.value.as_ref().is_none_or(|own| own.json().bytes() == b"true"),
            _ => true,
        };
        Some(Condition::One(Box::new(Comparison {
            path: path.clone(),
            reach: is_query(path).then(|| Reach::new(std::slice::from_ref(path))),
            test,
            keeps: keeps != negated,
            on_missing: self.on_missing,
            is_proven: AtomicBool::new(false),
            near_miss: OnceLock::new(),
        })))
    }

    fn test(&self, op: FilterOp) -> Result<Test, String> {
        use FilterOp::{Eq, Exists, Ge, Gt, In, Le, Lt, Matches, Ne, NotIn};
        let Some(literal) = &self.value else {
            let needed = || "this op needs a value to compare with".to_owned();
            return (op == Exists).then_some(Test::Exists).ok_or_else(needed);
        };
        let value = literal.json();
        let order = |accepts| Ok(Test::Order(literal.clone(), accepts));
        match (op, value.kind()) {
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

impl Transform for Condition {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        if self.holds(&mut |comparison| comparison.passes(&view))? {
            out.push(record.clone());
        }
        Ok(())
    }

    fn editor(&self) -> Option<&dyn Editor> {
        self.find(&|own| (!Draft::takes(&own.path)).then_some(())).is_none().then_some(self)
    }

    fn mistake(&self) -> Option<Error> {
        self.find(&|own| own.near_miss.get().filter(|_| !own.is_proven.load(Relaxed)).cloned())
    }
}

impl Editor for Condition {
    fn edit(&self, draft: &mut Draft<'_>) -> Result<bool, Undecided> {
        self.holds(&mut |comparison| match draft.find(&comparison.path)? {
            Some(spot) => {
                let value = draft.value(spot)?;
                comparison.passes_with(draft.json(value)).map_err(|_| Undecided)
            }
            None if comparison.may_be_misspelled()
                && near_miss::may_suggest(&comparison.path, draft) =>
            {
                Err(Undecided)
            }
            None => comparison.passes_without().map_err(|_| Undecided),
        })
    }
}

impl Condition {
    fn holds<E>(&self, passes: &mut impl FnMut(&Comparison) -> Result<bool, E>) -> Result<bool, E> {
        let (parts, decisive) = match self {
            Self::One(comparison) => return passes(comparison),
            Self::All(parts) => (parts, false),
            Self::Any(parts) => (parts, true),
        };
        for part in parts {
            if part.holds(passes)? == decisive {
                return Ok(decisive);
            }
        }
        Ok(!decisive)
    }

    fn find<T>(&self, look: &impl Fn(&Comparison) -> Option<T>) -> Option<T> {
        match self {
            Self::One(comparison) => look(comparison),
            Self::All(parts) | Self::Any(parts) => parts.iter().find_map(|part| part.find(look)),
        }
    }
}

impl Comparison {
    /// The answer depends on the record alone. A near miss shows only in [`Transform::mistake`].
    fn passes(&self, view: &View<'_>) -> Result<bool, RowError> {
        let path = &self.path;
        if let Some(value) = path.find(view)?.map(Found::into_json) {
            return self.passes_with(Json::trusted(&value));
        }
        ensure_missing(path, view)?;
        if let Some(reach) = &self.reach {
            reach.ensure_no_text(std::slice::from_ref(path), view.json()?)?;
        }
        if self.may_be_misspelled()
            && let Some(meant) = near_miss::suggest(path, view)
        {
            self.near_miss.get_or_init(|| Error::fatal(format!(
                "no record has had \"{path}\" so far ({}); did you mean \"{meant}\"? If the path is right, set on_missing: {}",
                view.record().position,
                if self.keeps { "drop" } else { "passthrough" },
            )));
        }
        self.passes_without()
    }

    fn passes_with(&self, value: Json<'_>) -> Result<bool, RowError> {
        if !self.is_proven.load(Relaxed) {
            self.is_proven.store(true, Relaxed);
        }
        Ok(self.holds(value)? == self.keeps)
    }

    fn passes_without(&self) -> Result<bool, RowError> {
        match self.on_missing {
            Some(OnMissing::Passthrough) => Ok(true),
            Some(OnMissing::Drop) => Ok(false),
            Some(OnMissing::Error) => Err(failed(format!("\"{}\" is missing", self.path))),
            None => Ok(!self.keeps),
        }
    }

    fn may_be_misspelled(&self) -> bool {
        self.on_missing.is_none() && !self.is_proven.load(Relaxed) && self.near_miss.get().is_none()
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
