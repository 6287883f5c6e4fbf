//! Finds every place in one record that the paths of `redact`, `hash` and `drop` may mean.

use faucet_core::json::{Json, Kind};
use faucet_core::path::{Segment, is_variant};
use faucet_core::{Path, RowError};

use super::is_query;
use super::opaque::Opaque;
use super::route::{Step, is_alike, routes, span};
use super::tree::{Matching, Tree};
use crate::failed;
use crate::keys::name_of;

/// The routes of a list of paths, each with its path's place in the list.
#[derive(Debug, Default)]
pub struct Reach(Vec<(usize, Vec<Step>)>);

impl Reach {
    pub fn new(paths: &[Path]) -> Self {
        let of_path = |(index, path): (usize, &Path)| {
            let spelled = (!path.is_field()).then(|| vec![Step::One(super::spelling(path))]);
            routes(path).into_iter().chain(spelled).map(move |route| (index, route))
        };
        Self(paths.iter().enumerate().flat_map(of_path).collect())
    }

    /// The places, as `payload` spells them. It fails if a value may be anywhere else.
    pub fn places(&self, paths: &[Path], payload: Json<'_>) -> Result<Tree, RowError> {
        let (mut tree, mut doubts) = (Tree::default(), Vec::new());
        for (index, route) in &self.0 {
            let (index, path) = (*index, &paths[*index]);
            if path.metadata_name().is_some() && payload.kind() == Kind::String {
                continue;
            }
            let (tree, doubts) = (&mut tree, &mut doubts);
            Walk { index, path, place: Vec::new(), guess: None, tree, doubts }.on(route, payload);
        }
        // What is hidden as a whole needs no look inside.
        let doubt = doubts.into_iter().find(|(place, _)| !tree.covers(place));
        doubt.map_or(Ok(tree), |(_, error)| Err(error))
    }
}

struct Walk<'w, 'j> {
    index: usize,
    path: &'w Path,
    place: Vec<Turn<'j>>,
    /// A key on the way here that is only nearly the path's name.
    guess: Option<Json<'j>>,
    tree: &'w mut Tree,
    doubts: &'w mut Vec<(Vec<Segment>, RowError)>,
}

enum Turn<'j> {
    Key(Json<'j>),
    Segment(Segment),
}

impl<'j> Walk<'_, 'j> {
    fn on(&mut self, route: &[Step], value: Json<'j>) {
        let Some((step, rest)) = route.split_first() else { return self.arrive() };
        if !matches!(step, Step::Descend) {
            self.doubt_opaque(route, value);
        }
        match step {
            Step::One(segment) => self.by_name(segment, route, value),
            Step::Any => self.each(rest, value),
            Step::Descend => {
                self.on(rest, value);
                self.each(route, value);
            }
            Step::Select(query) => {
                let (matches, mut found) = (query.matches(value), Tree::default());
                matches.iter().enumerate().for_each(|(at, place)| found.insert(place, at));
                let depth = self.place.len();
                found.read(value, Matching::Exact, &mut |at, inner| {
                    self.place.extend(matches[at].iter().cloned().map(Turn::Segment));
                    self.on(rest, inner);
                    self.place.truncate(depth);
                });
            }
        }
    }

    fn by_name(&mut self, segment: &Segment, route: &[Step], value: Json<'j>) {
        let mut is_found = false;
        for (key, inner) in value.members() {
            if let Some(taken) = span(&name_of(key), route.iter().map_while(Step::segment)) {
                is_found = true;
                self.under(Turn::Key(key), &route[taken..], inner);
            }
        }
        if let (false, Segment::Key(name)) = (is_found, segment) {
            let alike =
                value.members().filter(|(key, _)| is_alike(name.as_bytes(), &name_of(*key)));
            for (key, inner) in alike {
                let earlier = self.guess.replace(key);
                self.under(Turn::Key(key), &route[1..], inner);
                self.guess = earlier;
            }
        }
        for (at, item) in value.elements().enumerate() {
            let turn = Turn::Segment(Segment::Index(at));
            match segment.index() {
                None => self.under(turn, route, item),
                Some(index) if index == at => return self.under(turn, &route[1..], item),
                Some(_) => {}
            }
        }
    }

    fn each(&mut self, route: &[Step], value: Json<'j>) {
        value.members().for_each(|(key, inner)| self.under(Turn::Key(key), route, inner));
        for (at, item) in value.elements().enumerate() {
            self.under(Turn::Segment(Segment::Index(at)), route, item);
        }
    }

    fn under(&mut self, turn: Turn<'j>, route: &[Step], value: Json<'j>) {
        self.place.push(turn);
        self.on(route, value);
        self.place.pop();
    }

    fn arrive(&mut self) {
        let (place, path) = (self.segments(), self.path);
        match self.guess {
            None => self.tree.insert(&place, self.index),
            Some(key) => self.doubts.push((
                place,
                failed(format!("the record lacks \"{path}\"; did you mean its key {key}?")),
            )),
        }
    }

    fn doubt_opaque(&mut self, route: &[Step], value: Json<'j>) {
        let Some(opaque) = Opaque::of(value) else { return };
        let names = || {
            route.iter().filter_map(|step| match step.segment()? {
                own @ Segment::Key(name) if own.index().is_none() => Some(name),
                _ => None,
            })
        };
        let is_own_field = match &route[0] {
            Step::One(Segment::Key(name)) => {
                value.members().any(|(key, _)| is_variant(name.as_bytes(), &name_of(key)))
            }
            _ => false,
        };
        // A query passes by many values, and only those that may have its names stop it.
        if is_own_field || (is_query(self.path) && !names().all(|name| opaque.may_have(name))) {
            return;
        }
        let mut place = self.segments();
        let error = match place.is_empty() {
            true => opaque.error("the record"),
            false => opaque.error(format_args!("what \"{}\" leads into", self.path)),
        };
        place.extend(opaque.key().map(|key| Segment::Key(key.to_owned())));
        self.doubts.push((place, error));
    }

    fn segments(&self) -> Vec<Segment> {
        let segment = |turn: &Turn<'_>| match turn {
            Turn::Key(key) => Segment::Key(String::from_utf8_lossy(&name_of(*key)).into_owned()),
            Turn::Segment(segment) => segment.clone(),
        };
        self.place.iter().map(segment).collect()
    }
}
