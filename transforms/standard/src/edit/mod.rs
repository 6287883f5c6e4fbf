//! Reading, replacing, removing and inserting at a list of paths: written once for every step.

mod hidden;
pub mod metadata;
pub mod opaque;
mod places;
mod reach;
mod route;
mod tree;

use std::borrow::Cow;

use faucet_core::json::{Json, Kind};
use faucet_core::path::{Found, Segment, is_alike};
use faucet_core::record::{Draft, Header, Message, Spot, Undecided, View};
use faucet_core::{Check, Path, Record, RowError};
pub use hidden::Hidden;
use metadata::{READ_ONLY, Slot};
pub use reach::Reach;
pub use tree::Edit;
use tree::{Matching, Rewriter, Tree};

use crate::keys::name_of;
use crate::near_miss::NearMiss;
use crate::{failed, limits};

/// A draft looks up each path on its own, so for more of them a tree is quicker.
const MOST_IN_A_DRAFT: usize = 32;

/// A value on its way into a record. A header keeps its wire type if it lands in another header.
#[derive(Debug, Clone)]
pub enum Value<'a> {
    Json(Cow<'a, [u8]>),
    Header(Header),
}

impl<'a> Value<'a> {
    pub fn into_json(self) -> Cow<'a, [u8]> {
        match self {
            Self::Json(text) => text,
            Self::Header(header) => header.to_json().into(),
        }
    }

    fn into_header(self) -> Header {
        match self {
            Self::Json(text) => Header::from_json(Json::trusted(&text)),
            Self::Header(header) => header,
        }
    }
}

impl<'a> From<Found<'a>> for Value<'a> {
    fn from(found: Found<'a>) -> Self {
        match found {
            Found::Payload(value) => Self::Json(value.bytes().into()),
            Found::Metadata(header) => Self::Header(header),
        }
    }
}

/// The paths that a step works on. Callbacks know each by its place in the list.
#[derive(Debug)]
pub struct Fields {
    paths: Vec<Path>,
    /// Where the paths lead in a record with no key that is spelled like one of them.
    usual: Tree,
    /// Those spellings, as top-level keys.
    spellings: Tree,
    slots: Vec<(usize, Slot)>,
    has_query: bool,
    matching: Matching,
    /// Empty unless the step hides values.
    reach: Reach,
    near_miss: NearMiss,
}

impl Fields {
    pub fn new(paths: Vec<Path>) -> Self {
        let mut spellings = Tree::default();
        for (index, path) in paths.iter().enumerate().filter(|(_, path)| !path.is_field()) {
            spellings.insert(&[spelling(path)], index);
        }
        let slots = paths.iter().enumerate().filter_map(|(at, path)| Some((at, Slot::of(path)?)));
        Self {
            usual: tree_of(&paths, &[], None),
            spellings,
            slots: slots.collect(),
            has_query: paths.iter().any(is_query),
            matching: Matching::Variant,
            reach: Reach::default(),
            near_miss: NearMiss::default(),
            paths,
        }
    }

    /// Paths that a step will change. Reports those that cannot be, under `key`.
    pub fn to_change(paths: Vec<Path>, key: &str, check: &mut Check) -> Self {
        if paths.is_empty() {
            check.error(key, "name at least one field");
        }
        paths.iter().for_each(|path| check_target(path, key, check));
        Self::new(paths)
    }

    /// Paths that a step will put values at.
    pub fn to_fill(paths: Vec<Path>, key: &str, check: &mut Check) -> Self {
        if paths.iter().any(|path| path.as_str() == "@timestamp") {
            let warning = "\"@timestamp\" sets the message property, unless the record has that key \
                already; write \"/@timestamp\" for the field, or \"@properties.timestamp\"";
            check.warn(key, warning);
        }
        Self { matching: Matching::Exact, ..Self::to_change(paths, key, check) }
    }

    pub fn paths(&self) -> &[Path] {
        &self.paths
    }

    /// Whether a [`Draft`] can take the paths one after another: none leads into another.
    pub fn suit_a_draft(&self) -> bool {
        let is_apart = |(at, path): (usize, &Path)| {
            Draft::takes(path) && !self.paths[..at].iter().any(|own| overlap(own, path, is_alike))
        };
        self.paths.len() <= MOST_IN_A_DRAFT && self.paths.iter().enumerate().all(is_apart)
    }

    /// The field at one of the paths.
    #[inline]
    pub fn find(&self, path: usize, draft: &mut Draft<'_>) -> Result<Option<Spot>, Undecided> {
        let spot = draft.find(&self.paths[path])?;
        self.watch_draft(spot.is_some(), draft).map(|()| spot)
    }

    /// Leaves a sampled record that lacks a field to [`Self::watch`].
    #[inline]
    pub fn watch_draft(&self, is_found: bool, draft: &Draft<'_>) -> Result<(), Undecided> {
        if !is_found && self.near_miss.is_due(&draft.record.position) {
            Err(Undecided)
        } else {
            Ok(())
        }
    }

    /// Warns, once, of a key that is nearly one of the paths.
    pub fn watch(&self, view: &View<'_>) {
        self.near_miss.watch(&self.paths, view);
    }

    /// The value at each path: for a query, its first match.
    pub fn read<'v>(&self, view: &'v View<'_>) -> Result<Vec<Option<Found<'v>>>, RowError> {
        let mut found = vec![None; self.paths.len()];
        if !self.usual.is_empty() {
            let payload = self.payload(view)?;
            for (tree, matching) in
                [(&self.usual, self.matching), (&self.spellings, Matching::Exact)]
            {
                tree.read(payload, matching, &mut |at, value| {
                    found[at] = Some(Found::Payload(value))
                });
            }
        }
        for (found, path) in found.iter_mut().zip(&self.paths) {
            let may_be_flat =
                found.is_none() && self.matching != Matching::Exact && !path.is_field();
            if path.segments().is_none() || may_be_flat {
                *found = path.find(view)?.filter(|_| !self.is_other_header(path, view));
            }
        }
        Ok(found)
    }

    /// Whether a header that is to be made was found only as a variant of its name.
    fn is_other_header(&self, path: &Path, view: &View<'_>) -> bool {
        self.matching == Matching::Exact
            && path.as_str().strip_prefix("@headers.").is_some_and(|name| {
                !name.contains(['.', '['])
                    && view
                        .message()
                        .is_ok_and(|own| own.is_some_and(|own| own.header(name).is_none()))
            })
    }

    /// The parts of the payload that the paths lead to, nested as they were.
    pub fn pick<'v>(&self, view: &'v View<'_>) -> Result<Option<Cow<'v, [u8]>>, RowError> {
        self.watch(view);
        Ok(self.locate(view, &self.spelled_out(view))?.pick(self.payload(view)?))
    }

    /// The payload, unless a path names a field of a body that could not be read.
    #[inline]
    fn payload<'v>(&self, view: &'v View<'_>) -> Result<Json<'v>, RowError> {
        if view.is_unread() {
            let mut paths = self.paths.iter().filter(|path| !is_metadata(path));
            paths.try_for_each(|path| path.ensure_readable(view))?;
        }
        view.json()
    }

    /// The record with every value at the paths changed as `decide` says: each occurrence of a
    /// repeated key, and each match of a query.
    pub fn update<'e>(
        &self,
        view: &View<'_>,
        mut decide: impl FnMut(usize, Json<'_>) -> Result<Edit<'e>, RowError>,
    ) -> Result<Record, RowError> {
        self.watch(view);
        let spelled_out = self.spelled_out(view);
        let record = self.rewrite(view, &spelled_out, false, |path, value| {
            value.map_or(Ok(Edit::Keep), |value| decide(path, value))
        })?;
        self.edit_metadata(view, &spelled_out, record, |path, slot, message| {
            let decide = &mut |value: Json<'_>| decide(path, value);
            match self.matching {
                Matching::Every => slot.hide(message, decide),
                _ => slot.update(message, decide),
            }
        })
    }

    /// The record with a value at each path for which `value` gives one, its place made if need be.
    pub fn put<'e>(
        &self,
        view: &View<'_>,
        mut value: impl FnMut(usize) -> Result<Option<Value<'e>>, RowError>,
    ) -> Result<Record, RowError> {
        let spelled_out = self.spelled_out(view);
        let record = self.rewrite(view, &spelled_out, true, |path, _| {
            Ok(value(path)?.map_or(Edit::Keep, |value| Edit::Replace(value.into_json())))
        })?;
        self.edit_metadata(view, &spelled_out, record, |path, slot, message| {
            value(path)?.map_or(Ok(()), |value| slot.set(message, value))
        })
    }

    /// The paths that this record has as top-level keys, in order. Such a key comes first, and a
    /// variant of it last.
    #[inline]
    fn spelled_out(&self, view: &View<'_>) -> Vec<usize> {
        let mut paths = Vec::new();
        if !self.spellings.is_empty()
            && let Ok(payload) = view.json()
            && self.spellings.has_any_variant(payload)
        {
            self.spellings.read(payload, Matching::Exact, &mut |path, _| paths.push(path));
            for (index, path) in self.paths.iter().enumerate() {
                let is_flat = || match self.matching {
                    Matching::Exact => false,
                    Matching::Variant => {
                        path.resolve(payload).is_some_and(|found| found.len() == 1)
                    }
                    Matching::Every => true,
                };
                let is_nested = path.segments().is_some_and(|nested| nested.len() > 1);
                if (is_nested || self.matching == Matching::Every) && is_flat() {
                    paths.push(index);
                }
            }
            paths.sort_unstable();
        }
        paths
    }

    #[inline]
    fn locate(&self, view: &View<'_>, spelled_out: &[usize]) -> Result<Cow<'_, Tree>, RowError> {
        if spelled_out.is_empty() && !self.has_query {
            return Ok(Cow::Borrowed(&self.usual));
        }
        let payload = self.payload(view)?;
        if self.has_query {
            check_searchable(payload)?;
        }
        Ok(Cow::Owned(tree_of(&self.paths, spelled_out, Some(payload))))
    }

    fn rewrite<'e>(
        &self,
        view: &View<'_>,
        spelled_out: &[usize],
        creates: bool,
        decide: impl FnMut(usize, Option<Json<'_>>) -> Result<Edit<'e>, RowError>,
    ) -> Result<Record, RowError> {
        let (paths, matching) = (&self.paths, self.matching);
        let mut rewriter = Rewriter { paths, creates, matching, decide, fell_short: false };
        let mut edit = Edit::Keep;
        let needs_reach =
            matching == Matching::Every && (self.has_query || !spelled_out.is_empty());
        if !needs_reach {
            let tree = self.locate(view, spelled_out)?;
            if tree.is_empty() {
                return Ok(view.record().clone());
            }
            let payload = self.payload(view)?;
            edit = rewriter.edit(&tree, Some(payload))?;
            // Only records that need it pay for a tree of their own.
            if rewriter.fell_short && matching != Matching::Every {
                let mut own = Tree::default();
                own.fit(&tree, payload);
                edit = rewriter.edit(&own, Some(payload))?;
            }
        }
        if needs_reach || (rewriter.fell_short && matching == Matching::Every) {
            drop(edit);
            let payload = self.payload(view)?;
            if self.has_query {
                check_searchable(payload)?;
            }
            let places = self.reach.places(paths, payload)?;
            edit = places.edit(&mut |path, value| rewriter.at(path, Some(value)))?;
        }
        match edit {
            Edit::Keep => Ok(view.record().clone()),
            Edit::Replace(text) => limits::with_payload(view, text.into_owned()),
            Edit::Remove | Edit::Rename(_) => Err(failed("the path is the whole record")),
        }
    }

    fn edit_metadata(
        &self,
        view: &View<'_>,
        spelled_out: &[usize],
        record: Record,
        mut edit: impl FnMut(usize, &Slot, &mut Message) -> Result<(), RowError>,
    ) -> Result<Record, RowError> {
        if self.slots.is_empty() {
            return Ok(record);
        }
        let none = Message::default();
        let old = view.message()?.unwrap_or(&none);
        let mut message = old.clone();
        let applies = |path| self.matching == Matching::Every || !spelled_out.contains(path);
        for (path, slot) in self.slots.iter().filter(|(path, _)| applies(path)) {
            edit(*path, slot, &mut message)?;
        }
        Ok(if message == *old { record } else { record.with_metadata(message) })
    }
}

/// Parses the paths that a config holds as the keys of a map.
pub fn parse_paths<'a>(
    texts: impl Iterator<Item = &'a String>,
    key: &str,
    check: &mut Check,
) -> Option<Vec<Path>> {
    let parsed = texts.map(|text| text.parse().map_err(|why: String| check.error(key, why)).ok());
    parsed.collect::<Vec<_>>().into_iter().collect()
}

/// Whether one path is the other or leads into it, where `is_same` compares their names.
pub fn overlap(a: &Path, b: &Path, is_same: fn(&[u8], &[u8]) -> bool) -> bool {
    let Some((a, b)) = a.segments().zip(b.segments()) else { return a.as_str() == b.as_str() };
    a.iter().zip(b).all(|pair| match pair {
        (Segment::Key(a), Segment::Key(b)) => is_same(a.as_bytes(), b.as_bytes()),
        (a, b) => a == b,
    })
}

pub fn is_query(path: &Path) -> bool {
    path.segments().is_none() && path.metadata_name().is_none()
}

/// Whether it names metadata, and not only a field whose name starts with `@`.
pub fn is_metadata(path: &Path) -> bool {
    let is_read_only = |name: &str| READ_ONLY.contains(&name) || name.starts_with("row.");
    Slot::of(path).is_some() || path.metadata_name().is_some_and(is_read_only)
}

/// A wildcard with no `$` before it would be taken as a key's name, and match nothing.
pub fn check_wildcard(path: &Path, key: &str, check: &mut Check) {
    let text = path.as_str();
    let has_wildcard = ["[*]", "[]", ".*"].iter().any(|wildcard| text.contains(wildcard));
    if has_wildcard && !text.starts_with(['$', '/', '@']) {
        let query = format!("$.{}", text.replace("[]", "[*]"));
        check.error(key, format!("{text:?} has a wildcard, so write it as the JSONPath {query:?}"));
    }
}

fn check_target(path: &Path, key: &str, check: &mut Check) {
    check_wildcard(path, key, check);
    if path.metadata_name().is_none() || Slot::of(path).is_some() {
        return;
    }
    let cure = format!("write \"/{path}\" to mean a field of that name");
    if is_metadata(path) {
        check.error(key, format!("\"{path}\" tells how a record arrived and is read-only; {cure}"));
    } else {
        check.warn(key, format!("\"{path}\" names no metadata and is taken as a field; {cure}"));
    }
}

fn spelling(path: &Path) -> Segment {
    Segment::Key(path.as_str().to_owned())
}

fn tree_of(paths: &[Path], spelled_out: &[usize], payload: Option<Json<'_>>) -> Tree {
    let mut tree = Tree::default();
    for (index, path) in paths.iter().enumerate() {
        let is_odd_name = path.metadata_name().is_some() && !is_metadata(path);
        if is_odd_name || spelled_out.binary_search(&index).is_ok() {
            tree.insert(&[spelling(path)], index);
        } else if let Some(segments) = path.segments() {
            tree.insert(segments, index);
        } else if let Some(payload) = payload {
            path.matches(payload).iter().for_each(|segments| tree.insert(segments, index));
        }
    }
    tree
}

/// A query sees only the last of a repeated key, and no key that is not Unicode. What lay under
/// the others would slip past `redact`.
fn check_searchable(value: Json<'_>) -> Result<(), RowError> {
    let mut containers = std::collections::HashSet::new();
    for (key, value) in value.members() {
        if key.as_str().is_none() || containers.contains(&name_of(key)) {
            return Err(failed(format!(
                "a wildcard path cannot search this record: its key {key} is repeated or not Unicode"
            )));
        }
        if matches!(value.kind(), Kind::Array | Kind::Object) {
            containers.insert(name_of(key));
            check_searchable(value)?;
        }
    }
    value.elements().try_for_each(check_searchable)
}
