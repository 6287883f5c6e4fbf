//! `explode`: one record for each item of an array.

use std::borrow::Cow;
use std::collections::HashSet;

use faucet_core::json::{self, Composer, Json, Kind};
use faucet_core::path::Segment;
use faucet_core::{Check, Path, Record, RowError, Transform};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::edit::{check_wildcard, is_metadata};
use crate::keys::{name_of, unquoted};
use crate::{failed, limits};

/// Makes one record for each item of an array. An object's fields join those beside the array,
/// and any other item takes the array's place. Keys that would collide are a row error.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ExplodeConfig {
    /// The array. With `$`, the record is the array and each item becomes a record.
    pub path: Path,
    /// Goes before the keys of an object item. By default it is the array's own key; `""` leaves
    /// the keys as they are.
    pub prefix: Option<String>,
    /// Goes between the prefix and each key.
    #[serde(default = "underscore")]
    pub separator: String,
    /// What to do when the value is missing, empty or not an array.
    #[serde(default)]
    pub on_missing: OnMissing,
}

fn underscore() -> String {
    "_".to_owned()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    /// Pass the record on as it is.
    #[default]
    Passthrough,
    /// Filter the record out.
    Drop,
    /// A row error.
    Error,
}

impl ExplodeConfig {
    fn step(&self, check: &mut Check) -> Option<Self> {
        check_wildcard(&self.path, "path", check);
        if is_metadata(&self.path) {
            check.error("path", "metadata cannot be exploded; copy it to a field with set first");
        }
        Some(self.clone())
    }

    fn without_items(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        match self.on_missing {
            OnMissing::Passthrough => out.push(record.clone()),
            OnMissing::Drop => {}
            OnMissing::Error => {
                return Err(failed(format!("\"{}\" is missing, empty or not an array", self.path)));
            }
        }
        Ok(())
    }

    /// The prefix and separator as the start of a JSON string.
    fn key_start(&self, array_key: &str) -> Vec<u8> {
        let mut start = Vec::new();
        match self.prefix.as_deref().unwrap_or(array_key) {
            "" => json::write_str(&mut start, ""),
            prefix => json::write_str(&mut start, &[prefix, &self.separator].concat()),
        }
        start.pop();
        start
    }
}

transform_config!(ExplodeConfig);

impl Transform for ExplodeConfig {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        self.path.ensure_readable(&view)?;
        let payload = view.fields()?;
        let Some((array, holder)) = locate(&self.path, payload) else {
            return self.without_items(record, out);
        };
        let (before, after) = around(array, payload);
        let items: Vec<_> = array.elements().collect();
        let shared = (before.len() + after.len()).saturating_mul(items.len());
        limits::check_output(items.len(), shared)?;
        let holder = holder.filter(|_| items.iter().any(|item| item.kind() == Kind::Object));
        let holder = holder.map(|(object, key)| Holder::new(payload, object, &key, self));
        let mut bytes = 0;
        for &item in &items {
            let text = match &holder {
                Some(holder) if item.kind() == Kind::Object => holder.with_fields_of(item)?,
                _ => [before, item.bytes(), after].concat(),
            };
            bytes += text.len();
            limits::check_output(items.len(), bytes)?;
            out.push(view.with_json(text));
        }
        Ok(())
    }
}

/// The array, if it has items, and the object and key that hold it, unless an array does.
fn locate<'a>(path: &Path, payload: Json<'a>) -> Option<(Json<'a>, Option<(Json<'a>, String)>)> {
    let exactly = |segments: &[Segment]| {
        let (mut array, mut holder) = (payload, None);
        for segment in segments {
            (array, holder) = match segment {
                Segment::Key(key) if array.kind() == Kind::Object => {
                    (array.get(key)?, Some((array, key)))
                }
                _ => (segment.descend(array)?, None),
            };
        }
        Some((array, holder.map(|(object, key)| (object, key.clone()))))
    };
    let usual = path.segments().filter(|_| path.is_field() || payload.get(path.as_str()).is_none());
    let found = usual.and_then(exactly).or_else(|| exactly(&path.resolve(payload)?));
    found.filter(|(array, _)| array.elements().next().is_some())
}

/// The text of `whole` before and after `part`, which is a slice of it.
fn around<'a>(part: Json<'a>, whole: Json<'a>) -> (&'a [u8], &'a [u8]) {
    let start = part.bytes().as_ptr().addr() - whole.bytes().as_ptr().addr();
    (&whole.bytes()[..start], &whole.bytes()[start + part.bytes().len()..])
}

/// The object that holds the array, taken apart once so that no item costs a pass over the array.
struct Holder<'a> {
    before: &'a [u8],
    after: &'a [u8],
    others: Vec<(Json<'a>, Json<'a>)>,
    names: HashSet<Cow<'a, [u8]>>,
    key_start: Vec<u8>,
}

impl<'a> Holder<'a> {
    fn new(payload: Json<'a>, object: Json<'a>, array_key: &str, config: &ExplodeConfig) -> Self {
        let (before, after) = around(object, payload);
        let others: Vec<_> = object.members().filter(|(key, _)| !key.is_str(array_key)).collect();
        let names = others.iter().map(|(key, _)| name_of(*key)).collect();
        Self { before, after, others, names, key_start: config.key_start(array_key) }
    }

    fn with_fields_of(&self, item: Json<'_>) -> Result<Vec<u8>, RowError> {
        let mut text = Vec::with_capacity(self.before.len() + item.bytes().len() + 256);
        text.extend_from_slice(self.before);
        let mut object = Composer::object(&mut text);
        for (key, value) in &self.others {
            object.raw_field(*key).extend_from_slice(value.bytes());
        }
        for (key, value) in item.members() {
            let key = [&self.key_start, unquoted(key), b"\""].concat();
            let key = Json::trusted(&key);
            if self.names.contains(&*name_of(key)) {
                return Err(failed(format!("two fields would both be {key}; set another prefix")));
            }
            let out = object.raw_field(key);
            out.extend_from_slice(value.bytes());
            limits::check_output(1, out.len())?;
        }
        object.end();
        text.extend_from_slice(self.after);
        Ok(text)
    }
}
