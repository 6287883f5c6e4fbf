//! Finds what a path that matches nothing was probably meant to be.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faucet_core::Path;
use faucet_core::json::{Json, Kind};
use faucet_core::path::{Segment, is_variant};
use faucet_core::record::{Draft, Form, Header, Position, Properties, View};

use crate::edit::is_metadata;
use crate::edit::metadata::{ADDRESS, READ_ONLY};
use crate::keys::{name_of, unquoted};

/// The records of one file share their keys, so a sample finds the fault at little cost.
const SAMPLE_EVERY: u64 = 4093;

/// Warns once of a misspelled field. A missing one is no error to most steps, which would
/// otherwise do nothing and say nothing.
#[derive(Debug, Default)]
pub struct NearMiss {
    has_looked: AtomicBool,
    warned: AtomicBool,
}

impl NearMiss {
    /// Sampling by position needs no counter, which threads would contend for.
    #[inline]
    pub fn is_due(&self, position: &Position) -> bool {
        (!self.has_looked.load(Relaxed) || position.at.is_multiple_of(SAMPLE_EVERY))
            && !self.warned.load(Relaxed)
    }

    #[inline]
    pub fn watch(&self, paths: &[Path], view: &View<'_>) {
        if !self.is_due(&view.record().position) {
            return;
        }
        self.has_looked.store(true, Relaxed);
        if let Ok(payload) = view.json()
            && let Some((path, meant)) = paths.iter().find_map(|path| {
                let segments = path.segments().filter(|_| path.find_in(payload).is_none())?;
                let meant = corrected(segments, payload).filter(|meant| !meant.contains("[0]"))?;
                paths.iter().all(|own| own.as_str() != meant).then_some((path, meant))
            })
            && !self.warned.swap(true, Relaxed)
        {
            tracing::warn!(
                "{}: a step names the field \"{path}\", which this record lacks; did you mean \"{meant}\"?",
                view.record().position
            );
        }
    }
}

/// A path that this record has, and that is nearly `path`, which it lacks.
pub fn suggest(path: &Path, view: &View<'_>) -> Option<String> {
    match path.metadata_name() {
        Some(name) => in_metadata(path, name, view),
        None => in_payload(path, view),
    }
}

fn in_payload(path: &Path, view: &View<'_>) -> Option<String> {
    let (text, payload) = (path.as_str(), view.json().ok()?);
    let Some(segments) = path.segments() else {
        let mut absent =
            path.query_names().iter().filter(|name| any_key(payload, name, is_same).is_none());
        return absent.find_map(|name| Some(text.replace(name, &any_key(payload, name, is_near)?)));
    };
    let under_data = || {
        let is_wrapped = matches!(view.record().form(), Form::WithMetadata { .. });
        let data = payload.get("data").filter(|_| is_wrapped)?;
        let meant = corrected(segments, data)?;
        Some(format!("data{}{meant}", if meant.starts_with('[') { "" } else { "." }))
    };
    corrected(segments, payload)
        .or_else(|| (!path.is_field()).then(|| near_key(payload, text))?.map(|(key, _)| key))
        .or_else(under_data)
        .or_else(|| as_metadata(text, view))
}

/// A quick test, after a draft has not found the path. If it fails, [`suggest`] finds nothing.
pub fn may_suggest(path: &Path, draft: &Draft<'_>) -> bool {
    let is_near_a_key = |name: &str| {
        let own = Letters::of(name.as_bytes());
        draft.keys().filter(|key| unquoted(*key) != name.as_bytes()).any(|key| {
            let key = name_of(key);
            own.may_be_near(Letters::of(&key)) && is_near(&String::from_utf8_lossy(&key), name)
        })
    };
    let is_near = |segment: &Segment| matches!(segment, Segment::Key(name) if is_near_a_key(name));
    path.segments().is_none_or(|segments| segments.iter().any(is_near))
        || (!path.is_field() && is_near_a_key(path.as_str()))
        || as_metadata(path.as_str(), &draft.record.view()).is_some()
}

fn as_metadata(text: &str, view: &View<'_>) -> Option<String> {
    let message = view.message().ok()??;
    let mut headers = message.headers.iter().flat_map(|headers| &headers.0);
    let is_header = headers.any(|(name, _)| is_variant(name, text.as_bytes()));
    let prefix = if is_header { "@headers." } else { message.get(text).map(|_| "@")? };
    Some([prefix, text].concat())
}

fn in_metadata(path: &Path, name: &str, view: &View<'_>) -> Option<String> {
    let header = |name: &str| {
        let headers = view.message().ok()??.headers.as_ref()?;
        let mut names = headers.0.iter().filter_map(|(own, _)| own.as_str());
        let flat =
            names.find(|own| is_near(own, name) || is_same(unprefixed(own), unprefixed(name)));
        let nested = || {
            let segments = name.parse::<Path>().ok()?;
            let segments = segments.segments().filter(|segments| segments.len() > 1)?;
            corrected(segments, Json::trusted(&Header::Table(headers.clone()).to_json()))
        };
        flat.map(str::to_owned).or_else(nested).map(|own| format!("@headers.{own}"))
    };
    let field = |name: &str| near_key(view.json().ok()?, name).map(|(key, _)| key);
    match name.split_once('.') {
        Some((first, rest)) if is_near(first, "headers") => {
            header(rest).or_else(|| view.json().ok()?.get(rest).map(|_| rest.to_owned()))
        }
        Some(("row", column)) => {
            let mut names = view.message().ok()??.row.as_ref()?.0.iter();
            let near = names.find(|(own, _)| own.as_str().is_some_and(|own| is_near(own, column)));
            near.map(|(own, _)| format!("@row.{own}"))
        }
        // Such a name is spelled right, and this message has no value for it.
        _ if is_metadata(path) => None,
        _ => {
            let name = name.strip_prefix("properties.").unwrap_or(name);
            let mut known = READ_ONLY.iter().chain(&ADDRESS).chain(Properties::NAMES);
            let known = known.find(|own| is_near(own, name)).map(|own| format!("@{own}"));
            known.or_else(|| header(name)).or_else(|| field(name))
        }
    }
}

/// A dotted path to a value, with near keys in place of missing ones and an index for an array.
fn corrected(segments: &[Segment], value: Json<'_>) -> Option<String> {
    let Some((segment, rest)) = segments.split_first() else { return Some(String::new()) };
    let (head, tail) = match (segment, segment.descend(value), value.kind()) {
        (Segment::Key(name), Some(inner), _) => (name.clone(), corrected(rest, inner)?),
        (Segment::Index(index), inner, _) => (format!("[{index}]"), corrected(rest, inner?)?),
        (_, None, Kind::Array) if segment.index().is_none() => {
            ("[0]".to_owned(), corrected(segments, value.elements().next()?)?)
        }
        (Segment::Key(name), None, _) => {
            let (key, inner) = near_key(value, name)?;
            (key, corrected(rest, inner)?)
        }
    };
    let dot = if tail.is_empty() || tail.starts_with('[') { "" } else { "." };
    Some([&head, dot, &tail].concat())
}

fn near_key<'j>(object: Json<'j>, name: &str) -> Option<(String, Json<'j>)> {
    let mut named = object.members().filter_map(|(key, value)| Some((key.as_str()?, value)));
    named.find(|(key, _)| is_near(key, name)).map(|(key, value)| (key.into_owned(), value))
}

/// The first key at any depth that `fits` the name.
fn any_key(value: Json<'_>, name: &str, fits: fn(&str, &str) -> bool) -> Option<String> {
    let own = value.members().filter_map(|(key, _)| key.as_str()).find(|key| fits(key, name));
    let mut inner = value.members().map(|(_, value)| value).chain(value.elements());
    own.map(Into::into).or_else(|| inner.find_map(|value| any_key(value, name, fits)))
}

fn unprefixed(header: &str) -> &str {
    header.strip_prefix("x-").or_else(|| header.strip_prefix("X-")).unwrap_or(header)
}

fn is_same(a: &str, b: &str) -> bool {
    is_variant(a.as_bytes(), b.as_bytes())
}

/// The set of a name's letters, and its length.
#[derive(Clone, Copy)]
struct Letters(u64, usize);

impl Letters {
    #[inline]
    fn of(name: &[u8]) -> Self {
        let add = |set: u64, letter: char| set | 1 << (u32::from(letter) % 64);
        let ascii = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
        let set = match name.is_ascii() {
            true => ascii.map(|byte| char::from(byte | 0x20)).fold(0, add),
            false => letters(&String::from_utf8_lossy(name)).fold(0, add),
        };
        Self(set, name.len())
    }

    /// A slip changes the set by two at most, which rules out most pairs cheaply.
    fn may_be_near(self, other: Self) -> bool {
        (self.0 ^ other.0).count_ones() <= if self.1.max(other.1) < 10 { 2 } else { 4 }
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|own| own.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// The same but for case, separators and one slip of the fingers, or two in a long name. Names
/// that differ only in their digits, and short ones that differ in a letter, are other names.
pub fn is_near(a: &str, b: &str) -> bool {
    if !Letters::of(a.as_bytes()).may_be_near(Letters::of(b.as_bytes())) {
        return false;
    }
    let (a, b): (String, String) = (letters(a).collect(), letters(b).collect());
    let words = |name: &str| name.replace(char::is_numeric, "");
    let sorted = |name: &str| {
        let mut letters: Vec<_> = name.chars().collect();
        letters.sort_unstable();
        letters
    };
    let slips = match a.chars().count().max(b.chars().count()) {
        0 => return false,
        1..=3 => usize::from(sorted(&a) == sorted(&b)),
        4..=9 => 1,
        _ => 2,
    };
    a == b
        || (a.len().abs_diff(b.len()) <= 2 * slips
            && strsim::osa_distance(&a, &b) <= slips
            && words(&a) != words(&b))
}

#[cfg(test)]
mod tests {
    use faucet_core::Record;
    use faucet_core::record::Message;

    use super::*;

    fn suggested(path: &str) -> Option<String> {
        let payload = r#"{"id":1,"order_id":2,"line1":3,"user":{"email":4},"items":[{"sku":5}],"a.status":6}"#;
        let mut message = Message { routing_key: Some("eu".into()), ..Message::default() };
        message.set_header("tenant".into(), Header::Bool(true));
        message.set_header("x-region".into(), Header::from_json(Json::trusted(br#"{"name":1}"#)));
        let record = Record::from_json(payload, Position::row(1)).with_metadata(message);
        suggest(&path.parse().unwrap(), &record.view())
    }

    #[test]
    fn slips_separators_and_wrong_places_are_near() {
        for (path, meant) in [
            ("orderId", "order_id"),
            ("di", "id"),
            ("usr.emial", "user.email"),
            ("items.sku", "items[0].sku"),
            ("$.items[*].skus", "$.items[*].sku"),
            ("a.stauts", "a.status"),
            ("tenant", "@headers.tenant"),
            ("routing_key", "@routing_key"),
            ("@headers.tennant", "@headers.tenant"),
            ("@header.tenant", "@headers.tenant"),
            ("@headers.region", "@headers.x-region"),
            ("@headers.x-region.nmae", "@headers.x-region.name"),
            ("@headers.order_id", "order_id"),
            ("@tenant", "@headers.tenant"),
            ("@routingkey", "@routing_key"),
        ] {
            assert_eq!(suggested(path).as_deref(), Some(meant), "{path}");
        }
    }

    #[test]
    fn other_names_are_not() {
        for path in
            ["ip", "line2", "error", "user.phone", "$..price", "@headers.trace", "@reply_to"]
        {
            assert_eq!(suggested(path), None, "{path}");
        }
    }
}
