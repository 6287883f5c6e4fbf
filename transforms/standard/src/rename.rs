//! `rename_field`: gives fields other names or places.

use faucet_core::json::Json;
use faucet_core::path::{Found, Segment};
use faucet_core::record::{Draft, Editor, Undecided};
use faucet_core::{Check, Path, Record, RowError, Timestamps, Transform};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::edit::{Edit, Fields, Value, is_query, overlap, parse_paths};
use crate::failed;

/// Renames or moves fields. None is ever overwritten: a name that is taken is a row error.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct RenameFieldConfig {
    /// Old path → new path. All happen at once, so two fields can swap names. A field that stays
    /// in its object keeps its position, and a missing one is passed over.
    pub fields: IndexMap<String, Path>,
}

struct Rename {
    old: Fields,
    new: Fields,
    /// Pairs of entries whose new paths are the same, or lie one within the other.
    rivals: Vec<(usize, usize)>,
}

impl RenameFieldConfig {
    fn step(&self, check: &mut Check) -> Option<Rename> {
        let old = parse_paths(self.fields.keys(), "fields", check)?;
        let new: Vec<_> = self.fields.values().cloned().collect();
        for path in old.iter().chain(&new) {
            if is_query(path) || path.segments().is_some_and(<[_]>::is_empty) {
                check.error("fields", format!("\"{path}\" is not one field; use jq for that"));
            }
        }
        let pairs = (0..new.len()).flat_map(|later| (0..later).map(move |first| (first, later)));
        Some(Rename {
            rivals: pairs
                .filter(|&(first, later)| overlap(&new[first], &new[later], <[u8]>::eq))
                .collect(),
            old: Fields::to_change(old, "fields", check),
            new: Fields::to_fill(Some(new).filter(|new| !new.is_empty())?, "fields", check),
        })
    }
}

transform_config!(
    RenameFieldConfig,
    fn trace(&self, timestamps: &mut Timestamps) {
        let before = timestamps.clone();
        let moves = self.fields.iter().filter_map(|(old, new)| Some((old.parse().ok()?, new)));
        moves.clone().for_each(|(old, _)| timestamps.remove(&old));
        moves.for_each(|(old, new)| timestamps.copy(&before, &old, new));
    }
);

impl Transform for Rename {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let view = record.view();
        let (mut moving, taken) = (self.old.read(&view)?, self.new.read(&view)?);
        self.check_collisions(&moving, &taken)?;
        let payload = view.json().unwrap_or(Json::NULL);
        let renamed = self.old.update(&view, |entry, _| {
            let name = self.name_in_place(entry, payload);
            moving[entry].take_if(|_| name.is_some());
            Ok(name.map_or(Edit::Remove, Edit::Rename))
        })?;
        out.push(if moving.iter().all(Option::is_none) {
            renamed
        } else {
            self.new.put(&renamed.view(), |entry| Ok(moving[entry].clone().map(Value::from)))?
        });
        Ok(())
    }

    fn editor(&self) -> Option<&dyn Editor> {
        // All happen at once, which is one after another only if no new path meets an old one.
        let is_new = |new: &Path| !self.old.paths().iter().any(|old| overlap(old, new, <[u8]>::eq));
        (self.old.suit_a_draft() && self.new.suit_a_draft() && self.new.paths().iter().all(is_new))
            .then_some(self)
    }
}

impl Editor for Rename {
    fn edit(&self, draft: &mut Draft<'_>) -> Result<bool, Undecided> {
        for (entry, (old, new)) in self.old.paths().iter().zip(self.new.paths()).enumerate() {
            let Some(spot) = self.old.find(entry, draft)? else { continue };
            if let Some(name) = old.segments().and_then(|old| new_name(old, new)) {
                draft.rename(spot, name)?;
                draft.find(new)?;
                continue;
            }
            let value = draft.value(spot)?;
            draft.remove(spot);
            if draft.find(new)?.is_some() {
                return Err(Undecided);
            }
            draft.put(new, value)?;
        }
        Ok(true)
    }
}

/// The new key, if the field stays in the object that holds it.
fn new_name<'p>(old: &[Segment], new: &'p Path) -> Option<&'p str> {
    match (old.split_last()?, new.segments()?.split_last()?) {
        ((Segment::Key(_), from), (Segment::Key(name), to)) if from == to => Some(name),
        _ => None,
    }
}

impl Rename {
    fn name_in_place(&self, entry: usize, payload: Json<'_>) -> Option<&str> {
        let path = &self.old.paths()[entry];
        let old = path.resolve(payload)?;
        // The record may spell the object's name otherwise than both paths do.
        let named = path.segments().filter(|named| named.len() == old.len()).unwrap_or(&old);
        new_name(named, &self.new.paths()[entry])
    }

    fn check_collisions(
        &self,
        moving: &[Option<Found<'_>>],
        taken: &[Option<Found<'_>>],
    ) -> Result<(), RowError> {
        let (old, new) = (self.old.paths(), self.new.paths());
        let span = |found: &Option<Found<'_>>| match found {
            Some(Found::Payload(value)) => Some(value.bytes().as_ptr_range()),
            _ => None,
        };
        let mut leaving: Vec<_> = moving.iter().filter_map(span).collect();
        leaving.sort_unstable_by_key(|span| span.start);
        if leaving.windows(2).any(|pair| pair[1].start < pair[0].end) {
            return Err(failed("one renamed field lies within another; use a step for each"));
        }
        let stays = |entry: usize| match span(&taken[entry]) {
            Some(own) => leaving.binary_search_by_key(&own.start, |span| span.start).is_err(),
            None => {
                taken[entry].is_some() && old.iter().all(|old| old.as_str() != new[entry].as_str())
            }
        };
        let is_moving = |entry: usize| moving[entry].is_some();
        let rival =
            self.rivals.iter().find(|(first, later)| is_moving(*first) && is_moving(*later));
        let blocked = (0..old.len()).find(|&entry| is_moving(entry) && stays(entry));
        match blocked.or(rival.map(|(_, later)| *later)) {
            None => Ok(()),
            Some(entry) => Err(failed(format!(
                "\"{}\" cannot become \"{}\", which is taken; drop one of them first",
                old[entry], new[entry]
            ))),
        }
    }
}
