//! Many paths merged into a tree, so that one pass over a value reads or edits them all.

use std::borrow::Cow;

use faucet_core::json::{Composer, Json, Kind};
use faucet_core::path::{Segment, is_alike, is_variant};
use faucet_core::{Path, RowError};
use indexmap::IndexMap;

use super::opaque::{Opaque, holds_json};
use super::route::is_flat;
use crate::failed;
use crate::keys::name_of;

/// Up to this many names are quicker to compare than to hash.
const FEW: usize = 12;

#[derive(Debug, Clone, Default)]
pub struct Tree {
    /// The paths that end here, by their place in the step's list.
    ends: Vec<usize>,
    /// The first path that leads here or further, to be named in errors.
    first: usize,
    /// Whether an object's key leads here, and not only an array's index.
    is_key: bool,
    children: IndexMap<Box<[u8]>, Tree>,
    /// The [`initial`] of each child's name, which rules out most keys at once.
    initials: u64,
}

/// What a name reaches in an object that has no key spelled exactly so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Matching {
    Exact,
    /// The one key that differs only in letter case or surrounding space.
    Variant,
    /// Each such key, even beside an exact one, and all else that [`super::reach`] finds.
    Every,
}

/// What becomes of one value.
pub enum Edit<'e> {
    Keep,
    Remove,
    Replace(Cow<'e, [u8]>),
    /// Give an object's field another key.
    Rename(&'e str),
}

impl Tree {
    pub fn insert(&mut self, segments: &[Segment], path: usize) {
        segments.iter().fold(self, |node, segment| node.child(segment, path)).ends.push(path);
    }

    /// Inserts every place that the paths of `wanted` reach in `value`, as `value` spells it.
    pub fn fit(&mut self, wanted: &Self, value: Json<'_>) {
        self.ends.extend(&wanted.ends);
        if wanted.children.is_empty() {
            return;
        }
        let sole = wanted.below(value, Matching::Variant);
        let variants: Vec<_> = (wanted.children.values().zip(sole))
            .filter_map(|(child, member)| Some((member?.0?, child)))
            .filter(|(key, _)| wanted.at_key(*key).is_none())
            .collect();
        for (key, inner) in value.members() {
            let variants = variants.iter().filter(|(own, _)| *own == key).map(|(_, child)| *child);
            for child in wanted.at_key(key).map(|(_, child)| child).into_iter().chain(variants) {
                self.twin(&name_of(key), child).fit(child, inner);
            }
        }
        for (index, item) in value.elements().enumerate() {
            if let Some((_, child)) = wanted.at_index(index) {
                self.twin(itoa::Buffer::new().format(index).as_bytes(), child).fit(child, item);
            }
        }
    }

    /// The child of this name, made after the model of another if need be.
    fn twin(&mut self, name: &[u8], model: &Self) -> &mut Self {
        self.initials |= initial(name);
        let new = Self { first: model.first, ..Self::default() };
        let child = self.children.entry(name.into()).or_insert(new);
        child.is_key |= model.is_key;
        child
    }

    fn has_name(&self) -> bool {
        self.children.iter().any(|(name, child)| child.is_key && !is_index(name))
    }

    /// Whether any key of `object` is a child's name or a variant of it.
    #[inline]
    pub fn has_any_variant(&self, object: Json<'_>) -> bool {
        object.members().filter(|(key, _)| self.may_have(*key)).any(|(key, _)| {
            let name = name_of(key);
            self.children.keys().any(|own| is_variant(own, &name))
        })
    }

    /// Whether `object` has a key that is only a variant of a child's name.
    fn has_stray_key(&self, object: Json<'_>) -> bool {
        object.members().filter(|(key, _)| self.may_have(*key)).any(|(key, _)| {
            let name = name_of(key);
            // A wildcard makes a child of each key, and to compare them all would take too long.
            !(self.children.len() > FEW && self.children.contains_key(&*name))
                && self.children.keys().any(|own| is_variant(own, &name) && **own != *name)
        })
    }

    #[inline(always)]
    fn may_have(&self, key: Json<'_>) -> bool {
        self.initials & initial(&key.bytes()[1..]) != 0
    }

    /// Whether a hiding step may mean this key, though none of its paths has it exactly.
    fn may_mean(&self, key: Json<'_>) -> bool {
        let name = name_of(key);
        self.children.iter().any(|(own, child)| {
            (is_alike(own, &name) && **own != *name)
                || (!child.children.is_empty() && is_flat(&name))
        })
    }

    fn child(&mut self, segment: &Segment, path: usize) -> &mut Self {
        let name = name_in(segment);
        self.initials |= initial(&name);
        let child = self.children.entry(name).or_insert(Self { first: path, ..Self::default() });
        child.is_key |= matches!(segment, Segment::Key(_));
        child
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.children.is_empty()
    }

    #[inline]
    fn at_key(&self, key: Json<'_>) -> Option<(usize, &Self)> {
        if !self.may_have(key) {
            return None;
        }
        let name = name_of(key);
        let place = match self.children.len() {
            ..=FEW => self.children.keys().position(|own| **own == *name)?,
            _ => self.children.get_index_of(&*name)?,
        };
        Some((place, &self.children[place])).filter(|(_, child)| child.is_key)
    }

    fn at_index(&self, index: usize) -> Option<(usize, &Self)> {
        let found = self.children.get_full(itoa::Buffer::new().format(index).as_bytes());
        found.map(|(place, _, child)| (place, child))
    }

    /// The key and value under each child, in the children's order. Of repeated keys the last counts.
    fn below<'a>(&self, value: Json<'a>, matching: Matching) -> Vec<Option<Member<'a>>> {
        let mut found = vec![None; self.children.len()];
        if found.is_empty() {
            return found;
        }
        let fields = value.members().map(|(key, value)| (self.at_key(key), Some(key), value));
        let items = value.elements().enumerate().map(|(at, item)| (self.at_index(at), None, item));
        for (child, key, value) in fields.chain(items) {
            if let Some((place, _)) = child {
                found[place] = Some((key, value));
            }
        }
        if matching != Matching::Exact && found.contains(&None) && self.has_stray_key(value) {
            for (found, (name, child)) in found.iter_mut().zip(&self.children) {
                // A key that another path names exactly is that path's.
                let mut variants = value.members().filter(|(key, _)| {
                    is_variant(name, &name_of(*key)) && self.at_key(*key).is_none()
                });
                if found.is_none()
                    && child.is_key
                    && let (Some((key, value)), None) = (variants.next(), variants.next())
                {
                    *found = Some((Some(key), value));
                }
            }
        }
        found
    }

    /// Calls `found` with each path that has a value.
    pub fn read<'a>(
        &self,
        value: Json<'a>,
        matching: Matching,
        found: &mut impl FnMut(usize, Json<'a>),
    ) {
        self.ends.iter().for_each(|&path| found(path, value));
        for (child, member) in self.children.values().zip(self.below(value, matching)) {
            if let Some((_, value)) = member {
                child.read(value, matching, found);
            }
        }
    }

    /// The parts of `value` that the paths lead to, nested as they were. `None` if there are none.
    pub fn pick<'a>(&self, value: Json<'a>) -> Option<Cow<'a, [u8]>> {
        if !self.ends.is_empty() {
            return Some(value.bytes().into());
        }
        let mut out = Vec::with_capacity(value.bytes().len());
        let mut picked = match value.kind() {
            Kind::Array => Composer::array(&mut out),
            _ => Composer::object(&mut out),
        };
        for (child, member) in self.children.values().zip(self.below(value, Matching::Variant)) {
            let Some((key, value)) = member else { continue };
            let Some(part) = child.pick(value) else { continue };
            match key {
                Some(key) => picked.raw_field(key).extend_from_slice(&part),
                None => picked.item().extend_from_slice(&part),
            }
        }
        picked.end();
        (out.len() > 2).then(|| out.into())
    }
}

/// A value, with its key unless it is an array's item.
type Member<'a> = (Option<Json<'a>>, Json<'a>);

fn name_in(segment: &Segment) -> Box<[u8]> {
    match segment {
        Segment::Key(key) => key.as_bytes().into(),
        Segment::Index(index) => index.to_string().as_bytes().into(),
    }
}

/// A bit for a name's first letter in any case, or every bit if it may be spelled another way.
#[inline(always)]
fn initial(name: &[u8]) -> u64 {
    match name.first() {
        Some(byte @ (b'!'..=b'[' | b']'..=b'~')) => 1 << (byte % 32),
        _ => u64::MAX,
    }
}

fn is_index(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(u8::is_ascii_digit)
}

/// One pass that rewrites a value as `decide` says, at every occurrence of each path.
pub struct Rewriter<'p, F> {
    pub paths: &'p [Path],
    /// Whether `decide` is also asked about missing values, whose place is then made.
    pub creates: bool,
    pub matching: Matching,
    pub decide: F,
    /// Set when the paths may reach more than their exact names did; see [`Tree::fit`].
    pub fell_short: bool,
}

impl<'e, F: FnMut(usize, Option<Json<'_>>) -> Result<Edit<'e>, RowError>> Rewriter<'_, F> {
    pub fn edit(&mut self, tree: &Tree, value: Option<Json<'_>>) -> Result<Edit<'e>, RowError> {
        let Some(&path) = tree.ends.last() else { return self.inside(tree, value) };
        let Some((_, child)) = tree.children.first() else { return self.at(path, value) };
        // One path lies within another, so they take turns in the order of the list.
        let inner_first = child.first < path;
        let first = if inner_first { self.inside(tree, value) } else { self.at(path, value) }?;
        let value = match &first {
            Edit::Keep => value,
            Edit::Replace(text) => Some(Json::trusted(text)),
            Edit::Remove | Edit::Rename(_) => return Ok(first),
        };
        let second = if inner_first { self.at(path, value) } else { self.inside(tree, value) }?;
        Ok(if matches!(second, Edit::Keep) { first } else { second })
    }

    pub fn at(&mut self, path: usize, value: Option<Json<'_>>) -> Result<Edit<'e>, RowError> {
        Ok(match (self.decide)(path, value)? {
            Edit::Replace(new) if value.is_some_and(|old| old.bytes() == &*new) => Edit::Keep,
            edit => edit,
        })
    }

    fn inside(&mut self, tree: &Tree, value: Option<Json<'_>>) -> Result<Edit<'e>, RowError> {
        let value = value.unwrap_or(Json::NULL);
        match value.kind() {
            Kind::Array => {
                self.fell_short |= self.matching == Matching::Every && tree.has_name();
                self.container(tree, value)
            }
            Kind::Object => self.container(tree, value),
            Kind::String if self.matching == Matching::Every => {
                self.fell_short |= holds_json(value);
                Ok(Edit::Keep)
            }
            _ if self.creates => self.container(tree, value),
            _ => Ok(Edit::Keep),
        }
    }

    fn container(&mut self, tree: &Tree, value: Json<'_>) -> Result<Edit<'e>, RowError> {
        let mut out = Vec::with_capacity(value.bytes().len() + 64);
        let mut new = match value.kind() {
            Kind::Array => Composer::array(&mut out),
            _ => Composer::object(&mut out),
        };
        let mut missing = vec![true; if self.creates { tree.children.len() } else { 0 }];
        // The bits keep a repeated key from standing in for a child that is not there.
        let (mut changed, mut met, mut bits) = (false, 0, 0u64);
        let (hides, mut may_mean_more) = (self.matching == Matching::Every, false);
        let mut decide = |child: Option<(usize, &Tree)>, value| {
            let Some((place, child)) = child else { return Ok(Edit::Keep) };
            let bit = 1u64.unbounded_shl(place as u32);
            met += usize::from(bits & bit == 0);
            bits |= bit;
            if let Some(missing) = missing.get_mut(place) {
                *missing = false;
            }
            let edit = self.edit(child, Some(value))?;
            changed |= !matches!(edit, Edit::Keep);
            Ok(edit)
        };
        for (at, (key, old)) in value.members().enumerate() {
            may_mean_more |= hides && at == 0 && Opaque::is_mark(&name_of(key));
            may_mean_more |= hides && tree.may_have(key) && tree.may_mean(key);
            match decide(tree.at_key(key), old)? {
                Edit::Keep => new.raw_field(key).extend_from_slice(old.bytes()),
                Edit::Replace(text) => new.raw_field(key).extend_from_slice(&text),
                Edit::Rename(name) => new.field(name).extend_from_slice(old.bytes()),
                Edit::Remove => {}
            }
        }
        for (index, old) in value.elements().enumerate() {
            match decide(tree.at_index(index), old)? {
                Edit::Keep => new.item().extend_from_slice(old.bytes()),
                Edit::Replace(text) => new.item().extend_from_slice(&text),
                Edit::Rename(_) => return Err(failed("an array's item has no name to change")),
                Edit::Remove => {}
            }
        }
        self.fell_short |= may_mean_more;
        if self.matching == Matching::Variant && met < tree.children.len() {
            self.fell_short = self.fell_short || tree.has_stray_key(value);
        }
        for ((name, child), _) in tree.children.iter().zip(missing).filter(|(_, missing)| *missing)
        {
            if let Edit::Replace(text) = self.edit(child, None)? {
                self.check_room(child, value.kind())?;
                new.field(&String::from_utf8_lossy(name)).extend_from_slice(&text);
                changed = true;
            }
        }
        new.end();
        Ok(if changed { Edit::Replace(out.into()) } else { Edit::Keep })
    }

    /// A new field can go only in an object, or in place of null.
    fn check_room(&self, child: &Tree, parent: Kind) -> Result<(), RowError> {
        let obstacle = match parent {
            _ if !child.is_key => "an array item that does not exist",
            Kind::Object | Kind::Null => return Ok(()),
            other => &format!("{}, where an object is needed", other.described()),
        };
        let path = self.paths[child.first].as_str();
        Err(failed(format!("there is no place for {path:?}: the path meets {obstacle}")))
    }
}
