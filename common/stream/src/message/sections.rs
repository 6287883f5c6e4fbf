//! Splits a message into its sections, and finds its body.

use bytes::Bytes;
use faucet_core::RowError;
use faucet_core::record::Header;

use super::item::Item;
use super::{FILTER_HEADER, section, undecodable};
use crate::protocol::{Malformed, Reader};

/// The descriptors' other spelling, in the order of their codes.
const NAMES: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];

/// The next section's descriptor and value.
#[inline]
pub fn next<'a>(reader: &mut Reader<'a>) -> Result<Option<(u8, Item<'a>)>, Malformed> {
    const UNKNOWN: Malformed = Malformed("it holds something other than a section");
    if reader.rest().is_empty() {
        return Ok(None);
    }
    if reader.u8()? != 0 {
        return Err(UNKNOWN);
    }
    let code = match Item::read(reader)?.content {
        [code @ section::HEADER..=section::FOOTER]
        | [0, 0, 0, 0, 0, 0, 0, code @ section::HEADER..=section::FOOTER] => *code,
        name => {
            let index = NAMES.iter().position(|known| known.as_bytes() == name);
            section::HEADER + index.ok_or(UNKNOWN)? as u8
        }
    };
    Ok(Some((code, Item::read(reader)?)))
}

/// Where the body starts in the most usual message: one data section, and nothing else.
#[inline]
pub fn lone_body_start(entry: &[u8]) -> Option<usize> {
    let (length, body) = match *entry.strip_prefix(&[0, 0x53, section::DATA])? {
        [0xa0, length, ref body @ ..] => (length.into(), body),
        [0xb0, a, b, c, d, ref body @ ..] => (u32::from_be_bytes([a, b, c, d]), body),
        _ => return None,
    };
    (length as usize == body.len()).then_some(entry.len() - body.len())
}

/// The text of [`FILTER_HEADER`] in a message, or in the sections before its body.
pub fn filter_value(entry: &[u8]) -> Option<&[u8]> {
    let mut reader = Reader::new(entry);
    while let Ok(Some((code @ ..section::DATA, item))) = next(&mut reader) {
        if matches!(code, section::MESSAGE_ANNOTATIONS | section::APPLICATION_PROPERTIES)
            && let Some(value) = item.get(FILTER_HEADER).filter(|value| value.is_bytes())
        {
            return Some(value.content);
        }
    }
    None
}

/// Data sections joined, an amqp-value's text or bytes, or any other value as JSON.
/// The usual single data section is not copied.
#[inline]
pub fn body(entry: &Bytes) -> Result<Bytes, RowError> {
    find_body(entry).map_err(undecodable)
}

#[inline]
fn find_body(entry: &Bytes) -> Result<Bytes, Malformed> {
    let mut reader = Reader::new(entry);
    let (mut first, mut more) = (None, Vec::new());
    while let Some((code, item)) = next(&mut reader)? {
        match (code, first) {
            (section::DATA..=section::VALUE, None) => first = Some((code, item)),
            (section::DATA..=section::VALUE, Some((kind, _))) if kind == code => more.push(item),
            (section::DATA..=section::VALUE, _) => return Err(Malformed("it has two bodies")),
            _ => {}
        }
    }
    Ok(match first {
        None => Bytes::new(),
        Some((_, item)) if item.is_bytes() && more.is_empty() => entry.slice_ref(item.content),
        Some((code, item)) => {
            more.insert(0, item);
            assemble(code, &more)?.into()
        }
    })
}

fn assemble(code: u8, parts: &[Item<'_>]) -> Result<Vec<u8>, Malformed> {
    match (code, parts) {
        (section::DATA, _) if parts.iter().all(|part| part.is_bytes()) => {
            Ok(parts.iter().flat_map(|part| part.content).copied().collect())
        }
        (section::VALUE, [value]) => Ok(value.to_header()?.to_json()),
        (section::SEQUENCE, _) => {
            let lists = parts.iter().map(|part| part.children()).collect::<Result<Vec<_>, _>>()?;
            let items = lists.into_iter().flatten().map(Item::to_header);
            Ok(Header::Array(items.collect::<Result<_, _>>()?).to_json())
        }
        _ => Err(Malformed("its body has the wrong type")),
    }
}
