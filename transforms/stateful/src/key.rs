//! What a step tells records apart by.

use std::fmt;
use std::str::FromStr;

use faucet_core::json::{Decimal, Json, Kind};
use faucet_core::path::Found;
use faucet_core::record::{Header, View};
use faucet_core::{Path, RowError, Template};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failed;

/// A path such as `id` or `@message_id`, or a template such as `{{ region }}-{{ id }}`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub struct Key(Template);

impl Key {
    pub(crate) fn template(&self) -> &Template {
        &self.0
    }

    /// Appends bytes that two records share only if each of the key's paths finds equal values in
    /// them. Gives whether any of those is more than empty text.
    ///
    /// `dedupe` stores hashes of these bytes, so a change to them makes it forget its keys.
    pub(crate) fn encode(&self, view: &View<'_>, out: &mut Vec<u8>) -> Result<bool, RowError> {
        let mut has_content = false;
        for path in self.0.paths() {
            let start = out.len();
            match find(path, view)?.ok_or_else(|| missing(path))? {
                // As JSON, binary would be base64, and the same as text that reads so.
                Found::Metadata(Header::String(text) | Header::Bytes(text)) => {
                    write_part(b's', out, |out| out.extend_from_slice(&text));
                }
                other => write_value(Json::trusted(&other.into_json()), out),
            }
            has_content |= out[start] != b's' || out.len() > start + PART_HEAD;
        }
        Ok(has_content)
    }
}

/// Null counts as no value.
pub(crate) fn find<'v>(path: &Path, view: &'v View<'_>) -> Result<Option<Found<'v>>, RowError> {
    Ok(path.find(view)?.filter(|found| match found {
        Found::Payload(value) => value.kind() != Kind::Null,
        Found::Metadata(header) => *header != Header::Null,
    }))
}

pub(crate) fn missing(path: &Path) -> RowError {
    failed(format!("the record has no key: {:?} is missing or null", path.as_str()))
}

const PART_HEAD: usize = 1 + size_of::<u64>();

/// The type and length come first, so that no part can pass for another or run into the next.
pub(crate) fn write_part(kind: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[kind; PART_HEAD]);
    write(out);
    let length = (out.len() - start - PART_HEAD) as u64;
    out[start + 1..start + PART_HEAD].copy_from_slice(&length.to_le_bytes());
}

fn write_value(value: Json<'_>, out: &mut Vec<u8>) {
    match (value.kind(), value.as_str()) {
        (_, Some(text)) => write_part(b's', out, |out| out.extend_from_slice(text.as_bytes())),
        (Kind::Number, _) => {
            write_part(b'n', out, |out| Decimal::new(value.bytes()).write_canonical(out));
        }
        (Kind::Array, _) => {
            write_part(b'a', out, |out| value.elements().for_each(|item| write_value(item, out)));
        }
        (Kind::Object, _) => write_part(b'o', out, |out| {
            let mut members = Vec::from_iter(value.members());
            members.sort_by_cached_key(|(name, _)| name.as_str());
            members.into_iter().flat_map(<[_; 2]>::from).for_each(|part| write_value(part, out));
        }),
        _ => write_part(b'j', out, |out| out.extend_from_slice(value.bytes())),
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.contains("{{") {
            true => text.parse().map(Self),
            false => text.parse::<Path>().map(|path| Self(path.into())),
        }
    }
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// In quotes, for messages.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.as_lone_path().map_or_else(|| self.0.to_string(), Path::to_string);
        write!(f, "{text:?}")
    }
}

#[cfg(test)]
mod tests {
    use faucet_core::Record;
    use faucet_core::record::Position;
    use proptest::prelude::*;

    use super::*;

    fn encoded(key: &str, row: &str) -> Vec<u8> {
        let record = Record::parse_json(&row.to_owned().into(), Position::row(1)).unwrap();
        let mut out = Vec::new();
        key.parse::<Key>().unwrap().encode(&record.view(), &mut out).unwrap();
        out
    }

    #[test]
    fn values_are_one_key_only_if_they_are_equal() {
        let classes: &[&[&str]] = &[
            &["1", "1.0", "10e-1"],
            &[r#""1""#, r#""\u0031""#],
            &[r#""1.0""#],
            &["true"],
            &[r#""true""#],
            &["9007199254740992"],
            &["9007199254740993"],
            &["[1,2]", "[ 1, 2.0 ]"],
            &["[2,1]"],
            &["[[1],2]"],
            &[r#"{"a":1,"b":null}"#, r#"{"b":null,"a":1}"#],
            &[r#"["a",1,"b",null]"#],
            &[r#""\ud800""#],
            &[r#""\ud801""#],
        ];
        let all = || (0..).zip(classes).flat_map(|(at, own)| own.iter().map(move |it| (at, it)));
        for ((class, a), (other, b)) in all().flat_map(|a| all().map(move |b| (a, b))) {
            assert_eq!(encoded("$", a) == encoded("$", b), class == other, "{a} and {b}");
        }
    }

    proptest! {
        #![proptest_config(faucet_testkit::seeded(2000))]

        #[test]
        fn parts_of_a_template_never_run_together(parts in ["[s-]{0,2}"; 4]) {
            let key = |a, b| encoded("{{ a }}-{{ b }}", &format!(r#"{{"a":"{a}","b":"{b}"}}"#));
            let [a, b, c, d] = &parts;
            prop_assert_eq!(key(a, b) == key(c, d), (a, b) == (c, d));
        }
    }
}
