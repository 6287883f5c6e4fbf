//! Which fields hold timestamps, which JSON itself cannot say.

use crate::Path;
use crate::path::{Segment, is_variant};

/// The fields that steps have made timestamps, each as the keys that lead to it.
#[derive(Debug, Clone, Default)]
pub struct Timestamps(Vec<Vec<String>>);

impl Timestamps {
    pub fn insert(&mut self, path: &Path) {
        self.0.extend(spellings(path));
    }

    /// Forgets those at `path` and within it.
    pub fn remove(&mut self, path: &Path) {
        for place in spellings(path) {
            self.0.retain(|keys| within(keys, &place).is_none());
        }
    }

    /// Notes that `to` now holds what `from` held in `before`.
    pub fn copy(&mut self, before: &Self, from: &Path, to: &Path) {
        for from in spellings(from) {
            for rest in before.0.iter().filter_map(|keys| within(keys, &from)) {
                self.0.extend(spellings(to).map(|to| [&to, rest].concat()));
            }
        }
        self.0.sort_unstable();
        self.0.dedup();
    }

    pub fn respell(&mut self, respell: impl FnMut(&mut Vec<String>)) {
        self.0.iter_mut().for_each(respell);
    }

    pub(crate) fn top_level(self) -> impl Iterator<Item = String> {
        self.0.into_iter().filter(|keys| keys.len() == 1).flatten()
    }
}

/// `a.b` is either a nested field or one key.
fn spellings(path: &Path) -> impl Iterator<Item = Vec<String>> {
    let key = |segment: &Segment| match segment {
        Segment::Key(key) => key.clone(),
        Segment::Index(index) => index.to_string(),
    };
    let nested = path.segments().map(|segments| segments.iter().map(key).collect::<Vec<_>>());
    let flat = vec![path.as_str().to_owned()];
    let flat = (nested.as_ref() != Some(&flat)).then_some(flat);
    nested.into_iter().chain(flat)
}

/// The rest of `keys`, if they start with `place`.
fn within<'a>(keys: &'a [String], place: &[String]) -> Option<&'a [String]> {
    let (start, rest) = keys.split_at_checked(place.len())?;
    let is_same = |(a, b): (&String, &String)| a == b || is_variant(a.as_bytes(), b.as_bytes());
    start.iter().zip(place).all(is_same).then_some(rest)
}
