//! Finds every place in one record that the paths of `redact`, `hash` and `drop` may mean.

use faucet_core::json::{Json, Kind};
use faucet_core::path::{Segment, is_alike, is_variant};
use faucet_core::{Path, RowError};

use super::is_query;
use super::opaque::Opaque;
use super::places::Places;
use super::route::{Step, routes, span};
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

    /// It fails if a value may be anywhere else.
    pub fn places<'j>(&self, paths: &[Path], payload: Json<'j>) -> Result<Places<'j>, RowError> {
        let (mut places, mut has_doubt) = (Places::new(payload)?, false);
        self.walk(paths, payload, None, &mut |path, met| match met {
            Met::Value(value) => places.insert(value, path),
            Met::NearKey(_) | Met::Opaque(..) => has_doubt = true,
        });
        places.sort();
        let mut error = None;
        if has_doubt {
            self.walk(paths, payload, Some(&places), &mut |path, met| {
                error = error.take().or_else(|| met.error(&paths[path], payload));
            });
        }
        error.map_or(Ok(places), Err)
    }

    /// Fails if a path leads into text that holds JSON.
    pub fn ensure_no_text(&self, paths: &[Path], payload: Json<'_>) -> Result<(), RowError> {
        let mut error = None;
        self.walk(paths, payload, None, &mut |path, met| {
            if let (None, Met::Opaque(Opaque::Text(_), _)) = (&error, &met) {
                error = met.error(&paths[path], payload);
            }
        });
        error.map_or(Ok(()), Err)
    }

    fn walk<'j>(
        &self,
        paths: &[Path],
        payload: Json<'j>,
        hidden: Option<&Places<'j>>,
        report: &mut dyn FnMut(usize, Met<'j>),
    ) {
        for (index, route) in &self.0 {
            let (path, report) = (&paths[*index], &mut |met| report(*index, met));
            if path.metadata_name().is_none() || payload.kind() != Kind::String {
                Walk { path, guess: None, hidden, report }.on(route, payload);
            }
        }
    }
}

/// Where a route ends.
enum Met<'j> {
    Value(Json<'j>),
    /// At a value, but by way of this key, which is only nearly the path's name.
    NearKey(Json<'j>),
    Opaque(Opaque, Json<'j>),
}

impl Met<'_> {
    fn error(&self, path: &Path, payload: Json<'_>) -> Option<RowError> {
        Some(match self {
            Self::Value(_) => return None,
            Self::NearKey(key) => {
                failed(format!("the record lacks \"{path}\"; did you mean its key {key}?"))
            }
            Self::Opaque(opaque, value) if *value == payload => opaque.error("the record"),
            Self::Opaque(opaque, _) => opaque.error(format_args!("what \"{path}\" leads into")),
        })
    }
}

struct Walk<'w, 'j> {
    path: &'w Path,
    /// A key on the way here that is only nearly the path's name.
    guess: Option<Json<'j>>,
    /// What is hidden as a whole needs no look inside.
    hidden: Option<&'w Places<'j>>,
    report: &'w mut dyn FnMut(Met<'j>),
}

impl<'j> Walk<'_, 'j> {
    fn on(&mut self, route: &[Step], value: Json<'j>) {
        if self.is_hidden(value) {
            return;
        }
        let Some((step, rest)) = route.split_first() else {
            return (self.report)(self.guess.map_or(Met::Value(value), Met::NearKey));
        };
        if !matches!(step, Step::Descend) {
            self.doubt_opaque(route, value);
        }
        let inside = || value.members().map(|(_, inner)| inner).chain(value.elements());
        match step {
            Step::One(segment) => self.by_name(segment, route, value),
            Step::Any => inside().for_each(|inner| self.on(rest, inner)),
            Step::Descend => {
                self.on(rest, value);
                inside().for_each(|inner| self.on(route, inner));
            }
            Step::Filter(query) => {
                let fits = |inner: &Json<'_>| {
                    !query.matches(Json::trusted(&[b"[", inner.bytes(), b"]"].concat())).is_empty()
                };
                inside().filter(fits).for_each(|inner| self.on(rest, inner));
            }
            Step::Select(query) => {
                let mut found = Tree::default();
                query.matches(value).iter().for_each(|place| found.insert(place, 0));
                found.read(value, Matching::Exact, &mut |_, inner| self.on(rest, inner));
            }
        }
    }

    fn by_name(&mut self, segment: &Segment, route: &[Step], value: Json<'j>) {
        let mut is_found = false;
        for (key, inner) in value.members() {
            if let Some(taken) = span(&name_of(key), route.iter().map_while(Step::segment)) {
                is_found = true;
                self.on(&route[taken..], inner);
            }
        }
        if let (false, Segment::Key(name)) = (is_found, segment) {
            let alike =
                value.members().filter(|(key, _)| is_alike(name.as_bytes(), &name_of(*key)));
            for (key, inner) in alike {
                let earlier = self.guess.replace(key);
                self.on(&route[1..], inner);
                self.guess = earlier;
            }
        }
        match segment.index() {
            None => value.elements().for_each(|item| self.on(route, item)),
            Some(at) => {
                value.elements().nth(at).into_iter().for_each(|own| self.on(&route[1..], own))
            }
        }
    }

    fn is_hidden(&self, value: Json<'j>) -> bool {
        self.hidden.is_some_and(|hidden| hidden.contains(value))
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
        if !opaque.key().and_then(|key| value.get(key)).is_some_and(|bytes| self.is_hidden(bytes)) {
            (self.report)(Met::Opaque(opaque, value));
        }
    }
}
