//! Text with paths in it: `orders.{{ region }}.{{ @routing_key }}`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use crate::json::{self, Composer, Json, Kind, Literal};
use crate::path::Found;
use crate::record::{Header, View};
use crate::{ErrorKind, Path, RowError};

/// Text in which each `{{ path }}` stands for a value from the record.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub struct Template {
    text: String,
    parts: Vec<Part>,
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Value(Path),
}

impl Template {
    /// The text, if it holds no path.
    pub fn as_fixed(&self) -> Option<&str> {
        self.paths().next().is_none().then_some(&self.text)
    }

    /// The path, if that is all it holds.
    pub fn as_lone_path(&self) -> Option<&Path> {
        match self.parts.as_slice() {
            [Part::Value(path)] => Some(path),
            _ => None,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.parts.iter().filter_map(|part| match part {
            Part::Value(path) => Some(path),
            Part::Text(_) => None,
        })
    }

    /// Fills it in. A missing, null or non-scalar value is a row error of the given kind.
    pub fn render<'a>(
        &'a self,
        view: &'a View<'_>,
        kind: ErrorKind,
    ) -> Result<Cow<'a, str>, RowError> {
        let render = |part: &'a Part| match part {
            Part::Text(text) => Ok(Cow::Borrowed(text.as_str())),
            Part::Value(path) => scalar_at(path, view, kind),
        };
        match self.parts.as_slice() {
            [part] => render(part),
            parts => parts.iter().map(render).collect::<Result<String, _>>().map(Cow::Owned),
        }
    }
}

fn required<'v>(path: &Path, view: &'v View<'_>, kind: ErrorKind) -> Result<Found<'v>, RowError> {
    path.find(view)?
        .ok_or_else(|| RowError::new(kind, format!("the record has no {:?}", path.as_str())))
}

fn scalar_at<'v>(
    path: &Path,
    view: &'v View<'_>,
    kind: ErrorKind,
) -> Result<Cow<'v, str>, RowError> {
    let unfit = |what: &str| {
        RowError::new(
            kind,
            format!("{:?} is {what}, where text, a number or a boolean is needed", path.as_str()),
        )
    };
    let unfit_json = |value: Json<'_>| match value.kind() {
        Kind::String => unfit("not valid Unicode"),
        other => unfit(other.described()),
    };
    match required(path, view, kind)? {
        Found::Payload(value) => value.scalar_text().ok_or_else(|| unfit_json(value)),
        Found::Metadata(Header::String(text) | Header::Bytes(text)) => {
            text.as_str().map(|text| text.to_owned().into()).ok_or_else(|| unfit("not UTF-8"))
        }
        Found::Metadata(header) => {
            let text = header.to_json();
            let value = Json::trusted(&text);
            value
                .scalar_text()
                .map(|text| text.into_owned().into())
                .ok_or_else(|| unfit_json(value))
        }
    }
}

impl From<Path> for Template {
    fn from(path: Path) -> Self {
        Self { text: format!("{{{{ {path} }}}}"), parts: vec![Part::Value(path)] }
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fixed = |text: &str| (!text.is_empty()).then(|| Part::Text(text.to_owned()));
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, opened)) = rest.split_once("{{") {
            let (path, after) = opened
                .split_once("}}")
                .ok_or("a \"{{\" in this template is never closed with \"}}\"")?;
            parts.extend(fixed(before));
            parts.push(Part::Value(placeholder(path.trim())?));
            rest = after;
        }
        parts.extend(fixed(rest));
        Ok(Self { text: text.to_owned(), parts })
    }
}

/// The path between two pairs of braces. What other template languages allow there would pass for
/// the name of a field that no record has.
fn placeholder(text: &str) -> Result<Path, String> {
    let is_literal =
        text.starts_with('/') || ["['", "[\"", "[?"].iter().any(|open| text.contains(open));
    if !is_literal && (text.contains('|') || text.contains("()") || text.starts_with(['.', '{'])) {
        return Err(format!(
            "{{{{ {text} }}}} is no path, and a template has no filters or functions; compute the value in a step, or write {{{{ $['NAME'] }}}} for a field with such a name"
        ));
    }
    text.parse()
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// So that a schema can show a default.
impl serde::Serialize for Template {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Any value, whose strings are templates. A lone `{{ path }}` keeps the type of what it finds.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Literal")]
pub enum ValueTemplate {
    Constant(Vec<u8>),
    Text(Template),
    Array(Vec<ValueTemplate>),
    Object(Vec<(String, ValueTemplate)>),
}

impl ValueTemplate {
    fn new(value: Json<'_>) -> Result<Self, String> {
        let text = |value: Json<'_>| value.as_str().unwrap_or_default().into_owned();
        let field = |(key, value)| Ok((text(key), Self::new(value)?));
        Ok(match value.kind() {
            _ if memchr::memmem::find(value.bytes(), b"{{").is_none() => {
                Self::Constant(value.bytes().to_vec())
            }
            Kind::Array => Self::Array(value.elements().map(Self::new).collect::<Result<_, _>>()?),
            Kind::Object => {
                Self::Object(value.members().map(field).collect::<Result<_, String>>()?)
            }
            _ => Self::Text(text(value).parse()?),
        })
    }

    pub fn as_constant(&self) -> Option<Json<'_>> {
        match self {
            Self::Constant(text) => Some(Json::trusted(text)),
            _ => None,
        }
    }

    /// Appends the value as JSON. A missing value is a row error of the given kind.
    pub fn write_json(
        &self,
        view: &View<'_>,
        kind: ErrorKind,
        out: &mut Vec<u8>,
    ) -> Result<(), RowError> {
        match self {
            Self::Constant(text) => out.extend_from_slice(text),
            Self::Text(template) => match template.as_lone_path() {
                Some(path) => out.extend_from_slice(&required(path, view, kind)?.into_json()),
                None => json::write_str(out, &template.render(view, kind)?),
            },
            Self::Array(items) => {
                let mut array = Composer::array(out);
                items.iter().try_for_each(|item| item.write_json(view, kind, array.item()))?;
                array.end();
            }
            Self::Object(fields) => {
                let mut object = Composer::object(out);
                fields.iter().try_for_each(|(name, value)| {
                    value.write_json(view, kind, object.field(name))
                })?;
                object.end();
            }
        }
        Ok(())
    }

    pub fn to_header(&self, view: &View<'_>, kind: ErrorKind) -> Result<Header, RowError> {
        if let Self::Text(template) = self
            && let Some(path) = template.as_lone_path()
        {
            return required(path, view, kind).map(Found::into_header);
        }
        let mut text = Vec::new();
        self.write_json(view, kind, &mut text)?;
        Ok(Header::from_json(Json::trusted(&text)))
    }

    /// The value as text, or `None` for null. An array or object is its JSON text.
    pub fn to_text(
        &self,
        view: &View<'_>,
        kind: ErrorKind,
    ) -> Result<Option<crate::record::Text>, RowError> {
        let mut text = Vec::new();
        self.write_json(view, kind, &mut text)?;
        let value = Json::trusted(&text);
        Ok(match value.kind() {
            Kind::Null => None,
            _ => {
                Some(value.scalar_text().map_or_else(|| value.to_string(), Cow::into_owned).into())
            }
        })
    }
}

impl TryFrom<Literal> for ValueTemplate {
    type Error = String;

    fn try_from(value: Literal) -> Result<Self, String> {
        Self::new(value.json())
    }
}

impl JsonSchema for ValueTemplate {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "ValueTemplate".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Literal::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Record;
    use crate::record::Position;

    fn record() -> Record {
        Record::from_json(
            r#"{"region":"e\"u","price":1.10,"none":null,"tags":[]}"#,
            Position::row(1),
        )
    }

    fn render(template: &str) -> Result<String, String> {
        let template: Template = template.parse()?;
        template
            .render(&record().view(), ErrorKind::Route)
            .map(Cow::into_owned)
            .map_err(|error| error.message)
    }

    #[test]
    fn scalars_are_put_in_as_written() {
        assert_eq!(render("orders.{{ region }}.{{price}}").unwrap(), "orders.e\"u.1.10");
        assert_eq!(render("").unwrap(), "");
    }

    #[test]
    fn unfit_value_is_named() {
        assert_eq!(render("{{ zone }}").unwrap_err(), "the record has no \"zone\"");
        assert!(render("a{{ none }}").unwrap_err().starts_with("\"none\" is null"));
        assert!(render("{{ tags }}").unwrap_err().starts_with("\"tags\" is an array"));
        assert!(render("{{ region").unwrap_err().contains("never closed"));
    }

    #[test]
    fn another_language_s_expression_is_refused() {
        for text in
            ["{{ a | lower }}", "{{ $.a|upper }}", "{{ a.lower() }}", "{{ .a }}", "{{{ a }}}"]
        {
            assert!(text.parse::<Template>().unwrap_err().contains("is no path"), "{text}");
        }
        for text in ["{{ $['a|b'] }}", "{{ $.a[?@.b || @.c] }}", "{{ price (EUR) }}"] {
            text.parse::<Template>().unwrap();
        }
    }

    #[test]
    fn lone_path_keeps_its_type() {
        let template: ValueTemplate =
            serde_json::from_value(json!({"a": ["{{ price }}", "€{{ price }}", 3]})).unwrap();
        let mut out = Vec::new();
        template.write_json(&record().view(), ErrorKind::Transform, &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), r#"{"a":[1.10,"€1.10",3]}"#);
    }
}
