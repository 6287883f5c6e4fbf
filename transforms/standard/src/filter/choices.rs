//! Equality with one of a list of values, however each is spelled.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faucet_core::Path;
use faucet_core::json::{self, Composer, Decimal, Json, Kind};

use crate::keys::name_of;

pub struct Choices {
    /// Canonical forms, sorted.
    forms: Vec<Vec<u8>>,
    /// The same for the numbers and booleans that its texts spell.
    spelled: Vec<Vec<u8>>,
    has_unquoted: bool,
    warned: AtomicBool,
}

impl Choices {
    pub fn new(values: &[Json<'_>]) -> Self {
        let mut forms: Vec<_> = values.iter().map(|value| canonical(*value).into_owned()).collect();
        let mut spelled: Vec<_> = values.iter().filter_map(|value| spelled_by(*value)).collect();
        forms.sort_unstable();
        spelled.sort_unstable();
        let has_unquoted = values.iter().any(|value| is_unquoted(*value));
        Self { forms, spelled, has_unquoted, warned: AtomicBool::new(false) }
    }

    pub fn include(&self, value: Json<'_>, path: &Path) -> bool {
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
