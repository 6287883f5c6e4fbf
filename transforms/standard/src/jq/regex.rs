//! Regular expressions with jq's flags and results. jaq's know only ASCII, leave out the groups
//! that did not match, and are compiled again for each record.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use fancy_regex::{Regex, RegexBuilder};
use jaq_core::native::{Filter, bome, v};
use jaq_core::{Cv, RunPtr};
use jaq_json::{Error, Val, ValR};

use super::memory::ensure_room;
use super::meter::Metered;

/// A program may take its patterns from records, so only the latest are kept.
const MOST_KEPT: usize = 32;

/// About what `match` holds for each group of each match.
const GROUP_BYTES: usize = 512;

thread_local! {
    static COMPILED: RefCell<Vec<Rc<Pattern>>> = const { RefCell::new(Vec::new()) };
}

pub fn functions() -> [Filter<RunPtr<Metered>>; 3] {
    [
        ("regex_test", v(2), |call| bome(Search::of(call).and_then(|search| search.test()))),
        ("regex_matches", v(2), |call| bome(Search::of(call).and_then(|search| search.matches()))),
        ("regex_pieces", v(2), |call| bome(Search::of(call).and_then(|search| search.pieces()))),
    ]
}

struct Pattern {
    source: (Val, Val),
    regex: Regex,
    is_global: bool,
    skips_empty: bool,
}

impl Pattern {
    fn cached(source: (Val, Val)) -> Result<Rc<Self>, Error> {
        COMPILED.with_borrow_mut(|kept| {
            if let Some(found) = kept.iter().find(|own| own.source == source) {
                return Ok(Rc::clone(found));
            }
            let pattern = Rc::new(Self::compile(&source.0, &source.1)?);
            kept.truncate(MOST_KEPT - 1);
            kept.insert(0, Rc::clone(&pattern));
            Ok(pattern)
        })
    }

    fn compile(pattern: &Val, flags: &Val) -> Result<Self, Error> {
        // Copies, since text may share the memory of a whole record.
        let copy = |value: &Val| Ok::<_, Error>(Val::from(text(value)?.to_owned()));
        let source = (copy(pattern)?, if *flags == Val::Null { Val::Null } else { copy(flags)? });
        let flags = if *flags == Val::Null { "" } else { text(flags)? };
        if flags.contains(|flag| !"gimnpslx".contains(flag)) {
            return Err(Error::str("a regular expression's flags are g, i, m, n, p, s, l and x"));
        }
        let regex = RegexBuilder::new(text(pattern)?)
            .oniguruma_mode(true)
            .case_insensitive(flags.contains('i'))
            .ignore_whitespace(flags.contains('x'))
            .dot_matches_new_line(flags.contains(['m', 'p']))
            .build()
            .map_err(|error| Error::str(format!("not a valid regular expression: {error}")))?;
        Ok(Self { source, regex, is_global: flags.contains('g'), skips_empty: flags.contains('n') })
    }
}

/// The bytes of each group, if it took part in the match.
type Spans = Vec<Option<Range<usize>>>;

struct Search {
    pattern: Rc<Pattern>,
    input: Val,
}

impl Search {
    fn of((mut context, input): Cv<'_, Metered>) -> Result<Self, Error> {
        let (flags, pattern) = (context.pop_var(), context.pop_var());
        Ok(Self { pattern: Pattern::cached((pattern, flags))?, input })
    }

    fn test(&self) -> ValR {
        if self.pattern.skips_empty {
            return Ok(Val::Bool(!self.find()?.is_empty()));
        }
        self.pattern.regex.is_match(text(&self.input)?).map(Val::Bool).map_err(Error::str)
    }

    /// Each match's own span, with those of its groups.
    fn find(&self) -> Result<Vec<(Range<usize>, Spans)>, Error> {
        let mut found = Vec::new();
        for captures in self.pattern.regex.captures_iter(text(&self.input)?) {
            let captures = captures.map_err(Error::str)?;
            ensure_room(found.len(), captures.len() * GROUP_BYTES);
            let mut spans = captures.iter().map(|group| group.map(|group| group.range()));
            let whole = spans.next().flatten().unwrap_or_default();
            if !(whole.is_empty() && self.pattern.skips_empty) {
                found.push((whole, spans.collect()));
                if !self.pattern.is_global {
                    break;
                }
            }
        }
        Ok(found)
    }

    /// What `match` gives. Its offsets count characters.
    fn matches(&self) -> ValR {
        let (input, mut counted) = (text(&self.input)?, (0, 0));
        let mut describe = |span: Option<Range<usize>>, last: (&'static str, Val)| {
            let (offset, length) = span.clone().map_or((-1, 0), |span| {
                // Counting from the last place keeps many matches linear.
                let (from, characters) = counted;
                let between = count(&input[from.min(span.start)..from.max(span.start)]);
                counted =
                    (span.start, characters + if span.start < from { -between } else { between });
                (counted.1, count(&input[span]))
            });
            let place = [("offset", offset.into()), ("length", length.into())];
            object(place.into_iter().chain([("string", self.part(span)), last]))
        };
        let matches = self.find()?.into_iter().map(|(whole, groups)| {
            let names = self.names().map(|name| name.map_or(Val::Null, owned));
            let groups = groups.into_iter().zip(names);
            let groups = groups.map(|(span, name)| describe(span, ("name", name))).collect();
            describe(Some(whole), ("captures", groups))
        });
        Ok(matches.collect())
    }

    /// The `gaps` around the matches, and the named `groups` of each.
    fn pieces(&self) -> ValR {
        let (mut gaps, mut groups, mut end) = (Vec::new(), Vec::new(), 0);
        for (whole, spans) in self.find()? {
            gaps.push(self.part(Some(end..whole.start.max(end))));
            end = whole.end;
            let named = self.names().zip(spans);
            let named = named.filter_map(|(name, span)| Some((owned(name?), self.part(span))));
            groups.push(Val::obj(named.collect()));
        }
        gaps.push(self.part(Some(end..text(&self.input)?.len())));
        Ok(object([("gaps", Val::from_iter(gaps)), ("groups", Val::from_iter(groups))]))
    }

    fn names(&self) -> impl Iterator<Item = Option<&str>> {
        self.pattern.regex.capture_names().skip(1)
    }

    fn part(&self, span: Option<Range<usize>>) -> Val {
        match (&self.input, span) {
            (Val::TStr(input), Some(span)) => Val::utf8_str(Bytes::slice(input, span)),
            _ => Val::Null,
        }
    }
}

fn text(value: &Val) -> Result<&str, Error> {
    let Val::TStr(bytes) = value else { return Err(Error::typ(value.clone(), "string")) };
    str::from_utf8(bytes).map_err(|_| Error::str("a regular expression needs UTF-8 text"))
}

fn count(text: &str) -> isize {
    text.chars().count().cast_signed()
}

fn owned(text: &str) -> Val {
    text.to_owned().into()
}

fn object(fields: impl IntoIterator<Item = (&'static str, Val)>) -> Val {
    Val::obj(fields.into_iter().map(|(key, value)| (Val::utf8_str(key), value)).collect())
}
