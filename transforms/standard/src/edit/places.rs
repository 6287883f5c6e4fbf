//! Values of one record, known by their offsets, so that a million of them cost little memory.

use faucet_core::RowError;
use faucet_core::json::{Composer, Json, Kind};

use super::Edit;

pub struct Places<'j> {
    payload: Json<'j>,
    /// A value's offset, and the place in the step's list of a path that leads to it.
    found: Vec<(u32, u32)>,
}

type Decide<'d, 'e> = dyn FnMut(usize, Json<'_>) -> Result<Edit<'e>, RowError> + 'd;

impl<'j> Places<'j> {
    pub fn new(payload: Json<'j>) -> Result<Self, RowError> {
        let too_large = |_| crate::failed("the record is larger than 4 GiB");
        u32::try_from(payload.bytes().len()).map_err(too_large)?;
        Ok(Self { payload, found: Vec::new() })
    }

    pub fn insert(&mut self, value: Json<'j>, path: usize) {
        // Several routes may lead to each value.
        if self.found.len() == self.found.capacity() {
            self.sort();
            self.found.reserve(self.found.len());
        }
        self.found.push((self.offset(value), path as u32));
    }

    /// Must come before the methods below. Of the paths to one value, the last counts.
    pub fn sort(&mut self) {
        self.found.sort_unstable_by_key(|&(offset, path)| (offset, !path));
        self.found.dedup_by_key(|(offset, _)| *offset);
    }

    pub fn contains(&self, value: Json<'j>) -> bool {
        self.found.binary_search_by_key(&self.offset(value), |(offset, _)| *offset).is_ok()
    }

    /// What becomes of the record when each of the values is changed as `decide` says.
    pub fn edit<'e>(&self, decide: &mut Decide<'_, 'e>) -> Result<Edit<'e>, RowError> {
        self.edit_value(self.payload, &mut &self.found[..], decide)
    }

    /// Takes the places that lie in `value` from the front of `rest`.
    fn edit_value<'e>(
        &self,
        value: Json<'j>,
        rest: &mut &[(u32, u32)],
        decide: &mut Decide<'_, 'e>,
    ) -> Result<Edit<'e>, RowError> {
        let start = self.offset(value);
        let is_within = |(offset, _): &&(u32, u32)| *offset < start + value.bytes().len() as u32;
        let within;
        (within, *rest) = rest.split_at(rest.iter().take_while(is_within).count());
        match within {
            [] => Ok(Edit::Keep),
            // Where one path lies within another, they take turns in the order of the list.
            [(offset, path), inner @ ..] if *offset == start => {
                if inner.iter().any(|(_, own)| own < path)
                    && let Edit::Replace(text) = self.edit_inside(value, inner, decide)?
                {
                    let second = decide(*path as usize, Json::trusted(&text))?;
                    return Ok(if matches!(second, Edit::Keep) {
                        Edit::Replace(text)
                    } else {
                        second
                    });
                }
                decide(*path as usize, value)
            }
            inner => self.edit_inside(value, inner, decide),
        }
    }

    fn edit_inside<'e>(
        &self,
        value: Json<'j>,
        mut inner: &[(u32, u32)],
        decide: &mut Decide<'_, 'e>,
    ) -> Result<Edit<'e>, RowError> {
        let (mut out, mut changed) = (Vec::with_capacity(value.bytes().len() + 64), false);
        let mut new = match value.kind() {
            Kind::Array => Composer::array(&mut out),
            _ => Composer::object(&mut out),
        };
        let fields = value.members().map(|(key, old)| (Some(key), old));
        for (key, old) in fields.chain(value.elements().map(|old| (None, old))) {
            let edit = self.edit_value(old, &mut inner, decide)?;
            changed |= !matches!(edit, Edit::Keep);
            let text = match &edit {
                Edit::Remove => continue,
                Edit::Replace(text) => text,
                Edit::Keep | Edit::Rename(_) => old.bytes(),
            };
            match key {
                Some(key) => new.raw_field(key).extend_from_slice(text),
                None => new.item().extend_from_slice(text),
            }
        }
        new.end();
        Ok(if changed { Edit::Replace(out.into()) } else { Edit::Keep })
    }

    fn offset(&self, value: Json<'j>) -> u32 {
        (value.bytes().as_ptr().addr() - self.payload.bytes().as_ptr().addr()) as u32
    }
}
