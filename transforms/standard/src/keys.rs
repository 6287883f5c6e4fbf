//! Objects' keys, compared by what they say and not by how they are escaped.

use std::borrow::Cow;

use faucet_core::json::{Json, Kind};

/// A string's text as bytes. One with half of a surrogate pair stays as it is written.
#[inline]
pub fn name_of(key: Json<'_>) -> Cow<'_, [u8]> {
    let written = unquoted(key);
    // Keys are short, and a loop with no early exit beats a call to memchr.
    if !written.iter().fold(false, |escaped, byte| escaped | (*byte == b'\\')) {
        return written.into();
    }
    key.as_str().map_or(written.into(), |text| text.into_owned().into_bytes().into())
}

/// A string as it is written, without its quotes.
#[inline]
pub fn unquoted(key: Json<'_>) -> &[u8] {
    match key.bytes() {
        [b'"', written @ .., b'"'] => written,
        other => other,
    }
}

/// A key that the object has twice.
pub fn repeated(object: Json<'_>) -> Option<String> {
    let mut names: Vec<_> = object.members().map(|(key, _)| name_of(key)).collect();
    names.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
    let pair = names.windows(2).find(|pair| pair[0] == pair[1])?;
    Some(String::from_utf8_lossy(&pair[0]).into_owned())
}

/// Whether an object that a step wrote is the old one again, but for spaces and escaped keys.
pub fn is_same(new: &[u8], old: Json<'_>) -> bool {
    let new = Json::trusted(new);
    let (new_fields, old_fields) = (new.members(), old.members());
    let named = |(key, value)| (name_of(key), value);
    new == old
        || (new.kind() == Kind::Object
            && old.kind() == Kind::Object
            && new_fields.map(named).eq(old_fields.map(named)))
}
