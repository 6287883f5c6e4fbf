//! Reads headers whose shape another program chose.

use faucet_core::record::{Header, Message, Table, Text};

/// The broker lists them with the latest first.
pub fn deaths(message: &Message) -> &[Header] {
    array(message.header("x-death"))
}

pub fn array(header: Option<&Header>) -> &[Header] {
    match header {
        Some(Header::Array(items)) => items,
        _ => &[],
    }
}

pub fn table(header: &Header) -> Option<&Table> {
    match header {
        Header::Table(table) => Some(table),
        _ => None,
    }
}

pub fn text(table: &Table, name: &str) -> Option<Text> {
    string(table.get(name)?)
}

/// .NET clients send text as bytes.
pub fn string(header: &Header) -> Option<Text> {
    match header {
        Header::String(text) | Header::Bytes(text) => Some(text.clone()),
        _ => None,
    }
}

/// Removes these headers, and the table if nothing else was in it.
pub fn remove(message: &mut Message, names: &[&str]) {
    let Some(Table(headers)) = &mut message.headers else { return };
    let count = headers.len();
    headers.retain(|(name, _)| !names.iter().any(|own| name == *own));
    if count > 0 && headers.is_empty() {
        message.headers = None;
    }
}
