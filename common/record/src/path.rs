//! Paths into a record: `a.b[0]`, `$.a.b`, `/a/b`, and `@name` for metadata.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use serde_json_path::{JsonPath, PathElement};

use crate::RowError;
use crate::codec::undecodable;
use crate::json::{Json, Kind};
use crate::record::{Decoded, Form, Header, Table, View};

/// The first keys of objects that wrap bytes: MessagePack's binary and extension, and Protobuf's
/// `Any`.
pub const WRAPPER_KEYS: [&str; 3] = ["$bin", "$ext", "type_url"];

/// A path: `a.b[0]`, `$.a.b`, `/a/b`, or `@routing_key` for metadata.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub struct Path {
    text: String,
    target: Target,
}

#[derive(Debug, Clone)]
enum Target {
    Payload(Vec<Segment>),
    /// A JSONPath with wildcards, filters or the like, and the names in it.
    Query(JsonPath, Vec<String>),
    Metadata,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Segment {
    /// An object's key. On an array, a key of digits is an index.
    Key(String),
    Index(usize),
}

impl Segment {
    /// The array index that it stands for.
    pub fn index(&self) -> Option<usize> {
        match self {
            Self::Key(key) => key.parse().ok(),
            Self::Index(index) => Some(*index),
        }
    }

    pub fn descend<'a>(&self, value: Json<'a>) -> Option<Json<'a>> {
        match (self, value.kind()) {
            (Self::Key(key), Kind::Object) => {
                value.get(key).or_else(|| Some(variant(value, key)?.1))
            }
            _ => value.elements().nth(self.index()?),
        }
    }
}

/// Whether two names differ at most in letter case and in the space around them.
#[inline]
pub fn is_variant(a: &[u8], b: &[u8]) -> bool {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        name.trim().chars().flat_map(char::to_lowercase)
    }
    if start_apart(a, b) {
        return false;
    }
    if a.is_ascii() && b.is_ascii() {
        return a.trim_ascii().eq_ignore_ascii_case(b.trim_ascii());
    }
    matches!((str::from_utf8(a), str::from_utf8(b)), (Ok(a), Ok(b)) if folded(a).eq(folded(b)))
}

/// Whether two names differ at most in case and in the `_` or `-` between their words, as the two
/// names of a Protobuf field do.
#[inline]
pub fn is_alike(a: &[u8], b: &[u8]) -> bool {
    fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
        let is_kept = |(at, byte): &(usize, &u8)| *at == 0 || !matches!(byte, b'_' | b'-');
        name.trim_ascii()
            .iter()
            .enumerate()
            .filter(is_kept)
            .map(|(_, own)| own.to_ascii_lowercase())
    }
    !start_apart(a, b)
        && (letters(a).eq(letters(b)) || (!(a.is_ascii() && b.is_ascii()) && is_variant(a, b)))
}

/// Tells most names apart by their first bytes.
#[inline(always)]
fn start_apart(a: &[u8], b: &[u8]) -> bool {
    matches!((a, b), ([a @ b'!'..=b'~', ..], [b @ b'!'..=b'~', ..]) if !a.eq_ignore_ascii_case(b))
}

/// The key and value of an object's one field whose name is a variant of `name`.
fn variant<'a>(object: Json<'a>, name: &str) -> Option<(Cow<'a, str>, Json<'a>)> {
    let may_be = |key: &[u8]| key.starts_with(b"\\") || !start_apart(key, name.as_bytes());
    let near = object.members().filter(|(key, _)| may_be(&key.bytes()[1..]));
    let named = near.filter_map(|(key, value)| Some((key.as_str()?, value)));
    only(named.filter(|(key, _)| is_variant(key.as_bytes(), name.as_bytes())))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// What a path found.
#[derive(Debug, Clone, PartialEq)]
pub enum Found<'a> {
    Payload(Json<'a>),
    Metadata(Header),
}

impl<'a> Found<'a> {
    /// The value as JSON text, ready for [`Json::trusted`].
    pub fn into_json(self) -> Cow<'a, [u8]> {
        match self {
            Self::Payload(json) => json.bytes().into(),
            Self::Metadata(header) => header.to_json().into(),
        }
    }

    pub fn into_header(self) -> Header {
        match self {
            Self::Payload(json) => Header::from_json(json),
            Self::Metadata(header) => header,
        }
    }
}

impl Path {
    /// The path to one top-level field, whatever its name looks like.
    pub fn field(name: &str) -> Self {
        Self { text: name.to_owned(), target: Target::Payload(vec![Segment::Key(name.to_owned())]) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// For `@name`, the name.
    pub fn metadata_name(&self) -> Option<&str> {
        matches!(self.target, Target::Metadata).then(|| &self.text[1..])
    }

    /// The segments of a path that is neither metadata nor a query.
    pub fn segments(&self) -> Option<&[Segment]> {
        match &self.target {
            Target::Payload(segments) => Some(segments),
            Target::Query(..) | Target::Metadata => None,
        }
    }

    /// Whether it is just one top-level key, spelled as the path is.
    pub fn is_field(&self) -> bool {
        matches!(self.segments(), Some([Segment::Key(key)]) if *key == self.text)
    }

    /// The names in a query, as far as its text tells. Nothing for any other path.
    pub fn query_names(&self) -> &[String] {
        if let Target::Query(_, names) = &self.target { names } else { &[] }
    }

    /// The segments of the value that it finds in `payload`, with the keys spelled as they are there.
    pub fn resolve(&self, payload: Json<'_>) -> Option<Cow<'_, [Segment]>> {
        let flat = |key: &str| vec![Segment::Key(key.to_owned())];
        if payload.get(&self.text).is_some() {
            return Some(flat(&self.text).into());
        }
        let nested = match &self.target {
            Target::Payload(_) if self.is_field() => None,
            Target::Payload(segments) => as_spelled(segments, payload),
            Target::Query(query, names) => {
                as_spelled(&matches(query, names, payload, 1).pop()?, payload)
            }
            Target::Metadata => return None,
        };
        nested.or_else(|| Some(flat(&variant(payload, &self.text)?.0))).map(Into::into)
    }

    /// The segments of every match of a query. Nothing for any other path.
    pub fn matches(&self, payload: Json<'_>) -> Vec<Vec<Segment>> {
        match &self.target {
            Target::Query(query, names) => matches(query, names, payload, usize::MAX),
            Target::Payload(_) | Target::Metadata => Vec::new(),
        }
    }

    /// The value in `payload`, metadata aside.
    pub fn find_in<'a>(&self, payload: Json<'a>) -> Option<Json<'a>> {
        let walk = |segments: &[Segment]| {
            segments.iter().try_fold(payload, |value, segment| segment.descend(value))
        };
        match &self.target {
            Target::Payload(segments) if self.is_field() => walk(segments),
            Target::Payload(segments) => (payload.get(&self.text))
                .or_else(|| walk(segments))
                .or_else(|| Some(variant(payload, &self.text)?.1)),
            Target::Query(..) | Target::Metadata => walk(&self.resolve(payload)?),
        }
    }

    /// Fails if it names a field of a body that could not be read, which only `data` stands for.
    #[inline]
    pub fn ensure_readable(&self, view: &View<'_>) -> Result<(), RowError> {
        if view.is_unread() { self.ensure_whole_body(view) } else { Ok(()) }
    }

    #[cold]
    fn ensure_whole_body(&self, view: &View<'_>) -> Result<(), RowError> {
        let is_data = |segment: &Segment| matches!(segment, Segment::Key(key) if is_variant(key.as_bytes(), b"data"));
        match (self.segments(), view.record().form()) {
            (Some([]), _) => Ok(()),
            (Some([only]), _) if is_data(only) => Ok(()),
            (_, Form::Body { .. }) => view.fields().map(drop),
            (Some([first, ..]), _) if !is_data(first) => Ok(()),
            // An earlier step may have made fields of it.
            _ => match view.json()?.get("data").and_then(Json::as_str) {
                None => Ok(()),
                Some(text) => Err(undecodable(match Json::parse(text.as_bytes()) {
                    Err(invalid) => format!("the body is {}", invalid.explain(text.as_bytes())),
                    Ok(_) => "the body is text, so it has no fields".to_owned(),
                })),
            },
        }
    }

    pub fn find<'v>(&self, view: &'v View<'_>) -> Result<Option<Found<'v>>, RowError> {
        let Some(name) = self.metadata_name() else {
            self.ensure_readable(view)?;
            return Ok(self.find_in(view.json()?).map(Found::Payload));
        };
        if let Ok(Decoded::Json(payload)) = view.decoded()
            && let Some(field) = Json::trusted(payload).get(&self.text)
        {
            return Ok(Some(Found::Payload(field)));
        }
        let value = match name.split_once('.') {
            Some(("headers", header)) => {
                view.message()?.and_then(|message| find_header(message.headers.as_ref()?, header))
            }
            Some(("row", column)) => {
                view.message()?.and_then(|message| find_header(message.row.as_ref()?, column))
            }
            _ => view.metadata(name.strip_prefix("properties.").unwrap_or(name))?,
        };
        Ok(value.map(Found::Metadata))
    }
}

/// A header of that name, else a dotted path into nested ones: `x-death[0].queue`.
fn find_header(headers: &Table, name: &str) -> Option<Header> {
    fn field<'t>(table: &'t Table, name: &str) -> Option<&'t Header> {
        let variants = table.0.iter().filter(|(own, _)| is_variant(own, name.as_bytes()));
        table.get(name).or_else(|| Some(&only(variants)?.1))
    }
    if let Some(value) = field(headers, name) {
        return Some(value.clone());
    }
    let segments = dotted(name)?;
    let (Segment::Key(first), rest) = segments.split_first()? else { return None };
    let nested =
        rest.iter().try_fold(field(headers, first)?, |value, segment| match (value, segment) {
            (Header::Table(table), Segment::Key(key)) => field(table, key),
            (Header::Array(items), _) => items.get(segment.index()?),
            _ => None,
        });
    nested.cloned()
}

fn as_spelled(segments: &[Segment], mut value: Json<'_>) -> Option<Vec<Segment>> {
    let step = |segment: &Segment| {
        let spelled = match segment {
            Segment::Key(key) if value.kind() == Kind::Object && value.get(key).is_none() => {
                Segment::Key(variant(value, key)?.0.into_owned())
            }
            _ => segment.clone(),
        };
        value = spelled.descend(value)?;
        Some(spelled)
    };
    segments.iter().map(step).collect()
}

fn matches(
    query: &JsonPath,
    names: &[String],
    payload: Json<'_>,
    most: usize,
) -> Vec<Vec<Segment>> {
    let mut outline = payload.outline();
    let has_variants = respell(&mut outline, names);
    let matches = query.query_located(&outline);
    let segment = |element: &PathElement<'_>| match *element {
        PathElement::Name(key) => Segment::Key(key.to_owned()),
        PathElement::Index(index) => Segment::Index(index),
    };
    let places = matches.locations().take(most).map(|place| place.iter().map(segment).collect());
    let spelled = |place: Vec<_>| {
        has_variants.then(|| as_spelled(&place, payload)).flatten().unwrap_or(place)
    };
    places.map(spelled).collect()
}

/// Gives each object that lacks one of a query's names, but has a variant of it, that name. Returns
/// whether any did.
fn respell(value: &mut Value, names: &[String]) -> bool {
    let inside = |any, value: &mut Value| respell(value, names) | any;
    let fields = match value {
        Value::Object(fields) => fields,
        Value::Array(items) => return items.iter_mut().fold(false, inside),
        _ => return false,
    };
    let mut any = fields.values_mut().fold(false, inside);
    for name in names {
        let is_stray = |(_, key): &(_, &String)| {
            is_variant(key.as_bytes(), name.as_bytes()) && !names.contains(key)
        };
        let stray = fields.keys().enumerate().find(is_stray).map(|(at, key)| (at, key.clone()));
        if let Some((place, key)) = stray.filter(|_| !fields.contains_key(name))
            && let Some(value) = fields.shift_remove(&key)
        {
            fields.shift_insert(place, name.clone(), value);
            any = true;
        }
    }
    any
}

/// What follows a dot, and what is quoted just inside a bracket or after a comma.
fn names_in(query: &str) -> Vec<String> {
    let name = |(at, mark): (usize, &str)| {
        let rest = query[at + 1..].trim_start();
        let name = match (mark, rest.chars().next()?) {
            (".", _) => rest.split(|own: char| !own.is_alphanumeric() && own != '_').next()?,
            (_, quote @ ('\'' | '"')) => rest[1..].split(quote).next()?,
            _ => return None,
        };
        (!name.is_empty()).then(|| name.to_owned())
    };
    query.match_indices(['.', '[', ',']).filter_map(name).collect()
}

/// Parses `a.b[0]`. Other text is not a dotted path.
fn dotted(text: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    for part in text.split('.') {
        let mut pieces = part.split('[');
        match pieces.next()? {
            "" if segments.is_empty() && !part.is_empty() => {}
            "" => return None,
            key => segments.push(Segment::Key(key.to_owned())),
        }
        for index in pieces {
            segments.push(Segment::Index(index.strip_suffix(']')?.parse().ok()?));
        }
    }
    Some(segments)
}

/// Parses `['a b'].c[0]`, which names one place as a dotted path does.
fn bracketed(text: &str) -> Option<Vec<Segment>> {
    let plain = |text: &str| match text.strip_prefix('.').unwrap_or(text) {
        "" if text.is_empty() => Some(Vec::new()),
        rest => dotted(rest).filter(|_| !rest.contains('*')),
    };
    let Some(opener) = text.find("['").or_else(|| text.find("[\"")) else { return plain(text) };
    let (key, rest) = text[opener + 2..].split_once(&text[opener + 1..opener + 2])?;
    let key = (!key.contains('\\')).then(|| Segment::Key(key.to_owned()))?;
    Some([plain(&text[..opener])?, vec![key], bracketed(rest.strip_prefix(']')?)?].concat())
}

fn json_path(text: &str) -> Result<Target, String> {
    match bracketed(&text[1..]) {
        Some(segments) => Ok(Target::Payload(segments)),
        None => JsonPath::parse(text)
            .map(|query| Target::Query(query, names_in(text)))
            .map_err(|error| format!("{text:?} is not a valid JSONPath: {error}")),
    }
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unescaped = |key: &str| Segment::Key(key.replace("~1", "/").replace("~0", "~"));
        let target = match text.as_bytes() {
            [] => return Err("a path cannot be empty; \"$\" is the whole record".to_owned()),
            [b'$'] => Target::Payload(Vec::new()),
            [b'$', b'.' | b'[', ..] => json_path(text)?,
            [b'/', ..] => Target::Payload(text[1..].split('/').map(unescaped).collect()),
            [b'@', ..] => Target::Metadata,
            // Text such as `price [EUR]` is a column's name.
            _ => {
                return Ok(dotted(text).map_or_else(
                    || Self::field(text),
                    |segments| Self { text: text.to_owned(), target: Target::Payload(segments) },
                ));
            }
        };
        Ok(Self { text: text.to_owned(), target })
    }
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;
    use crate::record::{Message, Position};

    fn find(path: &str) -> Option<String> {
        let payload = r#"{"a":{"b":[1.10,{"c/d":2}]},"user.email":"x","user":{"email":"y"},"@timestamp":3,"price [EUR]":4}"#;
        let mut message = Message { routing_key: Some("eu".into()), ..Message::default() };
        message
            .set_header("x-death".into(), Header::from_json(Json::trusted(br#"[{"queue":"q"}]"#)));
        let record = Record::from_json(payload, Position::row(9)).with_metadata(message);
        let view = record.view();
        let found = path.parse::<Path>().unwrap().find(&view).unwrap()?;
        Some(String::from_utf8(found.into_json().into_owned()).unwrap())
    }

    #[test]
    fn every_spelling_finds_the_same_digits() {
        for path in
            ["a.b[0]", "$.a.b[0]", "/a/b/0", "$['a'].b[0]", "$..b[0]", "$.a.b[?@ > 1]", "$.a.*[0]"]
        {
            assert_eq!(find(path).as_deref(), Some("1.10"), "{path}");
        }
        assert_eq!(find("/a/b/1/c~1d").as_deref(), Some("2"));
        assert_eq!(find("a.b[2]"), None);
    }

    #[test]
    fn quoted_keys_name_one_place_and_wildcards_many() {
        let path = |text: &str| text.parse::<Path>().unwrap();
        let key = |key: &str| Segment::Key(key.to_owned());
        let expected = [key("a"), key("b.*"), Segment::Index(1), key("c")];
        assert_eq!(path("$.a['b.*'][1][\"c\"]").segments().unwrap(), expected);
        for query in ["$['a','b']", "$..['a','b']", "$.*", "$[?@ > 0]"] {
            let found = path(query).matches(Json::trusted(br#"{"a":1,"b":2}"#));
            assert_eq!(found, [[key("a")], [key("b")]], "{query}");
        }
        assert_eq!(path("$..['a']").segments(), None);
    }

    #[test]
    fn key_spelled_like_the_path_comes_first() {
        assert_eq!(find("user.email").as_deref(), Some("\"x\""));
        assert_eq!(find("$.user.email").as_deref(), Some("\"y\""));
        assert_eq!(find("@timestamp").as_deref(), Some("3"));
        assert_eq!(find("price [EUR]").as_deref(), Some("4"));
    }

    #[test]
    fn name_that_matches_no_key_matches_its_one_variant() {
        let found = |path: &str, payload: &str| {
            let found = path.parse::<Path>().unwrap().find_in(Json::trusted(payload.as_bytes()));
            found.map(|value| value.to_string())
        };
        for path in ["user.émail", "/user/émail", "$..émail", "$.*['émail']"] {
            assert_eq!(found(path, r#"{"User":{" ÉMAIL ":1}}"#).unwrap(), "1", "{path}");
        }
        assert_eq!(found("user.id", r#"{"User.ID":1}"#).unwrap(), "1");
        assert_eq!(found("id", r#"{"ID":1,"id":2,"Id":3}"#).unwrap(), "2");
        assert_eq!(found("id", r#"{"ID":1,"Id":3}"#), None);
        assert_eq!(find("@headers.X-Death[0].Queue").as_deref(), Some("\"q\""));
    }

    #[test]
    fn metadata_is_found_by_name() {
        assert_eq!(find("@routing_key").as_deref(), Some("\"eu\""));
        assert_eq!(find("@headers.x-death[0].queue").as_deref(), Some("\"q\""));
        assert_eq!(find("@position").as_deref(), Some("\"row 9\""));
        assert_eq!(find("@message_id"), None);
    }
}
