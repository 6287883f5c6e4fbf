//! The parts of a message's metadata that a step can change.

use faucet_core::json::{Json, Kind};
use faucet_core::path::{Segment, is_variant};
use faucet_core::record::{Header, Message, Properties, Table, Text};
use faucet_core::{Path, RowError};

use super::opaque::Opaque;
use super::route::span;
use super::{Edit, Value};
use crate::failed;

/// Metadata that says how a record arrived, which no step can change.
pub const READ_ONLY: [&str; 12] = [
    "position",
    "file",
    "line",
    "row",
    "queue",
    "delivery_tag",
    "consumer_tag",
    "redelivered",
    "stream",
    "topic",
    "partition",
    "offset",
];

/// Metadata that says where a message goes.
pub const ADDRESS: [&str; 3] = ["exchange", "routing_key", "key"];

#[derive(Debug, Clone)]
pub enum Slot {
    /// One header, and the way to a nested value should no header have that very name.
    Header(Text, Vec<Segment>),
    AllHeaders,
    /// A property, or a part of the address.
    Named(String),
}

impl Slot {
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.metadata_name()?;
        if let Some(header) = name.strip_prefix("headers.") {
            let nested = header.parse::<Path>().ok();
            let nested = nested.as_ref().and_then(Path::segments).unwrap_or_default();
            return Some(Self::Header(header.into(), nested.to_vec()));
        }
        match name.strip_prefix("properties.").unwrap_or(name) {
            "headers" => Some(Self::AllHeaders),
            name if ADDRESS.contains(&name) || Properties::NAMES.contains(&name) => {
                Some(Self::Named(name.to_owned()))
            }
            _ => None,
        }
    }

    /// Gives it a value. Null clears a property.
    pub fn set(&self, message: &mut Message, value: Value<'_>) -> Result<(), RowError> {
        match self {
            Self::Header(name, _) => {
                let value = value.into_header();
                let headers = &mut message.headers.get_or_insert_default().0;
                let mut same = headers.iter_mut().filter(|(own, _)| own == name).peekable();
                match same.peek() {
                    Some(_) => same.for_each(|(_, old)| *old = value.clone()),
                    None => headers.push((name.clone(), value)),
                }
            }
            Self::AllHeaders => match value.into_header() {
                Header::Table(table) => message.headers = Some(table),
                Header::Null => message.headers = None,
                _ => return Err(failed("\"@headers\" takes an object; name one as @headers.NAME")),
            },
            Self::Named(name) => match (name.as_str(), text_of(name, value)?) {
                ("exchange", text) => message.exchange = text,
                ("routing_key", text) => message.routing_key = text,
                ("key", text) => message.key = text,
                (_, text) => message.properties.set(name, text).map_err(failed)?,
            },
        }
        Ok(())
    }

    /// [`Self::update`] for a step that hides values, and so takes every spelling of a header.
    pub fn hide<'e>(
        &self,
        message: &mut Message,
        decide: &mut impl FnMut(Json<'_>) -> Result<Edit<'e>, RowError>,
    ) -> Result<(), RowError> {
        match (self, &mut message.headers) {
            (Self::Header(name, nested), Some(headers)) => {
                hide_in_table(headers, Some(name), nested, decide)
            }
            _ => self.update(message, decide),
        }
    }

    /// Changes each value that it holds, as `decide` says.
    pub fn update<'e>(
        &self,
        message: &mut Message,
        decide: &mut impl FnMut(Json<'_>) -> Result<Edit<'e>, RowError>,
    ) -> Result<(), RowError> {
        let old = match self {
            Self::Header(name, nested) => {
                let Some(headers) = &mut message.headers else { return Ok(()) };
                let exact = [Segment::Key(name.to_string())];
                if headers.0.iter().any(|(own, _)| is_variant(own, name)) {
                    update_table(headers, &exact, decide)?;
                    if nested.len() < 2 {
                        return Ok(());
                    }
                }
                return update_table(headers, nested, decide);
            }
            Self::AllHeaders => message.headers.clone().map(Header::Table),
            Self::Named(name) => message.get(name),
        };
        let Some(old) = old else { return Ok(()) };
        match decide(Json::trusted(&old.to_json()))? {
            Edit::Keep => Ok(()),
            Edit::Replace(new) => self.set(message, Value::Json(new)),
            Edit::Remove | Edit::Rename(_) => self.set(message, Value::Header(Header::Null)),
        }
    }
}

fn text_of(name: &str, value: Value<'_>) -> Result<Option<Text>, RowError> {
    if let Value::Header(Header::String(text) | Header::Bytes(text)) = value {
        return Ok(Some(text));
    }
    let text = value.into_json();
    let value = Json::trusted(&text);
    match (value.scalar_text(), value.kind()) {
        (Some(text), _) => Ok(Some(Text::from(&*text))),
        (None, Kind::Null) => Ok(None),
        (None, kind) => Err(failed(format!("\"@{name}\" cannot hold {}", kind.described()))),
    }
}

fn update_table<'e>(
    table: &mut Table,
    segments: &[Segment],
    decide: &mut impl FnMut(Json<'_>) -> Result<Edit<'e>, RowError>,
) -> Result<(), RowError> {
    let Some((Segment::Key(key), rest)) = segments.split_first() else { return Ok(()) };
    let is_exact = table.get(key).is_some();
    for (name, mut value) in std::mem::take(&mut table.0) {
        let is_named = if is_exact { name == **key } else { is_variant(&name, key.as_bytes()) };
        if !is_named || update_header(&mut value, rest, decide)? {
            table.0.push((name, value));
        }
    }
    Ok(())
}

fn hide_in_table<'e>(
    table: &mut Table,
    whole: Option<&Text>,
    segments: &[Segment],
    decide: &mut impl FnMut(Json<'_>) -> Result<Edit<'e>, RowError>,
) -> Result<(), RowError> {
    for (name, mut value) in std::mem::take(&mut table.0) {
        let taken = match whole {
            Some(whole) if is_variant(whole, &name) => Some(segments.len()),
            _ => span(&name, segments.iter()),
        };
        if taken.map_or(Ok(true), |taken| hide_in(&mut value, &segments[taken..], decide))? {
            table.0.push((name, value));
        }
    }
    Ok(())
}

/// Returns whether `header` stays.
fn hide_in<'e>(
    header: &mut Header,
    segments: &[Segment],
    decide: &mut impl FnMut(Json<'_>) -> Result<Edit<'e>, RowError>,
) -> Result<bool, RowError> {
    let Some((first, rest)) = segments.split_first() else {
        return update_header(header, segments, decide);
    };
    match (header, first.index()) {
        (Header::Table(table), _) => hide_in_table(table, None, segments, decide)?,
        (Header::Array(items), None) => {
            items.iter_mut().try_for_each(|item| hide_in(item, segments, decide).map(drop))?;
        }
        (Header::Array(items), Some(index)) => {
            let stays =
                items.get_mut(index).map_or(Ok(true), |item| hide_in(item, rest, decide))?;
            if !stays {
                items.remove(index);
            }
        }
        (Header::String(text) | Header::Bytes(text), _) => {
            if let Some(opaque) = Opaque::of(Json::trusted(&Header::String(text.clone()).to_json()))
            {
                return Err(opaque.error("a header that the path leads into"));
            }
        }
        _ => {}
    }
    Ok(true)
}

/// Returns whether `header` stays.
fn update_header<'e>(
    header: &mut Header,
    segments: &[Segment],
    decide: &mut impl FnMut(Json<'_>) -> Result<Edit<'e>, RowError>,
) -> Result<bool, RowError> {
    match (segments.split_first(), header) {
        (None, header) => match decide(Json::trusted(&header.to_json()))? {
            Edit::Keep => {}
            Edit::Replace(new) => *header = Header::from_json(Json::trusted(&new)),
            Edit::Remove | Edit::Rename(_) => return Ok(false),
        },
        (Some(_), Header::Table(table)) => update_table(table, segments, decide)?,
        (Some((first, rest)), Header::Array(items)) => {
            if let Some(index) = first.index().filter(|index| *index < items.len())
                && !update_header(&mut items[index], rest, decide)?
            {
                items.remove(index);
            }
        }
        _ => {}
    }
    Ok(true)
}
