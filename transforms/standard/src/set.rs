//! `set`: gives fields and metadata a value.

use faucet_core::path::Found;
use faucet_core::record::{Draft, Editor, Message, Undecided, View};
use faucet_core::template::ValueTemplate;
use faucet_core::{Check, ErrorKind, Path, Record, RowError, Timestamps, Transform};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::edit::metadata::Slot;
use crate::edit::{Fields, Value, overlap, parse_paths};

/// Sets fields, headers and properties to constants or templates.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct SetConfig {
    /// Path → value. Text may hold `{{ path }}`, which reads the record as it entered this step;
    /// a lone one keeps its type. A target such as `@headers.tenant` or `@message_id` sets metadata.
    pub values: IndexMap<String, ValueTemplate>,
}

struct Set {
    targets: Fields,
    values: Vec<ValueTemplate>,
}

impl SetConfig {
    fn step(&self, check: &mut Check) -> Option<Set> {
        let targets = parse_paths(self.values.keys(), "values", check)?;
        for (target, value) in targets.iter().zip(self.values.values()) {
            // A log's own `@timestamp` field takes text that the property would not.
            if target.as_str() != "@timestamp"
                && let Some((slot, value)) = Slot::of(target).zip(value.as_constant())
                && let Err(error) =
                    slot.set(&mut Message::default(), Value::Json(value.bytes().into()))
            {
                check.error("values", error.message);
            }
        }
        let targets = Fields::to_fill(targets, "values", check);
        Some(Set { targets, values: self.values.values().cloned().collect() })
    }
}

transform_config!(
    SetConfig,
    fn trace(&self, timestamps: &mut Timestamps) {
        let before = timestamps.clone();
        for (target, value) in &self.values {
            let Ok(target) = target.parse() else { continue };
            timestamps.remove(&target);
            if let Some(path) = lone_path(value) {
                timestamps.copy(&before, path, &target);
            }
        }
    }
);

impl Transform for Set {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        out.push(self.targets.put(&view, |target| render(&self.values[target], &view).map(Some))?);
        Ok(())
    }

    fn editor(&self) -> Option<&dyn Editor> {
        // Values are read from the record as it entered, so none may be read after it is set.
        let is_unset = |path: &Path| {
            Draft::takes(path)
                && !self.targets.paths().iter().any(|own| overlap(own, path, <[u8]>::eq))
        };
        let suits = |value: &ValueTemplate| {
            value.as_constant().is_some() || lone_path(value).is_some_and(is_unset)
        };
        (self.targets.suit_a_draft() && self.values.iter().all(suits)).then_some(self)
    }
}

impl Editor for Set {
    fn edit(&self, draft: &mut Draft<'_>) -> Result<bool, Undecided> {
        for (target, value) in self.targets.paths().iter().zip(&self.values) {
            let value = match value.as_constant() {
                Some(constant) => draft.add(constant.bytes())?,
                None => {
                    let spot = draft.find(lone_path(value).ok_or(Undecided)?)?;
                    draft.value(spot.ok_or(Undecided)?)?
                }
            };
            draft.put(target, value)?;
        }
        Ok(true)
    }
}

fn lone_path(template: &ValueTemplate) -> Option<&Path> {
    if let ValueTemplate::Text(text) = template { text.as_lone_path() } else { None }
}

fn render<'a>(template: &'a ValueTemplate, view: &'a View<'_>) -> Result<Value<'a>, RowError> {
    if let Some(constant) = template.as_constant() {
        return Ok(Found::Payload(constant).into());
    }
    if let Some(path) = lone_path(template)
        && let Some(found) = path.find(view)?
    {
        return Ok(found.into());
    }
    let mut text = Vec::new();
    template.write_json(view, ErrorKind::Transform, &mut text)?;
    Ok(Value::Json(text.into()))
}
