//! The steps done the plain way, on a tree, for the property tests to compare with.

use std::fmt;

#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    /// JSON text.
    Scalar(String),
    Array(Vec<Node>),
    Object(Vec<(String, Node)>),
}

use Node::{Array, Object, Scalar};

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = |(key, value): &(String, Node)| format!("{}:{value}", Node::text(key));
        match self {
            Scalar(text) => f.write_str(text),
            Array(items) => {
                write!(f, "[{}]", items.iter().map(Node::to_string).collect::<Vec<_>>().join(","))
            }
            Object(fields) => {
                write!(f, "{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(","))
            }
        }
    }
}

impl Node {
    pub fn text(text: &str) -> Self {
        Scalar(serde_json::to_string(text).unwrap())
    }

    pub fn fields(&self) -> &[(String, Node)] {
        if let Object(fields) = self { fields } else { &[] }
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.fields().iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Replaces the value at `path`, or removes it where `change` gives none.
    pub fn update(&self, path: &[String], change: &impl Fn(&Node) -> Option<Node>) -> Option<Node> {
        self.change(path, false, change)
    }

    /// The same, with a name applying to each item of an array.
    pub fn hide(&self, path: &[String], change: &impl Fn(&Node) -> Option<Node>) -> Option<Node> {
        self.change(path, true, change)
    }

    fn change(
        &self,
        path: &[String],
        spreads: bool,
        change: &impl Fn(&Node) -> Option<Node>,
    ) -> Option<Node> {
        let Some((name, rest)) = path.split_first() else { return change(self) };
        if let (Array(items), true) = (self, spreads) {
            return Some(Array(items.iter().filter_map(|item| item.hide(path, change)).collect()));
        }
        let Object(fields) = self else { return Some(self.clone()) };
        let field = |(key, value): &(String, Node)| {
            Some((
                key.clone(),
                if key == name { value.change(rest, spreads, change)? } else { value.clone() },
            ))
        };
        Some(Object(fields.iter().filter_map(field).collect()))
    }

    /// `None`, here and below, is a row error.
    pub fn set(&self, path: &[String], new: &Node) -> Option<Node> {
        let Some((name, rest)) = path.split_first() else { return Some(new.clone()) };
        let null = Scalar("null".to_owned());
        let mut fields =
            (matches!(self, Object(_)) || *self == null).then(|| self.fields().to_vec())?;
        match fields.iter_mut().find(|(key, _)| key == name) {
            Some((_, value)) => *value = value.set(rest, new)?,
            None => fields.push((name.clone(), null.set(rest, new)?)),
        }
        Some(Object(fields))
    }

    /// Renames the keys at the top, or with `deep` at every level.
    pub fn rename(&self, deep: bool, name: &impl Fn(&str) -> String) -> Option<Node> {
        let inner =
            |value: &Node| if deep { value.rename(deep, name) } else { Some(value.clone()) };
        match self {
            Scalar(_) => Some(self.clone()),
            Array(items) => items.iter().map(inner).collect::<Option<_>>().map(Array),
            Object(fields) => distinct(
                fields
                    .iter()
                    .map(|(key, value)| Some((name(key), inner(value)?)))
                    .collect::<Option<_>>()?,
            ),
        }
    }

    pub fn flatten(&self) -> Option<Node> {
        let mut flat = Vec::new();
        for (key, value) in self.fields() {
            match value.fields() {
                [] => flat.push((key.clone(), value.clone())),
                _ => flat.extend(prefixed(&format!("{key}__"), &value.flatten()?)),
            }
        }
        distinct(flat)
    }

    pub fn explode(&self, name: &str) -> Option<Vec<Node>> {
        let items = match self.get(name) {
            Some(Array(items)) if !items.is_empty() => items,
            _ => return Some(vec![self.clone()]),
        };
        let others = self.fields().iter().filter(|(key, _)| key != name).cloned();
        let record = |item: &Node| match item {
            Object(_) => {
                distinct(others.clone().chain(prefixed(&format!("{name}_"), item)).collect())
            }
            _ => self.set(&[name.to_owned()], item),
        };
        items.iter().map(record).collect()
    }
}

fn prefixed(prefix: &str, object: &Node) -> Vec<(String, Node)> {
    object.fields().iter().map(|(key, value)| (format!("{prefix}{key}"), value.clone())).collect()
}

fn distinct(fields: Vec<(String, Node)>) -> Option<Node> {
    let count = |name: &String| fields.iter().filter(|(key, _)| key == name).count();
    fields.iter().all(|(key, _)| count(key) == 1).then_some(Object(fields))
}
