//! A record as the API gives it.

use faucet_core::Record;
use faucet_core::json::Composer;
use faucet_core::record::{Decoded, Properties};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

const MOST_BYTES: usize = 64 << 10;

#[derive(Serialize)]
pub struct Shown {
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<String>,
    /// JSON keeps its digits. Text is a string, and bytes are a string of base64.
    body: Box<RawValue>,
    /// The size of a body that is too long to show. `body` is then the start of its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    cut_from_bytes: Option<usize>,
    meta: Box<RawValue>,
}

impl Shown {
    pub fn of(record: &Record) -> Self {
        let (view, mut body, mut meta) = (record.view(), Vec::new(), Vec::new());
        let payload = record.payload();
        match (view.decoded(), str::from_utf8(payload)) {
            (Ok(decoded), _) => decoded.write_json(&mut body),
            (Err(_), Ok(text)) => Decoded::Text(text.into()).write_json(&mut body),
            (Err(_), Err(_)) => Decoded::Bytes(payload[..].into()).write_json(&mut body),
        }
        let mut object = Composer::object(&mut meta);
        for name in
            ["exchange", "routing_key", "key"].iter().chain(Properties::NAMES).chain(&["headers"])
        {
            if let Ok(Some(value)) = view.metadata(name) {
                value.write_json(object.field(name));
            }
        }
        object.end();
        Self::new(Some(record.position.to_string()), &body, &meta)
    }

    /// `body` and `meta` are JSON.
    pub fn new(position: Option<String>, body: &[u8], meta: &[u8]) -> Self {
        let cut_from_bytes = (body.len() > MOST_BYTES).then_some(body.len());
        Self { position, body: raw(body), cut_from_bytes, meta: raw(meta) }
    }

    pub fn bytes(&self) -> usize {
        self.body.get().len() + self.meta.get().len()
    }
}

fn raw(json: &[u8]) -> Box<RawValue> {
    let text = String::from_utf8_lossy(&json[..json.len().min(MOST_BYTES)]);
    let whole = (json.len() <= MOST_BYTES).then(|| RawValue::from_string(text.to_string()).ok());
    whole.flatten().unwrap_or_else(|| to_raw_value(&text).expect("text is JSON"))
}
