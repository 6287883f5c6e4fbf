//! A document that remembers its lines and keeps each scalar as it was written.

use faucet_core::FilePart;
use faucet_core::json::Literal;
use indexmap::IndexMap;
use serde_json::Value;

/// The most that aliases and variables may make of a file, counted by [`Node::weight`].
pub const MAX_WEIGHT: usize = 64 << 20;
pub const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Line(usize),
    Override,
    Unknown,
}

#[derive(Debug, Clone)]
pub struct Node {
    /// For a value in a map, where its key is.
    pub origin: Origin,
    pub kind: Kind,
}

#[derive(Debug, Clone)]
pub enum Kind {
    Scalar(Scalar),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
    /// A `${…}` that has no value, and why.
    Unresolved(String),
}

#[derive(Debug, Clone, Default)]
pub struct Scalar {
    pub text: String,
    /// It is text unless its field needs something else.
    pub quoted: bool,
    /// The parts that came from the environment or another file. No message may show them.
    pub substituted: Vec<String>,
    /// Those that came from a file that can be read again.
    pub files: Vec<FilePart>,
}

impl Scalar {
    pub fn is_null(&self) -> bool {
        !self.quoted
            && self.substituted.is_empty()
            && matches!(self.text.as_str(), "" | "~" | "null" | "Null" | "NULL")
    }

    /// The text, if it is a short word that the file itself spells out.
    pub fn shown(&self) -> &str {
        let is_word = self.text.chars().all(|c| c.is_alphanumeric() || "_-. ".contains(c));
        if self.substituted.is_empty() && is_word && self.text.len() <= 40 {
            &self.text
        } else {
            "…"
        }
    }
}

impl Node {
    pub fn scalar(origin: Origin, text: impl Into<String>, quoted: bool) -> Self {
        let scalar = Scalar { text: text.into(), quoted, ..Scalar::default() };
        Self { origin, kind: Kind::Scalar(scalar) }
    }

    pub fn as_scalar(&self) -> Option<&Scalar> {
        match &self.kind {
            Kind::Scalar(scalar) => Some(scalar),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.as_scalar().is_some_and(Scalar::is_null)
    }

    /// A map's value by its key, or a list's item by its index.
    pub fn child(&self, step: &str) -> Option<&Self> {
        match &self.kind {
            Kind::Map(entries) => entries.get(step),
            Kind::List(items) => items.get(step.parse::<usize>().ok()?),
            _ => None,
        }
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        let (entries, items) = match &self.kind {
            Kind::Map(entries) => (Some(entries.values()), None),
            Kind::List(items) => (None, Some(items)),
            _ => (None, None),
        };
        entries.into_iter().flatten().chain(items.into_iter().flatten())
    }

    /// Roughly the bytes that it takes in memory.
    pub fn weight(&self) -> usize {
        let text = match &self.kind {
            Kind::Scalar(scalar) => scalar.text.len(),
            Kind::Map(entries) => entries.keys().map(String::len).sum(),
            _ => 0,
        };
        size_of::<Self>() + text + self.children().map(Self::weight).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        1 + self.children().map(Self::depth).max().unwrap_or(0)
    }

    pub fn has_unresolved(&self) -> bool {
        matches!(self.kind, Kind::Unresolved(_)) || self.children().any(Self::has_unresolved)
    }

    pub fn substituted(&self) -> Vec<&str> {
        let own = self.as_scalar().into_iter().flat_map(|scalar| &scalar.substituted);
        own.map(String::as_str).chain(self.children().flat_map(Self::substituted)).collect()
    }

    /// Removes the top-level `x-*` keys, whose anchors have served by now.
    pub fn drop_profiles(&mut self) {
        if let Kind::Map(entries) = &mut self.kind {
            entries.retain(|key, _| !key.starts_with("x-"));
        }
    }
}

impl From<&Value> for Node {
    fn from(value: &Value) -> Self {
        let origin = Origin::Unknown;
        if let Some(digits) = value[Literal::EXACT_NUMBER].as_str() {
            return Self::scalar(origin, digits, false);
        }
        let kind = match value {
            Value::Object(fields) => {
                Kind::Map(fields.iter().map(|(key, value)| (key.clone(), value.into())).collect())
            }
            Value::Array(items) => Kind::List(items.iter().map(Self::from).collect()),
            Value::String(text) => return Self::scalar(origin, text, true),
            other => return Self::scalar(origin, other.to_string(), false),
        };
        Self { origin, kind }
    }
}

/// The steps of a key such as `a.b[0].c`.
pub fn steps(key: &str) -> impl Iterator<Item = &str> {
    key.split(['.', '[', ']']).filter(|step| !step.is_empty())
}

/// A node and the key that leads to it.
#[derive(Debug, Clone)]
pub struct At<'a> {
    pub node: &'a Node,
    pub key: String,
}

impl<'a> At<'a> {
    pub fn root(node: &'a Node) -> Self {
        Self { node, key: String::new() }
    }

    pub fn key_of(&self, name: &str) -> String {
        let dot =
            if self.key.is_empty() || name.is_empty() || name.starts_with('[') { "" } else { "." };
        // Every node below has a copy, so a huge key is cut short.
        format!("{:.200}{dot}{name:.200}", self.key)
    }

    /// The value of a key, unless it is absent or null.
    pub fn get(&self, name: &str) -> Option<Self> {
        let node = self.node.child(name).filter(|node| !node.is_null())?;
        Some(Self { node, key: self.key_of(name) })
    }

    pub fn text(&self) -> Option<&'a str> {
        self.node.as_scalar().map(|scalar| scalar.text.as_str())
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let Kind::Map(entries) = &self.node.kind else { return Vec::new() };
        let entry =
            |(name, node): (&'a String, _)| (&**name, Self { node, key: self.key_of(name) });
        entries.iter().map(entry).collect()
    }

    pub fn items(&self) -> Vec<Self> {
        let Kind::List(items) = &self.node.kind else { return Vec::new() };
        let item = |(index, node)| Self { node, key: format!("{}[{index}]", self.key) };
        items.iter().enumerate().map(item).collect()
    }

    /// The whole name of a key below this one, and the nearest place to it that the file has.
    pub fn locate(&self, key: &str) -> (Origin, String) {
        let nodes = steps(key).scan(self.node, |node, step| {
            *node = node.child(step)?;
            Some(*node)
        });
        (nodes.last().unwrap_or(self.node).origin, self.key_of(key))
    }
}
