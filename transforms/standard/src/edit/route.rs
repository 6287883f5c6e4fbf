//! A path as the steps that it takes, so that each can be followed through every spelling.

use faucet_core::Path;
use faucet_core::path::{Segment, is_variant};

#[derive(Debug, Clone)]
pub enum Step {
    One(Segment),
    /// Each field or item.
    Any,
    /// `..`: the rest of the route starts here and at every value below.
    Descend,
    /// Each field or item that this query finds in an array of it alone.
    Filter(Path),
    /// A slice or the like, as a query of the value at hand.
    Select(Path),
}

impl Step {
    pub fn segment(&self) -> Option<&Segment> {
        if let Self::One(segment) = self { Some(segment) } else { None }
    }
}

/// One route for each choice among a query's unions. Metadata has none.
pub fn routes(path: &Path) -> Vec<Vec<Step>> {
    if let Some(segments) = path.segments() {
        return vec![segments.iter().cloned().map(Step::One).collect()];
    }
    let text = path.as_str();
    let Some(mut rest) = text.strip_prefix('$') else { return Vec::new() };
    let mut routes = vec![Vec::new()];
    while !rest.is_empty() {
        if rest.starts_with("..") {
            routes.iter_mut().for_each(|route| route.push(Step::Descend));
        }
        rest = rest.trim_start_matches('.');
        let (selectors, after) = selectors(rest);
        let done = &text[..text.len() - after.len()];
        // A filter that refers to the whole record can only be run on that.
        let needs_root = selectors.iter().any(|own| own.starts_with('?') && own.contains('$'));
        let steps = selectors.iter().map(|own| step(own)).collect::<Option<Vec<_>>>();
        routes = match steps.filter(|_| !needs_root) {
            Some(steps) => (routes.iter())
                .flat_map(|route| steps.iter().map(|step| [route, &[step.clone()][..]].concat()))
                .collect(),
            None => vec![vec![Step::Select(done.parse().expect("a query's start is a query"))]],
        };
        rest = after.trim_start();
    }
    routes
}

fn step(selector: &str) -> Option<Step> {
    if selector == "*" {
        return Some(Step::Any);
    }
    let path: Path = format!("$[{selector}]").parse().ok()?;
    Some(match path.segments() {
        Some([segment]) => Step::One(segment.clone()),
        _ if selector.starts_with('?') => Step::Filter(path),
        _ => Step::Select(path),
    })
}

/// The selectors of a valid query's next segment, as brackets would hold them, and what follows.
fn selectors(text: &str) -> (Vec<String>, &str) {
    if !text.starts_with('[') {
        let end = text.find(['.', '[', ' ', '\t', '\r', '\n']).unwrap_or(text.len());
        let (name, after) = text.split_at(end);
        return (vec![if name == "*" { name.to_owned() } else { format!("'{name}'") }], after);
    }
    let (mut found, mut start, mut depth, mut quote) = (Vec::new(), 1, 0, None);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(_), _) => quote = quote.filter(|open| *open != byte),
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b',' | b']') if depth == 1 => {
                found.push(text[start..at].trim().to_owned());
                start = at + 1;
                if byte == b']' {
                    break;
                }
            }
            (None, b'[' | b'(') => depth += 1,
            (None, b']' | b')') => depth -= 1,
            _ => {}
        }
    }
    (found, &text[start..])
}

/// Whether a key may spell several segments, as `user.ssn` and `cards[0]` do.
#[inline]
pub fn is_flat(key: &[u8]) -> bool {
    key.iter().any(|byte| matches!(byte, b'.' | b'['))
}

/// How many of the first segments `key` spells, in any letter case.
pub fn span<'s>(key: &[u8], mut segments: impl Iterator<Item = &'s Segment>) -> Option<usize> {
    if !is_flat(key) {
        let is_named =
            matches!(segments.next()?, Segment::Key(name) if is_variant(name.as_bytes(), key));
        return is_named.then_some(1);
    }
    let mut spelled = String::new();
    let last = segments.position(|segment| {
        match segment {
            Segment::Key(name) if spelled.is_empty() => spelled.push_str(name),
            Segment::Key(name) => spelled.extend([".", name]),
            Segment::Index(index) => spelled.push_str(&format!("[{index}]")),
        }
        is_variant(spelled.as_bytes(), key)
    });
    Some(last? + 1)
}
