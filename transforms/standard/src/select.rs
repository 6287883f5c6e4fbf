//! `select` and `drop`: keep some fields, or all but some.

use faucet_core::json::Kind;
use faucet_core::record::{Draft, Editor, Undecided};
use faucet_core::{Check, Path, Record, RowError, Transform};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::edit::{Edit, Fields, Hidden, Value, check_wildcard, is_metadata};
use crate::failed;
use crate::keys::is_same;

/// Keeps only the listed fields, in the order of the list.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct SelectConfig {
    /// The paths to keep. A nested one stays nested, and a missing one is left out.
    #[schemars(length(min = 1))]
    pub fields: Vec<Path>,
}

struct Select {
    fields: Fields,
    /// The metadata among them, and the fields of the same names that it becomes.
    metadata: Option<(Fields, Fields)>,
}

impl SelectConfig {
    fn step(&self, check: &mut Check) -> Option<Select> {
        self.fields.iter().for_each(|path| check_wildcard(path, "fields", check));
        let metadata: Vec<_> =
            self.fields.iter().filter(|path| is_metadata(path)).cloned().collect();
        let names = Fields::new(metadata.iter().map(|path| Path::field(path.as_str())).collect());
        Some(Select {
            fields: Fields::new(self.fields.clone()),
            metadata: (!metadata.is_empty()).then(|| (Fields::new(metadata), names)),
        })
    }
}

transform_config!(SelectConfig);

impl Transform for Select {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        let payload = view.json()?;
        let selected = match (self.fields.pick(&view)?, payload.kind()) {
            (Some(picked), _) if is_same(&picked, payload) => record.clone(),
            (Some(picked), _) => view.with_json(picked.into_owned()),
            (None, Kind::Object) => view.with_json("{}"),
            (None, kind) => {
                let kind = kind.described();
                return Err(failed(format!("the record is {kind}, with none of the fields")));
            }
        };
        out.push(match &self.metadata {
            None => selected,
            Some((sources, names)) => {
                let found = sources.read(&view)?;
                names.put(&selected.view(), |at| Ok(found[at].clone().map(Value::from)))?
            }
        });
        Ok(())
    }

    fn editor(&self) -> Option<&dyn Editor> {
        self.fields.suit_a_draft().then_some(self)
    }
}

impl Editor for Select {
    fn edit(&self, draft: &mut Draft<'_>) -> Result<bool, Undecided> {
        let found = draft.select(self.fields.paths())?;
        self.fields.watch_draft(found == self.fields.paths().len(), draft)?;
        Ok(true)
    }
}

/// Removes fields, headers and properties.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct DropConfig {
    /// The paths to remove. A JSONPath with wildcards removes every match.
    pub fields: Vec<Path>,
}

struct DropFields(Hidden);

impl DropConfig {
    fn step(&self, check: &mut Check) -> Option<DropFields> {
        if self.fields.iter().any(|path| path.segments().is_some_and(<[_]>::is_empty)) {
            check.error("fields", "\"$\" is the whole record; use filter to leave records out");
        }
        Some(DropFields(Hidden::to_remove(&self.fields, check)))
    }
}

transform_config!(DropConfig);

impl Transform for DropFields {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        out.push(self.0.fields_of(record).update(&record.view(), |_, _| Ok(Edit::Remove))?);
        Ok(())
    }

    fn editor(&self) -> Option<&dyn Editor> {
        self.0.plain.suit_a_draft().then_some(self)
    }
}

impl Editor for DropFields {
    fn edit(&self, draft: &mut Draft<'_>) -> Result<bool, Undecided> {
        for path in 0..self.0.plain.paths().len() {
            if let Some(spot) = self.0.plain.find(path, draft)? {
                draft.remove(spot);
            }
        }
        Ok(true)
    }
}
