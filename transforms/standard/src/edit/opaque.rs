//! Values that have fields which no step can see: JSON in text, and encoded bytes.

use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use faucet_core::RowError;
use faucet_core::json::Json;
use faucet_core::path::{WRAPPER_KEYS, is_variant};

use crate::failed;

const BIN: &str = WRAPPER_KEYS[0];
const EXT: &str = WRAPPER_KEYS[1];
const TYPE_URL: &str = WRAPPER_KEYS[2];

pub enum Opaque {
    /// As a producer writes it when it encodes a value twice.
    Text(String),
    /// MessagePack's binary or extension, and the key that holds it.
    Bytes(&'static str, Vec<u8>),
    /// Protobuf's `Any`, whose bytes have no names.
    Any,
}

impl Opaque {
    pub fn of(value: Json<'_>) -> Option<Self> {
        let bytes = |value: Json<'_>| {
            BASE64_STANDARD.decode(&*value.as_str()?).ok().filter(|bytes| !bytes.is_empty())
        };
        let Some((key, inner)) = value.members().next() else {
            return holds_json(value).then(|| Some(Self::Text(value.as_str()?.into_owned())))?;
        };
        match &*key.as_str()? {
            BIN => Some(Self::Bytes(BIN, bytes(inner)?)),
            EXT => Some(Self::Bytes(EXT, bytes(inner.elements().nth(1)?)?)),
            TYPE_URL => bytes(value.get("value")?).map(|_| Self::Any),
            _ => None,
        }
    }

    /// Whether an object with this first key may be one.
    #[inline]
    pub fn is_mark(key: &[u8]) -> bool {
        WRAPPER_KEYS.iter().any(|mark| mark.as_bytes() == key)
    }

    /// The key under which its bytes are.
    pub fn key(&self) -> Option<&'static str> {
        match self {
            Self::Text(_) => None,
            Self::Bytes(key, _) => Some(key),
            Self::Any => Some("value"),
        }
    }

    pub fn may_have(&self, name: &str) -> bool {
        match self {
            Self::Text(text) => has_key(text, name),
            Self::Bytes(_, bytes) => {
                // MessagePack puts a string's length before it.
                let is_packed = |text: &[u8]| {
                    [name.len(), 0xa0 | name.len()].contains(&text[0].into())
                        && text[1..].eq_ignore_ascii_case(name.as_bytes())
                };
                bytes.windows(name.len() + 1).any(is_packed)
                    || has_key(&String::from_utf8_lossy(bytes), name)
            }
            Self::Any => true,
        }
    }

    pub fn error(&self, what: impl Display) -> RowError {
        let cure = "which no step can look into; name it as a whole";
        failed(match self {
            Self::Text(_) => format!("{what} is text that holds JSON; put a json_parse step first"),
            Self::Bytes(..) => format!("{what} is binary, {cure}"),
            Self::Any => format!("{what} is a Protobuf Any, {cure}"),
        })
    }
}

pub fn holds_json(value: Json<'_>) -> bool {
    let Some(text) = value.as_str() else { return false };
    let text = text.trim_start_matches('\u{feff}').trim_start();
    match text.starts_with(['{', '[', '"']).then(|| Json::parse(text.as_bytes())) {
        None => false,
        Some(Ok(inner)) => text.starts_with(['{', '[']) || holds_json(inner),
        // JSON that is cut off, or has NaN in it, gives away as much.
        Some(Err(_)) => text.starts_with(['{', '[']) && text.contains("\":"),
    }
}

/// Whether JSON text has such a key, however often it was encoded, and even if it is cut off.
fn has_key(text: &str, name: &str) -> bool {
    let is_name = |key: &str| {
        key.split(['.', '[']).chain([key]).any(|part| is_variant(part.as_bytes(), name.as_bytes()))
    };
    let pieces = text.split('"');
    let mut keys =
        pieces.clone().zip(pieces.skip(1)).filter(|(_, next)| next.trim_start().starts_with(':'));
    keys.any(|(key, _)| {
        let mut key = key.trim_end_matches('\\').to_owned();
        while key.contains('\\') {
            match serde_json::from_str(&format!("\"{key}\"")) {
                Ok(unescaped) => key = unescaped,
                Err(_) => break,
            }
        }
        is_name(&key)
    })
}
