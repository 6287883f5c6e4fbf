//! `keys_case`: spells every key in one convention.

use std::sync::LazyLock;

use faucet_core::json::{Composer, Json, Kind};
use faucet_core::{Check, Record, RowError, Timestamps, Transform};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failed;
use crate::keys::repeated;

/// Spells every key, at any depth, in one convention. Keys that would collide are a row error.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub struct KeysCaseConfig {
    /// The convention. Words end at spaces and punctuation, and where a capital follows a small
    /// letter.
    pub mode: KeyCase,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyCase {
    /// `first_name`
    Snake,
    /// `firstName`
    Camel,
    /// `FirstName`
    Pascal,
    /// `first-name`
    Kebab,
    /// `FIRST_NAME`
    ScreamingSnake,
    /// `first.name`
    Dot,
}

impl KeysCaseConfig {
    fn step(&self, _: &mut Check) -> Option<KeyCase> {
        Some(self.mode)
    }
}

transform_config!(
    KeysCaseConfig,
    fn trace(&self, timestamps: &mut Timestamps) {
        timestamps.respell(|keys| {
            for key in keys {
                let mut name = String::new();
                self.mode.respell(key, &mut name);
                if !name.is_empty() {
                    *key = name;
                }
            }
        });
    }
);

impl Transform for KeyCase {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        let payload = view.fields()?;
        let mut text = Vec::with_capacity(payload.bytes().len() + 64);
        let changed = self.write(payload, &mut String::with_capacity(32), &mut text)?;
        out.push(if changed { view.with_json(text) } else { record.clone() });
        Ok(())
    }
}

impl KeyCase {
    /// Returns whether any key changed. `name` is scratch space.
    fn write(
        self,
        value: Json<'_>,
        name: &mut String,
        out: &mut Vec<u8>,
    ) -> Result<bool, RowError> {
        let mut changed = false;
        match value.kind() {
            Kind::Object => return self.write_object(value, name, out),
            Kind::Array => {
                let mut array = Composer::array(out);
                for item in value.elements() {
                    changed |= self.write(item, name, array.item())?;
                }
                array.end();
            }
            _ => out.extend_from_slice(value.bytes()),
        }
        Ok(changed)
    }

    fn write_object(
        self,
        value: Json<'_>,
        name: &mut String,
        out: &mut Vec<u8>,
    ) -> Result<bool, RowError> {
        let (start, mut renamed, mut changed) = (out.len(), false, false);
        let mut object = Composer::object(out);
        for (key, value) in value.members() {
            let old = key.as_str().unwrap_or_default();
            self.respell(&old, name);
            // A key with no word in it, such as "$", stays.
            let stays = name.is_empty() || *name == old;
            renamed |= !stays;
            let out = if stays { object.raw_field(key) } else { object.field(name) };
            changed |= self.write(value, name, out)?;
        }
        object.end();
        if renamed && let Some(key) = repeated(Json::trusted(&out[start..])) {
            return Err(failed(format!(
                "two keys would both be {key:?}; rename one of them first"
            )));
        }
        Ok(renamed || changed)
    }

    fn respell(self, key: &str, name: &mut String) {
        name.clear();
        let (mut starts_word, mut after_small) = (true, false);
        for letter in key.chars() {
            if !is_in_word(letter) {
                starts_word = true;
                continue;
            }
            starts_word |= after_small && letter.is_uppercase();
            let starts_later_word = starts_word && !name.is_empty();
            let (separator, capital) = match self {
                Self::Snake => (Some('_'), false),
                Self::Kebab => (Some('-'), false),
                Self::Dot => (Some('.'), false),
                Self::ScreamingSnake => (Some('_'), true),
                Self::Camel => (None, starts_later_word),
                Self::Pascal => (None, starts_word),
            };
            name.extend(separator.filter(|_| starts_later_word));
            match (letter.is_ascii(), capital) {
                (true, true) => name.push(letter.to_ascii_uppercase()),
                (true, false) => name.push(letter.to_ascii_lowercase()),
                (false, true) => name.extend(letter.to_uppercase()),
                (false, false) => name.extend(letter.to_lowercase()),
            }
            (starts_word, after_small) = (false, letter.is_lowercase());
        }
    }
}

/// Letters, digits, and the accents and vowel signs that combine with them.
fn is_in_word(letter: char) -> bool {
    static MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\p{Mark}").expect("it is valid"));
    letter.is_alphanumeric()
        || (!letter.is_ascii() && MARK.is_match(letter.encode_utf8(&mut [0; 4])))
}
