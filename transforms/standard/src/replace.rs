//! The step behind every transform that turns each listed value into another.

use std::borrow::Cow;

use faucet_core::json::Json;
use faucet_core::path::Found;
use faucet_core::record::{Draft, Editor, Undecided};
use faucet_core::{Check, Path, Record, RowError, Transform};

use crate::edit::{Edit, Fields, Hidden, Value};
use crate::failed;

/// The new value as JSON text, `None` to leave the old, or what is wrong with it, worded to
/// follow the field's name.
pub type Converted<'a> = Result<Option<Cow<'a, [u8]>>, String>;

pub trait Convert: Send + Sync {
    /// Whether a value that it missed would be a leak.
    const HIDES: bool = false;

    /// Converts the value of the field at place `field` in the list.
    fn convert(&self, field: usize, value: Json<'_>) -> Converted<'_>;
}

pub struct Replace<C> {
    targets: Targets,
    converter: C,
}

enum Targets {
    InPlace(Fields),
    Hidden(Hidden),
    Into { from: Fields, into: Fields },
}

impl<C: Convert> Replace<C> {
    pub fn new(fields: &[Path], into: Option<&Path>, converter: C, check: &mut Check) -> Self {
        if into.is_some() && fields.len() != 1 {
            check.error("into", "into needs exactly one entry in fields");
        }
        let targets = match into {
            None if C::HIDES => Targets::Hidden(Hidden::to_mask(fields, check)),
            None => Targets::InPlace(Fields::to_change(fields.to_vec(), "fields", check)),
            Some(into) => Targets::Into {
                from: Fields::new(fields.to_vec()),
                into: Fields::to_fill(vec![into.clone()], "into", check),
            },
        };
        Self { targets, converter }
    }

    fn in_place(&self) -> Option<&Fields> {
        match &self.targets {
            Targets::InPlace(fields) => Some(fields),
            Targets::Hidden(hidden) => Some(&hidden.plain),
            Targets::Into { .. } => None,
        }
    }

    fn convert(
        &self,
        fields: &Fields,
        field: usize,
        value: Json<'_>,
    ) -> Result<Option<Cow<'_, [u8]>>, RowError> {
        let name = fields.paths()[field].as_str();
        self.converter.convert(field, value).map_err(|fault| failed(format!("{name:?} {fault}")))
    }
}

impl<C: Convert> Transform for Replace<C> {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        let in_place = |fields: &Fields| {
            fields.update(&view, |field, value| {
                Ok(self.convert(fields, field, value)?.map_or(Edit::Keep, Edit::Replace))
            })
        };
        out.push(match &self.targets {
            Targets::InPlace(fields) => in_place(fields)?,
            Targets::Hidden(hidden) => in_place(hidden.fields_of(record))?,
            Targets::Into { from, into } => {
                from.watch(&view);
                let old = from.paths()[0].find(&view)?.map(Found::into_json);
                let new = old.map(|old| self.convert(from, 0, Json::trusted(&old))).transpose()?;
                let new = new.flatten().map(Value::Json);
                into.put(&view, |_| Ok(new.clone()))?
            }
        });
        Ok(())
    }

    fn editor(&self) -> Option<&dyn Editor> {
        self.in_place().is_some_and(Fields::suit_a_draft).then_some(self)
    }
}

impl<C: Convert> Editor for Replace<C> {
    fn edit(&self, draft: &mut Draft<'_>) -> Result<bool, Undecided> {
        let fields = self.in_place().ok_or(Undecided)?;
        for (field, path) in fields.paths().iter().enumerate() {
            let Some(spot) = fields.find(field, draft)? else { continue };
            let old = draft.value(spot)?;
            if let Some(new) =
                self.converter.convert(field, draft.json(old)).map_err(|_| Undecided)?
            {
                let new = draft.add(&new)?;
                draft.replace(path, spot, new)?;
            }
        }
        Ok(true)
    }
}
